//! The sends that each topic's window covers, learnt from their records.
//!
//! Keys expire by the running times of later frames, so the state needs no clock, and a wrong wall
//! clock neither ends a window nor prolongs it.

use super::table::{KeyTable, Seen};
use crate::broker::catalog::Catalog;
use crate::broker::produce::timers::RECALL;
use crate::broker::produce::transactions::ROLLBACK;
use crate::broker::state::{
    Applied, Committed, Events, KindInfo, Malformed, Replicated, Scope, decode_payload,
    encode_payload,
};
use crate::model::{RunningMillis, TopicId};
use crate::store::{EntryKind, Envelope, Snapshot};
use std::collections::BTreeMap;
use std::time::Duration;

const SEEN_KEYS: EntryKind = EntryKind { number: 11, version: 2 };
/// Its digests are of the unique key alone.
const SEEN_KEYS_V1: EntryKind = EntryKind { number: 11, version: 1 };

const SWEEP_INTERVAL_MILLIS: RunningMillis = 1_000;
const KEYS_PER_ENTRY: usize = 1024;

#[derive(Default)]
pub(in crate::broker) struct DedupState {
    pub(super) keys: KeyTable,
    sweep_due: RunningMillis,
}

fn window_of(catalog: &Catalog, topic: TopicId) -> Option<Duration> {
    catalog.topic_by_id(topic)?.config.dedup_window()
}

/// The keys' running times follow them. Format 1 has none, and its running time is its store time.
fn decode_keys(payload: &[u8]) -> Result<Vec<Seen>, Malformed> {
    let (keys, rest): (Vec<Seen>, _) = postcard::take_from_bytes(payload).map_err(|_| Malformed)?;
    let times: Vec<RunningMillis> = match rest {
        [] => keys.iter().map(|seen| seen.store_time).collect(),
        times => decode_payload(times)?,
    };
    (times.len() == keys.len()).then_some(()).ok_or(Malformed)?;
    Ok(keys.into_iter().zip(times).map(|(seen, running)| Seen { running, ..seen }).collect())
}

impl DedupState {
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
            let is_done = self.keys.sweep(|topic| window_of(catalog, topic), time);
            self.sweep_due = time.saturating_add(if is_done { SWEEP_INTERVAL_MILLIS } else { 1 });
        }
    }
}

impl Replicated for DedupState {
    const KINDS: &'static [KindInfo] =
        &[KindInfo::plain(SEEN_KEYS, "seen_keys"), KindInfo::plain(SEEN_KEYS_V1, "seen_keys")];

    #[inline]
    fn apply(&mut self, committed: &Committed<'_>, _: &mut Events) -> Applied {
        let Committed { running, entry, topic, catalog, .. } = committed;
        if [SEEN_KEYS, SEEN_KEYS_V1].contains(&entry.kind()) {
            decode_keys(entry.payload())?
                .into_iter()
                .for_each(|seen| self.keys.push(topic.id, seen));
            return Ok(());
        }
        if !self.keys.is_empty() && entry.holds_record() {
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
                let voided: BTreeMap<_, _> = voids.map(|it| (it.key, it.position)).collect();
                let counts = |seen: &&Seen| {
                    seen.is_within(*window, time) && voided.get(&seen.key) < Some(&seen.position)
                };
                let mut rest = all.iter().filter(counts).peekable();
                while rest.peek().is_some() {
                    let part: Vec<_> = rest.by_ref().take(KEYS_PER_ENTRY).collect();
                    let times: Vec<_> = part.iter().map(|seen| seen.running).collect();
                    out.put(Envelope::new(SEEN_KEYS, *topic), &encode_payload(&(part, times)))?;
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
