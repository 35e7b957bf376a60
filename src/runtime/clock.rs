//! Reads the system's clocks for the drivers, which pass the time on to the logic.

use crate::model::Now;
use std::time::{Duration, Instant, SystemTime};

#[derive(Clone, Copy, Debug)]
pub struct Clock {
    started: Instant,
}

impl Clock {
    pub fn start() -> Self {
        Self { started: Instant::now() }
    }

    pub fn uptime(&self) -> Duration {
        self.started.elapsed()
    }

    /// The instant of an uptime, or `None` if that is too far away to represent.
    pub(super) fn instant_at(&self, uptime: Duration) -> Option<Instant> {
        self.started.checked_add(uptime)
    }

    pub fn now(&self) -> Now {
        let wall = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64;
        Now { wall, uptime: self.uptime() }
    }
}
