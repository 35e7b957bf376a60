//! The counts of yesterday's and today's messages, which RocketMQ's tools show.

use crate::model::UnixMillis;

const DAY_MILLIS: UnixMillis = 24 * 3600 * 1000;

/// Messages taken in and handed out since the start.
type Passed = (u64, u64);

/// What had passed when each of the last two days began, in UTC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DailyCounters {
    pub yesterday: Passed,
    pub today: Passed,
    next: UnixMillis,
}

impl DailyCounters {
    /// Must hear of each new time before a message passes at it.
    #[inline]
    pub(super) fn advance(&mut self, now: UnixMillis, passed: Passed) {
        // The clock may also have been set back, after it was ahead.
        if now >= self.next || now < self.next.saturating_sub(2 * DAY_MILLIS) {
            let is_next_day = (0..DAY_MILLIS).contains(&now.saturating_sub(self.next));
            self.yesterday = if is_next_day { self.today } else { passed };
            (self.today, self.next) = (passed, (now / DAY_MILLIS + 1).saturating_mul(DAY_MILLIS));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_day_with_no_call_has_no_traffic() {
        let mut daily_counters = DailyCounters::default();
        let mut at = |hours: i64, passed| {
            daily_counters.advance(100 * DAY_MILLIS + hours * 3_600_000, (passed, 0));
            (daily_counters.yesterday.0, daily_counters.today.0)
        };
        let seen = [at(9, 0), at(23, 5), at(24, 7), at(47, 8), at(50, 10), at(100, 12)];
        assert_eq!(seen, [(0, 0), (0, 0), (0, 7), (0, 7), (7, 10), (12, 12)]);
    }
}
