//! One thread's simple consumers: long polls on each topic, and an acknowledgement for each message.

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::{Result, ensure};
use ringmq::wire::grpc::{
    AckMessageEntry, AckMessageRequest, Broker, Code, FilterExpression, FilterType, Message,
    MessageQueue, Method, ReceiveMessageRequest, ReceiveMessageResponse, Received, Resource, Role,
    Subscription, SubscriptionEntry,
};

use super::channel::{Channel, Outcome, complaint};
use crate::audit::Delivery;
use crate::cluster::{self, Queue};
use crate::engine::consuming::{Consuming, REST_AFTER_ERROR};
use crate::engine::context::Books;
use crate::engine::link::Link;
use crate::engine::plan::{Plan, TAG, share};
use crate::engine::pop::{INVISIBLE_MILLIS, MOST_MESSAGES};
use crate::engine::refusal::describe_code;
use crate::measure::Nanos;
use crate::payload::Stamp;

/// The longest that Apache RocketMQ holds a poll.
const HOLD: Duration = Duration::from_secs(20);
/// The limit on each connection. No poll starts while acknowledgements are waiting to be sent.
const MOST_ACKS_IN_FLIGHT: usize = 1024;

enum Purpose {
    /// An index into the thread's topics.
    Poll(usize),
    Ack,
}

pub struct GrpcConsumers {
    links: Vec<Link>,
    clients: Vec<Client>,
    /// A request for each of the thread's topics.
    polls: Vec<ReceiveMessageRequest>,
    acks: Vec<AckMessageRequest>,
    timeout: Duration,
    last_progress: Nanos,
}

/// The consumer on one link.
struct Client {
    channel: Channel<Purpose>,
    work: Work,
}

/// One consumer's polls and acknowledgements. A poll is identified by its topic's index.
#[derive(Default)]
struct Work {
    all_polls: Vec<usize>,
    ready: VecDeque<usize>,
    resting: VecDeque<(Nanos, usize)>,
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
        let (mut links, mut clients) = (Vec::new(), Vec::new());
        for first in 0..count {
            let (link, channel) = Channel::connect(plan, role.clone())?;
            let polls = (first..topics.len() * settings.polls).step_by(count);
            let all_polls: Vec<_> = polls.map(|poll| poll / settings.polls).collect();
            let (polls, most) = (all_polls.len(), channel.most_calls());
            ensure!(
                polls < most,
                "a connection takes {most} calls at once, too few for {polls} polls and their \
                 acknowledgements; raise --consumers or lower --polls"
            );
            links.push(link);
            clients.push(Client { channel, work: Work::new(all_polls) });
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
            batch_size: settings.pull_batch.min(MOST_MESSAGES) as i32,
            invisible_duration: Some(Duration::from_millis(INVISIBLE_MILLIS).into()),
            long_polling_timeout: Some(HOLD.into()),
            ..ReceiveMessageRequest::default()
        };
        let polls = topics.iter().map(poll).collect();
        let ack = |topic| AckMessageRequest { group: group.clone(), topic, entries: Vec::new() };
        let acks = topics.into_iter().map(ack).collect();
        Ok(Self { links, clients, polls, acks, timeout: settings.timeout, last_progress: 0 })
    }
}

impl Consuming for GrpcConsumers {
    fn links(&self) -> &[Link] {
        &self.links
    }

    fn links_mut(&mut self) -> &mut [Link] {
        &mut self.links
    }

    /// A poll names a topic, and the one broker finds its queues.
    fn follow(&mut self, _: &[cluster::Broker], _: &[Queue]) {}

    fn ask(&mut self, _: &Books, now: Nanos) {
        for (link, client) in self.links.iter_mut().zip(&mut self.clients) {
            while link.has_room() && client.can_ask() {
                let (Client { channel, work }, out) = (&mut *client, &mut link.out);
                if let Some((topic, entry)) = work.unacked.pop_front() {
                    let ack = &mut self.acks[topic];
                    ack.entries.clear();
                    ack.entries.push(entry);
                    channel.call(out, Purpose::Ack, (Method::AckMessage, ack), self.timeout, now);
                    work.acks_in_flight += 1;
                } else if let Some(topic) = work.ready.pop_front() {
                    let poll = (Method::ReceiveMessage, &self.polls[topic]);
                    channel.call(out, Purpose::Poll(topic), poll, HOLD + self.timeout, now);
                }
            }
        }
    }

    fn next_wake(&self) -> Option<Nanos> {
        let mut clients = self.links.iter().zip(&self.clients);
        clients.any(|(link, client)| link.has_room() && client.can_ask()).then_some(0)
    }

