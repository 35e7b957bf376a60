//! One group on one topic as decided so far: what is in flight, and which pops wait.

use super::PopRequest;
use super::change::{Change, InFlight};
use super::filters::{FilterSet, RecentFilters};
use super::queue::{PopQueue, Visibility};
use super::wait_queue::{PendingPop, WaitQueue};
use crate::broker::ConnectionId;
use crate::broker::usage::Held;
use crate::model::{Now, QueueId, QueueOffset};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

/// A connection, and the number in its pop's options.
pub(super) type PopId = (ConnectionId, u64);

const TIMEOUTS_PER_STEP: usize = 1024;
/// What a lease, and a message group or an attempt id, add to a message's memory.
const LEASE_BYTES: usize = 176;
const ORDER_BYTES: usize = 256;

/// An uptime in half the room of a `Duration`.
fn nanos(uptime: Duration) -> u64 {
    uptime.as_nanos() as u64
}

#[derive(Default)]
pub(super) struct GroupState {
    pub queues: BTreeMap<QueueId, PopQueue>,
    pub in_flight: usize,
    pub held_back: usize,
    ordered: usize,
    /// Its part of `Pops::bytes`.
    pub counted_bytes: usize,
    timeouts: BTreeSet<(u64, QueueId, QueueOffset)>,
    /// The holders of hidden messages that are leased.
    leases: BTreeMap<(QueueId, QueueOffset), PopId>,
    leases_by_holder: BTreeSet<(PopId, QueueId, QueueOffset)>,
    /// Each with the message that it holds, or with `None` for all of the queue's.
    attempts: BTreeSet<(Arc<str>, QueueId, Option<QueueOffset>)>,
    pub filters: RecentFilters,
    /// These have found nothing in any ready queue, and nothing has changed since.
    pub idle_filters: FilterSet,
    /// Every queue that may have something to deliver, so that a pop looks at no idle one.
    pub ready: BTreeSet<QueueId>,
    /// The queues that have changed since the waiting pops were last looked at.
    changed: BTreeSet<QueueId>,
    /// The queues in which a filter has left a message for another member.
    with_refusals: BTreeSet<QueueId>,
    /// Queues whose new messages wait for room in flight.
    pub stalled: BTreeSet<QueueId>,
    /// The number of read queues that `ready` accounts for.
    pub tracked_queues: u32,
    /// Where the next pop starts to look.
    pub rotation: QueueId,
    pub waiting: WaitQueue,
    /// While a helper reads for one pop the others wait, since they would read the same.
    pub is_reading: bool,
    pub served_next: Option<Duration>,
}

impl GroupState {
    /// The memory of its unsettled messages.
    pub fn bytes(&self) -> usize {
        (self.in_flight + self.held_back) * Held::Unacknowledged.bytes()
            + self.leases.len() * LEASE_BYTES
            + self.ordered * ORDER_BYTES
    }

    /// Brings its part of the sum over all groups up to date.
    pub fn recount(&mut self, sum: &mut usize) {
        let bytes = self.bytes();
        *sum = *sum - std::mem::replace(&mut self.counted_bytes, bytes) + bytes;
    }

    pub fn apply(&mut self, id: QueueId, change: &Change, now: Now) {
        let ordered = |state: &Self| state.queues.get(&id).map_or(0, PopQueue::ordered);
        self.note_change(id);
        self.ordered -= ordered(self);
        self.apply_uncounted(id, change, now);
        self.ordered += ordered(self);
    }

    fn note_change(&mut self, id: QueueId) {
        self.idle_filters = 0;
        // A pop that comes later is looked at anyway.
        if !self.waiting.is_empty() {
            self.changed.insert(id);
        }
    }

