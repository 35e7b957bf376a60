//! A small store with every kind of file, written by the broker itself, and what it answers.

use crate::bodies;
use bytes::Bytes;
use ringmq::broker::access::{Secret, UserChange};
use ringmq::broker::catalog::TopicConfig;
use ringmq::broker::consume::filter::Filter;
use ringmq::broker::consume::pop::PopRequest;
use ringmq::broker::consume::pull::PullStatus;
use ringmq::broker::{Broker, BrokerResult};
use ringmq::disk::Disk;
use ringmq::model::names::dead_letter_topic;
use ringmq::model::{LogPosition, QueueId, QueueOffset, UnixMillis};
use ringmq::store::{KeyQuery, StoreResult, TimeBound};
use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;
use support::simulation::{Config, Message, Stored, World};

pub const TOPIC: &str = "orders";
const GROUP: &str = "billing";
const QUEUES: i64 = 2;
const SEGMENT_BYTES: u32 = 16 << 10;
const MESSAGES: usize = 110;
/// So many are sent so early that the finished ones age out, and the rest are compacted.
const OLD_MESSAGES: usize = 56;
const RETENTION: Duration = Duration::from_secs(120);

pub type Files = BTreeMap<String, Vec<u8>>;

pub static SAMPLE: LazyLock<Sample> = LazyLock::new(Sample::write);

pub struct Sample {
    pub files: Files,
    /// Of every record that was ever stored.
    pub positions: Vec<LogPosition>,
    /// Retention has deleted the records before this one, except those that wait.
    pub first_kept: LogPosition,
    pub recall_handle: String,
    pub answers: Answers,
    ended_at: UnixMillis,
}

#[derive(Debug, Default, PartialEq)]
pub struct Answers {
    pub queues: [Vec<Bytes>; QUEUES as usize],
    /// Found by key, and by position.
    pub looked_up: Vec<Bytes>,
    /// Committed, and found by time.
    pub offsets: Vec<Option<QueueOffset>>,
    pub errors: Vec<String>,
}

fn configure(config: &mut Config) {
    config.store.segment_bytes = SEGMENT_BYTES;
    config.store.shards = 2;
}

impl Sample {
    fn write() -> Self {
        let mut world = World::start(1, |config| {
            configure(config);
            config.store.retention.age = RETENTION;
        });
        world.put_topic_with(TOPIC, QUEUES as u32, ("dedup.window", "600s"));
        administer(&mut world);
        let timed = Message::new(TOPIC, 0, "timed").with("TIMER_DELAY_SEC", 3600);
        let half = Message::new(TOPIC, 0, "half").with("TRAN_MSG", true).with("PGROUP", GROUP);
        let [timed, half] = [timed, half].map(|message| world.send(&message).unwrap());
        let recall_handle = world.run(async |broker| broker.recall_handle(&timed)).unwrap();
        let mut positions = vec![timed.stamp.position, half.stamp.position];

        for number in 0..MESSAGES {
            let body = match number % 10 {
                9 => decoy(&world),
                _ => format!("{number:600}").into(),
            };
            let message = Message::new(TOPIC, number as i64 % QUEUES, body).with("TAGS", "paid");
            let message = message.with("KEYS", format!("key-{}", number % 5));
            positions.push(world.send(&message.with("UNIQ_KEY", number)).unwrap().stamp.position);
            if number % 25 == 5 {
                consume(&mut world, number as u64 / 2);
            }
            if number + 1 == OLD_MESSAGES {
                // A pop that reached the log behind the release would undo it.
                world.advance(Duration::from_secs(1));
                positions.extend(release_and_mark(&mut world));
                world.advance(2 * RETENTION);
            }
        }
        world.advance(Duration::from_secs(2));
        world.stop();

        let (files, ended_at) = (world.disk.contents(), world.now().wall);
        let small_files = ["checkpoint-1", "manifest", "clock", "synced"];
        for kind in small_files.into_iter().chain([".log", ".compacted", ".queues", ".keys"]) {
            assert!(files.keys().any(|name| name.ends_with(kind)), "the sample has no {kind}");
        }
        let (first_kept, answers) = Default::default();
        let mut sample = Self { files, positions, first_kept, recall_handle, answers, ended_at };
        sample.answers = sample.ask(&mut sample.open());
        assert_eq!(sample.answers.errors, [""; 0]);
        let firsts = sample.answers.queues.iter().map(|queue| queue[0].clone());
        sample.first_kept = firsts.map(|it| Stored(it).position()).min().unwrap();
        sample
    }

    pub fn open(&self) -> World {
        self.start_on(&self.files).unwrap()
    }

    pub fn start_on(&self, files: &Files) -> StoreResult<World> {
        let mut world = World::new(2, configure);
        world.step_wall_clock(self.ended_at - world.now().wall);
        let layout = &world.layout;
        for folder in
            [layout.root().into(), layout.log_dir(), layout.index_dir(), layout.compacted_dir()]
        {
            world.disk.create_dir(&folder)?;
        }
        for (path, bytes) in files {
            world.disk.create(Path::new(path))?;
            world.disk.edit(path, |content| content.clone_from(bytes));
        }
        world.try_start().map(|()| world)
    }

