//! ReceiveMessage: a pop over all of a topic's queues, whichever one the client names.

use super::attempts::{Attempt, DropSignal, GRACE_AFTER_LOSS};
use super::budget::ChargeKind;
use super::call::Call;
use super::client::Client;
use super::outbound;
use super::receipts::{self, Scope};
use super::status::{self, Answer};
use super::stream::Output;
use crate::api::quotas::wait_to_read;
use crate::broker::catalog::{Group, Topic};
use crate::broker::consume::pop::{self, PopOptions, PopRequest, PoppedMessage};
use crate::broker::consume::retry::REPLAY_POLL_INTERVAL;
use crate::model::{limits, names};
use crate::wire::compression::{self, InflateError};
use crate::wire::grpc::{
    Code, Encoding, GrpcCode, ReceiveMessageRequest, ReceiveMessageResponse, Received, Status,
    Time, framing, metadata,
};
use crate::wire::record::Record;
use futures_channel::oneshot;
use futures_lite::FutureExt;
use futures_lite::future::poll_once;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

const LEAST_INVISIBLE: Duration = Duration::from_secs(10);
const DEFAULT_WAIT: Duration = Duration::from_secs(20);
/// What clients add to their wait, to make their deadline.
const USUAL_REQUEST_TIME: Duration = Duration::from_secs(3);
const MARGIN: Duration = Duration::from_secs(1);
/// No more messages are added to a reply of this size. Only decompression gets it there.
const REPLY_BYTES: usize = limits::BODY_BYTES;

/// How long to hold a poll. The reply always leaves ahead of the call's deadline.
fn wait_time(asked: Option<Duration>, deadline: Option<Duration>) -> Duration {
    let Some(left) = deadline else { return asked.unwrap_or(DEFAULT_WAIT) };
    let implied = left.saturating_sub(USUAL_REQUEST_TIME).max(MARGIN);
    asked.unwrap_or(implied).min(left - MARGIN.min(left / 4))
}

struct PendingReceive<'a> {
    call: &'a Call,
    client: Rc<Client>,
    topic: Arc<Topic>,
    group: Arc<Group>,
    /// Of the messages that were popped last, which may be from the replay topic.
    scope: Scope,
    request: PopRequest,
    options: PopOptions,
    /// The uptime at which the wait ends.
    end: Duration,
    /// Only a push consumer's poll has one.
    attempt: Option<Attempt>,
    is_from_go: bool,
}

/// All the messages of a reply stream, encoded.
struct Encoded {
    reply: Vec<u8>,
    /// How many of the messages it holds.
    count: usize,
    /// Set if the reply holds a single message whose body could not be inflated.
    is_compressed: bool,
}

