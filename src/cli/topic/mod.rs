//! `ringmq topic` creates, shows, changes and deletes topics.

mod change;
pub mod copying;
mod retention;
mod settings;

pub use change::defer_creation;
pub use settings::{DEFAULT_QUEUES, MESSAGE_TYPE, Perm, Settings, holders, settings_on};

use super::broker_stats::BrokerStats;
use super::changes::Confirmation;
use super::cluster::{Cluster, Node};
use super::failure::Outcome;
use super::reach::Subject;
use super::remote::Remote;
use super::static_topic::{self, Contents, Layout};
use super::table::{self, Format};
use super::{output, system};
use crate::client::Request;
use crate::model::names::{self, UNSETTLED_TOPIC};
use crate::wire::bodies::QueueStats;
use crate::wire::codes::{request, response};
use change::Change;
use serde_json::{Value, json};
use settings::settings_of;
use std::collections::{BTreeMap, BTreeSet};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ringmq topic create orders --queues 16
  ringmq topic list
  ringmq topic describe orders --json
  ringmq topic update orders --perm read
  ringmq topic delete orders")]
pub struct Topic {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Create a topic on every broker that lacks it, or on those that are named
    #[command(after_help = "\
Examples:
  ringmq topic create orders
  ringmq topic create orders --queues 16 --broker broker-c
  ringmq topic create payments --queues 4 --type fifo --attribute dedup.window=60s
  ringmq topic create audit --retention 30d --retention-size 10GiB
  ringmq topic create prices --compact
  ringmq topic create ledger --static --queues 64")]
    Create {
        #[command(flatten)]
        change: Change,
        /// With a fixed count of queues, --queues in all, that can move between brokers
        #[arg(long = "static", conflicts_with = "write_queues")]
        is_static: bool,
    },
    /// List the topics
    #[command(after_help = "Examples:\n  ringmq topic list --all --json")]
    List {
        /// With the groups' retry and dead-letter topics, and the brokers' own
        #[arg(short, long)]
        all: bool,
    },
    /// Show a topic's settings, its queues and the groups that read it
    #[command(after_help = "Examples:\n  ringmq topic describe orders")]
    Describe { topic: String },
    /// Change the settings that are named, and keep the others
    #[command(after_help = "\
To remove queues, lower --write-queues, wait until the groups have read the other queues, and then
lower --queues. That is refused while a group has messages left in them.

Examples:
  ringmq topic update orders --queues 32
  ringmq topic update orders --retention default --compact=false
  ringmq topic update orders --attribute dedup.window=")]
    Update(Change),
    /// Move a queue of a static topic to another broker, under traffic
    #[command(after_help = "\
New messages go to the new broker, and the old ones stay where they are. It may be interrupted and
run again.

Examples:
  ringmq topic move ledger --queue 3 --to broker-c")]
    Move(static_topic::Move),
    /// Give up a static topic's old messages on a broker that is gone for good
    #[command(after_help = "Examples:\n  ringmq topic forget ledger --broker broker-a")]
    Forget(static_topic::Forget),
    /// Delete a topic with its messages, its timers and the groups' offsets in it
    #[command(after_help = "Examples:\n  ringmq topic delete orders --yes")]
    Delete {
        topic: String,
        #[command(flatten)]
        confirmation: Confirmation,
    },
}

impl Topic {
    pub fn run(self) -> Outcome {
        let (cluster, format) = (&mut self.remote.connect()?, self.remote.format);
        match self.action {
            Action::Create { change, is_static: true } => {
                change.create_static(cluster, format)?;
                cluster.note_absent("has none of its queues")
            }
            Action::Create { change, .. } => {
                cluster.change(&[Subject::Topics], &change.broker, |it| change.create(it, format))
            }
            Action::Move(action) => action.run(cluster, format),
            Action::Forget(action) => action.run(cluster, format),
            Action::Update(change) => {
                cluster.change(&[Subject::TopicSettings], &change.broker, |it| {
                    change.update(it, format)
                })
            }
            Action::List { all } => cluster.read_only(|cluster| list(cluster, all, format)),
            Action::Describe { topic } => cluster.read_only(|it| describe(it, &topic, format)),
            Action::Delete { topic, confirmation } => {
                cluster
                    .change(&[Subject::Topics], &[], |it| delete(it, &topic, &confirmation, format))
            }
        }
    }
}

const SUMMARY: [&str; 6] = ["topic", "queues", "write_queues", "perm", "brokers", "attributes"];

fn summary(topic: &str, brokers: &[(Node, Settings)]) -> Value {
    let all = || brokers.iter().map(|(_, settings)| settings);
    let logic_queues =
        all().filter_map(|it| Some(u64::from(it.mapping_detail.as_ref()?.total_queues))).max();
    let count = |of: fn(&Settings) -> u32| {
        logic_queues.unwrap_or_else(|| all().map(of).map(u64::from).sum())
    };
    json!({
        "topic": topic,
        "static": logic_queues.is_some(),
        "queues": count(|it| it.read_queue_nums),
        "write_queues": count(|it| it.write_queue_nums),
        "perm": Perm::of(all().fold(0, |perm, it| perm | it.perm)),
        "brokers": brokers.iter().map(|(node, _)| &node.name).collect::<Vec<_>>(),
        "attributes": all().flat_map(|it| &it.attributes).collect::<BTreeMap<_, _>>(),
    })
}

fn list(cluster: &mut Cluster, all: bool, format: Format) -> Outcome {
    let mut topics = cluster.topics()?;
    topics.retain(|name, on| {
        all || name == UNSETTLED_TOPIC || on.iter().any(|on| system::is_users_topic(name, &on.0))
    });
    let rows: Vec<_> = topics.iter().map(|(name, brokers)| summary(name, brokers)).collect();
    format.list(&rows, &SUMMARY)
}

