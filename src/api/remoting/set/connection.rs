//! What a member keeps for each connection, and where it sends each frame that it reads.

use super::aids::WakeUp;
use super::control::{Control, is_control};
use super::heartbeats::KeptHeartbeat;
use super::held::Held;
use super::leaving::Usage;
use super::link_end::LinkEnd;
use super::relay::Relay;
use super::routes::is_answered_by_any_member;
use super::{Leader, Member};
use crate::api::budget::RequestClass;
use crate::api::remoting::Remoting;
use crate::api::remoting::caller::Caller;
use crate::api::remoting::session::Session;
use crate::runtime::{self, Pool, Signal, warn_rarely};
use crate::wire::header::Header;
use rustix::net::sockopt::set_socket_linger;
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

/// A reset can overtake the last replies in a load balancer, and the client would repeat their sends.
const DELIVERY_TIME: Duration = Duration::from_millis(100);

pub(in crate::api::remoting) struct SetConnection {
    pub(super) member: Rc<Member>,
    /// `Some` if this is a link from another member, which is never relayed further.
    pub(super) link_end: Option<LinkEnd>,
    pub heartbeat: RefCell<KeptHeartbeat>,
    pub(super) usage: Usage,
    pub(super) wake_up: WakeUp,
    /// The limit on open connections, against which its link counts too.
    pub descriptors: Cell<Option<&'static Pool>>,
    /// The frames that no leader has been given yet, in order.
    pub(super) queue: RefCell<VecDeque<Held>>,
    /// The number and the credit of the sends that the relay holds, in the queue or on its link.
    pub(super) relayed_sends: Cell<(usize, usize)>,
    /// While it has one, every request goes through the queue, so that none overtakes another.
    pub(super) has_relay: Cell<bool>,
    pub(super) wake_relay: Signal,
    /// Set when the relay is to look at its deadlines.
    pub(super) is_review_due: Cell<bool>,
    pub(super) is_waiting_for_client: Cell<bool>,
    /// How many of the requests that came over the link the client has yet to answer.
    pub(super) responses_due: Cell<usize>,
    /// Set when the next request has been given to an earlier leader too.
    pub is_repeat: Cell<bool>,
    is_waiting_for_tick: Cell<bool>,
    has_lost_sends: Cell<bool>,
}

impl SetConnection {
    pub(super) fn new(member: Rc<Member>, link_end: Option<LinkEnd>, usage: Usage) -> Rc<Self> {
        Rc::new(Self {
            member,
            link_end,
            heartbeat: RefCell::default(),
            usage,
            wake_up: WakeUp::default(),
            descriptors: Cell::new(None),
            queue: RefCell::default(),
            relayed_sends: Cell::default(),
            has_relay: Cell::new(false),
            wake_relay: Signal::default(),
            is_review_due: Cell::new(false),
            is_waiting_for_client: Cell::new(false),
            responses_due: Cell::new(0),
            is_repeat: Cell::new(false),
            is_waiting_for_tick: Cell::new(false),
            has_lost_sends: Cell::new(false),
        })
    }

    /// For a client's own connection. It is reset if the process dies: after a plain close, Java
    /// 4.9 waits for its open requests to time out.
    pub fn for_client(member: &Rc<Member>, socket: impl std::os::fd::AsFd, port: u16) -> Rc<Self> {
        // It fails only if the connection is gone already.
        let _ = set_socket_linger(socket, Some(Duration::ZERO));
        Self::new(member.clone(), None, Usage::new(port))
    }

    /// Whether all its requests are served on this core, so that it may move to another.
    pub fn is_direct(&self) -> bool {
        self.link_end.is_none() && !self.has_relay.get() && self.member.serving().is_some()
    }

    pub fn must_relay(&self, request_code: i32) -> bool {
        self.link_end.is_none()
            && !self.is_direct()
            && !is_answered_by_any_member(request_code)
            && !is_control(request_code)
    }

    /// Whether a request is to be ignored, because the link's other end has it and will be told so.
    pub fn has_ended(&self) -> bool {
        self.link_end.as_ref().is_some_and(|end| !end.is_taking(&self.member))
    }

    /// Returns whether the frame needs nothing more.
    pub fn intercept(&self, session: &Rc<Session>, header: &Header, frame: &[u8]) -> bool {
        if let Some(end) = &self.link_end {
            match Control::read(header) {
                Some(Control::Hello { member, has_aids }) => end.greet(member, has_aids),
                Some(Control::Repeat) => end.expect_repeat(),
                // A request that was taken may be waiting for it.
                _ if header.is_response() => return false,
                _ => {
                    self.usage.note(header, self.member.broker.now().uptime);
                    return self.has_ended();
                }
            }
            return true;
        }
        if let Some(answer) = self.answer_to_drop_queues(header) {
            answer.send(session, Caller::of(header));
            return true;
        }
        if !header.is_response() {
            self.usage.note(header, self.member.broker.now().uptime);
        } else if self.responses_due.get() > 0 {
            self.responses_due.update(|due| due - 1);
            self.queue.borrow_mut().extend(Held::new(session, header, frame.to_vec()));
            self.wake_relay.raise();
            return true;
        }
        false
    }

