//! One life of the broker: every role with its queue of inputs, and the choice of which runs next.

use super::log_writer::LogWriter;
use super::member::MemberRoles;
use super::tasks::{Pending, Tasks};
use fastrand::Rng;
use ringmq::broker::produce::send::{Sent, Ticket};
use ringmq::broker::{
    Broker, BrokerResult, BrokerSettings, ClientOutput, ConnectionId, Driver, Notice, Output,
    ReadJob, Replica, Shard, ShardInput, State, routing,
};
use ringmq::model::Now;
use ringmq::replica::MemberInput;
use ringmq::store::{
    Cleaner, CleanerInput, Committer, ManagerInput, Reader, Sealed, SegmentManager, StoreResult,
};
use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Role {
    Core(usize),
    Commit,
    WriteDone,
    SyncDone,
    Manager,
    Cleaner,
    Reader,
    /// One of a member's jobs.
    Job,
}

/// Is shown each shard's state at each seal.
pub(super) trait SealWatcher {
    fn compare(&mut self, state: &State, sealed: &Sealed);
}

pub(super) type SharedWatcher = Option<Rc<RefCell<dyn SealWatcher>>>;

/// What decides the log's writes.
pub(super) enum LogOwner {
    Lone(Box<Committer>),
    Member(Box<MemberRoles>),
}

fn seal_in(input: &ShardInput) -> Option<Sealed> {
    if let ShardInput::Dispatch(dispatch) = input { dispatch.sealed } else { None }
}

fn compare_at(seal: Option<Sealed>, state: &State, watcher: &SharedWatcher) {
    if let Some((sealed, watcher)) = seal.zip(watcher.as_ref()) {
        watcher.borrow_mut().compare(state, &sealed);
    }
}

struct Inbox {
    now: Rc<Cell<Now>>,
    inputs: RefCell<VecDeque<ShardInput>>,
    is_woken: Cell<bool>,
    watcher: SharedWatcher,
}

impl Inbox {
    fn hand_to(&self, shard: &mut Shard, input: ShardInput) -> StoreResult<()> {
        let seal = seal_in(&input);
        shard.handle(input).map(|()| compare_at(seal, shard.state(), &self.watcher))
    }
}

impl Driver for Inbox {
    fn now(&self) -> Now {
        self.now.get()
    }

    fn catch_up(&self, shard: &mut Shard) {
        self.inputs.take().into_iter().for_each(|input| self.hand_to(shard, input).unwrap());
    }

    fn wake(&self) {
        self.is_woken.set(true);
    }

    fn next_turn(&self) -> Pin<Box<dyn Future<Output = ()>>> {
        Box::pin(futures_lite::future::yield_now())
    }
}

pub(super) struct Core {
    shard: Rc<RefCell<Shard>>,
    inbox: Rc<Inbox>,
    /// `Duration::MAX` for none, as with the other roles.
    due: Duration,
    pub(super) broker: Broker,
    pub(super) tasks: Tasks,
}

impl Core {
    fn new(shard: Shard, now: &Rc<Cell<Now>>, watcher: &SharedWatcher) -> Self {
        let shard = Rc::new(RefCell::new(shard));
        let (now, watcher) = (now.clone(), watcher.clone());
        let inbox =
            Rc::new(Inbox { now, inputs: RefCell::default(), is_woken: true.into(), watcher });
        let broker = Broker::new(shard.clone(), inbox.clone());
        Self { shard, inbox, due: Duration::MAX, broker, tasks: Tasks::default() }
    }
}

