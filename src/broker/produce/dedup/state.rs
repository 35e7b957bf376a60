//! The sends that each topic's window covers, learnt from their records.
//!
//! Keys expire by the running times of later frames, so the state needs no clock, and a wrong wall
//! clock neither ends a window nor prolongs it.

use super::digest::Digest;
use super::seen::{Seen, pack, unpack};
use super::table::KeyTable;
use crate::broker::catalog::Catalog;
use crate::broker::produce::timers::RECALL;
use crate::broker::produce::transactions::ROLLBACK;
use crate::broker::state::{
    Applied, Committed, Events, KindInfo, Malformed, Replicated, Scope, decode_payload,
};
use crate::model::{
    KeyDigest, LogPosition, QueueId, QueueOffset, RunningMillis, TopicId, UnixMillis,
};
use crate::store::{Entry, EntryKind, Envelope, Snapshot};
use crate::wire::record::Stamp;
use std::collections::BTreeMap;
use std::time::Duration;

/// In the log it is empty, and only says that time has passed.
pub(super) const SEEN_KEYS: EntryKind = EntryKind { number: 11, version: 3 };
/// No release has written it. Its digests match no send, so it is passed over.
const SEEN_KEYS_V2: EntryKind = EntryKind { number: 11, version: 2 };
/// Its digests are of the unique key alone.
const SEEN_KEYS_V1: EntryKind = EntryKind { number: 11, version: 1 };

const SWEEP_INTERVAL_MILLIS: RunningMillis = 1_000;
const KEYS_PER_ENTRY: usize = 1024;

#[derive(Default)]
pub(in crate::broker) struct DedupState {
    pub(super) keys: KeyTable,
    pub(super) sweep_due: RunningMillis,
    pub(super) is_sweep_done: bool,
}

fn window_of(catalog: &Catalog, topic: TopicId) -> Option<Duration> {
    catalog.topic_by_id(topic)?.config.dedup_window()
}

/// A key, with its queue, offset, position, store time and due time.
type KeyV1 = (KeyDigest, QueueId, QueueOffset, LogPosition, UnixMillis, Option<UnixMillis>);

fn decode_keys(entry: &Entry<'_>) -> Result<Vec<Seen>, Malformed> {
    if entry.kind() == SEEN_KEYS {
        let mut packed = unpack(entry.payload());
        let keys = packed.by_ref().collect();
        return packed.rest.is_empty().then_some(keys).ok_or(Malformed);
    }
    if entry.kind() == SEEN_KEYS_V2 {
        return Ok(Vec::new());
    }
    // In format 1, running time is store time.
    let seen = |(key, queue, queue_offset, position, store_time, due): KeyV1| {
        let stamp = Stamp { queue_offset, position, store_time };
        Seen { key: Digest::of_key(key), queue, stamp, due, running: store_time }
    };
    Ok(decode_payload::<Vec<KeyV1>>(entry.payload())?.into_iter().map(seen).collect())
}

impl DedupState {
    pub fn count_in(&self, topic: TopicId) -> usize {
        self.keys.count_in(topic)
    }

    fn remember(&mut self, committed: &Committed<'_>, window: Duration) {
        let &Committed { position, running, ref entry, .. } = committed;
        match entry.settles() {
            // The first answer would now name a message that is never delivered.
            Some(sent) if [ROLLBACK, RECALL].contains(&entry.kind()) => {
                self.keys.void(entry.topic(), sent, position)
            }
            // It is the broker's own copy of a message.
            Some(_) => {}
            None => {
                let Some(seen) = Seen::of(entry, running) else { return };
                let earlier = self.keys.find(entry.topic(), seen.key);
                if !earlier.is_some_and(|earlier| earlier.is_within(window, running)) {
                    self.keys.push(entry.topic(), seen);
                }
            }
        }
    }

    fn sweep(&mut self, catalog: &Catalog, time: RunningMillis) {
        if time >= self.sweep_due {
            self.is_sweep_done = self.keys.sweep(|topic| window_of(catalog, topic), time);
            let pause = if self.is_sweep_done { SWEEP_INTERVAL_MILLIS } else { 0 };
            self.sweep_due = time.saturating_add(pause);
        }
    }
}

impl Replicated for DedupState {
    const KINDS: &'static [KindInfo] = &[
        KindInfo::plain(SEEN_KEYS, "seen_keys"),
        KindInfo::plain(SEEN_KEYS_V2, "seen_keys"),
        KindInfo::plain(SEEN_KEYS_V1, "seen_keys"),
    ];

    #[inline]
    fn apply(&mut self, committed: &Committed<'_>, _: &mut Events) -> Applied {
        let Committed { running, entry, topic, catalog, .. } = committed;
        if entry.kind().number == SEEN_KEYS.number {
            decode_keys(entry)?.into_iter().for_each(|seen| self.keys.push(topic.id, seen));
            if entry.payload().is_empty() {
                self.sweep(catalog, *running);
            }
            return Ok(());
        }
        if self.keys.topic_count() > 0 && entry.holds_record() {
            self.sweep(catalog, *running);
        }
        if let Some(window) = topic.config.dedup_window() {
            self.remember(committed, window);
        }
        Ok(())
    }

    /// Holds just the keys that still count. One that has expired, and is not swept yet, counts
    /// again if its window is widened, unless a restart has dropped it first. Either is right.
    fn snapshot(&self, catalog: &Catalog, time: RunningMillis) -> Snapshot {
        let with_window = |(topic, seen)| Some((topic, window_of(catalog, topic)?, seen));
        let topics: Vec<_> = self.keys.share().into_iter().filter_map(with_window).collect();
        Box::new(move |out| {
            for (topic, window, all) in &topics {
                let voids = all.iter().filter(|seen| seen.is_void());
                let voided: BTreeMap<_, _> = voids.map(|it| (it.key, it.stamp.position)).collect();
                let counts = |seen: &Seen| {
                    seen.is_within(*window, time)
                        && voided.get(&seen.key) < Some(&seen.stamp.position)
                };
                let mut rest = all.iter().filter(counts).peekable();
                while rest.peek().is_some() {
                    out.put(
                        Envelope::new(SEEN_KEYS, *topic),
                        &pack(rest.by_ref().take(KEYS_PER_ENTRY)),
                    )?;
                }
            }
            Ok(())
        })
    }

    fn remove(&mut self, scope: Scope<'_>, _: &mut Events) {
        if let Scope::Topic(topic) = scope {
            self.keys.remove_topic(topic);
        }
    }
}
