//! A write group: the appends that share one frame, from when they are stamped until they are
//! acknowledged.

use super::topics::Topics;
use super::{Append, Chunk, Sealed};
use crate::disk::BLOCK_BYTES;
use crate::model::{LogPosition, QueueOffset, RunningMillis, ShardId, TopicId, UnixMillis};
use crate::store::commit_log::entry::ENVELOPE_BYTES;
use crate::store::commit_log::frame::{FrameLink, HEADER_BYTES};
use crate::store::commit_log::segment::Segment;
use crate::store::commit_log::{entry, mix};
use crate::store::{Entry, EntryKind, Envelope, Frame};
use crate::wire::record::Stamp;
use bytes::BytesMut;
use std::time::Duration;

/// What a chunk costs in a shard's tail besides its bytes.
const CHUNK_OVERHEAD_BYTES: u64 = 96;

/// A set of shards, as a bit mask. With more than 64 shards some share a bit, and so get chunks
/// that hold nothing for them, which is harmless.
#[derive(Clone, Copy, Default)]
pub(super) struct ShardSet(u64);

impl ShardSet {
    fn add(&mut self, topic: TopicId, owners: usize) {
        self.0 |=
            if topic == TopicId::EVERY_SHARD { !0 } else { 1 << (topic.owner(owners).0 % 64) };
    }

    pub(super) fn has(self, shard: ShardId) -> bool {
        self.0 >> (shard.0 % 64) & 1 == 1
    }
}

pub(super) struct BatchOutcomes {
    pub shard: ShardId,
    pub appends: Vec<Append>,
    pub read_at: Duration,
}

#[derive(Default)]
pub(super) struct WriteGroup {
    pub(super) start: LogPosition,
    pub(super) end: LogPosition,
    pub(super) time: UnixMillis,
    pub(super) running: RunningMillis,
    pub(super) entries_checksum: u64,
    pub(super) chunks: Vec<(Chunk, ShardSet)>,
    /// The batches whose last append is in this frame.
    pub(super) outcomes: Vec<BatchOutcomes>,
    /// For a group that has outcomes but no frame, the round of heartbeats that it waits for.
    pub(super) round: Option<u64>,
    /// Encoded, or empty if the group has no frame.
    pub(super) header: Vec<u8>,
    pub(super) epoch: u32,
    /// The uptimes at which it was formed, at which its synced write began, and at which its write
    /// ended.
    pub(super) formed_at: Duration,
    pub(super) sync_started: Option<Duration>,
    pub(super) written_at: Option<Duration>,
    /// Set when a frame that seals has been written.
    pub(super) sealed: Option<Sealed>,
    pub(super) seals: bool,
    /// The frame must survive a power cut in either ack mode. Another broker takes a queue over once
    /// its fence is answered, and the messages of a trim must not come back.
    pub(super) must_sync: bool,
    /// The entry that fills the frame's last block, or nothing. No shard gets it.
    pub(super) padding: BytesMut,
    pub(super) link: FrameLink,
    pub(super) memory_mark: u64,
    /// The stamped bytes at the front of the current batch that are in no chunk yet.
    pub(super) run_bytes: usize,
    run_recipients: ShardSet,
}

impl WriteGroup {
    pub(super) fn restart(&mut self, start: LogPosition, time: UnixMillis, memory_mark: u64) {
        self.memory_mark = memory_mark;
        self.padding.clear();
        self.header.clear();
        (self.round, self.sync_started, self.written_at, self.sealed) = Default::default();
        (self.start, self.end, self.time) = (start, start.plus(HEADER_BYTES), time);
        (self.entries_checksum, self.seals, self.must_sync) = (0, false, false);
    }

