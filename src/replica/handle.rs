//! How other threads see the member that runs on the commit core, and give it commands.

use super::{Address, SetStatus};
use futures_channel::oneshot;
use std::sync::{Arc, Mutex, PoisonError};

/// Only the leader takes these. Each may be given again, and succeeds if it is done already.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Command {
    /// Lets the broker at this address join. It is answered once the invitation is committed.
    Add(Address),
    /// It is answered once that is committed. A leader that is to go hands over instead, and answers
    /// [`CommandError::NotLeader`].
    Remove(Address),
    /// Hands over to this member. It is answered when the hand-over begins.
    Transfer(Address),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CommandError {
    /// The same command may succeed a moment later, at the leader.
    #[error("this member does not lead the set")]
    NotLeader,
    /// The same command may succeed a moment later.
    #[error("another change of the set is under way")]
    Busy,
    #[error("{0}")]
    Refused(String),
}

pub type CommandReply = oneshot::Sender<Result<(), CommandError>>;

#[derive(Clone)]
pub struct SetHandle {
    /// Locked only to clone or to replace the pointer, and never for a message.
    status: Arc<Mutex<Arc<SetStatus>>>,
    deliver: Arc<dyn Fn(Command, CommandReply) + Send + Sync>,
}

impl SetHandle {
    pub fn new(
        status: SetStatus,
        deliver: impl Fn(Command, CommandReply) + Send + Sync + 'static,
    ) -> Self {
        Self { status: Arc::new(Mutex::new(Arc::new(status))), deliver: Arc::new(deliver) }
    }

    pub fn status(&self) -> Arc<SetStatus> {
        self.status.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Returns the status that it replaces.
    pub fn publish(&self, status: SetStatus) -> Arc<SetStatus> {
        let status = Arc::new(status);
        std::mem::replace(&mut self.status.lock().unwrap_or_else(PoisonError::into_inner), status)
    }

    pub async fn run(&self, command: Command) -> Result<(), CommandError> {
        let (reply, answer) = oneshot::channel();
        (self.deliver)(command, reply);
        answer.await.unwrap_or(Err(CommandError::NotLeader))
    }
}
