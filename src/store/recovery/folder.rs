//! Makes a new data folder, or finds the segments of an old one.

use crate::disk::{self, Disk, TEMPORARY_SUFFIX};
use crate::model::LogPosition;
use crate::store::commit_log::FORMAT_VERSION;
use crate::store::commit_log::frame::HEADER_BYTES;
use crate::store::commit_log::segment::Segment;
use crate::store::manifest::Manifest;
use crate::store::segment_manager::Spares;
use crate::store::{FileId, Layout, StoreError, StoreResult};
use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    First,
    /// The upgrade from the first format has begun, so the version that wrote that must keep out.
    Upgrading,
    Current,
}

impl Format {
    fn line(self) -> String {
        match self {
            Self::First => "ringmq store 1\n".into(),
            Self::Upgrading => "ringmq store 1 to 2\n".into(),
            Self::Current => format!("ringmq store {FORMAT_VERSION}\n"),
        }
    }

    /// Whether a later version may have written this line.
    pub fn may_be_later(line: &str) -> bool {
        let number = line.strip_prefix("ringmq store ").and_then(|rest| rest.split(' ').next());
        number.and_then(|it| it.parse::<u16>().ok()).is_some_and(|it| it > FORMAT_VERSION)
    }

    /// `None` if there is no store.
    pub fn read(disk: &dyn Disk, layout: &Layout) -> StoreResult<Option<Self>> {
        let Some(bytes) = disk::read_if_present(disk, &layout.format())? else { return Ok(None) };
        let mut known = [Self::First, Self::Upgrading, Self::Current].into_iter();
        known.find(|format| format.line().as_bytes() == bytes).map(Some).ok_or_else(|| {
            let found = String::from_utf8_lossy(&bytes).trim().chars().take(60).collect();
            StoreError::UnknownFormat { path: layout.format(), found }
        })
    }

    pub fn write(self, disk: &dyn Disk, layout: &Layout) -> StoreResult<()> {
        Ok(disk::replace(disk, layout.format(), self.line().as_bytes())?)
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
    Manifest::default().write(&**disk, layout)?;
    Format::Current.write(&**disk, layout)
}

pub fn segment_bases(disk: &dyn Disk, layout: &Layout) -> StoreResult<Vec<LogPosition>> {
    Ok(disk.list(&layout.log_dir())?.iter().filter_map(|name| Layout::segment_base(name)).collect())
}

pub(in crate::store) fn open_segment(
    disk: &dyn Disk,
    layout: &Layout,
    base: LogPosition,
) -> StoreResult<Segment> {
    let segment = read_segment(disk, layout, base)?;
    // A killed process's io_uring writes can outlive it.
    disk.open(&layout.segment(base))?.wait_for_writer()?;
    Ok(segment)
}

/// `open_segment`, for a store that this process may be writing to.
pub(in crate::store) fn read_segment(
    disk: &dyn Disk,
    layout: &Layout,
    base: LogPosition,
) -> StoreResult<Segment> {
    let path = layout.segment(base);
    let file = match disk.open_to_read(&path) {
        Err(error) if error.is_not_found() => return Err(StoreError::Missing(path)),
        other => other?,
    };
    let cause = "the segment's header does not match the file, or is of an unknown version";
    Segment::read_header(&*file, base)?.ok_or(StoreError::DamagedLog {
        path,
        position: base,
        cause,
    })
}

/// Whether anything was ever written where the first frame belongs.
pub(in crate::store) fn has_frames(
    disk: &dyn Disk,
    layout: &Layout,
    segment: &Segment,
) -> StoreResult<bool> {
    let offset = segment.offset_of(segment.first_frame()) as u64;
    let bytes = disk.open(&layout.segment(segment.base))?.read_at(offset, HEADER_BYTES)?;
    Ok(bytes.iter().any(|&byte| byte != 0))
}

/// Deletes the spare segments. On a full disk, recovery needs their space for a torn tail and for
/// indexes.
pub(in crate::store) fn delete_spares(disk: &dyn Disk, layout: &Layout) -> StoreResult<()> {
    let folder = layout.log_dir();
    let names = disk.list(&folder)?;
    let mut spares = names.iter().filter(|name| name.ends_with(TEMPORARY_SUFFIX));
    Ok(spares.try_for_each(|name| disk.remove(&folder.join(name)))?)
}

/// Deletes the compacted files that are unfinished or not in the manifest. This comes first, since
/// on a full disk they hold the room that recovery needs.
pub(in crate::store) fn delete_unlisted_compacted(
    disk: &dyn Disk,
    layout: &Layout,
    manifest: &Manifest,
) -> StoreResult<()> {
    let listed: BTreeSet<_> = manifest.files.iter().map(|file| layout.file(file.id)).collect();
    let paths =
        disk.list(&layout.compacted_dir())?.into_iter().map(|it| layout.compacted_dir().join(it));
    paths.filter(|path| !listed.contains(path)).try_for_each(|path| disk.remove(&path))?;
    Ok(disk.sync_dir(&layout.compacted_dir())?)
}

/// Deletes unfinished files, and the segments and indexes that are not of these files.
pub(in crate::store) fn delete_stray_files(
    disk: &dyn Disk,
    layout: &Layout,
    kept: impl Iterator<Item = FileId>,
) -> StoreResult<()> {
    let kept: BTreeSet<_> = kept.flat_map(|id| layout.file_and_indexes(id)).collect();
    for folder in [layout.root().to_owned(), layout.log_dir(), layout.index_dir()] {
        let is_root = folder == layout.root();
        for name in disk.list(&folder)? {
            let (path, is_unfinished) = (folder.join(&name), name.ends_with(TEMPORARY_SUFFIX));
            let is_stale = if is_root {
                // The folder may hold other people's files.
                let ours = [
                    "checkpoint-",
                    "manifest.",
                    "clock.",
                    "synced.",
                    "torn-",
                    "format.",
                    "replica.",
                ];
                is_unfinished && ours.iter().any(|start| name.starts_with(start))
            } else {
                is_unfinished || (Layout::base_of(&name).is_some() && !kept.contains(&path))
            };
            if is_stale {
                disk.remove(&path)?;
            }
        }
        disk.sync_dir(&folder)?;
    }
    Ok(())
}
