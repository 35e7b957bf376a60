//! Finds the brokers to exchange definitions with, and says what this one is to be remembered as.

use crate::broker::Broker;
use crate::cluster::{Cluster, lock};
use crate::config::join_host_port;
use crate::wire::bodies::ClusterInfo;
use crate::wire::sharing::{KnownBroker, KnownMember};
use std::collections::BTreeMap;

/// Another broker of the cluster.
pub(super) struct Partner {
    pub name: String,
    /// The leader's comes first, if it is known.
    pub addresses: Vec<String>,
    pub is_listed: bool,
    /// The cluster has neither remembered nor forgotten it.
    pub is_new: bool,
    /// As far as is known. One that was removed may have come back.
    pub is_ringmq: bool,
}

impl Partner {
    pub fn as_known(&self) -> KnownBroker {
        let member = |address: &String| KnownMember { address: address.clone(), grpc_port: None };
        let members = self.addresses.iter().map(member).collect();
        KnownBroker { name: self.name.clone(), members, ..KnownBroker::default() }
    }
}

/// Those that are, or may be, ringmq.
pub(super) fn partners(broker: &Broker, listed: &ClusterInfo) -> Vec<Partner> {
    all_partners(broker, listed).into_iter().filter(|it| it.is_ringmq || it.is_new).collect()
}

/// With those that are taken for Apache RocketMQ's, which a wrong admin secret may have caused.
pub(super) fn all_partners(broker: &Broker, listed: &ClusterInfo) -> Vec<Partner> {
    let (catalog, own) = (broker.catalog(), broker.settings());
    let mut all = BTreeMap::new();
    for known in catalog.known_brokers().filter(|known| known.is_ringmq) {
        let addresses = known.members.into_iter().map(|member| member.address).collect();
        all.insert(known.name, (addresses, false));
    }
    for (name, data) in &listed.broker_addr_table {
        if data.cluster == own.cluster {
            let addresses: Vec<_> = data.broker_addrs.values().cloned().collect();
            all.insert(name.clone(), (addresses, true));
        }
    }
    all.retain(|name, (addresses, _)| *name != own.broker_name && !addresses.is_empty());
    let partner = |(name, (addresses, is_listed)): (String, _)| Partner {
        is_new: !catalog.has_heard_of(&name),
        is_ringmq: catalog
            .known_broker(&name)
            .map_or(catalog.has_heard_of(&name), |it| it.is_ringmq),
        name,
        addresses,
        is_listed,
    };
    all.into_iter().map(partner).collect()
}

impl Cluster {
    /// The name servers that are up, and that hold this cluster's definitions.
    pub(super) fn holders_of_definitions(&self) -> Vec<String> {
        let all = self.registration_statuses().filter(|_| self.registry().is_none());
        all.filter(|(_, it)| it.is_reachable && it.has_definitions).map(|it| it.0.into()).collect()
    }

    /// `None` while this broker has no place in the cluster.
    pub(super) fn own_description(&self) -> Option<KnownBroker> {
        let settings = &self.0.settings;
        let is_registered = self.registration_statuses().any(|(_, it)| it.is_registered);
        if !is_registered && self.registry().is_none() {
            return None;
        }
        let members = match settings.set.as_ref().filter(|set| !set.has_shared_address) {
            Some(set) => {
                let status = set.handle.status();
                let profiles = status.members.iter().filter_map(|member| member.profile.as_ref());
                let member = |it: &crate::replica::Profile| KnownMember {
                    address: join_host_port(&it.host, it.broker_port),
                    grpc_port: Some(it.grpc_port),
                };
                profiles.map(member).collect()
            }
            None => {
                let is_named =
                    settings.advertised_host.is_some() || !settings.listen.is_unspecified();
                let address = lock(&self.0.registered_address).clone();
                let address = address.or_else(|| is_named.then(|| self.local_address()));
                Vec::from_iter(address.map(|address| KnownMember { address, grpc_port: None }))
            }
        };
        let (name, shares_users) = (settings.broker.broker_name.clone(), self.0.sync.key.is_some());
        Some(KnownBroker { name, members, is_ringmq: true, shares_users, waiting_changes: 0 })
    }
}
