//! The cluster at start: whether there is one, and how its other servers are reached.

use super::ServeError;
use super::tls::TlsError;
use crate::broker::BrokerSettings;
use crate::broker::access::AccessSettings;
use crate::client::{Credentials, Tls};
use crate::cluster::{Cluster, ClusterSettings, Dialer, MOST_PEER_CONNECTIONS};
use crate::config::pem::PemFile;
use crate::config::{ServeConfig, TlsMode};

pub(super) fn dialer(config: &ServeConfig, access: &AccessSettings) -> Result<Dialer, TlsError> {
    let own = config.tls_cert.as_deref().zip(config.tls_key.as_deref());
    let own = own.map(|(own, key)| [PemFile("--tls-cert", own), PemFile("--tls-key", key)]);
    let trusted = config.peer_ca.as_deref().map(|path| PemFile("--peer-ca", path));
    let tls = trusted.map(|trusted| Tls::load(trusted, own)).transpose()?;
    let credentials = access.administrator.as_ref().map(|user| Credentials {
        user: user.name.to_string(),
        secret: user.secret.reveal().into(),
    });
    if config.namesrv.is_some() && config.tls == TlsMode::Enforced && tls.is_none() {
        tracing::warn!("without --peer-ca, brokers that take only TLS cannot be reached");
    }
    if config.namesrv.is_some() && config.access_control && credentials.is_none() {
        tracing::warn!("without --admin-secret-file, brokers with access control cannot be asked");
    }
    Ok(Dialer { tls, credentials })
}

/// Takes its part of `descriptors`, so that peers and clients together leave the reserve alone.
pub(super) fn prepare(
    config: &ServeConfig,
    broker: BrokerSettings,
    port: u16,
    dialer: Dialer,
    descriptors: &mut u64,
) -> Result<Option<Cluster>, ServeError> {
    let Some(name_servers) = config.namesrv.clone() else { return Ok(None) };
    let most_peer_connections = MOST_PEER_CONNECTIONS.min(*descriptors as usize / 4);
    *descriptors -= most_peer_connections as u64;
    let settings = ClusterSettings {
        name_servers: name_servers.0,
        broker,
        advertised_host: config.advertise.as_ref().map(|advertise| advertise.host.clone()),
        listen: config.listen,
        port,
        dialer,
        most_peer_connections,
    };
    Cluster::new(settings).map(Some).map_err(ServeError::Thread)
}
