//! The current time, which logic gets as an argument. Only the drivers read clocks, so that a
//! simulation can control time.

use std::time::Duration;

/// Wall-clock milliseconds since 1970, as the protocols carry them.
pub type UnixMillis = i64;

/// Milliseconds for which brokers have run on this store. Neither downtime nor a step of the wall
/// clock adds to it.
pub type RunningMillis = i64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Now {
    /// May jump in either direction.
    pub wall: UnixMillis,
    /// Since the process started; never decreases. Deadlines count in this.
    pub uptime: Duration,
}
