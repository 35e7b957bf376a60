//! Send-back, the back-off and dead letters.

use crate::harness::{Message, Stored, World, for_seeds};
use ringmq::broker::catalog::{Group, TopicConfig};
use ringmq::broker::consume::retry::SendBack;
use ringmq::broker::{BrokerError, BrokerResult};
use ringmq::model::LogPosition;
use serde_json::json;
use std::time::Duration;

const RETRIES: &str = "%RETRY%billing";
const DEAD_LETTERS: &str = "%DLQ%billing";

fn failure(position: LogPosition) -> SendBack<'static> {
    SendBack {
        group: "billing",
        position,
        delay_level: 0,
        max_retries: None,
        user: Default::default(),
    }
}

fn send_back(world: &mut World, request: SendBack<'_>) -> BrokerResult<()> {
    world.run(async |broker| broker.send_back(request).await)
}

fn delivered(world: &mut World, message: Message) -> Stored {
    world.create_topic("orders", 1);
    world.send(&message).unwrap();
    world.advance(Duration::from_secs(2));
    world.read_queue("orders", 0).pop().unwrap()
}

/// Fails a message until it is a dead letter. Returns the seconds that each retry waited.
fn fail_to_the_end(world: &mut World, mut message: Stored, max_retries: Option<i32>) -> Vec<i64> {
    let mut waits = Vec::new();
    loop {
        let failed_at = world.now().wall;
        send_back(world, SendBack { max_retries, ..failure(message.position()) }).unwrap();
        world.crash_and_restart();
        if world.run(async |broker| broker.waiting_timers().await).unwrap() == 0 {
            return waits;
        }
        world.advance(Duration::from_secs(125));
        let retries = world.read_queue(RETRIES, 0);
        assert_eq!(retries.len(), waits.len() + 1);
        message = retries[waits.len()].clone();
        waits.push((message.record().stamp.store_time - failed_at) / 1_000);
        assert_eq!(message.record().reconsume_count as usize, waits.len());
    }
}

#[test]
fn a_message_climbs_the_ladder_across_crashes_and_ends_as_a_dead_letter() {
    for_seeds(5, |seed| {
        let mut world = World::start(seed, |_| {});
        let first = delivered(&mut world, Message::new("orders", 0, "poison").with("TAGS", "paid"));

        assert_eq!(fail_to_the_end(&mut world, first.clone(), Some(4)), [10, 30, 60, 120]);

        let [dead] = &world.read_queue(DEAD_LETTERS, 0)[..] else { panic!("not one dead letter") };
        assert_eq!((dead.text(), dead.record().reconsume_count), ("poison", 5));
        assert_eq!(dead.property("RETRY_TOPIC"), Some("orders"));
        assert_eq!(dead.property("TAGS"), Some("paid"));
        assert_eq!(dead.property("UNIQ_KEY"), first.property("UNIQ_KEY"));
        let origin =
            ringmq::wire::offset_id::position_of(dead.property("ORIGIN_MESSAGE_ID").unwrap());
        assert_eq!(origin, Some(first.position()));
    });
}

#[test]
fn a_groups_own_policy_and_limit_hold_within_the_longest_delay() {
    let mut world =
        World::start(1, |config| config.broker.timers.max_delay = Duration::from_secs(9));
    let group_retry_policy =
        json!({ "type": "EXPONENTIAL", "exponentialRetryPolicy": { "initial": 3_000 } });
    let group = Group { retry_max_times: 3, group_retry_policy, ..Group::default() };
    world.run(async |broker| broker.put_group("billing", |_| Ok(group)).await).unwrap();
    let first = delivered(&mut world, Message::new("orders", 0, "poison"));

    assert_eq!(fail_to_the_end(&mut world, first, Some(-1)), [3, 6, 9]);
}

#[test]
fn a_replayed_dead_letter_does_not_wait_for_its_old_delay() {
    let mut world = World::start(2, |_| {});
    let first = delivered(&mut world, Message::new("orders", 0, "late").with("TIMER_DELAY_SEC", 1));
    send_back(&mut world, SendBack { delay_level: -1, ..failure(first.position()) }).unwrap();
    let properties = world.read_queue(DEAD_LETTERS, 0)[0].record().properties.into();

    world.send(&Message { properties, ..Message::new("orders", 0, "replayed") }).unwrap();

    assert_eq!(world.bodies("orders", 0), ["late", "replayed"]);
}

