//! The addresses at which a route tells a client to find this broker, or this replica set.

use super::call::Call;
use super::status::Answer;
use crate::replica::{MemberStatus, Phase, Role, SetStatus};
use crate::wire::grpc::{Address, AddressScheme, Code, Endpoints, Status};
use std::net::IpAddr;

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

/// Lists the members that can serve, so that a client moves on by itself when one fails. An endpoint
/// holds only one host name, so otherwise this gives the leader. `None` if there is none to give.
fn of_set(status: &SetStatus, takes_several: bool) -> Option<Endpoints> {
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
    let scheme = addresses.first().map_or(AddressScheme::DomainName, |it| scheme_of(&it.host));
    let is_uniform = addresses.iter().all(|address| scheme_of(&address.host) == scheme);
    if takes_several && is_uniform && scheme != AddressScheme::DomainName {
        return Some(Endpoints { scheme: scheme.into(), addresses });
    }
    let leader = status.member(status.leader.as_ref()?)?.profile.as_ref()?;
    Some(endpoints_at(&leader.host, leader.grpc_port))
}

impl Call {
    /// A lone broker returns the endpoints that the client used, since they work through any proxy or
    /// port mapping. In a cluster or a set they may lead to another broker the next time.
    pub(super) fn own_endpoints(&self, asked: Option<Endpoints>) -> Answer<Endpoints> {
        let (grpc, local) = (&self.grpc, self.connection.local);
        let asked = asked.filter(|asked| !asked.addresses.is_empty());
        if let Some(member) = &grpc.member {
            let Some(shared) = grpc.addresses.host.as_ref().filter(|_| grpc.addresses.is_shared)
            else {
                let status = member.status();
                let own = status.member(&status.address).and_then(|own| own.profile.as_ref());
                // The Node.js client cannot dial a list of addresses.
                return Ok(of_set(&status, !self.is_from_node()).unwrap_or_else(|| match own {
                    Some(own) => endpoints_at(&own.host, own.grpc_port),
                    None => endpoints_at(&local.ip().to_string(), local.port()),
                }));
            };
            // A load balancer may take gRPC on another port than the members do.
            let dialled = asked.iter().flat_map(|it| &it.addresses).find(|it| it.host == *shared);
            let port = dialled.and_then(|address| address.port.try_into().ok());
            return Ok(endpoints_at(shared, port.unwrap_or(local.port())));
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
        of_set(status, true).unwrap().addresses.into_iter().map(|address| address.host).collect()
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
    fn host_names_and_mixed_families_give_only_the_leader() {
        assert_eq!(hosts(&set_at(["a", "b", "c"])), ["b"]);
        assert_eq!(hosts(&set_at(["10.0.0.1", "10.0.0.2", "fd00::3"])), ["10.0.0.2"]);
    }
}
