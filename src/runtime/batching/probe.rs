//! Tells whether senders wait for their acks. An interval would lower their rate, and save nothing.
//!
//! The interval gathers all such senders into one batch, so none of them can send while it is
//! written. Other senders go on at their rate. So now and then the core listens during a write.

use std::time::Duration;

const BATCHES_PER_PROBE: u32 = 8;
/// So many expected sends give a verdict. Chance halves them once in several thousand times.
const ENOUGH_EXPECTED: f64 = 40.0;
/// Long against the time that a new verdict takes.
const VERDICT_LASTS: Duration = Duration::from_millis(2000);

struct Listening {
    since: Duration,
    /// A longer write means a stall, which proves nothing.
    longest: Duration,
    sends_per_second: f64,
    arrived: usize,
}

#[derive(Default)]
pub(super) struct Probe {
    batches_since: u32,
    last_batch: Duration,
    listening: Option<Listening>,
    expected: f64,
    arrived: usize,
    senders_wait_until: Duration,
}

impl Probe {
    pub fn do_senders_wait(&self, now: Duration) -> bool {
        now < self.senders_wait_until
    }

    /// For each batch under an interval. Returns whether to listen until it is answered.
    pub fn start_if_due(
        &mut self,
        sends: usize,
        is_alone: bool,
        interval: Duration,
        now: Duration,
    ) -> bool {
        let gathered_for = now - std::mem::replace(&mut self.last_batch, now);
        self.batches_since += 1;
        let is_due =
            self.batches_since >= BATCHES_PER_PROBE && is_alone && gathered_for >= interval / 2;
        if is_due {
            let sends_per_second = sends as f64 / gathered_for.as_secs_f64();
            let longest = 2 * interval;
            self.listening = Some(Listening { since: now, longest, sends_per_second, arrived: 0 });
            self.batches_since = 0;
        }
        is_due
    }

    /// Returns whether it is listening.
    pub fn count_arrivals(&mut self, sends: usize) -> bool {
        self.listening.as_mut().map(|listening| listening.arrived += sends).is_some()
    }

    /// For each answered batch. Returns whether it was listening.
    pub fn end(&mut self, now: Duration) -> bool {
        let Some(listening) = self.listening.take() else { return false };
        let time = now.saturating_sub(listening.since);
        if time <= listening.longest {
            self.expected += listening.sends_per_second * time.as_secs_f64();
            self.arrived += listening.arrived;
        }
        if self.expected >= ENOUGH_EXPECTED {
            if (self.arrived as f64) < self.expected / 2.0 {
                self.senders_wait_until = now + VERDICT_LASTS;
            }
            (self.expected, self.arrived) = (0.0, 0);
        }
        true
    }
}
