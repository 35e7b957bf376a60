//! What the log says of one group's pops on one topic.

use crate::model::{QueueId, QueueOffset, UnixMillis};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// Stands for the name of a message group. Two groups with one hash only wait for each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct GroupHash(pub u64);

/// A message that has been delivered and not settled. In memory, one that is held back has a
/// flight too.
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
    pub fn held_back(bytes: u32) -> Self {
        Self { popped_at: UnixMillis::MIN, visible_at: 0, count: UNCOUNTED, bytes }
    }

    pub fn is_held_back(self) -> bool {
        self.popped_at == UnixMillis::MIN
    }

    /// Its delivery does not count, since the consumer has not failed it.
    pub fn acked_early(self) -> Self {
        self.until(0, false)
    }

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

/// A change to one queue. Only `Start` has an effect on a queue that has not started. The log
/// knows the variants by their order.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Change {
    Start(QueueOffset),
    /// The group's offset was set from outside; the next pop starts there.
    Reset(QueueOffset),
    /// Nothing before this offset is new any more.
    Passed(QueueOffset),
    InFlight(QueueOffset, Flight),
    Settled(QueueOffset),
    /// The attempt id of the queue's last batch; `None` unless that had the whole queue to itself.
    Attempt(Option<Arc<str>>),
    /// The message has been read, and waits for its first delivery. Each message of a message
    /// group begins so, and keeps that group until it is settled.
    HeldBack {
        offset: QueueOffset,
        message_group: Option<GroupHash>,
        bytes: u32,
    },
    /// The message is acknowledged ahead of an earlier one of its ordered batch. `InFlight` undoes
    /// this.
    AckedEarly(QueueOffset),
    /// The attempt id of the message's last batch, where that had only its message groups.
    AttemptOf(QueueOffset, Option<Arc<str>>),
    /// Whether the group's members have different filters. This is about no one queue.
    FiltersDiffer(bool),
}

pub(super) type Changes = Vec<(QueueId, Change)>;

#[derive(Clone, Default)]
struct QueueLedger {
    next: QueueOffset,
    flights: BTreeMap<QueueOffset, Flight>,
    attempt: Option<Arc<str>>,
    message_groups: BTreeMap<QueueOffset, GroupHash>,
    acked_early: BTreeSet<QueueOffset>,
    attempts: BTreeMap<QueueOffset, Arc<str>>,
}

impl QueueLedger {
    fn put(&mut self, offset: QueueOffset, flight: Flight) {
        self.next = self.next.max(offset.plus(1));
        self.flights.insert(offset, flight);
        self.acked_early.remove(&offset);
    }

    fn remove(&mut self, offset: QueueOffset) {
        self.flights.remove(&offset);
        self.message_groups.remove(&offset);
        self.acked_early.remove(&offset);
        self.attempts.remove(&offset);
    }

    fn changes_of(&self, offset: QueueOffset, flight: Flight) -> impl Iterator<Item = Change> {
        let (message_group, bytes) = (self.message_groups.get(&offset).copied(), flight.bytes);
        let was_held_back = flight.is_held_back() || message_group.is_some();
        let changes = [
            was_held_back.then_some(Change::HeldBack { offset, message_group, bytes }),
            (!flight.is_held_back()).then_some(Change::InFlight(offset, flight)),
            self.acked_early.contains(&offset).then_some(Change::AckedEarly(offset)),
            self.attempts.get(&offset).map(|id| Change::AttemptOf(offset, Some(id.clone()))),
        ];
        changes.into_iter().flatten()
    }
}

#[derive(Clone, Default)]
pub(super) struct Ledger {
    /// Each is shared with a checkpoint that is being written.
    queues: BTreeMap<QueueId, Arc<QueueLedger>>,
    filters_differ: bool,
}

impl Ledger {
    pub fn apply(&mut self, id: QueueId, change: Change) {
        match (change, self.queues.get_mut(&id).map(Arc::make_mut)) {
            (Change::Start(next), _) => {
                self.queues.insert(id, Arc::new(QueueLedger { next, ..QueueLedger::default() }));
            }
            (Change::Reset(_), _) => drop(self.queues.remove(&id)),
            (Change::FiltersDiffer(differ), _) => self.filters_differ = differ,
            (_, None) => {}
            (Change::Passed(next), Some(queue)) => queue.next = next,
            (Change::InFlight(offset, flight), Some(queue)) => queue.put(offset, flight),
            (Change::Settled(offset), Some(queue)) => queue.remove(offset),
            (Change::Attempt(attempt), Some(queue)) => queue.attempt = attempt,
            (Change::HeldBack { offset, message_group, bytes }, Some(queue)) => {
                queue.remove(offset);
                queue.put(offset, Flight::held_back(bytes));
                queue.message_groups.extend(message_group.map(|hash| (offset, hash)));
            }
            (Change::AckedEarly(offset), Some(queue)) => {
                if let Some(flight) = queue.flights.get_mut(&offset) {
                    *flight = flight.acked_early();
                    queue.acked_early.insert(offset);
                }
            }
            (Change::AttemptOf(offset, attempt), Some(queue)) => {
                queue.attempts.remove(&offset);
                queue.attempts.extend(attempt.map(|id| (offset, id)));
            }
        }
    }

    /// The changes that build this ledger from nothing.
    pub fn changes(&self) -> impl Iterator<Item = (QueueId, Change)> {
        let of_queues = self.queues.iter().flat_map(|(&id, queue)| {
            let flights = queue.flights.iter().flat_map(|(&at, &it)| queue.changes_of(at, it));
            [Change::Start(queue.next), Change::Attempt(queue.attempt.clone())]
                .into_iter()
                .chain(flights)
                .map(move |change| (id, change))
        });
        of_queues.chain(self.filters_differ.then_some((QueueId(0), Change::FiltersDiffer(true))))
    }
}
