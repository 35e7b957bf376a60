//! Timed messages: short scenarios here, those that outlive their segments in `compacted`, and a seeded model in `model`.

mod compacted;
pub mod model;
mod sent_on;

use crate::harness::{Message, World, for_seeds};
use ringmq::broker::catalog::TopicConfig;
use ringmq::broker::produce::send::Sent;
use ringmq::broker::{BrokerError, BrokerResult};
use ringmq::model::UnixMillis;
use ringmq::store::KeyQuery;
use ringmq::wire::bodies::PERM_READ;
use std::time::Duration;

const SECOND: Duration = Duration::from_secs(1);
const HOUR_MILLIS: i64 = 3_600_000;

fn timed(body: &str, due: UnixMillis) -> Message {
    Message::new("orders", 0, body).with("TIMER_DELIVER_MS", due)
}

fn send_in(world: &mut World, millis: i64, body: &str) -> Sent {
    world.send(&timed(body, world.now().wall + millis)).unwrap()
}

fn handle_of(world: &mut World, sent: &Sent) -> String {
    world.run(async |broker| broker.recall_handle(sent)).unwrap()
}

fn recall(world: &mut World, handle: &str) -> BrokerResult<String> {
    world.run(async |broker| broker.recall("orders", handle).await)
}

fn waiting(world: &mut World) -> usize {
    world.run(async |broker| broker.waiting_timers().await).unwrap()
}

fn world_with_topic(seed: u64) -> World {
    let mut world = World::start(seed, |_| {});
    world.create_topic("orders", 1);
    world
}

#[test]
fn timers_enter_their_queue_within_two_milliseconds_of_their_time() {
    let mut world = world_with_topic(1);
    let start = world.now().wall;
    let delays = [5_000, 30, 1_000, 1_001, 70];
    for delay in delays {
        world.send(&timed(&format!("{delay:4000}"), start + delay)).unwrap();
    }

    world.advance(6 * SECOND);

    let read = world.read_queue("orders", 0);
    let asked: Vec<i64> = read.iter().map(|stored| stored.text().trim().parse().unwrap()).collect();
    assert_eq!(asked, [30, 70, 1_000, 1_001, 5_000]);
    for (stored, delay) in read.iter().zip(asked) {
        assert!((0..=2).contains(&(stored.record().stamp.store_time - start - delay)));
    }
}

#[test]
fn a_crowd_of_one_time_keeps_its_order_and_lets_other_sends_through() {
    const CROWD: usize = 6_000;
    let mut world = World::start(2, |config| config.store.segment_bytes = 1 << 20);
    world.create_topic("orders", 1);
    let (due, connection) = (world.now().wall + 10_000, world.connect());
    let bodies: Vec<_> = (0..CROWD).map(|number| number.to_string()).collect();
    for body in &bodies {
        world.start_send_on(connection, &timed(body, due));
    }
    world.run_until(|world| world.now().wall >= due);

    let plain = world.send(&Message::new("orders", 0, "plain")).unwrap();
    world.advance(SECOND);

    assert!(plain.stamp.queue_offset.0 < CROWD as u64 / 2);
    assert!(world.bodies("orders", 0).iter().filter(|body| *body != "plain").eq(&bodies));
}

#[test]
fn a_clock_that_goes_back_releases_nothing_early_and_one_that_jumps_ahead_loses_nothing() {
    let mut world = world_with_topic(3);
    send_in(&mut world, 1_000, "soon");
    send_in(&mut world, 2 * HOUR_MILLIS, "later");
    world.advance(Duration::from_millis(980));

    world.step_wall_clock(-HOUR_MILLIS);
    send_in(&mut world, 500, "meanwhile");
    world.advance(60 * SECOND);
    assert_eq!(world.bodies("orders", 0), ["meanwhile"]);

    world.step_wall_clock(24 * HOUR_MILLIS);
    world.advance(2 * SECOND);
    assert_eq!(world.bodies("orders", 0), ["meanwhile", "soon", "later"]);
}

#[test]
fn a_recall_works_once_before_the_time_and_only_with_its_own_handle() {
    let mut world = world_with_topic(4);
    world.create_topic("other", 1);
    let [taken_back, kept] = ["taken back", "kept"].map(|body| send_in(&mut world, 1_000, body));
    let guessed = Sent { stamp: kept.stamp, ..taken_back.clone() };
    let [handle, kept, guessed] =
        [&taken_back, &kept, &guessed].map(|sent| handle_of(&mut world, sent));
    let is_refused = |outcome| matches!(outcome, Err(BrokerError::CannotRecall(_)));
    // Close enough to the time that both have been read ahead.
    world.advance(Duration::from_millis(980));

    assert!(is_refused(recall(&mut world, &guessed)));
    assert!(is_refused(recall(&mut world, "not a handle")));
    assert!(is_refused(world.run(async |broker| broker.recall("other", &kept).await)));
    assert_eq!(recall(&mut world, &handle).unwrap().as_bytes(), &taken_back.unique_key[..]);
    assert!(is_refused(recall(&mut world, &handle)));
    world.advance(SECOND);
    assert!(is_refused(recall(&mut world, &kept)));
    assert_eq!(world.bodies("orders", 0), ["kept"]);
}

