//! Takes changes to the desks and to the log, and from the log to the ledgers.

use super::ledger::{Change, Changes, Ledger};
use super::{DeskKey, Pops, queue_key};
use crate::broker::apply::kinds;
use crate::broker::shard::NewEntry;
use crate::broker::{BrokerResult, Shard};
use crate::model::{QueueId, TopicId};
use crate::store::{Envelope, Origin, Snapshot};
use std::collections::BTreeMap;
use std::time::Duration;

/// A delivery usually reaches the log with its ack, and costs no write of its own.
const LOG_DELAY: Duration = Duration::from_millis(200);
/// Small enough for the smallest segment.
const CHANGES_PER_ENTRY: usize = 512;
const DESKS_PER_TICK: usize = 256;

#[derive(Default)]
pub(super) struct Journal {
    ledgers: BTreeMap<DeskKey, Ledger>,
    unlogged: BTreeMap<DeskKey, Changes>,
    pub due: Option<Duration>,
}

impl Journal {
    pub fn remove(&mut self, is_removed: impl Fn(&DeskKey) -> bool) {
        self.ledgers.retain(|key, _| !is_removed(key));
        self.unlogged.retain(|key, _| !is_removed(key));
    }
}

fn encode(group: &str, changes: &[(QueueId, Change)]) -> Vec<u8> {
    postcard::to_stdvec(&(group, changes)).expect("text and numbers always encode")
}

pub(in crate::broker) fn describe_pops(payload: &[u8]) -> Option<serde_json::Value> {
    let (group, changes): (&str, Changes) = postcard::from_bytes(payload).ok()?;
    Some(serde_json::json!({ "group": group, "changes": changes }))
}

impl Pops {
    pub(in crate::broker) fn snapshot(&self) -> Snapshot {
        let all = self.journal.ledgers.clone();
        Box::new(move |out| {
            for ((topic, group), ledger) in &all {
                let mut changes = ledger.changes().peekable();
                while changes.peek().is_some() {
                    let part: Changes = changes.by_ref().take(CHANGES_PER_ENTRY).collect();
                    out.put(Envelope::new(kinds::POPS, *topic), &encode(group, &part))?;
                }
            }
            Ok(())
        })
    }
}

impl Shard {
    pub(in crate::broker) fn apply_pops(&mut self, topic: TopicId, payload: &[u8]) -> Option<()> {
        let (group, changes): (&str, Changes) = postcard::from_bytes(payload).ok()?;
        changes.iter().all(|(queue, _)| queue.is_possible()).then_some(())?;
        let key = (topic, group.into());
        if self.is_replaying {
            changes.iter().for_each(|(queue, change)| self.change_desk(&key, *queue, change));
        }
        let ledger = self.pops.journal.ledgers.entry(key).or_default();
        changes.into_iter().for_each(|(queue, change)| ledger.apply(queue, change));
        Some(())
    }

    pub(in crate::broker) fn apply_pops_deleted(&mut self, key: &DeskKey) {
        self.pops.journal.ledgers.remove(key);
        if self.is_replaying
            && let Some(desk) = self.pops.desks.get_mut(&key.0).and_then(|all| all.remove(&key.1))
        {
            self.pops.in_flight -= desk.in_flight;
            self.pops.held_back -= desk.held_back;
        }
    }

    /// The group's offset follows, and needs no entry of its own: a replay comes through here too.
    fn change_desk(&mut self, key: &DeskKey, queue: QueueId, change: &Change) {
        let desk = self.pops.open_desk(key);
        let before = (desk.in_flight, desk.held_back);
        desk.apply(queue, change, self.now);
        let progress = match change {
            Change::Reset(offset) => Some(*offset),
            Change::FiltersDiffer(_) => None,
            _ => desk.queues.get(&queue).map(|queue| queue.progress()),
        };
        let after = (desk.in_flight, desk.held_back);
        self.pops.in_flight = self.pops.in_flight - before.0 + after.0;
        self.pops.held_back = self.pops.held_back - before.1 + after.1;
        if let Some(progress) = progress {
            self.offsets.set(key.1.clone(), queue_key(key, queue), progress);
        }
    }

    /// Takes effect at once, and reaches the log within `LOG_DELAY`.
    pub(super) fn decide_pop(&mut self, key: &DeskKey, queue: QueueId, change: Change) {
        self.change_desk(key, queue, &change);
        let journal = &mut self.pops.journal;
        journal.due.get_or_insert(self.now.uptime + LOG_DELAY);
        let unlogged = journal.unlogged.entry(key.clone()).or_default();
        unlogged.push((queue, change));
        if unlogged.len() == CHANGES_PER_ENTRY {
            self.log_pops(key, |_, _| {});
        }
    }

    /// Calls `then` once all that has been decided on this desk is stored.
    pub(super) fn log_pops(
        &mut self,
        key: &DeskKey,
        then: impl FnOnce(&mut Self, BrokerResult<()>) + Send + 'static,
    ) {
        let payload = self.pops.journal.unlogged.remove(key).map(|all| encode(&key.1, &all));
        let envelope = Envelope::new(kinds::POPS, key.0);
        let entry = payload.as_deref().map(|payload| NewEntry::Payload(envelope, payload));
        self.append(Origin::Optimistic, None, entry.as_slice(), |shard, outcome| {
            then(shard, outcome.map(drop).map_err(Into::into))
        });
    }

    pub(super) fn log_due_pops(&mut self) {
        if self.pops.journal.due.is_some_and(|due| due <= self.now.uptime) {
            self.log_pops_of_desks(DESKS_PER_TICK);
        }
    }

    pub(super) fn log_pops_of_desks(&mut self, limit: usize) {
        for key in self.pops.journal.unlogged.keys().take(limit).cloned().collect::<Vec<_>>() {
            self.log_pops(&key, |_, _| {});
        }
        if self.pops.journal.unlogged.is_empty() {
            self.pops.journal.due = None;
        }
    }
}
