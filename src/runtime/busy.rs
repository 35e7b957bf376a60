//! Tells when an executor has had too much to do for a while.

use std::cell::Cell;
use std::time::Duration;

/// Longer than a burst, or a stop by the host.
const WINDOW: Duration = Duration::from_millis(300);

/// At most one for an executor, since reading the executor's run time resets it.
pub struct BusyWatch {
    busy_share: f64,
    window_start: Cell<Duration>,
    worked: Cell<Duration>,
}

impl BusyWatch {
    pub fn new(busy_share: f64) -> Self {
        Self { busy_share, window_start: Cell::default(), worked: Cell::default() }
    }

    /// To be called several times a second, on the executor. It says yes once for a busy window.
    pub fn is_overworked(&self, now: Duration) -> bool {
        self.look(glommio::executor().executor_stats().total_runtime(), now)
    }

    fn look(&self, worked: Duration, now: Duration) -> bool {
        self.worked.update(|before| before + worked);
        let window = now.saturating_sub(self.window_start.get());
        if window < WINDOW {
            return false;
        }
        self.window_start.set(now);
        self.worked.take() > window.mul_f64(self.busy_share)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_no_overwork_but_a_busy_window_is_however_its_time_is_reported() {
        let (watch, millis) = (BusyWatch::new(0.7), Duration::from_millis);
        let look = |(worked, look): (u64, u64)| watch.look(millis(worked), millis(100 * look));
        let worked = [100, 100, 0, 0, 190, 40, 10];
        let verdicts: Vec<_> = worked.into_iter().zip(1..).map(look).collect();
        assert_eq!(verdicts, [false, false, false, false, false, true, false]);
    }
}
