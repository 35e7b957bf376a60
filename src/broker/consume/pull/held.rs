//! The pulls that wait for a message or for their deadline.

use super::{Pull, Pulled};
use crate::broker::{ConnectionId, Reply};
use crate::model::TopicId;
use crate::store::QueueKey;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::time::Duration;
use xxhash_rust::xxh3::xxh3_64;

pub(super) struct HeldPull {
    pub(super) pull: Pull,
    pub(super) deadline: Duration,
    pub(super) reply: Reply<Pulled>,
}

#[derive(Default)]
pub(super) struct HeldPulls {
    by_queue: BTreeMap<(QueueKey, u64), HeldPull>,
    by_deadline: BTreeSet<(Duration, QueueKey, u64)>,
    by_connection: BTreeMap<(ConnectionId, u64), QueueKey>,
    by_group: BTreeMap<(GroupDigest, u64), QueueKey>,
    held_so_far: u64,
}

/// Quicker to compare than a name. Two groups with one digest only wake each other's pulls.
type GroupDigest = (TopicId, u64);

fn digest(topic: TopicId, group: &str) -> GroupDigest {
    (topic, xxh3_64(group.as_bytes()))
}

impl HeldPulls {
    pub(super) fn has_any_in(&self, queues: &RangeInclusive<QueueKey>) -> bool {
        self.by_queue.range((*queues.start(), 0)..=(*queues.end(), u64::MAX)).next().is_some()
    }

    pub(super) fn hold(&mut self, held: HeldPull) {
        self.held_so_far += 1;
        self.by_deadline.insert((held.deadline, held.pull.read.key, self.held_so_far));
        self.by_connection.insert((held.pull.connection, self.held_so_far), held.pull.read.key);
        let (key, group) = (held.pull.read.key, &held.pull.group);
        self.by_group.insert((digest(key.topic, group), self.held_so_far), key);
        self.by_queue.insert((held.pull.read.key, self.held_so_far), held);
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        self.by_deadline.first().map(|first| first.0)
    }

    fn take(&mut self, id: (QueueKey, u64)) -> Option<HeldPull> {
        let held = self.by_queue.remove(&id)?;
        self.by_deadline.remove(&(held.deadline, id.0, id.1));
        self.by_connection.remove(&(held.pull.connection, id.1));
        self.by_group.remove(&(digest(id.0.topic, &held.pull.group), id.1));
        Some(held)
    }

    pub(super) fn take_expired(&mut self, now: Duration) -> Option<HeldPull> {
        let &(_, key, number) = self.by_deadline.first().filter(|first| first.0 <= now)?;
        self.take((key, number))
    }

    /// Marks the present, so that a pull that is held again is not taken twice in one pass.
    pub(super) fn mark(&self) -> u64 {
        self.held_so_far
    }

    /// Takes a pull that was held before the mark, and narrows `queues` to those not yet done.
    pub(super) fn take_one_of(
        &mut self,
        queues: &mut RangeInclusive<QueueKey>,
        mark: u64,
    ) -> Option<HeldPull> {
        // The range bounds the numbers of the last queue only.
        let within = self.by_queue.range((*queues.start(), 0)..=(*queues.end(), mark));
        let id = within.map(|(&id, _)| id).find(|id| id.1 <= mark)?;
        *queues = id.0..=*queues.end();
        self.take(id)
    }

    pub(super) fn take_all_of_group(&mut self, topic: TopicId, group: &str) -> Vec<HeldPull> {
        let group = digest(topic, group);
        let chosen = self.by_group.range((group, 0)..=(group, u64::MAX));
        let ids: Vec<_> = chosen.map(|(&(_, number), &key)| (key, number)).collect();
        ids.into_iter().filter_map(|id| self.take(id)).collect()
    }

    pub(super) fn take_all_of(&mut self, connection: Option<ConnectionId>) -> Vec<HeldPull> {
        let chosen = match connection {
            Some(one) => self.by_connection.range((one, 0)..=(one, u64::MAX)),
            None => self.by_connection.range(..),
        };
        let ids: Vec<_> = chosen.map(|(&(_, number), &key)| (key, number)).collect();
        ids.into_iter().filter_map(|id| self.take(id)).collect()
    }
}
