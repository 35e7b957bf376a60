//! A shard's part of the store: the recent indexes of its topics, and the tail cache.

use super::commit_log::entry::ENVELOPE_BYTES;
use super::consume_queue::memory::ConsumeQueues;
use super::consume_queue::{LostEnds, QueueEnds, Slot};
use super::key_index::memory::RecentKeys;
use super::tail::Tail;
use super::view::LogView;
use super::{
    Chunk, Entry, EntryKind, Found, KeyQuery, QueueKey, QueueRead, Reader, SealPart, Sealed,
    Snapshot, StoreResult, TagScan, TimeBound,
};
use crate::metrics::counters::LONGEST_DISK_READ;
use crate::model::{LogPosition, QueueOffset, TopicId, UnixMillis};
use crate::wire::properties::Indexed;
use bytes::Bytes;
use std::ops::Range;
use std::sync::Arc;

type DiskRead<T> = Box<dyn FnOnce(&mut Reader) -> StoreResult<T> + Send>;

/// An answer, or the work for a helper thread that will give it.
pub enum Plan<T> {
    Ready(T),
    OnDisk(DiskRead<T>),
}

/// Tells every shard that the segment manager has changed the view.
#[derive(Clone, Debug)]
pub struct ViewUpdate {
    pub(super) view: Arc<LogView>,
    /// Set when retention has moved the start of the log.
    pub(super) min_offsets: Option<Arc<QueueEnds>>,
    /// The setting that has just moved it.
    pub deleted_by: Option<&'static str>,
    /// The shard answers with `ManagerInput::LivePositions`, for the positions below this one.
    pub wants_live_below: Option<LogPosition>,
}

impl ViewUpdate {
    /// Whether retention has deleted messages.
    pub fn moves_start(&self) -> bool {
        self.min_offsets.is_some()
    }

    /// Each queue's new minimum; none unless the start has moved.
    pub fn min_offsets(&self) -> &[(QueueKey, QueueOffset)] {
        self.min_offsets.as_deref().map_or(&[], Vec::as_slice)
    }

    pub(super) fn of(view: LogView) -> Self {
        Self { view: Arc::new(view), min_offsets: None, deleted_by: None, wants_live_below: None }
    }
}

#[derive(Debug, Default)]
pub struct ShardStore {
    queues: ConsumeQueues,
    keys: RecentKeys,
    tail: Tail,
    tail_bytes: u64,
    view: Arc<LogView>,
    applied: LogPosition,
    /// What follows the last frame in the sealed segments that have no index files yet.
    unused: Vec<Range<LogPosition>>,
}

impl ShardStore {
    pub fn new(tail_bytes: u64) -> Self {
        Self { tail_bytes, ..Self::default() }
    }

    /// Prepares to index the log from the segment at `base`, given the queues' ends there.
    pub fn start_at(
        &mut self,
        base: LogPosition,
        ends: impl Iterator<Item = (QueueKey, QueueOffset)>,
    ) {
        self.keys = RecentKeys::starting_at(base);
        self.applied = base;
        ends.for_each(|(key, end)| self.queues.restore_end(key, end));
    }

    /// Indexes an entry that holds a record. Returns the queue that grew, if one did.
    pub fn index(&mut self, position: LogPosition, entry: &Entry<'_>) -> Option<QueueKey> {
        let record = entry.record()?;
        Indexed::of(record.properties).all_keys().for_each(|key| self.keys.push(key, position));
        (entry.kind() == EntryKind::MESSAGE).then(|| {
            let key = QueueKey { topic: entry.topic(), queue: record.queue };
            let (size, tag_hash) = (entry.size() as u32, entry.tag_hash());
            let slot = Slot { position, size, tag_hash, store_time: record.stamp.store_time };
            self.queues.push(key, record.stamp.queue_offset, slot);
            key
        })
    }

