//! The folder of a backup: a store, and a note that says where its log ends.
//!
//! A run leaves that store alone, and gathers what is new in `backup-incoming/`. It writes the note
//! there last. From then on the run counts as complete, and whoever finds that note moves the files
//! into place: the run itself, the next one, or a broker that opens the folder.

use super::BackupError;
use super::listing::Origin;
use crate::disk::{self, Disk, DiskError, DiskResult};
use crate::model::LogPosition;
use crate::store::commit_log::frame::FrameLink;
use crate::store::commit_log::segment::Segment;
use crate::store::recovery::folder::Format;
use crate::store::{Layout, StoreResult, checkpoint, small_file};
use serde::{Deserialize, Serialize};
use std::io;
use std::path::{Path, PathBuf};

/// A file system makes this at its root.
const LOST_AND_FOUND: &str = "lost+found";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Note {
    pub origin: Origin,
    pub open: Segment,
    pub end: LogPosition,
    /// `None` if the open segment is empty.
    pub last_frame: Option<FrameLink>,
}

impl Note {
    pub fn read(disk: &dyn Disk, layout: &Layout) -> DiskResult<Option<Self>> {
        let bytes = disk::read_if_present(disk, &layout.backup_note())?;
        Ok(bytes.and_then(|bytes| small_file::decode(&bytes)))
    }

    pub fn write(&self, disk: &dyn Disk, layout: &Layout) -> DiskResult<()> {
        disk::replace(disk, layout.backup_note(), &small_file::encode(self))
    }
}

/// Whether a run has begun in this folder, and no broker has opened it since.
pub fn holds_backup(folder: &Path) -> bool {
    let layout = Layout::new(folder);
    layout.backup_note().is_file() || layout.backup_incoming().root().is_dir()
}

/// Says what is wrong with a folder that has no note, unless a first run may use it.
pub(super) fn objection_to(disk: &dyn Disk, layout: &Layout) -> DiskResult<Option<BackupError>> {
    let (root, incoming) = (layout.root(), layout.backup_incoming());
    let paths = Vec::from_iter(disk.list(root)?.into_iter().map(|name| root.join(name)));
    let is_other = |path: &PathBuf| path != incoming.root() && !path.ends_with(LOST_AND_FOUND);
    Ok(match paths.contains(&layout.format()) {
        true => Some(BackupError::NoBackup(root.into())),
        false => paths.iter().any(is_other).then(|| BackupError::OtherFiles(root.into())),
    })
}

pub(super) fn subfolders(layout: &Layout) -> [PathBuf; 3] {
    [layout.log_dir(), layout.compacted_dir(), layout.index_dir()]
}

pub(super) fn small_files(layout: &Layout) -> impl Iterator<Item = PathBuf> {
    let checkpoints = (0..checkpoint::SLOTS).map(|slot| layout.checkpoint(slot));
    checkpoints.chain([
        layout.manifest(),
        layout.synced(),
        layout.clock(),
        layout.changed_settings(),
        layout.format(),
    ])
}

/// Moves the files of a complete run into place, if there is one. It can be repeated after a crash.
pub(super) fn switch(disk: &dyn Disk, layout: &Layout) -> DiskResult<()> {
    let incoming = layout.backup_incoming();
    if Note::read(disk, &incoming)?.is_none() {
        return Ok(());
    }
    for (from, to) in subfolders(&incoming).iter().zip(subfolders(layout)) {
        disk.create_dir(&to)?;
        // An archive may have left out a folder that was empty.
        for name in disk::unless_damaged(disk.list(from))?.unwrap_or_default() {
            disk.rename(&from.join(&name), &to.join(&name))?;
        }
        disk.sync_dir(&to)?;
    }
    for (from, to) in small_files(&incoming).zip(small_files(layout)) {
        match disk.rename(&from, &to) {
            Err(error) if error.is_not_found() => {}
            other => other?,
        }
    }
    disk.sync_dir(layout.root())?;
    disk.rename(&incoming.backup_note(), &layout.backup_note())?;
    disk.sync_dir(incoming.root())?;
    disk.sync_dir(layout.root())
}

pub(super) fn delete_incoming(layout: &Layout) -> DiskResult<()> {
    let incoming = layout.backup_incoming();
    std::fs::remove_dir_all(incoming.root()).map_err(DiskError::at("delete", incoming.root()))
}

fn refusal(layout: &Layout, cause: &str) -> DiskError {
    DiskError::at("open", layout.root())(io::Error::other(cause))
}

/// For a reader that changes nothing, and would take a half-moved store for a damaged one.
pub(in crate::store) fn check_not_switching(disk: &dyn Disk, layout: &Layout) -> DiskResult<()> {
    let cause = "a backup was interrupted in its last step; run `ringmq backup` again, or start a \
                 broker on the folder";
    Note::read(disk, &layout.backup_incoming())?.map_or(Ok(()), |_| Err(refusal(layout, cause)))
}

/// Turns a backup into a store of its own, before anything writes to it. Any other folder stays as
/// it is.
pub(in crate::store) fn adopt(disk: &dyn Disk, layout: &Layout) -> StoreResult<()> {
    let is_there = |path: &Path| disk.open_to_read(path).is_ok();
    let has_incoming = is_there(layout.backup_incoming().root());
    // Where this refuses, a broker would start empty, and to clients it would have lost every message.
    if !has_incoming && !is_there(&layout.backup_note()) {
        let is_backup = |name| is_there(&Layout::new(layout.root().join(name)).backup_note());
        let has_backups = || disk.list(layout.root()).into_iter().flatten().any(is_backup);
        let cause = "it holds backups in folders of their own; name one of those with --data-dir";
        return match !is_there(&layout.format()) && has_backups() {
            true => Err(refusal(layout, cause).into()),
            false => Ok(()),
        };
    }
    switch(disk, layout)?;
    let Some(format) = Format::read(disk, layout)? else {
        let cause = "it holds a backup that has never finished; run `ringmq backup` again";
        return Err(refusal(layout, cause).into());
    };
    if has_incoming {
        delete_incoming(layout)?;
    }
    // The creation time of this file tells when the folder was restored.
    format.write(disk, layout)?;
    disk::remove_if_present(disk, &layout.backup_note())?;
    Ok(disk.sync_dir(layout.root())?)
}
