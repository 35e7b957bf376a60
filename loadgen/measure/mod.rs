//! Measures a run: its clock, its counters and its latency histograms.

mod clock;
mod stats;
mod timeline;

pub use clock::{Clock, MILLISECOND, Nanos, SECOND, nanos};
pub use stats::{Latencies, Stats};
pub use timeline::{Tick, Timeline};
