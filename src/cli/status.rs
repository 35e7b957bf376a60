//! `ringmq status` shows each broker's traffic and disk use.

use super::broker_stats::BrokerStats;
use super::cluster::{Cluster, Node};
use super::failure::Outcome;
use super::remote::Remote;
use super::{position, table};
use crate::wire::bodies::BrokerData;
use serde_json::{Value, json};
use std::time::Duration;

const COLUMNS: [&str; 9] = [
    "broker",
    "cluster",
    "address",
    "version",
    "uptime",
    "in_per_second",
    "out_per_second",
    "disk_percent",
    "oldest_stored_at",
];

#[derive(clap::Args)]
#[command(after_help = "\
A broker that does not answer is listed without figures, and the exit code says so.

Examples:
  ringmq status
  ringmq status --server mq.example:9876 --user admin --secret-file admin.secret --json")]
pub struct Status {
    #[command(flatten)]
    remote: Remote,
}

impl Status {
    pub fn run(self) -> Outcome {
        let (mut rows, mut outcome) = (Vec::new(), Ok(()));
        for (node, broker_stats) in of_each_broker(&mut self.remote.connect()?)? {
            rows.push(row(&node, broker_stats.as_ref().ok()));
            outcome = first_failure(outcome, broker_stats.map(drop));
        }
        self.remote.format.list(&rows, &COLUMNS)?;
        outcome
    }
}

/// A broker without a master has no address.
pub fn of_each_broker(cluster: &mut Cluster) -> Outcome<Vec<(Node, Outcome<BrokerStats>)>> {
    let listed = cluster.listed()?.into_iter();
    let ask = |broker: BrokerData| match Node::master_of(&broker) {
        Ok(node) => (node.clone(), BrokerStats::of(cluster, &node)),
        Err(failure) => {
            let (name, cluster) = (broker.broker_name, broker.cluster);
            (Node { name, cluster, address: String::new() }, Err(failure))
        }
    };
    Ok(listed.map(ask).collect())
}

/// Keeps the first failure for the exit code, and prints any later one at once.
pub fn first_failure(so_far: Outcome, next: Outcome) -> Outcome {
    if let (Err(_), Err(later)) = (&so_far, &next) {
        later.note();
    }
    so_far.and(next)
}

pub fn row(node: &Node, broker_stats: Option<&BrokerStats>) -> Value {
    let number = |name| broker_stats?.number(name);
    let tenths = |number: f64| (number * 10.0).round() / 10.0;
    let started = number("bootTimestamp").map(|time| time as i64);
    let uptime =
        started.map(|time| position::now().saturating_sub(time).max(0).unsigned_abs() / 1000);
    json!({
        "broker": node.name,
        "cluster": node.cluster,
        "address": node.address,
        "answers": broker_stats.is_some(),
        "version": broker_stats.and_then(BrokerStats::version),
        "started_at": started.and_then(table::time),
        "uptime": uptime.map(|seconds| humantime::format_duration(Duration::from_secs(seconds)).to_string()),
        "in_per_second": number("putTps").map(tenths),
        "out_per_second": number("getTransferredTps").map(tenths),
        "disk_percent": number("commitLogDiskRatio").map(|share| tenths(share * 100.0)),
        "log_bytes": number("logBytes").map(|bytes| bytes as u64),
        "oldest_stored_at": number("earliestMessageTimeStamp").and_then(|time| table::time(time as i64)),
    })
}