    fn apply_uncounted(&mut self, id: QueueId, change: &Change, now: Now) {
        match (change, self.queues.get_mut(&id)) {
            (&Change::Start(next), _) => {
                self.remove_queue(id);
                self.queues.insert(id, PopQueue::starting_at(next));
            }
            (Change::Reset(_), _) => self.remove_queue(id),
            (&Change::FiltersDiffer(differ), _) => self.filters.differ = differ,
            (_, None) => {}
            (&Change::Passed(next), Some(queue)) => queue.next = next,
            (&Change::InFlight(offset, flight), Some(_)) => self.hide(id, offset, flight, now),
            (&Change::Settled(offset), Some(_)) => self.settle(id, offset),
            (Change::Attempt(attempt), Some(_)) => self.set_attempt(id, None, attempt.clone()),
            (&Change::HeldBack { offset, message_group, bytes }, Some(_)) => {
                self.settle(id, offset);
                if let Some((queue, hash)) = self.queues.get_mut(&id).zip(message_group) {
                    queue.join_message_group(offset, hash);
                }
                self.set(id, offset, Visibility::Pending(InFlight::held_back(bytes)));
            }
            (&Change::AckedEarly(offset), Some(queue)) => {
                let Some(flight) = queue.unsettled(offset) else { return };
                self.set(id, offset, Visibility::Pending(flight.acked_early()));
                self.queues.get_mut(&id).map(|queue| queue.acked_early.insert(offset));
            }
            (Change::AttemptOf(offset, attempt), Some(_)) => {
                self.set_attempt(id, Some(*offset), attempt.clone())
            }
        }
    }

    fn hide(&mut self, id: QueueId, offset: QueueOffset, flight: InFlight, now: Now) {
        let left = flight.visible_at.saturating_sub(now.wall).max(0).cast_unsigned();
        let until = now.uptime + Duration::from_millis(left).min(super::MAX_INVISIBLE);
        self.set(id, offset, Visibility::Hidden(flight, until));
    }

    fn settle(&mut self, id: QueueId, offset: QueueOffset) {
        self.set(id, offset, Visibility::Settled);
        self.set_attempt(id, Some(offset), None);
    }

    fn set(&mut self, id: QueueId, offset: QueueOffset, state: Visibility) {
        let Some(queue) = self.queues.get_mut(&id) else { return };
        self.in_flight -= queue.in_flight();
        self.held_back -= queue.held_back;
        if let Some(until) = queue.set(offset, state) {
            self.timeouts.remove(&(nanos(until), id, offset));
            if let Some(holder) = self.leases.remove(&(id, offset)) {
                self.leases_by_holder.remove(&(holder, id, offset));
            }
        }
        self.in_flight += queue.in_flight();
        self.held_back += queue.held_back;
        if !matches!(state, Visibility::Settled) {
            queue.next = queue.next.max(offset.plus(1));
        }
        if let Visibility::Hidden(_, until) = state {
            self.timeouts.insert((nanos(until), id, offset));
        }
    }

    /// Any later change to the message ends the lease.
    pub fn lease(&mut self, id: QueueId, offset: QueueOffset, holder: PopId, until: Duration) {
        let hidden = self.queues.get_mut(&id).and_then(|queue| queue.hidden.get_mut(&offset));
        let Some((_, timeout)) = hidden else { return };
        self.timeouts.remove(&(nanos(std::mem::replace(timeout, until)), id, offset));
        self.timeouts.insert((nanos(until), id, offset));
        if let Some(old) = self.leases.insert((id, offset), holder) {
            self.leases_by_holder.remove(&(old, id, offset));
        }
        self.leases_by_holder.insert((holder, id, offset));
    }

    pub fn leased_to(
        &self,
        connection: ConnectionId,
        pops: RangeInclusive<u64>,
    ) -> impl Iterator<Item = (QueueId, QueueOffset, InFlight)> {
        let (first, last) = ((connection, *pops.start()), (connection, *pops.end()));
        let from = self.leases_by_holder.range((first, QueueId(0), QueueOffset(0))..);
        from.take_while(move |lease| lease.0 <= last)
            .filter_map(|&(_, id, offset)| Some((id, offset, self.queues[&id].flight(offset)?)))
    }

    /// For one message, or with `None` for the whole queue.
    fn set_attempt(&mut self, id: QueueId, of: Option<QueueOffset>, attempt: Option<Arc<str>>) {
        let Some(queue) = self.queues.get_mut(&id) else { return };
        let old = match (of, attempt.clone()) {
            (None, new) => std::mem::replace(&mut queue.attempt, new),
            (Some(offset), Some(new)) => queue.attempts.insert(offset, (new, None)).map(|it| it.0),
            (Some(offset), None) => queue.attempts.remove(&offset).map(|it| it.0),
        };
        if let Some(old) = old {
            self.attempts.remove(&(old, id, of));
        }
        if let Some(new) = attempt.filter(|new| !new.is_empty()) {
            self.waiting.wake_attempt(&new);
            self.attempts.insert((new, id, of));
        }
    }

