//! One connection's state: what it has in flight, and the replies that wait for its socket.
//!
//! A request holds credit until it is answered. A connection without room is not read, so TCP
//! slows the client and nothing is refused or lost.

use super::Addresses;
use crate::broker::ConnectionId;
use crate::runtime::{Signal, Socket};
use crate::wire::header::Encoding;
use std::cell::{Cell, RefCell};
use std::io;
use std::net::{SocketAddr, TcpStream};
use std::rc::Rc;
use std::time::Duration;

const CREDIT_PER_CONNECTION: usize = 4 << 20;
const CREDIT_PER_CORE: usize = 16 << 20;
/// Long polls have a budget of their own: a connection full of them must still be read.
const POLL_BYTES_PER_CORE: usize = 256 << 20;
/// Above this many unsent bytes a connection is not read, and its pulls return no messages.
const BACKLOG_BYTES: usize = 4 << 20;
const BACKLOG_BYTES_TO_CLOSE: usize = 64 << 20;
const SPARE_BUFFERS: usize = 8;

/// What one core's connections share.
#[derive(Default)]
pub(super) struct Budget {
    credit: Cell<usize>,
    poll_bytes: Cell<usize>,
    spare_buffers: RefCell<Vec<Vec<u8>>>,
}

pub(super) struct Session {
    pub id: ConnectionId,
    pub peer: SocketAddr,
    pub store_host: SocketAddr,
    /// `host:port`, for routes.
    pub broker_address: String,
    pub socket: Socket,
    /// Of the client's latest request; what we ask of it is sent the same way.
    pub encoding: Cell<Encoding>,
    pub last_heard: Cell<Duration>,
    /// It has joined a group or polled, so the shards must hear of its end.
    pub is_known_to_shards: Cell<bool>,
    /// Raised when there may be room again, or reading is to stop.
    pub may_read: Signal,
    budget: Rc<Budget>,
    credit: Cell<usize>,
    in_flight: Cell<usize>,
    is_reading: Cell<bool>,
    is_waiting_for_room: Cell<bool>,
    is_broken: Cell<bool>,
    unsent: RefCell<Vec<u8>>,
    being_sent: Cell<usize>,
    may_write: Signal,
}

/// Some clients cannot decode an IPv6 host, so `::ffff:a.b.c.d` becomes `a.b.c.d`.
fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

impl Session {
    pub fn new(
        id: ConnectionId,
        stream: TcpStream,
        addresses: &Addresses,
        budget: Rc<Budget>,
        now: Duration,
    ) -> io::Result<Self> {
        let ip = addresses.ip.unwrap_or(canonical(stream.local_addr()?).ip());
        let host = addresses.host.clone().unwrap_or_else(|| ip.to_string());
        let host = if host.contains(':') { format!("[{host}]") } else { host };
        Ok(Self {
            id,
            peer: canonical(stream.peer_addr()?),
            store_host: SocketAddr::new(ip, addresses.port),
            broker_address: format!("{host}:{}", addresses.port),
            socket: Socket::adopt(stream),
            encoding: Cell::default(),
            last_heard: Cell::new(now),
            is_known_to_shards: Cell::new(false),
            may_read: Signal::default(),
            budget,
            credit: Cell::new(0),
            in_flight: Cell::new(0),
            is_reading: Cell::new(true),
            is_waiting_for_room: Cell::new(false),
            is_broken: Cell::new(false),
            unsent: RefCell::default(),
            being_sent: Cell::new(0),
            may_write: Signal::default(),
        })
    }

    pub fn is_reading(&self) -> bool {
        self.is_reading.get()
    }

    /// The connection closes once the requests in hand are answered.
    pub fn stop_reading(&self) {
        self.is_reading.set(false);
        self.may_read.raise();
        self.may_write.raise();
    }

    /// Closes now; replies are dropped.
    pub fn abort(&self) {
        self.is_broken.set(true);
        self.unsent.take();
        self.socket.shut_down();
        self.stop_reading();
    }

    fn backlog(&self) -> usize {
        self.unsent.borrow().len() + self.being_sent.get()
    }

    pub fn is_backlogged(&self) -> bool {
        self.backlog() > BACKLOG_BYTES
    }

    /// A connection with nothing in flight may always take one request, so that a few busy ones
    /// cannot shut out the rest.
    fn is_short_of_core_credit(&self) -> bool {
        self.credit.get() > 0 && self.budget.credit.get() >= CREDIT_PER_CORE
    }

    pub fn has_room(&self) -> bool {
        self.credit.get() < CREDIT_PER_CONNECTION
            && !self.is_short_of_core_credit()
            && !self.is_backlogged()
    }

    pub async fn wait_for_room(&self) {
        while self.is_reading() && !self.has_room() {
            self.is_waiting_for_room.set(true);
            self.may_read.wait().await;
        }
        self.is_waiting_for_room.set(false);
    }

    pub fn take_credit(&self, bytes: usize) {
        self.in_flight.update(|count| count + 1);
        self.credit.update(|credit| credit + bytes);
        self.budget.credit.update(|credit| credit + bytes);
    }

    pub fn return_credit(&self, bytes: usize) {
        if self.is_waiting_for_room.get() {
            self.may_read.raise();
        }
        self.credit.update(|credit| credit - bytes);
        self.budget.credit.update(|credit| credit - bytes);
        self.in_flight.update(|count| count - 1);
        if !self.is_reading() {
            self.may_write.raise();
        }
    }

    /// Returns whether there was room.
    pub fn start_poll(&self, bytes: usize) -> bool {
        let has_room = self.budget.poll_bytes.get() + bytes <= POLL_BYTES_PER_CORE;
        if has_room {
            self.budget.poll_bytes.update(|held| held + bytes);
            self.is_known_to_shards.set(true);
            self.take_credit(0);
        }
        has_room
    }

    pub fn end_poll(&self, bytes: usize) {
        self.budget.poll_bytes.update(|held| held - bytes);
        self.return_credit(0);
    }

    /// Queues the frames that `write` appends. All that is queued in one turn leaves in one write.
    pub fn queue(&self, write: impl FnOnce(&mut Vec<u8>)) {
        if self.backlog() > BACKLOG_BYTES_TO_CLOSE {
            tracing::warn!(peer = %self.peer, "closing a connection that does not read its replies");
            self.abort();
        }
        if !self.is_broken.get() {
            let mut unsent = self.unsent.borrow_mut();
            if unsent.capacity() == 0 {
                *unsent = self.budget.spare_buffers.borrow_mut().pop().unwrap_or_default();
            }
            write(&mut unsent);
            self.may_write.raise();
        }
    }

    /// Returns when the connection is finished with.
    pub async fn write_replies(&self) {
        while self.is_reading() || self.in_flight.get() > 0 || self.backlog() > 0 {
            self.may_write.wait().await;
            let mut buffer = self.unsent.take();
            let mut rest = &buffer[..];
            while !rest.is_empty() {
                self.being_sent.set(rest.len());
                match self.socket.write(rest).await {
                    Ok(written) if written > 0 => rest = &rest[written..],
                    _ => {
                        self.abort();
                        break;
                    }
                }
            }
            self.being_sent.set(0);
            if self.is_waiting_for_room.get() {
                self.may_read.raise();
            }
            buffer.clear();
            let mut spares = self.budget.spare_buffers.borrow_mut();
            if spares.len() < SPARE_BUFFERS && (1..=BACKLOG_BYTES).contains(&buffer.capacity()) {
                spares.push(buffer);
            }
        }
        self.socket.shut_down();
    }
}
