//! `ringmq import` copies the definitions of topics and groups from other brokers, and users from a
//! `plain_acl.yml`.

mod accounts;
mod plain_acl;
mod topic;

pub use topic::keeps_order;

use super::broker_stats::BrokerStats;
use super::cluster::{Cluster, Node};
use super::failure::{Failure, Outcome};
use super::group::PopMode;
use super::reach::Subject;
use super::remote::Remote;
use super::topic::{Settings, copying};
use super::{group, output, system, table};
use crate::client::Request;
use crate::model::{limits, names};
use crate::wire::codes::{request, response};
use crate::wire::users::UserInfo;
use serde::Serialize;
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

pub const COLUMNS: [&str; 4] = ["kind", "name", "result", "note"];
const NOT_CARRIED: [&str; 4] = [
    "messages, with timers, open transactions, retries and dead letters: they run out where they are",
    "offsets: they count another broker's queues, and groups start at the beginning of the new ones",
    "users, their secrets and their rules: use --plain-acl, or `ringmq user` and `ringmq acl`",
    "the brokers' settings: `ringmq serve --config` reads a broker.conf",
];
/// These codes refuse only one definition: it is invalid, or its topic or group is missing or
/// static.
const DEFINITION_REFUSED: [i32; 4] =
    [response::INVALID_PARAMETER, response::NO_TOPIC, response::NO_GROUP, response::NOT_SUPPORTED];

#[derive(clap::Args)]
#[command(after_help = "\
It adds what is missing and changes nothing that exists, so it may be run again.

Examples:
  ringmq import --from old.example:9876 --dry-run
  ringmq import --from ns.example:9876 --server ns.example:9876 --broker broker-c
  ringmq import --plain-acl conf/plain_acl.yml")]
pub struct Import {
    /// The name server of the brokers to copy from; it may be that of --server
    #[arg(long, value_name = "HOST:PORT", required_unless_present = "plain_acl")]
    from: Option<String>,
    /// RocketMQ's file of accounts, from which to create users with their secrets and rules
    #[arg(long, value_name = "FILE")]
    plain_acl: Option<PathBuf>,
    /// Copy to this broker; may be repeated [default: every ringmq broker of --server]
    #[arg(long, value_name = "NAME")]
    broker: Vec<String>,
    /// Show what would be copied, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    remote: Remote,
}

/// If the target brokers differ, the variant that is listed last is reported.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
enum ImportResult {
    Exists,
    Created,
    Differs,
    Skipped,
}

struct Target {
    node: Node,
    topics: BTreeMap<String, Settings>,
    groups: BTreeMap<String, Value>,
    /// By topic and group, how each POP mode shares the queues.
    modes: BTreeMap<(String, String), i32>,
}

/// A topic, group or user, and what has become of it.
struct Item {
    kind: &'static str,
    name: String,
    result: ImportResult,
    notes: Vec<String>,
}

impl Item {
    fn new(kind: &'static str, name: &str) -> Self {
        Self { kind, name: name.into(), result: ImportResult::Exists, notes: Vec::new() }
    }

    fn set(&mut self, result: ImportResult, note: impl ToString) {
        self.result = self.result.max(result);
        self.notes.push(note.to_string());
    }

    fn skipped(mut self, cause: impl ToString) -> Self {
        self.set(ImportResult::Skipped, cause);
        self
    }

    fn as_json(&self) -> Value {
        let note = Some(self.notes.join("; ")).filter(|note| !note.is_empty());
        json!({ "kind": self.kind, "name": self.name, "result": self.result, "note": note })
    }
}

struct Job<'a> {
    from: Cluster,
    to: Cluster,
    sources: Vec<Node>,
    targets: &'a [Target],
    is_dry: bool,
    keeps_order: bool,
}

