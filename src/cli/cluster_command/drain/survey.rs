//! Finds out whether a broker can be switched off.

use super::Abandon;
use super::presence::Attendance;
use super::report::Report;
use crate::cli::cluster::{Cluster, Node};
use crate::cli::cluster_command::apache;
use crate::cli::cluster_command::work::{self, Kind, Pile, Work};
use crate::cli::failure::Outcome;
use crate::cli::status::Figures;
use crate::cli::{static_topic, system, topic};
use crate::wire::bodies::PERM_WRITE;
use crate::wire::drain_status::{GroupBacklog, TopicBacklog};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

pub struct Surveyor {
    abandon: Vec<Abandon>,
    may_change: bool,
    /// Since when an Apache broker's routes are known to be closed.
    closed_at: Option<Instant>,
    attendance: Attendance,
    /// By topic, the groups that read it anywhere in the cluster.
    readers: BTreeMap<String, BTreeSet<String>>,
}

impl Surveyor {
    pub fn new(abandon: &[Abandon], may_change: bool) -> Self {
        Self {
            abandon: abandon.into(),
            may_change,
            closed_at: None,
            attendance: Attendance::default(),
            readers: BTreeMap::new(),
        }
    }

    /// A scan is not atomic: a message can fail and become a retry while it runs. But whatever it
    /// misses is either still there for the next scan, or has lengthened a queue. So the broker is
    /// safe only after two scans in a row find nothing, and the same queue lengths.
    pub fn report(&mut self, cluster: &mut Cluster, node: &Node) -> Outcome<Report> {
        let mut first = self.survey(cluster, node)?;
        if !first.is_done() {
            // The broker still takes writes, so report what would block a drain.
            if !first.work.is_draining {
                first.sole_topics = sole_topics(cluster, node)?;
            }
            return Ok(first);
        }
        self.readers.clear();
        let mut second = self.survey(cluster, node)?;
        second.sole_topics = sole_topics(cluster, node)?;
        if !second.is_ringmq && apache::quiet_for(cluster, node)? < apache::STALE_ROUTES {
            second.has_stale_routes = true;
        }
        second.is_safe = second.is_done() && second.work.appended == first.work.appended;
        if second.is_safe
            && second.static_queues > 0
            && !keeps_static(cluster, node, &self.abandon)?
        {
            // Without this, a new group would wait for this broker for ever.
            if self.may_change {
                static_topic::forget(cluster, &node.name)?;
                second.static_queues = 0;
            }
            second.is_safe = self.may_change;
        }
        Ok(second)
    }

    fn survey(&mut self, cluster: &mut Cluster, node: &Node) -> Outcome<Report> {
        let figures = Figures::of(cluster, node)?;
        let mut holdings = work::holdings(cluster, node, &figures)?;
        if !figures.is_ringmq() {
            let closed_at = self.closed_at.take().filter(|_| holdings.is_draining);
            if self.may_change {
                // Repeat this on every scan, since any name server may have restarted and forgotten
                // it.
                apache::set_writable(cluster, node, false)?;
                holdings.is_draining = true;
            }
            // Routes that are closed at the first scan may have been open a moment before.
            self.closed_at = holdings.is_draining.then(|| closed_at.unwrap_or_else(Instant::now));
        }
        let has_static = work::set_static_aside(&mut holdings, &cluster.topics_on(node)?);
        for held in &mut holdings.topics {
            if held.stored > 0 && work::holds_users_messages(&held.topic, node) {
                self.add_absent_readers(cluster, held)?;
            }
        }
        if self.abandon.contains(&Abandon::OfflineGroups) {
            // One that is not behind now may be so by the time it restarts.
            let readers = holdings.topics.iter().flat_map(|held| &held.groups);
            self.attendance.watch(readers.map(|reader| reader.group.clone()));
        }
        let mut work = Work::of(holdings, node);
        let mut static_queues = 0;
        if has_static {
            work.add_static(cluster, node)?;
            static_queues = static_topic::linked_to(cluster, &node.name)?;
        }
        self.attendance.mark(cluster, node, &mut work.piles)?;
        let mut waiting_for = work.piles.clone();
        let now = Instant::now();
        waiting_for.retain(|pile| !self.abandons(pile, now));
        waiting_for.sort_by_key(|pile| std::cmp::Reverse(pile.messages));
        Ok(Report {
            broker: node.name.clone(),
            is_ringmq: figures.is_ringmq(),
            work,
            waiting_for,
            static_queues,
            sole_topics: Vec::new(),
            abandons_topics: self.abandon.contains(&Abandon::Topics),
            abandons_offline_groups: self.abandon.contains(&Abandon::OfflineGroups),
            has_stale_routes: self.closed_at.is_some_and(|at| at.elapsed() < apache::STALE_ROUTES),
            is_safe: false,
        })
    }

    /// A group that reads the topic and has not been to this broker yet wants all that is here.
    fn add_absent_readers(&mut self, cluster: &mut Cluster, held: &mut TopicBacklog) -> Outcome {
        if !self.readers.contains_key(&held.topic) {
            let mut readers = BTreeSet::new();
            for (node, _) in cluster.find_route(&held.topic)? {
                readers.extend(topic::readers(cluster, &node, &held.topic)?);
            }
            self.readers.insert(held.topic.clone(), readers);
        }
        let present: BTreeSet<_> = held.groups.iter().map(|it| it.group.clone()).collect();
        let absent = self.readers[&held.topic].difference(&present).cloned();
        let ready = held.stored;
        held.groups.extend(absent.map(|group| GroupBacklog { group, ready, in_flight: 0 }));
        Ok(())
    }

    fn abandons(&self, pile: &Pile, now: Instant) -> bool {
        match pile.kind {
            Kind::DeadLetters => self.abandon.contains(&Abandon::DeadLetters),
            Kind::Unread => self.abandon.contains(&Abandon::Unread),
            Kind::Backlog | Kind::Retries => {
                self.abandon.contains(&Abandon::OfflineGroups)
                    && pile.group.as_ref().is_some_and(|group| self.attendance.is_gone(group, now))
            }
        }
    }
}

/// The static topics go with the last broker that takes writes, if the user gives them up.
pub fn keeps_static(cluster: &mut Cluster, node: &Node, abandon: &[Abandon]) -> Outcome<bool> {
    Ok(abandon.contains(&Abandon::Topics)
        && static_topic::writable(cluster, Some(node))?.is_empty())
}

/// Returns the topics that no other broker has, or for which only this broker takes sends.
pub fn sole_topics(cluster: &mut Cluster, node: &Node) -> Outcome<Vec<String>> {
    let takes_sends = |perm, queues| perm & PERM_WRITE != 0 && queues > 0;
    let mut sole = Vec::new();
    for (name, own) in cluster.topics_on::<topic::Settings>(node)? {
        if own.is_static() || !topic::is_users(cluster, node, &name)? {
            continue;
        }
        let is_written = takes_sends(own.perm, own.write_queue_nums);
        let mut is_served = false;
        for (other, queues) in cluster.find_route(&name)? {
            // A broker is in the route of its cluster's name without having such a topic.
            is_served |= other != *node
                && (!is_written || takes_sends(queues.perm, queues.write_queue_nums))
                && (system::is_users_topic(&name, &other)
                    || topic::settings_on(cluster, &other, &name)?.is_some());
        }
        if !is_served {
            sole.push(name);
        }
    }
    Ok(sole)
}