impl<'a> PendingReceive<'a> {
    async fn new(call: &'a Call, asked: ReceiveMessageRequest, stream: u32) -> Answer<Self> {
        let queue = asked.message_queue.as_ref().map_or(0, |queue| queue.id);
        let topic = asked.message_queue.and_then(|queue| queue.topic);
        let (topic, group) = (status::topic_name(&topic)?, status::group_name(&asked.group)?);
        let filter = status::filter(call.broker(), &asked.filter_expression.unwrap_or_default())?.0;
        let invisible = match asked.auto_renew {
            true => GRACE_AFTER_LOSS,
            false => receipts::invisible_time(asked.invisible_duration, LEAST_INVISIBLE)?,
        };
        let negative = || Status::new(Code::IllegalPollingTime, "long_polling_timeout is negative");
        let wait = asked.long_polling_timeout.map(|time| time.duration().ok_or_else(negative));
        let deadline = call.header(metadata::TIMEOUT).and_then(metadata::parse_timeout);
        let mut hold = wait_time(wait.transpose()?, deadline).min(pop::MAX_HOLD);
        let Ok(mut batch @ 1..) = usize::try_from(asked.batch_size) else {
            return Err(Status::new(Code::BadRequest, "batch_size must be at least 1"));
        };
        let (topic, group) = (call.topic(topic).await?, call.broker().group(group).await?);
        call.seat(Some(&topic.name))?;
        if call.broker().has_quotas() {
            let (who, connection) = ((&*topic.name, call.user_id()), &call.connection);
            let has_ended = || {
                connection.is_closed() || connection.is_draining() || call.grpc.shutdown.has_begun()
            };
            let turn = Box::pin(wait_to_read(call.broker(), who, &mut hold, has_ended)).await;
            batch = batch.min(turn.map_err(|it| call.refusal_in(Some(&topic.name), it))?.messages);
        }
        let client = call.client()?;
        client.has_leases.update(|has| has || asked.auto_renew);
        let attempt = Attempt::new(topic.id, queue, asked.attempt_id.as_deref().unwrap_or(""))
            .filter(|_| asked.auto_renew);
        let now = call.broker().now().uptime;
        if let Some((failed, grace)) =
            attempt.and_then(|it| client.attempts.borrow_mut().begin(it, now))
        {
            let replays = call.broker().replay_topic(&group.group_name, &topic.name);
            for topic in replays.iter().chain([&topic]) {
                call.broker().end_leases_of_pop(topic.id, client.id, failed, grace);
            }
        }
        let is_from_go = call.language() == "GO";
        // Go's ordered push consumer goes on with a reply while a failed message awaits its retry.
        let takes_one = is_from_go && asked.auto_renew && group.consume_message_orderly;
        let request = PopRequest {
            connection: client.id,
            group: group.group_name.clone(),
            queue: None,
            max_messages: batch.min(if takes_one { 1 } else { pop::MAX_MESSAGES }),
            invisible,
            hold,
            filter,
            starts_at_newest: true,
            attempt: group
                .consume_message_orderly
                .then(|| asked.attempt_id.unwrap_or_default().into()),
        };
        let slack = if hold >= 4 * MARGIN { MARGIN / 4 } else { Duration::ZERO };
        let is_push = asked.auto_renew;
        let options =
            PopOptions { number: stream.into(), slack, is_leased: is_push, is_serial: is_push };
        let scope = Scope::new(topic.id, group.group_name.clone());
        Ok(Self {
            call,
            client,
            topic,
            group,
            scope,
            request,
            options,
            end: now + hold,
            attempt,
            is_from_go,
        })
    }

    /// The wait ends if the client cancels it, or its connection is drained. Such a pop may have taken
    /// messages already, so its answer is still awaited.
    async fn pop(&self, hold: Duration, output: &mut Output) -> Answer<Vec<PoppedMessage>> {
        let (broker, request) = (self.call.broker(), PopRequest { hold, ..self.request.clone() });
        let mut pop = pin!(broker.pop_with(self.options, &self.topic, request));
        let cancelled = async {
            output.cancelled().or(self.call.connection.drained()).await;
            broker.cancel_pop(
                self.topic.id,
                self.scope.group.clone(),
                self.client.id,
                self.options,
            );
            None
        };
        let popped = match async { Some(pop.as_mut().await) }.or(cancelled).await {
            Some(popped) => popped,
            None => pop.await,
        };
        let popped = popped.map_err(|error| self.call.refusal_in(Some(&self.topic.name), error))?;
        broker.count_read(&self.topic.name, self.call.user_id(), popped.sizes());
        Ok(popped.messages)
    }

    async fn is_abandoned(&self, output: &mut Output) -> bool {
        self.client.is_gone() || poll_once(output.cancelled()).await.is_some()
    }

