//! Which of a topic's queues a message goes to.

use super::SendValidator;
use crate::broker::catalog::Topic;
use crate::broker::{BrokerError, BrokerResult};
use crate::model::QueueId;

impl Topic {
    /// For a message that reaches its queue later than it was sent. The topic may have lost that
    /// queue meanwhile, and nobody would read it there.
    pub fn readable_queue(&self, wanted: QueueId) -> QueueId {
        match self.config.read_queues {
            0 => QueueId(wanted.0 % self.config.queues().max(1)),
            readable => QueueId(wanted.0 % readable),
        }
    }
}

impl SendValidator {
    /// A client may name a queue that is only read, since its route can be 30 s old. The number of
    /// write queues decides what routes offer, and what the broker picks.
    pub(super) fn queue_for(&mut self, topic: &Topic, asked: i64) -> BrokerResult<QueueId> {
        let write_queues = topic.config.write_queues;
        if !topic.config.shape().is_writable || (asked < 0 && write_queues == 0) {
            return Err(BrokerError::NoPermission(format!(
                "topic {:?} does not permit writing",
                topic.name
            )));
        }
        match asked {
            ..0 => Ok(QueueId(self.next_turn() % write_queues)),
            id => Ok(topic.queue(id)?.queue),
        }
    }

    pub(super) fn next_turn(&mut self) -> u32 {
        self.queues_picked = self.queues_picked.wrapping_add(1);
        self.queues_picked
    }
}