    fn read(&mut self, link: usize, books: &mut Books, now: Nanos) {
        let Client { channel, work } = &mut self.clients[link];
        channel.read(&mut self.links[link], |purpose, outcome| {
            if work.finish(purpose, outcome, books, now) {
                self.last_progress = now;
            }
        });
    }

    fn note_failures(&mut self, books: &mut Books) {
        for (link, client) in self.links.iter_mut().zip(&mut self.clients) {
            if let Some(cause) = link.take_failure() {
                books.tally.error(&format!("a consumer's connection broke: {cause}"), 1);
                let Work { all_polls, unacked, .. } = std::mem::take(&mut client.work);
                client.work = Work { unacked, ..Work::new(all_polls) };
            }
        }
    }

    fn do_chores(&mut self, books: &mut Books, now: Nanos) {
        for (link, Client { channel, work }) in self.links.iter_mut().zip(&mut self.clients) {
            for purpose in channel.do_chores(link, now) {
                work.finish(purpose, Err("timed out".to_owned()), books, now);
            }
            channel.complaints.drain(..).for_each(|cause| books.tally.error(&cause, 1));
            while let Some(&(_, topic)) = work.resting.front().filter(|rest| rest.0 <= now) {
                work.resting.pop_front();
                work.ready.push_back(topic);
            }
        }
    }

    fn last_progress(&self) -> Nanos {
        self.last_progress
    }
}

impl Client {
    fn can_ask(&self) -> bool {
        let work = &self.work;
        let has_work = match work.unacked.is_empty() {
            true => !work.ready.is_empty(),
            false => work.acks_in_flight < MOST_ACKS_IN_FLIGHT,
        };
        has_work && self.channel.has_room()
    }
}

impl Work {
    fn new(all_polls: Vec<usize>) -> Self {
        Self { ready: all_polls.clone().into(), all_polls, ..Self::default() }
    }

    /// Returns whether the call delivered a new message.
    fn finish(&mut self, call: Purpose, outcome: Outcome, books: &mut Books, now: Nanos) -> bool {
        let mut has_progressed = false;
        let complaint = match call {
            Purpose::Ack => {
                self.acks_in_flight -= 1;
                complaint("acknowledgement", outcome)
            }
            Purpose::Poll(topic) => {
                let result = each_message(outcome, |message| {
                    has_progressed |= self.take(topic, message, books, now);
                });
                match result {
                    Ok(()) => self.ready.push_back(topic),
                    Err(_) => self.resting.push_back((now + REST_AFTER_ERROR, topic)),
                }
                result.err()
            }
        };
        complaint.inspect(|cause| books.tally.error(cause, 1));
        has_progressed
    }

    /// Audits a message, and queues its acknowledgement.
    fn take(&mut self, topic: usize, message: Message, books: &mut Books, now: Nanos) -> bool {
        let system = message.system_properties.unwrap_or_default();
        let by_id = || {
            (system.tag.as_deref()? == TAG).then_some(())?;
            Stamp::from_unique_key(&system.message_id)
        };
        let found = books.identify(&message.body, by_id).filter(|it| it.0.sender == books.sender);
        match system.receipt_handle {
            Some(receipt_handle) => {
                let message_id = system.message_id;
                let entry = AckMessageEntry { message_id, receipt_handle, lite_topic: None };
                self.unacked.push_back((topic, entry));
            }
            None => books.tally.error("a received message came with no handle", 1),
        }
        let Some((stamp, is_intact)) = found else {
            books.tally.findings.foreign += 1;
            return false;
        };
        // The broker does not say which queue it chose, so queues and offsets are not checked.
        let delivery = Delivery { stamp, queue: 0, offset: 0, is_intact };
        let timing = books.ledger.deliver(delivery);
        timing.inspect(|&timing| books.tally.delivery(timing, message.body.len(), now)).is_some()
    }
}

fn each_message(outcome: Outcome, mut take: impl FnMut(Message)) -> Result<(), String> {
    let failed = |cause| format!("receive failed: {cause}");
    let mut replies = outcome.map_err(failed)?;
    let mut verdict = Err(failed("the reply has no status".to_owned()));
    while let Some(ReceiveMessageResponse { content }) = replies.next().map_err(failed)? {
        match content {
            Some(Received::Message(message)) => take(*message),
            Some(Received::Status(status)) => {
                verdict = match status.code() {
                    Code::Ok | Code::MessageNotFound => Ok(()),
                    _ => Err(describe_code("receive", status.code, &status.message)),
                };
            }
            _ => {}
        }
    }
    verdict
}
