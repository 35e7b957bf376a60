//! Which messages a pop must keep in order.
//!
//! The messages of a message group have one holder at a time, whatever the consumer group's
//! settings. An ordered pop may take several of them, and any other pop takes one. On a topic that
//! is not of the FIFO type, an ordered pop has its whole queue to itself.

use super::PopRequest;
use super::change::GroupHash;
use super::queue::PopQueue;
use crate::broker::catalog::Catalog;
use crate::model::{MessageType, TopicId, names};
use crate::wire::properties::SHARDING_KEY;
use crate::wire::record::Record;
use xxhash_rust::xxh3::xxh3_64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum TopicOrder {
    /// The messages of a queue that name no message group count as one, since Remoting's ordered
    /// producers choose a queue and name none.
    Fifo,
    /// The topic takes messages of every type.
    Mixed,
    /// The topic is of another type, or holds failed messages, which have left their order.
    None,
}

impl TopicOrder {
    pub fn of(catalog: &Catalog, topic: TopicId) -> Self {
        let topic = catalog.topic_by_id(topic);
        let topic = topic.filter(|topic| !names::takes_failed_messages(&topic.name));
        match topic.map(|topic| topic.config.message_type()) {
            Some(Some(MessageType::Fifo)) => Self::Fifo,
            Some(None) => Self::Mixed,
            _ => Self::None,
        }
    }

    pub fn message_group_of(self, record: &[u8]) -> Option<GroupHash> {
        let named = || Record::decode(record)?.property(SHARDING_KEY).filter(|it| !it.is_empty());
        let name = match self {
            Self::Fifo => named().unwrap_or(""),
            Self::Mixed => named()?,
            Self::None => return None,
        };
        Some(GroupHash(xxh3_64(name.as_bytes())))
    }

    /// Whether the pop takes this queue's messages strictly by offset, and only while none is
    /// hidden. That also holds for any pop until an earlier such batch is settled.
    pub fn covers_queue(self, queue: &PopQueue, request: &PopRequest) -> bool {
        (request.attempt.is_some() && self != Self::Fifo)
            || (queue.attempt.is_some() && queue.has_unsettled())
    }
}
