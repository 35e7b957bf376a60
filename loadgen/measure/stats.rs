//! The counters and latencies of some period of a run.

use std::collections::BTreeMap;

use hdrhistogram::Histogram;

use super::{Nanos, SECOND};
use crate::audit::Timing;
use crate::outcome::{Findings, Interval, Latency, Traffic};

const LONGEST_MICROS: u64 = 3_600_000_000;
/// Remarks may quote numbers, so the count of distinct causes needs a bound.
const MAX_CAUSES: usize = 12;

#[derive(Default)]
pub struct Stats {
    pub measured: Traffic,
    pub warmup: Traffic,
    pub findings: Findings,
    pub send: Latencies,
    pub end_to_end: Latencies,
    pub lateness: Latencies,
    pub received_bytes: u64,
    pub last_ack: Nanos,
    pub last_delivery: Nanos,
    pub cpu: Nanos,
    pub errors: BTreeMap<String, u64>,
}

impl Stats {
    pub fn traffic(&mut self, is_measured: bool) -> &mut Traffic {
        if is_measured { &mut self.measured } else { &mut self.warmup }
    }

    pub fn ack(&mut self, timing: Timing, now: Nanos) {
        self.traffic(timing.is_measured).acked += 1;
        if timing.is_measured {
            self.send.record(now.saturating_sub(timing.since), 1);
            self.last_ack = now;
        }
    }

    pub fn delivery(&mut self, timing: Timing, bytes: usize, now: Nanos) {
        if timing.is_measured {
            self.end_to_end.record(now.saturating_sub(timing.since), 1);
            self.untimed_delivery(bytes, now);
        } else {
            self.warmup.received += 1;
        }
    }

    pub fn untimed_delivery(&mut self, bytes: usize, now: Nanos) {
        self.measured.received += 1;
        self.received_bytes += bytes as u64;
        self.last_delivery = now;
    }

    pub fn error(&mut self, cause: &str, count: u64) {
        let has_room = self.errors.len() < MAX_CAUSES || self.errors.contains_key(cause);
        let cause = if has_room { cause } else { "other causes" };
        match self.errors.get_mut(cause) {
            Some(total) => *total += count,
            None => _ = self.errors.insert(cause.to_owned(), count),
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.measured.add(&other.measured);
        self.warmup.add(&other.warmup);
        self.findings.add(&other.findings);
        self.send.add(&other.send);
        self.end_to_end.add(&other.end_to_end);
        self.lateness.add(&other.lateness);
        self.received_bytes += other.received_bytes;
        self.last_ack = self.last_ack.max(other.last_ack);
        self.last_delivery = self.last_delivery.max(other.last_delivery);
        self.cpu += other.cpu;
        other.errors.iter().for_each(|(cause, &count)| self.error(cause, count));
    }

    pub fn interval(&self, start_second: i64, length: Nanos) -> Interval {
        let length_seconds = length.max(1) as f64 / SECOND as f64;
        let mut all = self.measured;
        all.add(&self.warmup);
        Interval {
            start_seconds: start_second as f64,
            length_seconds,
            acked_per_second: (all.acked as f64 / length_seconds).round(),
            received_per_second: (all.received as f64 / length_seconds).round(),
            failed: all.failed,
            send_p50_us: self.send.at(50.0),
            send_p99_us: self.send.at(99.0),
            send_max_us: self.send.max,
            end_to_end_p50_us: self.end_to_end.at(50.0),
            end_to_end_p99_us: self.end_to_end.at(99.0),
            end_to_end_max_us: self.end_to_end.max,
        }
    }
}

/// Microseconds, to three significant digits.
pub struct Latencies {
    histogram: Histogram<u64>,
    max: u64,
}

impl Default for Latencies {
    fn default() -> Self {
        let histogram = Histogram::new_with_max(LONGEST_MICROS, 3).expect("the bounds are valid");
        Self { histogram, max: 0 }
    }
}

impl Latencies {
    pub fn record(&mut self, time: Nanos, count: u64) {
        let micros = time.div_ceil(1000);
        self.histogram.saturating_record_n(micros, count);
        self.max = self.max.max(micros);
    }

    fn add(&mut self, other: &Self) {
        self.histogram.add(&other.histogram).expect("all histograms have the same bounds");
        self.max = self.max.max(other.max);
    }

    fn at(&self, percentile: f64) -> u64 {
        self.histogram.value_at_percentile(percentile).min(self.max)
    }

    pub fn summary(&self) -> Latency {
        let count = self.histogram.len();
        // Ten points for each further nine (p90, p99, ...), while a message is slower than the
        // point.
        let curve = (0..=70)
            .map(|step| 10_f64.powf(-f64::from(step) / 10.0))
            .take_while(|beyond| beyond * count as f64 >= 1.0)
            .map(|beyond| 100.0 * (1.0 - beyond))
            .map(|percentile| (percentile, self.at(percentile)));
        Latency {
            count,
            mean: (self.histogram.mean() * 10.0).round() / 10.0,
            p50: self.at(50.0),
            p90: self.at(90.0),
            p99: self.at(99.0),
            p999: self.at(99.9),
            p9999: self.at(99.99),
            max: self.max,
            curve: curve.collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_survive_merging() {
        let (mut low, mut high) = (Latencies::default(), Latencies::default());
        (1..=500).for_each(|micros| low.record(micros * 1000, 1));
        (501..=1000).for_each(|micros| high.record(micros * 1000, 1));
        low.add(&high);

        let Latency { count, p50, p99, max, .. } = low.summary();
        assert_eq!((count, p50, p99, max), (1000, 500, 990, 1000));
    }
}
