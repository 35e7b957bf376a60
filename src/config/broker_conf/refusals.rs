//! Refuses the keys that ringmq cannot honour, where ignoring them would lose, misplace or expose
//! messages.
//!
//! RocketMQ writes every key into the file when one is changed at run time, so a key's default
//! value is never refused.

use super::{Translation, paths};
use crate::config::file::normalized_key;

struct Refusal {
    keys: &'static [&'static str],
    applies_to: fn(&str) -> bool,
    /// The ringmq setting that replaces the key. If it is set, the key is ignored.
    unless: Option<&'static str>,
    reason: &'static str,
}

const USE_PEERS: &str = "ringmq does not use RocketMQ's replication, and would keep one copy of \
                         each message; for a replica set, list its three brokers in --peers and \
                         name their secret with --peer-secret-file, or else remove the line";

const REFUSALS: &[Refusal] = &[
    Refusal {
        keys: &[
            "enableDLegerCommitLog",
            "enableControllerMode",
            "duplicationEnable",
            "allAckInSyncStateSet",
        ],
        applies_to: is_on,
        unless: Some("peers"),
        reason: USE_PEERS,
    },
    Refusal {
        keys: &["dLegerGroup", "dLegerPeers", "dLegerSelfId", "controllerAddr", "haMasterAddress"],
        applies_to: |_| true,
        unless: Some("peers"),
        reason: USE_PEERS,
    },
    Refusal {
        keys: &["brokerRole"],
        applies_to: |role| normalized_key(role).contains("slave"),
        unless: Some("peers"),
        reason: "ringmq cannot be a slave, since a replica set elects its leader; list its three \
                 brokers in --peers, and name their secret with --peer-secret-file",
    },
    Refusal {
        keys: &["brokerRole"],
        applies_to: |role| normalized_key(role) == "syncmaster",
        unless: Some("peers"),
        reason: USE_PEERS,
    },
    Refusal {
        keys: &["totalReplicas", "inSyncReplicas", "minInSyncReplicas"],
        applies_to: |count| !count.parse::<i64>().is_ok_and(|count| count <= 1),
        unless: Some("peers"),
        reason: USE_PEERS,
    },
    Refusal {
        keys: &["brokerConfigPaths"],
        applies_to: |_| true,
        unless: None,
        reason: "this is the file of a broker container; use the file of one broker",
    },
    Refusal {
        keys: &["controllerDLegerPeers", "jRaftInitConf"],
        applies_to: |_| true,
        unless: None,
        reason: "this is the file of a controller, which ringmq does not need; use the file of \
                 one broker, and list the brokers of its replica set in --peers",
    },
    Refusal {
        keys: &["brokerPermission"],
        applies_to: |bits| !bits.parse::<u8>().is_ok_and(|bits| bits & 6 == 6),
        unless: None,
        reason: "it closes the broker to sends or reads, and ringmq would be open to both; \
                 remove the line, and stop sends with `ringmq cluster drain`",
    },
    Refusal {
        keys: &["messageStorePlugIn"],
        applies_to: |_| true,
        unless: None,
        reason: "ringmq runs no plug-ins, so tiered storage would keep nothing; remove the line, \
                 and set fileReservedTime to as long as messages are needed",
    },
    Refusal {
        keys: &[paths::LOG],
        applies_to: |paths| paths.contains(','),
        unless: Some("data-dir"),
        reason: "ringmq keeps its log in one folder; name that with --data-dir",
    },
    Refusal {
        keys: &["fetchNamesrvAddrByAddressServer", "fetchNameSrvAddrByDnsLookup"],
        applies_to: is_on,
        unless: Some("namesrv"),
        reason: "ringmq does not look up the list of name servers, so routes would lack this \
                 broker; remove the line, and list them all in namesrvAddr",
    },
    Refusal {
        keys: &["socksProxyConfig"],
        applies_to: |proxies| proxies != "{}",
        unless: None,
        reason: "ringmq uses no proxy; remove the line if it may dial other servers directly",
    },
    Refusal {
        keys: &["useTLS", "tls.enable"],
        applies_to: is_on,
        unless: Some("peer-ca"),
        reason: "ringmq would dial other servers in cleartext; name their authority with --peer-ca",
    },
    Refusal {
        keys: &["tls.server.mode"],
        applies_to: |mode| normalized_key(mode).starts_with("enforc"),
        unless: Some("tls"),
        reason: "ringmq would let cleartext clients in; set --tls enforced",
    },
    Refusal {
        keys: &["tls.server.need.client.auth"],
        applies_to: |need| normalized_key(need).starts_with("require"),
        unless: Some("tls-client-ca"),
        reason: "ringmq would ask no client for a certificate; set --tls-client-ca",
    },
];

/// A value that is neither `true` nor `false` may have been meant as either.
fn is_on(value: &str) -> bool {
    !value.eq_ignore_ascii_case("false")
}

pub(super) fn keys() -> impl Iterator<Item = &'static str> {
    REFUSALS.iter().flat_map(|refusal| refusal.keys).copied()
}

impl Translation<'_> {
    pub(super) fn check_refusals(&self) -> Result<(), String> {
        let is_settled = |it: &Refusal| it.unless.and_then(|name| self.source_of(name)).is_some();
        for refusal in REFUSALS.iter().filter(|refusal| !is_settled(refusal)) {
            for key in refusal.keys {
                if let Some(line) = self.find(key).filter(|it| (refusal.applies_to)(&it.value)) {
                    return Err(format!("{}: {}", self.source(line, key), refusal.reason));
                }
            }
        }
        Ok(())
    }
}
