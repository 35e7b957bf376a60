//! Something that is kept for a few pairs of a queue and a group, beside the group's offset.

use crate::broker::Context;
use crate::broker::state::{Applied, decode_payload, encode_payload};
use crate::model::{QueueId, TopicId};
use crate::store::{Entry, EntryKind, Envelope, QueueKey};
use imbl::OrdMap;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::collections::BTreeSet;
use std::sync::Arc;

/// Each has an offset too, which bounds their number.
pub(super) type QueueGroup = (QueueKey, Arc<str>);

/// A clone shares its nodes.
#[derive(Clone, Default)]
pub(super) struct Table<T: Clone>(OrdMap<QueueGroup, T>);

fn encode<T: Serialize>((key, group): &QueueGroup, value: Option<&T>) -> Vec<u8> {
    encode_payload(&(&**group, key.queue, value))
}

impl<T: Clone + Serialize + DeserializeOwned> Table<T> {
    fn put(&mut self, key: QueueGroup, value: Option<T>) {
        match value {
            Some(value) => self.0.insert(key, value),
            None => self.0.remove(&key),
        };
    }

    pub fn remove(&mut self, is_removed: impl Fn(TopicId, &str) -> bool) {
        let removed = self.0.keys().filter(|(key, group)| is_removed(key.topic, group));
        removed.cloned().collect::<Vec<_>>().into_iter().for_each(|key| self.put(key, None));
    }

    pub fn remove_one(&mut self, topic: TopicId, group: &str) {
        let first = (QueueKey { topic, queue: QueueId(0) }, Arc::from(""));
        let in_topic = self.0.range(first..).map(|it| it.0).take_while(|it| it.0.topic == topic);
        let removed: Vec<_> = in_topic.filter(|it| *it.1 == *group).cloned().collect();
        removed.into_iter().for_each(|key| self.put(key, None));
    }

    pub fn apply(&mut self, entry: &Entry<'_>) -> Applied {
        let (group, queue, value): (&str, QueueId, _) = decode_payload(entry.payload())?;
        self.put((QueueKey { topic: entry.topic(), queue }, group.into()), value);
        Ok(())
    }

    pub fn entries(&self, kind: EntryKind) -> impl Iterator<Item = (Envelope, Vec<u8>)> {
        self.0
            .iter()
            .map(move |(key, value)| (Envelope::new(kind, key.0.topic), encode(key, Some(value))))
    }
}

/// The service's copy of a table. It changes at once, and the log follows.
pub(super) struct WorkingTable<T: Clone> {
    kind: EntryKind,
    table: Table<T>,
    unlogged: BTreeSet<QueueGroup>,
}

impl<T: Clone + PartialEq + Serialize + DeserializeOwned> WorkingTable<T> {
    pub fn new(kind: EntryKind, committed: &Table<T>) -> Self {
        Self { kind, table: committed.clone(), unlogged: BTreeSet::new() }
    }

    pub fn get(&self, group: &Arc<str>, key: QueueKey) -> Option<&T> {
        (!self.table.0.is_empty()).then(|| self.table.0.get(&(key, group.clone())))?
    }

    pub fn groups_in(&self, key: QueueKey) -> impl Iterator<Item = &Arc<str>> {
        let from = self.table.0.range((key, Arc::from(""))..).map(|found| found.0);
        from.take_while(move |found| found.0 == key).map(|found| &found.1)
    }

    /// Returns whether that is a change, which must be logged.
    pub fn set(&mut self, group: &Arc<str>, key: QueueKey, value: Option<T>) -> bool {
        let is_change = self.get(group, key) != value.as_ref();
        if is_change {
            self.table.put((key, group.clone()), value);
            self.unlogged.insert((key, group.clone()));
        }
        is_change
    }

    pub fn remove(&mut self, is_removed: impl Fn(TopicId, &str) -> bool) {
        self.table.remove(&is_removed);
        self.unlogged.retain(|(key, group)| !is_removed(key.topic, group));
    }

    pub fn log_changes(&mut self, cx: &mut Context<'_>) {
        for key in std::mem::take(&mut self.unlogged) {
            let payload = encode(&key, self.table.0.get(&key));
            cx.log_decision(Envelope::new(self.kind, key.0.topic), &payload);
        }
    }
}
