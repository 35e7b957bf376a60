//! RocketMQ's Remoting protocol. Both ports serve every request: the name server's codes and the
//! broker's do not overlap.

mod assignment;
mod clients;
mod connection;
mod filters;
mod groups;
mod guard;
mod keys;
mod locks;
mod lookups;
mod notices;
mod outbox;
mod pop;
mod progress;
mod pull;
mod relay;
mod replies;
mod request;
mod response;
mod routes;
mod routing;
mod send;
mod session;
mod static_topics;
mod status;
mod timers;
mod topics;
mod transactions;
mod unserved;
mod users;

pub use routing::serves;
pub use static_topics::tend_static_topics;

use super::budget::{Budget, Place, Pressure};
use crate::broker::{Broker, ConnectionId};
use crate::cluster::Cluster;
use crate::runtime::{self, Signal, Socket, Stream, Tls, within};
use crate::wire::header::Header;
use rustc_hash::FxHashMap;
use session::{Session, TurnedAway};
use std::cell::{Cell, RefCell};
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::rc::Rc;
use std::time::Duration;

const SILENCE_LIMIT: Duration = Duration::from_secs(120);
/// How long a connection that is turned away may take to ask something and be told so.
const TURNED_AWAY_TIME: Duration = Duration::from_millis(800);

/// How clients are told to reach the broker. What is not set is taken from the connection.
#[derive(Clone, Debug)]
pub struct Addresses {
    pub host: Option<String>,
    pub ip: Option<IpAddr>,
    pub port: u16,
}

/// One core's connections.
pub struct Remoting {
    broker: Broker,
    cluster: Option<Cluster>,
    addresses: Addresses,
    tls: Tls,
    sessions: RefCell<FxHashMap<u64, Rc<Session>>>,
    sessions_made: Cell<u64>,
    budget: Rc<Budget>,
    watched: Cell<usize>,
    /// Shared by all connections, so that an idle one holds no buffer.
    input: RefCell<Vec<u8>>,
    header: RefCell<Header>,
    is_stopping: Cell<bool>,
    session_ended: Signal,
}

impl Remoting {
    pub fn new(
        broker: Broker,
        cluster: Option<Cluster>,
        addresses: Addresses,
        tls: Tls,
        budget: Rc<Budget>,
    ) -> Rc<Self> {
        Rc::new(Self {
            broker,
            cluster,
            addresses,
            tls,
            sessions: RefCell::default(),
            sessions_made: Cell::new(0),
            budget,
            watched: Cell::new(0),
            input: RefCell::new(vec![0; connection::INPUT_BYTES]),
            header: RefCell::default(),
            is_stopping: Cell::new(false),
            session_ended: Signal::default(),
        })
    }

    pub fn serve(self: &Rc<Self>, stream: TcpStream, place: Place) {
        // It fails only if the client has gone already.
        let (Ok(local), Ok(peer)) = (stream.local_addr(), stream.peer_addr()) else { return };
        let (remoting, has_room) = (self.clone(), place.memory.is_some());
        runtime::spawn(async move {
            let (socket, tls) = (Socket::adopt(stream), &remoting.tls);
            let accept = Stream::accept_even_cleartext(socket, tls, SILENCE_LIMIT);
            // Boxed, since the task outlives it by far.
            let accepted = match has_room {
                true => Box::pin(accept).await.ok(),
                false => Box::pin(within(TURNED_AWAY_TIME, accept)).await.and_then(Result::ok),
            };
            if let Some(stream) = accepted.filter(|_| !remoting.is_stopping.get()) {
                let session = remoting.open_session(stream, [local, peer], has_room);
                remoting.run_session(session).await;
            }
            drop(place);
        });
    }

    fn open_session(&self, stream: Stream, ends: [SocketAddr; 2], has_room: bool) -> Rc<Session> {
        self.broker.catch_up();
        let number = self.sessions_made.replace(self.sessions_made.get() + 1);
        let id = ConnectionId { shard: self.broker.home(), number };
        let turned_away = match self.tls.refuses(&stream) {
            true => Some(TurnedAway::Cleartext),
            false => (!has_room).then_some(TurnedAway::TooMany),
        };
        let (budget, now) = (self.budget.clone(), self.broker.now().uptime);
        let session =
            Rc::new(Session::new(id, stream, ends, &self.addresses, budget, turned_away, now));
        self.sessions.borrow_mut().insert(number, session.clone());
        session
    }

    async fn run_session(self: &Rc<Self>, session: Rc<Session>) {
        let (remoting, reader) = (self.clone(), session.clone());
        runtime::spawn(async move { remoting.read_requests(&reader).await });
        session.write_replies().await;
        // Again, for a heartbeat that was still on its way when reading ended.
        self.disconnect(&session);
        self.sessions.borrow_mut().remove(&session.id.number);
        self.session_ended.raise();
    }

    fn disconnect(&self, session: &Session) {
        if session.is_known_to_shards.get() {
            self.broker.disconnect(session.id);
        }
    }

    fn session(&self, connection: ConnectionId) -> Option<Rc<Session>> {
        self.sessions.borrow().get(&connection.number).cloned()
    }

    fn watch(&self, session: &Session, is_watched: bool) {
        let was_watched = session.is_watched.replace(is_watched);
        self.watched.update(|count| count + usize::from(is_watched) - usize::from(was_watched));
    }

    /// To be called every 100 ms. It ends the waits that have lasted too long, so that no
    /// connection needs a timer.
    pub fn look_at_clock(&self) {
        self.budget.wake_waiting();
        if self.watched.get() == 0 && self.budget.reply_pressure() == Pressure::Low {
            return;
        }
        self.broker.catch_up();
        let now = self.broker.now().uptime;
        for session in self.sessions.borrow().values() {
            if session.turned_away.is_some() && session.opened + TURNED_AWAY_TIME <= now {
                session.abort();
            }
            session.look_at_clock();
        }
    }

    pub fn close_silent_connections(&self) {
        self.broker.catch_up();
        let now = self.broker.now().uptime;
        let sessions = self.sessions.borrow();
        sessions
            .values()
            .filter(|session| session.last_heard.get() + SILENCE_LIMIT <= now)
            .for_each(|session| session.abort());
    }

    /// Takes no more requests, and returns when those in hand are answered and all is logged.
    pub async fn stop(&self) {
        self.is_stopping.set(true);
        self.sessions.borrow().values().for_each(|session| session.stop_reading());
        // It fails only if the shard is gone, and then there is nothing to wait for.
        let _ = self.broker.stop().await;
        while !self.sessions.borrow().is_empty() {
            self.session_ended.wait().await;
        }
        let _ = self.broker.stop().await;
    }
}
