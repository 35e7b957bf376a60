//! Writes a segment's index files, and makes them again from the log when they are lost or damaged.

use super::commit_log::frame::FrameLink;
use super::commit_log::scan::Scanner;
use super::commit_log::segment::Segment;
use super::consume_queue::file::{read_ends, read_starts};
use super::consume_queue::{self, QueueEnds};
use super::view::{IndexedSegment, LogView};
use super::{
    Entry, Layout, SealPart, Sealed, ShardStore, StoreError, StoreResult, key_index, log_bounds,
};
use crate::disk::{self, Disk, DiskResult};
use crate::model::LogPosition;
use std::collections::BTreeMap;

pub(super) fn write_indexes(
    disk: &dyn Disk,
    layout: &Layout,
    parts: &[SealPart],
) -> DiskResult<()> {
    let Sealed { segment, link, .. } = parts[0].sealed;
    let queues: Vec<_> = parts.iter().map(|part| &part.queues).collect();
    consume_queue::file::write(disk, layout, &segment, link, &queues)?;
    key_index::file::write(disk, layout, &segment, link, parts.iter().flat_map(|part| &part.keys))
}

pub(super) fn remove(disk: &dyn Disk, layout: &Layout, base: LogPosition) -> DiskResult<()> {
    disk::remove_if_present(disk, &layout.queue_index(base))?;
    disk::remove_if_present(disk, &layout.key_index(base))
}

/// Indexes a sealed segment in memory, given the queues' ends at its start.
fn scan(
    disk: &dyn Disk,
    layout: &Layout,
    segment: Segment,
    ends: QueueEnds,
) -> StoreResult<SealPart> {
    let (path, mut store) = (layout.segment(segment.base), ShardStore::new(0));
    store.start_at(segment.base, ends.into_iter());
    let file = disk.open(&path)?;
    let mut scanner = Scanner::new(&*file, segment, None);
    while let Some(frame) = scanner.next_frame()? {
        for (position, entry) in Entry::all(&frame.entries, frame.entries_position()) {
            store.index(position, &entry);
            store.skip_lost(position, &entry, |_| true);
        }
    }
    let Some(link) = scanner.link.filter(|_| scanner.is_sealed) else {
        let cause = "a frame of a sealed segment is not whole";
        return Err(StoreError::DamagedLog { path, position: scanner.position, cause });
    };
    Ok(store.seal(Sealed { segment, link, wants_checkpoint: false }, Vec::new()))
}

/// Every queue's end after the log's first segment. Writes nothing, since that is about to go.
pub(super) fn ends_of_oldest(
    disk: &dyn Disk,
    layout: &Layout,
    segment: Segment,
    next: Option<Segment>,
) -> StoreResult<QueueEnds> {
    match read_ends(disk, layout, &segment) {
        Err(StoreError::DamagedIndex(path)) => {
            tracing::warn!(?path, "an index is damaged; retention reads its segment instead");
        }
        other => return other,
    }
    let min_offsets = log_bounds::read_log_start(disk, layout)?.min_offsets;
    let scanned = scan(disk, layout, segment, min_offsets.clone());
    let damage = match scanned.map_err(|error| error.blame_log_at(segment.base)) {
        Err(damage @ StoreError::DamagedLog { .. }) => damage,
        other => return Ok(other?.queues.ends()),
    };
    let starts = match next.map(|next| read_starts(disk, layout, &next)) {
        None | Some(Err(StoreError::DamagedIndex(_))) => return Err(damage),
        Some(starts) => starts?,
    };
    tracing::warn!(path = ?layout.segment(segment.base), "retention deletes a damaged segment");
    // The next index leaves out a topic that its segment deletes, and a replay still meets it.
    Ok(BTreeMap::from_iter(min_offsets.into_iter().chain(starts)).into_iter().collect())
}

/// The sealed segments from the start of the log up to some point.
pub(super) struct IndexedPrefix<'a> {
    pub disk: &'a dyn Disk,
    pub layout: &'a Layout,
    pub min_offsets: &'a QueueEnds,
    pub indexed: &'a [IndexedSegment],
}

impl IndexedPrefix<'_> {
    /// Every queue's end after these segments. Rebuilds the damaged indexes that this meets.
    pub(super) fn ends(&self) -> StoreResult<QueueEnds> {
        let mut sound = self.indexed.len();
        let mut ends = loop {
            let Some(last) = self.indexed[..sound].last() else { break self.min_offsets.clone() };
            match read_ends(self.disk, self.layout, &last.segment) {
                Err(StoreError::DamagedIndex(path)) => {
                    tracing::warn!(?path, "rebuilding a damaged index");
                    sound -= 1;
                }
                other => break other?,
            }
        };
        for damaged in &self.indexed[sound..] {
            let part = [scan(self.disk, self.layout, damaged.segment, ends)?];
            write_indexes(self.disk, self.layout, &part)?;
            ends = part[0].queues.ends();
        }
        Ok(ends)
    }

    /// Writes the indexes of the segment that follows these, and returns its last frame's link.
    pub(super) fn rebuild_next(&self, segment: Segment) -> StoreResult<FrameLink> {
        let part = [scan(self.disk, self.layout, segment, self.ends()?)?];
        write_indexes(self.disk, self.layout, &part)?;
        Ok(part[0].sealed.link)
    }
}

/// Rebuilds a segment's indexes while the broker runs. Retention may be ahead of `view`, and may
/// delete the segment at any moment.
pub(super) fn rebuild_live(
    disk: &dyn Disk,
    layout: &Layout,
    view: &LogView,
    base: LogPosition,
) -> StoreResult<()> {
    let start = log_bounds::read_log_start(disk, layout)?;
    let index_of = |base| view.indexed.partition_point(|known| known.segment.base < base);
    let (first, damaged) = (index_of(start.position), index_of(base));
    let indexed = view.indexed.get(first..damaged).ok_or(StoreError::Expired)?;
    let prefix = IndexedPrefix { disk, layout, min_offsets: &start.min_offsets, indexed };
    let rebuilt = prefix.rebuild_next(view.indexed[damaged].segment);
    let passed = index_of(log_bounds::read_log_start(disk, layout)?.position);
    view.indexed[first..passed]
        .iter()
        .try_for_each(|old| remove(disk, layout, old.segment.base))?;
    rebuilt.map(drop)
}