#[test]
fn the_limits_on_delay_and_on_waiting_timers_refuse_clearly_on_every_core() {
    for_seeds(5, |seed| {
        let mut world = World::start(seed, |config| {
            (config.broker.timers.max_delay, config.broker.timers.max_waiting) =
                (60 * SECOND, Some(2));
        });
        world.create_topic("orders", 1);
        let after = |seconds| Message::new("orders", 0, "timed").with("TIMER_DELAY_SEC", seconds);
        let too_far = world.send(&after(61)).unwrap_err().to_string();
        assert_eq!(too_far, "the message is due in 61 s; the limit (--max-delay) is 60 s");
        world.send(&after(60)).unwrap();
        world.send(&after(1)).unwrap();
        world.crash_and_restart();
        world.settle();

        let too_many = world.send(&after(1)).unwrap_err().to_string();

        assert!(too_many.contains("2 waiting timers") && too_many.ends_with("(--max-timers)"));
        world.advance(2 * SECOND);
        world.send(&after(1)).unwrap();
    });
}

#[test]
fn a_topic_that_has_lost_queues_and_is_closed_to_writes_still_gets_its_timers() {
    let mut world = World::start(5, |_| {});
    world.create_topic("orders", 4);
    world.send(&Message::new("orders", 3, "accepted").with("DELAY", 1)).unwrap();
    let closed = TopicConfig { perm: PERM_READ, ..TopicConfig::with_queues(2) };

    world.run(async |broker| broker.put_topic("orders", |_| Ok(closed)).await).unwrap();
    world.advance(2 * SECOND);

    assert_eq!(world.bodies("orders", 1), ["accepted"]);
}

#[test]
fn a_timer_of_a_queue_that_is_only_read_lands_there() {
    let mut world = World::start(5, |_| {});
    let config = TopicConfig { write_queues: 2, ..TopicConfig::with_queues(4) };
    world.run(async |broker| broker.put_topic("orders", |_| Ok(config)).await).unwrap();

    world.send(&Message::new("orders", 3, "accepted").with("DELAY", 1)).unwrap();
    world.advance(2 * SECOND);

    assert_eq!(world.bodies("orders", 3), ["accepted"]);
}

#[test]
fn a_deleted_topic_takes_its_timers_along() {
    for_seeds(20, |seed| {
        let mut world = world_with_topic(seed);
        let due = world.now().wall + 1_000;
        for due in [due, due + 10, due + 5_000] {
            world.send(&timed("old", due)).unwrap();
        }
        world.run_until(|world| world.now().wall >= due);

        world.run(async |broker| broker.delete_topic("orders").await).unwrap();
        world.create_topic("orders", 1);
        send_in(&mut world, 100, "new");
        world.advance(10 * SECOND);

        assert_eq!(world.bodies("orders", 0), ["new"]);
        assert_eq!(waiting(&mut world), 0);
    });
}

#[test]
fn timers_wait_while_the_reserve_is_used_up() {
    let mut world = world_with_topic(6);
    send_in(&mut world, 5_000, "patient");
    crate::space::use_up_reserve(&mut world);

    world.advance(10 * SECOND);
    assert_eq!(waiting(&mut world), 1);

    world.disk.set_capacity(1 << 30);
    world.advance(2 * SECOND);
    assert_eq!(world.bodies("orders", 0), ["patient"]);
}

#[test]
fn a_timer_too_large_for_smaller_segments_waits_and_holds_back_no_other() {
    let mut world = World::start(7, |config| config.store.segment_bytes = 256 << 10);
    world.create_topic("orders", 1);
    send_in(&mut world, 1_000, &"x".repeat(100_000));
    send_in(&mut world, 2_000, "small");

    world.config.store.segment_bytes = 64 << 10;
    world.restart();
    world.advance(100 * SECOND);
    assert_eq!(world.bodies("orders", 0), ["small"]);

    world.config.store.segment_bytes = 256 << 10;
    world.restart();
    world.advance(SECOND);
    assert_eq!(world.bodies("orders", 0)[1].len(), 100_000);
}

#[test]
fn a_query_by_key_finds_a_timed_message_once_and_not_before_its_time() {
    let mut world = World::start(8, |_| {});
    let (topic, key) = (world.create_topic("orders", 1), String::from("order-1"));
    world.send(&Message::new("orders", 0, "paid").with("DELAY", 1).with("KEYS", &key)).unwrap();
    let query = KeyQuery { topic, key, stored: 0..=i64::MAX, max_messages: 9, max_bytes: 1 << 20 };

    for expected in [0, 1] {
        let found = world.run(async |broker| broker.find_by_key(query.clone()).await).unwrap();
        assert_eq!(found.len(), expected);
        world.advance(2 * SECOND);
    }
}
