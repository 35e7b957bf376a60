//! Makes a new data folder, or finds the segments of an old one.

use crate::disk::{self, Disk, TEMPORARY_SUFFIX};
use crate::model::LogPosition;
use crate::store::commit_log::FORMAT_VERSION;
use crate::store::commit_log::frame::HEADER_BYTES;
use crate::store::commit_log::segment::Segment;
use crate::store::parked::Parked;
use crate::store::segment_manager::Spares;
use crate::store::{Layout, StoreError, StoreResult};
use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

pub fn format_line() -> String {
    format!("ringmq store {FORMAT_VERSION}\n")
}

/// Returns whether a store exists. Writes nothing.
pub fn check_format(disk: &dyn Disk, layout: &Layout) -> StoreResult<bool> {
    match disk::read_if_present(disk, &layout.format())? {
        None => Ok(false),
        Some(bytes) if bytes == format_line().as_bytes() => Ok(true),
        Some(bytes) => {
            let found = String::from_utf8_lossy(&bytes).trim().chars().take(60).collect();
            Err(StoreError::UnknownFormat { path: layout.format(), found })
        }
    }
}

/// Creates an empty store. The `format` file is written last, so a store that has it is complete.
pub(super) fn create(
    disk: &Arc<dyn Disk>,
    layout: &Layout,
    segment_bytes: u32,
    salt: u64,
    may_go_on_filling: &dyn Fn() -> bool,
) -> StoreResult<()> {
    disk.create_dir(&layout.log_dir())?;
    for base in segment_bases(&**disk, layout)? {
        if base.0 > 0 || has_frames(&**disk, layout, &open_segment(&**disk, layout, base)?)? {
            return Err(StoreError::Missing(layout.format()));
        }
    }
    let mut spares = Spares::new(disk.clone(), layout.clone(), segment_bytes);
    spares.add_new()?;
    while may_go_on_filling() && spares.fill_piece()? {}
    spares.make_segment(LogPosition(0), salt)?;
    // The data folder and its parents may be new too, so they are synced. A parent that cannot be
    // synced at all is not one that we made.
    for folder in layout.root().ancestors() {
        let folder = if folder.as_os_str().is_empty() { Path::new(".") } else { folder };
        match disk.sync_dir(folder) {
            Err(error) if folder == layout.root() || !error.is_not_possible() => {
                return Err(error.into());
            }
            _ => {}
        }
    }
    Ok(disk::replace(&**disk, layout.format(), format_line().as_bytes())?)
}

pub fn segment_bases(disk: &dyn Disk, layout: &Layout) -> StoreResult<Vec<LogPosition>> {
    Ok(disk.list(&layout.log_dir())?.iter().filter_map(|name| Layout::segment_base(name)).collect())
}

pub(super) fn open_segment(
    disk: &dyn Disk,
    layout: &Layout,
    base: LogPosition,
) -> StoreResult<Segment> {
    let path = layout.segment(base);
    let file = match disk.open(&path) {
        Err(error) if error.is_not_found() => return Err(StoreError::Missing(path)),
        other => other?,
    };
    // A killed process's io_uring writes can outlive it.
    file.wait_for_writer()?;
    let cause = "the segment's header does not match the file, or is of an unknown version";
    Segment::read_header(&*file, base)?.ok_or(StoreError::DamagedLog {
        path,
        position: base,
        cause,
    })
}

/// Whether anything was ever written where the first frame belongs.
pub(super) fn has_frames(disk: &dyn Disk, layout: &Layout, segment: &Segment) -> StoreResult<bool> {
    let offset = segment.offset_of(segment.first_frame()) as u64;
    let bytes = disk.open(&layout.segment(segment.base))?.read_at(offset, HEADER_BYTES)?;
    Ok(bytes.iter().any(|&byte| byte != 0))
}

/// Deletes the spare segments. On a full disk, recovery needs their space for a torn tail and for
/// indexes.
pub(super) fn delete_spares(disk: &dyn Disk, layout: &Layout) -> StoreResult<()> {
    let folder = layout.log_dir();
    let names = disk.list(&folder)?;
    let mut spares = names.iter().filter(|name| name.ends_with(TEMPORARY_SUFFIX));
    Ok(spares.try_for_each(|name| disk.remove(&folder.join(name)))?)
}

/// Deletes unfinished files, and the segments and indexes outside `kept`.
pub(super) fn delete_stray_files(
    disk: &dyn Disk,
    layout: &Layout,
    kept: std::ops::Range<LogPosition>,
) -> StoreResult<()> {
    for folder in [layout.root().to_owned(), layout.log_dir(), layout.index_dir()] {
        let is_root = folder == layout.root();
        for name in disk.list(&folder)? {
            let base = Layout::base_of(&name);
            let is_stale = if is_root {
                // The folder may hold other people's files.
                let ours = ["checkpoint-", "log-start.", "synced.", "torn-", "format."];
                name.ends_with(TEMPORARY_SUFFIX) && ours.iter().any(|start| name.starts_with(start))
            } else {
                name.ends_with(TEMPORARY_SUFFIX) || base.is_some_and(|base| !kept.contains(&base))
            };
            if is_stale {
                disk.remove(&folder.join(name))?;
            }
        }
        disk.sync_dir(&folder)?;
    }
    Ok(())
}

/// Deletes the parked files that `log-start` does not list yet, or lists no more.
pub(super) fn delete_stray_parked_files(
    disk: &dyn Disk,
    layout: &Layout,
    kept: &[Parked],
) -> StoreResult<()> {
    let kept: BTreeSet<_> = kept.iter().map(|file| layout.parked(file.segment.base)).collect();
    let folder = layout.parked_dir();
    for path in disk.list(&folder)?.iter().map(|name| folder.join(name)) {
        if !kept.contains(&path) {
            disk.remove(&path)?;
        }
    }
    Ok(disk.sync_dir(&folder)?)
}
