//! A member's open log: Raft and the committer, kept in step.
//!
//! Frames are only ever added to it. To cut its end off, or to replace it with a copy, the member
//! drops it and opens the store again, which is the same path as a restart.

mod cache;
mod duty;
mod receiving;
mod sending;

use super::context::Context;
use super::raft::{Outgoing, Raft};
use super::wire::Body;
use super::{MemberId, MemberOutput, Membership};
use crate::model::{LogPosition, RunningMillis};
use crate::store::{CommitInput, Committer, Frame, LogHistory, OwnFrame, Room, Write};
use cache::FrameCache;
use duty::Duty;
use sending::Feed;
use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

/// Why the store must be closed.
pub(super) enum Closing {
    /// The leader has other frames in this place.
    Cut(Range<LogPosition>),
    /// The leader no longer has the frames that this member lacks. A copy must reach this one.
    Copy(u64),
    /// This member lacks frames that it has acknowledged, or its log is not the leader's.
    DataLost(&'static str),
    /// The member has its own reason.
    Asked,
}

pub(super) struct Log {
    pub committer: Box<Committer>,
    raft: Raft,
    cache: FrameCache,
    /// The last frame that the shards have been given.
    applied: u64,
    duty: Duty,
    /// For a leader, by follower.
    feeds: BTreeMap<MemberId, Feed>,
    /// What was committed about half an election timeout ago, and at the last such sample.
    earlier_commits: [u64; 2],
    ticks: u32,
    /// How many ticks this member waits before it stands, beyond the least.
    election_delay: u32,
    started_round: u64,
    next_hand_over: Duration,
    pub own_room: Room,
    told_clock_origin: RunningMillis,
    pub closing: Option<Closing>,
    /// A file in which a read for a follower has met damage.
    pub damaged: Option<PathBuf>,
    outgoing: Vec<(MemberId, Outgoing)>,
}

impl Log {
    pub fn open(cx: &mut Context, mut committer: Box<Committer>, history: LogHistory) -> Self {
        let LogHistory { table, members, has_set_checkpoint, uncommitted, .. } = history;
        let logged = members.and_then(|logged| Membership::decode(&logged.members));
        if let Some(newer) = logged.filter(|it| it.sequence > cx.state.membership.sequence) {
            // Replay derives it again after a crash, from frames that recovery has synced.
            cx.state.membership = newer;
            cx.state.committed = committer.synced();
            cx.mark_changed();
        }
        let last_term = table.epoch(table.last()).unwrap_or(0);
        if last_term > cx.state.term {
            (cx.state.term, cx.state.vote) = (last_term, 0);
            cx.mark_changed();
        }
        committer.set_members(cx.state.membership.encode());
        if !has_set_checkpoint {
            // No other member can start before there is one.
            committer.handle(CommitInput::CheckpointNow);
        }
        let applied = table.last() - uncommitted.len() as u64;
        let (raft, mut cache) =
            (Raft::new(&cx.state, table, applied, &uncommitted), FrameCache::default());
        uncommitted.into_iter().for_each(|frame| cache.push(frame));
        Self {
            told_clock_origin: committer.clock().origin(),
            committer,
            raft,
            cache,
            applied,
            duty: Duty::Following,
            feeds: BTreeMap::new(),
            earlier_commits: [applied; 2],
            ticks: 0,
            election_delay: duty::election_delay(cx),
            started_round: 0,
            next_hand_over: Duration::ZERO,
            own_room: Room::default(),
            closing: None,
            damaged: None,
            outgoing: Vec::new(),
        }
    }

    pub fn handle(&mut self, input: CommitInput) {
        if let CommitInput::Room(room) = input {
            self.own_room = room;
        }
        self.committer.handle(input);
    }

    pub fn is_disk_full(&self) -> bool {
        self.own_room >= Room::NoSends
    }

    /// An append needs room here and on a majority.
    pub fn set_majority_room(&mut self, room: Room) {
        self.committer.handle(CommitInput::Room(self.own_room.max(room)));
        self.committer.withhold_next_segment(room == Room::NoReleases);
    }

    pub fn is_leader(&self) -> bool {
        self.raft.is_leader() && self.closing.is_none()
    }

    fn add_frame(&mut self, frame: Frame) {
        self.raft.add_frame(&frame);
        self.cache.push(frame);
    }

    /// Follows each call that may have changed Raft's role, term or vote.
    fn follow_raft(&mut self, cx: &mut Context) {
        if self.raft.last() > self.raft.table().last() {
            // The library has been elected, and has made its first entry.
            let frame = self.committer.make_frame(self.raft.term(), OwnFrame::Empty, cx.now);
            self.add_frame(frame);
        }
        if (self.raft.term(), self.raft.vote()) != (cx.state.term, cx.state.vote) {
            (cx.state.term, cx.state.vote) = (self.raft.term(), self.raft.vote());
            cx.mark_changed();
        }
        self.follow_role(cx);
    }

