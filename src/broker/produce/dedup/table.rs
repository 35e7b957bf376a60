//! The unique keys that one shard remembers, each with the answer that its send got.

use super::digest::digest_of;
use crate::broker::produce::timers::TIMER;
use crate::model::{
    KeyDigest, LogPosition, QueueId, QueueOffset, RunningMillis, TopicId, UnixMillis, limits,
};
use crate::store::Entry;
use crate::wire::properties::DUE_AT;
use crate::wire::record::Stamp;
use imbl::Vector;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

const STEPS_PER_SWEEP: usize = 2048;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Seen {
    /// From `digest_of`. One that came from a checkpoint of format 1 is of the unique key alone.
    pub key: KeyDigest,
    pub queue: QueueId,
    pub queue_offset: QueueOffset,
    pub position: LogPosition,
    pub store_time: UnixMillis,
    /// Of a timed message. Its recall handle holds this.
    pub due: Option<UnixMillis>,
    /// Of its frame. The window counts from here. A checkpoint holds these behind its keys.
    #[serde(skip)]
    pub running: RunningMillis,
}

impl Seen {
    pub fn of(entry: &Entry<'_>, running: RunningMillis) -> Option<Self> {
        let record = entry.record()?;
        let due = (entry.kind() == TIMER).then(|| record.property(DUE_AT)?.parse().ok());
        let Stamp { queue_offset, position, store_time } = record.stamp;
        let key = digest_of(record.properties, record.body)?;
        Some(Self {
            key,
            queue: record.queue,
            queue_offset,
            position,
            store_time,
            due: due.flatten(),
            running,
        })
    }

    pub fn stamp(&self) -> Stamp {
        let Self { queue_offset, position, store_time, .. } = *self;
        Stamp { queue_offset, position, store_time }
    }

    /// See [`KeyTable::void`].
    pub fn is_void(&self) -> bool {
        self.running == RunningMillis::MIN
    }

    pub fn is_within(&self, window: Duration, now: RunningMillis) -> bool {
        i128::from(now) - i128::from(self.running) < window.as_millis().cast_signed()
    }
}

#[derive(Default)]
struct TopicKeys {
    /// Oldest first. A checkpoint shares it instead of copying it.
    seen: Vector<Seen>,
    forgotten: usize,
    /// Each key's newest index in `seen`, counting the forgotten ones.
    indexes: BTreeMap<KeyDigest, usize>,
}

pub(super) struct KeyTable {
    topics: BTreeMap<TopicId, TopicKeys>,
    by_size: BTreeSet<(usize, TopicId)>,
    /// How many more keys fit.
    room: usize,
    /// Where the sweep goes on.
    unswept: TopicId,
}

impl Default for KeyTable {
    fn default() -> Self {
        Self::with_room(limits::DEDUP_KEYS_PER_CORE)
    }
}

impl KeyTable {
    fn with_room(room: usize) -> Self {
        Self { topics: BTreeMap::new(), by_size: BTreeSet::new(), room, unswept: TopicId(0) }
    }

    pub fn is_empty(&self) -> bool {
        self.topics.is_empty()
    }

    pub fn find(&self, topic: TopicId, key: KeyDigest) -> Option<&Seen> {
        let keys = self.topics.get(&topic)?;
        keys.seen.get(keys.indexes.get(&key)? - keys.forgotten)
    }

    /// When memory is full the largest topic gives way, so a busy one cannot harm a quiet one.
    pub fn push(&mut self, topic: TopicId, seen: Seen) {
        if let Some(&(_, largest)) = self.by_size.last().filter(|_| self.room == 0) {
            self.forget_oldest(largest);
        }
        let keys = self.topics.entry(topic).or_default();
        self.by_size.remove(&(keys.seen.len(), topic));
        keys.indexes.insert(seen.key, keys.forgotten + keys.seen.len());
        keys.seen.push_back(seen);
        self.by_size.insert((keys.seen.len(), topic));
        self.room -= 1;
    }

