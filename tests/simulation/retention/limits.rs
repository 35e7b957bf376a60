//! Sizes and shares of the disk are true bounds, and take finished messages first.

use super::{AGE, GROUP, SECOND, SEGMENT_BYTES, commit, range, send_many, start};
use crate::harness::{Message, World, for_seeds};
use ringmq::broker::BrokerError;
use ringmq::broker::catalog::TopicConfig;
use ringmq::disk::Disk;
use ringmq::store::Refusal;

const LIMIT: u64 = 32 * SEGMENT_BYTES;

fn losses(world: &mut World) -> Vec<(String, u64)> {
    let losses = world.run(async |broker| broker.retention_losses().await).unwrap();
    losses.iter().map(|loss| (loss.group.to_string(), loss.messages)).collect()
}

/// Sends with no pause, and looks at the disk after every step of any role.
fn flood(world: &mut World, topic: &str, bytes: u64, limit: u64) {
    for _ in 0..bytes / 40_000 {
        let sends = [(); 8].map(|()| world.start_send(&Message::new(topic, 0, [b'x'; 5000])));
        world.run_until(|world| {
            assert!(world.disk.used() <= limit, "{} bytes are in use", world.disk.used());
            sends.iter().all(|send| send.is_done())
        });
        sends.iter().for_each(|send| drop(send.take().unwrap().unwrap()));
    }
}

#[test]
fn a_noisy_topic_costs_neither_a_payment_nor_an_audit_message() {
    for_seeds(4, |seed| {
        let mut world = start(seed, |config| match seed % 2 {
            0 => config.store.retention.bytes = Some(LIMIT),
            _ => config.store.retention.disk_share = Some(0.5),
        });
        world.disk.set_capacity(2 * LIMIT);
        world.put_topic_with("audit", 1, ("retention.time", "30d"));
        commit(&mut world, GROUP, "orders", 0);
        for _ in 0..4 {
            ["orders", "audit"].iter().for_each(|topic| send_many(&mut world, topic, 1, 100));
            flood(&mut world, "clicks", LIMIT / 2, LIMIT);
        }
        assert_eq!(["orders", "audit"].map(|topic| world.read_queue(topic, 0).len()), [4, 4]);
        assert!(world.read_queue("clicks", 0).len() as u64 * 5000 > LIMIT / 3);
        assert_eq!(losses(&mut world), []);
    });
}

#[test]
fn unfinished_messages_go_last_and_from_the_topic_that_holds_most() {
    let mut world = start(1, |config| config.store.retention.bytes = Some(LIMIT));
    commit(&mut world, GROUP, "orders", 0);
    commit(&mut world, "analytics", "clicks", 0);
    send_many(&mut world, "orders", 20, 5000);

    flood(&mut world, "clicks", 2 * LIMIT, LIMIT);
    world.advance(SECOND);

    assert_eq!(world.read_queue("orders", 0).len(), 20);
    let deleted = range(&mut world, "clicks").start;
    assert!(deleted > 0);
    assert_eq!(losses(&mut world), [("analytics".into(), deleted)]);
}

#[test]
fn the_share_for_finished_messages_takes_no_others() {
    let mut world = start(1, |config| config.store.retention.finished_disk_share = Some(0.25));
    world.disk.set_capacity(2 * LIMIT);
    commit(&mut world, GROUP, "orders", 0);
    for topic in ["clicks", "orders"] {
        flood(&mut world, topic, LIMIT / 2, 2 * LIMIT);
    }
    world.advance(AGE / 2);

    assert_eq!(world.read_queue("clicks", 0), []);
    assert_eq!(range(&mut world, "orders").start, 0);
}

#[test]
fn a_share_that_other_programs_have_passed_refuses_sends_and_deletes_no_backlog() {
    let mut world = start(1, |config| config.store.retention.disk_share = Some(0.05));
    commit(&mut world, GROUP, "orders", 0);
    send_many(&mut world, "orders", 30, 5000);
    world.disk.set_capacity(LIMIT);
    world.advance(5 * SECOND);

    let refused = world.send(&Message::new("orders", 0, "one more"));
    assert_eq!(refused.err(), Some(BrokerError::Refused(Refusal::DiskFull)));
    assert_eq!(world.read_queue("orders", 0).len(), 30);
    commit(&mut world, GROUP, "orders", 1);

    world.disk.set_capacity(100 * LIMIT);
    world.advance(2 * SECOND);
    send_many(&mut world, "orders", 1, 100);
}

#[test]
fn a_topics_own_size_keeps_its_newest_messages() {
    let mut world = start(1, |config| config.store.retention.age = 100 * AGE);
    world.put_topic_with("clicks", 1, ("retention.size", "54KB"));
    for topic in ["orders", "clicks"] {
        send_many(&mut world, topic, 50, 5000);
    }

    world.advance(AGE);

    assert_eq!(["orders", "clicks"].map(|topic| range(&mut world, topic)), [0..50, 40..50]);
    assert_eq!(losses(&mut world), []);
}

#[test]
fn a_store_that_starts_above_a_new_limit_comes_under_it() {
    let mut world = start(1, |config| config.store.segment_bytes = 1 << 20);
    send_many(&mut world, "clicks", 2000, 5000);
    world.config.store.retention.bytes = Some(4 << 20);
    world.restart();

    world.advance(2 * SECOND);

    flood(&mut world, "clicks", 6 << 20, 4 << 20);
}

#[test]
fn a_flood_on_one_key_does_not_push_out_the_only_value_of_another() {
    for is_own_size in [true, false] {
        let mut world =
            start(1, |config| config.store.retention.bytes = (!is_own_size).then_some(LIMIT / 2));
        let size = if is_own_size { "100KB" } else { "1GB" };
        let attributes = [("cleanup.policy", "COMPACTION"), ("retention.size", size)];
        let attributes = attributes.map(|it| (it.0.into(), it.1.into())).into();
        let config = TopicConfig { attributes, ..TopicConfig::with_queues(1) };
        world.run(async |broker| broker.put_topic("prices", |_| Ok(config)).await).unwrap();

        world.send(&Message::new("prices", 0, "cold").with("KEYS", "tea")).unwrap();
        (0..500).for_each(|_| {
            drop(world.send(&Message::new("prices", 0, [b'x'; 5000]).with("KEYS", "oil")).unwrap())
        });
        world.crash_and_restart();
        world.advance(AGE);

        assert_eq!(world.bodies("prices", 0)[0], "cold");
        assert_eq!(losses(&mut world), []);
    }
}

#[test]
fn a_limit_copies_nothing_of_topics_that_have_nothing_to_keep() {
    let mut world = start(1, |config| config.store.retention.bytes = Some(LIMIT));
    let topics = Vec::from_iter((0..8).map(|number| format!("clicks-{number}")));
    topics.iter().for_each(|topic| _ = world.create_topic(topic, 1));
    for topic in topics.iter().cycle().take(1600) {
        send_many(&mut world, topic, 1, 3000);
        assert!(world.disk.list(&world.layout.compacted_dir()).unwrap().is_empty());
    }
    assert!(range(&mut world, &topics[0]).start > 50);
}
