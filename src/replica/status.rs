//! What a member knows of its set, for routes, relays and operators.

use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::sync::Arc;

/// The `host:port` of a member's peer port, by which the set knows it.
pub type Address = Arc<str>;

/// What a member tells the others about its process. It is not logged, so it may change at a restart.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Profile {
    pub version: String,
    /// The host that clients dial: that of `--advertise`, or else of the peer address.
    pub host: String,
    pub namesrv_port: u16,
    /// The port of `--advertise`, if that has one.
    pub broker_port: u16,
    pub grpc_port: u16,
    pub http_port: u16,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DiskUse {
    pub used: u64,
    pub available: u64,
    /// It has no room for new messages.
    pub is_full: bool,
}

/// What a member is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// It belongs to no set yet, and waits for all the founders to answer.
    #[default]
    Founding,
    /// It waits for the leader of an existing set to admit it.
    Joining,
    /// It copies the store of another member.
    Copying,
    /// Its store is damaged, and it fetches the damaged parts from the others.
    Mending,
    /// It takes the leader's frames, and is still far behind.
    CatchingUp,
    Running,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Leader,
    /// It votes.
    Follower,
    /// It gets the log, but does not vote.
    Learner,
    /// It may join, but has not yet.
    Invited,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemberStatus {
    pub address: Address,
    pub role: Role,
    /// It has been heard from within the last two election timeouts.
    pub is_reachable: bool,
    /// It is reachable, and holds all or nearly all of the leader's log.
    pub is_in_step: bool,
    /// It has been told to stop, so routes leave it out.
    pub is_stopping: bool,
    /// How far its log ends behind the leader's. `None` while that is not known.
    pub lag_bytes: Option<u64>,
    /// These four are `None` until it has been heard from.
    pub phase: Option<Phase>,
    pub profile: Option<Profile>,
    pub disk: Option<DiskUse>,
    /// How far its clock is ahead of this member's.
    pub clock_skew_millis: Option<i64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SetStatus {
    /// This member's.
    pub address: Address,
    /// Random, and made when the set is founded. Zero until this member belongs to one.
    pub set_id: u64,
    pub phase: Phase,
    pub is_stopping: bool,
    pub term: u64,
    /// The member that serves requests, which may be this one. `None` during an election.
    pub leader: Option<Address>,
    /// In the log's order, this one included. Before it has joined, the entries of `--peers`.
    pub members: Vec<MemberStatus>,
    /// Why it does not serve, or what an operator should know. Empty if all is well.
    pub problems: BTreeSet<String>,
    /// How far this member's clock is ahead of the majority's.
    pub clock_skew_millis: i64,
    /// These three count from the start of the process. An election is a new leader or term.
    pub elections: u64,
    pub copied_bytes: u64,
    pub mended_files: u64,
}

impl Role {
    pub fn votes(self) -> bool {
        matches!(self, Self::Leader | Self::Follower)
    }
}

impl SetStatus {
    pub fn is_leader(&self) -> bool {
        self.leader.as_ref() == Some(&self.address)
    }

    pub fn member(&self, address: &str) -> Option<&MemberStatus> {
        self.members.iter().find(|member| &*member.address == address)
    }

    /// Whether clients should be sent here.
    pub fn is_ready(&self) -> bool {
        self.leader.is_some() && self.phase == Phase::Running && !self.is_stopping
    }

    /// Whether the two would give clients the same routes, and relay to the same member.
    pub fn routes_like(&self, other: &Self) -> bool {
        fn listed(it: &MemberStatus) -> impl PartialEq {
            (&it.address, it.role, it.is_reachable, it.is_stopping, it.phase, &it.profile)
        }
        (self.phase, self.is_stopping, self.term, &self.leader)
            == (other.phase, other.is_stopping, other.term, &other.leader)
            && self.members.iter().map(listed).eq(other.members.iter().map(listed))
    }
}
