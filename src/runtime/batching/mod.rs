//! When a core reads its sockets again after it has handed sends to the log. It is one rule for all
//! connections and protocols, and it has two parts:
//!
//! - While a small write is in flight, the core that commits is not woken for sockets. What arrives
//!   meanwhile could not be written any earlier, and is read in one go.
//! - While the host withholds CPU time, a core reads at most once per interval. A broker that wakes
//!   for every message keeps all its virtual CPUs awake, and its disk costs the host CPU too. A host
//!   with a quota then stops the whole machine for milliseconds, many times a second.

mod governor;
mod probe;

pub use governor::start_governor;

use super::{Clock, reactor};
use probe::Probe;
use std::collections::VecDeque;
use std::time::Duration;

/// The disk takes little longer for this than for one block. During a longer write, reading is
/// better done beside it.
const SMALL_WRITE_BYTES: usize = 64 << 10;
/// A slow disk must not hold up reads.
const LONGEST_WAIT_FOR_WRITE: Duration = Duration::from_millis(1);
/// With more on its way to the disk, the load has made large batches by itself.
const MOST_BYTES_FOR_INTERVAL: usize = 256 << 10;

/// What a core has handed to the log at once.
#[derive(Clone, Copy)]
pub struct BatchSize {
    pub sends: usize,
    pub bytes: usize,
}

#[derive(Debug, PartialEq)]
enum Input {
    Unchanged,
    PausedUntil(Duration),
    ResumedBy(Duration),
}

/// One core's part. All times are uptimes.
pub struct Batcher {
    clock: Clock,
    wait_for_write: Duration,
    /// The bytes of each batch, oldest first.
    unanswered: VecDeque<usize>,
    unanswered_bytes: usize,
    interval_end: Duration,
    probe: Probe,
}

impl Batcher {
    /// `commits` is for the core that also writes the log.
    pub fn new(clock: Clock, commits: bool, max_delay: Duration) -> Self {
        let longest = if commits { LONGEST_WAIT_FOR_WRITE } else { Duration::ZERO };
        Self {
            clock,
            wait_for_write: longest.min(max_delay),
            unanswered: VecDeque::new(),
            unanswered_bytes: 0,
            interval_end: Duration::ZERO,
            probe: Probe::default(),
        }
    }

    /// `read` is when the first of its requests was read.
    pub fn batch_sent(&mut self, size: BatchSize, read: Duration, now: Duration) {
        let input = self.on_sent(size, governor::interval(), read, now);
        governor::count_sends(size.sends, self.may_keep_interval(now));
        self.apply(input);
    }

    pub fn batch_answered(&mut self, now: Duration) {
        let input = self.on_answered(now);
        self.apply(input);
    }

    fn apply(&self, input: Input) {
        let (reactor, instant) = (reactor::current(), |uptime| self.clock.instant_at(uptime));
        match input {
            Input::Unchanged => {}
            Input::PausedUntil(end) => {
                instant(end).into_iter().for_each(|it| reactor.pause_input(it))
            }
            Input::ResumedBy(end) => {
                instant(end).into_iter().for_each(|it| reactor.resume_input_by(it))
            }
        }
    }

    fn may_keep_interval(&self, now: Duration) -> bool {
        self.unanswered_bytes <= MOST_BYTES_FOR_INTERVAL && !self.probe.do_senders_wait(now)
    }

    fn on_sent(
        &mut self,
        size: BatchSize,
        interval: Duration,
        read: Duration,
        now: Duration,
    ) -> Input {
        self.unanswered.push_back(size.bytes);
        self.unanswered_bytes += size.bytes;
        if size.sends == 0 || self.probe.count_arrivals(size.sends) {
            return Input::Unchanged;
        }
        let interval = if self.may_keep_interval(now) { interval } else { Duration::ZERO };
        self.interval_end = read + interval;
        let is_alone = self.unanswered.len() == 1;
        if !interval.is_zero() && self.probe.start_if_due(size.sends, is_alone, interval, now) {
            return Input::Unchanged;
        }
        let is_small = self.unanswered_bytes <= SMALL_WRITE_BYTES;
        let wait_for_write = if is_small { self.wait_for_write } else { Duration::ZERO };
        Input::PausedUntil(self.interval_end.max(now + wait_for_write))
    }

    fn on_answered(&mut self, now: Duration) -> Input {
        self.unanswered_bytes -= self.unanswered.pop_front().unwrap_or(0);
        if self.probe.end(now) {
            Input::PausedUntil(self.interval_end)
        } else if self.unanswered.is_empty() {
            Input::ResumedBy(self.interval_end)
        } else {
            Input::Unchanged
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const INTERVAL: Duration = Duration::from_micros(1500);
    const WRITE: Duration = Duration::from_micros(300);

    fn micros(count: u64) -> Duration {
        Duration::from_micros(count)
    }

    fn sends(sends: usize) -> BatchSize {
        BatchSize { sends, bytes: sends << 10 }
    }

    fn batcher(commits: bool) -> Batcher {
        Batcher::new(Clock::start(), commits, Duration::MAX)
    }

    #[test]
    fn on_a_calm_host_input_waits_only_for_a_small_write_of_the_same_core() {
        let first = |mut batcher: Batcher, count| {
            let paused = batcher.on_sent(sends(count), Duration::ZERO, micros(90), micros(100));
            (paused, batcher.on_answered(micros(400)))
        };
        let until = |end| (Input::PausedUntil(micros(end)), Input::ResumedBy(micros(90)));
        assert_eq!(first(batcher(true), 3), until(1100));
        assert_eq!(first(batcher(true), 100), until(100));
        assert_eq!(first(batcher(false), 3), until(100));
        assert_eq!(first(Batcher::new(Clock::start(), true, Duration::ZERO), 3), until(100));
    }

    #[test]
    fn the_interval_counts_from_the_read_and_spares_a_full_pipeline() {
        let mut batcher = batcher(false);
        let mut send = |count| batcher.on_sent(sends(count), INTERVAL, micros(50), micros(400));
        assert_eq!(send(200), Input::PausedUntil(micros(1550)));
        assert_eq!(send(200), Input::PausedUntil(micros(400)));
    }

    /// The share of 10 s for which the interval is kept, if so many sends arrive during each write.
    fn share_with_interval(during_write: usize, write: Duration) -> f64 {
        let (mut batcher, mut kept) = (batcher(true), 0);
        let cycles = (Duration::from_secs(10).as_micros() / INTERVAL.as_micros()) as u32;
        for now in (1..=cycles).map(|cycle| INTERVAL * cycle) {
            let is_listening = batcher.on_sent(sends(15), INTERVAL, now, now) == Input::Unchanged;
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
