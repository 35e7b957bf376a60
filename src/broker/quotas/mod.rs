//! Quotas: the limits that an operator sets for one topic or one user.
//!
//! They are definitions of the whole cluster, and each broker applies them to its own traffic. Those on
//! timers and transactions are applied in `usage::admission`.

mod connections;
mod rate_limit;
mod rates;

pub use connections::Seats;
pub(in crate::broker) use rate_limit::RateLimit;
pub use rates::ReadAllowance;
pub(in crate::broker) use rates::admit_send;

use crate::broker::access::check_user_name;
use crate::broker::sharing::{History, Key, Kind};
use crate::broker::{Broker, BrokerError, BrokerResult};
use crate::model::{UserId, names};
use crate::wire::quotas::{ListedQuota, Quota, Subject};
use serde_json::Value;
use std::collections::BTreeMap;
use std::sync::Arc;

/// The catalog's quotas, as their histories have them.
#[derive(Default)]
pub struct Quotas {
    topics: BTreeMap<Arc<str>, Quota>,
    users: BTreeMap<UserId, (Arc<str>, Quota)>,
}

fn quota_of(fields: BTreeMap<String, Value>) -> Result<Quota, serde_json::Error> {
    serde_json::from_value(Value::Object(fields.into_iter().collect()))
}

impl Quotas {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.topics.is_empty() && self.users.is_empty()
    }

    pub(in crate::broker) fn of_topic(&self, name: &str) -> Option<&Quota> {
        self.topics.get(name)
    }

    /// With the user's name.
    pub(in crate::broker) fn of_user(&self, id: UserId) -> Option<&(Arc<str>, Quota)> {
        self.users.get(&id)
    }

    pub(in crate::broker) fn follow(&mut self, subject: &str, history: &History) {
        let quota = history.fields().and_then(|fields| quota_of(fields).ok());
        match (subject.parse(), quota.filter(|quota| *quota != Quota::default())) {
            (Ok(Subject::Topic(name)), Some(quota)) => drop(self.topics.insert(name.into(), quota)),
            (Ok(Subject::Topic(name)), None) => drop(self.topics.remove(&*name)),
            (Ok(Subject::User(name)), Some(quota)) => {
                self.users.insert(UserId::of(Some(&name)), (name.into(), quota));
            }
            (Ok(Subject::User(name)), None) => drop(self.users.remove(&UserId::of(Some(&name)))),
            (Err(_), _) => {}
        }
    }
}

fn key_of(subject: &Subject) -> BrokerResult<Key> {
    match subject {
        Subject::Topic(name) => names::check_topic(name)?,
        Subject::User(name) => check_user_name(name)?,
    }
    Ok(Key::new(Kind::Quota, &subject.to_string()))
}

impl Broker {
    /// Changes the limits that are named, by the names in [`Quota::FIELDS`]. Null removes one.
    pub async fn set_quota(
        &self,
        subject: &Subject,
        changes: BTreeMap<String, Value>,
    ) -> BrokerResult<()> {
        if let Some(name) = changes.keys().find(|name| !Quota::FIELDS.contains(&name.as_str())) {
            return Err(BrokerError::BadParameter(format!("a quota has no limit {name:.40?}")));
        }
        quota_of(changes.clone()).map_err(|error| BrokerError::BadParameter(error.to_string()))?;
        self.edit_fields(key_of(subject)?, |fields| {
            fields.extend(changes);
            fields.retain(|_, value| !value.is_null());
        })
        .await
    }

    pub async fn delete_quota(&self, subject: &Subject) -> BrokerResult<()> {
        self.edit_fields(key_of(subject)?, BTreeMap::clear).await
    }

    /// Topics come first, and each kind is in the order of its names.
    pub fn quotas(&self) -> Vec<ListedQuota> {
        let (catalog, access) = (self.catalog(), &self.settings().access);
        let topics = catalog.quotas().topics.iter().map(|(name, quota)| {
            let remark = catalog.find_topic(name).is_none().then_some("no such topic");
            (Subject::Topic(name.to_string()), *quota, remark)
        });
        let users = catalog.quotas().users.values().map(|(name, quota)| {
            let remark = match access.find_user(&catalog, name) {
                None => Some("no such user"),
                Some(_) => (!access.is_on).then_some("access control is off"),
            };
            (Subject::User(name.to_string()), *quota, remark)
        });
        let mut all: Vec<_> = topics.chain(users).collect();
        all.sort_by(|one, other| one.0.cmp(&other.0));
        let listed = |(subject, quota, remark): (Subject, _, Option<&str>)| ListedQuota {
            subject: subject.to_string(),
            quota,
            remark: remark.map(Into::into),
        };
        all.into_iter().map(listed).collect()
    }
}
