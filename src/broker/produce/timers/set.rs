//! Every waiting timer of a shard, sorted, at about 8 bytes each.
//!
//! They lie in small immutable blocks. A checkpoint shares the blocks, and writes them as they are.

use super::block::{BlockCursor, Row, Timer};
use crate::broker::usage::{Holder, Holdings};
use crate::model::{TopicId, UserId};
use imbl::OrdMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

/// A change copies one block.
const LARGEST_BLOCK_BYTES: usize = 1024;
/// A smaller one would cost more in the map than in itself.
const SMALLEST_BLOCK_BYTES: usize = 64;

type Block = Arc<[u8]>;
/// A key is not below its block's timers, and is below those of the topic's next block.
pub(super) type Blocks = OrdMap<(TopicId, Timer), Block>;

#[derive(Default)]
pub(super) struct TimerSet {
    blocks: Blocks,
    holdings: Holdings,
    /// Where a changed block is put together.
    scratch: Vec<u8>,
}

fn holder(topic: TopicId, user: UserId) -> Holder {
    Holder { topic, user, group: 0 }
}

fn keys_from(topic: TopicId, timer: Timer) -> RangeInclusive<(TopicId, Timer)> {
    (topic, timer)..=(topic, Timer::MAX)
}

impl TimerSet {
    pub(super) fn holdings(&self) -> &Holdings {
        &self.holdings
    }

    /// The first timer of each topic that has one.
    pub(super) fn firsts(&self) -> impl Iterator<Item = (TopicId, Timer)> {
        self.holdings
            .topics()
            .filter_map(|topic| Some((topic, self.from(topic, Timer::MIN).next()?)))
    }

    pub(super) fn last(&self, topic: TopicId) -> Option<Timer> {
        BlockCursor::new(self.blocks.range(keys_from(topic, Timer::MIN)).next_back()?.1).last()
    }

