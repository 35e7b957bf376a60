//! Pops, acks and changes of invisibility.

mod retry_limit;

use super::request::{GroupsAndTopics, Request};
use super::response::{Answer, Response};
use crate::broker::BrokerError;
use crate::broker::catalog::Topic;
use crate::broker::consume::pop::{MAX_ACKS, PopOptions, PopRequest, Popped, Receipt};
use crate::broker::consume::retry::REPLAY_POLL_INTERVAL;
use crate::model::{QueueOffset, UnixMillis, names};
use crate::wire::codes::response as code;
use crate::wire::pop::{BatchAck, Handle};
use crate::wire::record::Record;
use std::sync::Arc;
use std::time::Duration;

const STARTS_AT_NEWEST: i32 = 1;
/// The `reviveQid` by which clients recognise the handle of an ordered pop.
const ORDERED: i32 = 999;
/// The `reviveQid` of messages from a replay topic. Clients give it back with their acks.
const REPLAYED: i32 = 998;

fn invalid(remark: impl AsRef<str>) -> Response {
    Response::new(code::INVALID_PARAMETER, remark)
}

fn with_times(response: Response, popped_at: UnixMillis, visible_at: UnixMillis) -> Response {
    response
        .number("popTime", popped_at)
        .number("invisibleTime", visible_at.saturating_sub(popped_at).max(0))
}

/// Clients derive this from a record's topic, and look the offsets up by it.
fn marker(topic: &str) -> u8 {
    topic.starts_with(names::RETRY_PREFIX).into()
}

fn describe(popped: Popped, marker: u8) -> Response {
    let (mut starts, mut offsets) = (Vec::new(), Vec::new());
    for run in popped.messages.chunk_by(|a, b| a.receipt.queue == b.receipt.queue) {
        let all: Vec<_> = run.iter().map(|message| message.receipt.offset.to_string()).collect();
        starts.push(format!("{marker} {} {}", run[0].receipt.queue, all[0]));
        offsets.push(format!("{marker} {} {}", run[0].receipt.queue, all.join(",")));
    }
    Response::new(code::SUCCESS, "FOUND")
        .text("startOffsetInfo", starts.join(";"))
        .text("msgOffsetInfo", offsets.join(";"))
        .body(popped.messages.into_iter().map(|message| message.record).collect())
}

/// The topic that a receipt is for, which is not the one that its client names if it was replayed.
fn topic_of_receipt(
    request: &Request,
    group: &str,
    topic: &str,
    revive_queue: i64,
) -> Result<Arc<Topic>, Response> {
    let named = request.broker.catalog().topic(topic)?;
    match revive_queue == i64::from(REPLAYED) {
        true => request
            .broker
            .replay_topic(group, topic)
            .ok_or_else(|| invalid("nothing of this topic was replayed to the group")),
        false => Ok(named),
    }
}

/// Replayed dead letters come first. Returns the topic that the messages are stored in.
async fn pop_from(
    request: &Request,
    topic: &Arc<Topic>,
    mut pop: PopRequest,
) -> Result<(Arc<Topic>, Popped), BrokerError> {
    match request.broker.pop_replayed(PopOptions::default(), topic, &pop).await? {
        Some(replayed) if !replayed.1.messages.is_empty() => return Ok(replayed),
        Some(_) => pop.hold = pop.hold.min(REPLAY_POLL_INTERVAL),
        None => {}
    }
    Ok((topic.clone(), request.broker.pop(topic, pop).await?))
}

/// A client takes a message's topic from its record.
fn rename_topic(popped: &mut Popped, topic: &str) {
    for message in &mut popped.messages {
        if let Some(stored) = Record::decode(&message.record) {
            message.record = Record { topic, ..stored }.to_vec().into();
        }
    }
}

