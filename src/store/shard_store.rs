//! A shard's part of the store: the recent indexes of its topics, and the tail cache.

use super::commit_log::entry::ENVELOPE_BYTES;
use super::consume_queue::bounds::{decode_trim, write_bounds};
use super::consume_queue::memory::ConsumeQueues;
use super::consume_queue::{LostEnds, Place, Slot};
use super::key_index::memory::RecentKeys;
use super::search::KeySearch;
use super::tail::Tail;
use super::view::{LogView, StampedAhead};
use super::{
    Chunk, Entry, EntryKind, Found, KeyQuery, OverdueTopics, QueueKey, QueueRead, Reader, Room,
    SealPart, Sealed, Snapshot, StoreClock, StoreResult, TagScan, TimeBound,
};
use crate::metrics::counters::LONGEST_DISK_READ;
use crate::model::{LogPosition, Now, QueueOffset, TopicId, UnixMillis};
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
pub struct ViewUpdate(pub(super) Arc<LogView>);

#[derive(Debug, Default)]
pub struct ShardStore {
    queues: ConsumeQueues,
    keys: RecentKeys,
    /// The timers and half messages of the open segment.
    waiting: Vec<Place>,
    clock: StoreClock,
    doubted_at: Option<LogPosition>,
    tail: Tail,
    tail_bytes: u64,
    view: Arc<LogView>,
    overdue: OverdueTopics,
    applied: LogPosition,
    /// What follows the last frame in the sealed segments that have no index files yet.
    unused: Vec<Range<LogPosition>>,
}

impl ShardStore {
    pub fn new(tail_bytes: u64) -> Self {
        Self { tail_bytes, ..Self::default() }
    }

    /// Takes a queue's bounds from a checkpoint.
    pub fn restore_queue(&mut self, key: QueueKey, range: Range<QueueOffset>) {
        self.queues.restore(key, range);
    }

    /// Prepares to index the log from the segment at `base`.
    pub fn start_at(&mut self, base: LogPosition) {
        self.keys = RecentKeys::starting_at(base);
        self.applied = base;
    }

    pub fn clock_mut(&mut self) -> &mut StoreClock {
        &mut self.clock
    }

    #[inline]
    pub fn observe_clock(&mut self, now: Now) {
        self.clock.observe(now);
        let applied = self.applied;
        self.doubted_at = self.clock.skipped_times(now).map(|_| self.doubted_at.unwrap_or(applied));
    }

    /// While a step of the clock is in doubt: the entries before this position are older than it.
    pub fn doubted_at(&self) -> Option<LogPosition> {
        self.doubted_at
    }

    pub fn clock(&self) -> &StoreClock {
        &self.clock
    }

    /// Newest first.
    pub fn stamped_ahead(&self) -> Vec<StampedAhead> {
        self.view.stamped_ahead(&self.clock)
    }

