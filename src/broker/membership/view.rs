//! What a group's live members want, worked out from their heartbeats.
//!
//! A clustering group has one position in each queue. So what one member passes over, no other is
//! given, and the broker must know what all of them want before it lets any pass a message.

use super::{Consuming, Member};
use crate::broker::catalog::{ConflictingFilters, Subscription};
use crate::broker::consume::filter::{Filter, SQL_KIND};
use crate::model::{TagFilter, names};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// So many of a topic's filters are remembered for a restart.
const CONFLICTS_STORED: usize = 16;

/// What the clustering members want of one topic.
#[derive(Debug, Default, PartialEq)]
pub struct TopicView {
    /// The distinct filters, newest first.
    pub filters: Vec<Filter>,
    /// Only pull consumers want every message. Java's `DefaultMQPullConsumer` says so in every
    /// heartbeat, and names its real filter in each pull.
    pub is_all_unreliable: bool,
    /// Some members take a share of its queues, and do not subscribe to it.
    pub has_idle_members: bool,
}

#[derive(Debug, Default, PartialEq)]
pub struct GroupView {
    /// By topic name. An unchanged topic keeps its `Arc`, so that a pull sees that at a glance.
    pub topics: BTreeMap<String, Arc<TopicView>>,
    /// The topics of each set of members that shares no topic with another set. Usually one.
    pub subgroups: Vec<BTreeSet<String>>,
}

/// The same for `a || b` and `b||a`.
pub(super) fn meaning(subscription: &Subscription) -> (bool, String) {
    match subscription.kind == SQL_KIND {
        true => (true, subscription.expression.trim().into()),
        false => {
            let filter = TagFilter::parse(&subscription.expression);
            (false, filter.tags().collect::<Vec<_>>().join("||"))
        }
    }
}

/// The newest subscription of each meaning, newest first.
fn distinct<'a>(all: impl IntoIterator<Item = &'a Subscription>) -> Vec<&'a Subscription> {
    let mut all = Vec::from_iter(all);
    all.sort_by_key(|it| std::cmp::Reverse(it.version));
    let (mut texts, mut meanings) = (BTreeSet::new(), BTreeSet::new());
    all.retain(|it| texts.insert((&it.kind, &it.expression)) && meanings.insert(meaning(it)));
    all
}

impl Consuming {
    pub fn is_broadcast(&self) -> bool {
        self.message_model == "BROADCASTING"
    }

    /// Every push consumer also lists its group's retry topic, which says nothing about it.
    pub(super) fn topics(&self) -> impl Iterator<Item = (&String, &Subscription)> {
        self.subscriptions.iter().filter(|(topic, _)| !topic.starts_with(names::RETRY_PREFIX))
    }
}

fn by_topic<'a>(
    members: impl Iterator<Item = &'a Consuming>,
) -> BTreeMap<&'a String, Vec<&'a Subscription>> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    for (topic, subscription) in members.flat_map(Consuming::topics) {
        topics.entry(topic).or_default().push(subscription);
    }
    topics
}

/// The topics on which members disagree, broadcast members too. `earlier` count as members.
pub(super) fn conflicting_filters(
    members: &[&Member],
    earlier: &ConflictingFilters,
) -> ConflictingFilters {
    let mut topics = by_topic(members.iter().map(|member| &member.consuming));
    for (topic, filters) in earlier {
        topics.entry(topic).or_default().extend(filters);
    }
    let topics = topics.into_iter().map(|(topic, all)| (topic, distinct(all)));
    let stored =
        |all: Vec<&Subscription>| all.into_iter().take(CONFLICTS_STORED).cloned().collect();
    topics.filter(|it| it.1.len() > 1).map(|(topic, all)| (topic.clone(), stored(all))).collect()
}

/// Joins `topics`, and every subgroup that has one of them, into one subgroup.
fn join(subgroups: &mut Vec<BTreeSet<String>>, mut topics: BTreeSet<String>) {
    let joined: Vec<_> = subgroups.extract_if(.., |known| !known.is_disjoint(&topics)).collect();
    topics.extend(joined.into_iter().flatten());
    subgroups.push(topics);
}

fn topics_of(member: &Consuming) -> BTreeSet<String> {
    member.topics().map(|it| it.0.clone()).collect()
}

fn linked_topics<'a>(members: impl Iterator<Item = &'a Consuming>) -> Vec<BTreeSet<String>> {
    let mut subgroups = Vec::<BTreeSet<String>>::new();
    for member in members {
        let holds_all = |known: &BTreeSet<String>| {
            member.topics().all(|it| known.contains(it.0))
                && known.is_empty() == member.topics().next().is_none()
        };
        if !subgroups.iter().any(holds_all) {
            join(&mut subgroups, topics_of(member));
        }
    }
    subgroups
}

