//! Keeps the members of the groups whose names give this shard, and logs what they subscribe to.

use super::notices::Rebalances;
use super::sharing::takes_newest_filter;
use super::summary::Summary;
use super::table::{MemberKey, MemberTable};
use super::view::{GroupView, conflicting_filters};
use super::{GroupKey, Member, Role};
use crate::broker::catalog::{CatalogEntry, ConflictingFilters};
use crate::broker::usage::{Cause, Held};
use crate::broker::{BrokerResult, Context, Event, NewEntry, Reply, Service};
use crate::store::Origin;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

pub(super) const SILENCE_LIMIT: Duration = Duration::from_secs(120);
const EXPIRIES_PER_TICK: usize = 256;
/// Enough for one through each member of the largest replica set.
const OTHER_CONNECTIONS: usize = 7;
/// After a restart, the members that were there before have this long to send a heartbeat. Clients
/// send one every 30 s.
const TIME_TO_RETURN: Duration = Duration::from_secs(45);

#[derive(Default)]
pub(in crate::broker) struct Membership {
    pub(super) members: MemberTable,
    /// Of each consumer group that has members.
    pub(super) summaries: BTreeMap<Arc<str>, Summary>,
    pub(super) rebalances: Rebalances,
    /// By group, the filters from before the start that no member has brought again.
    pub(super) expected: BTreeMap<Arc<str>, ConflictingFilters>,
    expected_until: Duration,
    pub(super) disagreements: u64,
    /// By group, how many entries of subscriptions are on their way to the log.
    logging: BTreeMap<Arc<str>, usize>,
}

impl Service for Membership {
    /// The filters on which members disagreed before the start count until those can be back.
    fn start(cx: &mut Context<'_>) -> Self {
        let mut this = Self { expected_until: cx.now.uptime + TIME_TO_RETURN, ..Self::default() };
        for (group, filters) in cx.catalog.all_conflicting_filters() {
            let takes_newest = takes_newest_filter(cx.catalog, group);
            let view = GroupView::of(&Summary::default(), filters, takes_newest, None);
            cx.views.groups.insert(group.clone(), Arc::new(view));
            if cx.layout.shard_of_group(group) == cx.layout.id {
                this.expected.insert(group.clone(), ConflictingFilters::clone(filters));
            }
        }
        this
    }

    fn publish_usage(&self, cx: &Context<'_>) {
        cx.usage.set(Held::Members, self.members.count(), self.members.bytes());
    }

    fn on_event(&mut self, cx: &mut Context<'_>, event: &Event) {
        match event {
            Event::GroupChanged(group) => self.review_group(cx, group),
            Event::ConnectionClosed(connection) => {
                let mut theirs: Vec<_> = self.members.keys_of(*connection).cloned().collect();
                theirs.retain(|key| {
                    let stays = self.members.remove_connection(key, *connection);
                    if let (true, (Role::Consumer, group)) = (stays, &key.0) {
                        self.share_consumer(cx, *connection, group);
                        // A notice may have been lost with the connection.
                        self.tell_member_to_rebalance(cx, group, &key.1);
                    }
                    !stays
                });
                self.remove_members(cx, theirs);
            }
            _ => {}
        }
    }

    fn next_deadline(&self, _: &Context<'_>) -> Option<Duration> {
        let silent = self.members.by_silence().next().map(|(heard, _)| *heard + SILENCE_LIMIT);
        let expected = (!self.expected.is_empty()).then_some(self.expected_until);
        [silent, expected, self.rebalances.next_deadline()].into_iter().flatten().min()
    }

    fn tick(&mut self, cx: &mut Context<'_>) {
        if self.expected_until <= cx.now.uptime
            && let Some((group, _)) = self.expected.pop_first()
        {
            self.review_group(cx, &group);
        }
        let oldest = self.members.by_silence().take(EXPIRIES_PER_TICK);
        let silent = oldest.take_while(|(heard, _)| *heard + SILENCE_LIMIT <= cx.now.uptime);
        let silent = silent.map(|(_, key)| key.clone()).collect();
        self.remove_members(cx, silent);
        self.send_due_notices(cx);
    }
}

