//! The changes to a group's pops that are decided, logged and applied.

use crate::model::{QueueId, QueueOffset, UnixMillis};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// Stands for the name of a message group. Two groups with one hash only wait for each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct GroupHash(pub u64);

/// A message that has been delivered and not settled. In memory, a message that is held back has
/// one too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct InFlight {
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

impl InFlight {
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
    InFlight(QueueOffset, InFlight),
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

impl Change {
    /// The group's offset in the queue once this is applied. `progress` gives the queue's first
    /// unsettled offset, if it has started.
    pub fn offset_after(
        &self,
        progress: impl FnOnce() -> Option<QueueOffset>,
    ) -> Option<QueueOffset> {
        match self {
            Self::Reset(offset) => Some(*offset),
            Self::FiltersDiffer(_) => None,
            _ => progress(),
        }
    }
}

pub(super) type Changes = Vec<(QueueId, Change)>;

/// The group of an entry of changes, unless the broker may have made them all by itself. It settles
/// what a group that is gone had in flight.
pub(in crate::broker::consume::progress) fn group_that_popped(payload: &[u8]) -> Option<&str> {
    use Change::{InFlight, Passed, Reset, Start};
    let (group, changes): (&str, Changes) = crate::broker::state::decode_payload(payload).ok()?;
    let is_asked =
        |it: &(QueueId, Change)| matches!(it.1, Start(_) | Reset(_) | Passed(_) | InFlight(..));
    changes.iter().any(is_asked).then_some(group)
}

/// Small enough for the smallest segment.
pub(super) const CHANGES_PER_ENTRY: usize = 512;
