//! The unique keys that one shard remembers, each with the answer that its send got.

use super::digest::Digest;
use super::index::{Index, Slot};
use super::seen::{Seen, is_within, pack, unpack};
use crate::model::{LogPosition, RunningMillis, TopicId};
use crate::wire::record::Stamp;
use imbl::Vector;
use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

const KEYS_PER_BLOCK: usize = 64;
/// Each step looks at one topic, or forgets one block.
const STEPS_PER_SWEEP: usize = 32;

#[derive(Clone)]
struct Block {
    first_position: LogPosition,
    newest: RunningMillis,
    packed: Arc<[u8]>,
}

/// A topic's keys in the order of the log. A checkpoint shares the blocks instead of copying them.
#[derive(Clone, Default)]
pub(super) struct Keys {
    blocks: Vector<Block>,
    /// Too few for a block.
    newest: Vec<Seen>,
}

impl Keys {
    fn len(&self) -> usize {
        self.blocks.len() * KEYS_PER_BLOCK + self.newest.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = Seen> {
        let packed = self.blocks.iter().flat_map(|block| unpack(&block.packed));
        packed.chain(self.newest.iter().copied())
    }

    fn get(&self, at: usize) -> Option<Seen> {
        match self.blocks.get(at / KEYS_PER_BLOCK) {
            Some(block) => unpack(&block.packed).nth(at % KEYS_PER_BLOCK),
            None => self.newest.get(at - self.blocks.len() * KEYS_PER_BLOCK).copied(),
        }
    }

    fn at_position(&self, position: LogPosition) -> Option<Seen> {
        let block = match self.blocks.binary_search_by_key(&position, |it| it.first_position) {
            Ok(at) => self.blocks.get(at),
            Err(later) => later.checked_sub(1).and_then(|at| self.blocks.get(at)),
        };
        let packed = block.into_iter().flat_map(|block| unpack(&block.packed));
        packed.chain(self.newest.iter().copied()).find(|seen| seen.stamp.position == position)
    }

    fn push(&mut self, seen: Seen) {
        self.newest.push(seen);
        if self.newest.len() == KEYS_PER_BLOCK {
            let (first_position, newest) = (self.newest[0].stamp.position, self.newest_time());
            let packed = pack(std::mem::take(&mut self.newest)).into();
            self.blocks.push_back(Block { first_position, newest, packed });
        }
    }

    fn newest_time(&self) -> RunningMillis {
        self.newest.iter().map(|seen| seen.running).max().unwrap_or(RunningMillis::MIN)
    }
}

#[derive(Default)]
struct TopicKeys {
    keys: Keys,
    /// The number of the first key. Numbers wrap round, since only their distances count.
    first: u32,
    /// Has only the newest of equal keys.
    index: Index,
}

impl TopicKeys {
    fn find(&self, hash: u32, key: Digest) -> Option<(u32, Seen)> {
        self.index.numbers(hash).find_map(|number| {
            let seen = self.keys.get(number.wrapping_sub(self.first) as usize)?;
            (seen.key == key).then_some((number, seen))
        })
    }
}

#[derive(Default)]
pub(super) struct KeyTable {
    topics: BTreeMap<TopicId, TopicKeys>,
    count: usize,
    /// Secret, so that no client can choose keys that collide. No outcome depends on it.
    hasher: RandomState,
    /// Where the sweep goes on.
    unswept: TopicId,
}

impl KeyTable {
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn topic_count(&self) -> usize {
        self.topics.len()
    }

    pub fn any_topic(&self) -> Option<TopicId> {
        self.topics.keys().next().copied()
    }

    pub fn count_in(&self, topic: TopicId) -> usize {
        self.topics.get(&topic).map_or(0, |it| it.keys.len())
    }

    pub fn oldest_time(&self, topic: TopicId) -> Option<RunningMillis> {
        let mut oldest = self.topics.get(&topic)?.keys.iter().take(KEYS_PER_BLOCK);
        oldest.find(|seen| !seen.is_void()).map(|seen| seen.running)
    }

    pub fn find(&self, topic: TopicId, key: Digest) -> Option<Seen> {
        Some(self.topics.get(&topic)?.find(self.hasher.hash_one(key) as u32, key)?.1)
    }

