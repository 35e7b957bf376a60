//! The settings of a topic that a request names.

use crate::api::http::reply::Failure;
use crate::api::http::request::Query;
use crate::broker::catalog::{Topic, TopicConfig};
use crate::wire::bodies::{PERM_INHERIT, PERM_READ, PERM_WRITE};
use std::fmt;

/// The value that removes an attribute.
const DEFAULT: &str = "default";
const PERMISSIONS: [(&str, u32); 4] = [
    ("read-write", PERM_READ | PERM_WRITE),
    ("read", PERM_READ),
    ("write", PERM_WRITE),
    ("none", 0),
];
const OF_RETENTION: [&str; 3] =
    [TopicConfig::RETENTION_TIME, TopicConfig::RETENTION_SIZE, TopicConfig::CLEANUP_POLICY];
const OTHER_ATTRIBUTES: [&str; 2] = [TopicConfig::MESSAGE_TYPE, TopicConfig::DEDUP_WINDOW];

#[derive(Clone)]
pub(super) struct TopicEdit {
    queues: Option<u32>,
    perm: Option<(&'static str, u32)>,
    attributes: Vec<(&'static str, String)>,
}

impl TopicEdit {
    /// The parameters are `queues`, `perm`, and the attributes by their names.
    pub fn of(query: &Query) -> Result<Self, Failure> {
        let find_perm = |word| {
            let found = PERMISSIONS.into_iter().find(|it| it.0 == word);
            found
                .ok_or_else(|| Failure::bad_request("perm must be read-write, read, write or none"))
        };
        let mut attributes = Vec::new();
        for name in OF_RETENTION.into_iter().chain(OTHER_ATTRIBUTES) {
            let Some(value) = query.get(name) else { continue };
            if let Some(cause) = Topic::objection_to(name, value).filter(|_| value != DEFAULT) {
                return Err(Failure::bad_request(format!("{name} is {value:.32}, but {cause}")));
            }
            attributes.push((name, value.into()));
        }
        let perm = query.get("perm").map(find_perm).transpose()?;
        Ok(Self { queues: query.number("queues")?, perm, attributes })
    }

    pub fn applied_to(&self, old: &TopicConfig) -> TopicConfig {
        let mut new = TopicConfig {
            read_queues: self.queues.unwrap_or(old.read_queues),
            write_queues: self.queues.unwrap_or(old.write_queues),
            perm: self.perm.map_or(old.perm, |(_, perm)| perm | old.perm & PERM_INHERIT),
            ..old.clone()
        };
        for (name, value) in &self.attributes {
            new.set_attribute(name, Some(&**value).filter(|&value| value != DEFAULT));
        }
        new
    }

    /// A line for each setting, with its value in `old`.
    pub fn describe(&self, old: &TopicConfig) -> Result<Vec<String>, Failure> {
        let mut lines = Vec::new();
        lines.extend(self.queues.map(|new| format!("Queues: from {} to {new}.", old.read_queues)));
        lines.extend(self.perm.map(|(word, _)| format!("Permission: to {word}.")));
        for (name, value) in &self.attributes {
            let old = old.attributes.get(*name).map_or(DEFAULT, |it| it);
            lines.push(format!("{name}: from {old} to {value}."));
        }
        if lines.is_empty() {
            return Err(Failure::bad_request("no setting is changed"));
        }
        if self.attributes.iter().any(|(name, _)| OF_RETENTION.contains(name)) {
            lines.push("What the new retention does not keep will be deleted for good.".into());
        }
        Ok(lines)
    }
}

/// For the audit trail.
impl fmt::Display for TopicEdit {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let queues = self.queues.map(|count| format!("queues={count}"));
        let perm = self.perm.map(|(word, _)| format!("perm={word}"));
        let attributes = self.attributes.iter().map(|(name, value)| format!("{name}={value}"));
        out.write_str(&Vec::from_iter(queues.into_iter().chain(perm).chain(attributes)).join(" "))
    }
}
