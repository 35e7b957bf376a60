//! POP: the broker hands a group's messages to whoever asks, and hides each until it is
//! acknowledged or its time is up. Then it is delivered again from its place in the queue. A
//! message is held back while an earlier one must come first, or if another member wants it, and
//! the pop goes on to later ones.
//!
//! Every decision is a [`Change`]. The service applies it to the group's [`GroupState`] at once,
//! and the state applies it when its entry is committed. Changes are logged in order, so a crash
//! undoes only the last few, and none that an answer has depended on.

mod change;
mod dead_letter;
mod deliver;
mod filters;
mod group;
mod inspect;
mod leases;
mod links;
mod order;
mod pending;
mod plan;
mod queue;
mod serve;
mod service;
mod settle;
mod state;
mod sweep;
mod wait_queue;

pub(super) use change::group_that_popped;
pub(in crate::broker) use inspect::PoppedQueue;
pub(in crate::broker) use inspect::Unacknowledged;
pub(in crate::broker) use service::Pops;
pub(in crate::broker) use state::{CommittedPops, POPS};

pub use leases::CancelledPops;

use crate::broker::catalog::Topic;
use crate::broker::consume::filter::Filter;
use crate::broker::{Broker, BrokerError, BrokerResult, ConnectionId};
use crate::model::{QueueId, QueueOffset, TopicId, UnixMillis};
use crate::store::QueueKey;
use crate::wire::record::Record;
use bytes::Bytes;
use settle::Outcome;
use std::sync::Arc;
use std::time::Duration;

pub const MAX_MESSAGES: usize = 32;
pub const MAX_INVISIBLE: Duration = Duration::from_secs(24 * 3600);
pub const MAX_ACKS: usize = 16_384;
/// How far pops look ahead of the messages that must wait.
pub const HELD_BACK_PER_QUEUE: usize = 4096;
pub const MAX_HOLD: Duration = Duration::from_secs(60);
const ATTEMPT_ID_BYTES: usize = 255;

#[derive(Clone, Debug)]
pub struct PopRequest {
    pub connection: ConnectionId,
    pub group: Arc<str>,
    /// `None` for any of the topic's queues.
    pub queue: Option<QueueId>,
    pub max_messages: usize,
    pub invisible: Duration,
    pub hold: Duration,
    pub filter: Filter,
    /// In a queue that retention has cut, a group with no offset then skips what is older than it.
    pub starts_at_newest: bool,
    /// Makes the pop ordered. A repeat of a non-empty id gets the same batch again.
    pub attempt: Option<Arc<str>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PopOptions {
    /// Tells a connection's pops apart, so that one can be cancelled. Not zero.
    pub number: u64,
    /// The hold may last this much longer, so that many end in one wake.
    pub slack: Duration,
    /// The messages stay hidden beyond `invisible`, until the connection's leases are ended.
    pub is_leased: bool,
    /// The consumer runs an ordered reply serially, so a message that fails there holds up the
    /// rest. On a FIFO topic it gets one message group in each reply.
    pub is_serial: bool,
}

#[derive(Debug, Default)]
pub struct Popped {
    /// Those of one queue are together, and in order.
    pub messages: Vec<PoppedMessage>,
    pub popped_at: UnixMillis,
    pub visible_at: UnixMillis,
    /// How many more messages wait in the queues that these came from.
    pub backlog: u64,
}

#[derive(Debug)]
pub struct PoppedMessage {
    pub receipt: Receipt,
    /// How often the group has been given it before. The record's reconsume count includes this.
    pub redeliveries: u32,
    /// Later messages wait until this one is settled.
    pub is_ordered: bool,
    pub record: Bytes,
}

/// Names one delivery of a message. It stays valid when the invisibility is changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receipt {
    pub queue: QueueId,
    pub offset: QueueOffset,
    pub popped_at: UnixMillis,
}

/// A group on a topic.
type TopicGroup = (TopicId, Arc<str>);

fn queue_key(group: &TopicGroup, queue: QueueId) -> QueueKey {
    QueueKey { topic: group.0, queue }
}

