//! The catalog as the log has it. Every shard has a copy, which only log entries change.

use super::definitions::{
    ConflictingFilters, Group, MessageModel, Subscriptions, Topic, TopicConfig,
};
use crate::broker::access::User;
use crate::broker::audit::Trail;
use crate::broker::quotas::Quotas;
use crate::broker::sharing::{self, Histories, History, Key, Kind};
use crate::broker::state::{KindInfo, Malformed};
use crate::broker::{BrokerError, BrokerResult, Event};
use crate::model::{LogPosition, TopicId, UserId, names};
use crate::store::{Entry, EntryKind, Envelope, QueueKey, Snapshot};
use crate::wire::record::Record;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

pub(in crate::broker) const CATALOG: EntryKind = EntryKind { number: 2, version: 1 };
/// A kind of its own, so that tools know which payloads hold secrets.
const USER: EntryKind = EntryKind { number: 16, version: 1 };
const HISTORY: EntryKind = EntryKind { number: 27, version: 1 };

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(in crate::broker) enum CatalogEntry {
    Topic(Arc<Topic>),
    TopicDeleted(TopicId),
    /// In a checkpoint only, since the topic with the highest id may be gone.
    LastTopicId(TopicId),
    Group(Arc<Group>),
    /// In a checkpoint only: where the entry that made the group lay.
    GroupPosition(Arc<str>, LogPosition),
    GroupDeleted {
        name: Arc<str>,
        with_progress: bool,
    },
    Subscriptions {
        group: Arc<str>,
        topics: Arc<Subscriptions>,
        #[serde(rename = "rivals", default, skip_serializing_if = "ConflictingFilters::is_empty")]
        conflicting: Arc<ConflictingFilters>,
        /// Format 1 did not store it.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        model: Option<MessageModel>,
    },
    User(Arc<User>),
    UserDeleted(Arc<str>),
    Draining(bool),
    /// From here on, changes to users and groups have histories.
    Sharing {
        was_empty: bool,
    },
    History(Key, Arc<History>),
}

impl CatalogEntry {
    pub(in crate::broker) fn envelope(&self) -> Envelope {
        let kind = match self {
            Self::User(_) | Self::UserDeleted(_) => USER,
            Self::Sharing { .. } | Self::History(..) => HISTORY,
            _ => CATALOG,
        };
        Envelope::new(kind, TopicId::EVERY_SHARD)
    }

    fn describe(payload: &[u8]) -> Option<Value> {
        let change = match serde_json::from_slice(payload).ok()? {
            Self::User(user) => {
                let User { name, is_super, is_enabled, rules, .. } = &*user;
                json!({ "user": {
                    "name": name, "is_super": is_super, "is_enabled": is_enabled, "rules": rules,
                } })
            }
            Self::History(key, history) if key.kind == Kind::User => {
                json!({ "history": [key, { "exists": history.exists() }] })
            }
            other => json!(other),
        };
        Some(json!({ "change": change }))
    }

    pub(in crate::broker) fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("all keys are strings")
    }
}

#[derive(Default)]
pub struct Catalog {
    topics: BTreeMap<Arc<str>, Arc<Topic>>,
    topics_by_id: FxHashMap<TopicId, Arc<Topic>>,
    pub(super) last_topic_id: TopicId,
    pub(super) queue_count: usize,
    /// With their fenced queues.
    static_topics: BTreeMap<TopicId, Vec<bool>>,
    pub(super) link_count: usize,
    groups: BTreeMap<Arc<str>, Arc<Group>>,
    group_positions: BTreeMap<Arc<str>, LogPosition>,
    subscriptions: BTreeMap<Arc<str>, Arc<Subscriptions>>,
    /// By topic name, the groups that subscribe to it.
    subscribers: BTreeMap<String, BTreeSet<Arc<str>>>,
    models: BTreeMap<Arc<str>, MessageModel>,
    conflicting_filters: BTreeMap<Arc<str>, Arc<ConflictingFilters>>,
    users: BTreeMap<Arc<str>, Arc<User>>,
    /// A user's name is here for as long as the user exists.
    user_names: FxHashMap<UserId, Arc<str>>,
    histories: Histories,
    quotas: Quotas,
    /// It is empty on all shards but the first.
    pub(in crate::broker) audit_trail: Trail,
    is_draining: bool,
    changes: u64,
}

