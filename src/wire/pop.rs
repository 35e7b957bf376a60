//! What a Remoting client sends back about the messages that it has popped.

use crate::model::{QueueOffset, UnixMillis};
use base64::DecodeError;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;

/// What the broker needs of the `extraInfo` that a client builds from a pop's reply:
/// `startOffset popTime invisibleTime reviveQid marker brokerName queueId queueOffset`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Handle {
    pub popped_at: UnixMillis,
    pub revive_queue: i64,
}

impl Handle {
    pub fn parse(text: &str) -> Option<Self> {
        let number = |index| text.split(' ').nth(index)?.parse().ok();
        Some(Self { popped_at: number(1)?, revive_queue: number(3)? })
    }
}

#[derive(Deserialize)]
pub struct BatchAck {
    pub acks: Vec<QueueAcks>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct QueueAcks {
    #[serde(alias = "c")]
    pub consumer_group: String,
    #[serde(alias = "t")]
    pub topic: String,
    #[serde(alias = "q")]
    pub queue_id: i64,
    #[serde(default, alias = "rq")]
    pub revive_queue_id: i64,
    #[serde(alias = "so")]
    pub start_offset: u64,
    #[serde(alias = "pt")]
    pub pop_time: UnixMillis,
    /// Base64. Bit `i`, counted from the first byte's lowest, stands for `start_offset + i`.
    #[serde(alias = "b")]
    pub bit_set: String,
}

impl QueueAcks {
    pub fn offsets(&self) -> Result<impl Iterator<Item = QueueOffset>, DecodeError> {
        let bytes = BASE64_STANDARD.decode(&self.bit_set)?;
        let bits = (0u64..).zip(bytes).filter(|pair| pair.1 != 0).flat_map(|(index, byte)| {
            (0..8).filter(move |bit| byte >> bit & 1 == 1).map(move |bit| index * 8 + bit)
        });
        Ok(bits.map(|bit| QueueOffset(self.start_offset.saturating_add(bit))))
    }
}
