//! Audits the records that pulls and POPs bring.

use ringmq::wire::properties;
use ringmq::wire::record::Record;

use super::context::WorkerContext;
use super::plan::TAG;
use crate::audit::{BacklogAudit, Delivery, Timing};
use crate::measure::Nanos;
use crate::payload::Stamp;

pub struct Deliveries {
    pub are_timers: bool,
    /// In a replay, this checks the messages instead of the live audit.
    pub backlog: Option<BacklogAudit>,
}

impl Deliveries {
    /// Returns whether the record counts as progress, which restarts the timeout for missing
    /// messages.
    pub fn audit(
        &mut self,
        (queue, offset): (usize, u64),
        record: &Record<'_>,
        context: &mut WorkerContext,
        now: Nanos,
    ) -> bool {
        if self.backlog.as_mut().is_some_and(|backlog| !backlog.reach(queue, offset)) {
            return false;
        }
        let found = context.identify(record.body, || stamp_from_properties(record));
        let is_ours = |stamp: Stamp| self.backlog.is_some() || stamp.sender == context.sender;
        let Some((stamp, is_intact)) = found.filter(|found| is_ours(found.0)) else {
            context.stats.findings.foreign += 1;
            return self.backlog.is_some();
        };
        let delivery = Delivery { stamp, queue, offset, is_intact };
        if let Some(backlog) = &mut self.backlog {
            if backlog.deliver(delivery) {
                context.stats.untimed_delivery(record.body.len(), now);
            }
            return true;
        }
        if context.is_rolled_back(stamp) {
            context.stats.findings.resurrected += 1;
            return false;
        }
        let Some(mut timing) = context.audit.deliver(delivery) else { return false };
        if self.are_timers {
            timing = Timing { since: context.timer_due(timing.since), ..timing };
            context.stats.findings.early += u64::from(now < timing.since);
        }
        context.stats.delivery(timing, record.body.len(), now);
        true
    }
}

/// Recognises a message of ours whose body is corrupt, so that it is not counted as foreign.
fn stamp_from_properties(record: &Record<'_>) -> Option<Stamp> {
    (record.property(properties::TAGS)? == TAG).then_some(())?;
    Stamp::from_unique_key(record.property(properties::UNIQUE_KEY)?)
}
