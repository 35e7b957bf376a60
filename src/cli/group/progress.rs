//! Reports each group's offsets and lag.

use super::holds::{self, Holds};
use super::{is_users_group, settings_of};
use crate::broker::admin::lag::ReportedQueue;
use crate::cli::cluster::{Cluster, Node};
use crate::cli::failure::Outcome;
use crate::cli::output;
use crate::cli::static_topic::{Contents, Layout};
use crate::cli::table::{self, Format};
use crate::client::Request;
use crate::model::{LogicOffset, names};
use crate::wire::bodies::MessageQueue;
use crate::wire::codes::request;
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

type Queues = Vec<(MessageQueue, ReportedQueue)>;

fn progress_request(group: &str, topic: Option<&str>) -> Request {
    let request = Request::new(request::CONSUME_STATS).field("consumerGroup", group);
    topic.into_iter().fold(request, |request, topic| request.field("topic", topic))
}

fn ask<'a>(
    cluster: &mut Cluster,
    request: &Request,
    brokers: impl Iterator<Item = &'a Node>,
) -> Outcome<Queues> {
    let mut queues = Queues::new();
    for node in brokers {
        queues.extend(cluster.call(node, request)?.offset_table()?);
    }
    queues.sort_by(|a, b| a.0.topic.cmp(&b.0.topic));
    Ok(queues)
}

/// Returns the group's progress in each queue of the topic, or of all topics that it reads.
pub fn progress<'a>(
    cluster: &mut Cluster,
    group: &str,
    topic: Option<&str>,
    brokers: impl Iterator<Item = &'a Node>,
) -> Outcome<Queues> {
    ask(cluster, &progress_request(group, topic), brokers)
}

/// `progress`, with a static topic's logic queues in place of its physical ones.
pub(super) fn logic_progress<'a>(
    cluster: &mut Cluster,
    group: &str,
    topic: Option<&str>,
    brokers: impl Iterator<Item = &'a Node>,
) -> Outcome<Queues> {
    let physical = progress(cluster, group, topic, brokers)?;
    to_logic_queues(cluster, group, &physical, &mut BTreeSet::new())
}

/// `logic_progress`, with the first unfinished message of each plain queue that lags.
pub(super) fn progress_with_heads<'a>(
    cluster: &mut Cluster,
    group: &str,
    brokers: impl Iterator<Item = &'a Node>,
) -> Outcome<Queues> {
    let physical = ask(cluster, &progress_request(group, None).field("withHeads", true), brokers)?;
    to_logic_queues(cluster, group, &physical, &mut BTreeSet::new())
}

/// `plain` remembers the topics that are not static, so that each is looked up only once.
fn to_logic_queues(
    cluster: &mut Cluster,
    group: &str,
    physical: &Queues,
    plain: &mut BTreeSet<String>,
) -> Outcome<Queues> {
    let mut queues = Vec::new();
    for rows in physical.chunk_by(|a, b| a.0.topic == b.0.topic) {
        let topic = &rows[0].0.topic;
        let may_be_static = !names::takes_failed_messages(topic) && !plain.contains(topic);
        let layout = may_be_static.then(|| Layout::find(cluster, topic));
        let Some(layout) = layout.transpose()?.flatten() else {
            plain.insert(topic.clone());
            queues.extend_from_slice(rows);
            continue;
        };
        let contents = Contents::read(cluster, &layout)?;
        for (&id, chain) in layout.chains.iter().filter(|it| layout.is_open(*it.0)) {
            let (span, committed) =
                (contents.span(chain), layout.queue(id)?.committed(cluster, group, topic)?);
            let offset = LogicOffset(committed.unwrap_or(0)).max(span.start);
            let is_in_chain = |at: &MessageQueue| {
                chain.0.iter().any(|link| {
                    link.broker == at.broker_name && link.queue.0.cast_signed() == at.queue_id
                })
            };
            let mut links = rows.iter().filter(|row| is_in_chain(&row.0)).map(|row| &row.1);
            let progress = ReportedQueue {
                broker_offset: span.end.0,
                consumer_offset: offset.0,
                pull_offset: offset.0,
                last_timestamp: links.clone().map(|link| link.last_timestamp).max().unwrap_or(0),
                counted_lag: Some(contents.count(chain, offset)),
                is_broadcast: committed.is_none() && links.clone().any(|link| link.is_broadcast),
                stopped_because: links.find_map(|link| link.stopped_because.clone()),
                head: None,
            };
            let (broker_name, queue_id) = (chain.last().broker.clone(), id.cast_signed());
            queues.push((MessageQueue { broker_name, queue_id, topic: topic.clone() }, progress));
        }
    }
    Ok(queues)
}

