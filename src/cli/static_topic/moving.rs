//! Creates static topics, and moves a logic queue to another broker for `ringmq topic move`.
//!
//! | Step | Sent to | Afterwards |
//! |---|---|---|
//! | Prepare | the new broker, which may refuse | nothing has changed for clients |
//! | Fence | the old broker | the queue takes no sends, and its end is final |
//! | Open | the new broker, with a first offset beyond that end | it leads the queue |
//! | Publish | all that have the topic | they have one epoch again |

use super::Layout;
use super::leaders::route;
use crate::cli::cluster::{Cluster, Node};
use crate::cli::failure::{Failure, Outcome};
use crate::cli::table::Format;
use crate::cli::topic::{Settings, settings_on};
use crate::cli::{group, output};
use crate::client::Request;
use crate::model::mapping::{Chain, Link};
use crate::model::{LogicOffset, QueueOffset, limits};
use serde_json::{Value, json};

/// A move skips offsets in blocks, as RocketMQ's tools do, because its brokers may still store a
/// few sends after the fence.
const OFFSET_BLOCK: u64 = 10_000;
pub const COLUMNS: [&str; 5] = ["topic", "queue", "from", "to", "first_offset"];

/// Returns a first offset that is at least half a block beyond `end`.
fn first_offset_after(end: LogicOffset) -> LogicOffset {
    LogicOffset(
        (end.0.saturating_add(OFFSET_BLOCK / 2) / OFFSET_BLOCK + 1).saturating_mul(OFFSET_BLOCK),
    )
}

#[derive(clap::Args)]
pub struct Move {
    topic: String,
    /// The logic queue
    #[arg(short, long, value_name = "N")]
    queue: u32,
    /// The broker that is to lead it
    #[arg(long, value_name = "BROKER")]
    to: String,
}

impl Move {
    pub fn run(&self, cluster: &mut Cluster, format: Format) -> Outcome {
        let (mut layout, to) =
            (Layout::of_static(cluster, &self.topic)?, cluster.broker(&self.to)?);
        let mut moves = layout.finish_moves(cluster)?;
        moves.extend(layout.open(cluster, self.queue)?);
        if layout.chain(self.queue)?.last().broker != to.name {
            if cluster.is_draining(&to)? {
                return Err(Failure::new(format!("{to} is being drained, and takes no queues")));
            }
            moves.push(layout.move_queue(cluster, self.queue, &to)?);
        }
        layout.publish(cluster)?;
        if moves.is_empty() && !format.json {
            return output::line(format_args!("Queue {} is on {} already", self.queue, to.name));
        }
        format.list(&moves, &COLUMNS)
    }
}

impl Layout {
    fn add_link(&mut self, id: u32, node: &Node, first: Option<LogicOffset>) {
        let generation =
            self.chains.get(&id).map_or(0, |it| it.last().generation.saturating_add(1));
        let (broker, queue) = (node.name.clone(), self.unused_queue(&node.name));
        let link = Link { generation, broker, queue, first, length: None, opened_at: None };
        self.chains.entry(id).or_insert(Chain(Vec::new())).0.push(link);
    }

    /// Finishes the interrupted moves whose brokers are running. Any change may fence their queues.
    pub(super) fn finish_moves(&mut self, cluster: &mut Cluster) -> Outcome<Vec<Value>> {
        let mut moves = Vec::new();
        for (id, chain) in self.chains.clone() {
            if chain.0.iter().rev().take(2).all(|link| self.holders.contains_key(&link.broker)) {
                moves.extend(self.open(cluster, id)?);
            }
        }
        Ok(moves)
    }

    /// Every check that can refuse the move comes before the fence, so a refusal interrupts no
    /// sends.
    pub(super) fn move_queue(
        &mut self,
        cluster: &mut Cluster,
        id: u32,
        to: &Node,
    ) -> Outcome<Value> {
        self.open(cluster, id)?;
        let chain = self.chain(id)?;
        let from = self.holder(&chain.last().broker)?.node.clone();
        if chain.0.len() >= limits::LINKS_PER_CHAIN {
            return Err(Failure::new(format!(
                "queue {id} has {} links, the most; a link goes when retention has emptied it",
                chain.0.len()
            )));
        }
        group::copy_readers(cluster, &self.topic, &[from], std::slice::from_ref(to))?;
        if !self.holders.contains_key(&to.name) {
            check_has_no_plain(cluster, to, &self.topic)?;
        }
        self.update_broker(cluster, to)?;
        self.add_link(id, to, None);
        let opened = self.open(cluster, id).map_err(|failure| {
            failure.at(format_args!("queue {id} may take no sends until this command is run again"))
        })?;
        Ok(opened.unwrap_or_default())
    }

