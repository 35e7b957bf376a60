//! The key rows of a shard's recent segments.
//!
//! They lie in immutable blocks, so a query hands them to a helper instead of scanning them on
//! the executor. A query in one topic gets only the blocks that have rows of that topic.

use super::{KeyRow, key_hash};
use crate::model::{LogPosition, TopicId};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::iter::successors;
use std::sync::Arc;

const BLOCK_ROWS: usize = 2048;

#[derive(Clone, Debug)]
pub struct KeyBlock {
    pub base: LogPosition,
    /// Sorted by topic.
    pub rows: Arc<[KeyRow]>,
}

impl KeyBlock {
    /// `EVERY_SHARD` stands for any topic.
    pub fn rows_of(&self, topic: TopicId) -> &[KeyRow] {
        if topic == TopicId::EVERY_SHARD {
            return &self.rows;
        }
        let rows = &self.rows[self.rows.partition_point(|row| row.topic < topic)..];
        &rows[..rows.partition_point(|row| row.topic == topic)]
    }
}

/// An item in the list of one topic's blocks.
#[derive(Debug)]
struct ListItem {
    block: u32,
    previous: Option<u32>,
}

#[derive(Debug, Default)]
struct SegmentKeys {
    base: LogPosition,
    blocks: Vec<KeyBlock>,
    /// All topics' lists share one vector, so that a topic needs no allocation of its own.
    items: Vec<ListItem>,
    last_items: FxHashMap<TopicId, u32>,
}

impl SegmentKeys {
    fn add_block(&mut self, rows: &mut [KeyRow]) {
        rows.sort_unstable_by_key(|row| row.topic);
        for of_topic in rows.chunk_by(|one, other| one.topic == other.topic) {
            let previous = self.last_items.insert(of_topic[0].topic, self.items.len() as u32);
            self.items.push(ListItem { block: self.blocks.len() as u32, previous });
        }
        self.blocks.push(KeyBlock { base: self.base, rows: (&*rows).into() });
    }

    fn blocks_of(&self, topic: TopicId) -> Vec<KeyBlock> {
        if topic == TopicId::EVERY_SHARD {
            return self.blocks.clone();
        }
        let item = |index: u32| &self.items[index as usize];
        let last = self.last_items.get(&topic).copied().map(item);
        let items = successors(last, |it| it.previous.map(item));
        items.map(|it| self.blocks[it.block as usize].clone()).collect()
    }
}

#[derive(Debug, Default)]
pub struct RecentKeys {
    sealed: VecDeque<SegmentKeys>,
    open: SegmentKeys,
    open_rows: Vec<KeyRow>,
}

impl RecentKeys {
    pub fn starting_at(base: LogPosition) -> Self {
        Self { open: SegmentKeys { base, ..SegmentKeys::default() }, ..Self::default() }
    }

    pub fn open_base(&self) -> LogPosition {
        self.open.base
    }

    pub fn push(&mut self, key: &str, topic: TopicId, position: LogPosition) {
        let offset = (position.0 - self.open.base.0) as u32;
        self.open_rows.push(KeyRow { hash: key_hash(key), topic, offset });
        if self.open_rows.len() == BLOCK_ROWS {
            self.close_block();
        }
    }

    fn close_block(&mut self) {
        self.open.add_block(&mut self.open_rows);
        self.open_rows.clear();
    }

    /// Returns the blocks of the segment that ends here.
    pub fn seal(&mut self, next_base: LogPosition) -> Vec<KeyBlock> {
        self.close_block();
        let next = SegmentKeys { base: next_base, ..SegmentKeys::default() };
        let blocks = self.open.blocks.clone();
        self.sealed.push_back(std::mem::replace(&mut self.open, next));
        blocks
    }

    pub fn forget_before(&mut self, position: LogPosition) {
        self.sealed.retain(|segment| segment.base >= position);
    }

    /// In no particular order. `EVERY_SHARD` stands for any topic.
    pub fn blocks_of(&self, topic: TopicId) -> Vec<KeyBlock> {
        let is_wanted = |row: &&KeyRow| topic == TopicId::EVERY_SHARD || row.topic == topic;
        let rows = self.open_rows.iter().filter(is_wanted).copied().collect();
        let closed = self.sealed.iter().chain([&self.open]).flat_map(|it| it.blocks_of(topic));
        closed.chain([KeyBlock { base: self.open.base, rows }]).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_query_in_one_topic_is_handed_no_more_for_the_rows_of_another() {
        let (quiet, busy) = (TopicId(2), TopicId(1));
        for busy_rows in [10_000, 100_000] {
            let mut keys = RecentKeys::default();
            for at in 0..=busy_rows {
                let topic = if at % (busy_rows / 2) == 0 { quiet } else { busy };
                keys.push("shared", topic, LogPosition(at));
                if at == 1000 {
                    keys.seal(LogPosition(at + 1));
                }
            }

            let handed = |topic| {
                let blocks = keys.blocks_of(topic);
                (blocks.len(), blocks.iter().map(|it| it.rows_of(topic).len() as u64).sum::<u64>())
            };
            assert_eq!(handed(quiet), (3, 3));
            assert_eq!(handed(TopicId::EVERY_SHARD).1, busy_rows + 1);
        }
    }
}
