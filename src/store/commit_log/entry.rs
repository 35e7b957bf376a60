//! An entry of the log, which is an envelope of fixed size and a payload.
//!
//! Its checksum is made in two steps. The core that builds the entry computes a CRC of all its
//! bytes; the commit core only mixes in the stamp and the segment's secret salt. So a position
//! that a client names counts only if an entry was really written there.

use super::mix;
use crate::model::{LogPosition, TopicId};
use crate::wire::record::{self, Record, STAMPED_PREFIX_BYTES, Stamp};
use bytes::{BufMut, BytesMut};
use serde::{Deserialize, Serialize};

pub const ENVELOPE_BYTES: usize = 32;
const CHECKSUM_BYTES: usize = 8;
const LENGTH_AT: usize = 8;
const KIND_AT: usize = 12;
const VERSION_AT: usize = 13;
const FLAGS_AT: usize = 15;
const TOPIC_AT: usize = 16;
const TAG_HASH_AT: usize = 20;
const SETTLES_AT: usize = 24;
const HOLDS_RECORD: u8 = 1;

/// What a payload means. The store knows only these; the broker defines the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EntryKind {
    pub number: u8,
    pub version: u8,
}

impl EntryKind {
    /// A record that takes the next offset of its queue.
    pub const MESSAGE: Self = Self { number: 1, version: 1 };
    /// Fills the place of damaged bytes that a repair has given up.
    pub const LOST: Self = Self { number: 0, version: 1 };
    /// Ends a frame at the end of a block, so that the next write shares no block with it.
    pub const PADDING: Self = Self { number: 21, version: 1 };
    /// Deletes the oldest messages of some of a topic's queues.
    pub const TRIM: Self = Self { number: 22, version: 1 };
    /// In a checkpoint, where a topic's queues start and end.
    pub const QUEUE_BOUNDS: Self = Self { number: 23, version: 1 };
    /// The members of the replica set. It is alone in its frame.
    pub const MEMBERS: Self = Self { number: 26, version: 1 };
}

#[derive(Clone, Copy, Debug)]
pub struct Envelope {
    pub kind: EntryKind,
    /// Decides which shard applies the entry.
    pub topic: TopicId,
    /// The position of an earlier entry that this one resolves, such as the timer that it releases.
    pub settles: Option<LogPosition>,
}

impl Envelope {
    pub fn new(kind: EntryKind, topic: TopicId) -> Self {
        Self { kind, topic, settles: None }
    }

    pub fn write_payload(&self, out: &mut BytesMut, payload: &[u8]) {
        self.write(out, 0, 0, payload.len(), |out| out.put_slice(payload));
    }

    pub fn write_record(&self, out: &mut BytesMut, record: &Record<'_>, tag_hash: i32) {
        let blank = Record { stamp: Stamp::default(), ..*record };
        self.write(out, HOLDS_RECORD, tag_hash, blank.encoded_len(), |out| blank.encode(out));
    }

    fn write(
        &self,
        out: &mut BytesMut,
        flags: u8,
        tag_hash: i32,
        payload_bytes: usize,
        write_payload: impl FnOnce(&mut BytesMut),
    ) {
        let start = out.len();
        out.put_u64(0);
        out.put_u32((ENVELOPE_BYTES + payload_bytes) as u32);
        out.put_slice(&[self.kind.number, self.kind.version, 0, flags]);
        out.put_u32(self.topic.0);
        out.put_i32(tag_hash);
        out.put_u64(self.settles.unwrap_or_default().0);
        write_payload(out);
        let (checksum, covered) = out[start..].split_at_mut(CHECKSUM_BYTES);
        checksum.copy_from_slice(&u64::from(crc32fast::hash(covered)).to_be_bytes());
    }
}

/// The bytes of one whole entry.
#[derive(Clone, Copy, Debug)]
pub struct Entry<'a>(&'a [u8]);

impl<'a> Entry<'a> {
    /// The length that an envelope claims.
    pub fn claimed_len(envelope: &[u8]) -> Option<usize> {
        Some(u32::from_be_bytes(*envelope.get(LENGTH_AT..)?.first_chunk()?) as usize)
    }

    /// The entry at the start of `bytes`, if its length makes sense. Its checksum is not tested.
    pub fn first(bytes: &'a [u8]) -> Option<Self> {
        let length = Self::claimed_len(bytes).filter(|&length| length >= ENVELOPE_BYTES)?;
        let entry = Self(bytes.get(..length)?);
        (!entry.holds_record() || entry.payload().len() > STAMPED_PREFIX_BYTES).then_some(entry)
    }

