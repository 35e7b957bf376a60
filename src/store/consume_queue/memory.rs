//! The recent part of a shard's ConsumeQueues.

use super::bounds::QueueBounds;
use super::{Place, QueueKey, Slot};
use crate::model::{LogPosition, QueueId, QueueOffset, TopicId, UnixMillis};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;
use std::ops::Range;

#[derive(Debug, Default)]
pub struct ConsumeQueue {
    /// The messages before this one are deleted.
    pub min: QueueOffset,
    /// One past the last message.
    pub end: QueueOffset,
    /// The newest slots, up to `end`.
    pub slots: VecDeque<Slot>,
}

impl ConsumeQueue {
    pub fn first_in_memory(&self) -> QueueOffset {
        QueueOffset(self.end.0 - self.slots.len() as u64)
    }

    /// Leaves out this many of the slots in memory.
    #[inline]
    pub fn slots_from(&self, skipped: usize) -> impl Iterator<Item = (QueueOffset, Slot)> {
        let first = self.first_in_memory().plus(skipped);
        self.slots.range(skipped..).enumerate().map(move |(at, slot)| (first.plus(at), *slot))
    }

    /// Marks the offsets before `end` that have no message as lost.
    #[cold]
    fn skip_to(&mut self, end: QueueOffset, position: LogPosition, store_time: UnixMillis) {
        let lost = Slot { position, size: 0, tag_hash: 0, store_time };
        self.slots.extend((self.end.0..end.0).map(|_| lost));
        self.end = self.end.max(end);
    }

    fn forget_before(&mut self, position: LogPosition) {
        let old = self.slots.partition_point(|slot| slot.position < position);
        self.slots.drain(..old);
        if self.slots.capacity() > 4 * self.slots.len() {
            self.slots.shrink_to(2 * self.slots.len());
        }
    }
}

/// Messages of one queue that lie in one file, and whose offsets have no gap.
#[derive(Clone, Copy, Debug)]
pub struct Run {
    pub key: QueueKey,
    pub first: QueueOffset,
    /// Where its slots start in the table of slots.
    pub start: u32,
    pub count: u32,
    /// Of its entries.
    pub bytes: u32,
}

impl Run {
    pub fn end(&self) -> QueueOffset {
        self.first.plus(self.count as usize)
    }

    pub fn slots(&self) -> Range<usize> {
        self.start as usize..self.start as usize + self.count as usize
    }

    /// Its offsets within the range, each with the index of its slot.
    pub fn between(self, range: Range<QueueOffset>) -> impl Iterator<Item = (QueueOffset, usize)> {
        let offsets = range.start.max(self.first).0..range.end.min(self.end()).0;
        offsets.map(move |at| (QueueOffset(at), self.start as usize + (at - self.first.0) as usize))
    }
}

/// One shard's share of a file's index.
#[derive(Debug, Default)]
pub struct SealedQueues {
    pub runs: Vec<Run>,
    pub slots: Vec<Slot>,
    pub places: Vec<Place>,
}

impl SealedQueues {
    /// Takes the slots sorted by queue and offset.
    pub fn push(&mut self, key: QueueKey, offset: QueueOffset, slot: Slot) {
        match self.runs.last_mut() {
            Some(run) if run.key == key && run.end() == offset => {
                (run.count, run.bytes) = (run.count + 1, run.bytes + slot.size);
            }
            _ => {
                let start = self.slots.len() as u32;
                self.runs.push(Run { key, first: offset, start, count: 1, bytes: slot.size });
            }
        }
        self.slots.push(slot);
    }
}

#[derive(Debug, Default)]
pub struct ConsumeQueues {
    topics: FxHashMap<TopicId, Vec<ConsumeQueue>>,
    /// The queues that have slots in memory, so that a seal costs nothing for the idle ones.
    active: Vec<QueueKey>,
}

impl ConsumeQueues {
    pub fn get(&self, key: QueueKey) -> Option<&ConsumeQueue> {
        self.of_topic(key.topic).get(key.queue.0 as usize)
    }

