//! A token bucket that all cores draw on. It is one number: the time by which all that was taken so far
//! is paid for.

use std::num::NonZeroU64;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// This much of the rate may be taken at once, after a pause.
const BURST: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(in crate::broker) struct RateLimit {
    per_second: AtomicU64,
    /// In nanoseconds of uptime.
    paid_at: AtomicU64,
}

impl RateLimit {
    /// A debt that was run up at another rate is forgiven, so that a changed quota acts at once.
    fn follow(&self, rate: NonZeroU64) {
        if self.per_second.load(Relaxed) != rate.get() {
            self.per_second.store(rate.get(), Relaxed);
            self.paid_at.store(0, Relaxed);
        }
    }

    /// How long the next one has to wait.
    pub fn wait(&self, rate: NonZeroU64, now: Duration) -> Duration {
        self.follow(rate);
        Duration::from_nanos(self.paid_at.load(Relaxed)).saturating_sub(now + BURST)
    }

    /// It never fails, so that one message may be larger than a second's worth.
    pub fn take(&self, amount: u64, rate: NonZeroU64, now: Duration) {
        self.follow(rate);
        let cost = (u128::from(amount) * 1_000_000_000).div_ceil(rate.get().into());
        let (cost, now) = (cost.try_into().unwrap_or(u64::MAX), now.as_nanos() as u64);
        self.paid_at.fetch_max(now, Relaxed);
        let _ = self.paid_at.fetch_update(Relaxed, Relaxed, |at| Some(at.saturating_add(cost)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RATE: NonZeroU64 = NonZeroU64::new(100).unwrap();

    #[test]
    fn a_pause_saves_up_no_more_than_one_second() {
        let (limit, now) = (RateLimit::default(), Duration::from_secs(3600));
        limit.take(100, RATE, now);
        assert_eq!(limit.wait(RATE, now), Duration::ZERO);
        limit.take(50, RATE, now);
        assert_eq!(limit.wait(RATE, now), Duration::from_millis(500));
        assert_eq!(limit.wait(RATE, now + Duration::from_millis(500)), Duration::ZERO);
    }

    #[test]
    fn a_new_rate_starts_without_debt() {
        let limit = RateLimit::default();
        limit.take(u64::MAX, NonZeroU64::MIN, Duration::ZERO);
        assert_eq!(limit.wait(RATE, Duration::ZERO), Duration::ZERO);
    }
}
