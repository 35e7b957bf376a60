//! What a connection has received and not served yet, and how long that may wait.

use crate::api::budget::SLOW_REQUEST;
use crate::runtime::{Lease, Pool};
use std::sync::LazyLock;
use std::time::Duration;

/// This much is never refused, so that a request's header can arrive and be answered.
pub(super) const STEP_BYTES: usize = 2 << 10;
/// A request may arrive just after a wait began, and then sit through the next one too. With the
/// 100 ms between looks at the clock, that is a second.
const MOST_WAIT: Duration = Duration::from_millis(400);

/// While memory is short, a one-way request may take this long to arrive. It cannot be told to come
/// again, but a sender that has stopped must not hold the memory for ever.
const SLOW_ONE_WAY_REQUEST: Duration = Duration::from_secs(30);

/// The right to take more memory than there is, for one frame in the whole broker. Without it, the
/// beginnings of frames that wait could fill the pool, and none of them would ever finish.
static OVERDRAFT: LazyLock<Pool> = LazyLock::new(|| Pool::new(1));

pub(super) struct PendingInput {
    pub bytes: Vec<u8>,
    pub reservation: Reservation,
}

/// The accounts of the unserved bytes, apart from them so that both can be borrowed.
pub(super) struct Reservation {
    pool: &'static Pool,
    lease: Lease,
    overdraft: Option<Lease>,
    /// How large the bytes must grow before anything can be served.
    pub needed: usize,
    /// The rest of a refused frame.
    pub to_skip: usize,
    first_frame_since: Option<Duration>,
    wait: Option<RoomWait>,
}

/// It lasts until all that had arrived when it began is dealt with, and there is room again.
struct RoomWait {
    since: Duration,
    last_tick: Duration,
    bytes_left: usize,
}

impl PendingInput {
    pub fn new(pool: &'static Pool) -> Self {
        let lease = pool.empty_lease();
        let reservation = Reservation {
            pool,
            lease,
            overdraft: None,
            needed: 0,
            to_skip: 0,
            first_frame_since: None,
            wait: None,
        };
        Self { bytes: Vec::new(), reservation }
    }

    /// Keeps `rest` behind the bytes that are there, in as much memory as has been claimed.
    pub fn keep(&mut self, rest: &[u8]) {
        let (Self { bytes, reservation }, length) = (self, rest.len());
        let wanted = reservation.needed.max(bytes.len() + length).next_multiple_of(STEP_BYTES);
        if wanted <= reservation.lease.amount() / 4 {
            reservation.lease.set(wanted);
        }
        bytes.shrink_to(reservation.lease.amount());
        bytes.reserve_exact(reservation.lease.amount().saturating_sub(bytes.len()));
        bytes.extend_from_slice(rest);
    }
}

impl Reservation {
    /// Returns whether there is memory for this many unserved bytes.
    fn hold(&mut self, bytes: usize) -> bool {
        if bytes <= STEP_BYTES && self.lease.amount() == 0 {
            self.lease.set(STEP_BYTES);
        }
        self.lease.grow_to(bytes.next_multiple_of(STEP_BYTES))
    }

    /// For bytes that have been read and must not be dropped. Reads get small before the pool is
    /// full, so this takes it only a step or two a connection beyond its size.
    fn force_hold(&mut self, bytes: usize) {
        self.lease.set(self.lease.amount().max(bytes.next_multiple_of(STEP_BYTES)));
    }

    /// Holds the bytes from a whole request on, so that it can wait. Returns whether it may.
    pub fn hold_for(&mut self, is_one_way: bool, bytes: usize) -> bool {
        if is_one_way {
            self.force_hold(bytes);
        }
        self.hold(bytes)
    }

    /// Whether a frame has been arriving for so long that it must make way for others.
    pub fn is_too_slow(&mut self, is_one_way: bool, now: Duration) -> bool {
        let limit = if is_one_way { SLOW_ONE_WAY_REQUEST } else { SLOW_REQUEST };
        *self.first_frame_since.get_or_insert(now) + limit <= now && self.pool.is_over_half()
    }

    /// Claims the whole of a frame at once, so that a frame that was let in can always finish.
    pub fn hold_frame(&mut self, bytes: usize, now: Duration) -> bool {
        let must_yield = self.is_too_slow(false, now) && bytes > STEP_BYTES;
        let is_held = !must_yield && self.hold(bytes);
        self.needed = if is_held { bytes } else { 0 };
        is_held
    }

    /// For a frame that must not be refused. Returns false if it has to wait for memory, and then
    /// holds only what has `arrived`.
    pub fn hold_frame_or_wait(&mut self, bytes: usize, arrived: usize) -> bool {
        let fits = self.hold(bytes);
        if !fits && self.overdraft.is_none() {
            self.overdraft = OVERDRAFT.take(1);
        }
        let is_held = fits || self.overdraft.is_some();
        self.force_hold(if is_held { bytes } else { arrived });
        self.needed = if is_held { bytes } else { 0 };
        // The time that it waits is not its sender's slowness.
        self.first_frame_since.take_if(|_| !is_held);
        is_held
    }

    pub fn is_receiving_much(&self) -> bool {
        self.needed > STEP_BYTES
    }

    /// Whether a request that finds no room may wait for it. `arrived` counts the bytes from that
    /// request on.
    pub fn may_wait(&mut self, now: Duration, arrived: impl FnOnce() -> usize) -> bool {
        let wait = self.wait.get_or_insert_with(|| RoomWait {
            since: now,
            last_tick: now,
            bytes_left: arrived(),
        });
        // Looks come every 100 ms, so a longer gap is a pause of the whole process.
        if std::mem::replace(&mut wait.last_tick, now) + MOST_WAIT <= now {
            wait.since = now;
        }
        now < wait.since + MOST_WAIT
    }

    pub fn end_frame(&mut self, bytes: usize, had_room: bool) {
        (self.needed, self.first_frame_since) = (0, None);
        if self.overdraft.take().is_some() {
            self.lease.set(0);
        }
        self.wait.take_if(|wait| {
            wait.bytes_left = wait.bytes_left.saturating_sub(bytes);
            wait.bytes_left == 0 && had_room
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn when_waiting_frames_fill_the_pool_one_at_a_time_goes_on() {
        const FRAME: usize = 8 * STEP_BYTES;
        let pool: &Pool = Box::leak(Box::new(Pool::new(2 * STEP_BYTES)));
        let [mut first, mut second] = [(); 2].map(|()| PendingInput::new(pool).reservation);
        assert!(first.hold(STEP_BYTES) && second.hold(STEP_BYTES));

        assert!(first.hold_frame_or_wait(FRAME, STEP_BYTES));
        assert!(!second.hold_frame_or_wait(FRAME, STEP_BYTES));
        first.end_frame(FRAME, true);

        assert_eq!(pool.used(), STEP_BYTES);
        assert!(second.hold_frame_or_wait(FRAME, STEP_BYTES));
    }
}
