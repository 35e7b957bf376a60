//! The newest frames: all that are not applied yet, and on a leader those that a follower may still need.

use crate::store::Frame;
use std::collections::VecDeque;

/// A follower that is further behind gets its frames from the disk.
const MOST_BYTES: usize = 16 << 20;
/// What a frame takes besides its own bytes.
const OVERHEAD_BYTES: usize = 512;

#[derive(Default)]
pub(super) struct FrameCache {
    frames: VecDeque<Frame>,
    bytes: usize,
}

impl FrameCache {
    pub fn push(&mut self, frame: Frame) {
        self.bytes += frame.size() + OVERHEAD_BYTES;
        self.frames.push_back(frame);
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn first(&self) -> Option<u64> {
        self.frames.front().map(Frame::sequence)
    }

    /// This frame and the later ones. Empty if it is not here.
    pub fn from(&self, sequence: u64) -> impl Iterator<Item = &Frame> {
        let skipped = self.first().and_then(|first| sequence.checked_sub(first));
        self.frames.range(skipped.map_or(usize::MAX, |it| it as usize).min(self.frames.len())..)
    }

    /// Every follower has the frames up to `sent`.
    pub fn forget(&mut self, applied: u64, sent: u64) {
        while let Some(first) = self.frames.front()
            && first.sequence() <= applied
            && (first.sequence() <= sent || self.bytes > MOST_BYTES)
        {
            self.bytes -= first.size() + OVERHEAD_BYTES;
            self.frames.pop_front();
        }
    }
}
