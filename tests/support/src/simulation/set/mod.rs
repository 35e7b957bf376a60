//! A replica set on one thread: machines with their own disks and clocks, and the network between them.

mod checks;
mod faults;
mod network;

use super::log_writer::LogWriter;
use super::member::MemberRoles;
use super::process::{LogOwner, Process, SharedWatcher};
use super::{Config, MemoryDisk};
use checks::{Checks, MemberWatcher};
use fastrand::Rng;
use network::Network;
use ringmq::broker::admin::describe::known_kinds;
use ringmq::broker::{self, Shard};
use ringmq::model::Now;
use ringmq::replica::wire::{Body, Head, Message, RaftKind, RaftMessage};
use ringmq::replica::{
    Address, DurableState, Member, MemberInput, MemberSettings, Phase, Profile, SetStatus,
};
use ringmq::store::{EntryKind, Layout, Reader};
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

/// A mistake that the harness makes in a member's name, to show that the scenarios notice it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SetPlanted {
    /// The leader counts a frame as stored by a follower as soon as it has sent it.
    AckBeforeMajority,
    /// A term and a vote reach the disk only when the next ones are due.
    VoteBeforeSync,
    /// A round of heartbeats counts as answered as soon as it is sent.
    NoHeartbeatRound,
}

pub struct Machine {
    pub disk: MemoryDisk,
    pub clock_skew_millis: i64,
    /// The kinds of entry that its version says it can read.
    pub kinds: Vec<EntryKind>,
    /// These two are times of the whole set.
    pub paused_until: Duration,
    pub disk_stalled_until: Duration,
    /// Why it has refused to go on.
    pub refusal: Option<String>,
    pub(super) process: Option<Process>,
    started_at: Duration,
    now: Rc<Cell<Now>>,
}

pub struct Set {
    /// The founders come first.
    pub machines: Vec<Machine>,
    pub network: Network,
    pub planted: Option<SetPlanted>,
    /// The member that clients are connected to.
    pub(super) contact: usize,
    founders: usize,
    layout: Layout,
    checks: Rc<RefCell<Checks>>,
}

impl Machine {
    fn set_now(&self, Now { wall, uptime }: Now) -> Now {
        self.now.set(Now { wall: wall + self.clock_skew_millis, uptime: uptime - self.started_at });
        self.now.get()
    }

    fn roles(&self) -> Option<&MemberRoles> {
        match &self.process.as_ref()?.owner {
            LogOwner::Member(roles) => Some(roles),
            LogOwner::Lone(_) => None,
        }
    }

    pub fn is_running(&self) -> bool {
        self.process.is_some()
    }

    pub fn status(&self) -> Option<&SetStatus> {
        self.roles().map(|roles| &roles.status)
    }

    /// Whether it takes requests. It may have been deposed without knowing.
    pub fn is_serving(&self) -> bool {
        self.roles().is_some_and(|roles| roles.serving.is_some())
    }

    fn next_deadline(&self) -> Duration {
        let Some(process) = &self.process else { return Duration::MAX };
        let due =
            process.next_deadline().min(process.helpers_due()).saturating_add(self.started_at);
        due.max(self.paused_until)
    }
}

impl Set {
    pub(super) fn new(founders: usize, spares: usize, layout: Layout) -> Self {
        let machine = |_| Machine {
            disk: MemoryDisk::default(),
            clock_skew_millis: 0,
            kinds: known_kinds(),
            paused_until: Duration::ZERO,
            disk_stalled_until: Duration::ZERO,
            refusal: None,
            process: None,
            started_at: Duration::ZERO,
            now: Rc::default(),
        };
        let (machines, (network, checks)) =
            ((0..founders + spares).map(machine).collect(), Default::default());
        Self { machines, network, planted: None, contact: 0, founders, layout, checks }
    }

    pub fn address(number: usize) -> Address {
        format!("member-{number}:10912").into()
    }

    fn number_of(address: &str) -> usize {
        address["member-".len()..][..1].parse().unwrap()
    }

