//! The leader's end of a link. It is served like a client's connection, but only in the tenure in
//! which it was opened.

use super::control::Control;
use super::leaving::Usage;
use super::{Member, SetConnection};
use crate::api::addresses::Addresses;
use crate::api::budget::ConnectionPermit;
use crate::api::remoting::Remoting;
use crate::api::remoting::pending_input::PendingInput;
use crate::api::remoting::session::{Rejection, Session};
use crate::model::Tenure;
use crate::peer::RelayHeader;
use crate::replica::{Address, SetStatus};
use crate::runtime::{self, DetachedStream};
use std::cell::{Cell, OnceCell};
use std::rc::Rc;

#[derive(Default)]
pub(super) struct LinkEnd {
    /// `None` if this member did not lead.
    tenure: Option<Tenure>,
    /// The member at the other end.
    member: OnceCell<Address>,
    was_member_reachable: Cell<bool>,
    pub has_route_aids: Cell<bool>,
    taken: Cell<u64>,
    is_repeat_next: Cell<bool>,
    has_sent_end: Cell<bool>,
}

impl LinkEnd {
    /// Once false it stays so. The link is still read, since to close it with unread bytes would
    /// discard the last answers.
    pub fn is_taking(&self, member: &Member) -> bool {
        self.tenure.is_some() && self.tenure == member.serving()
    }

    pub fn greet(&self, address: &str, has_route_aids: bool) {
        self.has_route_aids.set(has_route_aids);
        self.member.get_or_init(|| address.into());
        self.was_member_reachable.set(true);
    }

    pub fn expect_repeat(&self) {
        self.is_repeat_next.set(true);
    }

    /// Returns whether the next frame is a repeat.
    pub fn count_frame(&self) -> bool {
        self.taken.update(|taken| taken + 1);
        self.is_repeat_next.take()
    }

    /// The relay reads nothing after this.
    pub fn send_end(&self, session: &Session) {
        if !self.has_sent_end.replace(true) {
            session.queue(|out| Control::End { taken: self.taken.get() }.write(out));
        }
    }

    /// A silent member's link stays open, and its client's notices would be lost in it.
    pub fn has_lost_member(&self, status: &SetStatus) -> bool {
        let member = self.member.get().and_then(|address| status.member(address));
        let is_reachable = member.is_some_and(|member| member.is_reachable);
        self.was_member_reachable.replace(is_reachable) && !is_reachable
    }
}

impl Remoting {
    pub(in crate::api::remoting) fn serve_link(
        self: Rc<Self>,
        header: RelayHeader,
        stream: DetachedStream,
        permit: ConnectionPermit,
    ) {
        let Some(member) = &self.member else { return };
        let tenure = member.serving().filter(|_| !self.shutdown.has_begun());
        let end = LinkEnd { tenure, ..LinkEnd::default() };
        let connection = SetConnection::new(member.clone(), Some(end), Usage::new(0));
        // Offset ids name the member that the client reached, which it can reach again.
        let addresses = match self.addresses.is_shared {
            true => self.addresses.clone(),
            false => {
                Addresses { host: None, ip: None, port: header.dialled.port(), ..self.addresses }
            }
        };
        let session = self.add_session(Session::new(
            self.new_connection_id(),
            stream.attach(),
            [header.dialled, header.client],
            &addresses,
            self.budget.clone(),
            Some(connection.clone()),
            &self.broker,
        ));
        if self.tls.is_enforced() && !header.is_tls {
            session.rejection.set(Some(Rejection::Cleartext));
        }
        if let (Some(end), None) = (&connection.link_end, tenure) {
            end.send_end(&session);
        }
        let pending_input = PendingInput::new(&self.budget.memory.input);
        runtime::spawn(self.run_session(session, pending_input, permit));
    }
}
