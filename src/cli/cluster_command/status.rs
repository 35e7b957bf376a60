//! `ringmq cluster status` shows each broker's state and remaining work.

use super::adopt;
use super::work::{self, Kind, RemainingWork};
use crate::cli::broker_stats::BrokerStats;
use crate::cli::cluster::{Cluster, Node};
use crate::cli::failure::{Failure, Outcome};
use crate::cli::reach::Remembered;
use crate::cli::table::{self, Format};
use crate::cli::{output, status, system, topic};
use crate::wire::sharing::KnownBroker;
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
    let (mut rows, mut outcome, mut disagreeing) = (Vec::new(), Ok(()), Vec::new());
    let (listed, remembered) = (cluster.listed()?, cluster.remembered()?);
    for broker in &listed {
        let (node, broker_stats) = status::of_broker(cluster, broker);
        let mut row = status::row(&node, broker_stats.as_ref().ok());
        let held = broker_stats.and_then(|broker_stats| contents_of(cluster, &node, &broker_stats));
        fill(&mut row, &held);
        let state = held.is_ok().then(|| cluster.state_on(&node)).flatten().unwrap_or_default();
        if state.is_stale {
            let name = &node.name;
            output::note(format_args!(
                "ringmq: {name} has not caught up, and serves its stored users and groups"
            ));
        }
        (row["stale"], row["disagreements"]) = (state.is_stale.into(), state.disagreements.into());
        disagreeing.extend((state.disagreements > 0).then_some(node));
        rows.push(row);
        outcome = status::first_failure(outcome, held.map(drop));
    }
    for Remembered { known, cluster, .. } in remembered {
        let KnownBroker { name, members, waiting_changes, .. } = known;
        if listed.iter().all(|broker| broker.broker_name != name) {
            let waiting = match waiting_changes {
                0 => String::new(),
                count => format!(", with changes waiting for {count} of its topics"),
            };
            let down = Err(Failure::unreachable(format!(
                "{name} is down{waiting}; if it is gone for good, see `ringmq cluster remove-broker`"
            )));
            let address = members.into_iter().next().unwrap_or_default().address;
            let mut row = status::row(&Node { name, cluster, address }, None);
            fill(&mut row, &down);
            rows.push(row);
            outcome = status::first_failure(outcome, down.map(drop));
        }
    }
    rows.sort_by_key(|row| row["broker"].to_string());
    format.list(&rows, &COLUMNS)?;
    show_disagreements(cluster, &disagreeing, format)?;
    outcome
}

fn fill(row: &mut Value, held: &Outcome<Value>) {
    for key in &COLUMNS[3..10] {
        row[key] = held.as_ref().map_or(Value::Null, |held| held[key].clone());
    }
    if held.as_ref().is_err_and(|failure| failure.is_unreachable()) {
        row["state"] = "down".into();
    }
}

fn show_disagreements(cluster: &mut Cluster, brokers: &[Node], format: Format) -> Outcome {
    if brokers.is_empty() {
        return Ok(());
    }
    match adopt::disagreements(cluster, brokers) {
        Ok(_) if format.json => {}
        Ok(all) => table::section(&Vec::from_iter(all.iter().map(adopt::row)), &adopt::COLUMNS)?,
        // Only a super user may see the names.
        Err(failure) => failure.note(),
    }
    output::note(
        "ringmq: the brokers disagree about users or groups, and each keeps its own until you choose \
         with `ringmq cluster adopt BROKER`",
    );
    Ok(())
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
