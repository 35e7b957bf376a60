//! Which of a topic's queues a message goes to.

use super::service::Sends;
use crate::broker::catalog::Topic;
use crate::broker::{BrokerError, BrokerResult};
use crate::model::{QueueId, queue_of_group};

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

/// The broker's choice of queues for the messages of one request.
#[derive(Clone, Copy, Debug)]
pub struct QueueChoice {
    write_queues: u32,
    turn: u32,
}

impl QueueChoice {
    /// A message group always has the same queue. The other messages share one, and so keep
    /// their order.
    pub fn queue_of(self, message_group: Option<&str>) -> QueueId {
        let Self { write_queues, turn } = self;
        QueueId(message_group.map_or(turn % write_queues, |it| queue_of_group(it, write_queues)))
    }
}

fn not_writable(topic: &Topic) -> BrokerError {
    BrokerError::NoPermission(format!("topic {:?} does not permit writing", topic.name))
}

impl Sends {
    pub(super) fn choose_queues(&mut self, topic: &Topic) -> BrokerResult<QueueChoice> {
        match topic.config.write_queues {
            0 => Err(not_writable(topic)),
            write_queues => Ok(QueueChoice { write_queues, turn: self.next_turn() }),
        }
    }

    /// A client may name a queue that is only read, since its route can be 30 s old. The number of
    /// write queues decides what routes offer, and what the broker picks.
    pub(super) fn queue_for(
        &mut self,
        topic: &Topic,
        asked: i64,
        is_one_way: bool,
    ) -> BrokerResult<QueueId> {
        if !topic.config.shape().is_writable {
            return Err(not_writable(topic));
        }
        match u32::try_from(asked) {
            _ if asked < 0 => Ok(self.choose_queues(topic)?.queue_of(None)),
            // The queue may have been removed since, and nobody would hear of a refusal.
            Ok(id) if is_one_way && id >= topic.config.queues() => {
                Ok(topic.readable_queue(QueueId(id)))
            }
            _ => Ok(topic.queue(asked)?.queue),
        }
    }

    pub(super) fn next_turn(&mut self) -> u32 {
        self.queues_picked = self.queues_picked.wrapping_add(1);
        self.queues_picked
    }
}
