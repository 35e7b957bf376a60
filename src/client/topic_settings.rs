//! A topic's settings, as brokers report and take them.

use super::Request;
use crate::broker::catalog::TopicConfig;
use crate::wire::codes::request as code;
use crate::wire::mapping::MappingDetail;
use serde::Deserialize;
use std::collections::BTreeMap;

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct TopicSettings {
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

impl TopicSettings {
    /// Builds the request to which these settings are the answer.
    pub fn query(topic: &str) -> Request {
        Request::new(code::TOPIC_CONFIG).field("topic", topic).field("lo", true)
    }

    pub fn is_static(&self) -> bool {
        self.mapping_detail.is_some()
    }

    pub fn config(&self) -> TopicConfig {
        TopicConfig {
            read_queues: self.read_queue_nums,
            write_queues: self.write_queue_nums,
            perm: self.perm,
            is_ordered: self.order,
            sys_flag: self.topic_sys_flag,
            attributes: self.attributes.clone(),
        }
    }

    /// Builds the request that changes a topic from `old` to these settings.
    pub fn request(&self, topic: &str, old: &Self) -> Request {
        Request::put_topic(topic, &self.config(), &old.attributes)
    }
}

impl Request {
    /// `old` are the attributes that the topic has, since a request lists changes to them.
    pub fn put_topic(topic: &str, new: &TopicConfig, old: &BTreeMap<String, String>) -> Self {
        let removed = old.keys().filter(|name| !new.attributes.contains_key(*name));
        let set = new.attributes.iter().filter(|(name, value)| old.get(*name) != Some(value));
        let changes = set.map(|(name, value)| format!("+{name}={value}"));
        let changes: Vec<_> = changes.chain(removed.map(|name| format!("-{name}"))).collect();
        Self::create_topic(topic, new.read_queues)
            .field("writeQueueNums", new.write_queues)
            .field("perm", new.perm)
            .field("topicSysFlag", new.sys_flag)
            .field("order", new.is_ordered)
            .field("attributes", changes.join(","))
    }
}
