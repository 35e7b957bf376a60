//! Reads messages and indexes that are no longer in memory. It runs only on helper threads, since
//! every step may wait for the disk.
//!
//! Bytes are copied out of the mapping first and verified after, so a segment that is reused
//! under a reader gives an error and never wrong data.

use super::commit_log::entry::ENVELOPE_BYTES;
use super::commit_log::frame::{FrameHeader, HEADER_BYTES};
use super::commit_log::segment::Segment;
use super::consume_queue::file::QueueFile;
use super::consume_queue::{SCAN_SLOTS, Slot};
use super::key_index::memory::KeyBlock;
use super::key_index::{self, key_hash};
use super::table::{TableReader, blame_index, partition_point};
use super::view::{IndexedSegment, LogView};
use super::{
    Entry, Found, KeyQuery, Layout, QueueKey, QueueRead, StoreError, StoreResult, TimeBound,
    indexing, log_bounds,
};
use crate::disk::{Disk, Mapping};
use crate::model::{LogPosition, QueueOffset};
use bytes::Bytes;
use std::collections::btree_map::Entry as MapEntry;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

/// Mapped pages count as the process's memory, so all mappings are dropped at these limits.
const RESIDENT_BYTES: usize = 24 << 20;
const MAPPINGS: usize = 64;
/// A key that other topics use heavily must not keep a helper busy for long.
const KEY_CANDIDATES: usize = 100_000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum FileKind {
    Log,
    LogInBulk,
    Queues,
    Keys,
    Parked,
}

pub struct Reader {
    pub(super) disk: Arc<dyn Disk>,
    pub(super) layout: Layout,
    mappings: BTreeMap<(LogPosition, FileKind), Box<dyn Mapping>>,
    bytes_in_use: Arc<AtomicUsize>,
}

/// Records that were copied out of a file. Their bytes count as in use until the last of them is
/// dropped.
struct CountedBuffer(Vec<u8>, Arc<AtomicUsize>);

impl AsRef<[u8]> for CountedBuffer {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for CountedBuffer {
    fn drop(&mut self) {
        self.1.fetch_sub(self.0.len(), Relaxed);
    }
}

impl Reader {
    pub fn new(disk: Arc<dyn Disk>, layout: Layout) -> Self {
        Self { disk, layout, mappings: BTreeMap::new(), bytes_in_use: Arc::default() }
    }

    /// The memory of the records that it has read and that are still in use.
    pub fn bytes_in_use(&self) -> usize {
        self.bytes_in_use.load(Relaxed)
    }

    /// Drops every mapping; one of a deleted file would hold its disk space.
    pub fn release(&mut self) {
        self.mappings.clear();
    }

    pub(super) fn with_view<T>(
        &mut self,
        view: &LogView,
        read: impl FnOnce(&mut Self, &LogView) -> StoreResult<T>,
    ) -> StoreResult<T> {
        self.mappings.retain(|&(base, kind), _| match kind {
            FileKind::Parked => view.parked_index_of(base).is_some(),
            _ => base >= view.start(),
        });
        read(self, view).map_err(|error| {
            self.release();
            // Retention moves the log's start before it touches a file.
            match log_bounds::read_log_start(&*self.disk, &self.layout) {
                Ok(start) if start.position > view.start() => StoreError::Expired,
                _ => error,
            }
        })
    }

    fn path(&self, base: LogPosition, kind: FileKind) -> PathBuf {
        match kind {
            FileKind::Log | FileKind::LogInBulk => self.layout.segment(base),
            FileKind::Queues => self.layout.queue_index(base),
            FileKind::Keys => self.layout.key_index(base),
            FileKind::Parked => self.layout.parked(base),
        }
    }

    fn mapping(&mut self, base: LogPosition, kind: FileKind) -> StoreResult<&mut dyn Mapping> {
        let resident: usize = self.mappings.values().map(|mapping| mapping.resident_bytes()).sum();
        if resident > RESIDENT_BYTES || self.mappings.len() > MAPPINGS {
            self.release();
        }
        let path = (!self.mappings.contains_key(&(base, kind))).then(|| self.path(base, kind));
        Ok(match self.mappings.entry((base, kind)) {
            MapEntry::Occupied(known) => known.into_mut().as_mut(),
            MapEntry::Vacant(free) if kind == FileKind::LogInBulk => {
                free.insert(self.disk.map_in_bulk(&path.unwrap_or_default())?).as_mut()
            }
            MapEntry::Vacant(free) => {
                free.insert(self.disk.map(&path.unwrap_or_default())?).as_mut()
            }
        })
    }

