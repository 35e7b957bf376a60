//! What can go wrong in the store, with the remedy.

use crate::disk::DiskError;
use crate::model::LogPosition;
use bytesize::ByteSize;
use std::path::{Path, PathBuf};

pub type StoreResult<T> = Result<T, StoreError>;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error(transparent)]
    Disk(#[from] DiskError),
    #[error(
        "{} says {found:?}, a store format that this ringmq does not know; \
         run the version that wrote it, or choose another --data-dir", path.display()
    )]
    UnknownFormat { path: PathBuf, found: String },
    #[error(
        "{} is damaged at log position {position}: {cause}; \
         nothing was cut: restore the file from a backup, or stop the broker and run \
         `ringmq store repair`", path.display()
    )]
    DamagedLog { path: PathBuf, position: LogPosition, cause: &'static str },
    #[error("{} is missing or damaged; restore it from a backup, or run `ringmq store repair`", .0.display())]
    Missing(PathBuf),
    #[error("{} is damaged, and cannot be rebuilt; check the disk", .0.display())]
    DamagedIndex(PathBuf),
    #[error(
        "the store holds an entry of kind {kind}, version {version}, that this ringmq cannot \
         read; run the version that wrote it"
    )]
    UnknownEntry { kind: u8, version: u8 },
    #[error("{} holds no ringmq store; name the broker's folder with --data-dir", .0.display())]
    NoStore(PathBuf),
    #[error(
        "{} holds a store of format 1; start this ringmq on it once, which upgrades it, or use \
         the version that wrote it", .0.display()
    )]
    NotUpgraded(PathBuf),
    #[error(
        "the store cannot be upgraded from format 1: {0}. It is still of format 1, so use the \
         version that wrote it for the repair"
    )]
    CannotUpgrade(Box<StoreError>),
    #[error(
        "the upgrade from format 1 needs {0} more free space on the disk. The store is still of \
         format 1, so the version that wrote it can open it"
    )]
    NoRoomToUpgrade(ByteSize),
}

impl StoreError {
    /// The file that is damaged or gone, if that is the trouble.
    pub fn damaged_file(&self) -> Option<&Path> {
        match self {
            Self::DamagedLog { path, .. } | Self::Missing(path) => Some(path),
            Self::Disk(error) if error.is_damage() => Some(&error.path),
            _ => None,
        }
    }

    /// Turns a failure to read a file of the log into `DamagedLog`, if it means damage.
    pub(super) fn blame_log_at(self, position: LogPosition) -> Self {
        match self {
            Self::Disk(error) if error.is_damage() => {
                Self::DamagedLog { path: error.path, position, cause: "it is gone or unreadable" }
            }
            other => other,
        }
    }
}
