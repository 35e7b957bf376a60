//! A topic's settings, and the brokers that have it.

use crate::cli::cluster::{Cluster, Node};
use crate::cli::failure::{Failure, Outcome};
use crate::cli::static_topic::Layout;
use crate::client::Request;
use crate::wire::bodies::{PERM_READ, PERM_WRITE};
use crate::wire::codes::{request, response};
use crate::wire::mapping::MappingDetail;
use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

pub const DEFAULT_QUEUES: u32 = 8;
pub const MESSAGE_TYPE: &str = "message.type";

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

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Settings {
    pub read_queue_nums: u32,
    pub write_queue_nums: u32,
    pub perm: u32,
    pub topic_sys_flag: i32,
    pub order: bool,
    pub attributes: BTreeMap<String, String>,
    pub mapping_detail: Option<MappingDetail>,
    /// Only ringmq reports this, and not for topics from before it began to record the time.
    pub created_at: Option<i64>,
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

    pub fn is_static(&self) -> bool {
        self.mapping_detail.is_some()
    }

    /// Builds the request that changes a topic from `old` to these settings.
    pub fn request(&self, topic: &str, old: &Self) -> Request {
        let removed = old.attributes.keys().filter(|name| !self.attributes.contains_key(*name));
        let set =
            self.attributes.iter().filter(|(name, value)| old.attributes.get(*name) != Some(value));
        let changes = set.map(|(name, value)| format!("+{name}={value}"));
        let changes: Vec<_> = changes.chain(removed.map(|name| format!("-{name}"))).collect();
        Request::create_topic(topic, self.read_queue_nums)
            .field("writeQueueNums", self.write_queue_nums)
            .field("perm", self.perm)
            .field("topicSysFlag", self.topic_sys_flag)
            .field("order", self.order)
            .field("attributes", changes.join(","))
    }
}

pub fn settings_on(cluster: &mut Cluster, node: &Node, topic: &str) -> Outcome<Option<Settings>> {
    let request = Request::new(request::TOPIC_CONFIG).field("topic", topic).field("lo", true);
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
