//! One queue's row in a broker's report of a group's progress, as its readers parse it.

use super::Head;
use crate::model::UnixMillis;
use serde::{Deserialize, Deserializer};

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ReportedQueue {
    #[serde(deserialize_with = "none_as_zero")]
    pub broker_offset: u64,
    #[serde(deserialize_with = "none_as_zero")]
    pub consumer_offset: u64,
    #[serde(default, deserialize_with = "none_as_zero")]
    pub pull_offset: u64,
    /// The store time of the last message that was consumed.
    #[serde(default)]
    pub last_timestamp: UnixMillis,
    /// Apache RocketMQ gives none of the fields from here on.
    #[serde(rename = "lag")]
    pub counted_lag: Option<u64>,
    #[serde(default)]
    pub is_broadcast: bool,
    /// Why the group's members do not read the queue.
    pub stopped_because: Option<String>,
    pub head: Option<Head>,
}

/// Apache RocketMQ writes "none" as -1.
fn none_as_zero<'de, D: Deserializer<'de>>(input: D) -> Result<u64, D::Error> {
    Ok(i64::deserialize(input)?.max(0).unsigned_abs())
}

impl ReportedQueue {
    /// `None` if the group broadcasts.
    pub fn lag(&self) -> Option<u64> {
        let by_offsets = self.broker_offset.saturating_sub(self.consumer_offset);
        (!self.is_broadcast).then(|| self.counted_lag.unwrap_or(by_offsets))
    }
}
