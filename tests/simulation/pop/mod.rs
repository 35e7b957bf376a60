//! POP, one behaviour at a time. `pop_model` mixes them with crashes.

mod members;
mod order;

use crate::harness::{Message, Stored, World, for_seeds};
use ringmq::broker::consume::assignment::Mode;
use ringmq::broker::consume::filter::{Filter, SQL_KIND};
use ringmq::broker::consume::pop::{PopRequest, Popped, Receipt};
use ringmq::broker::usage::{Cause, SharedUsage};
use ringmq::broker::{Broker, BrokerError, BrokerResult};
use ringmq::model::QueueOffset;
use std::time::Duration;

pub const TOPIC: &str = "jobs";
pub const GROUP: &str = "workers";
const INVISIBLE: Duration = Duration::from_secs(30);

pub fn request(world: &mut World, max_messages: usize) -> PopRequest {
    PopRequest {
        connection: world.connect(),
        group: GROUP.into(),
        queue: None,
        max_messages,
        invisible: INVISIBLE,
        hold: Duration::ZERO,
        filter: Filter::All,
        starts_at_newest: false,
        attempt: None,
    }
}

pub async fn pop(broker: Broker, request: PopRequest) -> BrokerResult<Popped> {
    let topic = broker.catalog().topic(TOPIC)?;
    broker.pop(&topic, request).await
}

pub async fn ack(broker: Broker, receipt: Receipt) -> BrokerResult<()> {
    let topic = broker.catalog().topic(TOPIC)?.id;
    broker.ack(topic, GROUP.into(), vec![receipt]).await?.remove(0)
}

pub fn progress(world: &mut World, queue: i64) -> u64 {
    let key = world.queue(TOPIC, queue);
    let committed = world.run(async |broker| broker.committed_offset(GROUP.into(), key).await);
    committed.unwrap().0.unwrap_or_default().0
}

fn start(bodies: &[&str]) -> World {
    // Some of these scenarios need retention to delete what the group has not finished.
    let mut world = World::start(1, |config| {
        config.store.retention.unconsumed_age = Some(config.store.retention.age)
    });
    world.create_topic(TOPIC, 1);
    for body in bodies {
        world.send(&Message::new(TOPIC, 0, *body)).unwrap();
    }
    world
}

fn take(world: &mut World, count: usize, attempt: Option<&str>) -> Popped {
    let request = PopRequest { attempt: attempt.map(Into::into), ..request(world, count) };
    world.run(async |broker| pop(broker, request).await).unwrap()
}

fn settle(world: &mut World, popped: &Popped, index: usize) -> BrokerResult<()> {
    world.run(async |broker| ack(broker, popped.messages[index].receipt).await)
}

/// Each body, followed by its reconsume count.
fn seen(popped: &Popped) -> Vec<String> {
    let stored = popped.messages.iter().map(|message| Stored(message.record.clone()));
    stored.map(|it| format!("{}{}", it.text(), it.record().reconsume_count)).collect()
}

#[test]
fn a_stuck_message_holds_back_the_offset_and_nothing_else() {
    let mut world = start(&["a", "b", "c"]);
    take(&mut world, 1, None);
    for (again, new) in [("a1", "b0"), ("a2", "c0")] {
        world.advance(INVISIBLE);
        let request = PopRequest { invisible: Duration::ZERO, ..request(&mut world, 1) };
        assert_eq!(seen(&world.run(async |it| pop(it, request).await).unwrap()), [again]);
        let popped = take(&mut world, 1, None);
        assert_eq!(seen(&popped), [new]);
        settle(&mut world, &popped, 0).unwrap();
    }
    assert_eq!(progress(&mut world, 0), 0);
    let last = take(&mut world, 1, None);
    settle(&mut world, &last, 0).unwrap();
    assert_eq!(progress(&mut world, 0), 3);
}

#[test]
fn a_held_pop_ends_with_a_match_a_timeout_a_disconnect_or_its_deadline() {
    let mut world = start(&[]);
    let hold_for = |world: &mut World, seconds| {
        let filter = Filter::parse(SQL_KIND, "size > 1").unwrap();
        let held = PopRequest { hold: Duration::from_secs(seconds), filter, ..request(world, 8) };
        (held.connection, world.spawn(async |broker| pop(broker, held).await))
    };
    let (_, first) = hold_for(&mut world, 60);
    world.send(&Message::new(TOPIC, 0, "small").with("size", 1)).unwrap();
    world.advance(Duration::from_secs(1));
    assert!(!first.is_done());
    world.send(&Message::new(TOPIC, 0, "large").with("size", 2)).unwrap();
    world.settle();
    assert_eq!(seen(&first.take().unwrap().unwrap()), ["large0"]);

    let [(gone, left), (_, short), (_, long)] = [60, 10, 60].map(|it| hold_for(&mut world, it));
    world.step_wall_clock(-3_600_000);
    world.advance(INVISIBLE - Duration::from_secs(1));
    assert!(short.take().unwrap().unwrap().messages.is_empty());
    world.broker(gone.shard).disconnect(gone);
    world.settle();
    assert!(left.take().unwrap().unwrap().messages.is_empty() && !long.is_done());
    world.advance(Duration::from_secs(1));
    assert_eq!(seen(&long.take().unwrap().unwrap()), ["large1"]);
}

