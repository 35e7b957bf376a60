//! Every waiting timer of a shard, sorted, at about 8 bytes each.
//!
//! They lie in small immutable blocks, each timer as two varints: its distances in time and in the
//! log from the one before. A checkpoint shares the blocks, and writes them as they are.

use crate::model::{LogPosition, TopicId, UnixMillis};
use smallvec::SmallVec;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

/// A change copies one block.
const LARGEST_BLOCK_BYTES: usize = 1024;
/// A smaller one would cost more in the map than in itself.
const SMALLEST_BLOCK_BYTES: usize = 64;

/// The order is that of release: equal times keep the order of the log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timer {
    pub(super) due: UnixMillis,
    pub(super) position: LogPosition,
}

impl Timer {
    pub(super) const MIN: Self = Self { due: UnixMillis::MIN, position: LogPosition(0) };
    const MAX: Self = Self { due: UnixMillis::MAX, position: LogPosition(u64::MAX) };

    fn encode_after(self, previous: Self) -> SmallVec<[u8; 20]> {
        let time = self.due.wrapping_sub(previous.due).cast_unsigned();
        let log = self.position.0.wrapping_sub(previous.position.0).cast_signed();
        postcard::to_extend(&(time, log), SmallVec::new()).expect("numbers always encode")
    }
}

type Block = Arc<[u8]>;

/// Reads a block's timers.
#[derive(Clone)]
pub(super) struct BlockCursor<B> {
    block: B,
    at: usize,
    previous: Timer,
}

impl<B: AsRef<[u8]>> BlockCursor<B> {
    pub(super) fn new(block: B) -> Self {
        Self { block, at: 0, previous: Timer::default() }
    }

    /// Stops in front of the first timer that is not below `timer`.
    fn skip_to(&mut self, timer: Timer) {
        loop {
            let before = (self.at, self.previous);
            if self.next().is_none_or(|next| next >= timer) {
                return (self.at, self.previous) = before;
            }
        }
    }

    /// The remaining timers, encoded to follow `previous`.
    fn rest_after(&mut self, previous: Timer) -> (SmallVec<[u8; 20]>, &[u8]) {
        let first = self.next().map(|first| first.encode_after(previous));
        (first.unwrap_or_default(), &self.block.as_ref()[self.at..])
    }
}

impl<B: AsRef<[u8]>> Iterator for BlockCursor<B> {
    type Item = Timer;

    fn next(&mut self) -> Option<Timer> {
        let block = self.block.as_ref();
        let ((time, log), rest): ((u64, i64), _) =
            postcard::take_from_bytes(&block[self.at..]).ok()?;
        self.at = block.len() - rest.len();
        self.previous = Timer {
            due: self.previous.due.wrapping_add_unsigned(time),
            position: LogPosition(self.previous.position.0.wrapping_add_signed(log)),
        };
        Some(self.previous)
    }
}

#[derive(Default)]
pub(super) struct TimerSet {
    /// A key is not below its block's timers, and is below those of the topic's next block.
    blocks: BTreeMap<(TopicId, Timer), Block>,
    count: usize,
    /// Only of topics that have timers.
    counts: BTreeMap<TopicId, usize>,
    /// Where a changed block is put together.
    scratch: Vec<u8>,
}

fn keys_from(topic: TopicId, timer: Timer) -> RangeInclusive<(TopicId, Timer)> {
    (topic, timer)..=(topic, Timer::MAX)
}

impl TimerSet {
    pub(super) fn count(&self) -> usize {
        self.count
    }

    pub(super) fn count_in(&self, topic: TopicId) -> usize {
        self.counts.get(&topic).copied().unwrap_or(0)
    }

    /// The first timer of each topic that has one.
    pub(super) fn firsts(&self) -> impl Iterator<Item = (TopicId, Timer)> {
        self.counts.keys().filter_map(|&topic| Some((topic, self.from(topic, Timer::MIN).next()?)))
    }

    fn set_count(&mut self, topic: TopicId, count: usize) {
        let old = match count {
            0 => self.counts.remove(&topic),
            _ => self.counts.insert(topic, count),
        };
        self.count = self.count - old.unwrap_or(0) + count;
    }

    pub(super) fn last(&self, topic: TopicId) -> Option<Timer> {
        BlockCursor::new(self.blocks.range(keys_from(topic, Timer::MIN)).next_back()?.1).last()
    }

