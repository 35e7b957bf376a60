//! The commit role's part in a replica set. Raft, in `replica`, decides who leads and what is
//! committed. This only keeps the log in step with those decisions.
//!
//! A frame is first *accepted*: the leader has formed it, or a follower has checked that it goes on
//! from the one before. It is then *written*, and once a majority has it, *committed*.

use super::group::WriteGroup;
use super::{CommitOutput, Committer, FRAME_BYTES, IDLE_BEFORE_NOTE, Sealed, TopicChange, Write};
use crate::disk::BLOCK_BYTES;
use crate::model::{LogPosition, Now, QueueOffset, RunningMillis, Tenure, TopicId, UnixMillis};
use crate::store::commit_log::entry::{self, ENVELOPE_BYTES};
use crate::store::commit_log::frame::{FrameHeader, FrameLink, HEADER_BYTES, LONE_EPOCH};
use crate::store::commit_log::mix;
use crate::store::commit_log::segment::Segment;
use crate::store::{
    Entry, EntryKind, Envelope, Frame, LoggedMembers, ManagerInput, Origin, StoreClock,
};
use crate::wire::record::Stamp;
use bytes::{Bytes, BytesMut};
use smallvec::smallvec;
use std::collections::VecDeque;
use std::time::Duration;

/// The end of each segment is kept for leaders' first frames, so that a full disk stops no election.
pub(super) const RESERVED_BYTES: usize = BLOCK_BYTES;
/// Beyond this, appends wait for a majority to catch up.
const MOST_UNCOMMITTED_BYTES: u64 = 32 << 20;

/// The frames that a leader makes without its shards.
#[derive(PartialEq, Eq)]
pub enum OwnFrame {
    /// The first of its term.
    Empty,
    Members(Bytes),
    Seal,
}

/// Where the next frame belongs.
#[derive(Clone, Copy)]
struct Tail {
    segment: Segment,
    position: LogPosition,
    link: FrameLink,
}

/// A leader whose shards have their services.
struct Leading {
    epoch: u32,
    tenure: Tenure,
    /// How many shards have told their topics, and how many have drained for a hand-over.
    started: usize,
    drained: usize,
}

pub(super) struct Member {
    leading: Option<Leading>,
    tail: Tail,
    /// Accepted frames that no write holds yet.
    unwritten: VecDeque<Frame>,
    /// The sequence number of the last frame that is on this disk.
    pub written: u64,
    /// The frame of the newest write, if it was formed from appends.
    formed: Option<Frame>,
    pub rounds_wanted: u64,
    /// The kinds of entry that some member could not read.
    withheld_kinds: Vec<EntryKind>,
    /// See `withhold_next_segment`.
    withheld_segment: Option<Segment>,
    /// For checkpoints: the members, as of the last committed frame.
    members: Bytes,
}

impl Tail {
    fn after(frame: &Frame) -> Self {
        let (segment, position) = frame.following();
        Self { segment, position, link: frame.link }
    }

    fn room(&self) -> usize {
        (self.segment.end().0 - self.position.0) as usize
    }
}

impl Member {
    /// A decision that a shard has acted on cannot be refused, so a feature must first log something
    /// that can.
    pub(super) fn withholds(&self, entries: &[u8], origin: Origin) -> bool {
        let mut kinds = Entry::all(entries, LogPosition(0)).map(|found| found.1.kind());
        !self.withheld_kinds.is_empty()
            && origin != Origin::Optimistic
            && kinds.any(|kind| self.withheld_kinds.contains(&kind))
    }
}

impl Committer {
    /// `uncommitted` are the last frames of the log, which recovery has not applied.
    pub(in crate::store) fn join_set(&mut self, uncommitted: &[Frame]) {
        let (segment, position, link) = (self.log.segment, self.log.position, self.log.link);
        let (unwritten, formed, members) = Default::default();
        let (tail, written) = (Tail { segment, position, link }, link.sequence);
        self.member = Some(Member {
            leading: None,
            tail,
            unwritten,
            written,
            formed,
            rounds_wanted: 0,
            withheld_kinds: Vec::new(),
            withheld_segment: None,
            members,
        });
        self.synced = uncommitted.first().map_or(position, |first| first.header.position);
        for frame in uncommitted {
            let mut group = self.group_of(frame);
            let Frame { segment, link, header, .. } = *frame;
            let sealed =
                Sealed { segment, link, frames_end: header.end(), wants_checkpoint: false };
            (group.written_at, group.sealed) =
                (Some(Duration::ZERO), header.seals.then_some(sealed));
            self.pending.push_back(group);
        }
    }

