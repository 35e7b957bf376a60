//! The file `manifest`, which says what the log consists of.
//!
//! Replacing it is the one step in which a deletion, a rewrite or a merge takes effect. With it,
//! recovery can tell a file that was deleted on purpose from one that has gone missing.

use super::{Layout, LogFile, StoreError, StoreResult, small_file};
use crate::disk::{self, Disk, DiskResult};
use crate::model::LogPosition;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Manifest {
    /// From here on the log has every segment, each starting where the one before it ends. Both
    /// checkpoints lie at or after this position.
    pub unbroken_from: LogPosition,
    /// All the files before that, oldest first.
    pub files: Vec<LogFile>,
}

impl Manifest {
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let manifest: Self = small_file::decode(bytes)?;
        let bounds = manifest.files.iter().flat_map(|file| [file.id.base, file.end]);
        bounds.chain([manifest.unbroken_from]).is_sorted().then_some(manifest)
    }

    pub fn read(disk: &dyn Disk, layout: &Layout) -> StoreResult<Self> {
        let bytes = disk::read_if_present(disk, &layout.manifest())?;
        let manifest = bytes.and_then(|bytes| Self::decode(&bytes));
        manifest.ok_or_else(|| StoreError::Missing(layout.manifest()))
    }

    pub fn write(&self, disk: &dyn Disk, layout: &Layout) -> DiskResult<()> {
        disk::replace(disk, layout.manifest(), &small_file::encode(self))
    }
}
