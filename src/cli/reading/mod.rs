//! Reads a topic's messages, for `consume` and `dlq`.

mod follow;
mod merged;
mod received;

pub use follow::Follower;
pub use merged::MergedReader;
pub use received::Received;

use super::cluster::{Cluster, Node};
use super::failure::{Failure, Outcome};
use super::position::Position;
use super::static_topic::{leaders, no_leader, on_leader};
use crate::client::{Pull, Pulled, Request};
use crate::wire::codes::{request, response};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

/// RocketMQ's tools read as this group, which commits nothing. Brokers always have it.
pub const TOOLS_GROUP: &str = "TOOLS_CONSUMER";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Queue {
    pub node: Arc<Node>,
    pub id: u32,
    /// Whether it belongs to a static topic, and so stays the same queue when it moves.
    pub is_logic: bool,
}

impl fmt::Display for Queue {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "queue {} of {}", self.id, self.node.name)
    }
}

impl Queue {
    pub fn all_of(node: Node, count: u32) -> impl Iterator<Item = Self> {
        let node = Arc::new(node);
        (0..count).map(move |id| Self { node: node.clone(), id, is_logic: false })
    }

    pub fn offset_of(
        &self,
        cluster: &mut Cluster,
        topic: &str,
        position: Position,
    ) -> Outcome<u64> {
        let request = match position {
            Position::Offset(offset) => return Ok(offset),
            Position::Start => Request::min_offset(topic, self.id),
            Position::End => Request::max_offset(topic, self.id),
            Position::Time(time) => Request::new(request::OFFSET_BY_TIME)
                .field("topic", topic)
                .field("queueId", self.id)
                .field("timestamp", time),
        };
        Ok(cluster.call(&self.node, &request)?.parse("offset")?)
    }

    pub fn committed(
        &self,
        cluster: &mut Cluster,
        group: &str,
        topic: &str,
    ) -> Outcome<Option<u64>> {
        let request = Request::read_offset(group, topic, self.id).field("setZeroIfNotFound", false);
        let answer = cluster.find(&self.node, &request, response::NOT_FOUND)?;
        Ok(answer.map(|answer| answer.parse("offset")).transpose()?)
    }

    pub fn commit(&self, cluster: &mut Cluster, group: &str, topic: &str, offset: u64) -> Outcome {
        let request = Request::commit_offset(group, topic, self.id, offset);
        on_leader(cluster, topic, &mut self.clone(), |broker| broker.call_ok(&request)).map(drop)
    }
}

#[derive(Default, clap::Args)]
pub struct Selection {
    /// Only the queue with this number
    #[arg(short, long, value_name = "N")]
    pub queue: Option<u32>,
    /// Only this broker's queues
    #[arg(long, value_name = "NAME")]
    pub broker: Option<String>,
}

impl Selection {
    /// Returns the selected queues. It fails if a selected queue of a static topic has no leader.
    pub fn queues(&self, cluster: &mut Cluster, topic: &str) -> Outcome<Vec<Queue>> {
        let is_wanted =
            |id: usize| self.broker.is_none() && self.queue.is_none_or(|it| it as usize == id);
        let mut logic = leaders(cluster, topic)?.into_iter().enumerate();
        match logic.find(|(id, leader)| leader.is_none() && is_wanted(*id)) {
            Some((id, _)) => Err(no_leader(topic, id)),
            None => self.routed(cluster, topic),
        }
    }

    /// Returns the selected queues that are in the route now.
    pub fn routed(&self, cluster: &mut Cluster, topic: &str) -> Outcome<Vec<Queue>> {
        let mut logic = leaders(cluster, topic)?;
        if !logic.is_empty() {
            logic.sort_unstable();
            return self.choose(topic, logic.into_iter().flatten());
        }
        let route = cluster.route(topic)?.into_iter();
        self.choose(topic, route.flat_map(|(node, data)| Queue::all_of(node, data.read_queue_nums)))
    }

    pub fn choose(&self, topic: &str, all: impl Iterator<Item = Queue>) -> Outcome<Vec<Queue>> {
        let is_chosen = |queue: &Queue| {
            self.queue.is_none_or(|id| id == queue.id)
                && self.broker.as_ref().is_none_or(|name| *name == queue.node.name)
        };
        Some(all.filter(is_chosen).collect::<Vec<_>>()).filter(|all| !all.is_empty()).ok_or_else(
            || {
                Failure::not_found(format!(
                    "topic {topic:?} has no such queue; see `ringmq topic describe`"
                ))
            },
        )
    }
}

/// The topic and filter to read with, and the group to read as.
#[derive(Clone)]
pub struct Subscription {
    pub group: String,
    pub topic: String,
    pub filter: String,
    pub is_sql: bool,
}

impl Subscription {
    pub fn to_all(topic: &str) -> Self {
        Self { group: TOOLS_GROUP.into(), topic: topic.into(), filter: "*".into(), is_sql: false }
    }

    fn pull(&self, queue: u32, offset: u64, max_messages: usize, hold: Duration) -> Request {
        let pull = Pull::new(&self.group, &self.topic, queue, offset);
        Request::pull(&Pull { max_messages, hold, tags: &self.filter, ..pull })
            .field("expressionType", if self.is_sql { "SQL92" } else { "TAG" })
    }
}

/// A queue has been read up to `next`, and `message` was the last on the way.
pub struct Step {
    pub queue: Queue,
    pub next: u64,
    /// `None` if all were filtered out.
    pub message: Option<Received>,
}

/// The steps of one pull's answer, as far as they lie before `end`.
fn steps(queue: &Queue, pulled: &Pulled, end: u64) -> Outcome<Vec<Step>> {
    let step = |next, message| Step { queue: queue.clone(), next, message };
    // A static topic's records have the queue and the offset of their link.
    let delta = pulled.response.parse::<u64>("offsetDelta").unwrap_or(0);
    let records = pulled.response.records()?.into_iter().map(|mut record| {
        record.queue.0 = queue.id;
        record.stamp.queue_offset.0 = record.stamp.queue_offset.0.saturating_add(delta);
        record
    });
    let records = records.filter(|record| record.stamp.queue_offset.0 < end);
    let mut steps: Vec<_> = records
        .map(|record| step(record.stamp.queue_offset.0 + 1, Some(Received::new(&record))))
        .collect();
    steps.push(step(pulled.next_offset.min(end), None));
    Ok(steps)
}
