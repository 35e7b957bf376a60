//! The bodies of ringmq's own requests about quotas.

use serde::{Deserialize, Serialize};
use std::fmt;
use std::num::NonZeroU64;
use std::str::FromStr;

/// Whom a quota is for. It is written `Topic:NAME` or `User:NAME`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Subject {
    Topic(String),
    User(String),
}

impl FromStr for Subject {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.split_once(':').filter(|parts| !parts.1.is_empty()) {
            Some((kind, name)) if kind.eq_ignore_ascii_case("topic") => {
                Ok(Self::Topic(name.into()))
            }
            Some((kind, name)) if kind.eq_ignore_ascii_case("user") => Ok(Self::User(name.into())),
            _ => Err("write Topic:NAME or User:NAME".into()),
        }
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Topic(name) => write!(out, "Topic:{name}"),
            Self::User(name) => write!(out, "User:{name}"),
        }
    }
}

/// The limits of one subject on each broker. `None` is no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Quota {
    /// Messages a second.
    pub send_rate: Option<NonZeroU64>,
    /// Bytes a second.
    pub send_bytes: Option<NonZeroU64>,
    pub read_rate: Option<NonZeroU64>,
    pub read_bytes: Option<NonZeroU64>,
    pub connections: Option<NonZeroU64>,
    pub timers: Option<u64>,
    pub transactions: Option<u64>,
}

impl Quota {
    pub const FIELDS: [&str; 7] = [
        "send_rate",
        "send_bytes",
        "read_rate",
        "read_bytes",
        "connections",
        "timers",
        "transactions",
    ];
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListedQuota {
    pub subject: String,
    #[serde(flatten)]
    pub quota: Quota,
    /// Why it has no effect on this broker yet.
    pub remark: Option<String>,
}
