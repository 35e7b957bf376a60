//! Consumer groups, for the console.

use super::listing::{Column, Listing};
use super::progress::{GroupProgress, keep_readable};
use super::reply::{Answer, Content};
use super::request::Request;
use crate::broker::access::{Principal, Resource};
use crate::broker::admin::inspect::READ;
use crate::broker::admin::stats::TopicStats;
use crate::broker::membership::{Member, Role};
use crate::broker::{Broker, BrokerError, BrokerResult};
use crate::model::names;
use serde::Serialize;
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

const MEMBERS_SHOWN: usize = 500;
const STOPPED_QUEUES_SHOWN: usize = 200;

#[derive(Default, Serialize)]
struct Row {
    name: Arc<str>,
    members: usize,
    /// The topics that it reads, not counting its retry topic.
    topics: usize,
    out_per_second: f64,
    lag: u64,
    in_flight: u64,
    /// This leaves out the dead letters that have been replayed or discarded.
    dead_letters: u64,
    /// The bytes that it holds past retention, in all topics.
    overdue: u64,
    /// Whether one of the topics that it holds so refuses sends.
    is_refused: bool,
}

const COLUMNS: &[Column<Row>] = &[
    ("members", |row| row.members as f64),
    ("topics", |row| row.topics as f64),
    ("out_per_second", |row| row.out_per_second),
    ("lag", |row| row.lag as f64),
    ("in_flight", |row| row.in_flight as f64),
    ("dead_letters", |row| row.dead_letters as f64),
    ("overdue", |row| row.overdue as f64),
];

type Rows = BTreeMap<Arc<str>, Row>;

fn new_row(name: &Arc<str>, members: usize) -> (Arc<str>, Row) {
    (name.clone(), Row { name: name.clone(), members, ..Row::default() })
}

/// Dead letters and holds belong to their group, so they count whatever else the caller may read.
fn add_up(rows: &mut Rows, all_stats: &mut Vec<TopicStats>, caller: &Principal) {
    for stats in all_stats.iter() {
        let owner = stats.topic.name.strip_prefix(names::DEAD_LETTER_PREFIX);
        if let Some(row) = owner.and_then(|group| rows.get_mut(group)) {
            row.dead_letters = stats.dead_letters;
        }
        for holder in stats.groups.iter().filter(|it| it.overdue > 0) {
            let Some(row) = rows.get_mut(&holder.group) else { continue };
            row.overdue += holder.overdue;
            row.is_refused |= stats.is_refused;
        }
    }
    keep_readable(all_stats, caller);
    for stats in all_stats.iter() {
        let topic = &stats.topic.name;
        for reader in &stats.groups {
            let Some(row) = rows.get_mut(&reader.group) else { continue };
            let lag = reader.lag.unwrap_or_default();
            let only_holds = reader.lag.is_none() && topic.starts_with(names::DEAD_LETTER_PREFIX);
            row.topics += usize::from(!topic.starts_with(names::RETRY_PREFIX) && !only_holds);
            row.out_per_second += reader.outgoing.recent.per_second;
            row.lag += lag.total();
            row.in_flight += lag.in_flight;
        }
    }
}

/// With the parameter `dead`, only the groups that have dead letters.
pub(super) async fn list(Request { broker, state, caller, query, .. }: Request) -> Answer {
    let (listing, wants_dead) = (Listing::of(&query, COLUMNS)?, query.get("dead").is_some());
    let (groups, members) =
        (broker.all_groups().await, broker.member_counts(Role::Consumer).await?);
    let mut all_stats = broker.topic_stats(broker.all_topics().await).await?;
    let finish = move || {
        let members = BTreeMap::from_iter(members);
        let names = groups.iter().map(|group| &group.group_name);
        let readable = names.filter(|name| caller.may(READ, Resource::Group(name)));
        let mut rows: Rows =
            readable.map(|name| new_row(name, members.get(name).copied().unwrap_or(0))).collect();
        add_up(&mut rows, &mut all_stats, &caller);
        let rows = rows.into_values().filter(|row| !wants_dead || row.dead_letters > 0);
        Content::json(&listing.page(rows.collect(), |row| &row.name))
    };
    state.blocking_pool.run(finish).await
}

fn describe(Member { client, consuming, .. }: &Member) -> Value {
    json!({
        "id": client.id,
        "address": client.address,
        "language": client.language,
        "consume_type": consuming.consume_type,
        "model": consuming.message_model,
    })
}

/// The queues that the group does not read although it has members, each with the cause.
async fn stopped_queues(
    broker: &Broker,
    group: &Arc<str>,
    caller: &Principal,
) -> BrokerResult<Vec<Value>> {
    let all = broker.all_stopped_queues().await?.into_iter();
    let names: BTreeSet<_> = all.filter(|it| it.group == *group).map(|it| it.topic).collect();
    let mut rows = Vec::new();
    for name in names.iter().filter(|name| caller.may(READ, Resource::Topic(name))) {
        let topic = broker.catalog().find_topic(name).cloned();
        let Some(topic) = topic.filter(|_| rows.len() < STOPPED_QUEUES_SHOWN) else { continue };
        let queues = broker.stopped_queues(topic, group.clone()).await?;
        for (queue, cause) in queues.into_iter().take(STOPPED_QUEUES_SHOWN - rows.len()) {
            rows.push(json!({ "topic": name, "queue": queue, "cause": cause.to_string() }));
        }
    }
    Ok(rows)
}

pub(super) async fn show(Request { broker, state, caller, query, .. }: Request) -> Answer {
    let name: Arc<str> = query.required("group")?.into();
    let group = broker.catalog().find_group(&name).cloned();
    let group = group.ok_or_else(|| BrokerError::NoGroup(name.to_string()))?;
    let subscriptions = broker.catalog().subscriptions(&name).cloned().unwrap_or_default();
    let members = broker.members(Role::Consumer, &name).await?;
    let stopped = stopped_queues(&broker, &name, &caller).await?;
    let mut all_stats = broker.topic_stats(broker.all_topics().await).await?;
    let finish = move || {
        let mut rows = Rows::from([new_row(&name, members.len())]);
        add_up(&mut rows, &mut all_stats, &caller);
        let mut progress_rows: Vec<_> = all_stats
            .iter()
            .flat_map(GroupProgress::all_of)
            .filter(|it| it.group == name)
            .collect();
        GroupProgress::keep_furthest_behind(&mut progress_rows);
        let filter_of = |it: &GroupProgress| {
            Some((it.topic.clone(), &subscriptions.get(&*it.topic)?.expression))
        };
        Content::json(&json!({
            "summary": rows[&name],
            "is_enabled": group.consume_enable,
            "max_retries": group.retry_max_times,
            "filters": progress_rows.iter().filter_map(filter_of).collect::<BTreeMap<_, _>>(),
            "topics": progress_rows,
            "stopped": stopped,
            "members": members.iter().take(MEMBERS_SHOWN).map(describe).collect::<Vec<_>>(),
        }))
    };
    state.blocking_pool.run(finish).await
}
