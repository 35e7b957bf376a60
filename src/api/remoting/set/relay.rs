//! The task that takes one connection's requests to whichever member leads, this one included. It
//! runs only while the connection needs it.

use super::held::{self, Held, IfLost};
use super::link::Link;
use super::{Leader, SetConnection};
use crate::api::remoting::misreading::may_be_one_way;
use crate::api::remoting::request::Request;
use crate::api::remoting::session::Session;
use crate::api::remoting::{Remoting, dispatch};
use crate::peer::{Purpose, RelayHeader, RelayProtocol};
use crate::replica::Address;
use crate::runtime::{self, Lease, Stream, TLS_SESSION_MEMORY, warn_rarely};
use crate::wire::header::Header;
use futures_lite::FutureExt;
use std::os::fd::AsFd;
use std::rc::Rc;
use std::time::Instant;

/// The memory of an idle link without TLS: its socket and its task.
const LINK_BYTES: usize = 6 << 10;

pub(super) struct Relay {
    pub remoting: Rc<Remoting>,
    pub session: Rc<Session>,
    pub connection: Rc<SetConnection>,
}

impl Relay {
    /// Only wakes the task if it runs already.
    pub fn start(remoting: &Rc<Remoting>, session: &Rc<Session>, connection: &Rc<SetConnection>) {
        if connection.has_relay.replace(true) {
            return connection.wake_relay.raise();
        }
        let (remoting, session) = (remoting.clone(), session.clone());
        runtime::spawn(Self { remoting, session, connection: connection.clone() }.run());
    }

    async fn run(self) {
        // The caller may still be using the core's buffers.
        runtime::yield_now().await;
        while self.has_work() {
            match self.connection.member.leader() {
                Leader::Here => self.serve_here().await,
                Leader::Other(leader) => Box::pin(self.relay_to(leader)).await,
                Leader::Unknown => self.wait().await,
            }
        }
        self.connection.has_relay.set(false);
    }

    fn has_work(&self) -> bool {
        self.expire();
        !self.connection.queue.borrow().is_empty()
            || self.connection.has_heartbeat_to_give(&self.session)
    }

    /// Ends the queued requests that are not to wait any longer.
    pub fn expire(&self) {
        let (connection, is_reading) = (&self.connection, self.session.is_reading());
        if !connection.is_review_due.take() && is_reading {
            return;
        }
        let (now, has_leader) = (Instant::now(), connection.member.leader() != Leader::Unknown);
        let is_closing =
            connection.has_lost_sends() || (self.remoting.shutdown.has_begun() && !has_leader);
        self.give_up(|held| {
            is_closing
                || held.has_expired(now)
                || (held.is_long_poll() && !is_reading)
                || (held.fallback.is_some() && !has_leader)
        });
    }

    fn give_up(&self, is_over: impl Fn(&Held) -> bool) {
        let queue = &self.connection.queue;
        if queue.borrow().iter().any(&is_over) {
            let (over, rest): (Vec<_>, Vec<_>) = queue.take().into_iter().partition(is_over);
            queue.replace(rest.into());
            over.into_iter().for_each(Held::give_up);
        }
    }

    async fn wait(&self) {
        if !self.connection.queue.borrow().is_empty() {
            self.connection.review_at_next_tick();
        }
        self.connection.wake_relay.wait().await;
    }

    pub fn is_led_by(&self, leader: &Address) -> bool {
        matches!(self.connection.member.leader(), Leader::Other(known) if known == *leader)
    }

    async fn relay_to(&self, leader: Address) {
        let is_finished = match self.dial(&leader).await {
            Some((stream, _room)) => Link::new(self, leader.clone(), stream).run().await,
            None => false,
        };
        // This member may not know yet that the other has died or stepped down.
        if !is_finished && self.is_led_by(&leader) {
            self.give_up(|held| held.fallback.is_some());
            self.connection.is_review_due.set(false);
            self.connection.review_at_next_tick();
            while !self.connection.is_review_due.get() {
                self.connection.wake_relay.wait().await;
            }
        }
    }

    async fn dial(&self, leader: &Address) -> Option<(Stream, [Lease; 2])> {
        let Some(room) = self.take_room() else {
            warn_rarely!("cannot relay to the leader: too many connections are open");
            return None;
        };
        let header = RelayHeader {
            protocol: RelayProtocol::Remoting,
            client: self.session.peer,
            dialled: self.session.store_host,
            is_tls: self.session.socket.is_tls(),
        };
        let dial = async {
            let dialled = self.connection.member.dialer.dial(leader, Purpose::Relay(header)).await;
            let warn = |error: &_| warn_rarely!(?leader, "cannot relay to the leader: {error}");
            dialled.inspect_err(warn).ok()
        };
        let is_needless = async {
            while self.has_work() && self.is_led_by(leader) {
                self.wait().await;
            }
            None
        };
        let stream = dial.or(is_needless).await?;
        let (open, share) = (room[0].pool().used(), self.remoting.budget.memory.socket_bytes);
        runtime::size_socket_buffers(stream.socket().as_fd(), open, share);
        Some((stream, room))
    }

    /// A link's descriptor and memory.
    fn take_room(&self) -> Option<[Lease; 2]> {
        let is_tls = self.connection.member.dialer.is_tls();
        let bytes = LINK_BYTES + if is_tls { TLS_SESSION_MEMORY } else { 0 };
        let memory = self.remoting.budget.memory.connections.take(bytes)?;
        Some([self.connection.descriptors.get()?.take(1)?, memory])
    }

    /// Does one step: the heartbeat, or the first request. The member may step down during any wait.
    async fn serve_here(&self) {
        let Self { remoting, session, connection } = self;
        if connection.has_heartbeat_to_give(session) {
            return Box::pin(self.give_heartbeat_here()).await;
        }
        let Some(held) = connection.queue.borrow_mut().pop_front() else { return };
        let header = &mut Header::default();
        let body = held::decode(&held.frame, header).filter(|_| held.if_lost != IfLost::Forget);
        let Some(body) = body else { return };
        if let Some(pause) = remoting.delay_before(session, header, body) {
            connection.queue.borrow_mut().push_front(held);
            return runtime::sleep(pause).await;
        }
        connection.is_repeat.set(held.is_repeat);
        let missing = remoting.start(session, header, (&held.frame, body), may_be_one_way(header));
        connection.is_repeat.set(false);
        if let Some(missing) = missing
            && missing.create(&remoting.broker, session).await == 0
        {
            connection.queue.borrow_mut().push_front(held);
        }
    }

    async fn give_heartbeat_here(&self) {
        let Self { remoting, session, connection } = self;
        connection.heartbeat.borrow_mut().known_in = connection.member.serving();
        let frames = connection.heartbeat.borrow().frames().to_vec();
        for frame in frames {
            let mut header = Header::default();
            if let Some(body) = held::decode(&frame, &mut header)
                && let Some((handler, _)) = dispatch::handler(header.code)
            {
                // The client has had its answer.
                drop(handler(Request::new(remoting, session, &header, body)).await);
            }
        }
        if !session.is_reading() {
            remoting.disconnect(session);
        }
    }
}