    fn block_for(&self, topic: TopicId, timer: Timer) -> Option<(Timer, Block)> {
        let (key, block) = self.blocks.range(keys_from(topic, timer)).next()?;
        Some((key.1, block.clone()))
    }

    fn join(&mut self, parts: &[&[u8]]) -> Block {
        self.scratch.clear();
        parts.iter().for_each(|part| self.scratch.extend_from_slice(part));
        self.scratch.as_slice().into()
    }

    /// A topic's timers in order, from `first` on.
    pub(super) fn from(&self, topic: TopicId, first: Timer) -> impl Iterator<Item = Timer> {
        let blocks = self.blocks.range(keys_from(topic, first));
        blocks.flat_map(|block| BlockCursor::new(block.1)).skip_while(move |&timer| timer < first)
    }

    /// The timers of every topic, from this one of this topic on.
    pub(super) fn all_from(
        &self,
        first: (TopicId, Timer),
    ) -> impl Iterator<Item = (TopicId, Timer)> {
        let timers = self.blocks.range(first..).flat_map(|(&(topic, _), block)| {
            BlockCursor::new(block).map(move |timer| (topic, timer))
        });
        timers.skip_while(move |&found| found < first)
    }

    pub(super) fn contains(&self, topic: TopicId, timer: Timer) -> bool {
        self.from(topic, timer).next() == Some(timer)
    }

    pub(super) fn insert(&mut self, topic: TopicId, timer: Timer) {
        let (key, old) = self.block_for(topic, timer).unwrap_or((Timer::MAX, Block::default()));
        let mut cursor = BlockCursor::new(&*old);
        cursor.skip_to(timer);
        if cursor.clone().next() == Some(timer) {
            return;
        }
        let (earlier, new) = (&old[..cursor.at], timer.encode_after(cursor.previous));
        let (next, later) = cursor.rest_after(timer);
        let block = self.join(&[earlier, &new, &next, later]);
        self.set_count(topic, self.count_in(topic) + 1);
        self.put(topic, key, block);
    }

    fn put(&mut self, topic: TopicId, key: Timer, mut block: Block) {
        if block.len() > LARGEST_BLOCK_BYTES {
            let mut cursor = BlockCursor::new(block.clone());
            while cursor.at < block.len() / 2 && cursor.next().is_some() {}
            self.blocks.insert((topic, cursor.previous), block[..cursor.at].into());
            let (first, later) = cursor.rest_after(Timer::default());
            block = self.join(&[&first, later]);
        }
        self.blocks.insert((topic, key), block);
    }

    /// Returns whether it was there.
    pub(super) fn remove(&mut self, topic: TopicId, timer: Timer) -> bool {
        let Some((key, old)) = self.block_for(topic, timer) else { return false };
        let mut cursor = BlockCursor::new(&*old);
        cursor.skip_to(timer);
        let (earlier, previous) = (&old[..cursor.at], cursor.previous);
        if cursor.next() != Some(timer) {
            return false;
        }
        let (next, later) = cursor.rest_after(previous);
        let block = self.join(&[earlier, &next, later]);
        self.set_count(topic, self.count_in(topic) - 1);
        if block.len() >= SMALLEST_BLOCK_BYTES {
            self.blocks.insert((topic, key), block);
            return true;
        }
        self.blocks.remove(&(topic, key));
        match (BlockCursor::new(&block).last(), self.block_for(topic, key)) {
            (None, _) => {}
            (Some(_), None) => self.put(topic, key, block),
            (Some(last), Some((key, successor))) => {
                let mut cursor = BlockCursor::new(successor);
                let (first, later) = cursor.rest_after(last);
                let merged = self.join(&[&block, &first, later]);
                self.put(topic, key, merged);
            }
        }
        true
    }

    pub(super) fn remove_topic(&mut self, topic: TopicId) {
        self.set_count(topic, 0);
        while let Some((key, _)) = self.block_for(topic, Timer::MIN) {
            self.blocks.remove(&(topic, key));
        }
    }

    /// In order. Later changes leave them as they are.
    pub(super) fn share_blocks(&self) -> Vec<(TopicId, Block)> {
        self.blocks.iter().map(|(key, block)| (key.0, block.clone())).collect()
    }