    /// Does nothing unless the entry is of the kind `LOST`.
    pub fn skip_lost(
        &mut self,
        at: LogPosition,
        entry: &Entry<'_>,
        is_ours: impl Fn(TopicId) -> bool,
    ) {
        if entry.kind() == EntryKind::LOST {
            let LostEnds { time, ends } = LostEnds::of(entry);
            for (key, end) in ends.into_iter().filter(|end| is_ours(end.0.topic)) {
                self.queues.skip_to(key, end, at, time);
            }
        }
    }

    pub fn cache(&mut self, chunk: Chunk) {
        self.tail.push(chunk);
    }

    /// Notes that the log is acknowledged up to `end`.
    pub fn advance(&mut self, end: LogPosition, memory_mark: u64) {
        self.applied = end;
        self.tail.forget_before(memory_mark.saturating_sub(self.tail_bytes));
    }

    /// This shard has applied all its entries before this position.
    pub fn applied(&self) -> LogPosition {
        self.applied
    }

    pub fn seal(&mut self, sealed: Sealed, snapshots: Vec<Snapshot>) -> SealPart {
        self.unused.push(self.applied..sealed.segment.end());
        // The segment's slots stay in memory until the next seal, for consumers that are just
        // behind.
        let keep_from = self.view.indexed_until().min(sealed.segment.base);
        let queues = self.queues.seal(sealed.segment.base, keep_from);
        SealPart { sealed, queues, keys: self.keys.seal(sealed.segment.end()), snapshots }
    }

    pub fn update_view(&mut self, update: &ViewUpdate) {
        self.view = update.view.clone();
        self.keys.forget_before(self.view.indexed_until());
        self.unused.retain(|unused| unused.end > self.view.indexed_until());
        for &(key, min) in update.min_offsets() {
            self.queues.raise_min(key, min);
        }
    }

    /// Whether only the reserve is left, which is for acks and administration.
    pub fn is_disk_full(&self) -> bool {
        self.view.is_disk_full
    }

    /// Whether the reserve is used up too, so that every append is refused.
    pub fn is_log_full(&self) -> bool {
        self.view.is_log_full
    }

    pub fn remove_topic(&mut self, topic: TopicId) {
        self.queues.remove_topic(topic);
    }

    pub fn queue_ends(&self, topic: TopicId) -> Vec<QueueOffset> {
        self.queues.ends(topic)
    }

    /// The offsets that can be read.
    pub fn range(&self, key: QueueKey) -> Range<QueueOffset> {
        self.queues.get(key).map(|queue| queue.min..queue.end).unwrap_or_default()
    }

    pub(super) fn on_disk<T>(
        &self,
        read: impl FnOnce(&mut Reader, &LogView) -> StoreResult<T> + Send + 'static,
    ) -> Plan<T> {
        let view = self.view.clone();
        Plan::OnDisk(Box::new(move |reader| reader.with_view(&view, read)))
    }

    /// Finds nothing, and makes no progress, if `from` is outside the queue's range.
    pub fn read(&self, read: QueueRead) -> Plan<Found> {
        let queue = self.queues.get(read.key);
        let Some(queue) = queue.filter(|queue| (queue.min..queue.end).contains(&read.from)) else {
            return Plan::Ready(Found { records: Vec::new(), next: read.from });
        };
        let Some(skipped) = read.from.0.checked_sub(queue.first_in_memory().0) else {
            return self.on_disk(move |reader, view| {
                LONGEST_DISK_READ.time(|| reader.read_queue(view, &read))
            });
        };
        let (slots, next) = read.select(queue.slots.range(skipped as usize..).copied());
        let cached = |slot: &Slot| {
            self.tail.slice(slot.position.plus(ENVELOPE_BYTES), slot.size as usize - ENVELOPE_BYTES)
        };
        // The tail holds a suffix of the log, so the disk is asked only for what lies before it.
        let cold = slots.iter().take_while(|slot| cached(slot).is_none()).count();
        let mut warm = Vec::with_capacity(slots.len() - cold);
        warm.extend(slots[cold..].iter().map_while(cached));
        debug_assert_eq!(cold + warm.len(), slots.len());
        if cold == 0 {
            return Plan::Ready(Found { records: warm, next });
        }
        self.on_disk(move |reader, view| {
            let mut records = LONGEST_DISK_READ.time(|| reader.records(view, &slots[..cold]))?;
            records.extend(warm);
            Ok(Found { records, next })
        })
    }

