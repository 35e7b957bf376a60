//! Finding messages by tag.

use super::StoredRecord;
use crate::broker::{Broker, BrokerError, BrokerResult};
use crate::model::LogPosition;
use crate::store::{KeyQuery, ShardStore, TagScan};
use crate::wire::properties::TAGS;
use crate::wire::record::Record;
use bytes::Bytes;

/// Reading this many bytes of messages counts as much work as reading one slot.
const SLOT_BYTES: usize = 24;

impl Broker {
    /// The newest records below `before` whose tag is the query's key, newest first. It stops once
    /// it has read `max_slots` slots of the queues, and fails if it has found nothing by then.
    pub async fn find_by_tag(
        &self,
        query: &KeyQuery,
        before: Option<LogPosition>,
        max_slots: usize,
    ) -> BrokerResult<Vec<Bytes>> {
        let (mut scan, mut found, mut bytes) = (TagScan::new(query, before), Vec::new(), 0);
        let has_tag = |record: &Bytes| {
            Record::decode(record).is_some_and(|it| it.property(TAGS) == Some(&query.key))
        };
        while found.len() < query.max_messages && bytes < query.max_bytes && !scan.is_done() {
            if scan.work >= max_slots && found.is_empty() {
                return Err(BrokerError::BadParameter(format!(
                    "the search has reached its limit without finding this tag; \
                     to go on, ask with an endTimestamp before {}",
                    scan.reached().min(self.now().wall)
                )));
            } else if scan.work >= max_slots {
                break;
            } else if scan.candidates.is_empty() {
                let step = move |store: &ShardStore| store.scan_tags(scan);
                scan = self.read(query.topic, step).await?;
            } else {
                let mut positions = scan.candidates.clone();
                positions.truncate(query.max_messages - found.len());
                let room = query.max_bytes - bytes;
                let read = move |store: &ShardStore| store.entries_at(positions, room);
                let entries = self.read(query.topic, read).await?;
                scan.candidates.drain(..entries.len());
                for stored in entries.iter().flatten().filter_map(StoredRecord::of) {
                    scan.work += stored.record.len() / SLOT_BYTES;
                    if has_tag(&stored.record) && !self.is_deleted(&stored).await? {
                        bytes += stored.record.len();
                        found.push(stored.record);
                    }
                }
            }
            self.next_turn().await;
        }
        Ok(found)
    }
}
