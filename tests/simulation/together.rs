//! Timers, transactions, de-duplication, POP and locks in one log, with retention and crashes.

use crate::harness::{Message, World, for_seeds};
use crate::locks::lock;
use crate::transactions::{GROUP, end, half, start_end};
use crate::{pop, pop_model, timers};
use ringmq::broker::produce::transactions::Outcome;
use ringmq::model::{LogPosition, QueueOffset};
use std::collections::BTreeMap;
use std::time::Duration;

const REFUNDS: &str = "refunds";

/// Transactions on a topic that de-duplicates.
#[derive(Default)]
struct Refunds {
    halves: BTreeMap<String, (LogPosition, Outcome)>,
    /// Every message that was ever seen, since retention deletes them soon.
    seen: BTreeMap<QueueOffset, String>,
}

impl Refunds {
    /// Opens a transaction, and repeats and starts to end one of any age.
    fn act(&mut self, world: &mut World) {
        let send =
            |world: &mut World, key: &str| world.send(&half(REFUNDS, key)).unwrap().stamp.position;
        let key = format!("k{}", self.halves.len());
        let (position, outcome) =
            (send(world, &key), [Outcome::Commit, Outcome::Rollback][self.halves.len() % 2]);
        self.halves.insert(key, (position, outcome));

        let (key, &(position, outcome)) = world.rng.choice(&self.halves).unwrap();
        // A rollback frees its key.
        if outcome == Outcome::Commit {
            assert_eq!(send(world, key), position, "{key} was stored twice");
        }
        start_end(world, position, (GROUP, key), outcome);
    }

    fn look(&mut self, world: &mut World) {
        for stored in world.read_queue(REFUNDS, 0) {
            let key = stored.text().trim();
            assert_eq!(self.seen.entry(stored.offset()).or_insert(key.into()), key);
        }
    }

    fn end_all_and_check(mut self, world: &mut World) {
        for (key, &(position, outcome)) in &self.halves {
            // Refused if it has ended already.
            end(world, position, key, outcome).ok();
        }
        self.look(world);
        for (key, (_, outcome)) in &self.halves {
            let copies = self.seen.values().filter(|seen| *seen == key).count();
            assert_eq!(copies, usize::from(*outcome == Outcome::Commit), "{key}");
        }
    }
}

#[test]
fn every_feature_keeps_its_promises_beside_the_others() {
    for_seeds(8, |seed| {
        let mut world =
            World::start(seed, |config| config.store.retention.age = Duration::from_secs(12));
        timers::model::TOPICS.iter().for_each(|topic| _ = world.create_topic(topic, 1));
        world.create_topic(pop::TOPIC, 3);
        world.put_topic_with(REFUNDS, 1, ("dedup.window", "600s"));
        let (mut timers, mut pops) = (timers::model::Model::default(), pop_model::Model::default());
        let (mut refunds, locked) = (Refunds::default(), world.queue(REFUNDS, 0));
        for round in 0..50 {
            // Less often than retention deletes the entry, and more often than the lease ends.
            if round % 15 == 0 {
                assert!(lock(&mut world, "holder", locked));
            }
            timers.send(&mut world);
            if round % 4 == 0 {
                timers.recall(&mut world);
            }
            refunds.act(&mut world);
            let job = Message::new(pop::TOPIC, round % 3, vec![b'.'; 6000]);
            world.start_send(&job.with("wanted", round % 5 > 0));
            if let Some(place) = world.rng.choice(pops.open_places()) {
                pops.start_ack(&mut world, place);
            }
            pops.start_pop(&mut world);

            if world.rng.u8(..4) == 0 {
                let steps = world.rng.usize(..40);
                world.steps(steps);
                world.crash_and_restart();
                pops.end_calls();
                pops.note_crash();
            }
            let pause = Duration::from_millis(world.rng.u64(10..2_500));
            world.advance(pause);
            pops.end_calls();
            timers.look(&mut world);
            refunds.look(&mut world);
            assert!(!lock(&mut world, "rival", locked));
        }
        refunds.end_all_and_check(&mut world);
        for _ in 0..10 {
            world.advance(Duration::from_secs(5));
            timers.look(&mut world);
        }
        timers.check();
        assert!(pop::progress(&mut world, 0) > 0);
        let (left, progress) = (world.read_queue(pop::TOPIC, 0), pop::progress(&mut world, 0));
        assert!(left.first().is_none_or(|first| first.offset().0 == progress), "retention has run");
    });
}
