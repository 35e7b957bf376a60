//! The segment manager decides which files the log has, and does the file work that no executor
//! may: it prepares segments, writes indexes and checkpoints, and deletes what the cleaner has freed.

mod replacing;
mod room;
mod spares;

pub(super) use replacing::{Checkpoints, Replacement};
pub use room::Room;
pub(super) use spares::Spares;

use super::cleaner::{Budget, Usage};
use super::clock::STEP_BACK_MILLIS;
use super::commit_log::mix;
use super::commit_log::segment::Segment;
use super::consume_queue::memory::SealedQueues;
use super::indexing::write_indexes;
use super::key_index::memory::KeyBlock;
use super::view::{IndexedFile, LogView};
use super::{
    CleanerInput, CommitInput, EntryKind, Envelope, Layout, LoggedMembers, Retention, Sealed,
    Snapshot, StoreClock, StoreError, StoreResult, StoreSettings, ViewUpdate, checkpoint,
    small_file,
};
use crate::disk::Disk;
use crate::model::{LogPosition, Now, RunningMillis, TopicId};
use replacing::Freeing;
use room::Unreturned;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

const SPARE_SEGMENTS: usize = 2;
const CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// Nothing says when the last view of a file is dropped, so the manager looks this often.
const RETIRED_INTERVAL: Duration = Duration::from_millis(2);
/// The most running time of an idle broker that a crash can take back.
const LONGEST_CLOCK_INTERVAL: Duration = Duration::from_secs(60);

pub enum ManagerInput {
    /// A follower names the segment that its leader has chosen. It may replace one that was given
    /// and not entered.
    SegmentWanted(Option<Segment>),
    /// For the checkpoint after the segment with this base. It comes before the shards' parts.
    MembersAtSeal(LogPosition, LoggedMembers),
    ClockOrigin(RunningMillis),
    /// An operator has changed the settings.
    Retention(Retention),
    /// The last that a shard sends to any role of a store that is being closed.
    ShardClosed,
    Sealed(SealPart),
    /// Whether the commit core refuses every append, for want of a segment.
    LogFull(bool),
    /// Whether a write to the open segment waits for room, and has just been refused again. That
    /// happens where overwriting takes new blocks, as it does after a snapshot.
    NoRoomToWrite(bool),
    /// The log is idle, and synced up to here.
    Synced(LogPosition),

    // From the cleaner.
    Replace(Replacement),
    CheckpointWanted,
    /// There is no room for a file that would free more than it takes.
    RoomWanted,
    Usage(Usage),
}

pub enum ManagerOutput {
    Commit(CommitInput),
    EveryShard(ViewUpdate),
    Cleaner(CleanerInput),
}

/// What one shard hands over when a segment is sealed.
pub struct SealPart {
    pub(super) sealed: Sealed,
    pub(super) queues: SealedQueues,
    pub(super) keys: Vec<KeyBlock>,
    pub(super) snapshots: Vec<Snapshot>,
}

fn members_snapshot(members: &LoggedMembers) -> Snapshot {
    let payload = members.encode();
    Box::new(move |out| out.put(Envelope::new(EntryKind::MEMBERS, TopicId::EVERY_SHARD), &payload))
}

