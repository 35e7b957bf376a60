//! When a member stands for election, when its shards serve, and how it hands over.

use super::Log;
use crate::replica::context::{Context, TICKS_PER_ELECTION_TIMEOUT};
use crate::replica::{MemberId, MemberOutput, RoleChange};
use crate::store::OwnFrame;
use std::time::Duration;

/// A write that takes this many election timeouts means a disk that another member should replace.
const STALL_TIMEOUTS: u32 = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Duty {
    Following,
    /// It leads in this term, but its shards have no services. Those start once every frame is applied.
    Elected(u32),
    /// The shards have been told to start.
    Starting(u32),
    Serving(u32),
    /// The shards answer the requests that they have taken, and no more.
    Draining {
        term: u32,
        to: MemberId,
        until: Duration,
    },
}

/// Members that lose their leader together must not stand together.
pub(super) fn election_delay(cx: &mut Context) -> u32 {
    cx.rng.u32(1..=TICKS_PER_ELECTION_TIMEOUT / 2)
}

impl Log {
    pub fn is_serving(&self) -> bool {
        matches!(self.duty, Duty::Serving(_))
    }

    pub(super) fn has_services(&self) -> bool {
        !matches!(self.duty, Duty::Following | Duty::Elected(_))
    }

    pub fn is_handing_over(&self) -> bool {
        matches!(self.duty, Duty::Draining { .. }) || self.raft.is_transferring()
    }

    pub fn is_disk_stalled(&self, cx: &Context) -> bool {
        let limit = cx.settings.election_timeout * STALL_TIMEOUTS;
        self.committer.writing_since().is_some_and(|since| since + limit <= cx.now.uptime)
    }

    /// The library needs a log that is written to its end, and the first frame needs room.
    pub(super) fn may_stand(&mut self) -> bool {
        self.raft.silent_ticks().is_some()
            && self.committer.written_sequence() == self.raft.last()
            && self.committer.prepare_to_lead()
    }

    pub fn tick(&mut self, cx: &mut Context) {
        if self.closing.is_some() {
            return;
        }
        self.ticks = self.ticks.wrapping_add(1);
        if self.ticks.is_multiple_of(TICKS_PER_ELECTION_TIMEOUT / 2) {
            self.earlier_commits = [self.earlier_commits[1], self.raft.committed()];
        }
        self.raft.tick();
        self.restart_stuck_feeds(cx);
        let is_alone = cx.state.membership.voters().all(|voter| voter.id == cx.state.id);
        // A voter that knows of no leader has lost an election, or has just started.
        let least = match self.raft.leader() {
            _ if is_alone => 0,
            _ if cx.avoids_leading => 3 * TICKS_PER_ELECTION_TIMEOUT,
            0 => TICKS_PER_ELECTION_TIMEOUT / 4,
            _ => TICKS_PER_ELECTION_TIMEOUT,
        };
        let is_due = self
            .raft
            .silent_ticks()
            .is_some_and(|it| is_alone || it >= least + self.election_delay);
        if is_due && cx.is_state_saved() && self.may_stand() {
            self.election_delay = election_delay(cx);
            self.raft.campaign();
        }
        self.follow_raft(cx);
        // The founders start from a checkpoint, and no shard appends before they have joined.
        if cx.state.membership.is_forming
            && self.may_change_members()
            && self.committer.prepare_to_seal()
        {
            self.raft.propose();
            let frame = self.committer.make_frame(self.raft.term(), OwnFrame::Seal, cx.now);
            self.add_frame(frame);
        }
    }

    /// A process that dies closes its connections, so nobody need wait out its silence. If it lives,
    /// its next heartbeat undoes this, and the other members refuse their votes.
    pub fn suspect(&mut self, id: MemberId) {
        if self.raft.leader() == id && !self.raft.is_leader() {
            self.raft.give_up_on_leader();
        }
    }

    pub(super) fn follow_role(&mut self, cx: &mut Context) {
        let led = match self.duty {
            Duty::Following => None,
            Duty::Elected(term)
            | Duty::Starting(term)
            | Duty::Serving(term)
            | Duty::Draining { term, .. } => Some(term),
        };
        let leads = self.raft.is_leader().then(|| self.raft.term());
        if led == leads {
            return;
        }
        self.stop_services(cx);
        self.feeds.clear();
        (self.duty, cx.has_news) = (leads.map_or(Duty::Following, Duty::Elected), true);
        match leads {
            Some(term) => tracing::info!(term, "this member has been elected leader"),
            None => tracing::info!(term = self.raft.term(), "this member no longer leads"),
        }
    }

    pub(super) fn stop_services(&mut self, cx: &mut Context) {
        if self.has_services() {
            self.committer.follow();
            self.pass_outputs(cx);
            cx.outputs.push(MemberOutput::Role(RoleChange::Follow));
            (self.duty, cx.has_news) = (Duty::Elected(self.raft.term()), true);
            // Raft may have forgotten the round that was under way.
            self.started_round = 0;
        }
    }

    /// Returns whether the duty has changed.
    pub(super) fn advance_duty(&mut self, cx: &mut Context) -> bool {
        let before = self.duty;
        match self.duty {
            Duty::Elected(term)
                if self.applied == self.raft.last()
                    && !self.raft.is_transferring()
                    && !cx.state.membership.is_forming =>
            {
                cx.tenure.0 += 1;
                let (tenure, key_seed, logged_at) =
                    (cx.tenure, cx.rng.u64(..), self.committer.last_store_time());
                self.committer.lead(term, tenure);
                self.pass_outputs(cx);
                self.tell_clock(cx);
                cx.outputs.push(MemberOutput::Role(RoleChange::Lead {
                    tenure,
                    key_seed,
                    logged_at,
                }));
                self.duty = Duty::Starting(term);
            }
            Duty::Starting(term) if self.committer.have_shards_started() => {
                (self.duty, cx.has_news) = (Duty::Serving(term), true)
            }
            Duty::Draining { to, until, .. }
                if until <= cx.now.uptime
                    || (self.committer.have_shards_drained() && self.committer.is_idle()) =>
            {
                self.stop_services(cx);
                self.raft.transfer(to);
            }
            _ => {}
        }
        self.duty != before
    }

    /// For a hand-over that nobody has asked for: one that fails is not repeated at once.
    pub fn may_hand_over(&self, cx: &Context) -> bool {
        self.is_leader() && !self.is_handing_over() && self.next_hand_over <= cx.now.uptime
    }

    pub fn hand_over(&mut self, cx: &mut Context, to: MemberId) {
        (self.next_hand_over, cx.has_news) = (cx.after_timeouts(3), true);
        match self.duty {
            // Requests cannot be answered without the disk.
            Duty::Starting(term) | Duty::Serving(term) if !self.is_disk_stalled(cx) => {
                // Requests that outlast this are cut off, so it leaves time for a slow write.
                self.duty = Duty::Draining { term, to, until: cx.after_timeouts(STALL_TIMEOUTS) };
                self.pass_outputs(cx);
                cx.outputs.push(MemberOutput::Role(RoleChange::HandOver));
            }
            _ => {
                self.stop_services(cx);
                self.raft.transfer(to);
            }
        }
    }
}
