//! The addresses at which a route tells a client to find this broker, or this replica set.

use super::call::Call;
use super::member::Member;
use super::status::Answer;
use crate::replica::{MemberStatus, Phase, Role, SetStatus};
use crate::wire::grpc::{Address, AddressScheme, Code, Endpoints, Status};
use std::net::IpAddr;
use std::time::Instant;

const ADDRESSES: usize = 8;
pub(super) const NAME_BYTES: usize = 255;

pub(super) fn endpoints_at(host: &str, port: u16) -> Endpoints {
    let addresses = vec![Address { host: host.into(), port: port.into() }];
    Endpoints { scheme: scheme_of(host).into(), addresses }
}

fn scheme_of(host: &str) -> AddressScheme {
    match host.parse() {
        Ok(IpAddr::V4(_)) => AddressScheme::Ipv4,
        Ok(IpAddr::V6(_)) => AddressScheme::Ipv6,
        Err(_) => AddressScheme::DomainName,
    }
}

/// Lists the members that can serve, so that a client moves on by itself when one fails. `None`
/// unless all have IP addresses of one family, since an endpoint can list no others.
fn list_of(status: &SetStatus) -> Option<Endpoints> {
    let address = |member: &MemberStatus| {
        let profile = member.profile.as_ref()?;
        Some(Address { host: profile.host.clone(), port: profile.grpc_port.into() })
    };
    // Without a leader, this member may be the one that is cut off, so it leaves out none for that.
    let can_serve = |member: &&MemberStatus| {
        let is_running = matches!(member.phase, Some(Phase::Running | Phase::CatchingUp));
        let is_up = status.leader.is_none() || (member.is_reachable && is_running);
        is_up && !member.is_stopping && member.role != Role::Invited
    };
    let addresses: Vec<_> = status.members.iter().filter(can_serve).filter_map(address).collect();
    as_list(addresses)
}

pub(super) fn as_list(addresses: Vec<Address>) -> Option<Endpoints> {
    let scheme = addresses.first().map_or(AddressScheme::DomainName, |it| scheme_of(&it.host));
    let is_uniform = addresses.iter().all(|address| scheme_of(&address.host) == scheme);
    let can_be_listed = is_uniform && scheme != AddressScheme::DomainName;
    can_be_listed.then(|| Endpoints { scheme: scheme.into(), addresses })
}

impl Call {
    /// The Node.js client cannot. The Python client would look for the whole list in the certificate.
    pub(super) fn can_dial_lists(&self) -> bool {
        !(self.is_from_node() || self.is_tls && self.language() == "PYTHON")
    }

    fn endpoints_of_set(&self, member: &Member, asked: Option<Endpoints>) -> Endpoints {
        let (addresses, local) = (&self.grpc.addresses, self.connection.local);
        if let Some(shared) = addresses.host.as_ref().filter(|_| addresses.is_shared) {
            // A load balancer may take gRPC on another port than the members do.
            let dialled = asked.iter().flat_map(|it| &it.addresses).find(|it| it.host == *shared);
            let port = dialled.and_then(|address| address.port.try_into().ok());
            return endpoints_at(shared, port.unwrap_or(local.port()));
        }
        let status = member.status();
        if let Some(list) = list_of(&status).filter(|_| self.can_dial_lists()) {
            return list;
        }
        member.last_single_route.set(Some(Instant::now()));
        let single = status.member(status.leader.as_ref().unwrap_or(&status.address));
        match single.and_then(|single| single.profile.as_ref()) {
            Some(profile) => endpoints_at(&profile.host, profile.grpc_port),
            None => endpoints_at(&local.ip().to_string(), local.port()),
        }
    }

    /// A lone broker returns the endpoints that the client used, since they work through any proxy or
    /// port mapping. In a cluster or a set they may lead to another broker the next time.
    pub(super) fn own_endpoints(&self, asked: Option<Endpoints>) -> Answer<Endpoints> {
        let (grpc, local) = (&self.grpc, self.connection.local);
        let asked = asked.filter(|asked| !asked.addresses.is_empty());
        if let Some(member) = &grpc.member {
            return Ok(self.endpoints_of_set(member, asked));
        }
        let Some(asked) = asked.filter(|_| grpc.cluster.is_none()) else {
            let host = grpc.addresses.host.clone().unwrap_or_else(|| local.ip().to_string());
            return Ok(endpoints_at(&host, local.port()));
        };
        let is_legal = |address: &Address| (1..=NAME_BYTES).contains(&address.host.len());
        if asked.addresses.len() > ADDRESSES || !asked.addresses.iter().all(is_legal) {
            let cause =
                format!("endpoints holds at most {ADDRESSES} hosts, of 1 to {NAME_BYTES} bytes");
            return Err(Status::new(Code::IllegalAccessPoint, cause));
        }
        Ok(asked)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::replica::Profile;

    /// The second member leads.
    fn set_at(hosts: [&str; 3]) -> SetStatus {
        let member = |host: &str| MemberStatus {
            address: host.into(),
            role: Role::Follower,
            is_reachable: true,
            is_in_step: true,
            is_stopping: false,
            lag_bytes: None,
            phase: Some(Phase::Running),
            profile: Some(Profile { host: host.into(), grpc_port: 8081, ..Profile::default() }),
            disk: None,
            clock_skew_millis: None,
        };
        let (leader, members) = (Some(hosts[1].into()), hosts.map(member).into());
        SetStatus { leader, members, ..SetStatus::default() }
    }

    fn hosts(status: &SetStatus) -> Vec<String> {
        list_of(status).unwrap().addresses.into_iter().map(|address| address.host).collect()
    }

    #[test]
    fn members_that_stop_are_left_out_and_unreachable_ones_only_while_there_is_a_leader() {
        let mut status = set_at(["10.0.0.1", "10.0.0.2", "10.0.0.3"]);
        (status.members[0].is_stopping, status.members[2].is_reachable) = (true, false);
        assert_eq!(hosts(&status), ["10.0.0.2"]);
        status.leader = None;
        assert_eq!(hosts(&status), ["10.0.0.2", "10.0.0.3"]);
    }

    #[test]
    fn host_names_and_mixed_families_cannot_be_listed() {
        assert_eq!(list_of(&set_at(["a", "b", "c"])), None);
        assert_eq!(list_of(&set_at(["10.0.0.1", "10.0.0.2", "fd00::3"])), None);
    }
}