    /// Reads through every kind of file.
    pub fn ask(&self, world: &mut World) -> Answers {
        let mut answers = Answers::default();
        let mut errors = Vec::new();
        for queue in 0..QUEUES {
            errors.extend(self.ask_queue(world, queue, &mut answers).err());
        }
        let timer = self.positions[0];
        let mut look_up = async |broker: Broker| {
            answers.looked_up.push(broker.record_at(timer).await?.record);
            let query = KeyQuery {
                topic: broker.catalog().topic(TOPIC)?.id,
                key: "key-3".into(),
                stored: 0..=UnixMillis::MAX,
                max_messages: MESSAGES,
                max_bytes: usize::MAX,
            };
            answers.looked_up.extend(broker.find_by_key(query).await?);
            BrokerResult::Ok(())
        };
        errors.extend(world.run(&mut look_up).err());
        Answers { errors: errors.iter().map(ToString::to_string).collect(), ..answers }
    }

    fn ask_queue(&self, world: &mut World, queue: i64, answers: &mut Answers) -> BrokerResult<()> {
        let key = world.run(async |broker| broker.catalog().topic(TOPIC)?.queue(queue))?;
        let (committed, mut from) =
            world.run(async |broker| broker.committed_offset(GROUP.into(), key).await)?;
        answers.offsets.push(committed);
        // More pulls than any sound store needs.
        for _ in 0..20 {
            let request = world.pull_request(key, from);
            let shard = request.connection.shard;
            let pulled = world.run_on(shard, async |broker| broker.pull(request).await)?;
            if pulled.status == PullStatus::NothingNew {
                break;
            }
            answers.queues[queue as usize].extend(pulled.records);
            from = pulled.next;
        }
        let by_time = async |broker: Broker| broker.offset_at(key, TimeBound::AtOrAfter(0)).await;
        answers.offsets.push(Some(world.run(by_time)?));
        Ok(())
    }

    /// Whatever is served is, byte for byte, a record that was stored.
    pub fn assert_genuine(&self, answers: &Answers) {
        let records = |it: &Answers| [it.queues.concat(), it.looked_up.clone()].concat();
        let stored = records(&self.answers);
        // A forged checkpoint may end their wait, which stores them anew.
        let has_waited =
            |it: &Bytes| matches!(Stored(it.clone()).record().body, b"timed" | b"half");
        let is_genuine = |record| stored.contains(record) || has_waited(record);
        assert!(records(answers).iter().all(is_genuine), "a forged record");
    }

    /// The paths that end in one of `endings`.
    pub fn paths(&self, endings: &[&str]) -> Vec<&str> {
        let paths = self.files.keys().map(String::as_str);
        paths.filter(|path| endings.iter().any(|ending| path.ends_with(ending))).collect()
    }
}

/// Leaves a user, and a static topic whose queue has come from another broker.
fn administer(world: &mut World) {
    let mapping = bodies::read_mapping(bodies::moved_mapping(3).as_bytes()).unwrap();
    let administer = async |broker: Broker| {
        let secret = Some(Secret::new("not-a-real-secret".into())?);
        broker
            .create_user(
                "ann",
                UserChange { secret, is_super: None, is_enabled: None, keeps_old_secret: None },
            )
            .await?;
        broker.put_static_topic("ledger", |_| Ok(TopicConfig::with_queues(4)), mapping, false).await
    };
    world.run(administer).unwrap();
}

/// Leaves released holds, and a dead letter that is marked. Returns the letters' positions.
fn release_and_mark(world: &mut World) -> [LogPosition; 2] {
    let dead_letters = dead_letter_topic(GROUP);
    world.create_topic(&dead_letters, 1);
    let letter = |body| world.send(&Message::new(&dead_letters, 0, body)).unwrap().stamp.position;
    let positions = ["kept", "marked"].map(letter);
    let topic = world.queue(TOPIC, 0).topic;
    let operate = async |broker: Broker| {
        for group in [GROUP, "workers"] {
            broker.release_hold(topic, group.into()).await?;
        }
        let letters = broker.catalog().topic(&dead_letters)?;
        broker.mark_dead_letters(&letters, &[(QueueId(0), QueueOffset(1))]).await
    };
    world.run(operate).unwrap();
    positions
}

/// A body that holds a whole frame of this very log.
fn decoy(world: &World) -> Vec<u8> {
    let files = world.disk.contents();
    let mut segments = files.iter().filter(|file| file.0.ends_with(".log"));
    segments.next().unwrap().1[4096..][..1000].to_vec()
}

/// Leaves a committed offset, a lock and messages in flight.
fn consume(world: &mut World, offset: u64) {
    let (key, connection) = (world.queue(TOPIC, 0), world.connect());
    let pop = PopRequest {
        connection,
        group: "workers".into(),
        queue: None,
        max_messages: 3,
        invisible: Duration::from_secs(3600),
        hold: Duration::ZERO,
        filter: Filter::All,
        starts_at_newest: false,
        attempt: None,
    };
    let consume = async |broker: Broker| {
        broker.group(GROUP).await?;
        broker.commit_offset(GROUP.into(), key, QueueOffset(offset)).await?;
        broker.lock_queues(GROUP, "client", vec![key]).await?;
        let topic = broker.catalog().topic(TOPIC)?;
        broker.pop(&topic, pop).await
    };
    world.run_on(connection.shard, consume).unwrap();
}