    /// Indexes an entry that holds a record, or carries out a trim. Returns the queue that grew, if
    /// one did.
    pub fn apply(&mut self, position: LogPosition, entry: &Entry<'_>) -> Option<QueueKey> {
        if entry.kind() == EntryKind::TRIM {
            for (queue, first) in decode_trim(entry.payload())? {
                self.queues.raise_min(QueueKey { topic: entry.topic(), queue }, first);
            }
        }
        let record = entry.record()?;
        let keys = Indexed::of(record.properties).all_keys();
        keys.for_each(|key| self.keys.push(key, entry.topic(), position));
        if entry.kind() != EntryKind::MESSAGE {
            let (offset, size) =
                ((position.0 - self.keys.open_base().0) as u32, entry.size() as u32);
            self.waiting.push(Place { position, offset, size, is_waiting: true });
            return None;
        }
        let key = QueueKey { topic: entry.topic(), queue: record.queue };
        let slot = Slot::of(position, entry, record.stamp.store_time);
        self.queues.push(key, record.stamp.queue_offset, slot);
        Some(key)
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

    /// `snapshots` are the features' part of the checkpoint, if the seal wants one.
    pub fn seal(&mut self, sealed: Sealed, mut snapshots: Vec<Snapshot>) -> SealPart {
        self.unused.push(self.applied..sealed.segment.end());
        // The segment's slots stay in memory until the next seal, for consumers that are just
        // behind.
        self.queues.forget_before(self.view.indexed_until().min(sealed.segment.base));
        let mut queues = self.queues.seal(sealed.segment.base);
        queues.places = std::mem::take(&mut self.waiting);
        if sealed.wants_checkpoint {
            let bounds = self.queues.bounds();
            snapshots.push(Box::new(move |out| write_bounds(out, &bounds)));
        }
        SealPart { sealed, queues, keys: self.keys.seal(sealed.segment.end()), snapshots }
    }

    pub fn update_view(&mut self, ViewUpdate(view): &ViewUpdate) {
        if view.unbroken_from > self.view.unbroken_from {
            self.queues.forget_before(view.unbroken_from);
        }
        self.view = view.clone();
        self.keys.forget_before(view.indexed_until());
        self.unused.retain(|unused| unused.end > view.indexed_until());
    }

    pub fn set_overdue(&mut self, overdue: OverdueTopics) {
        self.overdue = overdue;
    }

    /// Of every shard's topics.
    pub fn overdue(&self) -> &OverdueTopics {
        &self.overdue
    }

    pub fn room(&self) -> Room {
        self.view.room
    }

    /// Of the timers and half messages, when the room last changed.
    pub fn waiting_bytes(&self) -> u64 {
        self.view.waiting_bytes
    }

    /// Whether the reserve is used up, so that every append is refused.
    pub fn is_log_full(&self) -> bool {
        self.view.is_log_full
    }

    pub fn remove_topic(&mut self, topic: TopicId) {
        self.queues.remove_topic(topic);
    }

    pub fn queue_ends(&self, topic: TopicId) -> Vec<QueueOffset> {
        self.queues.of_topic(topic).iter().map(|queue| queue.end).collect()
    }

    /// By queue id. It may leave out queues that have never held a message.
    pub fn first_offsets(&self, topic: TopicId) -> Vec<QueueOffset> {
        self.queues.of_topic(topic).iter().map(|queue| queue.min).collect()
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
        Plan::OnDisk(Box::new(move |reader| {
            reader.follow(&view);
            read(reader, &view).inspect_err(|error| reader.note_failure(error))
        }))
    }

    /// Finds nothing, and makes no progress, if `from` is outside the queue's range. It passes over
    /// offsets whose messages were superseded or lost.
    pub fn read(&self, read: QueueRead) -> Plan<Found> {
        let queue = self.queues.get(read.key);
        let Some(queue) = queue.filter(|queue| (queue.min..queue.end).contains(&read.from)) else {
            return Plan::Ready(Found { records: Vec::new(), next: read.from });
        };
        let in_memory = queue.first_in_memory();
        let Some(skipped) = read.from.0.checked_sub(in_memory.0) else {
            return self.on_disk(move |reader, view| {
                LONGEST_DISK_READ.time(|| reader.read_queue(view, &read, in_memory))
            });
        };
        let (slots, next) = read.select(queue.slots_from(skipped as usize));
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
        self.tail.entry_at(position).filter(|_| position >= self.view.unbroken_from)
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
                Ok(reader.slots(view, key, offset, 1)?.first().map(|found| found.1.store_time))
            }),
        }
    }

    /// The first offset whose store time meets the bound, or the queue's end.
    pub fn offset_at(&self, key: QueueKey, bound: TimeBound) -> Plan<QueueOffset> {
        let Some(queue) = self.queues.get(key) else { return Plan::Ready(QueueOffset(0)) };
        // Store time may step back between two files, so the slots of indexed ones are left out.
        let is_earlier = |slot: &Slot| {
            slot.position < self.view.indexed_until() || bound.is_after(slot.store_time)
        };
        let recent = queue.first_in_memory().plus(queue.slots.partition_point(is_earlier));
        let (min, clock) = (queue.min, self.clock);
        if recent <= min || self.view.files.is_empty() {
            return Plan::Ready(recent.max(min));
        }
        self.on_disk(move |reader, view| {
            let found = reader.offset_at(view, &clock, key, bound)?;
            Ok(found.map_or(recent, |found| found.clamp(min, recent)))
        })
    }

    /// The first offset that lies at or after a position in the log, or the queue's end.
    pub fn offset_from(&self, key: QueueKey, position: LogPosition) -> Plan<QueueOffset> {
        let Some(queue) = self.queues.get(key) else { return Plan::Ready(QueueOffset(0)) };
        let earlier = queue.slots.partition_point(|slot| slot.position < position);
        let (min, recent) = (queue.min, queue.first_in_memory().plus(earlier));
        if earlier > 0 || recent <= min {
            return Plan::Ready(recent.max(min));
        }
        self.on_disk(move |reader, view| {
            let found = reader.offset_from(view, key, position)?;
            Ok(found.map_or(recent, |found| found.clamp(min, recent)))
        })
    }

    /// The newest matching records below `before`, oldest first.
    pub fn find_by_key(&self, query: KeyQuery, before: Option<LogPosition>) -> Plan<Vec<Bytes>> {
        let (recent, firsts) = (self.keys.blocks_of(query.topic), self.first_offsets(query.topic));
        let search = KeySearch { query, before, recent, firsts, clock: self.clock };
        self.on_disk(move |reader, view| reader.find_by_key(view, &search))
    }

    /// Takes the scan one step further.
    pub fn scan_tags(&self, scan: TagScan) -> Plan<TagScan> {
        let clock = self.clock;
        match scan.is_in_memory(&self.view) {
            true => Plan::Ready(scan.step_in_memory(&self.queues, &self.view)),
            false => self.on_disk(move |reader, view| scan.step_on_disk(reader, view, &clock)),
        }
    }
}