impl Catalog {
    pub fn find_topic(&self, name: &str) -> Option<&Arc<Topic>> {
        self.topics.get(name)
    }

    pub fn topic(&self, name: &str) -> BrokerResult<Arc<Topic>> {
        match self.topics.get(name) {
            Some(topic) => Ok(topic.clone()),
            None => Err(names::check_topic(name)
                .map_or_else(Into::into, |()| BrokerError::NoTopic(name.into()))),
        }
    }

    pub fn topic_by_id(&self, id: TopicId) -> Option<&Arc<Topic>> {
        self.topics_by_id.get(&id)
    }

    /// In the order of their names.
    pub fn topics(&self) -> impl ExactSizeIterator<Item = &Arc<Topic>> {
        self.topics.values()
    }

    pub fn static_topics(&self) -> impl Iterator<Item = &Arc<Topic>> {
        self.static_topics.keys().map(|id| &self.topics_by_id[id])
    }

    pub(in crate::broker) fn is_fenced(&self, key: QueueKey) -> bool {
        self.static_topics.get(&key.topic).and_then(|all| all.get(key.queue.0 as usize))
            == Some(&true)
    }

    /// Those whose names come after this one, in order.
    pub fn topics_after(&self, name: &str) -> impl Iterator<Item = &Arc<Topic>> {
        self.topics.range::<str, _>((Bound::Excluded(name), Bound::Unbounded)).map(|found| found.1)
    }

    /// Those whose names come after this one, in order.
    pub fn groups_after(&self, name: &str) -> impl Iterator<Item = &Arc<Group>> {
        self.groups.range::<str, _>((Bound::Excluded(name), Bound::Unbounded)).map(|found| found.1)
    }

    pub fn find_group(&self, name: &str) -> Option<&Arc<Group>> {
        self.groups.get(name)
    }

    /// In the order of their names.
    pub fn groups(&self) -> impl ExactSizeIterator<Item = &Arc<Group>> {
        self.groups.values()
    }

    /// Where in the log the group was made. Unlike its `created_at`, this cannot be from a wrong
    /// clock. A checkpoint of format 1 does not have it.
    pub(in crate::broker) fn group_position(&self, group: &str) -> Option<LogPosition> {
        self.group_positions.get(group).copied()
    }

    pub fn subscriptions(&self, group: &str) -> Option<&Arc<Subscriptions>> {
        self.subscriptions.get(group)
    }

    pub(in crate::broker) fn conflicting_filters(
        &self,
        group: &str,
    ) -> Option<&Arc<ConflictingFilters>> {
        self.conflicting_filters.get(group)
    }

    pub(in crate::broker) fn all_conflicting_filters(
        &self,
    ) -> &BTreeMap<Arc<str>, Arc<ConflictingFilters>> {
        &self.conflicting_filters
    }

    /// The groups whose heartbeats have named the topic.
    pub fn subscribers<'a>(&'a self, topic: &'a str) -> impl Iterator<Item = &'a Arc<str>> {
        self.subscribers.get(topic).into_iter().flatten()
    }

    /// As the group's members last said.
    pub fn message_model(&self, group: &str) -> Option<MessageModel> {
        self.models.get(group).copied()
    }

    fn remove_subscriptions(&mut self, group: &str) {
        self.models.remove(group);
        self.conflicting_filters.remove(group);
        for topic in self.subscriptions.remove(group).iter().flat_map(|topics| topics.keys()) {
            if self.subscribers.get_mut(topic).is_some_and(|it| it.remove(group) && it.is_empty()) {
                self.subscribers.remove(topic);
            }
        }
    }

