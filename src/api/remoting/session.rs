//! One connection's state: what it has in flight, and the replies that wait for its socket.
//!
//! A request holds credit until it is answered. A connection without room is not read, so TCP
//! slows the client; only a request that has waited too long is refused, and never a one-way one.

use super::caller::Caller;
use super::client_requests::ClientRequests;
use super::reply_buffer::ReplyBuffer;
use super::set::SetConnection;
use crate::api::addresses::{Addresses, canonical};
use crate::api::budget::{self, Budget, Pressure, RequestClass, STUCK_TICKS};
use crate::broker::access::SignIns;
use crate::broker::admin::client_request::{ClientRequest, ClientResponse};
use crate::broker::quotas::Seats;
use crate::broker::{Broker, ConnectionId};
use crate::config::join_host_port;
use crate::model::ShardId;
use crate::runtime::{Signal, Stream};
use crate::wire::frame::{FrameWriter, Head};
use crate::wire::header::Encoding;
use futures_channel::oneshot::Sender;
use std::cell::Cell;
use std::future::poll_fn;
use std::net::SocketAddr;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

const CREDIT_PER_CONNECTION: usize = 4 << 20;

/// Why a connection is rejected. It stays open only until its first request has been refused.
#[derive(Clone, Copy)]
pub(super) enum Rejection {
    TooMany,
    Cleartext,
}

pub(super) struct Session {
    pub id: ConnectionId,
    /// The shard of the core that serves it, which after a handover is not the one in its id.
    pub home: ShardId,
    pub peer: SocketAddr,
    pub store_host: SocketAddr,
    /// The broker's `host:port`, as routes give it to this client.
    pub broker_address: String,
    pub socket: Stream,
    /// The encoding of the client's latest request. Requests to the client use it too.
    pub encoding: Cell<Encoding>,
    pub opened: Duration,
    pub last_heard: Cell<Duration>,
    /// Set once it has joined a group or polled, since the shards must then be told when it closes.
    pub is_known_to_shards: Cell<bool>,
    /// Set once a broker has registered on it, which is in the routes only while it is open.
    pub has_registered: Cell<bool>,
    /// Raised when there may be room again, or reading is to stop.
    pub may_read: Signal,
    pub rejection: Cell<Option<Rejection>>,
    /// Set while the reader waits for something with a time limit, so that each tick wakes it.
    pub needs_ticks: Cell<bool>,
    pub client_requests: ClientRequests,
    pub sign_ins: SignIns,
    pub seats: Seats,
    /// The sends that a limit has refused since the connection last rested.
    pub refused_sends: Cell<u32>,
    pub broker: Broker,
    /// `None` on a lone broker.
    pub set: Option<Rc<SetConnection>>,
    budget: Rc<Budget>,
    credit: [Cell<usize>; 2],
    in_flight: [Cell<usize>; 2],
    polls: Cell<usize>,
    poll_bytes: Cell<usize>,
    is_reading: Cell<bool>,
    is_waiting_for_room: Cell<bool>,
    is_broken: Cell<bool>,
    reply_buffer: ReplyBuffer,
    may_write: Signal,
}

impl Session {
    pub fn new(
        id: ConnectionId,
        socket: Stream,
        [local, peer]: [SocketAddr; 2],
        addresses: &Addresses,
        budget: Rc<Budget>,
        set: Option<Rc<SetConnection>>,
        broker: &Broker,
    ) -> Self {
        let now = broker.now().uptime;
        let store_host = addresses.store_host(local);
        let host = addresses.host.clone().unwrap_or_else(|| store_host.ip().to_string());
        Self {
            id,
            home: broker.home(),
            peer: canonical(peer),
            store_host,
            broker_address: join_host_port(&host, addresses.port),
            socket,
            encoding: Cell::default(),
            opened: now,
            last_heard: Cell::new(now),
            is_known_to_shards: Cell::new(false),
            has_registered: Cell::new(false),
            may_read: Signal::default(),
            rejection: Cell::new(None),
            needs_ticks: Cell::new(false),
            reply_buffer: ReplyBuffer::new(budget.clone()),
            client_requests: ClientRequests::default(),
            sign_ins: SignIns::default(),
            seats: Seats::default(),
            refused_sends: Cell::new(0),
            broker: broker.clone(),
            set,
            budget,
            credit: Default::default(),
            in_flight: Default::default(),
            polls: Cell::new(0),
            poll_bytes: Cell::new(0),
            is_reading: Cell::new(true),
            is_waiting_for_room: Cell::new(false),
            is_broken: Cell::new(false),
            may_write: Signal::default(),
        }
    }

