//! Offsets as the log has them.

use super::retries::RetryOffsets;
use super::rows::OffsetRows;
use super::table::Table;
use crate::broker::state::{Applied, KindInfo, Malformed, decode_payload, encode_payload};
use crate::model::{LogicOffset, QueueId, QueueOffset, TopicId};
use crate::store::{Entry, EntryKind, Envelope, QueueKey, Snapshot};
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::sync::Arc;

pub(super) const OFFSETS: EntryKind = EntryKind { number: 3, version: 1 };
pub(super) const EARLIER_OFFSET: EntryKind = EntryKind { number: 17, version: 1 };
pub(super) const RESET: EntryKind = EntryKind { number: 18, version: 1 };
pub(super) const RETRY_OFFSETS: EntryKind = EntryKind { number: 19, version: 1 };

#[derive(Serialize, Deserialize)]
pub(super) struct OffsetsEntry<'a> {
    pub group: &'a str,
    pub offsets: Vec<(QueueId, QueueOffset)>,
}

#[derive(Clone, Default)]
pub(in crate::broker) struct CommittedOffsets {
    pub(super) rows: OffsetRows,
    /// Where a group is that has not reached this broker's link of a logic queue.
    pub(super) earlier: Table<LogicOffset>,
    /// The resets that still hold.
    pub(super) resets: Table<()>,
    pub(super) retries: Table<RetryOffsets>,
}

impl CommittedOffsets {
    pub const OFFSETS: KindInfo = KindInfo {
        kind: OFFSETS,
        name: "offsets",
        describe: |payload| Some(json!(decode_payload::<OffsetsEntry<'_>>(payload).ok()?)),
    };
    pub const EARLIER_OFFSET: KindInfo = KindInfo {
        kind: EARLIER_OFFSET,
        name: "earlier_offset",
        describe: |payload| {
            let (group, queue, offset): (&str, u32, Option<u64>) = decode_payload(payload).ok()?;
            Some(json!({ "group": group, "queue": queue, "offset": offset }))
        },
    };
    pub const RESET: KindInfo = KindInfo {
        kind: RESET,
        name: "reset",
        describe: |payload| {
            let (group, queue, holds): (&str, u32, Option<()>) = decode_payload(payload).ok()?;
            Some(json!({ "group": group, "queue": queue, "holds": holds.is_some() }))
        },
    };
    pub const RETRY_OFFSETS: KindInfo = KindInfo {
        kind: RETRY_OFFSETS,
        name: "retry_offsets",
        describe: |payload| {
            let (group, queue, offsets): (&str, u32, Option<Vec<(&str, u64)>>) =
                decode_payload(payload).ok()?;
            Some(json!({ "group": group, "queue": queue, "offsets": offsets }))
        },
    };

    pub fn apply(&mut self, entry: &Entry<'_>) -> Applied {
        match entry.kind() {
            OFFSETS => {
                let OffsetsEntry { group, offsets } = decode_payload(entry.payload())?;
                let group = Arc::from(group);
                for (queue, offset) in offsets {
                    queue.is_possible().then_some(()).ok_or(Malformed)?;
                    self.set(&group, QueueKey { topic: entry.topic(), queue }, offset);
                }
                Ok(())
            }
            EARLIER_OFFSET => self.earlier.apply(entry),
            RESET => self.resets.apply(entry),
            RETRY_OFFSETS => self.retries.apply(entry),
            _ => Ok(()),
        }
    }

    pub fn set(&mut self, group: &Arc<str>, key: QueueKey, offset: QueueOffset) {
        self.rows.set(group, key, offset);
    }

    pub fn remove(&mut self, is_removed: impl Fn(TopicId, &str) -> bool) {
        self.rows.remove(&is_removed);
        self.earlier.remove(&is_removed);
        self.resets.remove(&is_removed);
        self.retries.remove(&is_removed);
    }

    pub fn groups_of(&self, topic: TopicId) -> impl Iterator<Item = &Arc<str>> {
        self.rows.groups_of(topic)
    }

    pub fn remove_one(&mut self, topic: TopicId, group: &Arc<str>) {
        self.rows.remove_one(topic, group);
        self.earlier.remove_one(topic, group);
        self.resets.remove_one(topic, group);
        self.retries.remove_one(topic, group);
    }

    pub fn snapshot(&self) -> Snapshot {
        let all = self.clone();
        Box::new(move |out| {
            for (topic, group, offsets) in all.rows.iter() {
                out.put(
                    Envelope::new(OFFSETS, topic),
                    &encode_payload(&OffsetsEntry { group, offsets }),
                )?;
            }
            let others = all.earlier.entries(EARLIER_OFFSET).chain(all.resets.entries(RESET));
            let mut others = others.chain(all.retries.entries(RETRY_OFFSETS));
            others.try_for_each(|(envelope, payload)| out.put(envelope, &payload))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_for_a_queue_that_no_topic_can_have_does_not_decode() {
        let decodes = |queue| {
            let entry =
                OffsetsEntry { group: "g", offsets: vec![(QueueId(queue), QueueOffset(1))] };
            let mut bytes = bytes::BytesMut::new();
            Envelope::new(OFFSETS, TopicId(1)).write_payload(&mut bytes, &encode_payload(&entry));
            CommittedOffsets::default().apply(&Entry::first(&bytes).unwrap()).is_ok()
        };
        assert_eq!([131_071, 131_072, u32::MAX].map(decodes), [true, false, false]);
    }
}