    /// How often a shard's state and its segment were compared with the other members'.
    pub fn comparisons(&self) -> u64 {
        self.checks.borrow().comparisons
    }

    /// The highest term in which a leader has served.
    pub fn serving_term(&self) -> u64 {
        self.checks.borrow().serving_term.into()
    }

    /// The serving member with the highest term.
    pub fn leader(&self) -> Option<usize> {
        let serving = (0..self.machines.len()).filter(|&at| self.machines[at].is_serving());
        serving.max_by_key(|&at| self.machines[at].status().map(|status| status.term))
    }

    /// Whether a leader serves, and all that it lists are in step and vote, or five do.
    pub fn is_whole(&self) -> bool {
        let Some(status) = self.leader().and_then(|leader| self.machines[leader].status()) else {
            return false;
        };
        let voters = status.members.iter().filter(|member| member.role.votes()).count();
        let is_running = |address: &Address| {
            let own = self.machines[Self::number_of(address)].status();
            own.is_some_and(|own| (own.phase, own.term) == (Phase::Running, status.term))
        };
        voters == status.members.len().min(5)
            && status.members.iter().all(|member| member.is_in_step && is_running(&member.address))
    }

    pub(super) fn start(&mut self, number: usize, config: &Config, now: Now, rng: &mut Rng) {
        let (machine, layout) = (&mut self.machines[number], self.layout.clone());
        assert!(!machine.is_running(), "the member runs already");
        (machine.started_at, machine.paused_until, machine.refusal) =
            (now.uptime, Duration::ZERO, None);
        let (now, disk) = (machine.set_now(now), machine.disk.clone());
        let peers = (0..self.founders).chain((number >= self.founders).then_some(number));
        let settings = MemberSettings {
            address: Self::address(number),
            peers: peers.map(Self::address).collect(),
            election_timeout: Duration::from_secs(1),
            profile: Profile::default(),
            kinds: machine.kinds.clone(),
        };
        let state =
            DurableState::read(&disk, &layout).unwrap().unwrap_or(DurableState::new(rng.u64(..)));
        let (jobs, reachable, sent, status) = Default::default();
        let roles = MemberRoles {
            member: Member::new(settings, state, rng.u64(..), now),
            disk: disk.clone(),
            layout: layout.clone(),
            settings: config.store,
            planted: self.planted,
            jobs,
            open_shards: 0,
            reachable,
            sent,
            status,
            serving: None,
            draining: None,
            unsaved: None,
            refusal: None,
        };
        let broker_settings = Arc::new(config.broker.clone());
        let follow = |replica| Shard::follow(replica, broker_settings.clone(), now);
        let shards = broker::empty_replicas(&config.store).into_iter().map(follow).collect();
        let watcher = MemberWatcher {
            checks: self.checks.clone(),
            disk: disk.clone(),
            layout: layout.clone(),
        };
        let watcher: SharedWatcher = Some(Rc::new(RefCell::new(watcher)));
        let log = LogWriter::new(disk.clone(), layout.clone(), None);
        let (owner, reader) =
            (LogOwner::Member(Box::new(roles)), Reader::new(Arc::new(disk), layout));
        machine.process = Some(Process::new(shards, owner, log, reader, &machine.now, &watcher));
    }

    pub(super) fn contacted(&mut self, now: Now) -> &mut Process {
        let machine = &mut self.machines[self.contact];
        machine.set_now(now);
        machine.process.as_mut().expect("the member is down")
    }

    pub(super) fn next_deadline(&self, now: Duration) -> Duration {
        let stalls =
            self.machines.iter().map(|it| it.disk_stalled_until).filter(|&until| until > now);
        let pauses = self.machines.iter().map(|it| it.paused_until).filter(|&until| until > now);
        let machines = self.machines.iter().map(Machine::next_deadline);
        machines.chain(stalls).chain(pauses).fold(self.network.next_arrival(), Duration::min)
    }

