//! Something that is kept for a few pairs of a queue and a group, beside the group's offset.
//!
//! As with offsets, memory changes at once and the log follows.

use crate::model::{QueueId, TopicId};
use crate::store::{EntryKind, Envelope, QueueKey, Snapshot};
use imbl::OrdMap;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::collections::BTreeSet;
use std::sync::Arc;

/// Each has an offset too, which bounds their number.
pub(super) type Cell = (QueueKey, Arc<str>);

pub(in crate::broker) struct Table<T> {
    kind: EntryKind,
    /// A checkpoint takes a copy, which shares its nodes.
    values: OrdMap<Cell, T>,
    unlogged: BTreeSet<Cell>,
}

fn encode<T: Serialize>((key, group): &Cell, value: Option<&T>) -> Vec<u8> {
    postcard::to_stdvec(&(&**group, key.queue, value)).expect("text and numbers always encode")
}

impl<T: Clone + PartialEq + Serialize + DeserializeOwned + Send + Sync + 'static> Table<T> {
    pub(super) fn new(kind: EntryKind) -> Self {
        Self { kind, values: OrdMap::new(), unlogged: BTreeSet::new() }
    }

    pub fn get(&self, group: &Arc<str>, key: QueueKey) -> Option<&T> {
        (!self.values.is_empty()).then(|| self.values.get(&(key, group.clone())))?
    }

    pub(super) fn groups_in(&self, key: QueueKey) -> impl Iterator<Item = &Arc<str>> {
        let from = self.values.range((key, Arc::from(""))..).map(|found| found.0);
        from.take_while(move |cell| cell.0 == key).map(|cell| &cell.1)
    }

    fn put(&mut self, cell: Cell, value: Option<T>) {
        match value {
            Some(value) => self.values.insert(cell, value),
            None => self.values.remove(&cell),
        };
    }

    /// Returns whether that is a change, which must be logged.
    pub(super) fn set(&mut self, group: &Arc<str>, key: QueueKey, value: Option<T>) -> bool {
        let is_change = self.get(group, key) != value.as_ref();
        if is_change {
            self.put((key, group.clone()), value);
            self.unlogged.insert((key, group.clone()));
        }
        is_change
    }

    pub(super) fn remove(&mut self, is_removed: impl Fn(&Cell) -> bool) {
        let removed: Vec<_> = self.values.keys().filter(|cell| is_removed(cell)).cloned().collect();
        removed.into_iter().for_each(|cell| self.put(cell, None));
        self.unlogged.retain(|cell| !is_removed(cell));
    }

    pub(super) fn replay(&mut self, topic: TopicId, payload: &[u8]) -> Option<()> {
        let (group, queue, value): (&str, QueueId, _) = postcard::from_bytes(payload).ok()?;
        self.put((QueueKey { topic, queue }, group.into()), value);
        Some(())
    }

    pub(super) fn take_unlogged(&mut self) -> Vec<(Envelope, Vec<u8>)> {
        let entry = |cell: Cell| {
            (Envelope::new(self.kind, cell.0.topic), encode(&cell, self.values.get(&cell)))
        };
        std::mem::take(&mut self.unlogged).into_iter().map(entry).collect()
    }

    pub(super) fn snapshot(&self) -> Snapshot {
        let (kind, all) = (self.kind, self.values.clone());
        Box::new(move |out| {
            all.iter().try_for_each(|(cell, value)| {
                out.put(Envelope::new(kind, cell.0.topic), &encode(cell, Some(value)))
            })
        })
    }
}