    /// Pops messages, and dead-letters those that are out of deliveries. If that leaves none, it
    /// goes on waiting.
    async fn messages(&mut self, output: &mut Output) -> Answer<Vec<PoppedMessage>> {
        let (broker, end, most_deliveries) =
            (self.call.broker(), self.end, self.group.most_deliveries());
        let is_exhausted = |it: &PoppedMessage| it.redeliveries >= most_deliveries;
        let left = || end.saturating_sub(broker.now().uptime);
        while !self.is_abandoned(output).await {
            let replayed = broker.pop_replayed(self.options, &self.topic, &self.request).await;
            let replayed =
                replayed.map_err(|it| self.call.refusal_in(Some(&self.topic.name), it))?;
            let next_look = broker.now().uptime + REPLAY_POLL_INTERVAL;
            let looks_again = replayed.is_some() && left() > REPLAY_POLL_INTERVAL;
            let (source, mut messages) = match replayed.filter(|it| !it.1.messages.is_empty()) {
                Some((replays, popped)) => {
                    broker.count_read(&self.topic.name, self.call.user_id(), popped.sizes());
                    (replays.id, popped.messages)
                }
                None => {
                    let hold = if looks_again { REPLAY_POLL_INTERVAL } else { left() };
                    (self.topic.id, self.pop(hold, output).await?)
                }
            };
            if source != self.scope.topic {
                self.scope = Scope::new(source, self.scope.group.clone());
            }
            // A wait that has ended early was cut short by a stop or a drain.
            let is_over = messages.is_empty() && (!looks_again || broker.now().uptime < next_look);
            // One whose dead letter cannot be stored is delivered once more.
            broker
                .dead_letter_popped(source, &self.scope.group, &mut messages, is_exhausted)
                .await
                .ok();
            if is_over || !messages.is_empty() || left().is_zero() {
                return Ok(messages);
            }
        }
        Ok(Vec::new())
    }

    /// No client can read a corrupt body, and the retries of an ordered one would hold up all that
    /// follows it. Returns whether the message has become a dead letter.
    async fn dead_letter_if_corrupt(&self, message: &PoppedMessage) -> bool {
        let is_corrupt = |it: Record| compression::inflate(it.body) == Err(InflateError::Corrupt);
        // A group may read its own dead letters, and would then copy this one without end.
        message.is_ordered
            && !self.topic.name.starts_with(names::DEAD_LETTER_PREFIX)
            && Record::decode(&message.record).is_some_and(is_corrupt)
            && (self.call.broker().dead_letter_receipt(
                self.scope.topic,
                self.scope.group.clone(),
                message.receipt,
            ))
            .await
            .is_ok()
    }

    /// Remembers a reply with messages, in case the next poll shows that the client has dropped it.
    fn note_reply(&self, is_compressed: bool) {
        let signal = match self.is_from_go {
            true => DropSignal::LatePoll(self.call.broker().now().uptime),
            // The shard gives an ordered repeat the same batch, uncounted. With a body that the
            // client cannot read, that would go on for ever.
            false if self.request.attempt.is_some() && !is_compressed => return,
            false => DropSignal::RepeatedId,
        };
        if let Some(attempt) = self.attempt {
            self.client.attempts.borrow_mut().note_messages(attempt, self.options.number, signal);
        }
    }

    fn give_back(&self, receipts: impl IntoIterator<Item = pop::Receipt>) {
        let receipts: Vec<_> = receipts.into_iter().collect();
        if !receipts.is_empty() {
            let (group, from) = (self.scope.group.clone(), self.client.id);
            self.call.broker().give_back(self.scope.topic, group, from, self.options, receipts);
        }
    }

