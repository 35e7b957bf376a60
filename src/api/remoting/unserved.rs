//! What a connection has received and not served yet, and how long that may wait.

use crate::api::budget::SLOW_REQUEST;
use crate::runtime::{Lease, Pool};
use std::time::Duration;

/// This much is never refused, so that a request's header can arrive and be answered.
const STEP_BYTES: usize = 2 << 10;
/// A request may arrive just after a wait began, and then sit through the next one too. With the
/// 100 ms between looks at the clock, that is a second.
const PATIENCE: Duration = Duration::from_millis(400);

pub(super) struct Unserved {
    pub bytes: Vec<u8>,
    pub claim: Claim,
}

/// The accounts of the unserved bytes, apart from them so that both can be borrowed.
pub(super) struct Claim {
    pool: &'static Pool,
    lease: Lease,
    /// How large the bytes must grow before anything can be served.
    pub needed: usize,
    /// The rest of a refused frame.
    pub to_skip: usize,
    first_frame_since: Option<Duration>,
    wait: Option<Wait>,
}

/// It lasts until all that had arrived when it began is dealt with, and there is room again.
struct Wait {
    since: Duration,
    last_look: Duration,
    bytes_left: usize,
}

impl Unserved {
    pub fn new(pool: &'static Pool) -> Self {
        let lease = pool.empty_lease();
        let claim =
            Claim { pool, lease, needed: 0, to_skip: 0, first_frame_since: None, wait: None };
        Self { bytes: Vec::new(), claim }
    }

    /// Keeps `rest` behind the bytes that are there, in as much memory as has been claimed.
    pub fn keep(&mut self, rest: &[u8]) {
        let (Self { bytes, claim }, length) = (self, rest.len());
        let wanted = claim.needed.max(bytes.len() + length).next_multiple_of(STEP_BYTES);
        if wanted <= claim.lease.amount() / 4 {
            claim.lease.set(wanted);
            bytes.shrink_to(wanted);
        }
        bytes.reserve_exact(claim.lease.amount().saturating_sub(bytes.len()));
        bytes.extend_from_slice(rest);
    }
}

impl Claim {
    /// Returns whether there is memory for this many unserved bytes.
    pub fn hold(&mut self, bytes: usize) -> bool {
        if bytes <= STEP_BYTES && self.lease.amount() == 0 {
            self.lease.set(STEP_BYTES);
        }
        self.lease.grow_to(bytes.next_multiple_of(STEP_BYTES))
    }

    /// Claims the whole of a frame at once, so that a frame that was let in can always finish.
    pub fn hold_frame(&mut self, bytes: usize, now: Duration) -> bool {
        let is_slow = *self.first_frame_since.get_or_insert(now) + SLOW_REQUEST <= now;
        let makes_way = is_slow && bytes > STEP_BYTES && self.pool.is_over_half();
        let is_held = !makes_way && self.hold(bytes);
        self.needed = if is_held { bytes } else { 0 };
        is_held
    }

    pub fn is_receiving_much(&self) -> bool {
        self.needed > STEP_BYTES
    }

    /// Whether a request that finds no room may wait for it. `arrived` counts the bytes from that
    /// request on.
    pub fn may_wait(&mut self, now: Duration, arrived: impl FnOnce() -> usize) -> bool {
        let wait = self.wait.get_or_insert_with(|| Wait {
            since: now,
            last_look: now,
            bytes_left: arrived(),
        });
        // Looks come every 100 ms, so a longer gap is a pause of the whole process.
        if std::mem::replace(&mut wait.last_look, now) + PATIENCE <= now {
            wait.since = now;
        }
        now < wait.since + PATIENCE
    }

    pub fn end_frame(&mut self, bytes: usize, had_room: bool) {
        (self.needed, self.first_frame_since) = (0, None);
        self.wait.take_if(|wait| {
            wait.bytes_left = wait.bytes_left.saturating_sub(bytes);
            wait.bytes_left == 0 && had_room
        });
    }
}
