//! What the committed log says, as one shard holds it.
//!
//! The state reads no clock and no setting, sends nothing, and cannot tell recovery from live
//! traffic. So any two brokers that apply the same log have the same state. Services can only read
//! it: they change it by appending an entry.

mod event;
mod kinds;
mod replicated;

pub use event::Event;
pub(in crate::broker) use kinds::{
    KindInfo, Malformed, all_kinds, decode_payload, encode_payload, kind_info,
};
pub(in crate::broker) use replicated::{Applied, Committed, Events, Replicated, Scope};

use crate::broker::audit::{AUDIT, KEEPING_SHARD};
use crate::broker::catalog::Catalog;
use crate::broker::features::FeatureStates;
use crate::model::{LogPosition, RunningMillis, ShardId, TopicId};
use crate::store::{Entry, EntryKind, Snapshot, StoreError, StoreResult};

/// Which shard this is, and how topics and groups are divided among the shards.
#[derive(Clone, Copy, Debug)]
pub struct ShardLayout {
    pub id: ShardId,
    pub shards: usize,
    /// How many of the shards own topics, counted from the first.
    pub owners: usize,
}

impl ShardLayout {
    pub fn all(self) -> impl Iterator<Item = ShardId> {
        (0..self.shards).map(ShardId)
    }

    pub fn owner_of(self, topic: TopicId) -> ShardId {
        topic.owner(self.owners)
    }

    pub fn owns(self, topic: TopicId) -> bool {
        self.owner_of(topic) == self.id
    }

    /// The shard that keeps a group's members.
    pub fn shard_of_group(self, group: &str) -> ShardId {
        ShardId(crc32fast::hash(group.as_bytes()) as usize % self.shards)
    }
}

/// Every shard has the whole catalog, and each feature's state for the topics that it owns.
pub struct State {
    layout: ShardLayout,
    pub(super) catalog: Catalog,
    pub(super) features: FeatureStates,
}

fn unknown(entry: &Entry<'_>) -> StoreError {
    let EntryKind { number: kind, version } = entry.kind();
    StoreError::UnknownEntry { kind, version }
}

impl State {
    pub fn new(layout: ShardLayout) -> Self {
        Self { layout, catalog: Catalog::default(), features: FeatureStates::default() }
    }

    pub fn layout(&self) -> ShardLayout {
        self.layout
    }

    /// Whether the topic exists, and is this shard's.
    pub(super) fn has_topic(&self, topic: TopicId) -> bool {
        self.layout.owns(topic) && self.catalog.topic_by_id(topic).is_some()
    }

    /// Returns whether the entry belongs to one of this shard's topics. An error is fatal.
    #[inline]
    pub fn apply(
        &mut self,
        position: LogPosition,
        running: RunningMillis,
        entry: &Entry<'_>,
        events: &mut Vec<Event>,
    ) -> StoreResult<bool> {
        let unreadable = |Malformed| unknown(entry);
        if entry.topic() == TopicId::EVERY_SHARD {
            let applied = self.apply_to_catalog(Some(position), entry, events);
            return applied.map(|()| false).map_err(unreadable);
        }
        let Self { layout, catalog, features } = self;
        let own = layout.owns(entry.topic()).then(|| catalog.topic_by_id(entry.topic()));
        let Some(topic) = own.flatten() else { return Ok(false) };
        let is_known = entry.kind() == EntryKind::MESSAGE || kind_info(entry.kind()).is_some();
        is_known.then_some(()).ok_or(Malformed).map_err(unreadable)?;
        let committed = Committed { position, running, entry: *entry, topic, catalog };
        features.apply(&committed, events).map(|()| true).map_err(unreadable)
    }

    fn apply_to_catalog(
        &mut self,
        position: Option<LogPosition>,
        entry: &Entry<'_>,
        events: &mut Events,
    ) -> Applied {
        if [EntryKind::LOST, EntryKind::PADDING, EntryKind::MEMBERS].contains(&entry.kind()) {
            return Ok(());
        }
        if entry.kind() == AUDIT {
            return match self.layout.id {
                KEEPING_SHARD => self.catalog.audit_trail.apply(entry.payload()),
                _ => Ok(()),
            };
        }
        let Some(event) = self.catalog.apply(position, entry)? else { return Ok(()) };
        match &event {
            Event::TopicDeleted(topic) => self.features.remove(Scope::Topic(*topic), events),
            Event::GroupDeleted { name, with_progress: true } => {
                self.features.remove(Scope::Progress(name), events)
            }
            _ => {}
        }
        events.push(event);
        Ok(())
    }

    /// Takes the entries of a checkpoint, which come in no order between shards.
    pub fn restore(&mut self, entries: &[u8], running: RunningMillis) -> StoreResult<()> {
        let mut events = Vec::new();
        // The catalog goes first, since an entry of an unknown topic is skipped.
        let all = || Entry::all(entries, LogPosition(0));
        for (_, entry) in all().filter(|found| found.1.topic() == TopicId::EVERY_SHARD) {
            self.apply_to_catalog(None, &entry, &mut events)
                .map_err(|Malformed| unknown(&entry))?;
            events.clear();
        }
        for (position, entry) in all().filter(|found| found.1.topic() != TopicId::EVERY_SHARD) {
            self.apply(position, running, &entry, &mut events)?;
            events.clear();
        }
        Ok(())
    }

    /// This shard's part of a checkpoint. `time` is the running time of the log's last frame.
    pub fn snapshots(&self, time: RunningMillis) -> Vec<Snapshot> {
        let mut snapshots = self.features.snapshots(&self.catalog, time);
        // One shard's copy of the catalog stands for all.
        snapshots.extend((self.layout.id == ShardId(0)).then(|| self.catalog.snapshot()));
        snapshots
            .extend((self.layout.id == KEEPING_SHARD).then(|| self.catalog.audit_trail.snapshot()));
        snapshots
    }
}
