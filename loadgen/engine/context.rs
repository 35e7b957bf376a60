//! The state that one thread's producers and consumers both use.

use crate::audit::{Guarantees, LiveAudit};
use crate::measure::{Clock, Nanos, Stats, nanos};
use crate::payload::{Inspection, Payloads, Stamp, scramble};
use crate::settings::{Mode, Settings};

/// What a thread's producers and consumers share.
pub struct WorkerContext {
    pub clock: Clock,
    pub sender: u32,
    pub payloads: Payloads,
    pub audit: LiveAudit,
    /// The statistics of the current second.
    pub stats: Stats,
    pub timer_delay: Nanos,
    due_together: bool,
    rollback_percent: u64,
}

impl WorkerContext {
    pub fn new(settings: &Settings, has_consumers: bool) -> Self {
        let guarantees = Guarantees::of(settings.effective_mode(), has_consumers, settings.keys);
        let rollback_percent =
            if settings.mode == Mode::Transaction { settings.rollback_percent } else { 0 };
        Self {
            clock: Clock::start(),
            sender: fastrand::u32(..),
            payloads: Payloads::default(),
            audit: LiveAudit::new(guarantees),
            stats: Stats::default(),
            timer_delay: nanos(settings.timer_delay()),
            due_together: settings.due_together,
            rollback_percent: rollback_percent.into(),
        }
    }

    /// When the timer message whose send was due at `due` is to be delivered.
    pub fn timer_due(&self, due: Nanos) -> Nanos {
        let time =
            if self.due_together { due.max(self.timer_delay) } else { due + self.timer_delay };
        self.clock.round_up_to_millisecond(time)
    }

    /// This depends on the stamp alone, so a check-back or a delivery needs no stored decision.
    pub fn is_rolled_back(&self, stamp: Stamp) -> bool {
        self.rollback_percent > 0 && scramble(stamp.sequence + 1) % 100 < self.rollback_percent
    }

    /// Returns a delivered message's stamp, and whether its body is intact. If the body has no
    /// valid stamp, `by_id` recovers it from the message's id.
    pub fn identify(
        &mut self,
        body: &[u8],
        by_id: impl FnOnce() -> Option<Stamp>,
    ) -> Option<(Stamp, bool)> {
        match self.payloads.inspect(body) {
            Inspection::Intact(stamp) => Some((stamp, true)),
            Inspection::Damaged(stamp) => Some((stamp, false)),
            Inspection::Unstamped => by_id().map(|stamp| (stamp, false)),
        }
    }
}
