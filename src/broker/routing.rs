//! Says which role gets each output of the commit core, the segment manager and the cleaner.
//!
//! The server's drivers and the simulation both use this. All that is left to them is to put each
//! [`Output`] into its role's queue, in the order given.

use super::{Output, ShardInput};
use crate::model::{RunningMillis, ShardId};
use crate::replica::RoleChange;
use crate::store::{CleanerInput, CleanerOutput, CommitOutput, ManagerInput, ManagerOutput};

pub fn from_committer(output: CommitOutput) -> Output {
    match output {
        CommitOutput::Dispatch(to, dispatch) => Output::Shard(to, ShardInput::Dispatch(dispatch)),
        CommitOutput::Outcomes(to, appends, _) => Output::Shard(to, ShardInput::Outcomes(appends)),
        CommitOutput::Manager(input) => Output::Manager(input),
    }
}

pub fn for_role_change(change: RoleChange, shards: usize) -> Vec<Output> {
    (0..shards).map(|id| Output::Shard(ShardId(id), ShardInput::Role(change))).collect()
}

/// Every role has its own copy of the store's clock.
pub fn for_clock_origin(origin: RunningMillis, shards: usize) -> Vec<Output> {
    let to_shards =
        (0..shards).map(|id| Output::Shard(ShardId(id), ShardInput::ClockOrigin(origin)));
    let to_helpers = [
        Output::Manager(ManagerInput::ClockOrigin(origin)),
        Output::Cleaner(CleanerInput::ClockOrigin(origin)),
    ];
    to_shards.chain(to_helpers).collect()
}

pub fn from_manager(output: ManagerOutput, shards: usize) -> Vec<Output> {
    match output {
        ManagerOutput::Commit(input) => vec![Output::Commit(input)],
        ManagerOutput::EveryShard(update) => {
            let to_shard = |id| Output::Shard(ShardId(id), ShardInput::View(update.clone()));
            (0..shards).map(to_shard).collect()
        }
        ManagerOutput::Cleaner(input) => vec![Output::Cleaner(input)],
    }
}

pub fn from_cleaner(output: CleanerOutput, shards: usize) -> Vec<Output> {
    match output {
        CleanerOutput::Manager(input) => vec![Output::Manager(input)],
        CleanerOutput::EveryShard(request) => {
            let to_shard = |id| Output::Shard(ShardId(id), ShardInput::Cleaner(request.clone()));
            (0..shards).map(to_shard).collect()
        }
    }
}
