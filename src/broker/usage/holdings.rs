//! Counts timers or transactions by who holds them.

use crate::model::{TopicId, UserId};
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

/// What a shared limit is divided among. A user that all applications share, or a topic that they all
/// send to, is thus not refused as a whole.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::broker) struct Holder {
    pub topic: TopicId,
    pub user: UserId,
    /// The hash of a transaction's producer group.
    pub group: u32,
}

#[derive(Default)]
pub(in crate::broker) struct Holdings {
    by_holder: BTreeMap<Holder, usize>,
    by_topic: BTreeMap<TopicId, usize>,
    by_user: BTreeMap<UserId, usize>,
    total: usize,
}

fn subtract<K: Ord>(counts: &mut BTreeMap<K, usize>, key: K, count: usize) {
    if let Entry::Occupied(mut entry) = counts.entry(key) {
        *entry.get_mut() -= count;
        if *entry.get() == 0 {
            entry.remove();
        }
    }
}

impl Holdings {
    pub fn add(&mut self, holder: Holder, count: usize) {
        *self.by_holder.entry(holder).or_default() += count;
        *self.by_topic.entry(holder.topic).or_default() += count;
        *self.by_user.entry(holder.user).or_default() += count;
        self.total += count;
    }

    pub fn remove(&mut self, holder: Holder, count: usize) {
        subtract(&mut self.by_holder, holder, count);
        subtract(&mut self.by_topic, holder.topic, count);
        subtract(&mut self.by_user, holder.user, count);
        self.total -= count;
    }

    /// Returns the users that held some of it.
    pub fn remove_topic(&mut self, topic: TopicId) -> Vec<UserId> {
        let from = self.by_holder.range(Holder { topic, ..Holder::default() }..);
        let theirs: Vec<_> =
            from.take_while(|it| it.0.topic == topic).map(|it| (*it.0, *it.1)).collect();
        theirs.iter().for_each(|&(holder, count)| self.remove(holder, count));
        theirs.into_iter().map(|it| it.0.user).collect()
    }

    pub fn total(&self) -> usize {
        self.total
    }

    pub fn holders(&self) -> usize {
        self.by_holder.len()
    }

    pub fn of(&self, holder: Holder) -> usize {
        self.by_holder.get(&holder).copied().unwrap_or(0)
    }

    pub fn of_topic(&self, topic: TopicId) -> usize {
        self.by_topic.get(&topic).copied().unwrap_or(0)
    }

    pub fn of_user(&self, user: UserId) -> usize {
        self.by_user.get(&user).copied().unwrap_or(0)
    }

    pub fn topics(&self) -> impl Iterator<Item = TopicId> {
        self.by_topic.keys().copied()
    }

    pub fn users(&self) -> impl Iterator<Item = UserId> {
        self.by_user.keys().copied()
    }
}