    fn encode(&self, messages: &[PoppedMessage]) -> Encoded {
        let size = messages.iter().map(|message| message.record.len() + 128).sum::<usize>() + 64;
        let (mut reply, mut count, mut work) = (Vec::with_capacity(size), 0, 0);
        let mut is_compressed = false;
        let mut push = |content| {
            framing::push(&mut reply, &ReceiveMessageResponse { content: Some(content) });
        };
        push(Received::Status(match messages {
            [] => Status::new(Code::MessageNotFound, "no new message"),
            _ => Status::ok(),
        }));
        for popped in messages {
            let record = Record::decode(&popped.record).filter(|_| work < REPLY_BYTES);
            let Some(record) = record else { break };
            let mut message =
                outbound::message(&popped.record, &Record { topic: &self.topic.name, ..record });
            self.call.restore_names(&mut message);
            let system = message.system_properties.get_or_insert_default();
            system.receipt_handle = Some(self.scope.handle(popped.receipt));
            system.invisible_duration = Some(self.request.invisible.into());
            system.dead_letter_queue.take_if(|_| self.scope.topic != self.topic.id);
            let has_failed_to_inflate = system.body_encoding() == Encoding::Gzip;
            // Some clients drop the whole reply over such a body, so it travels alone.
            if has_failed_to_inflate && count > 0 {
                break;
            }
            work += if has_failed_to_inflate { limits::BODY_BYTES } else { message.body.len() };
            is_compressed = has_failed_to_inflate;
            count += 1;
            push(Received::Message(Box::new(message)));
        }
        push(Received::DeliveryTimestamp(Time::from_millis(self.call.broker().now().wall)));
        Encoded { reply, count, is_compressed }
    }
}

/// Whatever does not reach the socket is given back, and does not count as delivered.
pub(super) async fn serve(
    call: &Call,
    request: ReceiveMessageRequest,
    output: &mut Output,
) -> Answer<()> {
    let mut poll = PendingReceive::new(call, request, output.stream_id()).await?;
    let receipt = |message: PoppedMessage| message.receipt;
    let (mut messages, Encoded { reply, count, is_compressed }) = loop {
        let mut messages = poll.messages(output).await?;
        // A deposed leader must not say that there is nothing, nor give out what another consumer may
        // hold in order. Other messages would at worst come twice.
        if messages.is_empty() || messages.iter().any(|message| message.is_ordered) {
            call.broker().confirm_leadership().await?;
        }
        let bytes = messages.iter().map(|it| it.record.len()).sum();
        let room = call.connection.budget.check_room(ChargeKind::Reply, bytes);
        if !messages.is_empty() && (room.is_err() || poll.is_abandoned(output).await) {
            poll.give_back(messages.drain(..).map(receipt));
            room?;
        }
        let encoded = poll.encode(&messages);
        if !(encoded.is_compressed && poll.dead_letter_if_corrupt(&messages[0]).await) {
            break (messages, encoded);
        }
        poll.give_back(messages.drain(1..).map(receipt));
    };
    // The room is checked again, since decompression may have made the reply far larger.
    if count > 0
        && let Err(full) = call.connection.budget.check_room(ChargeKind::Reply, reply.len())
    {
        poll.give_back(messages.into_iter().map(receipt));
        return Err(full);
    }
    poll.give_back(messages.drain(count..).map(receipt));
    let receipts: Vec<_> = messages.into_iter().map(receipt).collect();
    if count > 0 {
        poll.note_reply(is_compressed);
    }
    let (written, is_written) = oneshot::channel();
    output.send(reply.into(), Some(written));
    output.end(GrpcCode::Ok, "");
    if !receipts.is_empty() && is_written.await.is_err() {
        poll.give_back(receipts);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn millis(asked: Option<u64>, deadline: Option<u64>) -> u128 {
        wait_time(asked.map(Duration::from_millis), deadline.map(Duration::from_millis)).as_millis()
    }

    #[test]
    fn a_poll_waits_as_asked_and_ends_ahead_of_its_deadline() {
        assert_eq!(millis(Some(20_000), Some(23_000)), 20_000);
        assert_eq!(millis(Some(40_000), Some(40_000)), 39_000);
        assert_eq!(millis(Some(5_000), Some(400)), 300);
        assert_eq!(millis(Some(0), None), 0);
    }

    #[test]
    fn a_poll_that_names_no_time_takes_it_from_its_deadline() {
        assert_eq!(millis(None, Some(8_000)), 5_000);
        assert_eq!(millis(None, Some(3_000)), 1_000);
        assert_eq!(millis(None, None), 20_000);
    }
}
