//! The bodies of ringmq's own requests about holds and dead letters.

use serde::{Deserialize, Serialize};

/// What one group keeps of one topic past the topic's retention.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OverdueHold {
    pub group: String,
    pub topic: String,
    pub bytes: u64,
    /// Whether the topic takes no sends, since the disk is nearly full.
    pub is_refused: bool,
}

/// Dead letters that were replayed or discarded one by one.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Marks {
    /// The queue and the offset of each.
    pub letters: Vec<(u32, u64)>,
}

/// The most dead letters that one request replays.
pub const MOST_REPLAYED: usize = 32;