    fn block_for(&self, topic: TopicId, timer: Timer) -> Option<(Timer, Block)> {
        let (key, block) = self.blocks.get_next(&(topic, timer)).filter(|it| it.0.0 == topic)?;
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

    pub(super) fn insert(&mut self, topic: TopicId, timer: Timer, user: UserId) {
        let (key, old) = self.block_for(topic, timer).unwrap_or((Timer::MAX, Block::default()));
        let mut cursor = BlockCursor::new(&*old);
        cursor.skip_to(timer);
        if cursor.clone().next() == Some(timer) {
            return;
        }
        let row = Row { timer, user };
        let (earlier, new) = (&old[..cursor.at], row.encode_after(cursor.previous));
        let (next, later) = cursor.rest_after(row);
        let block = self.join(&[earlier, &new, &next, later]);
        self.holdings.add(holder(topic, user), 1);
        self.put(topic, key, block);
    }

    fn put(&mut self, topic: TopicId, key: Timer, mut block: Block) {
        if block.len() > LARGEST_BLOCK_BYTES {
            let mut cursor = BlockCursor::new(block.clone());
            while cursor.at < block.len() / 2 && cursor.next().is_some() {}
            self.blocks.insert((topic, cursor.previous.timer), block[..cursor.at].into());
            let (first, later) = cursor.rest_after(Row::default());
            block = self.join(&[&first, later]);
        }
        self.blocks.insert((topic, key), block);
    }

    /// Returns its user, if it was there.
    pub(super) fn remove(&mut self, topic: TopicId, timer: Timer) -> Option<UserId> {
        let (key, old) = self.block_for(topic, timer)?;
        let mut cursor = BlockCursor::new(&*old);
        cursor.skip_to(timer);
        let (earlier, previous) = (&old[..cursor.at], cursor.previous);
        if cursor.next() != Some(timer) {
            return None;
        }
        let user = cursor.previous.user;
        let (next, later) = cursor.rest_after(previous);
        let block = self.join(&[earlier, &next, later]);
        self.holdings.remove(holder(topic, user), 1);
        if block.len() >= SMALLEST_BLOCK_BYTES {
            self.blocks.insert((topic, key), block);
            return Some(user);
        }
        self.blocks.remove(&(topic, key));
        let mut cursor = BlockCursor::new(&*block);
        let last = cursor.by_ref().last().map(|_| cursor.previous);
        match (last, self.block_for(topic, key)) {
            (None, _) => {}
            (Some(_), None) => self.put(topic, key, block),
            (Some(last), Some((key, successor))) => {
                let mut cursor = BlockCursor::new(successor);
                let (first, later) = cursor.rest_after(last);
                let merged = self.join(&[&block, &first, later]);
                self.put(topic, key, merged);
            }
        }
        Some(user)
    }

    /// Returns the users whose timers they were.
    pub(super) fn remove_topic(&mut self, topic: TopicId) -> Vec<UserId> {
        while let Some((key, _)) = self.block_for(topic, Timer::MIN) {
            self.blocks.remove(&(topic, key));
        }
        self.holdings.remove_topic(topic)
    }

    /// Later changes leave them as they are.
    pub(super) fn share_blocks(&self) -> Blocks {
        self.blocks.clone()
    }

    /// Takes a block that follows all of its topic so far, and returns its first timer.
    pub(super) fn restore_block(&mut self, topic: TopicId, block: &[u8]) -> Option<Timer> {
        let mut cursor = BlockCursor::new(block);
        let rows: Vec<_> = std::iter::from_fn(|| cursor.next().map(|_| cursor.previous)).collect();
        let first = rows.first()?.timer;
        let is_sound = rows.is_sorted_by(|earlier, later| earlier.timer < later.timer)
            && cursor.at == block.len()
            && self.block_for(topic, first).is_none();
        is_sound.then(|| {
            for run in rows.chunk_by(|one, next| one.user == next.user) {
                self.holdings.add(holder(topic, run[0].user), run.len());
            }
            self.blocks.insert((topic, cursor.previous.timer), block.into());
            first
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::LogPosition;
    use std::collections::BTreeSet;

    fn user_of(timer: Timer) -> UserId {
        UserId([0, 0, 7, u32::MAX][timer.position.0 as usize % 4])
    }

    fn all(set: &TimerSet) -> Vec<(TopicId, Timer)> {
        let timers = |((topic, _), block)| BlockCursor::new(block).map(move |timer| (topic, timer));
        set.share_blocks().into_iter().flat_map(timers).collect()
    }

    fn restored(set: &TimerSet) -> TimerSet {
        let mut copy = TimerSet::default();
        for ((topic, _), block) in set.share_blocks() {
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
                let position = LogPosition((random.u64(..) >> random.u32(..64)).max(1));
                let timer = Timer { due: random.i64(-spread..spread), position };
                let next = model.range(keys_from(topic, timer)).next().map(|&(_, next)| next);
                assert_eq!(set.from(topic, timer).next(), next);
                if random.u8(..10) < if step < 2_000 { 8 } else { 2 } {
                    set.insert(topic, timer, user_of(timer));
                    model.insert((topic, timer));
                } else {
                    let timer = next.unwrap_or(timer);
                    let user = model.remove(&(topic, timer)).then(|| user_of(timer));
                    assert_eq!(set.remove(topic, timer), user);
                }
                if step == 2_500 {
                    set.remove_topic(topic);
                    model.retain(|known| known.0 != topic);
                }
                if step % 500 == 0 {
                    set = restored(&set);
                    assert_eq!(all(&set), Vec::from_iter(model.iter().copied()));
                    let theirs = || model.range(keys_from(topic, Timer::MIN)).map(|it| it.1);
                    assert_eq!(set.holdings.of_topic(topic), theirs().count());
                    let of_user = model.iter().filter(|it| user_of(it.1) == UserId(7));
                    assert_eq!(set.holdings.of_user(UserId(7)), of_user.count());
                    assert_eq!(set.last(topic), theirs().next_back());
                }
                assert_eq!(set.holdings.total(), model.len());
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
            let position = LogPosition(random.u64(..12 << 30));
            set.insert(TopicId(1), Timer { due, position }, UserId(u32::MAX));
        }

        let bytes: usize =
            set.blocks.values().map(|block| block.len() + BYTES_BESIDE_A_BLOCK).sum();

        assert!(bytes < 10 * COUNT, "{bytes}");
    }

    #[test]
    fn a_block_that_is_cut_short_or_out_of_order_is_refused() {
        let timer = |due| Timer { due, position: LogPosition(4096) };
        let row = |due| Row { timer: timer(due), user: UserId::NONE };
        let (mut set, block) = (TimerSet::default(), row(500).encode_after(Row::default()));
        let backwards = [&block[..], &row(499).encode_after(row(500))].concat();

        assert_eq!(set.restore_block(TopicId(1), &[&block[..], &[0x80]].concat()), None);
        assert_eq!(set.restore_block(TopicId(1), &backwards), None);
        assert_eq!(set.restore_block(TopicId(1), &block), Some(timer(500)));
        assert_eq!(set.restore_block(TopicId(1), &block), None);
    }
}