    /// Logs a new list of members, if one may be logged now. Returns its sequence number.
    pub fn change_members(&mut self, cx: &mut Context, mut new: Membership) -> Option<u64> {
        new.sequence = self.raft.last() + 1;
        let encoded = new.encode();
        (self.may_change_members() && self.committer.prepare_to_log(&encoded)).then_some(())?;
        self.raft.propose_change(!cx.state.membership.outgoing.is_empty());
        let frame = self.committer.make_frame(self.raft.term(), OwnFrame::Members(encoded), cx.now);
        self.add_frame(frame);
        Some(new.sequence)
    }

    pub fn may_change_members(&self) -> bool {
        self.is_leader() && self.raft.may_change_members() && !self.is_handing_over()
    }

    /// Does all that is due, and gives the next write if one may start.
    pub fn poll_write(&mut self, cx: &mut Context) -> Option<Write> {
        self.advance(cx);
        if self.closing.is_some() || !cx.is_state_saved() {
            return None;
        }
        let write = self.committer.poll_write(cx.now);
        if let Some(frame) = self.committer.take_formed() {
            self.raft.propose();
            self.add_frame(frame);
        }
        // The frame goes to the followers while this member writes it.
        self.advance(cx);
        write
    }

    fn advance(&mut self, cx: &mut Context) {
        while self.closing.is_none() && cx.is_state_saved() {
            let (wanted, confirmed) = (self.committer.rounds_wanted(), self.raft.confirmed_round());
            if wanted > self.started_round && confirmed >= self.started_round && self.has_services()
            {
                self.started_round = wanted;
                self.raft.start_round(wanted);
            }
            let mut outgoing = std::mem::take(&mut self.outgoing);
            self.raft.advance(self.committer.written_sequence(), self.applied, &mut outgoing);
            for (to, outgoing) in outgoing.drain(..) {
                match outgoing {
                    Outgoing::Frames { after, count, is_probe } => self
                        .feeds
                        .entry(to)
                        .or_default()
                        .extend(after, count, is_probe, cx.now.uptime),
                    Outgoing::Message(message) => {
                        cx.send_to_id(to, Body::Raft(message), Vec::new())
                    }
                }
            }
            self.outgoing = outgoing;
            self.feed_followers(cx);
            let (has_applied, has_moved_on) = (self.apply(cx), self.advance_duty(cx));
            if !has_applied && !has_moved_on && self.raft.confirmed_round() == confirmed {
                break;
            }
        }
        self.pass_outputs(cx);
    }

    fn pass_outputs(&mut self, cx: &mut Context) {
        cx.outputs.extend(self.committer.take_outputs().map(MemberOutput::Commit));
    }

    /// Releases what is committed and written, up to a change of members. That is saved first, so
    /// that a restart cannot bring the old members back. Returns whether it has come further.
    fn apply(&mut self, cx: &mut Context) -> bool {
        let mut end = self.raft.committed().min(self.committer.written_sequence());
        if let Some(change) = self.raft.next_change().filter(|&change| change <= end) {
            end = change - 1;
            if self.applied == end {
                self.apply_change(cx, change);
                return true;
            }
        }
        // A round of heartbeats that is still open holds back the frames behind it.
        let end =
            self.committer.commit(end, self.raft.confirmed_round(), cx.now).unwrap_or(self.applied);
        let sent = self.feeds.keys().map(|&id| self.raft.matched(id)).min();
        self.cache.forget(end, sent.unwrap_or(u64::MAX));
        std::mem::replace(&mut self.applied, end) < end
    }

    fn apply_change(&mut self, cx: &mut Context, sequence: u64) {
        let frame =
            self.cache.from(sequence).next().expect("a frame is cached until it is applied");
        let new = frame.members().and_then(|logged| Membership::decode(&logged.members));
        let new = new.expect("the frame was checked when it arrived");
        cx.state.committed = frame.header.end();
        if let Err(cause) = self.raft.apply_change(&cx.state.membership, &new) {
            cx.outputs.push(MemberOutput::Refuse(format!(
                "a change of members cannot be applied: {cause}"
            )));
        }
        self.feeds.retain(|&id, _| new.find(id).is_some());
        self.committer.set_members(new.encode());
        cx.state.membership = new;
        cx.mark_changed();
        self.follow_role(cx);
    }

    /// The running time is the leader's, so that a delay which it has set ends at the same moment
    /// under the next leader.
    pub fn follow_clock(&mut self, cx: &mut Context, running: RunningMillis) {
        const TOLERANCE_MILLIS: u64 = 100;
        let origin = running.saturating_sub(cx.now.uptime.as_millis() as i64);
        if !self.raft.is_leader() && origin.abs_diff(self.told_clock_origin) > TOLERANCE_MILLIS {
            self.committer.set_clock_origin(origin);
            self.tell_clock(cx);
        }
    }

    fn tell_clock(&mut self, cx: &mut Context) {
        let origin = self.committer.clock().origin();
        if std::mem::replace(&mut self.told_clock_origin, origin) != origin {
            cx.outputs.push(MemberOutput::ClockOrigin(origin));
        }
    }

    /// From now on nothing is written, committed or sent.
    pub fn close(&mut self, cx: &mut Context, closing: Closing) {
        self.stop_services(cx);
        self.closing.get_or_insert(closing);
        cx.has_news = true;
    }
}