    fn member(&self) -> &Member {
        self.member.as_ref().expect("only a member's log gets this call")
    }

    fn member_mut(&mut self) -> &mut Member {
        self.member.as_mut().expect("only a member's log gets this call")
    }

    fn leading(&self) -> Option<&Leading> {
        self.member.as_ref()?.leading.as_ref()
    }

    pub(super) fn epoch(&self) -> u32 {
        self.leading().map_or(LONE_EPOCH, |leading| leading.epoch)
    }

    // Beginning and ceasing to take appends.

    /// Every earlier frame must be committed. Appends are taken once each shard has told its topics.
    pub fn lead(&mut self, epoch: u32, tenure: Tenure) {
        self.member_mut().leading = Some(Leading { epoch, tenure, started: 0, drained: 0 });
    }

    /// Forgets the appends that are in no frame, and every outcome that has not been given.
    pub fn follow(&mut self) {
        self.member_mut().leading = None;
        (self.waiting, self.taken, self.trims, self.topics) = Default::default();
        if self.deferred.take().is_some() {
            self.outputs.push(CommitOutput::Manager(ManagerInput::LogFull(false)));
        }
        self.withhold_next_segment(false);
        self.pending.retain(|group| group.round.is_none());
        self.pending.iter_mut().for_each(|group| group.outcomes.clear());
    }

    /// Whether the services of this tenure have been dropped.
    pub(super) fn is_past(&self, tenure: Tenure) -> bool {
        self.member.is_some() && self.leading().is_none_or(|leading| leading.tenure != tenure)
    }

    pub(super) fn take_topics(&mut self, topics: Vec<(TopicChange, Vec<QueueOffset>)>) {
        for (change, ends) in topics {
            change
                .shape
                .into_iter()
                .for_each(|it| self.topics.restore(change.topic, it, ends.clone()));
            self.topics.change(change);
        }
        self.member_mut().leading.iter_mut().for_each(|leading| leading.started += 1);
    }

    pub(super) fn note_drained(&mut self) {
        self.member_mut().leading.iter_mut().for_each(|leading| leading.drained += 1);
    }

    pub fn withhold(&mut self, kinds: Vec<EntryKind>) {
        self.member_mut().withheld_kinds = kinds;
    }

    /// While a majority could not make the next segment, the log goes on as if this member could not.
    /// A seal would never be committed, and would hold up the trims that make room.
    pub fn withhold_next_segment(&mut self, is_withheld: bool) {
        if !is_withheld {
            self.member_mut()
                .withheld_segment
                .take()
                .into_iter()
                .for_each(|it| self.take_segment(it));
        } else if self.may_form_frames()
            && let Some(segment) = self.next_segment.take()
        {
            (self.member_mut().withheld_segment, self.is_segment_denied) = (Some(segment), true);
        }
    }

    pub fn have_shards_started(&self) -> bool {
        self.leading().is_some_and(|leading| leading.started == self.settings.shards)
    }

    pub fn have_shards_drained(&self) -> bool {
        self.leading().is_some_and(|leading| leading.drained >= self.settings.shards)
    }

    /// Nothing is formed behind a seal until that is committed. So few segments can be uncommitted,
    /// however often the leader changes.
    pub(super) fn may_form_frames(&self) -> bool {
        let Some(member) = &self.member else { return true };
        let first = self.pending.iter().find(|group| group.round.is_none());
        let uncommitted = first.map_or(0, |first| member.tail.position.0 - first.start.0);
        self.have_shards_started()
            && member.unwritten.is_empty()
            && first.is_none_or(|first| first.start >= member.tail.segment.base)
            && uncommitted < MOST_UNCOMMITTED_BYTES
    }

    // Accepting frames.

