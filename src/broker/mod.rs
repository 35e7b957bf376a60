//! The broker's features, independent of any protocol.
//!
//! A [`Shard`] is a state machine: mail and `now` go in, [`Output`]s come out. Each feature adds
//! its state to it, its methods in an `impl Shard`, its log entries in `apply`, and its operations
//! in an `impl Broker`, which is the handle that protocol adapters hold.
//!
//! State that a checkpoint captures changes only when its log entry is applied, so that live
//! traffic and replay run the same code. A decision that is not logged yet is kept beside it.

pub mod access;
pub mod admin;
mod apply;
pub mod catalog;
pub mod consume;
mod error;
mod handle;
mod mail;
pub mod membership;
mod open;
mod parking;
pub mod produce;
mod salvage;
mod shard;
pub mod static_topics;

use crate::config::TypeCheck;
use crate::model::names;
pub use error::{BrokerError, BrokerResult};
pub use handle::{Broker, Driver};
pub use mail::{ConnectionId, Notice, Output, ReadJob, Reply, ShardInput};
pub use open::{Opened, open};
pub use shard::{NewEntry, Shard};

#[derive(Clone, Debug)]
pub struct BrokerSettings {
    pub cluster: String,
    pub broker_name: String,
    pub auto_create: bool,
    pub auto_create_groups: bool,
    /// Where a send must be of its topic's message type.
    pub type_check: TypeCheck,
    pub timers: produce::timers::TimerSettings,
    pub access: access::AccessSettings,
    pub is_in_cluster: bool,
    /// Only for tools to show: the configuration in RocketMQ's words.
    pub properties: Vec<(&'static str, String)>,
}

impl BrokerSettings {
    /// Clients expect these topics on every broker, so their first use creates them.
    pub fn provides_topic(&self, name: &str) -> bool {
        name == names::TRACE_TOPIC
            || name.strip_suffix(names::REPLY_TOPIC_SUFFIX) == Some(&self.cluster)
    }
}
