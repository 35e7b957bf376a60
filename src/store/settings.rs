//! What an operator can choose about the store.

use crate::disk::{BLOCK_BYTES, Space};
use std::time::Duration;

/// So a message outlives its retention by at most an eighth.
pub(super) const SEALS_PER_AGE: u32 = 8;
/// For a topic that is compacted, or has a size.
const SEAL_AGE_FOR_RULES: Duration = Duration::from_secs(60);
pub const SMALLEST_SEGMENT_BYTES: u64 = 256 << 10;
/// A segment of this size takes the largest message.
const ROOMY_SEGMENT_BYTES: u64 = 5 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AckMode {
    /// An ack follows the sync of its bytes and of all bytes before them.
    Durable,
    /// An ack follows the direct write; a sync follows within 100 ms.
    Written,
}

#[derive(Clone, Copy, Debug)]
pub struct Retention {
    /// For topics that have no age of their own.
    pub age: Duration,
    /// From this age on, even unfinished messages are deleted.
    pub unconsumed_age: Option<Duration>,
    /// The most that the store's files may take.
    pub bytes: Option<u64>,
    /// The share of the disk that may be in use, between 0 and 1.
    pub disk_share: Option<f64>,
    /// Above this share of the disk, finished messages are deleted before their time.
    pub finished_disk_share: Option<f64>,
}

impl Retention {
    pub fn by_age(age: Duration) -> Self {
        Self { age, unconsumed_age: None, bytes: None, disk_share: None, finished_disk_share: None }
    }

    /// The largest segment of which the limits and the disk hold enough.
    pub fn largest_segment(&self, space: Space) -> u64 {
        let disk = space.used + space.available;
        let share = self.disk_share.map(|share| (share * disk as f64) as u64);
        // Without a limit, the reserve may take a larger part of the disk.
        let limit = self.bytes.into_iter().chain(share).fold(disk.saturating_mul(2), u64::min);
        let fitted =
            (limit / 32).max(ROOMY_SEGMENT_BYTES.min(limit / 16)).max(SMALLEST_SEGMENT_BYTES);
        fitted.next_multiple_of(BLOCK_BYTES as u64)
    }
}

/// A topic's own retention.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TopicRetention {
    pub age: Option<Duration>,
    pub bytes: Option<u64>,
    /// Only the newest message of each key is kept. It has no age but its own.
    pub is_compacted: bool,
}

impl TopicRetention {
    /// `None` if its messages never age out.
    pub fn age_under(&self, broker: &Retention) -> Option<Duration> {
        self.age.or((!self.is_compacted).then_some(broker.age))
    }

    /// How soon a segment that holds its messages must be sealed, since only sealed ones are
    /// cleaned. `None` leaves that to the broker's retention.
    pub fn seal_age(&self) -> Option<Duration> {
        let by_age = self.age.map(|age| (age / SEALS_PER_AGE).max(Duration::from_secs(1)));
        let by_rule = (self.is_compacted || self.bytes.is_some()).then_some(SEAL_AGE_FOR_RULES);
        by_age.into_iter().chain(by_rule).min()
    }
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
    /// For a store that is only opened, and not run.
    pub(super) fn for_tools() -> Self {
        Self {
            ack: AckMode::Durable,
            segment_bytes: SMALLEST_SEGMENT_BYTES as u32,
            retention: Retention::by_age(Duration::MAX),
            tail_bytes: 0,
            large_frame_bytes: usize::MAX,
            shards: 1,
            is_packed: false,
        }
    }

    /// How many of the shards own topics, counted from the first.
    pub fn owners(&self) -> usize {
        if self.is_packed { 1 } else { self.shards }
    }

    /// The age at which a segment is sealed even if it is not full.
    pub(super) fn seal_age(&self) -> Duration {
        self.retention.age / SEALS_PER_AGE
    }

    /// Whether the store must stay within a size, or within a share of the disk.
    pub(super) fn has_limit(&self) -> bool {
        self.retention.bytes.is_some() || self.retention.disk_share.is_some()
    }

    /// The most log that may follow the last checkpoint. None of it can be deleted.
    pub(super) fn longest_replay(&self) -> u64 {
        self.retention.bytes.map_or(u64::MAX, |limit| limit / 8)
    }

    /// Makes the segments smaller where a limit or the disk would hold too few of them.
    pub(super) fn fitted_to(self, space: Space) -> Self {
        let fitted = self.retention.largest_segment(space);
        Self { segment_bytes: fitted.min(self.segment_bytes.into()) as u32, ..self }
    }
}
