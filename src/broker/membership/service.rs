//! Keeps the members of the groups whose names give this shard, and logs what they subscribe to.

use super::sharing::takes_newest_filter;
use super::table::{MemberKey, MemberTable};
use super::view::{GroupView, conflicting_filters};
use super::{ClientKey, GroupKey, Member, Role};
use crate::broker::catalog::{CatalogEntry, ConflictingFilters, MessageModel, Subscriptions};
use crate::broker::{BrokerError, BrokerResult, Context, Event, NewEntry, Notice, Reply, Service};
use crate::store::Origin;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

const SILENCE_LIMIT: Duration = Duration::from_secs(120);
const EXPIRIES_PER_TICK: usize = 256;
const BYTES_PER_SHARD: usize = 64 << 20;
/// Enough for one through each member of the largest replica set.
const OTHER_CONNECTIONS: usize = 7;
/// After a restart, the members that were there before have this long to send a heartbeat. Clients
/// send one every 30 s.
const TIME_TO_RETURN: Duration = Duration::from_secs(45);

#[derive(Default)]
pub(in crate::broker) struct Membership {
    pub(super) members: MemberTable,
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
            let view = GroupView::of(&[], filters, takes_newest_filter(cx.catalog, group), None);
            cx.views.groups.insert(group.clone(), Arc::new(view));
            if cx.layout.shard_of_group(group) == cx.layout.id {
                this.expected.insert(group.clone(), ConflictingFilters::clone(filters));
            }
        }
        this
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
        silent.into_iter().chain((!self.expected.is_empty()).then_some(self.expected_until)).min()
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
    }
}

fn notifies(cx: &Context<'_>, group: &str) -> bool {
    cx.catalog.find_group(group).is_none_or(|it| it.notify_consumer_ids_changed_enable)
}

