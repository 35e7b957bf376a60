//! Writes a sealed file's indexes, and makes them again from that file when they are lost or damaged.

use super::commit_log::scan::Scanner;
use super::commit_log::segment::Segment;
use super::consume_queue::filter::QueueFilter;
use super::consume_queue::memory::SealedQueues;
use super::consume_queue::{self, LostEnds, Place, QueueEnds, Slot};
use super::key_index::memory::KeyBlock;
use super::key_index::{self, KeyRow, key_hash};
use super::view::IndexedFile;
use super::{
    Entry, EntryKind, FileId, Layout, LogFile, QueueKey, StoreError, StoreResult, compacted, table,
};
use crate::disk::{Disk, DiskResult};
use crate::model::{LogPosition, QueueOffset};
use crate::wire::properties::Indexed;

/// Frees a segment's unused end first, so one that has its indexes takes no more than is counted.
pub(super) fn write_indexes<'a>(
    disk: &dyn Disk,
    layout: &Layout,
    file: LogFile,
    queues: &[&SealedQueues],
    keys: impl Iterator<Item = &'a KeyBlock>,
) -> DiskResult<IndexedFile> {
    if let Some(offset) = file.freed_from() {
        disk.open(&layout.file(file.id))?.free_from(offset)?;
    }
    let (queue_bytes, queues) = consume_queue::file::write(disk, layout, file, queues)?;
    let key_bytes = key_index::file::write(disk, layout, file, keys)?;
    Ok(IndexedFile { file, queues, index_bytes: queue_bytes + key_bytes })
}

/// Reads only the headers. `None` unless both are sound.
pub(super) fn open_indexes(
    disk: &dyn Disk,
    layout: &Layout,
    id: FileId,
) -> DiskResult<Option<IndexedFile>> {
    let queues = table::read_header(disk, &layout.queue_index(id), id)?;
    let keys = table::read_header(disk, &layout.key_index(id), id)?;
    Ok(queues.zip(keys).map(|((queues, filter), (keys, _))| IndexedFile {
        file: queues.file,
        queues: QueueFilter(filter.into()),
        index_bytes: queues.file_bytes() + keys.file_bytes(),
    }))
}

/// Indexes the entries of one file, in memory.
pub struct IndexBuilder {
    id: FileId,
    slots: Vec<(QueueKey, QueueOffset, Slot)>,
    places: Vec<Place>,
    keys: Vec<KeyRow>,
    lost_ends: QueueEnds,
}

impl IndexBuilder {
    pub fn new(id: FileId) -> Self {
        let (slots, places, keys, lost_ends) = Default::default();
        Self { id, slots, places, keys, lost_ends }
    }

    /// `offset` is where the entry starts in the file.
    pub fn add(&mut self, position: LogPosition, offset: usize, entry: &Entry<'_>) {
        if entry.kind() == EntryKind::LOST {
            self.lost_ends.extend(LostEnds::of(entry).ends);
        }
        let Some(record) = entry.record() else { return };
        let (offset, is_waiting) = (offset as u32, entry.kind() != EntryKind::MESSAGE);
        let indexed = Indexed::of(record.properties);
        let row = |key| KeyRow { hash: key_hash(key), topic: entry.topic(), offset };
        self.keys.extend(indexed.all_keys().map(row));
        if is_waiting || self.id.is_compacted() {
            self.places.push(Place { position, offset, size: entry.size() as u32, is_waiting });
        }
        if !is_waiting {
            let key = QueueKey { topic: entry.topic(), queue: record.queue };
            let slot = Slot::of(position, entry, record.stamp.store_time);
            self.slots.push((key, record.stamp.queue_offset, slot));
        }
    }

    /// Offsets that the file shows its queues to have reached.
    pub fn ends(&self) -> impl Iterator<Item = (QueueKey, QueueOffset)> {
        self.slots.iter().map(|slot| (slot.0, slot.1.plus(1))).chain(self.lost_ends.iter().copied())
    }

    pub fn write(
        mut self,
        disk: &dyn Disk,
        layout: &Layout,
        file: LogFile,
    ) -> DiskResult<IndexedFile> {
        let mut queues = SealedQueues { places: self.places, ..SealedQueues::default() };
        self.slots.sort_by_key(|slot| slot.0);
        self.slots.into_iter().for_each(|(key, offset, slot)| queues.push(key, offset, slot));
        self.keys.sort_unstable_by_key(|row| row.topic);
        let keys = KeyBlock { base: file.id.base, rows: self.keys.into() };
        write_indexes(disk, layout, file, &[&queues], [&keys].into_iter())
    }
}

/// Reads the whole of a sealed segment, and verifies every frame.
pub(super) fn scan_segment(
    disk: &dyn Disk,
    layout: &Layout,
    segment: Segment,
) -> StoreResult<(LogFile, IndexBuilder)> {
    let (path, mut index) = (layout.segment(segment.base), IndexBuilder::new(segment.id()));
    let file = disk.open(&path)?;
    let mut scanner = Scanner::new(&*file, segment, None);
    while let Some(frame) = scanner.next_frame()? {
        for (position, entry) in Entry::all(&frame.entries, frame.entries_position()) {
            index.add(position, segment.offset_of(position), &entry);
        }
    }
    let Some(seal) = scanner.link.filter(|_| scanner.is_sealed) else {
        let cause = "a frame of a sealed segment is not whole";
        return Err(StoreError::DamagedLog { path, position: scanner.position, cause });
    };
    Ok((LogFile::of_segment(segment, seal, scanner.position), index))
}

/// Of a segment, only the identity and the end of `file` count.
pub(super) fn rebuild(disk: &dyn Disk, layout: &Layout, file: LogFile) -> StoreResult<IndexedFile> {
    let scanned = match file.segment() {
        Some(segment) => scan_segment(disk, layout, segment),
        None => compacted::scan(disk, layout, &file).map(|index| (file, index)),
    };
    let (file, index) = scanned.map_err(|error| error.blame_log_at(file.id.base))?;
    Ok(index.write(disk, layout, file)?)
}
