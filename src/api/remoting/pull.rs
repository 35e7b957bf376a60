//! Pulls, and the offsets that consumers keep on the broker.

use super::request::Request;
use super::response::{Answer, Response};
use super::static_topics;
use crate::broker::consume::pull::{PullRequest, PullStatus, Pulled};
use crate::broker::static_topics::LogicQueue;
use crate::model::QueueOffset;
use crate::wire::codes::pull_flag::{COMMITS_OFFSET, HAS_SUBSCRIPTION, IS_LITE, MAY_BE_HELD};
use crate::wire::codes::response as code;
use bytes::Bytes;
use std::time::Duration;

const DEFAULT_MAX_BYTES: usize = 256 << 10;

pub(super) async fn pull(request: Request) -> Answer {
    let group = request.broker.group(request.text("consumerGroup")?).await?;
    group.check_may_consume()?;
    let topic = request.topic()?;
    topic.check_readable()?;
    // This comes before the subscription is checked, since a consumer may have sent that only to
    // the queue's leader.
    let logic_queue = request.logic_queue(&topic)?;
    // A second wait would outlast the client's patience, and the offset may have been passed since.
    let ignored_flags = if request.is_repeat { MAY_BE_HELD | COMMITS_OFFSET } else { 0 };
    let flags = request.optional::<i32>("sysFlag")?.unwrap_or(0) & !ignored_flags;
    let field = |name| request.header.field(name).unwrap_or("");
    let filter = if flags & HAS_SUBSCRIPTION != 0 {
        request.broker.filter(field("expressionType"), field("subscription"))?
    } else {
        let version = request.optional("subVersion")?.unwrap_or(0);
        request.broker.registered_filter(
            request.session.id,
            &group.group_name,
            &topic.name,
            version,
        )?
    };
    // Clients use a negative number for "none".
    let natural = |name| {
        Ok::<_, Response>(
            request.optional::<i64>(name)?.and_then(|value| u64::try_from(value).ok()),
        )
    };
    let from: i64 = request.required("queueOffset")?;
    let max_bytes = natural("maxMsgBytes")?.filter(|&bytes| bytes > 0);
    let max_bytes = max_bytes.map_or(DEFAULT_MAX_BYTES, |bytes| bytes as usize);
    let mut pull = PullRequest {
        connection: request.session.id,
        group: group.group_name.clone(),
        key: match &logic_queue {
            Some(queue) => queue.key(),
            None => topic.queue_below(request.required("queueId")?, topic.config.read_queues)?,
        },
        from: QueueOffset(from.max(0).cast_unsigned()),
        max_messages: request.required::<usize>("maxMsgNums")?.max(1),
        // Reading much for a reply that will be dropped would only hold up others' reads.
        max_bytes: if request.session.has_room_for_messages() { max_bytes } else { 1 },
        filter,
        commit: natural("commitOffset")?.filter(|_| flags & COMMITS_OFFSET != 0).map(QueueOffset),
        hold: Duration::from_millis(
            natural("suspendTimeoutMillis")?.filter(|_| flags & MAY_BE_HELD != 0).unwrap_or(0),
        ),
        is_lite: flags & IS_LITE != 0,
        is_push: flags & HAS_SUBSCRIPTION == 0,
    };
    if let Some(allowance) = request.admit_read(&topic.name, &mut pull.hold).await? {
        pull.max_messages = pull.max_messages.min(allowance.messages);
        pull.max_bytes = pull.max_bytes.min(allowance.bytes);
    }
    if let Some(queue) = logic_queue {
        // The future is boxed so that it does not enlarge the held pulls of plain topics.
        return Box::pin(pull_logic_queue(&request, queue, pull)).await;
    }
    let from = pull.from;
    Ok(answer(&request, request.broker.pull(pull).await?, from))
}

async fn pull_logic_queue(request: &Request, queue: LogicQueue, pull: PullRequest) -> Answer {
    let from = pull.from;
    let (pulled, link_start) = request.static_topics().pull(queue, pull).await?;
    Ok(answer(request, pulled, from).number("offsetDelta", link_start.0))
}

fn answer(request: &Request, mut pulled: Pulled, from: QueueOffset) -> Response {
    if !request.session.has_room_for_messages() && pulled.status == PullStatus::Found {
        // The client asks again once it has read what waits for it.
        pulled = Pulled { status: PullStatus::NoMatch, records: Vec::new(), next: from, ..pulled };
    }
    let (topic, sizes) = (request.header.field("topic"), pulled.records.iter().map(Bytes::len));
    request.broker.count_read(topic.unwrap_or(""), request.user_id(), sizes);
    let (code, remark) = match pulled.status {
        PullStatus::Found => (code::SUCCESS, "FOUND"),
        PullStatus::NothingNew => (code::PULL_NOTHING_NEW, "no new message"),
        PullStatus::NoMatch => (code::PULL_AGAIN, "no message to return; pull again"),
        PullStatus::OffsetMoved => {
            (code::PULL_OFFSET_MOVED, "the offset is outside the queue, or was reset")
        }
    };
    Response::new(code, remark)
        .number("nextBeginOffset", pulled.next.0)
        .number("minOffset", pulled.range.start.0)
        .number("maxOffset", pulled.range.end.0)
        .number("suggestWhichBrokerId", 0)
        .body(pulled.records)
}

pub(super) async fn read_offset(request: Request) -> Answer {
    let (group, topic) = (request.text("consumerGroup")?, request.topic()?);
    if let Some(queue) = request.logic_queue(&topic)? {
        return Box::pin(static_topics::offsets::read(&request, queue)).await;
    }
    let (broker, key) = (&request.broker, request.queue()?);
    let mut offset = broker.committed_offset(group.into(), key).await?.0;
    // A client that is told "none" starts at the end, and misses what was sent while it started.
    if offset.is_none() && request.optional("setZeroIfNotFound")?.unwrap_or(true) {
        offset = broker.first_offset(group, key, request.requester()).await?;
    }
    let none = || Response::new(code::NOT_FOUND, "the group has no offset in this queue");
    Ok(Response::success().number("offset", offset.ok_or_else(none)?.0))
}

pub(super) async fn commit_offset(request: Request) -> Answer {
    let topic = request.topic()?;
    if request.names_logic_queues(&topic) {
        return Box::pin(static_topics::offsets::commit(&request, &topic)).await;
    }
    let (key, offset) = (request.queue()?, QueueOffset(request.required("commitOffset")?));
    let group = request.broker.group(request.text("consumerGroup")?).await?;
    if topic.mapping.is_some() {
        return Box::pin(static_topics::offsets::take_report(&request, &group, key, offset)).await;
    }
    request.broker.report_offset(request.session.id, group.group_name.clone(), key, offset).await?;
    Ok(Response::success())
}
