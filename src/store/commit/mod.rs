//! The serial part of storing. It puts all appends in one order, forms one frame for each write,
//! and acknowledges only what has been written.
//!
//! Group commit has no timer. An idle log is written at once, and a group forms while the disk is
//! busy. A large group does not wait for a large write before it, since the two share no block.
//!
//! For each write, the driver calls `poll_write` and `fill`, and then does the write. It calls
//! `write_done` in the order in which the writes began, so acks cover an unbroken prefix of the
//! log. If a write or a sync fails, the driver must stop for good, since nobody knows whether those
//! bytes are stored.
//!
//! On a lone broker a frame is committed once it is written. In a replica set it waits for a
//! majority, and a follower writes the leader's frames in place of its own: see `member.rs`.

mod batch;
mod group;
mod member;
mod messages;
mod release;
mod slabs;
mod topics;
mod writes;

pub(super) use batch::MAX_APPEND_BYTES;
pub use batch::{Append, AppendBuffer, Batch, Origin, Refusal, TopicChange, TopicShape};
pub use member::OwnFrame;
pub use messages::{Chunk, CommitInput, CommitOutput, Dispatch, Sealed, Write};

use super::clock::STEP_BACK_MILLIS;
use super::commit_log::frame::{FrameLink, HEADER_BYTES};
use super::commit_log::segment::Segment;
use super::{ManagerInput, Room, StoreClock, StoreSettings};
use crate::disk::BLOCK_BYTES;
use crate::model::{LogPosition, Now, QueueOffset, RunningMillis, TopicId, UnixMillis};
use bytes::{Buf, BytesMut};
use group::{BatchOutcomes, WriteGroup};
use member::{Member, RESERVED_BYTES};
use std::collections::VecDeque;
use std::time::Duration;
use topics::Topics;
use writes::InFlight;

/// With its padding, a frame then fits a write buffer of 4 MiB.
const FRAME_BYTES: usize = (4 << 20) - 3 * BLOCK_BYTES;
/// One write keeps the disk busy while the other is acknowledged and replaced.
pub const WRITES_IN_FLIGHT: usize = 2;
/// Bounds the memory of the indexes, whatever the segment size.
const INDEX_ROWS_PER_SEGMENT: u32 = 1 << 19;
/// While a segment has no successor, only trims may use this last part of it.
const SHARE_FOR_TRIMS: u64 = 64;
const REPORT_EVERY_BYTES: u64 = 4 << 20;
/// The log waits for a shard that is this many reports behind.
const UNANSWERED_REPORTS: u32 = 8;
/// Half of what `--ack written` promises, which leaves the other half to the sync itself.
const SYNC_DELAY: Duration = Duration::from_millis(50);
const IDLE_BEFORE_NOTE: Duration = Duration::from_secs(1);

/// The end of the log, as recovery found it.
pub(super) struct LogEnd {
    pub segment: Segment,
    pub position: LogPosition,
    pub link: FrameLink,
    /// The bytes of the last block that lie before `position`.
    pub partial_block: Vec<u8>,
    pub index_rows: u32,
    /// When the segment got its first frame.
    pub opened: Option<RunningMillis>,
    pub last_checkpoint: LogPosition,
}

/// Whether the open segment is half used once it is written up to `end`.
fn is_half_used(log: &LogEnd, end: LogPosition) -> bool {
    log.segment.offset_of(end) > log.segment.size as usize / 2
        || log.index_rows > INDEX_ROWS_PER_SEGMENT / 2
}

pub struct Committer {
    settings: StoreSettings,
    topics: Topics,
    waiting: VecDeque<Batch>,
    /// How many appends of the first waiting batch are dealt with.
    taken: usize,
    /// The group that is being formed.
    group: WriteGroup,
    /// The groups that are being written or wait to be committed, oldest first.
    pending: VecDeque<WriteGroup>,
    in_flight: VecDeque<InFlight>,
    /// `None` for a lone broker.
    member: Option<Member>,
    /// Finished groups, kept so that their allocations are reused.
    used_groups: Vec<WriteGroup>,
    memory_mark: u64,
    /// The end of the log, including the frames in flight.
    log: LogEnd,
    written: LogPosition,
    clock: StoreClock,
    trims: VecDeque<BytesMut>,
    next_segment: Option<Segment>,
    has_asked_for_segment: bool,
    is_segment_denied: bool,
    /// Set while the last segment is full. It holds the `Origin::Optimistic` appends that wait for
    /// room. Shards make no more of them once they hear that the log is full, which bounds these.
    deferred: Option<Batch>,
    room: Room,
    must_checkpoint: bool,
    checkpoint_bytes: u64,
    /// In a replica set, how far the log is both committed and synced here.
    synced: LogPosition,
    sync_due: Option<Duration>,
    syncing_to: Option<LogPosition>,
    note_due: Option<Duration>,
    last_report_mark: u64,
    unanswered_reports: Vec<u32>,
    outputs: Vec<CommitOutput>,
}

