//! Replays or discards some of a group's dead letters.

use super::{counted, say};
use crate::api::http::queue::Settled;
use crate::api::http::reply::{Answer, Failure};
use crate::api::http::request::Request;
use crate::broker::access::Action::{Sub, Update};
use crate::broker::access::Resource;
use crate::broker::audit::{Action, Change};
use crate::broker::catalog::Topic;
use crate::broker::consume::retry::Marking;
use crate::model::{QueueId, QueueOffset, names};
use crate::wire::retention::MOST_REPLAYED;
use std::sync::Arc;

type Letters = Vec<(QueueId, QueueOffset)>;

/// Those of `offsets` that still wait, so that a page that is out of date repeats none.
async fn chosen(request: &Request) -> Result<(Arc<Topic>, Letters), Failure> {
    let Request { broker, query, .. } = request;
    let name = names::dead_letter_topic(query.required("group")?);
    request.check(&[Sub, Update], Resource::Group(names::REPLAY_GROUP))?;
    request.check(&[Sub, Update], Resource::Topic(&name))?;
    let topic = broker.catalog().topic(&name)?;
    let key = topic.queue(query.number("queue")?.unwrap_or(0))?;
    let mut offsets: Vec<u64> = query.numbers("offsets", MOST_REPLAYED)?;
    offsets.sort_unstable();
    offsets.dedup();
    let (stored, settled) = (broker.queue_range(key).await?, Settled::of(broker, key).await?);
    offsets.retain(|&offset| stored.contains(&QueueOffset(offset)) && !settled.has(offset));
    if offsets.is_empty() {
        return Err(Failure::bad_request("none of these dead letters waits any more"));
    }
    Ok((topic, offsets.into_iter().map(|offset| (key.queue, QueueOffset(offset))).collect()))
}

pub(in crate::api::http) async fn replay(request: Request) -> Answer {
    let group = request.query.required("group")?;
    request.check(&[Sub, Update], Resource::Group(group))?;
    let (_, letters) = chosen(&request).await?;
    let count = counted(letters.len() as u64, "dead letter");
    if request.is_preview() {
        return say([format!("Group {group} will get {count} again. No other group does.")]);
    }
    request.broker.replay_dead_letters(&request.actor(), group, &letters, Marking::Single).await?;
    say([format!("Replayed {count}.")])
}

pub(in crate::api::http) async fn discard(request: Request) -> Answer {
    let (topic, letters) = chosen(&request).await?;
    let count = counted(letters.len() as u64, "dead letter");
    if request.is_preview() {
        return say([format!("{count} will be left out of replays, and deleted by retention.")]);
    }
    let pairs = Vec::from_iter(letters.iter().map(|(queue, offset)| (queue.0, offset.0)));
    let change = Change::new(Action::MarkDeadLetters, format_args!("Topic:{}", topic.name));
    let change = change.with(format_args!("letters={}", serde_json::json!(pairs)));
    request.audited(change, request.broker.mark_dead_letters(&topic, &letters)).await?;
    say([format!("Discarded {count}.")])
}
