//! What a store consists of at one moment.

use crate::disk::BLOCK_BYTES;
use crate::model::{LogPosition, UnixMillis};
use crate::store::commit_log::segment::Segment;
use crate::store::manifest::Manifest;
use crate::store::{LogFile, small_file};
use serde::{Deserialize, Serialize};

/// Tells two stores apart when they have no segment in common.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Origin {
    Lone { broker: String, folder_made_at: Option<UnixMillis> },
    Set { id: u64 },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct ListedCheckpoint {
    pub slot: u8,
    pub position: LogPosition,
    pub bytes: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Listing {
    pub(super) origin: Origin,
    pub(super) unbroken_from: LogPosition,
    /// Oldest first. A segment that has no indexes yet is listed as `LogFile::unread`.
    pub(super) sealed: Vec<LogFile>,
    /// Newest first. A young store has none.
    pub(super) checkpoints: Vec<ListedCheckpoint>,
    /// The segment that holds `end`.
    pub(super) open: Segment,
    /// Where the last committed frame ends.
    pub(super) end: LogPosition,
    /// The segment after `open`, in case that frame is a seal.
    pub(super) next: Option<Segment>,
    /// The content of the file `clock`.
    pub(super) clock: Option<Vec<u8>>,
    pub(super) changed_settings: Option<Vec<u8>>,
}

impl Listing {
    pub fn encode(&self) -> Vec<u8> {
        small_file::encode(self)
    }

    /// `None` unless it describes a store that can exist.
    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        small_file::decode(bytes).filter(Self::is_possible)
    }

    fn is_possible(&self) -> bool {
        let has_first_frame = |segment: Segment| segment.size as usize > BLOCK_BYTES;
        let is_file =
            |file: &LogFile| file.id.is_compacted() || file.segment().is_some_and(has_first_frame);
        let bounds = self.sealed.iter().flat_map(|file| [file.id.base, file.end]);
        let unbroken = || self.sealed.iter().filter(|file| file.end > self.unbroken_from);
        let bases = || unbroken().map(|file| file.id.base).chain([self.open.base]);
        self.open.is_possible()
            && (self.open.first_frame()..=self.open.end()).contains(&self.end)
            && self.next.is_none_or(|next| next.is_possible() && next.base == self.open.end())
            && self.sealed.iter().all(is_file)
            && bounds.chain([self.open.base]).is_sorted()
            && bases().eq([self.unbroken_from].into_iter().chain(unbroken().map(|file| file.end)))
            && self.checkpoints.iter().all(|it| bases().any(|base| base == it.position))
    }

    pub(super) fn manifest(&self) -> Manifest {
        let files = self.sealed.iter().filter(|file| file.end <= self.unbroken_from);
        Manifest { unbroken_from: self.unbroken_from, files: files.copied().collect() }
    }

    /// The part of the open segment that is to be copied.
    pub(super) fn open_file(&self) -> LogFile {
        LogFile { used_bytes: self.open.offset_of(self.end) as u32, ..LogFile::unread(self.open) }
    }

    pub(super) fn segment_at(&self, base: LogPosition) -> Option<Segment> {
        let mut segments = self.sealed.iter().filter_map(LogFile::segment).chain([self.open]);
        segments.find(|segment| segment.base == base)
    }

    /// For when the last frame turns out to be a seal. Returns false if no segment follows yet.
    pub(super) fn enter_next(&mut self) -> bool {
        let Some(next) = self.next.take() else { return false };
        self.sealed.push(LogFile::unread(self.open));
        (self.open, self.end) = (next, next.first_frame());
        true
    }
}