impl Membership {
    pub fn members(&self, role: Role, group: &Arc<str>) -> impl Iterator<Item = &Member> + use<'_> {
        let members = self.members.group(&(role, group.clone()));
        members.into_iter().flat_map(BTreeMap::values).map(Box::as_ref)
    }

    /// The producers with this id, of every user.
    pub fn producers_named(&self, client_id: &Arc<str>) -> Vec<Member> {
        self.members.producers_named(client_id).cloned().collect()
    }

    /// A heartbeat that adds nothing is never refused.
    fn check_room(
        &self,
        cx: &Context<'_>,
        key: &GroupKey,
        old: Option<&Member>,
        new: &Member,
    ) -> BrokerResult<()> {
        self.publish_usage(cx);
        let (shared, held) = (cx.usage.shared(), self.members.bytes_of(key));
        if new.bytes() <= old.map_or(0, Member::bytes) || shared.has_memory_for(held) {
            return Ok(());
        }
        let holds = format_args!("group {:?} has {held} bytes of group members", key.1);
        Err(shared.refusal(Cause::Limit, holds))
    }

    pub(super) fn join(
        &mut self,
        cx: &mut Context<'_>,
        key: GroupKey,
        mut member: Member,
        is_in_set: bool,
        reply: Reply<()>,
    ) {
        let old = self.members.get(&key, &member.client.key());
        if let Err(error) = self.check_room(cx, &key, old, &member) {
            return reply.send(cx, Err(error));
        }
        let has_same_topics = old.is_some_and(|old| {
            old.consuming.subscriptions.keys().eq(member.consuming.subscriptions.keys())
        });
        let connection = member.client.connection;
        let same = old.filter(|old| Summary::counts_alike(old, &member));
        let has_changed = same.is_none_or(|old| !old.has_connection(connection));
        if let Some(old) = same {
            // The summary and the other shards go on holding the old copy.
            member.consuming = old.consuming.clone();
        }
        let old_connections = old.into_iter().flat_map(Member::connections);
        let old_connections: Vec<_> = old_connections.filter(|&old| old != connection).collect();
        if is_in_set {
            member.other_connections.extend(old_connections.iter().take(OTHER_CONNECTIONS));
        }
        let ((role, group), is_same) = (key.clone(), same.is_some());
        let old = self.members.insert(key, member.clone());
        if role == Role::Producer {
            for shard in cx.layout.all().filter(|_| !has_same_topics) {
                cx.raise_on(shard, Event::ProducerJoined(group.clone()));
            }
            return reply.send(cx, Ok(()));
        }
        if !is_same {
            self.count_consumer(&group, old.as_ref(), &member);
        }
        let mut must_rebalance = !has_same_topics;
        if has_changed {
            self.share_consumer(cx, connection, &group);
            for old in old_connections {
                self.share_consumer(cx, old, &group);
            }
            self.share_view(cx, &group);
            must_rebalance |= takes_newest_filter(cx.catalog, &group);
        }
        // Members pull as soon as they are told, so every core must know the filters first.
        self.log_subscriptions(cx, group.clone(), move |this, cx, outcome| {
            reply.send(cx, outcome);
            if must_rebalance {
                this.tell_to_rebalance(cx, &group);
            }
        });
    }

    fn count_consumer(&mut self, group: &Arc<str>, old: Option<&Member>, new: &Member) {
        let summary = self.summaries.entry(group.clone()).or_default();
        old.into_iter().for_each(|old| summary.remove(old));
        summary.add(new);
        summary.lists.add(&new.client.id);
        if !new.consuming.is_broadcast() {
            self.note_disagreements(group, new, old.map(|old| &*old.consuming.subscriptions));
        }
        self.note_return(group, &new.consuming);
    }

    /// For a consumer that has left the table.
    fn uncount_consumer(&mut self, key: &GroupKey, member: &Member) {
        if self.members.group(key).is_none() {
            self.summaries.remove(&key.1);
            self.rebalances.forget(&key.1);
        } else if let Some(summary) = self.summaries.get_mut(&key.1) {
            summary.remove(member);
            if !self.members.has_id(key, &member.client.id) {
                summary.lists.remove(&member.client.id);
            }
        }
    }

    /// Calls `then` once the log has what the group's members subscribe to now.
    fn log_subscriptions(
        &mut self,
        cx: &mut Context<'_>,
        group: Arc<str>,
        then: impl FnOnce(&mut Self, &mut Context<'_>, BrokerResult<()>) + Send + 'static,
    ) {
        let logged = cx.catalog.subscriptions(&group);
        // The catalog loses them if the group is deleted.
        let summary = self.summaries.get(&group).filter(|it| !it.is_logged || logged.is_none());
        let Some(summary) = summary else { return then(self, cx, Ok(())) };
        let (topics, model) = (Arc::new(summary.filters.newest()), Some(summary.model()));
        let conflicting = Arc::new(conflicting_filters(&summary.filters, self.expected(&group)));
        // An entry that is still on its way will replace what the catalog has.
        let is_logged = !self.logging.contains_key(&group)
            && logged == Some(&topics)
            && cx.catalog.message_model(&group) == model
            && cx.catalog.conflicting_filters(&group).cloned().unwrap_or_default() == conflicting;
        self.summaries.entry(group.clone()).and_modify(|it| it.is_logged = is_logged);
        if is_logged {
            return then(self, cx, Ok(()));
        }
        *self.logging.entry(group.clone()).or_default() += 1;
        let entry =
            CatalogEntry::Subscriptions { group: group.clone(), topics, conflicting, model };
        let entry = NewEntry::Payload(entry.envelope(), &entry.encode());
        cx.append(Origin::Broker, &[entry], |services, cx, outcome| {
            let this = &mut services.membership;
            if let Some(count @ 2..) = this.logging.remove(&group) {
                this.logging.insert(group, count - 1);
            }
            then(this, cx, outcome.map(drop).map_err(Into::into))
        });
    }

    pub(super) fn remove_members(&mut self, cx: &mut Context<'_>, keys: Vec<MemberKey>) {
        let mut shrunk = BTreeSet::new();
        for key in keys {
            if let (Some(member), (Role::Consumer, group)) = (self.members.remove(&key), &key.0) {
                self.uncount_consumer(&key.0, &member);
                member.connections().for_each(|it| self.share_consumer(cx, it, group));
                shrunk.insert(group.clone());
            }
        }
        for group in shrunk {
            self.share_view(cx, &group);
            self.tell_to_rebalance(cx, &group);
        }
    }
}