    /// For a frame that was not formed from this process's appends.
    pub(super) fn restart_with(&mut self, frame: &Frame, memory_mark: u64, owners: usize) {
        let header = &frame.header;
        self.restart(header.position, header.time, memory_mark);
        (self.running, self.seals) = (header.running, header.seals);
        (self.epoch, self.link) = (header.epoch, frame.link);
        self.header.extend(header.encode().0);
        for entries in frame.entries.iter().filter(|entries| !entries.is_empty()) {
            let mut recipients = ShardSet::default();
            let all = Entry::all(entries, self.end).map(|found| found.1);
            for entry in all.filter(|entry| entry.kind() != EntryKind::PADDING) {
                recipients.add(entry.topic(), owners);
            }
            self.memory_mark += (entries.len() + HEADER_BYTES) as u64 + CHUNK_OVERHEAD_BYTES;
            let (position, memory_mark, running) = (self.end, self.memory_mark, self.running);
            let chunk = Chunk { position, entries: entries.clone(), memory_mark, running };
            self.chunks.push((chunk, recipients));
            self.end = self.end.plus(entries.len());
        }
    }

    /// The frame's bytes, in order.
    pub(super) fn parts(&self) -> impl Iterator<Item = &[u8]> {
        let chunks = self.chunks.iter().map(|chunk| &chunk.0.entries[..]);
        [&self.header[..]].into_iter().chain(chunks).chain([&self.padding[..]])
    }

    pub(super) fn entry_bytes(&self) -> usize {
        (self.end.0 - self.start.0) as usize - HEADER_BYTES
    }

    /// Stamps the entries of one append, and returns the first one's stamp.
    pub(super) fn add(
        &mut self,
        mut entries: &mut [u8],
        topics: &mut Topics,
        salt: u64,
        owners: usize,
    ) -> Stamp {
        self.run_bytes += entries.len();
        let mut first = None;
        while let Some(next) = Entry::first(entries) {
            let is_message = next.kind() == EntryKind::MESSAGE;
            let queue_offset = if is_message { topics.take_offset(&next) } else { QueueOffset(0) };
            let stamp = Stamp { queue_offset, position: self.end, store_time: self.time };
            self.run_recipients.add(next.topic(), owners);
            let size = next.size();
            let (bytes, rest) = entries.split_at_mut(size);
            self.entries_checksum = mix(self.entries_checksum, entry::stamp(bytes, &stamp, salt));
            (self.end, entries) = (self.end.plus(size), rest);
            first.get_or_insert(stamp);
        }
        first.unwrap_or_default()
    }

    /// Ends the frame at the end of a block, unless that would leave no room to seal the segment.
    pub(super) fn pad(&mut self, segment: &Segment, usable_end: LogPosition) {
        let used = segment.offset_of(self.end) + ENVELOPE_BYTES;
        let padded = used.next_multiple_of(BLOCK_BYTES);
        if padded < segment.offset_of(usable_end) {
            Envelope::new(EntryKind::PADDING, TopicId::EVERY_SHARD)
                .write_payload(&mut self.padding, &[0; BLOCK_BYTES][..padded - used]);
            let stamp = Stamp { position: self.end, ..Stamp::default() };
            let checksum = entry::stamp(&mut self.padding, &stamp, segment.salt);
            self.entries_checksum = mix(self.entries_checksum, checksum);
            self.end = self.end.plus(self.padding.len());
        }
    }

    pub(super) fn is_padded(&self) -> bool {
        !self.padding.is_empty()
    }

    /// Moves the stamped bytes out of their batch, without copying them.
    pub(super) fn end_run(&mut self, batch_entries: &mut BytesMut) {
        if self.run_bytes > 0 {
            self.memory_mark += self.run_bytes as u64 + CHUNK_OVERHEAD_BYTES;
            let chunk = Chunk {
                position: LogPosition(self.end.0 - self.run_bytes as u64),
                entries: batch_entries.split_to(self.run_bytes).freeze(),
                memory_mark: self.memory_mark,
                running: self.running,
            };
            self.chunks.push((chunk, std::mem::take(&mut self.run_recipients)));
            self.run_bytes = 0;
        }
    }
}
