//! Moves a producer's connection from a core that has too much to do to one that is asleep.
//!
//! The first core stops reading, answers all that is in flight, and only then lets go, so sends
//! stay in order. The connection keeps its id: the shards go on addressing the first core, which
//! passes their notices on.

use super::Remoting;
use super::client_requests::ClientRequests;
use super::pending_input::PendingInput;
use super::session::Session;
use super::set::KeptHeartbeat;
use crate::api::budget::ConnectionPermit;
use crate::broker::quotas::Seats;
use crate::broker::{ConnectionId, Notice};
use crate::runtime::{self, BusyWatch, DetachedStream, Inbox};
use crate::wire::header::Encoding;
use flume::{Receiver, Sender};
use std::cell::Cell;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

/// Each time that the first core is found busy, one in this many of its connections moves.
const MOVE_ONE_IN: usize = 3;

/// One core's end of the channel. It needs no bound, since the number of connections limits its
/// load.
pub struct ConnectionHandover(End);

enum End {
    Source { to_other_core: Sender<HandoverMessage>, busy_share: f64 },
    Target(Receiver<HandoverMessage>),
}

impl ConnectionHandover {
    /// Returns the ends for two cores: the first gives connections away when it is busy for more
    /// than `busy_share` of its time, and the second takes them.
    pub fn pair(busy_share: f64) -> [Self; 2] {
        let (to_other_core, arrivals) = flume::unbounded();
        [Self(End::Source { to_other_core, busy_share }), Self(End::Target(arrivals))]
    }
}

/// Connections and notices share a channel, so that no notice arrives before its connection.
enum HandoverMessage {
    Connection(Box<MovingConnection>),
    Notice(ConnectionId, Notice),
}

struct MovingConnection {
    id: ConnectionId,
    ends: [SocketAddr; 2],
    encoding: Encoding,
    is_known_to_shards: bool,
    client_requests: ClientRequests,
    seats: Seats,
    heartbeat: Option<KeptHeartbeat>,
    stream: DetachedStream,
    pending_input: PendingInput,
    permit: ConnectionPermit,
}

pub(super) struct HandoverSource {
    to_other_core: Sender<HandoverMessage>,
    load: BusyWatch,
    /// How many more connections are to move.
    moves_wanted: Cell<usize>,
    /// All the connections that move together get one log line.
    is_move_unlogged: Cell<bool>,
}

impl HandoverSource {
    pub fn on_tick(&self, connections: usize, now: Duration) {
        let is_overworked = self.load.is_overworked(now);
        self.is_move_unlogged.update(|unlogged| unlogged || is_overworked);
        self.moves_wanted.set(if is_overworked { connections.div_ceil(MOVE_ONE_IN) } else { 0 });
    }

    /// The next connections that send are moved, since they are likely to be busy ones. One with a
    /// long poll stays, because the move would have to wait for the poll.
    pub fn should_move(&self, session: &Session) -> bool {
        let is_picked = self.moves_wanted.get() > 0
            && session.only_sends()
            && session.set.as_ref().is_none_or(|set| set.is_direct());
        self.moves_wanted.update(|moves| moves - usize::from(is_picked));
        is_picked
    }

    /// The other core drops it if the connection has closed.
    pub fn forward_notice(&self, connection: ConnectionId, notice: Notice) {
        drop(self.to_other_core.send(HandoverMessage::Notice(connection, notice)));
    }
}

impl Remoting {
    pub fn enable_handover(self: &Rc<Self>, handover: ConnectionHandover) {
        match handover.0 {
            End::Source { to_other_core, busy_share } => {
                let load = BusyWatch::new(busy_share);
                let (moves_wanted, is_move_unlogged) = Default::default();
                self.handover_source.get_or_init(|| HandoverSource {
                    to_other_core,
                    load,
                    moves_wanted,
                    is_move_unlogged,
                });
            }
            End::Target(arrivals) => {
                runtime::spawn(self.clone().receive_handovers(Inbox::new(arrivals)))
            }
        }
    }

    /// Sends a session that has nothing in flight to the other core. Returns whether that worked.
    pub(super) fn hand_over(
        &self,
        session: Session,
        pending_input: PendingInput,
        permit: ConnectionPermit,
    ) -> bool {
        let Session { id, peer, store_host, socket, encoding, is_known_to_shards, .. } = session;
        let Some(handover_source) = self.handover_source.get() else { return false };
        let stream = socket.detach();
        if handover_source.is_move_unlogged.take() {
            tracing::info!("the first core is busy: moving producers to the second");
        }
        let moving = Box::new(MovingConnection {
            id,
            ends: [store_host, peer],
            encoding: encoding.get(),
            is_known_to_shards: is_known_to_shards.get(),
            client_requests: session.client_requests,
            seats: session.seats,
            heartbeat: session.set.map(|set| set.heartbeat.take()),
            stream,
            pending_input,
            permit,
        });
        handover_source.to_other_core.send(HandoverMessage::Connection(moving)).is_ok()
    }

    async fn receive_handovers(self: Rc<Self>, arrivals: Inbox<HandoverMessage>) {
        while let Some(message) = arrivals.next().await {
            match message {
                HandoverMessage::Notice(connection, notice) => self.deliver(connection, notice),
                HandoverMessage::Connection(_) if self.shutdown.has_begun() => {}
                HandoverMessage::Connection(moving) => {
                    let MovingConnection { id, ends, stream, pending_input, permit, .. } = *moving;
                    let session = self.open_session(id, stream.attach(), ends, true);
                    session.encoding.set(moving.encoding);
                    session.is_known_to_shards.set(moving.is_known_to_shards);
                    moving.seats.move_to(&session.seats);
                    session.client_requests.resume(moving.client_requests);
                    if let Some((set, heartbeat)) = session.set.as_ref().zip(moving.heartbeat) {
                        set.heartbeat.replace(heartbeat);
                        self.review_relay(&session);
                    }
                    runtime::spawn(self.clone().run_session(session, pending_input, permit));
                }
            }
        }
    }
}
