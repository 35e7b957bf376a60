//! The part of `ringmq status` that shows who uses what.

use super::cluster::{Cluster, Node};
use super::failure::Outcome;
use super::{output, table};
use crate::client::Request;
use crate::wire::codes::{request, response};
use crate::wire::usage::{TenantUsage, UsageReport};
use bytesize::ByteSize;
use serde_json::{Value, json};

const FLOWS: [&str; 2] = ["in_per_second", "out_per_second"];

/// `None` for a broker of another kind or of an earlier release.
pub fn of_broker(cluster: &mut Cluster, node: &Node, most: usize) -> Outcome<Option<UsageReport>> {
    let request = Request::new(request::USAGE).field("most", most);
    cluster.with(node, |it| match it.call(&request)? {
        answer if answer.code() == response::NOT_SUPPORTED => Ok(None),
        answer => answer.success()?.json().map(Some),
    })
}

fn row(broker: &str, kind: &str, usage: &TenantUsage) -> Value {
    let tenths = |number: f64| (number * 10.0).round() / 10.0;
    let mut row = json!(usage);
    (row["broker"], row[kind]) = (broker.into(), usage.name.clone().into());
    row[FLOWS[0]] = tenths(usage.sent.messages_per_second).into();
    row[FLOWS[1]] = tenths(usage.read.messages_per_second).into();
    row["memory"] = ByteSize(usage.memory).to_string().into();
    row
}

pub fn print(reports: &[(String, UsageReport)]) -> Outcome {
    let rows = |rows_of: &dyn Fn(&str, &UsageReport) -> Vec<Value>| -> Vec<Value> {
        reports.iter().flat_map(|(broker, report)| rows_of(broker, report)).collect()
    };
    let limits = rows(&|broker, report| {
        let used = report.limits.iter().filter(|limit| limit.used > 0);
        used.map(
            |it| json!({ "broker": broker, "limit": it.name, "used": it.used, "size": it.size }),
        )
        .collect()
    });
    table::section(&limits, &["broker", "limit", "used", "size"])?;

    let held = ["timers", "transactions", "unacknowledged", "dedup_keys", "memory", "refused"];
    let topics = rows(&|broker, it| it.topics.iter().map(|it| row(broker, "topic", it)).collect());
    table::section(&topics, &[&["broker", "topic"][..], &FLOWS, &held].concat())?;

    let held = ["connections", "timers", "transactions", "refused"];
    let users = rows(&|broker, it| it.users.iter().map(|it| row(broker, "user", it)).collect());
    table::section(&users, &[&["broker", "user"][..], &FLOWS, &held].concat())?;

    for (broker, report) in reports {
        for TenantUsage { name, window_that_fits, .. } in &report.topics {
            if let Some(seconds) = window_that_fits {
                output::line(format_args!(
                    "{broker}: the dedup.window of topic {name:?} cannot be kept; {seconds}s would fit"
                ))?;
            }
        }
    }
    Ok(())
}
