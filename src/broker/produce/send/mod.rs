//! Sends. They are checked and encoded on the connection's own core, and go straight to the
//! commit core; a plain send allocates nothing.

mod batches;
mod forward;
mod logic;
mod properties;
mod queues;
mod timed;
mod types;

pub use forward::OwnedSend;
pub(in crate::broker) use properties::SendOptions;

use crate::broker::catalog::Topic;
use crate::broker::shard::Completion;
use crate::broker::{Broker, BrokerError, BrokerResult, BrokerSettings, ConnectionId, Shard};
use crate::model::{
    LogPosition, LogicOffset, QueueId, ShardId, TopicId, UnixMillis, limits, names,
};
use crate::store::{AppendBuffer, EntryKind, Envelope, Origin};
use crate::wire::batch;
use crate::wire::record::{Record, Stamp, sys_flag};
use properties::PropertyWriter;
use smallvec::SmallVec;
use std::net::SocketAddr;
use std::sync::Arc;

/// The other bits describe the stored record, and are the broker's to set.
const CLIENT_FLAGS: i32 = sys_flag::COMPRESSED | sys_flag::MULTI_TAG | sys_flag::CODEC_MASK;

#[derive(Clone, Copy, Debug)]
pub struct SendRequest<'a> {
    pub topic: &'a str,
    /// Below zero, the broker picks one.
    pub queue: i64,
    pub user_flag: i32,
    /// `PREPARED` tells a new transaction from a committed message that is sent on.
    pub sys_flag: i32,
    pub born_time: UnixMillis,
    pub born_host: SocketAddr,
    pub store_host: SocketAddr,
    pub reconsume_count: i32,
    pub properties: &'a str,
    pub body: &'a [u8],
    /// The body holds the messages, in the form of `wire::batch`.
    pub is_batch: bool,
}

/// Comes back with a send's outcome. The broker reads neither `request` nor `credit`.
#[derive(Clone, Copy, Debug)]
pub struct Ticket {
    pub connection: ConnectionId,
    pub request: u64,
    pub credit: u32,
    /// Nobody would hear of a refusal. So it is not refused for a stalled log, which it has waited for.
    pub is_one_way: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Sent {
    pub queue: QueueId,
    /// Of the first message.
    pub stamp: Stamp,
    /// In a static topic, `queue` is a logic queue, and this is added to the stamp's offset.
    pub link_start: LogicOffset,
    /// Of a single message.
    pub unique_key: SmallVec<[u8; 64]>,
    /// For a batch: how far each later message lies from the first.
    pub later: Vec<u32>,
    /// For a message that waits: its topic and its due time.
    pub timer: Option<(TopicId, UnixMillis)>,
}

impl Sent {
    pub fn positions(&self) -> impl Iterator<Item = LogPosition> {
        let distances = std::iter::once(&0).chain(&self.later);
        distances.map(|&distance| self.stamp.position.plus(distance as usize))
    }
}

pub(in crate::broker) struct SendValidator {
    properties: PropertyWriter,
    queues_picked: u32,
    pub(in crate::broker) is_in_cluster: bool,
}

impl SendValidator {
    pub(in crate::broker) fn new(settings: &BrokerSettings, shard: ShardId, key_seed: u64) -> Self {
        Self {
            properties: PropertyWriter::new(settings, shard, key_seed),
            queues_picked: 0,
            is_in_cluster: settings.is_in_cluster,
        }
    }

    /// Checks a send, and gives its record with the properties as they came.
    pub(in crate::broker) fn record_of<'a>(
        &mut self,
        topic: &'a Topic,
        request: &SendRequest<'a>,
    ) -> BrokerResult<Record<'a>> {
        check_body(request.body)?;
        self.properties.check(request.properties)?;
        Ok(Record {
            queue: self.queue_for(topic, request.queue)?,
            user_flag: request.user_flag,
            stamp: Stamp::default(),
            sys_flag: request.sys_flag & CLIENT_FLAGS,
            born_time: request.born_time,
            born_host: request.born_host,
            store_host: request.store_host,
            reconsume_count: request.reconsume_count,
            half_position: LogPosition(0),
            body: request.body,
            topic: &topic.name,
            properties: request.properties,
        })
    }
}

fn check_body(body: &[u8]) -> BrokerResult<()> {
    match (body.len(), limits::BODY_BYTES) {
        (0, _) => Err(BrokerError::BadMessage("the body is empty".into())),
        (bytes, limit) if bytes > limit => Err(BrokerError::BadMessage(format!(
            "the body takes {bytes} bytes; the limit is {limit}"
        ))),
        _ => Ok(()),
    }
}