pub fn queue_stats(
    cluster: &mut Cluster,
    node: &Node,
    topic: &str,
) -> Outcome<Vec<(i32, QueueStats)>> {
    let answer = cluster.call(node, &Request::new(request::TOPIC_STATS).field("topic", topic))?;
    Ok(answer.offset_table()?.into_iter().map(|(queue, stats)| (queue.queue_id, stats)).collect())
}

/// Whether a topic that the broker has is an application's, even under a name that Apache RocketMQ
/// makes a topic for by itself.
pub fn is_users(cluster: &mut Cluster, node: &Node, topic: &str) -> Outcome<bool> {
    Ok(system::is_users_topic(topic, node)
        || system::may_be_users_topic(topic, node)
            && (BrokerStats::of(cluster, node)?.is_ringmq()
                || queue_stats(cluster, node, topic)?.iter().any(|it| it.1.max_offset > 0)))
}

/// The groups that subscribe to the topic on this broker, or have offsets in it.
pub fn readers(cluster: &mut Cluster, node: &Node, topic: &str) -> Outcome<Vec<String>> {
    let request = Request::new(request::GROUPS_OF_TOPIC).field("topic", topic);
    // A broker is in the route of its cluster's name without having such a topic.
    let answer = cluster.find(node, &request, response::NO_TOPIC)?;
    Ok(answer.map(|answer| answer.member("groupList")).transpose()?.unwrap_or_default())
}

fn plain_queues(cluster: &mut Cluster, node: &Node, topic: &str) -> Outcome<Vec<Value>> {
    let row = |(queue, stats): (i32, QueueStats)| {
        json!({
            "broker": node.name,
            "queue": queue,
            "start": stats.min_offset,
            "end": stats.max_offset,
            "messages": stats.max_offset.saturating_sub(stats.min_offset),
            "last_stored_at": table::time(stats.last_update_timestamp),
        })
    };
    Ok(queue_stats(cluster, node, topic)?.into_iter().map(row).collect())
}

fn describe(cluster: &mut Cluster, topic: &str, format: Format) -> Outcome {
    let (brokers, layout) = (settings_of(cluster, topic)?, Layout::find(cluster, topic)?);
    let (mut queues, mut groups) = (Vec::new(), BTreeSet::<String>::new());
    let mut columns = vec!["broker", "queue", "start", "end", "messages", "last_stored_at"];
    for (node, _) in &brokers {
        if layout.is_none() {
            queues.extend(plain_queues(cluster, node, topic)?);
        }
        groups.extend(readers(cluster, node, topic)?);
    }
    if let Some(layout) = layout {
        let contents = Contents::read(cluster, &layout)?;
        queues.extend(layout.chains.iter().map(|(&id, chain)| contents.describe(id, chain)));
        columns.push("earlier_brokers");
    }
    let total: u64 = queues.iter().filter_map(|queue| queue["messages"].as_u64()).sum();
    let mut result = summary(topic, &brokers);
    (result["messages"], result["groups"]) = (json!(total), json!(groups));
    let retention: Vec<_> = brokers.iter().map(retention::row).collect();
    if format.json {
        (result["offsets"], result["retention"]) = (queues.into(), retention.into());
        return output::json(&result);
    }
    table::table(&[result], &[&SUMMARY[..], &["messages", "groups"]].concat())?;
    table::section(&retention, &retention::COLUMNS)?;
    table::section(&queues, &columns)
}

fn delete(
    cluster: &mut Cluster,
    topic: &str,
    confirmation: &Confirmation,
    format: Format,
) -> Outcome {
    cluster.brokers()?;
    let brokers = match settings_of(cluster, topic) {
        // It may be only on a broker that is down.
        Err(none)
            if none.is_not_found() && cluster.absent()?.iter().any(|it| it.known.is_ringmq) =>
        {
            Vec::new()
        }
        found => found?,
    };
    confirmation.ask(&format!("Delete topic {topic} and all its messages?"))?;
    delete_everywhere(
        cluster,
        topic,
        &Vec::from_iter(brokers.iter().map(|(node, _)| node.clone())),
    )?;
    let sentence = match brokers.is_empty() {
        true => format!("No broker that is up has topic {topic}"),
        false => format!("Deleted topic {topic}"),
    };
    format.done(&summary(topic, &brokers), sentence)
}

pub fn delete_on(cluster: &mut Cluster, topic: &str, brokers: &[Node]) -> Outcome {
    let delete = Request::new(request::DELETE_TOPIC).field("topic", topic);
    brokers.iter().try_for_each(|node| cluster.call(node, &delete).map(drop))
}

/// `brokers` are those that have it. The ones that are down delete it when they return.
pub fn delete_everywhere(cluster: &mut Cluster, topic: &str, brokers: &[Node]) -> Outcome {
    // A group's name may be too long for its retry topic.
    if names::check_topic(topic).is_ok() {
        cluster.defer(&Request::new(request::DEFER_TOPIC_DELETION).field("topic", topic), &[])?;
    }
    if brokers.is_empty() {
        return Ok(());
    }
    delete_on(cluster, topic, brokers)?;
    let route = Request::new(request::DELETE_TOPIC_ROUTE).field("topic", topic);
    for outcome in change_routes(cluster, &route) {
        match outcome {
            // One that is down has forgotten its routes.
            Err(failure) if failure.is_unreachable() => failure.at("a route may remain").note(),
            other => other?,
        }
    }
    Ok(())
}

/// Each name server keeps its own routes, so each is told, whatever the others answer.
pub fn change_routes(cluster: &mut Cluster, request: &Request) -> Vec<Outcome> {
    cluster.name_servers.clone().iter().map(|at| cluster.call(at, request).map(drop)).collect()
}
