//! SQL filters on pulls and pops, and members that disagree on a filter.

use crate::harness::{Message, Stored, World};
use crate::pop::{TOPIC, pop, request};
use ringmq::broker::catalog::Subscription;
use ringmq::broker::consume::filter::{Filter, SQL_KIND};
use ringmq::broker::consume::pop::PopRequest;
use ringmq::broker::consume::pull::{PullRequest, PullStatus};
use ringmq::broker::membership::{Client, Consuming};
use ringmq::model::QueueOffset;
use std::sync::Arc;
use std::time::Duration;

fn sized(size: u32) -> Message {
    Message::new(TOPIC, 0, size.to_string()).with("size", size)
}

#[test]
fn matches_behind_a_long_run_of_others_come_in_one_request() {
    let mut world = World::start(1, |_| {});
    world.create_topic(TOPIC, 1);
    (0..30).for_each(|_| drop(world.send(&Message::batch(&vec![sized(0); 100])).unwrap()));
    world.send(&Message::batch(&[1, 0, 2, 0, 3].map(sized))).unwrap();
    let (key, filter) = (world.queue(TOPIC, 0), Filter::parse(SQL_KIND, "size > 0").unwrap());

    let whole = world.pull_request(key, QueueOffset(0));
    let pull = PullRequest { filter: filter.clone(), max_messages: 2, ..whole };
    let pulled = world.run(async |broker| broker.pull(pull).await).unwrap();
    let offsets: Vec<_> = pulled.records.into_iter().map(|it| Stored(it).offset().0).collect();
    assert_eq!((offsets, pulled.next.0), (vec![3000, 3002], 3004));

    let request = PopRequest { filter, ..request(&mut world, 2) };
    for expected in [&[3000, 3002][..], &[3004], &[]] {
        let popped = world.run(async |broker| pop(broker, request.clone()).await).unwrap();
        let offsets: Vec<_> = popped.messages.iter().map(|it| it.receipt.offset.0).collect();
        assert_eq!(offsets, expected);
    }
}

#[test]
fn a_pull_stays_held_while_nothing_matches() {
    let mut world = World::start(1, |_| {});
    world.create_topic(TOPIC, 1);
    let (key, filter) = (world.queue(TOPIC, 0), Filter::parse(SQL_KIND, "size > 0").unwrap());
    let hold = Duration::from_secs(15);
    let pull = PullRequest { filter, hold, ..world.pull_request(key, QueueOffset(0)) };
    let held = world.spawn(async |broker| broker.pull(pull).await);
    for _ in 0..7 {
        world.send(&sized(0)).unwrap();
        world.advance(Duration::from_secs(2));
    }
    assert!(!held.is_done());

    world.advance(Duration::from_millis(1010));
    let pulled = held.take().unwrap().unwrap();
    assert_eq!((pulled.status, pulled.next), (PullStatus::NothingNew, QueueOffset(7)));
}

#[test]
fn a_disagreement_on_a_filter_is_counted_once() {
    let mut world = World::start(1, |_| {});
    let mut count_after = |id: &str, expression: &str| {
        let (connection, address) = (world.connect(), ([127, 0, 0, 1], 40_000).into());
        let client =
            Client { id: id.into(), connection, address, language: "JAVA", version: 0, user: None };
        let filter = Subscription { kind: "TAG".into(), expression: expression.into(), version: 1 };
        let subscriptions = Arc::new([(TOPIC.into(), filter)].into());
        let consuming = Consuming { subscriptions, ..Consuming::default() };
        world.run(async |broker| broker.join_as_consumer("g", client, consuming).await).unwrap();
        world.run(async |broker| broker.filter_disagreements().await).unwrap()
    };
    assert_eq!(count_after("alice", "red || blue"), 0);
    assert_eq!(count_after("bob", "blue||red"), 0);
    assert_eq!(count_after("bob", "red"), 1);
    assert_eq!(count_after("bob", "red"), 1);
    assert_eq!(count_after("alice", "red || blue"), 1);
    assert_eq!(count_after("alice", "red"), 1);
    assert_eq!(count_after("alice", "*"), 2);
}

#[test]
fn after_a_restart_a_group_with_conflicting_filters_is_served_from_every_core() {
    let mut world = World::start(1, |_| {});
    world.create_topic(TOPIC, 1);
    for (id, expression) in [("first", "size > 0"), ("second", "size > 5")] {
        let (connection, address) = (world.connect(), ([127, 0, 0, 1], 40_000).into());
        let client =
            Client { id: id.into(), connection, address, language: "JAVA", version: 0, user: None };
        let filter =
            Subscription { kind: SQL_KIND.into(), expression: expression.into(), version: 1 };
        let subscriptions = Arc::new([(TOPIC.into(), filter)].into());
        let consuming = Consuming { subscriptions, ..Consuming::default() };
        world.run(async |it| it.join_as_consumer("readers", client, consuming).await).unwrap();
    }
    world.advance(Duration::from_secs(2));
    world.send(&sized(1)).unwrap();
    world.restart();

    for shard in 0..world.config.store.shards {
        let (key, filter) = (world.queue(TOPIC, 0), Filter::parse(SQL_KIND, "size > 0").unwrap());
        let pull = PullRequest { filter, ..world.pull_request(key, QueueOffset(0)) };
        let pulled = world.run_on(ringmq::model::ShardId(shard), async |it| it.pull(pull).await);
        assert_eq!(pulled.unwrap().records.len(), 1, "from core {shard}");
    }
}
