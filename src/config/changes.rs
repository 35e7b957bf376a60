//! The settings that a request has changed, which the data folder keeps across restarts.
//!
//! The latest change wins. So each notes the configured value that it replaces, and ends when the
//! operator configures another.

use super::live::is_live;
use super::sources::Assignment;
use super::{Loaded, broker_conf, properties};
use crate::disk::{self, DiskError, RealDisk};
use crate::store::CHANGED_SETTINGS;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::Path;

const SOURCE: &str = "updateBrokerConfig";
const VALUE_BYTES: usize = 4096;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Change {
    value: String,
    replaces: Option<String>,
}

/// By the setting's name.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Changes(BTreeMap<String, Change>);

/// No request names a file for the broker to read.
fn may_be_requested(name: &str) -> bool {
    is_live(name) && !name.starts_with("tls-")
}

impl Changes {
    pub fn read(data_dir: &Path) -> Result<Self, String> {
        let path = data_dir.join(CHANGED_SETTINGS);
        if !path.exists() {
            return Ok(Self::default());
        }
        let bytes = std::fs::read(&path).map_err(|error| error.to_string());
        let parsed = bytes.and_then(|it| serde_json::from_slice(&it).map_err(|it| it.to_string()));
        parsed.map_err(|cause| {
            format!("cannot read {}: {cause}; delete it to undo its changes", path.display())
        })
    }

    /// Those that still replace what is configured.
    pub fn over(&self, configured: &Loaded) -> Self {
        let mut kept = self.clone();
        kept.0
            .retain(|name, it| may_be_requested(name) && it.replaces == configured.value_of(name));
        kept
    }

    pub fn assignments(&self) -> impl Iterator<Item = Assignment> {
        self.0.iter().map(|(name, change)| Assignment {
            name: name.clone(),
            values: vec![change.value.clone().into()],
            source: SOURCE.into(),
        })
    }
}

impl Loaded {
    /// `text` is a Java properties file, with RocketMQ's keys or ringmq's. An empty value goes back
    /// to what is configured.
    pub fn with_changes(&self, text: &str) -> Result<Self, String> {
        let (configured, mut changes) = (self.sources.resolve_alone()?, self.changes.clone());
        let mut lines = properties::parse(text);
        if lines.is_empty() {
            return Err("the request names no setting".into());
        }
        let mut set = |name: &str, value: Option<String>| match value {
            Some(value) => {
                changes.0.insert(name.into(), Change { value, replaces: configured.value_of(name) })
            }
            None => changes.0.remove(name),
        };
        // RocketMQ's switch for topics leaves groups as they are. A line about groups comes later.
        lines.sort_by_key(|line| !line.key.eq_ignore_ascii_case(broker_conf::CREATE_TOPICS));
        for properties::Line { key, value, .. } in lines {
            let name = broker_conf::setting_for(&key).map_or(key.replace('_', "-"), String::from);
            if self.settings.iter().all(|known| known.setting != name) {
                return Err(format!("ringmq has no setting {key:.100?}"));
            } else if !may_be_requested(&name) {
                let then = if is_live(&name) { "SIGHUP" } else { "a restart" };
                return Err(format!("{key} is changed in the configuration, and needs {then}"));
            } else if value.len() > VALUE_BYTES {
                return Err(format!("the value of {key} is over {VALUE_BYTES} bytes long"));
            } else if value.is_empty() {
                set(&name, None);
                continue;
            }
            if key.eq_ignore_ascii_case(broker_conf::CREATE_TOPICS) {
                set("auto-create-groups", Some(self.config.creates_groups().to_string()));
            }
            set(&name, Some(broker_conf::convert(&key, &value)?));
        }
        self.sources.resolve(&changes)
    }

    /// Writes nothing if the folder has these changes already.
    pub fn save_changes(&self, data_dir: &Path) -> Result<(), DiskError> {
        if Changes::read(data_dir).is_ok_and(|stored| stored == self.changes) {
            return Ok(());
        }
        let json = serde_json::to_vec_pretty(&self.changes).expect("all keys are strings");
        disk::replace(&RealDisk, data_dir.join(CHANGED_SETTINGS), &json)
    }
}