impl Committer {
    pub(super) fn new(settings: StoreSettings, log: LogEnd, clock: StoreClock, now: Now) -> Self {
        Self {
            settings,
            topics: Topics::default(),
            waiting: VecDeque::new(),
            taken: 0,
            group: WriteGroup::default(),
            pending: VecDeque::new(),
            in_flight: VecDeque::new(),
            member: None,
            used_groups: Vec::new(),
            memory_mark: 0,
            written: log.position,
            clock,
            trims: VecDeque::new(),
            next_segment: None,
            has_asked_for_segment: false,
            is_segment_denied: false,
            deferred: None,
            room: Room::default(),
            // A larger segment is from before a limit was set, and would count against that.
            must_checkpoint: log.segment.size > settings.segment_bytes && settings.has_limit(),
            checkpoint_bytes: 0,
            synced: log.position,
            sync_due: None,
            syncing_to: None,
            note_due: Some(now.uptime + IDLE_BEFORE_NOTE),
            last_report_mark: 0,
            unanswered_reports: vec![0; settings.shards],
            outputs: Vec::new(),
            log,
        }
    }

    pub fn restore_topic(&mut self, topic: TopicId, shape: TopicShape, ends: Vec<QueueOffset>) {
        self.topics.restore(topic, shape, ends);
    }

    /// Must be called after `restore_topic`.
    pub fn restore_fences(&mut self, change: TopicChange) {
        self.topics.change(change);
    }

    pub fn handle(&mut self, input: CommitInput) {
        match input {
            CommitInput::Append(batch) if self.is_past(batch.tenure) => {}
            CommitInput::Trim(tenure, _)
            | CommitInput::Topics(tenure, _)
            | CommitInput::Drained(tenure)
                if self.is_past(tenure) => {}
            CommitInput::Append(batch) => self.waiting.push_back(batch),
            CommitInput::Applied(shard) => self.unanswered_reports[shard.0] -= 1,
            CommitInput::Segment(segment) => self.take_segment(segment),
            CommitInput::NoSegment => self.is_segment_denied = true,
            CommitInput::Room(room) => self.room = room,
            CommitInput::Trim(_, entry) => self.trims.push_back(entry),
            CommitInput::Topics(_, topics) => self.take_topics(topics),
            CommitInput::Drained(_) => self.note_drained(),
            CommitInput::ClockStepped => {}
            CommitInput::Retention(retention) => self.settings.retention = retention,
            CommitInput::CheckpointNow => self.must_checkpoint = true,
            CommitInput::CheckpointBytes(bytes) => self.checkpoint_bytes = bytes,
        }
    }

    fn take_segment(&mut self, segment: Segment) {
        (self.next_segment, self.is_segment_denied) = (Some(segment), false);
        if let Some(deferred) = self.deferred.take() {
            debug_assert_eq!(self.taken, 0, "refusing never stops in the middle of a batch");
            self.waiting.push_front(deferred);
            self.outputs.push(CommitOutput::Manager(ManagerInput::LogFull(false)));
        }
    }

    pub fn take_outputs(&mut self) -> impl Iterator<Item = CommitOutput> {
        self.outputs.drain(..)
    }

    pub fn open_segment(&self) -> LogPosition {
        self.log.segment.base
    }

