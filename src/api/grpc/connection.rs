//! The state of one HTTP/2 connection, which its calls share.

use super::Grpc;
use super::budget::ConnectionBudget;
use super::client::Client;
use crate::api::addresses::canonical;
use crate::broker::ConnectionId;
use crate::broker::access::SignIns;
use crate::broker::quotas::Seats;
use crate::runtime::Signal;
use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

/// Where a connection's calls are answered. On a lone broker it is always `Local`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Path {
    Undecided,
    Local,
    /// Its bytes go to the leader.
    Relayed,
}

/// Counts a call that a hand-over has to wait for.
pub(super) struct OpenCall(Rc<Connection>);

impl Drop for OpenCall {
    fn drop(&mut self) {
        self.0.open_calls.update(|count| count - 1);
    }
}

/// Nothing is sent: dropping the sender wakes all the calls that wait.
type Drain = (Cell<Option<flume::Sender<()>>>, flume::Receiver<()>);

pub(super) struct Connection {
    pub id: ConnectionId,
    pub peer: SocketAddr,
    /// The address that the client dialled.
    pub local: SocketAddr,
    pub store_host: SocketAddr,
    pub budget: Rc<ConnectionBudget>,
    /// The clients, by user and client id. Some gRPC libraries put all the clients of a process on
    /// one connection.
    pub clients: RefCell<HashMap<String, Rc<Client>>>,
    pub sign_ins: SignIns,
    pub seats: Seats,
    pub last_heard: Cell<Duration>,
    /// The streams that were cancelled since the last tick.
    pub cancelled: RefCell<Vec<u32>>,
    /// Raised when the connection is to close, the broker to stop, or its replica set has changed.
    pub wake_driver: Signal,
    pub path: Cell<Path>,
    /// How long it has waited for a leader in vain. That counts towards the wait of its first calls.
    pub held_for: Cell<Duration>,
    open_calls: Cell<usize>,
    /// Only on a member.
    drain: Option<Drain>,
    is_closed: Cell<bool>,
}

impl Connection {
    pub fn new(grpc: &Grpc, peer: SocketAddr, local: SocketAddr) -> Self {
        let (local, is_member) = (canonical(local), grpc.member.is_some());
        let drain = is_member.then(|| flume::bounded(0));
        Self {
            id: grpc.new_id(),
            peer: canonical(peer),
            local,
            store_host: grpc.addresses.store_host(local),
            budget: ConnectionBudget::new(grpc.budget.clone()),
            clients: RefCell::default(),
            sign_ins: SignIns::default(),
            seats: Seats::default(),
            last_heard: Cell::new(grpc.broker.now().uptime),
            cancelled: RefCell::default(),
            wake_driver: Signal::default(),
            path: Cell::new(if is_member { Path::Undecided } else { Path::Local }),
            held_for: Cell::default(),
            open_calls: Cell::new(0),
            drain: drain.map(|(sender, receiver)| (Cell::new(Some(sender)), receiver)),
            is_closed: Cell::new(false),
        }
    }

    pub fn count_call(self: &Rc<Self>) -> OpenCall {
        self.open_calls.update(|count| count + 1);
        OpenCall(self.clone())
    }

    pub fn has_open_calls(&self) -> bool {
        self.open_calls.get() > 0
    }

    /// Has the client told to make a new connection. Its long polls and Telemetry streams end now.
    pub fn drain(&self) {
        if self.drain.as_ref().and_then(|(sender, _)| sender.take()).is_some() {
            self.wake_driver.raise();
        }
    }

    pub fn is_draining(&self) -> bool {
        self.drain.as_ref().is_some_and(|(_, receiver)| receiver.is_disconnected())
    }

    /// Resolves once `drain` has been called, which never happens on a lone broker.
    pub async fn drained(&self) {
        match &self.drain {
            Some((_, receiver)) => receiver.recv_async().await.unwrap_or_default(),
            None => std::future::pending().await,
        }
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.get()
    }

    /// Records that the connection's task has stopped driving it.
    pub fn mark_closed(&self) {
        self.is_closed.set(true);
        self.drain();
    }

    /// Has the connection's task reset it.
    pub fn close(&self) {
        self.is_closed.set(true);
        self.wake_driver.raise();
    }
}
