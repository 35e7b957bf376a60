//! Finds the messages of compacted topics that a newer one with the same key has superseded.
//!
//! A pass first reads the keys of a topic's new messages, and then marks the older messages with
//! those keys as dead. They stay readable until their file is rewritten. Only sealed files take
//! part, so the newer message is always synced.

use super::accounts::{Accounts, Source};
use super::rewrite::{live_slots, read_paced};
use super::{Cleaner, Pause};
use crate::model::{KeyDigest, LogPosition, Now, QueueId, TopicId};
use crate::store::StoreResult;
use crate::wire::properties::KEYS;
use std::collections::HashMap;
use std::time::Duration;

/// A pass reads no further file once it has this many keys, which bounds its memory.
const KEYS_PER_PASS: usize = 1 << 18;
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

/// The topic's first file that ends after a position.
fn file_after(accounts: &Accounts, topic: TopicId, position: LogPosition) -> Option<LogPosition> {
    let files = &accounts.topics.get(&topic)?.files;
    let mut near = files.range(..position).next_back().into_iter().chain(files.range(position..));
    near.find(|found| accounts.files[found.0].file.end > position).map(|found| *found.0)
}

/// Visits the live messages that have a key, oldest first, each with the index of its slot.
fn each_key(
    source: &mut Source<'_>,
    accounts: &Accounts,
    (topic, base): (TopicId, LogPosition),
    pause: Pause<'_>,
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
            let first_new = file_after(&self.accounts, topic, account.keys_read_until)?;
            let new: u64 = account.files.range(first_new..).map(|file| file.1).sum();
            Some((if 3 * new >= account.bytes { Duration::ZERO } else { account.keys_due }, topic))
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
        let next = file_after(&self.accounts, pass.topic, pass.cursor);
        let next = next.filter(|&base| {
            pass.read_until.map_or(pass.newest.len() < KEYS_PER_PASS, |end| base < end)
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
                    account.keys_due =
                        now.uptime + Duration::from_secs(account.bytes / BYTES_PER_SECOND);
                });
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
        let pause = if self.is_urgent() { &|_| {} } else { pause };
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
