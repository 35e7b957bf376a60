//! A write group: the appends that share one frame, from when they are stamped until they are
//! acknowledged.

use super::topics::Topics;
use super::{Append, Chunk};
use crate::disk::BLOCK_BYTES;
use crate::model::{LogPosition, QueueOffset, RunningMillis, ShardId, TopicId, UnixMillis};
use crate::store::commit_log::entry::ENVELOPE_BYTES;
use crate::store::commit_log::frame::{FrameLink, HEADER_BYTES};
use crate::store::commit_log::segment::Segment;
use crate::store::commit_log::{entry, mix};
use crate::store::{Entry, EntryKind, Envelope};
use crate::wire::record::Stamp;
use bytes::BytesMut;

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

#[derive(Default)]
pub(super) struct WriteGroup {
    pub(super) start: LogPosition,
    pub(super) end: LogPosition,
    pub(super) time: UnixMillis,
    pub(super) running: RunningMillis,
    pub(super) entries_checksum: u64,
    pub(super) chunks: Vec<(Chunk, ShardSet)>,
    /// The batches whose last append is in this frame.
    pub(super) outcomes: Vec<(ShardId, Vec<Append>)>,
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
        (self.start, self.end, self.time) = (start, start.plus(HEADER_BYTES), time);
        (self.entries_checksum, self.seals, self.must_sync) = (0, false, false);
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
    pub(super) fn pad(&mut self, segment: &Segment) {
        let used = segment.offset_of(self.end) + ENVELOPE_BYTES;
        let padded = used.next_multiple_of(BLOCK_BYTES);
        if padded < segment.size as usize {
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