pub(super) async fn pop(request: Request) -> Answer {
    let topic = request.topic()?;
    topic.check_plain("POP")?;
    let field = |name| request.header.field(name).unwrap_or("");
    let is_ordered = request.optional("order")?.unwrap_or(false);
    let group: Arc<str> = request.text("consumerGroup")?.into();
    let hold = request.optional::<i64>("pollTime")?.filter(|_| !request.is_repeat);
    let mut pop = PopRequest {
        connection: request.session.id,
        group: group.clone(),
        queue: match request.required("queueId")? {
            ..0 => None,
            id => Some(topic.queue(id)?.queue),
        },
        max_messages: request.required("maxMsgNums")?,
        invisible: Duration::from_millis(request.required("invisibleTime")?),
        hold: Duration::from_millis(hold.unwrap_or(0).max(0).cast_unsigned()),
        filter: request.broker.filter(field("expType"), field("exp"))?,
        starts_at_newest: request.optional("initMode")? == Some(STARTS_AT_NEWEST),
        attempt: is_ordered.then(|| field("attemptId").into()),
    };
    if let Some(allowance) = request.admit_read(&topic.name, &mut pop.hold).await? {
        pop.max_messages = pop.max_messages.min(allowance.messages);
    }
    let ((source, mut popped), if_empty) = match pop_from(&request, &topic, pop).await {
        Ok(popped) => (popped, Response::new(code::POP_NOTHING_NEW, "no new message")),
        Err(limit @ (BrokerError::Limit { .. } | BrokerError::OverLimit { .. })) => {
            ((topic.clone(), Popped::default()), Response::from(limit).with_code(code::POP_FULL))
        }
        Err(error) => return Err(error.into()),
    };
    retry_limit::drop_exhausted(&request, &source, &group, &mut popped).await?;
    let mut revive_queue = if is_ordered { ORDERED } else { 0 };
    if source.id != topic.id {
        rename_topic(&mut popped, &topic.name);
        revive_queue = REPLAYED;
    }
    request.broker.count_read(&topic.name, request.user_id(), popped.sizes());
    let Popped { popped_at, visible_at, backlog, .. } = popped;
    let response =
        if popped.messages.is_empty() { if_empty } else { describe(popped, marker(&topic.name)) };
    Ok(with_times(response, popped_at, visible_at)
        .number("reviveQid", revive_queue)
        .number("restNum", backlog))
}

/// Returns the receipt, and the handle's `reviveQid`.
fn read_handle(request: &Request) -> Result<(Receipt, i64), Response> {
    let text = request.text("extraInfo")?;
    let Handle { popped_at, revive_queue } = Handle::parse(text)
        .ok_or_else(|| invalid(format!("extraInfo is not the handle of a pop: {text:.80}")))?;
    let (queue, offset) = (request.queue()?.queue, QueueOffset(request.required("offset")?));
    Ok((Receipt { queue, offset, popped_at }, revive_queue))
}

pub(super) async fn ack(request: Request) -> Answer {
    let (named, group) = (request.topic()?, request.text("consumerGroup")?);
    let (receipt, revive_queue) = read_handle(&request)?;
    let topic = topic_of_receipt(&request, group, &named.name, revive_queue)?.id;
    let outcomes = request.broker.ack(topic, group.into(), vec![receipt]).await?;
    outcomes.into_iter().collect::<Result<(), _>>()?;
    Ok(Response::success())
}

pub(super) async fn change_invisibility(request: Request) -> Answer {
    let (named, group) = (request.topic()?, request.text("consumerGroup")?);
    let (receipt, revive_queue) = read_handle(&request)?;
    let topic = topic_of_receipt(&request, group, &named.name, revive_queue)?.id;
    let invisible = Duration::from_millis(request.required("invisibleTime")?);
    let visible_at =
        request.broker.change_invisibility(topic, group.into(), receipt, invisible, true).await?;
    Ok(with_times(Response::success(), receipt.popped_at, visible_at)
        .number("reviveQid", revive_queue))
}

pub(super) fn groups_and_topics(request: &Request) -> GroupsAndTopics {
    let all = request.json::<BatchAck>()?.acks.into_iter();
    Ok(all.map(|acks| (acks.consumer_group, acks.topic)).collect())
}

/// A malformed request acknowledges nothing. A stale receipt is reported, and stops no other.
pub(super) async fn batch_ack(request: Request) -> Answer {
    let (mut parts, mut count) = (Vec::new(), 0);
    for acks in request.json::<BatchAck>()?.acks {
        let topic =
            topic_of_receipt(&request, &acks.consumer_group, &acks.topic, acks.revive_queue_id)?;
        let key = topic.queue(acks.queue_id)?;
        let receipt = |offset| Receipt { queue: key.queue, offset, popped_at: acks.pop_time };
        let offsets = acks
            .offsets()
            .map_err(|error| invalid(format!("the bit set is not base64: {error}")))?;
        let receipts: Vec<_> = offsets.take(MAX_ACKS + 1).map(receipt).collect();
        count += receipts.len().max(1);
        if count > MAX_ACKS {
            return Err(invalid(format!("a request holds at most {MAX_ACKS} acks")));
        }
        parts.push((key.topic, acks.consumer_group.into(), receipts));
    }
    let ask = |(topic, group, receipts)| request.broker.ack(topic, group, receipts);
    let mut outcome = Ok(());
    for answer in parts.into_iter().map(ask).collect::<Vec<_>>() {
        outcome = outcome.and(answer.await?.into_iter().collect());
    }
    outcome?;
    Ok(Response::success())
}
