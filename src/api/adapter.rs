//! What the server needs of every protocol. Each core has one adapter for each protocol, and
//! `server::adapters` drives them all by the same rules.

use super::budget::ConnectionPermit;
use crate::peer::RelayHeader;
use crate::replica::RoleChange;
use crate::runtime::{DetachedStream, Signal};
use std::cell::Cell;
use std::net::TcpStream;
use std::rc::Rc;
use std::time::Duration;

/// A connection that sends nothing for this long is closed. Clients send a heartbeat every 10 to
/// 30 s, and no poll waits for more than 60 s.
pub const SILENCE_LIMIT: Duration = Duration::from_secs(120);

pub trait Adapter {
    /// Serves a new connection. The permit is held until the connection has closed.
    fn serve(self: Rc<Self>, stream: TcpStream, permit: ConnectionPermit);

    /// Serves a client whose connection ends at another member of the replica set.
    fn serve_relayed(
        self: Rc<Self>,
        _header: RelayHeader,
        _stream: DetachedStream,
        _permit: ConnectionPermit,
    ) {
    }

    /// Ends the waits that have lasted too long. It is called every 100 ms, so that no connection
    /// needs a timer of its own.
    fn on_tick(&self) {}

    /// Closes the connections that have sent nothing after the uptime `since`.
    fn close_silent_connections(&self, _since: Duration) {}

    /// This core's shard has begun or ceased to lead its replica set, or is about to hand over.
    fn on_role_change(self: Rc<Self>, _change: RoleChange) {}

    /// The replica set has another leader, or other members.
    fn on_set_change(self: Rc<Self>) {}

    /// Whether a hand-over still has to wait for a request's answer.
    fn has_requests_to_answer(&self) -> bool {
        false
    }

    /// Whether a member that is stopping should go on relaying, because a client still uses it.
    fn has_clients(&self) -> bool {
        false
    }

    /// Takes no more requests. Each connection closes once its requests are answered.
    fn begin_stop(&self) {}

    /// Whether a stop still has to wait for a connection. An adapter that can return true must call
    /// `Shutdown::note_connection_closed` whenever one closes.
    fn has_connections_to_drain(&self) -> bool {
        false
    }
}

/// The state of a core's stop, which all of its adapters share.
#[derive(Default)]
pub struct Shutdown {
    has_begun: Cell<bool>,
    connection_closed: Signal,
}

impl Shutdown {
    pub fn begin(&self) {
        self.has_begun.set(true);
    }

    pub fn has_begun(&self) -> bool {
        self.has_begun.get()
    }

    pub fn note_connection_closed(&self) {
        self.connection_closed.raise();
    }

    pub async fn wait_for_a_connection_to_close(&self) {
        self.connection_closed.wait().await;
    }
}