    pub fn push(&mut self, topic: TopicId, seen: Seen) {
        let (hash, topic) = (self.hasher.hash_one(seen.key) as u32, self.topics.entry(topic));
        let topic = topic.or_default();
        if let Some((number, _)) = topic.find(hash, seen.key) {
            topic.index.remove(Slot { hash, number });
        }
        topic
            .index
            .insert(Slot { hash, number: topic.first.wrapping_add(topic.keys.len() as u32) });
        topic.keys.push(seen);
        self.count += 1;
    }

    /// Lets the key of the send at `sent` be used again, as the entry at `position` has undone it.
    ///
    /// The key is added once more, as expired. So it leaves like any other key, and the keys stay
    /// sorted by position.
    pub fn void(&mut self, topic: TopicId, sent: LogPosition, position: LogPosition) {
        let seen = self.topics.get(&topic).and_then(|it| it.keys.at_position(sent));
        // A later send may have the key by now.
        if let Some(seen) = seen.filter(|seen| self.find(topic, seen.key) == Some(*seen)) {
            let stamp = Stamp { position, ..seen.stamp };
            self.push(topic, Seen { stamp, running: RunningMillis::MIN, ..seen });
        }
    }

    pub fn remove_topic(&mut self, topic: TopicId) {
        self.count -= self.topics.remove(&topic).map_or(0, |it| it.keys.len());
    }

    /// Forgets a bounded number of expired keys. Returns whether it has been through all topics.
    pub fn sweep(
        &mut self,
        window_of: impl Fn(TopicId) -> Option<Duration>,
        now: RunningMillis,
    ) -> bool {
        for _ in 0..STEPS_PER_SWEEP {
            let Some((&id, topic)) = self.topics.range_mut(self.unswept..).next() else {
                self.unswept = TopicId(0);
                return true;
            };
            let newest = topic.keys.blocks.front().map(|block| block.newest);
            let newest = newest.unwrap_or_else(|| topic.keys.newest_time());
            if window_of(id).is_some_and(|window| is_within(newest, window, now)) {
                self.unswept = TopicId(id.0.wrapping_add(1));
            } else if let Some(block) = topic.keys.blocks.pop_front() {
                for seen in unpack(&block.packed) {
                    let hash = self.hasher.hash_one(seen.key) as u32;
                    topic.index.remove(Slot { hash, number: topic.first });
                    topic.first = topic.first.wrapping_add(1);
                }
                self.count -= KEYS_PER_BLOCK;
            } else {
                self.remove_topic(id);
            }
        }
        false
    }

    pub fn share(&self) -> Vec<(TopicId, Keys)> {
        self.topics.iter().map(|(id, topic)| (*id, topic.keys.clone())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::KeyDigest;

    const TOPIC: TopicId = TopicId(1);
    const WINDOW: Duration = Duration::from_secs(20);

    fn key(number: u32) -> Digest {
        Digest::of_key(KeyDigest::of(&number.to_string()))
    }

    #[test]
    fn it_finds_the_newest_send_of_each_key_in_its_window_while_it_grows_and_drains() {
        let (mut table, mut random) = (KeyTable::default(), fastrand::Rng::with_seed(1));
        let (mut model, mut sent) = (BTreeMap::new(), Vec::new());
        for running in 0..50_000 {
            let position = LogPosition(running as u64 * 300);
            if running % 100 == 99 {
                let undone: Seen = sent[random.usize(..sent.len())];
                table.void(TOPIC, undone.stamp.position, position);
                if model.get(&undone.key) == Some(&undone) {
                    model.remove(&undone.key);
                }
            } else {
                let stamp = Stamp { position, store_time: random.i64(..), ..Stamp::default() };
                let (key, due) = (key(random.u32(..60_000)), random.bool().then(|| random.i64(..)));
                let seen = Seen { key, stamp, due, running, ..Seen::default() };
                table.push(TOPIC, seen);
                model.insert(key, seen);
                sent.push(seen);
            }
            table.sweep(|_| Some(WINDOW), running);
            let (key, counts) =
                (key(random.u32(..60_000)), |it: &Seen| it.is_within(WINDOW, running));
            assert_eq!(
                table.find(TOPIC, key).filter(counts),
                model.get(&key).copied().filter(counts)
            );
        }
        assert!((19_000..20_100).contains(&table.count()), "{}", table.count());

        while !table.sweep(|_| Some(WINDOW), 70_000) {}
        assert_eq!((table.count(), table.topic_count()), (0, 0));
    }
}
