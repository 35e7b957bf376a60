//! The bodies of ringmq's own requests about waiting timers and open transactions.

use crate::model::UnixMillis;
use serde::{Deserialize, Serialize};

/// The most messages that one request cancels, commits or rolls back.
pub const MOST_SETTLED: usize = 32;

/// Where a list goes on: a due time, which is 0 if it plays no part, and a log position.
pub type Cursor = (UnixMillis, u64);

/// A message must meet all that is given.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct WaitingQuery {
    pub key: Option<String>,
    /// A unique key or an offset id.
    pub id: Option<String>,
    pub least_age_millis: i64,
    /// The `next` of the page before.
    pub after: Option<Cursor>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WaitingMessage {
    pub position: u64,
    pub id: String,
    pub offset_id: String,
    pub tag: Option<String>,
    pub keys: Vec<String>,
    pub stored_at: UnixMillis,
    /// Of a timer.
    pub due_at: Option<UnixMillis>,
    /// Of a transaction.
    pub producer_group: Option<String>,
    /// It is a transaction that has run out of check-backs.
    pub is_set_aside: bool,
}

/// A page may be empty, and still have a next one.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct WaitingPage {
    pub messages: Vec<WaitingMessage>,
    pub next: Option<Cursor>,
}
