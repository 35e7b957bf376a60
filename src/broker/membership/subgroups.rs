//! Which members of a group share queues: those that any chain of common topics links.
//!
//! Members with the same topics are counted together, so the work follows the distinct sets of topics.

use super::Member;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

/// Sorted, and without retry topics.
pub(super) type TopicSet = Arc<[String]>;

/// What the members that may stand behind a request from a host differ in.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct MemberKind {
    /// `None` if it shares no queues with others.
    pub topics: Option<TopicSet>,
    pub from_where: &'static str,
    asks_on_vip_port: bool,
}

/// How often each key has been added.
struct Counts<K>(BTreeMap<K, usize>);

impl<K> Default for Counts<K> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord> Counts<K> {
    fn count(&mut self, key: K, is_added: bool) {
        match self.0.entry(key) {
            entry if is_added => *entry.or_default() += 1,
            Entry::Occupied(last) if *last.get() == 1 => drop(last.remove()),
            entry => drop(entry.and_modify(|count| *count -= 1)),
        }
    }
}

#[derive(Default)]
pub(super) struct TopicSets {
    of_members: Counts<TopicSet>,
    /// A member that asks on the VIP port cannot be told from the others of its host. With different
    /// lists they would share out the queues differently, and some would get two readers. So all
    /// the topics of such a host are linked.
    of_hosts: Counts<TopicSet>,
    kinds: Counts<(IpAddr, MemberKind)>,
}

impl TopicSets {
    pub fn add(&mut self, member: &Member) {
        self.count(member, true);
    }

    pub fn remove(&mut self, member: &Member) {
        self.count(member, false);
    }

    fn count(&mut self, Member { client, consuming, .. }: &Member, is_added: bool) {
        let topics = consuming.shares_queues().then(|| {
            let own: TopicSet = consuming.topics().map(|it| it.0.clone()).collect();
            let shared = self.of_members.0.get_key_value(&own).map_or(own, |it| it.0.clone());
            self.of_members.count(shared.clone(), is_added);
            shared
        });
        let asks_on_vip_port = topics.is_some() && client.asks_on_vip_port();
        let kind = MemberKind { topics, from_where: consuming.from_where, asks_on_vip_port };
        let host = client.address.ip();
        if let Some(before) = self.linked_on(host) {
            self.of_hosts.count(before, false);
        }
        self.kinds.count((host, kind), is_added);
        if let Some(after) = self.linked_on(host) {
            self.of_hosts.count(after, true);
        }
    }

    pub fn kinds_on(&self, host: IpAddr) -> impl Iterator<Item = &MemberKind> {
        let from = self.kinds.0.range((host, MemberKind::default())..).map(|it| it.0);
        from.take_while(move |it| it.0 == host).map(|it| &it.1)
    }

    fn linked_on(&self, host: IpAddr) -> Option<TopicSet> {
        self.kinds_on(host).find(|kind| kind.asks_on_vip_port)?;
        let topics = self.kinds_on(host).flat_map(|kind| kind.topics.as_deref()).flatten();
        let topics: BTreeSet<_> = topics.collect();
        (!topics.is_empty()).then(|| topics.into_iter().cloned().collect())
    }

    /// How many members share queues.
    pub fn sharing_members(&self) -> usize {
        self.of_members.0.values().sum()
    }

    /// The topics of each subgroup, and how many members it has, in order.
    pub fn subgroups(&self) -> Vec<(BTreeSet<String>, usize)> {
        let of_members = self.of_members.0.iter().map(|(topics, &members)| (topics, members));
        let sets: Vec<_> = of_members.chain(self.of_hosts.0.keys().map(|it| (it, 0))).collect();
        let mut sets_by_topic = BTreeMap::<&str, Vec<usize>>::new();
        for (index, (topics, _)) in sets.iter().enumerate() {
            topics.iter().for_each(|topic| sets_by_topic.entry(topic).or_default().push(index));
        }
        let mut unvisited: Vec<_> = sets.into_iter().map(Some).collect();
        let mut subgroups = Vec::new();
        for first in 0..unvisited.len() {
            let (mut linked, mut all, mut size) = (vec![first], BTreeSet::new(), 0);
            while let Some(index) = linked.pop() {
                let Some((topics, members)) = unvisited[index].take() else { continue };
                size += members;
                for topic in topics.iter() {
                    if let Some(sets) = sets_by_topic.remove(topic.as_str()) {
                        linked.extend(sets);
                        all.insert(topic.clone());
                    }
                }
            }
            subgroups.extend((size > 0).then_some((all, size)));
        }
        subgroups.sort_unstable();
        subgroups
    }
}
