//! Finds a topic's newest messages with a tag, by the tag hashes in its queues' slots. So a send
//! pays nothing for it, and there is no index to build.
//!
//! The scan goes back through the log part by part: first the slots in memory, then each sealed
//! file's index. It works in short steps, so that other reads and requests are served in between.

use super::consume_queue::Slot;
use super::consume_queue::file::QueueFile;
use super::consume_queue::memory::ConsumeQueues;
use super::table::partition_point;
use super::view::{LogView, TimedFile};
use super::{KeyQuery, QueueKey, Reader, StoreClock, StoreResult};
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
    file: Option<TimedFile>,
    queue: u32,
    /// That queue has been scanned from here on.
    queue_before: LogPosition,
    /// The newest matches, at most as many as are wanted.
    matches: BTreeSet<LogPosition>,
}

impl PartScan {
    fn new(file: Option<TimedFile>) -> Self {
        Self { file, queue: 0, queue_before: NO_LIMIT, matches: BTreeSet::new() }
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
        self.part.file.map_or(end, |file| file.latest.min(end))
    }

    fn time_of(&self, slot: &Slot) -> UnixMillis {
        self.part.file.map_or(slot.store_time, |file| file.latest.min(slot.store_time))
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
            && self.time_of(slot) <= *self.stored.end()
    }

    /// Reads the next older slot of the queue. Returns whether those before it can still matter.
    fn read(&mut self, slot: &Slot) -> bool {
        let time = self.time_of(slot);
        let PartScan { queue_before, matches, .. } = &mut self.part;
        (*queue_before, self.work) = (slot.position, self.work + 1);
        let is_too_old = matches.len() == self.wanted && matches.first() > Some(&slot.position);
        if is_too_old || time < *self.stored.start() {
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
        self.part = PartScan::new(self.part.file);
    }

    pub(super) fn step_in_memory(mut self, queues: &ConsumeQueues, view: &LogView) -> Self {
        let (start, step_end) = (view.indexed_until(), self.work + STEP_IN_MEMORY);
        while self.work < step_end {
            let Some(queue) = queues.get(self.queue()) else {
                self.end_part(start);
                break;
            };
            // Store time may step back between two files, so that of indexed slots is not asked.
            let unread =
                queue.slots.partition_point(|it| it.position < start || self.is_unread(it));
            let count = unread.min(step_end - self.work);
            let mut slots = queue.slots.range(unread - count..unread).rev();
            if !slots.all(|slot| slot.position >= start && self.read(slot)) || count == unread {
                self.part.next_queue();
            }
            self.work += SEEK_SLOTS;
        }
        self
    }

    pub(super) fn step_on_disk(
        mut self,
        reader: &mut Reader,
        view: &LogView,
        clock: &StoreClock,
    ) -> StoreResult<Self> {
        let is_left =
            |it: &TimedFile| Some(it.file.id.base) < self.before && it.overlaps(&self.stored);
        let Some(timed) = view.timed_files(clock).into_iter().rfind(is_left) else {
            return Ok(Self { before: None, ..self });
        };
        // Since the last step, the slots in memory may have gone to a file, or a file to another.
        let id = timed.file.id;
        if self.part.file.map(|it| it.file.id) != Some(id) {
            self.part = PartScan::new(Some(timed));
        }
        reader.with_queue_file(view, id, |file| self.clone().step_in_file(file, id.base))
    }

    fn step_in_file(mut self, file: &mut QueueFile<'_>, start: LogPosition) -> StoreResult<Self> {
        let step_end = self.work + STEP_ON_DISK;
        while self.work < step_end {
            let Some((key, slots)) =
                file.queue_from(self.queue())?.filter(|it| it.0.topic == self.topic)
            else {
                self.end_part(start);
                break;
            };
            self.part.queue = key.queue.0;
            let is_unread = |index| Ok(self.is_unread(&file.slot(slots.start + index)?));
            let mut unread = partition_point(slots.len(), is_unread)?;
            while unread > 0 && self.work < step_end {
                unread =
                    if self.read(&file.slot(slots.start + unread - 1)?) { unread - 1 } else { 0 };
            }
            if unread == 0 {
                self.part.next_queue();
            }
            self.work += SEEK_SLOTS;
        }
        Ok(self)
    }
}
