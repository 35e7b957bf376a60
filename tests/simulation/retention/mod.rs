//! What retention deletes, and how the bytes come back.

mod compaction;
mod crashes;
mod holds;
mod limits;

use crate::damage::files;
use crate::harness::{Config, Message, World};
use ringmq::model::QueueOffset;
use std::ops::Range;
use std::time::Duration;

const SECOND: Duration = Duration::from_secs(1);
const AGE: Duration = Duration::from_secs(100);
/// Long enough for a seal, the age, and the cleaner.
const WELL_PAST_AGE: Duration = Duration::from_secs(150);
const SEGMENT_BYTES: u64 = 64 << 10;
const GROUP: &str = "billing";

/// It has the topics `orders` and `clicks`.
fn start(seed: u64, configure: impl FnOnce(&mut Config)) -> World {
    let mut world = World::start(seed, |config| {
        config.store.retention.age = AGE;
        configure(config)
    });
    ["orders", "clicks"].iter().for_each(|topic| _ = world.create_topic(topic, 1));
    world
}

fn send_many(world: &mut World, topic: &str, count: usize, bytes: usize) {
    (0..count).for_each(|_| drop(world.send(&Message::new(topic, 0, vec![b'x'; bytes])).unwrap()));
}

/// Makes the group too.
fn commit(world: &mut World, group: &str, topic: &str, offset: u64) {
    let key = world.queue(topic, 0);
    world.run(async |broker| {
        broker.group(group).await.unwrap();
        broker.commit_offset(group.into(), key, QueueOffset(offset)).await.unwrap()
    });
}

fn range(world: &mut World, topic: &str) -> Range<u64> {
    let key = world.queue(topic, 0);
    let range = world.run(async |broker| broker.queue_range(key).await).unwrap();
    range.start.0..range.end.0
}

/// Without the open and the spare segments.
fn sealed_bytes(world: &World) -> u64 {
    let unsealed =
        files(world, ".log").len() + files(world, ".compacted").len() + files(world, ".tmp").len()
            - files(world, ".queues").len();
    world.disk.used() - unsealed as u64 * SEGMENT_BYTES
}
