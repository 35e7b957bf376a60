//! Counts the memory that a connection's calls hold: their requests, and their replies until those
//! are written. It comes from the same budget as Remoting's.
//!
//! A call without room is refused. HTTP/2 interleaves requests, so if they waited instead, a few
//! unfinished ones could hold all the room and wait for each other.

use crate::api::budget::{self, Budget, Pressure};
use crate::broker::BrokerError;
use crate::runtime::{Lease, Signal};
use crate::wire::grpc::Status;
use std::cell::Cell;
use std::rc::Rc;
use std::task::{Context, Poll};

const BYTES_PER_CONNECTION: usize = 64 << 20;
/// Every connection may hold this much, so that a few busy ones cannot shut out the rest.
const ASSURED_BYTES: usize = 24 << 10;
/// What an open connection costs: `ASSURED_BYTES`, and h2's buffers and tables.
pub(super) const CONNECTION_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ChargeKind {
    /// What a call costs by being open.
    Call,
    Request,
    Reply,
}

/// The memory that one connection holds, by `ChargeKind`.
pub(super) struct ConnectionBudget {
    pub core: Rc<Budget>,
    held: [Cell<usize>; 3],
    /// The ticks since part of a reply was last written.
    stuck_ticks: Cell<u32>,
    is_awaited: Cell<bool>,
    emptied: Signal,
}

impl ConnectionBudget {
    pub fn new(core: Rc<Budget>) -> Rc<Self> {
        let (held, stuck_ticks, is_awaited, emptied) = Default::default();
        Rc::new(Self { core, held, stuck_ticks, is_awaited, emptied })
    }

    fn held(&self, kind: ChargeKind) -> usize {
        self.held[kind as usize].get()
    }

    fn total(&self) -> usize {
        self.held.iter().map(Cell::get).sum()
    }

    /// Checks that there is room for more bytes. Other cores draw on the pool for requests too, so
    /// that pool is checked later, when `Charge::grow` takes from it.
    pub fn check_room(&self, kind: ChargeKind, bytes: usize) -> Result<(), Status> {
        let (own, memory) = (self.total() + bytes, self.core.memory);
        let most_pressure = match self.held(ChargeKind::Reply) {
            0..=ASSURED_BYTES => Pressure::OverQuarter,
            _ => Pressure::Low,
        };
        let cause = match kind {
            _ if own <= ASSURED_BYTES => return Ok(()),
            _ if own > BYTES_PER_CONNECTION.min(memory.input.size() / 2) => {
                "the calls of this connection hold too much memory"
            }
            ChargeKind::Call if self.held(kind) > memory.poll_bytes_per_core / 2 => {
                "this connection has too many calls open"
            }
            ChargeKind::Call if !self.core.has_poll_room(self.held(kind), bytes) => {
                budget::TOO_MANY_REQUESTS
            }
            ChargeKind::Reply if self.core.reply_pressure() > most_pressure => {
                budget::TOO_MANY_REPLIES
            }
            _ => return Ok(()),
        };
        Err(BrokerError::busy(cause).into())
    }

    /// Charges the bytes, whether or not there is room for them.
    pub fn charge(self: &Rc<Self>, kind: ChargeKind, bytes: usize) -> Charge {
        let lease = self.core.memory.input.empty_lease();
        let mut charge = Charge { budget: self.clone(), kind, bytes: 0, lease };
        charge.set(bytes);
        charge
    }

    /// Counts a tick, and returns whether the client has stopped reading its replies. It is called
    /// only while memory for replies is short.
    pub fn is_stuck(&self) -> bool {
        let has_replies = self.held(ChargeKind::Reply) > ASSURED_BYTES;
        self.stuck_ticks
            .update(|stuck_ticks| if has_replies { stuck_ticks.saturating_add(1) } else { 0 });
        self.stuck_ticks.get() > budget::STUCK_TICKS
    }

    /// Ready when the connection has no call, and no reply to write.
    pub fn poll_empty(&self, context: &mut Context<'_>) -> Poll<()> {
        self.is_awaited.set(true);
        while self.emptied.poll(context).is_ready() {}
        if self.total() == 0 { Poll::Ready(()) } else { Poll::Pending }
    }
}

pub(super) struct Charge {
    budget: Rc<ConnectionBudget>,
    kind: ChargeKind,
    bytes: usize,
    /// Only a request takes from the pool for input.
    lease: Lease,
}

impl Charge {
    pub fn grow(&mut self, bytes: usize) -> Result<(), Status> {
        self.budget.check_room(self.kind, bytes)?;
        let needs_lease =
            self.kind == ChargeKind::Request && self.budget.total() + bytes > ASSURED_BYTES;
        if needs_lease && !self.lease.grow_to(self.bytes + bytes) {
            return Err(BrokerError::busy(budget::TOO_MUCH_INPUT).into());
        }
        self.set(self.bytes + bytes);
        Ok(())
    }

    pub fn set(&mut self, bytes: usize) {
        let (old, budget) = (std::mem::replace(&mut self.bytes, bytes), &self.budget);
        budget.held[self.kind as usize].update(|held| held - old + bytes);
        match self.kind {
            ChargeKind::Call => budget.core.note_polls(old, bytes),
            ChargeKind::Request => self.lease.set(self.lease.amount().min(bytes)),
            ChargeKind::Reply => budget.core.note_replies(old, bytes),
        }
        if self.kind == ChargeKind::Reply && bytes < old {
            budget.stuck_ticks.take();
        }
        if budget.is_awaited.get() && budget.total() == 0 {
            budget.emptied.raise();
        }
    }

    /// Whether the request holds memory that others need, so that it must be refused if it is slow.
    pub fn holds_scarce_memory(&self) -> bool {
        self.lease.amount() > 0 && self.budget.core.memory.input.is_over_half()
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}
