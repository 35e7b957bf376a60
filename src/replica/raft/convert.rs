//! Converts between the `raft` crate's types and ours.

use super::storage;
use crate::replica::membership::Standing;
use crate::replica::wire::{RaftKind, RaftMessage};
use crate::replica::{MemberId, Membership};
use crate::store::Frame;
use raft::eraftpb::{
    ConfChangeSingle, ConfChangeTransition, ConfChangeType, ConfChangeV2, ConfState, Message,
    MessageType,
};

const KINDS: [(RaftKind, MessageType); 10] = [
    (RaftKind::Append, MessageType::MsgAppend),
    (RaftKind::AppendResponse, MessageType::MsgAppendResponse),
    (RaftKind::Heartbeat, MessageType::MsgHeartbeat),
    (RaftKind::HeartbeatResponse, MessageType::MsgHeartbeatResponse),
    (RaftKind::PreVote, MessageType::MsgRequestPreVote),
    (RaftKind::PreVoteResponse, MessageType::MsgRequestPreVoteResponse),
    (RaftKind::Vote, MessageType::MsgRequestVote),
    (RaftKind::VoteResponse, MessageType::MsgRequestVoteResponse),
    (RaftKind::Snapshot, MessageType::MsgSnapshot),
    (RaftKind::TimeoutNow, MessageType::MsgTimeoutNow),
];

/// `None` for the kinds by which a follower would pass a request on, which we never make.
pub(super) fn from_library(message: &Message) -> Option<RaftMessage> {
    let kind = KINDS.iter().find(|pair| pair.1 == message.get_msg_type())?.0;
    let snapshot = message.get_snapshot().get_metadata();
    let (index, log_term) = match kind {
        RaftKind::Snapshot => (snapshot.index, snapshot.term),
        _ => (message.index, message.log_term),
    };
    Some(RaftMessage {
        kind,
        term: message.term.try_into().ok()?,
        index,
        log_term: log_term.try_into().ok()?,
        commit: message.commit,
        commit_term: message.commit_term.try_into().ok()?,
        reject: message.reject,
        reject_hint: message.reject_hint,
        context: message.context.to_vec(),
    })
}

/// A snapshot becomes an empty append: the library gets only one whose last frame it has.
pub(super) fn to_library(
    [from, to]: [MemberId; 2],
    message: RaftMessage,
    frames: &[Frame],
) -> Message {
    let kind = if message.kind == RaftKind::Snapshot { RaftKind::Append } else { message.kind };
    let entry =
        |it: &Frame| storage::entry(it.sequence(), it.header.epoch.into(), it.members().is_some());
    Message {
        msg_type: KINDS.iter().find(|pair| pair.0 == kind).expect("every kind is listed").1,
        from,
        to,
        term: message.term.into(),
        index: message.index,
        log_term: message.log_term.into(),
        commit: message.commit,
        commit_term: message.commit_term.into(),
        reject: message.reject,
        reject_hint: message.reject_hint,
        context: message.context.into(),
        entries: frames.iter().map(entry).collect(),
        ..Message::default()
    }
}

pub(super) fn conf_state(list: &Membership) -> ConfState {
    let ids = |standing| list.with_standing(standing).map(|member| member.id).collect();
    ConfState {
        voters: ids(Standing::Voter),
        learners: ids(Standing::Learner),
        voters_outgoing: list.outgoing.clone(),
        ..ConfState::default()
    }
}

/// The steps from one list to the next. There are none if only invitations have changed.
pub(super) fn conf_changes(old: &Membership, new: &Membership) -> Vec<ConfChangeV2> {
    if !old.outgoing.is_empty() {
        // A change with nothing in it ends a joint one.
        return vec![ConfChangeV2::default()];
    }
    let single =
        |change_type, node_id| ConfChangeSingle { change_type, node_id, ..Default::default() };
    let gone = old.members.iter().filter(|it| it.id != 0 && new.find(it.id).is_none());
    let changed = new.members.iter().filter(|it| it.id != 0 && old.find(it.id) != Some(it));
    let add = |standing| match standing {
        Standing::Voter => ConfChangeType::AddNode,
        _ => ConfChangeType::AddLearnerNode,
    };
    let added = changed.map(|it| single(add(it.standing), it.id));
    let steps = added.chain(gone.map(|it| single(ConfChangeType::RemoveNode, it.id)));
    let change = |transition, steps: Vec<_>| ConfChangeV2 {
        transition,
        changes: steps.into(),
        ..Default::default()
    };
    match new.outgoing.is_empty() {
        true => steps.map(|step| change(ConfChangeTransition::Auto, vec![step])).collect(),
        false => vec![change(ConfChangeTransition::Explicit, steps.collect())],
    }
}
