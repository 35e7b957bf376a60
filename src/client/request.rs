//! Requests, with the fields that the Java client would give them.

use crate::wire::batch::BatchItem;
use crate::wire::bodies::{
    ConsumerData, Heartbeat, PERM_READ, PERM_WRITE, ProducerData, SubscriptionData,
};
use crate::wire::codes::NO_ROUTE_AIDS;
use crate::wire::codes::request as code;
use crate::wire::frame::{FrameWriter, Head};
use crate::wire::properties;
use serde::Serialize;
use serde_json::json;
use std::time::{Duration, SystemTime};

/// The bits of a pull's `sysFlag`.
pub mod pull_flag {
    pub const COMMIT_OFFSET: i32 = 1;
    pub const MAY_HOLD: i32 = 2;
    pub const HAS_SUBSCRIPTION: i32 = 4;
}

const DEFAULT_TOPIC: &str = "TBW102";
const PRODUCER_GROUP: &str = "ringmq-client";

#[derive(Clone, Debug)]
pub struct Request {
    pub code: i32,
    pub fields: Vec<(String, String)>,
    pub body: Vec<u8>,
}

#[derive(Clone, Debug, Default)]
pub struct Message {
    pub body: Vec<u8>,
    /// The properties, encoded as they are on the wire.
    pub properties: String,
}

/// A pull that carries its own subscription, so it needs no heartbeat before it.
#[derive(Clone, Copy, Debug)]
pub struct Pull<'a> {
    pub group: &'a str,
    pub topic: &'a str,
    pub queue: u32,
    pub offset: u64,
    pub max_messages: usize,
    /// How long the broker may wait for a message.
    pub hold: Duration,
    pub tags: &'a str,
}

impl Message {
    pub fn new(body: impl Into<Vec<u8>>) -> Self {
        Self { body: body.into(), properties: String::new() }
    }

    pub fn property(mut self, name: &str, value: impl ToString) -> Self {
        properties::push(&mut self.properties, name, &value.to_string());
        self
    }
}

impl<'a> Pull<'a> {
    /// Up to 32 messages of any tag, without waiting.
    pub fn new(group: &'a str, topic: &'a str, queue: u32, offset: u64) -> Self {
        Self { group, topic, queue, offset, max_messages: 32, hold: Duration::ZERO, tags: "*" }
    }
}

impl Request {
    pub fn new(code: i32) -> Self {
        Self { code, fields: Vec::new(), body: Vec::new() }
    }

    /// Sets a field, replacing any of the same name.
    pub fn field(self, name: &str, value: impl ToString) -> Self {
        let mut request = self.without(name);
        request.fields.push((name.to_owned(), value.to_string()));
        request
    }

    pub fn without(mut self, name: &str) -> Self {
        self.fields.retain(|field| field.0 != name);
        self
    }

    pub fn body(self, body: impl Into<Vec<u8>>) -> Self {
        Self { body: body.into(), ..self }
    }

    pub fn json(self, body: &impl Serialize) -> Self {
        self.body(serde_json::to_vec(body).expect("bodies have only string keys"))
    }

    pub fn encode(&self, out: &mut Vec<u8>, head: Head<'_>) {
        let writer = FrameWriter::new(out, head);
        let fields = self.fields.iter();
        fields.fold(writer, |writer, (name, value)| writer.field(name, value)).finish(&self.body);
    }

    pub fn route(topic: &str) -> Self {
        Self::new(code::ROUTE).field("topic", topic).field(NO_ROUTE_AIDS, true)
    }

    pub fn create_topic(topic: &str, queues: u32) -> Self {
        Self::new(code::UPDATE_TOPIC)
            .field("topic", topic)
            .field("defaultTopic", DEFAULT_TOPIC)
            .field("readQueueNums", queues)
            .field("writeQueueNums", queues)
            .field("perm", PERM_READ | PERM_WRITE)
            .field("topicFilterType", "SINGLE_TAG")
            .field("topicSysFlag", 0)
            .field("order", false)
    }

    pub fn create_group(group: &str) -> Self {
        Self::new(code::UPDATE_GROUP).json(&json!({ "groupName": group, "consumeEnable": true }))
    }

    pub fn delete_group(group: &str) -> Self {
        Self::new(code::DELETE_GROUP).field("groupName", group).field("cleanOffset", true)
    }

