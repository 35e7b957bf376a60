//! Sends. They are checked and encoded on the connection's own core, and go straight to the
//! commit core; a plain send allocates nothing.

mod batches;
mod forward;
mod properties;
mod queues;
mod service;
mod static_topic;
mod types;

pub(in crate::broker) use forward::OwnedSend;
pub(in crate::broker) use properties::SendOptions;
pub use queues::QueueChoice;
pub(in crate::broker) use service::{Sends, store_forwarded};
pub use types::Protocol;

use crate::broker::catalog::Topic;
use crate::broker::{Broker, BrokerError, BrokerResult, ConnectionId, Context, Services};
use crate::model::{LogPosition, LogicOffset, QueueId, TopicId, UnixMillis, UserId};
use crate::wire::record::Stamp;
use smallvec::SmallVec;
use std::net::SocketAddr;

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
    pub user: UserId,
    /// An earlier message of its request is within the quotas. So no rate refuses this one, or the
    /// client would send them all again.
    pub follows_admitted: bool,
    /// Set by the broker: the sender is over a quota, so the adapter holds the answer for this long.
    pub delay_millis: u16,
}

impl Ticket {
    pub fn new(connection: ConnectionId, request: u64) -> Self {
        let (credit, is_one_way, user, follows_admitted, delay_millis) = Default::default();
        Self { connection, request, credit, is_one_way, user, follows_admitted, delay_millis }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Sent {
    pub topic: TopicId,
    pub queue: QueueId,
    /// Of the first message.
    pub stamp: Stamp,
    /// In a static topic, `queue` is a logic queue, and this is added to the stamp's offset.
    pub link_start: LogicOffset,
    /// Of a single message.
    pub unique_key: SmallVec<[u8; 64]>,
    /// For a batch: how far each later message lies from the first.
    pub later: Vec<u32>,
    /// Of a timed message.
    pub due: Option<UnixMillis>,
}

impl Sent {
    pub fn positions(&self) -> impl Iterator<Item = LogPosition> {
        let distances = std::iter::once(&0).chain(&self.later);
        distances.map(|&distance| self.stamp.position.plus(distance as usize))
    }
}

#[inline]
fn check_log_takes_sends(cx: &Context<'_>, has_stalled: bool) -> BrokerResult<()> {
    // On btrfs a write can wait for room, and no send should queue behind it.
    cx.check_log_has_room()?;
    if has_stalled {
        return Err(BrokerError::busy(match cx.is_member() {
            true => "no majority of its replica set has stored a write for a second",
            false => "its disk has finished no write for a second",
        }));
    }
    Ok(())
}

impl Broker {
    /// After `Ok`, the outcome comes as a `ClientOutput::Sent` with this ticket. After an error,
    /// nothing is stored.
    pub fn send(&self, request: &SendRequest<'_>, ticket: Ticket) -> BrokerResult<()> {
        self.send_as(request, ticket, None)
    }

    /// `send`, for a kind of send that a static topic does not take. `what` names that kind.
    pub fn send_plain(
        &self,
        request: &SendRequest<'_>,
        ticket: Ticket,
        what: &str,
    ) -> BrokerResult<()> {
        self.send_as(request, ticket, Some(what))
    }

    #[inline]
    fn send_as(
        &self,
        request: &SendRequest<'_>,
        ticket: Ticket,
        plain_only: Option<&str>,
    ) -> BrokerResult<()> {
        let has_stalled = !ticket.is_one_way && self.has_log_stalled();
        self.with_home(|Services { sends, timers, .. }, cx| {
            let started = check_log_takes_sends(cx, has_stalled)
                .and_then(|()| sends.send(cx, timers, request, ticket, plain_only));
            started.inspect_err(|error| {
                let topic = cx.catalog.find_topic(request.topic).map(|topic| topic.id);
                cx.note_refusal(error, topic, ticket.user);
            })
        })?
    }

    /// Chooses queues for the messages of one request.
    pub fn choose_queues(&self, topic: &Topic) -> BrokerResult<QueueChoice> {
        self.with_home(|services, _| services.sends.choose_queues(topic))?
    }
}
