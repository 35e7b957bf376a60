//! The file `replica`: who a member is, and what it has promised.
//!
//! It holds two copies, which are overwritten in turn. So it can be saved on a full disk, a torn
//! write leaves one whole, and damage to one copy takes no vote back.

use super::{MemberId, Membership};
use crate::disk::{self, Disk, DiskResult};
use crate::model::LogPosition;
use crate::store::{Layout, MemberStart, small_file};
use serde::{Deserialize, Serialize};
use std::ops::Range;

/// Room for the most members, each listed twice, with the longest addresses.
const COPY_BYTES: usize = 8 << 10;
const VERSION: u16 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct NeededCopy {
    /// The copy must reach this frame, to hold all that this member has acknowledged. It is
    /// zero for a newcomer, whose own files are not its set's log.
    pub least_sequence: u64,
    /// The files that are here may be damaged.
    pub distrusts_files: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DurableState {
    pub id: MemberId,
    /// Zero until the folder has belonged to a set.
    pub set_id: u64,
    /// The sequence number of a list of members that has this id. `None` until the set has one.
    pub(super) admitted_at: Option<u64>,
    pub term: u32,
    pub vote: MemberId,
    pub(super) membership: Membership,
    pub(super) founded_at: LogPosition,
    /// It covers the last change of members.
    pub(super) committed: LogPosition,
    /// These two are work that must be finished before the store opens.
    pub(super) cut: Option<Range<LogPosition>>,
    pub(super) copy: Option<NeededCopy>,
}

fn decode(copy: &[u8]) -> Option<DurableState> {
    match postcard::take_from_bytes(small_file::checked(copy)?).ok()?.0 {
        (VERSION, state) => Some(state),
        _ => None,
    }
}

impl DurableState {
    pub fn new(id: MemberId) -> Self {
        Self { id: id.max(1), ..Self::default() }
    }

    /// `None` if the file is absent or lost, and with it the member's identity.
    pub fn read(disk: &dyn Disk, layout: &Layout) -> DiskResult<Option<Self>> {
        let bytes = match disk::unless_damaged(disk::read_if_present(disk, &layout.replica()))? {
            Some(None) => return Ok(None),
            read => read.flatten().unwrap_or_default(),
        };
        // The first copy is written first, so it is the newer if they differ.
        let found = bytes.chunks(COPY_BYTES).find_map(decode);
        if found.is_none() {
            tracing::warn!("the file `replica` is damaged, so this member joins its set anew");
        }
        Ok(found)
    }

    pub fn write(&self, disk: &dyn Disk, layout: &Layout) -> DiskResult<()> {
        let mut copy =
            postcard::to_stdvec(&(VERSION, self)).expect("text and numbers always encode");
        assert!(copy.len() < COPY_BYTES - 4, "members and addresses are bounded");
        copy.resize(COPY_BYTES - 4, 0);
        copy.extend(crc32fast::hash(&copy).to_be_bytes());
        let file = disk::unless_damaged(disk.open(&layout.replica()))?;
        match file.filter(|file| file.size().is_ok_and(|size| size == 2 * COPY_BYTES as u64)) {
            Some(file) => [0, COPY_BYTES as u64]
                .into_iter()
                .try_for_each(|offset| file.write_at(offset, &copy).and_then(|()| file.sync())),
            None => disk::replace(disk, layout.replica(), &copy.repeat(2)),
        }
    }

    /// Whether the folder's log is a set's, which a lone broker must not add to.
    pub fn has_joined(&self) -> bool {
        self.set_id != 0
    }

    /// Whether the folder holds only part of a store.
    pub fn is_copying(&self) -> bool {
        self.copy.is_some()
    }

    pub fn start(&self) -> MemberStart {
        MemberStart { founded_at: self.founded_at, committed: self.committed }
    }

    /// The state of a newcomer in the same folder.
    pub(super) fn renounced(&self, id: MemberId) -> Self {
        let Self { set_id, membership, cut, copy, .. } = self.clone();
        Self { set_id, membership, cut, copy, ..Self::new(id) }
    }
}