    pub(super) fn share_formed(&mut self, header: FrameHeader, group: &WriteGroup) {
        let Some(member) = &mut self.member else { return };
        let chunks = group.chunks.iter().map(|chunk| chunk.0.entries.clone());
        let padding = group.is_padded().then(|| Bytes::copy_from_slice(&group.padding));
        let (segment, next, entries) =
            (self.log.segment, self.next_segment, chunks.chain(padding).collect());
        let frame = Frame { header, link: group.link, segment, next, entries };
        (member.tail, member.formed) = (Tail::after(&frame), Some(frame));
    }

    /// The frame of the write that `poll_write` has just given, if it formed one.
    pub fn take_formed(&mut self) -> Option<Frame> {
        self.member_mut().formed.take()
    }

    /// Whether these frames go on from the last that was accepted, and from each other.
    pub fn can_accept(&self, frames: &[Frame]) -> bool {
        let follows = |tail: Tail, frame: &Frame| {
            let Frame { segment, header, .. } = frame;
            let is_linked = (header.sequence, header.previous_checksum)
                == (tail.link.sequence + 1, tail.link.checksum);
            (is_linked && (*segment, header.position) == (tail.segment, tail.position))
                .then(|| Tail::after(frame))
        };
        frames.iter().try_fold(self.member().tail, follows).is_some()
    }

    pub fn accept(&mut self, frame: Frame) {
        let member = self.member_mut();
        member.tail = Tail::after(&frame);
        member.unwritten.push_back(frame);
    }

    /// Where the last accepted frame ends.
    pub fn accepted_end(&self) -> LogPosition {
        self.member().tail.position
    }

    /// Whether `make_frame` has room for a leader's first frame. If not, it asks for a segment.
    pub fn prepare_to_lead(&mut self) -> bool {
        let has_room = self.member().tail.room() >= 2 * HEADER_BYTES;
        if !has_room {
            self.ask_for_segment();
        }
        has_room || (self.next_segment.is_some() && self.member().tail.segment == self.log.segment)
    }

    /// The same for a change of members. If there is no room, the segment is sealed.
    pub fn prepare_to_log(&mut self, members: &[u8]) -> bool {
        let bytes = 2 * HEADER_BYTES + ENVELOPE_BYTES + size_of::<u32>() + members.len();
        let has_room = self.member().tail.room() >= bytes;
        self.must_checkpoint |= !has_room;
        has_room
    }

    /// Whether a checkpoint waits for a seal that `make_frame` can make now.
    pub fn prepare_to_seal(&mut self) -> bool {
        let is_due =
            self.must_checkpoint && self.pending.is_empty() && self.member().unwritten.is_empty();
        if is_due {
            self.ask_for_segment();
        }
        is_due && self.next_segment.is_some()
    }

    /// Makes and accepts a frame that holds no appends.
    pub fn make_frame(&mut self, epoch: u32, content: OwnFrame, now: Now) -> Frame {
        let tail @ Tail { segment, position, link } = self.member().tail;
        let (mut entries, mut entries_checksum) = (BytesMut::new(), 0);
        let seals = content == OwnFrame::Seal || tail.room() < 2 * HEADER_BYTES;
        if let OwnFrame::Members(members) = content {
            let payload = LoggedMembers { epoch, members }.encode();
            Envelope::new(EntryKind::MEMBERS, TopicId::EVERY_SHARD)
                .write_payload(&mut entries, &payload);
            let stamp = Stamp { position: position.plus(HEADER_BYTES), ..Stamp::default() };
            entries_checksum = mix(0, entry::stamp(&mut entries, &stamp, segment.salt)) as u32;
        }
        // The log's times must not go back, whatever this member's clocks say.
        let behind = link.running.saturating_sub(self.clock.running(now)).max(0);
        self.clock.set_origin(self.clock.origin().saturating_add(behind));
        let header = FrameHeader {
            seals,
            is_rewritten: false,
            salt: segment.salt,
            epoch,
            entry_bytes: entries.len() as u32,
            sequence: link.sequence + 1,
            position,
            synced: self.synced,
            time: self.store_time(now).0.max(link.time),
            running: self.clock.running(now),
            previous_checksum: link.checksum,
            entries_checksum,
        };
        let next = self.next_segment.filter(|next| next.base == segment.end());
        let entries = smallvec![entries.freeze()];
        let frame = Frame { header, link: header.encode().1, segment, next, entries };
        self.accept(frame.clone());
        frame
    }

