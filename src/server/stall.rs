//! Tells from one core's appends that the log has stopped moving, whatever the cause.

use std::cell::Cell;
use std::time::Duration;

const STALL_TIME: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct StallWatch {
    unanswered: Cell<usize>,
    /// The uptime of the last answer, or of the first batch after a quiet time.
    last_moved: Cell<Duration>,
}

impl StallWatch {
    pub fn batch_sent(&self, now: Duration) {
        if self.unanswered.replace(self.unanswered.get() + 1) == 0 {
            self.last_moved.set(now);
        }
    }

    pub fn batch_answered(&self, now: Duration) {
        self.unanswered.update(|count| count - 1);
        self.last_moved.set(now);
    }

    pub fn is_stalled(&self, now: Duration) -> bool {
        self.unanswered.get() > 0 && self.last_moved.get() + STALL_TIME <= now
    }
}
