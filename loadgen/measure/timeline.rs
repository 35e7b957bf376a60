//! Merges the threads' statistics, second by second, into the result of a run.
//!
//! A second's histograms are dropped once it is summarised, so a long run uses little memory.

use std::collections::BTreeMap;

use super::{Nanos, SECOND, Stats, nanos};
use crate::outcome::{Interval, Outcome};
use crate::settings::Settings;

const WINDOW_SECONDS: i64 = 10;
/// The rate over a shorter tail of a run would be noise.
const SHORTEST_INTERVAL: Nanos = SECOND / 4;

/// What one thread counted in one second.
pub struct Tick {
    pub thread: usize,
    /// Counted from the end of the warm-up, so negative during it.
    pub second: i64,
    pub is_last: bool,
    pub stats: Stats,
}

pub struct Timeline {
    warmup: Nanos,
    /// For each thread, the first second that it has yet to report.
    reported: Vec<i64>,
    open: BTreeMap<i64, Stats>,
    total: Stats,
    window: Stats,
    window_length: Nanos,
    seconds: Vec<Interval>,
    windows: Vec<Interval>,
}

impl Timeline {
    pub fn new(threads: usize, warmup: Nanos) -> Self {
        Self {
            warmup,
            reported: vec![i64::MIN; threads],
            open: BTreeMap::new(),
            total: Stats::default(),
            window: Stats::default(),
            window_length: 0,
            seconds: Vec::new(),
            windows: Vec::new(),
        }
    }

    /// Returns the latest second that this tick completes, if it completes any.
    pub fn add(&mut self, tick: Tick) -> Option<Interval> {
        self.reported[tick.thread] = if tick.is_last { i64::MAX } else { tick.second + 1 };
        self.open.entry(tick.second).or_default().add(&tick.stats);
        let complete_before = self.reported.iter().copied().min().unwrap_or(i64::MAX);
        let mut latest = None;
        while let Some(entry) = self.open.first_entry().filter(|open| *open.key() < complete_before)
        {
            let (second, stats) = entry.remove_entry();
            let ends_run = complete_before == i64::MAX && self.open.is_empty();
            latest = self.close(second, stats, ends_run);
        }
        latest
    }

    fn close(&mut self, second: i64, mut stats: Stats, ends_run: bool) -> Option<Interval> {
        if second < 0 {
            stats.cpu = 0;
            self.total.add(&stats);
            let left = self.warmup.saturating_sub((-second - 1) as u64 * SECOND);
            return Some(stats.interval(second, left.min(SECOND)));
        }
        self.total.add(&stats);
        let start = self.warmup + second as u64 * SECOND;
        let active = stats.last_ack.max(stats.last_delivery).saturating_sub(start);
        let length = if ends_run { active } else { SECOND };
        if length < SHORTEST_INTERVAL && second > 0 {
            return None;
        }
        self.seconds.push(stats.interval(second, length));
        self.window.add(&stats);
        self.window_length += length;
        if (second + 1) % WINDOW_SECONDS == 0 {
            self.close_window();
        }
        self.seconds.last().cloned()
    }

    fn close_window(&mut self) {
        let start = self.windows.len() as i64 * WINDOW_SECONDS;
        let (stats, length) = (std::mem::take(&mut self.window), self.window_length);
        if length > 0 {
            self.windows.push(stats.interval(start, length));
        }
        self.window_length = 0;
    }

    /// With `fills_duration`, rates are over at least the whole duration: a broker that stops
    /// answering halfway has not kept its rate.
    pub fn finish(
        mut self,
        settings: &Settings,
        fills_duration: bool,
        interrupted: bool,
    ) -> Outcome {
        self.close_window();
        let total = self.total;
        let least = if fills_duration && !interrupted { nanos(settings.duration) } else { 1 };
        let seconds_to = |end: Nanos| end.saturating_sub(self.warmup).max(least) as f64 / 1e9;
        let sending = seconds_to(total.last_ack);
        let receiving =
            seconds_to(total.last_delivery.saturating_sub(nanos(settings.timer_delay())));
        let traffic = total.measured;
        let messages = traffic.sent.max(traffic.received).max(1);
        Outcome {
            label: String::new(),
            settings: settings.clone(),
            interrupted,
            traffic,
            audit: total.findings,
            measured_from_unix_seconds: 0.0,
            elapsed_seconds: if traffic.sent > 0 { sending } else { receiving },
            acked_per_second: (traffic.acked as f64 / sending).round(),
            received_per_second: (traffic.received as f64 / receiving).round(),
            acked_bytes_per_second: (traffic.acked as f64 * settings.size as f64 / sending).round(),
            received_bytes_per_second: (total.received_bytes as f64 / receiving).round(),
            send_latency_us: total.send.summary(),
            end_to_end_latency_us: total.end_to_end.summary(),
            lateness_us: total.lateness.summary(),
            cpu_seconds: total.cpu as f64 / 1e9,
            cpu_us_per_message: (total.cpu / messages) as f64 / 1e3,
            broker_cpu_us_per_message: None,
            warmup: total.warmup,
            acked_by_broker: BTreeMap::new(),
            errors: total.errors,
            seconds: self.seconds,
            windows: self.windows,
            peak: None,
            fill: None,
            sweep: None,
            floor: None,
            failover: None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tick(thread: usize, second: i64, acked: u64) -> Tick {
        let mut stats = Stats::default();
        stats.measured.acked = acked;
        Tick { thread, second, is_last: false, stats }
    }

    #[test]
    fn a_second_closes_when_every_thread_has_reported_it() {
        let mut timeline = Timeline::new(2, 0);
        assert!(timeline.add(tick(0, 0, 3)).is_none());
        assert!(timeline.add(tick(0, 1, 100)).is_none());

        assert_eq!(timeline.add(tick(1, 0, 4)).unwrap().acked_per_second, 7.0);
    }

    #[test]
    fn ten_seconds_make_a_window() {
        let mut timeline = Timeline::new(1, 0);
        (0..25).for_each(|second| _ = timeline.add(tick(0, second, second as u64 / 10 + 1)));

        let windows = timeline.windows.iter().map(|it| (it.start_seconds, it.acked_per_second));
        assert_eq!(windows.collect::<Vec<_>>(), [(0.0, 1.0), (10.0, 2.0)]);
    }
}
