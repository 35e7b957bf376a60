//! ConsumeQueues are the indexes from a queue offset to the message's position in the log. Each
//! message has one slot.
//!
//! A shard holds the recent part of each queue in memory. The rest is in one index for each
//! sealed file of the log.

pub(super) mod bounds;
pub(super) mod file;
pub(super) mod filter;
pub(super) mod memory;

use crate::model::{LogPosition, QueueId, QueueOffset, TagFilter, TopicId, UnixMillis};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// One read looks at no more slots than this, so a filter that matches nothing stalls no one.
pub(super) const SCAN_SLOTS: usize = 8192;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct QueueKey {
    pub topic: TopicId,
    pub queue: QueueId,
}

/// The end offsets of some queues.
pub type QueueEnds = Vec<(QueueKey, QueueOffset)>;

/// The payload of a `LOST` entry. A later message shows by its offset that earlier ones are gone;
/// this is for the queues that lost their newest, so that no offset is given twice.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct LostEnds {
    pub time: UnixMillis,
    pub ends: QueueEnds,
}

impl LostEnds {
    /// Reads the ends from a `LOST` entry. One that is too small to hold them has none.
    pub fn of(entry: &super::Entry<'_>) -> Self {
        postcard::from_bytes(entry.payload()).unwrap_or_default()
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Slot {
    pub position: LogPosition,
    /// The size of the whole entry. It is zero if the message is lost, and reads then skip its
    /// offset.
    pub size: u32,
    pub tag_hash: i32,
    pub store_time: UnixMillis,
}

impl Slot {
    /// The slot of an entry that holds a record.
    #[inline]
    pub(super) fn of(
        position: LogPosition,
        entry: &super::Entry<'_>,
        store_time: UnixMillis,
    ) -> Self {
        Self { position, size: entry.size() as u32, tag_hash: entry.tag_hash(), store_time }
    }
}

/// Where an entry lies in its file. An index has one for each timer and half message, and in a
/// compacted file for each message too.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub position: LogPosition,
    pub offset: u32,
    pub size: u32,
    /// It holds a record that is in no queue.
    pub is_waiting: bool,
}

#[derive(Clone, Debug)]
pub struct QueueRead {
    pub key: QueueKey,
    pub from: QueueOffset,
    pub max_messages: usize,
    /// The first message is returned whatever its size.
    pub max_bytes: usize,
    /// Only the hashes of the filter's tags are compared here.
    pub filter: Option<Arc<TagFilter>>,
}

#[derive(Clone, Debug, Default)]
pub struct Found {
    /// Wire records, in queue order.
    pub records: Vec<Bytes>,
    /// One past the last offset that was looked at.
    pub next: QueueOffset,
}

impl QueueRead {
    /// Picks from the slots from `from` on. Also returns the offset to go on from.
    pub(super) fn select(
        &self,
        slots: impl Iterator<Item = (QueueOffset, Slot)>,
    ) -> (Vec<Slot>, QueueOffset) {
        let mut chosen = Vec::with_capacity(self.max_messages.min(slots.size_hint().0));
        let (mut bytes, mut next) = (0, self.from);
        for (offset, slot) in slots.take(SCAN_SLOTS) {
            let is_wanted = self.filter.as_ref().is_none_or(|it| it.may_take(slot.tag_hash));
            if is_wanted && slot.size > 0 {
                bytes += slot.size as usize;
                let is_full = chosen.len() >= self.max_messages || bytes > self.max_bytes;
                if is_full && !chosen.is_empty() {
                    break;
                }
                chosen.push(slot);
            }
            next = offset.plus(1);
        }
        (chosen, next)
    }
}

/// Splits a queue by store time.
#[derive(Clone, Copy, Debug)]
pub enum TimeBound {
    AtOrAfter(UnixMillis),
    After(UnixMillis),
}

impl TimeBound {
    pub(super) fn is_after(self, store_time: UnixMillis) -> bool {
        match self {
            Self::AtOrAfter(time) => store_time < time,
            Self::After(time) => store_time <= time,
        }
    }
}
