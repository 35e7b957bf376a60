//! What the executors share with the thread that registers with one name server.

use super::lock;
use super::peers::Peer;
use super::standing::Standing;
use crate::broker::catalog::Topic;
use flume::{Receiver, Sender};
use futures_channel::oneshot;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

/// Its creator waits until the last clone is dropped.
pub(super) type Waiter = Arc<oneshot::Sender<()>>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RegistrationStatus {
    pub is_reachable: bool,
    pub is_registered: bool,
    pub is_ringmq: bool,
    /// It holds the users, rules and groups of this broker's cluster.
    pub has_definitions: bool,
    /// Stays set while the name server is unreachable.
    pub is_name_taken: bool,
    /// Why the broker is not registered.
    pub problem: Option<String>,
}

#[derive(Clone)]
pub(super) struct AllTopics {
    /// Whether topics are created at their first use, which can change while the broker runs.
    pub auto_create: bool,
    /// In the order of their names.
    pub topics: Arc<[Arc<Topic>]>,
    /// The permissions that any topic may show.
    pub offered_perms: u32,
    /// It comes with the topics, so that a new leader never registers older ones.
    pub standing: Option<Standing>,
}

/// The changes that the registrar has not yet read. A newer change replaces an older one, so this
/// stays bounded while a name server is slow.
#[derive(Default)]
pub(super) struct PendingUpdates {
    pub all_topics: Option<AllTopics>,
    /// These are newer than `all_topics`. The value is `None` for a topic that does not exist.
    pub topics: BTreeMap<Arc<str>, Option<Arc<Topic>>>,
    pub waiters: Vec<Waiter>,
    pub is_stopping: bool,
}

pub(super) struct NameServer {
    pub address: String,
    status: Mutex<RegistrationStatus>,
    updates: Mutex<PendingUpdates>,
    wakeup: (Sender<()>, Receiver<()>),
}

impl NameServer {
    pub fn new(address: String) -> Self {
        Self {
            address,
            status: Mutex::default(),
            updates: Mutex::default(),
            wakeup: flume::bounded(1),
        }
    }

    pub fn status(&self) -> RegistrationStatus {
        lock(&self.status).clone()
    }

    /// ringmq's name server is called like a broker, with a signature.
    pub fn peer(&self) -> Peer {
        match self.status().is_ringmq {
            true => Peer::Broker(self.address.clone()),
            false => Peer::NameServer(self.address.clone()),
        }
    }

    /// Returns whether it has changed.
    pub fn set_status(&self, status: &RegistrationStatus) -> bool {
        std::mem::replace(&mut *lock(&self.status), status.clone()) != *status
    }

    pub fn notify(&self, write: impl FnOnce(&mut PendingUpdates)) {
        write(&mut lock(&self.updates));
        let _ = self.wakeup.0.try_send(());
    }

    /// Blocks until there are updates, or the time is up.
    pub fn take_updates(&self, timeout: Duration) -> PendingUpdates {
        let _ = self.wakeup.1.recv_timeout(timeout);
        std::mem::take(&mut lock(&self.updates))
    }
}
