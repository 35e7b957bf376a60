//! A logic queue's ends, and its offsets by time.

use super::owners::{Owners, about};
use crate::api::remoting::request::Request;
use crate::api::remoting::response::{Answer, Response};
use crate::broker::BrokerResult;
use crate::broker::logic_queue::LogicQueue;
use crate::model::mapping::Link;
use crate::model::{LogicOffset, QueueOffset, UnixMillis};
use crate::store::TimeBound;
use crate::wire::codes::request;

pub(super) fn offset(offset: LogicOffset) -> Answer {
    Ok(Response::success().number("offset", offset.0))
}

impl Owners {
    pub(super) async fn end(&self, queue: &LogicQueue) -> BrokerResult<LogicOffset> {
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

    /// The first message stored at or after the time, and the last one before it if there is one.
    pub(super) async fn around(
        &self,
        queue: LogicQueue,
        time: UnixMillis,
    ) -> BrokerResult<(LogicOffset, Option<LogicOffset>)> {
        let before = |link: &Link, found: QueueOffset| {
            Some(link.logic(QueueOffset(found.0.checked_sub(1)?)))
        };
        let found = self.broker.offset_at(queue.key(), TimeBound::AtOrAfter(time)).await?;
        let mut after = queue.link().logic(found);
        if found.0 > 0 {
            return Ok((after, before(queue.link(), found)));
        }
        let queue = self.taken_over(queue).await?;
        for pair in queue.chain().0.windows(2).rev() {
            let (link, length) = (&pair[0], QueueOffset(pair[0].length.unwrap_or(0)));
            // An owner that was fenced by then need not be running.
            let found = match length.0 == 0 || pair[1].opened_at.is_some_and(|opened| opened < time)
            {
                true => length,
                false => {
                    let question = about(request::OFFSET_BY_TIME, &queue.topic, link);
                    self.offset(link, question.field("timestamp", time)).await?.min(length)
                }
            };
            after = if found < length { link.logic(found) } else { after };
            if found.0 > 0 {
                return Ok((after, before(link, found)));
            }
        }
        Ok((after, None))
    }
}

pub async fn max_offset(request: &Request, queue: LogicQueue) -> Answer {
    offset(request.owners().end(&queue).await?)
}

pub async fn min_offset(request: &Request, queue: LogicQueue) -> Answer {
    let (link, oldest) = request.owners().oldest(&queue).await?;
    offset(link.logic(oldest))
}

pub async fn oldest_time(request: &Request, queue: LogicQueue) -> Answer {
    let owners = request.owners();
    let time = match owners.oldest(&queue).await? {
        (link, oldest) if link == queue.link() => {
            request.broker.store_time(queue.key(), oldest).await?.unwrap_or(-1)
        }
        (link, _) => {
            let question = about(request::OLDEST_TIME, &queue.topic, link);
            owners.ask(link, question, |answer| answer.success()?.parse("timestamp")).await?
        }
    };
    Ok(Response::success().number("timestamp", time))
}

pub async fn offset_by_time(request: &Request, queue: LogicQueue, is_upper: bool) -> Answer {
    let (owners, time) = (request.owners(), request.required::<UnixMillis>("timestamp")?);
    if !is_upper {
        return offset(owners.around(queue, time).await?.0);
    }
    let last = owners.around(queue.clone(), time.saturating_add(1)).await?.1;
    let (link, oldest) = owners.oldest(&queue).await?;
    offset(last.unwrap_or_default().max(link.logic(oldest)))
}
