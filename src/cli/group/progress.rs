//! Reports each group's offsets and lag.

use super::holds::{self, Holds};
use super::settings_of;
use crate::cli::cluster::{Cluster, Node};
use crate::cli::failure::Outcome;
use crate::cli::static_topic::{Contents, Layout};
use crate::cli::table::{self, Format};
use crate::cli::{output, system};
use crate::client::Request;
use crate::model::{LogicOffset, names};
use crate::wire::bodies::MessageQueue;
use crate::wire::codes::request;
use serde::{Deserialize, Deserializer};
use serde_json::{Value, json};
use std::collections::BTreeMap;

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Progress {
    broker_offset: u64,
    #[serde(deserialize_with = "none_as_zero")]
    pub consumer_offset: u64,
    #[serde(default, deserialize_with = "none_as_zero")]
    pub pull_offset: u64,
    /// The store time of the last message that was consumed.
    last_timestamp: i64,
    /// Why the group's members do not read the queue.
    #[serde(default)]
    stopped_because: Option<String>,
    /// How many offsets between the group's offset and a logic queue's end have no message.
    #[serde(skip)]
    gaps: u64,
}

/// Apache RocketMQ writes "none" as -1.
fn none_as_zero<'de, D: Deserializer<'de>>(input: D) -> Result<u64, D::Error> {
    Ok(i64::deserialize(input)?.max(0).unsigned_abs())
}

impl Progress {
    fn lag(&self) -> u64 {
        self.broker_offset.saturating_sub(self.consumer_offset).saturating_sub(self.gaps)
    }
}

/// Returns the group's progress in each queue of the topic, or of all topics that it reads.
pub fn progress<'a>(
    cluster: &mut Cluster,
    group: &str,
    topic: Option<&str>,
    brokers: impl Iterator<Item = &'a Node>,
) -> Outcome<Vec<(MessageQueue, Progress)>> {
    let request = Request::new(request::CONSUME_STATS).field("consumerGroup", group);
    let request = topic.into_iter().fold(request, |request, topic| request.field("topic", topic));
    let mut queues = Vec::new();
    for node in brokers {
        queues.extend(cluster.call(node, &request)?.offset_table()?);
    }
    queues.sort_by(|a, b| a.0.topic.cmp(&b.0.topic));
    Ok(queues)
}

/// `progress`, with a static topic's logic queues in place of its physical ones.
pub(super) fn logic_progress<'a>(
    cluster: &mut Cluster,
    group: &str,
    topic: Option<&str>,
    brokers: impl Iterator<Item = &'a Node>,
) -> Outcome<Vec<(MessageQueue, Progress)>> {
    let (physical, mut queues) = (progress(cluster, group, topic, brokers)?, Vec::new());
    for rows in physical.chunk_by(|a, b| a.0.topic == b.0.topic) {
        let topic = &rows[0].0.topic;
        let layout = (!names::takes_failed_messages(topic)).then(|| Layout::find(cluster, topic));
        let Some(layout) = layout.transpose()?.flatten() else {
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
            let progress = Progress {
                broker_offset: span.end.0,
                consumer_offset: offset.0,
                pull_offset: offset.0,
                last_timestamp: links.clone().map(|link| link.last_timestamp).max().unwrap_or(0),
                stopped_because: links.find_map(|link| link.stopped_because.clone()),
                gaps: span
                    .end
                    .0
                    .saturating_sub(offset.0)
                    .saturating_sub(contents.count(chain, offset)),
            };
            let (broker_name, queue_id) = (chain.last().broker.clone(), id.cast_signed());
            queues.push((MessageQueue { broker_name, queue_id, topic: topic.clone() }, progress));
        }
    }
    Ok(queues)
}

pub fn by_topic(group: &str, queues: &[(MessageQueue, Progress)]) -> Vec<Value> {
    let mut topics = BTreeMap::<_, (u64, i64, Vec<Value>)>::new();
    for (queue, progress) in queues {
        let (lag, newest, stopped) = topics.entry(&queue.topic).or_default();
        (*lag, *newest) = (*lag + progress.lag(), progress.last_timestamp.max(*newest));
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

pub fn lag(
    cluster: &mut Cluster,
    group: Option<&str>,
    topic: Option<&str>,
    format: Format,
) -> Outcome {
    topic.map(|topic| cluster.route(topic)).transpose()?;
    let mut rows = Vec::new();
    let Some(group) = group else {
        for (group, brokers) in
            cluster.groups()?.into_iter().filter(|it| !system::is_system_group(&it.0))
        {
            // Asked about a topic, a broker answers even for a group that has never read it.
            let mut queues =
                logic_progress(cluster, &group, None, brokers.iter().map(|(node, _)| node))?;
            queues.retain(|(queue, _)| topic.is_none_or(|topic| topic == queue.topic));
            rows.extend(by_topic(&group, &queues));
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
