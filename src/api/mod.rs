//! Protocol adapters: connections, mapped to the broker's operations.

pub mod budget;
pub mod grpc;
pub mod http;
pub mod remoting;

use std::net::SocketAddr;

/// Some clients cannot decode an IPv6 host, so `::ffff:a.b.c.d` becomes `a.b.c.d`.
fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}
