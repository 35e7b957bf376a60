//! Lists a topic's messages in the order of their store times, across its queues.

use crate::broker::catalog::Topic;
use crate::broker::{Broker, BrokerError, BrokerResult};
use crate::model::{QueueId, QueueOffset, TopicId, UnixMillis};
use crate::store::{QueueKey, QueueRead, TimeBound};
use crate::wire::record::Stamp;
use bytes::Bytes;
use serde::Serialize;
use std::collections::BTreeSet;

/// Each takes a search of its index for every page.
const QUEUES_MERGED: u32 = 4096;

/// A place in that order. Many messages share a millisecond, so the time alone is not enough.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct TimeCursor {
    pub time: UnixMillis,
    pub queue: QueueId,
    pub offset: QueueOffset,
}

pub struct TimeScan {
    broker: Broker,
    topic: TopicId,
    until: UnixMillis,
    /// The next message of each queue that has one.
    heads: BTreeSet<TimeCursor>,
}

impl TimeScan {
    /// From the cursor on, and up to the time `until`. Both are included.
    pub async fn start(
        broker: &Broker,
        topic: &Topic,
        from: TimeCursor,
        until: UnixMillis,
    ) -> BrokerResult<Self> {
        if topic.config.queues() > QUEUES_MERGED {
            return Err(BrokerError::BadParameter(format!(
                "a topic of over {QUEUES_MERGED} queues cannot be listed by time; open one queue"
            )));
        }
        let mut scan =
            Self { broker: broker.clone(), topic: topic.id, until, heads: BTreeSet::new() };
        for queue in (0..topic.config.queues()).map(QueueId) {
            let key = QueueKey { topic: topic.id, queue };
            let bound = match queue < from.queue {
                true => TimeBound::After(from.time),
                false => TimeBound::AtOrAfter(from.time),
            };
            let first = broker.offset_at(key, bound).await?;
            let first = if queue == from.queue { first.max(from.offset) } else { first };
            scan.add_head(key, first).await?;
            broker.next_turn().await;
        }
        Ok(scan)
    }

    async fn add_head(&mut self, key: QueueKey, offset: QueueOffset) -> BrokerResult<()> {
        let time = self.broker.store_time(key, offset).await?.filter(|&time| time <= self.until);
        self.heads.extend(time.map(|time| TimeCursor { time, queue: key.queue, offset }));
        Ok(())
    }

    /// Where it goes on, unless it has ended.
    pub fn cursor(&self) -> Option<TimeCursor> {
        self.heads.first().copied()
    }

    pub async fn next(&mut self) -> BrokerResult<Option<Bytes>> {
        while let Some(TimeCursor { queue, offset: from, .. }) = self.heads.pop_first() {
            let key = QueueKey { topic: self.topic, queue };
            let read = QueueRead { key, from, max_messages: 1, max_bytes: 0, filter: None };
            let found = self.broker.read(key.topic, move |store| store.read(read)).await?;
            // In a compacted topic, the read passes over offsets that have no message.
            self.add_head(key, found.next.max(from.plus(1))).await?;
            let mut records = found.records.into_iter();
            if let Some(record) = records.find(|it| Stamp::of(it).store_time <= self.until) {
                return Ok(Some(record));
            }
            self.broker.next_turn().await;
        }
        Ok(None)
    }
}
