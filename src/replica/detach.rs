//! Makes a member's folder a lone broker's.

use super::DurableState;
use crate::disk::{Disk, DiskError};
use crate::model::Now;
use crate::store::{Layout, StoreError, replication};
use std::sync::Arc;

#[derive(Debug, thiserror::Error)]
pub enum DetachError {
    #[error(
        "this member was copying another's store, and has only part of it; detach another member"
    )]
    Copying,
    #[error(transparent)]
    Disk(#[from] DiskError),
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// The frames that are not known to be committed stay, since they may have been acknowledged.
pub fn detach(disk: &Arc<dyn Disk>, layout: &Layout, now: Now) -> Result<(), DetachError> {
    let state = DurableState::read(&**disk, layout)?.unwrap_or_default();
    // A copy takes the manifest away before it changes any other file.
    if state.is_copying() && !replication::has_manifest(&**disk, layout) {
        return Err(DetachError::Copying);
    }
    state.cut.clone().map(|cut| replication::cut_log(&**disk, layout, cut)).transpose()?;
    match replication::tidy_log_end(disk, layout, state.start(), now) {
        // That is for `store repair`, which takes only a lone broker's folder.
        Err(error) if error.damaged_file().is_some() => {}
        other => other?,
    }
    disk.remove(&layout.replica())?;
    Ok(disk.sync_dir(layout.root())?)
}
