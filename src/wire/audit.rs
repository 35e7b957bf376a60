//! A record of the audit trail, as it is stored and as tools get it.

use crate::model::UnixMillis;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct AuditRecord {
    pub at: UnixMillis,
    /// `None` if nobody has signed in, or a sign-in has named no known user.
    pub user: Option<String>,
    /// A client's address, or what else has set the change off.
    pub from: String,
    /// Such as `topic.delete`.
    pub action: String,
    pub subject: String,
    pub detail: String,
    /// `done`, `failed` or `refused`.
    pub outcome: String,
    /// Why it is not done.
    pub cause: Option<String>,
}
