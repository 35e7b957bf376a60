//! The cluster as a broker with `--accept-brokers` sees it. It asks nobody, but reads its registry.

use super::listing::Listed;
use super::peers::Peer;
use super::registry::Registry;
use super::view::{RESPONSE_TIMEOUT, with_own_part};
use super::{Cluster, PeerError, own_broker_data};
use crate::broker::Broker;
use crate::client::Request;
use crate::config::join_host_port;
use crate::runtime;
use crate::wire::bodies::{BrokerData, ClusterInfo, MASTER_ID, Route};
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

/// For this long after a start, routes and the list of brokers wait for the known brokers to register.
/// Without them, a client would send each key to another queue until its next poll, and a command would take
/// them for down.
const SETTLING_TIME: Duration = Duration::from_millis(1500);
const SETTLING_CHECK_INTERVAL: Duration = Duration::from_millis(20);

impl Registry {
    pub async fn wait_until_settled(&self, broker: &Broker) {
        let own_name = &broker.settings().broker_name;
        let is_settled = || {
            let tables = self.tables();
            // Only a set's leader registers its topics.
            let has_come = |name: &str| {
                name == own_name || tables.broker(name).is_some_and(|it| it.master().is_some())
            };
            broker.catalog().known_brokers().all(|known| !known.is_ringmq || has_come(&known.name))
        };
        while self.started.elapsed() < SETTLING_TIME && !is_settled() {
            runtime::sleep(SETTLING_CHECK_INTERVAL).await;
        }
    }
}

impl Cluster {
    /// `None` unless this broker is a name server.
    pub fn registry(&self) -> Option<&Registry> {
        self.0.registry.as_ref()
    }

    /// An address at which this process reaches its own broker.
    pub(super) fn local_address(&self) -> String {
        let settings = &self.0.settings;
        let listen = Some(settings.listen).filter(|ip| !ip.is_unspecified());
        let ip = listen.unwrap_or(IpAddr::V4(Ipv4Addr::LOCALHOST));
        join_host_port(&settings.advertised_host.clone().unwrap_or(ip.to_string()), settings.port)
    }

    pub(super) fn registered_brokers(&self, registry: &Registry) -> ClusterInfo {
        let (mut all, own) = (registry.tables().brokers(), &self.0.settings.broker);
        all.add(BrokerData {
            cluster: own.cluster.clone(),
            broker_name: own.broker_name.clone(),
            broker_addrs: [(MASTER_ID.into(), self.local_address())].into(),
            enable_acting_master: false,
        });
        all
    }

    pub(super) async fn registered_route(
        registry: &Registry,
        broker: &Broker,
        topic: &str,
        own_address: &str,
    ) -> Route {
        let own_name = &broker.settings().broker_name;
        registry.wait_until_settled(broker).await;
        let tables = registry.tables();
        let own = Listed::find(topic, &broker.catalog(), &broker.settings());
        let own = own.map(|own| Listed { perm: tables.offered_perm(own_name, own.perm), ..own });
        with_own_part(tables.route(topic), own, own_broker_data(broker, own_address))
    }

    /// Each member of a replica set has a registry of its own. One that is down has forgotten it, so
    /// only those that are up are told.
    pub async fn tell_other_members(&self, request: &Request) -> Result<(), PeerError> {
        let Some(status) = self.0.settings.set.as_ref().map(|set| set.handle.status()) else {
            return Ok(());
        };
        let others =
            status.members.iter().filter(|it| it.is_reachable && it.address != status.address);
        let addresses = others.filter_map(|it| it.profile.as_ref());
        let call = |address: String| {
            let call =
                self.0.peers.call(Peer::Broker(address.clone()), request.clone(), RESPONSE_TIMEOUT);
            (address, call)
        };
        let calls = addresses.map(|it| call(join_host_port(&it.host, it.namesrv_port)));
        for (address, call) in calls.collect::<Vec<_>>() {
            call.await?.success().map_err(|cause| PeerError::Failed { address, cause })?;
        }
        Ok(())
    }
}
