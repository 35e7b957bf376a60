//! The memory that calls hold: their requests, and their replies until those are written.
//!
//! A call without room is refused. HTTP/2 interleaves requests, so if they waited instead, a few
//! unfinished ones could hold all the room and wait for each other.

use crate::runtime::Signal;
use crate::wire::grpc::{Code, Status};
use std::cell::Cell;
use std::rc::Rc;
use std::task::{Context, Poll};

const BYTES_PER_CONNECTION: usize = 64 << 20;
const BYTES_PER_CORE: usize = 96 << 20;
/// Every connection may hold this much, so that a few busy ones cannot shut out the rest.
const ASSURED_BYTES: usize = 32 << 10;

#[derive(Default)]
pub(super) struct CoreBudget(Cell<usize>);

/// Of one connection.
pub(super) struct Budget {
    core: Rc<CoreBudget>,
    held: Cell<usize>,
    is_watched: Cell<bool>,
    emptied: Signal,
}

impl Budget {
    pub fn new(core: Rc<CoreBudget>) -> Rc<Self> {
        let (held, is_watched, emptied) = Default::default();
        Rc::new(Self { core, held, is_watched, emptied })
    }

    pub fn check_room(&self, bytes: usize) -> Result<(), Status> {
        let (own, core) = (self.held.get() + bytes, self.core.0.get() + bytes);
        let (whose, limit) = if own > BYTES_PER_CONNECTION {
            ("connection", BYTES_PER_CONNECTION)
        } else if core > BYTES_PER_CORE && own > ASSURED_BYTES {
            ("core", BYTES_PER_CORE)
        } else {
            return Ok(());
        };
        let cause = format!("the calls of one {whose} hold at most {} MiB", limit >> 20);
        Err(Status::new(Code::TooManyRequests, cause))
    }

    /// Whether there is room or not.
    pub fn charge(self: &Rc<Self>, bytes: usize) -> Charge {
        let mut charge = Charge { budget: self.clone(), bytes: 0 };
        charge.set(bytes);
        charge
    }

    /// Ready when the connection has no call, and no reply to write.
    pub fn poll_empty(&self, context: &mut Context<'_>) -> Poll<()> {
        self.is_watched.set(true);
        while self.emptied.poll(context).is_ready() {}
        if self.held.get() == 0 { Poll::Ready(()) } else { Poll::Pending }
    }
}

pub(super) struct Charge {
    budget: Rc<Budget>,
    bytes: usize,
}

impl Charge {
    pub fn grow(&mut self, bytes: usize) -> Result<(), Status> {
        self.budget.check_room(bytes)?;
        self.set(self.bytes + bytes);
        Ok(())
    }

    pub fn set(&mut self, bytes: usize) {
        let (old, budget) = (std::mem::replace(&mut self.bytes, bytes), &self.budget);
        budget.held.update(|held| held - old + bytes);
        budget.core.0.update(|held| held - old + bytes);
        if budget.is_watched.get() && budget.held.get() == 0 {
            budget.emptied.raise();
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}
