//! Counts messages since the start, and over windows that slide in steps.

use std::ops::AddAssign;
use std::time::Duration;

/// `SLOTS` steps of `STEP` seconds, of which the newest is still filling.
#[derive(Clone, Copy, Debug)]
struct SlidingWindow<const SLOTS: usize, const STEP: u64>([u64; SLOTS]);

impl<const SLOTS: usize, const STEP: u64> Default for SlidingWindow<SLOTS, STEP> {
    fn default() -> Self {
        Self([0; SLOTS])
    }
}

impl<const SLOTS: usize, const STEP: u64> SlidingWindow<SLOTS, STEP> {
    /// Adds the amount of the second `then`, and slides on to the second `now`.
    fn slide(&mut self, amount: u64, then: u64, now: u64) {
        self.0[(then / STEP) as usize % SLOTS] += amount;
        for step in (then / STEP + 1..=now / STEP).take(SLOTS) {
            self.0[step as usize % SLOTS] = 0;
        }
    }

    fn span(&self, now: Duration) -> Span {
        let start = (now.as_secs() / STEP).saturating_sub(SLOTS as u64 - 1) * STEP;
        let (sum, seconds) = (self.0.iter().sum(), now.as_secs_f64() - start as f64);
        Span { sum, per_second: sum as f64 / seconds.max(1.0) }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Span {
    pub sum: u64,
    pub per_second: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Reading {
    /// Since the start.
    pub messages: u64,
    pub bytes: u64,
    /// The last 8 to 10 seconds.
    pub recent: Span,
    /// The last 50 to 60 seconds.
    pub minute: Span,
    /// The last 500 to 600 seconds.
    pub ten_minutes: Span,
    /// The last 50 to 60 minutes.
    pub hour: Span,
    /// The last 23 to 24 hours.
    pub day: Span,
    /// The bytes of that minute, hour and day.
    pub byte_spans: [Span; 3],
}

impl AddAssign for Span {
    fn add_assign(&mut self, other: Self) {
        self.sum += other.sum;
        self.per_second += other.per_second;
    }
}

impl AddAssign for Reading {
    fn add_assign(&mut self, other: Self) {
        self.messages += other.messages;
        self.bytes += other.bytes;
        self.recent += other.recent;
        self.minute += other.minute;
        self.ten_minutes += other.ten_minutes;
        self.hour += other.hour;
        self.day += other.day;
        self.byte_spans.iter_mut().zip(other.byte_spans).for_each(|(sum, more)| *sum += more);
    }
}

/// Counts messages and their bytes. All times are uptimes, and the windows are updated at most once
/// a second.
#[derive(Clone, Debug, Default)]
#[repr(C)]
pub struct Meter {
    messages: u64,
    bytes: u64,
    second: u64,
    recent: SlidingWindow<5, 2>,
    ten_minutes: SlidingWindow<6, 100>,
    of_messages: Windows,
    of_bytes: Windows,
}

#[derive(Clone, Debug, Default)]
struct Windows {
    /// How much of the running total has been added to the windows.
    counted: u64,
    minute: SlidingWindow<6, 10>,
    hour: SlidingWindow<6, 600>,
    day: SlidingWindow<24, 3600>,
}

impl Windows {
    /// Returns by how much the total has grown.
    fn slide(&mut self, total: u64, then: u64, now: u64) -> u64 {
        let new = total - std::mem::replace(&mut self.counted, total);
        self.minute.slide(new, then, now);
        self.hour.slide(new, then, now);
        self.day.slide(new, then, now);
        new
    }

    fn spans(&self, now: Duration) -> [Span; 3] {
        [self.minute.span(now), self.hour.span(now), self.day.span(now)]
    }
}

impl Meter {
    pub fn add(&mut self, messages: u64, bytes: u64, now: Duration) {
        if now.as_secs() > self.second {
            self.slide_to(now.as_secs());
        }
        self.messages += messages;
        self.bytes += bytes;
    }

    #[cold]
    fn slide_to(&mut self, second: u64) {
        let then = std::mem::replace(&mut self.second, second);
        let new = self.of_messages.slide(self.messages, then, second);
        self.recent.slide(new, then, second);
        self.ten_minutes.slide(new, then, second);
        self.of_bytes.slide(self.bytes, then, second);
    }

    pub fn messages(&self) -> u64 {
        self.messages
    }

    pub fn read(&self, now: Duration) -> Reading {
        let mut current = self.clone();
        current.slide_to(now.as_secs());
        let [minute, hour, day] = current.of_messages.spans(now);
        Reading {
            messages: self.messages,
            bytes: self.bytes,
            recent: current.recent.span(now),
            minute,
            ten_minutes: current.ten_minutes.span(now),
            hour,
            day,
            byte_spans: current.of_bytes.spans(now),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_steady_rate_reads_the_same_in_every_window() {
        let mut meter = Meter::default();
        (0..100_001).for_each(|second| meter.add(3, 30, Duration::from_secs(second)));

        let Reading { bytes, recent, minute, ten_minutes, hour, day, byte_spans, .. } =
            meter.read(Duration::from_secs(100_001));

        assert_eq!(bytes, 3_000_030);
        assert_eq!([recent, minute, ten_minutes, hour, day].map(|span| span.per_second), [3.0; 5]);
        assert_eq!(byte_spans.map(|span| span.per_second), [30.0; 3]);
    }

    #[test]
    fn a_burst_leaves_each_window_in_turn() {
        let mut meter = Meter::default();
        meter.add(7, 0, Duration::from_secs(1));
        let counts_at = |second| {
            let Reading { messages, recent, minute, hour, day, .. } =
                meter.read(Duration::from_secs(second));
            [recent.sum, minute.sum, hour.sum, day.sum, messages]
        };

        assert_eq!(counts_at(1), [7, 7, 7, 7, 7]);
        assert_eq!(counts_at(10), [0, 7, 7, 7, 7]);
        assert_eq!(counts_at(60), [0, 0, 7, 7, 7]);
        assert_eq!(counts_at(3_600), [0, 0, 0, 7, 7]);
        assert_eq!(counts_at(86_400), [0, 0, 0, 0, 7]);
    }
}
