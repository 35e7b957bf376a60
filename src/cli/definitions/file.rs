//! The TOML file of definitions. A key that is left out has its default.

use super::quotas::QuotaEntry;
use crate::broker::access::{Action, Pattern, parse_source};
use crate::broker::catalog::{Attributes, Group};
use crate::cli::topic::{DEFAULT_QUEUES, Perm};
use crate::wire::users::RuleInfo;
use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::path::PathBuf;
use toml::Spanned;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// As it is written.
#[derive(Default, Serialize)]
pub struct Definitions {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub topic: Vec<TopicEntry>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub group: Vec<GroupEntry>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub user: Vec<UserEntry<RuleEntry>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub quota: Vec<QuotaEntry>,
}

/// As it is read, with the place of each entry.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct File {
    pub topic: Vec<Spanned<TopicEntry>>,
    pub group: Vec<Spanned<GroupEntry>>,
    pub user: Vec<Spanned<UserEntry<Spanned<RuleEntry>>>>,
    pub quota: Vec<Spanned<QuotaEntry>>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct TopicEntry {
    pub name: String,
    /// On each broker, or for a static topic in all.
    #[serde(default = "default_queues")]
    pub queues: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub write_queues: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub perm: Perm,
    #[serde(default, rename = "static", skip_serializing_if = "is_default")]
    pub is_static: bool,
    #[serde(default, rename = "ordered", skip_serializing_if = "is_default")]
    pub is_ordered: bool,
    /// `None` for all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub brokers: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub attributes: Attributes,
}

impl TopicEntry {
    pub fn keeps_order(&self) -> bool {
        crate::cli::import::keeps_order(self.is_ordered, &self.attributes)
    }
}

fn default_queues() -> u32 {
    DEFAULT_QUEUES
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct GroupEntry {
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub enabled: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retries: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ordered: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub may_broadcast: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_queues: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_policy: Option<Value>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub attributes: Attributes,
}

/// TOML has no null.
fn without_nulls(value: &Value) -> Value {
    match value {
        Value::Object(members) => {
            let kept = members.iter().filter(|member| !member.1.is_null());
            Value::Object(kept.map(|(name, value)| (name.clone(), without_nulls(value))).collect())
        }
        other => other.clone(),
    }
}

impl GroupEntry {
    pub fn of(group: &Group) -> Self {
        fn unless<T: PartialEq>(value: T, default: T) -> Option<T> {
            (value != default).then_some(value)
        }
        let default = Group::default();
        Self {
            name: group.group_name.to_string(),
            enabled: unless(group.consume_enable, default.consume_enable),
            retries: unless(group.retry_max_times, default.retry_max_times),
            ordered: unless(group.consume_message_orderly, default.consume_message_orderly),
            may_broadcast: unless(group.consume_broadcast_enable, default.consume_broadcast_enable),
            retry_queues: unless(group.retry_queue_nums, default.retry_queue_nums),
            retry_policy: unless(
                without_nulls(&group.group_retry_policy),
                default.group_retry_policy,
            )
            .filter(|policy| !policy.is_null()),
            attributes: group.attributes.clone(),
        }
    }

    /// The settings that the file has no key for stay as they are in `old`.
    pub fn applied_to(&self, old: &Group) -> Group {
        let default = Group::default();
        Group {
            group_name: self.name.as_str().into(),
            consume_enable: self.enabled.unwrap_or(default.consume_enable),
            retry_max_times: self.retries.unwrap_or(default.retry_max_times),
            consume_message_orderly: self.ordered.unwrap_or(default.consume_message_orderly),
            consume_broadcast_enable: self
                .may_broadcast
                .unwrap_or(default.consume_broadcast_enable),
            retry_queue_nums: self.retry_queues.unwrap_or(default.retry_queue_nums),
            group_retry_policy: self.retry_policy.clone().unwrap_or(default.group_retry_policy),
            attributes: self.attributes.clone(),
            ..old.clone()
        }
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct UserEntry<R> {
    pub name: String,
    #[serde(default, rename = "super", skip_serializing_if = "is_default")]
    pub is_super: bool,
    #[serde(default = "yes", rename = "enabled", skip_serializing_if = "bool::clone")]
    pub is_enabled: bool,
    /// It is read only if the user has to be created.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub initial_secret_file: Option<PathBuf>,
    #[serde(default = "Vec::new", skip_serializing_if = "Vec::is_empty")]
    pub rule: Vec<R>,
}

fn yes() -> bool {
    true
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub struct RuleEntry {
    pub resource: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub allow: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub deny: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub sources: Vec<String>,
    /// It counts only where no other rule matches.
    #[serde(default, rename = "default", skip_serializing_if = "is_default")]
    pub is_fallback: bool,
}

impl RuleEntry {
    pub fn of(info: RuleInfo, is_fallback: bool) -> Self {
        let (allow, deny) = match info.decision.eq_ignore_ascii_case("allow") {
            true => (info.actions, Vec::new()),
            false => (Vec::new(), info.actions),
        };
        Self {
            resource: info.resource,
            allow,
            deny,
            sources: info.source_ips.unwrap_or_default(),
            is_fallback,
        }
    }

    pub fn info(&self) -> RuleInfo {
        RuleInfo {
            resource: self.resource.clone(),
            actions: [&self.allow[..], &self.deny].concat(),
            source_ips: Some(self.sources.clone()),
            decision: if self.deny.is_empty() { "Allow" } else { "Deny" }.into(),
        }
    }

    /// Such as `allow Pub,Sub on Topic:orders`.
    pub fn describe(&self) -> String {
        let RuleInfo { resource, actions, decision, .. } = self.info();
        let sources = self.sources.first().map(|_| format!(" from {}", self.sources.join(",")));
        let fallback = if self.is_fallback { " by default" } else { "" };
        let (decision, actions) = (decision.to_lowercase(), actions.join(","));
        format!("{decision} {actions} on {resource}{}{fallback}", sources.unwrap_or_default())
    }

    pub fn key(&self) -> (bool, &str) {
        (self.is_fallback, &self.resource)
    }

    /// The rule as a broker would list it, so that two spellings compare equal.
    pub fn normalized(&self) -> Result<Self, Box<dyn std::error::Error>> {
        if self.allow.is_empty() == self.deny.is_empty() {
            return Err("a rule has actions either in allow or in deny".into());
        }
        fn sorted<T: ToString>(all: Vec<T>) -> Vec<String> {
            Vec::from_iter(std::collections::BTreeSet::from_iter(all.iter().map(T::to_string)))
        }
        let actions =
            |all: &[String]| all.iter().map(|it| it.parse::<Action>()).collect::<Result<_, _>>();
        let source = |net: IpNet| match net.prefix_len() == net.max_prefix_len() {
            true => net.addr().to_string(),
            false => net.to_string(),
        };
        let sources = self.sources.iter().map(|text| parse_source(text).map(source));
        Ok(Self {
            resource: self.resource.parse::<Pattern>()?.to_string(),
            allow: sorted(actions(&self.allow)?),
            deny: sorted(actions(&self.deny)?),
            sources: sorted(sources.collect::<Result<_, _>>()?),
            is_fallback: self.is_fallback,
        })
    }
}
