//! A group's settings. They stay the broker's JSON, so that an update keeps what it does not know.

use super::settings_of;
use crate::cli::cluster::{Cluster, Node};
use crate::cli::failure::{Failure, Outcome};
use crate::cli::table::{self, Format};
use crate::cli::{system, topic};
use crate::client::Request;
use crate::config::switch;
use crate::model::names;
use crate::wire::codes::request;
use serde_json::{Map, Value, json};
use std::collections::BTreeSet;

pub const SUMMARY: [&str; 5] = ["group", "enabled", "retries", "ordered", "brokers"];

#[derive(clap::Args)]
pub struct Change {
    group: String,
    /// Whether its members get messages
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true", value_parser = switch)]
    enabled: Option<bool>,
    /// Retries before a message is a dead letter, unless the consumer names its own limit
    #[arg(long, value_name = "N")]
    retries: Option<u16>,
    /// Whether gRPC consumers get messages in order
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true",
          require_equals = true, value_parser = switch)]
    ordered: Option<bool>,
}

pub fn summary(group: &str, brokers: &[(Node, Value)]) -> Value {
    let settings = brokers.first().map_or(&Value::Null, |(_, settings)| settings);
    json!({
        "group": group,
        "enabled": settings["consumeEnable"],
        "retries": settings["retryMaxTimes"],
        "ordered": settings["consumeMessageOrderly"],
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
    readers.retain(|name| !system::is_system_group(name));
    if readers.is_empty() {
        return Ok(());
    }
    let known = cluster.groups_of(from)?;
    for node in to {
        let own = cluster.groups_on(node)?;
        for on in
            readers.iter().filter(|name| !own.contains_key(*name)).flat_map(|it| known.get(it))
        {
            cluster.call(node, &copy(&on[0].1))?;
        }
    }
    Ok(())
}

impl Change {
    fn named(&self) -> impl Iterator<Item = (String, Value)> {
        let all = [
            ("consumeEnable", json!(self.enabled)),
            ("retryMaxTimes", json!(self.retries)),
            ("consumeMessageOrderly", json!(self.ordered)),
        ];
        all.into_iter()
            .filter(|(_, value)| !value.is_null())
            .map(|(key, value)| (key.into(), value))
    }

    fn put(&self, cluster: &mut Cluster, node: &Node, old: Option<&Value>) -> Outcome {
        let mut body: Map<_, _> = old.and_then(Value::as_object).cloned().unwrap_or_default();
        // In a request this member lists changes, and there are none.
        body.remove("attributes");
        body.insert("groupName".into(), json!(self.group));
        body.extend(self.named());
        cluster.call(node, &Request::new(request::UPDATE_GROUP).json(&body)).map(drop)
    }

    /// It may be repeated, so a script can finish what an unreachable broker has cut short.
    pub fn create(&self, cluster: &mut Cluster, format: Format) -> Outcome {
        let group = &self.group;
        names::check_group(group).map_err(Failure::usage)?;
        let having = cluster.groups()?.remove(group).unwrap_or_default();
        if having.iter().any(|(_, old)| self.named().any(|(key, value)| old[key] != value)) {
            return Err(Failure::new(format!(
                "group {group:?} exists with other settings; use `ringmq group update`"
            )));
        }
        let mut lacking = cluster.brokers()?;
        lacking.retain(|node| having.iter().all(|(other, _)| other != node));
        for node in &lacking {
            match having.first() {
                Some((_, sibling)) => drop(cluster.call(node, &copy(sibling))?),
                None => self.put(cluster, node, None)?,
            }
        }
        self.report(if lacking.is_empty() { "Found" } else { "Created" }, cluster, format)
    }

    pub fn update(&self, cluster: &mut Cluster, format: Format) -> Outcome {
        if self.named().next().is_none() {
            return Err(Failure::usage(
                "name a setting to change; see `ringmq group update --help`",
            ));
        }
        for (node, old) in settings_of(cluster, &self.group)? {
            self.put(cluster, &node, Some(&old))?;
        }
        self.report("Updated", cluster, format)
    }

    fn report(&self, verb: &str, cluster: &mut Cluster, format: Format) -> Outcome {
        let (group, summary) =
            (&self.group, summary(&self.group, &settings_of(cluster, &self.group)?));
        let brokers = table::cell(&summary["brokers"]);
        format.done(&summary, format_args!("{verb} group {group} on {brokers}"))
    }
}
