//! The batches in which a shard sends appends to the commit core, and gets their outcomes back.

use super::slabs::Slab;
use crate::model::{QueueId, ShardId, Tenure, TopicId, tag_hash};
use crate::store::Envelope;
use crate::store::commit_log::entry::ENVELOPE_BYTES;
use crate::wire::properties::Indexed;
use crate::wire::record::{Record, Stamp};
use bytes::BytesMut;
use std::mem;
use std::time::Duration;
#[cfg(test)]
use {
    crate::model::LogPosition,
    crate::store::{Chunk, Entry, commit_log::entry},
};

/// The largest batch of the largest messages, with room for each item's record and envelope.
pub const MAX_APPEND_BYTES: usize = 12 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// New messages. They need a writable topic, and they stop first when the disk fills.
    Producer,
    /// Copies of messages that a consumer has failed. They are like new messages, except that they
    /// may use the first part of the reserve.
    Retry,
    /// The broker's own changes. They go on until the reserve is used up.
    Broker,
    /// Changes that the shard has already made in memory, so the log must get them. If the reserve
    /// is used up, they are reported as refused but kept, and are stored first when there is room.
    Optimistic,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TopicShape {
    /// The number of queues that can hold a message, including those that clients only read.
    pub queues: u32,
    pub is_writable: bool,
    /// How soon a segment must be sealed once it holds a message of the topic.
    pub seal_age: Option<Duration>,
}

impl TopicShape {
    pub fn new(queues: u32, is_writable: bool) -> Self {
        Self { queues, is_writable, seal_age: None }
    }
}

/// What an append does to the commit core's table of topics. `None` deletes the topic.
#[derive(Clone, Debug)]
pub struct TopicChange {
    pub topic: TopicId,
    pub shape: Option<TopicShape>,
    /// By queue id, whether a queue takes no more records of any origin. Empty if all do.
    pub fenced: Vec<bool>,
}

/// Why an append was not stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("the topic has been deleted")]
    NoTopic,
    #[error("the topic does not permit writing")]
    NotWritable,
    #[error("the topic has no queue {0}")]
    NoQueue(QueueId),
    #[error("the queue has just moved to another broker")]
    Fenced,
    #[error(
        "the broker's disk is full; free some space, or set --retention-size or --retention-disk \
         to delete old messages instead"
    )]
    DiskFull,
    #[error(
        "it takes {bytes} bytes of log, and the broker's --segment-size leaves room for {limit}"
    )]
    TooLarge { bytes: u32, limit: u32 },
    #[error("a member of the replica set runs a version that lacks this feature; upgrade it first")]
    NotOnAllMembers,
}

/// Entries that are stored together or not at all.
#[derive(Clone, Debug)]
pub struct Append {
    pub(super) bytes: u32,
    pub(super) index_rows: u32,
    pub(super) origin: Origin,
    pub(super) change: Option<Box<TopicChange>>,
    /// Set by the commit core: the stamp of the first entry.
    pub outcome: Result<Stamp, Refusal>,
}

#[derive(Debug, Default)]
pub struct Batch {
    /// `None` if the outcomes have been reported already.
    pub(super) from: Option<ShardId>,
    pub(super) tenure: Tenure,
    /// The uptime at which its first request was read.
    pub read_at: Duration,
    pub(super) entries: BytesMut,
    pub(super) appends: Vec<Append>,
}

impl Batch {
    pub fn bytes(&self) -> usize {
        self.entries.len()
    }

    /// How many of its appends are new messages.
    pub fn sends(&self) -> usize {
        self.appends.iter().filter(|append| append.origin == Origin::Producer).count()
    }
}

/// Gathers one shard's appends. Their outcomes come back in the same order.
#[derive(Debug)]
pub struct AppendBuffer {
    shard: ShardId,
    tenure: Tenure,
    slab: Slab,
    appends: Vec<Append>,
    full: Vec<Batch>,
}

impl AppendBuffer {
    pub fn new(shard: ShardId, tenure: Tenure) -> Self {
        Self { shard, tenure, slab: Slab::default(), appends: Vec::new(), full: Vec::new() }
    }

    /// How much log an entry with this payload takes.
    pub fn entry_bytes(payload_bytes: usize) -> usize {
        ENVELOPE_BYTES + payload_bytes
    }

    /// Starts an append of about `bytes`; the entries put next belong to it.
    pub fn begin(&mut self, origin: Origin, change: Option<TopicChange>, bytes: usize) {
        if !self.slab.has_room(bytes) {
            self.close_batch();
            self.slab.renew(bytes);
        }
        let (change, outcome) = (change.map(Box::new), Ok(Stamp::default()));
        self.appends.push(Append { bytes: 0, index_rows: 0, origin, change, outcome });
    }

    pub fn put_record(&mut self, envelope: Envelope, record: &Record<'_>, indexed: &Indexed<'_>) {
        envelope.write_record(&mut self.slab.free, record, indexed.tag.map_or(0, tag_hash));
        self.count(record.encoded_len(), 1 + indexed.all_keys().count());
    }

    pub fn put_payload(&mut self, envelope: Envelope, payload: &[u8]) {
        envelope.write_payload(&mut self.slab.free, payload);
        self.count(payload.len(), 0);
    }

    fn count(&mut self, payload_bytes: usize, index_rows: usize) {
        let append = self.appends.last_mut().expect("`begin` comes before an entry");
        append.bytes += Self::entry_bytes(payload_bytes) as u32;
        append.index_rows += index_rows as u32;
    }

    fn close_batch(&mut self) {
        if !self.appends.is_empty() {
            let next_appends = Vec::with_capacity(self.appends.len());
            let appends = mem::replace(&mut self.appends, next_appends);
            let (from, entries) = (Some(self.shard), self.slab.free.split());
            let (tenure, read_at) = (self.tenure, Duration::ZERO);
            self.full.push(Batch { from, tenure, read_at, entries, appends });
        }
    }

    pub fn take_batches(&mut self) -> impl Iterator<Item = Batch> {
        self.close_batch();
        self.full.drain(..)
    }
}

#[cfg(test)]
impl Batch {
    /// Stands in for the commit core in unit tests. `stamp` is given each entry and its position.
    pub fn commit_at(
        mut self,
        position: LogPosition,
        running: i64,
        mut stamp: impl FnMut(&Entry<'_>, LogPosition) -> Stamp,
    ) -> (Chunk, Vec<Append>) {
        let mut at = 0;
        for append in &mut self.appends {
            let (start, end) = (at, at + append.bytes as usize);
            while let Some(next) = Entry::first(&self.entries[at..end]) {
                let (size, given) = (next.size(), stamp(&next, position.plus(at)));
                entry::stamp(&mut self.entries[at..at + size], &given, 0);
                if at == start {
                    append.outcome = Ok(given);
                }
                at += size;
            }
        }
        (Chunk { position, entries: self.entries.freeze(), memory_mark: 0, running }, self.appends)
    }
}
