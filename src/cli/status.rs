//! `ringmq status`.

use super::cluster::Node;
use super::failure::Outcome;
use super::remote::Remote;
use super::{position, table};
use crate::client::Request;
use crate::wire::codes::request;
use serde_json::{Value, json};
use std::collections::BTreeMap;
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
        let mut cluster = self.remote.connect()?;
        let (mut rows, mut outcome) = (Vec::new(), Ok(()));
        for node in cluster.brokers()? {
            let answer = cluster.call(&node, &Request::new(request::BROKER_STATUS));
            let figures = answer.and_then(|answer| Ok(answer.member("table")?));
            rows.push(row(&node, figures.as_ref().unwrap_or(&BTreeMap::new()), figures.is_ok()));
            outcome = outcome.and(figures.map(drop));
        }
        self.remote.format.list(&rows, &COLUMNS)?;
        outcome
    }
}

fn row(node: &Node, figures: &BTreeMap<String, String>, has_answered: bool) -> Value {
    // A rate is three numbers, of which the first is the most recent.
    let number = |name: &str| figures.get(name)?.split(' ').next()?.parse::<f64>().ok();
    let tenths = |number: f64| (number * 10.0).round() / 10.0;
    let started = number("bootTimestamp").map(|time| time as i64);
    let uptime =
        started.map(|time| position::now().saturating_sub(time).max(0).unsigned_abs() / 1000);
    json!({
        "broker": node.name,
        "cluster": node.cluster,
        "address": node.address,
        "answers": has_answered,
        "version": figures.get("brokerVersionDesc"),
        "started_at": started.and_then(table::time),
        "uptime": uptime.map(|seconds| humantime::format_duration(Duration::from_secs(seconds)).to_string()),
        "in_per_second": number("putTps").map(tenths),
        "out_per_second": number("getTransferredTps").map(tenths),
        "disk_percent": number("commitLogDiskRatio").map(|share| tenths(share * 100.0)),
        "oldest_stored_at": number("earliestMessageTimeStamp").and_then(|time| table::time(time as i64)),
    })
}
