//! De-duplication of retried sends, on topics that have the attribute `dedup.window`.
//!
//! Every send to such a topic passes through the topic's shard. That shard learns unique keys from
//! the records that it applies, so de-duplication adds nothing to them in the log.

mod digest;
mod index;
mod limit;
mod seen;
mod service;
mod state;
mod table;

pub(in crate::broker) use service::Dedup;
pub(in crate::broker) use service::send_once;
pub(in crate::broker) use state::DedupState;
