//! `ringmq cluster status` shows each broker's state and remaining work.

use super::work::{self, Kind, RemainingWork};
use crate::cli::broker_stats::BrokerStats;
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
    for broker in cluster.listed()? {
        let (node, broker_stats) = status::of_broker(cluster, &broker);
        let mut row = status::row(&node, broker_stats.as_ref().ok());
        let held = broker_stats.and_then(|broker_stats| contents_of(cluster, &node, &broker_stats));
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

fn contents_of(cluster: &mut Cluster, node: &Node, broker_stats: &BrokerStats) -> Outcome<Value> {
    let mut topics = cluster.topics_on::<topic::Settings>(node)?;
    let mut drain_status = work::drain_status(cluster, node, broker_stats)?;
    let has_static = work::remove_static_topics(&mut drain_status, &topics);
    let mut work = RemainingWork::of(drain_status, node);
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
