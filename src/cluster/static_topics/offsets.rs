//! A group's offset in a logic queue, which may still be with an earlier owner.

use super::StaticTopics;
use crate::broker::catalog::Topic;
use crate::broker::consume::offsets::Start;
use crate::broker::static_topics::LogicQueue;
use crate::broker::{BrokerError, BrokerResult};
use crate::client;
use crate::model::LogicOffset;
use crate::runtime::sleep;
use crate::store::STEP_BACK_MILLIS;
use std::sync::Arc;
use std::time::Duration;

/// How long a consumer's request waits for an earlier owner that has not handed over.
const HANDOVER_WAIT: Duration = Duration::from_secs(4);
const PAUSE: Duration = Duration::from_millis(200);

impl StaticTopics {
    /// Takes the queue over first, if the offset is not here yet.
    pub async fn committed(
        &self,
        group: &Arc<str>,
        queue: &LogicQueue,
    ) -> BrokerResult<Option<LogicOffset>> {
        let mut committed = self.broker.logic_offset(group.clone(), queue).await?;
        if committed.is_none() && !queue.has_taken_over() {
            self.ensure_taken_over(self.broker.refresh(queue)?).await?;
            committed = self.broker.logic_offset(group.clone(), queue).await?;
        }
        // The offset may lie in a link that has been dropped.
        Ok(committed.map(|offset| offset.max(queue.chain().0[0].start())))
    }

    /// Like `committed`, but keeps trying for a few seconds while an earlier owner does not answer.
    pub async fn wait_for_committed(
        &self,
        group: &Arc<str>,
        queue: &LogicQueue,
    ) -> BrokerResult<Option<LogicOffset>> {
        let deadline = self.broker.now().uptime + HANDOVER_WAIT;
        loop {
            match self.committed(group, queue).await {
                Err(moved @ BrokerError::NotLeader(_)) => return Err(moved),
                Err(_) if self.broker.now().uptime < deadline => sleep(PAUSE).await,
                outcome => return outcome,
            }
            self.broker.catch_up();
        }
    }

    /// Where a group with no offset starts. As on a plain topic, it gets all of a queue that is
    /// still whole, and otherwise what was sent since the group was created. If an owner cannot be
    /// asked, the group skips nothing.
    pub async fn first_offset(&self, group: &str, queue: &LogicQueue, asked: Start) -> LogicOffset {
        let created_at = self.broker.catalog().find_group(group).and_then(|it| it.created_at);
        // A time that is yet to come is from a wrong clock.
        let created_at =
            created_at.filter(|&time| time <= self.broker.now().wall + STEP_BACK_MILLIS);
        let first = match (self.oldest(queue).await, created_at) {
            (Ok((_, oldest)), Some(time)) if oldest.0 > 0 && asked == Start::Newest => {
                self.first_since(queue.clone(), time).await
            }
            (oldest, _) => oldest.map(|(link, oldest)| link.logic(oldest)),
        };
        first.unwrap_or(queue.chain().0[0].start())
    }

    /// Sends a commit on to the queue's present leader. The forwarded request is not one-way, so
    /// that broker never forwards it again.
    pub async fn forward_commit(
        &self,
        group: &str,
        topic: &Topic,
        id: u32,
        offset: LogicOffset,
    ) -> BrokerResult<()> {
        if let Some(chain) = topic.mapping.as_ref().and_then(|mapping| mapping.chains.get(&id)) {
            let commit = client::Request::commit_offset(group, &topic.name, id, offset.0);
            self.call(chain.last(), commit).await?;
        }
        Ok(())
    }
}
