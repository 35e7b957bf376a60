//! Acks, changes of invisibility and resets of the offset: all that ends or prolongs a delivery.

use super::change::Change;
use super::{MAX_ACKS, Receipt, TopicGroup};
use crate::broker::consume::progress::Progress;
use crate::broker::{BrokerError, BrokerResult, Context, Reply};
use crate::model::{QueueOffset, UnixMillis};
use crate::store::QueueKey;
use std::sync::Arc;
use std::time::Duration;

pub(super) fn stale(receipt: Receipt, cause: &'static str) -> BrokerError {
    BrokerError::StaleReceipt { queue: receipt.queue, offset: receipt.offset, cause }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Outcome {
    Handled,
    /// The message never comes again, even if an earlier one of its ordered batch does.
    DeadLetter,
}

impl Progress {
    pub(super) fn ack(
        &mut self,
        cx: &mut Context<'_>,
        key: &TopicGroup,
        receipts: &[Receipt],
        outcome: Outcome,
        reply: Reply<Vec<BrokerResult<()>>>,
    ) {
        if receipts.len() > MAX_ACKS {
            let limit = BrokerError::Limit { what: "acks in one request", limit: MAX_ACKS };
            return reply.send(cx, Err(limit));
        }
        if let Err(error) = cx.check_log_has_room() {
            return reply.send(cx, Err(error));
        }
        let outcomes =
            receipts.iter().map(|&receipt| self.settle(cx, key, receipt, outcome)).collect();
        // A repeated ack waits too: the first may still be on its way to the log.
        self.log_pops(cx, key, |_, cx, stored| reply.send(cx, stored.and(Ok(outcomes))));
    }

    fn settle(
        &mut self,
        cx: &mut Context<'_>,
        key: &TopicGroup,
        receipt: Receipt,
        outcome: Outcome,
    ) -> BrokerResult<()> {
        let Receipt { queue: id, offset, popped_at } = receipt;
        let unknown = || stale(receipt, "it is not known to have been delivered");
        let queue = self.pops.find_queue(key, id).filter(|queue| offset < queue.next);
        let queue = queue.ok_or_else(unknown)?;
        let Some(flight) = queue.unsettled(offset) else { return Ok(()) };
        if flight.is_held_back() {
            return Err(unknown());
        }
        // A late ack still says that the work is done. But of an ordered message it would let the
        // next one out while the new holder works on this one.
        let is_ordered = queue.is_ordered(offset);
        if is_ordered && flight.popped_at != popped_at {
            return Err(stale(receipt, "it has been delivered again"));
        }
        match (queue.has_predecessor(offset), outcome) {
            // If the earlier message comes again, this one must take effect after it once more.
            (true, Outcome::Handled) => self.decide_pop(cx, key, id, Change::AckedEarly(offset)),
            (true, Outcome::DeadLetter) => self.decide_pop(cx, key, id, Change::Settled(offset)),
            (false, _) => {
                let early =
                    queue.successors(offset).take_while(|it| queue.acked_early.contains(it));
                for offset in [offset].into_iter().chain(early.collect::<Vec<_>>()) {
                    self.decide_pop(cx, key, id, Change::Settled(offset));
                }
            }
        }
        let state = self.pops.open_group(key);
        // An ordered pop also waits for unordered messages that are in flight.
        let is_unblocked = is_ordered || state.queues[&id].hidden.is_empty();
        if is_unblocked {
            state.mark_ready(id);
        }
        if is_unblocked || !state.stalled.is_empty() {
            self.wake_group(cx, key);
        }
        Ok(())
    }

    pub(super) fn change_invisibility(
        &mut self,
        cx: &mut Context<'_>,
        key: &TopicGroup,
        receipt: Receipt,
        invisible: Duration,
        counts: bool,
        reply: Reply<UnixMillis>,
    ) {
        let room = cx.check_log_has_room();
        match room.and_then(|()| self.hide_for(cx, key, receipt, invisible, counts)) {
            Ok(end) => {
                self.log_pops(cx, key, move |_, cx, stored| reply.send(cx, stored.and(Ok(end))))
            }
            Err(error) => reply.send(cx, Err(error)),
        }
    }

    /// `counts` says whether the present delivery counts as one.
    pub(super) fn hide_for(
        &mut self,
        cx: &mut Context<'_>,
        key: &TopicGroup,
        receipt: Receipt,
        invisible: Duration,
        counts: bool,
    ) -> BrokerResult<UnixMillis> {
        let queue = self.pops.group_mut(key).and_then(|state| state.queues.get(&receipt.queue));
        let flight = match queue.and_then(|queue| queue.flight(receipt.offset)) {
            Some(flight) if flight.popped_at == receipt.popped_at => flight,
            Some(_) => return Err(stale(receipt, "it has been delivered again")),
            None => return Err(stale(receipt, "it is not in flight")),
        };
        let visible_at = cx.now.wall + invisible.as_millis() as i64;
        let change = Change::InFlight(receipt.offset, flight.until(visible_at, counts));
        self.decide_pop(cx, key, receipt.queue, change);
        self.wake_group(cx, key);
        Ok(visible_at)
    }

    /// A pull or a tool has set the group's offset, so its pops go on from there.
    pub(in crate::broker) fn reset_pops(
        &mut self,
        cx: &mut Context<'_>,
        group: &Arc<str>,
        queue: QueueKey,
        offset: QueueOffset,
    ) {
        let key = (queue.topic, group.clone());
        let Some(state) = self.pops.group_mut(&key) else { return };
        state.mark_ready(queue.queue);
        if state.queues.contains_key(&queue.queue) {
            self.decide_pop(cx, &key, queue.queue, Change::Reset(offset));
            self.log_pops(cx, &key, |_, _, _| {});
        }
        self.wake_group(cx, &key);
    }
}
