//! Finds a topic's newest messages with a tag, by the tag hashes in its queues' slots. So a send
//! pays nothing for it, and there is no index to build.
//!
//! The scan goes back through the log part by part: first the slots in memory, then each segment's
//! file. It works in short steps, so that other reads and requests are served in between.

use super::consume_queue::Slot;
use super::consume_queue::file::QueueFile;
use super::consume_queue::memory::ConsumeQueues;
use super::table::partition_point;
use super::view::{IndexedSegment, LogView};
use super::{KeyQuery, QueueKey, Reader, StoreResult};
use crate::model::{LogPosition, QueueId, TopicId, UnixMillis, tag_hash};
use std::collections::BTreeSet;
use std::ops::RangeInclusive;

/// The work of one step, in slots. A step in memory runs on an executor.
const STEP_IN_MEMORY: usize = 8192;
const STEP_ON_DISK: usize = 1 << 18;
/// Finding a place in a queue counts as reading this many slots.
const SEEK_SLOTS: usize = 32;
const NO_LIMIT: LogPosition = LogPosition(u64::MAX);

#[derive(Clone, Debug)]
pub struct TagScan {
    topic: TopicId,
    hash: i32,
    stored: RangeInclusive<UnixMillis>,
    wanted: usize,
    /// Everything from this position on has been scanned. It is `None` once nothing is left.
    before: Option<LogPosition>,
    part: PartScan,
    /// Newest first. Their messages have the tag's hash, which other tags may share.
    pub candidates: Vec<LogPosition>,
    /// How many slots it has read.
    pub work: usize,
}

/// How far the scan of one part of the log has come.
#[derive(Clone, Debug)]
struct PartScan {
    /// `None` for the slots in memory.
    segment: Option<IndexedSegment>,
    queue: u32,
    /// That queue has been scanned from here on.
    queue_before: LogPosition,
    /// The newest matches, at most as many as are wanted.
    matches: BTreeSet<LogPosition>,
}

impl PartScan {
    fn new(segment: Option<IndexedSegment>) -> Self {
        Self { segment, queue: 0, queue_before: NO_LIMIT, matches: BTreeSet::new() }
    }

    fn next_queue(&mut self) {
        (self.queue, self.queue_before) = (self.queue + 1, NO_LIMIT);
    }
}

impl TagScan {
    /// The query's key is the tag. Only messages at positions below `before` count.
    pub fn new(query: &KeyQuery, before: Option<LogPosition>) -> Self {
        Self {
            topic: query.topic,
            hash: tag_hash(&query.key),
            stored: query.stored.clone(),
            wanted: query.max_messages.max(1),
            before: before.or(Some(NO_LIMIT)),
            part: PartScan::new(None),
            candidates: Vec::new(),
            work: 0,
        }
    }

    pub fn is_done(&self) -> bool {
        self.before.is_none()
    }

    /// A store time that no message which is yet to be scanned exceeds.
    pub fn reached(&self) -> UnixMillis {
        let end = *self.stored.end();
        self.part.segment.map_or(end, |indexed| indexed.sealed_at.min(end))
    }

    pub(super) fn is_in_memory(&self, view: &LogView) -> bool {
        self.before > Some(view.indexed_until())
    }

    fn queue(&self) -> QueueKey {
        QueueKey { topic: self.topic, queue: QueueId(self.part.queue) }
    }

    /// True for a queue's oldest slots, up to the one that is to be read next.
    fn is_unread(&self, slot: &Slot) -> bool {
        Some(slot.position) < self.before
            && slot.position < self.part.queue_before
            && slot.store_time <= *self.stored.end()
    }

    /// Reads the next older slot of the queue. Returns whether those before it can still matter.
    fn read(&mut self, slot: &Slot) -> bool {
        let PartScan { queue_before, matches, .. } = &mut self.part;
        (*queue_before, self.work) = (slot.position, self.work + 1);
        let is_too_old = matches.len() == self.wanted && matches.first() > Some(&slot.position);
        if is_too_old || slot.store_time < *self.stored.start() {
            return false;
        }
        if slot.tag_hash == self.hash && slot.size > 0 {
            matches.insert(slot.position);
            if matches.len() > self.wanted {
                matches.pop_first();
            }
        }
        true
    }

    /// Every queue has been read back to `start`, or to where it had enough matches.
    fn end_part(&mut self, start: LogPosition) {
        let matches = self.part.matches.split_off(&start);
        let is_full = matches.len() == self.wanted;
        self.before = matches.first().copied().filter(|_| is_full).or(Some(start));
        self.candidates.extend(matches.into_iter().rev());
        self.part = PartScan::new(self.part.segment);
    }

    pub(super) fn step_in_memory(mut self, queues: &ConsumeQueues, view: &LogView) -> Self {
        let (start, step_end) = (view.indexed_until(), self.work + STEP_IN_MEMORY);
        while self.work < step_end {
            let Some(queue) = queues.get(self.queue()) else {
                self.end_part(start);
                break;
            };
            let unread = queue.slots.partition_point(|slot| self.is_unread(slot));
            let count = unread.min(step_end - self.work);
            let mut slots = queue.slots.range(unread - count..unread).rev();
            if !slots.all(|slot| slot.position >= start && self.read(slot)) || count == unread {
                self.part.next_queue();
            }
            self.work += SEEK_SLOTS;
        }
        self
    }

    /// The newest segment that is left to scan.
    fn next_segment(&self, view: &LogView) -> Option<IndexedSegment> {
        let unread = view.indexed.partition_point(|it| Some(it.segment.base) < self.before);
        let in_time = view.indexed.partition_point(|it| it.sealed_at <= *self.stored.end()) + 1;
        let newest = view.indexed[..unread.min(in_time)].last().copied();
        newest.filter(|newest| newest.sealed_at >= *self.stored.start())
    }

    pub(super) fn step_on_disk(mut self, reader: &mut Reader, view: &LogView) -> StoreResult<Self> {
        let Some(indexed) = self.next_segment(view) else {
            return Ok(Self { before: None, ..self });
        };
        // The slots in memory may have been written to a file since the last step.
        if self.part.segment.map(|it| it.segment.base) != Some(indexed.segment.base) {
            self.part = PartScan::new(Some(indexed));
        }
        reader.with_indexes(view, |reader| {
            let mut file = reader.queue_file(&indexed.segment)?;
            self.clone().step_in_file(&mut file, indexed.segment.base)
        })
    }

    fn step_in_file(mut self, file: &mut QueueFile<'_>, start: LogPosition) -> StoreResult<Self> {
        let step_end = self.work + STEP_ON_DISK;
        while self.work < step_end {
            let Some(run) = file.run_from(self.queue())?.filter(|run| run.key.topic == self.topic)
            else {
                self.end_part(start);
                break;
            };
            self.part.queue = run.key.queue.0;
            let is_unread = |index| Ok(self.is_unread(&file.slot(&run, index)?));
            let mut unread = partition_point(run.count as usize, is_unread)?;
            while unread > 0 && self.work < step_end {
                unread = if self.read(&file.slot(&run, unread - 1)?) { unread - 1 } else { 0 };
            }
            if unread == 0 {
                self.part.next_queue();
            }
            self.work += SEEK_SLOTS;
        }
        Ok(self)
    }
}
