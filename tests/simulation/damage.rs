//! Flipped bits and bad sectors, in a store that has one file of each kind.

use crate::harness::{Message, Stored, World, for_seeds};
use crate::transactions::half;
use ringmq::broker::BrokerError;
use ringmq::broker::consume::pull::PullStatus;
use ringmq::model::{LogPosition, QueueOffset, TopicId};
use ringmq::store::{KeyQuery, StoreError};
use std::time::Duration;

pub const TOPICS: [&str; 2] = ["orders", "payments"];
pub const SEGMENT_BYTES: u64 = 32 << 10;
pub const COMMITTED: QueueOffset = QueueOffset(7);

/// A stopped broker, and what it held.
pub struct Sample {
    pub world: World,
    pub queues: [Vec<Stored>; 2],
    /// Of a half message that lies in a compacted file.
    pub open: LogPosition,
}

pub fn send(world: &mut World, topic: &str, number: usize) -> QueueOffset {
    let message = Message::new(topic, 0, format!("{number:1200}")).with("KEYS", "paid");
    world.send(&message).unwrap().stamp.queue_offset
}

pub fn sample() -> Sample {
    let mut world = World::start(1, |config| {
        config.store.segment_bytes = SEGMENT_BYTES as u32;
        config.store.retention.age = Duration::from_secs(1000);
        (config.store.shards, config.store.tail_bytes) = (2, 0);
    });
    TOPICS.iter().for_each(|topic| _ = world.create_topic(topic, 1));
    let key = world.queue(TOPICS[0], 0);
    world.run(async |broker| broker.commit_offset("billing".into(), key, COMMITTED).await).unwrap();
    let open = world.send(&half(TOPICS[0], "open")).unwrap().stamp.position;
    (0..30).for_each(|number| _ = send(&mut world, TOPICS[number % 2], number));
    world.advance(Duration::from_secs(1300));
    // That deletes the spare segments, whose old bytes no check covers.
    world.restart();
    for number in 0..30 {
        // Three at a time, which often share a frame.
        let sends = [0, 1, 0].map(|topic| {
            let message = Message::new(TOPICS[topic], 0, format!("{number:1200}"));
            world.start_send(&message.with("KEYS", "paid"))
        });
        sends.iter().for_each(|send| drop(world.wait(send).unwrap()));
    }
    world.settle();
    let queues = TOPICS.map(|topic| world.read_queue(topic, 0));
    world.stop();
    world.config.store.retention.age = Duration::from_secs(100_000);
    let names = Vec::from_iter(world.disk.contents().into_keys()).concat();
    for kind in
        ["checkpoint-0", "checkpoint-1", "manifest", "clock", "synced", ".compacted", ".queues"]
    {
        assert!(names.contains(kind), "{kind}");
    }
    Sample { world, queues, open }
}

pub fn files(world: &World, ending: &str) -> Vec<String> {
    world.disk.contents().into_keys().filter(|name| name.ends_with(ending)).collect()
}

/// Flips a bit of a file, where it is in use.
pub fn flip_somewhere(world: &mut World) -> String {
    let mut all = world.disk.contents();
    all.retain(|name, _| !name.ends_with(".tmp") && !name.ends_with("format"));
    // Nothing needs the segment that is prepared to come next.
    all.retain(|name, bytes| !name.ends_with(".log") || bytes[4096] != 0);
    let (name, bytes) = world.rng.choice(all).unwrap();
    let used =
        bytes.iter().enumerate().filter(|byte| ![0, b' '].contains(byte.1)).map(|byte| byte.0);
    let (at, bit) = (world.rng.choice(Vec::from_iter(used)).unwrap(), world.rng.u8(..8));
    world.disk.edit(&name, |bytes| bytes[at] ^= 1 << bit);
    name
}

fn found_by_key(world: &mut World, topic: &str) -> Vec<Stored> {
    let (topic, key) = (world.queue(topic, 0).topic, "paid".into());
    let query =
        KeyQuery { topic, key, stored: 0..=i64::MAX, max_messages: 999, max_bytes: 1 << 20 };
    world
        .run(async |broker| broker.find_by_key(query).await)
        .unwrap()
        .into_iter()
        .map(Stored)
        .collect()
}

