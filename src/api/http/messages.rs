//! Messages, for the console.

use super::HttpState;
use super::reply::{Answer, Content, Failure};
use super::request::Request;
use crate::broker::admin::inspect::{TimeCursor, TimeScan, plain_body, view_of};
use crate::model::{QueueId, QueueOffset, UnixMillis};
use crate::wire::inspection::MessageView;
use crate::wire::record::Record;
use bytes::Bytes;
use serde_json::json;

pub(super) const MESSAGES_PER_PAGE: usize = 20;
const BYTES_DUMPED: usize = 1024;

pub(super) async fn inspect(Request { broker, state, caller, query, .. }: Request) -> Answer {
    let inspection = broker.inspect(query.required("id")?, query.get("topic"), &caller).await?;
    state.blocking_pool.run(move || Content::json(&inspection)).await
}

/// A list reads its records one at a time and keeps only this, since each may take megabytes.
pub(super) async fn view(state: &HttpState, record: Bytes) -> Result<Option<MessageView>, Failure> {
    state.blocking_pool.run(move || Record::decode(&record).map(|it| view_of(&it))).await
}

/// A topic's messages from the time `from` to the time `until`, oldest first. For a later page,
/// `from`, `queue` and `offset` are those that the last page gave as `next`.
pub(super) async fn by_time(request: Request) -> Answer {
    let (topic, Request { broker, state, query, .. }) = (request.topic()?, request);
    let from = TimeCursor {
        time: query.number("from")?.unwrap_or(0),
        queue: QueueId(query.number("queue")?.unwrap_or(0)),
        offset: QueueOffset(query.number("offset")?.unwrap_or(0)),
    };
    let until = query.number("until")?.unwrap_or(UnixMillis::MAX);
    if until < from.time {
        return Err(Failure::bad_request("the time range ends before it begins"));
    }
    let (mut scan, mut messages) =
        (TimeScan::start(&broker, &topic, from, until).await?, Vec::new());
    while messages.len() < MESSAGES_PER_PAGE
        && let Some(record) = scan.next().await?
    {
        messages.extend(view(&state, record).await?);
    }
    let next = scan.cursor();
    let finish = move || Content::json(&json!({ "messages": messages, "next": next }));
    state.blocking_pool.run(finish).await
}

/// `present` is given the decompressed body of the message whose offset id is the parameter `id`.
async fn with_body(request: Request, present: fn(&[u8]) -> Content) -> Answer {
    let Request { broker, state, caller, query, .. } = request;
    let bytes = broker.record_with_id(query.required("id")?, &caller).await?;
    let finish =
        move || present(&plain_body(&Record::decode(&bytes).expect("it was found by decoding it")));
    state.blocking_pool.run(finish).await
}

pub(super) async fn body(request: Request) -> Answer {
    with_body(request, |body| Content {
        kind: "application/octet-stream",
        body: Bytes::copy_from_slice(body),
    })
    .await
}

/// The size of a body, and its first bytes.
pub(super) async fn body_start(request: Request) -> Answer {
    with_body(request, |body| {
        Content::json(&json!({ "size": body.len(), "start": body[..body.len().min(BYTES_DUMPED)] }))
    })
    .await
}
