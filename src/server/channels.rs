//! The channels between roles.
//!
//! They have no limit of their own, so no role ever waits on another and none can deadlock. What
//! enters them is bounded at its source: by each connection's credit, and by the shards' reports.

use crate::broker::{Output, ReadJob, ShardInput};
use crate::metrics::SendTimes;
use crate::replica::MemberInput;
use crate::runtime::DetachedStream;
use crate::store::{CleanerInput, CommitInput, ManagerInput};
use flume::Sender;

/// A shard's input. The outcomes of a batch that was written come with its times.
pub(super) type TimedInput = (ShardInput, Option<SendTimes>);

pub(super) enum CommitMessage {
    Input(CommitInput),
    /// These two are only for a member of a replica set.
    Member(Box<MemberInput>),
    Link(Box<DetachedStream>),
    Alarm,
    WriteDone,
    SyncDone,
    Stop,
}

pub(super) enum ManagerMessage {
    Input(ManagerInput),
    /// A member closes its store, and the process goes on.
    Close,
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
    pub cleaner: Sender<CleanerInput>,
    pub readers: Sender<ReadJob>,
    pub main: Sender<Event>,
}

impl Channels {
    /// Puts an output into its role's queue. `times` go with the outcomes of a batch.
    pub fn send(&self, output: Output, times: Option<SendTimes>) {
        match output {
            Output::Shard(shard, input) => drop(self.shards[shard.0].send((input, times))),
            Output::Commit(input) => self.to_commit(CommitMessage::Input(input)),
            Output::Manager(input) => self.to_manager(ManagerMessage::Input(input)),
            Output::Cleaner(input) => drop(self.cleaner.send(input)),
            Output::Read(job) => drop(self.readers.send(job)),
            Output::Client(_) => unreachable!("only a shard answers clients, on its own core"),
        }
    }

    pub fn to_commit(&self, message: CommitMessage) {
        let _ = self.commit.send(message);
    }

    pub fn to_manager(&self, message: ManagerMessage) {
        let _ = self.manager.send(message);
    }

    pub fn to_main(&self, event: Event) {
        let _ = self.main.send(event);
    }
}
