//! Leases keep messages hidden while their consumer is connected. This file also cancels pops.

use super::change::Change;
use super::group::PopId;
use super::{PopOptions, Popped, Receipt, TopicGroup};
use crate::broker::consume::progress::Progress;
use crate::broker::{Broker, ConnectionId, Context, Services};
use crate::model::TopicId;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

/// Ends the lease of a holder that is alive and stuck.
const LONGEST_LEASE: Duration = Duration::from_secs(3 * 3600);

const ALL_POPS: RangeInclusive<u64> = 0..=u64::MAX;

/// By connection, the numbers in the pops' options.
pub type CancelledPops = BTreeMap<ConnectionId, Arc<BTreeSet<u64>>>;

impl Progress {
    pub(super) fn lease(
        &mut self,
        cx: &Context<'_>,
        key: &TopicGroup,
        popped: &Popped,
        holder: PopId,
    ) {
        let (until, state) = (cx.now.uptime + LONGEST_LEASE, self.pops.open_group(key));
        for Receipt { queue, offset, .. } in popped.messages.iter().map(|it| it.receipt) {
            state.lease(queue, offset, holder, until);
        }
        self.pops.recount_bytes(key);
        self.pops.leasing.entry(holder.0).or_default().insert(key.clone());
    }

    /// Ends the leases of these pops of a connection. `counts` says whether the present delivery counts
    /// as one.
    fn end_leases(
        &mut self,
        cx: &mut Context<'_>,
        connection: ConnectionId,
        pops: impl Iterator<Item = RangeInclusive<u64>> + Clone,
        grace: Duration,
        counts: bool,
    ) {
        let mut held = Vec::new();
        let mut groups = self.pops.leasing.remove(&connection).unwrap_or_default();
        groups.retain(|key| {
            let Some(state) = self.pops.group(key) else { return false };
            let leased = pops.clone().flat_map(|pops| state.leased_to(connection, pops));
            let before = held.len();
            held.extend(leased.map(|flight| (key.clone(), flight)));
            state.leased_to(connection, ALL_POPS).nth(held.len() - before).is_some()
        });
        if !groups.is_empty() {
            self.pops.leasing.insert(connection, groups);
        }
        let visible_at = cx.now.wall + grace.as_millis() as i64;
        for (key, (queue, offset, flight)) in held {
            self.decide_pop(
                cx,
                &key,
                queue,
                Change::InFlight(offset, flight.until(visible_at, counts)),
            );
            self.wake_group(cx, &key);
        }
    }
}

impl Broker {
    /// The holder's leased messages can be delivered again after `grace`.
    pub fn end_leases(&self, holder: ConnectionId, grace: Duration) {
        self.tell_all(move |services, cx| {
            services.progress.end_leases(cx, holder, [ALL_POPS].into_iter(), grace, true)
        });
    }

    /// What these pops have leased never reached its consumer, and can be delivered again at once.
    pub fn give_back_leases(&self, pops: CancelledPops) {
        let pops = Arc::new(pops);
        self.tell_all(move |services, cx| {
            for (&from, numbers) in pops.iter() {
                let each = numbers.iter().map(|&number| number..=number);
                services.progress.end_leases(cx, from, each, Duration::ZERO, false);
            }
        });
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
        let end = move |services: &mut Services, cx: &mut Context<'_>| {
            services.progress.end_leases(cx, from, [number..=number].into_iter(), grace, true)
        };
        self.tell(self.owner_of(topic), end);
    }

    /// Ends the wait of a pop. Its answer still comes, and may hold messages.
    pub fn cancel_pop(
        &self,
        topic: TopicId,
        group: Arc<str>,
        from: ConnectionId,
        options: PopOptions,
    ) {
        let cancel = move |services: &mut Services, cx: &mut Context<'_>| {
            services.progress.cancel_pop(cx, &(topic, group), from, options)
        };
        self.tell(self.owner_of(topic), cancel);
    }

    /// For messages that never reached their consumer. They can be delivered again at once.
    pub fn give_back(
        &self,
        topic: TopicId,
        group: Arc<str>,
        from: ConnectionId,
        options: PopOptions,
        receipts: Vec<Receipt>,
    ) {
        let give_back = move |services: &mut Services, cx: &mut Context<'_>| {
            let key = (topic, group);
            for receipt in receipts {
                // Skip a message that another pop holds by now.
                let queue = services.progress.pops.find_queue(&key, receipt.queue);
                if queue.is_some_and(|it| it.is_held_by(receipt.offset, (from, options.number))) {
                    services.progress.hide_for(cx, &key, receipt, Duration::ZERO, false).ok();
                }
            }
        };
        self.tell(self.owner_of(topic), give_back);
    }
}
