//! Copies the store of a running broker to a folder.
//!
//! The broker holds up no deletion for a backup, so a slow one cannot fill its disk. Instead the copy
//! verifies all that it gets, and lists the store again if a file has gone meanwhile.

mod copy;
mod folder;
mod listing;
mod serving;

pub use copy::{Source, Summary, back_up};
pub use folder::holds_backup;
pub(super) use folder::{adopt, check_not_switching};
pub use listing::Listing;

use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum BackupError {
    #[error("{} holds other files; choose an empty folder", .0.display())]
    OtherFiles(PathBuf),
    #[error(
        "{} holds a store that is no backup, or that a broker has opened since; choose an empty \
         folder", .0.display()
    )]
    NoBackup(PathBuf),
    #[error(
        "{} holds a backup of another store, or of messages that the broker no longer has since a \
         restore; choose an empty folder", .0.display()
    )]
    OtherStore(PathBuf),
    #[error("the broker's list of its files is malformed")]
    BadListing,
    #[error(
        "the broker's file {} is damaged; check its store with `ringmq store verify`", .0.display()
    )]
    Damaged(PathBuf),
    #[error("the broker deletes files faster than they are copied; run this with a higher --rate")]
    TooSlow,
}