pub(super) struct Process {
    pub(super) cores: Vec<Core>,
    /// They take the cores' place while the services are down.
    replicas: Vec<Replica>,
    now: Rc<Cell<Now>>,
    watcher: SharedWatcher,
    pub(super) owner: LogOwner,
    pub(super) commit_inbox: VecDeque<MemberInput>,
    pub(super) commit_due: Duration,
    pub(super) log: LogWriter,
    /// Writes do not end meanwhile.
    pub(super) is_disk_stalled: bool,
    /// `None` while a member's store is closed.
    pub(super) helpers: Option<(SegmentManager, Cleaner)>,
    manager_inbox: VecDeque<ManagerInput>,
    manager_due: Duration,
    cleaner_inbox: VecDeque<CleanerInput>,
    cleaner_due: Duration,
    /// See `Planted::WaitsAreForgotten`.
    pub(super) forgets_waits: bool,
    pub(super) reader: Reader,
    reads: Vec<ReadJob>,
    /// Runs only when no other role can, so that it falls far behind.
    slow: Option<Role>,
    pub(super) sends: BTreeMap<u64, Pending<BrokerResult<Sent>>>,
    pub(super) notices: Vec<(ConnectionId, Notice)>,
}

impl LogOwner {
    pub(super) fn committer(&mut self) -> &mut Committer {
        match self {
            Self::Lone(committer) => committer,
            Self::Member(roles) => roles.member.committer().expect("the store is open"),
        }
    }
}

impl Process {
    pub(super) fn new(
        shards: Vec<Shard>,
        owner: LogOwner,
        log: LogWriter,
        reader: Reader,
        now: &Rc<Cell<Now>>,
        watcher: &SharedWatcher,
    ) -> Self {
        Self {
            cores: shards.into_iter().map(|shard| Core::new(shard, now, watcher)).collect(),
            replicas: Vec::new(),
            now: now.clone(),
            watcher: watcher.clone(),
            owner,
            is_disk_stalled: false,
            commit_inbox: VecDeque::new(),
            commit_due: Duration::ZERO,
            log,
            helpers: None,
            manager_inbox: VecDeque::new(),
            manager_due: Duration::ZERO,
            cleaner_inbox: VecDeque::new(),
            cleaner_due: Duration::ZERO,
            forgets_waits: false,
            reader,
            reads: Vec::new(),
            slow: None,
            sends: BTreeMap::new(),
            notices: Vec::new(),
        }
    }

    pub(super) fn start_helpers(&mut self, manager: SegmentManager, cleaner: Cleaner) {
        self.helpers = Some((manager, cleaner));
        (self.manager_due, self.cleaner_due, self.manager_inbox, self.cleaner_inbox) =
            Default::default();
    }

    /// It must be open.
    pub(super) fn committer(&mut self) -> &mut Committer {
        self.owner.committer()
    }

    /// Drops every service and every request. The log and the states go on.
    pub(super) fn drop_services(&mut self) -> StoreResult<()> {
        let mut waiting = Vec::new();
        for Core { shard, inbox, broker, tasks, .. } in std::mem::take(&mut self.cores) {
            drop((broker, tasks));
            let shard = Rc::into_inner(shard).expect("no handle is held").into_inner();
            let id = shard.id();
            self.replicas.push(shard.into_replica(&mut waiting));
            waiting.extend(inbox.inputs.take().into_iter().map(|input| Output::Shard(id, input)));
        }
        self.reads.clear();
        self.sends.clear();
        waiting.into_iter().try_for_each(|output| self.deliver(output))
    }

    pub(super) fn start_services(&mut self, settings: &BrokerSettings, key_seed: u64) {
        let (settings, now) = (Arc::new(settings.clone()), self.now.get());
        let start = |replica| Shard::start(replica, settings.clone(), key_seed, now);
        let shards = self.replicas.drain(..).map(start);
        self.cores = shards.map(|shard| Core::new(shard, &self.now, &self.watcher)).collect();
    }

    pub(super) fn shard_count(&self) -> usize {
        self.cores.len() + self.replicas.len()
    }

    /// Of the shards and the committer; the helpers always have one.
    pub(super) fn next_deadline(&self) -> Duration {
        self.cores.iter().map(|core| core.due).fold(self.commit_due, Duration::min)
    }

    pub(super) fn helpers_due(&self) -> Duration {
        if self.helpers.is_some() { self.manager_due.min(self.cleaner_due) } else { Duration::MAX }
    }

