//! `ringmq cluster rebalance`, and emptying a broker of its logic queues.

use super::moving::COLUMNS;
use super::{Layout, names};
use crate::cli::cluster::{Cluster, Node};
use crate::cli::failure::{Failure, Outcome};
use crate::cli::output;
use crate::cli::table::Format;
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};

/// By broker: how many queues it leads, of all static topics.
type Loads = BTreeMap<String, usize>;

#[derive(clap::Args)]
pub struct Rebalance {
    /// Only this topic
    #[arg(short, long)]
    topic: Option<String>,
    /// Show the moves, and make none
    #[arg(long)]
    dry_run: bool,
}

impl Rebalance {
    pub fn run(&self, cluster: &mut Cluster, format: Format) -> Outcome {
        let mut moves = Vec::new();
        let outcome = self.make(cluster, None, &mut moves);
        // Those that were made are shown even if a later one fails.
        if format.json || !moves.is_empty() {
            format.list(&moves, &COLUMNS)?;
        } else if outcome.is_ok() {
            output::line("No queue needs to move")?;
        }
        if self.dry_run {
            output::note("ringmq: this was a dry run; nothing was changed");
        }
        outcome
    }

    /// With `leaving`, only that broker's queues move.
    fn make(
        &self,
        cluster: &mut Cluster,
        leaving: Option<&Node>,
        moves: &mut Vec<Value>,
    ) -> Outcome {
        let mut topics = names(cluster)?;
        topics.extend(self.topic.clone());
        let layouts = topics.iter().map(|topic| Layout::of_static(cluster, topic));
        let layouts = layouts.collect::<Outcome<Vec<_>>>()?;
        let mut loads = Loads::new();
        for chain in layouts.iter().flat_map(|layout| layout.chains.values()) {
            *loads.entry(chain.last().broker.clone()).or_default() += 1;
        }
        let writable = if layouts.is_empty() { Vec::new() } else { writable(cluster, leaving)? };
        for mut layout in layouts {
            let concerns = |node: &Node| layout.holders.contains_key(&node.name);
            if self.topic.as_ref().is_some_and(|only| *only != layout.topic)
                || !leaving.is_none_or(concerns)
            {
                continue;
            }
            if !self.dry_run {
                moves.extend(layout.finish_moves(cluster)?);
            }
            let leader = |id| Ok((id, layout.chain(id)?.last().broker.clone()));
            let leaders = (0..layout.queues).map(leader).collect::<Outcome<BTreeMap<_, _>>>()?;
            // A name server may serve several clusters.
            let clusters: BTreeSet<_> =
                layout.nodes().into_iter().map(|node| node.cluster).collect();
            let targets = writable.iter().filter(|node| clusters.contains(&node.cluster));
            let targets: BTreeMap<_, _> = targets.map(|node| (node.name.as_str(), node)).collect();
            let names: Vec<_> = targets.keys().copied().collect();
            let plan = plan(&leaders, &names, leaving.map(|node| node.name.as_str()), &mut loads);
            let topic = layout.topic.clone();
            let no_broker =
                || Failure::new(format!("no writable broker can take the queues of {topic:?}"));
            for (id, to) in plan.ok_or_else(no_broker)? {
                moves.push(match self.dry_run {
                    true => json!({
                        "topic": topic, "queue": id, "from": leaders[&id], "to": to, "first_offset": null,
                    }),
                    false => layout.move_queue(cluster, id, targets[to])?,
                });
            }
            if !self.dry_run {
                layout.publish(cluster)?;
            }
        }
        Ok(())
    }
}

/// Evens out all static topics, and returns the moves.
pub fn rebalance(cluster: &mut Cluster, dry_run: bool) -> Outcome<Vec<Value>> {
    let mut moves = Vec::new();
    Rebalance { topic: None, dry_run }.make(cluster, None, &mut moves)?;
    Ok(moves)
}

/// Moves each logic queue that the broker leads to the others. Returns how many moved.
pub fn move_all_off(cluster: &mut Cluster, node: &Node) -> Outcome<usize> {
    let mut moves = Vec::new();
    Rebalance { topic: None, dry_run: false }.make(cluster, Some(node), &mut moves)?;
    Ok(moves.len())
}

