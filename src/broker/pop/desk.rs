//! One group on one topic as decided so far: what is in flight, and which pops wait.

use super::PopRequest;
use super::ledger::{Change, Flight};
use super::line::{Line, Waiting};
use crate::broker::ConnectionId;
use crate::model::{Now, QueueId, QueueOffset, UnixMillis};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

/// A connection, and the number in its pop's terms.
pub(super) type Taker = (ConnectionId, u64);

const TIMEOUTS_PER_STEP: usize = 1024;

#[derive(Default)]
pub(super) struct Queue {
    /// The first offset that has never been delivered.
    pub next: QueueOffset,
    /// Each with the uptime at which it times out, which a jump of the wall clock does not move.
    pub hidden: BTreeMap<QueueOffset, (Flight, Duration)>,
    pub timed_out: BTreeMap<QueueOffset, Flight>,
    pub attempt: Option<Arc<str>>,
    /// The connection and the number of the ordered pop that took from it last.
    pub taker: Option<Taker>,
    /// New and timed-out messages take turns, so that neither kind starves the other.
    pub is_turn_of_new: bool,
    /// The filter refused something in the last read, so the next reads more than it can deliver.
    pub is_sparse: bool,
}

impl Queue {
    pub fn flight(&self, offset: QueueOffset) -> Option<Flight> {
        let hidden = self.hidden.get(&offset).map(|hidden| hidden.0);
        hidden.or_else(|| self.timed_out.get(&offset).copied())
    }

    /// The first offset that is not settled.
    pub fn progress(&self) -> QueueOffset {
        let firsts = [self.hidden.keys().next(), self.timed_out.keys().next()];
        firsts.into_iter().flatten().min().copied().unwrap_or(self.next)
    }

    /// Whether the ordered batch of that time has gone to another pop, if only its first part.
    pub fn has_later_holder(&self, popped_at: UnixMillis) -> bool {
        let first = self.flight(self.progress());
        self.attempt.is_some() && first.is_some_and(|first| first.popped_at > popped_at)
    }

    fn offsets(&self) -> Vec<QueueOffset> {
        self.hidden.keys().chain(self.timed_out.keys()).copied().collect()
    }
}

#[derive(Default)]
pub(super) struct Desk {
    pub queues: BTreeMap<QueueId, Queue>,
    pub in_flight: usize,
    timeouts: BTreeSet<(Duration, QueueId, QueueOffset)>,
    /// The holders of hidden messages that are leased.
    leases: BTreeMap<(QueueId, QueueOffset), Taker>,
    attempts: BTreeSet<(Arc<str>, QueueId)>,
    /// Every queue that may have something to deliver, so that a pop looks at no idle one.
    pub ready: BTreeSet<QueueId>,
    /// Queues whose new messages wait for room in flight.
    pub stalled: BTreeSet<QueueId>,
    /// The number of read queues that `ready` accounts for.
    pub surveyed: u32,
    /// Where the next pop starts to look.
    pub rotation: QueueId,
    pub waiting: Line,
    /// No waiting pop before this number repeats the attempt of a batch.
    pub first_unexamined: u64,
    /// While a helper reads for one pop the others wait, since they would read the same.
    pub is_reading: bool,
    pub served_next: Option<Duration>,
}

impl Desk {
    pub fn apply(&mut self, id: QueueId, change: &Change, now: Now) {
        match (change, self.queues.get_mut(&id)) {
            (&Change::Start(next), _) => {
                self.remove_queue(id);
                self.queues.insert(id, Queue { next, ..Queue::default() });
            }
            (Change::Reset(_), _) => self.remove_queue(id),
            (_, None) => {}
            (&Change::Passed(next), Some(queue)) => queue.next = next,
            (&Change::InFlight(offset, flight), Some(_)) => self.hide(id, offset, flight, now),
            (&Change::Settled(offset), Some(_)) => self.remove_flight(id, offset),
            (Change::Attempt(attempt), Some(_)) => self.set_attempt(id, attempt.clone()),
        }
    }

    fn hide(&mut self, id: QueueId, offset: QueueOffset, flight: Flight, now: Now) {
        self.remove_flight(id, offset);
        let Some(queue) = self.queues.get_mut(&id) else { return };
        // After a restart the wall clock may be behind the one that made the entry.
        let left = flight.visible_at.saturating_sub(now.wall).max(0).cast_unsigned();
        let until = now.uptime + Duration::from_millis(left).min(super::MAX_INVISIBLE);
        queue.next = queue.next.max(offset.plus(1));
        queue.hidden.insert(offset, (flight, until));
        self.timeouts.insert((until, id, offset));
        self.in_flight += 1;
    }