impl Import {
    pub fn run(self) -> Outcome {
        let accounts = self.plain_acl.as_deref().map(plain_acl::read).transpose()?;
        let (mut to, mut items, mut sources) = (self.remote.connect()?, Vec::new(), Vec::new());
        let targets = targets(&mut to, &self.broker)?;
        let nodes: Vec<_> = targets.iter().map(|target| target.node.clone()).collect();
        // Users go first, since clients come as soon as a broker has their topic.
        if let Some(accounts) = &accounts {
            let import = |to: &mut Cluster| accounts::import(accounts, to, &nodes, self.dry_run);
            items = match self.dry_run {
                true => import(&mut to)?,
                false => to.change(&[Subject::Users], &self.broker, import)?,
            };
            sources.extend(self.plain_acl.iter().map(|path| path.display().to_string()));
        }
        if let Some(from) = &self.from {
            let mut job = Job::new(self.remote.connect_to(from)?, to, &targets, self.dry_run)?;
            items.extend(job.definitions()?);
            let users = job.users(&items)?;
            items.extend(users);
            sources.extend(job.sources.into_iter().map(|node| node.name));
        }
        let items: Vec<_> = items.iter().map(Item::as_json).collect();
        let targets: Vec<_> = nodes.iter().map(|node| &*node.name).collect();
        let not_carried = if self.from.is_some() { &NOT_CARRIED[..] } else { &[] };
        if self.remote.format.json {
            output::json(&json!({
                "sources": sources, "targets": targets, "items": items, "not_carried": not_carried,
            }))?;
        } else {
            output::line(format_args!("From {} to {}", sources.join(","), targets.join(",")))?;
            table::section(&items, &COLUMNS)?;
            if !not_carried.is_empty() {
                ["", "Not carried:"].iter().try_for_each(output::line)?;
            }
            not_carried.iter().try_for_each(|what| output::line(format_args!("- {what}")))?;
        }
        if self.dry_run {
            output::note("ringmq: this was a dry run; nothing was changed");
        }
        Ok(())
    }
}

/// Gives a broker what the others of its cluster have, and returns a row for each topic and each change.
/// It leaves out the plain topics that keep order, since more queues would change each key's queue.
pub fn to_new_broker(remote: &Remote, name: &str, is_dry: bool) -> Outcome<Vec<Value>> {
    let mut to = remote.connect()?;
    let targets = targets(&mut to, &[name.into()])?;
    let mut job = Job { keeps_order: true, ..Job::new(remote.connect()?, to, &targets, is_dry)? };
    let mut items = job.definitions()?;
    items.retain(|item| item.kind == "topic" || item.result != ImportResult::Exists);
    Ok(items.iter().map(Item::as_json).collect())
}

fn targets(cluster: &mut Cluster, names: &[String]) -> Outcome<Vec<Target>> {
    let mut targets = Vec::new();
    for node in cluster.chosen(names)? {
        if BrokerStats::of(cluster, &node)?.is_ringmq() {
            let (topics, groups) = (cluster.topics_on(&node)?, cluster.groups_on(&node)?);
            let modes = group::pop_modes(cluster, std::slice::from_ref(&node), None)?;
            let row = |mode: PopMode| {
                let shared_with = mode.shared_with();
                ((mode.topic, mode.consumer_group), shared_with)
            };
            let modes = modes.into_iter().map(row).collect();
            targets.push(Target { node, topics, groups, modes });
        } else if !names.is_empty() {
            return Err(Failure::usage(format!("{node} is no ringmq broker")));
        }
    }
    let none = format!("{} lists no ringmq broker; see `ringmq serve --namesrv`", cluster.namesrv);
    Some(targets).filter(|all| !all.is_empty()).ok_or(Failure::not_found(none))
}

