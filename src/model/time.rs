//! Time as logic receives it. Only drivers read clocks.

use std::time::Duration;

/// Wall-clock milliseconds since 1970, as the protocols carry them.
pub type UnixMillis = i64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Now {
    /// May jump in either direction.
    pub wall: UnixMillis,
    /// Since the process started; never decreases. Deadlines count in this.
    pub uptime: Duration,
}
