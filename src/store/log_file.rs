//! The sealed files of the log: whole segments, and compacted files that have replaced some.

use super::commit_log::frame::FrameLink;
use super::commit_log::segment::Segment;
use crate::disk::BLOCK_BYTES;
use crate::model::{LogPosition, RunningMillis, UnixMillis};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FileId {
    /// The lowest position that it covers.
    pub base: LogPosition,
    /// Zero for a segment. A compacted file's is above those of the files that it replaces, so it
    /// never has the name of one of them.
    pub generation: u32,
    /// Part of every checksum in the file and in its indexes.
    pub salt: u64,
}

impl FileId {
    pub fn is_compacted(self) -> bool {
        self.generation > 0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogFile {
    pub id: FileId,
    pub end: LogPosition,
    /// Where in the file its last entry or frame ends.
    pub used_bytes: u32,
    /// No record in the file is newer.
    pub sealed_at: UnixMillis,
    /// The running time at that moment. The age of its messages counts from here.
    pub sealed_running: RunningMillis,
    /// The same for the first of the segments that it was made from.
    pub first_running: RunningMillis,
}

impl LogFile {
    /// `seal` is the segment's last frame, which ends at `frames_end`.
    pub(super) fn of_segment(segment: Segment, seal: FrameLink, frames_end: LogPosition) -> Self {
        Self {
            id: segment.id(),
            end: segment.end(),
            used_bytes: segment.offset_of(frames_end) as u32,
            sealed_at: seal.time,
            sealed_running: seal.running,
            first_running: seal.running,
        }
    }

    /// For a segment that is known to be sealed, but not when or where.
    pub(super) fn unread(segment: Segment) -> Self {
        Self::of_segment(segment, FrameLink::default(), segment.end())
    }

    /// `None` for a compacted file.
    pub(super) fn segment(&self) -> Option<Segment> {
        let FileId { base, salt, .. } = self.id;
        let size = self.end.0.checked_sub(base.0)?.try_into().ok()?;
        (!self.id.is_compacted()).then_some(Segment { base, size, salt })
    }

    /// Where the unused end of a segment begins, if that is long enough to be given back to the
    /// file system. Any other segment stays whole, so that its file can be reused.
    pub(super) fn freed_from(&self) -> Option<u64> {
        let (size, used) = (u64::from(self.segment()?.size), self.used_blocks_bytes());
        (used <= size / 4 * 3).then_some(used)
    }

    fn used_blocks_bytes(&self) -> u64 {
        u64::from(self.used_bytes).next_multiple_of(BLOCK_BYTES as u64)
    }

    /// The space that it takes, without its indexes.
    pub(super) fn disk_bytes(&self) -> u64 {
        let whole = self.segment().filter(|_| self.freed_from().is_none());
        whole.map_or(self.used_blocks_bytes(), |segment| segment.size.into())
    }

    /// How far the wall clock was ahead of the running time at the seal. It stays the same while a
    /// broker runs, and downtime adds to it, so it falls only if a clock was wrong.
    pub(super) fn clock_offset(&self) -> i64 {
        self.sealed_at.saturating_sub(self.sealed_running)
    }
}
