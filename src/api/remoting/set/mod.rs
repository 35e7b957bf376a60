//! What a member of a replica set does besides serving requests.
//!
//! It answers `routes` itself. Any other request is served here only while this member leads. If it
//! does not, the connection's `relay` holds the request, and passes it over a `link` to the leader,
//! whose end of that is `link_end`. So a connection outlives any change of leader, unless the fate of
//! one of its sends is unknown.

mod aids;
mod answers;
mod connection;
mod control;
mod heartbeats;
mod held;
mod leaving;
mod link;
mod link_end;
mod relay;
mod roles;
mod routes;

pub(super) use connection::SetConnection;
pub(super) use heartbeats::KeptHeartbeat;

use crate::api::addresses::Addresses;
use crate::broker::Broker;
use crate::model::Tenure;
use crate::peer::Dialer;
use crate::replica::{Address, SetHandle, SetStatus};
use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Instant;

/// Who serves requests now.
#[derive(Clone, PartialEq, Eq)]
enum Leader {
    Here,
    Other(Address),
    Unknown,
}

/// What the connections of one core know of their set.
pub(super) struct Member {
    broker: Broker,
    dialer: Dialer,
    has_shared_address: bool,
    has_route_aids: bool,
    /// A copy, so that a request takes no lock.
    status: RefCell<Arc<SetStatus>>,
    /// `None` from the start of a hand-over.
    tenure: Cell<Option<Tenure>>,
    last_role_change: Cell<Instant>,
    has_led: Cell<bool>,
    /// When a client may last have been given a route with this member as id 0. It may dial only
    /// much later.
    last_offered: Cell<Option<Instant>>,
    /// When a link of a client that sends heartbeats was last open. Such a client asks another
    /// member for its routes.
    last_relayed_for: Cell<Option<Instant>>,
    /// The requests other than sends that this member has taken as the leader, and not answered.
    open_requests: Cell<usize>,
    waiting_for_tick: RefCell<Vec<Weak<SetConnection>>>,
}

impl Member {
    pub fn new(broker: Broker, dialer: Dialer, addresses: &Addresses) -> Rc<Self> {
        Rc::new(Self {
            status: RefCell::new(dialer.set().status()),
            broker,
            dialer,
            has_shared_address: addresses.is_shared,
            has_route_aids: addresses.has_route_aids,
            tenure: Cell::new(None),
            last_role_change: Cell::new(Instant::now()),
            has_led: Cell::new(false),
            last_offered: Cell::new(None),
            last_relayed_for: Cell::new(None),
            open_requests: Cell::new(0),
            waiting_for_tick: RefCell::default(),
        })
    }

    pub fn set(&self) -> &SetHandle {
        self.dialer.set()
    }

    /// The tenure in which requests are taken. The shard learns of a change a moment before the
    /// connections do, so both must agree.
    fn serving(&self) -> Option<Tenure> {
        self.tenure.get().filter(|&tenure| self.is_leading_in(tenure))
    }

    fn is_leading_in(&self, tenure: Tenure) -> bool {
        self.broker.is_leading() && self.broker.tenure() == tenure
    }

    fn leader(&self) -> Leader {
        if self.serving().is_some() {
            return Leader::Here;
        }
        let status = self.status.borrow();
        let other = status.leader.clone().filter(|leader| *leader != status.address);
        other.map_or(Leader::Unknown, Leader::Other)
    }

    /// Reads the newest status.
    fn refresh(&self) -> Arc<SetStatus> {
        let status = self.set().status();
        self.status.replace(status.clone());
        status
    }

    pub fn on_tick(&self) {
        self.refresh();
        let waiting = self.waiting_for_tick.take();
        waiting.iter().filter_map(Weak::upgrade).for_each(|connection| connection.on_tick());
    }
}
