//! Decides which connections a stopping member waits for, and which the leader is better without.

use super::routes::is_answered_by_any_member;
use super::{Member, SetConnection};
use crate::api::remoting::Remoting;
use crate::api::remoting::session::Session;
use crate::runtime;
use crate::wire::codes::{NO_ROUTE_AIDS, request as code};
use crate::wire::header::Header;
use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

/// Clients ask for routes every 30 s, so after this long none acts on an older one.
const ROUTE_LIFETIME: Duration = Duration::from_secs(35);
/// A client asks for its routes in a burst, which closing must not cut.
const ROUTE_BURST_TIME: Duration = Duration::from_secs(3);
const LULL: Duration = Duration::from_millis(10);
const LONGEST_WAIT_FOR_A_LULL: Duration = Duration::from_secs(1);

/// What a client uses its connection for.
pub(super) struct Usage {
    pub dialled_port: u16,
    is_java: Cell<bool>,
    has_sent_heartbeat: Cell<bool>,
    /// The uptime of its last request that was neither for a route nor a heartbeat.
    last_work: Cell<Option<Duration>>,
}

impl Usage {
    pub fn new(dialled_port: u16) -> Self {
        let (is_java, has_sent_heartbeat, last_work) = Default::default();
        Self { dialled_port, is_java, has_sent_heartbeat, last_work }
    }

    pub fn note(&self, header: &Header, now: Duration) {
        match header.code {
            code::HEARTBEAT | code::UNREGISTER => self.has_sent_heartbeat.set(true),
            // ringmq's own commands name that language too, and expect the connection to last.
            code::ROUTE => self
                .is_java
                .set(header.language() == "JAVA" && header.field(NO_ROUTE_AIDS).is_none()),
            code if is_answered_by_any_member(code) => {}
            _ => self.last_work.set(Some(now)),
        }
    }

    fn is_only_for_routes(&self) -> bool {
        !self.has_sent_heartbeat.get() && self.last_work.get().is_none()
    }
}

fn is_recent(time: &Cell<Option<Instant>>) -> bool {
    time.get().is_some_and(|time| time.elapsed() < ROUTE_LIFETIME)
}

impl Member {
    /// For when this member begins to hand over, or steps down.
    pub(super) fn note_end_of_lead(&self) {
        if is_recent(&self.last_relayed_for) {
            self.last_offered.set(Some(Instant::now()));
        }
    }
}

impl SetConnection {
    /// For the leader's end of a link, when it closes or the tenure ends.
    pub(super) fn note_relayed_client(&self) {
        if self.link_end.is_some() && self.usage.has_sent_heartbeat.get() {
            self.member.last_relayed_for.set(Some(Instant::now()));
        }
    }

    /// ringmq's own commands do not keep a route for long.
    pub(super) fn note_route_request(&self, header: &Header) {
        if header.code == code::ROUTE
            && header.field(NO_ROUTE_AIDS).is_none()
            && self.is_id_0_of_routes()
        {
            self.member.last_offered.set(Some(Instant::now()));
        }
    }
}

impl Session {
    pub(in crate::api::remoting) fn is_in_a_lull(&self, now: Duration) -> bool {
        self.last_heard.get() + LULL <= now && self.socket.unread_bytes() == 0
    }
}

impl Remoting {
    pub(in crate::api::remoting) fn has_shared_address(&self) -> bool {
        self.member.as_ref().is_some_and(|member| member.has_shared_address)
    }

    /// A balancer may pass a reset on as a plain close, after which Java 4.9 lets an unread request
    /// time out. So a connection is closed between two requests.
    pub(in crate::api::remoting) fn stop_reading_in_a_lull(&self, session: Rc<Session>) {
        let (broker, began) = (self.broker.clone(), Instant::now());
        runtime::spawn(async move {
            while !session.is_in_a_lull(broker.now().uptime)
                && began.elapsed() < LONGEST_WAIT_FOR_A_LULL
            {
                runtime::sleep(LULL / 3).await;
            }
            session.stop_reading();
        });
    }

    /// Whether a client may still send here by a route that it holds. Consumers send heartbeats to
    /// slaves too, so those count only while this member may be somebody's id 0.
    pub(in crate::api::remoting) fn has_clients_to_wait_for(&self) -> bool {
        let Some(member) = &self.member else { return false };
        self.broker.catch_up();
        let now = self.broker.now().uptime;
        let has_just_led =
            member.has_led.get() && member.last_role_change.get().elapsed() < ROUTE_LIFETIME;
        let may_be_id_0 = has_just_led || member.has_shared_address || member.has_route_aids;
        let is_in_use = |session: &Rc<Session>| {
            let Some(connection) = &session.set else { return false };
            connection.link_end.is_some()
                || (may_be_id_0 && !connection.usage.is_only_for_routes())
                || connection.usage.last_work.get().is_some_and(|last| now < last + ROUTE_LIFETIME)
        };
        is_recent(&member.last_offered) || self.sessions.borrow().values().any(is_in_use)
    }

    /// Java keeps to one name server until its connection closes, and tries only one for each poll.
    /// If that were a leader that has gone silent, it would learn of the next one a poll later.
    pub(in crate::api::remoting) fn send_route_polls_to_followers(&self) {
        let Some(member) = self.member.as_ref().filter(|it| !it.has_shared_address) else { return };
        let (status, now) = (member.refresh(), self.broker.now().uptime);
        let own = status.member(&status.address).and_then(|own| own.profile.as_ref());
        let Some(own) = own.filter(|_| status.is_leader()) else { return };
        for session in self.sessions.borrow().values() {
            if let Some(usage) = session.set.as_ref().map(|connection| &connection.usage)
                && usage.dialled_port == own.namesrv_port
                && usage.is_java.get()
                && !session.has_registered.get()
                && usage.is_only_for_routes()
                && session.last_heard.get() + ROUTE_BURST_TIME <= now
            {
                session.stop_reading();
            }
        }
    }
}
