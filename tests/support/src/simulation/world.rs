//! The disk, the clock and the broker's process, and the verbs that scenarios are written in.

use super::MemoryDisk;
use super::disk::IgnoredSyncs;
use super::follower::Follower;
use super::log_writer::LogWriter;
use super::process::{LogOwner, Process, SharedWatcher};
use super::set::Set;
use super::tasks::{Pending, Woken};
use fastrand::Rng;
use ringmq::broker::{self, Broker, BrokerSettings, ConnectionId, Notice};
use ringmq::disk::Disk;
use ringmq::model::{Now, ShardId, UnixMillis};
use ringmq::store::{AckMode, Layout, Reader, Retention, StoreResult, StoreSettings};
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

const FIRST_WALL: UnixMillis = 1_800_000_000_000;
/// How long a wait may take, on the virtual clock, before it counts as a hang.
const PATIENCE: Duration = Duration::from_secs(600);
const STEPS_PER_WAIT: u32 = 2_000_000;

/// A mistake that the harness makes in the broker's name, to show that the scenarios notice it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Planted {
    /// A write is acknowledged, and synced only when the next one starts.
    AckBeforeSync,
    /// The end of a write is taken for that of the one before it.
    AckOutOfOrder,
    /// A failed sync is repeated, and the write acknowledged if that succeeds.
    FailedSyncIsRetried,
    /// A new segment takes frames before its name is synced.
    NoFolderSync,
    /// Recovery serves what it has read without syncing it.
    NoSyncInRecovery,
    /// Files are deleted before the name of the new manifest is synced.
    NoManifestSync,
    /// A compacted file enters the manifest before its bytes are synced.
    NoCompactedSync,
    /// ... or before its name is.
    NoCompactedFolderSync,
    /// The cleaner is not told of the timers that wait.
    WaitsAreForgotten,
}

/// Takes effect at the next start.
#[derive(Clone, Debug)]
pub struct Config {
    pub store: StoreSettings,
    pub broker: BrokerSettings,
    pub planted: Option<Planted>,
}

impl Default for Config {
    fn default() -> Self {
        let age = Duration::from_secs(72 * 3600);
        Self {
            store: StoreSettings {
                ack: AckMode::Durable,
                segment_bytes: 64 << 10,
                retention: Retention::by_age(age),
                tail_bytes: 8 << 10,
                large_frame_bytes: 128 << 10,
                shards: 3,
                is_packed: false,
            },
            broker: BrokerSettings {
                cluster: "DefaultCluster".into(),
                broker_name: "broker-a".into(),
                auto_create: true,
                auto_create_groups: true,
                type_check: ringmq::config::TypeCheck::Grpc,
                timers: Default::default(),
                access: Default::default(),
                usage: ringmq::broker::usage::SharedUsage::new(1 << 30),
                is_in_cluster: false,
                properties: Vec::new(),
            },
            planted: None,
        }
    }
}

pub struct World {
    pub config: Config,
    pub disk: MemoryDisk,
    pub layout: Layout,
    /// The source of all chance; scenarios draw from it too.
    pub rng: Rng,
    now: Rc<Cell<Now>>,
    wall_at_start: UnixMillis,
    process: Option<Process>,
    follower: Option<Rc<RefCell<Follower>>>,
    /// It takes the place of `process`.
    pub set: Option<Set>,
    numbers_given: u64,
}

impl World {
    /// A world whose broker has not started yet.
    pub fn new(seed: u64, configure: impl FnOnce(&mut Config)) -> Self {
        let mut config = Config::default();
        configure(&mut config);
        Self {
            config,
            disk: MemoryDisk::default(),
            layout: Layout::new("/data"),
            rng: Rng::with_seed(seed),
            now: Rc::new(Cell::new(Now { wall: FIRST_WALL, uptime: Duration::ZERO })),
            wall_at_start: FIRST_WALL,
            process: None,
            follower: None,
            set: None,
            numbers_given: 0,
        }
    }

    pub fn start(seed: u64, configure: impl FnOnce(&mut Config)) -> Self {
        let mut world = Self::new(seed, configure);
        world.restart();
        world
    }

    /// Another world with a copy of the disk, and its broker down.
    pub fn fork(&self, seed: u64) -> Self {
        let mut fork = Self::new(seed, |config| *config = self.config.clone());
        fork.disk = self.disk.copy();
        fork.step_wall_clock(self.now().wall - FIRST_WALL);
        fork
    }

    // Starting and stopping.

    /// False after a stop or a crash, also one that `disk.fail_after` has caused.
    pub fn is_running(&self) -> bool {
        self.process.is_some() || self.set.is_some()
    }

    /// Kills the broker if it runs, and starts it with `config`.
    pub fn restart(&mut self) {
        self.kill();
        self.try_start().unwrap_or_else(|error| panic!("the store does not open: {error}"));
    }

