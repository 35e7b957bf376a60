//! Reads the accounts of RocketMQ's `plain_acl.yml`, and gives each the rules that allow the same.

use crate::broker::access::{Secret, check_user_name};
use crate::cli::definitions::file::RuleEntry;
use crate::cli::definitions::users::{ADMINISTRATOR, User};
use crate::cli::failure::{Failure, Outcome};
use crate::cli::remote::open;
use crate::config::read_text;
use crate::model::names;
use serde::Deserialize;
use std::collections::BTreeMap;
use std::error::Error;
use std::path::Path;

const FILE_BYTES: u64 = 16 << 20;
pub const NO_WHITE_LISTS: &str = "ringmq lets no address in without a signature";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PlainAcl {
    pub global_white_remote_addresses: Option<Vec<Option<String>>>,
    pub accounts: Vec<Account>,
}

/// Not `Debug`, since it holds a secret.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Account {
    pub access_key: String,
    secret_key: String,
    white_remote_address: Option<String>,
    admin: Option<bool>,
    default_topic_perm: Option<String>,
    default_group_perm: Option<String>,
    topic_perms: Option<Vec<String>>,
    group_perms: Option<Vec<String>>,
}

pub fn read(path: &Path) -> Outcome<PlainAcl> {
    let shown = path.display().to_string();
    let text = read_text(open(path)?, &shown, FILE_BYTES).map_err(Failure::usage)?;
    // The parser's own report could quote a secret.
    serde_saphyr::from_str(&text).map_err(|error| {
        let line = error.location().map(|at| format!(" line {}", at.line())).unwrap_or_default();
        Failure::usage(format!(
            "{shown}{line}: this is not YAML with a list of accounts, each with accessKey, secretKey \
             and only RocketMQ's other keys"
        ))
    })
}

/// None for `DENY`. RocketMQ takes any other spelling for `DENY`, which its writer cannot have meant.
fn actions_of(perm: &str) -> Result<Vec<String>, String> {
    let actions: &[&str] = match perm.trim() {
        "DENY" => &[],
        "PUB" => &["Pub"],
        "SUB" => &["Sub"],
        "PUB|SUB" | "SUB|PUB" => &["Pub", "Sub"],
        _ => return Err(format!("the permission {perm:?} is none of DENY, PUB, SUB and PUB|SUB")),
    };
    Ok(actions.iter().map(|&action| action.into()).collect())
}

type Permissions<'a> = BTreeMap<&'a str, Vec<String>>;

fn parse(lines: &Option<Vec<String>>) -> Result<Permissions<'_>, String> {
    let mut permissions = Permissions::new();
    for line in lines.iter().flatten() {
        let (name, perm) =
            line.split_once('=').ok_or(format!("{line:?} is not NAME=PERMISSION"))?;
        permissions.insert(name.trim(), actions_of(perm)?);
    }
    Ok(permissions)
}

impl Account {
    /// Of topics and of groups. In RocketMQ a line about a retry topic replaces the one about its group.
    fn named_permissions(&self) -> Result<(Permissions<'_>, Permissions<'_>), String> {
        let (mut topics, mut groups) = (Permissions::new(), parse(&self.group_perms)?);
        for (name, actions) in parse(&self.topic_perms)? {
            match name.strip_prefix(names::RETRY_PREFIX) {
                Some(group) => groups.insert(group, actions),
                None => topics.insert(name, actions),
            };
        }
        Ok((topics, groups))
    }

    /// Returns the user, its secret, and notes on what works otherwise than in RocketMQ.
    pub fn convert(&self) -> Result<(User, Secret, Vec<String>), Box<dyn Error>> {
        check_user_name(&self.access_key)?;
        if self.access_key == ADMINISTRATOR {
            return Err("the user admin comes from --admin-secret-file".into());
        } else if self.secret_key.contains(char::REPLACEMENT_CHARACTER) {
            return Err("its secret is not UTF-8; save the file as UTF-8".into());
        }
        let (is_super, mut rules, mut notes) =
            (self.admin == Some(true), BTreeMap::new(), Vec::new());
        let mut add = |rule: RuleEntry| {
            rule.normalized()
                .map(|rule| drop(rules.insert((rule.is_fallback, rule.resource.clone()), rule)))
        };
        let (topics, groups) = self.named_permissions()?;
        let kinds = [
            ("Topic", &self.default_topic_perm, topics),
            ("Group", &self.default_group_perm, groups),
        ];
        for (kind, default, named) in kinds {
            let by_default = default.as_deref().map(actions_of).transpose()?.unwrap_or_default();
            for (name, allow) in named {
                names::check_group(name)?;
                let rule = RuleEntry { resource: format!("{kind}:{name}"), ..RuleEntry::default() };
                // In RocketMQ a named permission replaces the default, and does not add to it.
                if allow.is_empty() || by_default.iter().any(|action| !allow.contains(action)) {
                    add(RuleEntry {
                        deny: vec!["All".into()],
                        is_fallback: !allow.is_empty(),
                        ..rule.clone()
                    })?;
                }
                if !allow.is_empty() {
                    add(RuleEntry { allow, ..rule })?;
                }
            }
            if !by_default.is_empty() {
                let resource = format!("{kind}:*");
                add(RuleEntry {
                    resource,
                    allow: by_default,
                    is_fallback: true,
                    ..RuleEntry::default()
                })?;
            }
        }
        if self.white_remote_address.as_ref().is_some_and(|address| !address.trim().is_empty()) {
            notes.push(format!("whiteRemoteAddress is left out: {NO_WHITE_LISTS}"));
        }
        if is_super && !rules.is_empty() {
            notes.push("as a super user it may do everything, whatever its rules say".into());
        }
        let (name, rule) = (self.access_key.clone(), rules.into_values().collect());
        let user = User { name, is_super, is_enabled: true, initial_secret_file: None, rule };
        Ok((user, Secret::new(self.secret_key.clone())?, notes))
    }
}
