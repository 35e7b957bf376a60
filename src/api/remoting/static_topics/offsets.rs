//! Reading, committing and resetting a group's offset in a logic queue.

use crate::api::remoting::request::Request;
use crate::api::remoting::response::{Answer, Response, offset_table};
use crate::broker::BrokerError;
use crate::broker::catalog::{Group, Topic};
use crate::broker::consume::offsets::{LinkReport, Start};
use crate::broker::static_topics::LogicQueue;
use crate::model::{LogicOffset, QueueOffset};
use crate::store::QueueKey;
use crate::wire::bodies::MessageQueue;
use crate::wire::codes::{link_report, response as code};
use serde_json::json;
use std::sync::Arc;

pub async fn read(request: &Request, queue: LogicQueue) -> Answer {
    let (static_topics, group) = (request.static_topics(), request.text("consumerGroup")?.into());
    let mut offset =
        static_topics.wait_for_committed(&group, &queue).await.inspect_err(|error| {
            // Some clients take any error for "no offset", and skip to the end.
            if !matches!(error, BrokerError::NotLeader(_)) {
                request.session.abort();
            }
        })?;
    if offset.is_none() {
        let asked = request.broker.requested_start(&group, request.requester()).await?;
        if asked != Start::Time && request.optional("setZeroIfNotFound")?.unwrap_or(true) {
            offset = Some(static_topics.first_offset(&group, &queue, asked).await);
        }
    }
    let none = || Response::new(code::NOT_FOUND, "the group has no offset in this queue");
    Ok(Response::success().number("offset", offset.ok_or_else(none)?.0))
}

pub async fn commit(request: &Request, topic: &Arc<Topic>) -> Answer {
    request.check_knows_logic_queues(&topic.name)?;
    let (id, offset) =
        (request.required("queueId")?, LogicOffset(request.required("commitOffset")?));
    let queue = LogicQueue::of(topic, id);
    if matches!(queue, Err(BrokerError::NotLeader(_))) && request.header.is_one_way() {
        // A consumer with an old route cannot hear that its one-way commit is refused, and may stop
        // before it commits again.
        let group = request.text("consumerGroup")?;
        request.static_topics().forward_commit(group, topic, id as u32, offset).await?;
    }
    let (queue, group) = (queue?, request.broker.group(request.text("consumerGroup")?).await?);
    request.broker.commit_logic_offset(group.group_name.clone(), queue, offset).await?;
    Ok(Response::success())
}

/// A leader's commit in one of this broker's links.
pub async fn take_report(
    request: &Request,
    group: &Group,
    key: QueueKey,
    offset: QueueOffset,
) -> Answer {
    let behind = request.optional(link_report::BEHIND)?.map(LogicOffset);
    let is_reset = request.optional(link_report::IS_RESET)?.unwrap_or(false);
    let only_if_new = request.optional(link_report::ONLY_IF_NEW)?.unwrap_or(false);
    let (report, group) =
        (LinkReport { offset, behind, is_reset, only_if_new }, group.group_name.clone());
    let popped = request.broker.take_link_report(request.session.id, group, key, report).await?;
    Ok(popped
        .into_iter()
        .fold(Response::success(), |it, at| it.number(link_report::POPPED_TO, at.0)))
}

/// As for a plain queue, a negative `offset` counts as absent, and a negative time means the end.
async fn reset_target(request: &Request, queue: &LogicQueue) -> Result<LogicOffset, Response> {
    let static_topics = request.static_topics();
    let (start, end) = (queue.chain().0[0].start(), static_topics.end(queue).await?);
    let offset = request.optional::<i64>("offset")?.and_then(|offset| offset.try_into().ok());
    match offset.map(LogicOffset) {
        Some(offset) if (start..=end).contains(&offset) => Ok(offset),
        Some(offset) => {
            let remark = format!("offset {offset} is outside queue {}: {start} to {end}", queue.id);
            Err(Response::new(code::INVALID_PARAMETER, remark))
        }
        None => match request.required("timestamp")? {
            ..0 => Ok(end),
            time => Ok(static_topics.first_since(queue.clone(), time).await?),
        },
    }
}

/// Without a queue id, it resets those that this broker leads.
pub async fn reset(request: &Request, topic: &Arc<Topic>) -> Answer {
    let group = Arc::from(request.text("group")?);
    let queues = match request.optional("queueId")?.unwrap_or(-1) {
        ..0 => LogicQueue::all_of(topic).collect(),
        id => vec![LogicQueue::of(topic, id)?],
    };
    let may_skip = request.optional("isForce")?.unwrap_or(true);
    let mut offsets = Vec::new();
    for queue in queues {
        let mut target = reset_target(request, &queue).await?;
        if !may_skip
            && let Some(committed) = request.static_topics().committed(&group, &queue).await?
        {
            target = target.min(committed);
        }
        offsets.push((queue, target));
        request.broker.next_turn().await;
    }
    request.broker.reset_logic_offsets(&group, topic.id, offsets.clone()).await?;
    let rows = offsets.into_iter().map(|(queue, offset)| {
        let (broker_name, queue_id) = (queue.mapping.stand_in_name(), queue.id.cast_signed());
        (MessageQueue { broker_name, queue_id, topic: topic.name.to_string() }, json!(offset))
    });
    Ok(Response::text_body(offset_table(rows, None)))
}