/// The brokers that answer, and are not being drained.
pub fn writable(cluster: &mut Cluster, leaving: Option<&Node>) -> Outcome<Vec<Node>> {
    let mut nodes = Vec::new();
    for node in cluster.brokers()?.into_iter().filter(|node| Some(node) != leaving) {
        match cluster.is_draining(&node) {
            Err(failure) if failure.is_unreachable() => {}
            is_draining => nodes.extend((!is_draining?).then_some(node)),
        }
    }
    Ok(nodes)
}

/// The fewest moves after which the targets lead all of one topic's queues, and differ by one at
/// most. With `leaving`, only its queues move. `None` if one must move and there is no target.
fn plan<'a>(
    leaders: &BTreeMap<u32, String>,
    targets: &[&'a str],
    leaving: Option<&str>,
    loads: &mut Loads,
) -> Option<Vec<(u32, &'a str)>> {
    let mut led: BTreeMap<_, Vec<_>> = targets.iter().map(|&name| (name, Vec::new())).collect();
    let mut unassigned = Vec::new();
    for (&id, leader) in leaders {
        match led.get_mut(leader.as_str()) {
            Some(ids) => ids.push(id),
            None => unassigned.extend(leaving.is_none_or(|name| name == leader).then_some(id)),
        }
    }
    let mut moves = Vec::new();
    loop {
        // On a tie, the broker with the fewest queues of other topics receives, and the busiest
        // gives.
        let rank = |name: &&str| (led[name].len(), loads.get(*name).copied().unwrap_or(0));
        let fewest = targets.iter().copied().min_by_key(rank);
        let most = targets.iter().copied().max_by_key(rank);
        let id = match (unassigned.pop(), fewest.zip(most)) {
            (Some(id), _) => id,
            (None, Some((fewest, most)))
                if leaving.is_none() && led[most].len() > led[fewest].len() + 1 =>
            {
                led.get_mut(most)?.pop()?
            }
            _ => break,
        };
        let to = fewest?;
        led.get_mut(to)?.push(id);
        *loads.entry(to.into()).or_default() += 1;
        loads.entry(leaders[&id].clone()).and_modify(|load| *load = load.saturating_sub(1));
        moves.push((id, to));
    }
    moves.sort_unstable();
    Some(moves)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A letter for each queue's leader, before and after.
    fn planned(leaders: &str, targets: &[&str], leaving: Option<&str>) -> Option<String> {
        let mut leaders: BTreeMap<_, _> = (0..).zip(leaders.chars().map(String::from)).collect();
        for (id, to) in plan(&leaders, targets, leaving, &mut Loads::new())? {
            leaders.insert(id, to.to_uppercase());
        }
        Some(leaders.into_values().collect())
    }

    #[test]
    fn no_more_queues_move_than_must() {
        assert_eq!(planned("abab", &["a", "b", "c"], None).unwrap(), "abaC");
        assert_eq!(planned("aaaaaa", &["a", "b", "c"], None).unwrap(), "aaCBCB");
        assert_eq!(planned("aab", &["a", "b"], None).unwrap(), "aab");
        assert_eq!(planned("aacc", &["a", "b"], None).unwrap(), "aaBB");
    }

    #[test]
    fn emptying_a_broker_moves_only_its_own_queues() {
        assert_eq!(planned("aaaacd", &["a", "b"], Some("c")).unwrap(), "aaaaBd");
        assert_eq!(planned("aa", &[], Some("c")).unwrap(), "aa");
        assert_eq!(planned("ac", &[], Some("c")), None);
    }

    #[test]
    fn the_odd_queues_of_several_topics_go_to_different_brokers() {
        let (leaders, mut loads) = ([(0, "c".to_owned())].into(), Loads::new());
        let mut next = || plan(&leaders, &["a", "b"], None, &mut loads).unwrap();
        assert_eq!([next(), next()], [[(0, "a")], [(0, "b")]]);
    }
}
