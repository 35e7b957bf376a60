//! Takes files out of the log, in an order that a crash at any point cannot harm: first both
//! checkpoints pass them, then the manifest changes, and only then are they deleted.

use super::{ManagerOutput, Room, SPARE_SEGMENTS, SegmentManager};
use crate::disk;
use crate::model::{LogPosition, Now};
use crate::store::manifest::Manifest;
use crate::store::view::IndexedFile;
use crate::store::{AckMode, CommitInput, FileId, LogFile, StoreResult, checkpoint};
use std::sync::Arc;
use std::time::Duration;

/// Freeing a whole file at once holds up the log's syncs, by tens of milliseconds where the file
/// system discards the blocks. So it is freed at about 128 MB a second, unless many files wait.
const FREED_PER_STEP: u64 = 1 << 20;
const PAUSE_AFTER_STEP: Duration = Duration::from_millis(8);
const MOST_WAITING_FILES: usize = 64;

/// A retired file that is being freed from its end.
#[derive(Clone, Copy)]
pub(super) struct Freeing {
    id: FileId,
    bytes: u64,
    bytes_left: u64,
    due: Duration,
}

/// Files with nothing live in them but what `new` holds.
pub struct Replacement {
    /// Oldest first.
    pub(in crate::store) old: Vec<LogFile>,
    pub(in crate::store) new: Option<Arc<IndexedFile>>,
}

pub(in crate::store) struct Checkpoints {
    /// Of each slot; zero for an empty or damaged one.
    pub positions: [LogPosition; checkpoint::SLOTS],
    /// Of the latest.
    pub bytes: u64,
    pub is_asked_for: bool,
}

impl Checkpoints {
    pub(super) fn older(&self) -> usize {
        usize::from(self.positions[1] < self.positions[0])
    }
}

impl SegmentManager {
    pub(super) fn replace_files(&mut self, _: Now) -> StoreResult<bool> {
        let last = self.replacement.as_ref().and_then(|it| it.old.last());
        let Some(end) = last.map(|last| last.end) else { return Ok(false) };
        if !self.bring_checkpoints_to(end)? {
            return Ok(false);
        }
        // What made an entry dead is acknowledged, but with `--ack written` it may not be synced.
        if self.settings.ack == AckMode::Written {
            for segment in &self.view.recent {
                self.disk.open(&self.layout.segment(segment.base))?.sync()?;
            }
        }
        let Some(Replacement { old, new }) = &self.replacement else { return Ok(false) };
        let is_old =
            |known: &Arc<IndexedFile>| old.binary_search_by_key(&known.file.id, |it| it.id).is_ok();
        let (retired, mut files): (Vec<_>, Vec<_>) =
            self.view.files.iter().cloned().partition(is_old);
        files.extend(new.clone());
        files.sort_by_key(|known| known.file.id);
        let unbroken_from = self.view.unbroken_from.max(end);
        let listed = files.iter().map(|known| known.file).filter(|file| file.end <= unbroken_from);
        Manifest { unbroken_from, files: listed.collect() }.write(&*self.disk, &self.layout)?;

        // From here on, recovery would finish the job.
        (self.view.files, self.view.unbroken_from, self.replacement) = (files, unbroken_from, None);
        self.retired.extend(retired);
        self.publish_view();
        Ok(true)
    }

    /// Deletes one file that no view lists any more, or keeps it as a spare.
    pub(super) fn delete_retired(&mut self, now: Now) -> StoreResult<bool> {
        let is_next = |it: &Arc<IndexedFile>| {
            Arc::strong_count(it) == 1 && self.freeing.is_none_or(|begun| begun.id == it.file.id)
        };
        let Some(at) = self.retired.iter().position(is_next) else { return Ok(false) };
        let file = self.retired[at].file;
        let [path, queues, keys] = self.layout.file_and_indexes(file.id);
        let is_reused = file.segment().is_some_and(|it| it.size == self.spares.size())
            && file.freed_from().is_none()
            && self.freeing.is_none()
            && self.can_use_another_spare()?
            && !self.disk.is_copied_on_write(&path);
        if !is_reused && self.free_gradually(&file, now)? {
            return Ok(false);
        }
        let others_before = self.others_bytes()?;
        match if is_reused { self.spares.add_used(&path) } else { self.disk.remove(&path) } {
            Err(error) if error.is_not_found() => tracing::warn!("{error}"),
            other => other?,
        }
        self.retired.remove(at);
        let bytes = self.freeing.take().map_or(file.disk_bytes(), |begun| begun.bytes_left);
        [queues, keys].iter().try_for_each(|index| disk::remove_if_present(&*self.disk, index))?;
        self.note_deletion(others_before, bytes as i64, now)?;
        if is_reused {
            // Or a power cut could bring back the old name, for a file with a new segment in it.
            self.disk.sync_dir(&self.layout.log_dir())?;
        }
        Ok(true)
    }

    /// How much of the retired files is freed already.
    pub(super) fn freed_bytes(&self) -> u64 {
        self.freeing.map_or(0, |begun| begun.bytes - begun.bytes_left)
    }

    /// Frees the next part of the file if that is due. Returns false once the rest is to go at once.
    fn free_gradually(&mut self, file: &LogFile, now: Now) -> StoreResult<bool> {
        let (id, bytes, due) = (file.id, file.disk_bytes(), now.uptime);
        let mut freeing = self.freeing.unwrap_or(Freeing { id, bytes, bytes_left: bytes, due });
        let is_urgent = self.view.room > Room::Enough
            || self.retired.len() > MOST_WAITING_FILES
            || !self.has_room_for_a_spare(now)?;
        if is_urgent || freeing.bytes_left <= FREED_PER_STEP {
            return Ok(false);
        }
        if freeing.due <= now.uptime {
            let others_before = self.others_bytes()?;
            (freeing.bytes_left, freeing.due) =
                (freeing.bytes_left - FREED_PER_STEP, now.uptime + PAUSE_AFTER_STEP);
            self.freeing = Some(freeing);
            let open = self.disk.open(&self.layout.file(id));
            // The sync makes the file system free this part now. Deletion reports what is wrong.
            let freed =
                open.and_then(|it| it.free_from(freeing.bytes_left).and_then(|()| it.sync()));
            self.note_deletion(others_before, FREED_PER_STEP as i64, now)?;
            return Ok(freed.is_ok());
        }
        Ok(true)
    }

    /// Allows one spare more than usual. A new spare is made as soon as the log takes one, before
    /// the next deletion, so no deleted file would be reused otherwise. Freeing a file's blocks can
    /// hold up the disk for 50 ms.
    fn can_use_another_spare(&self) -> StoreResult<bool> {
        Ok(self.spare_count() <= SPARE_SEGMENTS && self.has_working_room()?)
    }

    pub(super) fn ask_for_checkpoint(&mut self) {
        if !std::mem::replace(&mut self.checkpoints.is_asked_for, true) {
            self.outputs.push(ManagerOutput::Commit(CommitInput::CheckpointNow));
        }
    }

    /// A file may go only when neither checkpoint needs it for its replay.
    fn bring_checkpoints_to(&mut self, position: LogPosition) -> StoreResult<bool> {
        let older = self.checkpoints.older();
        let (newer, positions) = (1 - older, &mut self.checkpoints.positions);
        if positions[newer] < position {
            self.ask_for_checkpoint();
            return Ok(false);
        }
        if positions[older] < position {
            if !checkpoint::copy(&*self.disk, &self.layout, newer, older)? {
                positions[newer] = LogPosition(0);
                return self.bring_checkpoints_to(position);
            }
            positions[older] = positions[newer];
        }
        Ok(true)
    }
}
