//! Finds out whether a broker can be switched off.

use super::Abandon;
use super::membership::MemberTracker;
use super::report::Report;
use crate::cli::broker_stats::BrokerStats;
use crate::cli::cluster::{Cluster, Node};
use crate::cli::cluster_command::apache;
use crate::cli::cluster_command::work::{self, Backlog, Kind, RemainingWork};
use crate::cli::failure::Outcome;
use crate::cli::{static_topic, system, topic};
use crate::wire::bodies::PERM_WRITE;
use crate::wire::drain_status::{GroupBacklog, TopicBacklog};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

pub struct DrainChecker {
    abandon: Vec<Abandon>,
    may_change: bool,
    /// Since when an Apache broker's routes are known to be closed.
    closed_at: Option<Instant>,
    members: MemberTracker,
    /// By topic, the groups that read it anywhere in the cluster.
    readers: BTreeMap<String, BTreeSet<String>>,
}

impl DrainChecker {
    pub fn new(abandon: &[Abandon], may_change: bool) -> Self {
        Self {
            abandon: abandon.into(),
            may_change,
            closed_at: None,
            members: MemberTracker::default(),
            readers: BTreeMap::new(),
        }
    }

    /// A scan is not atomic: a message can fail and become a retry while it runs. But whatever it
    /// misses is either still there for the next scan, or has lengthened a queue. So the broker is
    /// safe only after two scans in a row find nothing, and the same queue lengths.
    pub fn report(&mut self, cluster: &mut Cluster, node: &Node) -> Outcome<Report> {
        let mut first = self.scan(cluster, node)?;
        if !first.is_done() {
            // The broker still takes writes, so report what would block a drain.
            if !first.work.is_draining {
                first.sole_topics = sole_topics(cluster, node)?;
            }
            return Ok(first);
        }
        self.readers.clear();
        let mut second = self.scan(cluster, node)?;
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

    fn scan(&mut self, cluster: &mut Cluster, node: &Node) -> Outcome<Report> {
        let broker_stats = BrokerStats::of(cluster, node)?;
        let mut drain_status = work::drain_status(cluster, node, &broker_stats)?;
        if !broker_stats.is_ringmq() {
            let closed_at = self.closed_at.take().filter(|_| drain_status.is_draining);
            if self.may_change {
                // Repeat this on every scan, since any name server may have restarted and forgotten
                // it.
                apache::set_writable(cluster, node, false)?;
                drain_status.is_draining = true;
            }
            // Routes that are closed at the first scan may have been open a moment before.
            self.closed_at =
                drain_status.is_draining.then(|| closed_at.unwrap_or_else(Instant::now));
        }
        let has_static = work::remove_static_topics(&mut drain_status, &cluster.topics_on(node)?);
        for held in &mut drain_status.topics {
            if held.stored > 0 && work::holds_users_messages(&held.topic, node) {
                self.add_absent_readers(cluster, held)?;
            }
        }
        if self.abandon.contains(&Abandon::OfflineGroups) {
            // One that is not behind now may be so by the time it restarts.
            let readers = drain_status.topics.iter().flat_map(|held| &held.groups);
            self.members.watch(readers.map(|reader| reader.group.clone()));
        }
        let mut work = RemainingWork::of(drain_status, node);
        let mut static_queues = 0;
        if has_static {
            work.add_static(cluster, node)?;
            static_queues = static_topic::linked_to(cluster, &node.name)?;
        }
        self.members.mark(cluster, node, &mut work.backlogs)?;
        let mut waiting_for = work.backlogs.clone();
        let now = Instant::now();
        waiting_for.retain(|backlog| !self.abandons(backlog, now));
        waiting_for.sort_by_key(|backlog| std::cmp::Reverse(backlog.messages));
        Ok(Report {
            broker: node.name.clone(),
            is_ringmq: broker_stats.is_ringmq(),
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

    fn abandons(&self, backlog: &Backlog, now: Instant) -> bool {
        match backlog.kind {
            Kind::DeadLetters => self.abandon.contains(&Abandon::DeadLetters),
            Kind::Unread => self.abandon.contains(&Abandon::Unread),
            Kind::Backlog | Kind::Retries => {
                self.abandon.contains(&Abandon::OfflineGroups)
                    && backlog.group.as_ref().is_some_and(|group| self.members.is_gone(group, now))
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
