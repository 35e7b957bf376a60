//! Sends to a static topic. They name a logic queue, and are stored in its last link.

use super::SendRequest;
use super::properties::SendOptions;
use super::service::Sends;
use crate::broker::catalog::Topic;
use crate::broker::static_topics::LogicQueue;
use crate::broker::{BrokerError, BrokerResult};
use crate::model::MessageType;
use std::sync::Arc;

impl Sends {
    /// `None` for a plain topic.
    #[inline]
    pub(super) fn logic_queue_for(
        &mut self,
        topic: &Arc<Topic>,
        request: &SendRequest<'_>,
        options: &SendOptions<'_>,
    ) -> BrokerResult<Option<LogicQueue>> {
        if topic.mapping.is_none() {
            return Ok(None);
        }
        if options.is_transactional {
            topic.check_logic_queues_take(MessageType::Transaction)?;
        } else if options.has_delay {
            topic.check_logic_queues_take(MessageType::Delay)?;
        }
        if request.queue >= 0 {
            return LogicQueue::of(topic, request.queue).map(Some);
        }
        let turn = self.next_turn().checked_rem(LogicQueue::all_of(topic).count() as u32);
        let picked = turn.and_then(|turn| LogicQueue::all_of(topic).nth(turn as usize));
        picked.map(Some).ok_or_else(|| {
            BrokerError::NotLeader(format!("the broker leads no queue of topic {:?}", topic.name))
        })
    }
}
