//! The time of one run, as plain integers.

use std::time::{Duration, Instant, SystemTime};

/// Nanoseconds: since the run began, or between two such times.
pub type Nanos = u64;

pub const MILLISECOND: Nanos = 1_000_000;
pub const SECOND: Nanos = 1_000_000_000;

pub fn nanos(time: Duration) -> Nanos {
    time.as_nanos() as Nanos
}

#[derive(Clone, Copy)]
pub struct Clock {
    start: Instant,
    unix_start: Nanos,
}

impl Clock {
    pub fn start() -> Self {
        // In this order the wall time errs towards late, so no timer is wrongly called early.
        let start = Instant::now();
        Self { start, unix_start: SystemTime::UNIX_EPOCH.elapsed().map_or(0, nanos) }
    }

    pub fn now(&self) -> Nanos {
        nanos(self.start.elapsed())
    }

    pub fn unix_millis(&self, time: Nanos) -> u64 {
        (self.unix_start + time) / MILLISECOND
    }

    /// The first moment from `time` on at which the wall clock shows a whole millisecond.
    pub fn round_up_to_millisecond(&self, time: Nanos) -> Nanos {
        (self.unix_start + time).next_multiple_of(MILLISECOND) - self.unix_start
    }
}
