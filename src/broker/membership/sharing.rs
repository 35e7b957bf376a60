//! Gives every shard a copy of what each group's members want, since any may serve their reads.

use super::service::Membership;
use super::summary::Summary;
use super::view::{GroupView, TopicView, meaning};
use super::{Consuming, Role};
use crate::broker::catalog::{Catalog, ConflictingFilters, Subscription};
use crate::broker::consume::filter::Filter;
use crate::broker::{Broker, BrokerError, BrokerResult, ConnectionId, Context, Event};
use crate::model::{TopicId, names};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

#[derive(Default)]
pub(in crate::broker) struct GroupViews {
    pub(super) groups: BTreeMap<Arc<str>, Arc<GroupView>>,
    consumers: BTreeMap<(ConnectionId, Arc<str>), Consuming>,
}

impl GroupViews {
    pub fn group_view(&self, group: &str) -> Option<&Arc<GroupView>> {
        self.groups.get(group)
    }

    pub fn group_views(&self) -> impl Iterator<Item = (&Arc<str>, &Arc<GroupView>)> {
        self.groups.iter()
    }

    pub fn topic_view(
        &self,
        catalog: &Catalog,
        topic: TopicId,
        group: &str,
    ) -> Option<&Arc<TopicView>> {
        self.group_view(group)?.topics.get(&*catalog.topic_by_id(topic)?.name)
    }

    /// The distinct filters that the group's clustering members have for the topic. With
    /// `filter.conflict=NEWEST`, only the newest.
    pub fn live_filters(&self, catalog: &Catalog, topic: TopicId, group: &str) -> &[Filter] {
        self.topic_view(catalog, topic, group).map_or(&[], |view| &view.filters)
    }

    /// What the member on this connection has said in its heartbeat.
    pub fn consumer(&self, connection: ConnectionId, group: &Arc<str>) -> Option<&Consuming> {
        self.consumers.get(&(connection, group.clone()))
    }
}

pub(super) fn takes_newest_filter(catalog: &Catalog, group: &str) -> bool {
    catalog.find_group(group).is_some_and(|group| group.takes_newest_filter())
}

fn set_view(cx: &mut Context<'_>, group: Arc<str>, new: Option<Arc<GroupView>>) {
    let old = match &new {
        Some(new) => cx.views.groups.insert(group.clone(), new.clone()),
        None => cx.views.groups.remove(&group),
    };
    let (old, new) = (old.unwrap_or_default(), new.unwrap_or_default());
    let all: BTreeSet<_> = old.topics.keys().chain(new.topics.keys()).collect();
    for name in all.into_iter().filter(|name| old.topics.get(*name) != new.topics.get(*name)) {
        if let Some(topic) = cx.catalog.find_topic(name).filter(|it| cx.layout.owns(it.id)) {
            cx.raise(Event::FiltersChanged(topic.id, group.clone()));
        }
    }
}

impl Membership {
    pub(super) fn expected(&self, group: &str) -> &ConflictingFilters {
        const NONE: &ConflictingFilters = &ConflictingFilters::new();
        self.expected.get(group).unwrap_or(NONE)
    }

    pub(super) fn note_return(&mut self, group: &str, member: &Consuming) {
        for (topic, filters) in self.expected.get_mut(group).into_iter().flatten() {
            let own = member.subscriptions.get(topic).map(meaning);
            filters.retain(|filter| Some(meaning(filter)) != own);
        }
    }

    /// For when a member on this connection has joined, changed or left.
    pub(super) fn share_consumer(
        &self,
        cx: &mut Context<'_>,
        connection: ConnectionId,
        group: &Arc<str>,
    ) {
        let member = self.members.on_connection(connection, &(Role::Consumer, group.clone()));
        for shard in cx.layout.all() {
            let key = (connection, group.clone());
            let consuming = member.map(|member| member.consuming.clone());
            cx.run_on(shard, move |cx| match consuming {
                Some(consuming) => drop(cx.views.consumers.insert(key, consuming)),
                None => drop(cx.views.consumers.remove(&key)),
            });
        }
    }

    /// Returns whether the view has changed.
    pub(super) fn share_view(&self, cx: &mut Context<'_>, group: &Arc<str>) -> bool {
        // Tools share these groups, and commit nothing.
        if names::TOOL_GROUPS.contains(&&**group) {
            return false;
        }
        let no_members = Summary::default();
        let summary = self.summaries.get(group).unwrap_or(&no_members);
        let (old, takes_newest) =
            (cx.views.group_view(group), takes_newest_filter(cx.catalog, group));
        let view = GroupView::of(summary, self.expected(group), takes_newest, old.map(Arc::as_ref));
        let view = Some(Arc::new(view)).filter(|view| **view != GroupView::default());
        let has_changed = old != view.as_ref();
        for shard in cx.layout.all().filter(|_| has_changed) {
            let (group, view) = (group.clone(), view.clone());
            cx.run_on(shard, move |cx| set_view(cx, group, view));
        }
        has_changed
    }

    /// For when a group's settings, or the filters that it is expected to have, have changed.
    pub(super) fn review_group(&mut self, cx: &mut Context<'_>, group: &Arc<str>) {
        if let Some(summary) = self.summaries.get_mut(group) {
            summary.note_change();
        }
        if cx.layout.shard_of_group(group) == cx.layout.id
            && cx.views.group_view(group).is_some()
            && self.share_view(cx, group)
        {
            self.tell_to_rebalance(cx, group);
        }
    }
}

impl Broker {
    /// The filter of a pull that carries none: that of the member's own heartbeat, or else the
    /// group's stored one. An unknown one is an error, never "everything" or another member's: a
    /// client drops what it has not asked for.
    pub fn registered_filter(
        &self,
        connection: ConnectionId,
        group: &Arc<str>,
        topic: &str,
        version: i64,
    ) -> BrokerResult<Filter> {
        let shard = self.shard();
        let own =
            shard.views().consumer(connection, group).and_then(|it| it.subscriptions.get(topic));
        let is_agreed = || {
            shard.catalog().conflicting_filters(group).is_none_or(|all| !all.contains_key(topic))
        };
        let stored = || shard.catalog().subscriptions(group)?.get(topic).filter(|_| is_agreed());
        match own.or_else(stored) {
            None => {
                Err(BrokerError::NoSubscription { group: group.to_string(), topic: topic.into() })
            }
            Some(known) if known.version < version => {
                Err(BrokerError::StaleSubscription(group.to_string()))
            }
            Some(Subscription { kind, expression, .. }) => self.filter(kind, expression),
        }
    }
}
