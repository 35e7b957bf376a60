//! Batches sends while the host withholds CPU time. A core that has handed sends to the log then
//! reads its sockets at most once per interval. Nothing else in the broker delays a send on
//! purpose.
//!
//! A broker that wakes for every message keeps all its virtual CPUs awake, and its disk costs the
//! host CPU too. A host with a quota then stops the whole machine for milliseconds, many times a
//! second.

mod governor;
mod probe;

pub use governor::start_governor;

use super::{Clock, reactor};
use probe::Probe;
use std::collections::VecDeque;
use std::time::Duration;

/// With more than this on its way to the disk, batches are large already and need no interval.
const MOST_BYTES_FOR_INTERVAL: usize = 256 << 10;

/// What a core has handed to the log at once.
#[derive(Clone, Copy)]
pub struct BatchSize {
    pub sends: usize,
    pub bytes: usize,
}

/// Decides when one core pauses its input. All times are uptimes.
pub struct Batcher {
    clock: Clock,
    /// The bytes of each batch, oldest first.
    unanswered: VecDeque<usize>,
    unanswered_bytes: usize,
    interval_end: Duration,
    probe: Probe,
}

impl Batcher {
    pub fn new(clock: Clock) -> Self {
        let (unanswered, unanswered_bytes, interval_end, probe) = Default::default();
        Self { clock, unanswered, unanswered_bytes, interval_end, probe }
    }

    /// `read` is when the first of its requests was read.
    pub fn batch_sent(&mut self, size: BatchSize, read: Duration, now: Duration) {
        if self.on_sent(size, governor::interval(), read, now) {
            self.pause_input();
        }
        governor::count_sends(size.sends, self.may_keep_interval(now));
    }

    pub fn batch_answered(&mut self, now: Duration) {
        if self.on_answered(now) {
            self.pause_input();
        }
    }

    fn pause_input(&self) {
        if let Some(end) = self.clock.instant_at(self.interval_end) {
            reactor::current().pause_input(end);
        }
    }

    fn may_keep_interval(&self, now: Duration) -> bool {
        self.unanswered_bytes <= MOST_BYTES_FOR_INTERVAL && !self.probe.do_senders_wait(now)
    }

    /// Returns whether input is to pause until the interval ends.
    fn on_sent(
        &mut self,
        size: BatchSize,
        interval: Duration,
        read: Duration,
        now: Duration,
    ) -> bool {
        self.unanswered.push_back(size.bytes);
        self.unanswered_bytes += size.bytes;
        if size.sends == 0 || self.probe.count_arrivals(size.sends) {
            return false;
        }
        if interval.is_zero() || !self.may_keep_interval(now) {
            return false;
        }
        self.interval_end = read + interval;
        !self.probe.start_if_due(size.sends, self.unanswered.len() == 1, interval, now)
    }

    /// Returns whether input is to pause until the interval ends.
    fn on_answered(&mut self, now: Duration) -> bool {
        self.unanswered_bytes -= self.unanswered.pop_front().unwrap_or(0);
        self.probe.end(now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const INTERVAL: Duration = Duration::from_micros(1500);
    const WRITE: Duration = Duration::from_micros(300);

    fn sends(sends: usize) -> BatchSize {
        BatchSize { sends, bytes: sends << 10 }
    }

    #[test]
    fn on_a_calm_host_nothing_waits() {
        let mut batcher = Batcher::new(Clock::start());
        for now in (0..100).map(|cycle| INTERVAL * cycle) {
            assert!(!batcher.on_sent(sends(15), Duration::ZERO, now, now));
            assert!(!batcher.on_answered(now + WRITE));
        }
    }

    #[test]
    fn the_interval_counts_from_the_read_and_spares_a_full_pipeline() {
        let (mut batcher, read) = (Batcher::new(Clock::start()), Duration::from_micros(50));
        assert!(batcher.on_sent(sends(200), INTERVAL, read, WRITE));
        assert_eq!(batcher.interval_end, read + INTERVAL);
        assert!(!batcher.on_sent(sends(200), INTERVAL, read, WRITE));
    }

    /// The share of 10 s for which the interval is kept, if so many sends arrive during each write.
    fn share_with_interval(during_write: usize, write: Duration) -> f64 {
        let (mut batcher, mut kept) = (Batcher::new(Clock::start()), 0);
        let cycles = (Duration::from_secs(10).as_micros() / INTERVAL.as_micros()) as u32;
        for now in (1..=cycles).map(|cycle| INTERVAL * cycle) {
            let is_listening = !batcher.on_sent(sends(15), INTERVAL, now, now);
            kept += u32::from(batcher.interval_end > now);
            if is_listening {
                batcher.on_sent(sends(during_write), INTERVAL, now + write / 2, now + write / 2);
                batcher.on_answered(now + write);
            }
            batcher.on_answered(now + write);
        }
        f64::from(kept) / f64::from(cycles)
    }

    #[test]
    fn senders_that_wait_for_their_acks_are_spared_the_interval() {
        assert_eq!(share_with_interval(3, WRITE), 1.0);
        assert_eq!(share_with_interval(1, WRITE), 1.0);
        assert!(share_with_interval(0, WRITE) < 0.05);
        // Nothing arrives while the host has stopped the machine, which says nothing of the senders.
        assert_eq!(share_with_interval(0, 10 * INTERVAL), 1.0);
    }
}
