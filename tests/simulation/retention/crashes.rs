//! A crash at every change to the disk while files are deleted, rewritten and merged. Nothing live
//! may be lost, and nothing deleted may return.

use super::compaction::newest_by_key;
use super::{GROUP, SECOND, commit, range, send_many, start};
use crate::damage::files;
use crate::harness::{Message, Planted, Stored, World};
use crate::repair::run_verification;
use ringmq::store::AckMode;
use std::panic::{AssertUnwindSafe, catch_unwind};

const PASSED: usize = 3;
const TIMERS: usize = 2;

/// A stopped broker, whose next start has all of that work before it.
struct Sample {
    world: World,
    orders: Vec<Stored>,
    prices: Vec<Stored>,
}

fn sample() -> Sample {
    let mut world =
        start(1, |config| (config.store.segment_bytes, config.store.shards) = (32 << 10, 2));
    ["prices", "later"].iter().for_each(|topic| _ = world.create_topic(topic, 1));
    commit(&mut world, GROUP, "orders", 0);
    for number in 0..8 {
        send_many(&mut world, "orders", 1, 100);
        world
            .send(&Message::new("prices", 0, format!("{number:300}")).with("KEYS", number % 3))
            .unwrap();
        if number % 4 == 0 {
            world.send(&Message::new("later", 0, "wake").with("TIMER_DELAY_SEC", 3600)).unwrap();
        }
        send_many(&mut world, "clicks", if number == 4 { 14 } else { 2 }, 5000);
    }
    commit(&mut world, GROUP, "orders", PASSED as u64);
    let (orders, prices) = (world.read_queue("orders", 0), world.read_queue("prices", 0));
    world.put_topic_with("prices", 1, ("cleanup.policy", "COMPACTION"));
    world.stop();
    world.config.store.retention.age = 2 * SECOND;
    Sample { world, orders, prices }
}

impl Sample {
    /// Returns how far `clicks` was seen to be deleted.
    fn clean_until_crash(&self, world: &mut World, changes: u32, is_full: bool) -> u64 {
        world.restart();
        if is_full {
            world.disk.set_capacity(world.disk.used() + (64 << 10));
        }
        let (key, mut deleted) = (world.queue("clicks", 0), 0);
        world.disk.fail_after(changes);
        while world.is_running() && world.now().uptime < 5 * SECOND {
            let seen = world.spawn(async move |broker| broker.queue_range(key).await);
            world.run_until(|_| seen.is_done());
            deleted = seen.take().map_or(deleted, |range| range.unwrap().start.0);
            world.advance(SECOND / 50);
        }
        deleted
    }

    /// Returns the prices that are left.
    fn check_live(&self, world: &mut World) -> Vec<Stored> {
        assert!(
            world.read_queue("orders", 0).ends_with(&self.orders[PASSED..]),
            "an order is lost"
        );
        let prices = world.read_queue("prices", 0);
        assert!(newest_by_key(&prices) == newest_by_key(&self.prices), "a price is lost");
        prices
    }

    /// Returns whether there was a crash.
    fn crash_at(
        &self,
        changes: u32,
        (ack, is_full): (AckMode, bool),
        planted: Option<Planted>,
    ) -> bool {
        let mut world = self.world.fork(changes.into());
        (world.config.store.ack, world.config.planted) = (ack, planted);
        let deleted = self.clean_until_crash(&mut world, changes, is_full);
        let has_crashed = !world.is_running();
        if changes.is_multiple_of(4) {
            world.kill()
        } else {
            world.power_cut()
        }
        world.config.planted = None;
        world.restart();
        assert!(range(&mut world, "clicks").start >= deleted, "a deleted message has returned");
        let prices = self.check_live(&mut world);

        world.advance(6 * SECOND);
        world.power_cut();
        let found = run_verification(&world);
        assert!(!found.has_damage() && found.lost_messages.is_empty(), "{:?}", found.findings);
        world.delete_indexes();
        world.restart();
        assert!(files(&world, ".compacted").len() <= 2, "{:?}", files(&world, ".compacted"));
        assert!(
            files(&world, ".compacted").iter().any(|it| !it.contains("-1.")),
            "nothing is merged"
        );
        let left = self.check_live(&mut world);
        assert!(left.iter().all(|it| prices.contains(it)), "a superseded price has returned");
        assert!(left.len() < self.prices.len() && world.read_queue("clicks", 0).is_empty());
        world.step_wall_clock(3_600_000);
        world.advance(SECOND + SECOND / 2);
        assert!(world.bodies("later", 0).len() == TIMERS, "a timer is lost");
        send_many(&mut world, "clicks", 1, 100);
        has_crashed
    }
}

fn crash_everywhere(setting: (AckMode, bool)) {
    let sample = sample();
    let crashes = (0..).take_while(|&changes| sample.crash_at(changes, setting, None)).count();
    assert!(crashes > 100, "{crashes}");
}

#[test]
fn with_room_on_the_disk() {
    crash_everywhere((AckMode::Durable, false));
}

#[test]
fn on_a_full_disk() {
    crash_everywhere((AckMode::Durable, true));
}

#[test]
fn with_written_acks() {
    crash_everywhere((AckMode::Written, false));
}

#[test]
fn planted_faults_of_each_kind_are_caught() {
    let sample = sample();
    let faults = [
        (Planted::NoManifestSync, "is missing"),
        (Planted::NoCompactedSync, ".compacted is"),
        (Planted::NoCompactedFolderSync, ".compacted is missing"),
        (Planted::WaitsAreForgotten, "a timer is lost"),
        (Planted::AckBeforeSync, "a deleted message has returned"),
    ];
    for (planted, reason) in faults {
        let is_caught = |changes| {
            let run = || sample.crash_at(changes, (AckMode::Durable, false), Some(planted));
            catch_unwind(AssertUnwindSafe(run)).is_err_and(|failure| {
                let text = failure.downcast_ref::<String>().map(String::as_str);
                text.or(failure.downcast_ref().copied()).is_some_and(|text| text.contains(reason))
            })
        };
        assert!(
            (0..400).rev().step_by(7).chain(0..400).any(is_caught),
            "{planted:?} is not noticed"
        );
    }
}
