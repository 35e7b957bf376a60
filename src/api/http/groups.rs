//! Consumer groups, for the console.

use super::group_queues::queue_rows;
use super::listing::{Column, Listing};
use super::progress::{GroupProgress, is_listed, keep_readable};
use super::reply::{Answer, Content};
use super::request::Request;
use crate::broker::BrokerError;
use crate::broker::access::Principal;
use crate::broker::admin::stats::TopicStats;
use crate::broker::consume::assignment::Mode;
use crate::broker::membership::{Member, Role};
use crate::config::retry_policy;
use crate::model::names;
use serde::Serialize;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::sync::Arc;

const MEMBERS_SHOWN: usize = 500;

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
            row.out_per_second += reader.out_per_second;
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
        let readable = names.filter(|name| is_listed(name, &caller));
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

pub(super) async fn show(Request { broker, state, caller, query, .. }: Request) -> Answer {
    let name: Arc<str> = query.required("group")?.into();
    let group = broker.catalog().find_group(&name).cloned();
    let group = group.ok_or_else(|| BrokerError::NoGroup(name.to_string()))?;
    let subscriptions = broker.catalog().subscriptions(&name).cloned().unwrap_or_default();
    let members = broker.members(Role::Consumer, &name).await?;
    let mut all_stats = broker.topic_stats_of(&name).await?;
    let is_shown = |stats: &&TopicStats| {
        stats.groups.iter().any(|it| it.lag.is_some()) && caller.may_see_lag_in(&stats.topic.name)
    };
    let topics: Vec<_> = all_stats.iter().filter(is_shown).map(|it| it.topic.clone()).collect();
    let queue_count: u32 = topics.iter().map(|topic| topic.config.read_queues).sum();
    let queues = queue_rows(&broker, &name, &topics).await?;
    let mut popped = Vec::new();
    for topic in &topics {
        if broker.mode(topic.id, &name).await? != Mode::Pull {
            popped.push(topic.name.clone());
        }
    }
    let finish = move || {
        let mut rows = Rows::from([new_row(&name, members.len())]);
        add_up(&mut rows, &mut all_stats, &caller);
        let mut progress_rows: Vec<_> = all_stats.iter().flat_map(GroupProgress::all_of).collect();
        GroupProgress::keep_furthest_behind(&mut progress_rows);
        let filter_of = |it: &GroupProgress| {
            Some((it.topic.clone(), &subscriptions.get(&*it.topic)?.expression))
        };
        Content::json(&json!({
            "summary": rows[&name],
            "is_enabled": group.consume_enable,
            "max_retries": group.retry_max_times,
            "is_ordered": group.consume_message_orderly,
            "retry_policy": retry_policy::describe(&group.group_retry_policy),
            "popped": popped,
            "filters": progress_rows.iter().filter_map(filter_of).collect::<BTreeMap<_, _>>(),
            "topics": progress_rows,
            "queues": queues,
            "queue_count": queue_count,
            "members": members.iter().take(MEMBERS_SHOWN).map(describe).collect::<Vec<_>>(),
        }))
    };
    state.blocking_pool.run(finish).await
}