#[test]
fn a_flipped_bit_is_never_served_and_never_taken_for_a_torn_tail() {
    let sample = sample();
    let (mut refused, mut failed_reads) = (0, 0);
    for_seeds(150, |seed| {
        let mut world = sample.world.fork(seed);
        let name = flip_somewhere(&mut world);
        match world.try_start() {
            Err(StoreError::DamagedLog { path, .. } | StoreError::Missing(path)) => {
                assert_eq!(path.to_str(), Some(&*name));
                assert!(!name.contains("index") && !name.contains("checkpoint"), "{name}");
                return refused += 1;
            }
            other => other.unwrap(),
        }
        assert!(world.disk.contents().keys().all(|name| !name.contains("torn-")), "{name}");
        for (topic, stored) in TOPICS.iter().zip(&sample.queues) {
            let key = world.queue(topic, 0);
            let mut rest = &stored[..];
            while let Some(next) = rest.first() {
                let request = world.pull_request(key, next.offset());
                let count = match world
                    .run_on(request.connection.shard, async |it| it.pull(request).await)
                {
                    Err(BrokerError::ReadFailed(cause)) => {
                        assert!(name.ends_with(".log") && cause.contains(&name), "{name}: {cause}");
                        failed_reads += 1;
                        1
                    }
                    pulled => {
                        let pulled = pulled.unwrap();
                        assert_eq!(pulled.status, PullStatus::Found, "{name}");
                        let records = Vec::from_iter(pulled.records.into_iter().map(Stored));
                        assert!(rest.starts_with(&records), "{name}");
                        records.len()
                    }
                };
                rest = &rest[count..];
            }
            assert!(found_by_key(&mut world, topic).iter().all(|found| stored.contains(found)));
        }
    });
    assert!((refused > 0 && failed_reads > 0) || std::env::var("SIM_SEED").is_ok());
}

#[test]
fn indexes_that_are_damaged_while_the_broker_runs_are_rebuilt() {
    let sample = sample();
    let harms: [fn(&World, &str); 5] = [
        |world, name| world.disk.edit(name, |bytes| bytes[4100] ^= 1),
        |world, name| world.disk.edit(name, |bytes| bytes.truncate(5000)),
        |world, name| world.disk.spoil(name, 4096..4608),
        |world, name| world.disk.delete(name),
        |world, name| {
            let other = if name.ends_with(".keys") { "queues" } else { "keys" };
            let other = format!("{}.{other}", name.split_once('.').unwrap().0);
            let other = world.disk.contents().remove(&other).unwrap();
            world.disk.edit(name, |bytes| *bytes = other);
        },
    ];
    for (harm, ending) in harms.iter().flat_map(|harm| [(harm, ".queues"), (harm, ".keys")]) {
        let mut world = sample.world.fork(1);
        world.restart();
        files(&world, ending).iter().for_each(|name| harm(&world, name));

        for (topic, stored) in TOPICS.iter().zip(&sample.queues) {
            assert_eq!(world.read_queue(topic, 0), *stored);
            assert_eq!(found_by_key(&mut world, topic), *stored);
        }
        // A query in a topic passes over the file that holds only the half message.
        let (topic, key) = (TopicId::EVERY_SHARD, "absent".into());
        let query = KeyQuery { topic, key, stored: 0..=i64::MAX, max_messages: 1, max_bytes: 1 };
        assert!(world.run(async |broker| broker.find_by_key(query).await).unwrap().is_empty());
        world.run(async |broker| broker.record_at(sample.open).await).unwrap();
        world.stop();
        assert_eq!(crate::repair::run_verification(&world).findings, []);
    }
}

#[test]
fn retention_goes_on_past_damaged_and_missing_indexes() {
    let Sample { mut world, queues, .. } = sample();
    world.config.store.retention.age = Duration::from_secs(100);
    world.restart();
    let indexes = files(&world, ".queues");
    world.disk.edit(&indexes[1], |bytes| bytes[4100] ^= 1);
    world.disk.delete(&indexes[2]);

    world.advance(Duration::from_secs(300));

    assert_eq!(world.read_queue(TOPICS[0], 0), []);
    assert_eq!(send(&mut world, TOPICS[0], 0), queues[0].last().unwrap().offset().plus(1));
}

/// A running broker with this many sealed segments, and the names of all.
fn expiring(segments: usize) -> (World, Vec<String>) {
    let mut world = World::start(1, |config| {
        config.store.segment_bytes = SEGMENT_BYTES as u32;
        config.store.retention.age = Duration::from_secs(1000);
    });
    TOPICS.iter().for_each(|topic| _ = world.create_topic(topic, 1));
    // Only the oldest segment says how far this queue has come.
    send(&mut world, TOPICS[1], 0);
    while files(&world, ".queues").len() < segments {
        send(&mut world, TOPICS[0], 0);
        world.settle();
    }
    let names = files(&world, ".log");
    (world, names)
}

