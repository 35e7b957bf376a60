//! Checks each of Raft's messages against the log before the library gets it.
//!
//! The library knows only numbers. It would stop the process on a message that contradicts them, and
//! it cannot see whether a frame fits the bytes before it.

use super::{Closing, Log};
use crate::replica::MemberId;
use crate::replica::context::Context;
use crate::replica::wire::{RaftKind, RaftMessage};
use crate::store::Frame;

/// Twice what a leader lets be uncommitted and in flight. The leader sends dropped frames again.
const MOST_UNAPPLIED_BYTES: usize = 96 << 20;

enum Verdict {
    /// The frames from this one on are new.
    Take(usize),
    Drop,
    Close(Closing),
}

impl Log {
    pub fn receive(
        &mut self,
        cx: &mut Context,
        from: MemberId,
        message: RaftMessage,
        mut frames: Vec<Frame>,
    ) {
        if self.closing.is_some() {
            return;
        }
        match self.judge(cx, &message, &frames) {
            Verdict::Take(first_new) => {
                self.raft.step(from, message, &frames);
                let last = self.raft.last();
                for frame in frames.drain(first_new..).take_while(|frame| frame.sequence() <= last)
                {
                    self.committer.accept(frame.clone());
                    self.add_frame(frame);
                }
                self.follow_raft(cx);
            }
            Verdict::Drop => {}
            Verdict::Close(closing) => self.close(cx, closing),
        }
    }

    fn judge(&mut self, cx: &Context, message: &RaftMessage, frames: &[Frame]) -> Verdict {
        let no_frames = Verdict::Take(frames.len());
        let is_own_term = message.term == self.raft.term() && self.raft.is_leader();
        match message.kind {
            // The library tells the sender of the newer term.
            _ if message.term < self.raft.term() => no_frames,
            RaftKind::Append | RaftKind::Snapshot | RaftKind::Heartbeat if is_own_term => {
                Verdict::Drop
            }
            // A heartbeat names no commit beyond what its receiver has acknowledged.
            RaftKind::Heartbeat if message.commit > self.raft.last() => Verdict::Close(
                Closing::DataLost("the log lacks frames that this member has acknowledged"),
            ),
            RaftKind::AppendResponse if is_own_term && message.index > self.raft.last() => {
                Verdict::Drop
            }
            RaftKind::TimeoutNow if cx.avoids_leading || !self.may_stand() => Verdict::Drop,
            RaftKind::Append | RaftKind::Snapshot if message.index >= self.raft.committed() => {
                self.judge_frames(message, frames)
            }
            _ => no_frames,
        }
    }

    fn judge_frames(&self, message: &RaftMessage, frames: &[Frame]) -> Verdict {
        let table = self.raft.table();
        if message.log_term == 0
            || (!frames.is_empty() && self.cache.bytes() > MOST_UNAPPLIED_BYTES)
        {
            return Verdict::Drop;
        }
        if table.epoch(message.index) != Some(message.log_term) {
            return match message.kind {
                // It has acknowledged nothing beyond its own end, so any checkpoint past that may do.
                RaftKind::Snapshot => {
                    Verdict::Close(Closing::Copy(message.index.min(self.raft.last() + 1)))
                }
                _ if message.index == self.raft.committed() => Verdict::Close(Closing::DataLost(
                    "the leader has another frame in the place of a committed one",
                )),
                // The library refuses it, and the leader tries an earlier place.
                _ => Verdict::Take(frames.len()),
            };
        }
        let is_known = |frame: &&Frame| table.epoch(frame.sequence()) == Some(frame.header.epoch);
        let first_new = frames.iter().take_while(is_known).count();
        let replaced = frames.get(first_new).and_then(|new| self.cache.from(new.sequence()).next());
        match replaced {
            Some(own) => {
                Verdict::Close(Closing::Cut(own.header.position..self.committer.accepted_end()))
            }
            None if self.committer.can_accept(&frames[first_new..]) => Verdict::Take(first_new),
            None => Verdict::Close(Closing::DataLost(
                "the leader's frames do not fit this member's log",
            )),
        }
    }
}
