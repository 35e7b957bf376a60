//! What tools and metrics may know of a group's pops.

use super::queue::PopQueue;
use super::service::Pops;
use crate::broker::ConnectionId;
use crate::broker::consume::progress::Progress;
use crate::model::{QueueOffset, TopicId, UnixMillis};
use crate::store::QueueKey;
use std::time::Duration;

/// One group's view of one queue that it pops.
pub(in crate::broker) struct PoppedQueue<'a>(&'a PopQueue);

pub(in crate::broker) struct Unacknowledged {
    pub redeliveries: u32,
    /// `None` once its time is up.
    pub hidden_until: Option<UnixMillis>,
}

impl Pops {
    pub(in crate::broker) fn queue(&self, group: &str, key: QueueKey) -> Option<PoppedQueue<'_>> {
        self.groups.get(&key.topic)?.get(group)?.queues.get(&key.queue).map(PoppedQueue)
    }
}

impl Progress {
    /// While no pop of a group waits, nothing makes its messages visible when their time is up. So
    /// whoever counts them calls this first. It does a bounded step, and returns whether it is done.
    pub(in crate::broker) fn time_out_idle_pops(
        &mut self,
        topic: TopicId,
        group: &str,
        now: Duration,
    ) -> bool {
        let state = self.pops.groups.get_mut(&topic).and_then(|groups| groups.get_mut(group));
        let Some(state) = state.filter(|it| it.waiting.is_empty() && !it.is_reading) else {
            return true;
        };
        state.time_out(now);
        state.recount(&mut self.pops.bytes);
        state.next_timeout().is_none_or(|next| next > now)
    }
}

impl PoppedQueue<'_> {
    /// The first offset that no pop has looked at.
    pub fn next(&self) -> QueueOffset {
        self.0.next
    }

    /// An early ack counts here until it takes effect.
    pub fn hidden(&self) -> u64 {
        (self.0.hidden.len() + self.0.acked_early.len()) as u64
    }

    /// Also counts those that are held back.
    pub fn timed_out(&self) -> u64 {
        (self.0.pending.len() - self.0.acked_early.len()) as u64
    }

    /// Whether it waits for an earlier message, or for a member whose filter takes it.
    pub fn is_held_back(&self, offset: QueueOffset) -> bool {
        self.0.unsettled(offset).is_some_and(|flight| flight.is_held_back())
    }

    /// Who has popped a message last. That is kept only where the order counts.
    pub fn holder(&self, offset: QueueOffset) -> Option<ConnectionId> {
        let pop = match self.0.attempt {
            Some(_) => self.0.holder,
            None => self.0.attempts.get(&offset)?.1,
        };
        Some(pop?.0)
    }

    pub fn unacknowledged(&self, offset: QueueOffset, now: Duration) -> Option<Unacknowledged> {
        let flight = self.0.flight(offset)?;
        // A message counts as hidden until a pop comes, even after its time is up.
        let is_hidden = self.0.hidden.get(&offset).is_some_and(|hidden| hidden.1 > now);
        let hidden_until = is_hidden.then_some(flight.visible_at);
        Some(Unacknowledged { redeliveries: flight.redeliveries(), hidden_until })
    }
}