    fn ready_roles(&self, now: Duration) -> Vec<Role> {
        let mut ready = Vec::new();
        for (number, core) in self.cores.iter().enumerate() {
            if core.inbox.is_woken.get() || core.due <= now {
                ready.push(Role::Core(number));
            }
        }
        let is_open = self.helpers.is_some();
        let others = [
            (Role::Commit, !self.commit_inbox.is_empty() || self.commit_due <= now),
            (Role::WriteDone, self.log.is_writing() && !self.is_disk_stalled),
            (
                Role::Job,
                matches!(&self.owner, LogOwner::Member(roles) if roles.has_job() && !self.is_disk_stalled),
            ),
            (Role::SyncDone, self.log.is_syncing),
            (Role::Manager, is_open && (!self.manager_inbox.is_empty() || self.manager_due <= now)),
            (Role::Cleaner, is_open && (!self.cleaner_inbox.is_empty() || self.cleaner_due <= now)),
            (Role::Reader, !self.reads.is_empty()),
        ];
        ready.extend(others.into_iter().filter(|role| role.1).map(|role| role.0));
        ready
    }

    pub(super) fn has_work(&self, now: Duration) -> bool {
        !self.ready_roles(now).is_empty()
    }

    /// Gives one role a turn. Returns whether any had work.
    pub(super) fn step(&mut self, now: Now, rng: &mut Rng) -> StoreResult<bool> {
        if rng.u8(..100) == 0 {
            let core = Role::Core(rng.usize(..self.shard_count()));
            let roles =
                [core, Role::Commit, Role::SyncDone, Role::Manager, Role::Cleaner, Role::Reader];
            self.slow = rng.choice(roles).filter(|_| rng.u8(..4) > 0);
        }
        let mut ready = self.ready_roles(now.uptime);
        if ready.len() > 1 {
            ready.retain(|&role| Some(role) != self.slow);
        }
        let Some(role) = rng.choice(ready) else { return Ok(false) };
        match role {
            Role::Core(number) => self.run_core(number, now, rng)?,
            Role::Commit => self.run_commit(now, rng)?,
            Role::WriteDone => {
                self.log.finish_write(self.owner.committer(), now, rng)?;
                self.run_commit(now, rng)?;
            }
            Role::SyncDone => {
                self.log.is_syncing = false;
                self.committer().sync_done(now);
                self.run_commit(now, rng)?;
            }
            Role::Job => self.run_job(now, rng)?,
            Role::Manager => self.run_manager(now)?,
            Role::Cleaner => self.run_cleaner(now)?,
            Role::Reader => {
                // Several helpers finish their jobs in any order.
                let job = self.reads.swap_remove(rng.usize(..self.reads.len()));
                let output = job.run(&mut self.reader);
                self.deliver(output)?;
                self.commit_inbox.extend(self.reader.take_damaged().map(MemberInput::Damaged));
            }
        }
        Ok(true)
    }

    pub(super) fn deliver(&mut self, output: Output) -> StoreResult<()> {
        match output {
            Output::Shard(shard, input) if self.cores.is_empty() => {
                let (replica, seal) = (&mut self.replicas[shard.0], seal_in(&input));
                let mut outputs = Vec::new();
                replica.handle(input, &mut outputs)?;
                compare_at(seal, replica.state(), &self.watcher);
                outputs.into_iter().try_for_each(|output| self.deliver(output))?;
            }
            Output::Shard(shard, input) => {
                self.cores[shard.0].inbox.inputs.borrow_mut().push_back(input);
                self.cores[shard.0].inbox.wake();
            }
            Output::Commit(input) => self.commit_inbox.push_back(MemberInput::Commit(input)),
            Output::Manager(ManagerInput::ShardClosed) => self.member().open_shards -= 1,
            Output::Manager(input) => self.manager_inbox.push_back(input),
            Output::Cleaner(CleanerInput::Answer(mut answer)) if self.forgets_waits => {
                answer.waits.clear();
                self.cleaner_inbox.push_back(CleanerInput::Answer(answer));
            }
            Output::Cleaner(input) => self.cleaner_inbox.push_back(input),
            Output::Read(job) => self.reads.push(job),
            Output::Client(ClientOutput::Notice(to, notice)) => self.notices.push((to, notice)),
            Output::Client(ClientOutput::Role(_)) => {}
            Output::Client(ClientOutput::Sent(ticket, outcome)) => {
                // A member that has stepped down has closed its connections.
                let send = self.sends.remove(&ticket.request);
                assert!(
                    send.is_some() || matches!(self.owner, LogOwner::Member(_)),
                    "one ack per send"
                );
                send.into_iter().for_each(|send| send.set(outcome.clone()))
            }
        }
        Ok(())
    }