    /// Takes a block that follows all of its topic so far, and returns its first timer.
    pub(super) fn restore_block(&mut self, topic: TopicId, block: &[u8]) -> Option<Timer> {
        let mut cursor = BlockCursor::new(block);
        let first = cursor.clone().next()?;
        let is_sound = cursor.by_ref().is_sorted_by(|earlier, later| earlier < later)
            && cursor.at == block.len()
            && self.block_for(topic, first).is_none();
        is_sound.then(|| {
            self.set_count(topic, self.count_in(topic) + count_of(block));
            self.blocks.insert((topic, cursor.previous), block.into());
            first
        })
    }
}

/// Only a varint's last byte has its high bit clear. Far quicker than decoding them.
fn count_of(block: &[u8]) -> usize {
    block.iter().filter(|&&byte| byte < 0x80).count() / 2
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeSet;

    fn all(set: &TimerSet) -> Vec<(TopicId, Timer)> {
        let timers = |(topic, block)| BlockCursor::new(block).map(move |timer| (topic, timer));
        set.share_blocks().into_iter().flat_map(timers).collect()
    }

    fn restored(set: &TimerSet) -> TimerSet {
        let mut copy = TimerSet::default();
        for (topic, block) in set.share_blocks() {
            copy.restore_block(topic, &block).unwrap();
        }
        copy
    }

    #[test]
    fn it_behaves_as_a_sorted_set_while_it_grows_and_drains() {
        for (seed, spread) in [(1, 3), (2, 100_000), (3, i64::MAX)] {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut set, mut model) = (TimerSet::default(), BTreeSet::new());
            for step in 0..6_000 {
                let topic = TopicId(random.u32(1..3));
                let position = LogPosition(random.u64(..) >> random.u32(..64));
                let timer = Timer { due: random.i64(-spread..spread), position };
                let next = model.range(keys_from(topic, timer)).next().map(|&(_, next)| next);
                assert_eq!(set.from(topic, timer).next(), next);
                if random.u8(..10) < if step < 2_000 { 8 } else { 2 } {
                    set.insert(topic, timer);
                    model.insert((topic, timer));
                } else {
                    let timer = next.unwrap_or(timer);
                    assert_eq!(set.remove(topic, timer), model.remove(&(topic, timer)));
                }
                if step == 2_500 {
                    set.remove_topic(topic);
                    model.retain(|known| known.0 != topic);
                }
                if step % 500 == 0 {
                    set = restored(&set);
                    assert_eq!(all(&set), Vec::from_iter(model.iter().copied()));
                    let theirs = || model.range(keys_from(topic, Timer::MIN)).map(|it| it.1);
                    assert_eq!(set.count_in(topic), theirs().count());
                    assert_eq!(set.last(topic), theirs().next_back());
                }
                assert_eq!(set.count(), model.len());
            }
        }
    }

    #[test]
    fn timers_as_dense_as_ten_million_a_year_take_under_ten_bytes_each() {
        const COUNT: usize = 10_000;
        const BYTES_BESIDE_A_BLOCK: usize = 100;
        let (mut set, mut random) = (TimerSet::default(), fastrand::Rng::with_seed(4));
        for _ in 0..COUNT {
            let due = 1_800_000_000_000 + random.i64(..).rem_euclid(3_154 * COUNT as i64);
            set.insert(TopicId(1), Timer { due, position: LogPosition(random.u64(..12 << 30)) });
        }

        let bytes: usize =
            set.blocks.values().map(|block| block.len() + BYTES_BESIDE_A_BLOCK).sum();

        assert!(bytes < 10 * COUNT, "{bytes}");
    }

    #[test]
    fn a_block_that_is_cut_short_or_out_of_order_is_refused() {
        let timer = |due| Timer { due, position: LogPosition(4096) };
        let (mut set, block) = (TimerSet::default(), timer(500).encode_after(Timer::default()));
        let backwards = [&block[..], &timer(499).encode_after(timer(500))].concat();

        assert_eq!(set.restore_block(TopicId(1), &[&block[..], &[0x80]].concat()), None);
        assert_eq!(set.restore_block(TopicId(1), &backwards), None);
        assert_eq!(set.restore_block(TopicId(1), &block), Some(timer(500)));
        assert_eq!(set.restore_block(TopicId(1), &block), None);
    }
}
