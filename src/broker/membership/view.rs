//! What a group's live members want, worked out from their heartbeats.
//!
//! A clustering group has one position in each queue. So what one member passes over, no other is
//! given, and the broker must know what all of them want before it lets any pass a message.

use super::Consuming;
use super::filters::FilterTable;
use super::summary::Summary;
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
    /// The distinct filters. With `filter.conflict=NEWEST`, only the newest.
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
    /// Empty unless there are several subgroups.
    subgroup_by_topic: BTreeMap<String, usize>,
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

pub(super) fn takes_all(subscription: &Subscription) -> bool {
    subscription.kind != SQL_KIND && TagFilter::parse(&subscription.expression).takes_all()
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

    pub(super) fn shares_queues(&self) -> bool {
        !self.is_broadcast() && !self.subscriptions.is_empty()
    }

    /// Every push consumer also lists its group's retry topic, which says nothing about it.
    pub(super) fn topics(&self) -> impl Iterator<Item = (&String, &Subscription)> {
        self.subscriptions.iter().filter(|(topic, _)| !topic.starts_with(names::RETRY_PREFIX))
    }
}

/// The topics on which members disagree, broadcast members too. `earlier` count as members.
pub(super) fn conflicting_filters(
    live: &FilterTable,
    earlier: &ConflictingFilters,
) -> ConflictingFilters {
    let mut topics = BTreeMap::<&str, Vec<_>>::new();
    for topic in live.topics().filter(|topic| !topic.starts_with(names::RETRY_PREFIX)) {
        let newest = |is_broadcast| live.distinct(topic, is_broadcast).take(CONFLICTS_STORED);
        topics.insert(topic, newest(false).chain(newest(true)).map(|it| it.1).collect());
    }
    for (topic, filters) in earlier {
        topics.entry(topic).or_default().extend(filters);
    }
    let topics = topics.into_iter().filter(|it| it.1.len() > 1);
    let topics = topics.map(|(topic, all)| (topic, distinct(all)));
    let stored =
        |all: Vec<&Subscription>| all.into_iter().take(CONFLICTS_STORED).cloned().collect();
    topics.filter(|it| it.1.len() > 1).map(|(topic, all)| (topic.into(), stored(all))).collect()
}

impl GroupView {
    /// `earlier` are the filters of members that may not have come back yet after a restart.
    pub(super) fn of(
        summary: &Summary,
        earlier: &ConflictingFilters,
        takes_newest: bool,
        old: Option<&Self>,
    ) -> Self {
        let (subgroups, sizes): (_, Vec<_>) = summary.topic_sets.subgroups().into_iter().unzip();
        let mut view = Self { subgroups, ..Self::default() };
        if view.subgroups.len() > 1 {
            for (index, topics) in view.subgroups.iter().enumerate() {
                view.subgroup_by_topic.extend(topics.iter().map(|topic| (topic.clone(), index)));
            }
        }
        let (live, most) = (&summary.filters, if takes_newest { 1 } else { usize::MAX });
        let mut topics: BTreeSet<_> = view.subgroups.iter().flatten().collect();
        topics.extend(earlier.keys());
        for topic in topics {
            let (name, readers) = live.readers(topic).unzip();
            let readers = readers.unwrap_or_default();
            let subgroup = view.subgroup_with(Some(topic));
            let remembered = earlier.get(topic).into_iter().flatten();
            let newest = name.into_iter().flat_map(|name| live.distinct(name, false).take(most));
            let mut all = distinct(newest.map(|it| it.1).chain(remembered.clone()));
            all.truncate(most);
            // So a member that brings a known filter changes nothing, and wakes no pull.
            all.sort_by_cached_key(|it| meaning(it));
            let parse = |it: &Subscription| Filter::parse(&it.kind, &it.expression).ok();
            let new = TopicView {
                is_all_unreliable: readers.pushed_everything == 0
                    && !remembered.into_iter().any(takes_all),
                filters: all.into_iter().filter_map(parse).collect(),
                has_idle_members: subgroup.is_some_and(|index| readers.clustering < sizes[index]),
            };
            let same = old.and_then(|old| old.topics.get(topic)).filter(|old| ***old == new);
            view.topics.insert(topic.clone(), same.cloned().unwrap_or_else(|| new.into()));
        }
        view
    }

    /// `None` for a member that shares no queues with others.
    pub fn subgroup_of(&self, member: &Consuming) -> Option<usize> {
        let first = member.topics().next().map(|it| it.0.as_str());
        self.subgroup_with(first).filter(|_| member.shares_queues())
    }

    /// Without a topic, that of the members which have none. It sorts first.
    pub(super) fn subgroup_with(&self, topic: Option<&str>) -> Option<usize> {
        match (topic, &self.subgroups[..]) {
            (None, all) => all.first().filter(|first| first.is_empty()).map(|_| 0),
            (Some(topic), [only]) => only.contains(topic).then_some(0),
            (Some(topic), _) => self.subgroup_by_topic.get(topic).copied(),
        }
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
