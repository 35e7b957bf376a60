//! One difference between a file and the brokers, and the work that removes it.

use crate::cli::cluster::{Cluster, Node};
use crate::cli::failure::Outcome;
use crate::cli::static_topic::{self, Layout};
use crate::cli::topic::{self, Settings};
use crate::cli::{group, table};
use crate::client::Request;
use serde::Serialize;
use serde_json::{Value, json};
use std::collections::BTreeSet;

pub const COLUMNS: [&str; 4] = ["action", "kind", "name", "detail"];

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Create,
    Change,
    Delete,
    /// It is not in the file, and `--prune` is not given.
    Keep,
}

pub enum Work {
    Calls(Vec<(Node, Request)>),
    /// The names are of the brokers that are down.
    CreateTopic(Vec<(Node, Request)>, Request, Vec<String>),
    CreateStaticTopic(Settings),
    /// The flag is set if it is to go from all brokers.
    DeleteTopic(Vec<Node>, bool),
    DeleteGroup(Vec<Node>),
}

pub struct Step {
    pub action: Action,
    pub kind: &'static str,
    pub name: String,
    pub detail: String,
    /// The file and line of its entry, if it has one.
    pub place: Option<String>,
    /// One that was made for a new user, and must be shown.
    pub secret: Option<String>,
    pub work: Work,
}

/// Such as `queues: 4 -> 8`, for each key that differs.
pub fn differences(old: &impl Serialize, new: &impl Serialize) -> String {
    fn flat(entry: Value) -> serde_json::Map<String, Value> {
        let Value::Object(mut members) = entry else { return Default::default() };
        if let Some(Value::Object(attributes)) = members.remove("attributes") {
            members.extend(attributes);
        }
        members
    }
    let (old, new) = (flat(json!(old)), flat(json!(new)));
    let shown = |value: Option<&Value>| value.map_or("default".into(), table::cell);
    let keys = BTreeSet::from_iter(old.keys().chain(new.keys())).into_iter();
    let changed = keys.filter(|&key| old.get(key) != new.get(key));
    let texts =
        changed.map(|key| format!("{key}: {} -> {}", shown(old.get(key)), shown(new.get(key))));
    Vec::from_iter(texts).join(", ")
}

impl Step {
    pub fn new(action: Action, kind: &'static str, name: &str, detail: String, work: Work) -> Self {
        Self { action, kind, name: name.into(), detail, place: None, secret: None, work }
    }

    pub fn row(&self) -> Value {
        json!({ "action": self.action, "kind": self.kind, "name": self.name, "detail": self.detail })
    }

    pub fn run(&self, cluster: &mut Cluster) -> Outcome {
        let (name, call_all) = (&self.name, |cluster: &mut Cluster, calls: &[(Node, Request)]| {
            calls.iter().try_for_each(|(node, request)| cluster.call(node, request).map(drop))
        });
        match &self.work {
            Work::Calls(calls) => call_all(cluster, calls),
            Work::CreateTopic(calls, request, absent) => {
                // These go first, since a second run finds nothing to do once the others are done.
                if !absent.is_empty() {
                    topic::defer_creation(cluster, request, absent)?;
                }
                call_all(cluster, calls)
            }
            Work::CreateStaticTopic(settings) => {
                let (mut layout, brokers) =
                    (Layout::read(cluster, name)?, static_topic::writable(cluster, None)?);
                static_topic::create(cluster, &mut layout, settings, &brokers).map(drop)
            }
            Work::DeleteTopic(brokers, true) => topic::delete_everywhere(cluster, name, brokers),
            Work::DeleteTopic(brokers, false) => topic::delete_on(cluster, name, brokers),
            Work::DeleteGroup(brokers) => group::delete_on(cluster, name, brokers),
        }
    }
}