    pub(in crate::broker) fn users(&self) -> &BTreeMap<Arc<str>, Arc<User>> {
        &self.users
    }

    pub fn histories(&self) -> &Histories {
        &self.histories
    }

    pub fn quotas(&self) -> &Quotas {
        &self.quotas
    }

    pub(in crate::broker) fn user_name(&self, id: UserId) -> Option<&Arc<str>> {
        self.user_names.get(&id)
    }

    fn set_user(&mut self, name: &Arc<str>, user: Option<Arc<User>>) {
        let id = UserId::of(Some(name));
        match user {
            Some(user) => {
                self.users.insert(name.clone(), user);
                self.user_names.insert(id, name.clone());
            }
            None => {
                self.users.remove(name);
                self.user_names.remove(&id);
            }
        }
    }

    /// Whether the broker takes no new messages.
    pub fn is_draining(&self) -> bool {
        self.is_draining
    }

    /// Rises with each change, so that a tool that reads in pages notices one.
    pub fn version(&self) -> u64 {
        self.changes
    }

    fn remove_topic(&mut self, id: TopicId) {
        if let Some(old) = self.topics_by_id.remove(&id) {
            self.topics.remove(&old.name);
            self.queue_count -= old.config.queues() as usize;
            self.static_topics.remove(&id);
            self.link_count -= old.link_count();
        }
    }
}

impl Catalog {
    pub(in crate::broker) const KINDS: &[KindInfo] = &[
        KindInfo { kind: CATALOG, name: "catalog", describe: CatalogEntry::describe },
        KindInfo { kind: USER, name: "user", describe: CatalogEntry::describe },
        KindInfo { kind: HISTORY, name: "history", describe: CatalogEntry::describe },
        Trail::KIND,
    ];

    /// An entry of a checkpoint has no position.
    pub(in crate::broker) fn apply(
        &mut self,
        position: Option<LogPosition>,
        entry: &Entry<'_>,
    ) -> Result<Option<Event>, Malformed> {
        let payload = [CATALOG, USER, HISTORY].contains(&entry.kind()).then(|| entry.payload());
        match payload.and_then(|payload| serde_json::from_slice(payload).ok()) {
            Some(CatalogEntry::Topic(topic)) if !topic.has_usable_mapping() => Err(Malformed),
            Some(change) => {
                if let (CatalogEntry::Group(group), Some(position)) = (&change, position)
                    && !self.groups.contains_key(&group.group_name)
                {
                    self.group_positions.insert(group.group_name.clone(), position);
                }
                Ok(self.change(change))
            }
            None => Err(Malformed),
        }
    }

