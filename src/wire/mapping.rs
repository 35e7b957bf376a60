//! The bodies that describe static topics.

use crate::model::mapping::{Chain, GLOBAL_SCOPE, Link, Mapping};
use crate::model::{LogicOffset, QueueId};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};

/// RocketMQ's `LogicQueueMappingItem`. It writes "not known" as -1.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Item {
    #[serde(rename = "gen")]
    generation: u32,
    bname: String,
    queue_id: QueueId,
    logic_offset: i64,
    #[serde(default)]
    start_offset: i64,
    #[serde(default = "not_known")]
    end_offset: i64,
    #[serde(default = "not_known")]
    time_of_start: i64,
}

fn not_known() -> i64 {
    -1
}

fn global_scope() -> String {
    GLOBAL_SCOPE.into()
}

/// RocketMQ's `TopicQueueMappingDetail`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct MappingDetail {
    pub topic: String,
    #[serde(default = "global_scope")]
    scope: String,
    pub total_queues: u32,
    bname: String,
    epoch: i64,
    #[serde(default)]
    hosted_queues: BTreeMap<u32, Vec<Item>>,
}

impl MappingDetail {
    pub fn new(topic: &str, mapping: &Mapping) -> Self {
        let item = |link: &Link| Item {
            generation: link.generation,
            bname: link.broker.clone(),
            queue_id: link.queue,
            logic_offset: link.first.map_or(-1, |first| first.0.cast_signed()),
            start_offset: 0,
            end_offset: link.length.map_or(-1, u64::cast_signed),
            time_of_start: link.opened_at.unwrap_or(-1),
        };
        let items = |(&id, chain): (&u32, &Chain)| (id, chain.0.iter().map(item).collect());
        Self {
            topic: topic.into(),
            scope: mapping.scope.clone(),
            total_queues: mapping.queues,
            bname: mapping.broker.clone(),
            epoch: mapping.epoch,
            hosted_queues: mapping.chains.iter().map(items).collect(),
        }
    }

    pub fn into_mapping(self) -> Result<Mapping, String> {
        let link = |item: Item| Link {
            generation: item.generation,
            broker: item.bname,
            queue: item.queue_id,
            first: item.logic_offset.try_into().ok().map(LogicOffset),
            length: item.end_offset.try_into().ok(),
            opened_at: Some(item.time_of_start).filter(|&time| time > 0),
        };
        let chain = |(id, items): (u32, Vec<Item>)| {
            if items.is_empty() || items.iter().any(|item| item.start_offset != 0) {
                return Err(format!("logic queue {id} needs links, each with a startOffset of 0"));
            }
            Ok((id, Chain(items.into_iter().map(link).collect())))
        };
        Ok(Mapping {
            broker: self.bname,
            scope: self.scope,
            epoch: self.epoch,
            queues: self.total_queues,
            chains: self.hosted_queues.into_iter().map(chain).collect::<Result<_, _>>()?,
            awaiting_offsets: BTreeSet::new(),
        })
    }
}

/// What the owner of a fenced link tells the queue's new leader. ringmq's own.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Handover {
    /// The number of messages in each link, by generation. It covers the fenced link, and the
    /// earlier ones that the owner knows of.
    pub lengths: BTreeMap<u32, u64>,
    /// The committed offset of each group.
    pub offsets: BTreeMap<String, LogicOffset>,
    /// No earlier owner has an offset of a group that is missing here.
    pub is_complete: bool,
    /// The groups whose consumers have yet to learn that their offset was reset.
    #[serde(default)]
    pub unheard_resets: BTreeSet<String>,
    /// A consumer holds a lock in the topic here.
    #[serde(default)]
    pub has_locks: bool,
}
