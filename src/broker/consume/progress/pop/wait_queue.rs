//! The pops that wait for one group on one topic. Thousands may, so nothing here looks at them all.

use super::{PopOptions, PopRequest, Popped};
use crate::broker::{ConnectionId, Reply};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

pub(super) struct PendingPop {
    pub request: PopRequest,
    pub options: PopOptions,
    /// Its order of arrival. With the connection, it is its key in `Pops::waiting`.
    pub number: u64,
    pub deadline: Duration,
    pub reply: Reply<Popped>,
}

#[derive(Default)]
pub(super) struct WaitQueue {
    pops: BTreeMap<u64, PendingPop>,
    deadlines: BTreeSet<(Duration, u64)>,
    /// By the number in their options, if they have one.
    named: BTreeMap<(ConnectionId, u64), u64>,
}

impl WaitQueue {
    pub fn len(&self) -> usize {
        self.pops.len()
    }

    pub fn is_empty(&self) -> bool {
        self.pops.is_empty()
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        self.deadlines.first().map(|first| first.0)
    }

    /// One that was taken out gets its old position back.
    pub fn put(&mut self, pop: PendingPop) {
        self.deadlines.insert((pop.deadline, pop.number));
        if pop.options.number != 0 {
            self.named.insert((pop.request.connection, pop.options.number), pop.number);
        }
        self.pops.insert(pop.number, pop);
    }

    pub fn take(&mut self, number: u64) -> Option<PendingPop> {
        let pop = self.pops.remove(&number)?;
        self.deadlines.remove(&(pop.deadline, number));
        self.named.remove(&(pop.request.connection, pop.options.number));
        Some(pop)
    }

    pub fn take_first_from(&mut self, number: u64) -> Option<PendingPop> {
        self.take(*self.pops.range(number..).next()?.0)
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
