//! TiKV's `raft` crate, behind the few calls that a member needs.
//!
//! The library orders and commits empty entries. An entry's index is a frame's sequence number, and
//! its term the frame's epoch, so the frames themselves never pass through it.

mod convert;
mod storage;

use super::context::TICKS_PER_ELECTION_TIMEOUT;
use super::wire::{RaftKind, RaftMessage};
use super::{DurableState, MemberId, Membership};
use crate::store::Frame;
use crate::store::replication::FrameTable;
use raft::eraftpb::{ConfChangeSingle, ConfChangeV2, HardState, Message, MessageType};
use raft::{Config, ProgressState, RaftState, RawNode, SnapshotStatus, StateRole};
use std::collections::VecDeque;
use storage::Numbers;

const TICKS_PER_HEARTBEAT: usize = 2;
const MOST_WAITING_MESSAGES: usize = 64;
/// The library would draw its election timeout from the thread's random numbers. It gets one that
/// never ends, and the member calls `campaign` by its own seed.
const NEVER: usize = usize::MAX / 2;

pub(super) enum Outgoing {
    /// The `count` frames after the one at `after` are due to a follower.
    Frames {
        after: u64,
        count: u64,
        is_probe: bool,
    },
    Message(RaftMessage),
}

/// What the library has asked for, and may go on from only once this frame is written.
struct Unwritten {
    ready: u64,
    sequence: u64,
    messages: Vec<Message>,
}

pub(super) struct Raft {
    node: RawNode<Numbers>,
    unwritten: VecDeque<Unwritten>,
    confirmed_round: u64,
}

impl Raft {
    /// The frames after `applied` are `uncommitted`.
    pub fn new(
        state: &DurableState,
        table: FrameTable,
        applied: u64,
        uncommitted: &[Frame],
    ) -> Self {
        let config = Config {
            id: state.id,
            applied,
            election_tick: TICKS_PER_ELECTION_TIMEOUT as usize,
            heartbeat_tick: TICKS_PER_HEARTBEAT,
            min_election_tick: NEVER,
            max_election_tick: NEVER + 1,
            check_quorum: true,
            pre_vote: true,
            // Followers serve no reads, so they can hear of a commit with the next message.
            skip_bcast_commit: true,
            max_size_per_msg: 1 << 20,
            max_inflight_msgs: 1024,
            ..Config::default()
        };
        let hard_state = HardState {
            term: state.term.into(),
            vote: state.vote,
            commit: applied,
            ..HardState::default()
        };
        let initial = RaftState::new(hard_state, convert::conf_state(&state.membership));
        let changes =
            uncommitted.iter().filter(|it| it.members().is_some()).map(Frame::sequence).collect();
        let logger = slog::Logger::root(slog::Discard, slog::o!());
        let node = RawNode::new(&config, Numbers { initial, table, changes }, &logger)
            .expect("the settings are constant, and the members were accepted before");
        Self { node, unwritten: VecDeque::new(), confirmed_round: 0 }
    }

    pub fn table(&self) -> &FrameTable {
        &self.node.store().table
    }

    pub fn table_mut(&mut self) -> &mut FrameTable {
        &mut self.node.mut_store().table
    }

    /// Must follow at once when the library has taken an entry.
    pub fn add_frame(&mut self, frame: &Frame) {
        let numbers = self.node.mut_store();
        numbers.table.push(frame);
        numbers.changes.extend(frame.members().map(|_| frame.sequence()));
    }

    pub fn term(&self) -> u32 {
        self.node.raft.term as u32
    }

    pub fn vote(&self) -> MemberId {
        self.node.raft.vote
    }

    /// Zero if none is known.
    pub fn leader(&self) -> MemberId {
        self.node.raft.leader_id
    }

    pub fn is_leader(&self) -> bool {
        self.node.raft.state == StateRole::Leader
    }

    pub fn last(&self) -> u64 {
        self.node.raft.raft_log.last_index()
    }

    pub fn committed(&self) -> u64 {
        self.node.raft.raft_log.committed
    }

    /// The first change of members that is not applied.
    pub fn next_change(&self) -> Option<u64> {
        self.node.store().changes.first().copied()
    }

    /// For a leader: how far a member's log is known to be the same.
    pub fn matched(&self, id: MemberId) -> u64 {
        self.node.raft.prs().get(id).map_or(0, |progress| progress.matched)
    }

    pub fn step(&mut self, from: MemberId, message: RaftMessage, frames: &[Frame]) {
        // It refuses only an answer from a member that has been removed.
        let _ = self.node.step(convert::to_library([from, self.node.raft.id], message, frames));
    }

    pub fn tick(&mut self) {
        self.node.tick();
    }

    /// For how many ticks this voter has heard no leader. `None` unless it could stand.
    pub fn silent_ticks(&self) -> Option<u32> {
        let may_stand =
            !self.is_leader() && self.node.raft.promotable() && self.unwritten.is_empty();
        may_stand.then(|| self.node.raft.election_elapsed.try_into().unwrap_or(u32::MAX))
    }

    /// From now on this member grants votes, unless it hears the leader again.
    pub fn give_up_on_leader(&mut self) {
        let raft = &mut self.node.raft;
        raft.election_elapsed = raft.election_elapsed.max(TICKS_PER_ELECTION_TIMEOUT as usize);
    }

