//! Reading, committing and resetting a group's offset in a logic queue.

use super::lookups::offset;
use super::owners::Owners;
use crate::api::remoting::request::Request;
use crate::api::remoting::response::{Answer, Response, offset_table};
use crate::broker::catalog::Topic;
use crate::broker::consume::offsets::Start;
use crate::broker::static_topics::LogicQueue;
use crate::broker::{BrokerError, BrokerResult};
use crate::client;
use crate::model::LogicOffset;
use crate::runtime::sleep;
use crate::wire::bodies::MessageQueue;
use crate::wire::codes::response as code;
use serde_json::json;
use std::sync::Arc;
use std::time::Duration;

/// How long a consumer's question waits for an earlier owner that has not handed over.
const PATIENCE: Duration = Duration::from_secs(4);
const PAUSE: Duration = Duration::from_millis(200);

impl Owners {
    async fn committed(
        &self,
        group: &Arc<str>,
        queue: &LogicQueue,
    ) -> BrokerResult<Option<LogicOffset>> {
        let mut committed = self.broker.logic_offset(group.clone(), queue).await?;
        if committed.is_none() && !queue.has_taken_over() {
            self.taken_over(self.broker.refresh(queue)?).await?;
            committed = self.broker.logic_offset(group.clone(), queue).await?;
        }
        // Its link may have been dropped.
        Ok(committed.map(|offset| offset.max(queue.chain().0[0].start())))
    }
}

pub async fn read(request: &Request, queue: LogicQueue) -> Answer {
    let (owners, group) = (request.owners(), request.text("consumerGroup")?.into());
    let deadline = request.broker.now().uptime + PATIENCE;
    let committed = loop {
        match owners.committed(&group, &queue).await {
            Ok(committed) => break committed,
            Err(moved @ BrokerError::NotLeader(_)) => return Err(moved.into()),
            // Some clients take any error for "no offset", and skip to the end.
            Err(error) if request.broker.now().uptime >= deadline => {
                request.session.abort();
                return Err(error.into());
            }
            Err(_) => sleep(PAUSE).await,
        }
        request.broker.catch_up();
    };
    if let Some(committed) = committed {
        return offset(committed);
    }
    let asked = request.broker.asked_start(&group, request.asker()).await?;
    if asked != Start::Time && request.optional("setZeroIfNotFound")?.unwrap_or(true) {
        // As on a plain topic, a new group gets all of a queue that is still whole, and else what
        // was sent since it was made. If that cannot be told, it skips nothing.
        let made_at = request.broker.catalog().find_group(&group).and_then(|it| it.created_at);
        let first = match (owners.oldest(&queue).await, made_at) {
            (Ok((_, oldest)), Some(time)) if oldest.0 > 0 && asked == Start::Newest => {
                owners.first_since(queue.clone(), time).await
            }
            (oldest, _) => oldest.map(|(link, oldest)| link.logic(oldest)),
        };
        return offset(first.unwrap_or(queue.chain().0[0].start()));
    }
    Err(Response::new(code::NOT_FOUND, "the group has no offset in this queue"))
}

pub async fn commit(request: &Request, topic: &Arc<Topic>) -> Answer {
    request.check_knows_logic_queues(&topic.name)?;
    let (id, offset) =
        (request.required("queueId")?, LogicOffset(request.required("commitOffset")?));
    let queue = LogicQueue::of(topic, id);
    if matches!(queue, Err(BrokerError::NotLeader(_))) && request.header.is_one_way() {
        pass_on(request, topic, id as u32, offset).await?;
    }
    let (queue, group) = (queue?, request.broker.group(request.text("consumerGroup")?).await?);
    request.broker.commit_logic_offset(group.group_name.clone(), queue, offset).await?;
    Ok(Response::success())
}

/// A consumer with an old route cannot hear that its one-way commit is refused, and may stop before
/// it commits again. What is passed on wants an answer, so it goes no further.
async fn pass_on(
    request: &Request,
    topic: &Topic,
    id: u32,
    offset: LogicOffset,
) -> Result<(), Response> {
    if let Some(chain) = topic.mapping.as_ref().and_then(|mapping| mapping.chains.get(&id)) {
        let commit = client::Request::commit_offset(
            request.text("consumerGroup")?,
            &topic.name,
            id,
            offset.0,
        );
        request.owners().call(chain.last(), commit).await?;
    }
    Ok(())
}

/// As for a plain queue: a negative `offset` is not set, and a negative time is the end.
async fn reset_target(request: &Request, queue: &LogicQueue) -> Result<LogicOffset, Response> {
    let owners = request.owners();
    let (start, end) = (queue.chain().0[0].start(), owners.end(queue).await?);
    let offset = request.optional::<i64>("offset")?.and_then(|offset| offset.try_into().ok());
    match offset.map(LogicOffset) {
        Some(offset) if (start..=end).contains(&offset) => Ok(offset),
        Some(offset) => {
            let remark = format!("offset {offset} is outside queue {}: {start} to {end}", queue.id);
            Err(Response::new(code::INVALID_PARAMETER, remark))
        }
        None => match request.required("timestamp")? {
            ..0 => Ok(end),
            time => Ok(owners.first_since(queue.clone(), time).await?),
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
        if !may_skip && let Some(committed) = request.owners().committed(&group, &queue).await? {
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
