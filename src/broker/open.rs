//! Builds every role from a data folder.

use super::{BrokerSettings, Shard};
use crate::disk::Disk;
use crate::model::{LogPosition, Now, QueueOffset, ShardId, TopicId};
use crate::store::{
    self, Chunk, Committer, Entry, Keeper, Layout, QueueKey, Recovered, Replay, Sealed,
    StoreResult, StoreSettings, ViewUpdate,
};
use std::sync::Arc;

pub struct Opened {
    pub shards: Vec<Shard>,
    pub committer: Committer,
    pub keeper: Keeper,
}

struct Shards(Vec<Shard>);

impl Replay for Shards {
    fn restore(&mut self, entries: &[u8]) -> StoreResult<()> {
        // The catalog goes first, since an entry of an unknown topic is skipped.
        for is_catalog in [true, false] {
            for (position, entry) in Entry::all(entries, LogPosition(0)) {
                if (entry.topic() == TopicId::EVERY_SHARD) == is_catalog {
                    self.0.iter_mut().try_for_each(|shard| shard.apply(position, &entry))?;
                }
            }
        }
        Ok(())
    }

    fn start_at(&mut self, base: LogPosition, ends: &[(QueueKey, QueueOffset)]) {
        for Shard { store, catalog, id, shard_count, .. } in &mut self.0 {
            let is_ours = |topic: TopicId| {
                topic.owner(*shard_count) == *id && catalog.topic_by_id(topic).is_some()
            };
            store.start_at(base, ends.iter().copied().filter(|end| is_ours(end.0.topic)));
        }
    }

    fn update_view(&mut self, update: &ViewUpdate) {
        self.0.iter_mut().for_each(|shard| shard.store.update_view(update));
    }

    fn replay(&mut self, chunk: &Chunk) -> StoreResult<()> {
        self.0.iter_mut().try_for_each(|shard| {
            shard.store.advance(chunk.position.plus(chunk.entries.len()), 0);
            shard.apply_chunk(chunk)
        })
    }

    fn seal(&mut self, sealed: Sealed) {
        self.0.iter_mut().for_each(|shard| drop(shard.store.seal(sealed, Vec::new())));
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
    let mut shards = Shards((0..store_settings.shards).map(new_shard).collect());
    let Recovered { mut committer, keeper } = store::recover(
        disk,
        layout,
        store_settings,
        &mut shards,
        salt_seed,
        may_go_on_filling,
        now,
    )?;
    let Shards(mut shards) = shards;
    for topic in shards[0].catalog.topics() {
        let ends = shards[topic.id.owner(shards.len()).0].store.queue_ends(topic.id);
        committer.restore_topic(topic.id, topic.config.shape(), ends);
    }
    for shard in &mut shards {
        shard.is_replaying = false;
        shard.plan_pop_sweep();
    }
    Ok(Opened { shards, committer, keeper })
}
