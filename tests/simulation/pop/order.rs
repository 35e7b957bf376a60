//! The order of message groups.

use super::{GROUP, INVISIBLE, TOPIC, ack, progress, request, seen, settle, start, take};
use crate::harness::{Message, Stored, World, for_seeds};
use ringmq::broker::BrokerError;
use ringmq::broker::consume::filter::Filter;
use ringmq::broker::consume::pop::{HELD_BACK_PER_QUEUE, PopOptions, PopRequest, Popped, Receipt};
use ringmq::model::QueueOffset;
use ringmq::wire::properties::{SHARDING_KEY, TAGS};
use std::collections::BTreeMap;
use std::time::Duration;

const NOTHING: [&str; 0] = [];

/// The body's first letter names its message group.
fn grouped(body: &str) -> Message {
    Message::new(TOPIC, 0, body).with(SHARDING_KEY, &body[..1])
}

fn start_typed(kind: &str, bodies: &[&str]) -> World {
    let mut world = World::start(1, |_| {});
    world.put_topic_with(TOPIC, 1, ("message.type", kind));
    bodies.iter().for_each(|body| drop(world.send(&grouped(body)).unwrap()));
    world
}

fn pop_with(world: &mut World, is_serial: bool, request: PopRequest) -> Popped {
    let popped = world.run(async |broker| {
        let topic = broker.catalog().topic(TOPIC)?;
        broker.pop_with(PopOptions { is_serial, ..PopOptions::default() }, &topic, request).await
    });
    popped.unwrap()
}

fn take_serially(world: &mut World, attempt: &str) -> Popped {
    let request = PopRequest { attempt: Some(attempt.into()), ..request(world, 32) };
    pop_with(world, true, request)
}

/// Seals enough segments that a restart begins at a checkpoint.
fn force_checkpoint(world: &mut World) {
    world.create_topic("filler", 1);
    (0..30).for_each(|_| drop(world.send(&Message::new("filler", 0, vec![0; 9000])).unwrap()));
}

#[test]
fn an_unordered_group_gets_one_message_of_a_message_group_at_a_time() {
    for kind in ["FIFO", "MIXED"] {
        let mut world = start_typed(kind, &["ax", "ay", "bx", "az"]);
        let first = take(&mut world, 32, None);
        assert_eq!(seen(&first), ["ax0", "bx0"]);
        assert_eq!(seen(&take(&mut world, 32, None)), NOTHING);

        world.advance(INVISIBLE);
        let again = take(&mut world, 32, None);
        assert_eq!(seen(&again), ["ax1", "bx1"]);
        assert!(matches!(settle(&mut world, &first, 0), Err(BrokerError::StaleReceipt { .. })));
        settle(&mut world, &again, 0).unwrap();
        assert_eq!(seen(&take(&mut world, 32, None)), ["ay0"]);
    }
}

#[test]
fn on_a_fifo_topic_a_queues_messages_without_a_group_count_as_one_group() {
    let mut world = start_typed("FIFO", &[]);
    for body in ["x", "y"] {
        world.send(&Message::new(TOPIC, 0, body)).unwrap();
    }
    assert_eq!(seen(&take(&mut world, 32, None)), ["x0"]);
}

#[test]
fn a_topic_for_normal_messages_keeps_no_order() {
    assert_eq!(seen(&take(&mut start_typed("NORMAL", &["ax", "ay"]), 32, None)), ["ax0", "ay0"]);
}

