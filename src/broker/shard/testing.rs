//! One shard with no disk and no thread, for the unit tests of features. Appends wait until the
//! test commits them.

use crate::broker::catalog::{Topic, TopicConfig};
use crate::broker::produce::send::{SendRequest, Sent, Ticket};
use crate::broker::usage::SharedUsage;
use crate::broker::{
    Broker, BrokerResult, BrokerSettings, ClientOutput, ConnectionId, Driver, Notice, Output,
    Replica, Shard, ShardInput, ShardLayout,
};
use crate::config::TypeCheck;
use crate::model::{LogPosition, Now, QueueId, ShardId};
use crate::store::{
    Batch, CommitInput, Dispatch, Entry, EntryKind, QueueKey, StoreClock, encode_snapshots,
};
use crate::wire::properties;
use crate::wire::record::Stamp;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

pub const CONNECTION: ConnectionId = ConnectionId { shard: ShardId(0), number: 1 };
const LAYOUT: ShardLayout = ShardLayout { id: ShardId(0), shards: 1, owners: 1 };

struct Clock(Cell<Now>);

impl Driver for Clock {
    fn now(&self) -> Now {
        self.0.get()
    }

    fn catch_up(&self, _: &mut Shard) {}

    fn wake(&self) {}

    fn next_turn(&self) -> Pin<Box<dyn Future<Output = ()>>> {
        Box::pin(async {})
    }
}

#[derive(Default)]
struct Log {
    end: LogPosition,
    queue_ends: BTreeMap<QueueKey, u64>,
    uncommitted: Vec<Batch>,
    sent: Vec<BrokerResult<Sent>>,
    notices: Vec<Notice>,
}

pub struct TestShard {
    pub broker: Broker,
    shard: Rc<RefCell<Shard>>,
    clock: Rc<Clock>,
    log: RefCell<Log>,
}

impl TestShard {
    /// It has the topic `orders`, with one queue and these attributes.
    pub fn new(attributes: &[(&str, &str)]) -> Self {
        let settings = BrokerSettings {
            cluster: "DefaultCluster".into(),
            broker_name: "broker-a".into(),
            auto_create: true,
            auto_create_groups: true,
            type_check: TypeCheck::Grpc,
            timers: Default::default(),
            access: Default::default(),
            usage: SharedUsage::new(1 << 30),
            is_in_cluster: false,
            properties: Vec::new(),
        };
        let now = Now { wall: 1_800_000_000_000, uptime: Duration::ZERO };
        let mut replica = Replica::new(LAYOUT, u64::MAX);
        *replica.store.clock_mut() = StoreClock::new(0, now.wall, now);
        let shard = Shard::start(replica, settings.into(), 1, now);
        let (shard, clock) = (Rc::new(RefCell::new(shard)), Rc::new(Clock(now.into())));
        let broker = Broker::new(shard.clone(), clock.clone());
        let log = RefCell::new(Log { end: LogPosition(4096), ..Log::default() });
        let this = Self { broker, shard, clock, log };
        let attributes = attributes.iter().map(|it| (it.0.into(), it.1.into())).collect();
        let config = TopicConfig { attributes, ..TopicConfig::with_queues(1) };
        this.finish(this.broker.put_topic("orders", |_| Ok(config))).unwrap();
        this
    }

    pub fn topic(&self) -> Arc<Topic> {
        self.broker.catalog().topic("orders").unwrap()
    }

    pub fn queue(&self) -> QueueKey {
        QueueKey { topic: self.topic().id, queue: QueueId(0) }
    }

    fn end_turn(&self) {
        let (mut outputs, mut log) = (Vec::new(), self.log.borrow_mut());
        self.shard.borrow_mut().end_turn(&mut outputs);
        for output in outputs {
            match output {
                Output::Commit(CommitInput::Append(batch)) => log.uncommitted.push(batch),
                Output::Client(ClientOutput::Sent(_, outcome)) => log.sent.push(outcome),
                Output::Client(ClientOutput::Notice(_, notice)) => log.notices.push(notice),
                Output::Cleaner(_) => {}
                _ => panic!("the shard needs a disk"),
            }
        }
    }

