//! The segment manager does all that creates or deletes a file, so that no executor has to: it prepares
//! segments, writes indexes and checkpoints, and applies retention.

mod parking;
mod retention;
mod spares;

pub(super) use spares::Spares;

use super::commit_log::mix;
use super::commit_log::segment::Segment;
use super::consume_queue::memory::SealedQueues;
use super::indexing::write_indexes;
use super::key_index::memory::KeyBlock;
use super::view::{IndexedSegment, LogView};
use super::{
    CommitInput, Layout, LivePositions, Sealed, Snapshot, StoreError, StoreResult, StoreSettings,
    ViewUpdate, checkpoint, log_bounds,
};
use crate::disk::Disk;
use crate::model::{LogPosition, Now};
use parking::LiveQuery;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

/// Sends stop when a second spare cannot be made. The first is then the broker's own reserve.
const SPARE_SEGMENTS: usize = 2;
const CHECK_INTERVAL: Duration = Duration::from_millis(500);

pub enum ManagerInput {
    SegmentWanted,
    Sealed(SealPart),
    /// Whether the commit core refuses every append, for want of a segment.
    LogFull(bool),
    /// Whether a write to the open segment waits for room, and has just been refused again. That
    /// happens where overwriting takes new blocks, as it does after a snapshot.
    NoRoomToWrite(bool),
    /// The log is idle, and synced up to here.
    Synced(LogPosition),
    /// One shard's answer to the query for the entries that still wait.
    LivePositions(Vec<LivePositions>),
}

pub enum ManagerOutput {
    Commit(CommitInput),
    EveryShard(ViewUpdate),
}

/// What one shard hands over when a segment is sealed.
pub struct SealPart {
    pub(super) sealed: Sealed,
    pub(super) queues: SealedQueues,
    pub(super) keys: Vec<KeyBlock>,
    pub(super) snapshots: Vec<Snapshot>,
}

pub struct SegmentManager {
    disk: Arc<dyn Disk>,
    layout: Layout,
    settings: StoreSettings,
    view: LogView,
    /// When each indexed segment passes `--retention`. In uptime, so a stepped clock deletes nothing.
    expiries: VecDeque<Duration>,
    spares: Spares,
    salt_seed: u64,
    is_segment_wanted: bool,
    has_denied_segment: bool,
    /// The commit core refuses every append, for want of a segment.
    is_log_at_end: bool,
    is_write_waiting: bool,
    /// A spare must be deleted, so that the waiting write gets its blocks.
    is_room_wanted: bool,
    /// The oldest segment is due to be deleted.
    is_deletion_due: bool,
    /// When to try again, if damage has held it up.
    retention_due: Duration,
    unindexed: BTreeMap<LogPosition, Vec<SealPart>>,
    checkpoints: [LogPosition; checkpoint::SLOTS],
    checkpoint_bytes: u64,
    has_asked_for_checkpoint: bool,
    live_query: LiveQuery,
    live_query_due: Duration,
    synced_to_note: Option<LogPosition>,
    last_seal: Option<Duration>,
    /// Segments fill up faster than a spare can be zeroed, so zeroing would only take bandwidth.
    is_log_fast: bool,
    fill_due: Duration,
    outputs: Vec<ManagerOutput>,
}

impl SegmentManager {
    pub(super) fn new(
        disk: Arc<dyn Disk>,
        layout: Layout,
        settings: StoreSettings,
        view: LogView,
        checkpoints: [LogPosition; checkpoint::SLOTS],
        salt_seed: u64,
        now: Now,
    ) -> Self {
        let expiry = |indexed: &IndexedSegment| {
            let age =
                Duration::from_millis(now.wall.saturating_sub(indexed.sealed_at).max(0) as u64);
            now.uptime + settings.retention.age.saturating_sub(age)
        };
        Self {
            spares: Spares::new(disk.clone(), layout.clone(), settings.segment_bytes),
            expiries: view.indexed.iter().map(expiry).collect(),
            disk,
            layout,
            settings,
            view,
            salt_seed,
            is_segment_wanted: false,
            has_denied_segment: false,
            is_log_at_end: false,
            is_write_waiting: false,
            is_room_wanted: false,
            is_deletion_due: false,
            retention_due: now.uptime,
            unindexed: BTreeMap::new(),
            checkpoints,
            checkpoint_bytes: 0,
            has_asked_for_checkpoint: false,
            live_query: LiveQuery::None,
            live_query_due: now.uptime,
            synced_to_note: None,
            last_seal: None,
            is_log_fast: false,
            fill_due: now.uptime,
            outputs: Vec::new(),
        }
    }

