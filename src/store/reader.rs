//! Reads messages and indexes that are no longer in memory. It runs only on helper threads, since
//! every step may wait for the disk. Bytes are copied out of the mapping first, and verified after.

use super::commit::MAX_APPEND_BYTES;
use super::commit_log::entry::ENVELOPE_BYTES;
use super::consume_queue::file::QueueFile;
use super::consume_queue::{Place, Slot};
use super::table::{TableReader, blame_index};
use super::view::LogView;
use super::{Entry, FileId, Layout, StoreError, StoreResult, indexing};
use crate::disk::{Disk, Mapping};
use crate::model::LogPosition;
use bytes::Bytes;
use std::collections::btree_map::Entry as MapEntry;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};

/// Entries are copied this many at a time, so that one step cannot pass the memory limit by much.
pub(super) const ENTRIES_AT_ONCE: usize = 64;
/// Mapped pages count as the process's memory, so all mappings are dropped at these limits.
const RESIDENT_BYTES: usize = 24 << 20;
const MAPPINGS: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum FileKind {
    Log,
    LogInBulk,
    Queues,
    Keys,
}

pub struct Reader {
    pub(super) disk: Arc<dyn Disk>,
    pub(super) layout: Layout,
    mappings: BTreeMap<(FileId, FileKind), Box<dyn Mapping>>,
    bytes_in_use: Arc<AtomicUsize>,
    damaged: Option<PathBuf>,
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
        Self {
            disk,
            layout,
            mappings: BTreeMap::new(),
            bytes_in_use: Arc::default(),
            damaged: None,
        }
    }

    /// The memory of the records that it has read and that are still in use.
    pub fn bytes_in_use(&self) -> usize {
        self.bytes_in_use.load(Relaxed)
    }

    /// Drops every mapping; one of a deleted file would hold its disk space.
    pub fn release(&mut self) {
        self.mappings.clear();
    }

    pub(super) fn note_failure(&mut self, error: &StoreError) {
        self.release();
        self.damaged = error
            .damaged_file()
            .filter(|path| !path.starts_with(self.layout.index_dir()))
            .map(Into::into);
    }

    /// The file of the log in which the last read has met damage. A replica set can mend it.
    pub fn take_damaged(&mut self) -> Option<PathBuf> {
        self.damaged.take()
    }

    /// Drops the mappings of the files that the view lacks.
    pub(super) fn follow(&mut self, view: &LogView) {
        self.mappings.retain(|&(id, _), _| view.locate(id.base).is_some_and(|found| found.0 == id));
    }

    fn path(&self, id: FileId, kind: FileKind) -> PathBuf {
        match kind {
            FileKind::Log | FileKind::LogInBulk => self.layout.file(id),
            FileKind::Queues => self.layout.queue_index(id),
            FileKind::Keys => self.layout.key_index(id),
        }
    }

    fn mapping(&mut self, id: FileId, kind: FileKind) -> StoreResult<&mut dyn Mapping> {
        let resident: usize = self.mappings.values().map(|mapping| mapping.resident_bytes()).sum();
        if resident > RESIDENT_BYTES || self.mappings.len() > MAPPINGS {
            self.release();
        }
        let path = (!self.mappings.contains_key(&(id, kind))).then(|| self.path(id, kind));
        Ok(match self.mappings.entry((id, kind)) {
            MapEntry::Occupied(known) => known.into_mut().as_mut(),
            MapEntry::Vacant(free) if kind == FileKind::LogInBulk => {
                free.insert(self.disk.map_in_bulk(&path.unwrap_or_default())?).as_mut()
            }
            MapEntry::Vacant(free) => {
                free.insert(self.disk.map(&path.unwrap_or_default())?).as_mut()
            }
        })
    }

    pub(super) fn table(&mut self, id: FileId, kind: FileKind) -> StoreResult<TableReader<'_>> {
        let path = self.path(id, kind);
        let mapping = self.mapping(id, kind).map_err(|error| match error {
            StoreError::Disk(error) => blame_index(error),
            other => other,
        });
        TableReader::open(mapping?, path, id)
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
            let Some(&file) =
                base.filter(|&base| rebuilt.insert(base)).and_then(|it| view.file_at(it))
            else {
                return Err(StoreError::DamagedIndex(path));
            };
            indexing::rebuild(&*self.disk, &self.layout, file)?;
            tracing::warn!(?path, "rebuilt a damaged index");
        }
    }

    pub(super) fn queue_file(&mut self, id: FileId) -> StoreResult<QueueFile<'_>> {
        self.table(id, FileKind::Queues).map(QueueFile)
    }

    /// `with_indexes`, for a read of one `.queues` file.
    pub(super) fn with_queue_file<T>(
        &mut self,
        view: &LogView,
        id: FileId,
        read: impl Fn(&mut QueueFile<'_>) -> StoreResult<T>,
    ) -> StoreResult<T> {
        self.with_indexes(view, |reader| read(&mut reader.queue_file(id)?))
    }

    /// Takes slots of this file.
    pub(super) fn places_of(
        &mut self,
        view: &LogView,
        id: FileId,
        slots: &[Slot],
    ) -> StoreResult<Vec<Place>> {
        if id.is_compacted() {
            return self.with_queue_file(view, id, |file| {
                let find = |slot: &Slot| {
                    let place = file.find_place(slot.position)?;
                    place.filter(|place| place.size == slot.size).ok_or_else(|| file.0.damaged())
                };
                slots.iter().map(find).collect()
            });
        }
        let place = |&Slot { position, size, .. }: &Slot| {
            let offset = position.0.wrapping_sub(id.base.0) as u32;
            Place { position, offset, size, is_waiting: false }
        };
        Ok(slots.iter().map(place).collect())
    }

    pub(super) fn records(&mut self, view: &LogView, slots: &[Slot]) -> StoreResult<Vec<Bytes>> {
        let mut copied = Vec::with_capacity(slots.iter().map(|slot| slot.size as usize).sum());
        let mut rest = slots;
        while let Some(first) = rest.first() {
            let (id, end) = view.locate(first.position).expect("a slot lies in a file of its view");
            let here = rest.iter().take(ENTRIES_AT_ONCE).take_while(|it| it.position < end).count();
            let (step, later) = rest.split_at(here);
            let places = self.places_of(view, id, step)?;
            self.copy_entries(id, &places, lie_close(&places), &mut copied)?;
            rest = later;
        }
        self.bytes_in_use.fetch_add(copied.len(), Relaxed);
        let mut copied = Bytes::from_owner(CountedBuffer(copied, self.bytes_in_use.clone()));
        let next_record =
            |slot: &Slot| copied.split_to(slot.size as usize).split_off(ENVELOPE_BYTES);
        Ok(slots.iter().map(next_record).collect())
    }

    /// Appends the entries to `out`, verified.
    pub(super) fn copy_entries(
        &mut self,
        id: FileId,
        places: &[Place],
        in_bulk: bool,
        out: &mut Vec<u8>,
    ) -> StoreResult<()> {
        let kind = if in_bulk { FileKind::LogInBulk } else { FileKind::Log };
        let mapping = self.mapping(id, kind)?;
        let range =
            |place: &Place| place.offset as usize..place.offset as usize + place.size as usize;
        places.iter().for_each(|place| mapping.announce(range(place)));
        for place in places {
            let start = out.len();
            mapping.copy_to(range(place), out)?;
            let entry = Entry::first(&out[start..]).filter(|it| it.size() == place.size as usize);
            if !entry.is_some_and(|it| it.holds_record() && it.verify(place.position, id.salt)) {
                let (path, position) = (self.layout.file(id), place.position);
                return Err(StoreError::DamagedLog { path, position, cause: "a checksum fails" });
            }
        }
        Ok(())
    }

    /// Where in its file a position lies. `None` if the file is compacted, and no entry starts there.
    pub(super) fn offset_of(
        &mut self,
        view: &LogView,
        id: FileId,
        position: LogPosition,
    ) -> StoreResult<Option<u32>> {
        Ok(match id.is_compacted() {
            true => {
                self.with_queue_file(view, id, |it| it.find_place(position))?.map(|it| it.offset)
            }
            false => Some((position.0 - id.base.0) as u32),
        })
    }

    /// The whole entry that starts at `position`. `None` if none does.
    pub(super) fn entry_at(
        &mut self,
        view: &LogView,
        position: LogPosition,
    ) -> StoreResult<Option<Bytes>> {
        let Some((id, _)) = view.locate(position) else { return Ok(None) };
        let offset = self.offset_of(view, id, position)?;
        // Behind the last frame there may be sound entries of a write that a power cut tore.
        let used_bytes = view.file_at(position).map_or(u32::MAX, |file| file.used_bytes);
        let Some(offset) = offset.filter(|&offset| offset < used_bytes) else { return Ok(None) };
        let bytes = self.unverified_entry(id, offset)?;
        Ok(bytes.filter(|bytes| Entry::first(bytes).is_some_and(|it| it.verify(position, id.salt))))
    }

    /// As many bytes as the envelope at this offset of a file claims, if that is possible.
    pub(super) fn unverified_entry(
        &mut self,
        id: FileId,
        offset: u32,
    ) -> StoreResult<Option<Bytes>> {
        let (file, start) = (self.mapping(id, FileKind::Log)?, offset as usize);
        let room = file.size().saturating_sub(start).min(MAX_APPEND_BYTES);
        if room < ENVELOPE_BYTES {
            return Ok(None);
        }
        let mut bytes = Vec::new();
        file.copy_to(start..start + ENVELOPE_BYTES, &mut bytes)?;
        let length =
            Entry::claimed_len(&bytes).filter(|length| (bytes.len()..=room).contains(length));
        let Some(length) = length else { return Ok(None) };
        file.copy_to(start + bytes.len()..start + length, &mut bytes)?;
        Ok(Some(bytes.into()))
    }

    /// Reads the entries that are still `None`, and cuts the list at `max_bytes` or at a failure.
    pub(super) fn fill_entries(
        &mut self,
        view: &LogView,
        positions: &[LogPosition],
        mut known: Vec<Option<Bytes>>,
        max_bytes: usize,
    ) -> StoreResult<Vec<Option<Bytes>>> {
        self.read_scattered(view, &positions[..known.len()], &mut known, max_bytes);
        // Announcing them first lets scattered entries load in parallel. A failure shows again when
        // one is read.
        for (&position, _) in positions.iter().zip(&known).filter(|pair| pair.1.is_none()) {
            if let Some((id, _)) = view.locate(position).filter(|found| !found.0.is_compacted())
                && let Ok(mapping) = self.mapping(id, FileKind::Log)
            {
                let start = (position.0 - id.base.0) as usize;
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
}

/// Whether a queue's entries fill enough of this range of the log to make it worth loading all of
/// it.
pub(super) fn lie_close(places: &[Place]) -> bool {
    const LEAST_BYTES: u64 = 16 << 10;
    const MOST_SPAN_BYTES: u64 = 8 << 20;
    const MOST_SPAN_PER_BYTE: u64 = 128;
    let [first, .., last] = places else { return false };
    let bytes: u64 = places.iter().map(|place| u64::from(place.size)).sum();
    let span = u64::from(last.offset.saturating_sub(first.offset));
    bytes >= LEAST_BYTES && span <= MOST_SPAN_BYTES.min(bytes * MOST_SPAN_PER_BYTE)
}