impl Membership {
    pub fn members(&self, role: Role, group: &Arc<str>) -> impl Iterator<Item = &Member> + use<'_> {
        self.members.group(&(role, group.clone())).into_iter().flat_map(BTreeMap::values)
    }

    /// The producers with this id, of every user.
    pub fn producers_named(&self, client_id: &Arc<str>) -> Vec<Member> {
        self.members.producers_named(client_id).cloned().collect()
    }

    /// Every topic that a member subscribes to, each with the newest version of its filter.
    fn merged_subscriptions(&self, group: &Arc<str>) -> Subscriptions {
        let mut merged = Subscriptions::new();
        for (topic, theirs) in self
            .members(Role::Consumer, group)
            .flat_map(|member| member.consuming.subscriptions.iter())
        {
            if merged.get(topic).is_none_or(|known| known.version < theirs.version) {
                merged.insert(topic.clone(), theirs.clone());
            }
        }
        merged
    }

    pub(super) fn join(
        &mut self,
        cx: &mut Context<'_>,
        key: GroupKey,
        mut member: Member,
        is_in_set: bool,
        reply: Reply<()>,
    ) {
        let old = self.members.group(&key).and_then(|all| all.get(&member.client.key()));
        let bytes = self.members.bytes() - old.map_or(0, Member::bytes) + member.bytes();
        if bytes > BYTES_PER_SHARD {
            let what = "bytes of group members and subscriptions on one core";
            return reply.send(cx, Err(BrokerError::Limit { what, limit: BYTES_PER_SHARD }));
        }
        let has_same_topics = old.is_some_and(|old| {
            old.consuming.subscriptions.keys().eq(member.consuming.subscriptions.keys())
        });
        let connection = member.client.connection;
        let has_changed = old
            .is_none_or(|old| old.consuming != member.consuming || !old.has_connection(connection));
        let old_connections = old.into_iter().flat_map(Member::connections);
        let old_connections: Vec<_> = old_connections.filter(|&old| old != connection).collect();
        if is_in_set {
            member.other_connections.extend(old_connections.iter().take(OTHER_CONNECTIONS));
        }
        let (role, group) = key.clone();
        if !member.consuming.is_broadcast() {
            self.note_disagreements(&group, &member);
        }
        if role == Role::Consumer {
            self.note_return(&group, &member.consuming);
        }
        self.members.insert(key, member);
        if role == Role::Producer {
            for shard in cx.layout.all().filter(|_| !has_same_topics) {
                cx.raise_on(shard, Event::ProducerJoined(group.clone()));
            }
            return reply.send(cx, Ok(()));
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

    /// Calls `then` once the log has what the group's members subscribe to now.
    fn log_subscriptions(
        &mut self,
        cx: &mut Context<'_>,
        group: Arc<str>,
        then: impl FnOnce(&Self, &mut Context<'_>, BrokerResult<()>) + Send + 'static,
    ) {
        let topics = Arc::new(self.merged_subscriptions(&group));
        let members: Vec<_> = self.members(Role::Consumer, &group).collect();
        let conflicting = Arc::new(conflicting_filters(&members, self.expected(&group)));
        let model = Some(match members.iter().all(|member| member.consuming.is_broadcast()) {
            true => MessageModel::Broadcasting,
            false => MessageModel::Clustering,
        });
        // An entry that is still on its way will replace what the catalog has.
        let is_logged = !self.logging.contains_key(&group)
            && cx.catalog.subscriptions(&group) == Some(&topics)
            && cx.catalog.message_model(&group) == model
            && cx.catalog.conflicting_filters(&group).cloned().unwrap_or_default() == conflicting;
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

    pub fn tell_to_rebalance(&self, cx: &mut Context<'_>, group: &Arc<str>) {
        if notifies(cx, group) {
            for member in self.members(Role::Consumer, group) {
                cx.notify(member.client.connection, Notice::Rebalance { group: group.clone() });
            }
        }
    }

    fn tell_member_to_rebalance(&self, cx: &mut Context<'_>, group: &Arc<str>, id: &ClientKey) {
        let members = self.members.group(&(Role::Consumer, group.clone()));
        if let Some(member) = members.and_then(|all| all.get(id)).filter(|_| notifies(cx, group)) {
            cx.notify(member.client.connection, Notice::Rebalance { group: group.clone() });
        }
    }

    pub(super) fn remove_members(&mut self, cx: &mut Context<'_>, keys: Vec<MemberKey>) {
        let mut shrunk = BTreeSet::new();
        for key in keys {
            if let (Some(member), (Role::Consumer, group)) = (self.members.remove(&key), key.0) {
                member.connections().for_each(|it| self.share_consumer(cx, it, &group));
                shrunk.insert(group);
            }
        }
        for group in shrunk {
            self.share_view(cx, &group);
            self.tell_to_rebalance(cx, &group);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::broker::ConnectionId;
    use crate::broker::membership::{Client, Consuming};
    use crate::broker::shard::testing::{CONNECTION, TestShard};

    #[test]
    fn a_silent_member_leaves_and_the_others_are_told_to_rebalance() {
        let shard = TestShard::new(&[]);
        let join = |number: u64| {
            let client = Client {
                id: number.to_string().into(),
                connection: ConnectionId { number, ..CONNECTION },
                address: ([127, 0, 0, 1], 1).into(),
                language: "GO",
                version: 0,
                user: None,
            };
            shard
                .finish(shard.broker.join_as_consumer("billing", client, Consuming::default()))
                .unwrap();
        };
        join(1);
        shard.advance(SILENCE_LIMIT / 2);
        join(2);
        shard.take_notices();

        shard.advance(SILENCE_LIMIT / 2);
        let members = shard.finish(shard.broker.members(Role::Consumer, "billing")).unwrap();
        assert_eq!(Vec::from_iter(members.iter().map(|it| &*it.client.id)), ["2"]);
        assert!(matches!(shard.take_notices()[..], [Notice::Rebalance { .. }]));
    }
}
