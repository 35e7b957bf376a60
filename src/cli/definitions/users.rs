//! Reads and writes users with their rules, in the file's terms.

use super::file::{RuleEntry, UserEntry};
use crate::cli::broker_stats::BrokerStats;
use crate::cli::cluster::{ByName, Cluster, Node};
use crate::cli::failure::Outcome;
use crate::client::Request;
use crate::model::limits;
use crate::wire::codes::{request, response};
use crate::wire::users::{AclInfo, PolicyInfo, SUBJECT_PREFIX, UserInfo};
use std::collections::BTreeMap;

/// It comes from `--admin-secret-file`, and no request changes it.
pub const ADMINISTRATOR: &str = "admin";

pub type User = UserEntry<RuleEntry>;

fn is(word: &Option<String>, yes: &str) -> bool {
    word.as_ref().is_some_and(|word| word.eq_ignore_ascii_case(yes))
}

/// Returns the brokers that keep users, and the users apart from the administrator.
pub fn read(cluster: &mut Cluster, brokers: &[Node]) -> Outcome<(Vec<Node>, ByName<User>)> {
    let (mut keepers, mut all) = (Vec::new(), ByName::new());
    for node in brokers {
        let answer = cluster.with(node, |it| it.call(&Request::new(request::LIST_USERS)))?;
        // Apache RocketMQ without access control answers as it does for a fault.
        let is_unclear = !matches!(answer.code(), response::SUCCESS | response::NO_PERMISSION);
        if is_unclear && !BrokerStats::of(cluster, node)?.is_ringmq() {
            continue;
        }
        let users = answer.success().map_err(|error| node.explain(error))?.list::<UserInfo>()?;
        let mut rules = rules_on(cluster, node)?;
        for UserInfo { username, user_type, user_status, .. } in users {
            let Some(name) = username.filter(|name| name != ADMINISTRATOR) else { continue };
            let (is_super, is_enabled) = (is(&user_type, "Super"), is(&user_status, "enable"));
            let mut rule = rules.remove(&name).unwrap_or_default();
            rule.sort_by(|a, b| a.key().cmp(&b.key()));
            let user =
                User { name: name.clone(), is_super, is_enabled, initial_secret_file: None, rule };
            all.entry(name).or_default().push((node.clone(), user));
        }
        keepers.push(node.clone());
    }
    Ok((keepers, all))
}

fn rules_on(cluster: &mut Cluster, node: &Node) -> Outcome<BTreeMap<String, Vec<RuleEntry>>> {
    let mut all = BTreeMap::<_, Vec<_>>::new();
    for AclInfo { subject, policies } in
        cluster.call(node, &Request::new(request::LIST_ACLS))?.list()?
    {
        let subject = subject.unwrap_or_default();
        let rules =
            all.entry(subject.strip_prefix(SUBJECT_PREFIX).unwrap_or(&subject).into()).or_default();
        for PolicyInfo { policy_type, entries } in policies {
            let entries =
                entries.into_iter().map(|info| RuleEntry::of(info, is(&policy_type, "Default")));
            rules.extend(entries.map(|rule| rule.normalized().unwrap_or(rule)));
        }
    }
    Ok(all)
}

fn policy(is_fallback: bool) -> &'static str {
    if is_fallback { "Default" } else { "Custom" }
}

impl User {
    /// With a secret it creates the user, and without one it changes it.
    pub fn request(&self, secret: Option<&str>) -> Request {
        let info = UserInfo {
            username: Some(self.name.clone()),
            password: secret.map(String::from),
            user_type: Some(if self.is_super { "Super" } else { "Normal" }.into()),
            user_status: Some(if self.is_enabled { "enable" } else { "disable" }.into()),
        };
        let code = if secret.is_some() { request::CREATE_USER } else { request::UPDATE_USER };
        Request::new(code).field("username", &self.name).json(&info)
    }
}

/// What denies comes first, so the user never has more rights than it will have in the end.
pub fn put_rules(user: &str, rules: &[RuleEntry]) -> Vec<Request> {
    let (subject, mut rules) = (format!("{SUBJECT_PREFIX}{user}"), rules.to_vec());
    rules.sort_by_key(|rule| rule.deny.is_empty());
    let request = |part: &[RuleEntry]| {
        let of_type = |is_fallback| PolicyInfo {
            policy_type: Some(policy(is_fallback).into()),
            entries: part
                .iter()
                .filter(|it| it.is_fallback == is_fallback)
                .map(RuleEntry::info)
                .collect(),
        };
        let policies = [false, true].map(of_type).into_iter().filter(|it| !it.entries.is_empty());
        let info = AclInfo { subject: Some(subject.clone()), policies: policies.collect() };
        Request::new(request::CREATE_ACL).field("subject", &subject).json(&info)
    };
    rules.chunks(limits::RULES_PER_REQUEST).map(request).collect()
}

pub fn delete_rule(user: &str, rule: &RuleEntry) -> Request {
    Request::new(request::DELETE_ACL)
        .field("subject", format!("{SUBJECT_PREFIX}{user}"))
        .field("resource", &rule.resource)
        .field("policyType", policy(rule.is_fallback))
}
