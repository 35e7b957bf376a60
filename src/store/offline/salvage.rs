//! Reads whatever is still sound in a damaged file.

use crate::disk::{self, BLOCK_BYTES, Disk, DiskResult, File};
use crate::model::LogPosition;
use crate::store::commit::MAX_APPEND_BYTES;
use crate::store::commit_log::entry::ENVELOPE_BYTES;
use crate::store::{Entry, LogFile, compacted};
use crate::wire::record::STAMPED_PREFIX_BYTES;
use bytes::Bytes;
use std::ops::Range;
use std::path::Path;

/// A file that may be damaged or missing. Whatever is absent or unreadable reads as zeros.
pub(in crate::store) struct DamagedFile {
    file: Option<Box<dyn File>>,
    pub size: u64,
}

impl DamagedFile {
    pub fn open(disk: &dyn Disk, path: &Path) -> DiskResult<Self> {
        let file = disk::unless_damaged(disk.open_to_read(path))?;
        let size = file.as_ref().map_or(Ok(0), |file| file.size())?;
        Ok(Self { file, size })
    }

    pub fn exists(&self) -> bool {
        self.file.is_some()
    }

    /// A killed broker's last write can outlive it.
    pub fn wait_for_writer(&self) -> DiskResult<()> {
        self.file.as_ref().map_or(Ok(()), |file| file.wait_for_writer())
    }

    pub fn read(&self, offset: u64, length: usize) -> DiskResult<Vec<u8>> {
        let present = self.size.saturating_sub(offset).min(length as u64) as usize;
        let Some(file) = self.file.as_ref().filter(|_| present > 0) else {
            return Ok(vec![0; length]);
        };
        let mut bytes = disk::unless_damaged(file.read_at(offset, present))?.unwrap_or_default();
        // The read failed, so try each block by itself and keep those that can be read.
        while bytes.len() < present {
            let at = offset + bytes.len() as u64;
            let piece = (BLOCK_BYTES - at as usize % BLOCK_BYTES).min(present - bytes.len());
            let read = disk::unless_damaged(file.read_at(at, piece))?;
            bytes.extend(read.unwrap_or_else(|| vec![0; piece]));
        }
        bytes.resize(length, 0);
        Ok(bytes)
    }

    /// What a compacted file says of itself.
    pub fn footer(&self) -> DiskResult<Option<LogFile>> {
        let length = self.size.min(compacted::LONGEST_FOOTER_BYTES as u64);
        let file = compacted::read_footer(&self.read(self.size - length, length as usize)?);
        Ok(file.filter(|it| {
            it.id.is_compacted() && it.id.base < it.end && u64::from(it.used_bytes) < self.size
        }))
    }

    pub fn read_all(&self) -> DiskResult<Bytes> {
        self.read(0, self.size as usize).map(Bytes::from)
    }
}

/// Calls `take` with everything that could be an entry, and its offset. If `take` accepts one, the
/// search goes on after it. Returns the holes between the accepted entries, of which all but the
/// last have room for an envelope.
pub(in crate::store) fn find_entries(
    bytes: &[u8],
    mut take: impl FnMut(usize, &Entry<'_>) -> bool,
) -> Vec<Range<usize>> {
    let (mut holes, mut hole_start, mut at) = (Vec::new(), 0, 0);
    while at < bytes.len() {
        let entry = Entry::first(&bytes[at..]);
        match entry.filter(|it| it.is_plausible() && it.size() <= MAX_APPEND_BYTES && take(at, it))
        {
            Some(entry) => {
                holes.extend((hole_start < at).then_some(hole_start..at));
                at += entry.size();
                hole_start = at;
            }
            None if at == hole_start => at += ENVELOPE_BYTES,
            None => at += 1,
        }
    }
    holes.extend((hole_start < bytes.len()).then_some(hole_start..bytes.len()));
    holes
}

/// The entry at the start of a hole as it was written, if its only fault is one flipped bit among
/// the fields that say which message it is.
pub(super) fn undo_bit_flip(hole: &[u8], position: LogPosition, salt: u64) -> Option<Vec<u8>> {
    let mut bytes = hole[..hole.len().min(MAX_APPEND_BYTES)].to_vec();
    for bit in 0..8 * bytes.len().min(ENVELOPE_BYTES + STAMPED_PREFIX_BYTES) {
        bytes[bit / 8] ^= 1 << (bit % 8);
        if Entry::first(&bytes).is_some_and(|it| it.is_plausible() && it.verify(position, salt)) {
            return Some(bytes);
        }
        bytes[bit / 8] ^= 1 << (bit % 8);
    }
    None
}

pub(super) fn widen(range: &Range<usize>, by: usize) -> Range<u64> {
    (range.start + by) as u64..(range.end + by) as u64
}
