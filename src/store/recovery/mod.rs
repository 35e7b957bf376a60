//! Opens a store after any kind of stop: a clean one takes the same path as a crash.
//!
//! It restores the newest sound checkpoint, replays the log from there, rebuilds the indexes that
//! are missing, and cuts off a torn write. It blocks, and runs before the executors start.

pub(super) mod folder;
mod indexes;
mod log_end;

use super::checkpoint::{self, Checkpoint};
use super::commit::LogEnd;
use super::commit_log::mix;
use super::commit_log::scan::Scanner;
use super::view::LogView;
use super::{
    Chunk, Committer, Entry, Layout, QueueKey, Sealed, SegmentManager, StoreError, StoreResult,
    StoreSettings, ViewUpdate, log_bounds,
};
use crate::disk::Disk;
use crate::model::{LogPosition, Now, QueueOffset};
use crate::wire::properties::Indexed;
use indexes::Indexes;
use std::sync::Arc;
use std::time::Duration;

/// The state that the log's entries build. The methods are called in the order given here.
pub trait Replay {
    /// Takes the entries of a checkpoint, in no order between shards.
    fn restore(&mut self, entries: &[u8]) -> StoreResult<()>;
    fn start_at(&mut self, base: LogPosition, ends: &[(QueueKey, QueueOffset)]);
    fn update_view(&mut self, update: &ViewUpdate);
    fn replay(&mut self, chunk: &Chunk) -> StoreResult<()>;
    fn seal(&mut self, sealed: Sealed);
}

pub struct Recovered {
    /// The committer knows no topics yet, so the caller must restore them.
    pub committer: Committer,
    pub manager: SegmentManager,
}

/// `salt_seed` must be random and secret. `may_go_on_filling` limits the time that a new store
/// spends on writing zeros over its first segment.
pub fn recover(
    disk: &Arc<dyn Disk>,
    layout: &Layout,
    settings: StoreSettings,
    state: &mut impl Replay,
    salt_seed: u64,
    may_go_on_filling: &dyn Fn() -> bool,
    now: Now,
) -> StoreResult<Recovered> {
    if !folder::check_format(&**disk, layout)? {
        folder::create(disk, layout, settings.segment_bytes, mix(salt_seed, 0), may_go_on_filling)?;
    }
    let (shared_disk, disk) = (disk.clone(), &**disk);
    folder::delete_spares(disk, layout)?;
    disk.create_dir(&layout.index_dir())?;
    disk.create_dir(&layout.parked_dir())?;
    // A killed process may have renamed files that a power cut could still take back.
    disk.sync_dir(layout.root())?;
    let start = log_bounds::read_log_start(disk, layout)?;
    start.parked.iter().try_for_each(|file| file.check_present(disk, layout))?;
    let empty_view = LogView { parked: start.parked.as_slice().into(), ..LogView::default() };
    let (checkpoint, checkpoints) = newest_checkpoint(disk, layout, start.position)?;
    let Checkpoint { position: replay_from, mut link, entries } = checkpoint;
    state.restore(&entries)?;
    drop(entries);

    let mut indexes =
        Indexes { disk, layout, min_offsets: &start.min_offsets, indexed: Vec::new() };
    let mut segment = folder::open_segment(disk, layout, start.position)?;
    let mut behind_checkpoint = Vec::new();
    while segment.base < replay_from {
        behind_checkpoint.push(segment);
        segment = folder::open_segment(disk, layout, segment.end())?;
    }
    indexes.add(&behind_checkpoint)?;
    state.start_at(segment.base, &indexes.prefix().ends()?);

    let log_end = loop {
        let (indexed, recent) = (indexes.indexed.clone(), vec![segment]);
        state.update_view(&ViewUpdate::of(LogView { indexed, recent, ..empty_view.clone() }));
        let file = disk.open(&layout.segment(segment.base))?;
        let mut scanner = Scanner::new(&*file, segment, Some(link));
        let (mut first_time, mut index_rows) = (None, 0);
        while let Some(frame) = scanner.next_frame()? {
            first_time.get_or_insert(frame.header.time);
            let position = frame.entries_position();
            index_rows += count_index_rows(&frame.entries);
            state.replay(&Chunk { position, entries: frame.entries, memory_mark: 0 })?;
        }
        link = scanner.link.unwrap_or(link);
        if !scanner.is_sealed {
            let age =
                |time: i64| Duration::from_millis(now.wall.saturating_sub(time).max(0) as u64);
            break LogEnd {
                partial_block: log_end::make_clean(disk, layout, &segment, &*file, &mut scanner)?,
                position: scanner.position,
                age: first_time.map(age),
                last_checkpoint: replay_from,
                segment,
                link,
                index_rows,
            };
        }
        file.sync()?;
        indexes.add(&[segment])?;
        state.seal(Sealed { segment, link, wants_checkpoint: false });
        segment = folder::open_segment(disk, layout, segment.end())?;
    };

    folder::delete_stray_files(disk, layout, start.position..segment.end())?;
    folder::delete_stray_parked_files(disk, layout, &start.parked)?;
    let view = LogView { indexed: indexes.indexed, recent: vec![segment], ..empty_view };
    let min_offsets = Some(Arc::new(start.min_offsets));
    state.update_view(&ViewUpdate { min_offsets, ..ViewUpdate::of(view.clone()) });
    Ok(Recovered {
        committer: Committer::new(settings, log_end, now),
        manager: SegmentManager::new(
            shared_disk,
            layout.clone(),
            settings,
            view,
            checkpoints,
            salt_seed,
            now,
        ),
    })
}

/// Also returns the position of each slot's checkpoint; zero for an empty or damaged one.
fn newest_checkpoint(
    disk: &dyn Disk,
    layout: &Layout,
    log_start: LogPosition,
) -> StoreResult<(Checkpoint, [LogPosition; checkpoint::SLOTS])> {
    let (mut newest, mut positions) = (Checkpoint::default(), [LogPosition(0); checkpoint::SLOTS]);
    for (slot, position) in positions.iter_mut().enumerate() {
        let found = checkpoint::read(disk, layout, slot)?.unwrap_or_default();
        *position = found.position;
        if found.position > newest.position {
            newest = found;
        }
    }
    if newest.position < log_start {
        return Err(StoreError::Missing(layout.checkpoint(0)));
    }
    Ok((newest, positions))
}

fn count_index_rows(entries: &[u8]) -> u32 {
    let records = Entry::all(entries, LogPosition(0)).filter_map(|found| found.1.record());
    records.map(|record| 1 + Indexed::of(record.properties).all_keys().count() as u32).sum()
}
