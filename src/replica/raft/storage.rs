//! The log as the `raft` crate sees it: numbers and terms, with no bytes and no disk.

use crate::store::replication::FrameTable;
use raft::eraftpb::{Entry, EntryType, Snapshot};
use raft::{GetEntriesContext, RaftState, Storage, StorageError};
use std::collections::BTreeSet;

/// An entry is only a few bytes, so a limit in bytes would let one call list millions.
const MOST_ENTRIES_AT_ONCE: u64 = 4096;

pub(super) struct Numbers {
    pub initial: RaftState,
    pub table: FrameTable,
    /// The frames that change the members, and are not applied yet.
    pub changes: BTreeSet<u64>,
}

pub(super) fn entry(index: u64, term: u64, is_change: bool) -> Entry {
    let entry_type = if is_change { EntryType::EntryConfChangeV2 } else { EntryType::EntryNormal };
    Entry { entry_type, index, term, ..Entry::default() }
}

impl Storage for Numbers {
    fn initial_state(&self) -> raft::Result<RaftState> {
        Ok(self.initial.clone())
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_size: impl Into<Option<u64>>,
        _: GetEntriesContext,
    ) -> raft::Result<Vec<Entry>> {
        let high = max_size.into().map_or(high, |_| high.min(low + MOST_ENTRIES_AT_ONCE));
        (low..high)
            .map(|index| Ok(entry(index, self.term(index)?, self.changes.contains(&index))))
            .collect()
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        let missing = if index < self.table.first() {
            StorageError::Compacted
        } else {
            StorageError::Unavailable
        };
        Ok(self.table.epoch(index).ok_or(missing)?.into())
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.table.first())
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.table.last())
    }

    /// It only says how far a copy must reach. The follower fetches the files itself.
    fn snapshot(&self, _: u64, _: u64) -> raft::Result<Snapshot> {
        let mut snapshot = Snapshot::default();
        let index = self.table.first() - 1;
        (snapshot.mut_metadata().index, snapshot.mut_metadata().term) = (index, self.term(index)?);
        if index > 0 {
            Ok(snapshot)
        } else {
            Err(StorageError::SnapshotTemporarilyUnavailable.into())
        }
    }
}
