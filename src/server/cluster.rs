//! Sets the cluster up at the start: finds out whether there is one, and how to reach its servers.

use super::ServeError;
use super::tls::TlsError;
use crate::broker::BrokerSettings;
use crate::broker::access::AccessSettings;
use crate::client::{Credentials, Tls};
use crate::cluster::{Cluster, ClusterSettings, Dialer, MOST_PEER_CONNECTIONS, SetSettings};
use crate::config::pem::PemFile;
use crate::config::{NameServers, ServeConfig, TlsMode, join_host_port};
use crate::replica::SetHandle;
use std::net::{IpAddr, SocketAddr, ToSocketAddrs, UdpSocket};

/// The kernel sends to an address of its own from that same address. No packet is sent here.
pub(super) fn is_this_machine(address: SocketAddr) -> bool {
    let any: IpAddr = if address.is_ipv4() { [0; 4].into() } else { [0u16; 8].into() };
    let source = UdpSocket::bind((any, 0))
        .and_then(|socket| socket.connect(address).and_then(|()| socket.local_addr()));
    address.ip().is_loopback() || source.is_ok_and(|source| source.ip() == address.ip())
}

fn is_this_broker(name_server: &str, config: &ServeConfig) -> bool {
    let port = name_server.rsplit_once(':').and_then(|(_, port)| port.parse().ok());
    let listen = config.listen.to_canonical();
    let is_listened_on = |found: SocketAddr| {
        let ip = found.ip().to_canonical();
        let is_covered = listen.is_unspecified() && (listen.is_ipv6() || ip.is_ipv4());
        ip == listen || (is_covered && is_this_machine((ip, found.port()).into()))
    };
    // The port is compared first, which usually saves the name look-up.
    port.is_some_and(|port| [config.namesrv_port, config.broker_port].contains(&port))
        && name_server.to_socket_addrs().is_ok_and(|mut found| found.any(is_listened_on))
}

fn is_fellow_member(name_server: &str, config: &ServeConfig) -> bool {
    let mut members = config.peers.iter().flat_map(|peers| &peers.0);
    members.any(|member| join_host_port(&member.host, config.namesrv_port) == name_server)
}

/// A single machine's `broker.conf` names a name server on the port where this broker answers
/// routes itself. With no other name server, it serves alone.
pub(super) fn other_name_servers(config: &ServeConfig) -> Option<NameServers> {
    let all = config.namesrv.clone()?.0.into_iter();
    if config.accept_brokers.is_some() {
        // So one file can serve all brokers of a cluster.
        let is_own = |it: &String| is_this_broker(it, config) || is_fellow_member(it, config);
        return Some(NameServers(all.filter(|it| !is_own(it)).collect()))
            .filter(|it| !it.0.is_empty());
    }
    let (own, others): (Vec<_>, Vec<_>) = all.partition(|it| is_this_broker(it, config));
    match (own.first(), others.is_empty()) {
        (Some(own), true) => tracing::info!("the name server {own} is this broker: serving alone"),
        (Some(own), false) => tracing::warn!(
            "the name server {own} is this broker, so it registers with the others only; \
             if RocketMQ's name server belongs there, choose another --namesrv-port"
        ),
        (None, _) => {}
    }
    (!others.is_empty()).then_some(NameServers(others))
}

pub(super) fn peer_tls(config: &ServeConfig) -> Result<Option<Tls>, TlsError> {
    let own = config.tls_cert.as_deref().zip(config.tls_key.as_deref());
    let own = own.map(|(own, key)| [PemFile("--tls-cert", own), PemFile("--tls-key", key)]);
    let trusted = config.peer_ca.as_deref().map(|path| PemFile("--peer-ca", path));
    Ok(trusted.map(|trusted| Tls::load(trusted, own)).transpose()?)
}

pub(super) fn dialer(config: &ServeConfig, access: &AccessSettings) -> Result<Dialer, TlsError> {
    let tls = peer_tls(config)?;
    let credentials = access.administrator.as_ref().map(|user| Credentials {
        user: user.name.to_string(),
        secret: user.secret.reveal().into(),
    });
    if config.is_in_cluster() && config.tls == TlsMode::Enforced && tls.is_none() {
        tracing::warn!("without --peer-ca, brokers that take only TLS cannot be reached");
    }
    if config.is_in_cluster() && config.access_control && credentials.is_none() {
        tracing::warn!(
            "without --admin-secret-file, brokers with access control cannot be asked, and users, \
             rules and groups are not shared with them"
        );
    }
    Ok(Dialer { tls, credentials })
}

/// Subtracts the connections to peers from `descriptors`, so that peers and clients together stay
/// within the limit on open files.
pub(super) fn prepare(
    config: &ServeConfig,
    broker: BrokerSettings,
    port: u16,
    dialer: Dialer,
    set: Option<&SetHandle>,
    descriptors: &mut u64,
) -> Result<Option<Cluster>, ServeError> {
    if !config.is_in_cluster() {
        return Ok(None);
    }
    let most_peer_connections = MOST_PEER_CONNECTIONS.min(*descriptors as usize / 4);
    *descriptors -= most_peer_connections as u64;
    let advertise = config.shared_address.as_ref().or(config.advertise.as_ref());
    let has_shared_address = config.shared_address.is_some();
    let settings = ClusterSettings {
        name_servers: config.namesrv.clone().map(|all| all.0).unwrap_or_default(),
        accepted_networks: config.accept_brokers.clone().map(|all| all.0),
        broker,
        advertised_host: advertise.map(|advertise| advertise.host.clone()),
        listen: config.listen,
        port,
        dialer,
        most_peer_connections,
        set: set.map(|set| SetSettings { handle: set.clone(), has_shared_address }),
    };
    Cluster::new(settings).map(Some).map_err(ServeError::Thread)
}
