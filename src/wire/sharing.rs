//! The bodies of ringmq's own requests about the brokers and definitions of a cluster.

use serde::{Deserialize, Serialize};

/// What one broker knows of its cluster.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ClusterState {
    pub cluster: String,
    pub brokers: Vec<KnownBroker>,
    pub is_name_server: bool,
    /// Nobody has answered it since its start, so it may lack changes.
    pub is_stale: bool,
    /// How many users and groups it has otherwise than another broker.
    pub disagreements: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct KnownBroker {
    pub name: String,
    /// One for a lone broker, or for a shared address.
    pub members: Vec<KnownMember>,
    /// Only such a broker catches up with the cluster's definitions.
    pub is_ringmq: bool,
    /// It has the admin secret, without which it gets no users.
    pub shares_users: bool,
    /// The changes of topics that wait for it.
    pub waiting_changes: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct KnownMember {
    pub address: String,
    /// Known only for the members of a replica set.
    pub grpc_port: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Disagreement {
    pub is_user: bool,
    pub name: String,
    /// The brokers that have another version than the one that answers.
    pub brokers: Vec<String>,
}
