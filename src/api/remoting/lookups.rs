//! Offsets by time, and messages by key, tag or id.

use super::request::Request;
use super::response::{Answer, Response};
use crate::broker::BrokerError;
use crate::model::{LogPosition, LogicOffset, QueueOffset, TopicId};
use crate::store::{KeyQuery, TimeBound};
use crate::wire::codes::response as code;
use crate::wire::properties::UNIQUE_KEY;
use crate::wire::record::{Record, Stamp};

const KEY_QUERY_MESSAGES: usize = 64;
const KEY_QUERY_BYTES: usize = 8 << 20;
/// How many index slots a query by tag may scan: about 500 MB of index files.
const TAG_QUERY_SLOTS: usize = 20_000_000;

fn offset(offset: QueueOffset) -> Answer {
    Ok(Response::success().number("offset", offset.0))
}

fn logic_offset(offset: LogicOffset) -> Answer {
    Ok(Response::success().number("offset", offset.0))
}

pub(super) async fn max_offset(request: Request) -> Answer {
    if let Some(queue) = request.logic_queue(&request.topic()?)? {
        return logic_offset(request.static_topics().end(&queue).await?);
    }
    offset(request.broker.queue_range(request.queue()?).await?.end)
}

pub(super) async fn min_offset(request: Request) -> Answer {
    if let Some(queue) = request.logic_queue(&request.topic()?)? {
        return logic_offset(request.static_topics().start(&queue).await?);
    }
    offset(request.broker.queue_range(request.queue()?).await?.start)
}

pub(super) async fn oldest_time(request: Request) -> Answer {
    if let Some(queue) = request.logic_queue(&request.topic()?)? {
        let time = request.static_topics().oldest_time(&queue).await?;
        return Ok(Response::success().number("timestamp", time));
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
        let (static_topics, time) = (request.static_topics(), request.required("timestamp")?);
        return logic_offset(match is_upper {
            true => static_topics.last_until(queue, time).await?,
            false => static_topics.first_since(queue, time).await?,
        });
    }
    let (key, time) = (request.queue()?, request.required("timestamp")?);
    if !is_upper {
        return offset(request.broker.offset_at(key, TimeBound::AtOrAfter(time)).await?);
    }
    // The last message stored at or before the time.
    let after = request.broker.offset_at(key, TimeBound::After(time)).await?;
    offset(QueueOffset(after.0.saturating_sub(1)).max(request.broker.queue_range(key).await?.start))
}

/// The message after which a page starts. `mqadmin` prints a `lastKey` for each message, as
/// `HOUR@TOPIC@TYPE@KEY@ID@POSITION`.
async fn last_seen(request: &Request, topic: TopicId) -> Result<Option<Stamp>, Response> {
    let Some(last_key) = request.optional::<String>("lastKey")? else { return Ok(None) };
    let parts = last_key.rsplit_once('@').and_then(|(rest, at)| Some((rest, at.parse().ok()?)));
    let (rest, position) = parts.ok_or_else(|| {
        let cause = "lastKey must be an IndexKey that queryMsgByKey has printed";
        Response::new(code::INVALID_PARAMETER, cause)
    })?;
    let stored = match request.broker.record_at(LogPosition(position)).await {
        Err(BrokerError::NotFound(_)) => None,
        stored => Some(stored?).filter(|stored| stored.topic == topic),
    };
    // A client sends the same key to every broker, and a position means something only on one.
    let is_named = |record: &Record<'_>| {
        record.property(UNIQUE_KEY).is_some_and(|id| rest.ends_with(&format!("@{id}")))
    };
    match stored.as_ref().and_then(|stored| Record::decode(&stored.record)).filter(is_named) {
        Some(record) => Ok(Some(record.stamp)),
        None => Err(Response::new(code::NOT_FOUND, "the message of lastKey is not on this broker")),
    }
}

pub(super) async fn by_key(request: Request) -> Answer {
    let (broker, topic) = (&request.broker, request.topic()?);
    topic.check_readable()?;
    let last = last_seen(&request, topic.id).await?;
    let end = request.optional("endTimestamp")?.unwrap_or(i64::MAX);
    let query = KeyQuery {
        topic: topic.id,
        key: request.text("key")?.into(),
        stored: request.optional("beginTimestamp")?.unwrap_or(0)
            ..=last.map_or(end, |last| last.store_time.min(end)),
        max_messages: request
            .optional("maxNum")?
            .unwrap_or(KEY_QUERY_MESSAGES)
            .min(KEY_QUERY_MESSAGES),
        max_bytes: KEY_QUERY_BYTES,
    };
    let before = last.map(|last| last.position);
    // A client that can page goes on from the last message that it got, so it gets the newest first.
    let (records, noun) = match request.header.field("indexType").unwrap_or("") {
        "" | "U" if last.is_none() => (broker.find_by_key(query).await?, "key"),
        "" | "U" | "K" => {
            let oldest_first = broker.find_by_key_before(query, before).await?;
            (oldest_first.into_iter().rev().collect(), "key")
        }
        "T" => (broker.find_by_tag(&query, before, TAG_QUERY_SLOTS).await?, "tag"),
        _ => {
            let cause = "indexType must be K for a key, U for a unique key, or T for a tag";
            return Err(Response::new(code::INVALID_PARAMETER, cause));
        }
    };
    let Some(newest) = records.iter().map(|it| Stamp::of(it)).max_by_key(|it| it.position) else {
        let cause = format!("no message has this {noun} in this time range");
        return Err(Response::new(code::NOT_FOUND, cause));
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

pub(super) async fn inspect(request: Request) -> Answer {
    let Request { broker, session, header, .. } = &request;
    // The signature has been checked on the way here.
    let caller = broker.authenticate(request.user(), session.peer.ip(), |_| true)?;
    let topic = header.field("topic").filter(|name| !name.is_empty());
    match broker.inspect(request.text("id")?, topic, &caller).await {
        Err(BrokerError::NotFound(cause)) => Err(Response::new(code::NOT_FOUND, cause)),
        inspection => Ok(Response::json(&inspection?)),
    }
}
