//! The key index: from the hash of a key to the positions of the records that may have it.
//!
//! A row names its topic beside the hash. So a query in one topic reads no row of another, and an
//! id can still be found without a topic. Every hit is compared with the record itself.

pub(super) mod file;
pub(super) mod memory;

use crate::model::{TopicId, UnixMillis};
use crate::store::{Entry, EntryKind};
use crate::wire::properties::Indexed;
use std::ops::RangeInclusive;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct KeyRow {
    pub hash: u32,
    pub topic: TopicId,
    /// Where the entry starts in its file.
    pub offset: u32,
}

pub(super) fn key_hash(key: &str) -> u32 {
    crc32fast::hash(key.as_bytes())
}

#[derive(Clone, Debug)]
pub struct KeyQuery {
    /// `EVERY_SHARD` stands for any topic, and also finds timers and half messages.
    pub topic: TopicId,
    /// One of a message's keys, or its unique key.
    pub key: String,
    pub stored: RangeInclusive<UnixMillis>,
    pub max_messages: usize,
    pub max_bytes: usize,
}

impl KeyQuery {
    /// A record counts as stored no later than `latest`.
    pub(super) fn matches(&self, entry: &Entry<'_>, latest: UnixMillis) -> bool {
        // A record that waited is stored again when its wait ends, and would be found twice.
        let is_ours = entry.kind() == EntryKind::MESSAGE && entry.topic() == self.topic;
        (is_ours || self.topic == TopicId::EVERY_SHARD)
            && entry.record().is_some_and(|record| {
                self.stored.contains(&record.stamp.store_time.min(latest))
                    && Indexed::of(record.properties).all_keys().any(|key| key == self.key)
            })
    }
}
