//! What the broker counts and times. `docs/monitoring.md` lists it.
//!
//! Nothing here steers logic, and nothing on the send path locks or allocates.

pub mod counters;
mod histogram;
mod history;
mod meter;
mod timings;

pub use histogram::{Distribution, Histogram};
pub use history::{History, Sample, Totals};
pub use meter::{Meter, Reading, Span};
pub use timings::{CoreMetrics, SendTimes, Stage};

use std::sync::Arc;

/// What every thread may read while the cores write it.
pub struct Metrics {
    /// By executor.
    pub cores: Vec<Arc<CoreMetrics>>,
    pub history: History,
}

impl Metrics {
    pub fn new(cores: usize) -> Self {
        Self { cores: (0..cores).map(|_| Arc::default()).collect(), history: History::default() }
    }

    pub fn totals(&self) -> Totals {
        let mut totals = Totals::default();
        self.cores.iter().for_each(|core| totals.add(core));
        totals
    }
}
