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

    /// Most readers are near the end, so the search widens from there, through memory that is still in the
    /// CPU's cache.
    fn chunk_of(&self, position: LogPosition) -> Option<(&Chunk, usize)> {
        let is_later = |index: usize| self.chunks[index].position > position;
        let (mut after, mut step) = (self.chunks.len(), 1);
        while step <= after && is_later(after - step) {
            (after, step) = (after - step, step * 2);
        }
        while step > 1 {
            step /= 2;
            if step <= after && is_later(after - step) {
                after -= step;
            }
        }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_position_is_found_in_its_chunk_and_none_in_a_gap() {
        let mut tail = Tail::default();
        for count in 0..40u8 {
            for position in 0..130u8 {
                let is_held = position % 3 > 0 && position / 3 < count;
                let found = tail.slice(LogPosition(position.into()), 1);
                assert_eq!(found.map(|bytes| bytes[0]), is_held.then_some(position), "of {count}");
            }
            let first = 3 * count + 1;
            let (position, entries) = (LogPosition(first.into()), vec![first, first + 1].into());
            tail.push(Chunk { position, entries, memory_mark: 0, running: Default::default() });
        }
    }
}
