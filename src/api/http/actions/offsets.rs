//! Moves a group's offsets on a topic, on all brokers.

use super::groups::change;
use super::others::{Other, Others};
use super::topics::{brokers_of, stored_on};
use super::{counted, say};
use crate::api::http::reply::{Answer, Failure};
use crate::api::http::request::Request;
use crate::broker::admin::lag::{QueueLag, ReportedQueue};
use crate::broker::audit::Action;
use crate::broker::catalog::Topic;
use crate::broker::{Broker, BrokerResult};
use crate::client;
use crate::model::{QueueId, QueueOffset, UnixMillis};
use crate::store::TimeBound;
use crate::wire::codes::request as code;
use std::collections::BTreeMap;
use std::sync::Arc;

const QUEUES_SHOWN: usize = 16;

#[derive(Clone, Copy)]
enum Place {
    Start,
    End,
    Time(UnixMillis),
}

struct Move<'a> {
    /// `None` for this broker.
    other: Option<&'a Other>,
    queue: u32,
    from: u64,
    to: u64,
    end: u64,
    /// A group that pops may have finished messages beyond its offset, which a move forgets.
    lag: u64,
}

impl Move<'_> {
    fn finished_ahead(&self) -> u64 {
        self.end.saturating_sub(self.from).saturating_sub(self.lag)
    }

    fn most_repeated(&self) -> u64 {
        let ahead = self.finished_ahead().min(self.end.saturating_sub(self.to));
        self.from.saturating_sub(self.to).saturating_add(ahead)
    }

    fn most_skipped(&self) -> u64 {
        self.to.saturating_sub(self.from).min(self.lag)
    }

    /// Only their number is known, and not on which side of the new offset the finished ones lie.
    fn is_exact(&self) -> bool {
        self.finished_ahead() == 0 || self.to <= self.from || self.to >= self.end
    }
}

fn describe<'a>(moves: &[Move<'a>]) -> Vec<String> {
    let bound = if moves.iter().all(Move::is_exact) { "" } else { "up to " };
    let sum = |count: fn(&Move<'a>) -> u64| {
        counted(moves.iter().map(count).fold(0, u64::saturating_add), "message")
    };
    let (repeated, skipped) = (sum(Move::most_repeated), sum(Move::most_skipped));
    let mut lines =
        vec![format!("The group gets {bound}{repeated} again, and skips {bound}{skipped}.")];
    let mut moved = moves.iter().filter(|it| it.from != it.to);
    let line = |Move { other, queue, from, to, .. }: &Move<'_>| {
        let place = other.map(|it| format!(" on broker {}", it.name)).unwrap_or_default();
        format!("Queue {queue}{place}: from offset {from} to {to}.")
    };
    lines.extend(moved.by_ref().take(QUEUES_SHOWN).map(line));
    let more = Some(moved.count() as u64).filter(|&count| count > 0);
    lines.extend(more.map(|count| format!("And {}.", counted(count, "more queue"))));
    lines
}

async fn own_moves(
    broker: &Broker,
    (group, topic): (&Arc<str>, &Arc<Topic>),
    place: Place,
) -> BrokerResult<Vec<Move<'static>>> {
    let mut moves = Vec::new();
    for QueueLag { key, stored, offset, lag, .. } in broker.lag(topic, group).await?.queues {
        let to = match place {
            Place::Start => stored.start,
            Place::End => stored.end,
            Place::Time(time) => broker.offset_at(key, TimeBound::AtOrAfter(time)).await?,
        };
        let (from, end, lag) = (offset.min(stored.end).0, stored.end.0, lag.total());
        moves.push(Move { other: None, queue: key.queue.0, from, to: to.0, end, lag });
        broker.next_turn().await;
    }
    Ok(moves)
}

async fn moves_on<'a>(
    others: &Others<'_>,
    other: &'a Other,
    (group, topic): (&str, &str),
    place: Place,
) -> Result<Vec<Move<'a>>, Failure> {
    let ask = |code| client::Request::new(code).field("topic", topic);
    let progress = others.call(other, ask(code::CONSUME_STATS).field("consumerGroup", group));
    let rows = progress.await?.offset_table::<ReportedQueue>().map_err(|it| other.failure(it))?;
    let rows: BTreeMap<_, _> = rows.into_iter().map(|(queue, row)| (queue.queue_id, row)).collect();
    let mut moves = Vec::new();
    for (queue, stored) in stored_on(others, other, topic).await? {
        let to = match place {
            Place::Start => stored.start,
            Place::End => stored.end,
            Place::Time(time) => {
                let find =
                    ask(code::OFFSET_BY_TIME).field("queueId", queue).field("timestamp", time);
                others.call(other, find).await?.parse("offset").map_err(|it| other.failure(it))?
            }
        };
        let (row, end) = (rows.get(&queue), stored.end);
        let from = row.map_or(0, |it| it.consumer_offset).max(stored.start);
        let lag = row.and_then(ReportedQueue::lag).unwrap_or(end.saturating_sub(from));
        moves.push(Move { other: Some(other), queue: queue.cast_unsigned(), from, to, end, lag });
    }
    Ok(moves)
}

/// The parameter `to` is `start`, `end` or a time.
pub(in crate::api::http) async fn reset(request: Request) -> Answer {
    let Request { broker, query, .. } = &request;
    let ((group, topic), asked) = (request.group_and_topic()?, query.required("to")?);
    if topic.mapping.is_some() {
        return Err(Failure::bad_request("this is a static topic; use `ringmq group reset`"));
    }
    let place = match asked {
        "start" => Place::Start,
        "end" => Place::End,
        _ => Place::Time(query.required_number("to")?),
    };
    let (name, mut others) = (&*topic.name, Others::of(&request).await);
    let holders = brokers_of(others.holders(name).await?);
    // All are worked out first, so that a broker which refuses to say moves none.
    let mut moves = own_moves(broker, (&group, &topic), place).await?;
    for other in &holders {
        moves.extend(moves_on(&others, other, (&group, name), place).await?);
    }
    let reset = async {
        for (other, it) in moves.iter().filter_map(|it| Some((it.other?, it))) {
            others
                .change(other, client::Request::reset_offset(&group, name, it.queue, it.to))
                .await?;
        }
        let own = moves.iter().filter(|it| it.other.is_none());
        let own = own.map(|it| (QueueId(it.queue), QueueOffset(it.to))).collect();
        Ok(broker.reset_offsets(&group, topic.id, own).await?)
    };
    if !request.is_preview() {
        let change = change(Action::ResetOffsets, &group);
        others.audited(change.with(format_args!("topic={name} to={asked}")), reset).await?;
    }
    say(describe(&moves).into_iter().chain(others.notes(false)))
}
