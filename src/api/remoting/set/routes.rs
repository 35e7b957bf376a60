//! The requests that every member answers itself, also without a majority, and the addresses in them.

use super::{Leader, SetConnection};
use crate::api::remoting::Remoting;
use crate::api::remoting::caller::Caller;
use crate::api::remoting::dispatch::Handler;
use crate::api::remoting::name_server;
use crate::api::remoting::request::Request;
use crate::config::join_host_port;
use crate::replica::{MemberStatus, Phase, Role, SetStatus};
use crate::wire::bodies::MASTER_ID;
use crate::wire::codes::request as code;
use std::collections::BTreeMap;
use std::rc::Rc;

pub(super) fn is_answered_by_any_member(request_code: i32) -> bool {
    matches!(request_code, code::ROUTE | code::CLUSTER)
        || is_about_this_member(request_code)
        || name_server::is_from_broker(request_code)
}

fn is_about_this_member(request_code: i32) -> bool {
    matches!(request_code, code::SET_STATUS | code::BROKER_CONFIG | code::UPDATE_BROKER_CONFIG)
}

fn has_catalog(phase: Phase) -> bool {
    matches!(phase, Phase::CatchingUp | Phase::Running)
}

/// The leader as id 0, and the other members that can relay as slaves. Producers dial only id 0, and
/// keep it for 30 s, so if the leader is unknown or stopping, another member stands there.
fn broker_addresses(status: &SetStatus) -> BTreeMap<String, String> {
    let is_own = |member: &MemberStatus| member.address == status.address;
    let is_leader = |member: &MemberStatus| status.leader.as_ref() == Some(&member.address);
    let stays = |member: &MemberStatus| {
        let is_stopping = member.is_stopping || (is_own(member) && status.is_stopping);
        let has_joined = member.role != Role::Invited && member.phase.is_some_and(has_catalog);
        !is_stopping
            && (is_leader(member) || (has_joined && (member.is_reachable || is_own(member))))
    };
    let mut listed: Vec<_> = (1..)
        .zip(&status.members)
        .filter(|(_, member)| stays(member))
        .filter_map(|(id, member)| Some((id, member, member.profile.as_ref()?)))
        .collect();
    listed.sort_by_key(|(_, member, _)| (!is_leader(member), !is_own(member), !member.is_in_step));
    let rows = listed.into_iter().enumerate().map(|(rank, (id, _, profile))| {
        let id: String = if rank == 0 { MASTER_ID.into() } else { u32::to_string(&id) };
        (id, join_host_port(&profile.host, profile.broker_port))
    });
    rows.collect()
}

impl SetConnection {
    /// By broker id. `None` if the route is to name only the address that this client has reached.
    pub fn broker_addresses(&self) -> Option<BTreeMap<String, String>> {
        let addresses = broker_addresses(&self.member.set().status());
        Some(addresses).filter(|all| !all.is_empty() && !self.member.has_shared_address)
    }

    pub(super) fn is_id_0_of_routes(&self) -> bool {
        let status = self.member.set().status();
        let own = status.member(&status.address).and_then(|own| own.profile.as_ref());
        let first = self.broker_addresses().and_then(|mut all| all.remove(MASTER_ID));
        first.is_some() && first == own.map(|own| join_host_port(&own.host, own.broker_port))
    }

    /// Whether a request may change something.
    pub fn is_served_by_leader(&self) -> bool {
        self.member.serving().is_some()
    }
}

impl Remoting {
    /// A follower asks the leader where its own catalog may be out of date. So it does after any
    /// refusal, since the topic or the user may just have been made.
    pub(super) async fn answer_locally(
        self: &Rc<Self>,
        connection: &SetConnection,
        handler: Handler,
        request: Request,
        frame: Vec<u8>,
    ) {
        let (session, caller) = (request.session.clone(), Caller::of(&request.header));
        let (request_code, status) = (request.header.code, connection.member.refresh());
        if !session.has_registered.get() {
            connection.note_route_request(&request.header);
        }
        let is_final = connection.link_end.is_some()
            || connection.is_served_by_leader()
            || is_about_this_member(request_code)
            || name_server::is_from_broker(request_code)
            // The leader would not know that this is a broker, which need not sign.
            || (session.has_registered.get() && self.broker.has_access_control());
        let needs_catalog = request_code == code::ROUTE || self.broker.has_access_control();
        if !is_final && needs_catalog && !has_catalog(status.phase) {
            return self.ask_leader(&session, frame, None);
        }
        let must_create = request.header.field("topic").is_some_and(|topic| {
            self.broker.settings().provides_topic(topic)
                && self.broker.catalog().find_topic(topic).is_none()
        });
        let is_behind = needs_catalog && status.phase != Phase::Running;
        let response = handler(request).await.unwrap_or_else(|failure| failure);
        let is_doubtful = must_create || is_behind || !response.is_success();
        if is_doubtful && !is_final && connection.member.leader() != Leader::Unknown {
            self.ask_leader(&session, frame, Some(response));
        } else {
            response.send(&session, caller);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::replica::Profile;

    /// The ids and hosts that member `b` gives, while `a` leads.
    fn route_after(change: impl FnOnce(&mut SetStatus)) -> String {
        let member = |host: &str| MemberStatus {
            address: host.into(),
            role: Role::Follower,
            is_reachable: true,
            is_in_step: true,
            is_stopping: false,
            lag_bytes: None,
            phase: Some(Phase::Running),
            profile: Some(Profile { host: host.into(), broker_port: 1, ..Profile::default() }),
            disk: None,
            clock_skew_millis: None,
        };
        let mut status = SetStatus {
            address: "b".into(),
            leader: Some("a".into()),
            members: ["a", "b", "c"].map(member).into(),
            ..SetStatus::default()
        };
        change(&mut status);
        let rows = broker_addresses(&status).into_iter();
        Vec::from_iter(rows.map(|(id, address)| format!("{id}={}", &address[..1]))).join(" ")
    }

    #[test]
    fn id_0_is_the_leader_or_else_a_member_that_stays() {
        assert_eq!(route_after(|_| {}), "0=a 2=b 3=c");
        assert_eq!(route_after(|set| set.members[2].is_reachable = false), "0=a 2=b");
        assert_eq!(route_after(|set| set.leader = None), "0=b 1=a 3=c");
        assert_eq!(route_after(|set| set.members[0].is_stopping = true), "0=b 3=c");
        assert_eq!(route_after(|set| (set.leader, set.is_stopping) = (None, true)), "0=a 3=c");
    }
}