/// Several clusters may share a name server, and one must not get the topics of the others.
fn sources(from: &mut Cluster, targets: &[Target]) -> Outcome<Vec<Node>> {
    let mut listed = from.listed()?;
    let is_target = |node: Node| targets.iter().any(|target| target.node == node);
    listed.retain(|broker| !Node::master_of(broker).is_ok_and(is_target));
    let is_joined = |cluster: &str| targets.iter().any(|target| target.node.cluster == cluster);
    let has_joined = listed.iter().any(|broker| is_joined(&broker.cluster));
    listed.retain(|broker| !has_joined || is_joined(&broker.cluster));
    let mut clusters = BTreeSet::from_iter(listed.iter().map(|broker| &*broker.cluster));
    clusters.extend(targets.iter().filter(|_| has_joined).map(|target| &*target.node.cluster));
    match clusters.len() {
        0 => Err(Failure::usage(
            "--from lists only the brokers to copy to; name those with --broker",
        )),
        1 => listed.iter().map(Node::master_of).collect(),
        _ => Err(Failure::usage(format!(
            "the brokers are of the clusters {}; start the new broker with the --cluster to copy from, \
             and name only that cluster's brokers with --broker",
            Vec::from_iter(clusters).join(", ")
        ))),
    }
}

impl<'a> Job<'a> {
    fn new(mut from: Cluster, to: Cluster, targets: &'a [Target], is_dry: bool) -> Outcome<Self> {
        Ok(Self {
            sources: sources(&mut from, targets)?,
            from,
            to,
            targets,
            is_dry,
            keeps_order: false,
        })
    }

    /// Groups go first: a consumer that finds a new topic would create its group with defaults.
    fn definitions(&mut self) -> Outcome<Vec<Item>> {
        Ok([self.groups()?, self.topics()?, self.modes()?].into_iter().flatten().collect())
    }

    /// A definition that a broker finds wrong is skipped; any other failure ends the import.
    fn create(&mut self, item: &mut Item, node: &Node, request: &Request) -> Outcome {
        let refusal = match self.is_dry {
            true => None,
            false => self.to.with(node, |broker| match broker.call(request)? {
                answer if DEFINITION_REFUSED.contains(&answer.code()) => Ok(Some(answer)),
                answer => answer.success().map(|_| None),
            })?,
        };
        match refusal {
            Some(answer) => {
                item.set(ImportResult::Skipped, format!("{}: {}", node.name, answer.remark()))
            }
            None => item.result = item.result.max(ImportResult::Created),
        }
        Ok(())
    }

    fn groups(&mut self) -> Outcome<Vec<Item>> {
        let mut all = self.from.groups_of(&self.sources)?;
        all.retain(|name, _| !system::is_system_group(name) && name != names::REPLAY_GROUP);
        all.iter().map(|(name, sources)| self.group(name, sources)).collect()
    }

    fn group(&mut self, name: &str, sources: &[(Node, Value)]) -> Outcome<Item> {
        let (mut item, (broker, settings)) = (Item::new("group", name), &sources[0]);
        if let Err(error) = names::check_group(name) {
            return Ok(item.skipped(error));
        }
        let limit = limits::NEW_GROUP_NAME_BYTES;
        if name.len() > limit && !self.targets.iter().all(|it| it.groups.contains_key(name)) {
            return Ok(item.skipped(format_args!(
                "its name is over {limit} bytes long, so its failed messages could not come again"
            )));
        }
        let differs = |other: &Value| group::acts_differently(settings, other);
        if sources.iter().any(|(_, other)| differs(other)) {
            item.notes.push(format!("its brokers disagree; these are {}'s settings", broker.name));
        }
        let (copy, notes) = copying::group_for_ringmq(settings);
        item.notes.extend(notes);
        for Target { node, groups, .. } in self.targets {
            match groups.get(name) {
                None => self.create(&mut item, node, &group::copy(&copy))?,
                Some(old) if differs(old) => item.set(
                    ImportResult::Differs,
                    format_args!("{} keeps its own; see `ringmq group update`", node.name),
                ),
                Some(_) => {}
            }
        }
        Ok(item)
    }

    fn topics(&mut self) -> Outcome<Vec<Item>> {
        let mut items = Vec::new();
        for (name, on) in self.from.topics_of::<Settings>(&self.sources)? {
            let mut sources = Vec::new();
            for (node, settings) in on {
                if super::topic::is_users(&mut self.from, &node, &name)? {
                    sources.push((node, settings));
                }
            }
            if !sources.is_empty() {
                items.push(self.topic(&name, &sources)?);
            }
        }
        Ok(items)
    }

