//! Detects senders that wait for each ack before they send again. An interval would lower their
//! rate and save nothing.
//!
//! The interval gathers all such senders into one batch, so none of them can send while it is
//! written, whereas other senders go on at their rate. So now and then the core keeps reading
//! during a write, and counts what arrives.

use std::time::Duration;

const BATCHES_PER_PROBE: u32 = 8;
/// The senders count as waiting once this many expected sends have not come, which hardly ever
/// happens by chance.
const MISSING_FOR_VERDICT: f64 = 20.0;
/// The most that one write counts for, since a burst before it would inflate what is expected.
const MOST_EXPECTED: f64 = 2.0;
/// One send that arrives cancels out this many that did not.
const WEIGHT_OF_ARRIVAL: f64 = 3.0;
/// How long a verdict holds. This is much longer than it takes to reach a new one.
const VERDICT_LASTS: Duration = Duration::from_secs(2);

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
    /// The sends that were expected and have not come, less the weight of those that have.
    missing: f64,
    senders_wait_until: Duration,
}

impl Probe {
    pub fn do_senders_wait(&self, now: Duration) -> bool {
        now < self.senders_wait_until
    }

    /// Called for each batch that is sent under an interval. Returns whether to keep reading until
    /// it is answered.
    pub fn start_if_due(
        &mut self,
        sends: usize,
        is_alone: bool,
        interval: Duration,
        now: Duration,
    ) -> bool {
        let gathered_for = now - std::mem::replace(&mut self.last_batch, now);
        self.batches_since = self.batches_since.saturating_add(1);
        let is_due =
            self.batches_since >= BATCHES_PER_PROBE && is_alone && gathered_for >= interval / 2;
        if is_due {
            let sends_per_second = sends as f64 / gathered_for.as_secs_f64();
            let longest = 2 * interval;
            self.listening = Some(Listening { since: now, longest, sends_per_second, arrived: 0 });
        }
        is_due
    }

    /// Returns whether it is listening.
    pub fn count_arrivals(&mut self, sends: usize) -> bool {
        self.listening.as_mut().map(|listening| listening.arrived += sends).is_some()
    }

    /// Called for each answered batch. Returns whether a probe was running.
    pub fn end(&mut self, now: Duration) -> bool {
        let Some(listening) = self.listening.take() else { return false };
        let time = now.saturating_sub(listening.since);
        let expected = listening.sends_per_second * time.as_secs_f64();
        let scale = (expected / MOST_EXPECTED).max(1.0);
        let missing = (expected - WEIGHT_OF_ARRIVAL * listening.arrived as f64) / scale;
        if time <= listening.longest {
            self.missing = (self.missing + missing).max(0.0);
        }
        // Reading during a write costs nothing as long as nothing arrives.
        self.batches_since = if listening.arrived == 0 { BATCHES_PER_PROBE } else { 0 };
        if self.missing >= MISSING_FOR_VERDICT {
            (self.missing, self.senders_wait_until) = (0.0, now + VERDICT_LASTS);
        }
        true
    }
}
