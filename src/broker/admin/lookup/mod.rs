//! Finding offsets and messages: by time, by key, by tag and by position.

mod tags;

use crate::broker::{Broker, BrokerError, BrokerResult};
use crate::model::{LogPosition, QueueId, QueueOffset, TopicId, UnixMillis};
use crate::store::{Entry, EntryKind, KeyQuery, QueueKey, QueueRead, Room, TimeBound};
use crate::wire::record::{self, Stamp};
use bytes::Bytes;
use std::ops::Range;
use std::sync::Arc;

/// An entry that holds a record.
#[derive(Clone, Debug)]
pub struct StoredRecord {
    pub topic: TopicId,
    pub kind: EntryKind,
    pub record: Bytes,
}

impl StoredRecord {
    pub(in crate::broker) fn of(entry_bytes: &Bytes) -> Option<Self> {
        let entry = Entry::first(entry_bytes).filter(Entry::holds_record)?;
        Some(Self {
            topic: entry.topic(),
            kind: entry.kind(),
            record: entry_bytes.slice_ref(entry.payload()),
        })
    }
}

#[derive(Clone, Debug)]
pub struct QueueState {
    pub range: Range<QueueOffset>,
    /// Of the group that was asked for.
    pub committed: Option<QueueOffset>,
}

impl Broker {
    pub async fn queue_range(&self, key: QueueKey) -> BrokerResult<Range<QueueOffset>> {
        self.query(self.owner_of(key.topic), move |_, cx| Ok(cx.store.range(key))).await
    }

    pub async fn queue_states(
        &self,
        topic: TopicId,
        queues: u32,
        group: Option<Arc<str>>,
    ) -> BrokerResult<Vec<QueueState>> {
        self.query(self.owner_of(topic), move |services, cx| {
            let state = |key| QueueState {
                range: cx.store.range(key),
                committed: group.as_ref().and_then(|group| services.progress.offset(group, key)),
            };
            Ok((0..queues).map(|queue| state(QueueKey { topic, queue: QueueId(queue) })).collect())
        })
        .await
    }

    /// The first offset whose store time meets the bound, or the queue's end.
    pub async fn offset_at(&self, key: QueueKey, bound: TimeBound) -> BrokerResult<QueueOffset> {
        self.read(key.topic, move |store| store.offset_at(key, bound)).await
    }

    pub async fn store_time(
        &self,
        key: QueueKey,
        offset: QueueOffset,
    ) -> BrokerResult<Option<UnixMillis>> {
        self.read(key.topic, move |store| store.store_time(key, offset)).await
    }

    pub async fn record_in_queue(
        &self,
        key: QueueKey,
        from: QueueOffset,
    ) -> BrokerResult<Option<Bytes>> {
        let read = QueueRead { key, from, max_messages: 1, max_bytes: 0, filter: None };
        let found = self.read(key.topic, move |store| store.read(read)).await?;
        Ok(found.records.into_iter().find(|record| Stamp::of(record).queue_offset == from))
    }

    /// Every shard is asked.
    pub async fn is_disk_full(&self) -> BrokerResult<bool> {
        Ok(self.query_all(|_, cx| cx.store.room() >= Room::NoSends).await?.contains(&true))
    }

    /// The newest matching records, oldest first.
    pub async fn find_by_key(&self, query: KeyQuery) -> BrokerResult<Vec<Bytes>> {
        self.find_by_key_before(query, None).await
    }

    pub async fn find_by_key_before(
        &self,
        query: KeyQuery,
        before: Option<LogPosition>,
    ) -> BrokerResult<Vec<Bytes>> {
        self.read(query.topic, move |store| store.find_by_key(query, before)).await
    }

    /// The record that starts exactly at a position that a client named.
    pub async fn record_at(&self, position: LogPosition) -> BrokerResult<StoredRecord> {
        let in_memory =
            self.query_all(move |_, cx| (cx.store.cached_entry(position), cx.store.applied()));
        let answers = in_memory.await?;
        let is_acknowledged = answers.iter().any(|answer| position < answer.1);
        let mut entry = answers.into_iter().find_map(|answer| answer.0);
        if entry.is_none() && is_acknowledged {
            entry = self.read(TopicId::EVERY_SHARD, move |store| store.entry_at(position)).await?;
        }
        let found = entry.as_ref().and_then(StoredRecord::of);
        let found = found.filter(|found| self.catalog().topic_by_id(found.topic).is_some());
        match found {
            Some(found) if !self.is_deleted(&found).await? => Ok(found),
            _ => Err(BrokerError::NotFound(format!("no message starts at position {position}"))),
        }
    }

    /// A deleted message stays in its file until that is reclaimed.
    async fn is_deleted(&self, found: &StoredRecord) -> BrokerResult<bool> {
        let key = QueueKey { topic: found.topic, queue: record::queue_of(&found.record) };
        Ok(found.kind == EntryKind::MESSAGE
            && Stamp::of(&found.record).queue_offset < self.queue_range(key).await?.start)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::broker::shard::testing::TestShard;
    use std::time::Duration;

    #[test]
    fn a_time_gives_the_first_offset_that_was_stored_at_or_after_it() {
        let shard = TestShard::new(&[]);
        shard.send(&[]).unwrap();
        shard.advance(Duration::from_secs(1));
        let second = shard.send(&[]).unwrap().stamp.store_time;
        let offset = |bound| shard.finish(shard.broker.offset_at(shard.queue(), bound)).unwrap().0;

        let bounds =
            [TimeBound::AtOrAfter(0), TimeBound::AtOrAfter(second), TimeBound::After(second)];
        assert_eq!(bounds.map(offset), [0, 1, 2]);
    }
}
