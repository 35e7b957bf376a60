//! One seeded run: a few lives of a broker, each of which starts with an audit and ends in a crash.

use super::model::Model;
use super::traffic::Answer;
use crate::harness::{Config, World};
use ringmq::model::QueueOffset;
use ringmq::store::{AckMode, QueueKey, StoreError};
use std::collections::BTreeMap;
use std::time::Duration;

pub const CRASHES: &str = "crashes";
const SHARD_COUNTS: [usize; 16] = [1, 1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3, 8, 8, 64];
const LIVES: usize = 4;
const ACTIONS_PER_LIFE: usize = 200;
pub const ROOMY: u64 = 1 << 40;

pub struct Run {
    pub world: World,
    pub model: Model,
    /// Each settles its operation in the model, and says whether it has.
    pub in_flight: Vec<Answer>,
    pub is_disk_full: bool,
    pub audited_ends: BTreeMap<QueueKey, QueueOffset>,
}

impl Run {
    fn new(seed: u64, configure: impl FnOnce(&mut Config)) -> Self {
        let mut world = World::new(seed, |config| match seed % 4 {
            1 => config.store.retention.bytes = Some(128 << 10),
            2 => config.store.retention.age = Duration::from_secs(6),
            _ => {}
        });
        if seed % 5 == 2 || seed % 5 == 4 {
            // Then most frames are padded, and overlap.
            world.config.store.large_frame_bytes = [1, 1024][seed as usize % 2];
        }
        configure(&mut world.config);
        let (in_flight, audited_ends) = Default::default();
        // A planted fault may change a segment after the second state has read it.
        if world.config.planted.is_none() {
            world.follow_the_log();
        }
        let model =
            Model { has_limit: world.config.store.retention.bytes.is_some(), ..Model::default() };
        Self { world, model, in_flight, is_disk_full: false, audited_ends }
    }

    pub fn play(seed: u64, configure: impl FnOnce(&mut Config)) -> Self {
        let mut run = Self::new(seed, configure);
        for _ in 0..LIVES {
            run.start();
            run.audit();
            run.live();
            run.end();
        }
        run.start();
        run.finish()
    }

    /// The disk is sound, and each life ends with the services being dropped in mid-traffic.
    pub fn play_with_dropped_services(seed: u64) -> Self {
        let mut run = Self::new(seed, |_| {});
        run.start();
        for _ in 0..2 * LIVES {
            run.audit();
            for _ in 0..run.world.rng.usize(..ACTIONS_PER_LIFE / 2) {
                run.act_and_step();
            }
            if !run.in_flight.is_empty() {
                run.model.count("requests dropped with the services");
            }
            run.in_flight.clear();
            run.world.restart_services();
            run.model.synced_until = Some(run.world.now().uptime);
        }
        run.finish()
    }

    pub(super) fn finish(mut self) -> Self {
        self.audit();
        self.end_all_waits();
        self.audit();
        self.audit_waits();
        self.drain();
        if self.world.states_compared() > 0 {
            self.model.count("states compared with the log's");
        }
        self
    }

    pub(super) fn act_and_step(&mut self) {
        self.act();
        for _ in 0..self.world.rng.u8(..12) {
            self.world.step();
            self.collect_answers();
        }
    }

    fn start(&mut self) {
        let World { rng, config, .. } = &mut self.world;
        config.store.shards = rng.choice(SHARD_COUNTS).unwrap();
        config.store.segment_bytes = rng.choice([32 << 10, 32 << 10, 64 << 10]).unwrap();
        config.store.tail_bytes = rng.choice([0, 8 << 10, 1 << 20]).unwrap();
        if self.world.rng.u8(..4) == 0 {
            self.world.delete_indexes();
        }
        while self.world.rng.bool() {
            self.break_disk_within(25);
            if let Err(error) = self.world.try_start() {
                let is_full = matches!(&error, StoreError::Disk(it) if it.is_out_of_space());
                let is_broken = self.world.disk.has_failed() || self.world.disk.has_erred();
                assert!(is_broken || is_full, "the store does not open: {error}");
                self.model.count("crashes in recovery");
            }
            self.model.count(CRASHES);
            self.crash();
        }
        self.set_disk_full(false);
        self.model.is_disk_troubled = false;
        self.world.restart();
    }

    fn break_disk_within(&mut self, changes: u32) {
        let World { disk, rng, .. } = &mut self.world;
        match rng.u8(..3) {
            0 => disk.err_after(rng.u32(..changes), rng),
            _ => disk.fail_after(rng.u32(..changes)),
        }
        self.model.is_disk_troubled = true;
    }

    /// Another program takes what is free, or even what the broker will free.
    fn set_disk_full(&mut self, is_full: bool) {
        let World { disk, rng, .. } = &mut self.world;
        let tight = (disk.used() + rng.u64(..96 << 10)).saturating_sub(64 << 10);
        disk.set_capacity(if is_full { tight } else { ROOMY });
        self.is_disk_full = is_full;
        self.model.is_disk_troubled |= is_full;
    }

    fn live(&mut self) {
        let rng = &mut self.world.rng;
        let actions = if rng.u8(..8) == 0 { 0 } else { rng.usize(..ACTIONS_PER_LIFE) };
        let failing_from = rng.usize(..ACTIONS_PER_LIFE);
        let full_from = rng.usize(..2 * ACTIONS_PER_LIFE);
        let full_until = full_from + rng.usize(1..ACTIONS_PER_LIFE);
        for action in 0..actions {
            if action == failing_from {
                self.break_disk_within(60);
            }
            if action == full_from || action == full_until {
                self.set_disk_full(action == full_from);
            }
            self.act_and_step();
            if !self.world.is_running() {
                return;
            }
        }
        if failing_from >= actions && self.world.rng.u8(..4) == 0 {
            self.set_disk_full(false);
            let is_quiet = self.world.run_within(Duration::from_secs(10), |world| {
                self.in_flight.retain_mut(|answer| !answer(&mut self.model, world.now().uptime));
                self.in_flight.is_empty()
            });
            assert!(is_quiet, "a request has no answer");
            self.audit();
        }
    }

    pub(super) fn collect_answers(&mut self) {
        let now = self.world.now().uptime;
        self.in_flight.retain_mut(|answer| !answer(&mut self.model, now));
    }

    fn end(&mut self) {
        if self.world.is_running() && self.world.rng.u8(..5) == 0 {
            self.world.stop();
            self.collect_answers();
            let is_broken = self.world.disk.has_failed() || self.world.disk.has_erred();
            assert!(self.in_flight.is_empty() || is_broken, "a stop has left a request unanswered");
            self.model.count("clean stops");
        } else {
            self.model.count(CRASHES);
        }
        self.in_flight.clear();
        let unsynced_for = match self.world.config.store.ack {
            AckMode::Durable => Duration::ZERO,
            AckMode::Written => Duration::from_millis(100),
        };
        if !unsynced_for.is_zero() {
            // Their offsets may be given to other messages.
            self.model.receipts.clear();
        }
        self.model.synced_until = Some(self.world.now().uptime.saturating_sub(unsynced_for));
        self.crash();
    }

    fn crash(&mut self) {
        if self.world.disk.has_failed() {
            self.model.count("crashes inside a disk call");
        }
        if self.world.disk.has_erred() {
            // A failed sync loses what a power cut would.
            self.model.doubt_the_unsynced();
            self.model.count("disk errors");
        }
        if self.world.rng.u8(..3) == 0 {
            return self.world.kill();
        }
        self.world.power_cut();
        self.model.doubt_the_unsynced();
        self.model.count("power cuts");
    }
}