    fn table(&mut self, segment: &Segment, kind: FileKind) -> StoreResult<TableReader<'_>> {
        let path = self.path(segment.base, kind);
        let mapping = self.mapping(segment.base, kind).map_err(|error| match error {
            StoreError::Disk(error) => blame_index(error),
            other => other,
        });
        TableReader::open(mapping?, path, segment)
    }

    /// Runs a read of index files, and rebuilds each that turns out to be damaged.
    pub(super) fn with_indexes<T>(
        &mut self,
        view: &LogView,
        read: impl Fn(&mut Self) -> StoreResult<T>,
    ) -> StoreResult<T> {
        /// Two helpers must not write one file.
        static REBUILDING: Mutex<()> = Mutex::new(());
        match read(self) {
            Err(StoreError::DamagedIndex(_)) => {}
            other => return other,
        }
        let _turn = REBUILDING.lock().unwrap_or_else(PoisonError::into_inner);
        let mut rebuilt = BTreeSet::new();
        loop {
            // The file may have been replaced since it was mapped.
            self.release();
            let path = match read(self) {
                Err(StoreError::DamagedIndex(path)) => path,
                other => return other,
            };
            let base = path.file_name().and_then(|name| Layout::base_of(name.to_str()?));
            let Some(base) = base.filter(|&base| rebuilt.insert(base)) else {
                return Err(StoreError::DamagedIndex(path));
            };
            indexing::rebuild_live(&*self.disk, &self.layout, view, base)?;
            tracing::warn!(?path, "rebuilt a damaged index");
        }
    }

