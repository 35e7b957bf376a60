//! `ringmq acl` manages the rules that say what each user may do.

use super::cluster::Cluster;
use super::definitions::file::RuleEntry;
use super::definitions::users::{self, put_rules};
use super::failure::{Failure, Outcome};
use super::remote::Remote;
use super::table::Format;
use super::{output, user};
use crate::client::Request;
use crate::wire::codes::request;
use crate::wire::users::{AclInfo, RuleInfo, SUBJECT_PREFIX};
use serde_json::{Value, json};

const ACTIONS: [&str; 8] = ["Pub", "Sub", "Create", "Update", "Delete", "Get", "List", "All"];
const COLUMNS: [&str; 6] = ["user", "resource", "decision", "actions", "sources", "policy"];

#[derive(clap::Args)]
#[command(after_help = "\
A user has one rule for each resource. The most specific rule that matches decides; without one,
the answer is no.

Examples:
  ringmq acl allow billing Topic:orders Group:billing --actions sub
  ringmq acl deny billing 'Topic:secret-*' --actions all
  ringmq acl list billing
  ringmq acl delete billing Topic:orders")]
pub struct Acl {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Allow actions on resources, in place of the user's earlier rules for them
    #[command(after_help = "\
Examples:
  ringmq acl allow shop 'Topic:orders-*' --actions pub,get --source 10.0.0.0/8")]
    Allow(Rule),
    /// Deny actions on resources; what the user's earlier rules for them allowed beside that stays
    #[command(after_help = "Examples:\n  ringmq acl deny shop Topic:orders-audit --actions all")]
    Deny(Rule),
    /// List the rules of one user, or of all
    #[command(after_help = "Examples:\n  ringmq acl list shop --json")]
    List {
        #[arg(value_name = "USER")]
        name: Option<String>,
    },
    /// Delete a user's rules for some resources
    #[command(after_help = "Examples:\n  ringmq acl delete shop 'Topic:orders-*'")]
    Delete {
        #[arg(value_name = "USER")]
        name: String,
        /// As `ringmq acl list` shows them
        #[arg(required = true)]
        resource: Vec<String>,
    },
}

#[derive(clap::Args)]
struct Rule {
    #[arg(value_name = "USER")]
    name: String,
    /// Topic:NAME, Group:NAME, Cluster:NAME or *; a name may end in *
    #[arg(required = true)]
    resource: Vec<String>,
    /// Separated by commas
    #[arg(short, long, required = true, value_delimiter = ',', ignore_case = true, value_parser = ACTIONS)]
    actions: Vec<String>,
    /// Only for clients at this address or in this network; may be repeated
    #[arg(long, value_name = "IP[/BITS]", value_delimiter = ',')]
    source: Vec<String>,
}

impl Acl {
    pub fn run(self) -> Outcome {
        let (cluster, format) = (&mut self.remote.connect()?, self.remote.format);
        match self.action {
            Action::List { name } => cluster.read_only(|it| list(it, name.as_deref(), format)),
            Action::Allow(rule) => user::change(cluster, |it| rule.put(it, "Allow", format)),
            Action::Deny(rule) => user::change(cluster, |it| rule.put(it, "Deny", format)),
            Action::Delete { name, resource } => user::change(cluster, |cluster| {
                delete(cluster, &name, &resource)?;
                list(cluster, Some(&name), format)
            }),
        }
    }
}

/// What a rule allowed and a denial that replaces it does not name, as a rule that counts wherever the
/// denial does not match.
fn left_allowed(old: &RuleEntry, denial: &RuleEntry) -> Option<RuleEntry> {
    let has =
        |actions: &[String], action: &str| actions.iter().any(|it| it == action || it == "All");
    let is_left = |action: &&str| {
        // A denial for some addresses takes nothing from the others.
        let is_denied = has(&denial.deny, action) && denial.sources.is_empty();
        *action != "All" && has(&old.allow, action) && !is_denied
    };
    let allow: Vec<_> = ACTIONS.into_iter().filter(is_left).map(String::from).collect();
    let is_needed = !denial.deny.is_empty() && !allow.is_empty();
    is_needed.then(|| RuleEntry { allow, is_fallback: true, ..old.clone() })
}

/// Whether one of the rules denies, for this resource among others, an action that `kept` allows.
fn is_overruled(kept: &RuleEntry, rules: &[RuleEntry]) -> bool {
    rules.iter().filter(|rule| !rule.is_fallback && rule.resource != kept.resource).any(|rule| {
        rule.resource.strip_suffix('*').is_some_and(|start| kept.resource.starts_with(start))
            && rule.deny.iter().any(|action| action == "All" || kept.allow.contains(action))
    })
}

impl Rule {
    fn entry(&self, resource: &str, decision: &str) -> RuleEntry {
        let (actions, source_ips) = (self.actions.clone(), Some(self.source.clone()));
        let info =
            RuleInfo { resource: resource.into(), actions, source_ips, decision: decision.into() };
        let entry = RuleEntry::of(info, false);
        // The broker says what is wrong with one that cannot be read.
        entry.normalized().unwrap_or(entry)
    }

