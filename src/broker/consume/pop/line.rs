//! The pops that wait at one desk. Thousands may, so nothing here looks at them all.

use super::{PopOptions, PopRequest, Popped};
use crate::broker::{ConnectionId, Reply};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

pub(super) struct Waiting {
    pub request: PopRequest,
    pub terms: PopOptions,
    /// Its place in line, and with the connection its key in `Pops::waiting`.
    pub number: u64,
    pub deadline: Duration,
    pub reply: Reply<Popped>,
}

#[derive(Default)]
pub(super) struct Line {
    pops: BTreeMap<u64, Waiting>,
    deadlines: BTreeSet<(Duration, u64)>,
    /// By the number in their terms, if they have one.
    named: BTreeMap<(ConnectionId, u64), u64>,
}

impl Line {
    pub fn len(&self) -> usize {
        self.pops.len()
    }

    pub fn is_empty(&self) -> bool {
        self.pops.is_empty()
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        self.deadlines.first().map(|first| first.0)
    }

    /// One that was taken out gets its old place back.
    pub fn put(&mut self, pop: Waiting) {
        self.deadlines.insert((pop.deadline, pop.number));
        if pop.terms.number != 0 {
            self.named.insert((pop.request.connection, pop.terms.number), pop.number);
        }
        self.pops.insert(pop.number, pop);
    }

    pub fn take(&mut self, number: u64) -> Option<Waiting> {
        let pop = self.pops.remove(&number)?;
        self.deadlines.remove(&(pop.deadline, number));
        self.named.remove(&(pop.request.connection, pop.terms.number));
        Some(pop)
    }

    pub fn take_first_from(&mut self, number: u64) -> Option<Waiting> {
        self.take(*self.pops.range(number..).next()?.0)
    }

    pub fn take_named(&mut self, connection: ConnectionId, terms: PopOptions) -> Option<Waiting> {
        self.take(*self.named.get(&(connection, terms.number))?)
    }

    pub fn take_due(&mut self, now: Duration) -> Option<Waiting> {
        self.take(self.deadlines.first().filter(|first| first.0 <= now)?.1)
    }

    pub fn take_all(&mut self) -> impl Iterator<Item = Waiting> + use<> {
        std::mem::take(self).pops.into_values()
    }
}
