//! Finds the first and last offsets of a logic queue, and its offsets by time.

use super::StaticTopics;
use super::owners::link_request;
use crate::broker::BrokerResult;
use crate::broker::static_topics::LogicQueue;
use crate::model::mapping::Link;
use crate::model::{LogicOffset, QueueOffset, UnixMillis};
use crate::store::TimeBound;
use crate::wire::codes::request;

impl StaticTopics {
    pub async fn end(&self, queue: &LogicQueue) -> BrokerResult<LogicOffset> {
        Ok(queue.link().logic(self.broker.queue_range(queue.key()).await?.end))
    }

    /// The oldest message, or the end if there is none.
    pub(super) async fn oldest<'a>(
        &self,
        queue: &'a LogicQueue,
    ) -> BrokerResult<(&'a Link, QueueOffset)> {
        for link in queue.chain().earlier() {
            if let Some(oldest) = self.oldest_in(&queue.topic, link).await? {
                return Ok((link, oldest));
            }
        }
        Ok((queue.link(), self.broker.queue_range(queue.key()).await?.start))
    }

    /// The first message stored at or after the time, or else the end.
    pub async fn first_since(
        &self,
        queue: LogicQueue,
        time: UnixMillis,
    ) -> BrokerResult<LogicOffset> {
        let found = self.broker.offset_at(queue.key(), TimeBound::AtOrAfter(time)).await?;
        let mut first = queue.link().logic(found);
        // Only an older message ends the search. Each broker has its own retention, so an earlier
        // link may still hold messages when this one has lost some.
        if found > self.broker.queue_range(queue.key()).await?.start {
            return Ok(first);
        }
        let queue = self.ensure_taken_over(queue).await?;
        for pair in queue.chain().0.windows(2).rev() {
            // An owner that had stopped taking messages by then is not asked, so it need not be
            // running.
            if pair[1].opened_at.is_some_and(|opened| opened < time) {
                break;
            }
            let link = &pair[0];
            let Some(oldest) = self.oldest_in(&queue.topic, link).await? else { continue };
            let query = link_request(request::OFFSET_BY_TIME, &queue.topic, link);
            let found = self.offset(link, query.field("timestamp", time)).await?.max(oldest);
            if link.length.is_some_and(|length| found.0 < length) {
                first = link.logic(found);
            }
            if found > oldest {
                break;
            }
        }
        Ok(first)
    }

    /// The last message that is kept before an offset, or else that offset.
    async fn last_before(&self, queue: LogicQueue, end: LogicOffset) -> BrokerResult<LogicOffset> {
        let own = queue.link();
        if own.physical(end) > self.broker.queue_range(queue.key()).await?.start {
            return Ok(LogicOffset(end.0 - 1));
        }
        let queue = self.ensure_taken_over(queue).await?;
        for link in queue.chain().earlier().iter().rev().filter(|link| link.start() < end) {
            let count = link.physical(end).0.min(link.length.unwrap_or(0));
            if self.oldest_in(&queue.topic, link).await?.is_some_and(|oldest| oldest.0 < count) {
                return Ok(link.logic(QueueOffset(count - 1)));
            }
        }
        Ok(end)
    }

    /// The offset of the oldest message, or the end if there is none.
    pub async fn start(&self, queue: &LogicQueue) -> BrokerResult<LogicOffset> {
        self.oldest(queue).await.map(|(link, oldest)| link.logic(oldest))
    }

    /// The store time of the oldest message, or -1 if there is none.
    pub async fn oldest_time(&self, queue: &LogicQueue) -> BrokerResult<UnixMillis> {
        match self.oldest(queue).await? {
            (link, oldest) if link == queue.link() => {
                Ok(self.broker.store_time(queue.key(), oldest).await?.unwrap_or(-1))
            }
            (link, _) => {
                let query = link_request(request::OLDEST_TIME, &queue.topic, link);
                self.ask(link, query, |answer| answer.success()?.parse("timestamp")).await
            }
        }
    }

    /// The last message stored at or before the time, or else the first one after it.
    pub async fn last_until(
        &self,
        queue: LogicQueue,
        time: UnixMillis,
    ) -> BrokerResult<LogicOffset> {
        let later = self.first_since(queue.clone(), time.saturating_add(1)).await?;
        self.last_before(self.broker.refresh(&queue)?, later).await
    }
}
