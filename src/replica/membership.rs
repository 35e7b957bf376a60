//! Who belongs to a set. Each change is logged as the whole new list.

use super::Address;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub const MOST_MEMBERS: usize = 7;
pub const MOST_VOTERS: usize = 5;

/// Random. It stands for one data folder and all that this has promised, so a member that has lost
/// data takes a new one. Zero is nobody's.
pub type MemberId = u64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Standing {
    /// An address that may join. It has no id yet.
    Invited,
    Learner,
    Voter,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listed {
    pub id: MemberId,
    pub address: Address,
    pub standing: Standing,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Membership {
    pub set_id: u64,
    /// The sequence number of the frame that logged it, or zero for the founder's first.
    pub sequence: u64,
    /// An address is listed twice while a learner waits to replace the voter that was there.
    pub members: Vec<Listed>,
    /// During a joint change, the voters from before it. Decisions then need a majority of both.
    pub outgoing: Vec<MemberId>,
    /// The set was founded empty, and serves nothing until its founders vote.
    pub is_forming: bool,
}

impl Membership {
    pub fn encode(&self) -> Bytes {
        postcard::to_stdvec(self).expect("text and numbers always encode").into()
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        postcard::from_bytes(bytes).ok()
    }

    pub fn find(&self, id: MemberId) -> Option<&Listed> {
        self.members.iter().find(|member| member.id == id && id != 0)
    }

    pub(super) fn with_standing(&self, standing: Standing) -> impl Iterator<Item = &Listed> {
        self.members.iter().filter(move |member| member.standing == standing)
    }

    pub fn voters(&self) -> impl Iterator<Item = &Listed> {
        self.with_standing(Standing::Voter)
    }

    pub(super) fn has_majority(&self, counts: impl Fn(&Listed) -> bool) -> bool {
        2 * self.voters().filter(|voter| counts(voter)).count() > self.voters().count()
    }

    /// The newest that is listed at this address.
    pub(super) fn at(&self, address: &str) -> Option<&Listed> {
        self.members.iter().rfind(|member| &*member.address == address)
    }

    /// One for each address.
    pub(super) fn newest(&self) -> impl Iterator<Item = &Listed> {
        self.members.iter().filter(|member| self.at(&member.address) == Some(member))
    }
}