    fn topic(&mut self, name: &str, sources: &[(Node, Settings)]) -> Outcome<Item> {
        let mut item = Item::new("topic", name);
        if let Err(error) = names::check_topic(name) {
            return Ok(item.skipped(error));
        }
        if self.from.is_static(name)? {
            return Ok(item.skipped("a static topic's queues are moved, not copied"));
        }
        let settings;
        (settings, item.notes) = match topic::convert(sources) {
            Ok(convert) => convert,
            Err(cause) => return Ok(item.skipped(cause)),
        };
        let is_missing = self.targets.iter().any(|target| !target.topics.contains_key(name));
        if self.keeps_order && is_missing && keeps_order(settings.order, &settings.attributes) {
            let cause =
                "more queues would break its order; `ringmq topic create --broker` adds them";
            return Ok(Item::new("topic", name).skipped(cause));
        }
        for Target { node, topics, .. } in self.targets {
            match topics.get(name) {
                None => {
                    self.create(&mut item, node, &settings.request(name, &Settings::default()))?
                }
                Some(old) if topic::acts_differently(old, &settings) => item.set(
                    ImportResult::Differs,
                    format_args!("{} keeps its own; see `ringmq topic update`", node.name),
                ),
                Some(_) => {}
            }
        }
        Ok(item)
    }

    fn modes(&mut self) -> Outcome<Vec<Item>> {
        let all = group::pop_modes(&mut self.from, &self.sources, None)?;
        all.iter().map(|mode| self.mode(mode)).collect()
    }

    fn mode(&mut self, mode: &PopMode) -> Outcome<Item> {
        let key = (mode.topic.clone(), mode.consumer_group.clone());
        let mut item = Item::new("pop_mode", &format!("{} on {}", key.1, key.0));
        for Target { node, modes, .. } in self.targets {
            match modes.get(&key) {
                None => self.create(&mut item, node, &mode.request())?,
                Some(&old) if old != mode.shared_with() => item.set(
                    ImportResult::Differs,
                    format_args!("{} keeps its own; see `mqadmin setConsumeMode`", node.name),
                ),
                Some(_) => {}
            }
        }
        Ok(item)
    }

    /// Leaves out those that are in `done`.
    fn users(&mut self, done: &[Item]) -> Outcome<Vec<Item>> {
        let (mut names, mut unlisted) = (BTreeSet::new(), Vec::new());
        for node in &self.sources {
            let answer = self.from.with(node, |it| it.call(&Request::new(request::LIST_USERS)))?;
            if answer.code() == response::SUCCESS {
                names.extend(answer.list::<UserInfo>()?.into_iter().filter_map(|it| it.username));
                continue;
            }
            // Apache RocketMQ without access control gives the same answer as for a fault.
            let advice = match answer.code() {
                response::NO_PERMISSION => "sign in as a super user to see them",
                _ => "if it has access control, look them up there",
            };
            let note = format!("it does not list its users ({}); {advice}", answer.remark().trim());
            unlisted.push(Item::new("users_of", &node.name).skipped(note));
        }
        let done =
            BTreeSet::from_iter(done.iter().filter(|it| it.kind == "user").map(|it| &it.name));
        names.retain(|name| !done.contains(name));
        // Within a cluster of ringmq brokers, the targets have them already.
        let mut present = names.clone();
        for Target { node, .. } in self.targets.iter().filter(|_| !names.is_empty()) {
            let list = Request::new(request::LIST_USERS);
            let own =
                self.to.find(node, &list, response::NO_PERMISSION)?.map(|it| it.list::<UserInfo>());
            let own = BTreeSet::from_iter(
                own.transpose()?.into_iter().flatten().filter_map(|it| it.username),
            );
            present.retain(|name| own.contains(name));
        }
        let item = |name: &String| match Item::new("user", name) {
            item if present.contains(name) => item,
            item => item.skipped("secrets are not copied"),
        };
        Ok(names.iter().map(item).chain(unlisted).collect())
    }
}
