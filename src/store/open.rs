//! Opens a data folder, which may hold a backup.

use super::{Layout, MemberStart, Recovered, Replay, StoreResult, StoreSettings, backup, recovery};
use crate::disk::Disk;
use crate::model::Now;
use std::sync::Arc;

/// See [`recovery::recover`] for the arguments.
pub fn recover(
    disk: &Arc<dyn Disk>,
    layout: &Layout,
    asked: StoreSettings,
    state: (&mut impl Replay, Option<MemberStart>),
    salt_seed: u64,
    may_go_on_filling: &dyn Fn() -> bool,
    now: Now,
) -> StoreResult<Recovered> {
    backup::adopt(&**disk, layout)?;
    recovery::recover(disk, layout, asked, state, salt_seed, may_go_on_filling, now)
}
