//! RocketMQ's Remoting protocol. Both ports serve every request, since the name server's request
//! codes and the broker's do not overlap.
//!
//! `connection` reads frames, `dispatch` finds each request's handler, and `session` writes the
//! replies. `set` relays requests between the members of a replica set. Most other modules hold the handlers for one subject.

mod assignment;
mod audit;
mod backup;
mod caller;
mod client_requests;
mod clients;
mod connection;
mod dispatch;
mod filters;
mod groups;
mod guard;
mod handover;
mod keys;
mod locks;
mod lookups;
mod maintenance;
mod misreading;
mod name_server;
mod notices;
mod pending_input;
mod pop;
mod progress;
mod pull;
mod quotas;
mod refusals;
mod relay;
mod replies;
mod reply_buffer;
mod request;
mod response;
mod retention;
mod routes;
mod send;
mod session;
mod set;
mod set_admin;
mod sharing;
mod static_topics;
mod status;
mod timers;
mod topics;
mod transactions;
mod users;
mod wait_for;
mod waiting;

pub use dispatch::serves;
pub use handover::ConnectionHandover;

use super::adapter::{Adapter, SILENCE_LIMIT, Shutdown};
use super::addresses::Addresses;
use super::budget::{Budget, ConnectionPermit, Pressure};
use crate::broker::{Broker, ConnectionId};
use crate::cluster::Cluster;
use crate::peer::{Dialer, RelayHeader};
use crate::replica::RoleChange;
use crate::runtime::{self, DetachedStream, Socket, Stream, Tls, within};
use crate::wire::header::Header;
use futures_channel::oneshot;
use handover::HandoverSource;
use pending_input::PendingInput;
use rustc_hash::FxHashMap;
use session::{Rejection, Session};
use set::{Member, SetConnection};
use std::cell::{Cell, OnceCell, RefCell};
use std::net::{SocketAddr, TcpStream};
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// How long a rejected connection may take to send a request, whose reply tells it the cause.
const REJECTION_TIME: Duration = Duration::from_millis(800);

/// One count for all cores, since a connection keeps its number in a handover.
static CONNECTIONS_MADE: AtomicU64 = AtomicU64::new(0);

/// The Remoting connections of one core.
pub struct Remoting {
    broker: Broker,
    cluster: Option<Cluster>,
    /// `None` for a lone broker.
    member: Option<Rc<Member>>,
    addresses: Addresses,
    tls: Tls,
    sessions: RefCell<FxHashMap<u64, Rc<Session>>>,
    handover_source: OnceCell<HandoverSource>,
    budget: Rc<Budget>,
    sessions_needing_ticks: Cell<usize>,
    /// Shared by all connections, so that an idle one holds no buffer.
    input: RefCell<Vec<u8>>,
    header: RefCell<Header>,
    shutdown: Rc<Shutdown>,
}

impl Remoting {
    pub fn new(
        broker: Broker,
        cluster: Option<Cluster>,
        set: Option<Dialer>,
        addresses: Addresses,
        tls: Tls,
        budget: Rc<Budget>,
        shutdown: Rc<Shutdown>,
    ) -> Rc<Self> {
        Rc::new(Self {
            member: set.map(|dialer| Member::new(broker.clone(), dialer, &addresses)),
            broker,
            cluster,
            addresses,
            tls,
            sessions: RefCell::default(),
            handover_source: OnceCell::new(),
            budget,
            sessions_needing_ticks: Cell::new(0),
            input: RefCell::new(vec![0; connection::INPUT_BYTES]),
            header: RefCell::default(),
            shutdown,
        })
    }

    fn open_session(
        &self,
        id: ConnectionId,
        stream: Stream,
        ends: [SocketAddr; 2],
        has_room: bool,
    ) -> Rc<Session> {
        self.broker.catch_up();
        let rejection = match self.tls.refuses(&stream) {
            true => Some(Rejection::Cleartext),
            false => (!has_room).then_some(Rejection::TooMany),
        };
        let for_client = |it| SetConnection::for_client(it, stream.socket(), ends[0].port());
        let (budget, set) = (self.budget.clone(), self.member.as_ref().map(for_client));
        let session = Session::new(id, stream, ends, &self.addresses, budget, set, &self.broker);
        session.rejection.set(rejection);
        self.add_session(session)
    }

    fn add_session(&self, session: Session) -> Rc<Session> {
        let session = Rc::new(session);
        self.sessions.borrow_mut().insert(session.id.number, session.clone());
        session
    }

    fn new_connection_id(&self) -> ConnectionId {
        ConnectionId { shard: self.broker.home(), number: CONNECTIONS_MADE.fetch_add(1, Relaxed) }
    }

