//! The part of static topics that needs other brokers.
//!
//! A static topic's logic queue keeps its number and its offsets when it moves between brokers. It
//! is a chain of links, and each link is a range of offsets in a physical queue on one broker, that
//! link's owner. The owner of the last link is the queue's leader. Clients talk only to the leader,
//! which asks the earlier owners for whatever lies in their links.

mod locks;
mod lookups;
mod maintenance;
mod offsets;
mod owners;
mod progress;
mod pull;
mod takeover;

pub use locks::{LockAction, lock_key};

use super::Cluster;
use crate::broker::Broker;

/// Operations on the logic queues that this broker leads. It holds no state of its own.
#[derive(Clone)]
pub struct StaticTopics {
    broker: Broker,
    /// `None` without a cluster. Whatever needs an earlier owner then fails.
    cluster: Option<Cluster>,
}

impl StaticTopics {
    pub fn new(broker: Broker, cluster: Option<Cluster>) -> Self {
        Self { broker, cluster }
    }
}
