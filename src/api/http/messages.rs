//! Messages, for the console.

use super::reply::{Answer, Content};
use super::request::Request;
use crate::broker::admin::inspect::view_of;
use crate::model::QueueOffset;
use crate::wire::record::Record;
use serde_json::json;

const MESSAGES_PER_PAGE: u64 = 20;

pub(super) async fn inspect(Request { broker, state, caller, query, .. }: Request) -> Answer {
    let inspection = broker.inspect(query.required("id")?, query.get("topic"), &caller).await?;
    state.blocking_pool.run(move || Content::json(&inspection)).await
}

/// The messages of one queue that come last before the offset `before`, newest first.
pub(super) async fn browse(request: Request) -> Answer {
    let (topic, Request { broker, state, query, .. }) = (request.topic()?, request);
    topic.check_readable()?;
    let key = topic.queue(query.number("queue")?.unwrap_or(0))?;
    let range = broker.queue_range(key).await?;
    let end = query.number("before")?.map_or(range.end, QueueOffset).clamp(range.start, range.end);
    let start = end.0.saturating_sub(MESSAGES_PER_PAGE).max(range.start.0);
    let mut messages = Vec::new();
    // The records are read one at a time, since each may take megabytes.
    for offset in (start..end.0).rev().map(QueueOffset) {
        if let Some(record) = broker.record_in_queue(key, offset).await? {
            messages.extend(
                state
                    .blocking_pool
                    .run(move || Record::decode(&record).map(|it| view_of(&it)))
                    .await?,
            );
        }
    }
    let finish = move || {
        Content::json(&json!({
            "range": [range.start, range.end],
            "shown": [start, end.0],
            "per_page": MESSAGES_PER_PAGE,
            "messages": messages,
        }))
    };
    state.blocking_pool.run(finish).await
}