    /// Completes the steps that make the queue's last link its leader. Returns a row for the move,
    /// if the queue had an earlier leader.
    pub(super) fn open(&mut self, cluster: &mut Cluster, id: u32) -> Outcome<Option<Value>> {
        if self.is_open(id) {
            return Ok(None);
        }
        let mut chain = self.chain(id)?.clone();
        let to = match cluster.broker(&chain.last().broker) {
            Err(failure) if failure.is_not_found() => {
                self.holder(&chain.last().broker)?.node.clone()
            }
            listed => listed?,
        };
        // Only the broker itself can say that it has not opened the link.
        if !self.holders.contains_key(&to.name) {
            check_has_no_plain(cluster, &to, &self.topic)?;
        }
        let from = chain.earlier().last().cloned();
        if let Some(from) = from.as_ref().filter(|_| chain.last().first.is_none()) {
            let owner = self.holder(&from.broker)?.node.clone();
            self.update_broker(cluster, &owner)?;
            let end = Request::max_offset(&self.topic, from.queue.0).field("lo", false);
            let end = QueueOffset(cluster.call(&owner, &end)?.parse("offset")?);
            chain.last_mut().first = Some(first_offset_after(from.logic(end)));
            // Another command may have given the physical queue away meanwhile.
            let is_taken = self.holders.get(&to.name).is_some_and(|holder| {
                let known = holder.mapping.chains.get(&id).map(|own| own.last().generation);
                known != Some(chain.last().generation)
                    && chain.last().queue.0 < holder.settings.write_queue_nums
            });
            if is_taken {
                chain.last_mut().queue = self.unused_queue(&to.name);
            }
        }
        let first = chain.last().first;
        self.chains.insert(id, chain);
        self.update_broker(cluster, &to)?;
        Ok(from.map(|from| json!({
            "topic": self.topic, "queue": id, "from": from.broker, "to": to.name, "first_offset": first,
        })))
    }
}

fn check_has_no_plain(cluster: &mut Cluster, node: &Node, topic: &str) -> Outcome {
    match settings_on(cluster, node, topic)? {
        None => Ok(()),
        Some(other) if other.is_static() => {
            Err(Failure::new(format!("{node} has just changed; run this again")))
        }
        Some(_) => Err(Failure::new(format!("{node} has a plain topic named {topic:?}"))),
    }
}

/// This cannot be asked beforehand: a name server shows the mappings that it remembers only in a
/// route, and has no route while all of a topic's brokers are stopped.
fn warn_of_stopped_leaders(cluster: &mut Cluster, topic: &str) -> Outcome {
    let running = cluster.brokers()?;
    let mappings = route(cluster, topic)?.topic_queue_mapping_by_broker.into_values();
    let leaders = mappings.filter(|it| !it.curr_id_map.is_empty()).map(|it| it.bname);
    let stopped: Vec<_> =
        leaders.filter(|name| running.iter().all(|it| it.name != *name)).collect();
    if !stopped.is_empty() {
        output::note(format_args!(
            "ringmq: a static topic named {topic:?} was also on {}, now stopped; unless that one \
             was deleted, run `ringmq topic delete {topic}` before its brokers start again",
            stopped.join(", ")
        ));
    }
    Ok(())
}

/// Spreads the logic queues over the brokers, unless the topic exists. Returns whether it is new.
pub fn create(
    cluster: &mut Cluster,
    layout: &mut Layout,
    settings: &Settings,
    brokers: &[Node],
) -> Outcome<bool> {
    let is_new = layout.holders.is_empty();
    if is_new {
        let (queues, limit) = (settings.read_queue_nums, limits::LOGIC_QUEUES);
        if !(1..=limit).contains(&queues) {
            return Err(Failure::usage(format!("a static topic has 1 to {limit} queues")));
        }
        for node in cluster.brokers()? {
            check_has_no_plain(cluster, &node, &layout.topic)?;
        }
        if brokers.is_empty() {
            return Err(Failure::new("every broker is being drained"));
        }
        for (id, node) in (0..queues).zip(brokers.iter().cycle()) {
            layout.add_link(id, node, Some(LogicOffset(0)));
        }
        layout.queues = queues;
        for node in brokers.iter().take(queues as usize) {
            layout.next_epoch();
            layout.write(cluster, node, settings)?;
        }
        warn_of_stopped_leaders(cluster, &layout.topic)?;
    }
    for id in 0..layout.queues {
        layout.open(cluster, id)?;
    }
    layout.publish(cluster)?;
    Ok(is_new)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_starts_at_least_half_a_block_beyond_the_last() {
        let firsts =
            [0, 4_999, 5_000, 10_000, 19_999].map(|end| first_offset_after(LogicOffset(end)).0);
        assert_eq!(firsts, [10_000, 10_000, 20_000, 20_000, 30_000]);
    }
}
