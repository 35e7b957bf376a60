//! Moves a producer's connection from a core that has too much to do to one that is asleep.
//!
//! The first core stops reading, answers all that is in flight, and only then lets go, so sends
//! stay in order. The connection keeps its id: the shards go on addressing the first core, which
//! passes their notices on.

use super::Remoting;
use super::client_requests::ClientRequests;
use super::session::Session;
use super::unserved::Unserved;
use crate::api::budget::ConnectionPermit;
use crate::broker::{ConnectionId, Notice};
use crate::runtime::{self, BusyWatch, Inbox, TravellingStream};
use crate::wire::header::Encoding;
use flume::{Receiver, Sender};
use std::cell::Cell;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

/// Of the first core's connections, each time that it is found busy.
const MOVE_ONE_IN: usize = 3;

/// One core's end of the way. Connections bound what travels on it.
pub struct Handover(End);

enum End {
    Giving { to_other_core: Sender<Handed>, busy_share: f64 },
    Taking(Receiver<Handed>),
}

impl Handover {
    /// For the core that gives connections away above `busy_share`, and for the one that takes them.
    pub fn pair(busy_share: f64) -> [Self; 2] {
        let (to_other_core, taking) = flume::unbounded();
        [Self(End::Giving { to_other_core, busy_share }), Self(End::Taking(taking))]
    }
}

/// One channel carries both, so that no notice arrives before its connection.
enum Handed {
    Connection(Box<Moving>),
    Notice(ConnectionId, Notice),
}

struct Moving {
    id: ConnectionId,
    ends: [SocketAddr; 2],
    encoding: Encoding,
    is_known_to_shards: bool,
    client_requests: ClientRequests,
    stream: TravellingStream,
    unserved: Unserved,
    place: ConnectionPermit,
}

pub(super) struct Giver {
    to_other_core: Sender<Handed>,
    watch: BusyWatch,
    /// How many more connections are to move.
    moves_wanted: Cell<usize>,
    /// One line stands for all that move at a time.
    is_move_unlogged: Cell<bool>,
}

impl Giver {
    pub fn on_tick(&self, connections: usize, now: Duration) {
        let is_overworked = self.watch.is_overworked(now);
        self.is_move_unlogged.update(|unlogged| unlogged || is_overworked);
        self.moves_wanted.set(if is_overworked { connections.div_ceil(MOVE_ONE_IN) } else { 0 });
    }

    /// The next ones that send go, which are likely busy ones. A waiting poll would hold up the
    /// move for as long as it waits.
    pub fn picks(&self, session: &Session) -> bool {
        let is_picked = self.moves_wanted.get() > 0 && session.only_sends();
        self.moves_wanted.update(|moves| moves - usize::from(is_picked));
        is_picked
    }

    /// The other core drops it if the connection has closed.
    pub fn pass_on(&self, connection: ConnectionId, notice: Notice) {
        drop(self.to_other_core.send(Handed::Notice(connection, notice)));
    }
}

impl Remoting {
    pub fn take_part_in(self: &Rc<Self>, handover: Handover) {
        match handover.0 {
            End::Giving { to_other_core, busy_share } => {
                let watch = BusyWatch::new(busy_share);
                let (moves_wanted, is_move_unlogged) = Default::default();
                self.giver.get_or_init(|| Giver {
                    to_other_core,
                    watch,
                    moves_wanted,
                    is_move_unlogged,
                });
            }
            End::Taking(arrivals) => runtime::spawn(self.clone().take_over(Inbox::new(arrivals))),
        }
    }

    /// For a session that has nothing in flight. Returns whether it is on its way.
    pub(super) fn hand_over(
        &self,
        session: Session,
        unserved: Unserved,
        place: ConnectionPermit,
    ) -> bool {
        let Session { id, peer, store_host, socket, encoding, is_known_to_shards, .. } = session;
        let (Some(giver), Ok(stream)) = (self.giver.get(), socket.leave()) else { return false };
        if giver.is_move_unlogged.take() {
            tracing::info!("the first core is busy: moving producers to the second");
        }
        let moving = Box::new(Moving {
            id,
            ends: [store_host, peer],
            encoding: encoding.get(),
            is_known_to_shards: is_known_to_shards.get(),
            client_requests: session.client_requests,
            stream,
            unserved,
            place,
        });
        giver.to_other_core.send(Handed::Connection(moving)).is_ok()
    }

    async fn take_over(self: Rc<Self>, arrivals: Inbox<Handed>) {
        while let Some(handed) = arrivals.next().await {
            match handed {
                Handed::Notice(connection, notice) => self.deliver(connection, notice),
                Handed::Connection(_) if self.shutdown.has_begun() => {}
                Handed::Connection(moving) => {
                    let Moving { id, ends, stream, unserved, place, .. } = *moving;
                    let session = self.open_session(id, stream.arrive(), ends, true);
                    session.encoding.set(moving.encoding);
                    session.is_known_to_shards.set(moving.is_known_to_shards);
                    session.client_requests.resume(moving.client_requests);
                    runtime::spawn(self.clone().run_session(session, unserved, place));
                }
            }
        }
    }
}
