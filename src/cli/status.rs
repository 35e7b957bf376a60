//! `ringmq status` shows each broker's traffic and disk use, the members of replica sets, and who
//! uses what.

use super::broker_stats::BrokerStats;
use super::cluster::{Cluster, Node};
use super::failure::Outcome;
use super::remote::Remote;
use super::replica_set::{self, ReplicaSet, Survey};
use super::{position, table, usage};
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
    /// How many topics and users of each broker to show, the heaviest first
    #[arg(long, default_value = "10", value_name = "N")]
    top: usize,
    #[command(flatten)]
    remote: Remote,
}

impl Status {
    pub fn run(self) -> Outcome {
        let (mut rows, mut outcome) = (Vec::new(), Ok(()));
        let (cluster, mut sets) = (&mut self.remote.connect()?, Vec::new());
        let (listed, mut usages) = (cluster.listed(), Vec::new());
        // A member that has not joined yet may list nothing, and can still say why.
        if listed.as_ref().is_err_and(|failure| !failure.is_unreachable())
            && !self.remote.format.json
            && let Ok(set) = ReplicaSet::find(cluster, None)
        {
            let survey = Survey::take(&cluster.dialer, &set.status);
            table::table(&survey.rows(&set.name), &replica_set::COLUMNS)?;
            survey.print_remarks(&set.name)?;
        }
        for broker in listed? {
            let (node, broker_stats) = of_broker(cluster, &broker);
            let mut row = row(&node, broker_stats.as_ref().ok());
            if broker_stats.as_ref().is_ok_and(BrokerStats::is_ringmq) {
                match usage::of_broker(cluster, &node, self.top) {
                    Ok(report) => {
                        row["usage"] = json!(report);
                        usages.extend(report.map(|report| (node.name.clone(), report)));
                    }
                    Err(failure) => outcome = first_failure(outcome, Err(failure)),
                }
            }
            if let Some(survey) = survey_of(cluster, &broker, &broker_stats) {
                row["members"] = survey.rows(&node.name).into();
                sets.push((node.name, survey));
            }
            rows.push(row);
            outcome = first_failure(outcome, broker_stats.map(drop));
        }
        self.remote.format.list(&rows, &COLUMNS)?;
        for (name, survey) in sets.iter().filter(|_| !self.remote.format.json) {
            table::section(&survey.rows(name), &replica_set::COLUMNS)?;
            survey.print_remarks(name)?;
        }
        if !self.remote.format.json {
            usage::print(&usages)?;
        }
        outcome
    }
}

/// `None` if the broker is no replica set, or no member answers. A set without a leader gives
/// no figures, but its members can say why.
fn survey_of(
    cluster: &mut Cluster,
    broker: &BrokerData,
    broker_stats: &Outcome<BrokerStats>,
) -> Option<Survey> {
    let has_followers = broker.broker_addrs.len() > usize::from(broker.master().is_some());
    let is_worth_asking = match broker_stats {
        Ok(broker_stats) => broker_stats.is_ringmq(),
        Err(failure) => has_followers || !failure.is_unreachable(),
    };
    let set = is_worth_asking.then(|| ReplicaSet::of(cluster, broker))?.ok()??;
    Some(Survey::take(&cluster.dialer, &set.status))
}

/// A broker without a master has no address.
pub fn of_broker(cluster: &mut Cluster, broker: &BrokerData) -> (Node, Outcome<BrokerStats>) {
    match Node::master_of(broker) {
        Ok(node) => (node.clone(), BrokerStats::of(cluster, &node)),
        Err(failure) => {
            let (name, cluster) = (broker.broker_name.clone(), broker.cluster.clone());
            (Node { name, cluster, address: String::new() }, Err(failure))
        }
    }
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
