//! The answer to ringmq's own request for who uses what.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct UsageReport {
    /// The memory that the things in `limits` share.
    pub memory_bytes: u64,
    pub memory_used: u64,
    pub limits: Vec<LimitUsage>,
    /// Those that hold or move anything, or were refused, with the heaviest first.
    pub topics: Vec<TenantUsage>,
    pub users: Vec<TenantUsage>,
    pub refusals: Vec<RefusalCount>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LimitUsage {
    pub name: String,
    pub used: u64,
    /// How many there could be, if the other things stay as they are.
    pub size: u64,
}

/// What a topic or a user takes. A figure that does not apply to it is zero.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TenantUsage {
    pub name: String,
    pub sent: Flow,
    pub read: Flow,
    pub connections: u64,
    pub timers: u64,
    pub transactions: u64,
    pub unacknowledged: u64,
    pub dedup_keys: u64,
    /// Its part of `UsageReport::memory_used`.
    pub memory: u64,
    pub refused: u64,
    /// The `dedup.window` that can be kept, in seconds, if the topic's own cannot.
    pub window_that_fits: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Flow {
    /// Since the start.
    pub messages: u64,
    pub bytes: u64,
    /// Over the last 10 seconds.
    pub messages_per_second: f64,
    /// Over the last minute.
    pub bytes_per_second: f64,
}

/// Since the start. The topic or the user is empty if the request had none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RefusalCount {
    pub cause: String,
    pub topic: String,
    pub user: String,
    pub count: u64,
}
