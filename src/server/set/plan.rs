//! Checks the flags of a replica set, and finds out which of `--peers` this broker is.

use crate::config::{Ack, Advertise, ServeConfig};
use crate::replica::wire::is_plain_text;
use crate::replica::{Address, MOST_MEMBERS};
use crate::server::access::{self, AccessError};
use crate::server::cluster::is_this_machine;
use std::net::{IpAddr, Ipv6Addr, ToSocketAddrs};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

const ELECTION_TIMEOUTS: RangeInclusive<Duration> =
    Duration::from_millis(100)..=Duration::from_secs(60);
const DEFAULT_PEER_PORT: u16 = 10912;
const SHORTEST_SECRET: usize = 16;

#[derive(Debug, thiserror::Error)]
pub enum PeersError {
    #[error("{0}")]
    Flags(String),
    #[error(transparent)]
    Secret(#[from] AccessError),
}

pub struct PeerPlan {
    /// This member's entry of `peers`.
    pub address: Address,
    pub peers: Vec<Address>,
    /// The host of that entry.
    pub host: String,
    /// The port to listen on.
    pub port: u16,
    pub secret: Option<Vec<u8>>,
}

fn refuse<T>(cause: impl Into<String>) -> Result<T, PeersError> {
    Err(PeersError::Flags(cause.into()))
}

fn address_of(Advertise { host, port }: &Advertise, default_port: u16) -> Address {
    let port = port.unwrap_or(default_port);
    match host.parse::<Ipv6Addr>() {
        Ok(_) => format!("[{host}]:{port}").into(),
        Err(_) => format!("{}:{port}", host.to_ascii_lowercase()).into(),
    }
}

fn ips_of(host: &str) -> Vec<IpAddr> {
    (host, 0)
        .to_socket_addrs()
        .into_iter()
        .flatten()
        .map(|found| found.ip().to_canonical())
        .collect()
}

fn find_own(config: &ServeConfig, entries: &[Advertise]) -> Result<usize, PeersError> {
    if let Some(number) = config.node_id.map(usize::from) {
        return match number <= entries.len() {
            true => Ok(number - 1),
            false => {
                refuse(format!("--node-id is {number}, but --peers has {} entries", entries.len()))
            }
        };
    }
    let listen = config.listen.to_canonical();
    let is_advertised = |entry: &Advertise| {
        config.advertise.as_ref().is_some_and(|own| own.host.eq_ignore_ascii_case(&entry.host))
    };
    let is_listened_on = |entry: &Advertise| {
        let is_own = |ip: IpAddr| {
            ip == listen || (listen.is_unspecified() && is_this_machine((ip, 1).into()))
        };
        ips_of(&entry.host).into_iter().any(is_own)
    };
    let matching = |test: &dyn Fn(&Advertise) -> bool| {
        Vec::from_iter((0..entries.len()).filter(|&at| test(&entries[at])))
    };
    let mut own = matching(&is_advertised);
    if own.is_empty() {
        own = matching(&is_listened_on);
    }
    if own.len() > 1 {
        own.retain(|&at| entries[at].port.is_none_or(|port| port == config.peer_port));
    }
    match own[..] {
        [only] => Ok(only),
        _ => refuse(
            "cannot tell which entry of --peers this broker is; list its --advertise or --listen \
             address there once, or give --node-id",
        ),
    }
}

/// `None` for a lone broker.
pub fn check_peers(config: &ServeConfig) -> Result<Option<PeerPlan>, PeersError> {
    let Some(entries) = config.peers.as_ref().map(|peers| &peers.0) else {
        let stray = [
            ("--node-id", config.node_id.is_some()),
            ("--peer-secret-file", config.peer_secret_file.is_some()),
            ("--shared-address", config.shared_address.is_some()),
            ("--route-aids", config.route_aids),
        ];
        return stray
            .iter()
            .find(|flag| flag.1)
            .map_or(Ok(None), |flag| refuse(format!("{} needs --peers", flag.0)));
    };
    let peers: Vec<_> = entries.iter().map(|entry| address_of(entry, config.peer_port)).collect();
    if !(2..=MOST_MEMBERS).contains(&peers.len()) {
        return refuse(format!(
            "--peers must list this broker and 1 to {} others",
            MOST_MEMBERS - 1
        ));
    }
    if let Some(twice) =
        peers.iter().find(|&peer| peers.iter().filter(|&it| it == peer).count() > 1)
    {
        return refuse(format!("--peers lists {twice} twice"));
    }
    if entries.iter().any(|entry| entry.port == Some(0))
        || !peers.iter().all(|peer| is_plain_text(peer))
    {
        return refuse("each entry of --peers must be a host, or a host and a port other than 0");
    }
    if config.ack == Ack::Written {
        return refuse(
            "a member of a replica set acknowledges only what is synced; leave out --ack written",
        );
    }
    if config.route_aids && config.shared_address.is_some() {
        return refuse("--route-aids adds members to routes, and --shared-address keeps them out");
    }
    if !ELECTION_TIMEOUTS.contains(&config.election_timeout) {
        return refuse("--election-timeout must be from 100ms to 1m");
    }
    if config.access_control && config.admin_secret_file.is_none() {
        return refuse(
            "a member with --access-control needs --admin-secret-file, since it may start with no users",
        );
    }
    let own = find_own(config, entries)?;
    let read = |path: &PathBuf| access::read_secret_file("--peer-secret-file", path);
    let secret =
        config.peer_secret_file.as_ref().map(read).transpose()?.map(|it| Vec::from(it.reveal()));
    let is_local = |entry: &Advertise| {
        let ips = ips_of(&entry.host);
        !ips.is_empty() && ips.iter().all(IpAddr::is_loopback)
    };
    match &secret {
        None if !(config.listen.to_canonical().is_loopback() && entries.iter().all(is_local)) => {
            return refuse(
                "members beyond loopback must prove a secret to each other; put the same one in a file \
                 on each, and name it with --peer-secret-file",
            );
        }
        // Whoever a member dials can try guesses against its proof, as fast as they like.
        Some(secret) if secret.len() < SHORTEST_SECRET => {
            return refuse(format!(
                "the secret in --peer-secret-file must have at least {SHORTEST_SECRET} bytes"
            ));
        }
        _ => {}
    }
    // Both are given only where something forwards the one port to the other.
    let port = entries[own]
        .port
        .filter(|_| config.peer_port == DEFAULT_PEER_PORT)
        .unwrap_or(config.peer_port);
    Ok(Some(PeerPlan {
        address: peers[own].clone(),
        host: entries[own].host.clone(),
        peers,
        port,
        secret,
    }))
}
