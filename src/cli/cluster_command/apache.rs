//! Drains an Apache RocketMQ broker, as far as its administrative requests allow.

use super::work::holds_users_messages;
use crate::cli::broker_stats::BrokerStats;
use crate::cli::cluster::{Cluster, Node};
use crate::cli::failure::Outcome;
use crate::cli::reading::Queue;
use crate::cli::topic::{self};
use crate::cli::{group, position, system};
use crate::client::Request;
use crate::wire::bodies::PERM_WRITE;
use crate::wire::bodies::QueueStats;
use crate::wire::codes::request;
use crate::wire::drain_status::{DrainStatus, GroupBacklog, TopicBacklog};
use serde::de::IgnoredAny;
use std::time::Duration;

/// Clients ask for a route every 30 s, and the broker takes their sends meanwhile.
pub const STALE_ROUTES: Duration = Duration::from_secs(35);
pub const UNSEEN: [&str; 4] = [
    "the stop is only in the name servers' routes: the broker takes any send that reaches it, and \
     its restart, a name server's, or a change to its topics opens the routes again",
    "timers have no due time here, and include retries that wait",
    "transactions are an upper bound, which falls only at the broker's check-backs",
    "messages that were popped and not acknowledged show as timers, or not at all",
];

const DELAY_LEVELS_TOPIC: &str = "SCHEDULE_TOPIC_XXXX";
const HALF_TOPIC: &str = "RMQ_SYS_TRANS_HALF_TOPIC";
const CHECKING_GROUP: &str = "CID_RMQ_SYS_TRANS";

pub fn set_writable(cluster: &mut Cluster, node: &Node, is_writable: bool) -> Outcome {
    let code = if is_writable { request::ADD_WRITE_PERM } else { request::WIPE_WRITE_PERM };
    let request = Request::new(code).field("brokerName", &node.name);
    topic::change_routes(cluster, &request).into_iter().collect()
}

/// How long ago a producer last reached one of the applications' topics.
pub fn quiet_for(cluster: &mut Cluster, node: &Node) -> Outcome<Duration> {
    let mut newest = 0;
    for name in cluster.topics_on::<IgnoredAny>(node)?.into_keys() {
        if system::may_be_users_topic(&name, node) {
            let queues = topic::queue_stats(cluster, node, &name)?.into_iter();
            newest = queues.fold(newest, |newest, queue| newest.max(queue.1.last_update_timestamp));
        }
    }
    Ok(Duration::from_millis(position::now().saturating_sub(newest).max(0).unsigned_abs()))
}

pub fn drain_status(
    cluster: &mut Cluster,
    node: &Node,
    broker_stats: &BrokerStats,
) -> Outcome<DrainStatus> {
    let count = |name| broker_stats.number(name).map_or(0, |number| number as u64);
    let mut drain_status = DrainStatus {
        is_draining: true,
        timers: count("timerCongestNum") + count("timerOffsetBehind"),
        ..DrainStatus::default()
    };
    for name in cluster.topics_on::<IgnoredAny>(node)?.into_keys() {
        // The broker's own name always has a route, so a broker without topics shows its state too.
        if system::may_be_users_topic(&name, node) {
            let mut own = cluster.find_route(&name)?.into_iter().filter(|on| on.0 == *node);
            drain_status.is_draining &= own.all(|(_, queues)| queues.perm & PERM_WRITE == 0);
        }
        if name == DELAY_LEVELS_TOPIC {
            drain_status.timers +=
                delayed(&topic::queue_stats(cluster, node, &name)?, broker_stats);
        } else if name == HALF_TOPIC {
            drain_status.transactions = unchecked_halves(cluster, node)?;
        } else if holds_users_messages(&name, node) {
            drain_status.topics.push(of_topic(cluster, node, name)?);
        }
    }
    Ok(drain_status)
}

/// Each delay level has a queue. One that has released nothing yet has no figure.
fn delayed(levels: &[(i32, QueueStats)], broker_stats: &BrokerStats) -> u64 {
    let waiting = |(queue, stats): &(i32, QueueStats)| {
        let released =
            broker_stats.number(&format!("scheduleMessageOffset_{}", queue.saturating_add(1)));
        stats.max_offset.saturating_sub(stats.min_offset.max(released.unwrap_or(0.0) as u64))
    };
    levels.iter().map(waiting).sum()
}

fn unchecked_halves(cluster: &mut Cluster, node: &Node) -> Outcome<u64> {
    let mut unchecked = 0;
    for (id, stats) in topic::queue_stats(cluster, node, HALF_TOPIC)? {
        let queue = Queue { node: node.clone().into(), id: id.cast_unsigned(), is_logic: false };
        let checked = queue.committed(cluster, CHECKING_GROUP, HALF_TOPIC)?.unwrap_or(0);
        unchecked += stats.max_offset.saturating_sub(stats.min_offset.max(checked));
    }
    Ok(unchecked)
}

fn of_topic(cluster: &mut Cluster, node: &Node, topic: String) -> Outcome<TopicBacklog> {
    let mut queues = topic::queue_stats(cluster, node, &topic)?;
    let appended = queues.iter().map(|(_, stats)| stats.max_offset).sum();
    queues.retain(|(_, stats)| stats.max_offset > stats.min_offset);
    let stored = queues.iter().map(|(_, stats)| stats.max_offset - stats.min_offset).sum();
    let readers = if stored > 0 { topic::readers(cluster, node, &topic)? } else { Vec::new() };
    let mut groups = Vec::new();
    for group in readers {
        let known = group::progress(cluster, &group, Some(&topic), [node].into_iter())?;
        let mut held = GroupBacklog { group, ..GroupBacklog::default() };
        for (id, stats) in &queues {
            let (committed, pulled) = match known.iter().find(|row| row.0.queue_id == *id) {
                Some((_, progress)) => (progress.consumer_offset, progress.pull_offset),
                // The broker leaves out a topic that the group's present members do not read.
                None => {
                    let queue = Queue {
                        node: node.clone().into(),
                        id: id.cast_unsigned(),
                        is_logic: false,
                    };
                    (queue.committed(cluster, &held.group, &topic)?.unwrap_or(0), 0)
                }
            };
            let committed = committed.clamp(stats.min_offset, stats.max_offset);
            let pulled = pulled.clamp(committed, stats.max_offset);
            held.ready += stats.max_offset - pulled;
            held.in_flight += pulled - committed;
        }
        groups.push(held);
    }
    Ok(TopicBacklog { topic, appended, stored, groups, ..TopicBacklog::default() })
}