    // Writing accepted frames.

    fn group_of(&mut self, frame: &Frame) -> WriteGroup {
        let mut group = self.used_groups.pop().unwrap_or_default();
        group.restart_with(frame, self.memory_mark, self.settings.owners());
        self.memory_mark = group.memory_mark;
        group
    }

    /// Returns whether this is the segment at hand. One request is open at a time, so that an
    /// answer is never of a file that a later request has replaced.
    fn prepare_segment(&mut self, wanted: Segment) -> bool {
        let is_asking = self.has_asked_for_segment && self.next_segment.is_none();
        if self.next_segment != Some(wanted) && !is_asking {
            (self.next_segment, self.has_asked_for_segment) = (None, true);
            self.outputs.push(CommitOutput::Manager(ManagerInput::SegmentWanted(Some(wanted))));
        }
        self.next_segment == Some(wanted)
    }

    /// Puts all that has arrived into one write.
    pub(super) fn write_accepted(&mut self, now: Now) -> Option<Write> {
        let (segment, unwritten) = (self.log.segment, &self.member.as_ref()?.unwritten);
        if self.is_writing() {
            return None;
        }
        let next = unwritten.iter().take_while(|frame| frame.segment == segment).last()?.next;
        let may_seal = next.is_some_and(|next| self.prepare_segment(next));
        let (mut groups, mut bytes) = (Vec::new(), 0);
        while let Some(frame) = self.member().unwritten.front()
            && frame.segment == segment
            && (may_seal || !frame.header.seals)
            && (bytes == 0 || bytes + frame.size() <= FRAME_BYTES)
            && let Some(frame) = self.member_mut().unwritten.pop_front()
        {
            bytes += frame.size();
            let mut group = self.group_of(&frame);
            group.formed_at = now.uptime;
            groups.push(group);
        }
        (!groups.is_empty()).then(|| self.start_write(groups))
    }

    /// The sequence number of the last frame that is on this disk.
    pub fn written_sequence(&self) -> u64 {
        self.member().written
    }

    /// The uptime at which the oldest write in flight began.
    pub fn writing_since(&self) -> Option<Duration> {
        self.in_flight.front().map(|write| write.started_at)
    }

    // Committing.

    /// The newest round of heartbeats that an outcome waits for.
    pub fn rounds_wanted(&self) -> u64 {
        self.member().rounds_wanted
    }

    /// Releases what is written and committed, and the outcomes whose round has confirmed the lead.
    /// Returns the last frame that it has released.
    pub fn commit(&mut self, sequence: u64, round: u64, now: Now) -> Option<u64> {
        let mut released = None;
        while let Some(group) = self.pending.front() {
            let is_stored = group.written_at.is_some() && group.link.sequence <= sequence;
            if !group.round.map_or(is_stored, |wanted| wanted <= round) {
                break;
            }
            if group.round.is_none() {
                // Not put off by traffic, since a restart applies only what it knows to be committed.
                self.note_due.get_or_insert(now.uptime + IDLE_BEFORE_NOTE);
                (self.synced, released) = (group.end, Some(group.link.sequence));
            }
            if let Some(sealed) = group.sealed.filter(|sealed| sealed.wants_checkpoint) {
                let members =
                    LoggedMembers { epoch: group.epoch, members: self.member().members.clone() };
                let input = ManagerInput::MembersAtSeal(sealed.segment.base, members);
                self.outputs.push(CommitOutput::Manager(input));
            }
            self.release_oldest(now);
        }
        released
    }

    pub fn set_members(&mut self, members: Bytes) {
        self.member_mut().members = members;
    }

    /// The open segment, if a checkpoint waits for its seal, which only the leader can make.
    pub fn wanted_seal(&self) -> Option<LogPosition> {
        self.must_checkpoint.then_some(self.log.segment.base)
    }

    pub fn clock(&self) -> &StoreClock {
        &self.clock
    }

    pub fn set_clock_origin(&mut self, origin: RunningMillis) {
        self.clock.set_origin(origin);
    }

    /// Of the last accepted frame.
    pub fn last_store_time(&self) -> UnixMillis {
        self.member().tail.link.time
    }
}
