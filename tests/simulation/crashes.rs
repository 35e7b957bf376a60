//! Crashes that have cost other logs their data, each at every point at which it can fall.

use crate::harness::{Config, Message, Planted, World, for_seeds};
use crate::transactions::{GROUP, end, half, start_end};
use ringmq::broker::produce::transactions::Outcome;
use ringmq::model::QueueOffset;
use ringmq::store::AckMode;
use std::time::Duration;

const SECOND: Duration = Duration::from_secs(1);

fn start(seed: u64, configure: impl FnOnce(&mut Config)) -> World {
    let mut world = World::start(seed, configure);
    world.create_topic("orders", 1);
    world
}

fn message(offset: u64) -> Message {
    Message::new("orders", 0, format!("{offset:4000}"))
}

fn commit(world: &mut World, offset: u64) {
    let key = world.queue("orders", 0);
    world
        .run(async |it| it.commit_offset("billing".into(), key, QueueOffset(offset)).await)
        .unwrap();
}

/// The offsets that are kept, after a check of their messages and of the committed offset.
fn kept(world: &mut World, committed: u64) -> std::ops::Range<u64> {
    world.settle();
    let (key, all) = (world.queue("orders", 0), world.read_queue("orders", 0));
    assert!(all.iter().all(|stored| stored.text().trim() == stored.offset().to_string()));
    let found = world.run(async |broker| broker.committed_offset("billing".into(), key).await);
    assert_eq!(found.unwrap().0, Some(QueueOffset(committed)));
    let end = world.run(async |broker| broker.queue_range(key).await).unwrap().end.0;
    end - all.len() as u64..end
}

/// Runs `work` on copies of a stopped world, with a crash before each of its changes to the disk
/// in turn, and gives `check` the restarted broker. Returns the number of changes.
pub fn at_every_point(
    before: &World,
    work: impl Fn(&mut World),
    check: impl Fn(&mut World),
) -> u32 {
    let has_crashed = |&changes: &u32| {
        let mut has_crashed = false;
        for_seeds(2, |seed| {
            let mut world = before.fork(seed << 32 | u64::from(changes));
            world.restart();
            world.disk.fail_after(changes);
            work(&mut world);
            has_crashed |= world.disk.has_failed();
            world.power_cut();
            world.restart();
            check(&mut world);
        });
        has_crashed
    };
    (0..).take_while(has_crashed).count() as u32
}

#[test]
fn a_crash_in_the_middle_of_a_checkpoint_loses_nothing() {
    let mut world = start(1, |_| {});
    commit(&mut world, 3);
    (0..42).for_each(|offset| drop(world.send(&message(offset))));
    world.stop();
    let acked = std::cell::Cell::new(0);
    let seal = |world: &mut World| {
        for offset in 42..52 {
            acked.set(offset);
            let sent = world.start_send(&message(offset));
            world.run_until(|_| sent.is_done());
            if !world.is_running() {
                return;
            }
        }
        world.settle();
    };
    let has_replaced = std::cell::Cell::new(false);
    let old = world.disk.contents().remove("/data/checkpoint-0").unwrap();

    let points = at_every_point(&world, seal, |world| {
        has_replaced.set(world.disk.contents()["/data/checkpoint-0"] != old);
        let kept = kept(world, 3);
        assert!(kept.start == 0 && kept.end >= acked.get(), "{kept:?}");
    });

    assert!(points > 20 && has_replaced.get(), "{points}");
}

#[test]
fn a_crash_in_the_middle_of_retention_keeps_offsets_timers_and_transactions() {
    let mut world = start(1, |config| config.store.retention.age = 100 * SECOND);
    world.create_topic("later", 1);
    commit(&mut world, 3);
    let open = world.send(&half("later", "open")).unwrap().stamp.position;
    world.send(&Message::new("later", 0, "timed").with("TIMER_DELAY_SEC", 500)).unwrap();
    (0..20).for_each(|offset| drop(world.send(&message(offset))));
    world.advance(20 * SECOND);
    world.stop();

    let points = at_every_point(
        &world,
        |world| world.advance(110 * SECOND),
        |world| {
            assert_eq!(kept(world, 3).end, 20);
            world.advance(120 * SECOND);
            assert_eq!(kept(world, 3), 20..20);
            end(world, open, "open", Outcome::Commit).unwrap();
            assert_eq!(world.bodies("later", 0)[0].trim(), "open");
            world.step_wall_clock(500_000);
            world.advance(2 * SECOND);
            assert_eq!(world.bodies("later", 0)[1..], ["timed"]);
        },
    );

    assert!(points > 30, "{points}");
}

