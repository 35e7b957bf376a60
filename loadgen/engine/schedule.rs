//! When each send request is due. At a fixed rate, nothing that the broker does changes it.

use super::plan::{Work, share};
use crate::measure::{Nanos, SECOND, nanos};
use crate::settings::{Rate, Settings};

pub struct Schedule {
    /// The nanoseconds between two requests, across all threads. It is `None` at the highest rate.
    spacing: Option<f64>,
    thread: usize,
    threads: usize,
    /// This thread's requests, counted from 0.
    next: u64,
    count: u64,
    warmup: Nanos,
    end: Nanos,
}

impl Schedule {
    pub fn new(settings: &Settings, work: Work, thread: usize) -> Self {
        let (batch, end) = (settings.batch as u64, nanos(settings.warmup + settings.duration));
        let mut requests = match work {
            Work::Live => u64::MAX,
            Work::Fill(messages) => messages.div_ceil(batch),
            Work::Replay => 0,
        };
        let mut spacing = None;
        if let Rate::PerSecond(rate) = settings.rate {
            let fitting = (u128::from(end) * u128::from(rate)).div_ceil((batch * SECOND).into());
            requests = requests.min(fitting as u64);
            spacing = Some((batch * SECOND) as f64 / rate as f64);
        }
        let (threads, warmup) = (settings.threads, nanos(settings.warmup));
        let count = share(requests, thread, threads);
        Self { spacing, thread, threads, next: 0, count, warmup, end }
    }

    pub fn is_paced(&self) -> bool {
        self.spacing.is_some()
    }

    /// When the next request is due, if one is left. At the highest rate, that is always now.
    pub fn next_due(&self, now: Nanos) -> Option<Nanos> {
        match self.spacing {
            _ if self.next >= self.count => None,
            Some(spacing) => Some(self.due(self.next, spacing)),
            None => (now < self.end).then_some(now),
        }
    }

    pub fn advance(&mut self) {
        self.next += 1;
    }

    pub fn is_measured(&self, due: Nanos) -> bool {
        due >= self.warmup
    }

    /// No request falls due from `time` on.
    pub fn end_at(&mut self, time: Nanos) {
        self.end = self.end.min(time);
        if let Some(spacing) = self.spacing {
            self.count = self.due_before(time, spacing);
        }
    }

    /// Skips the requests due before `time`. Returns how many were in the warm-up, and how many
    /// after.
    pub fn skip_until(&mut self, time: Nanos) -> (u64, u64) {
        let Some(spacing) = self.spacing else {
            self.end = if time >= self.end { 0 } else { self.end };
            return (0, 0);
        };
        let due_before = |time| self.due_before(time, spacing);
        let (end, end_of_warmup) = (due_before(time), due_before(time.min(self.warmup)));
        let skipped = (end_of_warmup - self.next, end - end_of_warmup);
        self.next = end;
        skipped
    }

    fn due_before(&self, time: Nanos, spacing: f64) -> u64 {
        let of_all_threads = (time as f64 / spacing).ceil() as u64;
        share(of_all_threads, self.thread, self.threads).clamp(self.next, self.count)
    }

    fn due(&self, request: u64, spacing: f64) -> Nanos {
        ((request * self.threads as u64 + self.thread as u64) as f64 * spacing).round() as Nanos
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::flags::CommandLine;
    use crate::measure::MILLISECOND;

    fn schedule(flags: &str, thread: usize) -> Schedule {
        let flags = CommandLine::parse_from(format!("loadgen {flags}").split(' ')).flags;
        Schedule::new(&Settings::from_flags(&flags, 1).unwrap(), Work::Live, thread)
    }

    #[test]
    fn threads_take_turns_and_a_late_clock_moves_no_send() {
        let mut second = schedule("--rate 20 --batch 2 --threads 2 --warmup 0 --duration 0.6", 1);
        let mut millis = Vec::new();
        while let Some(due) = second.next_due(99 * SECOND) {
            millis.push(due / MILLISECOND);
            second.advance();
        }
        assert_eq!(millis, [100, 300, 500]);
    }

    #[test]
    fn skipped_sends_are_all_counted() {
        let mut schedule = schedule("--rate 1000 --warmup 1s --duration 2s", 0);
        schedule.advance();

        assert_eq!(schedule.skip_until(1500 * MILLISECOND), (999, 500));
        assert_eq!(schedule.skip_until(Nanos::MAX), (0, 1500));
        assert_eq!(schedule.next_due(0), None);
    }
}
