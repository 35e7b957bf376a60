//! Decides what the bytes after the last whole frame are.
//!
//! | After the last whole frame | Verdict |
//! |---|---|
//! | Zeros, or old bytes behind padding, and no later frame header | A clean end |
//! | Anything, if the `synced` note, an index, or a later frame or segment vouches for it | Damage: refuse |
//! | Anything else | A torn write: keep the bytes aside, and erase them |

use super::folder;
use crate::disk::{self, BLOCK_BYTES, Disk, File};
use crate::model::LogPosition;
use crate::store::commit::MAX_APPEND_BYTES;
use crate::store::commit_log::frame::{FrameHeader, HEADER_BYTES};
use crate::store::commit_log::scan::{Remainder, Scanner};
use crate::store::commit_log::segment::Segment;
use crate::store::{Layout, StoreError, StoreResult, WRITES_IN_FLIGHT, small_file, table};

const MOST_BYTES_IN_FLIGHT: usize = WRITES_IN_FLIGHT * (MAX_APPEND_BYTES + 2 * BLOCK_BYTES);

/// Leaves the segment clean and synced. Returns the bytes of its last block, up to the log's end.
/// The log is known to have been synced up to `vouched`.
pub(super) fn make_clean(
    disk: &dyn Disk,
    layout: &Layout,
    segment: &Segment,
    file: &dyn File,
    scanner: &mut Scanner<'_>,
    (vouched, is_member): (LogPosition, bool),
) -> StoreResult<Vec<u8>> {
    let end = scanner.position;
    let damaged =
        |cause| StoreError::DamagedLog { path: layout.segment(segment.base), position: end, cause };
    if vouched > end {
        return Err(damaged("the log was synced beyond this point, but no whole frame is here"));
    }
    if table::read_header(disk, &layout.queue_index(segment.id()), segment.id())?.is_some() {
        return Err(damaged("the segment was sealed and indexed, but no whole frame is here"));
    }
    for base in folder::segment_bases(disk, layout)?.into_iter().filter(|&base| base > segment.base)
    {
        if folder::has_frames(disk, layout, &folder::open_segment(disk, layout, base)?)? {
            return Err(damaged("a later segment holds frames, but no whole frame is here"));
        }
    }
    let Remainder { last_header: later, is_torn } = scanner.remainder()?;
    // A member has the note from its first frame on, and its vote rests on what it would cut off.
    if is_member && is_torn && small_file::find_synced(disk, layout)?.is_none() {
        return Err(damaged("no whole frame is here, and the file `synced` is lost too"));
    }
    // A follower puts many frames into one write, so what they say of each other proves nothing.
    let vouches = |later: FrameHeader| match is_member {
        true => later.position > end.plus(MOST_BYTES_IN_FLIGHT),
        false => later.synced > end,
    };
    if later.is_some_and(vouches) {
        return Err(damaged("a later frame was written after this one was synced"));
    }

    let offset = segment.offset_of(end);
    if is_torn {
        let known_end = later.map_or(end, |later| later.end()).plus(HEADER_BYTES);
        let torn_end = LogPosition(known_end.0.next_multiple_of(BLOCK_BYTES as u64));
        let torn = scanner.bytes_at(end, (torn_end.0 - end.0) as usize)?;
        let kept_in = layout.torn_tail(end);
        disk::replace(disk, kept_in.clone(), &torn)?;
        file.write_at(offset as u64, &vec![0; torn.len()])?;
        tracing::warn!(
            position = end.0,
            bytes = torn.len(),
            ?kept_in,
            "cut a torn write off the log"
        );
    }
    // What was read may never have been synced, and is about to be served.
    file.sync()?;
    let partial_block =
        file.read_at((offset - offset % BLOCK_BYTES) as u64, offset % BLOCK_BYTES)?;
    file.drop_cache();
    Ok(partial_block)
}
