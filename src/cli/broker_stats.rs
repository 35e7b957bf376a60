//! Reads a broker's runtime statistics, which also show whether it is ringmq or Apache RocketMQ.

use super::cluster::{Cluster, Node};
use super::failure::Outcome;
use crate::client::Request;
use crate::wire::codes::request;
use std::collections::BTreeMap;

/// The runtime statistics that a broker reports, under RocketMQ's names.
pub struct BrokerStats(BTreeMap<String, String>);

impl BrokerStats {
    pub fn of(cluster: &mut Cluster, node: &Node) -> Outcome<Self> {
        Ok(Self(cluster.call(node, &Request::new(request::BROKER_STATUS))?.member("table")?))
    }

    /// If the value has several numbers, this returns the first. For a rate, that is the most
    /// recent.
    pub fn number(&self, name: &str) -> Option<f64> {
        self.0.get(name)?.split([' ', ',']).next()?.parse().ok()
    }

    pub fn version(&self) -> Option<&String> {
        self.0.get("brokerVersionDesc")
    }

    pub fn is_ringmq(&self) -> bool {
        self.version().is_some_and(|version| version.starts_with("ringmq"))
    }

    /// Only ringmq brokers report this.
    pub fn is_draining(&self) -> Option<bool> {
        self.0.get("draining")?.parse().ok()
    }
}
