//! Tells the segment manager which entries must outlive their segments.

use super::{Output, Shard};
use crate::model::LogPosition;
use crate::store::{LivePositions, ManagerInput, ViewUpdate};
use std::ops::Range;

impl Shard {
    /// The positions in `range` whose entries a feature will still read, one item per feature.
    /// `ShardStore::entry_at` finds those whatever the retention.
    ///
    /// An entry waits until the entry that settles it is *applied*; a decision is not enough.
    /// Positions outside the range are ignored, and the order is free.
    fn waiting_in(&self, range: Range<LogPosition>) -> Vec<LivePositions> {
        vec![self.timers.waiting_in(range.clone()), self.transactions.waiting_in(range)]
    }

    pub(super) fn update_view(&mut self, update: &ViewUpdate) {
        self.report_unconsumed(update);
        self.store.update_view(update);
        if update.moves_start() {
            self.plan_pop_sweep();
        }
        if let Some(before) = update.census {
            self.transactions.forget_set_aside_before(before);
            let waiting = self.waiting_in(LogPosition(0)..before);
            self.outputs.push(Output::Manager(ManagerInput::LivePositions(waiting)));
        }
    }
}