    pub(super) fn queue_file(&mut self, segment: &Segment) -> StoreResult<QueueFile<'_>> {
        self.table(segment, FileKind::Queues).map(QueueFile)
    }

    /// Up to `limit` slots from `from` on, all of one segment.
    pub(super) fn slots(
        &mut self,
        view: &LogView,
        key: QueueKey,
        from: QueueOffset,
        limit: usize,
    ) -> StoreResult<Vec<Slot>> {
        self.with_indexes(view, |reader| {
            let at = partition_point(view.indexed.len(), |at| {
                let run = reader.queue_file(&view.indexed[at].segment)?.run(key)?;
                Ok(run.is_none_or(|run| run.end() <= from))
            })?;
            let mut file =
                reader.queue_file(&view.indexed.get(at).ok_or(StoreError::Expired)?.segment)?;
            let run = file.run(key)?.filter(|run| run.first <= from).ok_or(StoreError::Expired)?;
            let indexes = (from.0 - run.first.0) as usize..run.count as usize;
            indexes.take(limit).map(|index| file.slot(&run, index)).collect()
        })
    }

    pub(super) fn read_queue(&mut self, view: &LogView, read: &QueueRead) -> StoreResult<Found> {
        let limit = if read.filter.is_some() { SCAN_SLOTS } else { read.max_messages };
        let (slots, next) = read.select(self.slots(view, read.key, read.from, limit)?.into_iter());
        Ok(Found { records: self.records(view, &slots)?, next })
    }

    pub(super) fn records(&mut self, view: &LogView, slots: &[Slot]) -> StoreResult<Vec<Bytes>> {
        // Small enough that one step cannot pass the memory limit by much.
        const SLOTS_AT_ONCE: usize = 64;
        let mut copied = Vec::with_capacity(slots.iter().map(|slot| slot.size as usize).sum());
        let mut rest = slots;
        while let Some(first) = rest.first() {
            let segment = view.segment_of(first.position).ok_or(StoreError::Expired)?;
            let here = rest.partition_point(|slot| slot.position < segment.end());
            let (step, later) = rest.split_at(here.min(SLOTS_AT_ONCE));
            self.copy_entries(&segment, step, &mut copied)?;
            rest = later;
        }
        self.bytes_in_use.fetch_add(copied.len(), Relaxed);
        let mut copied = Bytes::from_owner(CountedBuffer(copied, self.bytes_in_use.clone()));
        let next_record =
            |slot: &Slot| copied.split_to(slot.size as usize).split_off(ENVELOPE_BYTES);
        Ok(slots.iter().map(next_record).collect())
    }

    fn copy_entries(
        &mut self,
        segment: &Segment,
        slots: &[Slot],
        out: &mut Vec<u8>,
    ) -> StoreResult<()> {
        let kind = if lie_close(slots) { FileKind::LogInBulk } else { FileKind::Log };
        let mapping = self.mapping(segment.base, kind)?;
        let range = |slot: &Slot| {
            let offset = segment.offset_of(slot.position);
            offset..offset + slot.size as usize
        };
        slots.iter().for_each(|slot| mapping.announce(range(slot)));
        for slot in slots {
            let start = out.len();
            mapping.copy_to(range(slot), out)?;
            let entry = Entry::first(&out[start..]).filter(|it| it.size() == slot.size as usize);
            if !entry.is_some_and(|entry| entry.verify(slot.position, segment.salt)) {
                let (path, position) = (self.layout.segment(segment.base), slot.position);
                return Err(StoreError::DamagedLog { path, position, cause: "a checksum fails" });
            }
        }
        Ok(())
    }

    /// The whole entry that starts at `position`, in the log or parked. `None` if none does.
    pub(super) fn entry_at(
        &mut self,
        view: &LogView,
        position: LogPosition,
    ) -> StoreResult<Option<Bytes>> {
        let Some(segment) = view.segment_of(position) else {
            return self.parked_entry_at(view, position);
        };
        let mapping = self.mapping(segment.base, FileKind::Log)?;
        let mut entry = copy_entry(mapping, segment.offset_of(position), position, segment.salt)?;
        // Behind the last frame there may be sound entries of a write that a power cut tore.
        if let Some(&IndexedSegment { seal, .. }) = view.indexed_from(position)
            && position > seal
        {
            let (start, mut header) = (segment.offset_of(seal), Vec::new());
            mapping.copy_to(start..start + HEADER_BYTES, &mut header)?;
            let last = FrameHeader::decode(&header, seal, segment.salt);
            entry = entry.filter(|_| last.is_some_and(|last| position < last.0.end()));
        }
        // The file may have been reused since the view was made, and the entry parked.
        if entry.is_none()
            && log_bounds::read_log_start(&*self.disk, &self.layout)?.position > position
        {
            return Err(StoreError::Expired);
        }
        Ok(entry)
    }

    fn parked_entry_at(
        &mut self,
        view: &LogView,
        position: LogPosition,
    ) -> StoreResult<Option<Bytes>> {
        let Some(parked) = view.parked_index_of(position).map(|at| view.parked[at]) else {
            return Ok(None);
        };
        let mapping = match self.mapping(parked.segment.base, FileKind::Parked) {
            // Deleted since the view was made, so nothing in it waits.
            Err(StoreError::Disk(error)) if error.is_not_found() => return Ok(None),
            other => other?,
        };
        let Some(start) = parked.find(mapping, position)? else { return Ok(None) };
        copy_entry(mapping, start, position, parked.segment.salt)
    }

    /// Reads the entries that are still `None`, and cuts the list at `max_bytes` or at a failure.
    pub(super) fn fill_entries(
        &mut self,
        view: &LogView,
        positions: &[LogPosition],
        known: Vec<Option<Bytes>>,
        max_bytes: usize,
    ) -> StoreResult<Vec<Option<Bytes>>> {
        // Announcing them first lets scattered entries load in parallel. A failure shows again when
        // one is read.
        for (&position, _) in positions.iter().zip(&known).filter(|pair| pair.1.is_none()) {
            if let Some(segment) = view.segment_of(position)
                && let Ok(mapping) = self.mapping(segment.base, FileKind::Log)
            {
                let start = segment.offset_of(position);
                mapping.announce(start..start + ENVELOPE_BYTES);
            }
        }
        let (mut entries, mut bytes) = (Vec::with_capacity(known.len()), 0);
        for (&position, known) in positions.iter().zip(known) {
            let entry = known.map_or_else(|| self.entry_at(view, position), |hit| Ok(Some(hit)));
            let entry = match entry {
                Err(_) if !entries.is_empty() => break,
                other => other?,
            };
            bytes += entry.as_ref().map_or(0, Bytes::len);
            entries.push(entry);
            if bytes >= max_bytes {
                break;
            }
        }
        Ok(entries)
    }

    /// `None` if the bound lies after every indexed segment.
    pub(super) fn offset_at(
        &mut self,
        view: &LogView,
        key: QueueKey,
        bound: TimeBound,
    ) -> StoreResult<Option<QueueOffset>> {
        let at = view.indexed.partition_point(|indexed| bound.is_after(indexed.sealed_at));
        let Some(indexed) = view.indexed.get(at) else { return Ok(None) };
        self.with_indexes(view, |reader| {
            let mut file = reader.queue_file(&indexed.segment)?;
            let Some(run) = file.run(key)? else { return Ok(Some(QueueOffset(0))) };
            let is_earlier = |index| Ok(bound.is_after(file.slot(&run, index)?.store_time));
            Ok(Some(run.first.plus(partition_point(run.count as usize, is_earlier)?)))
        })
    }

    pub(super) fn find_by_key(
        &mut self,
        view: &LogView,
        recent: &[KeyBlock],
        query: &KeyQuery,
        before: Option<LogPosition>,
    ) -> StoreResult<Vec<Bytes>> {
        let hash = key_hash(&query.key);
        let hits_in = |block: &KeyBlock| {
            let rows = block.rows.iter().filter(|row| row.hash == hash);
            rows.map(|row| block.base.plus(row.offset as usize)).collect::<Vec<_>>()
        };
        let mut candidates: Vec<_> = recent.iter().flat_map(hits_in).collect();
        let first = view.indexed.partition_point(|known| known.sealed_at < *query.stored.start());
        let last = view.indexed.partition_point(|known| known.sealed_at <= *query.stored.end());
        let mut older = view.indexed.iter().take(last + 1).skip(first).rev();
        let (mut found, mut bytes, mut tried) = (Vec::new(), 0, 0);
        while found.len() < query.max_messages && bytes < query.max_bytes && tried < KEY_CANDIDATES
        {
            let Some(position) = candidates.pop() else {
                let Some(indexed) = older.next() else { break };
                candidates = self.with_indexes(view, |reader| {
                    let mut table = reader.table(&indexed.segment, FileKind::Keys)?;
                    key_index::file::positions(&mut table, &indexed.segment, hash)
                })?;
                continue;
            };
            // A record that names a key twice has two rows, and an earlier page has the newer ones.
            if candidates.last() == Some(&position) || before.is_some_and(|end| position >= end) {
                continue;
            }
            tried += 1;
            let entry = self.entry_at(view, position)?.unwrap_or_default();
            if Entry::first(&entry).is_some_and(|entry| query.matches(&entry)) {
                bytes += entry.len();
                found.push(entry.slice(ENVELOPE_BYTES..));
            }
        }
        found.reverse();
        Ok(found)
    }
}