    pub fn handle(&mut self, input: ManagerInput) {
        match input {
            ManagerInput::SegmentWanted => {
                self.is_segment_wanted = true;
                self.spares.fill_slowly();
            }
            ManagerInput::Sealed(part) => {
                self.unindexed.entry(part.sealed.segment.base).or_default().push(part);
            }
            ManagerInput::LogFull(is_full) => {
                self.is_log_at_end = is_full;
                self.update_log_full();
            }
            ManagerInput::NoRoomToWrite(is_waiting) => {
                (self.is_write_waiting, self.is_room_wanted) = (is_waiting, is_waiting);
                self.update_log_full();
            }
            ManagerInput::Synced(position) => self.synced_to_note = Some(position),
            ManagerInput::LivePositions(answer) => self.live_query.add_answer(answer),
        }
    }

    pub fn take_outputs(&mut self) -> impl Iterator<Item = ManagerOutput> {
        self.outputs.drain(..)
    }

    /// Does the most urgent piece of work, and returns the uptime at which to call again if no
    /// input comes. An error is fatal.
    pub fn work(&mut self, now: Now) -> StoreResult<Duration> {
        let (mut is_short, mut is_out_of_space) = (false, false);
        // A job that lacks space or descriptors must not stop the others, which may free some.
        for job in [
            Self::make_room,
            Self::give_segment,
            Self::index_oldest_sealed,
            Self::expire_oldest,
            Self::advance_live_query,
            Self::note_synced,
            Self::add_spare,
        ] {
            match job(self, now) {
                Ok(true) => return Ok(now.uptime),
                Ok(false) => {}
                Err(StoreError::Disk(error)) if error.is_shortage() => {
                    if !self.view.is_disk_full {
                        tracing::warn!("{error}");
                    }
                    is_short = true;
                    is_out_of_space |= error.is_out_of_space();
                }
                Err(error) => return Err(error),
            }
        }
        // Even retention must write before it deletes, so spares are deleted to make room for it.
        if is_out_of_space && (self.spare_count() >= SPARE_SEGMENTS || self.is_deletion_due) {
            self.spares.delete_newest()?;
        }
        self.set_disk_full(
            is_short || self.is_write_waiting || self.spare_count() < SPARE_SEGMENTS,
        );
        let is_stuck = self.is_segment_wanted && (is_short || self.spares.count() == 0);
        if is_stuck && !std::mem::replace(&mut self.has_denied_segment, true) {
            self.outputs.push(ManagerOutput::Commit(CommitInput::NoSegment));
        }
        if now.uptime >= self.fill_due {
            let has_filled = !self.is_log_fast && self.spares.fill_piece().unwrap_or(false);
            self.fill_due =
                now.uptime + if has_filled { self.spares.fill_pause() } else { CHECK_INTERVAL };
        }
        Ok(self.fill_due)
    }

    /// For a clean stop: indexes the sealed segments, and records how far the log is synced.
    pub fn finish(&mut self, now: Now) -> StoreResult<()> {
        for job in [Self::index_oldest_sealed, Self::note_synced] {
            loop {
                match job(self, now) {
                    Ok(true) => continue,
                    Ok(false) => {}
                    // The log is complete without either, and the next start makes up for both.
                    Err(StoreError::Disk(error)) if error.is_shortage() => {
                        tracing::warn!("{error}")
                    }
                    Err(error) => return Err(error),
                }
                break;
            }
        }
        Ok(())
    }

    fn publish_view(&mut self) {
        self.outputs.push(ManagerOutput::EveryShard(ViewUpdate::of(self.view.clone())));
    }

    fn open_segment(&self) -> Segment {
        self.view.recent[self.unindexed.len().min(self.view.recent.len() - 1)]
    }

    /// Counts a segment that the commit core holds but has not started.
    fn spare_count(&self) -> usize {
        self.spares.count() + self.view.recent.len().saturating_sub(self.unindexed.len() + 1)
    }

    fn older_checkpoint(&self) -> usize {
        usize::from(self.checkpoints[1] < self.checkpoints[0])
    }

    fn make_room(&mut self, _: Now) -> StoreResult<bool> {
        if std::mem::take(&mut self.is_room_wanted) {
            self.spares.delete_newest()?;
        }
        Ok(false)
    }