    async fn run_session(
        self: Rc<Self>,
        session: Rc<Session>,
        pending_input: PendingInput,
        permit: ConnectionPermit,
    ) {
        session.set.iter().for_each(|set| set.descriptors.set(Some(permit.descriptor.pool())));
        let (remoting, reader) = (self.clone(), session.clone());
        let (reading_ended, left_to_move) = oneshot::channel();
        runtime::spawn(async move {
            drop(reading_ended.send(remoting.read_requests(&reader, pending_input).await))
        });
        session.write_replies().await;
        let may_move = |_: &_| !session.is_broken() && !session.has_lost_sends();
        let left_to_move = left_to_move.await.ok().flatten().filter(may_move);
        if let (Some(set), None) = (&session.set, &left_to_move) {
            let is_busy =
                !(self.has_shared_address() && session.is_in_a_lull(self.broker.now().uptime));
            Box::pin(set.finish(&session, self.shutdown.has_begun() && is_busy)).await;
        }
        let (id, is_known) = (session.id, session.is_known_to_shards.get());
        self.sessions.borrow_mut().remove(&id.number);
        if let Some(registry) = self.cluster.as_ref().and_then(Cluster::registry)
            && session.has_registered.get()
        {
            drop(registry.change(move |all| all.disconnect(id.number)));
        }
        let has_moved = match (left_to_move, Rc::try_unwrap(session)) {
            (Some(pending_input), Ok(session)) => self.hand_over(session, pending_input, permit),
            (_, session) => {
                session.as_ref().unwrap_or_else(|shared| shared).socket.shut_down();
                false
            }
        };
        // The shards are told a second time, in case a heartbeat was in flight when reading ended.
        if is_known && !has_moved {
            self.broker.disconnect(id);
        }
        self.shutdown.note_connection_closed();
    }

    fn disconnect(&self, session: &Session) {
        if session.is_known_to_shards.get() {
            self.broker.disconnect(session.id);
        }
    }

    fn session(&self, connection: ConnectionId) -> Option<Rc<Session>> {
        self.sessions.borrow().get(&connection.number).cloned()
    }

    fn set_needs_ticks(&self, session: &Session, needs_ticks: bool) {
        let needed_ticks = session.needs_ticks.replace(needs_ticks);
        self.sessions_needing_ticks
            .update(|count| count + usize::from(needs_ticks) - usize::from(needed_ticks));
    }
}

impl Adapter for Remoting {
    fn serve(self: Rc<Self>, stream: TcpStream, permit: ConnectionPermit) {
        // It fails only if the client has gone already.
        let (Ok(local), Ok(peer)) = (stream.local_addr(), stream.peer_addr()) else { return };
        let (remoting, has_room) = (self, permit.memory.is_some());
        runtime::spawn(async move {
            let (socket, tls) = (Socket::adopt(stream), &remoting.tls);
            let accept = Stream::accept_even_cleartext(socket, tls, SILENCE_LIMIT);
            // The future is boxed so that the task does not keep its memory after the handshake.
            let accepted = match has_room {
                true => Box::pin(accept).await.ok(),
                false => Box::pin(within(REJECTION_TIME, accept)).await.and_then(Result::ok),
            };
            if let Some(stream) = accepted.filter(|_| !remoting.shutdown.has_begun()) {
                let id = remoting.new_connection_id();
                let session = remoting.open_session(id, stream, [local, peer], has_room);
                let pending_input = PendingInput::new(&remoting.budget.memory.input);
                remoting.run_session(session, pending_input, permit).await;
            }
        });
    }

    fn serve_relayed(
        self: Rc<Self>,
        header: RelayHeader,
        stream: DetachedStream,
        permit: ConnectionPermit,
    ) {
        self.serve_link(header, stream, permit);
    }

    fn on_role_change(self: Rc<Self>, change: RoleChange) {
        self.change_role(change);
    }

    fn on_set_change(self: Rc<Self>) {
        self.note_set_change();
    }

    fn has_requests_to_answer(&self) -> bool {
        self.has_taken_requests()
    }

    fn has_clients(&self) -> bool {
        self.has_clients_to_wait_for()
    }

    fn on_tick(&self) {
        self.member.iter().for_each(|member| member.on_tick());
        if let Some(handover_source) = self.handover_source.get() {
            self.broker.catch_up();
            handover_source.on_tick(self.sessions.borrow().len(), self.broker.now().uptime);
        }
        if self.sessions_needing_ticks.get() == 0 && self.budget.reply_pressure() == Pressure::Low {
            return;
        }
        self.broker.catch_up();
        let now = self.broker.now().uptime;
        for session in self.sessions.borrow().values() {
            if session.rejection.get().is_some() && session.opened + REJECTION_TIME <= now {
                session.abort();
            }
            session.on_tick();
        }
    }

    fn close_silent_connections(&self, since: Duration) {
        let sessions = self.sessions.borrow();
        sessions.values().filter(|it| it.last_heard.get() <= since).for_each(|it| it.abort());
        if self.member.is_some() {
            sessions.values().flat_map(|it| &it.set).for_each(|connection| connection.review());
            self.send_route_polls_to_followers();
        }
    }

    fn begin_stop(&self) {
        for session in self.sessions.borrow().values() {
            match self.has_shared_address() {
                true => self.stop_reading_in_a_lull(session.clone()),
                false => session.stop_reading(),
            }
        }
    }

    fn has_connections_to_drain(&self) -> bool {
        !self.sessions.borrow().is_empty()
    }
}
