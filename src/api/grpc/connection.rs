//! The state of one HTTP/2 connection, which its calls share.

use super::Grpc;
use super::budget::ConnectionBudget;
use super::client::Client;
use crate::api::addresses::canonical;
use crate::broker::ConnectionId;
use crate::broker::access::SignIns;
use crate::runtime::Signal;
use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::io;
use std::net::{SocketAddr, TcpStream};
use std::rc::Rc;
use std::time::Duration;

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
    pub last_heard: Cell<Duration>,
    /// The streams that were cancelled since the last tick.
    pub cancelled: RefCell<Vec<u32>>,
    /// Raised when the connection is to close, or the broker to stop.
    pub wake_driver: Signal,
    is_closed: Cell<bool>,
}

impl Connection {
    pub fn new(grpc: &Grpc, stream: &TcpStream) -> io::Result<Self> {
        let local = canonical(stream.local_addr()?);
        Ok(Self {
            id: grpc.new_id(),
            peer: canonical(stream.peer_addr()?),
            local,
            store_host: grpc.addresses.store_host(local),
            budget: ConnectionBudget::new(grpc.budget.clone()),
            clients: RefCell::default(),
            sign_ins: SignIns::default(),
            last_heard: Cell::new(grpc.broker.now().uptime),
            cancelled: RefCell::default(),
            wake_driver: Signal::default(),
            is_closed: Cell::new(false),
        })
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.get()
    }

    /// Records that the connection's task has stopped driving it.
    pub fn mark_closed(&self) {
        self.is_closed.set(true);
    }

    /// Has the connection's task reset it.
    pub fn close(&self) {
        self.is_closed.set(true);
        self.wake_driver.raise();
    }
}
