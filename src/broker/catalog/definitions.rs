//! What a topic, a group and a subscription are. The log holds these as JSON.

use crate::broker::{BrokerError, BrokerResult};
use crate::model::mapping::Mapping;
use crate::model::{QueueId, TopicId, UnixMillis, limits};
use crate::store::{QueueKey, TopicChange, TopicShape};
use crate::wire::bodies::{PERM_INHERIT, PERM_READ, PERM_WRITE};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::sync::Arc;

pub type Attributes = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicConfig {
    pub read_queues: u32,
    pub write_queues: u32,
    pub perm: u32,
    pub is_ordered: bool,
    pub sys_flag: i32,
    pub attributes: Attributes,
}

impl TopicConfig {
    pub fn with_queues(queues: u32) -> Self {
        Self {
            read_queues: queues,
            write_queues: queues,
            perm: PERM_READ | PERM_WRITE,
            is_ordered: false,
            sys_flag: 0,
            attributes: Attributes::new(),
        }
    }

    pub fn queues(&self) -> u32 {
        self.read_queues.max(self.write_queues)
    }

    pub fn shape(&self) -> TopicShape {
        let shape = TopicShape::new(self.queues(), self.perm & PERM_WRITE != 0);
        TopicShape { seal_age: self.retention().seal_age(), ..shape }
    }

    /// A static topic has no queues on a broker that has never led one.
    pub(super) fn check(&self, is_static: bool) -> BrokerResult<()> {
        if is_static && self.dedup_window().is_some() {
            return Err(BrokerError::NotSupported("de-duplication on a static topic".into()));
        }
        if !(u32::from(!is_static)..=limits::QUEUES_PER_TOPIC).contains(&self.queues()) {
            let (count, limit) = (self.queues(), limits::QUEUES_PER_TOPIC);
            return Err(BrokerError::BadParameter(format!(
                "a topic has 1 to {limit} queues, not {count}"
            )));
        }
        if self.perm > PERM_READ | PERM_WRITE | PERM_INHERIT {
            let perm = self.perm;
            return Err(BrokerError::BadParameter(format!(
                "perm {perm} is no sum of 4 (read), 2 (write) and 1 (inherit)"
            )));
        }
        check_size("attributes", &self.attributes)?;
        self.check_attributes()
    }
}

fn check_size(what: &str, value: &impl Serialize) -> BrokerResult<()> {
    match (
        serde_json::to_vec(value).map_or(usize::MAX, |json| json.len()),
        limits::ATTRIBUTES_BYTES,
    ) {
        (bytes, limit) if bytes > limit => Err(BrokerError::BadParameter(format!(
            "the {what} take {bytes} bytes; the limit is {limit}"
        ))),
        _ => Ok(()),
    }
}

/// Applies changes in RocketMQ's notation: `+name` sets an attribute and `-name` removes it.
pub fn change_attributes<'a>(
    attributes: &mut Attributes,
    changes: impl Iterator<Item = (&'a str, &'a str)>,
) -> BrokerResult<()> {
    for (change, value) in changes {
        match change.split_at_checked(1) {
            Some(("+", name)) if !name.is_empty() => attributes.insert(name.into(), value.into()),
            Some(("-", name)) => attributes.remove(name),
            _ => {
                return Err(BrokerError::BadParameter(format!(
                    "the attribute change {change:.64} must be +name=value or -name"
                )));
            }
        };
    }
    Ok(())
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Topic {
    pub id: TopicId,
    pub name: Arc<str>,
    pub config: TopicConfig,
    /// Makes it a static topic. The queues of `config` are then physical ones.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mapping: Option<Arc<Mapping>>,
    /// `None` if it was made before the broker kept this time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub created_at: Option<UnixMillis>,
}

impl Topic {
    /// What the commit core must know of it.
    pub(in crate::broker) fn as_change(&self) -> TopicChange {
        TopicChange {
            topic: self.id,
            shape: Some(self.config.shape()),
            fenced: self.fenced_queues(),
        }
    }

    pub(super) fn link_count(&self) -> usize {
        self.mapping.as_ref().map_or(0, |mapping| mapping.links().count())
    }

    /// Checks a queue id that a client gave.
    pub fn queue(&self, id: i64) -> BrokerResult<QueueKey> {
        self.queue_below(id, self.config.queues())
    }

    pub fn queue_below(&self, id: i64, count: u32) -> BrokerResult<QueueKey> {
        match u32::try_from(id) {
            Ok(id) if id < count => Ok(QueueKey { topic: self.id, queue: QueueId(id) }),
            _ => Err(BrokerError::BadParameter(format!(
                "queue id {id} is out of range: topic {:?} has {count} queues",
                self.name
            ))),
        }
    }

    pub fn check_readable(&self) -> BrokerResult<()> {
        match self.config.perm & PERM_READ {
            0 => Err(BrokerError::NoPermission(format!(
                "topic {:?} does not permit reading",
                self.name
            ))),
            _ => Ok(()),
        }
    }
}

/// Its JSON is RocketMQ's `SubscriptionGroupConfig`, so tools read back what they wrote.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Group {
    pub group_name: Arc<str>,
    pub consume_enable: bool,
    pub consume_from_min_enable: bool,
    pub consume_broadcast_enable: bool,
    pub consume_message_orderly: bool,
    pub retry_queue_nums: u32,
    pub retry_max_times: i32,
    pub group_retry_policy: Value,
    pub broker_id: i64,
    pub which_broker_when_consume_slowly: i64,
    pub notify_consumer_ids_changed_enable: bool,
    pub group_sys_flag: i32,
    pub consume_timeout_minute: i32,
    pub attributes: Attributes,
    /// ringmq's own, and no request changes it. `None` if the group was made before the broker
    /// kept this time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub created_at: Option<UnixMillis>,
}

impl Default for Group {
    fn default() -> Self {
        Self {
            group_name: "".into(),
            consume_enable: true,
            consume_from_min_enable: true,
            consume_broadcast_enable: true,
            consume_message_orderly: false,
            retry_queue_nums: 1,
            retry_max_times: 16,
            group_retry_policy: json!({ "type": "CUSTOMIZED" }),
            broker_id: 0,
            which_broker_when_consume_slowly: 1,
            notify_consumer_ids_changed_enable: true,
            group_sys_flag: 0,
            consume_timeout_minute: 15,
            attributes: Attributes::new(),
            created_at: None,
        }
    }
}

impl Group {
    pub(in crate::broker) fn check(&self) -> BrokerResult<()> {
        check_size("retry policy's settings", &self.group_retry_policy)?;
        check_size("attributes", &self.attributes)
    }

    /// The first delivery, and the retries.
    pub fn most_deliveries(&self) -> u32 {
        self.retry_max_times.max(0).cast_unsigned() + 1
    }

    pub fn check_may_consume(&self) -> BrokerResult<()> {
        match self.consume_enable {
            true => Ok(()),
            false => Err(BrokerError::NoPermission(format!(
                "consuming is disabled for group {:?}",
                self.group_name
            ))),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Subscription {
    /// The expression type.
    pub kind: String,
    pub expression: String,
    /// The client's clock when it subscribed.
    pub version: i64,
}

/// How a group's members share the messages. A group with one member that clusters counts as
/// clustering.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MessageModel {
    Clustering,
    Broadcasting,
}

/// By topic name.
pub type Subscriptions = BTreeMap<String, Subscription>;

/// By topic name, the filters of a group's members where they are not all the same.
pub type ConflictingFilters = BTreeMap<String, Vec<Subscription>>;
