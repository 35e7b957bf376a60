//! What the broker counts and times. `docs/reference/metrics.md` lists it.
//!
//! No decision of the broker depends on them, and recording a send neither locks nor allocates.

pub mod counters;
mod histogram;
mod history;
mod last_minute;
mod meter;
mod timings;

pub use histogram::{Distribution, Histogram};
pub use history::{History, Sample, Totals};
pub use meter::{Meter, Reading, Span};
pub use timings::{CoreMetrics, SendTimes, Stage};

use last_minute::LastMinute;
use std::sync::Arc;
use std::time::Duration;

/// What every thread may read while the cores write it.
pub struct Metrics {
    /// One for each executor.
    pub cores: Vec<Arc<CoreMetrics>>,
    pub history: History,
    last_minute: LastMinute,
}

impl Metrics {
    pub fn new(cores: usize) -> Self {
        let cores = (0..cores).map(|_| Arc::default()).collect();
        Self { cores, history: History::default(), last_minute: LastMinute::default() }
    }

    pub fn totals(&self) -> Totals {
        let mut totals = Totals::default();
        self.cores.iter().for_each(|core| totals.add(core));
        totals
    }

    /// Must be called once a second, with the totals of that moment.
    pub fn end_second(&self, totals: &Totals) {
        self.last_minute.push(totals.sends.clone());
    }

    pub fn sends_of_last_minute(&self) -> Distribution {
        // This is read first, so that none of its counts is higher than the current total.
        let earlier = self.last_minute.start();
        self.totals().sends.since(&earlier)
    }

    /// The longest time that a send has taken since the broker started.
    pub fn longest_send(&self) -> Duration {
        let micros = self.cores.iter().map(|core| core.longest_send_micros.get()).max();
        Duration::from_micros(micros.unwrap_or(0))
    }

    /// The position up to which the log is synced.
    pub fn synced_until(&self) -> u64 {
        self.cores.iter().map(|core| core.synced_until.get()).max().unwrap_or(0)
    }
}
