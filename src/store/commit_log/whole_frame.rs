//! A frame with its entries, as the members of a replica set pass it to each other.

use super::entry::{Entry, EntryKind};
use super::frame::{FrameHeader, FrameLink, HEADER_BYTES};
use super::scan::{ScannedFrame, verify_entries};
use super::segment::Segment;
use crate::model::LogPosition;
use bytes::Bytes;
use smallvec::{SmallVec, smallvec};

#[derive(Clone, Debug)]
pub struct Frame {
    pub header: FrameHeader,
    pub link: FrameLink,
    pub segment: Segment,
    /// The segment after that one. A frame that seals always has it. Any other may, so that a
    /// follower can prepare the file in good time.
    pub next: Option<Segment>,
    /// Whole entries, in pieces that lie end to end.
    pub entries: SmallVec<[Bytes; 2]>,
}

impl Frame {
    pub(in crate::store) fn scanned(
        frame: ScannedFrame,
        segment: Segment,
        next: Option<Segment>,
    ) -> Self {
        let ScannedFrame { header, link, entries } = frame;
        Self { header, link, segment, next, entries: smallvec![entries] }
    }

    /// Takes a frame off the front of `bytes`, if one that belongs at this position is there and
    /// every checksum holds.
    pub fn take(
        bytes: &mut Bytes,
        position: LogPosition,
        segment: Segment,
        next: Option<Segment>,
    ) -> Option<Self> {
        let is_next = |next: Segment| next.is_possible() && next.base == segment.end();
        let is_placed = segment.is_possible()
            && (segment.first_frame()..segment.end()).contains(&position)
            && next.is_none_or(is_next);
        is_placed.then_some(())?;
        let (header, link) = FrameHeader::decode(bytes, position, segment.salt)?;
        // Unless it seals, a frame leaves room for one that does.
        let needed = header.end().plus(if header.seals { 0 } else { HEADER_BYTES });
        let length = HEADER_BYTES + header.entry_bytes as usize;
        let fits = needed <= segment.end() && length <= bytes.len();
        (fits && (next.is_some() || !header.seals) && header.encode().1 == link).then_some(())?;
        let entries = bytes.split_to(length).split_off(HEADER_BYTES);
        verify_entries(&header, &entries)?;
        Some(Self::scanned(ScannedFrame { header, link, entries }, segment, next))
    }

    /// Its index in Raft's log.
    pub fn sequence(&self) -> u64 {
        self.header.sequence
    }

    pub fn size(&self) -> usize {
        HEADER_BYTES + self.header.entry_bytes as usize
    }

    /// The segment and the position of the frame after it.
    pub fn following(&self) -> (Segment, LogPosition) {
        match self.next.filter(|_| self.header.seals) {
            Some(next) => (next, next.first_frame()),
            None => (self.segment, self.header.end()),
        }
    }

    /// `None` unless it changes the set's members.
    pub fn members(&self) -> Option<LoggedMembers> {
        let entry = Entry::first(self.entries.first()?)?;
        (entry.kind() == EntryKind::MEMBERS).then(|| LoggedMembers::decode(entry.payload()))?
    }
}

/// The payload of a `MEMBERS` entry.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LoggedMembers {
    /// That of the entry's frame or, in a checkpoint, of the frame before the checkpoint.
    pub epoch: u32,
    /// The store does not look inside.
    pub members: Bytes,
}

impl LoggedMembers {
    pub fn encode(&self) -> Vec<u8> {
        [&self.epoch.to_be_bytes()[..], &self.members].concat()
    }

    pub fn decode(payload: &[u8]) -> Option<Self> {
        let (epoch, members) = payload.split_first_chunk()?;
        Some(Self { epoch: u32::from_be_bytes(*epoch), members: Bytes::copy_from_slice(members) })
    }

    /// The one in a checkpoint's entries, which a lone broker's lacks.
    pub(in crate::store) fn find(entries: &[u8]) -> Option<Self> {
        let mut all = Entry::all(entries, LogPosition(0)).map(|found| found.1);
        Self::decode(all.find(|entry| entry.kind() == EntryKind::MEMBERS)?.payload())
    }
}
