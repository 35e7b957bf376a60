//! Rewritten and merged files, and compacted topics.

use super::{
    AGE, GROUP, SECOND, SEGMENT_BYTES, WELL_PAST_AGE, commit, range, sealed_bytes, send_many, start,
};
use crate::damage::files;
use crate::harness::{Message, Stored, for_seeds};
use crate::pop;
use ringmq::broker::BrokerError;
use ringmq::store::{KeyQuery, TimeBound};
use std::collections::BTreeMap;

#[test]
fn with_nothing_to_keep_nothing_is_copied() {
    let mut world = start(1, |_| {});
    for _ in 0..20 {
        send_many(&mut world, "clicks", 30, 1000);
        world.run_within(AGE / 10, |world| !files(world, ".compacted").is_empty());
        assert_eq!(files(&world, ".compacted"), [""; 0]);
    }
    world.advance(WELL_PAST_AGE);
    assert_eq!(files(&world, ".queues"), [""; 0]);
}

#[test]
fn a_few_live_messages_end_in_one_small_file_and_are_found_in_every_way() {
    let mut world = start(1, |_| {});
    commit(&mut world, GROUP, "orders", 0);
    for number in 0..10 {
        let order = Message::new("orders", 0, "paid").with("KEYS", number).with("TAGS", number % 2);
        world.send(&order).unwrap();
        send_many(&mut world, "clicks", 30, 5000);
        world.advance(SECOND / 10);
    }
    let (sent, key) = (world.read_queue("orders", 0), world.queue("orders", 0));

    world.advance(2 * WELL_PAST_AGE);

    assert_eq!(files(&world, ".compacted").len(), 1);
    assert!(sealed_bytes(&world) < SEGMENT_BYTES, "{}", sealed_bytes(&world));
    for loses_indexes in [false, true] {
        world.power_cut();
        loses_indexes.then(|| world.delete_indexes());
        world.restart();
        assert_eq!(world.read_queue("orders", 0), sent);
        let query = |word: &str| KeyQuery {
            topic: key.topic,
            key: word.into(),
            stored: 0..=i64::MAX,
            max_messages: 9,
            max_bytes: 1 << 20,
        };
        world.run(async |broker| {
            assert_eq!(broker.find_by_key(query("7")).await.unwrap(), [sent[7].0.clone()]);
            let tagged = broker.find_by_tag(&query("1"), None, 1 << 20).await.unwrap();
            assert_eq!(tagged, [9, 7, 5, 3, 1].map(|at| sent[at].0.clone()));
            let time = TimeBound::AtOrAfter(sent[4].record().stamp.store_time);
            assert_eq!(broker.offset_at(key, time).await, Ok(sent[4].offset()));
        });
    }
}

#[test]
fn a_few_far_timers_pin_only_themselves() {
    let mut world = start(1, |_| {});
    for number in 0..400 {
        let seconds = if number % 100 == 0 { 10_000 } else { 1 };
        world
            .send(&Message::new("orders", 0, [b'x'; 4000]).with("TIMER_DELAY_SEC", seconds))
            .unwrap();
    }

    world.advance(2 * WELL_PAST_AGE);
    assert!(sealed_bytes(&world) < SEGMENT_BYTES, "{}", sealed_bytes(&world));

    world.advance(10_000 * SECOND);
    assert_eq!(range(&mut world, "orders").end, 400);
}

#[test]
fn a_deleted_topics_bytes_come_back_before_their_age() {
    let mut world = start(1, |_| {});
    send_many(&mut world, "orders", 12, 5000);
    send_many(&mut world, "clicks", 200, 5000);
    world.run(async |broker| broker.delete_topic("clicks").await).unwrap();

    world.advance(AGE / 2);

    assert!(sealed_bytes(&world) < 3 * SEGMENT_BYTES, "{}", sealed_bytes(&world));
    assert_eq!(world.read_queue("orders", 0).len(), 12);
}

#[test]
fn an_index_has_no_rows_for_idle_queues() {
    let mut world = start(1, |_| {});
    world.create_topic("idle", 2000);
    (0..2000).for_each(|queue| drop(world.send(&Message::new("idle", queue, "once")).unwrap()));
    send_many(&mut world, "clicks", 50, 5000);
    world.advance(SECOND);
    world.crash_and_restart();

    let newest = files(&world, ".queues").pop().unwrap();
    assert_eq!(world.disk.contents()[&newest].len(), 3 * 4096);
    for queue in [0, 777, 1999] {
        assert_eq!(world.bodies("idle", queue), ["once"]);
        assert_eq!(
            world.send(&Message::new("idle", queue, "twice")).unwrap().stamp.queue_offset.0,
            1
        );
    }
}

/// The newest message of each key, oldest first.
pub fn newest_by_key(all: &[Stored]) -> Vec<Stored> {
    let newest: BTreeMap<_, _> = all.iter().map(|it| (it.property("KEYS"), it.offset())).collect();
    all.iter().filter(|it| newest[&it.property("KEYS")] == it.offset()).cloned().collect()
}

#[test]
fn a_compacted_topic_keeps_the_newest_message_of_each_key_at_its_offset() {
    for_seeds(6, |seed| {
        let mut world = start(seed, |_| {});
        world.put_topic_with(pop::TOPIC, 2, ("cleanup.policy", "COMPACTION"));
        commit(&mut world, GROUP, pop::TOPIC, 0);
        let mut sent = [Vec::new(), Vec::new()];
        for number in 0..600 {
            let (queue, key) =
                (world.rng.usize(..2), world.rng.u32(..if number < 50 { 40 } else { 8 }));
            let message = Message::new(pop::TOPIC, queue as i64, format!("{number:1000}"));
            let position = world.send(&message.with("KEYS", key)).unwrap().stamp.position;
            sent[queue]
                .push(Stored(world.run(async |it| it.record_at(position).await).unwrap().record));
            if number % 150 == 149 {
                world.advance(AGE / 2);
                world.crash_and_restart();
            }
        }
        world.advance(10 * AGE);

        for (queue, sent) in (0..).zip(&sent) {
            let (kept, newest) = (world.read_queue(pop::TOPIC, queue), newest_by_key(sent));
            assert_eq!(newest_by_key(&kept), newest);
            assert!(
                kept.len() <= 3 * newest.len() && kept.iter().all(|it| sent.contains(it)),
                "{kept:?}"
            );
        }
        let (kept, mut popped) = ((0..2).map(|it| world.read_queue(pop::TOPIC, it).len()).sum(), 0);
        for _ in 0..kept {
            let request = pop::request(&mut world, 32);
            popped += world.run(async |it| pop::pop(it, request).await).unwrap().messages.len();
        }
        assert_eq!(popped, kept);
    });
}

#[test]
fn a_compacted_topic_refuses_a_message_with_no_key() {
    let mut world = start(1, |_| {});
    world.put_topic_with("prices", 1, ("cleanup.policy", "COMPACTION"));
    let plain = Message::new("prices", 0, "7");
    let keyed = plain.clone().with("KEYS", "tea");

    for refused in [&plain, &Message::batch(&[keyed.clone(), plain.clone()])] {
        assert!(matches!(world.send(refused), Err(BrokerError::BadMessage(_))));
    }
    world.send(&Message::batch(&[keyed.clone(), keyed])).unwrap();
}
