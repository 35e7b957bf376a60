//! Half messages, their outcomes and their check-backs.

use crate::harness::{Message, Pending, World, for_seeds};
use Outcome::{Commit, Rollback};
use ringmq::broker::produce::transactions::{EndTransaction, Outcome};
use ringmq::broker::{BrokerError, BrokerResult, ConnectionId, Notice};
use ringmq::model::LogPosition;
use ringmq::model::names::UNSETTLED_TOPIC;
use ringmq::store::{KeyQuery, Refusal};
use ringmq::wire::record::Record;
use std::collections::BTreeMap;
use std::time::Duration;

pub const GROUP: &str = "checkout";
const SECOND: Duration = Duration::from_secs(1);

fn start(seed: u64) -> World {
    let mut world = World::start(seed, |_| {});
    world.create_topic("orders", 1);
    world
}

pub fn half(topic: &str, key: &str) -> Message {
    let message = Message::new(topic, 0, format!("{key:900}")).with("UNIQ_KEY", key);
    message.with("TRAN_MSG", true).with("PGROUP", GROUP)
}

fn open(world: &mut World, key: &str) -> LogPosition {
    world.send(&half("orders", key)).unwrap().stamp.position
}

pub fn start_end(
    world: &mut World,
    position: LogPosition,
    (group, key): (&'static str, &str),
    outcome: Outcome,
) -> Pending<BrokerResult<()>> {
    let topic = world.rng.choice([None, Some("orders"), Some("refunds"), Some("absent")]).unwrap();
    let key = key.to_owned();
    world.spawn(async move |broker| {
        let end = EndTransaction { position, group, unique_key: &key, topic, outcome };
        broker.end_transaction(end).await
    })
}

pub fn end(
    world: &mut World,
    position: LogPosition,
    key: &str,
    outcome: Outcome,
) -> BrokerResult<()> {
    let pending = start_end(world, position, (GROUP, key), outcome);
    world.wait(&pending)
}

fn keys_in(world: &mut World, topic: &str) -> Vec<String> {
    world.bodies(topic, 0).iter().map(|body| body.trim().into()).collect()
}

fn found_by_key(world: &mut World, topic: &str, key: &str) -> usize {
    let (topic, key) = (world.queue(topic, 0).topic, key.into());
    let query = KeyQuery { topic, key, stored: 0..=i64::MAX, max_messages: 9, max_bytes: 1 << 20 };
    world.run(async |broker| broker.find_by_key(query).await).unwrap().len()
}

/// Who is asked about which half message, while this much time passes.
fn checks_within(world: &mut World, time: Duration) -> Vec<(ConnectionId, LogPosition)> {
    world.advance(time);
    let check = |(connection, notice)| match notice {
        Notice::CheckTransaction { record } => {
            (connection, Record::decode(&record).unwrap().stamp.position)
        }
        other => panic!("{other:?}"),
    };
    world.take_notices().into_iter().map(check).collect()
}

/// What the clients know of one transaction.
struct Known {
    key: String,
    asked: Vec<(Outcome, Pending<BrokerResult<()>>)>,
}

#[test]
fn each_transaction_has_one_outcome_through_races_and_crashes() {
    for_seeds(30, |seed| {
        let mut world = start(seed);
        world.create_topic("refunds", 1);
        let mut model = BTreeMap::<LogPosition, Known>::new();
        for number in 0..400 {
            match (world.rng.u8(..100), world.rng.choice(model.keys().rev().take(12).copied())) {
                (0..3, _) => world.crash_and_restart(),
                (3..45, Some(position)) => {
                    let (known, outcome) =
                        (model.get_mut(&position).unwrap(), [Commit, Rollback][number % 2]);
                    let answer = start_end(&mut world, position, (GROUP, &known.key), outcome);
                    known.asked.push((outcome, answer));
                }
                (45..55, _) => {
                    let steps = world.rng.usize(..12);
                    world.steps(steps);
                }
                _ => {
                    let (key, topic) = (format!("k{number}"), ["orders", "refunds"][number % 2]);
                    let position = world.send(&half(topic, &key)).unwrap().stamp.position;
                    model.insert(position, Known { key, asked: Vec::new() });
                }
            }
        }
        world.crash_and_restart();
        let delivered = [keys_in(&mut world, "orders"), keys_in(&mut world, "refunds")].concat();
        world.join_as_producer(GROUP, "a");
        let checked = checks_within(&mut world, 20 * SECOND);

        for (position, Known { key, asked }) in model {
            let copies = delivered.iter().filter(|found| **found == key).count();
            let checks = checked.iter().filter(|check| check.1 == position).count();
            let state = match (copies, checks) {
                (0, 1) => None,
                (0, 0) => Some(Rollback),
                (1, 0) => Some(Commit),
                other => panic!("{key} has {other:?} copies and checks"),
            };
            let answers: Vec<_> =
                asked.iter().map(|(what, answer)| (*what, answer.take())).collect();
            let won: Vec<_> = answers.iter().filter(|it| it.1 == Some(Ok(()))).collect();
            match won[..] {
                [(outcome, _)] => assert_eq!(state, Some(*outcome), "{key}"),
                // Only an outcome whose answer a crash has swallowed can have ended it.
                [] => assert!(state.is_none_or(|state| answers.contains(&(state, None))), "{key}"),
                _ => panic!("{key} has ended twice"),
            }
            assert_eq!(end(&mut world, position, &key, Commit).is_ok(), state.is_none(), "{key}");
        }
    });
}

#[test]
fn an_outcome_must_match_the_group_and_the_unique_key() {
    let mut world = start(1);
    let position = open(&mut world, "a");

    for (claim, cause) in [(("strangers", "a"), "producer group"), ((GROUP, "b"), "unique key")] {
        let pending = start_end(&mut world, position, claim, Rollback);
        assert!(world.wait(&pending).unwrap_err().to_string().contains(cause));
    }
    assert!(end(&mut world, LogPosition(u64::MAX), "a", Commit).is_err());
    assert_eq!(found_by_key(&mut world, "orders", "a"), 0);

    end(&mut world, position, "a", Commit).unwrap();
    assert_eq!(found_by_key(&mut world, "orders", "a"), 1);
}

#[test]
fn a_half_message_that_could_never_be_checked_is_refused() {
    let mut world = start(1);
    for (message, cause) in [
        (Message::new("orders", 0, "x").with("TRAN_MSG", true), "PGROUP"),
        (half("orders", "a").with("PGROUP", "no spaces"), "group name"),
        (half("orders", "a").with("CHECK_IMMUNITY_TIME_IN_SECONDS", u64::MAX), "seconds"),
        (half("orders", "a").with("DELAY", 3), "timed"),
    ] {
        assert!(world.send(&message).unwrap_err().to_string().contains(cause), "{cause}");
    }
}

#[test]
fn checks_wait_for_the_immunity_time_and_take_turns_among_producers() {
    let mut world = start(1);
    let mut producers = ["a", "b"].map(|id| world.join_as_producer(GROUP, id));
    world.join_as_producer("strangers", "c");
    world.send(&half("orders", "a").with("CHECK_IMMUNITY_TIME_IN_SECONDS", 50)).unwrap();

    assert_eq!(checks_within(&mut world, 49 * SECOND), []);
    let mut asked: Vec<_> = checks_within(&mut world, 32 * SECOND).iter().map(|it| it.0).collect();

    asked.sort();
    producers.sort();
    assert_eq!(asked, producers);
}

#[test]
fn only_checks_that_reach_a_producer_count_and_the_message_then_stays_findable() {
    for_seeds(3, |seed| {
        let mut world = start(seed);
        open(&mut world, "a");
        world.advance(3600 * SECOND);

        let mut checks = 0;
        for _ in 0..10 {
            world.join_as_producer(GROUP, "a");
            checks += checks_within(&mut world, 60 * SECOND).len();
        }
        world.crash_and_restart();

        assert_eq!(checks, 15);
        let aside = world.read_queue(UNSETTLED_TOPIC, 0);
        assert_eq!((aside.len(), aside[0].property("REAL_TOPIC")), (1, Some("orders")));
        assert_eq!(found_by_key(&mut world, UNSETTLED_TOPIC, "a"), 1);
        let forged = world.send(&Message::new(UNSETTLED_TOPIC, 0, "forged"));
        assert!(matches!(forged, Err(BrokerError::NoPermission(_))));
    });
}

fn count_open(world: &mut World) -> usize {
    world.run(async |broker| broker.open_transactions().await).unwrap()
}

fn run_out_of_checks(world: &mut World) {
    while count_open(world) > 0 {
        world.join_as_producer(GROUP, "a");
        checks_within(world, 60 * SECOND);
    }
}

#[test]
fn the_first_outcome_after_the_last_check_counts_once_through_races_and_crashes() {
    for_seeds(6, |seed| {
        let mut world = start(seed);
        let [kept, undone] = ["kept", "undone"].map(|key| open(&mut world, key));
        run_out_of_checks(&mut world);
        // Enough of these bring a checkpoint.
        for _ in 0..seed % 2 * 200 {
            world.send(&Message::new("orders", 0, [b' '; 5000])).unwrap();
        }
        world.crash_and_restart();
        assert_eq!((count_open(&mut world), keys_in(&mut world, UNSETTLED_TOPIC).len()), (0, 2));

        end(&mut world, undone, "undone", Rollback).unwrap();
        let racing = [(); 2].map(|()| start_end(&mut world, kept, (GROUP, "kept"), Commit));
        assert_eq!(racing.iter().filter(|commit| world.wait(commit).is_ok()).count(), 1);

        world.crash_and_restart();
        assert!(end(&mut world, kept, "kept", Commit).is_err());
        assert!(end(&mut world, undone, "undone", Commit).is_err());
        assert_eq!(keys_in(&mut world, "orders").concat(), "kept");
    });
}

#[test]
fn a_commit_that_crosses_the_setting_aside_counts() {
    for_seeds(20, |seed| {
        let mut world = start(seed);
        open(&mut world, "makes the topic");
        run_out_of_checks(&mut world);
        let position = open(&mut world, "a");
        for _ in 0..15 {
            world.join_as_producer(GROUP, "a");
            assert!(world.run_within(31 * SECOND, |world| !world.take_notices().is_empty()));
        }
        // Time jumps to the next check, which moves the message.
        let due = world.now().uptime + 30 * SECOND - Duration::from_millis(1);
        world.run_until(|world| world.now().uptime >= due);
        let steps = world.rng.usize(..12);
        world.steps(steps);

        end(&mut world, position, "a", Commit).unwrap();

        world.crash_and_restart();
        assert!(end(&mut world, position, "a", Commit).is_err());
        assert_eq!(keys_in(&mut world, "orders"), ["a"]);
    });
}

#[test]
fn a_late_commit_counts_for_as_long_as_the_message_set_aside_is_kept() {
    let mut world = World::start(1, |config| config.store.retention.age = 1000 * SECOND);
    world.create_topic("orders", 1);
    let [kept, expired] = ["kept", "expired"].map(|key| open(&mut world, key));
    world.advance(3000 * SECOND);
    run_out_of_checks(&mut world);
    world.advance(100 * SECOND);
    world.crash_and_restart();

    end(&mut world, kept, "kept", Commit).unwrap();
    assert_eq!(keys_in(&mut world, "orders"), ["kept"]);

    world.advance(3000 * SECOND);
    assert_eq!(world.read_queue(UNSETTLED_TOPIC, 0), []);
    assert!(matches!(end(&mut world, expired, "expired", Commit), Err(BrokerError::NotFound(_))));
}

#[test]
fn a_late_commit_that_a_full_disk_refuses_is_asked_for_again() {
    let mut world = start(1);
    let position = open(&mut world, "a");
    run_out_of_checks(&mut world);
    crate::space::use_up_reserve(&mut world);

    assert_eq!(end(&mut world, position, "a", Commit), Err(Refusal::DiskFull.into()));

    world.disk.set_capacity(2 << 20);
    let producer = world.join_as_producer(GROUP, "a");
    assert!(checks_within(&mut world, 70 * SECOND).contains(&(producer, position)));
}

#[test]
fn an_open_transaction_outlives_retention() {
    for_seeds(5, |seed| {
        let mut world = World::start(seed, |config| config.store.retention.age = 100 * SECOND);
        world.create_topic("orders", 1);
        let [kept, undone] = ["kept", "undone"].map(|key| open(&mut world, key));
        end(&mut world, undone, "undone", Rollback).unwrap();
        for _ in 0..3 {
            world.send(&Message::new("orders", 0, "expires")).unwrap();
            world.advance(300 * SECOND);
            world.crash_and_restart();
        }
        assert_eq!(world.read_queue("orders", 0), []);

        let producer = world.join_as_producer(GROUP, "a");
        assert_eq!(checks_within(&mut world, SECOND), [(producer, kept)]);
        assert!(end(&mut world, undone, "undone", Commit).is_err());
        end(&mut world, kept, "kept", Commit).unwrap();
        assert_eq!(keys_in(&mut world, "orders"), ["kept"]);
    });
}

#[test]
fn a_full_disk_takes_the_commits_of_open_transactions() {
    let mut world = start(1);
    world.disk.set_capacity(1 << 20);
    let position = open(&mut world, "a");
    while world.send(&Message::new("orders", 0, [b'x'; 5000])).is_ok() {}
    let producer = world.join_as_producer(GROUP, "a");

    assert_eq!(checks_within(&mut world, 10 * SECOND), [(producer, position)]);
    assert_eq!(end(&mut world, position, "a", Commit), Ok(()));
}

#[test]
fn commits_and_checks_are_put_off_while_the_reserve_is_used_up() {
    let mut world = start(1);
    let position = open(&mut world, "a");
    crate::space::use_up_reserve(&mut world);
    let producer = world.join_as_producer(GROUP, "a");

    assert_eq!(checks_within(&mut world, 40 * SECOND), []);
    assert_eq!(end(&mut world, position, "a", Commit), Err(Refusal::DiskFull.into()));

    world.disk.set_capacity(2 << 20);
    assert_eq!(checks_within(&mut world, 30 * SECOND), [(producer, position)]);
    assert_eq!(end(&mut world, position, "a", Commit), Ok(()));
}

#[test]
fn a_deleted_topic_takes_its_transactions_with_it() {
    let mut world = start(1);
    let position = open(&mut world, "a");
    world.advance(10 * SECOND);

    world.run(async |broker| broker.delete_topic("orders").await).unwrap();
    world.create_topic("orders", 1);

    world.join_as_producer(GROUP, "a");
    assert_eq!(checks_within(&mut world, 60 * SECOND), []);
    assert!(end(&mut world, position, "a", Commit).is_err());
}
