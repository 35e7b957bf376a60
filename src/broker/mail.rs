//! What goes in and out of a shard.

use super::admin::client_request::{ClientRequest, ClientResponse};
use super::produce::send::{Sent, Ticket};
use super::{BrokerResult, Shard};
use crate::model::ShardId;
use crate::store::{Append, CommitInput, Dispatch, ManagerInput, Reader, ViewUpdate};
use futures_channel::oneshot;
use std::sync::Arc;

pub type Task = Box<dyn FnOnce(&mut Shard) + Send>;

/// One queue carries it all, so a request never overtakes the entries that were acknowledged
/// before it was made.
pub enum ShardInput {
    Dispatch(Dispatch),
    Outcomes(Vec<Append>),
    View(ViewUpdate),
    Run(Task),
}

pub enum Output {
    Shard(ShardId, ShardInput),
    Commit(CommitInput),
    Manager(ManagerInput),
    Read(ReadJob),
    /// For a connection on this shard's core.
    Notice(ConnectionId, Notice),
    /// For a connection on this shard's core.
    Sent(Ticket, BrokerResult<Sent>),
}

/// Unique for the life of the process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionId {
    pub shard: ShardId,
    pub number: u64,
}

/// What the broker tells a client unasked.
#[derive(Debug)]
pub enum Notice {
    Rebalance {
        group: Arc<str>,
    },
    /// Asks a producer how the transaction of this half message ended.
    CheckTransaction {
        record: Vec<u8>,
    },
    /// The reply to one of the client's requests.
    Reply {
        record: Vec<u8>,
    },
    /// Dropping it tells the asker that no answer will come.
    ClientRequest {
        question: ClientRequest,
        answer_to: oneshot::Sender<ClientResponse>,
    },
}

/// Work for a helper thread.
pub struct ReadJob {
    pub(super) shard: ShardId,
    pub(super) read: Box<dyn FnOnce(&mut Reader) -> Task + Send>,
}

impl ReadJob {
    pub fn run(self, reader: &mut Reader) -> (ShardId, ShardInput) {
        (self.shard, ShardInput::Run((self.read)(reader)))
    }
}

/// Where an answer goes. It travels home as mail, so that only its own core wakes the asker.
#[must_use = "the asker waits until this is sent"]
pub struct Reply<T> {
    pub(super) home: ShardId,
    pub(super) sender: oneshot::Sender<BrokerResult<T>>,
}

impl<T: Send + 'static> Reply<T> {
    pub fn send(self, shard: &mut Shard, answer: BrokerResult<T>) {
        shard.tell(self.home, |_| drop(self.sender.send(answer)));
    }
}
