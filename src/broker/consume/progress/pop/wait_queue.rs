//! The pops that wait for one group on one topic. Thousands may, so nothing here looks at them all.
//!
//! Pops that ask for the same queue with the same filter form a *lane*: what has nothing for one of them
//! has nothing for the others. Only *candidates* are looked at. A change to a queue makes the oldest pop
//! of each lane that may use it a candidate, and a candidate that leaves passes that on to the next.

use super::{PopOptions, PopRequest, Popped};
use crate::broker::{ConnectionId, Reply};
use crate::model::QueueId;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::Arc;
use std::time::Duration;

pub(super) struct PendingPop {
    pub request: PopRequest,
    pub options: PopOptions,
    /// Its order of arrival. With the connection, it is its key in `Pops::waiting`.
    pub number: u64,
    /// The same for the group's pops that have the same filter.
    pub filter_id: u64,
    pub deadline: Duration,
    pub reply: Reply<Popped>,
}

/// The queue, the filter, and whether the pops are ordered.
pub(super) type Lane = (Option<QueueId>, u64, bool);

impl PendingPop {
    pub fn lane(&self) -> Lane {
        (self.request.queue, self.filter_id, self.request.attempt.is_some())
    }

    fn attempt(&self) -> Option<(Arc<str>, u64)> {
        self.request.attempt.clone().filter(|id| !id.is_empty()).map(|id| (id, self.number))
    }
}

#[derive(Default)]
pub(super) struct WaitQueue {
    pops: BTreeMap<u64, PendingPop>,
    deadlines: BTreeSet<(Duration, u64)>,
    /// By the number in their options, if they have one.
    named: BTreeMap<(ConnectionId, u64), u64>,
    lanes: BTreeSet<(Lane, u64)>,
    attempts: BTreeSet<(Arc<str>, u64)>,
    candidates: BTreeSet<u64>,
}

impl WaitQueue {
    pub fn is_empty(&self) -> bool {
        self.pops.is_empty()
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        self.deadlines.first().map(|first| first.0)
    }

    /// As a candidate. One that was taken out gets its old position back.
    pub fn put(&mut self, pop: PendingPop) {
        self.candidates.insert(pop.number);
        self.put_idle(pop);
    }

    /// `put`, for one that has just found nothing.
    pub fn put_idle(&mut self, pop: PendingPop) {
        self.deadlines.insert((pop.deadline, pop.number));
        if pop.options.number != 0 {
            self.named.insert((pop.request.connection, pop.options.number), pop.number);
        }
        self.lanes.insert((pop.lane(), pop.number));
        self.attempts.extend(pop.attempt());
        self.pops.insert(pop.number, pop);
    }

    fn remove(&mut self, number: u64) -> Option<PendingPop> {
        let pop = self.pops.remove(&number)?;
        self.deadlines.remove(&(pop.deadline, number));
        self.named.remove(&(pop.request.connection, pop.options.number));
        self.lanes.remove(&(pop.lane(), number));
        pop.attempt().map(|attempt| self.attempts.remove(&attempt));
        Some(pop)
    }

    pub fn take(&mut self, number: u64) -> Option<PendingPop> {
        let pop = self.remove(number)?;
        if self.candidates.remove(&number) {
            self.wake_lane(pop.lane());
        }
        Some(pop)
    }

    /// The oldest. Unless it finds nothing, the caller must wake its lane.
    pub fn take_candidate(&mut self) -> Option<PendingPop> {
        let number = self.candidates.pop_first()?;
        self.remove(number)
    }

    pub fn wake_lane(&mut self, lane: Lane) {
        let oldest = self.lanes.range((lane, 0)..=(lane, u64::MAX)).next();
        self.candidates.extend(oldest.map(|oldest| oldest.1));
    }

    /// Wakes the lanes of the pops that ask for this queue, or with `None` for any.
    pub fn wake_lanes(&mut self, queue: Option<QueueId>) {
        let mut oldest = self.lanes.range(((queue, 0, false), 0)..).next();
        while let Some(&(lane, number)) = oldest.filter(|it| it.0.0 == queue) {
            self.candidates.insert(number);
            oldest = self.lanes.range((Excluded((lane, u64::MAX)), Unbounded)).next();
        }
    }

    /// A batch has gone out under this id, and a pop that repeats it is to get it too.
    pub fn wake_attempt(&mut self, id: &Arc<str>) {
        let repeats = self.attempts.range((id.clone(), 0)..=(id.clone(), u64::MAX));
        self.candidates.extend(repeats.map(|repeat| repeat.1));
    }

    pub fn take_named(
        &mut self,
        connection: ConnectionId,
        options: PopOptions,
    ) -> Option<PendingPop> {
        self.take(*self.named.get(&(connection, options.number))?)
    }

    pub fn take_due(&mut self, now: Duration) -> Option<PendingPop> {
        self.take(self.deadlines.first().filter(|first| first.0 <= now)?.1)
    }

    pub fn take_all(&mut self) -> impl Iterator<Item = PendingPop> + use<> {
        std::mem::take(self).pops.into_values()
    }
}