impl Shard {
    /// `plain_only` names the kind of send, if it is one that a static topic does not take.
    pub(in crate::broker) fn send(
        &mut self,
        request: &SendRequest<'_>,
        ticket: Ticket,
        plain_only: Option<&str>,
    ) -> BrokerResult<()> {
        let topic = self.catalog.topic(request.topic).map_err(|error| {
            match names::is_reserved_topic(request.topic) {
                true => BrokerError::NoPermission(format!("topic {:?} is reserved", request.topic)),
                false => error,
            }
        })?;
        // Header fields reach the broker as text, but a batch holds its properties as bytes.
        if request.is_batch
            && let Some(body) = &batch::with_valid_text(request.body)
        {
            return self.send(&SendRequest { body, ..*request }, ticket, plain_only);
        }
        if topic.mapping.is_some() {
            plain_only.map(|what| topic.check_plain(what)).transpose()?;
            return self.send_to_logic_queue(&topic, request, ticket);
        }
        // Its route may be older than the removal of its queue, and nobody would hear of a refusal.
        let removed = u32::try_from(request.queue).ok().filter(|&id| id >= topic.config.queues());
        let moved = removed.filter(|_| ticket.is_one_way).map(|id| SendRequest {
            queue: topic.readable_queue(QueueId(id)).0.into(),
            ..*request
        });
        let request = moved.as_ref().unwrap_or(request);
        if topic.config.dedup_window().is_some() {
            self.forward_send(OwnedSend::new(topic, request, ticket), Self::send_once);
            return Ok(());
        }
        self.store_send(&topic, request, ticket)
    }

    /// Runs on the connection's shard, or on the topic's if the send was forwarded.
    pub(in crate::broker) fn store_send(
        &mut self,
        topic: &Arc<Topic>,
        request: &SendRequest<'_>,
        ticket: Ticket,
    ) -> BrokerResult<()> {
        self.check_takes_send(&topic.name)?;
        if request.is_batch {
            let whole = self.intake.record_of(topic, request)?;
            return self.send_batch(topic, &whole, ticket);
        }
        let asked = SendOptions::of(request.properties);
        if let Some(properties) = &asked.without_spent(request.properties, request.sys_flag) {
            return self.store_send(topic, &SendRequest { properties, ..*request }, ticket);
        }
        let record = self.intake.record_of(topic, request)?;
        asked.check_is_served(&topic.name)?;
        self.check_type(topic, request.properties, &asked)?;
        // A consumer's retry of a committed message still bears the mark.
        if asked.is_transactional && !(asked.has_delay && request.reconsume_count > 0) {
            return self.send_half(OwnedSend::new(topic.clone(), request, ticket));
        }
        // Timed messages wait outside their queue.
        if asked.has_delay
            && let Some(due) = self.due_time(request.properties)?
        {
            return self.send_timer(topic.id, &record, due, ticket);
        }
        let sent = self.put_sent(Envelope::new(EntryKind::MESSAGE, topic.id), &record, &asked);
        self.completions.push_back(Completion::Send(ticket, sent));
        Ok(())
    }

    /// Appends a producer's record with its properties in their stored form. The caller adds the
    /// completion.
    pub(in crate::broker) fn put_sent(
        &mut self,
        envelope: Envelope,
        record: &Record<'_>,
        asked: &SendOptions<'_>,
    ) -> Sent {
        let (properties, indexed) = self.intake.properties.write(record.properties, asked);
        let record = Record { properties, ..*record };
        self.appends.begin(Origin::Producer, None, AppendBuffer::entry_bytes(record.encoded_len()));
        self.appends.put_record(envelope, &record, &indexed);
        let unique_key = SmallVec::from_slice(indexed.unique_key.unwrap_or_default().as_bytes());
        Sent { queue: record.queue, unique_key, ..Sent::default() }
    }
}

impl Broker {
    /// After `Ok`, the outcome comes as an `Output::Sent` with this ticket. After an error,
    /// nothing is stored.
    pub fn send(&self, request: &SendRequest<'_>, ticket: Ticket) -> BrokerResult<()> {
        self.check_log_moves(&ticket)?;
        self.with_home(|shard| shard.send(request, ticket, None))
    }

    /// `send`, for a client whose routes have no logic queues. `what` names its protocol.
    pub fn send_plain(
        &self,
        request: &SendRequest<'_>,
        ticket: Ticket,
        what: &str,
    ) -> BrokerResult<()> {
        self.check_log_moves(&ticket)?;
        self.with_home(|shard| shard.send(request, ticket, Some(what)))
    }
}
