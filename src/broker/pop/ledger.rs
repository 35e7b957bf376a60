//! What the log says of one group's pops on one topic.

use crate::model::{QueueId, QueueOffset, UnixMillis};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::Arc;

/// A message that has been delivered and not acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Flight {
    /// Differs between any two deliveries of one message, so it tells their receipts apart.
    pub popped_at: UnixMillis,
    pub visible_at: UnixMillis,
    /// The deliveries before this one, and the `UNCOUNTED` bit.
    pub count: u32,
    /// Of the record, so that a reply can be sized before it is read.
    pub bytes: u32,
}

/// This delivery does not count, so the next takes its number.
const UNCOUNTED: u32 = 1 << 31;

impl Flight {
    pub fn redeliveries(self) -> u32 {
        self.count & !UNCOUNTED
    }

    pub fn next_redeliveries(self) -> u32 {
        (self.redeliveries() + u32::from(self.count & UNCOUNTED == 0)).min(!UNCOUNTED)
    }

    pub fn until(self, visible_at: UnixMillis, counts: bool) -> Self {
        Self { visible_at, count: self.redeliveries() | if counts { 0 } else { UNCOUNTED }, ..self }
    }
}

/// A change to one queue. Only `Start` has an effect on a queue that has not started.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Change {
    Start(QueueOffset),
    /// The group's offset was set from outside; the next pop starts there.
    Reset(QueueOffset),
    /// Nothing before this offset is new any more.
    Passed(QueueOffset),
    InFlight(QueueOffset, Flight),
    Settled(QueueOffset),
    /// The attempt id of the queue's last batch; `None` if that was unordered.
    Attempt(Option<Arc<str>>),
}

pub(super) type Changes = Vec<(QueueId, Change)>;

#[derive(Clone, Default)]
struct QueueLedger {
    next: QueueOffset,
    flights: BTreeMap<QueueOffset, Flight>,
    attempt: Option<Arc<str>>,
}

/// Each queue is shared with a checkpoint that is being written.
#[derive(Clone, Default)]
pub(super) struct Ledger(BTreeMap<QueueId, Arc<QueueLedger>>);

impl Ledger {
    pub fn apply(&mut self, id: QueueId, change: Change) {
        match (change, self.0.get_mut(&id).map(Arc::make_mut)) {
            (Change::Start(next), _) => {
                self.0.insert(id, Arc::new(QueueLedger { next, ..QueueLedger::default() }));
            }
            (Change::Reset(_), _) => drop(self.0.remove(&id)),
            (_, None) => {}
            (Change::Passed(next), Some(queue)) => queue.next = next,
            (Change::InFlight(offset, flight), Some(queue)) => {
                queue.next = queue.next.max(offset.plus(1));
                queue.flights.insert(offset, flight);
            }
            (Change::Settled(offset), Some(queue)) => drop(queue.flights.remove(&offset)),
            (Change::Attempt(attempt), Some(queue)) => queue.attempt = attempt,
        }
    }

    /// The changes that build this ledger from nothing.
    pub fn changes(&self) -> impl Iterator<Item = (QueueId, Change)> {
        self.0.iter().flat_map(|(&id, queue)| {
            let flights = queue.flights.iter().map(|(&at, &flight)| Change::InFlight(at, flight));
            [Change::Start(queue.next), Change::Attempt(queue.attempt.clone())]
                .into_iter()
                .chain(flights)
                .map(move |change| (id, change))
        })
    }
}
