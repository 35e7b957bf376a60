//! One life of the broker: every role with its mailbox, and the choice of which one runs next.

use super::log_writer::LogWriter;
use super::tasks::{Pending, Tasks};
use fastrand::Rng;
use ringmq::broker::produce::send::Sent;
use ringmq::broker::{
    Broker, BrokerResult, ConnectionId, Driver, Notice, Opened, Output, ReadJob, Shard, ShardInput,
};
use ringmq::model::{Now, ShardId};
use ringmq::store::{
    CommitInput, CommitOutput, Committer, ManagerInput, ManagerOutput, Reader, SegmentManager,
    StoreResult,
};
use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::pin::Pin;
use std::rc::Rc;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Role {
    Core(usize),
    Commit,
    WriteDone,
    SyncDone,
    Manager,
    Reader,
}

struct Mailbox {
    now: Rc<Cell<Now>>,
    mail: RefCell<VecDeque<ShardInput>>,
    is_woken: Cell<bool>,
}

impl Driver for Mailbox {
    fn now(&self) -> Now {
        self.now.get()
    }

    fn catch_up(&self, shard: &mut Shard) {
        self.mail.take().into_iter().for_each(|mail| shard.handle(mail).unwrap());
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
    mailbox: Rc<Mailbox>,
    /// `Duration::MAX` for none, as with the other roles.
    due: Duration,
    pub(super) broker: Broker,
    pub(super) tasks: Tasks,
}

pub(super) struct Process {
    pub(super) cores: Vec<Core>,
    committer: Committer,
    commit_inbox: VecDeque<CommitInput>,
    commit_due: Duration,
    log: LogWriter,
    manager: SegmentManager,
    manager_inbox: VecDeque<ManagerInput>,
    pub(super) manager_due: Duration,
    reader: Reader,
    reads: Vec<ReadJob>,
    /// Runs only when no other role can, so that it falls far behind.
    slow: Option<Role>,
    pub(super) sends: BTreeMap<u64, Pending<BrokerResult<Sent>>>,
    pub(super) notices: Vec<(ConnectionId, Notice)>,
}

impl Process {
    pub(super) fn new(opened: Opened, log: LogWriter, reader: Reader, now: &Rc<Cell<Now>>) -> Self {
        let core = |shard| {
            let shard = Rc::new(RefCell::new(shard));
            let mailbox = Rc::new(Mailbox {
                now: now.clone(),
                mail: RefCell::default(),
                is_woken: true.into(),
            });
            let broker = Broker::new(shard.clone(), mailbox.clone());
            Core { shard, mailbox, due: Duration::MAX, broker, tasks: Tasks::default() }
        };
        Self {
            cores: opened.shards.into_iter().map(core).collect(),
            committer: opened.committer,
            commit_inbox: VecDeque::new(),
            commit_due: Duration::ZERO,
            log,
            manager: opened.manager,
            manager_inbox: VecDeque::new(),
            manager_due: Duration::ZERO,
            reader,
            reads: Vec::new(),
            slow: None,
            sends: BTreeMap::new(),
            notices: Vec::new(),
        }
    }

    /// Of the shards and the committer; the segment manager always has one.
    pub(super) fn next_deadline(&self) -> Duration {
        self.cores.iter().map(|core| core.due).fold(self.commit_due, Duration::min)
    }

    fn ready_roles(&self, now: Duration) -> Vec<Role> {
        let mut ready = Vec::new();
        for (number, core) in self.cores.iter().enumerate() {
            if core.mailbox.is_woken.get() || core.due <= now {
                ready.push(Role::Core(number));
            }
        }
        let others = [
            (Role::Commit, !self.commit_inbox.is_empty() || self.commit_due <= now),
            (Role::WriteDone, self.log.is_writing()),
            (Role::SyncDone, self.log.is_syncing),
            (Role::Manager, !self.manager_inbox.is_empty() || self.manager_due <= now),
            (Role::Reader, !self.reads.is_empty()),
        ];
        ready.extend(others.into_iter().filter(|role| role.1).map(|role| role.0));
        ready
    }

