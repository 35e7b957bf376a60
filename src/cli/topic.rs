//! `ringmq topic`.

use super::changes::{Confirmation, pair};
use super::cluster::{Cluster, Node};
use super::failure::{Failure, Outcome};
use super::remote::Remote;
use super::static_topic::{self, Contents, Layout};
use super::status::Figures;
use super::table::{self, Format};
use super::{group, output, system};
use crate::client::Request;
use crate::model::names::{self, UNSETTLED_TOPIC};
use crate::wire::bodies::{PERM_INHERIT, PERM_READ, PERM_WRITE};
use crate::wire::codes::{request, response};
use crate::wire::mapping::MappingDetail;
use clap::ValueEnum;
use serde::Deserialize;
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};

const DEFAULT_QUEUES: u32 = 8;
pub const MESSAGE_TYPE: &str = "message.type";
const TYPES: [&str; 5] = ["normal", "fifo", "delay", "transaction", "mixed"];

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
Examples:
  ringmq topic update orders --queues 32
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

#[derive(clap::Args)]
struct Change {
    topic: String,
    /// Queues on each broker [default: 8 for a new topic]
    #[arg(short, long, value_name = "N")]
    queues: Option<u32>,
    /// Only on this broker; may be repeated
    #[arg(long, value_name = "NAME")]
    broker: Vec<String>,
    /// How many of them take sends; lower it first to drain the others
    #[arg(long, value_name = "N")]
    write_queues: Option<u32>,
    /// What clients may do
    #[arg(long, ignore_case = true)]
    perm: Option<Perm>,
    /// The one type of message that it is for
    #[arg(long = "type", ignore_case = true, value_name = "TYPE", value_parser = TYPES)]
    message_type: Option<String>,
    /// Set an attribute, or with no value remove it; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
    attribute: Vec<(String, String)>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Perm {
    ReadWrite = (PERM_READ | PERM_WRITE) as isize,
    Read = PERM_READ as isize,
    Write = PERM_WRITE as isize,
    None = 0,
}

fn perm_name(perm: u32) -> Option<String> {
    let known = Perm::value_variants().iter().find(|it| **it as u32 == perm & !PERM_INHERIT)?;
    Some(known.to_possible_value()?.get_name().into())
}

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Settings {
    pub read_queue_nums: u32,
    pub write_queue_nums: u32,
    pub perm: u32,
    pub topic_sys_flag: i32,
    pub order: bool,
    pub attributes: BTreeMap<String, String>,
    pub mapping_detail: Option<MappingDetail>,
}

impl Settings {
    fn of_new_topic() -> Self {
        Self {
            read_queue_nums: DEFAULT_QUEUES,
            write_queue_nums: DEFAULT_QUEUES,
            perm: Perm::ReadWrite as u32,
            ..Self::default()
        }
    }

    pub fn is_static(&self) -> bool {
        self.mapping_detail.is_some()
    }

