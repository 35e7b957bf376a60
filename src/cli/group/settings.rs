//! A group's settings. They stay the broker's JSON, so that an update keeps what it does not know.

use super::modes::ModeChange;
use super::{find_settings, settings_of};
use crate::cli::changes::pair;
use crate::cli::cluster::{Cluster, Node};
use crate::cli::failure::{Failure, Outcome};
use crate::cli::table::{self, Format};
use crate::cli::{output, system, topic};
use crate::client::Request;
use crate::config::{retry_policy, switch};
use crate::model::names;
use crate::wire::codes::request;
use serde_json::{Map, Value, json};
use std::collections::BTreeSet;

pub const SUMMARY: [&str; 5] = ["group", "enabled", "retries", "ordered", "brokers"];
/// The settings that ringmq acts on.
const EFFECTIVE: [&str; 6] = [
    "consumeEnable",
    "consumeBroadcastEnable",
    "consumeMessageOrderly",
    "retryQueueNums",
    "retryMaxTimes",
    "groupRetryPolicy",
];
/// Those in which a group that a client has made must not differ.
const CHANGEABLE: [&str; 3] = ["consumeEnable", "retryMaxTimes", "consumeMessageOrderly"];

#[derive(clap::Args)]
pub struct Change {
    group: String,
    /// Whether its members get messages
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", value_parser = switch)]
    enabled: Option<bool>,
    /// Retries before a message is a dead letter, unless the consumer names its own limit
    #[arg(long, value_name = "N")]
    retries: Option<u16>,
    /// The waits before retries: a list such as 10s,1m,10m, whose last repeats; 5s..2h, which doubles;
    /// or default
    #[arg(long, value_name = "WAITS", value_parser = retry_policy::parse)]
    retry_policy: Option<Value>,
    /// Whether gRPC consumers get messages in order
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true",
          require_equals = true, value_parser = switch)]
    ordered: Option<bool>,
    /// What happens while its members have different filters for a topic
    #[arg(long, value_name = "RULE")]
    filter_conflict: Option<FilterConflict>,
    /// Set an attribute, or with no value remove it; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
    attribute: Vec<(String, String)>,
    #[command(flatten)]
    modes: ModeChange,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum FilterConflict {
    /// A queue waits at a message that its reader refuses and another member wants
    Wait,
    /// Only members with the newest filter get queues; what it refuses is skipped
    Newest,
}

const FILTER_CONFLICT: &str = "filter.conflict";

fn attribute<'a>(settings: &'a Value, name: &str) -> &'a str {
    let default = if name == FILTER_CONFLICT { "WAIT" } else { "" };
    settings["attributes"][name].as_str().unwrap_or(default)
}

pub fn summary(group: &str, brokers: &[(Node, Value)]) -> Value {
    let settings = brokers.first().map_or(&Value::Null, |(_, settings)| settings);
    json!({
        "group": group,
        "enabled": settings["consumeEnable"],
        "retries": settings["retryMaxTimes"],
        "retry_policy": retry_policy::describe(&settings["groupRetryPolicy"]),
        "ordered": settings["consumeMessageOrderly"],
        "filter_conflict": attribute(settings, FILTER_CONFLICT).to_lowercase(),
        "attributes": settings["attributes"].as_object().cloned().unwrap_or_default(),
        "brokers": brokers.iter().map(|(node, _)| &node.name).collect::<Vec<_>>(),
    })
}

/// Creates a group with the settings that it has on another broker.
pub fn copy(settings: &Value) -> Request {
    let mut body = settings.as_object().cloned().unwrap_or_default();
    // In a request this member lists changes.
    let attributes = settings["attributes"].as_object().into_iter().flatten();
    let changes = attributes.map(|(name, value)| (format!("+{name}"), value.clone()));
    body.insert("attributes".into(), Value::Object(changes.collect()));
    Request::new(request::UPDATE_GROUP).json(&body)
}

/// Gives brokers that are about to get a topic the groups that read it on the others.
pub fn copy_readers(cluster: &mut Cluster, topic: &str, from: &[Node], to: &[Node]) -> Outcome {
    let mut readers = BTreeSet::new();
    for node in from.iter().filter(|_| !to.is_empty()) {
        readers.extend(topic::readers(cluster, node, topic)?);
    }
    copy_groups(cluster, readers, from, to)
}

/// A client may have made a group on a new broker already, with the defaults. That is a failure.
pub fn copy_groups(
    cluster: &mut Cluster,
    mut groups: BTreeSet<String>,
    from: &[Node],
    to: &[Node],
) -> Outcome {
    groups.retain(|name| !system::is_system_group(name));
    if groups.is_empty() {
        return Ok(());
    }
    let mut known = cluster.groups_of(from)?;
    known.retain(|name, _| groups.contains(name));
    for node in to {
        let own = cluster.groups_on(node)?;
        for (name, on) in &known {
            let (sibling, settings) = &on[0];
            match own.get(name) {
                None => topic::copying::put_group(cluster, node, settings)?,
                Some(own) if on.iter().any(|(_, it)| !differs(it, own, &EFFECTIVE)) => {}
                Some(own) if on.iter().any(|(_, it)| !differs(it, own, &CHANGEABLE)) => {
                    output::note(format_args!(
                        "ringmq: group {name:?} keeps other settings on {} than on {}; \
                         `mqadmin updateSubGroup` changes them",
                        node.name, sibling.name
                    ));
                }
                Some(_) => {
                    let flags = ["enabled", "retries", "ordered"].into_iter().zip(CHANGEABLE);
                    let flags = flags.filter(|(_, key)| !settings[key].is_null());
                    let flags: String =
                        flags.map(|(flag, key)| format!(" --{flag}={}", settings[key])).collect();
                    return Err(Failure::new(format!(
                        "group {name:?} has other settings on {} than on {}; first run \
                         `ringmq group update {name}{flags}`",
                        node.name, sibling.name
                    )));
                }
            }
        }
    }
    Ok(())
}

