//! Offsets by time, and messages by key or by id.

use super::request::Request;
use super::response::{Answer, Response};
use super::static_topics::lookups as logic;
use crate::broker::BrokerError;
use crate::model::{LogPosition, QueueOffset};
use crate::store::{KeyQuery, TimeBound};
use crate::wire::codes::response as code;
use crate::wire::record::Stamp;

const KEY_QUERY_MESSAGES: usize = 64;
const KEY_QUERY_BYTES: usize = 8 << 20;

fn offset(offset: QueueOffset) -> Answer {
    Ok(Response::success().number("offset", offset.0))
}

pub(super) async fn max_offset(request: Request) -> Answer {
    if let Some(queue) = request.logic_queue(&request.topic()?)? {
        return logic::max_offset(&request, queue).await;
    }
    offset(request.broker.queue_range(request.queue()?).await?.end)
}

pub(super) async fn min_offset(request: Request) -> Answer {
    if let Some(queue) = request.logic_queue(&request.topic()?)? {
        return logic::min_offset(&request, queue).await;
    }
    offset(request.broker.queue_range(request.queue()?).await?.start)
}

pub(super) async fn oldest_time(request: Request) -> Answer {
    if let Some(queue) = request.logic_queue(&request.topic()?)? {
        return logic::oldest_time(&request, queue).await;
    }
    let key = request.queue()?;
    let oldest = request.broker.queue_range(key).await?.start;
    Ok(Response::success()
        .number("timestamp", request.broker.store_time(key, oldest).await?.unwrap_or(-1)))
}

pub(super) async fn offset_by_time(request: Request) -> Answer {
    let boundary = request.header.field("boundaryType");
    let is_upper = boundary.is_some_and(|boundary| boundary.eq_ignore_ascii_case("upper"));
    if let Some(queue) = request.logic_queue(&request.topic()?)? {
        return logic::offset_by_time(&request, queue, is_upper).await;
    }
    let (key, time) = (request.queue()?, request.required("timestamp")?);
    if !is_upper {
        return offset(request.broker.offset_at(key, TimeBound::AtOrAfter(time)).await?);
    }
    // The last message stored at or before the time.
    let after = request.broker.offset_at(key, TimeBound::After(time)).await?;
    offset(QueueOffset(after.0.saturating_sub(1)).max(request.broker.queue_range(key).await?.start))
}

pub(super) async fn by_key(request: Request) -> Answer {
    let topic = request.topic()?;
    topic.check_readable()?;
    let query = KeyQuery {
        topic: topic.id,
        key: request.text("key")?.into(),
        stored: request.optional("beginTimestamp")?.unwrap_or(0)
            ..=request.optional("endTimestamp")?.unwrap_or(i64::MAX),
        max_messages: request
            .optional("maxNum")?
            .unwrap_or(KEY_QUERY_MESSAGES)
            .min(KEY_QUERY_MESSAGES),
        max_bytes: KEY_QUERY_BYTES,
    };
    let records = request.broker.find_by_key(query).await?;
    let Some(newest) = records.last().map(|record| Stamp::of(record)) else {
        return Err(Response::new(code::NOT_FOUND, "no message has this key in this time range"));
    };
    // A message is indexed before its ack, so the index is never behind.
    Ok(Response::success()
        .number("indexLastUpdateTimestamp", request.broker.now().wall.max(newest.store_time))
        .number("indexLastUpdatePhyoffset", newest.position.0)
        .body(records))
}

pub(super) async fn by_position(request: Request) -> Answer {
    let found = request.broker.record_at(LogPosition(request.required("offset")?)).await?;
    request
        .broker
        .catalog()
        .topic_by_id(found.topic)
        .map(|topic| topic.check_readable())
        .transpose()?;
    Ok(Response::success().body(vec![found.record]))
}

pub(super) async fn story(request: Request) -> Answer {
    let Request { broker, session, header, .. } = &request;
    // The signature has been checked on the way here.
    let caller = broker.authenticate(request.user(), session.peer.ip(), |_| true)?;
    let topic = header.field("topic").filter(|name| !name.is_empty());
    match broker.stories(request.text("id")?, topic, &caller).await {
        Err(BrokerError::NotFound(cause)) => Err(Response::new(code::NOT_FOUND, cause)),
        stories => Ok(Response::json(&stories?)),
    }
}
