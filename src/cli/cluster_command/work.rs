//! Counts the work that remains on a broker, grouped by what would be lost if it were switched off.

use super::apache;
use crate::cli::broker_stats::BrokerStats;
use crate::cli::cluster::{Cluster, Node};
use crate::cli::failure::Outcome;
use crate::cli::{static_topic, system, topic};
use crate::client::Request;
use crate::model::UnixMillis;
use crate::model::names::{DEAD_LETTER_PREFIX, REPLAY_GROUP, RETRY_PREFIX, UNSETTLED_TOPIC};
use crate::wire::codes::request;
use crate::wire::drain_status::{DrainStatus, TopicBacklog};
use serde::Serialize;
use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Backlog,
    Retries,
    DeadLetters,
    /// In a topic that no group reads.
    Unread,
}

/// The messages of one topic that one group, or nobody, has yet to consume.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Backlog {
    pub kind: Kind,
    pub topic: String,
    pub group: Option<String>,
    pub messages: u64,
    /// How many of `messages` are delivered and not yet acknowledged.
    pub in_flight: u64,
    /// Whether the group has a member, once that has been asked.
    pub online: Option<bool>,
}

#[derive(Debug, Default)]
pub struct RemainingWork {
    pub is_draining: bool,
    /// The waiting timers, not counting retries.
    pub timers: u64,
    pub last_timer_due: Option<UnixMillis>,
    pub transactions: u64,
    pub waiting_retries: u64,
    pub backlogs: Vec<Backlog>,
    /// Changes whenever a queue gains a message.
    pub appended: u64,
}

/// Traces and replies are of no use to anyone later.
pub fn holds_users_messages(topic: &str, broker: &Node) -> bool {
    topic == UNSETTLED_TOPIC || !system::is_system_topic(topic, broker)
}

pub fn drain_status(
    cluster: &mut Cluster,
    node: &Node,
    broker_stats: &BrokerStats,
) -> Outcome<DrainStatus> {
    if !broker_stats.is_ringmq() {
        return apache::drain_status(cluster, node, broker_stats);
    }
    let mut all: DrainStatus = cluster.call(node, &Request::new(request::DRAIN_STATUS))?.json()?;
    while let Some(after) = all.more_after.take() {
        let request = Request::new(request::DRAIN_STATUS).field("after", after);
        let page: DrainStatus = cluster.call(node, &request)?.json()?;
        all.topics.extend(page.topics);
        all.more_after = page.more_after;
    }
    Ok(all)
}

/// Takes the static topics out, since their groups' offsets are with the queues' present leaders.
/// Returns whether the broker has any.
pub fn remove_static_topics(
    drain_status: &mut DrainStatus,
    topics: &BTreeMap<String, topic::Settings>,
) -> bool {
    drain_status
        .topics
        .retain(|held| !topics.get(&held.topic).is_some_and(topic::Settings::is_static));
    topics.values().any(topic::Settings::is_static)
}

impl RemainingWork {
    pub fn add_static(&mut self, cluster: &mut Cluster, node: &Node) -> Outcome {
        for (topic, group, messages) in static_topic::left_on(cluster, node)? {
            let kind = if group.is_some() { Kind::Backlog } else { Kind::Unread };
            self.backlogs.push(Backlog {
                kind,
                topic,
                group,
                messages,
                in_flight: 0,
                online: None,
            });
        }
        Ok(())
    }

    pub fn of(drain_status: DrainStatus, broker: &Node) -> Self {
        let topics = || drain_status.topics.iter();
        let waiting_retries = topics().map(|topic| topic.waiting_retries).sum();
        let wanted = topics().filter(|held| holds_users_messages(&held.topic, broker));
        Self {
            is_draining: drain_status.is_draining,
            timers: drain_status.timers.saturating_sub(waiting_retries),
            last_timer_due: topics().filter_map(|topic| topic.last_timer_due).max(),
            transactions: drain_status.transactions,
            waiting_retries,
            backlogs: wanted
                .clone()
                .flat_map(backlogs_in)
                .filter(|backlog| backlog.messages > 0)
                .collect(),
            appended: wanted.map(|topic| topic.appended).fold(0, u64::wrapping_add),
        }
    }

    pub fn total(&self, kind: Kind) -> u64 {
        let waiting = if kind == Kind::Retries { self.waiting_retries } else { 0 };
        let backlogs = self.backlogs.iter().filter(|backlog| backlog.kind == kind);
        waiting + backlogs.map(|backlog| backlog.messages).sum::<u64>()
    }
}

fn backlogs_in(held: &TopicBacklog) -> Vec<Backlog> {
    let backlog = |kind, group: Option<&str>, messages, in_flight| {
        let (topic, group) = (held.topic.clone(), group.map(String::from));
        Backlog { kind, topic, group, messages, in_flight, online: None }
    };
    let retrying = held.topic.strip_prefix(RETRY_PREFIX);
    let readers = held.groups.iter().filter(|reader| !system::is_system_group(&reader.group));
    let backlogs: Vec<_> = readers
        .map(|reader| {
            let messages = reader.ready + reader.in_flight;
            match retrying {
                _ if reader.group == REPLAY_GROUP => {
                    backlog(Kind::DeadLetters, None, messages.saturating_sub(held.marked), 0)
                }
                Some(_) => backlog(Kind::Retries, Some(&reader.group), messages, reader.in_flight),
                None => backlog(Kind::Backlog, Some(&reader.group), messages, reader.in_flight),
            }
        })
        .collect();
    let kind = match retrying {
        _ if !backlogs.is_empty() => return backlogs,
        Some(_) => Kind::Retries,
        None if held.topic.starts_with(DEAD_LETTER_PREFIX) => Kind::DeadLetters,
        None => Kind::Unread,
    };
    vec![backlog(kind, retrying, held.stored.saturating_sub(held.marked), 0)]
}
