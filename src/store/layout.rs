//! The names of the files in a data folder.

use super::FileId;
use crate::model::LogPosition;
use std::path::{Path, PathBuf};

/// The store only copies this file, into a backup.
pub const CHANGED_SETTINGS: &str = "changed-settings.json";

const SEGMENT_SUFFIX: &str = ".log";

#[derive(Clone, Debug)]
pub struct Layout {
    root: PathBuf,
}

impl Layout {
    pub fn new(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into() }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn log_dir(&self) -> PathBuf {
        self.root.join("log")
    }

    pub fn index_dir(&self) -> PathBuf {
        self.root.join("index")
    }

    pub fn compacted_dir(&self) -> PathBuf {
        self.root.join("compacted")
    }

    fn stem(id: FileId) -> String {
        match id.generation {
            0 => format!("{:020}", id.base),
            generation => format!("{:020}-{generation}", id.base),
        }
    }

    /// A segment or a compacted file.
    pub(super) fn file(&self, id: FileId) -> PathBuf {
        match id.is_compacted() {
            true => self.compacted_dir().join(Self::stem(id) + ".compacted"),
            false => self.segment(id.base),
        }
    }

    pub(super) fn queue_index(&self, id: FileId) -> PathBuf {
        self.index_dir().join(Self::stem(id) + ".queues")
    }

    pub(super) fn key_index(&self, id: FileId) -> PathBuf {
        self.index_dir().join(Self::stem(id) + ".keys")
    }

    pub(super) fn file_and_indexes(&self, id: FileId) -> [PathBuf; 3] {
        [self.file(id), self.queue_index(id), self.key_index(id)]
    }

    /// The base position in the name of a file of the log, or of an index file.
    pub(super) fn base_of(file_name: &str) -> Option<LogPosition> {
        file_name.split_once(['.', '-'])?.0.parse().ok().map(LogPosition)
    }

    pub(super) fn manifest(&self) -> PathBuf {
        self.root.join("manifest")
    }

    pub(super) fn changed_settings(&self) -> PathBuf {
        self.root.join(CHANGED_SETTINGS)
    }

    pub(super) fn clock(&self) -> PathBuf {
        self.root.join("clock")
    }

    /// Where repairs keep the files that they replace.
    pub(super) fn damaged_dir(&self) -> PathBuf {
        self.root.join("damaged")
    }

    pub fn segment(&self, base: LogPosition) -> PathBuf {
        self.log_dir().join(format!("{base:020}{SEGMENT_SUFFIX}"))
    }

    pub(super) fn segment_base(file_name: &str) -> Option<LogPosition> {
        file_name.strip_suffix(SEGMENT_SUFFIX)?.parse().ok().map(LogPosition)
    }

    pub(super) fn spare(&self, number: u64) -> PathBuf {
        self.log_dir().join(format!("spare-{number}{}", crate::disk::TEMPORARY_SUFFIX))
    }

    pub fn format(&self) -> PathBuf {
        self.root.join("format")
    }

    /// A member's identity, term and vote.
    pub fn replica(&self) -> PathBuf {
        self.root.join("replica")
    }

    /// Only a backup has it, until a broker opens the folder.
    pub(super) fn backup_note(&self) -> PathBuf {
        self.root.join("backup-state")
    }

    /// Where a backup gathers the files that are new.
    pub(super) fn backup_incoming(&self) -> Self {
        Self::new(self.root.join("backup-incoming"))
    }

    pub(super) fn checkpoint(&self, slot: usize) -> PathBuf {
        self.root.join(format!("checkpoint-{slot}"))
    }

    pub(super) fn synced(&self) -> PathBuf {
        self.root.join("synced")
    }

    pub(super) fn torn_tail(&self, position: LogPosition) -> PathBuf {
        self.root.join(format!("torn-{position:020}"))
    }
}
