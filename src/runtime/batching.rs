//! The one rule by which sends are gathered beyond what the disk makes them wait anyway.

use super::reactor;
use std::time::{Duration, Instant};

/// The disk takes about as long for this as for one block.
const SMALL_WRITE_BYTES: usize = 64 << 10;
/// A slow disk must not hold up reads.
const LONGEST_PAUSE: Duration = Duration::from_millis(1);

/// While this lives, the executor is not woken for its sockets.
pub struct InputPause(());

impl InputPause {
    pub fn begin(write_bytes: usize) -> Option<Self> {
        (write_bytes <= SMALL_WRITE_BYTES).then(|| {
            reactor::current().input_paused_until.set(Some(Instant::now() + LONGEST_PAUSE));
            Self(())
        })
    }
}

impl Drop for InputPause {
    fn drop(&mut self) {
        reactor::current().input_paused_until.take();
    }
}