    fn put(self, cluster: &mut Cluster, decision: &str, format: Format) -> Outcome {
        let (user, brokers) = (user::find(cluster, &self.name)?, cluster.brokers()?);
        let on_brokers = users::read(cluster, &brokers)?.1.remove(&self.name).unwrap_or_default();
        let old_rules = on_brokers.into_iter().next().map(|on| on.1.rule).unwrap_or_default();
        let find = |key: (bool, &str)| old_rules.iter().find(|old| old.key() == key);

        let (mut new_rules, mut ended, mut notes) = (Vec::new(), Vec::new(), Vec::new());
        for new in self.resource.iter().map(|resource| self.entry(resource, decision)) {
            if let Some(old) = find(new.key()).filter(|old| **old != new) {
                notes.push(format!("this replaces the rule: {}", old.describe()));
                match left_allowed(old, &new) {
                    Some(kept)
                        if find(kept.key()).is_some_and(|other| *other != kept)
                            || is_overruled(&kept, &old_rules) =>
                    {
                        return Err(Failure::new(format!(
                            "this would replace `{}`, and take away more than it names; use `ringmq acl allow` \
                             with the actions that are to stay, or `ringmq acl delete` first",
                            old.describe()
                        )));
                    }
                    Some(kept) => {
                        notes.push(format!("what it did not deny stays: {}", kept.describe()));
                        new_rules.push(kept);
                    }
                    None => {}
                }
            }
            // What an earlier denial left allowed would come back once this rule is replaced.
            if let Some(left) = find((true, &new.resource)).filter(|it| !it.allow.is_empty()) {
                match left_allowed(left, &new) {
                    Some(kept) if kept == *left => {}
                    Some(kept) => new_rules.push(kept),
                    None => {
                        notes.push(format!("this ends the rule: {}", left.describe()));
                        ended.push(deletion(&self.name, &left.resource, "Default"));
                    }
                }
            }
            new_rules.push(new);
        }
        for request in put_rules(&self.name, &new_rules).into_iter().chain(ended) {
            user::call_holders(cluster, &user, &request)?;
        }
        notes.iter().for_each(|note| output::note(format_args!("ringmq: {note}")));
        list(cluster, Some(&self.name), format)
    }
}

/// A rule that several brokers have is there once.
fn rules(cluster: &mut Cluster, only: Option<&str>) -> Outcome<Vec<Value>> {
    only.map(|name| user::find(cluster, name)).transpose()?;
    let request = Request::new(request::LIST_ACLS).field("subjectFilter", only.unwrap_or(""));
    let (mut rows, mut seen) = (Vec::new(), std::collections::HashSet::new());
    for (_, answer) in cluster.call_all(&request)? {
        for AclInfo { subject, policies } in answer.list()? {
            let subject = subject.unwrap_or_default();
            let name = subject.strip_prefix(SUBJECT_PREFIX).unwrap_or(&subject);
            for policy in policies.iter().filter(|_| only.is_none_or(|only| only == name)) {
                let row = |rule: &RuleInfo| {
                    json!({
                        "user": name,
                        "resource": rule.resource,
                        "decision": rule.decision,
                        "actions": rule.actions,
                        "sources": rule.source_ips.as_deref().unwrap_or_default(),
                        "policy": policy.policy_type,
                    })
                };
                rows.extend(
                    policy.entries.iter().map(row).filter(|row| seen.insert(row.to_string())),
                );
            }
        }
    }
    Ok(rows)
}

fn list(cluster: &mut Cluster, only: Option<&str>, format: Format) -> Outcome {
    format.list(&rules(cluster, only)?, &COLUMNS)
}

/// A misspelt resource deletes nothing, and must not look as if a right had been taken away.
fn delete(cluster: &mut Cluster, name: &str, resources: &[String]) -> Outcome {
    let (rules, mut chosen) = (rules(cluster, Some(name))?, Vec::new());
    let parts = |text: &str| {
        let (kind, name) = text.split_once(':').unwrap_or((text, ""));
        (kind.to_lowercase(), name.to_owned())
    };
    for resource in resources {
        let is_meant =
            |rule: &&Value| rule["resource"].as_str().map(parts) == Some(parts(resource));
        if !rules.iter().any(|rule| is_meant(&rule)) {
            return Err(Failure::not_found(format!("user {name:?} has no rule for {resource}")));
        }
        chosen.extend(rules.iter().filter(is_meant));
    }
    let user = user::find(cluster, name)?;
    for rule in chosen {
        let [resource, policy] = ["resource", "policy"].map(|it| rule[it].as_str().unwrap_or(""));
        user::call_holders(cluster, &user, &deletion(name, resource, policy))?;
    }
    Ok(())
}

fn deletion(user: &str, resource: &str, policy: &str) -> Request {
    Request::new(request::DELETE_ACL)
        .field("subject", format!("{SUBJECT_PREFIX}{user}"))
        .field("resource", resource)
        .field("policyType", policy)
}
