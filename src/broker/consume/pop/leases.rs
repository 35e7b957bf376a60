//! For consumers that the broker watches over: messages that stay hidden while their holder lives,
//! and pops that are cancelled.
//!
//! A lease is not logged, and needs no renewing. The log has the pop's own invisibility, and that
//! is what is left of the lease after a restart.

use super::desk::Taker;
use super::ledger::Change;
use super::{DeskKey, PopOptions, Popped, Receipt};
use crate::broker::{Broker, ConnectionId, Shard};
use crate::model::TopicId;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

/// Ends the lease of a holder that is alive and stuck.
const LONGEST_LEASE: Duration = Duration::from_secs(3 * 3600);

/// By connection, the numbers in the pops' terms.
pub type CancelledPops = BTreeMap<ConnectionId, Arc<BTreeSet<u64>>>;

impl Shard {
    pub(super) fn lease(&mut self, key: &DeskKey, popped: &Popped, holder: Taker) {
        let (until, desk) = (self.now.uptime + LONGEST_LEASE, self.pops.open_desk(key));
        for Receipt { queue, offset, .. } in popped.messages.iter().map(|it| it.receipt) {
            desk.lease(queue, offset, holder, until);
        }
    }

    /// `counts` says whether the present delivery counts as one.
    fn end_leases(&mut self, is_holder: impl Fn(Taker) -> bool, grace: Duration, counts: bool) {
        let mut held = Vec::new();
        for (&topic, desks) in &self.pops.desks {
            for (group, desk) in desks {
                let flights = desk.leased_to(&is_holder);
                held.extend(flights.map(|flight| ((topic, group.clone()), flight)));
            }
        }
        let visible_at = self.now.wall + grace.as_millis() as i64;
        for (key, (queue, offset, flight)) in held {
            self.decide_pop(
                &key,
                queue,
                Change::InFlight(offset, flight.until(visible_at, counts)),
            );
            self.wake_desk(&key);
        }
    }
}

impl Broker {
    /// The holder's leased messages can be delivered again after `grace`.
    pub fn end_leases(&self, holder: ConnectionId, grace: Duration) {
        self.tell_each_shard(move |shard| shard.end_leases(|(it, _)| it == holder, grace, true));
    }

    /// What these pops have leased never reached its consumer, and can be delivered again at once.
    pub fn give_back_leases(&self, pops: CancelledPops) {
        let pops = Arc::new(pops);
        let is_cancelled = move |(from, number): Taker| {
            pops.get(&from).is_some_and(|numbers| numbers.contains(&number))
        };
        self.tell_each_shard(move |shard| shard.end_leases(is_cancelled, Duration::ZERO, false));
    }

    /// What this pop has leased was dropped by its consumer. The delivery counts, so a message
    /// that the client cannot read ends among the dead letters.
    pub fn end_leases_of_pop(
        &self,
        topic: TopicId,
        from: ConnectionId,
        number: u64,
        grace: Duration,
    ) {
        let end = move |shard: &mut Shard| {
            shard.end_leases(|holder| holder == (from, number), grace, true)
        };
        self.with_home(|home| home.tell(self.owner_of(topic), end));
    }

    /// Ends the wait of a pop. Its answer still comes, and may hold messages.
    pub fn cancel_pop(
        &self,
        topic: TopicId,
        group: Arc<str>,
        from: ConnectionId,
        terms: PopOptions,
    ) {
        let cancel = move |shard: &mut Shard| shard.cancel_pop(&(topic, group), from, terms);
        self.with_home(|home| home.tell(self.owner_of(topic), cancel));
    }

    /// For messages that never reached their consumer. They can be delivered again at once.
    pub fn give_back(
        &self,
        topic: TopicId,
        group: Arc<str>,
        from: ConnectionId,
        terms: PopOptions,
        receipts: Vec<Receipt>,
    ) {
        let give_back = move |shard: &mut Shard| {
            let key = (topic, group);
            for receipt in receipts {
                // One that has a new holder by now is in good hands.
                let queue = shard.pops.find_queue(&key, receipt.queue);
                if queue.is_some_and(|it| it.is_taken_by(receipt.offset, (from, terms.number))) {
                    shard.hide_for(&key, receipt, Duration::ZERO, false).ok();
                }
            }
        };
        self.with_home(|home| home.tell(self.owner_of(topic), give_back));
    }
}