    /// The entries that lie end to end from `position` on.
    pub fn all(
        mut bytes: &'a [u8],
        mut position: LogPosition,
    ) -> impl Iterator<Item = (LogPosition, Self)> {
        std::iter::from_fn(move || {
            let found = (position, Self::first(bytes)?);
            (bytes, position) = (&bytes[found.1.size()..], position.plus(found.1.size()));
            Some(found)
        })
    }

    fn field<const N: usize>(&self, at: usize) -> [u8; N] {
        self.0[at..at + N].try_into().expect("the slice has N bytes")
    }

    pub fn bytes(&self) -> &'a [u8] {
        self.0
    }

    pub fn size(&self) -> usize {
        self.0.len()
    }

    pub fn kind(&self) -> EntryKind {
        EntryKind { number: self.0[KIND_AT], version: self.0[VERSION_AT] }
    }

    pub fn topic(&self) -> TopicId {
        TopicId(u32::from_be_bytes(self.field(TOPIC_AT)))
    }

    pub fn tag_hash(&self) -> i32 {
        i32::from_be_bytes(self.field(TAG_HASH_AT))
    }

    pub fn settles(&self) -> Option<LogPosition> {
        Some(LogPosition(u64::from_be_bytes(self.field(SETTLES_AT)))).filter(|at| at.0 != 0)
    }

    pub fn holds_record(&self) -> bool {
        self.0[FLAGS_AT] & HOLDS_RECORD != 0
    }

    pub fn payload(&self) -> &'a [u8] {
        &self.0[ENVELOPE_BYTES..]
    }

    pub fn record(&self) -> Option<Record<'a>> {
        self.holds_record().then(|| Record::decode(self.payload()))?
    }

    pub fn queue(&self) -> crate::model::QueueId {
        record::queue_of(self.payload())
    }

    pub fn checksum(&self) -> u64 {
        u64::from_be_bytes(self.field(0))
    }

    /// Verifies an entry of a checkpoint, which has no position in the log.
    pub fn verify_unplaced(&self) -> bool {
        self.checksum() == u64::from(crc32fast::hash(&self.0[CHECKSUM_BYTES..]))
    }

    /// A cheap first test, which rejects most bytes that are not an entry.
    pub fn is_plausible(&self) -> bool {
        self.0[VERSION_AT] > 0 && self.0[FLAGS_AT - 1] == 0 && self.0[FLAGS_AT] <= HOLDS_RECORD
    }

    /// Whether these are the bytes that were written at `position` of the segment with this salt.
    pub fn verify(&self, position: LogPosition, salt: u64) -> bool {
        self.checksum_at(position, salt) == Some(self.checksum())
    }

    /// `None` if it holds a record that names another position.
    fn checksum_at(&self, position: LogPosition, salt: u64) -> Option<u64> {
        let mut crc = crc32fast::Hasher::new();
        let mut stamp = Stamp { position, ..Stamp::default() };
        if self.holds_record() {
            const HEAD_BYTES: usize = ENVELOPE_BYTES + STAMPED_PREFIX_BYTES;
            let mut head: [u8; HEAD_BYTES] = self.field(0);
            stamp = Stamp::of(self.payload());
            Stamp::default().write_to(&mut head[ENVELOPE_BYTES..]);
            crc.update(&head[CHECKSUM_BYTES..]);
            crc.update(&self.0[HEAD_BYTES..]);
        } else {
            crc.update(&self.0[CHECKSUM_BYTES..]);
        }
        (stamp.position == position).then(|| salted(crc.finalize().into(), &stamp, salt))
    }
}

fn salted(crc: u64, stamp: &Stamp, salt: u64) -> u64 {
    let words = [crc, stamp.position.0, stamp.queue_offset.0, stamp.store_time.cast_unsigned()];
    words.into_iter().fold(salt, mix)
}

/// Gives a verified entry the checksum for a file with another salt.
pub fn change_salt(entry: &mut [u8], position: LogPosition, salt: u64) {
    let checksum = Entry(entry).checksum_at(position, salt).expect("the entry is verified");
    entry[..CHECKSUM_BYTES].copy_from_slice(&checksum.to_be_bytes());
}

/// Finishes a built entry for its place in the log, and returns its final checksum.
pub fn stamp(entry: &mut [u8], stamp: &Stamp, salt: u64) -> u64 {
    let crc = Entry(entry).checksum();
    let checksum = if Entry(entry).holds_record() {
        stamp.write_to(&mut entry[ENVELOPE_BYTES..]);
        salted(crc, stamp, salt)
    } else {
        salted(crc, &Stamp { position: stamp.position, ..Stamp::default() }, salt)
    };
    entry[..CHECKSUM_BYTES].copy_from_slice(&checksum.to_be_bytes());
    checksum
}