    /// Whether every append that it was given has its outcome, and every trim is written.
    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.trims.is_empty() && self.pending.is_empty()
    }

    pub fn synced(&self) -> LogPosition {
        self.synced
    }

    /// When `poll_write` or `poll_sync` has work even if no input comes.
    pub fn next_deadline(&self) -> Option<Duration> {
        // A seal that waits for its segment, a write or a shard goes on when that input comes.
        let is_waiting =
            self.has_asked_for_segment && self.next_segment.is_none() || self.is_writing();
        let may_seal = !is_waiting && !self.is_too_far_ahead() && self.may_form_frames();
        let seal_due = self.seal_due().filter(|_| may_seal);
        let sync_due = self.sync_due.filter(|_| self.syncing_to.is_none());
        [seal_due, sync_due, self.note_due].into_iter().flatten().min()
    }

    /// The uptime at which the open segment is too old.
    fn seal_due(&self) -> Option<Duration> {
        let age = self.topics.seal_age.unwrap_or(Duration::MAX).min(self.settings.seal_age());
        let due = self.log.opened?.saturating_add(age.as_millis().try_into().unwrap_or(i64::MAX));
        Some(self.clock.uptime_at(due))
    }

    /// The next frame's store time, and whether the segment must be sealed so that it can step back.
    ///
    /// Store time never decreases within a segment, so that a queue can be searched by it.
    fn store_time(&self, now: Now) -> (UnixMillis, bool) {
        let last = self.log.link;
        if last.time.saturating_sub(now.wall) <= STEP_BACK_MILLIS {
            (now.wall.max(last.time), false)
        } else if self.log.position == self.log.segment.first_frame() {
            (now.wall, false)
        } else {
            // It goes on as the earlier clock would, so the seal shows how far that was ahead.
            (last.time.saturating_add(self.clock.running(now).saturating_sub(last.running)), true)
        }
    }

    fn is_too_far_ahead(&self) -> bool {
        self.unanswered_reports.iter().any(|&count| count >= UNANSWERED_REPORTS)
    }

    fn is_writing(&self) -> bool {
        !self.in_flight.is_empty()
    }

    /// Small groups wait for the disk, since a second sync would cost more than it saves.
    fn may_start_write(&self) -> bool {
        let has_large_group = || {
            let mut bytes = 0;
            self.waiting.iter().any(|batch| {
                bytes += batch.entries.len();
                bytes >= self.settings.large_frame_bytes
            })
        };
        self.in_flight.back().is_none_or(|last| {
            last.is_padded && self.in_flight.len() < WRITES_IN_FLIGHT && has_large_group()
        })
    }

    /// Forms the next frame, if one is due and may be written now.
    pub fn poll_write(&mut self, now: Now) -> Option<Write> {
        if self.note_due.take_if(|due| *due <= now.uptime).is_some() {
            self.outputs.push(CommitOutput::Manager(ManagerInput::Synced(self.synced)));
        }
        if !self.may_start_write() || self.is_too_far_ahead() {
            return None;
        }
        if !self.may_form_frames() {
            return self.write_accepted(now);
        }
        let (time, must_step_back) = self.store_time(now);
        self.group.restart(self.log.position, time, self.memory_mark);
        (self.group.running, self.group.formed_at) = (self.clock.running(now), now.uptime);
        let has_no_room_for_trim = self.stamp_trims();
        // Appends wait a moment for the right time, unless the next segment is not in sight.
        let is_segment_full = (!must_step_back || self.is_segment_denied) && self.stamp_waiting();
        if is_segment_full && self.is_segment_denied {
            // Every append is refused from here on, so that no barrier overtakes a deferred one.
            self.deferred = Some(Batch::default());
            self.outputs.push(CommitOutput::Manager(ManagerInput::LogFull(true)));
            self.stamp_waiting();
        }
        let is_old = self.seal_due().is_some_and(|due| due <= now.uptime);
        let wants_seal = is_segment_full
            || has_no_room_for_trim
            || is_old
            || must_step_back
            || self.must_checkpoint
            || self.group.end > self.usable_end();
        if wants_seal || is_half_used(&self.log, self.group.end) {
            self.ask_for_segment();
        }
        // A segment is sealed only once the next one is on disk, so recovery knows that a sealed
        // segment without a successor means lost data.
        self.group.seals = wants_seal && self.next_segment.is_some();
        self.memory_mark = self.group.memory_mark;
        if self.group.chunks.is_empty() && !self.group.seals {
            self.answer_without_frame();
            return None;
        }
        Some(self.write_group())
    }

    fn ask_for_segment(&mut self) {
        if !std::mem::replace(&mut self.has_asked_for_segment, true) {
            self.outputs.push(CommitOutput::Manager(ManagerInput::SegmentWanted(None)));
        }
    }

    /// Where the room for appends ends in the open segment.
    fn usable_end(&self) -> LogPosition {
        let reserved = if self.member.is_some() { RESERVED_BYTES } else { 0 };
        LogPosition(self.log.segment.end().0 - reserved as u64)
    }

    /// Returns whether it stopped for lack of room in the segment.
    fn stamp_trims(&mut self) -> bool {
        let (segment, owners, end) = (self.log.segment, self.settings.owners(), self.usable_end());
        while self.group.entry_bytes() < FRAME_BYTES / 2
            && let Some(entry) = self.trims.front_mut()
        {
            if self.group.end.plus(entry.len() + HEADER_BYTES) > end {
                return true;
            }
            self.group.add(entry, &mut self.topics, segment.salt, owners);
            self.group.end_run(entry);
            self.group.must_sync = true;
            self.trims.pop_front();
        }
        false
    }

    /// Returns whether it stopped for lack of room in the segment.
    fn stamp_waiting(&mut self) -> bool {
        let segment = self.log.segment;
        // The frame that seals must always fit.
        let kept =
            if self.next_segment.is_some() { 0 } else { u64::from(segment.size) / SHARE_FOR_TRIMS };
        let last_end = LogPosition(self.usable_end().0 - HEADER_BYTES as u64 - kept);
        let reserved = (segment.end().0 - self.usable_end().0) as usize;
        let fresh_room =
            self.settings.segment_bytes as usize - BLOCK_BYTES - 2 * HEADER_BYTES - reserved;
        let limit = fresh_room.min(MAX_APPEND_BYTES) as u32;
        while let Some(batch) = self.waiting.front_mut() {
            for append in &mut batch.appends[self.taken..] {
                let bytes = append.bytes as usize;
                let entries = &mut batch.entries[self.group.run_bytes..][..bytes];
                let verdict = if append.bytes > limit {
                    Err(Refusal::TooLarge { bytes: append.bytes, limit })
                } else if let Some(deferred) = &mut self.deferred {
                    if append.origin == Origin::Optimistic && bytes > 0 {
                        deferred.entries.extend_from_slice(entries);
                        deferred.appends.push(append.clone());
                    }
                    Err(Refusal::DiskFull)
                } else if !self.room.admits(append.origin) {
                    Err(Refusal::DiskFull)
                } else if self
                    .member
                    .as_ref()
                    .is_some_and(|it| it.withholds(entries, append.origin))
                {
                    Err(Refusal::NotOnAllMembers)
                } else {
                    self.topics.check(entries, append.origin)
                };
                if let Err(refusal) = verdict {
                    append.outcome = Err(refusal);
                    self.group.end_run(&mut batch.entries);
                    batch.entries.advance(bytes);
                    // The refused bytes still count, since they stay in memory as long as the rest
                    // of their slab.
                    self.group.memory_mark += bytes as u64;
                } else {
                    let is_segment_full = self.group.end.plus(bytes) > last_end
                        || self.log.index_rows >= INDEX_ROWS_PER_SEGMENT;
                    let frame_bytes = self.group.entry_bytes();
                    if is_segment_full || (frame_bytes > 0 && frame_bytes + bytes > FRAME_BYTES) {
                        self.group.end_run(&mut batch.entries);
                        return is_segment_full;
                    }
                    let owners = self.settings.owners();
                    append.outcome =
                        Ok(self.group.add(entries, &mut self.topics, segment.salt, owners));
                    if let Some(change) = append.change.take() {
                        self.group.must_sync |= change.fenced.contains(&true);
                        self.topics.change(*change);
                    }
                    self.log.index_rows += append.index_rows;
                }
                self.taken += 1;
            }
            self.group.end_run(&mut batch.entries);
            if let Some(shard) = batch.from {
                let (appends, read_at) = (std::mem::take(&mut batch.appends), batch.read_at);
                self.group.outcomes.push(BatchOutcomes { shard, appends, read_at });
            }
            self.waiting.pop_front();
            self.taken = 0;
        }
        false
    }
}
