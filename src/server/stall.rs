//! Detects, from one core's appends, that the log has stopped making progress, whatever the cause.

use std::cell::Cell;
use std::time::Duration;

const STALL_TIME: Duration = Duration::from_secs(1);
/// A stall must also last this many ticks. Ticks stop while the process is paused, so a pause is
/// not blamed on the disk.
const STALL_TICKS: u32 = 4;

#[derive(Default)]
pub(super) struct StallWatch {
    unanswered: Cell<usize>,
    /// The uptime of the last answer, or of the first batch after a quiet time.
    last_moved: Cell<Duration>,
    ticks_since: Cell<u32>,
}

impl StallWatch {
    pub fn batch_sent(&self, now: Duration) {
        if self.unanswered.replace(self.unanswered.get() + 1) == 0 {
            self.moved(now);
        }
    }

    pub fn batch_answered(&self, now: Duration) {
        self.unanswered.update(|count| count - 1);
        self.moved(now);
    }

    pub fn forget_batches(&self) {
        self.unanswered.set(0);
    }

    fn moved(&self, now: Duration) {
        self.last_moved.set(now);
        self.ticks_since.set(0);
    }

    pub fn on_tick(&self) {
        self.ticks_since.update(|ticks| ticks.saturating_add(1));
    }

    pub fn is_stalled(&self, now: Duration) -> bool {
        self.unanswered.get() > 0
            && self.ticks_since.get() >= STALL_TICKS
            && self.last_moved.get() + STALL_TIME <= now
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_of_the_whole_process_is_no_stall() {
        let (watch, later) = (StallWatch::default(), Duration::from_secs(60));
        watch.batch_sent(Duration::ZERO);
        watch.on_tick();
        assert!(!watch.is_stalled(later));

        (1..STALL_TICKS).for_each(|_| watch.on_tick());
        assert!(watch.is_stalled(later));
    }
}
