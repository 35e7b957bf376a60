//! Adapts the attributes of a topic or a group that is copied to another broker.

use super::Settings;
use crate::broker::catalog::{Attributes, Group, Topic};
use crate::cli::broker_stats::BrokerStats;
use crate::cli::cluster::{Cluster, Node};
use crate::cli::failure::Outcome;
use crate::cli::{group, output};
use serde_json::{Value, json};

/// Why ringmq would refuse an attribute with this value, if it would.
type Objection = fn(&str, &str) -> Option<String>;

/// Drops the attributes that ringmq would refuse, and returns a note on each. gRPC namespaces share
/// an original that has no creation time. The copy will have one, so it gets an attribute that
/// keeps it shared.
fn adapt(attributes: &mut Attributes, has_creation_time: bool, why: Objection) -> Vec<String> {
    let mut notes = Vec::new();
    attributes.retain(|name, value| {
        let cause = why(name, value);
        notes.extend(cause.iter().map(|cause| format!("{name}={value} is dropped: {cause}")));
        cause.is_none()
    });
    if !has_creation_time {
        attributes.entry(Topic::NAMESPACE_MODE.into()).or_insert(Topic::SHARED.into());
    }
    notes
}

/// The settings for a ringmq broker, and notes on what is left out.
pub fn topic_for_ringmq(original: &Settings) -> (Settings, Vec<String>) {
    let mut copy = original.clone();
    let notes = adapt(&mut copy.attributes, original.created_at.is_some(), Topic::objection_to);
    (copy, notes)
}

fn attributes_of(group: &Value) -> Attributes {
    let all = group["attributes"].as_object().into_iter().flatten();
    all.filter_map(|(name, value)| Some((name.clone(), value.as_str()?.into()))).collect()
}

/// The settings for a ringmq broker, and notes on what is left out.
pub fn group_for_ringmq(original: &Value) -> (Value, Vec<String>) {
    let mut attributes = attributes_of(original);
    let notes = adapt(&mut attributes, !original["createdAt"].is_null(), Group::objection_to);
    (with_attributes(original, &attributes), notes)
}

fn with_attributes(group: &Value, attributes: &Attributes) -> Value {
    let mut members = group.as_object().cloned().unwrap_or_default();
    members.insert("attributes".into(), json!(attributes));
    members.into()
}

fn print_notes(what: &str, name: &str, node: &Node, notes: &[String]) {
    for note in notes {
        output::note(format_args!("ringmq: {what} {name:?} on {}: {note}", node.name));
    }
}

/// The settings with which `node` is to get a topic that another broker has.
pub fn topic_for(
    cluster: &mut Cluster,
    node: &Node,
    name: &str,
    original: &Settings,
) -> Outcome<Settings> {
    let (copy, notes) = topic_for_ringmq(original);
    // Apache RocketMQ has no gRPC port, and refuses this attribute.
    let mut for_apache = original.clone();
    for_apache.attributes.remove(Topic::NAMESPACE_MODE);
    if copy != for_apache && !BrokerStats::of(cluster, node)?.is_ringmq() {
        return Ok(for_apache);
    }
    print_notes("topic", name, node, &notes);
    Ok(copy)
}

/// Gives `node` a group that another broker has.
pub fn put_group(cluster: &mut Cluster, node: &Node, original: &Value) -> Outcome {
    let (mut copy, notes) = group_for_ringmq(original);
    let mut for_apache = attributes_of(original);
    for_apache.remove(Topic::NAMESPACE_MODE);
    if attributes_of(&copy) != for_apache && !BrokerStats::of(cluster, node)?.is_ringmq() {
        copy = with_attributes(original, &for_apache);
    } else {
        print_notes("group", original["groupName"].as_str().unwrap_or_default(), node, &notes);
    }
    cluster.call(node, &group::copy(&copy)).map(drop)
}
