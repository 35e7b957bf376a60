//! Measures a run: its clock, its counters and its latency histograms.

mod clock;
mod tally;
mod timeline;

pub use clock::{Clock, MILLISECOND, Nanos, SECOND, nanos};
pub use tally::{Latencies, Tally};
pub use timeline::{Tick, Timeline};
