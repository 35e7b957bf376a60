//! The reply to a request to inspect a message: where it is, and what each group has done with it.
//! Times are milliseconds since 1970.

use crate::model::UnixMillis;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MessageReports {
    /// Oldest first.
    pub messages: Vec<MessageReport>,
    /// Older messages may have the key too.
    pub has_more: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MessageReport {
    #[serde(flatten)]
    pub message: MessageView,
    pub state: MessageState,
    /// When a timed message is due.
    pub due_at: Option<UnixMillis>,
    /// In the order of their names; empty unless the message is `Stored`.
    pub groups: Vec<DeliveryStatus>,
}

/// A stored record in a form that people can read.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MessageView {
    /// The unique key, which clients call the message id.
    pub id: Option<String>,
    pub offset_id: String,
    pub topic: String,
    pub queue: u32,
    /// `None` for a record that has no place in its queue.
    pub offset: Option<u64>,
    pub tag: Option<String>,
    pub keys: Vec<String>,
    pub sent_at: UnixMillis,
    pub sent_from: String,
    pub stored_at: UnixMillis,
    pub retries: i32,
    pub properties: BTreeMap<String, String>,
    /// The size of the body as it is stored, which may be compressed.
    pub body_bytes: usize,
    /// The start of the body; `None` if that is not text.
    pub body: Option<String>,
    pub is_body_cut: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MessageState {
    /// In its queue, where groups can read it.
    Stored,
    TimerWaiting,
    Recalled,
    TransactionOpen,
    RolledBack,
    /// No check-back settled its transaction.
    SetAside,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeliveryStatus {
    pub group: String,
    pub state: DeliveryState,
    /// How often it has been, or is about to be, delivered again.
    pub retries: u32,
    /// When a retry is due, a delivery times out, or the dead letter was stored.
    pub at: Option<UnixMillis>,
    /// A sentence for people, such as "3 messages are ahead of it in its queue".
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DeliveryState {
    Waiting,
    FilteredOut,
    InFlight,
    Consumed,
    Retrying,
    DeadLettered,
    /// Each member keeps its own offsets, so the broker cannot tell.
    Broadcast,
}
