//! What a change of leader does to a core's connections.

use crate::api::remoting::Remoting;
use crate::api::remoting::session::Session;
use crate::replica::RoleChange;
use std::rc::Rc;
use std::time::Instant;

impl Remoting {
    fn all_sessions(&self) -> Vec<Rc<Session>> {
        self.sessions.borrow().values().cloned().collect()
    }

    pub(in crate::api::remoting) fn change_role(self: &Rc<Self>, change: RoleChange) {
        let Some(member) = &self.member else { return };
        member.refresh();
        member.last_role_change.set(Instant::now());
        if let RoleChange::Lead { tenure, .. } = change {
            member.tenure.set(Some(tenure));
            member.has_led.set(true);
        } else if member.tenure.take().is_some() {
            let sessions = self.sessions.borrow();
            sessions.values().flat_map(|it| &it.set).for_each(|it| it.note_relayed_client());
            member.note_end_of_lead();
        }
        for session in self.all_sessions() {
            if let (Some(connection), RoleChange::Follow) = (&session.set, change) {
                connection.lose_own_sends(&session);
                connection.link_end.iter().for_each(|end| end.send_end(&session));
            }
            self.review_relay(&session);
        }
    }

    pub(in crate::api::remoting) fn note_set_change(self: &Rc<Self>) {
        let Some(member) = &self.member else { return };
        let status = member.refresh();
        for session in self.all_sessions() {
            let end = session.set.as_ref().and_then(|connection| connection.link_end.as_ref());
            if end.is_some_and(|end| end.has_lost_member(&status)) {
                session.stop_reading();
            }
            self.review_relay(&session);
        }
    }

    /// What relays hold does not count, since it is for the next leader.
    pub(in crate::api::remoting) fn has_taken_requests(&self) -> bool {
        let has_sends = |session: &Rc<Session>| {
            session.set.as_ref().is_some_and(|connection| connection.own_sends(session).0 > 0)
        };
        self.member.as_ref().is_some_and(|member| member.open_requests.get() > 0)
            || self.sessions.borrow().values().any(has_sends)
    }
}
