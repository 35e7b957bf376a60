//! The definitions that the brokers have now, and the file that says the same.

use super::file::{Definitions, GroupEntry, TopicEntry};
use super::quotas::Quotas;
use super::users::{self, User};
use crate::broker::catalog::{Attributes, Group, Topic};
use crate::cli::broker_stats::BrokerStats;
use crate::cli::cluster::{ByName, Cluster, Node};
use crate::cli::failure::{Failure, Outcome};
use crate::cli::topic::{self, Perm, Settings};
use crate::cli::{output, system};
use crate::model::names;
use std::collections::BTreeSet;

pub struct Current {
    pub brokers: Vec<Node>,
    /// The names of those that are ringmq.
    pub ringmq: BTreeSet<String>,
    /// The names of the ringmq brokers that are down.
    pub absent: Vec<String>,
    /// Those, and Apache RocketMQ's.
    pub all_absent: Vec<String>,
    pub user_keepers: Vec<Node>,
    pub topics: ByName<Settings>,
    pub groups: ByName<Group>,
    pub users: ByName<User>,
    pub quotas: Quotas,
}

impl Current {
    pub fn read(cluster: &mut Cluster) -> Outcome<Self> {
        let (brokers, mut ringmq) = (cluster.brokers()?, BTreeSet::new());
        let clusters = BTreeSet::from_iter(brokers.iter().map(|node| &*node.cluster));
        if clusters.len() > 1 {
            return Err(Failure::usage(format!(
                "a file describes one cluster, and {} lists {}",
                cluster.namesrv,
                Vec::from_iter(clusters).join(" and ")
            )));
        }
        for node in &brokers {
            ringmq.extend(BrokerStats::of(cluster, node)?.is_ringmq().then(|| node.name.clone()));
        }
        let (mut topics, mut groups) = (ByName::new(), ByName::new());
        for (name, on) in cluster.topics_of::<Settings>(&brokers)? {
            for (node, settings) in on {
                let is_own =
                    ringmq.contains(&node.name) && system::may_be_users_topic(&name, &node);
                if is_own || topic::is_users(cluster, &node, &name)? {
                    topics.entry(name.clone()).or_default().push((node, settings));
                }
            }
        }
        for (name, on) in cluster.groups_of(&brokers)? {
            if !system::is_system_group(&name) && name != names::REPLAY_GROUP {
                let read = |(node, settings)| Ok((node, serde_json::from_value(settings)?));
                groups.insert(name, on.into_iter().map(read).collect::<Outcome<_>>()?);
            }
        }
        let (user_keepers, users) = users::read(cluster, &brokers)?;
        let quotas = Quotas::read(cluster, brokers.iter().filter(|it| ringmq.contains(&it.name)))?;
        let down = cluster.absent()?.into_iter().map(|it| it.known);
        let absent = down.clone().filter(|it| it.is_ringmq).map(|it| it.name).collect();
        let all_absent = down.map(|it| it.name).collect();
        Ok(Self {
            brokers,
            ringmq,
            absent,
            all_absent,
            user_keepers,
            topics,
            groups,
            users,
            quotas,
        })
    }

    /// gRPC namespaces share what has no creation time. A copy needs an attribute for that.
    fn keep_shared(&self, node: &Node, created_at: Option<i64>, attributes: &mut Attributes) {
        if created_at.is_none() && self.ringmq.contains(&node.name) {
            attributes.entry(Topic::NAMESPACE_MODE.into()).or_insert(Topic::SHARED.into());
        }
    }

    pub fn topic_entry(&self, name: &str, node: &Node, settings: &Settings) -> TopicEntry {
        let (logic_queues, mut attributes) = (
            settings.mapping_detail.as_ref().map(|it| it.total_queues),
            settings.attributes.clone(),
        );
        self.keep_shared(node, settings.created_at, &mut attributes);
        let write_queues = Some(settings.write_queue_nums).filter(|_| logic_queues.is_none());
        TopicEntry {
            name: name.into(),
            queues: logic_queues.unwrap_or(settings.read_queue_nums),
            write_queues: write_queues.filter(|&count| count != settings.read_queue_nums),
            perm: Perm::of(settings.perm),
            is_static: logic_queues.is_some(),
            is_ordered: settings.order,
            brokers: None,
            attributes,
        }
    }

    pub fn group_entry(&self, node: &Node, group: &Group) -> GroupEntry {
        let mut entry = GroupEntry::of(group);
        self.keep_shared(node, group.created_at, &mut entry.attributes);
        entry
    }

    /// One entry for each set of brokers on which the topic is the same.
    fn topic_entries(&self, name: &str, on: &[(Node, Settings)]) -> Vec<TopicEntry> {
        let mut variants = Vec::<(TopicEntry, Vec<String>)>::new();
        for (node, settings) in on {
            let entry = self.topic_entry(name, node, settings);
            match variants
                .iter_mut()
                .find(|known| known.0 == entry || (known.0.is_static && entry.is_static))
            {
                Some((_, brokers)) => brokers.push(node.name.clone()),
                None => variants.push((entry, vec![node.name.clone()])),
            }
        }
        let placed = |(entry, brokers): (TopicEntry, Vec<_>)| {
            let is_everywhere = brokers.len() == self.brokers.len();
            let is_anywhere = entry.is_static || (is_everywhere && !entry.keeps_order());
            TopicEntry { brokers: Some(brokers).filter(|_| !is_anywhere), ..entry }
        };
        variants.into_iter().map(placed).collect()
    }

    pub fn as_file(&self) -> Definitions {
        let note = |kind: &str, name: &str, node: &Node| {
            output::note(format_args!(
                "ringmq: the brokers disagree about {kind} {name:?}; this is {}'s",
                node.name
            ))
        };
        let mut file = Definitions::default();
        file.topic.extend(self.topics.iter().flat_map(|(name, on)| self.topic_entries(name, on)));
        for (name, on) in &self.groups {
            let mut entries = on.iter().map(|(node, group)| self.group_entry(node, group));
            let Some(first) = entries.next() else { continue };
            if entries.any(|other| other != first) {
                note("group", name, &on[0].0);
            }
            file.group.push(first);
        }
        for (name, on) in &self.users {
            if on.len() < self.user_keepers.len() || on.iter().any(|other| other.1 != on[0].1) {
                note("user", name, &on[0].0);
            }
            file.user.push(on[0].1.clone());
        }
        for (subject, on) in &self.quotas.all {
            if on.iter().any(|other| other.1 != on[0].1) {
                note("the quota of", subject, &on[0].0);
            }
            file.quota.push(on[0].1.clone());
        }
        file
    }
}