    fn give_segment(&mut self, _: Now) -> StoreResult<bool> {
        // Shards hold the indexes of all recent segments, so the log may not run far ahead.
        if !self.is_segment_wanted || self.view.recent.len() > 2 {
            return Ok(false);
        }
        // A fast log may ask for the last spare before the disk is known to be full.
        let is_reserve = self.spares.count() == 1
            && !(self.has_room_for_a_spare()? && self.spares.add_new().is_ok());
        let base = self.view.recent.last().expect("one segment is always open").end();
        let Some(segment) = self.spares.make_segment(base, mix(self.salt_seed, base.0))? else {
            return Ok(false);
        };
        (self.is_segment_wanted, self.has_denied_segment) = (false, false);
        self.view.recent.push(segment);
        if is_reserve && self.settings.retention.disk_share.is_none() {
            self.set_disk_full(true);
        }
        self.publish_view();
        self.outputs.push(ManagerOutput::Commit(CommitInput::Segment(segment)));
        Ok(true)
    }

    fn index_oldest_sealed(&mut self, now: Now) -> StoreResult<bool> {
        let oldest = self.unindexed.values().next();
        let Some(parts) = oldest.filter(|parts| parts.len() == self.settings.shards) else {
            return Ok(false);
        };
        let Sealed { segment, link, wants_checkpoint } = parts[0].sealed;
        write_indexes(&*self.disk, &self.layout, parts)?;
        if wants_checkpoint {
            let slot = self.older_checkpoint();
            let snapshots = parts.iter().flat_map(|part| &part.snapshots);
            let path = self.layout.checkpoint(slot);
            self.checkpoint_bytes =
                checkpoint::write(&*self.disk, path, segment.end(), link, snapshots)?;
            (self.checkpoints[slot], self.has_asked_for_checkpoint) = (segment.end(), false);
            self.outputs
                .push(ManagerOutput::Commit(CommitInput::CheckpointBytes(self.checkpoint_bytes)));
        }
        self.unindexed.pop_first();
        self.view.recent.remove(0);
        self.view.indexed.push(IndexedSegment {
            segment,
            sealed_at: link.time,
            seal: link.position,
        });
        self.expiries.push_back(now.uptime + self.settings.retention.age);
        self.publish_view();
        let life = self.last_seal.replace(now.uptime).map(|last| now.uptime - last);
        self.is_log_fast = life.is_some_and(|life| life < self.spares.time_to_fill());
        self.fill_due = now.uptime;
        Ok(true)
    }

    fn note_synced(&mut self, _: Now) -> StoreResult<bool> {
        let Some(position) = self.synced_to_note else { return Ok(false) };
        log_bounds::write_synced(&*self.disk, &self.layout, position)?;
        self.synced_to_note = None;
        Ok(true)
    }

    /// The free space that a new spare needs: its own size, and room for index files and for
    /// replacing a checkpoint.
    fn room_for_a_spare(&self) -> u64 {
        u64::from(self.settings.segment_bytes) * 2 + 2 * self.checkpoint_bytes
    }

    fn has_room_for_a_spare(&self) -> StoreResult<bool> {
        Ok(self.disk.space(self.layout.root())?.available >= self.room_for_a_spare())
    }

    fn add_spare(&mut self, _: Now) -> StoreResult<bool> {
        let is_needed = self.is_segment_wanted && self.spares.count() == 0;
        if self.spare_count() >= SPARE_SEGMENTS && !is_needed {
            return Ok(false);
        }
        if !self.has_room_for_a_spare()? {
            return Ok(false);
        }
        self.spares.add_new()?;
        Ok(true)
    }

    fn update_log_full(&mut self) {
        let is_full = self.is_log_at_end || self.is_write_waiting;
        if is_full == self.view.is_log_full {
            return;
        }
        if is_full {
            tracing::error!(
                "the disk's reserve is used up: acks and administration are refused too, until \
                 there is room"
            );
        }
        self.view.is_log_full = is_full;
        self.publish_view();
    }

    fn set_disk_full(&mut self, is_full: bool) {
        if std::mem::replace(&mut self.view.is_disk_full, is_full) != is_full {
            match is_full {
                true => tracing::warn!("the disk is full: sends are refused until there is room"),
                false => tracing::info!("the disk has room again: sends are accepted"),
            }
            self.outputs.push(ManagerOutput::Commit(CommitInput::DiskFull(is_full)));
            self.publish_view();
        }
    }
}