    fn remove_flight(&mut self, id: QueueId, offset: QueueOffset) {
        let Some(queue) = self.queues.get_mut(&id) else { return };
        if let Some((_, until)) = queue.hidden.remove(&offset) {
            self.timeouts.remove(&(until, id, offset));
            self.leases.remove(&(id, offset));
            self.in_flight -= 1;
        } else if queue.timed_out.remove(&offset).is_some() {
            self.in_flight -= 1;
        }
    }

    /// Any later change to the flight ends the lease.
    pub fn lease(&mut self, id: QueueId, offset: QueueOffset, holder: Taker, until: Duration) {
        let hidden = self.queues.get_mut(&id).and_then(|queue| queue.hidden.get_mut(&offset));
        let Some((_, timeout)) = hidden else { return };
        self.timeouts.remove(&(std::mem::replace(timeout, until), id, offset));
        self.timeouts.insert((until, id, offset));
        self.leases.insert((id, offset), holder);
    }

    pub fn leased_to(
        &self,
        is_holder: impl Fn(Taker) -> bool,
    ) -> impl Iterator<Item = (QueueId, QueueOffset, Flight)> {
        let theirs = self.leases.iter().filter(move |lease| is_holder(*lease.1));
        theirs.filter_map(|(&(id, offset), _)| Some((id, offset, self.queues[&id].flight(offset)?)))
    }

    fn set_attempt(&mut self, id: QueueId, attempt: Option<Arc<str>>) {
        let Some(queue) = self.queues.get_mut(&id) else { return };
        if let Some(old) = std::mem::replace(&mut queue.attempt, attempt.clone()) {
            self.attempts.remove(&(old, id));
        }
        if let Some(new) = attempt.filter(|new| !new.is_empty()) {
            self.attempts.insert((new, id));
            self.first_unexamined = 0;
        }
    }

    fn remove_queue(&mut self, id: QueueId) {
        for offset in self.queues.get(&id).map(Queue::offsets).unwrap_or_default() {
            self.remove_flight(id, offset);
        }
        self.set_attempt(id, None);
        self.queues.remove(&id);
    }

    pub fn mark_ready(&mut self, id: QueueId) {
        if id.0 < self.surveyed {
            self.ready.insert(id);
        }
    }

    pub fn next_timeout(&self) -> Option<Duration> {
        self.timeouts.first().map(|first| first.0)
    }

    pub fn time_out(&mut self, now: Duration) {
        for _ in 0..TIMEOUTS_PER_STEP {
            let due = self.timeouts.first().filter(|first| first.0 <= now);
            let Some(&(_, id, offset)) = due else { break };
            self.timeouts.pop_first();
            self.leases.remove(&(id, offset));
            if let Some(queue) = self.queues.get_mut(&id) {
                queue.timed_out.extend(queue.hidden.remove(&offset).map(|(it, _)| (offset, it)));
            }
            self.mark_ready(id);
        }
    }

    /// Takes out the first pop, from this number on, that the desk may have something for.
    pub fn take_candidate(&mut self, from: u64) -> Option<Waiting> {
        let is_idle = self.ready.is_empty();
        self.waiting.take_first_from(if is_idle { from.max(self.first_unexamined) } else { from })
    }

    /// The next ready queue that a pop may use.
    pub fn next_ready(&self, asked: Option<QueueId>) -> Option<QueueId> {
        match asked {
            Some(id) => self.ready.get(&id).copied(),
            None => self.ready.range(self.rotation..).next().or(self.ready.first()).copied(),
        }
    }

    /// What is still hidden of the batch that an earlier pop with this attempt id was given.
    pub fn batch_of(&self, request: &PopRequest) -> Vec<(QueueId, QueueOffset, Flight)> {
        let Some(attempt) = &request.attempt else { return Vec::new() };
        let (first, last) = request.queue.map_or((QueueId(0), QueueId(u32::MAX)), |id| (id, id));
        let ids = self.attempts.range((attempt.clone(), first)..=(attempt.clone(), last));
        let flights = ids.flat_map(|&(_, id)| {
            self.queues[&id].hidden.iter().map(move |(&offset, hidden)| (id, offset, hidden.0))
        });
        let mut batch: Vec<_> = flights.take(super::MAX_MESSAGES).collect();
        // One reply has one time, and a client may have used the id on several queues.
        let popped_at = batch.first().map(|first| first.2.popped_at);
        batch.retain(|found| Some(found.2.popped_at) == popped_at);
        batch
    }
}