    /// After `disk.fail_after`, this crashes in the middle of recovery.
    pub fn try_start(&mut self) -> StoreResult<()> {
        assert!(!self.is_running(), "the broker runs already");
        self.wall_at_start = self.now().wall;
        self.set_uptime(Duration::ZERO);
        let disk: Arc<dyn Disk> = Arc::new(self.disk.clone());
        let Config { store, broker, planted } = self.config.clone();
        let seeds = [self.rng.u64(..), self.rng.u64(..)];
        let ignoring =
            |fault, syncs| if planted == Some(fault) { syncs } else { IgnoredSyncs::None };
        self.disk.ignore_syncs(ignoring(Planted::NoSyncInRecovery, IgnoredSyncs::OfFiles(".log")));
        let opened = broker::open(&disk, &self.layout, store, broker, seeds, &|| true, self.now())?;
        self.disk.ignore_syncs(match planted {
            Some(Planted::NoFolderSync) => IgnoredSyncs::OfFolder("log"),
            Some(Planted::NoManifestSync) => IgnoredSyncs::OfFolder("data"),
            Some(Planted::NoCompactedFolderSync) => IgnoredSyncs::OfFolder("compacted"),
            Some(Planted::NoCompactedSync) => IgnoredSyncs::OfFiles(".compacted.tmp"),
            _ => IgnoredSyncs::None,
        });
        let log = LogWriter::new(self.disk.clone(), self.layout.clone(), planted);
        let reader = Reader::new(disk, self.layout.clone());
        if let Some(follower) = &self.follower {
            // Recovery may have met a seal that no shard has seen, and retention may delete it next.
            follower.borrow_mut().read_until(opened.committer.open_segment());
        }
        let watcher: SharedWatcher = self.follower.clone().map(|follower| follower as _);
        let owner = LogOwner::Lone(Box::new(opened.committer));
        self.process = Some(Process::new(opened.shards, owner, log, reader, &self.now, &watcher));
        self.process().start_helpers(opened.manager, opened.cleaner);
        self.process().forgets_waits = planted == Some(Planted::WaitsAreForgotten);
        Ok(())
    }

    /// `kill -9`: what was written stays, but is not safe from a later power cut.
    pub fn kill(&mut self) {
        self.process = None;
        self.disk.end_failure();
    }

    pub fn power_cut(&mut self) {
        self.kill();
        self.disk.cut_power(&mut self.rng);
    }

    /// Kills or cuts the power, by chance, and restarts with a shard count picked by chance.
    pub fn crash_and_restart(&mut self) {
        if self.rng.bool() {
            self.power_cut();
        }
        self.config.store.shards = [1, 2, 3, 8][self.rng.usize(..4)];
        self.config.store.is_packed = self.config.store.shards == 2;
        self.restart();
    }

    /// Drops the services and starts them again, as a change of leader would. Requests that are in
    /// flight get no answer, and what the old services have appended reaches the log first.
    pub fn restart_services(&mut self) {
        self.process().drop_services().unwrap();
        self.settle();
        self.run_until(|world| world.process().committer().is_idle());
        self.settle();
        let (settings, key_seed) = (self.config.broker.clone(), self.rng.u64(..));
        self.process().start_services(&settings, key_seed);
    }

    /// From now on, compares each shard's state with a second one at every seal. Call it before the
    /// first start, and only where the scenario damages no segment.
    pub fn follow_the_log(&mut self) {
        let follower = Follower::new(self.disk.clone(), self.layout.clone());
        self.follower = Some(Rc::new(RefCell::new(follower)));
    }

    pub fn states_compared(&self) -> u64 {
        self.follower.as_ref().map_or(0, |follower| follower.borrow().comparisons)
    }

    /// SIGTERM.
    pub fn stop(&mut self) {
        let stops: Vec<_> = (0..self.process().cores.len())
            .map(|shard| self.spawn_on(ShardId(shard), async |broker| broker.stop().await))
            .collect();
        self.run_until(|_| stops.iter().all(Pending::is_done));
        self.settle();
        if let Some(Err(error)) = self.process.take().map(|mut last| last.finish(self.now())) {
            assert!(self.disk.has_failed() || self.disk.has_erred(), "the stop failed: {error}");
        }
    }

    pub fn delete_indexes(&mut self) {
        assert!(!self.is_running(), "stop the broker first");
        self.disk.delete(self.layout.index_dir());
    }

    // Time.

    pub fn now(&self) -> Now {
        self.now.get()
    }

    fn set_uptime(&self, uptime: Duration) {
        self.now.set(Now { wall: self.wall_at_start + uptime.as_millis() as i64, uptime });
    }

    /// Steps the wall clock alone, in either direction.
    pub fn step_wall_clock(&mut self, millis: i64) {
        self.wall_at_start += millis;
        self.set_uptime(self.now().uptime);
    }

    /// Lets time pass, stopping at every deadline on the way. The broker may be down.
    pub fn advance(&mut self, duration: Duration) {
        let end = self.now().uptime + duration;
        self.run_within(duration, |_| false);
        self.set_uptime(end.max(self.now().uptime));
    }

    // Running.