/// Whether two groups differ in a setting that ringmq acts on.
pub fn acts_differently(settings: &Value, other: &Value) -> bool {
    differs(settings, other, &EFFECTIVE)
}

/// RocketMQ 4 lacks some of the keys.
fn differs(settings: &Value, other: &Value, keys: &[&str]) -> bool {
    keys.iter().any(|key| !settings[key].is_null() && settings[key] != other[key])
}

impl Change {
    fn named(&self) -> impl Iterator<Item = (String, Value)> {
        let all = [
            ("consumeEnable", json!(self.enabled)),
            ("retryMaxTimes", json!(self.retries)),
            ("consumeMessageOrderly", json!(self.ordered)),
            ("groupRetryPolicy", json!(self.retry_policy)),
        ];
        all.into_iter()
            .filter(|(_, value)| !value.is_null())
            .map(|(key, value)| (key.into(), value))
    }

    /// An empty value removes the attribute.
    fn attributes(&self) -> impl Iterator<Item = (&str, &str)> {
        let conflict = self.filter_conflict.map(|rule| match rule {
            FilterConflict::Wait => (FILTER_CONFLICT, "WAIT"),
            FilterConflict::Newest => (FILTER_CONFLICT, "NEWEST"),
        });
        self.attribute.iter().map(|(name, value)| (&**name, &**value)).chain(conflict)
    }

    fn put(&self, cluster: &mut Cluster, node: &Node, old: Option<&Value>) -> Outcome {
        let mut body: Map<_, _> = old.and_then(Value::as_object).cloned().unwrap_or_default();
        // In a request this member lists changes.
        body.remove("attributes");
        let changes = self.attributes().filter_map(|(name, value)| match value {
            "" => old?["attributes"].get(name).map(|_| (format!("-{name}"), json!(""))),
            _ => Some((format!("+{name}"), json!(value))),
        });
        let changes: Map<_, _> = changes.collect();
        if !changes.is_empty() {
            body.insert("attributes".into(), changes.into());
        }
        body.insert("groupName".into(), json!(self.group));
        body.extend(self.named());
        cluster.call(node, &Request::new(request::UPDATE_GROUP).json(&body)).map(drop)
    }

    /// This is idempotent, so a script can repeat it after an unreachable broker has interrupted
    /// it.
    pub fn create(&self, cluster: &mut Cluster, format: Format) -> Outcome {
        let group = &self.group;
        names::check_group(group).map_err(Failure::usage)?;
        let modes = self.modes.requests(cluster, group)?;
        let having = find_settings(cluster, group)?;
        let differs = |old: &Value| {
            self.named().any(|(key, value)| old[key] != value)
                || self.attributes().any(|(name, value)| attribute(old, name) != value)
        };
        if having.iter().any(|(_, old)| differs(old)) {
            return Err(Failure::new(format!(
                "group {group:?} exists with other settings; use `ringmq group update`"
            )));
        }
        let mut lacking = cluster.brokers()?;
        lacking.retain(|node| having.iter().all(|(other, _)| other != node));
        for node in &lacking {
            match having.first() {
                Some((_, sibling)) => topic::copying::put_group(cluster, node, sibling)?,
                None => self.put(cluster, node, None)?,
            }
        }
        modes.iter().try_for_each(|(node, request)| cluster.call(node, request).map(drop))?;
        self.report(if lacking.is_empty() { "Found" } else { "Created" }, cluster, format)
    }

    pub fn update(&self, cluster: &mut Cluster, format: Format) -> Outcome {
        let has_settings = self.named().next().is_some() || self.attributes().next().is_some();
        let modes = self.modes.requests(cluster, &self.group)?;
        if !has_settings && modes.is_empty() {
            return Err(Failure::usage(
                "name a setting to change; see `ringmq group update --help`",
            ));
        }
        for (node, old) in settings_of(cluster, &self.group)?.iter().filter(|_| has_settings) {
            self.put(cluster, node, Some(old))?;
        }
        modes.iter().try_for_each(|(node, request)| cluster.call(node, request).map(drop))?;
        self.report("Updated", cluster, format)
    }

    fn report(&self, verb: &str, cluster: &mut Cluster, format: Format) -> Outcome {
        let (group, summary) =
            (&self.group, summary(&self.group, &settings_of(cluster, &self.group)?));
        let brokers = table::cell(&summary["brokers"]);
        format.done(&summary, format_args!("{verb} group {group} on {brokers}{}", self.modes))
    }
}
