//! A stored record, as the message that a gRPC client is given.

use crate::model::{self, names as topics};
use crate::wire::grpc::{
    DeadLetter, Digest, DigestType, Encoding, Message, MessageType, Property, Resource,
    SystemProperties, Time,
};
use crate::wire::properties as names;
use crate::wire::record::{Record, sys_flag};
use crate::wire::{compression, offset_id};
use bytes::Bytes;
use md5::{Digest as _, Md5};

impl From<model::MessageType> for MessageType {
    fn from(kind: model::MessageType) -> Self {
        match kind {
            model::MessageType::Normal => Self::Normal,
            model::MessageType::Fifo => Self::Fifo,
            model::MessageType::Delay => Self::Delay,
            model::MessageType::Transaction => Self::Transaction,
        }
    }
}

/// MD5 is the only kind of digest that every client formats in the same way.
fn digest(body: &[u8]) -> Digest {
    let checksum = format!("{:032X}", u128::from_be_bytes(Md5::digest(body).into()));
    Digest { kind: DigestType::Md5.into(), checksum }
}

/// Inflates a compressed body, since no gRPC client reads all of Remoting's codecs. A body that
/// cannot be inflated is sent as it is.
fn body_of(stored: &Bytes, record: &Record<'_>) -> (Bytes, Encoding) {
    let is_compressed = record.sys_flag & sys_flag::COMPRESSED != 0;
    match is_compressed.then(|| compression::inflate(record.body)) {
        None => (stored.slice_ref(record.body), Encoding::Identity),
        Some(Ok(plain)) => (plain.into(), Encoding::Identity),
        Some(Err(_)) => (stored.slice_ref(record.body), Encoding::Gzip),
    }
}

/// `record` must be the decoded form of `stored`.
pub fn message(stored: &Bytes, record: &Record<'_>) -> Message {
    let (mut system, mut user_properties) = (SystemProperties::default(), Vec::new());
    let (mut is_transactional, mut first_topic) = (false, None);
    for (name, value) in names::iter_with_empty(record.properties) {
        match name {
            _ if value.is_empty() && names::is_reserved(name) => {}
            names::UNIQUE_KEY => system.message_id = value.into(),
            names::TAGS => system.tag = Some(value.into()),
            names::KEYS => {
                system.keys = value.split(' ').filter(|it| !it.is_empty()).map(Into::into).collect()
            }
            names::SHARDING_KEY => system.message_group = Some(value.into()),
            names::TRACE_CONTEXT => system.trace_context = Some(value.into()),
            names::BORN_HOST => system.born_host = value.into(),
            names::DELIVER_AT | names::DUE_AT => {
                system.delivery_timestamp = value.parse().ok().map(Time::from_millis)
            }
            names::TRANSACTIONAL => is_transactional = value.eq_ignore_ascii_case("true"),
            names::RETRY_TOPIC => first_topic = Some(value),
            names::IMMUNITY_SECONDS => {}
            _ if names::is_reserved(name) => {}
            _ => user_properties.push(Property { name: name.into(), value: value.into() }),
        }
    }
    if system.message_id.is_empty() {
        system.message_id = offset_id::text(record.store_host, record.stamp.position);
    }
    if system.born_host.is_empty() {
        system.born_host = record.born_host.to_string();
    }
    let kind = model::MessageType::of(
        is_transactional,
        system.delivery_timestamp.is_some(),
        system.message_group.is_some(),
    );
    let first_topic = first_topic.filter(|_| record.topic.starts_with(topics::DEAD_LETTER_PREFIX));
    let origin =
        |topic: &str| DeadLetter { topic: topic.into(), message_id: system.message_id.clone() };
    let (body, encoding) = body_of(stored, record);
    let system = SystemProperties {
        dead_letter_queue: first_topic.map(origin),
        message_type: MessageType::from(kind).into(),
        body_digest: Some(digest(&body)),
        body_encoding: encoding.into(),
        born_timestamp: Some(Time::from_millis(record.born_time)),
        store_timestamp: Some(Time::from_millis(record.stamp.store_time)),
        store_host: record.store_host.to_string(),
        queue_id: record.queue.0 as i32,
        queue_offset: Some(record.stamp.queue_offset.0 as i64),
        delivery_attempt: Some(record.reconsume_count.max(0).saturating_add(1)),
        ..system
    };
    let topic = Some(Resource::named(record.topic));
    Message { topic, user_properties, system_properties: Some(system), body }
}
