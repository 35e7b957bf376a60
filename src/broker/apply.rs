//! Turns log entries into state, and state into a checkpoint's entries. Applying reads no clock.

use super::{Output, Shard};
use crate::model::{LogPosition, TopicId};
use crate::store::{
    Chunk, CommitInput, Dispatch, Entry, EntryKind, KeeperInput, Snapshot, StoreError, StoreResult,
};

/// Every kind of entry besides the store's own. `docs/internals/storage-format.md` has their
/// payloads.
pub(super) mod kinds {
    use crate::store::EntryKind;

    pub const CATALOG: EntryKind = EntryKind { number: 2, version: 1 };
    pub const OFFSETS: EntryKind = EntryKind { number: 3, version: 1 };
    pub const TIMER: EntryKind = EntryKind { number: 4, version: 1 };
    pub const RECALL: EntryKind = EntryKind { number: 5, version: 1 };
    pub const TIMER_BLOCK: EntryKind = EntryKind { number: 6, version: 1 };

    pub const HALF: EntryKind = EntryKind { number: 8, version: 1 };
    pub const ROLLBACK: EntryKind = EntryKind { number: 9, version: 1 };
    pub const OPEN_TRANSACTION: EntryKind = EntryKind { number: 10, version: 1 };
    pub const SEEN_KEYS: EntryKind = EntryKind { number: 11, version: 2 };
    /// Its digests are of the unique key alone.
    pub const SEEN_KEYS_V1: EntryKind = EntryKind { number: 11, version: 1 };

    pub const LOCKS: EntryKind = EntryKind { number: 12, version: 1 };
    pub const POPS: EntryKind = EntryKind { number: 13, version: 1 };
    pub const MODE: EntryKind = EntryKind { number: 14, version: 1 };
    pub const PROGRESS_DELETED: EntryKind = EntryKind { number: 15, version: 1 };

    /// Part of the catalog. A kind of its own, so that tools know which payloads hold secrets.
    pub const USER: EntryKind = EntryKind { number: 16, version: 1 };

    pub const EARLIER_OFFSET: EntryKind = EntryKind { number: 17, version: 1 };
    pub const RESET: EntryKind = EntryKind { number: 18, version: 1 };
    pub const RETRY_OFFSETS: EntryKind = EntryKind { number: 19, version: 1 };
    pub const SET_ASIDE: EntryKind = EntryKind { number: 20, version: 1 };
}

impl Shard {
    pub(super) fn apply_dispatch(&mut self, dispatch: Dispatch) -> StoreResult<()> {
        for chunk in dispatch.chunks {
            self.apply_chunk(&chunk)?;
            self.store.cache(chunk);
        }
        self.store.advance(dispatch.end, dispatch.memory_mark);
        if let Some(sealed) = dispatch.sealed {
            let snapshots = if sealed.wants_checkpoint { self.snapshots() } else { Vec::new() };
            let part = self.store.seal(sealed, snapshots);
            self.outputs.push(Output::Keeper(KeeperInput::Sealed(part)));
        }
        if dispatch.wants_report {
            self.outputs.push(Output::Commit(CommitInput::Applied(self.id)));
        }
        let mut grown = std::mem::take(&mut self.grown);
        grown.sort_unstable();
        grown.dedup();
        for queue in grown.drain(..) {
            self.wake_pulls(queue);
            self.wake_pops(queue);
        }
        self.grown = grown;
        Ok(())
    }

    pub(super) fn apply_chunk(&mut self, chunk: &Chunk) -> StoreResult<()> {
        Entry::all(&chunk.entries, chunk.position)
            .try_for_each(|(at, entry)| self.apply(at, &entry))
    }

    /// `position` means nothing for an entry of a checkpoint.
    pub(super) fn apply(&mut self, position: LogPosition, entry: &Entry<'_>) -> StoreResult<()> {
        let topic = entry.topic();
        let ours = (self.owner_of(topic) == self.id).then(|| self.catalog.topic_by_id(topic));
        match ours.flatten().map(|topic| topic.config.dedup_window()) {
            None if topic != TopicId::EVERY_SHARD => return Ok(()),
            Some(Some(window)) => self.remember_send(position, entry, window),
            _ => {}
        }
        entry.settles().into_iter().for_each(|half| self.transactions.close(half));
        if let Some(queue) = self.store.index(position, entry).filter(|_| !self.is_replaying) {
            self.grown.push(queue);
            self.count_incoming(entry);
        }
        let live = (!self.is_replaying).then_some(self.now.uptime);
        // `None` is a payload that does not decode.
        let applied = match entry.kind() {
            kinds::HALF | kinds::SET_ASIDE => self.apply_half(position, entry),
            kinds::ROLLBACK | EntryKind::LOST | EntryKind::PADDING => Some(()),
            kinds::OPEN_TRANSACTION => self.restore_transaction(entry.payload()),
            kinds::SEEN_KEYS | kinds::SEEN_KEYS_V1 => {
                self.restore_seen_keys(topic, entry.payload())
            }
            EntryKind::MESSAGE => self.timers.apply_message(entry, live),
            kinds::TIMER => self.timers.apply_timer(position, entry, live),
            kinds::RECALL => self.timers.apply_recall(entry),
            kinds::TIMER_BLOCK => self.timers.apply_block(entry),
            kinds::CATALOG | kinds::USER => self.apply_catalog(entry.payload()),
            kinds::OFFSETS => self.apply_offsets(topic, entry.payload()),
            kinds::EARLIER_OFFSET => self.apply_earlier_offset(topic, entry.payload()),
            kinds::RESET => self.apply_reset(topic, entry.payload()),
            kinds::RETRY_OFFSETS => self.apply_retry_offsets(topic, entry.payload()),
            kinds::LOCKS => self.apply_locks(topic, entry.payload()),
            kinds::POPS => self.apply_pops(topic, entry.payload()),
            kinds::MODE => self.modes.apply(topic, entry.payload()),
            kinds::PROGRESS_DELETED => self.apply_progress_deleted(topic, entry.payload()),
            _ => None,
        };
        let EntryKind { number: kind, version } = entry.kind();
        applied.ok_or(StoreError::UnknownEntry { kind, version })
    }

    fn snapshots(&self) -> Vec<Snapshot> {
        let mut snapshots = vec![self.offsets.snapshot(), self.timers.snapshot()];
        snapshots.extend([self.locks.snapshot(), self.pops.snapshot(), self.modes.snapshot()]);
        snapshots.extend(self.offsets.other_snapshots());
        snapshots.extend(self.catalog_snapshot());
        snapshots.extend([self.transactions.snapshot(), self.dedup.snapshot()]);
        snapshots
    }

    /// Drops every feature's state of a deleted topic.
    pub(super) fn forget_topic(&mut self, topic: TopicId) {
        self.store.remove_topic(topic);
        self.transactions.remove_topic(topic);
        self.dedup.remove_topic(topic);
        self.timers.remove_topic(topic);
        self.offsets.remove_topic(topic);
        self.stops.remove_topic(topic);
        self.wake_pulls_of_topic(topic);
        self.locks.remove_topic(topic);
        self.traffic.remove_topic(topic);
        self.forget_pops(|popped, _| popped == topic);
        self.modes.forget(|popped, _| popped == topic);
    }

    /// Drops every feature's record of how far a deleted group had come.
    pub(super) fn forget_progress(&mut self, group: &str) {
        self.log_progress_deleted(group);
        self.offsets.remove_group(group);
        self.forget_pops(|_, popping| popping == group);
        self.modes.forget(|_, popping| popping == group);
    }
}