#[test]
fn an_ordered_batch_belongs_to_its_attempt_until_it_times_out() {
    let mut world = start(&["a", "b", "c"]);
    let first = take(&mut world, 2, Some("first"));
    world.power_cut();
    world.restart();
    assert!(take(&mut world, 2, Some("second")).messages.is_empty());
    assert_eq!(seen(&take(&mut world, 2, Some("first"))), ["a0", "b0"]);

    world.advance(INVISIBLE);
    let second = take(&mut world, 3, Some("second"));
    assert_eq!(seen(&second), ["a1", "b1"]);
    assert!(matches!(settle(&mut world, &first, 0), Err(BrokerError::StaleReceipt { .. })));

    let (hold, attempt) = (Duration::from_secs(10), Some("third".into()));
    let held = PopRequest { hold, attempt, ..request(&mut world, 2) };
    let third = world.spawn(async |broker| pop(broker, held).await);
    settle(&mut world, &second, 1).unwrap();
    world.settle();
    assert!(!third.is_done());
    settle(&mut world, &second, 0).unwrap();
    world.settle();
    assert_eq!(seen(&third.take().unwrap().unwrap()), ["c0"]);
}

#[test]
fn an_old_holder_cannot_keep_the_rest_of_a_batch_that_has_gone_to_another() {
    let mut world = start(&["a", "b"]);
    let receipt = take(&mut world, 2, Some("first")).messages[1].receipt;
    world.advance(INVISIBLE);
    assert_eq!(seen(&take(&mut world, 1, Some("second"))), ["a1"]);

    let topic = world.queue(TOPIC, 0).topic;
    let kept = world.run(async |it| {
        it.change_invisibility(topic, GROUP.into(), receipt, INVISIBLE, true).await
    });

    assert!(matches!(kept, Err(BrokerError::StaleReceipt { .. })), "{kept:?}");
}

#[test]
fn setting_the_offset_or_deleting_the_group_starts_it_again() {
    let mut world = start(&["a", "b", "c"]);
    let (key, popped) = (world.queue(TOPIC, 0), take(&mut world, 3, None));
    (0..2).for_each(|index| settle(&mut world, &popped, index).unwrap());
    world.run(async |it| it.commit_offset(GROUP.into(), key, QueueOffset(1)).await).unwrap();
    world.crash_and_restart();
    assert_eq!(seen(&take(&mut world, 3, None)), ["b0", "c0"]);

    world.run(async |broker| broker.delete_group(GROUP, true).await).unwrap();
    world.crash_and_restart();
    assert_eq!(seen(&take(&mut world, 3, None)), ["a0", "b0", "c0"]);
}

#[test]
fn a_message_that_retention_has_deleted_is_no_longer_in_flight() {
    let mut world = start(&["old"]);
    take(&mut world, 1, Some("first"));
    world.advance(Duration::from_secs(100 * 3600));
    world.send(&Message::new(TOPIC, 0, "new")).unwrap();
    assert_eq!(seen(&take(&mut world, 1, Some("second"))), ["new0"]);
    assert_eq!(progress(&mut world, 0), 1);
}

#[test]
fn a_group_at_its_limit_is_told_so_until_it_acknowledges() {
    let mut world = World::start(1, |config| config.broker.usage = SharedUsage::new(64 << 10));
    world.create_topic(TOPIC, 1);
    let batch = Message::batch(&vec![Message::new(TOPIC, 0, "x"); 200]);
    (0..2).for_each(|_| drop(world.send(&batch).unwrap()));
    let first = take(&mut world, 3, None);
    (0..8).for_each(|_| drop(take(&mut world, 32, None)));

    let request = request(&mut world, 32);
    let refused = world.run(async |broker| pop(broker, request).await);
    assert!(matches!(refused, Err(BrokerError::OverLimit { cause: Cause::Unacknowledged, .. })));
    settle(&mut world, &first, 1).unwrap();
    assert_eq!(take(&mut world, 32, None).messages.len(), 32);
}