#[test]
fn a_crash_in_the_middle_of_recovery_changes_nothing() {
    let mut before = start(1, |_| {});
    commit(&mut before, 3);
    (0..40).for_each(|offset| drop(before.send(&message(offset))));
    let torn = before.send(&message(40)).unwrap().stamp.position.0;
    before.kill();
    let (base, offset) = (torn >> 16 << 16, torn as u16 as usize);
    before.disk.edit(format!("/data/log/{base:020}.log"), |bytes| bytes[offset + 600..].fill(0));
    before.delete_indexes();

    let is_cut_short = |&changes: &u32| {
        let mut world = before.fork(changes.into());
        world.disk.fail_after(changes);
        let is_cut_short = world.try_start().is_err();
        world.power_cut();
        world.restart();
        assert_eq!(kept(&mut world, 3), 0..40);
        is_cut_short
    };

    assert!((0..).take_while(is_cut_short).count() > 30);
}

#[test]
fn a_second_power_cut_takes_nothing_that_a_recovery_read_unsynced_and_served() {
    let survives = |seed, planted| {
        let mut world = start(seed, |config| config.store.ack = AckMode::Written);
        world.advance(SECOND);
        world.send(&message(0)).unwrap();
        // Unlike a power cut, this leaves the unsynced bytes to be read.
        world.kill();
        world.config.planted = planted;
        world.restart();
        assert_eq!(world.read_queue("orders", 0).len(), 1);
        world.power_cut();
        world.restart();
        world.read_queue("orders", 0).len() == 1
    };
    for_seeds(20, |seed| assert!(survives(seed, None)));
    assert!((0..20).any(|seed| !survives(seed, Some(Planted::NoSyncInRecovery))));
}

#[test]
fn after_a_failed_write_or_sync_nothing_more_is_acknowledged() {
    // A frame takes two writes and a sync.
    for call in 0..3 {
        for_seeds(5, |seed| {
            let mut world = start(seed, |_| {});
            commit(&mut world, 0);
            world.send(&message(0)).unwrap();
            world.settle();
            world.disk.err_after(call, &mut world.rng);

            let sends = [1, 2].map(|offset| world.start_send(&message(offset)));
            world.advance(SECOND);

            assert!(!world.is_running() && !sends.iter().any(|send| send.is_done()));
            world.crash_and_restart();
            assert_eq!(world.bodies("orders", 0)[0].trim(), "0");
        });
    }
}

#[test]
fn a_clock_that_goes_back_a_little_keeps_store_times_in_order_across_a_crash() {
    for_seeds(5, |seed| {
        let mut world = start(seed, |_| {});
        for (offset, step) in (0..).zip([3_600_000, -30_000, 1, -29_000, 90_000_000]) {
            world.send(&message(offset)).unwrap();
            world.step_wall_clock(step);
            world.crash_and_restart();
        }
        let all = world.read_queue("orders", 0);
        assert_eq!(all.len(), 5);
        assert!(all.is_sorted_by_key(|stored| stored.record().stamp.store_time));
    });
}

#[test]
fn two_racing_commits_of_one_transaction_deliver_it_once_wherever_a_crash_falls() {
    for_seeds(80, |seed| {
        let mut world = start(seed, |_| {});
        let position = world.send(&half("orders", "a")).unwrap().stamp.position;
        let racers =
            [(); 2].map(|()| start_end(&mut world, position, (GROUP, "a"), Outcome::Commit));
        world.steps(seed as usize % 40);
        world.crash_and_restart();

        let winners = racers.iter().filter(|racer| racer.take() == Some(Ok(()))).count();
        let copies = world.read_queue("orders", 0).len();
        assert!(winners <= copies, "{winners} commits were acknowledged");
        // The producer's answer to a check-back.
        assert_eq!(end(&mut world, position, "a", Outcome::Commit).is_ok(), copies == 0);
        assert_eq!(world.read_queue("orders", 0).len(), 1);
    });
}
