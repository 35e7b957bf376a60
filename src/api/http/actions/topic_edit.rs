//! The settings of a topic that a request names.

use crate::api::http::reply::Failure;
use crate::api::http::request::Query;
use crate::broker::BrokerResult;
use crate::broker::catalog::{Topic, TopicConfig};
use crate::wire::bodies::{PERM_INHERIT, PERM_READ, PERM_WRITE};
use std::fmt;

const QUEUES: &str = "queues";
const PERM: &str = "perm";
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
        let perm = query.get(PERM).map(find_perm).transpose()?;
        Ok(Self { queues: query.number(QUEUES)?, perm, attributes })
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

    /// Each setting that is named, with its new value.
    fn named(&self) -> impl Iterator<Item = (&'static str, String)> {
        let queues = self.queues.map(|count| (QUEUES, count.to_string()));
        let perm = self.perm.map(|(word, _)| (PERM, word.into()));
        queues.into_iter().chain(perm).chain(self.attributes.iter().cloned())
    }

    /// Apache RocketMQ checks little, and other brokers are changed before this one.
    pub fn check_for(&self, topic: &Topic) -> BrokerResult<()> {
        if self.queues.is_some() {
            topic.check_plain("changing the count of queues")?;
        }
        if self.attributes.iter().any(|it| it.0 == TopicConfig::DEDUP_WINDOW && it.1 != DEFAULT) {
            topic.check_plain("de-duplication")?;
        }
        self.applied_to(&TopicConfig::with_queues(1)).check_as_new(&topic.name)
    }

    pub fn is_empty(&self) -> bool {
        self.named().next().is_none()
    }

    /// A line for each setting, and for each other broker on which it has another value than here.
    pub fn describe(&self, own: &TopicConfig, others: &[(&str, TopicConfig)]) -> Vec<String> {
        let mut lines = Vec::new();
        for (name, new) in self.named() {
            let old = value_in(own, name);
            lines.push(format!("{name}: from {old} to {new}."));
            let others = others.iter().map(|(broker, config)| (broker, value_in(config, name)));
            for (broker, old) in others.filter(|it| it.1 != old) {
                lines.push(format!("{name} on broker {broker}: from {old} to {new}."));
            }
        }
        if self.attributes.iter().any(|(name, _)| OF_RETENTION.contains(name)) {
            lines.push("What the new retention does not keep will be deleted for good.".into());
        }
        lines
    }
}

fn value_in(config: &TopicConfig, name: &str) -> String {
    let value = match name {
        QUEUES => Some(config.read_queues.to_string()),
        PERM => {
            let found = PERMISSIONS.iter().find(|it| it.1 == config.perm & !PERM_INHERIT);
            found.map(|it| it.0.into())
        }
        TopicConfig::RETENTION_TIME => config.retention_time_text(),
        _ => config.attributes.get(name).cloned(),
    };
    value.unwrap_or(DEFAULT.into())
}

/// For the audit trail.
impl fmt::Display for TopicEdit {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pairs = self.named().map(|(name, value)| format!("{name}={value}"));
        out.write_str(&Vec::from_iter(pairs).join(" "))
    }
}
