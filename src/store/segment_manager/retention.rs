//! Deletes the oldest segments, in an order that a crash at any point cannot harm.

use super::{ManagerOutput, SPARE_SEGMENTS, SegmentManager};
use crate::model::{LogPosition, Now};
use crate::store::log_bounds::{self, LogStart};
use crate::store::view::IndexedSegment;
use crate::store::{CommitInput, StoreError, StoreResult, ViewUpdate, checkpoint, indexing};
use std::sync::Arc;
use std::time::Duration;

/// Each try may read a whole segment.
const PAUSE_AFTER_DAMAGE: Duration = Duration::from_secs(60);

impl SegmentManager {
    /// Deletes at most one segment. Returns whether it did.
    pub(super) fn expire_oldest(&mut self, now: Now) -> StoreResult<bool> {
        self.is_deletion_due = false;
        if now.uptime < self.retention_due {
            return Ok(false);
        }
        match self.delete_oldest_if_due(now) {
            // Going on would lose what a repair can save, and the rest of the log is still good.
            Err(damage @ StoreError::DamagedLog { .. }) => {
                tracing::error!("retention is held up: {damage}");
                self.is_deletion_due = false;
                self.retention_due = now.uptime + PAUSE_AFTER_DAMAGE;
                Ok(false)
            }
            other => other,
        }
    }

    fn delete_oldest_if_due(&mut self, now: Now) -> StoreResult<bool> {
        let Some(&oldest) = self.view.indexed.first() else { return Ok(false) };
        let Some(setting) = self.reason_to_delete(&oldest, now)? else { return Ok(false) };
        self.is_deletion_due = true;
        let segment = oldest.segment;
        if !self.bring_checkpoints_to(segment.end())? {
            return Ok(false);
        }
        let Some(parked) = self.park(segment)? else { return Ok(false) };
        let next = self.view.indexed.get(1).map(|next| next.segment);
        let min_offsets = indexing::ends_of_oldest(&*self.disk, &self.layout, segment, next)?;
        let start = LogStart { position: segment.end(), min_offsets, parked: parked.to_vec() };
        log_bounds::write_log_start(&*self.disk, &self.layout, &start)?;
        self.view.parked = parked;
        self.view.indexed.remove(0);
        self.expiries.pop_front();
        self.outputs.push(ManagerOutput::EveryShard(ViewUpdate {
            min_offsets: Some(Arc::new(start.min_offsets)),
            deleted_by: Some(setting),
            ..ViewUpdate::of(self.view.clone())
        }));

        // From here on, recovery would finish the job.
        let path = self.layout.segment(segment.base);
        let is_reused = segment.size == self.settings.segment_bytes
            && self.can_use_another_spare()
            && !self.disk.is_copied_on_write(&path);
        match if is_reused { self.spares.add_used(&path) } else { self.disk.remove(&path) } {
            Err(error) if error.is_not_found() => tracing::warn!("{error}"),
            other => other?,
        }
        indexing::remove(&*self.disk, &self.layout, segment.base)?;
        self.disk.sync_dir(&self.layout.log_dir())?;
        tracing::debug!(?path, setting, "retention deleted a segment");
        Ok(true)
    }

    /// Allows one spare more than usual. A new spare is made as soon as the log takes one, before
    /// the next deletion, so no deleted file would be reused otherwise. Freeing a file's blocks can
    /// hold up the disk for 50 ms.
    fn can_use_another_spare(&self) -> bool {
        let space = || self.disk.space(self.layout.root());
        let has_room = || space().is_ok_and(|space| space.available >= self.room_for_a_spare());
        self.spare_count() < SPARE_SEGMENTS || (self.spare_count() == SPARE_SEGMENTS && has_room())
    }

    fn reason_to_delete(
        &self,
        oldest: &IndexedSegment,
        now: Now,
    ) -> StoreResult<Option<&'static str>> {
        let retention = self.settings.retention;
        if self.expiries.front().is_some_and(|&expiry| expiry <= now.uptime) {
            return Ok(Some("--retention"));
        }
        let log_bytes = self.open_segment().end().0 - oldest.segment.base.0;
        if retention.bytes.is_some_and(|limit| log_bytes > limit) {
            return Ok(Some("--retention-size"));
        }
        let Some(share) = retention.disk_share else { return Ok(None) };
        let space = self.disk.space(self.layout.root())?;
        let is_over = space.used as f64 > share * (space.used + space.available) as f64;
        // On a small disk the reserve can run out before the share is reached.
        let is_tight = space.available < self.room_for_a_spare();
        Ok((is_over || is_tight).then_some("--retention-disk"))
    }

    /// A segment may go only when neither checkpoint needs it for its replay.
    fn bring_checkpoints_to(&mut self, position: LogPosition) -> StoreResult<bool> {
        let older = self.older_checkpoint();
        let newer = 1 - older;
        if self.checkpoints[newer] < position {
            if !std::mem::replace(&mut self.has_asked_for_checkpoint, true) {
                self.outputs.push(ManagerOutput::Commit(CommitInput::CheckpointNow));
            }
            return Ok(false);
        }
        if self.checkpoints[older] < position {
            if !checkpoint::copy(&*self.disk, &self.layout, newer, older)? {
                self.checkpoints[newer] = LogPosition(0);
                return self.bring_checkpoints_to(position);
            }
            self.checkpoints[older] = self.checkpoints[newer];
        }
        Ok(true)
    }
}
