//! Builds every role from a data folder.

use super::Shard;
use super::replica::Replica;
use crate::broker::{BrokerSettings, ShardLayout};
use crate::disk::Disk;
use crate::model::{LogPosition, Now, QueueOffset, ShardId};
use crate::store::{
    self, Chunk, Committer, Entry, EntryKind, Layout, QueueKey, Recovered, Replay, Sealed,
    SegmentManager, StoreResult, StoreSettings, ViewUpdate,
};
use std::sync::Arc;

pub struct Opened {
    pub shards: Vec<Shard>,
    pub committer: Committer,
    pub manager: SegmentManager,
}

struct Recovery {
    replicas: Vec<Replica>,
    /// `ringmq store repair` has removed entries from what is being replayed.
    has_loss: bool,
}

impl Replay for Recovery {
    fn restore(&mut self, entries: &[u8]) -> StoreResult<()> {
        let is_lost = |(_, entry): (_, Entry<'_>)| entry.kind() == EntryKind::LOST;
        self.has_loss |= Entry::all(entries, LogPosition(0)).any(is_lost);
        self.replicas.iter_mut().try_for_each(|replica| replica.state.restore(entries))
    }

    fn start_at(&mut self, base: LogPosition, ends: &[(QueueKey, QueueOffset)]) {
        let last_indexed = ends.iter().map(|end| end.0.topic).max().filter(|_| self.has_loss);
        for Replica { state, store, .. } in &mut self.replicas {
            last_indexed.into_iter().for_each(|topic| state.catalog.reserve_topic_id(topic));
            store.start_at(base, ends.iter().copied().filter(|end| state.has_topic(end.0.topic)));
        }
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
                replica.apply(position, &entry, &mut events)?;
                events.clear();
            }
        }
        Ok(())
    }

    fn seal(&mut self, sealed: Sealed) {
        self.replicas.iter_mut().for_each(|replica| drop(replica.store.seal(sealed, Vec::new())));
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

/// Both seeds must be random. The first salts the segments and stays secret; clients see the
/// second, in the unique keys that the broker makes.
pub fn open(
    disk: &Arc<dyn Disk>,
    layout: &Layout,
    store_settings: StoreSettings,
    settings: BrokerSettings,
    [salt_seed, key_seed]: [u64; 2],
    may_go_on_filling: &dyn Fn() -> bool,
    now: Now,
) -> StoreResult<Opened> {
    let (shards, owners) = (store_settings.shards, store_settings.owners());
    let layouts = (0..shards).map(|id| ShardLayout { id: ShardId(id), shards, owners });
    let replicas = layouts.map(|layout| Replica::new(layout, store_settings.tail_bytes)).collect();
    let mut recovery = Recovery { replicas, has_loss: false };
    let Recovered { mut committer, manager } = store::recover(
        disk,
        layout,
        store_settings,
        &mut recovery,
        salt_seed,
        may_go_on_filling,
        now,
    )?;
    let replicas = recovery.replicas;
    for topic in replicas[0].state.catalog.topics() {
        let ends = replicas[topic.id.owner(owners).0].store.queue_ends(topic.id);
        committer.restore_topic(topic.id, topic.config.shape(), ends);
        committer.restore_fences(topic.as_change());
    }
    let (settings, folder_made_at) = (Arc::new(settings), disk.created_at(&layout.format()));
    let start = |replica| {
        Shard::start(Replica { folder_made_at, ..replica }, settings.clone(), key_seed, now)
    };
    Ok(Opened { shards: replicas.into_iter().map(start).collect(), committer, manager })
}
