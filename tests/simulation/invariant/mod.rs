//! Acknowledged means stored: random traffic and crashes, checked against a model.

mod audit;
mod model;
mod traffic;

use crate::harness::{Config, World, for_seeds};
use model::Model;
use ringmq::store::AckMode;
use std::time::Duration;
use traffic::Answer;

const SHARD_COUNTS: [usize; 9] = [1, 1, 2, 2, 3, 3, 8, 8, 64];
const LIVES: usize = 5;
const ACTIONS_PER_LIFE: usize = 250;

struct Run {
    world: World,
    model: Model,
    /// Each settles its operation in the model, and says whether it has.
    in_flight: Vec<Answer>,
}

impl Run {
    fn play(seed: u64, configure: impl FnOnce(&mut Config)) -> Self {
        let mut world = World::new(seed, |config| match seed % 4 {
            1 => config.store.retention.bytes = Some(192 << 10),
            2 => config.store.retention.age = Duration::from_secs(20),
            _ => {}
        });
        configure(&mut world.config);
        let mut run = Self { world, model: Model::default(), in_flight: Vec::new() };
        for _ in 0..LIVES {
            run.start();
            run.audit();
            run.live();
            run.end();
        }
        run.start();
        run.audit();
        run
    }

    fn start(&mut self) {
        let World { rng, config, .. } = &mut self.world;
        config.store.shards = rng.choice(SHARD_COUNTS).unwrap();
        config.store.segment_bytes = rng.choice([32 << 10, 64 << 10]).unwrap();
        config.store.tail_bytes = rng.choice([0, 8 << 10, 1 << 20]).unwrap();
        if self.world.rng.u8(..4) == 0 {
            self.world.delete_indexes();
        }
        while self.world.rng.bool() {
            self.world.disk.fail_after(self.world.rng.u32(..40));
            if let Err(error) = self.world.try_start() {
                assert!(self.world.disk.has_failed(), "the store does not open: {error}");
            }
            self.crash();
        }
        self.world.restart();
    }

    fn live(&mut self) {
        let actions = self.world.rng.usize(..ACTIONS_PER_LIFE);
        let failing_from = self.world.rng.usize(..2 * ACTIONS_PER_LIFE);
        for action in 0..actions {
            if action == failing_from {
                self.world.disk.fail_after(self.world.rng.u32(..60));
            }
            self.act();
            for _ in 0..self.world.rng.u8(..12) {
                self.world.step();
                self.collect_answers();
            }
            if !self.world.is_running() {
                return;
            }
        }
        if failing_from >= actions && self.world.rng.u8(..4) == 0 {
            self.world.settle();
            self.collect_answers();
            self.audit();
        }
    }

    fn collect_answers(&mut self) {
        let now = self.world.now().uptime;
        self.in_flight.retain_mut(|answer| !answer(&mut self.model, now));
    }

    fn end(&mut self) {
        if self.world.is_running() && self.world.rng.u8(..5) == 0 {
            self.world.stop();
            self.collect_answers();
            assert!(self.in_flight.is_empty() || self.world.disk.has_failed());
        }
        self.in_flight.clear();
        let unsynced_for = match self.world.config.store.ack {
            AckMode::Durable => Duration::ZERO,
            AckMode::Written => Duration::from_millis(100),
        };
        self.model.synced_until = Some(self.world.now().uptime.saturating_sub(unsynced_for));
        self.crash();
    }

    fn crash(&mut self) {
        if self.world.rng.u8(..3) == 0 {
            return self.world.kill();
        }
        self.world.power_cut();
        self.model.doubt_the_unsynced();
    }
}

#[test]
fn with_durable_acks_no_crash_loses_what_was_acknowledged() {
    for_seeds(24, |seed| drop(Run::play(seed, |_| {})));
}

#[test]
fn with_written_acks_only_a_power_cut_loses_anything_and_only_the_last_100_ms() {
    for_seeds(24, |seed| drop(Run::play(seed, |config| config.store.ack = AckMode::Written)));
}

#[test]
fn the_same_seed_gives_the_same_run() {
    let outcome = |seed| {
        let Run { world, model, .. } = Run::play(seed, |_| {});
        assert!(model.messages.len() > 100);
        (world.disk.contents(), world.now(), world.rng.get_seed())
    };
    assert!(outcome(101) == outcome(101));
    assert!(outcome(101) != outcome(105));
}

#[test]
fn the_model_notices_an_ack_that_comes_before_its_sync() {
    // In other runs recovery notices first, and refuses the log.
    let is_noticed = |seed| {
        let run = || drop(Run::play(seed, |config| config.skips_syncs = true));
        let failure = std::panic::catch_unwind(run).err();
        let text = failure.and_then(|failure| failure.downcast::<String>().ok());
        text.is_some_and(|text| text.contains("was acknowledged at offset"))
    };
    assert!((0..300).any(is_noticed));
}
