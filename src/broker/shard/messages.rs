//! What goes in and out of a shard.

use super::Replica;
use super::context::Context;
use crate::broker::admin::client_request::{ClientRequest, ClientResponse};
use crate::broker::produce::send::{Sent, Ticket};
use crate::broker::{BrokerResult, Services};
use crate::model::{RunningMillis, ShardId, Tenure};
use crate::replica::RoleChange;
use crate::store::{
    Append, CleanerInput, CleanerRequest, CommitInput, Dispatch, ManagerInput, Reader, ViewUpdate,
};
use futures_channel::oneshot;
use std::sync::Arc;

type Work = dyn FnOnce(&mut Services, &mut Context<'_>) + Send;

/// Work for a shard's services.
pub struct Task(pub(super) Box<Work>);

/// One queue carries them all, so a request never overtakes the entries that were acknowledged
/// before it was made.
pub enum ShardInput {
    Dispatch(Dispatch),
    Outcomes(Vec<Append>),
    View(ViewUpdate),
    Cleaner(CleanerRequest),
    /// It runs only with the services of this tenure.
    Run(Tenure, Task),
    Role(RoleChange),
    /// The running time at an uptime of zero, which follows the leader's.
    ClockOrigin(RunningMillis),
    /// A member closes its store, and opens it again. These come only while the shard follows.
    Close,
    Open(Box<Replica>),
    /// Only wakes the shard, for a deadline.
    Alarm,
}

/// A message, and the role that it is for.
pub enum Output {
    Shard(ShardId, ShardInput),
    Commit(CommitInput),
    Manager(ManagerInput),
    Cleaner(CleanerInput),
    Read(ReadJob),
    Client(ClientOutput),
}

/// For a connection on the core of the shard that gives it.
pub enum ClientOutput {
    Notice(ConnectionId, Notice),
    Sent(Ticket, BrokerResult<Sent>),
    /// For all of the core's connections.
    Role(RoleChange),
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
        request: ClientRequest,
        answer_to: oneshot::Sender<ClientResponse>,
    },
}

/// Work for a helper thread.
pub struct ReadJob {
    pub(super) shard: ShardId,
    pub(super) tenure: Tenure,
    pub(super) read: Box<dyn FnOnce(&mut Reader) -> Task + Send>,
}

impl ReadJob {
    pub fn run(self, reader: &mut Reader) -> Output {
        Output::Shard(self.shard, ShardInput::Run(self.tenure, (self.read)(reader)))
    }
}

/// Where an answer goes. It travels through the asker's shard, so that no other core wakes the
/// asker's task.
#[must_use = "the asker waits until this is sent"]
pub(in crate::broker) struct Reply<T> {
    home: ShardId,
    sender: oneshot::Sender<BrokerResult<T>>,
}

impl<T: Send + 'static> Reply<T> {
    pub fn new(home: ShardId) -> (Self, oneshot::Receiver<BrokerResult<T>>) {
        let (sender, answer) = oneshot::channel();
        (Self { home, sender }, answer)
    }

    pub fn send(self, cx: &mut Context<'_>, answer: BrokerResult<T>) {
        cx.run_on(self.home, |_| drop(self.sender.send(answer)));
    }
}
