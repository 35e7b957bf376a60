//! Shows what groups hold past retention, and ends such a hold.

use super::settings_of;
use crate::cli::changes::Confirmation;
use crate::cli::cluster::{Cluster, Node};
use crate::cli::failure::{Failure, Outcome};
use crate::cli::table::{self, Format};
use crate::cli::topic;
use crate::client::Request;
use crate::model::names;
use crate::wire::codes::{request, response};
use crate::wire::retention::OverdueHold;
use bytesize::ByteSize;
use serde_json::{Value, json};
use std::collections::BTreeMap;

#[derive(Default)]
struct Hold {
    bytes: u64,
    /// The brokers on which the topic takes no sends.
    refused_on: Vec<String>,
}

/// By group and topic, added up over the brokers.
pub(super) struct Holds(BTreeMap<(String, String), Hold>);

impl Holds {
    pub fn read<'a>(
        cluster: &mut Cluster,
        group: Option<&str>,
        topic: Option<&str>,
        brokers: impl Iterator<Item = &'a Node>,
    ) -> Outcome<Self> {
        let request = Request::new(request::OVERDUE_HOLDS);
        let request = group.into_iter().fold(request, |it, group| it.field("consumerGroup", group));
        let mut holds = BTreeMap::<_, Hold>::new();
        for node in brokers {
            // On Apache RocketMQ, no group holds anything.
            let answer = cluster.find(node, &request, response::NOT_SUPPORTED)?;
            let found: Option<Vec<OverdueHold>> = answer.map(|it| it.json()).transpose()?;
            let is_wanted = |hold: &OverdueHold| topic.is_none_or(|topic| topic == hold.topic);
            for part in found.into_iter().flatten().filter(is_wanted) {
                let hold = holds.entry((part.group, part.topic)).or_default();
                hold.bytes = hold.bytes.saturating_add(part.bytes);
                hold.refused_on.extend(part.is_refused.then(|| node.name.clone()));
            }
        }
        Ok(Self(holds))
    }

    pub fn bytes(&self, group: &str, topic: &str) -> u64 {
        self.0.get(&(group.into(), topic.into())).map_or(0, |hold| hold.bytes)
    }

    /// Completes rows that each have a group and a topic. A hold that has no row gets one, as that
    /// on a group's dead letters does.
    pub fn add_to(mut self, rows: &mut Vec<Value>) {
        let key = |row: &Value| (table::cell(&row["group"]), table::cell(&row["topic"]));
        let fill = |row: &mut Value, hold: Hold| {
            (row["overdue"], row["refused_on"]) = (hold.bytes.into(), hold.refused_on.into());
        };
        for row in rows.iter_mut() {
            let hold = self.0.remove(&key(row));
            fill(row, hold.unwrap_or_default());
        }
        for ((group, topic), hold) in self.0 {
            let mut row = json!({ "group": group, "topic": topic, "lag": null, "last_consumed_stored_at": null });
            fill(&mut row, hold);
            rows.push(row);
        }
        rows.sort_by_cached_key(key);
    }
}

/// The rows of `Holds::add_to`, with sizes as people read them.
pub(super) fn readable(rows: &[Value]) -> Vec<Value> {
    let mut rows = rows.to_vec();
    for row in &mut rows {
        let bytes = row["overdue"].as_u64().filter(|&bytes| bytes > 0);
        row["overdue"] = json!(bytes.map(|bytes| ByteSize(bytes).to_string()));
    }
    rows
}

/// Prints the holds for which a topic refuses sends. `rows` are those of `Holds::add_to`.
pub(super) fn print_refused(rows: &[Value]) -> Outcome {
    let mut rows = readable(rows);
    rows.retain(|row| row["refused_on"].get(0).is_some());
    table::section(&rows, &["group", "topic", "overdue", "refused_on"])
}

#[derive(clap::Args)]
pub(super) struct Release {
    group: String,
    /// The topic that the group is to stop holding
    #[arg(short, long)]
    topic: String,
    #[command(flatten)]
    confirmation: Confirmation,
}

impl Release {
    pub fn run(&self, cluster: &mut Cluster, format: Format) -> Outcome {
        let Self { group, topic, confirmation } = self;
        settings_of(cluster, group)?;
        let holders = topic::holders(cluster, topic)?;
        if holders.is_empty() {
            return Err(Failure::not_found(format!("topic {topic:?} does not exist")));
        }
        confirmation.ask(&format!(
            "Let retention delete what group {group} has not consumed of {topic}?"
        ))?;
        let request =
            Request::new(request::RELEASE_HOLD).field("consumerGroup", group).field("topic", topic);
        let no_hold =
            [response::NOT_FOUND, response::NO_GROUP, response::NO_TOPIC, response::NOT_SUPPORTED];
        let mut released = Vec::new();
        for (node, _) in holders {
            let answer = cluster.with(&node, |broker| {
                let answer =
                    Some(broker.call(&request)?).filter(|it| !no_hold.contains(&it.code()));
                answer.map(|answer| answer.success()).transpose()
            })?;
            released.extend(answer.map(|_| node.name));
        }
        if released.is_empty() {
            return Err(Failure::not_found(match *topic == names::dead_letter_topic(group) {
                true => format!(
                    "group {group:?} does not read its dead letters; use `ringmq dlq discard`"
                ),
                false => format!("group {group:?} holds nothing of topic {topic:?}"),
            }));
        }
        let brokers = released.join(",");
        format.done(
            &json!({ "group": group, "topic": topic, "brokers": released }),
            format_args!("Released the hold of group {group} on topic {topic} on {brokers}"),
        )
    }
}
