//! Says which role gets each output of the commit core, the segment manager and the cleaner.
//!
//! The server's drivers and the simulation both use this. All that is left to them is to put each
//! [`Output`] into its role's queue, in the order given.

use super::{Output, ShardInput};
use crate::model::ShardId;
use crate::store::{CleanerOutput, CommitOutput, ManagerOutput};

pub fn from_committer(output: CommitOutput) -> Output {
    match output {
        CommitOutput::Dispatch(to, dispatch) => Output::Shard(to, ShardInput::Dispatch(dispatch)),
        CommitOutput::Outcomes(to, appends) => Output::Shard(to, ShardInput::Outcomes(appends)),
        CommitOutput::Manager(input) => Output::Manager(input),
    }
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