fn check_invisible(invisible: Duration) -> BrokerResult<()> {
    if invisible > MAX_INVISIBLE {
        let (asked, limit) = (invisible.as_millis(), MAX_INVISIBLE.as_millis());
        return Err(BrokerError::BadParameter(format!(
            "a message can be invisible for at most {limit} ms, not {asked}"
        )));
    }
    Ok(())
}

impl PopRequest {
    fn check(&self, topic: &Topic) -> BrokerResult<()> {
        topic.check_readable()?;
        if let Some(queue) = self.queue {
            topic.queue_below(queue.0.into(), topic.config.read_queues)?;
        }
        if !(1..=MAX_MESSAGES).contains(&self.max_messages) {
            return Err(BrokerError::BadParameter(format!(
                "a pop takes 1 to {MAX_MESSAGES} messages, not {}",
                self.max_messages
            )));
        }
        if self.attempt.as_ref().is_some_and(|id| id.len() > ATTEMPT_ID_BYTES) {
            return Err(BrokerError::BadParameter(format!(
                "an attempt id has at most {ATTEMPT_ID_BYTES} bytes"
            )));
        }
        check_invisible(self.invisible)
    }
}

impl Popped {
    /// Of the records.
    pub fn sizes(&self) -> impl ExactSizeIterator<Item = usize> {
        self.messages.iter().map(|message| message.record.len())
    }
}

impl PoppedMessage {
    fn raise_reconsume_count(&mut self) {
        let redeliveries = self.redeliveries;
        self.change_reconsume_count(|stored| stored.saturating_add_unsigned(redeliveries));
    }

    pub fn change_reconsume_count(&mut self, change: impl FnOnce(i32) -> i32) {
        let Some(stored) = Record::decode(&self.record) else { return };
        let mut changed = Vec::with_capacity(self.record.len());
        Record { reconsume_count: change(stored.reconsume_count), ..stored }.encode(&mut changed);
        self.record = changed.into();
    }
}

impl Broker {
    /// Has no messages if the hold ends first. Ordered messages are returned once they are logged.
    pub async fn pop(&self, topic: &Topic, request: PopRequest) -> BrokerResult<Popped> {
        self.pop_with(PopOptions::default(), topic, request).await
    }

    pub async fn pop_with(
        &self,
        options: PopOptions,
        topic: &Topic,
        request: PopRequest,
    ) -> BrokerResult<Popped> {
        request.check(topic)?;
        self.group(&request.group).await?.check_may_consume()?;
        let topic = topic.id;
        let answer = self.ask(self.owner_of(topic), move |services, cx, reply| {
            services.progress.pop(cx, topic, request, options, reply)
        });
        let mut popped = answer.await?;
        let repeated = popped.messages.iter_mut().filter(|message| message.redeliveries > 0);
        repeated.for_each(PoppedMessage::raise_reconsume_count);
        Ok(popped)
    }

    /// Resolves, once the acks are stored, to an outcome for each receipt. Acknowledging twice is
    /// harmless. The request is sent at once, so that acks of several topics share a sync.
    pub fn ack(
        &self,
        topic: TopicId,
        group: Arc<str>,
        receipts: Vec<Receipt>,
    ) -> impl Future<Output = BrokerResult<Vec<BrokerResult<()>>>> + use<> {
        self.ask(self.owner_of(topic), move |services, cx, reply| {
            services.progress.ack(cx, &(topic, group), &receipts, Outcome::Handled, reply)
        })
    }

    /// Hides the message for `invisible` from now. Returns the new end, once that is stored.
    /// `counts` says whether the next delivery is another attempt.
    pub async fn change_invisibility(
        &self,
        topic: TopicId,
        group: Arc<str>,
        receipt: Receipt,
        invisible: Duration,
        counts: bool,
    ) -> BrokerResult<UnixMillis> {
        check_invisible(invisible)?;
        self.ask(self.owner_of(topic), move |services, cx, reply| {
            services.progress.change_invisibility(
                cx,
                &(topic, group),
                receipt,
                invisible,
                counts,
                reply,
            )
        })
        .await
    }
}
