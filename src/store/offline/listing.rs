//! Stands in for a lost manifest, with the files that are there.

use super::salvage::DamagedFile;
use crate::disk::{self, BLOCK_BYTES, Disk};
use crate::model::LogPosition;
use crate::store::commit_log::segment::Segment;
use crate::store::manifest::Manifest;
use crate::store::{Layout, LogFile, StoreResult};
use std::cmp::Reverse;

/// `segments` are the bases in the names of the segments, sorted. The log must be unbroken from the
/// checkpoint on, if there is one.
pub(super) fn list_files(
    disk: &dyn Disk,
    layout: &Layout,
    segments: &[LogPosition],
    checkpoint: Option<LogPosition>,
) -> StoreResult<Manifest> {
    let mut found = Vec::new();
    for name in disk::unless_damaged(disk.list(&layout.compacted_dir()))?.unwrap_or_default() {
        let path = layout.compacted_dir().join(name);
        found.extend(
            DamagedFile::open(disk, &path)?.footer()?.filter(|it| layout.file(it.id) == path),
        );
    }
    for &base in segments {
        let file = DamagedFile::open(disk, &layout.segment(base))?;
        let claimed = Segment::claimed_by(&file.read(0, BLOCK_BYTES)?, base);
        let size = u32::try_from(file.size).unwrap_or(0).max(BLOCK_BYTES as u32);
        found.extend(claimed.map(|claimed| LogFile::unread(Segment { size, ..claimed })));
    }
    // A crash may have left a file beside the one that replaces it. The newer has all that is live.
    found.sort_by_key(|file| (file.id.base, Reverse(file.id.generation)));
    found.dedup_by(|later, kept| later.id.base < kept.end && kept.id.is_compacted());

    let mut unbroken_from = found.last().map(|last| last.end).or(checkpoint).unwrap_or_default();
    while let Some(last) = found.pop_if(|last| {
        let is_replayed = checkpoint.is_some_and(|checkpoint| last.id.base >= checkpoint);
        !last.id.is_compacted() && (last.end == unbroken_from || is_replayed)
    }) {
        unbroken_from = last.id.base;
    }
    let earliest = found.last().map_or(LogPosition(0), |last| last.end);
    Ok(Manifest {
        unbroken_from: checkpoint
            .unwrap_or(unbroken_from)
            .clamp(earliest.min(unbroken_from), unbroken_from),
        files: found,
    })
}
