//! The list of the files that the log has. The segment manager publishes a new view on each change.
//!
//! A read keeps the view that it started with, and a file stays on the disk for as long as any view
//! lists it. So no file vanishes under a read.

use super::clock::{STEP_BACK_MILLIS, StoreClock};
use super::commit_log::segment::Segment;
use super::consume_queue::filter::QueueFilter;
use super::{FileId, LogFile, Room};
use crate::model::{LogPosition, UnixMillis};
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

/// A sealed file that has its index files.
#[derive(Debug)]
pub struct IndexedFile {
    pub file: LogFile,
    pub queues: QueueFilter,
    pub index_bytes: u64,
}

impl IndexedFile {
    pub fn disk_bytes(&self) -> u64 {
        self.file.disk_bytes() + self.index_bytes
    }
}

#[derive(Clone, Debug, Default)]
pub struct LogView {
    /// Oldest first. There may be gaps between them.
    pub files: Vec<Arc<IndexedFile>>,
    /// The segments after those. Shards still hold their indexes.
    pub recent: Vec<Segment>,
    /// Entries below this position may be gone, or have moved to a compacted file.
    pub unbroken_from: LogPosition,
    pub room: Room,
    /// Of the timers and half messages, when the room last changed.
    pub waiting_bytes: u64,
    /// The reserve is used up too.
    pub is_log_full: bool,
}

/// A file that was sealed while the wall clock was ahead of the true time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StampedAhead {
    pub positions: Range<LogPosition>,
    /// The true time of the seal, as far as it is known. A record with a later store time was
    /// stamped by the wrong clock.
    pub sealed_at: UnixMillis,
    pub ahead_by: i64,
}

/// A file, and the store times that a search by time takes its records to have.
#[derive(Clone, Copy, Debug)]
pub struct TimedFile {
    pub file: LogFile,
    /// No record is older.
    earliest: UnixMillis,
    /// A record that claims to be newer counts as stored at this time.
    pub latest: UnixMillis,
}

impl TimedFile {
    pub fn overlaps(&self, times: &RangeInclusive<UnixMillis>) -> bool {
        self.latest >= *times.start() && self.earliest <= *times.end()
    }
}

impl LogView {
    pub fn start(&self) -> LogPosition {
        self.files.first().map_or(self.indexed_until(), |first| first.file.id.base)
    }

    pub fn indexed_until(&self) -> LogPosition {
        self.recent.first().map(|first| first.base).unwrap_or_default()
    }

    pub fn file_at(&self, position: LogPosition) -> Option<&LogFile> {
        let at = self.files.partition_point(|known| known.file.end <= position);
        Some(&self.files.get(at)?.file).filter(|file| file.id.base <= position)
    }

    /// The file that covers a position, whether it is sealed or not, and where it ends.
    pub fn locate(&self, position: LogPosition) -> Option<(FileId, LogPosition)> {
        let covers = |segment: &&Segment| (segment.base..segment.end()).contains(&position);
        let recent = || self.recent.iter().find(covers).map(|it| (it.id(), it.end()));
        self.file_at(position).map(|file| (file.id, file.end)).or_else(recent)
    }

    /// How far the clock was ahead at each file's seal, newest first. The present clock is taken to
    /// be right, so nothing of this is stored, and a clock that is behind leaves no trace.
    fn errors(&self, clock: &StoreClock) -> impl Iterator<Item = (&LogFile, i64)> {
        let highest = clock.offset().saturating_add(STEP_BACK_MILLIS);
        self.files.iter().rev().scan(clock.offset(), move |believed, known| {
            let offset = known.file.clock_offset();
            if offset <= highest {
                *believed = offset;
            }
            Some((&known.file, offset.saturating_sub(*believed)))
        })
    }

    /// Newest first.
    pub fn stamped_ahead(&self, clock: &StoreClock) -> Vec<StampedAhead> {
        let describe = |(file, ahead_by): (&LogFile, i64)| StampedAhead {
            positions: file.id.base..file.end,
            sealed_at: file.sealed_at.saturating_sub(ahead_by),
            ahead_by,
        };
        self.errors(clock).filter(|error| error.1 > 0).map(describe).collect()
    }

    /// In the order of `files`.
    pub fn timed_files(&self, clock: &StoreClock) -> Vec<TimedFile> {
        let timed = |(&file, ahead_by): (&LogFile, i64)| TimedFile {
            file,
            earliest: UnixMillis::MIN,
            latest: file.sealed_at.saturating_sub(ahead_by),
        };
        let mut files: Vec<_> = self.errors(clock).map(timed).collect();
        files.reverse();
        for at in 1..files.len() {
            let (before, this) = (files[at - 1], &mut files[at]);
            // Otherwise the store time has stepped back between the two.
            if before.file.sealed_at <= this.file.sealed_at && before.latest <= this.latest {
                this.earliest = before.latest;
            }
        }
        files
    }
}
