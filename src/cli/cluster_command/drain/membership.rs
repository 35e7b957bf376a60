//! Which groups have members, and which have had none for long enough to be given up.

use crate::cli::cluster::{Cluster, Node};
use crate::cli::cluster_command::work::Backlog;
use crate::cli::failure::Outcome;
use crate::client::Request;
use crate::wire::codes::{request, response};
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

/// Covers a consumer's restart, and the 30 s in which it finds a broker that has restarted.
pub const TIME_TO_RETURN: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Membership {
    Offline,
    Clustering,
    Broadcasting,
}

#[derive(Default)]
pub struct MemberTracker {
    /// The groups that have had a member in this run, and since when each has had none.
    absent_since: BTreeMap<String, Option<Instant>>,
    watched: BTreeSet<String>,
}

impl MemberTracker {
    /// Sets the groups that are tracked even while they have no backlog.
    pub fn watch(&mut self, groups: impl Iterator<Item = String>) {
        self.watched = groups.collect();
    }

    /// Records in each backlog whether its group is online.
    pub fn mark(
        &mut self,
        cluster: &mut Cluster,
        node: &Node,
        backlogs: &mut Vec<Backlog>,
    ) -> Outcome {
        let behind = backlogs.iter().filter_map(|backlog| backlog.group.clone());
        let mut known = BTreeMap::new();
        for group in behind.chain(self.watched.clone()).collect::<BTreeSet<_>>() {
            let membership = membership(cluster, node, &group)?;
            self.record(&group, membership, Instant::now());
            known.insert(group, membership);
        }
        for backlog in backlogs.iter_mut() {
            let Some(group) = &backlog.group else { continue };
            backlog.online = Some(known[group] != Membership::Offline);
            // Its members keep their own offsets, so what they have pulled is all that can be known.
            if known[group] == Membership::Broadcasting {
                backlog.messages -= std::mem::take(&mut backlog.in_flight);
            }
        }
        backlogs.retain(|backlog| backlog.messages > 0);
        Ok(())
    }

    fn record(&mut self, group: &str, membership: Membership, now: Instant) {
        if membership != Membership::Offline {
            self.absent_since.insert(group.into(), None);
        } else if let Some(since) = self.absent_since.get_mut(group) {
            since.get_or_insert(now);
        }
    }

    /// Whether the group has been offline long enough to abandon. Call `mark` first.
    pub fn is_gone(&self, group: &str, now: Instant) -> bool {
        let is_long_ago = |since: Instant| now >= since + TIME_TO_RETURN;
        self.absent_since.get(group).is_none_or(|since| since.is_some_and(is_long_ago))
    }
}

/// A member of any broker counts: it comes to this one with its next route.
fn membership(cluster: &mut Cluster, node: &Node, group: &str) -> Outcome<Membership> {
    let request = Request::new(request::CONSUMER_CONNECTIONS).field("consumerGroup", group);
    let others = cluster.brokers()?.into_iter().filter(|other| other != node);
    for broker in [node.clone()].into_iter().chain(others) {
        if let Some(answer) = cluster.find(&broker, &request, response::GROUP_OFFLINE)? {
            return Ok(match answer.member::<Option<String>>("messageModel")?.as_deref() {
                Some("BROADCASTING") => Membership::Broadcasting,
                _ => Membership::Clustering,
            });
        }
    }
    Ok(Membership::Offline)
}

#[cfg(test)]
mod tests {
    use super::Membership::{Clustering, Offline};
    use super::*;

    #[test]
    fn a_group_that_was_seen_is_gone_only_after_a_minute_without_a_member() {
        let (mut members, start) = (MemberTracker::default(), Instant::now());
        let polls = [
            (0, Offline, true),
            (1, Clustering, false),
            (100, Offline, false),
            (159, Offline, false),
            (160, Clustering, false),
            (161, Offline, false),
            (221, Offline, true),
        ];
        for (second, membership, is_gone) in polls {
            let now = start + Duration::from_secs(second);
            members.record("billing", membership, now);
            assert_eq!(members.is_gone("billing", now), is_gone, "at {second} s");
        }
    }
}
