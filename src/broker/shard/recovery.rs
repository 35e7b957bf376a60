//! Builds every role from a data folder.

use super::Shard;
use super::replica::Replica;
use crate::broker::State;
use crate::broker::{BrokerSettings, ShardLayout};
use crate::disk::Disk;
use crate::model::{LogPosition, Now, ShardId};
use crate::store::{
    self, Checkpoint, Chunk, Cleaner, Committer, Entry, EntryKind, Layout, MemberStart, Recovered,
    Replay, Sealed, SegmentManager, StoreError, StoreResult, StoreSettings, ViewUpdate,
    decode_bounds,
};
use crate::wire::record::Record;
use std::sync::Arc;

pub struct Opened {
    pub shards: Vec<Shard>,
    pub committer: Committer,
    pub manager: SegmentManager,
    pub cleaner: Cleaner,
}

struct Recovery {
    replicas: Vec<Replica>,
    /// `ringmq store repair` has removed entries from what is being replayed.
    has_loss: bool,
}

impl Replay for Recovery {
    fn restore(&mut self, checkpoint: &Checkpoint) -> StoreResult<()> {
        let entries = || Entry::all(&checkpoint.entries, LogPosition(0)).map(|found| found.1);
        for Replica { state, store, .. } in &mut self.replicas {
            state.restore(&checkpoint.entries, checkpoint.link.running)?;
            store.start_at(checkpoint.position);
        }
        for entry in entries().filter(|entry| entry.kind() == EntryKind::LOST) {
            self.has_loss = true;
            self.replicas
                .iter_mut()
                .for_each(|replica| restore_lost_topic(&mut replica.state, &entry));
        }
        for entry in entries() {
            let EntryKind { number: kind, version } = entry.kind();
            let bounds = decode_bounds(&entry).ok_or(StoreError::UnknownEntry { kind, version })?;
            let owner = self.replicas[0].layout.owner_of(entry.topic());
            let Replica { state, store, .. } = &mut self.replicas[owner.0];
            if state.has_topic(entry.topic()) {
                bounds.into_iter().for_each(|(key, range)| store.restore_queue(key, range));
            }
        }
        Ok(())
    }

    fn update_view(&mut self, update: &ViewUpdate) {
        self.replicas.iter_mut().for_each(|replica| replica.store.update_view(update));
    }

    fn replay(&mut self, chunk: &Chunk) -> StoreResult<()> {
        let (end, mut events) = (chunk.position.plus(chunk.entries.len()), Vec::new());
        self.replicas.iter_mut().for_each(|replica| replica.store.advance(end, 0));
        for (position, entry) in Entry::all(&chunk.entries, chunk.position) {
            self.has_loss |= entry.kind() == EntryKind::LOST;
            for replica in &mut self.replicas {
                if self.has_loss {
                    make_up_for_loss(replica, position, &entry);
                }
                replica.apply(position, chunk.running, &entry, &mut events)?;
                events.clear();
            }
        }
        Ok(())
    }

    fn seal(&mut self, sealed: Sealed) {
        self.replicas.iter_mut().for_each(|replica| drop(replica.store.seal(sealed, Vec::new())));
    }
}

/// A checkpoint that a repair has salvaged holds one record of each topic in the log. A topic with
/// no definition would count as deleted, and its messages would go.
fn restore_lost_topic(state: &mut State, lost: &Entry<'_>) {
    let Some(record) = Record::decode(lost.payload()) else { return };
    state.catalog.reserve_topic_id(lost.topic());
    if state.catalog.find_topic(record.topic).is_none_or(|known| known.id == lost.topic()) {
        state.catalog.make_queue_for(lost.topic(), &record);
    }
}

/// Comes before an entry is applied, for each one from the first `LOST` entry on.
fn make_up_for_loss(replica: &mut Replica, position: LogPosition, entry: &Entry<'_>) {
    let Replica { state, store, layout, .. } = replica;
    store.skip_lost(position, entry, |topic| state.has_topic(topic));
    let Some(record) = entry.record() else { return };
    if layout.owns(entry.topic()) && !state.has_topic(entry.topic()) {
        tracing::warn!(topic = ?record.topic, "a topic's definition is lost; making a default one");
    }
    state.catalog.make_queue_for(entry.topic(), &record);
}

/// A shard's state for each of the store's shards, with nothing in it.
pub fn empty_replicas(settings: &StoreSettings) -> Vec<Replica> {
    let (shards, owners) = (settings.shards, settings.owners());
    let layouts = (0..shards).map(|id| ShardLayout { id: ShardId(id), shards, owners });
    layouts.map(|layout| Replica::new(layout, settings.tail_bytes)).collect()
}

/// Opens the store, and starts no services. `member` is `None` unless it belongs to a replica set.
/// `salt_seed` must be random and secret.
pub fn recover(
    disk: &Arc<dyn Disk>,
    layout: &Layout,
    settings: StoreSettings,
    member: Option<MemberStart>,
    salt_seed: u64,
    may_go_on_filling: &dyn Fn() -> bool,
    now: Now,
) -> StoreResult<(Vec<Replica>, Recovered)> {
    let mut recovery = Recovery { replicas: empty_replicas(&settings), has_loss: false };
    let state = (&mut recovery, member);
    let recovered =
        store::recover(disk, layout, settings, state, salt_seed, may_go_on_filling, now)?;
    for replica in &mut recovery.replicas {
        *replica.store.clock_mut() = recovered.clock;
        replica.is_upgraded = recovered.is_upgraded;
        // A member's folder may be much newer than the log that it has copied.
        replica.folder_made_at = disk.created_at(&layout.format()).filter(|_| member.is_none());
    }
    Ok((recovery.replicas, recovered))
}

/// Opens a lone broker. Both seeds must be random. The first salts the segments and stays secret;
/// clients see the second, in the unique keys that the broker makes.
pub fn open(
    disk: &Arc<dyn Disk>,
    layout: &Layout,
    store_settings: StoreSettings,
    settings: BrokerSettings,
    [salt_seed, key_seed]: [u64; 2],
    may_go_on_filling: &dyn Fn() -> bool,
    now: Now,
) -> StoreResult<Opened> {
    let (replicas, Recovered { mut committer, manager, cleaner, .. }) =
        recover(disk, layout, store_settings, None, salt_seed, may_go_on_filling, now)?;
    for topic in replicas[0].state.catalog.topics() {
        let ends = replicas[topic.id.owner(store_settings.owners()).0].store.queue_ends(topic.id);
        committer.restore_topic(topic.id, topic.config.shape(), ends);
        committer.restore_fences(topic.as_change());
    }
    let settings = Arc::new(settings);
    let start = |replica| Shard::start(replica, settings.clone(), key_seed, now);
    Ok(Opened { shards: replicas.into_iter().map(start).collect(), committer, manager, cleaner })
}