#[test]
fn a_serial_consumer_gets_one_message_group_in_each_reply_and_keeps_it_across_a_restart() {
    for has_checkpoint in [false, true] {
        let mut world = start_typed("FIFO", &["ax", "bx", "ay", "cx", "by"]);
        let stuck = take_serially(&mut world, "one");
        assert_eq!(seen(&stuck), ["ax0", "ay0"]);
        world.send(&grouped("az")).unwrap();
        assert_eq!(seen(&take_serially(&mut world, "two")), ["bx0", "by0"]);
        if has_checkpoint {
            force_checkpoint(&mut world);
        }

        world.power_cut();
        world.restart();

        assert_eq!(seen(&take_serially(&mut world, "three")), ["cx0"]);
        assert_eq!(seen(&take_serially(&mut world, "four")), NOTHING);
        assert_eq!(seen(&take_serially(&mut world, "two")), ["bx0", "by0"]);
        (0..2).for_each(|index| settle(&mut world, &stuck, index).unwrap());
        assert_eq!(seen(&take_serially(&mut world, "five")), ["az0"]);
        assert_eq!(progress(&mut world, 0), 1);
    }
}

/// A store of an earlier version holds such batches on FIFO topics too.
#[test]
fn a_batch_that_has_its_whole_queue_keeps_it_when_the_topic_becomes_fifo() {
    let mut world = start_typed("NORMAL", &["ax", "ay", "az", "bx"]);
    take(&mut world, 2, Some("first"));
    world.put_topic_with(TOPIC, 1, ("message.type", "FIFO"));
    assert_eq!(seen(&take_serially(&mut world, "second")), NOTHING);

    world.advance(INVISIBLE);
    let again = take_serially(&mut world, "second");
    assert_eq!(seen(&again), ["ax1", "ay1"]);
    (0..2).for_each(|index| settle(&mut world, &again, index).unwrap());

    let replies = ["third", "fourth"].map(|id| seen(&take_serially(&mut world, id)));
    assert_eq!(replies, [["az0"], ["bx0"]]);
}

#[test]
fn a_message_that_is_held_back_cannot_be_acknowledged() {
    let mut world = start_typed("FIFO", &["ax", "ay"]);
    let receipt = take(&mut world, 32, None).messages[0].receipt;
    for popped_at in [receipt.popped_at, i64::MIN] {
        let guess = Receipt { offset: QueueOffset(1), popped_at, ..receipt };
        assert!(world.run(async |broker| ack(broker, guess).await).is_err());
    }
}

#[test]
fn pops_look_only_so_far_ahead_of_a_stuck_message_group() {
    let mut world = World::start(1, |config| {
        (config.store.segment_bytes, config.store.tail_bytes) = (32 << 20, 32 << 20)
    });
    world.put_topic_with(TOPIC, 1, ("message.type", "FIFO"));
    let half = Message::batch(&vec![grouped("a"); HELD_BACK_PER_QUEUE / 2]);
    for message in [&half, &grouped("near"), &half, &half, &grouped("far")] {
        world.send(message).unwrap();
    }

    let replies = [(); 3].map(|()| seen(&take(&mut world, 32, None)));

    assert_eq!(replies.concat(), ["a0", "near0"]);
}

#[test]
fn acks_ahead_of_a_message_that_comes_again_are_undone() {
    for (kind, has_checkpoint) in [("FIFO", false), ("FIFO", true), ("MIXED", false)] {
        let mut world = start_typed(kind, &["ax", "ay", "az"]);
        let first = take(&mut world, 3, Some("first"));
        (1..3).for_each(|index| settle(&mut world, &first, index).unwrap());
        if has_checkpoint {
            force_checkpoint(&mut world);
        }
        world.crash_and_restart();
        world.advance(INVISIBLE);

        // The consumer has not failed the later two, so their counts stay.
        let again = take(&mut world, 3, Some("second"));
        assert_eq!(seen(&again), ["ax1", "ay0", "az0"]);

        (1..3).for_each(|index| settle(&mut world, &again, index).unwrap());
        force_checkpoint(&mut world);
        world.crash_and_restart();
        settle(&mut world, &again, 0).unwrap();
        assert_eq!(progress(&mut world, 0), 3);
    }
}

#[test]
fn an_early_ack_is_undone_even_if_the_next_batch_has_no_room_for_its_message() {
    let mut world = start(&["a", "b"]);
    let first = take(&mut world, 2, Some("first"));
    settle(&mut world, &first, 1).unwrap();
    world.advance(INVISIBLE);
    let again = take(&mut world, 1, Some("second"));
    settle(&mut world, &again, 0).unwrap();

    assert!(matches!(settle(&mut world, &first, 1), Err(BrokerError::StaleReceipt { .. })));
    assert_eq!(seen(&take(&mut world, 1, Some("third"))), ["b0"]);
}

