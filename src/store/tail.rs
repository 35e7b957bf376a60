//! The newest part of the log, in memory. Direct writes leave nothing in the page cache, and a
//! reader that follows them through a mapping slows the writer.

use super::Chunk;
use super::commit_log::entry::Entry;
use crate::model::LogPosition;
use bytes::Bytes;
use std::collections::VecDeque;

/// Shards share the chunks' bytes, and all drop them at the same distance from the log's end. So
/// the limit holds for the process, not for each shard.
#[derive(Debug, Default)]
pub struct Tail {
    chunks: VecDeque<Chunk>,
}

impl Tail {
    pub fn push(&mut self, chunk: Chunk) {
        self.chunks.push_back(chunk);
    }

    pub fn forget_before(&mut self, memory_mark: u64) {
        while self.chunks.front().is_some_and(|oldest| oldest.memory_mark < memory_mark) {
            self.chunks.pop_front();
        }
    }

    fn chunk_of(&self, position: LogPosition) -> Option<(&Chunk, usize)> {
        let after = self.chunks.partition_point(|chunk| chunk.position <= position);
        let chunk = &self.chunks[after.checked_sub(1)?];
        let offset = (position.0 - chunk.position.0) as usize;
        (offset < chunk.entries.len()).then_some((chunk, offset))
    }

    /// The bytes at a position that came from an index, and so is known to start an entry.
    pub fn slice(&self, position: LogPosition, length: usize) -> Option<Bytes> {
        let (chunk, offset) = self.chunk_of(position)?;
        Some(chunk.entries.slice(offset..offset + length))
    }

    /// The entry at a position that came from a client, and so may point into the middle of one.
    pub fn entry_at(&self, position: LogPosition) -> Option<Bytes> {
        let (chunk, offset) = self.chunk_of(position)?;
        let (_, entry) = Entry::all(&chunk.entries, chunk.position).find(|at| at.0 == position)?;
        Some(chunk.entries.slice(offset..offset + entry.size()))
    }
}
