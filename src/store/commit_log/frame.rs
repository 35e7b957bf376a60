//! The header of a frame, which is what one write adds to the log.
//!
//! The header holds the segment's salt, so that neither the old bytes of a reused file nor a
//! crafted message body can pass for a frame. It also links to the previous frame, so that a frame
//! which survived behind a cut-off torn write is rejected.

use super::FORMAT_VERSION;
use crate::model::{LogPosition, RunningMillis, UnixMillis};
use crate::wire::Cursor;
use bytes::{Buf, BufMut};
use serde::{Deserialize, Serialize};

pub const HEADER_BYTES: usize = 68;
pub const MAGIC: [u8; 4] = *b"RMQF";
pub(super) const SALT_AT: usize = 8;
const POSITION_AT: usize = 32;
const SEALS_SEGMENT: u16 = 1;
const IS_REWRITTEN: u16 = 2;
/// The epoch of a lone broker's frames. A replica set's terms start above it.
pub const LONE_EPOCH: u32 = 1;
/// Each of the two times takes this much, which lasts for 4,000 years.
const TIME_BYTES: usize = 6;

/// What a frame passes on to the next one. The default comes before the first frame.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FrameLink {
    pub position: LogPosition,
    pub sequence: u64,
    pub checksum: u32,
    pub time: UnixMillis,
    pub running: RunningMillis,
    pub is_rewritten: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct FrameHeader {
    /// The log goes on in the next segment.
    pub seals: bool,
    /// A repair has written it in the place of others, so its neighbours are not linked to it.
    pub is_rewritten: bool,
    pub salt: u64,
    /// The Raft term of the leader that made it.
    pub epoch: u32,
    pub entry_bytes: u32,
    pub sequence: u64,
    pub position: LogPosition,
    /// All before this position was synced when the frame was made. In a replica set it was
    /// committed, which says nothing of one member's disk.
    pub synced: LogPosition,
    pub time: UnixMillis,
    pub running: RunningMillis,
    pub previous_checksum: u32,
    /// The entries' checksums, folded in order.
    pub entries_checksum: u32,
}

impl FrameHeader {
    pub fn encode(&self) -> ([u8; HEADER_BYTES], FrameLink) {
        self.encode_as(FORMAT_VERSION)
    }

    fn encode_as(&self, version: u16) -> ([u8; HEADER_BYTES], FrameLink) {
        let mut bytes = [0; HEADER_BYTES];
        let mut out = &mut bytes[..];
        out.put_slice(&MAGIC);
        out.put_u16(version);
        let flag = |is_set, bit| if is_set { bit } else { 0 };
        out.put_u16(flag(self.seals, SEALS_SEGMENT) | flag(self.is_rewritten, IS_REWRITTEN));
        out.put_u64(self.salt);
        out.put_u32(self.epoch);
        out.put_u32(self.entry_bytes);
        out.put_u64(self.sequence);
        out.put_u64(self.position.0);
        if version == 1 {
            out.put_u64(self.synced.0);
            out.put_i64(self.time);
        } else {
            let unsynced = self.position.0.saturating_sub(self.synced.0);
            out.put_u32(unsynced.try_into().unwrap_or(u32::MAX));
            out.put_int(self.time, TIME_BYTES);
            out.put_int(self.running, TIME_BYTES);
        }
        out.put_u32(self.previous_checksum);
        out.put_u32(self.entries_checksum);
        let (covered, last) = bytes.split_at_mut(HEADER_BYTES - 4);
        let checksum = crc32fast::hash(covered);
        last.copy_from_slice(&checksum.to_be_bytes());
        let Self { position, sequence, time, running, is_rewritten, .. } = *self;
        (bytes, FrameLink { position, sequence, checksum, time, running, is_rewritten })
    }

    /// The header at the start of `bytes`, if it was written at this position with this salt.
    pub fn decode(bytes: &[u8], position: LogPosition, salt: u64) -> Option<(Self, FrameLink)> {
        let mut input = Cursor(bytes.get(MAGIC.len()..)?);
        let version = input.u16().filter(|version| (1..=FORMAT_VERSION).contains(version))?;
        let (flags, _salt, epoch) = (input.u16()?, input.u64()?, input.u32()?);
        let (entry_bytes, sequence, _position) = (input.u32()?, input.u64()?, input.u64()?);
        let (synced, time, running) = if version == 1 {
            // Such a frame has no running time, so its age counts from its store time.
            let (synced, time) = (input.u64()?, input.i64()?);
            (synced, time, time)
        } else {
            let synced = match input.u32()? {
                u32::MAX => 0,
                unsynced => position.0.checked_sub(unsynced.into())?,
            };
            let mut time = || Some(input.bytes(TIME_BYTES)?.get_int(TIME_BYTES));
            (synced, time()?, time()?)
        };
        let header = Self {
            seals: flags & SEALS_SEGMENT != 0,
            is_rewritten: flags & IS_REWRITTEN != 0,
            salt,
            epoch,
            entry_bytes,
            sequence,
            position,
            synced: LogPosition(synced),
            time,
            running,
            previous_checksum: input.u32()?,
            entries_checksum: input.u32()?,
        };
        let (expected, link) = header.encode_as(version);
        bytes.starts_with(&expected).then_some((header, link))
    }

    /// The salt that the bytes of a header claim.
    pub fn claimed_salt(bytes: &[u8]) -> Option<u64> {
        Cursor(bytes.get(SALT_AT..)?).u64()
    }

    /// Whether these bytes, sound or not, were written as the header of this place.
    pub fn is_meant_for(bytes: &[u8], position: LogPosition, salt: u64) -> bool {
        let claimed_position = bytes.get(POSITION_AT..).and_then(|field| Cursor(field).u64());
        Self::claimed_salt(bytes) == Some(salt) || claimed_position == Some(position.0)
    }

    pub fn follows(&self, previous: &FrameLink) -> bool {
        let is_linked = self.sequence == previous.sequence.wrapping_add(1)
            && self.previous_checksum == previous.checksum;
        is_linked || self.is_rewritten || previous.is_rewritten
    }

    pub fn end(&self) -> LogPosition {
        self.position.plus(HEADER_BYTES + self.entry_bytes as usize)
    }
}
