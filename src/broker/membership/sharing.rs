//! Gives every shard a copy of what each group's members want, since any may serve their reads.

use super::view::{GroupView, TopicView, meaning};
use super::{Consuming, Member, Role, shard_of_group};
use crate::broker::catalog::{RivalFilters, Subscription};
use crate::broker::consume::filter::Filter;
use crate::broker::{Broker, BrokerError, BrokerResult, ConnectionId, Shard};
use crate::model::{ShardId, TopicId, names};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

/// After a restart, the members that were there before have this long to send a heartbeat. Clients
/// send one every 30 s.
const TIME_TO_RETURN: Duration = Duration::from_secs(45);

#[derive(Default)]
pub(super) struct Views {
    groups: BTreeMap<Arc<str>, Arc<GroupView>>,
    consumers: BTreeMap<(ConnectionId, Arc<str>), Consuming>,
    /// On a group's own shard: the filters from before the restart that no member has brought again.
    expected: BTreeMap<Arc<str>, RivalFilters>,
    expected_until: Duration,
}

impl Views {
    pub fn next_deadline(&self) -> Option<Duration> {
        (!self.expected.is_empty()).then_some(self.expected_until)
    }

    pub fn expected(&self, group: &str) -> &RivalFilters {
        const NONE: &RivalFilters = &RivalFilters::new();
        self.expected.get(group).unwrap_or(NONE)
    }

    pub fn note_return(&mut self, group: &str, member: &Consuming) {
        for (topic, filters) in self.expected.get_mut(group).into_iter().flatten() {
            let own = member.subscriptions.get(topic).map(meaning);
            filters.retain(|filter| Some(meaning(filter)) != own);
        }
    }
}

impl Shard {
    pub(in crate::broker) fn group_view(&self, group: &str) -> Option<&Arc<GroupView>> {
        self.membership.views.groups.get(group)
    }

    pub(in crate::broker) fn topic_view(
        &self,
        topic: TopicId,
        group: &str,
    ) -> Option<&Arc<TopicView>> {
        self.group_view(group)?.topics.get(&*self.catalog.topic_by_id(topic)?.name)
    }

    pub(in crate::broker) fn group_views(
        &self,
    ) -> impl Iterator<Item = (&Arc<str>, &Arc<GroupView>)> {
        self.membership.views.groups.iter()
    }

    /// The distinct filters that the group's clustering members have for the topic. With
    /// `filter.conflict=NEWEST`, only the newest.
    pub fn live_filters(&self, topic: TopicId, group: &Arc<str>) -> &[Filter] {
        self.topic_view(topic, group).map_or(&[], |view| &view.filters)
    }

    /// What the member on this connection has said in its heartbeat.
    pub(in crate::broker) fn consumer(
        &self,
        connection: ConnectionId,
        group: &Arc<str>,
    ) -> Option<&Consuming> {
        self.membership.views.consumers.get(&(connection, group.clone()))
    }

    fn tell_all(&mut self, task: impl FnOnce(&mut Self) + Clone + Send + 'static) {
        (0..self.shard_count).for_each(|shard| self.tell(ShardId(shard), task.clone()));
    }

    /// On the group's shard, after a member on this connection has joined, changed or left.
    pub(super) fn share_consumer(&mut self, connection: ConnectionId, group: &Arc<str>) {
        let key = (connection, group.clone());
        let member =
            self.membership.roster.on_connection(connection, &(Role::Consumer, key.1.clone()));
        let consuming = member.map(|member| member.consuming.clone());
        self.tell_all(move |shard| match consuming {
            Some(consuming) => drop(shard.membership.views.consumers.insert(key, consuming)),
            None => drop(shard.membership.views.consumers.remove(&key)),
        });
    }

    pub(super) fn takes_newest_filter(&self, group: &str) -> bool {
        self.catalog.find_group(group).is_some_and(|group| group.takes_newest_filter())
    }

    fn make_view(&self, group: &Arc<str>) -> GroupView {
        let members: Vec<&Member> = self.membership.members(Role::Consumer, group).collect();
        let (expected, old) = (self.membership.views.expected(group), self.group_view(group));
        GroupView::of(&members, expected, self.takes_newest_filter(group), old.map(Arc::as_ref))
    }

    /// On the group's shard. Returns whether the view has changed.
    pub(super) fn share_view(&mut self, group: &Arc<str>) -> bool {
        // Tools share these groups, and commit nothing.
        if names::TOOL_GROUPS.contains(&&**group) {
            return false;
        }
        let view = Some(Arc::new(self.make_view(group))).filter(|it| **it != GroupView::default());
        let has_changed = self.group_view(group) != view.as_ref();
        if has_changed {
            let group = group.clone();
            self.tell_all(move |shard| shard.set_view(group, view));
        }
        has_changed
    }

    fn set_view(&mut self, group: Arc<str>, new: Option<Arc<GroupView>>) {
        let groups = &mut self.membership.views.groups;
        let old = match &new {
            Some(new) => groups.insert(group.clone(), new.clone()),
            None => groups.remove(&group),
        };
        let (old, new) = (old.unwrap_or_default(), new.unwrap_or_default());
        let all: BTreeSet<_> = old.topics.keys().chain(new.topics.keys()).collect();
        for name in all.into_iter().filter(|name| old.topics.get(*name) != new.topics.get(*name)) {
            let topic = self.catalog.find_topic(name).map(|topic| topic.id);
            if let Some(topic) = topic.filter(|&topic| self.owner_of(topic) == self.id) {
                self.stops.forget(topic, &group);
                self.wake_pulls_of_topic(topic);
                self.wake_pops_of_group(topic, &group);
            }
        }
    }

    /// On every shard, when a group's settings have changed.
    pub(in crate::broker) fn review_group(&mut self, group: &Arc<str>) {
        if shard_of_group(group, self.shard_count) == self.id
            && self.group_view(group).is_some()
            && self.share_view(group)
        {
            self.tell_to_rebalance(group);
        }
    }

    pub(super) fn stop_expecting_members(&mut self) {
        let views = &mut self.membership.views;
        if views.expected_until <= self.now.uptime
            && let Some((group, _)) = views.expected.pop_first()
        {
            self.review_group(&group);
        }
    }
}

/// Lets the filters on which members disagreed before the restart count until they can be back.
pub(in crate::broker) fn expect_members(shards: &mut [Shard]) {
    for (group, rivals) in shards[0].catalog.all_rival_filters().clone() {
        let owner = &mut shards[shard_of_group(&group, shards.len()).0];
        owner.membership.views.expected.insert(group.clone(), RivalFilters::clone(&rivals));
        owner.membership.views.expected_until = owner.now.uptime + TIME_TO_RETURN;
        let view = Arc::new(owner.make_view(&group));
        for shard in &mut *shards {
            shard.membership.views.groups.insert(group.clone(), view.clone());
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
        self.peek(|shard| {
            let own = shard.consumer(connection, group).and_then(|it| it.subscriptions.get(topic));
            let is_agreed =
                || shard.catalog.rival_filters(group).is_none_or(|all| !all.contains_key(topic));
            let stored = || shard.catalog.subscriptions(group)?.get(topic).filter(|_| is_agreed());
            match own.or_else(stored) {
                None => Err(BrokerError::NoSubscription {
                    group: group.to_string(),
                    topic: topic.into(),
                }),
                Some(known) if known.version < version => {
                    Err(BrokerError::StaleSubscription(group.to_string()))
                }
                Some(Subscription { kind, expression, .. }) => self.filter(kind, expression),
            }
        })
    }
}
