//! Sends each follower the frames that Raft says are due to it, from memory or from the disk.

use super::Log;
use crate::replica::context::Context;
use crate::replica::wire::{Body, FollowerProgress, RaftKind, RaftMessage};
use crate::replica::{Job, MemberId, MemberOutput, ReadJob, ReadOutcome};
use crate::runtime::warn_rarely;
use crate::store::Frame;
use crate::store::replication::{Mark, ReadError};
use std::collections::VecDeque;
use std::time::Duration;

const MESSAGE_BYTES: usize = 1 << 20;
/// So a slow follower costs the leader a bounded amount of memory, and no time.
const MOST_BYTES_IN_FLIGHT: usize = 16 << 20;

#[derive(Default)]
pub(super) struct Feed {
    /// The frames after `sent`, up to `due`, are yet to be sent.
    sent: u64,
    due: u64,
    /// An append with no frames is due, which tests where the follower's log ends.
    is_empty_due: bool,
    /// That end is not known, so only one message is sent, with the frames after this one.
    probe: Option<u64>,
    /// For each message that has no answer: its last frame, and its size.
    in_flight: VecDeque<(u64, usize)>,
    bytes_in_flight: usize,
    /// When the follower last acknowledged a frame, or had none to acknowledge.
    moved_at: Duration,
    /// The ticket of the read that it waits for.
    reading: Option<u64>,
    read_until: Option<Mark>,
}

impl Feed {
    pub fn extend(&mut self, after: u64, count: u64, is_probe: bool, now: Duration) {
        let probe = is_probe.then_some(after);
        // Raft repeats a probe with each heartbeat. A follower whose disk has stalled answers those,
        // and would get the same frames again and again.
        if is_probe && probe == self.probe && (self.reading.is_some() || !self.in_flight.is_empty())
        {
            return;
        }
        if is_probe || after != self.due {
            *self =
                Self { sent: after, read_until: self.read_until, moved_at: now, ..Self::default() };
        }
        (self.due, self.probe) = (after + count, probe);
        self.is_empty_due = self.due == self.sent;
    }

    fn acknowledge(&mut self, matched: u64, now: Duration) {
        while let Some(&(_, bytes)) = self.in_flight.front().filter(|first| first.0 <= matched) {
            (self.bytes_in_flight, self.moved_at) = (self.bytes_in_flight - bytes, now);
            self.in_flight.pop_front();
        }
        if self.in_flight.is_empty() {
            self.moved_at = now;
        }
    }

    fn may_send(&self) -> bool {
        let is_due = self.sent < self.due && self.bytes_in_flight < MOST_BYTES_IN_FLIGHT;
        self.reading.is_none() && (is_due || self.is_empty_due)
    }
}

impl Log {
    pub(super) fn feed_followers(&mut self, cx: &mut Context) {
        let mut feeds = std::mem::take(&mut self.feeds);
        for (&id, feed) in &mut feeds {
            feed.acknowledge(self.raft.matched(id), cx.now.uptime);
            while feed.may_send() {
                let mut bytes = 0;
                let cached = self.cache.from(feed.sent + 1).take((feed.due - feed.sent) as usize);
                let fits = |frame: &&Frame| {
                    bytes += frame.size();
                    bytes <= MESSAGE_BYTES || bytes == frame.size()
                };
                let frames: Vec<_> = cached.take_while(fits).cloned().collect();
                match frames.is_empty() && feed.sent < feed.due {
                    true => self.start_read(cx, id, feed),
                    false => self.send_frames(cx, id, feed, frames),
                }
            }
        }
        self.feeds = feeds;
    }

    /// Raft then finds out where the follower's log ends, and whether it must copy files.
    fn start_over(&mut self, id: MemberId, feed: &mut Feed) {
        *feed = Feed::default();
        self.raft.report_unreachable(id);
    }