    /// Commits all that has been appended, and all that this leads to.
    pub fn commit(&self) {
        // Some work takes a few turns before it appends anything.
        for _ in 0..4 {
            self.end_turn();
            let Log { end, queue_ends, uncommitted, .. } = &mut *self.log.borrow_mut();
            for batch in uncommitted.drain(..) {
                let (chunk, appends) = batch.commit_at(
                    *end,
                    self.clock.now().uptime.as_millis() as i64,
                    |entry, position| {
                        let mut stamp = Stamp {
                            position,
                            store_time: self.clock.now().wall,
                            ..Stamp::default()
                        };
                        if entry.kind() == EntryKind::MESSAGE {
                            let key = QueueKey { topic: entry.topic(), queue: entry.queue() };
                            let next = queue_ends.entry(key).or_default();
                            (stamp.queue_offset.0, *next) = (*next, *next + 1);
                        }
                        stamp
                    },
                );
                *end = end.plus(chunk.entries.len());
                let chunks = vec![chunk];
                let dispatch = Dispatch {
                    chunks,
                    end: *end,
                    memory_mark: 0,
                    wants_report: false,
                    sealed: None,
                };
                for input in [ShardInput::Dispatch(dispatch), ShardInput::Outcomes(appends)] {
                    self.shard.borrow_mut().handle(input).unwrap();
                }
            }
        }
    }

    /// Runs an operation as far as it comes without a commit.
    pub fn poll<T>(&self, operation: Pin<&mut impl Future<Output = T>>) -> Poll<T> {
        operation.poll(&mut Context::from_waker(Waker::noop()))
    }

    /// Runs an operation to its end, committing as it goes.
    pub fn finish<T>(&self, operation: impl Future<Output = T>) -> T {
        let mut operation = pin!(operation);
        for _ in 0..10 {
            match self.poll(operation.as_mut()) {
                Poll::Ready(answer) => return answer,
                Poll::Pending => self.commit(),
            }
        }
        panic!("the operation waits for something other than the log");
    }

    /// Lets time pass, and commits what that brings about.
    pub fn advance(&self, duration: Duration) {
        let Now { wall, uptime } = self.clock.now();
        self.clock
            .0
            .set(Now { wall: wall + duration.as_millis() as i64, uptime: uptime + duration });
        self.broker.catch_up();
        self.commit();
    }

    pub fn start_send(&self, pairs: &[(&str, &str)]) -> BrokerResult<()> {
        let (mut text, host) = (String::new(), ([127, 0, 0, 1], 1).into());
        pairs.iter().for_each(|(name, value)| properties::push(&mut text, name, value));
        let request = SendRequest {
            topic: "orders",
            queue: 0,
            user_flag: 0,
            sys_flag: 0,
            born_time: 0,
            born_host: host,
            store_host: host,
            reconsume_count: 0,
            properties: &text,
            body: b"paid",
            is_batch: false,
        };
        self.broker.send(&request, Ticket::new(CONNECTION, 0))
    }

    pub fn take_sent(&self) -> Vec<BrokerResult<Sent>> {
        self.end_turn();
        std::mem::take(&mut self.log.borrow_mut().sent)
    }

    pub fn send(&self, pairs: &[(&str, &str)]) -> BrokerResult<Sent> {
        self.start_send(pairs)?;
        self.commit();
        self.take_sent().remove(0)
    }

    pub fn take_notices(&self) -> Vec<Notice> {
        self.end_turn();
        std::mem::take(&mut self.log.borrow_mut().notices)
    }

    pub fn queue_length(&self) -> u64 {
        self.finish(self.broker.queue_range(self.queue())).unwrap().end.0
    }

    /// How many entries of this kind a checkpoint would hold now.
    pub fn checkpointed(&self, kind: EntryKind) -> usize {
        Entry::all(&self.checkpoint(), LogPosition(0)).filter(|it| it.1.kind() == kind).count()
    }

    fn checkpoint(&self) -> Vec<u8> {
        let running = self.clock.now().uptime.as_millis() as i64;
        encode_snapshots(&self.shard.borrow().state().snapshots(running)).unwrap()
    }

    /// Drops all that is not committed, and builds the state again from a checkpoint.
    pub fn restart(&self) {
        self.log.borrow_mut().uncommitted.clear();
        let (checkpoint, mut replica) = (self.checkpoint(), Replica::new(LAYOUT, u64::MAX));
        replica.state.restore(&checkpoint, self.clock.now().uptime.as_millis() as i64).unwrap();
        let mut shard = self.shard.borrow_mut();
        replica.store = std::mem::take(&mut shard.environment.replica.store);
        *shard = Shard::start(replica, shard.settings().clone(), 2, self.clock.now());
    }
}