    /// Lets a connection that was rejected for the limit stay open, on the spare permit that it
    /// holds. There are only a few of those.
    pub fn admit_past_limit(&self) {
        self.rejection.update(|cause| cause.filter(|it| !matches!(it, Rejection::TooMany)));
    }

    pub fn is_reading(&self) -> bool {
        self.is_reading.get()
    }

    /// The connection closes once the requests that have been read are answered.
    pub fn stop_reading(&self) {
        self.is_reading.set(false);
        self.may_read.raise();
        self.may_write.raise();
        self.set.iter().for_each(|set| set.review());
    }

    /// Closes the connection at once, and drops its replies.
    pub fn abort(&self) {
        self.is_broken.set(true);
        self.reply_buffer.discard();
        self.socket.reset();
        self.stop_reading();
    }

    pub fn is_broken(&self) -> bool {
        self.is_broken.get()
    }

    /// Whether sends are in flight, and nothing that may take long.
    pub fn only_sends(&self) -> bool {
        let credit = |class: RequestClass| self.credit[class as usize].get();
        credit(RequestClass::Sends) > 0
            && credit(RequestClass::Others) == 0
            && self.polls.get() == 0
    }

    /// The number and the credit of the requests of this class that are in flight.
    pub fn in_flight(&self, class: RequestClass) -> (usize, usize) {
        (self.in_flight[class as usize].get(), self.credit[class as usize].get())
    }

    /// Whether its replica set has lost a leader that may have stored some of its sends.
    pub fn has_lost_sends(&self) -> bool {
        self.set.as_ref().is_some_and(|set| set.has_lost_sends())
    }

    /// For a request that ends without a reply.
    pub fn note_no_reply(&self, caller: Caller) {
        self.set.iter().for_each(|set| set.note_no_reply(self, caller));
    }

    /// For each frame that has been served, refused or skipped.
    pub fn count_frame(&self) {
        self.set.iter().for_each(|set| set.count_frame());
    }

    /// Whether it is too far behind with its replies to be read.
    pub fn is_backlogged(&self) -> bool {
        self.reply_buffer.is_backlogged()
    }

    pub fn has_room_for_messages(&self) -> bool {
        !self.is_backlogged() && self.budget.reply_pressure() < Pressure::OverHalf
    }

    pub fn has_room_for_large_reply(&self) -> bool {
        self.budget.reply_pressure() < Pressure::Full
    }

    pub fn has_credit(&self, class: RequestClass, bytes: usize) -> bool {
        let credit = self.credit[class as usize].get();
        credit < CREDIT_PER_CONNECTION && self.budget.has_credit(class, bytes, credit == 0)
    }

    /// Returns when there may be room, so the caller has to check again.
    pub async fn wait_for_room(&self, class: Option<RequestClass>) {
        let mut is_first_poll = true;
        self.is_waiting_for_room.set(true);
        poll_fn(|context| {
            if !std::mem::take(&mut is_first_poll) {
                let _ = self.may_read.poll(context);
                return Poll::Ready(());
            }
            if class.is_some_and(|class| self.credit[class as usize].get() == 0) {
                self.budget.wake_on_credit(context.waker());
            }
            self.may_read.poll(context)
        })
        .await;
        self.is_waiting_for_room.set(false);
    }

