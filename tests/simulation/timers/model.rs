//! Seeded sends, recalls, clock steps and crashes, with retention parking timers all the while.

use super::{SECOND, handle_of, waiting};
use crate::harness::{Message, World, for_seeds};
use ringmq::model::{QueueOffset, UnixMillis};
use std::collections::BTreeMap;
use std::time::Duration;

pub const TOPICS: [&str; 2] = ["orders", "invoices"];

#[derive(Clone, Copy, Debug, PartialEq)]
enum TimerStatus {
    Delivered,
    Recalled,
    /// A crash came before the answer to its send or its recall.
    Unknown,
}

struct Timer {
    topic: usize,
    due: UnixMillis,
    status: TimerStatus,
    handle: Option<String>,
}

#[derive(Default)]
pub struct Model {
    /// A message's body is its index here.
    timers: Vec<Timer>,
    /// By topic: every message that was ever seen, since retention deletes them soon.
    seen: [BTreeMap<QueueOffset, usize>; 2],
}

impl Model {
    pub fn send(&mut self, world: &mut World) {
        let topic = world.rng.usize(..TOPICS.len());
        // Whole seconds, so that many times are equal.
        let due = (world.now().wall / 1_000 + world.rng.i64(2..40)) * 1_000;
        let body = format!("{:1$}", self.timers.len(), world.rng.usize(..3_000));
        let message = Message::new(TOPICS[topic], 0, body).with("TIMER_DELIVER_MS", due);
        let pending = world.start_send(&message);
        world.run_until(|_| pending.is_done());
        let sent = pending.take().map(Result::unwrap);
        let status = if sent.is_some() { TimerStatus::Delivered } else { TimerStatus::Unknown };
        let handle = sent.filter(|_| world.is_running()).map(|sent| handle_of(world, &sent));
        self.timers.push(Timer { topic, due, status, handle });
    }

    pub fn recall(&mut self, world: &mut World) {
        let Some(timer) = world.rng.choice(&mut self.timers) else { return };
        let Some(handle) = timer.handle.take() else { return };
        let topic = TOPICS[timer.topic];
        let pending = world.spawn(async move |broker| broker.recall(topic, &handle).await);
        world.run_until(|_| pending.is_done());
        match pending.take() {
            Some(Ok(_)) => timer.status = TimerStatus::Recalled,
            // The clock may have gone back since it was due.
            Some(Err(error)) => assert!(timer.due <= world.now().wall + 60_000, "{error}"),
            None => timer.status = TimerStatus::Unknown,
        }
    }

    pub fn look(&mut self, world: &mut World) {
        for (topic, seen) in TOPICS.iter().zip(&mut self.seen) {
            for stored in world.read_queue(topic, 0) {
                let number: usize = stored.text().trim().parse().unwrap();
                assert!(stored.record().stamp.store_time >= self.timers[number].due, "early");
                assert_eq!(*seen.entry(stored.offset()).or_insert(number), number);
            }
        }
    }

    pub fn check(&self) {
        for (topic, seen) in self.seen.iter().enumerate() {
            let mut last_of_time = BTreeMap::new();
            for &number in seen.values() {
                let earlier = last_of_time.insert(self.timers[number].due, number);
                assert!(earlier < Some(number), "{number} is doubled, or came after {earlier:?}");
            }
            for (number, timer) in self.timers.iter().enumerate().filter(|at| at.1.topic == topic) {
                let is_seen = seen.values().any(|&found| found == number);
                let found = if is_seen { TimerStatus::Delivered } else { TimerStatus::Recalled };
                assert!(
                    [found, TimerStatus::Unknown].contains(&timer.status),
                    "{number}: {:?}",
                    timer.status
                );
            }
        }
    }
}

#[test]
fn every_timer_that_is_not_recalled_comes_once_in_order_and_never_early() {
    let mut has_compacted = false;
    for_seeds(12, |seed| {
        let mut world = World::start(seed, |config| config.store.retention.age = 12 * SECOND);
        TOPICS.iter().for_each(|topic| _ = world.create_topic(topic, 1));
        let mut model = Model::default();
        for _ in 0..40 {
            let is_doomed = world.rng.u8(..3) == 0;
            if is_doomed {
                world.disk.fail_after(world.rng.u32(..60));
            }
            for _ in 0..world.rng.u8(..8) {
                match world.rng.u8(..5) {
                    _ if !world.is_running() => break,
                    0 => model.recall(&mut world),
                    _ => model.send(&mut world),
                }
            }
            let pause = Duration::from_millis(world.rng.u64(..2_500));
            world.advance(pause);
            if world.rng.u8(..10) == 0 {
                let step = world.rng.i64(-2_000..2_000);
                world.step_wall_clock(step);
            }
            if is_doomed {
                world.crash_and_restart();
            }
            model.look(&mut world);
            has_compacted |= world.disk.contents().keys().any(|path| path.ends_with(".compacted"));
        }
        for _ in 0..12 {
            world.advance(5 * SECOND);
            model.look(&mut world);
        }
        assert_eq!(waiting(&mut world), 0);
        model.check();
    });
    assert!(has_compacted || std::env::var("SIM_SEED").is_ok());
}
