//! How far groups have come.

use super::settings_of;
use crate::cli::cluster::{Cluster, Node};
use crate::cli::failure::Outcome;
use crate::cli::static_topic::{Contents, Layout};
use crate::cli::system;
use crate::cli::table::{self, Format};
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
    /// Between the group and the end of a logic queue: the offsets that no message has.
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

/// In each queue of the topic, or of all that the group reads.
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
            let times =
                rows.iter().filter(|row| is_in_chain(&row.0)).map(|row| row.1.last_timestamp);
            let progress = Progress {
                broker_offset: span.end.0,
                consumer_offset: offset.0,
                pull_offset: offset.0,
                last_timestamp: times.max().unwrap_or(0),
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
    let mut topics = BTreeMap::<_, (u64, i64)>::new();
    for (queue, progress) in queues {
        let (lag, newest) = topics.entry(&queue.topic).or_default();
        (*lag, *newest) = (*lag + progress.lag(), progress.last_timestamp.max(*newest));
    }
    let row = |(topic, (lag, newest))| json!({ "group": group, "topic": topic, "lag": lag, "last_consumed_stored_at": table::time(newest) });
    topics.into_iter().map(row).collect()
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
        return format.list(&rows, &["group", "topic", "lag", "last_consumed_stored_at"]);
    };
    let brokers = settings_of(cluster, group)?;
    for (queue, progress) in
        logic_progress(cluster, group, topic, brokers.iter().map(|(node, _)| node))?
    {
        rows.push(json!({
            "group": group,
            "topic": queue.topic,
            "broker": queue.broker_name,
            "queue": queue.queue_id,
            "offset": progress.consumer_offset,
            "end": progress.broker_offset,
            "lag": progress.lag(),
            "last_consumed_stored_at": table::time(progress.last_timestamp),
        }));
    }
    format.list(
        &rows,
        &["topic", "broker", "queue", "offset", "end", "lag", "last_consumed_stored_at"],
    )
}
