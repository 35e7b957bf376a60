//! Tells when an executor has had too much to do for a while.

use super::reactor;
use std::cell::Cell;
use std::time::Duration;

/// This is longer than a burst of requests or a pause by the host, so that neither counts.
const WINDOW: Duration = Duration::from_millis(300);

pub struct BusyWatch {
    busy_share: f64,
    window_start: Cell<Duration>,
    idle_before: Cell<Duration>,
}

impl BusyWatch {
    pub fn new(busy_share: f64) -> Self {
        Self { busy_share, window_start: Cell::default(), idle_before: Cell::default() }
    }

    /// Call this several times a second, on the executor. It returns true once for each busy
    /// window.
    pub fn is_overworked(&self, now: Duration) -> bool {
        self.sample(reactor::current().idle_time.get(), now)
    }

    fn sample(&self, total_idle: Duration, now: Duration) -> bool {
        let window = now.saturating_sub(self.window_start.get());
        if window < WINDOW {
            return false;
        }
        self.window_start.set(now);
        total_idle - self.idle_before.replace(total_idle) < window.mul_f64(1.0 - self.busy_share)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_no_overwork_but_a_busy_window_is() {
        let (watch, millis) = (BusyWatch::new(0.7), Duration::from_millis);
        let sample = |(idle, sample): (u64, u64)| watch.sample(millis(idle), millis(100 * sample));
        let total_idle = [0, 0, 100, 110, 110, 170, 260];
        let verdicts: Vec<_> = total_idle.into_iter().zip(1..).map(sample).collect();
        assert_eq!(verdicts, [false, false, false, false, false, true, false]);
    }
}