    /// Gives these settings to a topic that has the old ones.
    pub fn request(&self, topic: &str, old: &Self) -> Request {
        let removed = old.attributes.keys().filter(|name| !self.attributes.contains_key(*name));
        let set =
            self.attributes.iter().filter(|(name, value)| old.attributes.get(*name) != Some(value));
        let changes = set.map(|(name, value)| format!("+{name}={value}"));
        let changes: Vec<_> = changes.chain(removed.map(|name| format!("-{name}"))).collect();
        Request::create_topic(topic, self.read_queue_nums)
            .field("writeQueueNums", self.write_queue_nums)
            .field("perm", self.perm)
            .field("topicSysFlag", self.topic_sys_flag)
            .field("order", self.order)
            .field("attributes", changes.join(","))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct QueueStats {
    pub min_offset: u64,
    pub max_offset: u64,
    pub last_update_timestamp: i64,
}

impl Topic {
    pub fn run(self) -> Outcome {
        let (cluster, format) = (&mut self.remote.connect()?, self.remote.format);
        match self.action {
            Action::Create { change, is_static: true } => change.create_static(cluster, format),
            Action::Create { change, .. } => change.create(cluster, format),
            Action::Move(action) => action.run(cluster, format),
            Action::Forget(action) => action.run(cluster, format),
            Action::Update(change) => change.update(cluster, format),
            Action::List { all } => cluster.view(|cluster| list(cluster, all, format)),
            Action::Describe { topic } => cluster.view(|it| describe(it, &topic, format)),
            Action::Delete { topic, confirmation } => {
                let brokers = settings_of(cluster, &topic)?;
                confirmation.ask(&format!("Delete topic {topic} and all its messages?"))?;
                delete(cluster, &topic, brokers.iter().map(|(node, _)| node))?;
                format.done(&summary(&topic, &brokers), format_args!("Deleted topic {topic}"))
            }
        }
    }
}

impl Change {
    fn applied_to(&self, old: &Settings) -> Outcome<Settings> {
        let mut new = Settings {
            read_queue_nums: self.queues.unwrap_or(old.read_queue_nums),
            write_queue_nums: self.write_queues.or(self.queues).unwrap_or(old.write_queue_nums),
            perm: self.perm.map_or(old.perm, |perm| perm as u32 | old.perm & PERM_INHERIT),
            ..old.clone()
        };
        if self.write_queues.is_some_and(|count| count > new.read_queue_nums) {
            return Err(Failure::usage("nobody could read more --write-queues than --queues"));
        }
        let typed = self.message_type.iter().map(|name| (MESSAGE_TYPE.into(), name.to_uppercase()));
        for (name, value) in self.attribute.iter().cloned().chain(typed) {
            if name.contains(',') || value.contains(',') {
                return Err(Failure::usage("an attribute holds no comma; repeat --attribute"));
            }
            match value.is_empty() {
                true => new.attributes.remove(&name),
                false => new.attributes.insert(name, value),
            };
        }
        Ok(new)
    }

    /// It may be repeated, so a script can finish what an unreachable broker has cut short.
    fn create(&self, cluster: &mut Cluster, format: Format) -> Outcome {
        let topic = &self.topic;
        names::check_topic(topic).map_err(Failure::usage)?;
        let (mut brokers, mut lacking) = (Vec::new(), Vec::new());
        let chosen = cluster.chosen(&self.broker)?;
        for node in cluster.brokers()? {
            match settings_on(cluster, &node, topic)? {
                Some(old) if old.is_static() => {
                    return Err(Failure::new(format!(
                        "topic {topic:?} exists, and is static; use `ringmq topic move`"
                    )));
                }
                Some(old) if !chosen.contains(&node) || self.applied_to(&old)? == old => {
                    brokers.push((node, old))
                }
                Some(_) => {
                    return Err(Failure::new(format!(
                        "topic {topic:?} exists with other settings; use `ringmq topic update`"
                    )));
                }
                None if chosen.contains(&node) => lacking.push(node),
                None => {}
            }
        }
        let default = Settings::of_new_topic();
        let new = self.applied_to(brokers.first().map_or(&default, |(_, sibling)| sibling))?;
        let verb = if lacking.is_empty() { "Found" } else { "Created" };
        // First, since a consumer that finds the new queues would create its group with defaults.
        let siblings: Vec<_> = brokers.iter().map(|(node, _)| node.clone()).collect();
        group::copy_readers(cluster, topic, &siblings, &lacking)?;
        let modes = match lacking.is_empty() {
            true => Vec::new(),
            false => group::pop_modes(cluster, &siblings, Some(topic))?,
        };
        let popping = modes.iter().map(|mode| mode.consumer_group.clone()).collect();
        group::copy_groups(cluster, popping, &siblings, &lacking)?;
        for node in lacking {
            cluster.call(&node, &new.request(topic, &default))?;
            for mode in &modes {
                // Apache RocketMQ keeps the mode of a group that is gone.
                cluster.find(&node, &mode.request(), response::NO_GROUP)?;
            }
            brokers.push((node, new.clone()));
        }
        brokers.sort_by(|a, b| a.0.cmp(&b.0));
        if cluster.is_static(topic)? {
            output::note(
                "ringmq: clients will take this for the static topic that had its name, until the name servers are restarted",
            );
        }
        self.report(verb, &brokers, format)
    }

    /// It may be repeated too.
    fn create_static(&self, cluster: &mut Cluster, format: Format) -> Outcome {
        let topic = &self.topic;
        names::check_topic(topic).map_err(Failure::usage)?;
        let mut layout = Layout::read(cluster, topic)?;
        for holder in layout.holders.values() {
            let (read_queue_nums, write_queue_nums) = (layout.queues, layout.queues);
            let old = Settings { read_queue_nums, write_queue_nums, ..holder.settings.clone() };
            if self.applied_to(&old)? != old {
                return Err(Failure::new(format!("topic {topic:?} exists with other settings")));
            }
        }
        let brokers = match self.broker.is_empty() {
            true => static_topic::writable(cluster, None)?,
            false => cluster.chosen(&self.broker)?,
        };
        let settings = self.applied_to(&Settings::of_new_topic())?;
        let is_new = static_topic::create(cluster, &mut layout, &settings, &brokers)?;
        self.report(if is_new { "Created" } else { "Found" }, &layout.into_settings(), format)
    }

    fn update(&self, cluster: &mut Cluster, format: Format) -> Outcome {
        let names_a_number = self.queues.or(self.write_queues).is_some() || self.perm.is_some();
        if !names_a_number && self.message_type.is_none() && self.attribute.is_empty() {
            return Err(Failure::usage(
                "name a setting to change; see `ringmq topic update --help`",
            ));
        }
        let mut brokers = settings_of(cluster, &self.topic)?;
        if let Some(name) =
            self.broker.iter().find(|name| brokers.iter().all(|on| on.0.name != **name))
        {
            let (topic, node) = (&self.topic, cluster.broker(name)?);
            return Err(Failure::not_found(format!(
                "{node} lacks topic {topic:?}; use `ringmq topic create`"
            )));
        }
        if brokers[0].1.is_static() && self.queues.or(self.write_queues).is_some() {
            return Err(Failure::new(format!(
                "topic {:?} is static, so its count of queues is fixed",
                self.topic
            )));
        }
        let is_chosen = |node: &Node| self.broker.is_empty() || self.broker.contains(&node.name);
        for (node, settings) in brokers.iter_mut().filter(|on| is_chosen(&on.0)) {
            let new = self.applied_to(settings)?;
            cluster.call(node, &new.request(&self.topic, settings))?;
            if new.read_queue_nums < settings.read_queue_nums {
                let (first, name) = (new.read_queue_nums, &node.name);
                output::note(format_args!(
                    "ringmq: messages in {name}'s queues from {first} up cannot be read until --queues is raised again"
                ));
            }
            *settings = new;
        }
        self.report("Updated", &brokers, format)
    }

    fn report(&self, verb: &str, brokers: &[(Node, Settings)], format: Format) -> Outcome {
        let (topic, summary) = (&self.topic, summary(&self.topic, brokers));
        let (queues, brokers) = (&summary["queues"], table::cell(&summary["brokers"]));
        let noun = if queues == 1 { "queue" } else { "queues" };
        format.done(&summary, format_args!("{verb} topic {topic}: {queues} {noun} on {brokers}"))
    }
}

pub fn settings_on(cluster: &mut Cluster, node: &Node, topic: &str) -> Outcome<Option<Settings>> {
    let request = Request::new(request::TOPIC_CONFIG).field("topic", topic).field("lo", true);
    Ok(cluster.find(node, &request, response::NO_TOPIC)?.map(|found| found.json()).transpose()?)
}

fn settings_of(cluster: &mut Cluster, topic: &str) -> Outcome<Vec<(Node, Settings)>> {
    if let Some(layout) = Layout::find(cluster, topic)? {
        return Ok(layout.into_settings());
    }
    let mut brokers = Vec::new();
    for (node, _) in cluster.route(topic)? {
        brokers.extend(settings_on(cluster, &node, topic)?.map(|settings| (node, settings)));
    }
    let brokers = Some(brokers).filter(|brokers| !brokers.is_empty());
    brokers.ok_or_else(|| Failure::not_found(format!("topic {topic:?} does not exist")))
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
        "perm": perm_name(all().fold(0, |perm, it| perm | it.perm)),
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
            && (Figures::of(cluster, node)?.is_ringmq()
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
    if format.json {
        result["offsets"] = queues.into();
        return output::json(&result);
    }
    table::table(&[result], &[&SUMMARY[..], &["messages", "groups"]].concat())?;
    table::section(&queues, &columns)
}

pub fn delete<'a>(
    cluster: &mut Cluster,
    topic: &str,
    brokers: impl Iterator<Item = &'a Node>,
) -> Outcome {
    for node in brokers {
        cluster.call(node, &Request::new(request::DELETE_TOPIC).field("topic", topic))?;
    }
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