fn damage_index_of(world: &World, segment: &str) {
    let index = segment.replace("/log/", "/index/").replace(".log", ".queues");
    world.disk.edit(index, |bytes| bytes[4100] ^= 1);
}

#[test]
fn retention_leaves_a_segment_that_is_damaged_like_its_index_and_goes_on_with_the_others() {
    let harms: [fn(&World, &str); 3] = [
        |world, name| world.disk.edit(name, |bytes| bytes[9000] ^= 1),
        |world, name| world.disk.spoil(name, 8192..8704),
        |world, name| world.disk.delete(name),
    ];
    for (harm, segments) in harms.iter().flat_map(|harm| [(harm, 2), (harm, 4)]) {
        let (mut world, names) = expiring(segments);
        let last = send(&mut world, TOPICS[0], 0);
        harm(&world, &names[0]);
        damage_index_of(&world, &names[0]);

        world.advance(Duration::from_secs(1300));

        assert_eq!(world.read_queue(TOPICS[0], 0), []);
        assert!(names[1..].iter().all(|name| !files(&world, ".log").contains(name)));
        assert!(files(&world, ".queues")[0].contains("00000000000000000000"));
        world.stop();
        crate::repair::run_verification(&world).repair("", 7).unwrap();
        world.restart();
        world.advance(Duration::from_secs(1300));
        assert!(!files(&world, ".log").contains(&names[0]));
        assert_eq!(TOPICS.map(|topic| send(&mut world, topic, 0)), [last.plus(1), QueueOffset(1)]);
    }
}

#[test]
fn retention_waits_for_a_repair_if_a_timer_cannot_be_read() {
    let (mut world, _) = expiring(0);
    let timer = Message::new(TOPICS[0], 0, "later").with("TIMER_DELAY_SEC", 5000);
    let at = world.send(&timer).unwrap().stamp.position.0 as usize;
    send(&mut world, TOPICS[0], 0);
    world.advance(Duration::from_secs(500));
    let oldest = files(&world, ".log").remove(0);
    world.disk.spoil(&oldest, at..at + 1);

    world.advance(Duration::from_secs(800));

    assert_eq!(send(&mut world, TOPICS[1], 0), QueueOffset(1));
    assert_eq!(files(&world, ".log")[0], oldest);
}

#[test]
fn retention_does_not_copy_a_damaged_checkpoint_over_the_sound_one() {
    for slot in 0..2 {
        let mut world = sample().world;
        world.config.store.retention.age = Duration::from_secs(100);
        world.restart();
        world.advance(Duration::from_secs(20));
        world.disk.edit(format!("/data/checkpoint-{slot}"), |bytes| bytes[60] ^= 1);

        world.advance(Duration::from_secs(300));
        world.crash_and_restart();

        let key = world.queue(TOPICS[0], 0);
        let found = world.run(async |broker| broker.committed_offset("billing".into(), key).await);
        assert_eq!(found.unwrap().0, Some(COMMITTED));
    }
}

#[test]
fn an_unreadable_checkpoint_falls_back_on_the_other() {
    let sample = sample();
    for slot in 0..2 {
        let mut world = sample.world.fork(1);
        world.disk.spoil(format!("/data/checkpoint-{slot}"), 0..512);
        world.restart();
        assert_eq!(world.read_queue(TOPICS[0], 0), sample.queues[0]);
    }
}

#[test]
fn damage_to_a_seal_that_only_an_index_vouches_for_is_refused() {
    let mut world = World::start(1, |config| config.store.retention.age = Duration::from_secs(80));
    world.create_topic(TOPICS[0], 1);
    send(&mut world, TOPICS[0], 0);
    world.run_until(|world| !files(world, ".queues").is_empty());
    world.kill();
    ["/data/checkpoint-0", "/data/synced"].iter().for_each(|name| world.disk.delete(name));
    world.disk.edit(&files(&world, ".log")[0], |bytes| {
        *bytes.iter_mut().rfind(|byte| **byte != 0).unwrap() ^= 1
    });

    assert!(matches!(world.try_start(), Err(StoreError::DamagedLog { .. })));
}
