//! RocketMQ 5's gRPC API. Each call runs as a task, and one more task for each connection does all
//! of its I/O.
//!
//! `driver` runs HTTP/2, and `dispatch` takes each call to its handler. The handlers turn
//! gRPC's messages into the form that Remoting stores, so that either protocol can read the
//! other's.

mod attempts;
mod budget;
mod call;
mod client;
mod client_names;
mod connection;
mod dispatch;
mod driver;
mod guard;
mod inbound;
mod membership;
mod mixed_cluster;
mod namespaces;
mod outbound;
mod receipts;
mod receive;
mod routes;
mod send;
mod settings;
mod status;
mod stream;
mod telemetry;
mod transactions;
mod transport;

// These are public for the fuzz targets.
pub use inbound::Inbound;
pub use outbound::message as outbound_message;
pub use receipts::Scope;

use super::adapter::{Adapter, Shutdown};
use super::addresses::Addresses;
use super::budget::{Budget, ConnectionPermit, Pressure};
use crate::broker::produce::send::Sent;
use crate::broker::{Broker, BrokerResult, ConnectionId};
use crate::cluster::Cluster;
use crate::metrics::counters;
use crate::runtime::{self, Socket, Tls, warn_rarely};
use client::Client;
use connection::Connection;
use futures_channel::oneshot;
use rustc_hash::FxHashMap;
use std::cell::{Cell, RefCell};
use std::net::TcpStream;
use std::rc::Rc;
use std::time::Duration;

/// gRPC numbers its connections from here and Remoting from zero, so a number shows its protocol.
const FIRST_NUMBER: u64 = 1 << 63;

/// The gRPC connections of one core.
pub struct Grpc {
    broker: Broker,
    cluster: Option<Cluster>,
    addresses: Addresses,
    tls: Tls,
    connections: RefCell<FxHashMap<u64, Rc<Connection>>>,
    /// The clients, by the connection number under which the shards know them.
    clients: RefCell<FxHashMap<u64, Rc<Client>>>,
    /// The sends that wait for their outcome, by the `request` of their tickets.
    sends: RefCell<FxHashMap<u64, oneshot::Sender<BrokerResult<Sent>>>>,
    unserved_brokers: RefCell<mixed_cluster::UnservedBrokers>,
    next_number: Cell<u64>,
    budget: Rc<Budget>,
    spares: Rc<transport::SpareBuffers>,
    has_cancels: Cell<bool>,
    shutdown: Rc<Shutdown>,
}

impl Grpc {
    pub fn new(
        broker: Broker,
        cluster: Option<Cluster>,
        addresses: Addresses,
        tls: &Tls,
        budget: Rc<Budget>,
        shutdown: Rc<Shutdown>,
    ) -> Rc<Self> {
        Rc::new(Self {
            broker,
            cluster,
            addresses,
            tls: tls.for_protocol("h2"),
            connections: RefCell::default(),
            clients: RefCell::default(),
            sends: RefCell::default(),
            unserved_brokers: RefCell::default(),
            next_number: Cell::new(FIRST_NUMBER),
            budget,
            spares: Rc::default(),
            has_cancels: Cell::new(false),
            shutdown,
        })
    }

    /// Whether what a shard has for this connection is to be given to this adapter.
    pub fn owns(connection: ConnectionId) -> bool {
        connection.number >= FIRST_NUMBER
    }

    fn new_id(&self) -> ConnectionId {
        let number = self.next_number.replace(self.next_number.get() + 1);
        ConnectionId { shard: self.broker.home(), number }
    }
}

impl Adapter for Grpc {
    fn serve(self: Rc<Self>, stream: TcpStream, mut permit: ConnectionPermit) {
        self.broker.catch_up();
        let has_room =
            permit.memory.as_mut().map(|memory| memory.grow_to(budget::CONNECTION_BYTES));
        if has_room == Some(false) {
            counters::REFUSED_CONNECTIONS.add(1);
            warn_rarely!("closing new gRPC connections: too many are open for the memory limit");
        }
        let is_wanted = has_room == Some(true) && !self.shutdown.has_begun();
        // It fails only if the client has gone already.
        let connection = Connection::new(&self, &stream).ok().filter(|_| is_wanted);
        let Some(connection) = connection.map(Rc::new) else { return };
        self.connections.borrow_mut().insert(connection.id.number, connection.clone());
        runtime::spawn(async move {
            self.run_connection(&connection, Socket::adopt(stream)).await;
            self.connections.borrow_mut().remove(&connection.id.number);
            self.shutdown.note_connection_closed();
            drop(permit);
        });
    }

    fn on_tick(&self) {
        if self.has_cancels.take() {
            self.give_back_cancelled();
        }
        if self.budget.reply_pressure() == Pressure::Low {
            return;
        }
        let connections = self.connections.borrow();
        for stuck in connections.values().filter(|it| it.budget.is_stuck() && !it.is_closed()) {
            super::budget::note_reset(stuck.peer);
            stuck.close();
        }
    }

    fn close_silent_connections(&self, since: Duration) {
        for connection in self.connections.borrow().values() {
            if connection.last_heard.get() <= since {
                connection.close();
            }
            self.forget_clients(connection, |client| client.last_heard.get() <= since);
        }
    }

    fn begin_stop(&self) {
        self.connections.borrow().values().for_each(|connection| connection.wake_driver.raise());
        self.clients.borrow().values().for_each(|client| client.end_telemetry());
    }

    fn has_connections_to_drain(&self) -> bool {
        !self.connections.borrow().is_empty()
    }
}
