//! A topic's own retention: the flags that set it, and how it is shown.

use super::Settings;
use crate::broker::catalog::{Topic, TopicConfig};
use crate::cli::cluster::Node;
use crate::store::TopicRetention;
use serde_json::{Value, json};

/// The value that removes a topic's own setting.
const DEFAULT: &str = "default";
const COMPACTION: &str = "COMPACTION";

pub(super) const COLUMNS: [&str; 4] = ["broker", "retention", "retention_size", "compacted"];

#[derive(clap::Args)]
pub(super) struct RetentionFlags {
    /// Keep finished messages this long, such as 30d; `default` is the broker's time
    #[arg(long, value_name = "TIME", value_parser = time)]
    retention: Option<String>,
    /// Keep at most this much on each broker, finished or not, such as 10GiB; `default` is no limit
    #[arg(long, value_name = "SIZE", value_parser = size)]
    retention_size: Option<String>,
    /// Keep only the newest message of each key; --compact=false ends that
    #[arg(long, value_name = "BOOL", default_missing_value = "true", num_args = 0..=1,
          require_equals = true)]
    compact: Option<bool>,
}

fn value_of(attribute: &str, text: &str) -> Result<String, String> {
    match Topic::objection_to(attribute, text).filter(|_| text != DEFAULT) {
        Some(cause) => Err(format!("{cause}, or {DEFAULT}")),
        None => Ok(text.into()),
    }
}

fn time(text: &str) -> Result<String, String> {
    value_of(TopicConfig::RETENTION_TIME, text)
}

fn size(text: &str) -> Result<String, String> {
    value_of(TopicConfig::RETENTION_SIZE, text)
}

impl RetentionFlags {
    pub fn is_empty(&self) -> bool {
        self.retention.is_none() && self.retention_size.is_none() && self.compact.is_none()
    }

    pub fn apply_to(&self, settings: &mut Settings) {
        if self.compact == Some(true) {
            settings.attributes.insert(TopicConfig::CLEANUP_POLICY.into(), COMPACTION.into());
        } else if self.compact.is_some() && settings.retention().is_compacted {
            settings.attributes.remove(TopicConfig::CLEANUP_POLICY);
        }
        let mut config = settings.config();
        let flags = [
            (TopicConfig::RETENTION_TIME, &self.retention),
            (TopicConfig::RETENTION_SIZE, &self.retention_size),
        ];
        for (name, value) in flags.iter().filter_map(|(name, it)| Some((name, it.as_deref()?))) {
            config.set_attribute(name, Some(value).filter(|&value| value != DEFAULT));
        }
        settings.attributes = config.attributes;
    }
}

impl Settings {
    pub fn retention(&self) -> TopicRetention {
        self.config().retention()
    }
}

/// Each broker has a row, since `--broker` can make them differ.
pub(super) fn row((node, settings): &(Node, Settings)) -> Value {
    let (own, attribute) = (settings.retention(), |name| settings.attributes.get(name).cloned());
    let without = if own.is_compacted { "forever" } else { DEFAULT };
    let time = settings.config().retention_time_text().unwrap_or(without.into());
    let size = own.bytes.and(attribute(TopicConfig::RETENTION_SIZE));
    json!({
        "broker": node.name,
        "retention": time,
        "retention_size": size.as_deref().unwrap_or(DEFAULT),
        "compacted": own.is_compacted,
    })
}
