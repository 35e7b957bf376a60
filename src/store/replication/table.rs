//! Finds a frame, and its epoch, by its sequence number.
//!
//! It covers the frames since the checkpoint from which this process started. A member that needs
//! earlier ones copies files instead.

use crate::model::LogPosition;
use crate::store::Frame;
use crate::store::commit_log::segment::Segment;
use std::collections::VecDeque;

const BYTES_BETWEEN_MARKS: usize = 1 << 20;
/// About 64 GiB of log.
const MOST_MARKS: usize = 1 << 16;

/// Where a frame starts. The frames up to the next mark have the same epoch and segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark {
    pub sequence: u64,
    pub epoch: u32,
    pub segment: Segment,
    pub position: LogPosition,
}

#[derive(Debug, Default)]
pub struct FrameTable {
    marks: VecDeque<Mark>,
    /// Of the frame before the first mark.
    epoch_before: u32,
    last: u64,
}

impl Mark {
    /// A place from which to read on after this frame.
    pub fn after(frame: &Frame) -> Self {
        let (segment, position) = frame.following();
        Self { sequence: frame.sequence() + 1, epoch: frame.header.epoch, segment, position }
    }
}

impl FrameTable {
    /// An empty table, for a log that goes on after this frame.
    pub fn after(sequence: u64, epoch: u32) -> Self {
        // Raft gives the place before a log's first entry the term zero.
        Self {
            marks: VecDeque::new(),
            epoch_before: if sequence > 0 { epoch } else { 0 },
            last: sequence,
        }
    }

    /// One more than `last`, if it is empty.
    pub fn first(&self) -> u64 {
        self.marks.front().map_or(self.last + 1, |mark| mark.sequence)
    }

    pub fn last(&self) -> u64 {
        self.last
    }

    pub fn push(&mut self, frame: &Frame) {
        let (segment, epoch, position) = (frame.segment, frame.header.epoch, frame.header.position);
        self.last = frame.sequence();
        let is_covered = self.marks.back().is_some_and(|last| {
            (last.segment, last.epoch) == (segment, epoch)
                && position < last.position.plus(BYTES_BETWEEN_MARKS)
        });
        if !is_covered {
            self.marks.push_back(Mark { sequence: self.last, epoch, segment, position });
        }
        if self.marks.len() > MOST_MARKS {
            self.forget_first();
        }
    }

    /// The nearest mark at or before a frame.
    pub fn mark(&self, sequence: u64) -> Option<Mark> {
        let after = self.marks.partition_point(|mark| mark.sequence <= sequence);
        self.marks.get(after.checked_sub(1)?).copied().filter(|_| sequence <= self.last)
    }

    /// It is also known for the frame before the first.
    pub fn epoch(&self, sequence: u64) -> Option<u32> {
        let before = (sequence.checked_add(1) == Some(self.first())).then_some(self.epoch_before);
        self.mark(sequence).map(|mark| mark.epoch).or(before)
    }

    fn forget_first(&mut self) {
        self.epoch_before = self.marks.pop_front().map_or(self.epoch_before, |mark| mark.epoch);
    }

    /// For when retention has taken the segment with this base.
    pub fn forget_through(&mut self, base: LogPosition) {
        while self.marks.front().is_some_and(|mark| mark.segment.base <= base) {
            self.forget_first();
        }
    }
}
