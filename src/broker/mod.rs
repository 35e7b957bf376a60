//! The broker's features, independent of any protocol.
//!
//! Each core runs one [`Shard`], and a feature has up to two parts on it:
//!
//! - Its **state** is what the committed log says. It changes only when an entry is applied, in
//!   the same way during recovery and under traffic, and a checkpoint holds nothing else.
//! - Its **service** holds what only the serving broker knows: decisions that are not committed
//!   yet, waiting requests and deadlines. It can be dropped, and started again from the state.
//!
//! `features.rs` lists them all. Protocol adapters call the features through a [`Broker`], which
//! sends each request to the shard that owns its topic or group.

pub mod access;
pub mod admin;
pub mod audit;
pub mod backup;
pub mod catalog;
pub mod consume;
mod error;
mod features;
mod handle;
pub mod membership;
pub mod produce;
pub mod quotas;
pub mod retention;
pub mod routing;
mod settings;
mod shard;
pub mod sharing;
mod state;
pub mod static_topics;
pub mod usage;
pub mod waiting;

pub use error::{BrokerError, BrokerResult};
pub use handle::{Broker, Driver};
pub use settings::{BrokerSettings, SettingsRequest};
pub use shard::{
    ClientOutput, ConnectionId, Notice, Opened, Output, ReadJob, Replica, Shard, ShardInput,
    empty_replicas, open, recover,
};
pub use state::{ShardLayout, State};

pub(in crate::broker) use features::Services;
pub(in crate::broker) use shard::{Context, NewEntry, Reply, Service};
pub(in crate::broker) use state::Event;
