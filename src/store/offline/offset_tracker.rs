//! Follows every queue's offsets through the log, to learn which ones the damage has taken.

use crate::model::{LogPosition, QueueOffset};
use crate::store::consume_queue::{LostEnds, QueueEnds, bounds::QueueBounds};
use crate::store::{Entry, EntryKind, QueueKey, decode_bounds, decode_trim};
use crate::wire::record::Stamp;
use std::collections::BTreeMap;
use std::ops::Range;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LostMessages {
    pub key: QueueKey,
    pub offsets: Range<QueueOffset>,
}

/// A queue that has lost its newest messages, all of them behind `after`.
pub(super) struct LostTail {
    pub after: LogPosition,
    pub key: QueueKey,
    pub end: QueueOffset,
}

#[derive(Default)]
struct TrackedQueue {
    /// Of the oldest message that was seen.
    first: Option<QueueOffset>,
    /// Retention has deleted the messages before this one, so they are not lost.
    trimmed: QueueOffset,
    end: QueueOffset,
    last_position: LogPosition,
    /// How far a checkpoint, an index or a damaged record shows the queue to have reached.
    reached: QueueOffset,
}

#[derive(Default)]
pub(super) struct OffsetTracker {
    queues: BTreeMap<QueueKey, TrackedQueue>,
    /// Where damage was last seen. A gap in a queue with no damage in it was reported by an earlier
    /// repair.
    last_damage: Option<LogPosition>,
    lost_messages: Vec<LostMessages>,
}

fn place_of(message: &Entry<'_>) -> (QueueKey, QueueOffset) {
    let key = QueueKey { topic: message.topic(), queue: message.queue() };
    (key, Stamp::of(message.payload()).queue_offset)
}

fn is_message(entry: &Entry<'_>) -> bool {
    entry.kind() == EntryKind::MESSAGE && entry.holds_record()
}

impl OffsetTracker {
    /// Takes the entries of the newest checkpoint.
    pub fn with_bounds(checkpoint: &[u8]) -> Self {
        let entries = Entry::all(checkpoint, LogPosition(0));
        let bounds = entries.filter_map(|found| decode_bounds(&found.1)).flatten();
        let queue = |(key, Range { start, end })| {
            (key, TrackedQueue { trimmed: start, reached: end, ..TrackedQueue::default() })
        };
        Self { queues: bounds.map(queue).collect(), ..Self::default() }
    }

    pub fn note_damage(&mut self, position: LogPosition) {
        self.last_damage = Some(position);
    }

    /// False for a message whose offset is taken: a torn write has left it behind the log's end.
    pub fn admits(&self, entry: &Entry<'_>) -> bool {
        let place = is_message(entry).then(|| place_of(entry));
        place.is_none_or(|(key, offset)| self.queues.get(&key).is_none_or(|it| it.end <= offset))
    }

    pub fn note_entry(&mut self, position: LogPosition, entry: &Entry<'_>) {
        if is_message(entry) {
            let (key, offset) = place_of(entry);
            let queue = self.queues.entry(key).or_default();
            if queue.end < offset && self.last_damage >= Some(queue.last_position) {
                self.lost_messages.push(LostMessages { key, offsets: queue.end..offset });
            }
            queue.first.get_or_insert(offset);
            (queue.end, queue.last_position) = (offset.plus(1), position);
        } else if entry.kind() == EntryKind::TRIM {
            for (queue, first) in decode_trim(entry.payload()).unwrap_or_default() {
                let queue =
                    self.queues.entry(QueueKey { topic: entry.topic(), queue }).or_default();
                queue.trimmed = queue.trimmed.max(first);
            }
        } else if entry.kind() == EntryKind::LOST {
            for (key, end) in LostEnds::of(entry).ends {
                let queue = self.queues.entry(key).or_default();
                (queue.end, queue.last_position) = (queue.end.max(end), position);
            }
        }
    }

    /// Notes an entry that fails its checksum. Its offset is trusted only if it is the next one of
    /// its queue.
    pub fn note_damaged_entry(&mut self, entry: &Entry<'_>) {
        let Some((key, offset)) = is_message(entry).then(|| place_of(entry)) else { return };
        let next = self.queues.get(&key).map(|queue| queue.end.max(queue.reached));
        if offset == next.unwrap_or_default() && key.queue.is_possible() {
            self.queues.entry(key).or_default().reached = offset.plus(1);
        }
    }

    /// Notes a damaged entry whose original bytes could be worked out.
    pub fn note_lost_entry(&mut self, entry: &Entry<'_>) {
        let place = is_message(entry).then(|| place_of(entry));
        self.note_index(Vec::from_iter(place.map(|(key, offset)| (key, offset.plus(1)))));
    }

    pub fn note_index(&mut self, ends: QueueEnds) {
        for (key, end) in ends {
            let queue = self.queues.entry(key).or_default();
            queue.reached = queue.reached.max(end);
        }
    }

    /// What each queue has left at the end of the log.
    pub fn bounds(&self) -> QueueBounds {
        let range = |queue: &TrackedQueue| {
            let end = queue.end.max(queue.reached).max(queue.trimmed);
            queue.first.unwrap_or(end).max(queue.trimmed)..end
        };
        let possible = self.queues.iter().filter(|found| found.0.queue.is_possible());
        possible.map(|(&key, queue)| (key, range(queue))).collect()
    }

    /// The tails come in the order of their positions.
    pub fn finish(mut self) -> (Vec<LostMessages>, Vec<LostTail>) {
        let mut tails = Vec::new();
        for LostMessages { key, offsets } in &mut self.lost_messages {
            offsets.start = offsets.start.max(self.queues[key].trimmed);
        }
        for (key, TrackedQueue { end, last_position: after, reached, trimmed, .. }) in self.queues {
            let end = end.max(trimmed);
            if end < reached && self.last_damage >= Some(after) {
                self.lost_messages.push(LostMessages { key, offsets: end..reached });
                tails.push(LostTail { after, key, end: reached });
            }
        }
        self.lost_messages.retain(|lost| !lost.offsets.is_empty());
        self.lost_messages
            .sort_by_key(|lost_messages| (lost_messages.key, lost_messages.offsets.start));
        tails.sort_by_key(|tail| tail.after);
        (self.lost_messages, tails)
    }
}