    /// Lets the key of the send at `sent` be used again, as the entry at `position` has undone it.
    ///
    /// The key is added once more, as expired. So it leaves like any other key, and
    /// `seen` stays sorted by position.
    pub fn void(&mut self, topic: TopicId, sent: LogPosition, position: LogPosition) {
        let Some(keys) = self.topics.get(&topic) else { return };
        let Ok(index) = keys.seen.binary_search_by_key(&sent, |seen| seen.position) else { return };
        let seen = keys.seen[index];
        // A later send may have the key by now.
        if self.find(topic, seen.key) == Some(&seen) {
            self.push(topic, Seen { position, running: RunningMillis::MIN, ..seen });
        }
    }

    fn forget_oldest(&mut self, topic: TopicId) {
        let keys = self.topics.get_mut(&topic).expect("the caller has found the topic");
        self.by_size.remove(&(keys.seen.len(), topic));
        let oldest = keys.seen.pop_front().expect("a topic with no keys is removed");
        if keys.indexes.get(&oldest.key) == Some(&keys.forgotten) {
            keys.indexes.remove(&oldest.key);
        }
        keys.forgotten += 1;
        self.room += 1;
        match keys.seen.len() {
            0 => drop(self.topics.remove(&topic)),
            size => drop(self.by_size.insert((size, topic))),
        }
    }

    pub fn remove_topic(&mut self, topic: TopicId) {
        if let Some(keys) = self.topics.remove(&topic) {
            self.by_size.remove(&(keys.seen.len(), topic));
            self.room += keys.seen.len();
        }
    }

    /// Forgets a bounded number of expired keys. Returns whether it has been through all topics.
    pub fn sweep(
        &mut self,
        window_of: impl Fn(TopicId) -> Option<Duration>,
        now: RunningMillis,
    ) -> bool {
        for _ in 0..STEPS_PER_SWEEP {
            let Some((&topic, keys)) = self.topics.range(self.unswept..).next() else {
                self.unswept = TopicId(0);
                return true;
            };
            if window_of(topic).is_some_and(|window| keys.seen[0].is_within(window, now)) {
                self.unswept = TopicId(topic.0.wrapping_add(1));
            } else {
                self.forget_oldest(topic);
            }
        }
        false
    }

    pub fn share(&self) -> Vec<(TopicId, Vector<Seen>)> {
        self.topics.iter().map(|(topic, keys)| (*topic, keys.seen.clone())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BUSY: TopicId = TopicId(1);
    const QUIET: TopicId = TopicId(2);

    fn seen(key: &str, running: RunningMillis) -> Seen {
        let (queue, queue_offset, position, store_time, due) = Default::default();
        Seen { key: KeyDigest::of(key), queue, queue_offset, position, store_time, due, running }
    }

    fn time_of(table: &KeyTable, topic: TopicId, key: &str) -> Option<RunningMillis> {
        table.find(topic, KeyDigest::of(key)).map(|seen| seen.running)
    }

    #[test]
    fn a_full_table_forgets_the_oldest_key_of_the_largest_topic() {
        let mut table = KeyTable::with_room(3);
        table.push(QUIET, seen("a", 1));
        for (time, key) in (2..).zip(["a", "b", "c"]) {
            table.push(BUSY, seen(key, time));
        }

        assert_eq!(time_of(&table, QUIET, "a"), Some(1));
        assert_eq!(["a", "b", "c"].map(|key| time_of(&table, BUSY, key)), [None, Some(3), Some(4)]);
    }

    #[test]
    fn a_key_that_came_again_outlives_its_first_window() {
        let (mut table, window_of) = (KeyTable::default(), |_| Some(Duration::from_secs(1)));
        table.push(BUSY, seen("a", 0));
        table.push(BUSY, seen("a", 1_000));

        assert!(table.sweep(window_of, 1_999));
        assert_eq!(time_of(&table, BUSY, "a"), Some(1_000));
        assert!(table.sweep(window_of, 2_000));
        assert!(table.is_empty());
    }
}
