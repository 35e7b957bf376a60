//! Replays a log from which `ringmq store repair` has removed entries.

use super::Shard;
use super::catalog::{CatalogEntry, Topic, TopicConfig};
use crate::model::{LogPosition, TopicId};
use crate::store::Entry;
use std::sync::Arc;

impl Shard {
    /// Comes before the entry is applied, for each one from the first `LOST` entry on.
    pub(super) fn make_up_for_loss(&mut self, position: LogPosition, entry: &Entry<'_>) {
        let Self { store, catalog, id, owner_count, .. } = self;
        store.skip_lost(position, entry, |topic| {
            topic.owner(*owner_count) == *id && catalog.topic_by_id(topic).is_some()
        });
        // No record is logged behind its topic's deletion. So if its queue is unknown, the entry
        // that made the queue is lost, and without this the record would be too.
        let Some(record) = entry.record() else { return };
        let (id, queues) = (entry.topic(), record.queue.0 + 1);
        let config = match self.catalog.topic_by_id(id).map(|known| &known.config) {
            Some(known) if known.queues() >= queues => return,
            Some(known) => {
                TopicConfig { read_queues: queues, write_queues: queues, ..known.clone() }
            }
            None => {
                if self.owner_of(id) == self.id {
                    let topic = record.topic;
                    tracing::warn!(?topic, "a topic's definition is lost; making a default one");
                }
                TopicConfig::with_queues(queues)
            }
        };
        let mapping = self.catalog.topic_by_id(id).and_then(|known| known.mapping.clone());
        // Without a creation time, the gRPC clients of every namespace would come to share it.
        let first_stored = Some(record.stamp.store_time);
        let created_at = self.catalog.topic_by_id(id).map_or(first_stored, |it| it.created_at);
        let topic = Topic { id, name: record.topic.into(), config, mapping, created_at };
        self.apply_catalog(&CatalogEntry::Topic(Arc::new(topic)).encode());
    }

    /// Keeps an id that the indexes know from being given again, if its topic's entries are lost.
    pub(super) fn reserve_topic_id(&mut self, id: TopicId) {
        self.apply_catalog(&CatalogEntry::LastTopicId(id).encode());
    }
}
