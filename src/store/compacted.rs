//! A compacted file holds the entries that were still live in the files that it replaced.
//!
//! They lie end to end, oldest first. Each holds a record, which names its position, so ids and
//! offsets stay what they were. A footer repeats what the manifest says of the file, for a repair.

use super::commit::MAX_APPEND_BYTES;
use super::commit_log::entry::{self, ENVELOPE_BYTES};
use super::indexing::IndexBuilder;
use super::view::IndexedFile;
use super::{Entry, Layout, LogFile, StoreError, StoreResult, small_file};
use crate::disk::{Disk, DiskResult, NewFile};
use crate::model::LogPosition;
use crate::wire::record::Stamp;

const WINDOW_BYTES: usize = 1 << 20;
/// A footer's length fits its last byte.
pub const LONGEST_FOOTER_BYTES: usize = 256;

pub fn footer(file: &LogFile) -> Vec<u8> {
    let mut bytes = small_file::encode(file);
    bytes.push(bytes.len() as u8);
    bytes
}

/// Takes the last bytes of a file.
pub fn read_footer(ending: &[u8]) -> Option<LogFile> {
    let (&length, rest) = ending.split_last()?;
    small_file::decode(&rest[rest.len().checked_sub(length.into())?..])
}

/// The position of an entry, if it is a sound one of this file.
pub fn position_of(entry: &Entry<'_>, file: &LogFile) -> Option<LogPosition> {
    let position = entry.holds_record().then(|| Stamp::of(entry.payload()).position)?;
    let is_ours = (file.id.base..file.end).contains(&position);
    (is_ours && entry.verify(position, file.id.salt)).then_some(position)
}

pub fn check_present(disk: &dyn Disk, layout: &Layout, file: &LogFile) -> StoreResult<()> {
    let path = layout.file(file.id);
    match disk.open_to_read(&path).and_then(|found| found.size()) {
        Ok(size) if size == u64::from(file.used_bytes) + footer(file).len() as u64 => Ok(()),
        Err(error) if !error.is_not_found() => Err(error.into()),
        _ => Err(StoreError::Missing(path)),
    }
}

/// Reads the whole file, and verifies every entry.
pub fn scan(disk: &dyn Disk, layout: &Layout, file: &LogFile) -> StoreResult<IndexBuilder> {
    let path = layout.file(file.id);
    let (source, mut index) = (disk.open_to_read(&path)?, IndexBuilder::new(file.id));
    let (mut offset, mut last, mut wanted) = (0, file.id.base, ENVELOPE_BYTES);
    let damaged = |position| StoreError::DamagedLog {
        path: path.clone(),
        position,
        cause: "an entry of a compacted file is not whole",
    };
    while offset < file.used_bytes as usize {
        let left = file.used_bytes as usize - offset;
        if wanted > left.min(MAX_APPEND_BYTES) {
            return Err(damaged(last));
        }
        let window = source.read_at(offset as u64, wanted.max(WINDOW_BYTES).min(left))?;
        let mut rest = &window[..];
        loop {
            wanted = Entry::claimed_len(rest).unwrap_or(0).max(ENVELOPE_BYTES);
            if wanted > rest.len() {
                break;
            }
            let entry = Entry::first(rest).ok_or_else(|| damaged(last))?;
            last = position_of(&entry, file).ok_or_else(|| damaged(last))?;
            index.add(last, offset, &entry);
            (offset, rest) = (offset + wanted, &rest[wanted..]);
        }
    }
    Ok(index)
}

pub struct CompactedWriter<'a> {
    disk: &'a dyn Disk,
    layout: &'a Layout,
    output: NewFile<'a>,
    file: LogFile,
    index: IndexBuilder,
    entry: Vec<u8>,
}

impl<'a> CompactedWriter<'a> {
    /// Sets the `used_bytes` of `file` itself.
    pub fn create(disk: &'a dyn Disk, layout: &'a Layout, file: LogFile) -> DiskResult<Self> {
        let output = NewFile::create(disk, layout.file(file.id))?;
        let (file, index) = (LogFile { used_bytes: 0, ..file }, IndexBuilder::new(file.id));
        Ok(Self { disk, layout, output, file, index, entry: Vec::new() })
    }

    /// Takes verified entries, in the order of their positions.
    pub fn add(&mut self, position: LogPosition, entry: &Entry<'_>) -> DiskResult<()> {
        self.index.add(position, self.file.used_bytes as usize, entry);
        self.entry.clear();
        self.entry.extend_from_slice(entry.bytes());
        entry::change_salt(&mut self.entry, position, self.file.id.salt);
        self.file.used_bytes += entry.size() as u32;
        self.output.append(&self.entry)
    }

    /// Writes the indexes too. The file is no part of the log until the manifest lists it.
    pub fn publish(mut self) -> DiskResult<IndexedFile> {
        self.output.append(&footer(&self.file))?;
        self.output.publish()?;
        self.index.write(self.disk, self.layout, self.file)
    }

    /// Recovery makes the indexes that are missing.
    pub fn publish_without_indexes(mut self) -> DiskResult<LogFile> {
        self.output.append(&footer(&self.file))?;
        self.output.publish().map(|_| self.file)
    }
}
