//! Takes the end off a member's log.

use crate::disk::{self, BLOCK_BYTES, Disk};
use crate::model::{LogPosition, Now};
use crate::store::recovery::folder;
use crate::store::{
    Checkpoint, Chunk, Layout, MemberStart, Replay, Sealed, StoreResult, StoreSettings, ViewUpdate,
    recover,
};
use std::ops::Range;
use std::sync::Arc;

const PIECE_BYTES: usize = 1 << 20;

/// Erases uncommitted frames that the leader has replaced. Their entries would still pass their
/// checksums, so all of the range is overwritten. After a crash it can be done again.
pub fn cut_log(disk: &dyn Disk, layout: &Layout, cut: Range<LogPosition>) -> StoreResult<()> {
    let mut bases = folder::segment_bases(disk, layout)?;
    while let Some(base) = bases.pop_if(|base| *base > cut.start) {
        disk::remove_if_present(disk, &layout.segment(base))?;
    }
    disk.sync_dir(&layout.log_dir())?;
    // A segment that is missing or damaged is recovery's to report.
    let Some(&base) = bases.last() else { return Ok(()) };
    let file = disk.open(&layout.segment(base))?;
    file.wait_for_writer()?;
    let end = (cut.end.plus(BLOCK_BYTES).0 - base.0).min(file.size()?);
    for offset in (cut.start.0 - base.0..end).step_by(PIECE_BYTES) {
        file.write_at(offset, &vec![0; PIECE_BYTES.min((end - offset) as usize)])?;
    }
    file.sync()?;
    file.drop_cache();
    Ok(())
}

struct NoState;

impl Replay for NoState {
    fn restore(&mut self, _: &Checkpoint) -> StoreResult<()> {
        Ok(())
    }

    fn update_view(&mut self, _: &ViewUpdate) {}

    fn replay(&mut self, _: &Chunk) -> StoreResult<()> {
        Ok(())
    }

    fn seal(&mut self, _: Sealed) {}
}

/// Cuts off a member's torn last write, which a lone broker could take for damage.
pub fn tidy_log_end(
    disk: &Arc<dyn Disk>,
    layout: &Layout,
    start: MemberStart,
    now: Now,
) -> StoreResult<()> {
    let settings = StoreSettings::for_tools();
    recover(disk, layout, settings, (&mut NoState, Some(start)), 0, &|| false, now).map(drop)
}