    fn run_core(&mut self, number: usize, now: Now, rng: &mut Rng) -> StoreResult<()> {
        let Core { shard, inbox, tasks, due, .. } = &mut self.cores[number];
        shard.borrow_mut().set_now(now);
        let mut inputs = inbox.inputs.take();
        let taken = rng.usize(1..=inputs.len() + 1).min(inputs.len());
        inbox.inputs.replace(inputs.split_off(taken));
        inputs.into_iter().try_for_each(|input| inbox.hand_to(&mut shard.borrow_mut(), input))?;
        tasks.poll();
        let mut outputs = Vec::new();
        *due = shard.borrow_mut().end_turn(&mut outputs).unwrap_or(Duration::MAX);
        inbox.is_woken.set(tasks.has_work() || !inbox.inputs.borrow().is_empty());
        outputs.into_iter().try_for_each(|output| {
            if let Output::Client(
                ClientOutput::Notice(connection, _)
                | ClientOutput::Sent(Ticket { connection, .. }, _),
            ) = &output
            {
                assert_eq!(connection.shard.0, number, "a client is answered on its own core");
            }
            self.deliver(output)
        })
    }

    fn deliver_commit_outputs(&mut self) -> StoreResult<()> {
        let outputs: Vec<_> =
            self.committer().take_outputs().map(routing::from_committer).collect();
        outputs.into_iter().try_for_each(|output| self.deliver(output))
    }

    fn run_manager(&mut self, now: Now) -> StoreResult<()> {
        let shards = self.shard_count();
        let (manager, _) = self.helpers.as_mut().expect("the store is open");
        self.manager_inbox.drain(..).for_each(|input| manager.handle(input));
        self.manager_due = manager.work(now)?;
        let routed = manager.take_outputs().flat_map(|it| routing::from_manager(it, shards));
        routed.collect::<Vec<_>>().into_iter().try_for_each(|output| self.deliver(output))
    }

    fn run_cleaner(&mut self, now: Now) -> StoreResult<()> {
        let shards = self.shard_count();
        let (_, cleaner) = self.helpers.as_mut().expect("the store is open");
        self.cleaner_inbox.drain(..).for_each(|input| cleaner.handle(input));
        self.cleaner_due = cleaner.work(now, &|_| {});
        self.commit_inbox.extend(cleaner.take_damaged().map(MemberInput::Damaged));
        let routed = cleaner.take_outputs().flat_map(|it| routing::from_cleaner(it, shards));
        routed.collect::<Vec<_>>().into_iter().try_for_each(|output| self.deliver(output))
    }

    fn run_commit(&mut self, now: Now, rng: &mut Rng) -> StoreResult<()> {
        let LogOwner::Lone(committer) = &mut self.owner else { return self.run_member(now, rng) };
        for input in self.commit_inbox.drain(..) {
            if let MemberInput::Commit(input) = input {
                committer.handle(input);
            }
        }
        self.deliver_commit_outputs()?;
        self.log.start(self.owner.committer(), now, rng)?;
        self.deliver_commit_outputs()?;
        self.commit_due = self.committer().next_deadline().unwrap_or(Duration::MAX);
        Ok(())
    }

    /// The end of a clean stop, once no role has work.
    pub(super) fn finish(&mut self, now: Now) -> StoreResult<()> {
        self.log.sync(self.owner.committer())?;
        self.committer().finish();
        self.deliver_commit_outputs()?;
        let (manager, _) = self.helpers.as_mut().expect("the store is open");
        self.manager_inbox.drain(..).for_each(|input| manager.handle(input));
        manager.finish(now)
    }
}
