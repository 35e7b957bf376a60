//! What the broker remembers of one gRPC client between its calls.

use super::attempts::Attempts;
use super::budget::{ChargeKind, ConnectionBudget};
use super::client_names::ClientNames;
use super::status::Answer;
use super::stream::Output;
use crate::broker::ConnectionId;
use crate::broker::catalog::Subscriptions;
use crate::runtime::Signal;
use bytes::Bytes;
use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;
use xxhash_rust::xxh3::Xxh3;

/// The shards treat each client as a connection of its own, since several can share a real one.
pub(super) struct Client {
    pub id: ConnectionId,
    pub last_heard: Cell<Duration>,
    pub has_sent_heartbeat: Cell<bool>,
    pub has_leases: Cell<bool>,
    pub attempts: RefCell<Attempts>,
    /// For a producer, digests of the topics in its first settings and of those that it has now.
    pub topic_digests: Cell<Option<[u64; 2]>>,
    /// Its open Telemetry streams, oldest first.
    pub streams: RefCell<Vec<Rc<Telemetry>>>,
    pub name: Arc<str>,
    is_gone: Cell<bool>,
}

impl Client {
    pub fn new(id: ConnectionId, name: Arc<str>) -> Self {
        Self {
            id,
            name,
            last_heard: Cell::default(),
            has_sent_heartbeat: Cell::new(false),
            has_leases: Cell::new(false),
            attempts: RefCell::default(),
            topic_digests: Cell::new(None),
            streams: RefCell::default(),
            is_gone: Cell::new(false),
        }
    }

    pub fn mark_gone(&self) {
        self.is_gone.set(true);
        self.end_telemetry();
    }

    pub fn is_gone(&self) -> bool {
        self.is_gone.get()
    }

    pub fn end_telemetry(&self) {
        self.streams.take().into_iter().for_each(|telemetry| telemetry.must_end.raise());
    }

    /// The newest stream that has brought settings.
    pub fn telemetry(&self) -> Option<Rc<Telemetry>> {
        self.streams.borrow().iter().rfind(|open| open.declared.borrow().is_some()).cloned()
    }

    /// Records a producer's topics. The first set is kept too, since clients add each topic that
    /// they send to.
    pub fn note_topics(&self, topics: &BTreeSet<String>) {
        let mut digest = Xxh3::new();
        for topic in topics {
            digest.update(topic.as_bytes());
            digest.update(b" ");
        }
        let latest = digest.digest();
        self.topic_digests.update(|known| Some([known.map_or(latest, |known| known[0]), latest]));
    }

    pub fn declared(&self) -> Option<Rc<DeclaredRole>> {
        self.telemetry()?.declared.borrow().clone()
    }
}

/// What a client's settings say that it is.
pub(super) enum DeclaredRole {
    Producer { topics: BTreeSet<String> },
    Consumer { group: String, is_push: bool, subscriptions: Arc<Subscriptions> },
}

/// One of a client's open Telemetry streams.
pub(super) struct Telemetry {
    pub declared: RefCell<Option<Rc<DeclaredRole>>>,
    pub must_end: Signal,
    /// Check-backs sent down this stream use these names.
    pub client_names: RefCell<ClientNames>,
    pub output: RefCell<Output>,
    pub budget: Rc<ConnectionBudget>,
}

impl Telemetry {
    pub fn send(&self, command: Bytes) -> Answer<()> {
        self.budget.check_room(ChargeKind::Reply, command.len())?;
        self.output.borrow_mut().send(command, None);
        Ok(())
    }
}