/// Whether a queue's entries fill enough of this range of the log to make it worth loading all of
/// it.
fn lie_close(slots: &[Slot]) -> bool {
    const LEAST_BYTES: u64 = 16 << 10;
    const MOST_SPAN_BYTES: u64 = 8 << 20;
    const MOST_SPAN_PER_BYTE: u64 = 128;
    let [first, .., last] = slots else { return false };
    let bytes: u64 = slots.iter().map(|slot| u64::from(slot.size)).sum();
    let span = last.position.0.saturating_sub(first.position.0);
    bytes >= LEAST_BYTES && span <= MOST_SPAN_BYTES.min(bytes * MOST_SPAN_PER_BYTE)
}

/// The entry at `start` of a file, if it is the one that was written at `position`.
fn copy_entry(
    file: &mut dyn Mapping,
    start: usize,
    position: LogPosition,
    salt: u64,
) -> StoreResult<Option<Bytes>> {
    let room = file.size().saturating_sub(start).min(super::commit::MAX_APPEND_BYTES);
    if room < ENVELOPE_BYTES {
        return Ok(None);
    }
    let mut bytes = Vec::new();
    file.copy_to(start..start + ENVELOPE_BYTES, &mut bytes)?;
    let length = Entry::claimed_len(&bytes).filter(|length| (bytes.len()..=room).contains(length));
    let Some(length) = length else { return Ok(None) };
    file.copy_to(start + bytes.len()..start + length, &mut bytes)?;
    let is_entry = Entry::first(&bytes).is_some_and(|entry| entry.verify(position, salt));
    Ok(is_entry.then(|| bytes.into()))
}
