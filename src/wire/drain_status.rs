//! The messages, timers and transactions that a broker still holds. A drain polls for this until
//! nothing is left.

use crate::model::UnixMillis;
use serde::{Deserialize, Serialize};

/// One page of topics, with the figures of the whole broker.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DrainStatus {
    pub is_draining: bool,
    /// The timers that wait, including those of retries.
    pub timers: u64,
    pub transactions: u64,
    /// The topics that have ever had a message, or have a timer.
    pub topics: Vec<TopicBacklog>,
    /// The next page starts after this topic.
    pub more_after: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TopicBacklog {
    pub topic: String,
    /// The sum of its queues' ends. It rises with each message, and retention leaves it alone.
    pub appended: u64,
    pub stored: u64,
    /// The dead letters past the replay's offset that were replayed or discarded one by one.
    #[serde(default)]
    pub marked: u64,
    /// The timers of a retry topic.
    pub waiting_retries: u64,
    pub last_timer_due: Option<UnixMillis>,
    /// The groups that have an offset in the topic, or have read from it.
    pub groups: Vec<GroupBacklog>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct GroupBacklog {
    pub group: String,
    pub ready: u64,
    pub in_flight: u64,
}
