//! Writes a file of the log that comes from another broker, and verifies it.
//!
//! A file gets its indexes only once it is whole and verified, so they vouch for it from then on.

use crate::disk::{self, Disk, DiskResult, File, TEMPORARY_SUFFIX};
use crate::store::recovery::folder;
use crate::store::{Layout, LogFile, StoreError, StoreResult, compacted, indexing};
use std::path::PathBuf;

/// Another program's syncs on this disk wait behind a piece of this size.
const PIECE_BYTES: usize = 512 << 10;

pub(in crate::store) struct Download<'a> {
    disk: &'a dyn Disk,
    path: PathBuf,
    temporary: PathBuf,
    file: Box<dyn File>,
}

impl<'a> Download<'a> {
    /// Deletes the file of that name. `bytes` is the length of a compacted file.
    pub fn start(
        disk: &'a dyn Disk,
        layout: &Layout,
        file: &LogFile,
        bytes: u64,
    ) -> DiskResult<Self> {
        for path in layout.file_and_indexes(file.id).iter().rev() {
            disk::remove_if_present(disk, path)?;
        }
        // Or a power cut could bring back indexes that vouch for a file which is not whole.
        disk.sync_dir(&layout.index_dir())?;
        let path = layout.file(file.id);
        let temporary = path.with_extension(&TEMPORARY_SUFFIX[1..]);
        let size = file.segment().map_or(bytes, |segment| segment.size.into());
        let file = disk.create(&temporary)?;
        file.allocate(size.min(u32::MAX.into()).max(1))?;
        Ok(Self { disk, path, temporary, file })
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) -> DiskResult<()> {
        for (at, piece) in (offset..).step_by(PIECE_BYTES).zip(bytes.chunks(PIECE_BYTES)) {
            self.file.write_at(at, piece)?;
            self.file.write_back()?;
        }
        Ok(())
    }

    /// Syncs the file, and gives it its name.
    pub fn publish(self) -> DiskResult<Box<dyn File>> {
        self.file.sync()?;
        self.disk.rename(&self.temporary, &self.path).map(|()| self.file)
    }
}

fn is_present(disk: &dyn Disk, layout: &Layout, file: &LogFile) -> StoreResult<bool> {
    match file.segment() {
        Some(segment) => folder::open_segment(disk, layout, segment.base).map(|own| own == segment),
        None => compacted::check_present(disk, layout, file).map(|()| true),
    }
}

/// Verifies and indexes a sealed file, unless that has been done, and returns what it turns out to
/// be. `None` if it is missing or damaged.
pub(in crate::store) fn verified(
    disk: &dyn Disk,
    layout: &Layout,
    file: &LogFile,
) -> StoreResult<Option<LogFile>> {
    let check = || {
        if !is_present(disk, layout, file)? {
            return Ok(None);
        }
        match indexing::open_indexes(disk, layout, file.id)? {
            Some(indexed) => Ok(Some(indexed.file)),
            None => Ok(Some(indexing::rebuild(disk, layout, *file)?.file)),
        }
    };
    check().or_else(|error: StoreError| error.damaged_file().map(|_| None).ok_or(error))
}
