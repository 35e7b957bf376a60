//! Turns users and groups into the fields that are merged one by one, and back.

use super::history::Fields;
use crate::broker::access::{Pattern, User};
use crate::broker::catalog::{Group, Topic};
use serde_json::{Map, Value, json};
use std::sync::Arc;

const RULE_PREFIX: &str = "rule ";
const OLD_SECRET: &str = "old secret";
const ATTRIBUTE_PREFIX: &str = "attribute ";

pub(super) fn rule_field(is_fallback: bool, pattern: &Pattern) -> String {
    format!("{RULE_PREFIX}{}{pattern}", if is_fallback { "default " } else { "" })
}

pub(super) fn of_user(user: &User) -> Fields {
    let User { secret, old_secret, is_super, is_enabled, rules, .. } = user;
    let own =
        [("secret", json!(secret)), ("super", json!(is_super)), ("enabled", json!(is_enabled))];
    let rules = rules.iter().map(|rule| (rule_field(rule.is_fallback, &rule.pattern), json!(rule)));
    let old_secret = old_secret.as_ref().map(|old| (OLD_SECRET, json!(old)));
    own.into_iter()
        .chain(old_secret)
        .map(|(name, value)| (name.into(), value))
        .chain(rules)
        .collect()
}

pub(in crate::broker) fn user(name: &Arc<str>, mut fields: Fields) -> Option<User> {
    let rules = fields.iter().filter(|field| field.0.starts_with(RULE_PREFIX));
    let rules = rules.map(|field| serde_json::from_value(field.1.clone()).ok());
    Some(User {
        name: name.clone(),
        rules: rules.collect::<Option<_>>()?,
        secret: serde_json::from_value(fields.remove("secret")?).ok()?,
        old_secret: fields.remove(OLD_SECRET).map(serde_json::from_value).transpose().ok()?,
        is_super: fields.get("super")?.as_bool()?,
        is_enabled: fields.get("enabled")?.as_bool()?,
    })
}

/// Leaves out the defaults, so a group that its first use has made says nothing against one that an
/// operator has set up.
pub(super) fn of_group(group: &Group) -> Fields {
    let Group { group_name, attributes, created_at, .. } = Group::default();
    let (settings, default) = (
        json!(Group { group_name, attributes, created_at, ..group.clone() }),
        json!(Group::default()),
    );
    let settings = settings.as_object().into_iter().flatten();
    let settings = settings.filter(|(name, value)| default[name] != **value);
    let mut attributes = group.attributes.clone();
    // A copy will have a creation time, and must stay shared.
    if group.created_at.is_none() {
        attributes.entry(Topic::NAMESPACE_MODE.into()).or_insert(Topic::SHARED.into());
    }
    let attributes = attributes
        .into_iter()
        .map(|(name, value)| (format!("{ATTRIBUTE_PREFIX}{name}"), json!(value)));
    settings.map(|(name, value)| (name.clone(), value.clone())).chain(attributes).collect()
}

pub(super) fn group(name: &Arc<str>, fields: Fields) -> Option<Group> {
    let (mut settings, mut attributes) = (Map::new(), Map::new());
    for (name, value) in fields {
        match name.strip_prefix(ATTRIBUTE_PREFIX) {
            Some(name) => attributes.insert(name.into(), value),
            None => settings.insert(name, value),
        };
    }
    settings.insert("attributes".into(), attributes.into());
    let group = serde_json::from_value(Value::Object(settings)).ok()?;
    Some(Group { group_name: name.clone(), created_at: None, ..group })
}
