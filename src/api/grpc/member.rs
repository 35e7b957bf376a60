//! What the gRPC adapter does as its member of a replica set gains and loses the lead.
//!
//! A connection keeps the path that it was given at its start. When that path is no longer right,
//! the connection is *drained*: the client gets a GOAWAY, its open calls are answered, and it makes
//! a new connection for the next ones.

use super::Grpc;
use super::connection::{Connection, Path};
use crate::peer::Dialer;
use crate::replica::{RoleChange, SetStatus};
use std::cell::Cell;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How long a connection or a call waits for a leader.
pub(super) const HOLD_TIME: Duration = Duration::from_millis(2500);
/// For this long into a hand-over, the calls that crossed the GOAWAY are still served. It is over
/// sooner if all connections have closed.
const CROSSING_TIME: Duration = Duration::from_millis(200);
/// Clients ask for their routes every 30 s.
const ROUTE_LIFETIME: Duration = Duration::from_secs(33);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Leading,
    HandingOver { since: Instant },
    Following,
}

pub(super) struct Member {
    pub dialer: Dialer,
    role: Cell<Role>,
    leaderless_since: Cell<Option<Instant>>,
    /// When a route last named one member alone, and so left its client no other to move to.
    pub last_single_route: Cell<Option<Instant>>,
}

impl Member {
    pub fn new(dialer: Dialer) -> Self {
        let leaderless_since = Cell::new(Some(Instant::now()));
        Self {
            dialer,
            role: Cell::new(Role::Following),
            leaderless_since,
            last_single_route: Cell::default(),
        }
    }

    pub fn status(&self) -> Arc<SetStatus> {
        self.dialer.set().status()
    }

    pub fn is_leading(&self) -> bool {
        self.role.get() == Role::Leading
    }

    /// Once the set has had no leader for long, new connections do not wait, so they get routes at once.
    pub fn hold_time_left(&self) -> Duration {
        HOLD_TIME
            .saturating_sub(self.leaderless_since.get().map_or(Duration::ZERO, |at| at.elapsed()))
    }

    fn is_taking_crossed_calls(&self) -> bool {
        matches!(self.role.get(), Role::HandingOver { since } if since.elapsed() < CROSSING_TIME)
    }
}

impl Grpc {
    pub(super) fn takes_calls_of(&self, connection: &Connection) -> bool {
        self.member.as_ref().is_none_or(|member| {
            member.is_leading() || (connection.is_draining() && member.is_taking_crossed_calls())
        })
    }

    pub(super) fn change_role(&self, change: RoleChange) {
        let Some(member) = &self.member else { return };
        member.role.set(match change {
            RoleChange::Lead { .. } => Role::Leading,
            RoleChange::HandOver => Role::HandingOver { since: Instant::now() },
            RoleChange::Follow => Role::Following,
        });
        for connection in self.connections.borrow().values() {
            match connection.path.get() {
                // Nobody knows whether these calls have taken effect.
                Path::Local if change == RoleChange::Follow && connection.has_open_calls() => {
                    connection.close();
                }
                Path::Local => connection.drain(),
                Path::Undecided | Path::Relayed => connection.wake_driver.raise(),
            }
        }
    }

    pub(super) fn note_set_change(&self) {
        let Some(member) = &self.member else { return };
        let status = member.status();
        let since = member.leaderless_since.get().unwrap_or_else(Instant::now);
        member.leaderless_since.set(status.leader.is_none().then_some(since));
        let can_relay = status.leader.is_some() && !status.is_leader() && !member.is_leading();
        for connection in self.connections.borrow().values() {
            match connection.path.get() {
                Path::Local if can_relay => connection.drain(),
                Path::Local => {}
                Path::Undecided | Path::Relayed => connection.wake_driver.raise(),
            }
        }
    }

    /// A client whose route lists several members moves on by itself when this one stops. Others need
    /// time: for their next route, or for a load balancer to see that this member is not ready.
    pub(super) fn has_clients_to_wait_for(&self) -> bool {
        let last_single_route = self.member.as_ref().and_then(|it| it.last_single_route.get());
        last_single_route.is_some_and(|at| at.elapsed() < ROUTE_LIFETIME)
            || (self.addresses.is_shared && !self.connections.borrow().is_empty())
    }

    /// Once this is false during a hand-over, no further call is taken.
    pub(super) fn has_calls_to_answer(&self) -> bool {
        let may_take_more = self.member.as_ref().is_some_and(Member::is_taking_crossed_calls);
        let connections = self.connections.borrow();
        connections.values().any(|it| it.has_open_calls() || (may_take_more && it.is_draining()))
    }
}
