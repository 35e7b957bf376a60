//! A histogram of durations, with four buckets for each doubling of the time.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

const STEPS: usize = 4;
/// The second to last bucket ends at 2^26 µs, about a minute. The last takes everything longer.
const BUCKETS: usize = 25 * STEPS + 1;

/// A counter that only one thread writes, so it needs no locked instruction. Any thread may read
/// it.
#[derive(Debug, Default)]
pub(super) struct SingleWriterCounter(AtomicU64);

impl SingleWriterCounter {
    pub fn add(&self, amount: u64) {
        self.set(self.get().wrapping_add(amount));
    }

    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// A bucket includes its upper bound, as in Prometheus.
fn bucket_of(micros: u64) -> usize {
    let below = micros.saturating_sub(1);
    let shift = (below | STEPS as u64).ilog2() - STEPS.ilog2();
    (shift as usize * STEPS + (below >> shift) as usize).min(BUCKETS - 1)
}

fn upper_bound(bucket: usize) -> Duration {
    let shift = (bucket / STEPS).saturating_sub(1);
    Duration::from_micros(((bucket - shift * STEPS) as u64 + 1) << shift)
}

/// Only one thread may record.
#[derive(Debug)]
pub struct Histogram {
    counts: [SingleWriterCounter; BUCKETS],
    micros: SingleWriterCounter,
}

impl Default for Histogram {
    fn default() -> Self {
        Self {
            counts: std::array::from_fn(|_| SingleWriterCounter::default()),
            micros: SingleWriterCounter::default(),
        }
    }
}

impl Histogram {
    /// Counts `events` that each took this long.
    pub fn record(&self, took: Duration, events: u64) {
        let micros = took.as_micros() as u64;
        self.counts[bucket_of(micros)].add(events);
        self.micros.add(micros.wrapping_mul(events));
    }
}

/// A copy of some histograms' counts.
#[derive(Clone, Debug)]
pub struct Distribution {
    counts: [u64; BUCKETS],
    micros: u64,
}

impl Default for Distribution {
    fn default() -> Self {
        Self { counts: [0; BUCKETS], micros: 0 }
    }
}

impl Distribution {
    pub fn of(histogram: &Histogram) -> Self {
        let mut copy = Self::default();
        copy.add(histogram);
        copy
    }

    pub fn add(&mut self, histogram: &Histogram) {
        self.counts.iter_mut().zip(&histogram.counts).for_each(|(sum, more)| *sum += more.get());
        self.micros = self.micros.wrapping_add(histogram.micros.get());
    }

    pub fn since(&self, earlier: &Self) -> Self {
        Self {
            counts: std::array::from_fn(|bucket| self.counts[bucket] - earlier.counts[bucket]),
            micros: self.micros.wrapping_sub(earlier.micros),
        }
    }

    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    pub fn sum(&self) -> Duration {
        Duration::from_micros(self.micros)
    }

    /// Counts the events up to a bound. The count is exact if the bound is a power of two of
    /// microseconds.
    pub fn count_up_to(&self, bound: Duration) -> u64 {
        self.counts[..=bucket_of(bound.as_micros() as u64)].iter().sum()
    }

    /// The upper bound of the quantile's bucket, so at most a quarter too high.
    pub fn quantile(&self, share: f64) -> Option<Duration> {
        let (rank, mut seen) = (((self.count() as f64 * share).ceil() as u64).max(1), 0);
        let bucket = self.counts.iter().position(|count| {
            seen += count;
            seen >= rank
        });
        bucket.map(upper_bound)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_bucket_ends_at_its_bound_and_the_next_begins_after_it() {
        for bucket in 0..BUCKETS - 1 {
            let bound = upper_bound(bucket).as_micros() as u64;
            assert_eq!((bucket_of(bound), bucket_of(bound + 1)), (bucket, bucket + 1));
        }
        assert_eq!((bucket_of(0), bucket_of(u64::MAX)), (0, BUCKETS - 1));
    }

    #[test]
    fn a_quantile_weighs_events_and_leaves_out_earlier_ones() {
        let (histogram, micros) = (Histogram::default(), Duration::from_micros);
        histogram.record(micros(900_000), 50);
        let earlier = Distribution::of(&histogram);
        histogram.record(micros(100), 99);
        histogram.record(micros(5_000), 1);

        let recent = Distribution::of(&histogram).since(&earlier);

        assert_eq!(recent.quantile(0.99), Some(micros(112)));
        assert_eq!(recent.quantile(1.0), Some(micros(5_120)));
        assert_eq!((recent.count_up_to(micros(128)), recent.sum()), (99, micros(14_900)));
        assert_eq!(Distribution::default().quantile(0.5), None);
    }
}