#[test]
fn only_a_delivered_message_can_be_sent_back() {
    let mut world = World::start(3, |_| {});
    let plain = delivered(&mut world, Message::new("orders", 0, "plain")).position();
    let timer = world.send(&Message::new("orders", 0, "timed").with("DELAY", 9)).unwrap();

    for position in [timer.stamp.position, plain.plus(1), LogPosition(u64::MAX)] {
        let outcome = send_back(&mut world, failure(position));
        assert!(matches!(outcome, Err(BrokerError::NotFound(_))), "{outcome:?}");
    }
}

/// A client's own send to the retry topic, with a limit of two retries.
fn send_retry(world: &mut World, reconsume_count: i32, body: &str) {
    let message = Message::new(RETRIES, 0, body).with("DELAY", 2).with("RETRY_TOPIC", "orders");
    let message = Message { reconsume_count, ..message };
    let (request, connection) = (world.request_of(&message), world.connect());
    let (ticket, sent) = world.ticket(connection);
    world.run_on(connection.shard, async |broker| {
        broker.send_retry(&request, Some(2), ticket).await
    });
    world.wait(&sent).unwrap();
}

#[test]
fn a_clients_own_send_to_the_retry_topic_waits_or_past_the_limit_is_a_dead_letter() {
    let mut world = World::start(4, |_| {});
    world.create_topic("orders", 1);
    send_retry(&mut world, 2, "again");
    send_retry(&mut world, 3, "dead");
    world.advance(Duration::from_secs(4));

    assert_eq!(world.bodies(DEAD_LETTERS, 0), ["dead"]);
    assert_eq!(world.bodies(RETRIES, 0), [""; 0]);
    world.advance(Duration::from_secs(2));
    assert_eq!(world.bodies(RETRIES, 0), ["again"]);
}

#[test]
fn an_orderly_consumer_gives_up_at_the_limit_itself() {
    let mut world = World::start(5, |_| {});
    world.create_topic("orders", 2);
    let queues = vec![world.queue("orders", 1)];
    world.run(async |broker| broker.lock_queues("billing", "client", queues).await).unwrap();

    send_retry(&mut world, 2, "dead");

    assert_eq!(world.bodies(DEAD_LETTERS, 0), ["dead"]);
}

#[test]
fn the_longest_properties_that_a_send_takes_leave_room_for_retries() {
    let mut world = World::start(6, |config| config.store.segment_bytes = 256 << 10);
    let topic = "t".repeat(127);
    world.create_topic(&topic, 1);
    let padded = |bytes| Message::new(&topic, 0, "poison").with("pad", "x".repeat(bytes));
    (32_000..32_768).rev().find(|&bytes| world.send(&padded(bytes)).is_ok()).unwrap();
    let first = world.read_queue(&topic, 0).remove(0);

    assert_eq!(fail_to_the_end(&mut world, first, Some(2)), [10, 30]);
    assert_eq!(world.bodies(DEAD_LETTERS, 0), ["poison"]);
}

#[test]
fn a_retry_lands_in_a_topic_whose_queues_are_only_read() {
    let mut world = World::start(7, |_| {});
    let first = delivered(&mut world, Message::new("orders", 0, "poison"));
    for topic in [RETRIES, DEAD_LETTERS] {
        let config = TopicConfig { write_queues: 0, ..TopicConfig::with_queues(1) };
        world.run(async |broker| broker.put_topic(topic, |_| Ok(config)).await).unwrap();
    }

    assert_eq!(fail_to_the_end(&mut world, first, Some(1)), [10]);
    assert_eq!(world.bodies(DEAD_LETTERS, 0), ["poison"]);
}

#[test]
fn a_failed_message_names_the_topic_and_queue_that_it_failed_in() {
    let mut world = World::start(8, |_| {});
    world.create_topic("orders", 4);
    let sent_on = Message::new("orders", 3, "poison").with("RETRY_TOPIC", "drafts");
    world.send(&sent_on.with("ORIGIN_QUEUE", 1)).unwrap();
    let first = world.read_queue("orders", 3).remove(0);

    fail_to_the_end(&mut world, first, Some(1));

    let dead = world.read_queue(DEAD_LETTERS, 0).remove(0);
    let named = ["RETRY_TOPIC", "ORIGIN_QUEUE"].map(|name| dead.property(name));
    assert_eq!(named, [Some("orders"), Some("3")]);
}
