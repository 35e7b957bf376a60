//! Holds every queue's lock as an orderly consumer does, and checks that a second client gets none.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::cluster::{Admin, Layout, Queue};
use crate::outcome::Outcome;

/// As the Java client does.
const RENEWAL: Duration = Duration::from_secs(20);
/// The same in every run, so a killed run does not lock out the next.
const HOLDER: &str = "loadgen@holder";
const OTHER_CLIENT: &str = "loadgen@other";

pub struct Locks<'a> {
    admin: &'a Admin,
    group: &'a str,
    layout: Arc<Layout>,
    renewed_at: Instant,
    double_locked: u64,
    failed_renewals: u64,
}

impl<'a> Locks<'a> {
    pub fn take(admin: &'a Admin, group: &'a str, layout: Arc<Layout>) -> Result<Self> {
        let (brokers, renewed_at) = (layout.brokers.len(), Instant::now());
        let mut locks =
            Self { admin, group, layout, renewed_at, double_locked: 0, failed_renewals: 0 };
        (0..brokers).try_for_each(|broker| locks.lock_on(broker))?;
        Ok(locks)
    }

    /// Renews the locks when that is due, or when queues have come or moved.
    pub fn keep(&mut self, layout: Arc<Layout>) {
        let earlier = std::mem::replace(&mut self.layout, layout);
        let assignment = |queue: &Queue| (queue.broker, queue.is_writable);
        let is_unchanged = Arc::ptr_eq(&earlier, &self.layout)
            || earlier.queues.iter().map(assignment).eq(self.layout.queues.iter().map(assignment));
        if is_unchanged && self.renewed_at.elapsed() < RENEWAL {
            return;
        }
        self.renewed_at = Instant::now();
        for broker in 0..self.layout.brokers.len() {
            let is_in_use = self.layout.queues_on(broker).any(|queue| queue.is_writable);
            self.failed_renewals += u64::from(is_in_use && self.lock_on(broker).is_err());
        }
    }

    fn lock_on(&mut self, index: usize) -> Result<()> {
        let (broker, queues) = (&self.layout.brokers[index], self.layout.queues_on(index));
        let (name, queues) = (&broker.name, Vec::from_iter(queues));
        let held = self.admin.lock(broker, (self.group, HOLDER), &queues)?;
        ensure!(held == queues.len(), "{name} granted {held} of {} queue locks", queues.len());
        self.double_locked += self.admin.lock(broker, (self.group, OTHER_CLIENT), &queues)? as u64;
        Ok(())
    }

    pub fn release(self, outcome: &mut Outcome) {
        outcome.audit.double_locked = self.double_locked;
        if self.failed_renewals > 0 {
            let cause = "the queue locks could not be renewed".to_owned();
            outcome.errors.insert(cause, self.failed_renewals);
        }
        for (index, broker) in self.layout.brokers.iter().enumerate() {
            let queues = Vec::from_iter(self.layout.queues_on(index));
            // Locks expire by themselves, so failing here must not cost the result.
            _ = self.admin.unlock(broker, (self.group, HOLDER), &queues);
        }
    }
}
