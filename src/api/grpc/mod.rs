//! RocketMQ 5's gRPC API. Each call runs as a task, and one more task for each connection does all
//! of its I/O.
//!
//! `driver` runs HTTP/2, and `dispatch` takes each call to its handler. The handlers turn
//! gRPC's messages into the form that Remoting stores, so that either protocol can read the
//! other's.
//!
//! On a member of a replica set, `relay` passes a connection's bytes to the leader, `member` follows
//! the changes of leader, and `leaderless` answers while there is none.

mod attempts;
mod budget;
mod call;
mod client;
mod client_names;
mod connection;
mod dispatch;
mod driver;
mod endpoints;
mod guard;
mod inbound;
mod leaderless;
mod member;
mod membership;
mod mixed_cluster;
mod namespaces;
mod outbound;
mod pipe;
mod quotas;
mod receipts;
mod receive;
mod relay;
mod routes;
mod send;
mod settings;
mod static_topics;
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
use super::awaited_sends::{AwaitedSends, FIRST_CONNECTION};
use super::budget::{Budget, ConnectionPermit, Pressure};
use crate::broker::{Broker, ConnectionId};
use crate::cluster::Cluster;
use crate::metrics::counters;
use crate::peer::{Dialer, RelayHeader};
use crate::replica::RoleChange;
use crate::runtime::{self, DetachedStream, Socket, Tls, warn_rarely};
use client::Client;
use connection::Connection;
use member::Member;
use rustc_hash::FxHashMap;
use std::cell::{Cell, RefCell};
use std::net::{SocketAddr, TcpStream};
use std::rc::Rc;
use std::time::Duration;

/// The gRPC connections of one core.
pub struct Grpc {
    broker: Broker,
    cluster: Option<Cluster>,
    /// `None` for a lone broker.
    member: Option<Member>,
    addresses: Addresses,
    tls: Tls,
    connections: RefCell<FxHashMap<u64, Rc<Connection>>>,
    /// The clients, by the connection number under which the shards know them.
    clients: RefCell<FxHashMap<u64, Rc<Client>>>,
    pub sends: Rc<AwaitedSends>,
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
        set: Option<Dialer>,
        addresses: Addresses,
        tls: &Tls,
        budget: Rc<Budget>,
        shutdown: Rc<Shutdown>,
    ) -> Rc<Self> {
        Rc::new(Self {
            sends: Rc::new(AwaitedSends::new(broker.clone())),
            broker,
            cluster,
            member: set.map(Member::new),
            addresses,
            tls: tls.for_protocol("h2"),
            connections: RefCell::default(),
            clients: RefCell::default(),
            unserved_brokers: RefCell::default(),
            next_number: Cell::new(FIRST_CONNECTION + 1),
            budget,
            spares: Rc::default(),
            has_cancels: Cell::new(false),
            shutdown,
        })
    }

    /// Whether what a shard has for this connection is to be given to this adapter.
    pub fn owns(connection: ConnectionId) -> bool {
        connection.number >= FIRST_CONNECTION
    }

    fn new_id(&self) -> ConnectionId {
        let number = self.next_number.replace(self.next_number.get() + 1);
        ConnectionId { shard: self.broker.home(), number }
    }

    /// Registers a new connection, unless there is no room for it or the broker is stopping.
    fn open(
        &self,
        peer: SocketAddr,
        local: SocketAddr,
        permit: &mut ConnectionPermit,
        bytes: usize,
    ) -> Option<Rc<Connection>> {
        self.broker.catch_up();
        if !permit.memory.as_mut()?.grow_to(bytes) {
            note_refusal();
            return None;
        }
        if self.shutdown.has_begun() {
            return None;
        }
        let connection = Rc::new(Connection::new(self, peer, local));
        self.connections.borrow_mut().insert(connection.id.number, connection.clone());
        Some(connection)
    }

    fn note_closed(&self, connection: &Connection, permit: ConnectionPermit) {
        self.connections.borrow_mut().remove(&connection.id.number);
        self.shutdown.note_connection_closed();
        drop(permit);
    }
}

fn note_refusal() {
    counters::REFUSED_CONNECTIONS.add(1);
    warn_rarely!("closing new gRPC connections: too many are open for the memory limit");
}

impl Adapter for Grpc {
    fn serve(self: Rc<Self>, stream: TcpStream, mut permit: ConnectionPermit) {
        // These fail only if the client has gone already.
        let (Ok(peer), Ok(local)) = (stream.peer_addr(), stream.local_addr()) else { return };
        let Some(connection) = self.open(peer, local, &mut permit, budget::CONNECTION_BYTES) else {
            return;
        };
        runtime::spawn(async move {
            self.run_client(&connection, Socket::adopt(stream), &mut permit).await;
            self.note_closed(&connection, permit);
        });
    }

    fn serve_relayed(
        self: Rc<Self>,
        header: RelayHeader,
        link: DetachedStream,
        mut permit: ConnectionPermit,
    ) {
        if self.tls.is_enforced() && !header.is_tls {
            return warn_rarely!(peer = %header.client, "refusing a cleartext client: --tls is enforced");
        }
        // The other member tries again, or tries the next leader.
        if !self.member.as_ref().is_some_and(Member::is_leading) {
            return;
        }
        let bytes =
            budget::CONNECTION_BYTES + if link.is_tls() { runtime::TLS_SESSION_MEMORY } else { 0 };
        let Some(connection) = self.open(header.client, header.dialled, &mut permit, bytes) else {
            return;
        };
        runtime::spawn(async move {
            self.run_relayed(&connection, link.attach()).await;
            self.note_closed(&connection, permit);
        });
    }

    fn on_role_change(self: Rc<Self>, change: RoleChange) {
        self.change_role(change);
    }

    fn on_set_change(self: Rc<Self>) {
        self.note_set_change();
    }

    fn has_clients(&self) -> bool {
        self.has_clients_to_wait_for()
    }

    fn has_requests_to_answer(&self) -> bool {
        self.has_calls_to_answer()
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
