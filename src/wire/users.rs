//! The bodies of the requests that manage users and their rules.

use crate::model::UnixMillis;
use serde::{Deserialize, Serialize};
use std::net::IpAddr;

/// Comes before a user's name in the subject of an ACL.
pub const SUBJECT_PREFIX: &str = "User:";

/// Not `Debug`, since it may hold a secret. What an update leaves out stays as it is.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct UserInfo {
    pub username: Option<String>,
    /// The broker never sends it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub password: Option<String>,
    /// `Super` or `Normal`.
    pub user_type: Option<String>,
    /// `enable` or `disable`.
    pub user_status: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct AclInfo {
    pub subject: Option<String>,
    pub policies: Vec<PolicyInfo>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PolicyInfo {
    /// `Custom`, or `Default` for rules that count only where no custom one matches.
    pub policy_type: Option<String>,
    pub entries: Vec<RuleInfo>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RuleInfo {
    /// Such as `Topic:orders`, `Group:billing-*` or `*`.
    pub resource: String,
    pub actions: Vec<String>,
    pub source_ips: Option<Vec<String>>,
    /// `Allow` or `Deny`.
    pub decision: String,
}

/// ringmq's own field of an update: for how many milliseconds the secret that it replaces, or an old
/// one that is still valid, goes on working.
pub const KEEP_OLD_SECRET: &str = "keepOldSecretMillis";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OldSecretInfo {
    pub valid_until: UnixMillis,
    pub uses: Vec<OldSecretUse>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OldSecretUse {
    pub address: IpAddr,
    pub last_used_at: UnixMillis,
}