    /// Gives one role a turn. Returns whether any had work.
    pub(super) fn step(&mut self, now: Now, rng: &mut Rng) -> StoreResult<bool> {
        if rng.u8(..100) == 0 {
            let core = Role::Core(rng.usize(..self.cores.len()));
            let roles = [core, Role::Commit, Role::SyncDone, Role::Manager, Role::Reader];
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
                self.log.finish_write(&mut self.committer, now, rng)?;
                self.run_commit(now, rng)?;
            }
            Role::SyncDone => {
                self.log.is_syncing = false;
                self.committer.sync_done(now);
                self.run_commit(now, rng)?;
            }
            Role::Manager => self.run_manager(now)?,
            Role::Reader => {
                // Several helpers finish their jobs in any order.
                let job = self.reads.swap_remove(rng.usize(..self.reads.len()));
                let (shard, mail) = job.run(&mut self.reader);
                self.post(shard, mail);
            }
        }
        Ok(true)
    }

    fn post(&self, shard: ShardId, mail: ShardInput) {
        let mailbox = &self.cores[shard.0].mailbox;
        mailbox.mail.borrow_mut().push_back(mail);
        mailbox.wake();
    }

    fn run_core(&mut self, number: usize, now: Now, rng: &mut Rng) -> StoreResult<()> {
        let core = &mut self.cores[number];
        let mut shard = core.shard.borrow_mut();
        shard.set_now(now);
        let mut mail = core.mailbox.mail.take();
        let taken = rng.usize(1..=mail.len() + 1).min(mail.len());
        core.mailbox.mail.replace(mail.split_off(taken));
        mail.into_iter().try_for_each(|mail| shard.handle(mail))?;
        if shard.next_deadline().is_some_and(|due| due <= now.uptime) {
            shard.tick();
        }
        drop(shard);
        core.tasks.poll();
        let mut outputs = Vec::new();
        core.shard.borrow_mut().take_outputs(&mut outputs);
        core.due = core.shard.borrow().next_deadline().unwrap_or(Duration::MAX);
        core.mailbox.is_woken.set(core.tasks.has_work() || !core.mailbox.mail.borrow().is_empty());
        for output in outputs {
            match output {
                Output::Shard(shard, mail) => self.post(shard, mail),
                Output::Commit(input) => self.commit_inbox.push_back(input),
                Output::Manager(input) => self.manager_inbox.push_back(input),
                Output::Read(job) => self.reads.push(job),
                Output::Notice(connection, notice) => {
                    assert_eq!(connection.shard.0, number, "a notice leaves on its own core");
                    self.notices.push((connection, notice));
                }
                Output::Sent(ticket, outcome) => {
                    assert_eq!(ticket.connection.shard.0, number, "an ack leaves on its own core");
                    self.sends.remove(&ticket.request).expect("one ack per send").set(outcome);
                }
            }
        }
        Ok(())
    }

    fn run_commit(&mut self, now: Now, rng: &mut Rng) -> StoreResult<()> {
        self.commit_inbox.drain(..).for_each(|input| self.committer.handle(input));
        self.deliver_commit_outputs();
        self.log.start(&mut self.committer, now, rng)?;
        self.deliver_commit_outputs();
        self.commit_due = self.committer.next_deadline().unwrap_or(Duration::MAX);
        Ok(())
    }

    fn deliver_commit_outputs(&mut self) {
        for output in self.committer.take_outputs().collect::<Vec<_>>() {
            match output {
                CommitOutput::Dispatch(shard, chunks) => {
                    self.post(shard, ShardInput::Dispatch(chunks))
                }
                CommitOutput::Outcomes(shard, appends) => {
                    self.post(shard, ShardInput::Outcomes(appends))
                }
                CommitOutput::Manager(input) => self.manager_inbox.push_back(input),
            }
        }
    }

    fn run_manager(&mut self, now: Now) -> StoreResult<()> {
        self.manager_inbox.drain(..).for_each(|input| self.manager.handle(input));
        self.manager_due = self.manager.work(now)?;
        for output in self.manager.take_outputs().collect::<Vec<_>>() {
            match output {
                ManagerOutput::Commit(input) => self.commit_inbox.push_back(input),
                ManagerOutput::EveryShard(update) => (0..self.cores.len())
                    .for_each(|shard| self.post(ShardId(shard), ShardInput::View(update.clone()))),
            }
        }
        Ok(())
    }

    /// The end of a clean stop, once no role has work.
    pub(super) fn finish(&mut self, now: Now) -> StoreResult<()> {
        self.log.sync(&self.committer)?;
        self.committer.finish();
        self.deliver_commit_outputs();
        self.manager_inbox.drain(..).for_each(|input| self.manager.handle(input));
        self.manager.finish(now)
    }
}
