//! The channels between roles.
//!
//! They have no limit of their own, so no role ever waits on another and none can deadlock. What
//! enters them is bounded at its source: by each connection's credit, and by the shards' reports.

use crate::broker::{Mail, ReadJob};
use crate::model::ShardId;
use crate::store::{CommitInput, KeeperInput};
use flume::Sender;

pub(super) enum CommitMail {
    Input(CommitInput),
    Alarm,
    SyncDone,
    Stop,
}

pub(super) enum KeeperMail {
    Input(KeeperInput),
    Stop,
}

pub(super) enum Event {
    Signal,
    CoreStopped,
    StoreStopped,
}

/// A send fails only when its role has stopped, and then nothing waits for the result.
#[derive(Clone)]
pub(super) struct Post {
    pub shards: Vec<Sender<Mail>>,
    pub commit: Sender<CommitMail>,
    pub keeper: Sender<KeeperMail>,
    pub readers: Sender<ReadJob>,
    pub main: Sender<Event>,
}

impl Post {
    pub fn to_shard(&self, shard: ShardId, mail: Mail) {
        let _ = self.shards[shard.0].send(mail);
    }

    pub fn to_commit(&self, mail: CommitMail) {
        let _ = self.commit.send(mail);
    }

    pub fn to_keeper(&self, mail: KeeperMail) {
        let _ = self.keeper.send(mail);
    }

    pub fn to_readers(&self, job: ReadJob) {
        let _ = self.readers.send(job);
    }

    pub fn to_main(&self, event: Event) {
        let _ = self.main.send(event);
    }
}
