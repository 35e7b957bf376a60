//! The messages between members, and their bytes.
//!
//! A message is its length in 4 bytes, a head in postcard, and then whole frames as the log has them.
//! Messages may be lost, doubled or late.

use super::{Address, DiskUse, MOST_MEMBERS, MemberId, Membership, Phase, Profile};
use crate::model::{LogPosition, RunningMillis, UnixMillis};
use crate::store::commit_log::segment::Segment;
use crate::store::{EntryKind, Frame, LoggedMembers, Room};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub const LENGTH_BYTES: usize = 4;
/// A few MiB of frames, and one of the largest behind them.
pub const MOST_MESSAGE_BYTES: usize = 24 << 20;
/// A host name and a port.
pub const LONGEST_ADDRESS: usize = 261;
/// Far beyond any real log, and low enough that sums cannot overflow.
const HIGHEST_SEQUENCE: u64 = 1 << 62;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RaftKind {
    /// With the frames after the one at `index`, if any.
    Append,
    AppendResponse,
    Heartbeat,
    HeartbeatResponse,
    PreVote,
    PreVoteResponse,
    Vote,
    VoteResponse,
    /// The leader no longer has the frames up to `index`, so a follower that lacks them must copy files.
    Snapshot,
    /// The leader hands over to the receiver.
    TimeoutNow,
}

/// The fields are those of the `raft` crate's message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RaftMessage {
    pub kind: RaftKind,
    pub term: u32,
    pub index: u64,
    pub log_term: u32,
    pub commit: u64,
    pub commit_term: u32,
    pub reject: bool,
    pub reject_hint: u64,
    pub context: Vec<u8>,
}