    /// By queue id. It may leave out queues that have never held a message.
    pub fn of_topic(&self, topic: TopicId) -> &[ConsumeQueue] {
        self.topics.get(&topic).map_or(&[], Vec::as_slice)
    }

    /// `will_grow` says that the caller is about to add slots.
    fn get_or_add(&mut self, key: QueueKey, will_grow: bool) -> &mut ConsumeQueue {
        let (queues, index) = (self.topics.entry(key.topic).or_default(), key.queue.0 as usize);
        if index >= queues.len() {
            queues.resize_with(index + 1, ConsumeQueue::default);
        }
        if will_grow && queues[index].slots.is_empty() {
            self.active.push(key);
        }
        &mut queues[index]
    }

    pub fn push(&mut self, key: QueueKey, offset: QueueOffset, slot: Slot) {
        let queue = self.get_or_add(key, true);
        if offset != queue.end {
            // Only an end that a repair has estimated can be too high, and the log knows better.
            debug_assert!(offset > queue.end || queue.slots.is_empty(), "an offset is given once");
            queue.min = queue.min.min(offset);
            queue.skip_to(offset, slot.position, slot.store_time);
        }
        queue.slots.push_back(slot);
        queue.end = offset.plus(1);
    }

    pub fn skip_to(&mut self, key: QueueKey, end: QueueOffset, at: LogPosition, time: UnixMillis) {
        self.get_or_add(key, true).skip_to(end, at, time);
    }

    /// Only for a queue that holds no slots yet.
    pub fn restore(&mut self, key: QueueKey, range: Range<QueueOffset>) {
        let queue = self.get_or_add(key, false);
        (queue.min, queue.end) = (queue.min.max(range.start), queue.end.max(range.end));
    }

    pub fn raise_min(&mut self, key: QueueKey, min: QueueOffset) {
        let queues = self.topics.get_mut(&key.topic);
        if let Some(queue) = queues.and_then(|queues| queues.get_mut(key.queue.0 as usize)) {
            // A repair may have taken the queue's newest messages.
            queue.min = queue.min.max(min.min(queue.end));
        }
    }

    pub fn remove_topic(&mut self, topic: TopicId) {
        self.topics.remove(&topic);
    }

    /// Of the queues that have ever held a message, sorted.
    pub fn bounds(&self) -> QueueBounds {
        let mut topics: Vec<_> = self.topics.iter().collect();
        topics.sort_unstable_by_key(|topic| *topic.0);
        let all = topics.into_iter().flat_map(|(&topic, queues)| {
            let numbered = (0..).map(QueueId).zip(queues);
            numbered.map(move |(queue, it)| (QueueKey { topic, queue }, it.min..it.end))
        });
        all.filter(|bounds| bounds.1.end.0 > 0).collect()
    }

    pub fn forget_before(&mut self, position: LogPosition) {
        self.active.retain(|key| {
            let queues = self.topics.get_mut(&key.topic);
            queues.and_then(|queues| queues.get_mut(key.queue.0 as usize)).is_some_and(|queue| {
                queue.forget_before(position);
                !queue.slots.is_empty()
            })
        });
    }

    /// Copies out the slots from `base` on.
    pub fn seal(&mut self, base: LogPosition) -> SealedQueues {
        let mut sealed = SealedQueues::default();
        self.active.sort_unstable();
        self.active.dedup();
        for (&key, queue) in self.active.iter().filter_map(|key| Some((key, self.get(*key)?))) {
            let earlier = queue.slots.partition_point(|slot| slot.position < base);
            for (offset, slot) in queue.slots_from(earlier).filter(|found| found.1.size > 0) {
                sealed.push(key, offset, slot);
            }
        }
        sealed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_queue_never_starts_beyond_its_end() {
        let key = QueueKey { topic: TopicId(1), queue: QueueId(0) };
        let mut queues = ConsumeQueues::default();
        queues.restore(key, QueueOffset(0)..QueueOffset(3));

        queues.raise_min(key, QueueOffset(9));

        assert_eq!(queues.get(key).unwrap().min, QueueOffset(3));
    }
}
