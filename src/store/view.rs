//! The list of the segments that exist. The segment manager publishes a new view on each change,
//! and a read keeps the view that it started with.

use super::commit_log::segment::Segment;
use super::parked::Parked;
use crate::model::{LogPosition, UnixMillis};
use std::sync::Arc;

#[derive(Clone, Copy, Debug)]
pub struct IndexedSegment {
    pub segment: Segment,
    /// No record in the segment is newer, and none after it is older.
    pub sealed_at: UnixMillis,
    /// The position of its last frame.
    pub seal: LogPosition,
}

#[derive(Clone, Debug, Default)]
pub struct LogView {
    /// The sealed segments that have their index files, oldest first.
    pub indexed: Vec<IndexedSegment>,
    /// The segments after those. Shards still hold their indexes.
    pub recent: Vec<Segment>,
    /// The parked files, which hold the waiting entries of deleted segments, oldest first.
    pub parked: Arc<[Parked]>,
    pub is_disk_full: bool,
    /// The reserve is used up too.
    pub is_log_full: bool,
}

impl LogView {
    pub fn start(&self) -> LogPosition {
        self.indexed.first().map_or(self.indexed_until(), |first| first.segment.base)
    }

    pub fn indexed_until(&self) -> LogPosition {
        let after_indexed = || self.indexed.last().map(|last| last.segment.end());
        self.recent.first().map(|first| first.base).or_else(after_indexed).unwrap_or_default()
    }

    pub fn parked_index_of(&self, position: LogPosition) -> Option<usize> {
        let at = self.parked.partition_point(|file| file.segment.end() <= position);
        self.parked.get(at).filter(|file| file.segment.base <= position).map(|_| at)
    }

    pub fn indexed_from(&self, position: LogPosition) -> Option<&IndexedSegment> {
        self.indexed.get(self.indexed.partition_point(|known| known.segment.end() <= position))
    }

    pub fn segment_of(&self, position: LogPosition) -> Option<Segment> {
        let indexed = self.indexed_from(position).map(|known| &known.segment);
        let found = indexed.or_else(|| self.recent.iter().find(|recent| position < recent.end()));
        found.filter(|segment| segment.base <= position).copied()
    }
}