#[test]
fn a_dead_letter_does_not_come_again_with_its_batch() {
    let mut world = start(&["a", "b", "c"]);
    let receipt = take(&mut world, 3, Some("first")).messages[1].receipt;
    let topic = world.queue(TOPIC, 0).topic;
    world
        .run(async |broker| broker.dead_letter_receipt(topic, GROUP.into(), receipt).await)
        .unwrap();
    world.advance(INVISIBLE);
    assert_eq!(seen(&take(&mut world, 3, Some("second"))), ["a1", "c1"]);
}

/// Two members with different filters, who switch between ordered and unordered pops, fail some
/// messages and acknowledge others late. A message takes effect with its last good ack.
fn run_members(seed: u64, kind: &str) {
    const TAGS_SENT: [&str; 3] = ["paid", "shipped", "unwanted"];
    let mut world = World::start(seed, |_| {});
    world.put_topic_with(TOPIC, 1, ("message.type", kind));
    let (mut sent, mut effects, mut open) = (Vec::new(), Vec::new(), Vec::<Popped>::new());
    for round in 0.. {
        let is_ending = round > 60;
        let mut members = [0, 1];
        world.rng.shuffle(&mut members);
        for tag in members.map(|member| TAGS_SENT[member]) {
            let (count, is_serial) = (world.rng.usize(1..6), world.rng.bool());
            let request = PopRequest {
                filter: Filter::parse("", tag).unwrap(),
                invisible: Duration::from_secs(2),
                attempt: (world.rng.u8(..3) > 0).then(|| format!("{round}{tag}").into()),
                ..request(&mut world, count)
            };
            let popped = pop_with(&mut world, is_serial, request);
            let mut records = popped.messages.iter().map(|it| Stored(it.record.clone()));
            assert!(records.all(|record| record.property(TAGS) == Some(tag)));
            open.push(popped);
        }
        world.rng.shuffle(&mut open);
        for popped in open.split_off(if is_ending { 0 } else { world.rng.usize(..2) }) {
            for (index, message) in popped.messages.iter().enumerate() {
                let succeeds = is_ending || world.rng.u8(..4) > 0;
                if succeeds && settle(&mut world, &popped, index).is_ok() {
                    effects.push(message.receipt.offset.0 as usize);
                }
            }
        }
        if is_ending && progress(&mut world, 0) == sent.len() as u64 {
            break;
        }
        assert!(round < 500, "the group never reaches the end");
        world.advance(Duration::from_millis(700));
        for _ in 0..if is_ending { 0 } else { world.rng.usize(..4) } {
            let (group, tag) = (world.rng.u8(..4), TAGS_SENT[world.rng.usize(..3)]);
            let message = Message::new(TOPIC, 0, vec![0; 2000]).with(SHARDING_KEY, group);
            world.send(&message.with(TAGS, tag)).unwrap();
            sent.push((group, tag));
        }
        if !is_ending && world.rng.u8(..8) == 0 {
            world.crash_and_restart();
        }
    }
    let last_effects: BTreeMap<_, _> = effects.into_iter().zip(0..).collect();
    let mut latest = BTreeMap::new();
    for (offset, (group, _)) in sent.iter().enumerate().filter(|it| it.1.1 != "unwanted") {
        let effect = last_effects.get(&offset).unwrap_or_else(|| panic!("{offset} was lost"));
        assert!(latest.insert(group, effect) < Some(effect), "{offset} took effect too early");
    }
}

#[test]
fn members_with_different_filters_lose_nothing_and_keep_each_message_groups_order() {
    for_seeds(10, |seed| ["FIFO", "MIXED"].into_iter().for_each(|kind| run_members(seed, kind)));
}