pub struct SegmentManager {
    disk: Arc<dyn Disk>,
    layout: Layout,
    settings: StoreSettings,
    view: LogView,
    spares: Spares,
    salt_seed: u64,
    /// The base of the newest segment that the log is known to have entered.
    open_base: LogPosition,
    /// Since when the commit core has wanted a segment.
    wanted_since: Option<Duration>,
    is_segment_wanted: bool,
    leaders_segment: Option<Segment>,
    has_denied_segment: bool,
    /// The commit core refuses every append, for want of a segment.
    is_log_at_end: bool,
    is_write_waiting: bool,
    /// A spare must be deleted, so that another write gets its blocks.
    is_room_wanted: bool,
    /// A job has failed for lack of space or of descriptors.
    is_short: bool,
    /// Since when more than a segment of timers has had no room to be released.
    stalled_since: Option<Duration>,
    unindexed: BTreeMap<LogPosition, Vec<SealPart>>,
    members_at_seals: BTreeMap<LogPosition, LoggedMembers>,
    checkpoints: Checkpoints,
    replacement: Option<Replacement>,
    /// Files that have left the log, and that a view may still list.
    retired: Vec<Arc<IndexedFile>>,
    freeing: Option<Freeing>,
    unreturned: Option<Unreturned>,
    usage: Usage,
    budget: Option<Budget>,
    synced_to_note: Option<LogPosition>,
    clock: StoreClock,
    clock_noted_at: Option<Duration>,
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
        checkpoints: Checkpoints,
        salt_seed: u64,
        clock: StoreClock,
    ) -> Self {
        Self {
            spares: Spares::new(disk.clone(), layout.clone(), settings.segment_bytes),
            open_base: view.recent.last().expect("one segment is always open").base,
            outputs: vec![ManagerOutput::Cleaner(CleanerInput::View(ViewUpdate(Arc::new(
                view.clone(),
            ))))],
            disk,
            layout,
            settings,
            view,
            salt_seed,
            wanted_since: None,
            is_segment_wanted: false,
            leaders_segment: None,
            has_denied_segment: false,
            is_log_at_end: false,
            is_write_waiting: false,
            is_room_wanted: false,
            is_short: false,
            stalled_since: None,
            unindexed: BTreeMap::new(),
            members_at_seals: BTreeMap::new(),
            checkpoints,
            replacement: None,
            retired: Vec::new(),
            freeing: None,
            unreturned: None,
            usage: Usage::default(),
            budget: None,
            synced_to_note: None,
            clock,
            clock_noted_at: Some(Duration::ZERO),
            last_seal: None,
            is_log_fast: false,
            fill_due: Duration::ZERO,
        }
    }

    pub fn handle(&mut self, input: ManagerInput) {
        match input {
            ManagerInput::MembersAtSeal(base, members) => {
                drop(self.members_at_seals.insert(base, members))
            }
            ManagerInput::ShardClosed => {}
            ManagerInput::Retention(retention) => {
                self.settings.retention = retention;
                self.outputs.push(ManagerOutput::Commit(CommitInput::Retention(retention)));
            }
            ManagerInput::ClockOrigin(origin) => self.clock.set_origin(origin),
            ManagerInput::SegmentWanted(chosen) => {
                (self.is_segment_wanted, self.leaders_segment) = (true, chosen);
                self.view.recent.pop_if(|given| chosen.is_some_and(|it| it.base == given.base));
                self.open_base = self.view.recent.last().expect("one segment is always open").base;
                self.spares.fill_slowly();
            }
            ManagerInput::Sealed(part) => {
                self.open_base = self.open_base.max(part.sealed.segment.end());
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
            ManagerInput::Replace(replacement) => self.replacement = Some(replacement),
            ManagerInput::CheckpointWanted => self.ask_for_checkpoint(),
            ManagerInput::RoomWanted => self.is_room_wanted = true,
            ManagerInput::Usage(usage) => self.usage = usage,
        }
    }

    pub fn take_outputs(&mut self) -> impl Iterator<Item = ManagerOutput> {
        self.outputs.drain(..)
    }

    /// Does each piece of work that is due once, so that none starves under load. Returns the
    /// uptime at which to call again if no input comes. An error is fatal.
    pub fn work(&mut self, now: Now) -> StoreResult<Duration> {
        self.watch_clock(now);
        self.wanted_since = self.is_segment_wanted.then(|| self.wanted_since.unwrap_or(now.uptime));
        self.update_room(now)?;
        // The log may be waiting for this, and gets it only when this call returns.
        let given = self.give_segment();
        if matches!(given, Ok(true)) {
            return Ok(now.uptime);
        }
        let (mut has_worked, mut is_short, mut is_out_of_space) = (false, false, false);
        let jobs = [
            Self::make_room,
            Self::delete_retired,
            Self::replace_files,
            Self::index_oldest_sealed,
            Self::note_synced,
            Self::note_clock,
            Self::add_spare,
        ];
        // A job that lacks space or descriptors must not stop the others, which may free some.
        for outcome in [given].into_iter().chain(jobs.map(|job| job(self, now))) {
            match outcome {
                Ok(is_done) => has_worked |= is_done,
                Err(StoreError::Disk(error)) if error.is_shortage() => {
                    if self.view.room < Room::NoSends {
                        tracing::warn!("{error}");
                    }
                    is_short = true;
                    is_out_of_space |= error.is_out_of_space();
                }
                Err(error) => return Err(error),
            }
        }
        self.is_short = is_short;
        // Even a deletion must write first, so spares are deleted to make room for it.
        let is_deleting = self.replacement.is_some() || self.checkpoints.is_asked_for;
        if is_out_of_space && !has_worked && (self.spare_count() >= SPARE_SEGMENTS || is_deleting) {
            self.spares.delete_newest()?;
        }
        self.update_room(now)?;
        if has_worked {
            return Ok(now.uptime);
        }
        // The cleaner may be about to free a segment of acks.
        let has_waited =
            self.wanted_since.is_some_and(|since| now.uptime >= since + CHECK_INTERVAL);
        let is_stuck = has_waited && self.view.room >= Room::NoSends;
        if is_stuck && !std::mem::replace(&mut self.has_denied_segment, true) {
            self.outputs.push(ManagerOutput::Commit(CommitInput::NoSegment));
        }
        if now.uptime >= self.fill_due {
            let has_filled = !self.is_log_fast && self.spares.fill_piece().unwrap_or(false);
            self.fill_due =
                now.uptime + if has_filled { self.spares.fill_pause() } else { CHECK_INTERVAL };
        }
        let retired_due = (!self.retired.is_empty()).then_some(now.uptime + RETIRED_INTERVAL);
        Ok(retired_due.map_or(self.fill_due, |due| due.min(self.fill_due)))
    }

    /// For a clean stop: indexes the sealed segments, and records how far the log is synced and
    /// how long it has run.
    pub fn finish(&mut self, now: Now) -> StoreResult<()> {
        self.watch_clock(now);
        self.clock_noted_at = None;
        for job in [Self::index_oldest_sealed, Self::note_synced, Self::note_clock] {
            loop {
                match job(self, now) {
                    Ok(true) => continue,
                    Ok(false) => {}
                    // The log is complete without these, and the next start makes up for them.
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
        let update = ViewUpdate(Arc::new(self.view.clone()));
        self.outputs.push(ManagerOutput::EveryShard(update.clone()));
        self.outputs.push(ManagerOutput::Cleaner(CleanerInput::View(update)));
    }

    /// Counts a segment that the commit core holds but has not started.
    fn spare_count(&self) -> usize {
        self.spares.count() + self.view.recent.iter().filter(|it| it.base > self.open_base).count()
    }

    fn make_room(&mut self, _: Now) -> StoreResult<bool> {
        if std::mem::take(&mut self.is_room_wanted) {
            self.spares.delete_newest()?;
        }
        Ok(false)
    }

    fn give_segment(&mut self) -> StoreResult<bool> {
        // Shards hold the indexes of all recent segments, so the log may not run far ahead.
        if !self.is_segment_wanted || self.view.recent.len() > 2 {
            return Ok(false);
        }
        let base = self.view.recent.last().expect("one segment is always open").end();
        let own =
            Segment { base, size: self.settings.segment_bytes, salt: mix(self.salt_seed, base.0) };
        let Segment { size, salt, .. } = self.leaders_segment.unwrap_or(own);
        self.spares.set_size(size)?;
        let Some(segment) = self.spares.make_segment(base, salt)? else {
            return Ok(false);
        };
        (self.is_segment_wanted, self.wanted_since, self.has_denied_segment) = (false, None, false);
        self.view.recent.push(segment);
        self.publish_view();
        self.outputs.push(ManagerOutput::Commit(CommitInput::Segment(segment)));
        Ok(true)
    }

    fn index_oldest_sealed(&mut self, now: Now) -> StoreResult<bool> {
        let oldest = self.unindexed.values().next();
        let Some(parts) = oldest.filter(|parts| parts.len() == self.settings.shards) else {
            return Ok(false);
        };
        let (sealed, queues) = (parts[0].sealed, Vec::from_iter(parts.iter().map(|it| &it.queues)));
        let keys = parts.iter().flat_map(|part| &part.keys);
        let file = write_indexes(&*self.disk, &self.layout, sealed.file(), &queues, keys)?;
        if sealed.wants_checkpoint {
            let (slot, end) = (self.checkpoints.older(), sealed.segment.end());
            let members = self.members_at_seals.get(&sealed.segment.base).map(members_snapshot);
            let snapshots = parts.iter().flat_map(|part| &part.snapshots).chain(&members);
            let path = self.layout.checkpoint(slot);
            let bytes = checkpoint::write(&*self.disk, path, end, sealed.link, snapshots)?;
            self.checkpoints.positions[slot] = end;
            (self.checkpoints.bytes, self.checkpoints.is_asked_for) = (bytes, false);
            self.outputs.push(ManagerOutput::Commit(CommitInput::CheckpointBytes(bytes)));
        }
        self.unindexed.pop_first();
        self.members_at_seals.remove(&sealed.segment.base);
        self.view.recent.remove(0);
        self.view.files.push(Arc::new(file));
        self.publish_view();
        let life = self.last_seal.replace(now.uptime).map(|last| now.uptime - last);
        self.is_log_fast = life.is_some_and(|life| life < self.spares.time_to_fill());
        self.fill_due = now.uptime;
        Ok(true)
    }

    fn note_synced(&mut self, _: Now) -> StoreResult<bool> {
        let Some(position) = self.synced_to_note else { return Ok(false) };
        small_file::write_synced(&*self.disk, &self.layout, position)?;
        self.synced_to_note = None;
        Ok(true)
    }

    fn watch_clock(&mut self, now: Now) {
        let skipped_until = |clock: &StoreClock| clock.skipped_times(now).map(|times| *times.end());
        let before = skipped_until(&self.clock);
        let stepped = self.clock.observe(now);
        if skipped_until(&self.clock).is_some_and(|until| Some(until) != before) {
            tracing::warn!(
                "the clock is {} hours ahead of when the broker last read it. Timed messages that \
                 this has made due wait five minutes, so that a wrong clock can be set right",
                stepped / 3_600_000
            );
        }
        if stepped < -STEP_BACK_MILLIS {
            self.outputs.push(ManagerOutput::Commit(CommitInput::ClockStepped));
        }
        if stepped.saturating_abs() > STEP_BACK_MILLIS {
            self.clock_noted_at = None;
        }
    }

    fn note_clock(&mut self, now: Now) -> StoreResult<bool> {
        let interval =
            (self.settings.seal_age() / 2).clamp(Duration::from_secs(1), LONGEST_CLOCK_INTERVAL);
        if self.clock_noted_at.is_some_and(|noted| now.uptime < noted + interval) {
            return Ok(false);
        }
        self.clock.write_note(&*self.disk, &self.layout, now)?;
        self.clock_noted_at = Some(now.uptime);
        Ok(true)
    }

    fn add_spare(&mut self, now: Now) -> StoreResult<bool> {
        // A file that is about to be deleted makes a better spare.
        let expects_one = !self.retired.is_empty() && self.freeing.is_none();
        let is_needed = self.spare_count() < if expects_one { 1 } else { SPARE_SEGMENTS };
        if !is_needed || !self.has_room_for_a_spare(now)? {
            return Ok(false);
        }
        self.spares.add_new()?;
        Ok(true)
    }
}
