//! The bytes that a connection has received and not served yet: the memory reserved for them, and
//! how long they may wait.

use crate::api::budget::SLOW_REQUEST;
use crate::runtime::{Lease, Pool};
use std::sync::LazyLock;
use std::time::Duration;

/// Memory is reserved in steps of this size. The first step is never refused, so that a request's
/// header can always arrive and be answered.
pub(super) const STEP_BYTES: usize = 2 << 10;
/// How long a request waits for credit before it is refused. It may arrive just after one wait
/// began and sit through the next too. With 100 ms between ticks, the refusal still comes within a
/// second.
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

/// The memory reserved for the pending bytes. It is a type of its own so that both can be borrowed
/// at once.
pub(super) struct Reservation {
    pool: &'static Pool,
    lease: Lease,
    overdraft: Option<Lease>,
    /// How large the bytes must grow before anything can be served.
    pub needed: usize,
    /// How many bytes of a refused frame are still to come.
    pub to_skip: usize,
    first_frame_since: Option<Duration>,
    wait: Option<RoomWait>,
}

/// A wait for credit. It lasts until all the bytes that had arrived when it began are served or
/// refused, and there is room again.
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

    /// Appends `rest` to the pending bytes, and sizes their buffer to the reservation.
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
    /// Returns whether there is memory for this many pending bytes.
    fn hold(&mut self, bytes: usize) -> bool {
        if bytes <= STEP_BYTES && self.lease.amount() == 0 {
            self.lease.set(STEP_BYTES);
        }
        self.lease.grow_to(bytes.next_multiple_of(STEP_BYTES))
    }

    /// Reserves memory even if the pool is full, for bytes that have been read and must not be
    /// dropped. Reads get small before the pool fills, so each connection exceeds it by only a step
    /// or two.
    fn force_hold(&mut self, bytes: usize) {
        self.lease.set(self.lease.amount().max(bytes.next_multiple_of(STEP_BYTES)));
    }

    /// Reserves memory for a whole request and all that follows it, so that it can wait. Returns
    /// whether it may wait.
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

    /// Reserves memory for the whole of a frame at once, so that an accepted frame can always
    /// finish.
    pub fn hold_frame(&mut self, bytes: usize, now: Duration) -> bool {
        let must_yield = self.is_too_slow(false, now) && bytes > STEP_BYTES;
        let is_held = !must_yield && self.hold(bytes);
        self.needed = if is_held { bytes } else { 0 };
        is_held
    }

    /// Reserves memory for a frame that must not be refused. Returns false if the frame has to wait
    /// for memory, and then reserves only what has `arrived`.
    pub fn hold_frame_or_wait(&mut self, bytes: usize, arrived: usize) -> bool {
        let fits = self.hold(bytes);
        if !fits && self.overdraft.is_none() {
            self.overdraft = OVERDRAFT.take(1);
        }
        let is_held = fits || self.overdraft.is_some();
        self.force_hold(if is_held { bytes } else { arrived });
        self.needed = if is_held { bytes } else { 0 };
        // Time spent waiting for memory does not count as the sender being slow.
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
        // Ticks come every 100 ms, so a longer gap means that the whole process was paused.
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
