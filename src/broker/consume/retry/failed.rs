//! The copy of a failed message that goes to a retry or a dead-letter topic.

use crate::broker::catalog::Topic;
use crate::broker::{BrokerError, BrokerResult};
use crate::model::names::takes_failed_messages;
use crate::model::{LogPosition, QueueId, limits};
use crate::wire::offset_id;
use crate::wire::properties::{self as names, push};
use crate::wire::record::{Record, sys_flag};

/// These asked for a wait that is over. Kept, they would hold back a replayed dead letter.
pub(super) const SPENT: [&str; 8] = [
    names::DELAY_LEVEL,
    names::DELAY_SECONDS,
    names::DELAY_MILLIS,
    names::DELIVER_AT,
    names::DUE_AT,
    names::WAITED_FOR,
    names::TRANSACTIONAL,
    names::POP_HANDLE,
];

/// The first queue is named only if this much is free, which leaves room for a timer's own too.
const ROOM_FOR_QUEUE: usize = 96;

pub struct FailedMessage<'a> {
    original: Record<'a>,
    properties: String,
}

impl<'a> FailedMessage<'a> {
    /// `original` is the stored record, with the count of retries that it had when it failed.
    pub fn new(original: Record<'a>) -> BrokerResult<Self> {
        // A message that was sent on to another topic may still name the topic that it came from.
        let is_first_failure = !takes_failed_messages(original.topic)
            || original.property(names::RETRY_TOPIC).is_none();
        let origin_properties: &[_] =
            if is_first_failure { &[names::RETRY_TOPIC, names::ORIGIN_QUEUE] } else { &[] };
        let mut properties = String::new();
        names::push_all_but(
            &mut properties,
            original.properties,
            &[&SPENT, origin_properties].concat(),
        );
        if is_first_failure {
            push(&mut properties, names::RETRY_TOPIC, original.topic);
        }
        if original.property(names::ORIGIN_MESSAGE_ID).is_none() {
            let id = offset_id::text(original.store_host, original.stamp.position);
            push(&mut properties, names::ORIGIN_MESSAGE_ID, &id);
        }
        if is_first_failure && properties.len() + ROOM_FOR_QUEUE <= limits::PROPERTIES_BYTES {
            push(&mut properties, names::ORIGIN_QUEUE, &original.queue.to_string());
        }
        match (properties.len(), limits::PROPERTIES_BYTES) {
            (bytes, limit) if bytes > limit => Err(BrokerError::BadMessage(format!(
                "with a retry's own, the properties take {bytes} bytes; the limit is {limit}"
            ))),
            _ => Ok(Self { original, properties }),
        }
    }

    /// The record to append to `topic`. Its count is one higher.
    pub fn record_for<'b>(&'b self, topic: &'b Topic) -> Record<'b> {
        let queues = u64::from(topic.config.write_queues.max(1));
        let spread = crc32fast::hash(&self.original.stamp.position.0.to_be_bytes());
        Record {
            queue: topic.readable_queue(QueueId((u64::from(spread) % queues) as u32)),
            sys_flag: self.original.sys_flag & !sys_flag::TRANSACTION_MASK,
            reconsume_count: self.original.reconsume_count.saturating_add(1),
            half_position: LogPosition(0),
            topic: &topic.name,
            properties: &self.properties,
            ..self.original
        }
    }
}