    pub fn take_credit(&self, class: RequestClass, bytes: usize) {
        self.in_flight[class as usize].update(|count| count + 1);
        self.credit[class as usize].update(|credit| credit + bytes);
        self.budget.take_credit(class, bytes);
    }

    pub fn return_credit(&self, class: RequestClass, bytes: usize) {
        if self.is_waiting_for_room.get() {
            self.may_read.raise();
        }
        self.credit[class as usize].update(|credit| credit - bytes);
        self.budget.return_credit(class, bytes);
        self.in_flight[class as usize].update(|count| count - 1);
        if !self.is_reading() {
            self.may_write.raise();
        }
    }

    /// Returns whether there was room.
    pub fn start_poll(&self, bytes: usize) -> bool {
        let has_room = self.budget.has_poll_room(self.poll_bytes.get(), bytes);
        if has_room {
            self.poll_bytes.update(|held| held + bytes);
            self.budget.note_polls(0, bytes);
            self.is_known_to_shards.set(true);
            self.polls.update(|polls| polls + 1);
            self.take_credit(RequestClass::Others, 0);
        }
        has_room
    }

    pub fn end_poll(&self, bytes: usize) {
        self.budget.note_polls(bytes, 0);
        self.poll_bytes.update(|held| held - bytes);
        self.polls.update(|polls| polls - 1);
        self.return_credit(RequestClass::Others, 0);
    }

    fn abort_for_not_reading(&self) {
        budget::note_reset(self.peer);
        self.abort();
    }

    /// Called on each tick while memory for replies is short, or any session of the core is
    /// waiting.
    pub fn on_tick(&self) {
        let is_stuck = self.budget.reply_pressure() > Pressure::Low
            && (self.reply_buffer.count_stuck_tick() > STUCK_TICKS
                || self.reply_buffer.must_be_reset());
        if is_stuck && !self.is_broken.get() {
            self.abort_for_not_reading();
        } else if self.needs_ticks.get() {
            self.may_read.raise();
        }
    }

    /// Queues the frames that `write` appends. All that is queued in one turn leaves in one write.
    pub fn queue(&self, write: impl FnOnce(&mut Vec<u8>)) {
        if self.reply_buffer.must_be_reset() {
            self.abort_for_not_reading();
        }
        if !self.is_broken.get() {
            self.reply_buffer.push(write);
            self.may_write.raise();
        }
    }

    /// Sends a request to the client. If there is no room for it, `answer_to` is dropped.
    pub fn ask(&self, request: &ClientRequest, answer_to: Sender<ClientResponse>) {
        if !self.is_backlogged()
            && let Some(opaque) = self.client_requests.add(answer_to)
        {
            self.queue(|out| {
                let head = Head::request(self.encoding.get(), request.code, opaque);
                let (frame, fields) = (FrameWriter::new(out, head), request.fields.iter());
                fields
                    .fold(frame, |frame, (name, value)| frame.field(name, value))
                    .finish(&request.body);
            });
        }
    }

    /// Returns when reading has stopped, and all is answered.
    pub async fn write_replies(&self) {
        let has_requests = || self.in_flight.iter().any(|count| count.get() > 0);
        while self.is_reading() || has_requests() || self.reply_buffer.backlog() > 0 {
            self.may_write.wait().await;
            let buffer = self.reply_buffer.take();
            let mut rest = &buffer[..];
            while !rest.is_empty() {
                match self.socket.write(rest).await {
                    Ok(written) if written > 0 => {
                        self.reply_buffer.note_written(rest.len(), rest.len() - written);
                        rest = &rest[written..];
                    }
                    _ => {
                        self.abort();
                        break;
                    }
                }
            }
            self.reply_buffer.finish(buffer);
            self.set.iter().for_each(|set| set.note_replies_written());
            if self.is_waiting_for_room.get() {
                self.may_read.raise();
            }
        }
    }
}
