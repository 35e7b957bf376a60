//! Asks other ringmq brokers for their gRPC and HTTP ports, which name servers do not carry.

use super::view::RESPONSE_TIMEOUT;
use super::{Cluster, lock};
use crate::client::{Incoming, Request};
use crate::wire::codes::request as code;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// Keys of a broker's settings (request 26). RocketMQ's brokers have neither.
const GRPC_PORT_KEY: &str = "ringmqGrpcPort";
const HTTP_PORT_KEY: &str = "ringmqHttpPort";

const PORTS_CACHE_TIME: Duration = Duration::from_secs(2);
const PORTS_CACHE_ENTRIES: usize = 1024;

/// The other ports of a ringmq broker, which name servers do not carry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ports {
    pub grpc: u16,
    pub http: u16,
}

impl Ports {
    pub fn as_properties(self) -> [(&'static str, String); 2] {
        [(GRPC_PORT_KEY, self.grpc.to_string()), (HTTP_PORT_KEY, self.http.to_string())]
    }
}

/// What a broker has said when asked for its ports.
#[derive(Clone, Copy)]
pub(super) enum PortsReply {
    Unanswered,
    /// It is no ringmq, or has refused to say.
    NoPorts,
    Ports(Ports),
}

/// Each broker's reply and the time at which it was asked, by address.
pub(super) type KnownPorts = BTreeMap<String, (Instant, PortsReply)>;

fn read_ports(settings: &Incoming) -> Option<Ports> {
    let text = String::from_utf8_lossy(&settings.body);
    let port = |key: &str| {
        text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('=')?.parse().ok())
    };
    Some(Ports { grpc: port(GRPC_PORT_KEY)?, http: port(HTTP_PORT_KEY)? })
}

impl Cluster {
    /// Returns each broker's ports, or `None` if it is not ringmq or has never reported them.
    pub async fn ports(&self, addresses: &[&str]) -> Vec<Option<Ports>> {
        let now = Instant::now();
        let ask = |&address: &&str| {
            let known = lock(&self.0.ports).get(address).copied();
            let is_stale = known.is_none_or(|(asked, _)| asked + PORTS_CACHE_TIME <= now);
            let call =
                || self.call_address(address, Request::new(code::BROKER_CONFIG), RESPONSE_TIMEOUT);
            (known.map_or(PortsReply::Unanswered, |known| known.1), is_stale.then(call))
        };
        let (calls, mut all) = (addresses.iter().map(ask).collect::<Vec<_>>(), Vec::new());
        for (&address, (mut reply, call)) in addresses.iter().zip(calls) {
            if let Some(call) = call {
                match call.await.map(Incoming::success) {
                    Ok(Ok(settings)) => {
                        reply = read_ports(&settings).map_or(PortsReply::NoPorts, PortsReply::Ports)
                    }
                    Ok(Err(refusal)) => {
                        let error = refusal.to_string();
                        crate::runtime::warn_rarely!(address, error, "a broker hides its ports");
                        if matches!(reply, PortsReply::Unanswered) {
                            reply = PortsReply::NoPorts;
                        }
                    }
                    Err(_) => {}
                }
                let mut known = lock(&self.0.ports);
                if known.len() >= PORTS_CACHE_ENTRIES {
                    known.clear();
                }
                known.insert(address.into(), (Instant::now(), reply));
            }
            all.push(if let PortsReply::Ports(ports) = reply { Some(ports) } else { None });
        }
        all
    }

    /// Whether the broker has answered `ports`, and named none.
    pub fn lacks_grpc(&self, address: &str) -> bool {
        matches!(lock(&self.0.ports).get(address), Some((_, PortsReply::NoPorts)))
    }
}
