//! The addresses that the broker gives to clients, and stores in their messages.

use std::net::{IpAddr, SocketAddr};

/// How clients are told to reach the broker. What is not set is taken from the connection.
#[derive(Clone, Debug)]
pub struct Addresses {
    pub host: Option<String>,
    pub ip: Option<IpAddr>,
    pub port: u16,
    /// These are of `--shared-address`, so routes name no member of the replica set.
    pub is_shared: bool,
    pub has_route_aids: bool,
}

impl Addresses {
    /// The address that a stored message names as its broker, for a client that dialled `local`.
    /// It has the Remoting port whatever the protocol, since tools look messages up there.
    pub(super) fn store_host(&self, local: SocketAddr) -> SocketAddr {
        SocketAddr::new(self.ip.unwrap_or(local.ip().to_canonical()), self.port)
    }
}

/// Some clients cannot decode an IPv6 host, so `::ffff:a.b.c.d` becomes `a.b.c.d`.
pub(super) fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}
