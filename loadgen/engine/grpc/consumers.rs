//! One thread's simple consumers: long polls on each topic, and an acknowledgement for each message.

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::{Result, ensure};
use ringmq::wire::grpc::{
    AckMessageEntry, AckMessageRequest, Broker, Code, FilterExpression, FilterType, Message,
    MessageQueue, Method, ReceiveMessageRequest, ReceiveMessageResponse, Received, Resource, Role,
    Subscription, SubscriptionEntry,
};

use super::channel::{CallResult, GrpcChannel, failure_cause};
use crate::audit::Delivery;
use crate::cluster::{self, Queue};
use crate::engine::connection::Connection;
use crate::engine::consuming::{Consuming, ERROR_BACKOFF};
use crate::engine::context::WorkerContext;
use crate::engine::plan::{Plan, TAG, share};
use crate::engine::pop::{INVISIBLE_MILLIS, MAX_MESSAGES};
use crate::engine::refusal::describe_code;
use crate::measure::Nanos;
use crate::payload::Stamp;

/// The longest that Apache RocketMQ holds a poll.
const HOLD: Duration = Duration::from_secs(20);
/// The limit on each connection. No poll starts while acknowledgements are waiting to be sent.
const MAX_ACKS_IN_FLIGHT: usize = 1024;

enum Purpose {
    /// An index into the thread's topics.
    Poll(usize),
    Ack,
}

pub struct GrpcConsumers {
    connections: Vec<Connection>,
    clients: Vec<Client>,
    /// A request for each of the thread's topics.
    polls: Vec<ReceiveMessageRequest>,
    acks: Vec<AckMessageRequest>,
    timeout: Duration,
    last_progress: Nanos,
}

/// The consumer on one connection.
struct Client {
    channel: GrpcChannel<Purpose>,
    state: PollState,
}

/// One consumer's polls and acknowledgements. A poll is identified by its topic's index.
#[derive(Default)]
struct PollState {
    all_polls: Vec<usize>,
    ready: VecDeque<usize>,
    backoffs: VecDeque<(Nanos, usize)>,
    unacked: VecDeque<(usize, AckMessageEntry)>,
    acks_in_flight: usize,
}

impl GrpcConsumers {
    pub fn connect(plan: &Plan<'_>, thread: usize, queues: &[Queue]) -> Result<Self> {
        let (settings, group) = (plan.settings, Some(Resource::named(plan.consumer_group)));
        let topics = queues.iter().filter(|queue| queue.id == 0);
        let topics: Vec<_> =
            topics.map(|it| Some(Resource::named(&plan.topics[it.topic]))).collect();
        let filter =
            Some(FilterExpression { kind: FilterType::Tag.into(), expression: "*".into() });
        let subscribe = |topic: &Option<_>| SubscriptionEntry {
            topic: topic.clone(),
            expression: filter.clone(),
        };
        let role = Role::Subscription(Subscription {
            group: group.clone(),
            subscriptions: topics.iter().map(subscribe).collect(),
            long_polling_timeout: Some(HOLD.into()),
            ..Subscription::default()
        });

        let count = share(settings.consumers as u64, thread, settings.threads) as usize;
        let (mut connections, mut clients) = (Vec::new(), Vec::new());
        for first in 0..count {
            let (connection, channel) = GrpcChannel::connect(plan, role.clone())?;
            let polls = (first..topics.len() * settings.polls).step_by(count);
            let all_polls: Vec<_> = polls.map(|poll| poll / settings.polls).collect();
            let (polls, most) = (all_polls.len(), channel.max_calls());
            ensure!(
                polls < most,
                "a connection takes {most} calls at once, too few for {polls} polls and their \
                 acknowledgements; raise --consumers or lower --polls"
            );
            connections.push(connection);
            clients.push(Client { channel, state: PollState::new(all_polls) });
        }

        let broker =
            Some(Broker { name: plan.layout.brokers[0].name.clone(), ..Broker::default() });
        let poll = |topic: &Option<Resource>| ReceiveMessageRequest {
            group: group.clone(),
            message_queue: Some(MessageQueue {
                topic: topic.clone(),
                broker: broker.clone(),
                ..MessageQueue::default()
            }),
            filter_expression: filter.clone(),
            batch_size: settings.pull_batch.min(MAX_MESSAGES) as i32,
            invisible_duration: Some(Duration::from_millis(INVISIBLE_MILLIS).into()),
            long_polling_timeout: Some(HOLD.into()),
            ..ReceiveMessageRequest::default()
        };
        let polls = topics.iter().map(poll).collect();
        let ack = |topic| AckMessageRequest { group: group.clone(), topic, entries: Vec::new() };
        let acks = topics.into_iter().map(ack).collect();
        Ok(Self { connections, clients, polls, acks, timeout: settings.timeout, last_progress: 0 })
    }
}

impl Consuming for GrpcConsumers {
    fn connections(&self) -> &[Connection] {
        &self.connections
    }

    fn connections_mut(&mut self) -> &mut [Connection] {
        &mut self.connections
    }

    /// A poll names a topic, and the one broker finds its queues.
    fn follow(&mut self, _: &[cluster::Broker], _: &[Queue]) {}

