//! The recent part of a shard's ConsumeQueues.

use super::{QueueEnds, QueueKey, Slot};
use crate::model::{LogPosition, QueueId, QueueOffset, TopicId, UnixMillis};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

#[derive(Debug, Default)]
pub struct ConsumeQueue {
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
        if self.slots.capacity() > 4 * self.slots.len().max(1) {
            self.slots.shrink_to(2 * self.slots.len());
        }
    }
}

/// The part of one queue that lies in one segment.
#[derive(Clone, Copy, Debug)]
pub struct Run {
    pub key: QueueKey,
    pub first: QueueOffset,
    /// Where its slots start in the table of slots.
    pub start: u32,
    pub count: u32,
}

impl Run {
    pub fn end(&self) -> QueueOffset {
        self.first.plus(self.count as usize)
    }
}

/// One shard's share of a segment's index. It lists even the queues that gained nothing, so that
/// a binary search over segments finds an offset with no table in memory.
#[derive(Debug, Default)]
pub struct SealedQueues {
    pub runs: Vec<Run>,
    pub slots: Vec<Slot>,
}

impl SealedQueues {
    pub fn ends(&self) -> QueueEnds {
        self.runs.iter().map(|run| (run.key, run.end())).collect()
    }
}

#[derive(Debug, Default)]
pub struct ConsumeQueues {
    topics: FxHashMap<TopicId, Vec<ConsumeQueue>>,
}

impl ConsumeQueues {
    pub fn get(&self, key: QueueKey) -> Option<&ConsumeQueue> {
        self.topics.get(&key.topic)?.get(key.queue.0 as usize)
    }

    fn get_or_add(&mut self, key: QueueKey) -> &mut ConsumeQueue {
        let (queues, index) = (self.topics.entry(key.topic).or_default(), key.queue.0 as usize);
        if index >= queues.len() {
            queues.resize_with(index + 1, ConsumeQueue::default);
        }
        &mut queues[index]
    }

    pub fn push(&mut self, key: QueueKey, offset: QueueOffset, slot: Slot) {
        let queue = self.get_or_add(key);
        if offset != queue.end {
            // Only an end that came from an index file can be too high, and the log knows better.
            debug_assert!(offset > queue.end || queue.slots.is_empty(), "an offset is given once");
            queue.min = queue.min.min(offset);
            queue.skip_to(offset, slot.position, slot.store_time);
        }
        queue.slots.push_back(slot);
        queue.end = offset.plus(1);
    }

    pub fn skip_to(&mut self, key: QueueKey, end: QueueOffset, at: LogPosition, time: UnixMillis) {
        self.get_or_add(key).skip_to(end, at, time);
    }

    /// Only for a queue that holds no slots yet.
    pub fn restore_end(&mut self, key: QueueKey, end: QueueOffset) {
        self.get_or_add(key).end = end;
    }

    pub fn raise_min(&mut self, key: QueueKey, min: QueueOffset) {
        let queues = self.topics.get_mut(&key.topic);
        if let Some(queue) = queues.and_then(|queues| queues.get_mut(key.queue.0 as usize)) {
            // The end came from an index file, which may be wrong under a sound checksum.
            queue.min = queue.min.max(min.min(queue.end));
        }
    }

    pub fn remove_topic(&mut self, topic: TopicId) {
        self.topics.remove(&topic);
    }

    pub fn ends(&self, topic: TopicId) -> Vec<QueueOffset> {
        self.topics.get(&topic).into_iter().flatten().map(|queue| queue.end).collect()
    }

    /// Copies out the slots from `base` on, and forgets those before `keep_from`.
    pub fn seal(&mut self, base: LogPosition, keep_from: LogPosition) -> SealedQueues {
        let mut sealed = SealedQueues::default();
        let mut topics: Vec<_> = self.topics.iter_mut().collect();
        topics.sort_unstable_by_key(|topic| *topic.0);
        for (&topic, queues) in topics {
            for (number, queue) in
                queues.iter_mut().enumerate().filter(|(_, queue)| queue.end.0 > 0)
            {
                queue.forget_before(keep_from);
                let earlier = queue.slots.partition_point(|slot| slot.position < base);
                sealed.runs.push(Run {
                    key: QueueKey { topic, queue: QueueId(number as u32) },
                    first: queue.first_in_memory().plus(earlier),
                    start: sealed.slots.len() as u32,
                    count: (queue.slots.len() - earlier) as u32,
                });
                sealed.slots.extend(queue.slots.range(earlier..));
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
        queues.restore_end(key, QueueOffset(3));

        queues.raise_min(key, QueueOffset(9));

        assert_eq!(queues.get(key).unwrap().min, QueueOffset(3));
    }
}