/// What a broker that belongs to no set offers for founding one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FounderReport {
    pub peers: Vec<Address>,
    pub has_data: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FollowerProgress {
    pub id: MemberId,
    pub lag_bytes: Option<u64>,
    pub is_in_step: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LeaderReport {
    pub term: u32,
    pub is_serving: bool,
    pub running: RunningMillis,
    /// Committed.
    pub membership: Membership,
    pub followers: Vec<FollowerProgress>,
}

/// Every member sends this to every other, a few times in each election timeout.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    pub profile: Profile,
    /// The kinds of entry that its version can read.
    pub kinds: Vec<EntryKind>,
    pub wall: UnixMillis,
    pub phase: Phase,
    pub disk: DiskUse,
    pub room: Room,
    pub is_stopping: bool,
    /// It is stopping, or its clock is wrong, or its store is damaged or closed.
    pub avoids_leading: bool,
    /// The sender's id is new, and it asks to be listed as a learner.
    pub wants_admission: bool,
    /// The base of a segment whose seal its retention waits for.
    pub wanted_seal: Option<LogPosition>,
    pub founder: Option<FounderReport>,
    pub leader: Option<LeaderReport>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Body {
    Raft(RaftMessage),
    Report(Box<Report>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Head {
    pub set_id: u64,
    pub from: MemberId,
    pub address: Address,
    /// In a report, the id that the sender last heard from the receiver's address.
    pub to: MemberId,
    pub body: Body,
}

#[derive(Clone, Debug)]
pub struct Message {
    pub head: Head,
    pub frames: Vec<Frame>,
}

/// A frame's position, its segment, and the segment after that.
type Place = (LogPosition, Segment, Option<Segment>);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("a message is longer than any that a member sends")]
    TooLong,
    #[error("a message's head is malformed")]
    Head,
    #[error("a frame in a message is damaged or out of place")]
    Frame,
}

impl Message {
    /// Large messages have a connection of their own, so that they never hold up a heartbeat.
    pub fn is_append(&self) -> bool {
        matches!(&self.head.body, Body::Raft(message) if message.kind == RaftKind::Append)
    }

    /// The message's bytes, in pieces. The entries are not copied.
    pub fn encode(&self) -> Vec<Bytes> {
        let places = self.frames.iter().map(|it| (it.header.position, it.segment, it.next));
        let mut head =
            postcard::to_extend(&(&self.head, Vec::from_iter(places)), vec![0; LENGTH_BYTES])
                .expect("text and numbers always encode");
        let length = head.len() - LENGTH_BYTES + self.frames.iter().map(Frame::size).sum::<usize>();
        head[..LENGTH_BYTES].copy_from_slice(&(length as u32).to_be_bytes());
        let mut pieces = Vec::new();
        for frame in &self.frames {
            head.extend(frame.header.encode().0);
            pieces.push(std::mem::take(&mut head).into());
            pieces.extend(frame.entries.iter().filter(|entries| !entries.is_empty()).cloned());
        }
        pieces.extend((!head.is_empty()).then(|| head.into()));
        pieces
    }
}

/// How many bytes follow these first ones.
pub fn length_of(start: [u8; LENGTH_BYTES]) -> Result<usize, DecodeError> {
    let length = u32::from_be_bytes(start) as usize;
    if length <= MOST_MESSAGE_BYTES { Ok(length) } else { Err(DecodeError::TooLong) }
}

/// Addresses and versions are shown to operators, and addresses are logged.
pub fn is_plain_text(text: &str) -> bool {
    text.len() <= LONGEST_ADDRESS && text.bytes().all(|byte| byte.is_ascii_graphic())
}

fn is_possible_list(list: &Membership) -> bool {
    list.members.len() <= 2 * MOST_MEMBERS
        && list.outgoing.len() <= MOST_MEMBERS
        && list.members.iter().all(|member| is_plain_text(&member.address))
}

fn is_possible(Head { from, address, body, .. }: &Head) -> bool {
    let is_body_possible = match body {
        Body::Raft(it) => {
            (1..u32::MAX).contains(&it.term)
                && it.index.max(it.commit).max(it.reject_hint) <= HIGHEST_SEQUENCE
                && it.context.len() <= 64
        }
        Body::Report(it) => {
            let mut peers = it.founder.iter().flat_map(|founder| &founder.peers);
            it.kinds.len() <= 1024
                && is_plain_text(&it.profile.version)
                && is_plain_text(&it.profile.host)
                && peers.clone().count() <= MOST_MEMBERS
                && peers.all(|peer| is_plain_text(peer))
                && it.leader.as_ref().is_none_or(|leader| is_possible_list(&leader.membership))
        }
    };
    *from != 0 && !address.is_empty() && is_plain_text(address) && is_body_possible
}

/// Takes the bytes after the length. It verifies every frame, and keeps parts of `bytes`.
pub fn decode(bytes: Bytes) -> Result<Message, DecodeError> {
    let ((head, places), rest): ((Head, Vec<Place>), _) =
        postcard::take_from_bytes(&bytes).map_err(|_| DecodeError::Head)?;
    is_possible(&head).then_some(()).ok_or(DecodeError::Head)?;
    let mut rest = bytes.slice(bytes.len() - rest.len()..);
    let take = |(position, segment, next)| Frame::take(&mut rest, position, segment, next);
    let frames: Vec<_> =
        places.into_iter().map(take).collect::<Option<_>>().ok_or(DecodeError::Frame)?;
    let is_in_place = |(number, frame): (u64, &Frame)| {
        let has_members = |logged: LoggedMembers| {
            Membership::decode(&logged.members).is_some_and(|list| is_possible_list(&list))
        };
        matches!(&head.body, Body::Raft(it) if it.kind == RaftKind::Append
            && frame.sequence() == it.index + number
            && (it.log_term..=it.term).contains(&frame.header.epoch))
            && frame.members().is_none_or(has_members)
    };
    let is_whole = rest.is_empty() && (1..).zip(&frames).all(is_in_place);
    if is_whole { Ok(Message { head, frames }) } else { Err(DecodeError::Frame) }
}