    pub fn campaign(&mut self) {
        self.node.raft.election_elapsed = 0;
        self.node.campaign().expect("the library takes this in every role");
    }

    pub fn transfer(&mut self, to: MemberId) {
        self.node.transfer_leader(to);
    }

    /// Meanwhile the library takes no entries.
    pub fn is_transferring(&self) -> bool {
        self.node.raft.lead_transferee.is_some()
    }

    pub fn propose(&mut self) {
        self.node.propose(Vec::new(), Vec::new()).expect("only a serving leader forms frames");
    }

    /// The library would silently empty a second change.
    pub fn may_change_members(&self) -> bool {
        let raft = &self.node.raft;
        self.is_leader()
            && raft.commit_to_current_term()
            && !raft.has_pending_conf()
            && !self.is_transferring()
    }

    /// The steps are worked out when it is applied. Until then the library only needs to know
    /// whether it ends a joint change.
    pub fn propose_change(&mut self, ends_joint: bool) {
        let changes = Vec::from_iter((!ends_joint).then(ConfChangeSingle::default)).into();
        let change = ConfChangeV2 { changes, ..ConfChangeV2::default() };
        self.node.propose_conf_change(Vec::new(), change).expect("`may_change_members` was asked");
    }

    pub fn apply_change(&mut self, old: &Membership, new: &Membership) -> Result<(), String> {
        self.node.mut_store().changes.pop_first();
        let apply =
            |change| self.node.apply_conf_change(&change).map(drop).map_err(|it| it.to_string());
        convert::conf_changes(old, new).into_iter().try_for_each(apply)?;
        // A member may be elected before it knows of its removal. The library would let it lead on.
        if self.is_leader() && !self.node.raft.promotable() {
            self.node.raft.become_follower(self.node.raft.term, 0);
        }
        Ok(())
    }

    /// Sends heartbeats. Once a majority has answered them, `confirmed_round` is this number.
    pub fn start_round(&mut self, round: u64) {
        self.node.read_index(round.to_be_bytes().into());
    }

    pub fn confirmed_round(&self) -> u64 {
        self.confirmed_round
    }

    /// What was sent to this follower may be lost, so the library probes where its log ends.
    pub fn report_unreachable(&mut self, id: MemberId) {
        self.node.report_unreachable(id);
    }

    /// Collects what is to be sent, given how far the log is written and applied. The term and the
    /// vote must have been saved.
    pub fn advance(&mut self, written: u64, applied: u64, out: &mut Vec<(MemberId, Outgoing)>) {
        loop {
            while self.unwritten.front().is_some_and(|first| first.sequence <= written)
                && let Some(Unwritten { ready, messages, .. }) = self.unwritten.pop_front()
            {
                self.node.on_persist_ready(ready);
                messages.into_iter().for_each(|message| self.emit(&message, out));
            }
            let log = &self.node.raft.raft_log;
            if applied.min(log.persisted) > log.applied {
                self.node.advance_apply_to(applied.min(log.persisted));
            }
            if !self.node.has_ready() {
                return;
            }
            let mut ready = self.node.ready();
            let rounds =
                ready.read_states().iter().filter_map(|it| it.request_ctx[..].try_into().ok());
            self.confirmed_round =
                rounds.map(u64::from_be_bytes).fold(self.confirmed_round, u64::max);
            // The answer to a heartbeat promises nothing of the log, so it need not wait for the disk.
            let is_prompt = |it: &Message| it.get_msg_type() == MessageType::MsgHeartbeatResponse;
            let (mut prompt, messages): (Vec<_>, Vec<_>) =
                ready.take_persisted_messages().into_iter().partition(is_prompt);
            prompt.extend(ready.take_messages());
            let sequence = ready.entries().last().map_or(0, |last| last.index);
            match self.unwritten.back_mut() {
                Some(last) if sequence == 0 => {
                    last.ready = ready.number();
                    last.messages.extend(messages);
                    // While a write stalls, these would pile up. Raft copes with any loss.
                    last.messages
                        .drain(..last.messages.len().saturating_sub(MOST_WAITING_MESSAGES));
                }
                _ => self.unwritten.push_back(Unwritten {
                    ready: ready.number(),
                    sequence,
                    messages,
                }),
            }
            self.node.advance_append_async(ready);
            prompt.iter().for_each(|message| self.emit(message, out));
        }
    }

    fn emit(&mut self, library_message: &Message, out: &mut Vec<(MemberId, Outgoing)>) {
        let Some(message) = convert::from_library(library_message) else { return };
        let to = library_message.to;
        if message.kind == RaftKind::Snapshot {
            // The follower answers when it has its copy, and the library then probes as usual.
            self.node.report_snapshot(to, SnapshotStatus::Finish);
        }
        if message.kind != RaftKind::Append {
            out.push((to, Outgoing::Message(message)));
        } else if let Some(progress) = self.node.raft.prs().get(to)
            && (self.is_leader() && message.term == self.term())
        {
            let (count, is_probe) =
                (library_message.entries.len() as u64, progress.state != ProgressState::Replicate);
            out.push((to, Outgoing::Frames { after: message.index, count, is_probe }));
        }
    }
}
