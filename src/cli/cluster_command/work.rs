//! Counts the work that remains on a broker, grouped by what would be lost if it were switched off.

use super::apache;
use crate::cli::cluster::{Cluster, Node};
use crate::cli::failure::Outcome;
use crate::cli::status::Figures;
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
pub struct Pile {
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
pub struct Work {
    pub is_draining: bool,
    /// The waiting timers, not counting retries.
    pub timers: u64,
    pub last_timer_due: Option<UnixMillis>,
    pub transactions: u64,
    pub waiting_retries: u64,
    pub piles: Vec<Pile>,
    /// Changes whenever a queue gains a message.
    pub appended: u64,
}

/// Traces and replies are of no use to anyone later.
pub fn holds_users_messages(topic: &str, broker: &Node) -> bool {
    topic == UNSETTLED_TOPIC || !system::is_system_topic(topic, broker)
}

pub fn holdings(cluster: &mut Cluster, node: &Node, figures: &Figures) -> Outcome<DrainStatus> {
    if !figures.is_ringmq() {
        return apache::holdings(cluster, node, figures);
    }
    let mut all: DrainStatus = cluster.call(node, &Request::new(request::HOLDINGS))?.json()?;
    while let Some(after) = all.more_after.take() {
        let request = Request::new(request::HOLDINGS).field("after", after);
        let page: DrainStatus = cluster.call(node, &request)?.json()?;
        all.topics.extend(page.topics);
        all.more_after = page.more_after;
    }
    Ok(all)
}

/// Takes the static topics out, since their groups' offsets are with the queues' present leaders.
/// Returns whether the broker has any.
pub fn set_static_aside(
    holdings: &mut DrainStatus,
    topics: &BTreeMap<String, topic::Settings>,
) -> bool {
    holdings.topics.retain(|held| !topics.get(&held.topic).is_some_and(topic::Settings::is_static));
    topics.values().any(topic::Settings::is_static)
}

impl Work {
    pub fn add_static(&mut self, cluster: &mut Cluster, node: &Node) -> Outcome {
        for (topic, group, messages) in static_topic::left_on(cluster, node)? {
            let kind = if group.is_some() { Kind::Backlog } else { Kind::Unread };
            self.piles.push(Pile { kind, topic, group, messages, in_flight: 0, online: None });
        }
        Ok(())
    }

    pub fn of(holdings: DrainStatus, broker: &Node) -> Self {
        let topics = || holdings.topics.iter();
        let waiting_retries = topics().map(|topic| topic.waiting_retries).sum();
        let wanted = topics().filter(|held| holds_users_messages(&held.topic, broker));
        Self {
            is_draining: holdings.is_draining,
            timers: holdings.timers.saturating_sub(waiting_retries),
            last_timer_due: topics().filter_map(|topic| topic.last_timer_due).max(),
            transactions: holdings.transactions,
            waiting_retries,
            piles: wanted.clone().flat_map(piles_in).filter(|pile| pile.messages > 0).collect(),
            appended: wanted.map(|topic| topic.appended).fold(0, u64::wrapping_add),
        }
    }

    pub fn total(&self, kind: Kind) -> u64 {
        let waiting = if kind == Kind::Retries { self.waiting_retries } else { 0 };
        let piles = self.piles.iter().filter(|pile| pile.kind == kind);
        waiting + piles.map(|pile| pile.messages).sum::<u64>()
    }
}

fn piles_in(held: &TopicBacklog) -> Vec<Pile> {
    let pile = |kind, group: Option<&str>, messages, in_flight| {
        let (topic, group) = (held.topic.clone(), group.map(String::from));
        Pile { kind, topic, group, messages, in_flight, online: None }
    };
    let retrying = held.topic.strip_prefix(RETRY_PREFIX);
    let readers = held.groups.iter().filter(|reader| !system::is_system_group(&reader.group));
    let piles: Vec<_> = readers
        .map(|reader| {
            let messages = reader.ready + reader.in_flight;
            match retrying {
                _ if reader.group == REPLAY_GROUP => pile(Kind::DeadLetters, None, messages, 0),
                Some(_) => pile(Kind::Retries, Some(&reader.group), messages, reader.in_flight),
                None => pile(Kind::Backlog, Some(&reader.group), messages, reader.in_flight),
            }
        })
        .collect();
    let kind = match retrying {
        _ if !piles.is_empty() => return piles,
        Some(_) => Kind::Retries,
        None if held.topic.starts_with(DEAD_LETTER_PREFIX) => Kind::DeadLetters,
        None => Kind::Unread,
    };
    vec![pile(kind, retrying, held.stored, 0)]
}
