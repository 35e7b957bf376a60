//! The names of the files in a data folder.

use crate::model::LogPosition;
use std::path::{Path, PathBuf};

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

    pub fn parked_dir(&self) -> PathBuf {
        self.root.join("parked")
    }

    /// Where repairs keep the files that they replace.
    pub(super) fn damaged_dir(&self) -> PathBuf {
        self.root.join("damaged")
    }

    pub(super) fn parked(&self, base: LogPosition) -> PathBuf {
        self.parked_dir().join(format!("{base:020}.parked"))
    }

    pub fn segment(&self, base: LogPosition) -> PathBuf {
        self.log_dir().join(format!("{base:020}{SEGMENT_SUFFIX}"))
    }

    pub(super) fn segment_base(file_name: &str) -> Option<LogPosition> {
        file_name.strip_suffix(SEGMENT_SUFFIX)?.parse().ok().map(LogPosition)
    }

    /// The base position in the name of a segment, an index file or a parked file.
    pub(super) fn base_of(file_name: &str) -> Option<LogPosition> {
        file_name.split_once('.')?.0.parse().ok().map(LogPosition)
    }

    pub(super) fn spare(&self, number: u64) -> PathBuf {
        self.log_dir().join(format!("spare-{number}{}", crate::disk::TEMPORARY_SUFFIX))
    }

    pub(super) fn queue_index(&self, base: LogPosition) -> PathBuf {
        self.index_dir().join(format!("{base:020}.queues"))
    }

    pub(super) fn key_index(&self, base: LogPosition) -> PathBuf {
        self.index_dir().join(format!("{base:020}.keys"))
    }

    pub fn format(&self) -> PathBuf {
        self.root.join("format")
    }

    pub(super) fn checkpoint(&self, slot: usize) -> PathBuf {
        self.root.join(format!("checkpoint-{slot}"))
    }

    pub(super) fn log_start(&self) -> PathBuf {
        self.root.join("log-start")
    }

    pub(super) fn synced(&self) -> PathBuf {
        self.root.join("synced")
    }

    pub(super) fn torn_tail(&self, position: LogPosition) -> PathBuf {
        self.root.join(format!("torn-{position:020}"))
    }
}
