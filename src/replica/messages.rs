//! What goes in and out of a member.

use super::wire::Message;
use super::{
    Address, Command, CommandReply, Job, Profile, ReadOutcome, Reopened, RoleChange, SetStatus,
};
use crate::disk::Space;
use crate::model::RunningMillis;
use crate::store::{CommitInput, CommitOutput, EntryKind};
use std::path::PathBuf;
use std::time::Duration;

#[derive(Clone, Debug)]
pub struct MemberSettings {
    pub address: Address,
    /// The entries of `--peers`, this member's included.
    pub peers: Vec<Address>,
    pub election_timeout: Duration,
    pub profile: Profile,
    /// The kinds of entry that this version can read.
    pub kinds: Vec<EntryKind>,
}

pub enum MemberInput {
    /// From the shards and the segment manager.
    Commit(CommitInput),
    Message(Message),
    /// The connection on which this member sent its heartbeats or reports has closed.
    Disconnected(Address),
    Command(Command, CommandReply),
    /// The outcomes of the three kinds of [`Job`].
    Saved,
    Read(ReadOutcome),
    Reopened(Box<Reopened>),
    /// A read has met damage in this file of the log.
    Damaged(PathBuf),
    Space(Space),
    /// The process is about to stop, so it hands over and leaves the routes.
    Stopping,
}

/// They must be delivered in the order in which they are made.
pub enum MemberOutput {
    Commit(CommitOutput),
    /// For every shard.
    Role(RoleChange),
    /// For every role of the store.
    ClockOrigin(RunningMillis),
    Send(Address, Message),
    Job(Job),
    Status(Box<SetStatus>),
    /// The process must stop, for this reason.
    Refuse(String),
}
