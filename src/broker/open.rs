//! Builds every role from a data folder.

use super::{BrokerSettings, Shard, membership};
use crate::disk::Disk;
use crate::model::{LogPosition, Now, QueueOffset, ShardId, TopicId};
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

struct Shards {
    all: Vec<Shard>,
    /// A repair has removed entries from what is being replayed.
    has_loss: bool,
}

impl Replay for Shards {
    fn restore(&mut self, entries: &[u8]) -> StoreResult<()> {
        // The catalog goes first, since an entry of an unknown topic is skipped.
        for is_catalog in [true, false] {
            for (position, entry) in Entry::all(entries, LogPosition(0)) {
                self.has_loss |= entry.kind() == EntryKind::LOST;
                if (entry.topic() == TopicId::EVERY_SHARD) == is_catalog {
                    self.all.iter_mut().try_for_each(|shard| shard.apply(position, &entry))?;
                }
            }
        }
        Ok(())
    }

    fn start_at(&mut self, base: LogPosition, ends: &[(QueueKey, QueueOffset)]) {
        if let Some(last) = ends.iter().map(|end| end.0.topic).max().filter(|_| self.has_loss) {
            self.all.iter_mut().for_each(|shard| shard.reserve_topic_id(last));
        }
        for Shard { store, catalog, id, owner_count, .. } in &mut self.all {
            let is_ours = |topic: TopicId| {
                topic.owner(*owner_count) == *id && catalog.topic_by_id(topic).is_some()
            };
            store.start_at(base, ends.iter().copied().filter(|end| is_ours(end.0.topic)));
        }
    }

    fn update_view(&mut self, update: &ViewUpdate) {
        self.all.iter_mut().for_each(|shard| shard.store.update_view(update));
    }

    fn replay(&mut self, chunk: &Chunk) -> StoreResult<()> {
        let end = chunk.position.plus(chunk.entries.len());
        self.all.iter_mut().for_each(|shard| shard.store.advance(end, 0));
        for (position, entry) in Entry::all(&chunk.entries, chunk.position) {
            self.has_loss |= entry.kind() == EntryKind::LOST;
            for shard in &mut self.all {
                if self.has_loss {
                    shard.make_up_for_loss(position, &entry);
                }
                shard.apply(position, &entry)?;
            }
        }
        Ok(())
    }

    fn seal(&mut self, sealed: Sealed) {
        self.all.iter_mut().for_each(|shard| drop(shard.store.seal(sealed, Vec::new())));
    }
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
    let settings = Arc::new(settings);
    let new_shard = |id| Shard::new(ShardId(id), settings.clone(), &store_settings, key_seed, now);
    let all = (0..store_settings.shards).map(new_shard).collect();
    let mut shards = Shards { all, has_loss: false };
    let Recovered { mut committer, manager } = store::recover(
        disk,
        layout,
        store_settings,
        &mut shards,
        salt_seed,
        may_go_on_filling,
        now,
    )?;
    let mut shards = shards.all;
    for topic in shards[0].catalog.topics().cloned().collect::<Vec<_>>() {
        let owner = &mut shards[topic.id.owner(store_settings.owners()).0];
        let ends = owner.store.queue_ends(topic.id);
        owner.offsets.places.note_ends_at_start(topic.id, &ends);
        committer.restore_topic(topic.id, topic.config.shape(), ends);
        committer.restore_fences(topic.as_change());
    }
    let folder_made_at = disk.created_at(&layout.format());
    for shard in &mut shards {
        shard.is_replaying = false;
        shard.folder_made_at = folder_made_at;
        shard.plan_pop_sweep();
    }
    membership::expect_members(&mut shards);
    Ok(Opened { shards, committer, manager })
}