    fn write_requests(&mut self, _: &WorkerContext, now: Nanos) {
        for (connection, client) in self.connections.iter_mut().zip(&mut self.clients) {
            while connection.has_room() && client.can_write_request() {
                let (Client { channel, state }, out) = (&mut *client, &mut connection.out);
                if let Some((topic, entry)) = state.unacked.pop_front() {
                    let ack = &mut self.acks[topic];
                    ack.entries.clear();
                    ack.entries.push(entry);
                    channel.call(out, Purpose::Ack, (Method::AckMessage, ack), self.timeout, now);
                    state.acks_in_flight += 1;
                } else if let Some(topic) = state.ready.pop_front() {
                    let poll = (Method::ReceiveMessage, &self.polls[topic]);
                    channel.call(out, Purpose::Poll(topic), poll, HOLD + self.timeout, now);
                }
            }
        }
    }

    fn next_wake(&self) -> Option<Nanos> {
        let mut clients = self.connections.iter().zip(&self.clients);
        clients
            .any(|(connection, client)| connection.has_room() && client.can_write_request())
            .then_some(0)
    }

    fn read(&mut self, connection: usize, context: &mut WorkerContext, now: Nanos) {
        let Client { channel, state } = &mut self.clients[connection];
        channel.read(&mut self.connections[connection], |purpose, call_result| {
            if state.finish(purpose, call_result, context, now) {
                self.last_progress = now;
            }
        });
    }

    fn note_failures(&mut self, context: &mut WorkerContext) {
        for (connection, client) in self.connections.iter_mut().zip(&mut self.clients) {
            if let Some(cause) = connection.take_failure() {
                context.stats.error(&format!("a consumer's connection broke: {cause}"), 1);
                let PollState { all_polls, unacked, .. } = std::mem::take(&mut client.state);
                client.state = PollState { unacked, ..PollState::new(all_polls) };
            }
        }
    }

    fn housekeeping(&mut self, context: &mut WorkerContext, now: Nanos) {
        for (connection, Client { channel, state }) in
            self.connections.iter_mut().zip(&mut self.clients)
        {
            for purpose in channel.housekeeping(connection, now) {
                state.finish(purpose, Err("timed out".to_owned()), context, now);
            }
            channel.errors.drain(..).for_each(|cause| context.stats.error(&cause, 1));
            while let Some(&(_, topic)) = state.backoffs.front().filter(|backoff| backoff.0 <= now)
            {
                state.backoffs.pop_front();
                state.ready.push_back(topic);
            }
        }
    }

    fn last_progress(&self) -> Nanos {
        self.last_progress
    }
}

impl Client {
    fn can_write_request(&self) -> bool {
        let state = &self.state;
        let has_work = match state.unacked.is_empty() {
            true => !state.ready.is_empty(),
            false => state.acks_in_flight < MAX_ACKS_IN_FLIGHT,
        };
        has_work && self.channel.has_room()
    }
}

impl PollState {
    fn new(all_polls: Vec<usize>) -> Self {
        Self { ready: all_polls.clone().into(), all_polls, ..Self::default() }
    }

    /// Returns whether the call delivered a new message.
    fn finish(
        &mut self,
        call: Purpose,
        call_result: CallResult,
        context: &mut WorkerContext,
        now: Nanos,
    ) -> bool {
        let mut has_progressed = false;
        let failure_cause = match call {
            Purpose::Ack => {
                self.acks_in_flight -= 1;
                failure_cause("acknowledgement", call_result)
            }
            Purpose::Poll(topic) => {
                let result = each_message(call_result, |message| {
                    has_progressed |= self.take(topic, message, context, now);
                });
                match result {
                    Ok(()) => self.ready.push_back(topic),
                    Err(_) => self.backoffs.push_back((now + ERROR_BACKOFF, topic)),
                }
                result.err()
            }
        };
        failure_cause.inspect(|cause| context.stats.error(cause, 1));
        has_progressed
    }

    /// Audits a message, and queues its acknowledgement.
    fn take(
        &mut self,
        topic: usize,
        message: Message,
        context: &mut WorkerContext,
        now: Nanos,
    ) -> bool {
        let system = message.system_properties.unwrap_or_default();
        let by_id = || {
            (system.tag.as_deref()? == TAG).then_some(())?;
            Stamp::from_unique_key(&system.message_id)
        };
        let found =
            context.identify(&message.body, by_id).filter(|it| it.0.sender == context.sender);
        match system.receipt_handle {
            Some(receipt_handle) => {
                let message_id = system.message_id;
                let entry = AckMessageEntry { message_id, receipt_handle, lite_topic: None };
                self.unacked.push_back((topic, entry));
            }
            None => context.stats.error("a received message came with no handle", 1),
        }
        let Some((stamp, is_intact)) = found else {
            context.stats.findings.foreign += 1;
            return false;
        };
        // The broker does not say which queue it chose, so queues and offsets are not checked.
        let delivery = Delivery { stamp, queue: 0, offset: 0, is_intact };
        let timing = context.audit.deliver(delivery);
        timing.inspect(|&timing| context.stats.delivery(timing, message.body.len(), now)).is_some()
    }
}

fn each_message(call_result: CallResult, mut take: impl FnMut(Message)) -> Result<(), String> {
    let failed = |cause| format!("receive failed: {cause}");
    let mut replies = call_result.map_err(failed)?;
    let mut result = Err(failed("the reply has no status".to_owned()));
    while let Some(ReceiveMessageResponse { content }) = replies.next().map_err(failed)? {
        match content {
            Some(Received::Message(message)) => take(*message),
            Some(Received::Status(status)) => {
                result = match status.code() {
                    Code::Ok | Code::MessageNotFound => Ok(()),
                    _ => Err(describe_code("receive", status.code, &status.message)),
                };
            }
            _ => {}
        }
    }
    result
}
