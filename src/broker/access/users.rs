//! Users, and changes to them. Each change logs the whole user.

use super::old_secret::OldSecret;
use super::rules::{self, Action, Pattern, Resource, Rule};
use crate::broker::catalog::{Catalog, CatalogEntry};
use crate::broker::{Broker, BrokerError, BrokerResult};
use crate::model::{UnixMillis, limits};
use crate::wire::signature;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

const ADMINISTRATOR: &str = "admin";

/// Kept as it is, not hashed: checking a client's signature takes the secret itself.
#[derive(Clone, Serialize, Deserialize)]
pub struct Secret(String);

impl Secret {
    pub fn new(text: String) -> BrokerResult<Self> {
        let (least, most) = (limits::LEAST_SECRET_BYTES, limits::SECRET_BYTES);
        match (least..=most).contains(&text.len()) && !text.trim().is_empty() {
            true => Ok(Self(text)),
            false => {
                Err(BrokerError::BadParameter(format!("a secret has {least} to {most} bytes")))
            }
        }
    }

    pub fn reveal(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("(hidden)")
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct User {
    pub name: Arc<str>,
    pub secret: Secret,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub old_secret: Option<OldSecret>,
    pub is_super: bool,
    pub is_enabled: bool,
    pub rules: Vec<Rule>,
}

/// What is `None` stays as it is.
#[derive(Clone, Debug, Default)]
pub struct UserChange {
    pub secret: Option<Secret>,
    /// For how long from now the old secret works too. Without this, a new secret ends it at once.
    pub keeps_old_secret: Option<Duration>,
    pub is_super: Option<bool>,
    pub is_enabled: Option<bool>,
}

impl User {
    fn new(name: Arc<str>, secret: Secret) -> Self {
        Self {
            name,
            secret,
            old_secret: None,
            is_super: false,
            is_enabled: true,
            rules: Vec::new(),
        }
    }

    pub fn administrator(secret: Secret) -> Self {
        Self { is_super: true, ..Self::new(ADMINISTRATOR.into(), secret) }
    }

    pub(super) fn may(&self, actions: &[Action], resource: Resource<'_>, from: IpAddr) -> bool {
        self.is_super || rules::allow(&self.rules, actions, resource, from)
    }

    pub(in crate::broker) fn may_send_anywhere(&self) -> bool {
        let is_send = |action: &Action| matches!(action, Action::Pub | Action::All);
        self.is_super || self.rules.iter().any(|it| it.allows && it.actions.iter().any(is_send))
    }

    fn signs_in_like(&self, other: &Self) -> bool {
        signature::is_same_secret(self.secret.reveal(), other.secret.reveal().as_bytes())
            && (self.is_super, self.is_enabled) == (other.is_super, other.is_enabled)
    }

    pub(super) fn old_secret_at(&self, now: UnixMillis) -> Option<&OldSecret> {
        self.old_secret.as_ref().filter(|old| now < old.valid_until)
    }

    fn old_secret_after(&self, change: &UserChange, now: UnixMillis) -> Option<OldSecret> {
        // Tools repeat a change on each broker, and the first has told the others.
        let is_replaced = change.secret.as_ref().is_some_and(|new| {
            !signature::is_same_secret(self.secret.reveal(), new.reveal().as_bytes())
        });
        let old = match is_replaced {
            true => OldSecret { secret: self.secret.clone(), replaced_at: now, valid_until: now },
            false => self.old_secret_at(now)?.clone(),
        };
        let end =
            |time: Duration| now.saturating_add(time.as_millis().try_into().unwrap_or(i64::MAX));
        let valid_until = change.keeps_old_secret.map_or(old.valid_until, end);
        (valid_until > now).then_some(OldSecret { valid_until, ..old })
    }

    fn with(self, change: UserChange) -> Self {
        Self {
            secret: change.secret.unwrap_or(self.secret),
            is_super: change.is_super.unwrap_or(self.is_super),
            is_enabled: change.is_enabled.unwrap_or(self.is_enabled),
            ..self
        }
    }
}

/// HTTP Basic cuts a name at `:`, and gRPC's header at `/` and `,`.
pub fn check_user_name(name: &str) -> BrokerResult<()> {
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.@%|".contains(&byte);
    let limit = limits::USER_NAME_BYTES;
    match (1..=limit).contains(&name.len()) && name.bytes().all(is_legal) {
        true => Ok(()),
        false => Err(BrokerError::BadParameter(format!(
            "a user's name has 1 to {limit} letters, digits and _ - . @ % |"
        ))),
    }
}

fn no_user(name: &str) -> BrokerError {
    BrokerError::NotFound(format!("user {name:?} does not exist"))
}

impl Catalog {
    fn check_room_for(&self, user: &User) -> BrokerResult<()> {
        let others = || self.users().values().filter(|other| other.name != user.name);
        let bytes = serde_json::to_vec(&user.rules).map_or(usize::MAX, |json| json.len());
        let rules = user.rules.len() + others().map(|other| other.rules.len()).sum::<usize>();
        let counts = [
            ("users", others().count() + 1, limits::USERS),
            ("bytes of rules for one user", bytes, limits::RULE_BYTES_PER_USER),
            ("rules", rules, limits::RULES),
        ];
        let passed = counts.into_iter().find(|(_, count, limit)| count > limit);
        passed.map_or(Ok(()), |(what, _, limit)| Err(BrokerError::Limit { what, limit }))
    }
}

impl Broker {
    /// In the order of their names, the administrator included.
    pub fn users(&self) -> Vec<Arc<User>> {
        let mut users = self.catalog().users().clone();
        let administrator = self.settings().access.administrator.clone();
        users.extend(administrator.map(|user| (user.name.clone(), user)));
        users.into_values().collect()
    }

    pub fn find_user(&self, name: &str) -> Option<Arc<User>> {
        self.settings().access.find_user(&self.catalog(), name).cloned()
    }

    /// `change` is given the present user, if any, and returns `None` to delete it.
    async fn change_user(
        &self,
        name: &str,
        change: impl FnOnce(&Arc<str>, Option<User>) -> BrokerResult<Option<User>> + Send + 'static,
    ) -> BrokerResult<()> {
        check_user_name(name)?;
        if name == ADMINISTRATOR && self.settings().access.administrator.is_some() {
            return Err(BrokerError::NoPermission(format!(
                "user {name:?} comes from --admin-secret-file, and only that file changes it"
            )));
        }
        let name = Arc::<str>::from(name);
        self.change_catalog(move |catalog| {
            let old = catalog.users().get(&name);
            let Some(user) = change(&name, old.map(|old| User::clone(old)))? else {
                // Another broker of the cluster may have it.
                let is_needed = old.is_some() || catalog.histories().is_shared();
                return Ok(is_needed.then_some(CatalogEntry::UserDeleted(name)));
            };
            catalog.check_room_for(&user)?;
            Ok(Some(CatalogEntry::User(Arc::new(user))))
        })
        .await
    }

    pub async fn create_user(&self, name: &str, mut change: UserChange) -> BrokerResult<()> {
        let is_in_cluster = self.settings().is_in_cluster;
        self.change_user(name, move |name, old| {
            let new = change.secret.take().map(|it| User::new(name.clone(), it).with(change));
            match (old, new) {
                (None, Some(new)) => Ok(Some(new)),
                (None, None) => Err(BrokerError::BadParameter("a new user needs a secret".into())),
                // Tools create it on each broker, and the first has told the others.
                (Some(old), Some(new)) if is_in_cluster && old.signs_in_like(&new) => Ok(Some(old)),
                _ => Err(BrokerError::BadParameter(format!("user {name:?} exists already"))),
            }
        })
        .await
    }

    pub async fn update_user(&self, name: &str, change: UserChange) -> BrokerResult<()> {
        let now = self.now().wall;
        self.change_user(name, move |name, old| {
            let user = old.ok_or_else(|| no_user(name))?;
            let old_secret = user.old_secret_after(&change, now);
            Ok(Some(User { old_secret, ..user.with(change) }))
        })
        .await
    }

    /// Its rules go with it. Deleting what does not exist succeeds.
    pub async fn delete_user(&self, name: &str) -> BrokerResult<()> {
        self.change_user(name, |_, _| Ok(None)).await
    }

    /// Each replaces the user's rule for the same pattern, if there is one.
    pub async fn put_rules(&self, name: &str, rules: Vec<Rule>) -> BrokerResult<()> {
        if rules.len() > limits::RULES_PER_REQUEST {
            let limit = limits::RULES_PER_REQUEST;
            return Err(BrokerError::Limit { what: "rules in one request", limit });
        }
        self.change_user(name, |name, old| {
            let mut user = old.ok_or_else(|| no_user(name))?;
            for rule in rules {
                match user.rules.iter_mut().find(|old| old.key() == rule.key()) {
                    Some(old) => *old = rule,
                    None => user.rules.push(rule),
                }
            }
            Ok(Some(user))
        })
        .await
    }

    /// Deletes the rule for a pattern, or without one all of the user's.
    pub async fn delete_rules(
        &self,
        name: &str,
        pattern: Option<Pattern>,
        is_fallback: bool,
    ) -> BrokerResult<()> {
        // Tools delete it on each broker of a cluster, and the first has told the others.
        let was_deleted = pattern
            .as_ref()
            .is_some_and(|it| self.catalog().has_deleted_rule(name, (is_fallback, it)));
        self.change_user(name, move |name, old| {
            let mut user = old.ok_or_else(|| no_user(name))?;
            let before = user.rules.len();
            user.rules.retain(|rule| {
                pattern.as_ref().is_some_and(|pattern| rule.key() != (is_fallback, pattern))
            });
            // A misspelt pattern must not look like a right that was taken away.
            match pattern.filter(|_| user.rules.len() == before && !was_deleted) {
                Some(pattern) => {
                    Err(BrokerError::NotFound(format!("user {name:?} has no rule for {pattern}")))
                }
                None => Ok(Some(user)),
            }
        })
        .await
    }
}