    /// Gives one role a turn, which takes a few microseconds. Returns whether any had work.
    pub fn step(&mut self) -> bool {
        let now = self.now.get();
        if let Some(set) = &mut self.set {
            let has_worked = set.step(now, &mut self.rng);
            let taken = Duration::from_micros(self.rng.u64(..10));
            self.set_uptime(now.uptime + taken * u32::from(has_worked));
            return has_worked;
        }
        let Some(process) = &mut self.process else { return false };
        match process.step(now, &mut self.rng) {
            Ok(false) => return false,
            Ok(true) if !self.disk.has_failed() => {}
            Err(error) if !self.disk.has_failed() && !self.disk.has_erred() => {
                panic!("a role has failed: {error}")
            }
            _ => self.process = None,
        }
        let taken = Duration::from_micros(self.rng.u64(..10));
        self.set_uptime(now.uptime + taken);
        true
    }

    pub fn steps(&mut self, count: usize) {
        (0..count).all(|_| self.step());
    }

    /// Runs until every role waits for a deadline.
    pub fn settle(&mut self) {
        self.run_within(Duration::ZERO, |_| false);
    }

    /// Runs, and jumps from deadline to deadline, until the condition holds or the broker is down.
    pub fn run_until(&mut self, condition: impl FnMut(&mut Self) -> bool) {
        let is_met = self.run_within(PATIENCE, condition);
        assert!(is_met || !self.is_running(), "still waiting after {PATIENCE:?}");
    }

    /// Like `run_until`, but gives up after `limit`. Returns whether the condition was met.
    pub fn run_within(
        &mut self,
        limit: Duration,
        mut condition: impl FnMut(&mut Self) -> bool,
    ) -> bool {
        let start = self.now().uptime;
        for _ in 0..STEPS_PER_WAIT {
            if condition(self) {
                return true;
            }
            if !self.step() {
                let now = self.now().uptime;
                if let Some(set) = self.set.as_ref().filter(|_| now < start + limit) {
                    self.set_uptime(set.next_deadline(now).clamp(now, start + limit));
                    continue;
                }
                let Some(process) = self.process.as_ref().filter(|_| now < start + limit) else {
                    return false;
                };
                // The segment manager and the cleaner poll. Longer strides make a wait of days quick.
                let manager_due = process.helpers_due().max(now + (now - start) / 16);
                self.set_uptime(process.next_deadline().min(manager_due).min(start + limit));
            }
        }
        panic!("a role is busy without end");
    }

    // Operations.

    pub(super) fn process(&mut self) -> &mut Process {
        let now = self.now();
        match &mut self.set {
            Some(set) => set.contacted(now),
            None => self.process.as_mut().expect("the broker is down"),
        }
    }

    pub fn any_shard(&mut self) -> ShardId {
        let shards = self.process().cores.len();
        ShardId(self.rng.usize(..shards))
    }

    pub(super) fn next_number(&mut self) -> u64 {
        self.numbers_given += 1;
        self.numbers_given
    }

    /// A new connection, on a core picked by chance. It ends with the process.
    pub fn connect(&mut self) -> ConnectionId {
        ConnectionId { shard: self.any_shard(), number: self.next_number() }
    }

    /// A core's handle, as a connection has it when a request has just arrived.
    pub fn broker(&mut self, shard: ShardId) -> Broker {
        let broker = self.process().cores[shard.0].broker.clone();
        broker.catch_up();
        broker
    }

    /// Starts an operation on a core picked by chance.
    pub fn spawn<T: 'static>(
        &mut self,
        operation: impl AsyncFnOnce(Broker) -> T + 'static,
    ) -> Pending<T> {
        let shard = self.any_shard();
        self.spawn_on(shard, operation)
    }

    pub fn spawn_on<T: 'static>(
        &mut self,
        shard: ShardId,
        operation: impl AsyncFnOnce(Broker) -> T + 'static,
    ) -> Pending<T> {
        let (broker, (pending, answer)) = (self.broker(shard), Pending::new());
        let task = async move { answer.set(operation(broker).await) };
        self.process().cores[shard.0].tasks.spawn(task);
        pending
    }

    pub fn wait<T>(&mut self, pending: &Pending<T>) -> T {
        self.run_until(|_| pending.is_done());
        pending.take().expect("the broker went down before it answered")
    }

    /// Runs an operation to its end on a core picked by chance. It may borrow.
    pub fn run<T>(&mut self, operation: impl AsyncFnOnce(Broker) -> T) -> T {
        let shard = self.any_shard();
        self.run_on(shard, operation)
    }

    pub fn run_on<T>(&mut self, shard: ShardId, operation: impl AsyncFnOnce(Broker) -> T) -> T {
        let mut task = std::pin::pin!(operation(self.broker(shard)));
        let (woken, mut answer) = (Woken::new(), None);
        let waker = Waker::from(woken.clone());
        self.run_until(|_| {
            if woken.take()
                && let Poll::Ready(ready) = task.as_mut().poll(&mut Context::from_waker(&waker))
            {
                answer = Some(ready);
            }
            answer.is_some()
        });
        answer.expect("the broker went down before it answered")
    }

    /// What the running broker has told its clients since the last call.
    pub fn take_notices(&mut self) -> Vec<(ConnectionId, Notice)> {
        std::mem::take(&mut self.process().notices)
    }
}
