//! Keeps what is needed to work out the latency of the last minute's sends.

use super::Distribution;
use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};

const SECONDS: usize = 60;

/// One copy of the cumulative histogram of sends for each recent second. The lock is held only to
/// copy one of them, so an executor may take it.
#[derive(Default)]
pub(super) struct LastMinute(Mutex<VecDeque<Distribution>>);

impl LastMinute {
    fn seconds(&self) -> MutexGuard<'_, VecDeque<Distribution>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn push(&self, sends: Distribution) {
        let mut seconds = self.seconds();
        if seconds.len() == SECONDS {
            seconds.pop_front();
        }
        seconds.push_back(sends);
    }

    /// The histogram as it stood a minute ago. Subtracting it leaves the last minute's sends.
    pub fn start(&self) -> Distribution {
        let seconds = self.seconds();
        seconds.front().filter(|_| seconds.len() == SECONDS).cloned().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use crate::metrics::Metrics;
    use std::time::Duration;

    #[test]
    fn a_send_counts_for_a_minute() {
        let metrics = Metrics::new(1);
        metrics.cores[0].sends.record(Duration::from_millis(3), 7);
        let count_after = |seconds| {
            (0..seconds).for_each(|_| metrics.end_second(&metrics.totals()));
            metrics.sends_of_last_minute().count()
        };
        assert_eq!([count_after(0), count_after(59), count_after(1)], [7, 7, 0]);
    }
}
