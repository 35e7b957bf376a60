//! Topics, groups, subscriptions and users. Every shard has a copy, which only log entries change.

mod attributes;
mod auto_create;
mod changes;
mod definitions;
mod mappings;
mod queues;

pub use definitions::{
    Attributes, Group, RivalFilters, Subscription, Subscriptions, Topic, TopicConfig,
    change_attributes,
};

use super::access::User;
use super::apply::kinds;
use super::{BrokerError, BrokerResult, Shard};
use crate::model::{ShardId, TopicId, UnixMillis, names};
use crate::store::{Envelope, QueueKey, Snapshot};
use changes::Waiting;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

/// Decides every change to topics and groups.
const CATALOG_OWNER: ShardId = ShardId(0);
pub(super) const ENVELOPE: Envelope =
    Envelope { kind: kinds::CATALOG, topic: TopicId::EVERY_SHARD, settles: None };

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum CatalogEntry {
    Topic(Arc<Topic>),
    TopicDeleted(TopicId),
    /// In a checkpoint only, since the topic with the highest id may be gone.
    LastTopicId(TopicId),
    Group(Arc<Group>),
    GroupDeleted {
        name: Arc<str>,
        with_progress: bool,
    },
    Subscriptions {
        group: Arc<str>,
        topics: Arc<Subscriptions>,
        #[serde(default, skip_serializing_if = "RivalFilters::is_empty")]
        rivals: Arc<RivalFilters>,
    },
    User(Arc<User>),
    UserDeleted(Arc<str>),
    Draining(bool),
}

impl CatalogEntry {
    fn envelope(&self) -> Envelope {
        match self {
            Self::User(_) | Self::UserDeleted(_) => Envelope { kind: kinds::USER, ..ENVELOPE },
            _ => ENVELOPE,
        }
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("all keys are strings")
    }
}

#[derive(Default)]
pub struct Catalog {
    topics: BTreeMap<Arc<str>, Arc<Topic>>,
    topics_by_id: FxHashMap<TopicId, Arc<Topic>>,
    last_topic_id: TopicId,
    queue_count: usize,
    /// With their fenced queues.
    static_topics: BTreeMap<TopicId, Vec<bool>>,
    link_count: usize,
    groups: BTreeMap<Arc<str>, Arc<Group>>,
    subscriptions: BTreeMap<Arc<str>, Arc<Subscriptions>>,
    rival_filters: BTreeMap<Arc<str>, Arc<RivalFilters>>,
    pub(super) users: BTreeMap<Arc<str>, Arc<User>>,
    /// The broker takes no new messages.
    pub is_draining: bool,
    /// Rises with each change, so that a tool that reads in pages notices one.
    pub changes: u64,
    waiting: Waiting,
    /// The time of the change that is being decided.
    deciding_at: UnixMillis,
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

    pub(super) fn is_fenced(&self, key: QueueKey) -> bool {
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

    pub fn subscriptions(&self, group: &str) -> Option<&Arc<Subscriptions>> {
        self.subscriptions.get(group)
    }

    pub(super) fn rival_filters(&self, group: &str) -> Option<&Arc<RivalFilters>> {
        self.rival_filters.get(group)
    }

    pub(super) fn all_rival_filters(&self) -> &BTreeMap<Arc<str>, Arc<RivalFilters>> {
        &self.rival_filters
    }

    /// The groups whose heartbeats have named the topic.
    pub fn subscribers<'a>(&'a self, topic: &'a str) -> impl Iterator<Item = &'a Arc<str>> {
        self.subscriptions.iter().filter(move |known| known.1.contains_key(topic)).map(|it| it.0)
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

impl Shard {
    pub(super) fn apply_catalog(&mut self, payload: &[u8]) -> Option<()> {
        let catalog = &mut self.catalog;
        catalog.changes += 1;
        match serde_json::from_slice(payload).ok()? {
            CatalogEntry::Topic(topic) if !topic.has_usable_mapping() => return None,
            CatalogEntry::Topic(topic) => {
                catalog.remove_topic(topic.id);
                catalog.last_topic_id = catalog.last_topic_id.max(topic.id);
                catalog.queue_count += topic.config.queues() as usize;
                catalog.topics_by_id.insert(topic.id, topic.clone());
                catalog.topics.insert(topic.name.clone(), topic.clone());
                if topic.mapping.is_some() {
                    catalog.static_topics.insert(topic.id, topic.fenced_queues());
                    catalog.link_count += topic.link_count();
                    // A queue may have been fenced, and then no message comes for its held pulls.
                    self.wake_pulls_of_topic(topic.id);
                }
            }
            CatalogEntry::TopicDeleted(id) => {
                catalog.remove_topic(id);
                self.forget_topic(id);
            }
            CatalogEntry::LastTopicId(id) => catalog.last_topic_id = catalog.last_topic_id.max(id),
            CatalogEntry::Group(group) => {
                catalog.groups.insert(group.group_name.clone(), group.clone());
                self.review_group(&group.group_name);
            }
            CatalogEntry::GroupDeleted { name, with_progress } => {
                catalog.groups.remove(&name);
                catalog.subscriptions.remove(&name);
                catalog.rival_filters.remove(&name);
                self.traffic.remove_group(&name);
                if with_progress {
                    self.forget_progress(&name);
                }
            }
            CatalogEntry::Subscriptions { group, topics, rivals } => {
                if catalog.groups.contains_key(&group) {
                    match rivals.is_empty() {
                        true => catalog.rival_filters.remove(&group),
                        false => catalog.rival_filters.insert(group.clone(), rivals),
                    };
                    catalog.subscriptions.insert(group, topics);
                }
            }
            CatalogEntry::User(user) => drop(catalog.users.insert(user.name.clone(), user)),
            CatalogEntry::UserDeleted(name) => drop(catalog.users.remove(&name)),
            CatalogEntry::Draining(is_draining) => catalog.is_draining = is_draining,
        }
        Some(())
    }

    /// One shard's copy stands for all.
    pub(super) fn catalog_snapshot(&self) -> Option<Snapshot> {
        let catalog = (self.id == CATALOG_OWNER).then_some(&self.catalog)?;
        let subscribed = |(group, topics): (&Arc<str>, &Arc<Subscriptions>)| {
            let rivals = catalog.rival_filters(group).cloned().unwrap_or_default();
            CatalogEntry::Subscriptions { group: group.clone(), topics: topics.clone(), rivals }
        };
        let entries: Vec<_> = std::iter::once(CatalogEntry::LastTopicId(catalog.last_topic_id))
            .chain(catalog.topics().cloned().map(CatalogEntry::Topic))
            .chain(catalog.groups().cloned().map(CatalogEntry::Group))
            .chain(catalog.subscriptions.iter().map(subscribed))
            .chain(catalog.users.values().cloned().map(CatalogEntry::User))
            .chain(catalog.is_draining.then_some(CatalogEntry::Draining(true)))
            .collect();
        Some(Box::new(move |out| {
            entries.iter().try_for_each(|entry| out.put(entry.envelope(), &entry.encode()))
        }))
    }
}
