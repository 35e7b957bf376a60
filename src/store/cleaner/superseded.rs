//! Finds the messages of compacted topics that a newer one with the same key has superseded.
//!
//! A pass first reads the keys of a topic's new messages, and then marks the older messages with
//! those keys as dead. They stay readable until their file is rewritten. Only sealed files take
//! part, so the newer message is always synced.

use super::accounts::{Accounts, Source};
use super::rewrite::{live_slots, read_paced};
use super::trims::Fit;
use super::{Cleaner, Pause};
use crate::model::{KeyDigest, LogPosition, Now, QueueId, TopicId};
use crate::store::StoreResult;
use crate::wire::properties::KEYS;
use std::collections::HashMap;
use std::time::Duration;

/// A pass reads no further file once it has this many keys, which bounds its memory.
const LEAST_KEYS_PER_PASS: usize = 1 << 18;
/// With more memory, its table may take about as much as the tail cache.
const TAIL_BYTES_PER_KEY: usize = 64;
/// A pass reads all of the topic. So after one, the next waits until half as much is new, or for
/// as long as it takes to read the topic at this rate.
const BYTES_PER_SECOND: u64 = 1 << 20;

/// As in RocketMQ, the key is the whole property, and counts within one queue.
type Key = (QueueId, KeyDigest);

pub(super) struct KeyPass {
    topic: TopicId,
    newest: HashMap<Key, LogPosition>,
    /// The files that end here or before have had their turn in the present phase.
    cursor: LogPosition,
    /// Set in the second phase: how far the keys were read.
    read_until: Option<LogPosition>,
}

/// Visits the live messages that have a key, oldest first, each with the index of its slot.
fn each_key(
    source: &mut Source<'_>,
    accounts: &Accounts,
    (topic, base): (TopicId, LogPosition),
    pause: Option<Pause<'_>>,
    mut visit: impl FnMut(Key, LogPosition, usize),
) -> StoreResult<()> {
    let (id, mut slots) =
        (accounts.files[&base].file.id, live_slots(source, accounts, topic, base)?);
    slots.sort_unstable_by_key(|slot| slot.1.position);
    let (indexes, slots): (Vec<_>, Vec<_>) = slots.into_iter().unzip();
    let (places, mut indexes) =
        (source.reader.places_of(source.view, id, &slots)?, indexes.into_iter());
    read_paced(source, id, &places, pause, |position, entry| {
        let key =
            entry.record().and_then(|it| it.property(KEYS)).filter(|key| !key.trim().is_empty());
        if let Some((index, key)) = indexes.next().zip(key) {
            visit((entry.queue(), KeyDigest::of(key)), position, index);
        }
        Ok(())
    })
}

impl Cleaner {
    /// The topic whose pass is due first, and when.
    fn next_key_pass(&self) -> Option<(Duration, TopicId)> {
        let due = |&topic: &TopicId| {
            let account = &self.accounts.topics[&topic];
            let new: u64 = self.accounts.files_with_unread_keys(topic).map(|file| file.1).sum();
            // No size can be applied to the new messages until their keys have been read.
            let is_awaited = self.fit != Fit::Within
                || account.retention.bytes.is_some_and(|it| account.bytes > it);
            let is_due = is_awaited || 3 * new >= account.bytes;
            (new > 0).then_some((if is_due { Duration::ZERO } else { account.keys_due }, topic))
        };
        self.accounts.compacted.iter().filter_map(due).min()
    }

    /// Reads at most one file. Returns the uptime at which to go on.
    pub(super) fn advance_key_pass(&mut self, now: Now, pause: Pause<'_>) -> Duration {
        let running =
            self.key_pass.take().filter(|pass| self.accounts.compacted.contains(&pass.topic));
        let mut pass = match running.ok_or_else(|| self.next_key_pass()) {
            Ok(pass) => pass,
            Err(Some((due, topic))) if due <= now.uptime => {
                let cursor = self.accounts.topics[&topic].keys_read_until;
                KeyPass { topic, newest: HashMap::new(), cursor, read_until: None }
            }
            Err(next) => return next.map_or(Duration::MAX, |next| next.0),
        };
        let most_keys =
            LEAST_KEYS_PER_PASS.max(self.settings.tail_bytes as usize / TAIL_BYTES_PER_KEY);
        let next = self.accounts.files_after(pass.topic, pass.cursor).next().map(|file| file.0);
        let next = next.filter(|&base| {
            pass.read_until.map_or(pass.newest.len() < most_keys, |end| base < end)
        });
        match (next, pass.read_until) {
            (Some(base), _) => {
                pass.cursor = self.accounts.files[&base].file.end;
                if let Err(error) = self.read_keys(&mut pass, base, now, pause) {
                    self.accounts.file_mut(base).pause(&error, now.uptime);
                }
            }
            (None, None) => pass.read_until = Some(std::mem::take(&mut pass.cursor)),
            (None, Some(end)) => {
                self.accounts.topics.entry(pass.topic).and_modify(|account| {
                    account.keys_read_until = end;
                    let is_cut_short = pass.newest.len() >= most_keys;
                    let seconds = if is_cut_short { 0 } else { account.bytes / BYTES_PER_SECOND };
                    account.keys_due = now.uptime + Duration::from_secs(seconds);
                });
                self.limits_due = Duration::ZERO;
                return now.uptime;
            }
        }
        self.key_pass = Some(pass);
        now.uptime
    }

    fn read_keys(
        &mut self,
        pass: &mut KeyPass,
        base: LogPosition,
        now: Now,
        pause: Pause<'_>,
    ) -> StoreResult<()> {
        let pause = Some(pause).filter(|_| !self.is_urgent());
        let source = &mut Source { reader: &mut self.reader, view: &self.view, now: now.uptime };
        let mut marked = Vec::new();
        each_key(source, &self.accounts, (pass.topic, base), pause, |key, position, slot| {
            if pass.read_until.is_none() {
                pass.newest.insert(key, position);
            } else if pass.newest.get(&key) > Some(&position) {
                marked.push(slot);
            }
        })?;
        if !marked.is_empty() {
            self.accounts.file_mut(base).superseded.extend(marked);
            self.accounts.recount(source, pass.topic, base);
        }
        Ok(())
    }
}
