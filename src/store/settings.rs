//! What an operator can choose about the store.

use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AckMode {
    /// An ack follows the sync of its bytes and of all bytes before them.
    Durable,
    /// An ack follows the direct write; a sync follows within 100 ms.
    Written,
}

#[derive(Clone, Copy, Debug)]
pub struct Retention {
    pub age: Duration,
    pub bytes: Option<u64>,
    /// The share of the disk that may be in use, between 0 and 1.
    pub disk_share: Option<f64>,
}

#[derive(Clone, Copy, Debug)]
pub struct StoreSettings {
    pub ack: AckMode,
    /// A multiple of the block size.
    pub segment_bytes: u32,
    pub retention: Retention,
    /// How much of the newest log stays in memory.
    pub tail_bytes: u64,
    /// From this size up, a frame is padded, and may be written while the one before it is.
    pub large_frame_bytes: usize,
    pub shards: usize,
    /// Whether the first shard owns every topic.
    pub is_packed: bool,
}

impl StoreSettings {
    /// How many of the shards own topics, counted from the first.
    pub fn owners(&self) -> usize {
        if self.is_packed { 1 } else { self.shards }
    }

    /// The age at which a segment is sealed even if it is not full, since retention deletes only
    /// whole segments.
    pub(super) fn seal_age(&self) -> Duration {
        self.retention.age / 8
    }
}