    /// Call this once for each frame that has been served, refused or skipped.
    pub fn count_frame(&self) {
        if let Some(end) = self.link_end.as_ref().filter(|end| end.is_taking(&self.member)) {
            self.is_repeat.set(end.count_frame());
        }
    }

    /// A relay holds each request until it hears of its end.
    pub fn note_no_reply(&self, session: &Session, caller: Caller) {
        if self.link_end.is_some() {
            session.queue(|out| Control::Done(caller.opaque).write(out));
        }
    }

    pub fn note_replies_written(&self) {
        if self.is_waiting_for_client.take() {
            self.wake_relay.raise();
        }
    }

    pub fn review(&self) {
        self.is_review_due.set(true);
        self.wake_relay.raise();
    }

    pub(super) fn review_at_next_tick(self: &Rc<Self>) {
        if !self.is_waiting_for_tick.replace(true) {
            self.member.waiting_for_tick.borrow_mut().push(Rc::downgrade(self));
        }
    }

    pub(super) fn on_tick(&self) {
        self.is_waiting_for_tick.set(false);
        self.review();
    }

    /// The number and the credit of the sends that wait for this member's own log.
    pub(super) fn own_sends(&self, session: &Session) -> (usize, usize) {
        let (all, relayed) = (session.in_flight(RequestClass::Sends), self.relayed_sends.get());
        (all.0 - relayed.0, all.1 - relayed.1)
    }

    /// If so, their credit has been returned already, and no send may be answered.
    pub fn has_lost_sends(&self) -> bool {
        self.has_lost_sends.get()
    }

    /// For when this member has stepped down.
    pub(super) fn lose_own_sends(&self, session: &Session) {
        let (count, bytes) = self.own_sends(session);
        if count > 0 {
            session.return_credit(RequestClass::Sends, bytes);
            (1..count).for_each(|_| session.return_credit(RequestClass::Sends, 0));
            self.close_for_lost_sends(session);
        }
    }

    /// The client gets the replies that are ready, and then a reset. A link is left to its relay.
    pub(super) fn close_for_lost_sends(&self, session: &Session) {
        if !self.has_lost_sends.replace(true) && self.link_end.is_none() {
            warn_rarely!(
                peer = %session.peer,
                "closing a connection: the leader was lost, and may have stored some of its sends"
            );
            session.stop_reading();
        }
    }

    /// Runs after the last reply, and before the socket is closed.
    pub async fn finish(&self, session: &Session, may_get_more: bool) {
        if let Some(end) = &self.link_end {
            self.note_relayed_client();
            end.send_end(session);
            return session.write_replies().await;
        }
        if may_get_more && !session.is_broken() {
            runtime::sleep(DELIVERY_TIME).await;
        }
        // After a reset, a client sends what was not read again at once.
        if self.has_lost_sends() || session.socket.unread_bytes() > 0 {
            session.socket.reset();
        } else {
            // The kernel is to deliver what it still holds.
            let _ = set_socket_linger(session.socket.socket(), None);
        }
    }

    /// Whether the leader is to hear of this client although it has no request.
    pub(super) fn has_heartbeat_to_give(&self, session: &Session) -> bool {
        let heartbeat = self.heartbeat.borrow();
        session.is_reading()
            && !heartbeat.frames().is_empty()
            && (self.member.leader() != Leader::Here || heartbeat.known_in != self.member.serving())
    }
}

impl Remoting {
    /// Takes a request for the leader.
    pub(in crate::api::remoting) fn relay(
        self: &Rc<Self>,
        session: &Rc<Session>,
        header: &Header,
        frame: &[u8],
    ) {
        self.hold(session, Held::new(session, header, frame.to_vec()));
    }

    pub(super) fn hold(self: &Rc<Self>, session: &Rc<Session>, held: Option<Held>) {
        if let (Some(connection), Some(held)) = (&session.set, held) {
            connection.queue.borrow_mut().push_back(held);
            Relay::start(self, session, connection);
        }
    }

    /// For when the leader may have changed.
    pub(in crate::api::remoting) fn review_relay(self: &Rc<Self>, session: &Rc<Session>) {
        if let Some(connection) = &session.set {
            connection.review();
            if connection.has_heartbeat_to_give(session) {
                Relay::start(self, session, connection);
            }
        }
    }
}
