//! A topic's settings, and the brokers that have it.

use crate::broker::catalog::TopicConfig;
use crate::cli::cluster::{Cluster, Node};
use crate::cli::failure::{Failure, Outcome};
use crate::cli::static_topic::Layout;
pub use crate::client::TopicSettings as Settings;
use crate::wire::bodies::{PERM_READ, PERM_WRITE};
use crate::wire::codes::response;
use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

pub const DEFAULT_QUEUES: u32 = 8;
pub const MESSAGE_TYPE: &str = TopicConfig::MESSAGE_TYPE;

#[derive(Clone, Copy, Default, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Perm {
    #[default]
    ReadWrite = (PERM_READ | PERM_WRITE) as isize,
    Read = PERM_READ as isize,
    Write = PERM_WRITE as isize,
    None = 0,
}

impl Perm {
    pub fn of(bits: u32) -> Self {
        let known =
            Self::value_variants().iter().find(|it| **it as u32 == bits & Self::ReadWrite as u32);
        known.copied().unwrap_or(Self::None)
    }
}

impl Settings {
    pub(super) fn of_new_topic() -> Self {
        Self {
            read_queue_nums: DEFAULT_QUEUES,
            write_queue_nums: DEFAULT_QUEUES,
            perm: Perm::ReadWrite as u32,
            ..Self::default()
        }
    }
}

pub fn settings_on(cluster: &mut Cluster, node: &Node, topic: &str) -> Outcome<Option<Settings>> {
    let request = Settings::query(topic);
    Ok(cluster.find(node, &request, response::NO_TOPIC)?.map(|found| found.json()).transpose()?)
}

/// Returns the brokers that have a topic, with their counts of queues. A topic that a broker has
/// just created may be missing from the route, so the other reachable brokers are asked too.
pub fn holders(cluster: &mut Cluster, topic: &str) -> Outcome<Vec<(Node, u32)>> {
    let route = cluster.find_route(topic)?.into_iter();
    let mut found: BTreeMap<_, _> = route.map(|(on, data)| (on, data.read_queue_nums)).collect();
    for node in cluster.listed()?.iter().filter_map(|broker| Node::master_of(broker).ok()) {
        if found.contains_key(&node) {
            continue;
        }
        match settings_on(cluster, &node, topic) {
            Ok(settings) => found.extend(settings.map(|it| (node, it.read_queue_nums))),
            Err(failure) if failure.is_unreachable() => {}
            Err(refusal) => return Err(refusal),
        }
    }
    Ok(found.into_iter().collect())
}

pub(super) fn settings_of(cluster: &mut Cluster, topic: &str) -> Outcome<Vec<(Node, Settings)>> {
    if let Some(layout) = Layout::find(cluster, topic)? {
        return Ok(layout.into_settings());
    }
    let mut brokers = Vec::new();
    // If a read-only command asked every broker, an unrelated one that is down would fail it.
    let nodes = match cluster.is_read_only() {
        true => cluster.route(topic)?.into_iter().map(|(node, _)| node).collect(),
        false => Vec::from_iter(holders(cluster, topic)?.into_iter().map(|(node, _)| node)),
    };
    for node in nodes {
        brokers.extend(settings_on(cluster, &node, topic)?.map(|settings| (node, settings)));
    }
    let brokers = Some(brokers).filter(|brokers| !brokers.is_empty());
    brokers.ok_or_else(|| Failure::not_found(format!("topic {topic:?} does not exist")))
}
