//! The channels between roles.
//!
//! They have no limit of their own, so no role ever waits on another and none can deadlock. What
//! enters them is bounded at its source: by each connection's credit, and by the shards' reports.

use crate::broker::{ReadJob, ShardInput};
use crate::metrics::SendTimes;
use crate::model::ShardId;
use crate::store::{Batch, CommitInput, ManagerInput};
use flume::Sender;
use std::time::Duration;

/// A shard's mail. The outcomes of a batch that was written come with its times.
pub(super) type TimedInput = (ShardInput, Option<SendTimes>);

pub(super) enum CommitMessage {
    Input(CommitInput),
    /// With the uptime at which its first request was read.
    Append(Batch, Duration),
    Alarm,
    WriteDone,
    SyncDone,
    Stop,
}

pub(super) enum ManagerMessage {
    Input(ManagerInput),
    Stop,
}

pub(super) enum Event {
    Signal,
    CoreStopped,
    StoreStopped,
}

/// A send fails only when its role has stopped, and then nothing waits for the result.
#[derive(Clone)]
pub(super) struct Channels {
    pub shards: Vec<Sender<TimedInput>>,
    pub commit: Sender<CommitMessage>,
    pub manager: Sender<ManagerMessage>,
    pub readers: Sender<ReadJob>,
    pub main: Sender<Event>,
}

impl Channels {
    pub fn to_shard(&self, shard: ShardId, mail: ShardInput) {
        self.to_shard_timed(shard, mail, None);
    }

    pub fn to_shard_timed(&self, shard: ShardId, mail: ShardInput, times: Option<SendTimes>) {
        let _ = self.shards[shard.0].send((mail, times));
    }

    pub fn to_commit(&self, mail: CommitMessage) {
        let _ = self.commit.send(mail);
    }

    pub fn to_manager(&self, mail: ManagerMessage) {
        let _ = self.manager.send(mail);
    }

    pub fn to_readers(&self, job: ReadJob) {
        let _ = self.readers.send(job);
    }

    pub fn to_main(&self, event: Event) {
        let _ = self.main.send(event);
    }
}
