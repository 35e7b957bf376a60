//! Replaces this member's store with another's, as of that one's newest checkpoint.
//!
//! A file gets its indexes only once it is whole and verified. So a copy that was interrupted goes on
//! with the first file that has none, and a member that was away fetches only what it lacks. The
//! folder holds no store that opens until the copy has finished.

use super::download::{Download, verified};
use super::files::{FilePeer, FileRequest, Listing, MOST_READ_BYTES, OpenFile, ask_for, read_from};
use crate::disk::{self, Disk, DiskError};
use crate::model::LogPosition;
use crate::store::manifest::Manifest;
use crate::store::recovery::folder::{self, Format};
use crate::store::segment_manager::Spares;
use crate::store::{
    Layout, LogFile, LoggedMembers, StoreError, StoreResult, checkpoint, small_file,
};
use bytes::Bytes;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

#[derive(Debug, thiserror::Error)]
pub enum CopyError {
    /// Another member, or this one a moment later, may do better.
    #[error("{0}")]
    Source(#[from] io::Error),
    /// The file has been fetched, and does not verify.
    #[error("its file {} is damaged, or was replaced during the copy", .0.file_name().unwrap_or_default().display())]
    Damaged(PathBuf),
    #[error(transparent)]
    Own(#[from] StoreError),
}

impl From<DiskError> for CopyError {
    fn from(error: DiskError) -> Self {
        Self::Own(error.into())
    }
}

/// Where the copied log ends.
pub struct Copied {
    pub end: LogPosition,
    pub members: LoggedMembers,
}

fn unfit(cause: &str) -> CopyError {
    io::Error::other(cause).into()
}

/// The members in the newest checkpoint, which tell whose store this is even if it does not open.
pub fn checkpointed_members(disk: &dyn Disk, layout: &Layout) -> Option<LoggedMembers> {
    let slots =
        (0..checkpoint::SLOTS).filter_map(|slot| checkpoint::read(disk, layout, slot).ok()?);
    LoggedMembers::find(&slots.max_by_key(|it| it.position)?.entries)
}

pub fn has_manifest(disk: &dyn Disk, layout: &Layout) -> bool {
    Manifest::read(disk, layout).is_ok()
}

/// Whether retention has deleted or rewritten this file.
pub fn has_left_log(disk: &dyn Disk, layout: &Layout, path: &Path) -> bool {
    let base = path.file_name().and_then(|name| Layout::base_of(name.to_str()?));
    Manifest::read(disk, layout).ok().zip(base).is_some_and(|(manifest, base)| {
        base < manifest.unbroken_from
            && manifest.files.iter().all(|file| layout.file(file.id) != path)
    })
}

/// Makes the next copy verify every file that it keeps.
pub fn distrust_files(disk: &dyn Disk, layout: &Layout) -> StoreResult<()> {
    let folder = layout.index_dir();
    disk.create_dir(&folder)?;
    disk.list(&folder)?.iter().try_for_each(|name| disk.remove(&folder.join(name)))?;
    Ok(disk.sync_dir(&folder)?)
}

/// `is_fit` is given the sequence number of the checkpoint's last frame, and its members.
/// `has_fetched` is set once a file has been added.
pub fn copy_store(
    disk: &Arc<dyn Disk>,
    layout: &Layout,
    peer: &mut dyn FilePeer,
    is_fit: &dyn Fn(u64, &LoggedMembers) -> bool,
    has_fetched: &mut bool,
) -> Result<Copied, CopyError> {
    let (shared_disk, disk) = (disk.clone(), &**disk);
    let Listing { manifest, segments, open_segment, checkpoint_bytes } =
        ask_for(peer, FileRequest::List)?;
    let checkpoint_file = Bytes::from(read_from(peer, 0, checkpoint_bytes as usize)?);
    let checkpoint = checkpoint::decode(&checkpoint_file)
        .filter(|it| it.position == open_segment.base && open_segment.is_possible())
        .ok_or_else(|| unfit("its checkpoint is damaged"))?;
    let members =
        LoggedMembers::find(&checkpoint.entries).filter(|it| is_fit(checkpoint.link.sequence, it));
    let members = members.ok_or_else(|| unfit("it has no checkpoint that is new enough yet"))?;
    let files = Vec::from_iter(manifest.files.iter().chain(&segments).copied());

    // What is not wanted goes first, since the disk may be full of it.
    for folder in [layout.log_dir(), layout.index_dir(), layout.compacted_dir()] {
        disk.create_dir(&folder)?;
    }
    for path in [layout.manifest(), layout.synced(), layout.clock()] {
        disk::remove_if_present(disk, &path)?;
    }
    disk.sync_dir(layout.root())?;
    folder::delete_stray_files(disk, layout, files.iter().map(|file| file.id))?;
    folder::delete_unlisted_compacted(disk, layout, &manifest)?;
    for file in &files {
        if !has_file(disk, layout, file)? {
            fetch(disk, layout, peer, file)?;
            *has_fetched = true;
        }
    }

    let mut spares = Spares::new(shared_disk, layout.clone(), open_segment.size);
    spares.add_new()?;
    spares.make_segment(open_segment.base, open_segment.salt)?;
    for slot in 0..checkpoint::SLOTS {
        disk::replace(disk, layout.checkpoint(slot), &checkpoint_file)?;
    }
    [layout.log_dir(), layout.compacted_dir()].iter().try_for_each(|it| disk.sync_dir(it))?;
    small_file::write_synced(disk, layout, open_segment.first_frame())?;
    Manifest::write(&manifest, disk, layout)?;
    Format::Current.write(disk, layout)?;
    Ok(Copied { end: open_segment.first_frame(), members })
}

fn has_file(disk: &dyn Disk, layout: &Layout, file: &LogFile) -> StoreResult<bool> {
    Ok(verified(disk, layout, file)? == Some(*file))
}

fn fetch(
    disk: &dyn Disk,
    layout: &Layout,
    peer: &mut dyn FilePeer,
    file: &LogFile,
) -> Result<(), CopyError> {
    let OpenFile { bytes, .. } = ask_for(peer, FileRequest::Open(file.id))?;
    let download = Download::start(disk, layout, file, bytes)?;
    let used = file.segment().map_or(bytes, |segment| segment.size.min(file.used_bytes).into());
    for offset in (0..used).step_by(MOST_READ_BYTES as usize) {
        let length = (used - offset).min(MOST_READ_BYTES.into());
        download.write(offset, &read_from(peer, offset, length as usize)?)?;
    }
    let copy = download.publish()?;
    if !has_file(disk, layout, file)? {
        return Err(CopyError::Damaged(layout.file(file.id)));
    }
    copy.drop_cache();
    Ok(())
}