    fn change(&mut self, change: CatalogEntry) -> Option<Event> {
        self.changes += 1;
        match change {
            CatalogEntry::Topic(topic) => {
                self.remove_topic(topic.id);
                self.reserve_topic_id(topic.id);
                self.queue_count += topic.config.queues() as usize;
                self.topics_by_id.insert(topic.id, topic.clone());
                self.topics.insert(topic.name.clone(), topic.clone());
                if topic.mapping.is_some() {
                    self.static_topics.insert(topic.id, topic.fenced_queues());
                    self.link_count += topic.link_count();
                }
                return Some(Event::TopicChanged(topic.id));
            }
            CatalogEntry::TopicDeleted(id) => {
                self.remove_topic(id);
                return Some(Event::TopicDeleted(id));
            }
            CatalogEntry::LastTopicId(id) => self.reserve_topic_id(id),
            CatalogEntry::Group(group) => {
                self.groups.insert(group.group_name.clone(), group.clone());
                return Some(Event::GroupChanged(group.group_name.clone()));
            }
            CatalogEntry::GroupPosition(name, at) => drop(self.group_positions.insert(name, at)),
            CatalogEntry::GroupDeleted { name, with_progress } => {
                self.group_positions.remove(&name);
                self.groups.remove(&name);
                self.remove_subscriptions(&name);
                return Some(Event::GroupDeleted { name, with_progress });
            }
            CatalogEntry::Subscriptions { group, topics, conflicting, model } => {
                if self.groups.contains_key(&group) {
                    self.remove_subscriptions(&group);
                    if !conflicting.is_empty() {
                        self.conflicting_filters.insert(group.clone(), conflicting);
                    }
                    self.models.extend(model.map(|model| (group.clone(), model)));
                    for topic in topics.keys() {
                        self.subscribers.entry(topic.clone()).or_default().insert(group.clone());
                    }
                    self.subscriptions.insert(group, topics);
                }
            }
            CatalogEntry::User(user) => self.set_user(&user.name.clone(), Some(user)),
            CatalogEntry::UserDeleted(name) => self.set_user(&name, None),
            CatalogEntry::Draining(is_draining) => self.is_draining = is_draining,
            CatalogEntry::Sharing { was_empty } => self.histories.was_empty = Some(was_empty),
            CatalogEntry::History(key, history) => {
                if key.kind == Kind::User {
                    let user = history.fields().and_then(|fields| sharing::user(&key.name, fields));
                    self.set_user(&key.name, user.map(Arc::new));
                } else if key.kind == Kind::Quota {
                    self.quotas.follow(&key.name, &history);
                }
                self.histories.put(key, history);
            }
        }
        None
    }

    pub(in crate::broker) fn snapshot(&self) -> Snapshot {
        let subscribed = |(group, topics): (&Arc<str>, &Arc<Subscriptions>)| {
            let conflicting = self.conflicting_filters(group).cloned().unwrap_or_default();
            CatalogEntry::Subscriptions {
                group: group.clone(),
                topics: topics.clone(),
                conflicting,
                model: self.message_model(group),
            }
        };
        let positions = self.group_positions.iter();
        let entries: Vec<_> = std::iter::once(CatalogEntry::LastTopicId(self.last_topic_id))
            .chain(self.topics().cloned().map(CatalogEntry::Topic))
            .chain(self.groups().cloned().map(CatalogEntry::Group))
            .chain(positions.map(|(group, &at)| CatalogEntry::GroupPosition(group.clone(), at)))
            .chain(self.subscriptions.iter().map(subscribed))
            .chain(self.users.values().cloned().map(CatalogEntry::User))
            .chain(self.histories.was_empty.map(|was_empty| CatalogEntry::Sharing { was_empty }))
            .chain(self.histories.all().map(|(key, history)| CatalogEntry::History(key, history)))
            .chain(self.is_draining.then_some(CatalogEntry::Draining(true)))
            .collect();
        Box::new(move |out| {
            entries.iter().try_for_each(|entry| out.put(entry.envelope(), &entry.encode()))
        })
    }

    /// Keeps this id, and those below it, from being given to a new topic.
    pub(in crate::broker) fn reserve_topic_id(&mut self, id: TopicId) {
        self.last_topic_id = self.last_topic_id.max(id);
    }

    /// For a log that has been repaired. No record is logged behind its topic's deletion, so if a
    /// record's queue is unknown, the entry that made the queue is lost. This stands in for it.
    pub(in crate::broker) fn make_queue_for(&mut self, id: TopicId, record: &Record<'_>) {
        let queues = record.queue.0 + 1;
        let topic = match self.topic_by_id(id).map(Arc::as_ref) {
            Some(known) if known.config.queues() >= queues => return,
            Some(known) => {
                let config = known.config.clone();
                let config = TopicConfig { read_queues: queues, write_queues: queues, ..config };
                Topic { config, ..known.clone() }
            }
            None => Topic {
                id,
                name: record.topic.into(),
                config: TopicConfig::with_queues(queues),
                mapping: None,
                // Without one, the gRPC clients of every namespace would come to share the topic.
                created_at: Some(record.stamp.store_time),
            },
        };
        self.change(CatalogEntry::Topic(Arc::new(topic)));
    }
}