    /// The entry that starts at `position`, if it is one of this shard's and still in memory.
    pub fn cached_entry(&self, position: LogPosition) -> Option<Bytes> {
        self.tail.entry_at(position).filter(|_| position >= self.view.start())
    }

    /// The whole entry that starts at `position`, if one does. The caller knows that the log is
    /// acknowledged beyond it.
    pub fn entry_at(&self, position: LogPosition) -> Plan<Option<Bytes>> {
        match self.cached_entry(position) {
            Some(entry) => Plan::Ready(Some(entry)),
            // Sound entries of a write that a power cut tore may lie there.
            None if self.unused.iter().any(|unused| unused.contains(&position)) => {
                Plan::Ready(None)
            }
            None => self.on_disk(move |reader, view| reader.entry_at(view, position)),
        }
    }

    /// The entries at positions that this shard has applied: at least the first, and no more once
    /// they take `max_bytes`. `None` stands for a damaged one.
    pub fn entries_at(
        &self,
        positions: Vec<LogPosition>,
        max_bytes: usize,
    ) -> Plan<Vec<Option<Bytes>>> {
        let cached = |&position: &LogPosition| {
            let length = Entry::claimed_len(&self.tail.slice(position, ENVELOPE_BYTES)?)?;
            self.tail.slice(position, length)
        };
        let (mut entries, mut bytes) = (Vec::with_capacity(positions.len()), 0);
        for entry in positions.iter().map(cached) {
            bytes += entry.as_ref().map_or(0, Bytes::len);
            entries.push(entry);
            if bytes >= max_bytes {
                break;
            }
        }
        if entries.iter().all(Option::is_some) {
            return Plan::Ready(entries);
        }
        self.on_disk(move |reader, view| reader.fill_entries(view, &positions, entries, max_bytes))
    }

    pub fn store_time(&self, key: QueueKey, offset: QueueOffset) -> Plan<Option<UnixMillis>> {
        let queue = self.queues.get(key).filter(|queue| (queue.min..queue.end).contains(&offset));
        let Some(queue) = queue else { return Plan::Ready(None) };
        match offset.0.checked_sub(queue.first_in_memory().0) {
            Some(index) => Plan::Ready(Some(queue.slots[index as usize].store_time)),
            None => self.on_disk(move |reader, view| {
                Ok(reader.slots(view, key, offset, 1)?.first().map(|slot| slot.store_time))
            }),
        }
    }

    /// The first offset whose store time meets the bound, or the queue's end.
    pub fn offset_at(&self, key: QueueKey, bound: TimeBound) -> Plan<QueueOffset> {
        let Some(queue) = self.queues.get(key) else { return Plan::Ready(QueueOffset(0)) };
        let earlier = queue.slots.partition_point(|slot| bound.is_after(slot.store_time));
        let (min, in_memory) = (queue.min, queue.first_in_memory().plus(earlier));
        if earlier > 0 || in_memory <= min {
            return Plan::Ready(in_memory.max(min));
        }
        self.on_disk(move |reader, view| {
            Ok(reader
                .offset_at(view, key, bound)?
                .map_or(in_memory, |found| found.clamp(min, in_memory)))
        })
    }

    /// The newest matching records below `before`, oldest first.
    pub fn find_by_key(&self, query: KeyQuery, before: Option<LogPosition>) -> Plan<Vec<Bytes>> {
        let recent = self.keys.blocks();
        self.on_disk(move |reader, view| reader.find_by_key(view, &recent, &query, before))
    }

    /// Takes the scan one step further.
    pub fn scan_tags(&self, scan: TagScan) -> Plan<TagScan> {
        match scan.is_in_memory(&self.view) {
            true => Plan::Ready(scan.step_in_memory(&self.queues, &self.view)),
            false => self.on_disk(move |reader, view| scan.step_on_disk(reader, view)),
        }
    }
}