    pub fn min_offset(topic: &str, queue: u32) -> Self {
        Self::new(code::MIN_OFFSET).field("topic", topic).field("queueId", queue)
    }

    pub fn max_offset(topic: &str, queue: u32) -> Self {
        Self::new(code::MAX_OFFSET).field("topic", topic).field("queueId", queue)
    }

    pub fn read_offset(group: &str, topic: &str, queue: u32) -> Self {
        Self::new(code::READ_OFFSET).queue_of_group(group, topic, queue)
    }

    pub fn commit_offset(group: &str, topic: &str, queue: u32, offset: u64) -> Self {
        let request = Self::new(code::COMMIT_OFFSET).queue_of_group(group, topic, queue);
        request.field("commitOffset", offset)
    }

    pub fn reset_offset(group: &str, topic: &str, queue: u32, offset: u64) -> Self {
        Self::new(code::RESET_OFFSET)
            .field("group", group)
            .field("topic", topic)
            .field("queueId", queue)
            .field("offset", offset)
            .field("timestamp", 0)
            .field("isForce", true)
    }

    pub fn producer_heartbeat(client_id: &str, group: &str) -> Self {
        Self::new(code::HEARTBEAT).json(&Heartbeat {
            client_id: client_id.to_owned(),
            producer_data_set: vec![ProducerData { group_name: group.to_owned() }],
            consumer_data_set: Vec::new(),
        })
    }

    /// Joins a clustering group as a push consumer, with pairs of a topic and a tag expression.
    pub fn consumer_heartbeat(client_id: &str, group: &str, topics: &[(&str, &str)]) -> Self {
        let subscribe = |&(topic, tags): &(&str, &str)| SubscriptionData {
            topic: topic.to_owned(),
            sub_string: tags.to_owned(),
            expression_type: "TAG".to_owned(),
            sub_version: unix_millis(),
        };
        Self::new(code::HEARTBEAT).json(&Heartbeat {
            client_id: client_id.to_owned(),
            producer_data_set: Vec::new(),
            consumer_data_set: vec![ConsumerData {
                group_name: group.to_owned(),
                consume_type: "CONSUME_PASSIVELY".into(),
                message_model: "CLUSTERING".into(),
                consume_from_where: "CONSUME_FROM_LAST_OFFSET".into(),
                subscription_data_set: topics.iter().map(subscribe).collect(),
            }],
        })
    }

    pub fn send(topic: &str, queue: u32, message: &Message) -> Self {
        Self::new(code::SEND_SHORT)
            .field("a", PRODUCER_GROUP)
            .field("b", topic)
            .field("c", DEFAULT_TOPIC)
            .field("d", 4)
            .field("e", queue)
            .field("f", 0)
            .field("g", unix_millis())
            .field("h", 0)
            .field("i", &message.properties)
            .field("j", 0)
            .field("k", false)
            .field("m", false)
            .body(message.body.clone())
    }

    pub fn send_batch(topic: &str, queue: u32, messages: &[Message]) -> Self {
        let mut batch = Message::default().property(properties::WAIT, true);
        for Message { body, properties } in messages {
            BatchItem { user_flag: 0, body, properties }.encode(&mut batch.body);
        }
        Self { code: code::SEND_BATCH, ..Self::send(topic, queue, &batch) }.field("m", true)
    }

    pub fn pull(pull: &Pull<'_>) -> Self {
        let may_hold = if pull.hold.is_zero() { 0 } else { pull_flag::MAY_HOLD };
        Self::new(code::PULL)
            .queue_of_group(pull.group, pull.topic, pull.queue)
            .field("queueOffset", pull.offset)
            .field("maxMsgNums", pull.max_messages)
            .field("sysFlag", pull_flag::HAS_SUBSCRIPTION | may_hold)
            .field("commitOffset", 0)
            .field("suspendTimeoutMillis", pull.hold.as_millis())
            .field("subscription", pull.tags)
            .field("subVersion", 0)
            .field("expressionType", "TAG")
    }

    fn queue_of_group(self, group: &str, topic: &str, queue: u32) -> Self {
        self.field("consumerGroup", group).field("topic", topic).field("queueId", queue)
    }
}

fn unix_millis() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_millis() as i64)
}