    /// Gives one role of one member a turn. Returns whether any had work.
    pub(super) fn step(&mut self, now: Now, rng: &mut Rng) -> bool {
        while let Some((to, message)) = self.network.receive(now.uptime) {
            self.tell(to, MemberInput::Message(message));
        }
        let is_ready = |machine: &mut Machine| {
            let Some(process) =
                machine.process.as_mut().filter(|_| machine.paused_until <= now.uptime)
            else {
                return false;
            };
            process.is_disk_stalled = machine.disk_stalled_until > now.uptime;
            process.has_work(now.uptime - machine.started_at)
        };
        let ready =
            self.machines.iter_mut().map(is_ready).enumerate().filter(|it| it.1).map(|it| it.0);
        let Some(number) = rng.choice(Vec::from_iter(ready)) else { return false };
        self.update_reachable(number, now.uptime);
        let machine = &mut self.machines[number];
        let (own_now, process) = (machine.set_now(now), machine.process.as_mut().unwrap());
        let stepped = process.step(own_now, rng);
        process.finish_draining();
        let (sent, refusal) =
            (std::mem::take(&mut process.member().sent), process.member().refusal.take());
        let is_broken = machine.disk.has_failed() || machine.disk.has_erred();
        match stepped {
            Ok(_) if !machine.disk.has_failed() && refusal.is_none() => {
                self.send(number, sent, now.uptime, rng)
            }
            Err(error) if !is_broken => panic!("a role of member {number} has failed: {error}"),
            _ => {
                machine.refusal = refusal;
                self.kill(number);
            }
        }
        true
    }

    pub fn tell(&mut self, number: usize, input: MemberInput) {
        if let Some(process) = &mut self.machines[number].process {
            process.commit_inbox.push_back(input);
        }
    }

    fn update_reachable(&mut self, number: usize, now: Duration) {
        if self.machines[number].roles().is_some_and(MemberRoles::has_job) {
            let answers = |(other, machine): &(usize, &Machine)| {
                machine.is_running()
                    && machine.paused_until <= now
                    && !self.network.is_cut(number, *other)
                    && !self.network.is_cut(*other, number)
            };
            let others = self.machines.iter().enumerate().filter(answers);
            let reachable =
                others.map(|(other, it)| (Self::address(other), it.disk.clone())).collect();
            self.machines[number].process.as_mut().unwrap().member().reachable = reachable;
        }
    }

    fn send(&mut self, from: usize, sent: Vec<(Address, Message)>, now: Duration, rng: &mut Rng) {
        let machine = &self.machines[from];
        if let Some(status) = machine.status().filter(|status| status.is_leader()) {
            let checks = &mut *self.checks.borrow_mut();
            checks.serving_term = checks.serving_term.max(status.term as u32);
        }
        for (address, message) in sent {
            self.checks.borrow_mut().check_sent(&message, &self.machines[from].disk, &self.layout);
            self.network.send(from, Self::number_of(&address), &message, now, rng);
            if let Some(answer) =
                self.planted.and_then(|planted| forged_answer(planted, address, &message))
            {
                self.tell(from, MemberInput::Message(answer));
            }
        }
    }
}

fn forged_answer(
    planted: SetPlanted,
    address: Address,
    Message { head, frames }: &Message,
) -> Option<Message> {
    let Body::Raft(asked) = &head.body else { return None };
    let (kind, index) = match (planted, asked.kind) {
        (SetPlanted::AckBeforeMajority, RaftKind::Append) => {
            (RaftKind::AppendResponse, frames.last()?.sequence())
        }
        (SetPlanted::NoHeartbeatRound, RaftKind::Heartbeat) if !asked.context.is_empty() => {
            (RaftKind::HeartbeatResponse, 0)
        }
        _ => return None,
    };
    let body = Body::Raft(RaftMessage { kind, index, log_term: 0, commit: 0, ..asked.clone() });
    let head = Head { set_id: head.set_id, from: head.to, address, to: head.from, body };
    Some(Message { head, frames: Vec::new() })
}
