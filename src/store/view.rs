//! Which segments exist. The keeper publishes a new view on each change; a read holds one.

use super::commit_log::segment::Segment;
use crate::model::{LogPosition, UnixMillis};

#[derive(Clone, Copy, Debug)]
pub struct Indexed {
    pub segment: Segment,
    /// No record in the segment is newer, and none after it is older.
    pub sealed_at: UnixMillis,
}

#[derive(Clone, Debug, Default)]
pub struct LogView {
    /// The sealed segments that have their index files, oldest first.
    pub indexed: Vec<Indexed>,
    /// The segments after those. Shards still hold their indexes.
    pub recent: Vec<Segment>,
}

impl LogView {
    pub fn start(&self) -> LogPosition {
        self.indexed.first().map_or(self.indexed_until(), |first| first.segment.base)
    }

    pub fn indexed_until(&self) -> LogPosition {
        let after_indexed = || self.indexed.last().map(|last| last.segment.end());
        self.recent.first().map(|first| first.base).or_else(after_indexed).unwrap_or_default()
    }

    pub fn segment_of(&self, position: LogPosition) -> Option<Segment> {
        let at = self.indexed.partition_point(|known| known.segment.end() <= position);
        let indexed = self.indexed.get(at).map(|known| &known.segment);
        let found = indexed.or_else(|| self.recent.iter().find(|recent| position < recent.end()));
        found.filter(|segment| segment.base <= position).copied()
    }
}