fn subgroups(members: &[&Member]) -> Vec<BTreeSet<String>> {
    let mut subgroups = linked_topics(members.iter().map(|member| &member.consuming));
    // A member that asks on the VIP port cannot be told from the others of its host. With
    // different lists they would share out the queues differently, and some would get two readers.
    let unknown = members.iter().filter(|member| member.client.asks_on_vip_port());
    for host in unknown.map(|member| member.client.address.ip()).collect::<BTreeSet<_>>() {
        let near = members.iter().filter(|member| member.client.address.ip() == host);
        let topics: BTreeSet<_> = near.flat_map(|member| topics_of(&member.consuming)).collect();
        if !topics.is_empty() {
            join(&mut subgroups, topics);
        }
    }
    subgroups.sort_unstable();
    subgroups
}

impl GroupView {
    /// `earlier` are the filters of members that may not have come back yet after a restart.
    pub(super) fn of(
        members: &[&Member],
        earlier: &ConflictingFilters,
        takes_newest: bool,
        old: Option<&Self>,
    ) -> Self {
        let mut members = members.to_vec();
        members.retain(|it| !it.consuming.is_broadcast() && !it.consuming.subscriptions.is_empty());
        let mut view = Self { topics: BTreeMap::new(), subgroups: subgroups(&members) };
        let members: Vec<_> = members.iter().map(|member| &member.consuming).collect();
        let mut sizes = vec![0; view.subgroups.len()];
        members.iter().filter_map(|it| view.subgroup_of(it)).for_each(|index| sizes[index] += 1);

        let pushed = by_topic(members.iter().copied().filter(|it| !it.pulls_by_itself()));
        let mut wanted = by_topic(members.iter().copied());
        for topic in earlier.keys() {
            wanted.entry(topic).or_default();
        }
        for (topic, live) in wanted {
            let subgroup = view.subgroups.iter().position(|topics| topics.contains(topic));
            let has_idle_members = subgroup.is_some_and(|index| live.len() < sizes[index]);
            let remembered = earlier.get(topic).into_iter().flatten();
            let mut all = distinct(live.into_iter().chain(remembered.clone()));
            all.truncate(if takes_newest { 1 } else { usize::MAX });
            let reliable = pushed.get(topic).into_iter().flatten().copied().chain(remembered);
            let takes_all = |it: &&Subscription| meaning(it) == (false, String::new());
            let parse = |it: &Subscription| Filter::parse(&it.kind, &it.expression).ok();
            let new = TopicView {
                is_all_unreliable: !distinct(reliable).iter().any(takes_all),
                filters: all.into_iter().filter_map(parse).collect(),
                has_idle_members,
            };
            let same = old.and_then(|old| old.topics.get(topic)).filter(|old| ***old == new);
            view.topics.insert(topic.clone(), same.cloned().unwrap_or_else(|| new.into()));
        }
        view
    }

    /// `None` for a member that shares no queues with others.
    pub fn subgroup_of(&self, member: &Consuming) -> Option<usize> {
        if member.is_broadcast() || member.subscriptions.is_empty() {
            return None;
        }
        let first = member.topics().next().map(|it| it.0);
        self.subgroups.iter().position(|all| first.map_or(all.is_empty(), |it| all.contains(it)))
    }
}

impl TopicView {
    /// The filters that take a message which `own` may refuse. `is_lite` says that the pull comes
    /// from a kind of pull consumer whose heartbeats tell the truth.
    pub fn conflicting_with(&self, own: &Filter, is_lite: bool) -> Vec<Filter> {
        let is_conflicting = |other: &&Filter| match (own, other) {
            (Filter::All, _) => false,
            (_, Filter::All) => is_lite || !self.is_all_unreliable,
            _ => own != *other,
        };
        self.filters.iter().filter(is_conflicting).cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn members_that_are_linked_by_any_chain_of_topics_form_one_subgroup() {
        let all = Subscription { kind: "TAG".into(), expression: "*".into(), version: 1 };
        let member = |topics: &str| Consuming {
            subscriptions: Arc::new(topics.split(' ').map(|it| (it.into(), all.clone())).collect()),
            ..Consuming::default()
        };
        let members = ["a %RETRY%g", "c", "d %RETRY%g", "a b", "b c", "%RETRY%g"].map(member);
        let mut found = linked_topics(members.iter());
        found.sort_unstable();
        let found: Vec<_> = found.into_iter().map(String::from_iter).collect();
        assert_eq!(found, ["", "abc", "d"]);
    }
}
