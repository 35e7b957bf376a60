//! `ringmq group` manages consumer groups, and shows their members and lag.

mod holds;
mod modes;
mod progress;
mod reset;
mod settings;

pub use modes::{PopMode, pop_modes};
pub use progress::progress;
pub use settings::{acts_differently, copy, copy_groups, copy_readers};

use super::changes::Confirmation;
use super::cluster::{Cluster, Node};
use super::failure::{Failure, Outcome};
use super::reach::Subject;
use super::remote::Remote;
use super::table::{self, Format};
use super::{output, system, topic};
use crate::broker::admin::lag::is_tools_group;
use crate::client::Request;
use crate::model::names;
use crate::wire::bodies::SubscriptionData;
use crate::wire::codes::{request, response};
use holds::Holds;
use serde_json::{Value, json};
use settings::{Change, SUMMARY, summary};
use std::collections::BTreeMap;

const GROUPS: &[Subject] = &[Subject::Groups];

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ringmq group create billing --retries 5
  ringmq group lag
  ringmq group describe billing
  ringmq group reset billing --topic orders --to 2h
  ringmq group release billing --topic orders
  ringmq group delete billing")]
pub struct Group {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Create a group on every broker that lacks it
    #[command(after_help = "Examples:\n  ringmq group create billing --retries 5 --ordered")]
    Create(Change),
    /// List the groups
    #[command(after_help = "Examples:\n  ringmq group list --json")]
    List,
    /// Show a group's settings, members, subscriptions and lag, and why each queue lags
    #[command(after_help = "Examples:\n  ringmq group describe billing")]
    Describe { group: String },
    /// Change the settings that are named, and keep the others
    #[command(after_help = "Examples:\n  ringmq group update billing --enabled=false")]
    Update(Change),
    /// Delete a group with its offsets, retries and dead letters
    #[command(after_help = "Examples:\n  ringmq group delete billing --yes")]
    Delete {
        group: String,
        #[command(flatten)]
        confirmation: Confirmation,
    },
    /// Show how far behind every group is on each topic, or one group in each queue
    #[command(after_help = "\
OVERDUE is what the group holds past the topic's retention, by not having finished it.

Examples:
  ringmq group lag
  ringmq group lag billing --topic orders --json")]
    Lag {
        group: Option<String>,
        /// Only on this topic
        #[arg(short, long)]
        topic: Option<String>,
    },
    /// Move a group's offsets, to read messages again or to skip them; its consumers may be running
    #[command(after_help = "\
Examples:
  ringmq group reset billing --topic orders --to 2h --dry-run
  ringmq group reset billing --topic orders --to 2030-01-31T17:30:00+08:00
  ringmq group reset billing --topic orders --queue 3 --to 1500
  ringmq group reset billing --topic orders --to end")]
    Reset(reset::Reset),
    /// Let a topic's messages age out although this group has not consumed them
    #[command(after_help = "\
The group keeps its offsets, and holds the topic again once it consumes from it.

Examples:
  ringmq group release billing --topic orders")]
    Release(holds::Release),
}

impl Group {
    pub fn run(self) -> Outcome {
        let (cluster, format) = (&mut self.remote.connect()?, self.remote.format);
        match self.action {
            Action::Create(change) => cluster.change(GROUPS, &[], |it| change.create(it, format)),
            Action::Update(change) => cluster.change(GROUPS, &[], |it| change.update(it, format)),
            Action::List => cluster.read_only(|cluster| {
                let mut groups = cluster.groups()?;
                groups.retain(|name, _| is_users_group(name));
                let rows: Vec<_> = groups.iter().map(|(name, on)| summary(name, on)).collect();
                format.list(&rows, &SUMMARY)
            }),
            Action::Describe { group } => report_lag(cluster, |it| describe(it, &group, format)),
            Action::Delete { group, confirmation } => {
                cluster.change(GROUPS, &[], |it| delete(it, &group, &confirmation, format))
            }
            Action::Lag { group, topic } => report_lag(cluster, |it| {
                progress::lag(it, group.as_deref(), topic.as_deref(), format)
            }),
            Action::Reset(reset) => reset.run(cluster, format),
            Action::Release(release) => release.run(cluster, format),
        }
    }
}

/// A lag that lacks a broker's part must not pass for the whole.
fn report_lag(cluster: &mut Cluster, show: impl FnOnce(&mut Cluster) -> Outcome) -> Outcome {
    cluster.read_only(show)?;
    cluster.note_absent("its part of the lag is left out")
}

/// The group's settings on each broker that has it.
pub fn settings_of(cluster: &mut Cluster, group: &str) -> Outcome<Vec<(Node, Value)>> {
    let found = Some(find_settings(cluster, group)?).filter(|found| !found.is_empty());
    found.ok_or_else(|| Failure::not_found(format!("group {group:?} does not exist")))
}

