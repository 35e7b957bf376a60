//! Sends to a static topic. They name a logic queue, and are stored in its last link.

use super::{SendOptions, SendRequest, Ticket};
use crate::broker::catalog::Topic;
use crate::broker::shard::Completion;
use crate::broker::static_topics::LogicQueue;
use crate::broker::{BrokerError, BrokerResult, Shard};
use crate::model::QueueId;
use std::sync::Arc;

impl Shard {
    pub(super) fn send_to_logic_queue(
        &mut self,
        topic: &Arc<Topic>,
        request: &SendRequest<'_>,
        ticket: Ticket,
    ) -> BrokerResult<()> {
        let asked = SendOptions::of(request.properties);
        if let Some(properties) = &asked.without_spent(request.properties, request.sys_flag) {
            return self.send_to_logic_queue(
                topic,
                &SendRequest { properties, ..*request },
                ticket,
            );
        }
        // They would reach their queue later, perhaps behind its fence. A batch never holds them.
        match asked {
            _ if request.is_batch => {}
            asked if asked.is_transactional => topic.check_plain("a transaction")?,
            asked if asked.has_delay => topic.check_plain("a timed message")?,
            _ => {}
        }
        let queue = match request.queue {
            ..0 => self.pick_logic_queue(topic)?,
            id => LogicQueue::of(topic, id)?,
        };
        let link = queue.link();
        self.store_send(topic, &SendRequest { queue: link.queue.0.into(), ..*request }, ticket)?;
        if let Some(Completion::Send(_, sent)) = self.completions.back_mut() {
            (sent.queue, sent.link_start) = (QueueId(queue.id), link.start());
        }
        Ok(())
    }

    fn pick_logic_queue(&mut self, topic: &Arc<Topic>) -> BrokerResult<LogicQueue> {
        let turn = self.intake.next_turn().checked_rem(LogicQueue::all_of(topic).count() as u32);
        turn.and_then(|turn| LogicQueue::all_of(topic).nth(turn as usize)).ok_or_else(|| {
            BrokerError::NotLeader(format!("the broker leads no queue of topic {:?}", topic.name))
        })
    }
}
