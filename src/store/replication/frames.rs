//! Reads frames back for a follower that is behind.

use super::Mark;
use crate::disk::Disk;
use crate::store::commit_log::scan::Scanner;
use crate::store::manifest::Manifest;
use crate::store::recovery::folder;
use crate::store::{Frame, Layout, StoreError, StoreResult};
use std::ops::RangeInclusive;

#[derive(Debug)]
pub enum ReadError {
    /// Retention has deleted or rewritten the segment.
    Gone,
    Failed(StoreError),
}

/// At least the first of the frames, and no more once they take `max_bytes` or their segment ends.
/// They must be written, and `from` must be at or before the first, in its segment.
pub fn read_frames(
    disk: &dyn Disk,
    layout: &Layout,
    from: Mark,
    sequences: RangeInclusive<u64>,
    max_bytes: usize,
) -> Result<Vec<Frame>, ReadError> {
    // The manifest changes before a file is touched, so it tells deletion from damage.
    read(disk, layout, from, sequences, max_bytes).map_err(|error| {
        match Manifest::read(disk, layout) {
            Ok(manifest) if from.segment.base < manifest.unbroken_from => ReadError::Gone,
            _ => ReadError::Failed(error),
        }
    })
}

fn read(
    disk: &dyn Disk,
    layout: &Layout,
    Mark { segment, position, .. }: Mark,
    sequences: RangeInclusive<u64>,
    max_bytes: usize,
) -> StoreResult<Vec<Frame>> {
    let path = layout.segment(segment.base);
    let file = disk.open_to_read(&path)?;
    let mut scanner = Scanner::new(&*file, segment, None);
    scanner.position = position;
    let (mut frames, mut bytes) = (Vec::new(), 0);
    while bytes < max_bytes && !scanner.is_sealed {
        let Some(frame) = scanner.next_frame()? else {
            let cause = "a frame that a follower needs is not whole";
            return Err(StoreError::DamagedLog { path, position: scanner.position, cause });
        };
        let sequence = frame.header.sequence;
        if sequences.contains(&sequence) {
            let next =
                frame.header.seals.then(|| folder::read_segment(disk, layout, segment.end()));
            let frame = Frame::scanned(frame, segment, next.transpose()?);
            bytes += frame.size();
            frames.push(frame);
        }
        if sequence >= *sequences.end() {
            break;
        }
    }
    // The pages will not be wanted again, and the open segment's would slow its direct writes. While
    // the next read goes on in this file, it needs what the kernel has read ahead.
    if bytes < max_bytes || scanner.is_sealed {
        file.drop_cache();
    }
    Ok(frames)
}
