//! One seeded run of a set: a few rounds of traffic and faults, each of which ends in an audit.

use super::super::Run;
use super::super::model::Model;
use super::super::run::ROOMY;
use super::super::traffic::TOPICS;
use super::faults::Allowed;
use crate::harness::{SetPlanted, World};
use std::time::Duration;

const ROUNDS: usize = 3;
const ACTIONS_PER_ROUND: usize = 220;

pub fn play(seed: u64, planted: Option<SetPlanted>) -> Run {
    let mut world = World::new(seed, |config| match seed % 4 {
        1 => config.store.retention.bytes = Some(128 << 10),
        2 => config.store.retention.age = Duration::from_secs(6),
        _ => {}
    });
    if seed % 5 == 2 || seed % 5 == 4 {
        world.config.store.large_frame_bytes = [1, 1024][seed as usize % 2];
    }
    let model =
        Model { has_limit: world.config.store.retention.bytes.is_some(), ..Model::default() };
    let (in_flight, audited_ends) = Default::default();
    let mut run = Run { world, model, in_flight, is_disk_full: false, audited_ends };
    if seed % 7 == 3 {
        run.world.restart();
        (0..60).for_each(|_| run.act_and_step());
        run.world.power_cut();
        run.model.count("founded by a lone store");
    }
    let founders = if seed.is_multiple_of(3) { 5 } else { 3 };
    run.world.form_set(founders, 1);
    run.world.set().planted = planted;
    // Otherwise the first round's faults meet a set that is still being founded.
    let starts_whole = !seed.is_multiple_of(6);
    if starts_whole {
        run.heal();
    }
    for round in 0..ROUNDS {
        if round > 0 || starts_whole {
            run.audit();
        }
        let mut allowed = Allowed::for_round(&mut run, round);
        for _ in 0..run.world.rng.usize(ACTIONS_PER_ROUND / 4..ACTIONS_PER_ROUND) {
            match run.world.rng.u8(..100) {
                0..=6 => run.cause_fault(&mut allowed),
                7..=10 => run.end_a_fault(),
                _ => run.act_on_a_member(),
            }
        }
        run.heal();
        if run.report_unread_damage(allowed) {
            run.heal();
        }
    }
    let mut run = run.finish();
    assert!(run.world.set().comparisons() > 0);
    run
}

impl Run {
    /// Each start has its own number of shards and its own sizes.
    pub(super) fn start_member(&mut self, number: usize) {
        let World { rng, config, .. } = &mut self.world;
        config.store.shards = rng.choice([1, 1, 2, 3]).unwrap();
        config.store.segment_bytes = rng.choice([32 << 10, 32 << 10, 64 << 10]).unwrap();
        config.store.tail_bytes = rng.choice([0, 8 << 10, 1 << 20]).unwrap();
        self.world.start_member(number);
    }

    pub(super) fn run_for(&mut self, millis: u64) {
        self.world.run_within(Duration::from_millis(millis), |world| {
            self.in_flight.retain_mut(|answer| !answer(&mut self.model, world.now().uptime));
            false
        });
    }

    /// Ends every fault, and waits until the set is whole and quiet.
    fn heal(&mut self) {
        for number in 0..self.world.set().machines.len() {
            let machine = &mut self.world.set().machines[number];
            assert_eq!(machine.refusal, None);
            (machine.paused_until, machine.disk_stalled_until) = Default::default();
            machine.disk.set_capacity(ROOMY);
            if machine.disk.is_failure_due()
                || machine.status().is_some_and(|status| status.is_stopping)
            {
                self.world.set().kill(number);
            }
            self.set_clock_skew(number, 0);
            if !self.world.set().machines[number].is_running() {
                self.start_member(number);
            }
        }
        let network = &mut self.world.set().network;
        (network.cuts, network.faults_in_hundred) = Default::default();
        // By then no late message is left, and every held request has ended.
        self.run_for(4500);
        let mut whole_since = None;
        let is_healed = self.world.run_within(Duration::from_secs(120), |world| {
            let now = world.now().uptime;
            self.in_flight.retain_mut(|answer| !answer(&mut self.model, now));
            whole_since = world.set().is_whole().then(|| whole_since.unwrap_or(now));
            whole_since.is_some_and(|since| now >= since + Duration::from_millis(700))
        });
        let statuses =
            Vec::from_iter(self.world.set().machines.iter().map(|it| it.status().cloned()));
        assert!(is_healed, "the set does not heal: {statuses:#?}");
        self.in_flight.clear();
        self.world.contact_leader();
        self.model.synced_until = Some(self.world.now().uptime);
    }

    /// Any member that believes that it leads will do, as for a client with an old route.
    fn act_on_a_member(&mut self) {
        let now = self.world.now().uptime;
        let machines = self.world.set().machines.iter().enumerate();
        let serving =
            machines.filter(|(_, it)| it.is_serving() && it.paused_until <= now).map(|it| it.0);
        let serving = Vec::from_iter(serving);
        let Some(number) = self.world.rng.choice(serving) else { return self.run_for(60) };
        let is_deposed = self.contact_if_serving(number).unwrap();
        if self.world.rng.u8(..20) == 0 || is_deposed {
            self.renew_a_lock(is_deposed);
        }
        self.model.is_leader_deposed = is_deposed;
        self.act_and_step();
        self.model.is_leader_deposed = false;
        if self.world.rng.u8(..4) == 0 {
            let millis = self.world.rng.u64(..4);
            self.run_for(millis);
        }
    }

    /// Tells whether another member has been elected since.
    pub(super) fn contact_if_serving(&mut self, number: usize) -> Option<bool> {
        let now = self.world.now().uptime;
        let set = self.world.set();
        let machine = Some(&set.machines[number]);
        let machine = machine.filter(|it| it.is_serving() && it.paused_until <= now)?;
        let is_deposed = machine.status().unwrap().term < set.serving_term();
        self.world.contact(number);
        if is_deposed {
            self.model.count("requests to a deposed leader");
        }
        Some(is_deposed)
    }

    /// A renewal logs nothing, so only a round of heartbeats stands between it and its answer.
    pub(super) fn renew_a_lock(&mut self, is_deposed: bool) {
        let renewal = self.world.spawn(async |broker| {
            let topic =
                TOPICS.into_iter().find_map(|name| broker.catalog().find_topic(name).cloned())?;
            broker.lock_queues("ordered", "holder", vec![topic.queue(0).ok()?]).await.ok()
        });
        self.on_answer(renewal, move |model, held, _| {
            if let Some(queue) = held.into_iter().flatten().next() {
                assert!(!is_deposed, "a deposed leader has renewed a lock on {queue:?}");
                model.count("renewals");
            }
        });
    }
}
