//! `ringmq cluster status` shows each broker's state and remaining work.

use super::work::{self, Kind, Work};
use crate::cli::cluster::{Cluster, Node};
use crate::cli::failure::Outcome;
use crate::cli::table::Format;
use crate::cli::{status, system, topic};
use serde_json::{Value, json};

const COLUMNS: [&str; 13] = [
    "broker",
    "address",
    "version",
    "state",
    "topics",
    "queues",
    "groups",
    "backlog",
    "timers",
    "transactions",
    "in_per_second",
    "out_per_second",
    "disk_percent",
];

pub fn show(cluster: &mut Cluster, format: Format) -> Outcome {
    let (mut rows, mut outcome) = (Vec::new(), Ok(()));
    for (node, figures) in status::of_each_broker(cluster)? {
        let mut row = status::row(&node, figures.as_ref().ok());
        let held = figures.and_then(|figures| held_by(cluster, &node, &figures));
        for key in &COLUMNS[3..10] {
            row[key] = held.as_ref().map_or(Value::Null, |held| held[key].clone());
        }
        if held.as_ref().is_err_and(|failure| failure.is_unreachable()) {
            row["state"] = "down".into();
        }
        rows.push(row);
        outcome = status::first_failure(outcome, held.map(drop));
    }
    format.list(&rows, &COLUMNS)?;
    outcome
}

fn held_by(cluster: &mut Cluster, node: &Node, figures: &status::Figures) -> Outcome<Value> {
    let mut topics = cluster.topics_on::<topic::Settings>(node)?;
    let mut holdings = work::holdings(cluster, node, figures)?;
    let has_static = work::set_static_aside(&mut holdings, &topics);
    let mut work = Work::of(holdings, node);
    match has_static.then(|| work.add_static(cluster, node)) {
        // It is another broker that is down.
        Some(Err(failure)) if failure.is_unreachable() => {
            failure.at(format_args!("{}'s backlog leaves out static topics", node.name)).note()
        }
        other => other.unwrap_or(Ok(()))?,
    }
    topics.retain(|name, _| system::is_users_topic(name, node));
    let groups = cluster.groups_on(node)?;
    Ok(json!({
        "state": if work.is_draining { "draining" } else { "serving" },
        "topics": topics.len(),
        "queues": topics.values().map(|topic| u64::from(topic.read_queue_nums)).sum::<u64>(),
        "groups": groups.keys().filter(|name| !system::is_system_group(name)).count(),
        "backlog": work.total(Kind::Backlog),
        "timers": work.timers,
        "transactions": work.transactions,
    }))
}