pub fn by_topic(group: &str, queues: &Queues) -> Vec<Value> {
    let mut topics = BTreeMap::<_, (Option<u64>, i64, Vec<Value>)>::new();
    for (queue, progress) in queues {
        let (lag, newest, stopped) = topics.entry(&queue.topic).or_default();
        *lag = lag.iter().copied().chain(progress.lag()).reduce(u64::saturating_add);
        *newest = progress.last_timestamp.max(*newest);
        stopped.extend(progress.stopped_because.iter().map(
            |cause| json!({ "broker": queue.broker_name, "queue": queue.queue_id, "because": cause }),
        ));
    }
    let row = |(topic, (lag, newest, stopped)): (_, (_, _, Vec<_>))| {
        let mut row = json!({ "group": group, "topic": topic, "lag": lag, "last_consumed_stored_at": table::time(newest) });
        if !stopped.is_empty() {
            row["stopped"] = stopped.into();
        }
        row
    };
    topics.into_iter().map(row).collect()
}

/// Prints the queues that are not being read, and why. `topics` are rows from `by_topic`.
pub fn print_stopped(topics: &[Value]) -> Outcome {
    let mut rows = Vec::new();
    for topic in topics {
        for queue in topic["stopped"].as_array().into_iter().flatten() {
            rows.push(json!({
                "group": topic["group"],
                "topic": topic["topic"],
                "broker": queue["broker"],
                "queue": queue["queue"],
                "stopped_because": queue["because"],
            }));
        }
    }
    table::section(&rows, &["group", "topic", "broker", "queue", "stopped_because"])
}

/// A row for each queue that lags, which says why.
pub(super) fn heads(queues: &Queues) -> Vec<Value> {
    let row = |(queue, progress): &(MessageQueue, ReportedQueue)| {
        let head = progress.head.as_ref()?;
        Some(json!({
            "topic": queue.topic,
            "broker": queue.broker_name,
            "queue": queue.queue_id,
            "lag": progress.lag(),
            "offset": progress.consumer_offset,
            "head": head.id,
            "age_millis": head.age_millis,
            "tries": head.tries,
            "member": head.member,
            "why": head.why,
        }))
    };
    queues.iter().filter_map(row).collect()
}

pub(super) fn print_heads(mut rows: Vec<Value>) -> Outcome {
    for row in &mut rows {
        let age = row["age_millis"].as_u64().map(|millis| Duration::from_secs(millis / 1000));
        row["age"] = json!(age.map(|age| humantime::format_duration(age).to_string()));
    }
    let columns = ["topic", "broker", "queue", "lag", "head", "age", "tries", "member", "why"];
    table::section(&rows, &columns)
}

pub fn lag(
    cluster: &mut Cluster,
    group: Option<&str>,
    topic: Option<&str>,
    format: Format,
) -> Outcome {
    topic.map(|topic| cluster.route(topic)).transpose()?;
    let mut rows = Vec::new();
    let Some(group) = group else {
        let mut plain = BTreeSet::new();
        for (group, brokers) in cluster.groups()?.into_iter().filter(|it| is_users_group(&it.0)) {
            // Asked about a topic, a broker answers even for a group that has never read it.
            let mut queues = progress(cluster, &group, None, brokers.iter().map(|it| &it.0))?;
            queues.retain(|(queue, _)| topic.is_none_or(|topic| topic == queue.topic));
            rows.extend(by_topic(&group, &to_logic_queues(cluster, &group, &queues, &mut plain)?));
        }
        let brokers = cluster.brokers()?;
        Holds::read(cluster, None, topic, brokers.iter())?.add_to(&mut rows);
        if format.json {
            return output::json(&rows);
        }
        let columns = ["group", "topic", "lag", "overdue", "last_consumed_stored_at"];
        table::table(&holds::readable(&rows), &columns)?;
        return holds::print_refused(&rows).and_then(|()| print_stopped(&rows));
    };
    let brokers = settings_of(cluster, group)?;
    let queues = logic_progress(cluster, group, topic, brokers.iter().map(|(node, _)| node))?;
    let holds = Holds::read(cluster, Some(group), topic, brokers.iter().map(|(node, _)| node))?;
    for (queue, progress) in &queues {
        let mut row = json!({
            "group": group,
            "topic": queue.topic,
            "broker": queue.broker_name,
            "queue": queue.queue_id,
            "offset": progress.consumer_offset,
            "end": progress.broker_offset,
            "lag": progress.lag(),
            "topic_overdue": holds.bytes(group, &queue.topic),
            "last_consumed_stored_at": table::time(progress.last_timestamp),
        });
        if let Some(cause) = &progress.stopped_because {
            row["stopped_because"] = json!(cause);
        }
        rows.push(row);
    }
    let columns = ["topic", "broker", "queue", "offset", "end", "lag", "last_consumed_stored_at"];
    format.list(&rows, &columns)?;
    if format.json {
        return Ok(());
    }
    let mut topics = by_topic(group, &queues);
    holds.add_to(&mut topics);
    let mut overdue = holds::readable(&topics);
    overdue.retain(|row| !row["overdue"].is_null());
    table::section(&overdue, &["topic", "overdue", "refused_on"])?;
    print_stopped(&topics)
}
