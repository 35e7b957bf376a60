//! Opens a store after any kind of stop: a clean one takes the same path as a crash.
//!
//! It restores the newest sound checkpoint, replays the log from there, rebuilds the indexes that
//! are missing, and cuts off a torn write. It blocks, and runs before the executors start.

pub(super) mod folder;
mod indexes;
mod log_end;
mod replay;
mod upgrade;

pub use replay::{LogHistory, MemberStart};

use super::checkpoint::{self, Checkpoint};
use super::commit_log::frame::FrameLink;
use super::commit_log::mix;
use super::commit_log::segment::Segment;
use super::manifest::Manifest;
use super::segment_manager::Checkpoints;
use super::view::LogView;
use super::{
    Chunk, Cleaner, Committer, Layout, LogFile, Reader, Sealed, SegmentManager, StoreClock,
    StoreError, StoreResult, StoreSettings, ViewUpdate, compacted,
};
use crate::disk::Disk;
use crate::model::{LogPosition, Now};
use bytesize::ByteSize;
use folder::Format;
use std::sync::Arc;

/// The state that the log's entries build. The methods are called in the order given here.
pub trait Replay {
    /// The checkpoint's entries come in no order between shards.
    fn restore(&mut self, checkpoint: &Checkpoint) -> StoreResult<()>;
    fn update_view(&mut self, update: &ViewUpdate);
    fn replay(&mut self, chunk: &Chunk) -> StoreResult<()>;
    fn seal(&mut self, sealed: Sealed);
}

pub struct Recovered {
    /// The committer knows no topics yet, so the caller must restore them.
    pub committer: Committer,
    pub manager: SegmentManager,
    pub cleaner: Cleaner,
    pub clock: StoreClock,
    /// This start has upgraded the store from the first format.
    pub is_upgraded: bool,
    pub history: LogHistory,
}

/// `salt_seed` must be random and secret. `may_go_on_filling` limits the time that a new store
/// spends on writing zeros over its first segment.
pub fn recover(
    disk: &Arc<dyn Disk>,
    layout: &Layout,
    asked: StoreSettings,
    (state, member): (&mut impl Replay, Option<MemberStart>),
    salt_seed: u64,
    may_go_on_filling: &dyn Fn() -> bool,
    now: Now,
) -> StoreResult<Recovered> {
    super::backup::adopt(&**disk, layout)?;
    let settings = asked.fitted_to(disk.space(layout.root())?);
    if settings.segment_bytes < asked.segment_bytes {
        let size = ByteSize(settings.segment_bytes.into());
        tracing::info!("new segments take {size}, to suit the room that the store has");
    }
    let format = match Format::read(&**disk, layout) {
        Err(StoreError::UnknownFormat { found, path }) if Format::may_be_later(&found) => {
            return Err(StoreError::UnknownFormat { found, path });
        }
        // A member's store is never new or of the first format, so this file is damaged.
        Ok(None) | Err(StoreError::UnknownFormat { .. }) if member.is_some() => {
            Format::Current.write(&**disk, layout).map(|()| Some(Format::Current))?
        }
        read => read?,
    };
    if format.is_none() {
        folder::create(disk, layout, settings.segment_bytes, mix(salt_seed, 0), may_go_on_filling)?;
    }
    let (shared_disk, disk) = (disk.clone(), &**disk);
    folder::delete_spares(disk, layout)?;
    disk.create_dir(&layout.index_dir())?;
    disk.create_dir(&layout.compacted_dir())?;
    // A killed process may have renamed files that a power cut could still take back.
    disk.sync_dir(layout.root())?;
    let earlier_format = format.filter(|&format| format != Format::Current);
    earlier_format.map(|format| upgrade::run(disk, layout, format)).transpose()?;

    let manifest = Manifest::read(disk, layout)?;
    let (checkpoint, checkpoints) = newest_checkpoint(disk, layout, manifest.unbroken_from)?;
    state.restore(&checkpoint)?;
    let mut history = LogHistory::starting_at(&checkpoint, member);
    let Checkpoint { position: replay_from, link, entries } = checkpoint;
    drop(entries);
    let (files, first) = files_before(disk, layout, &manifest, replay_from)?;
    folder::delete_unlisted_compacted(disk, layout, &manifest)?;
    let mut view = LogView {
        files: indexes::open_all(disk, layout, &files)?,
        recent: vec![first],
        unbroken_from: manifest.unbroken_from,
        ..LogView::default()
    };
    let log_end = replay::run(disk, layout, state, &mut view, link, member, &mut history)?;
    let kept =
        view.files.iter().map(|known| known.file.id).chain(view.recent.iter().map(Segment::id));
    folder::delete_stray_files(disk, layout, kept)?;

    // A repair may have left a last frame that does not know the running time.
    let sealed = view.files.iter().map(|known| known.file.sealed_running);
    let last = FrameLink { running: sealed.fold(log_end.link.running, i64::max), ..log_end.link };
    let clock = StoreClock::resume(disk, layout, last, now)?;
    let reader = Reader::new(shared_disk.clone(), layout.clone());
    let manager = SegmentManager::new(
        shared_disk,
        layout.clone(),
        settings,
        view,
        checkpoints,
        salt_seed,
        clock,
    );
    let mut committer = Committer::new(settings, log_end, clock, now);
    if member.is_some() {
        committer.join_set(&history.uncommitted);
    }
    Ok(Recovered {
        committer,
        history,
        manager,
        cleaner: Cleaner::new(reader, settings, clock, mix(salt_seed, 1)),
        clock,
        is_upgraded: earlier_format.is_some(),
    })
}

/// The files that lie before a checkpoint's position, and the segment that starts there.
fn files_before(
    disk: &dyn Disk,
    layout: &Layout,
    manifest: &Manifest,
    end: LogPosition,
) -> StoreResult<(Vec<LogFile>, Segment)> {
    let find = |file: &LogFile| match file.id.is_compacted() {
        true => compacted::check_present(disk, layout, file).map(|()| *file),
        false => folder::open_segment(disk, layout, file.id.base).map(LogFile::unread),
    };
    let mut files = manifest.files.iter().map(find).collect::<StoreResult<Vec<_>>>()?;
    let mut segment = folder::open_segment(disk, layout, manifest.unbroken_from)?;
    while segment.base < end {
        files.push(LogFile::unread(segment));
        segment = folder::open_segment(disk, layout, segment.end())?;
    }
    Ok((files, segment))
}

fn newest_checkpoint(
    disk: &dyn Disk,
    layout: &Layout,
    unbroken_from: LogPosition,
) -> StoreResult<(Checkpoint, Checkpoints)> {
    let (mut newest, mut positions) = (Checkpoint::default(), [LogPosition(0); checkpoint::SLOTS]);
    for (slot, position) in positions.iter_mut().enumerate() {
        let found = checkpoint::read(disk, layout, slot)?.unwrap_or_default();
        *position = found.position;
        if found.position > newest.position {
            newest = found;
        }
    }
    if newest.position < unbroken_from {
        return Err(StoreError::Missing(layout.checkpoint(0)));
    }
    let bytes = newest.entries.len() as u64;
    Ok((newest, Checkpoints { positions, bytes, is_asked_for: false }))
}