/// Any right on the group is enough. Only an Apache RocketMQ broker has to list all its groups for this.
fn find_settings(cluster: &mut Cluster, group: &str) -> Outcome<Vec<(Node, Value)>> {
    let request = Request::new(request::CONSUME_STATS).field("consumerGroup", group);
    let mut found = Vec::new();
    for (node, answer) in cluster.call_all(&request.field("settingsOnly", true))? {
        let settings = match answer.json::<BTreeMap<String, Value>>()?.remove("settings") {
            Some(settings) => Some(settings).filter(|settings| !settings.is_null()),
            None => cluster.groups_on(&node)?.remove(group),
        };
        found.extend(settings.map(|settings| (node, settings)));
    }
    Ok(found)
}

fn is_users_group(name: &str) -> bool {
    !system::is_system_group(name) && !is_tools_group(name)
}

#[derive(Default)]
pub struct Online {
    /// By client id.
    pub members: BTreeMap<String, Value>,
    subscriptions: BTreeMap<String, SubscriptionData>,
}

pub fn online<'a>(
    cluster: &mut Cluster,
    group: &str,
    brokers: impl Iterator<Item = &'a Node>,
) -> Outcome<Online> {
    let request = Request::new(request::CONSUMER_CONNECTIONS).field("consumerGroup", group);
    let mut online = Online::default();
    for node in brokers {
        let Some(answer) = cluster.find(node, &request, response::GROUP_OFFLINE)? else { continue };
        for client in answer.member::<Vec<Value>>("connectionSet")? {
            let id = table::cell(&client["clientId"]);
            let member = json!({ "member": id, "address": client["clientAddr"], "language": client["language"] });
            online.members.insert(id, member);
        }
        online.subscriptions.append(&mut answer.member("subscriptionTable")?);
    }
    Ok(online)
}

fn describe(cluster: &mut Cluster, group: &str, format: Format) -> Outcome {
    let brokers = settings_of(cluster, group)?;
    let nodes = || brokers.iter().map(|(node, _)| node);
    let online = online(cluster, group, nodes())?;
    let members: Vec<_> = online.members.into_values().collect();
    let queues = progress::progress_with_heads(cluster, group, nodes())?;
    let (mut topics, heads) = (progress::by_topic(group, &queues), progress::heads(&queues));
    Holds::read(cluster, Some(group), None, nodes())?.add_to(&mut topics);
    for row in &mut topics {
        let known = row["topic"].as_str().and_then(|topic| online.subscriptions.get(topic));
        row["filter"] = json!(known.map(|subscription| &subscription.sub_string));
    }
    let mut result = summary(group, &brokers);
    result["lag"] = topics.iter().filter_map(|row| row["lag"].as_u64()).sum::<u64>().into();
    if format.json {
        (result["members"], result["topics"]) = (members.into(), topics.into());
        result["lagging_queues"] = heads.into();
        return output::json(&result);
    }
    result["members"] = members.len().into();
    table::table(&[result], &[&SUMMARY[..], &["members", "lag"]].concat())?;
    let columns = ["topic", "filter", "lag", "overdue", "last_consumed_stored_at"];
    table::section(&holds::readable(&topics), &columns)?;
    holds::print_refused(&topics)?;
    progress::print_stopped(&topics)?;
    progress::print_heads(heads)?;
    table::section(&members, &["member", "address", "language"])
}

fn delete(
    cluster: &mut Cluster,
    group: &str,
    confirmation: &Confirmation,
    format: Format,
) -> Outcome {
    let brokers = settings_of(cluster, group)?;
    confirmation.ask(&format!("Delete group {group}, its offsets and its dead letters?"))?;
    delete_on(cluster, group, &Vec::from_iter(brokers.iter().map(|(node, _)| node.clone())))?;
    format.done(&summary(group, &brokers), format_args!("Deleted group {group}"))
}

/// With its offsets, retries and dead letters.
pub fn delete_on(cluster: &mut Cluster, group: &str, brokers: &[Node]) -> Outcome {
    // The dead letters take a right of their own, so a user who lacks it must be refused before anything is
    // lost. The group goes last, so that the command can be repeated if it fails halfway.
    for topic in [names::dead_letter_topic(group), names::retry_topic(group)] {
        let holders = topic::holders(cluster, &topic)?.into_iter().map(|(node, _)| node);
        topic::delete_everywhere(cluster, &topic, &Vec::from_iter(holders))?;
    }
    brokers.iter().try_for_each(|node| cluster.call(node, &Request::delete_group(group)).map(drop))
}
