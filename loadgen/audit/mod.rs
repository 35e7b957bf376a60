//! Checks that consumers receive what producers sent. The logic uses no clocks or sockets.

mod backlog;
mod ledger;
mod live;

pub use backlog::BacklogAudit;
pub use ledger::Ledger;
pub use live::{Guarantees, LiveAudit, Load, NO_OFFSET, SendStatus, SendTarget, Timing};

/// One message as a consumer got it.
#[derive(Clone, Copy, Debug)]
pub struct Delivery {
    pub stamp: crate::payload::Stamp,
    /// The index among this thread's queues.
    pub queue: usize,
    pub offset: u64,
    pub is_intact: bool,
}
