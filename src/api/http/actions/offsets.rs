//! Moves a group's offsets on a topic.

use super::{counted, say};
use crate::api::http::reply::Answer;
use crate::api::http::request::Request;
use crate::broker::access::Action::{Sub, Update};
use crate::broker::access::Resource;
use crate::broker::audit::{Action, Change};
use crate::model::{QueueId, QueueOffset, UnixMillis};
use crate::store::{QueueKey, TimeBound};

const QUEUES_SHOWN: usize = 16;

#[derive(Clone, Copy)]
enum Place {
    Start,
    End,
    Time(UnixMillis),
}

struct Move {
    queue: QueueId,
    from: QueueOffset,
    to: QueueOffset,
}

fn describe(moves: &[Move]) -> Vec<String> {
    let sum = |distance: fn(&Move) -> u64| counted(moves.iter().map(distance).sum(), "message");
    let repeated = sum(|it| it.from.0.saturating_sub(it.to.0));
    let skipped = sum(|it| it.to.0.saturating_sub(it.from.0));
    let mut lines = vec![format!("The group gets {repeated} again, and skips {skipped}.")];
    let mut moved = moves.iter().filter(|it| it.from != it.to);
    let line = |it: &Move| format!("Queue {}: from offset {} to {}.", it.queue, it.from, it.to);
    lines.extend(moved.by_ref().take(QUEUES_SHOWN).map(line));
    let more = Some(moved.count() as u64).filter(|&count| count > 0);
    lines.extend(more.map(|count| format!("And {}.", counted(count, "more queue"))));
    lines
}

/// The parameter `to` is `start`, `end` or a time.
pub(in crate::api::http) async fn reset(request: Request) -> Answer {
    let Request { broker, query, .. } = &request;
    request.check(&[Sub, Update], Resource::Group(query.required("group")?))?;
    request.check(&[Sub, Update], Resource::Topic(query.required("topic")?))?;
    let (group, topic, asked) =
        (request.known_group()?, request.plain_topic()?, query.required("to")?);
    let place = match asked {
        "start" => Place::Start,
        "end" => Place::End,
        _ => Place::Time(query.required_number("to")?),
    };
    let states =
        broker.queue_states(topic.id, topic.config.read_queues, Some(group.clone())).await?;
    let mut moves = Vec::with_capacity(states.len());
    for (queue, state) in (0..).map(QueueId).zip(states) {
        let (key, stored) = (QueueKey { topic: topic.id, queue }, state.range);
        let to = match place {
            Place::Start => stored.start,
            Place::End => stored.end,
            Place::Time(time) => broker.offset_at(key, TimeBound::AtOrAfter(time)).await?,
        };
        let from = state.committed.unwrap_or_default().clamp(stored.start, stored.end);
        moves.push(Move { queue, from, to });
        broker.next_turn().await;
    }
    if !request.is_preview() {
        let offsets = moves.iter().map(|it| (it.queue, it.to)).collect();
        let change = Change::new(Action::ResetOffsets, format_args!("Group:{group}"));
        let change = change.with(format_args!("topic={} to={asked}", topic.name));
        request.audited(change, broker.reset_offsets(&group, topic.id, offsets)).await?;
    }
    say(describe(&moves).into_iter().chain(request.scope()))
}