#[test]
fn the_mode_survives_checkpoints_and_a_crash() {
    let (mut world, mode) = (start(&[]), Mode::Pop { shared_with: 2 });
    let topic = world.run(async |broker| broker.catalog().topic(TOPIC)).unwrap();
    world.run(async |broker| broker.set_mode(&topic, GROUP, mode).await).unwrap();
    (0..50).for_each(|_| drop(world.send(&Message::new(TOPIC, 0, vec![0; 9000])).unwrap()));
    world.crash_and_restart();
    assert_eq!(world.run(async |broker| broker.mode(topic.id, GROUP).await), Ok(mode));
}

#[test]
fn retention_ends_the_deliveries_of_a_group_that_never_pops_again() {
    let mut world = start(&["a", "b"]);
    take(&mut world, 2, None);
    world.advance(Duration::from_secs(100 * 3600));
    assert_eq!(progress(&mut world, 0), 2);
}

#[test]
fn a_group_is_not_new_to_a_queue_that_was_empty_when_it_popped() {
    let mut world = start(&[]);
    let take_from_newest = |world: &mut World| {
        let request = PopRequest { starts_at_newest: true, ..request(world, 8) };
        seen(&world.run(async |broker| pop(broker, request).await).unwrap())
    };
    assert_eq!(take_from_newest(&mut world), [""; 0]);
    world.send(&Message::new(TOPIC, 0, "expires")).unwrap();
    world.advance(Duration::from_secs(100 * 3600));
    for body in ["a", "b"] {
        world.send(&Message::new(TOPIC, 0, body)).unwrap();
    }
    world.crash_and_restart();
    assert_eq!(take_from_newest(&mut world), ["a0", "b0"]);
}

#[test]
fn in_a_queue_that_retention_has_cut_a_group_gets_all_that_was_sent_since_it_was_made() {
    // With enough behind it, a helper must look for the start.
    for padding in [0, 40_000] {
        let mut world = start(&["expires"]);
        world.advance(Duration::from_secs(100 * 3600));
        world.send(&Message::new(TOPIC, 0, "earlier")).unwrap();
        world.advance(Duration::from_secs(1));
        world.run(async |broker| broker.group(GROUP).await).unwrap();
        world.create_topic("filler", 1);
        for number in 0..10 {
            world.send(&Message::new(TOPIC, 0, format!("{number}:"))).unwrap();
            world.send(&Message::new("filler", 0, vec![0; padding + 1])).unwrap();
        }

        let request = PopRequest { starts_at_newest: true, ..request(&mut world, 32) };
        let mut all = Vec::new();
        for _ in 0..10 {
            all.extend(seen(&world.run(async |it| pop(it, request.clone()).await).unwrap()));
        }

        assert_eq!(all, Vec::from_iter((0..10).map(|number| format!("{number}:0"))));
    }
}

#[test]
fn a_dead_letter_topic_that_retention_has_cut_is_read_from_its_oldest() {
    let (mut world, name) = (start(&[]), "%DLQ%others");
    let topic = world.run(async |broker| broker.dead_letter_topic("others").await).unwrap();
    world.send(&Message::new(name, 0, "expires")).unwrap();
    world.advance(Duration::from_secs(100 * 3600));
    for body in ["a", "b"] {
        world.send(&Message::new(name, 0, body)).unwrap();
    }
    world.advance(Duration::from_secs(1));

    let request = PopRequest { starts_at_newest: true, ..request(&mut world, 32) };
    assert_eq!(seen(&world.run(async |it| it.pop(&topic, request).await).unwrap()), ["a0", "b0"]);
}

#[test]
fn progress_that_races_with_its_groups_deletion_is_the_same_after_a_restart() {
    for_seeds(100, |seed| {
        let mut world = World::start(seed, |_| {});
        world.create_topic(TOPIC, 1);
        world.send(&Message::new(TOPIC, 0, "a")).unwrap();
        take(&mut world, 1, None);
        let key = world.queue(TOPIC, 0);
        let deleted = world.spawn(async |broker| broker.delete_group(GROUP, true).await);
        let steps = world.rng.usize(..8);
        world.steps(steps);
        world.spawn(async move |it| it.commit_offset(GROUP.into(), key, QueueOffset(1)).await);
        world.wait(&deleted).unwrap();
        world.settle();

        let before = progress(&mut world, 0);
        world.crash_and_restart();
        assert_eq!(progress(&mut world, 0), before);
    });
}