    fn remove_queue(&mut self, id: QueueId) {
        let offsets = self.queues.get(&id).into_iter().flat_map(PopQueue::offsets);
        for offset in offsets.collect::<Vec<_>>() {
            self.settle(id, offset);
        }
        self.set_attempt(id, None, None);
        self.queues.remove(&id);
    }

    pub fn mark_ready(&mut self, id: QueueId) {
        if id.0 < self.tracked_queues {
            self.ready.insert(id);
            self.note_change(id);
        }
    }

    /// The filter does not take this pending message, which another member wants.
    pub fn note_refusal(&mut self, id: QueueId, offset: QueueOffset, filter: FilterSet) {
        if let Some(queue) = self.queues.get_mut(&id) {
            queue.available.note_refusal(offset, filter);
            self.with_refusals.insert(id);
        }
    }

    /// Has the pops look again at the messages that they have left for other members.
    pub fn forget_refusals(&mut self) {
        self.idle_filters = 0;
        for id in std::mem::take(&mut self.with_refusals) {
            if self.queues.get_mut(&id).is_some_and(|queue| queue.available.forget_refusals()) {
                self.mark_ready(id);
            }
        }
    }

    pub fn next_timeout(&self) -> Option<Duration> {
        self.timeouts.first().map(|first| Duration::from_nanos(first.0))
    }

    pub fn time_out(&mut self, now: Duration) {
        for _ in 0..TIMEOUTS_PER_STEP {
            let due = self.timeouts.first().filter(|first| first.0 <= nanos(now));
            let Some(&(_, id, offset)) = due else { break };
            self.timeouts.pop_first();
            if let Some(flight) = self.queues.get(&id).and_then(|queue| queue.flight(offset)) {
                self.set(id, offset, Visibility::Pending(flight));
            }
            self.mark_ready(id);
        }
    }

    /// Takes out the oldest pop that the group may have something for.
    pub fn take_candidate(&mut self) -> Option<PendingPop> {
        let mut changed = std::mem::take(&mut self.changed);
        changed.retain(|id| self.ready.contains(id));
        let any = (!changed.is_empty()).then_some(None);
        changed.into_iter().map(Some).chain(any).for_each(|it| self.waiting.wake_lanes(it));
        self.waiting.take_candidate()
    }

    /// The next ready queue that a pop may use.
    pub fn next_ready(&self, asked: Option<QueueId>) -> Option<QueueId> {
        match asked {
            Some(id) => self.ready.get(&id).copied(),
            None => self.ready.range(self.rotation..).next().or(self.ready.first()).copied(),
        }
    }

    /// What is still hidden of the batch that an earlier pop with this attempt id was given, and
    /// what was acknowledged ahead of that.
    pub fn batch_of(&self, request: &PopRequest) -> Vec<(QueueId, QueueOffset, InFlight)> {
        let Some(attempt) = &request.attempt else { return Vec::new() };
        let (first, last) = request.queue.map_or((QueueId(0), QueueId(u32::MAX)), |id| (id, id));
        let held = self.attempts.range((attempt.clone(), first, None)..);
        let held = held.take_while(|it| it.0 == *attempt && it.1 <= last);
        let unsettled = held.flat_map(|&(_, id, offset)| {
            let queue = &self.queues[&id];
            let all = queue.offsets().take(if offset.is_none() { super::MAX_MESSAGES } else { 0 });
            let is_held = |at: &QueueOffset| {
                queue.hidden.contains_key(at) || queue.is_acked_behind_hidden(*at)
            };
            let offsets = offset.into_iter().chain(all).filter(is_held);
            offsets.filter_map(move |offset| Some((id, offset, queue.unsettled(offset)?)))
        });
        let mut batch: Vec<_> = unsettled.take(super::MAX_MESSAGES).collect();
        // One reply has one time, and a client may have used the id on several queues.
        let popped_at = batch.first().map(|first| first.2.popped_at);
        batch.retain(|found| Some(found.2.popped_at) == popped_at);
        batch
    }
}