    fn send_frames(&mut self, cx: &mut Context, to: MemberId, feed: &mut Feed, frames: Vec<Frame>) {
        let Some(log_term) = self.raft.table().epoch(feed.sent) else {
            return self.start_over(to, feed);
        };
        let message = RaftMessage {
            kind: RaftKind::Append,
            term: self.raft.term(),
            index: feed.sent,
            log_term,
            commit: self.raft.committed(),
            commit_term: 0,
            reject: false,
            reject_hint: 0,
            context: Vec::new(),
        };
        (feed.sent, feed.is_empty_due) = (feed.sent + frames.len() as u64, false);
        if let bytes @ 1.. = frames.iter().map(Frame::size).sum() {
            feed.in_flight.push_back((feed.sent, bytes));
            feed.bytes_in_flight += bytes;
        }
        if feed.probe.is_some() {
            feed.due = feed.sent;
        }
        cx.send_to_id(to, Body::Raft(message), frames);
    }

    fn start_read(&mut self, cx: &mut Context, follower: MemberId, feed: &mut Feed) {
        let first = feed.sent + 1;
        let Some(mark) = self.raft.table().mark(first) else {
            return self.start_over(follower, feed);
        };
        let from = feed.read_until.filter(|until| until.sequence == first).unwrap_or(mark);
        // What has left the cache is applied, and so it is written.
        let last = self.cache.first().map_or(self.applied, |cached| cached - 1).min(feed.due);
        cx.read_tickets += 1;
        feed.reading = Some(cx.read_tickets);
        let job = ReadJob { follower, ticket: cx.read_tickets, from, sequences: first..=last };
        cx.outputs.push(MemberOutput::Job(Job::Read(job)));
    }

    pub fn finish_read(&mut self, cx: &mut Context, ReadOutcome { job, frames }: ReadOutcome) {
        let id = job.follower;
        let is_awaited = self.feeds.get(&id).is_some_and(|feed| feed.reading == Some(job.ticket));
        let Some(mut feed) =
            (is_awaited && self.is_leader()).then(|| self.feeds.remove(&id)).flatten()
        else {
            return;
        };
        feed.reading = None;
        match frames {
            Ok(mut frames) => {
                frames.truncate((feed.due - feed.sent) as usize);
                feed.read_until = frames.last().map(Mark::after);
                self.send_frames(cx, id, &mut feed, frames);
            }
            Err(ReadError::Gone) => {
                self.raft.table_mut().forget_through(job.from.segment.base);
                self.start_over(id, &mut feed);
            }
            Err(ReadError::Failed(error)) => {
                warn_rarely!("cannot read frames for a follower: {error}");
                self.damaged = error.damaged_file().map(Into::into);
                self.start_over(id, &mut feed);
            }
        }
        self.feeds.insert(id, feed);
    }

    /// A broken connection loses messages without a word.
    pub(super) fn restart_stuck_feeds(&mut self, cx: &Context) {
        let mut feeds = std::mem::take(&mut self.feeds);
        for (&id, feed) in &mut feeds {
            if !feed.in_flight.is_empty()
                && feed.moved_at + cx.settings.election_timeout <= cx.now.uptime
            {
                self.start_over(id, feed);
            }
        }
        self.feeds = feeds;
    }

    /// For a leader: whether this member has all that was committed a moment ago.
    pub fn has_caught_up(&self, id: MemberId) -> bool {
        self.raft.matched(id) >= self.earlier_commits[0].max(1)
    }

    pub fn matched(&self, id: MemberId) -> u64 {
        self.raft.matched(id)
    }

    pub fn progress_of(&self, id: MemberId) -> FollowerProgress {
        let (next, end) = (self.raft.matched(id) + 1, self.committer.accepted_end());
        let cached = self.cache.from(next).next().map(|frame| frame.header.position);
        let position = cached.or_else(|| Some(self.raft.table().mark(next)?.position));
        let position = position.or((next > self.raft.last()).then_some(end)).filter(|_| next > 1);
        FollowerProgress {
            id,
            lag_bytes: position.map(|it| end.0 - it.0),
            is_in_step: self.has_caught_up(id),
        }
    }
}
