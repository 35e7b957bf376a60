//! The requests of `mqadmin` that change settings, clean up, and show a queue's index.

use super::request::Request;
use super::response::{Answer, Response};
use crate::broker::BrokerError;
use crate::model::{QueueOffset, tag_hash};
use crate::wire::codes::response as code;
use crate::wire::properties::TAGS;
use crate::wire::record::Record;
use serde_json::{Value, json};

const PROPERTIES_BYTES: usize = 64 << 10;
const INDEX_ROWS: u64 = 1024;

pub(super) async fn change_settings(request: Request) -> Answer {
    let text = str::from_utf8(&request.body).ok().filter(|text| text.len() <= PROPERTIES_BYTES);
    let wrong = || BrokerError::BadParameter("the body must be up to 64 KiB of UTF-8".into());
    let text = text.ok_or_else(wrong)?.into();
    Ok(Response::new(code::SUCCESS, request.broker.change_settings(&request.actor(), text).await?))
}

/// RocketMQ has three requests for this. Here one round deletes all that retention allows: messages,
/// their indexes, and what deleted topics have left.
pub(super) async fn clean(request: Request) -> Answer {
    request.broker.clean_now();
    Ok(Response::success())
}

fn index_row(stored: &[u8], is_taken: bool) -> Option<Value> {
    let record = Record::decode(stored)?;
    Some(json!({
        "physicOffset": record.stamp.position,
        "physicSize": stored.len(),
        "tagsCode": record.property(TAGS).map_or(0, tag_hash),
        "eval": is_taken,
    }))
}

/// The tool numbers the rows itself, so a message that compaction has removed has a row too.
pub(super) async fn queue_index(request: Request) -> Answer {
    let (broker, topic, key) = (&request.broker, request.topic()?, request.queue()?);
    let (from, count): (u64, u64) = (request.required("index")?, request.required("count")?);
    let range = broker.queue_range(key).await?;
    let mut body = json!({ "minQueueIndex": range.start, "maxQueueIndex": range.end });

    let mut filter = None;
    if let Some(group) = request.optional::<String>("consumerGroup")? {
        let known =
            broker.catalog().subscriptions(&group).and_then(|it| it.get(&*topic.name).cloned());
        body["filterData"] = match &known {
            Some(known) => format!("{} {}", known.kind, known.expression),
            None => format!("group {group:.255} has no subscription to {}", topic.name),
        }
        .into();
        filter = known.map(|known| broker.filter(&known.kind, &known.expression)).transpose()?;
    }
    if range.contains(&QueueOffset(from)) {
        let mut rows = Vec::new();
        for offset in from..range.end.0.min(from + count.min(INDEX_ROWS)) {
            let stored = broker.record_in_queue(key, QueueOffset(offset)).await?;
            let row = stored
                .and_then(|it| index_row(&it, filter.as_ref().is_some_and(|own| own.takes(&it))));
            rows.push(
                row.unwrap_or(json!({ "physicOffset": -1, "msg": "the message is deleted" })),
            );
        }
        body["queueData"] = rows.into();
    }
    Ok(Response::json(&body))
}
