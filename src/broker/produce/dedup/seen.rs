//! One remembered send, and the form of about 20 bytes in which memory and checkpoints hold it.

use super::digest::Digest;
use crate::broker::produce::timers::TIMER;
use crate::model::{LogPosition, QueueId, QueueOffset, RunningMillis, UnixMillis};
use crate::store::Entry;
use crate::wire::properties::DUE_AT;
use crate::wire::record::Stamp;
use std::time::Duration;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Seen {
    pub key: Digest,
    pub queue: QueueId,
    pub stamp: Stamp,
    /// Of a timed message. Its recall handle holds this.
    pub due: Option<UnixMillis>,
    /// Of its frame. The window counts from here.
    pub running: RunningMillis,
}

/// The key and the queue. Then the distances from the one before in offset, position, store time and
/// running time, and that from its store time to its due time.
type Packed = (Digest, QueueId, [i64; 4], Option<i64>);

pub(super) fn is_within(running: RunningMillis, window: Duration, now: RunningMillis) -> bool {
    i128::from(now) - i128::from(running) < window.as_millis().cast_signed()
}

impl Seen {
    pub fn of(entry: &Entry<'_>, running: RunningMillis) -> Option<Self> {
        let record = entry.record()?;
        let due = (entry.kind() == TIMER).then(|| record.property(DUE_AT)?.parse().ok()).flatten();
        let key = Digest::of(record.properties, record.body)?;
        Some(Self { key, queue: record.queue, stamp: record.stamp, due, running })
    }

    /// See `KeyTable::void`.
    pub fn is_void(&self) -> bool {
        self.running == RunningMillis::MIN
    }

    pub fn is_within(&self, window: Duration, now: RunningMillis) -> bool {
        is_within(self.running, window, now)
    }

    fn numbers(&self) -> [i64; 4] {
        let Stamp { queue_offset, position, store_time } = self.stamp;
        [queue_offset.0.cast_signed(), position.0.cast_signed(), store_time, self.running]
    }
}

pub(super) fn pack(all: impl IntoIterator<Item = Seen>) -> Vec<u8> {
    let mut previous = [0; 4];
    all.into_iter().fold(Vec::new(), |out, seen| {
        let (numbers, time) = (seen.numbers(), seen.stamp.store_time);
        let distances = std::array::from_fn(|at| numbers[at].wrapping_sub(previous[at]));
        let packed: Packed =
            (seen.key, seen.queue, distances, seen.due.map(|it| it.wrapping_sub(time)));
        previous = numbers;
        postcard::to_extend(&packed, out).expect("numbers always encode")
    })
}

/// Reads what `pack` has made. It stops at bytes that are malformed, which are then left.
pub(super) struct Unpack<'a> {
    pub rest: &'a [u8],
    numbers: [i64; 4],
}

pub(super) fn unpack(packed: &[u8]) -> Unpack<'_> {
    Unpack { rest: packed, numbers: [0; 4] }
}

impl Iterator for Unpack<'_> {
    type Item = Seen;

    fn next(&mut self) -> Option<Seen> {
        let ((key, queue, distances, wait), rest): (Packed, _) =
            postcard::take_from_bytes(self.rest).ok()?;
        self.rest = rest;
        self.numbers = std::array::from_fn(|at| self.numbers[at].wrapping_add(distances[at]));
        let [offset, position, store_time, running] = self.numbers;
        let (queue_offset, position) =
            (QueueOffset(offset.cast_unsigned()), LogPosition(position.cast_unsigned()));
        let due = wait.map(|wait| store_time.wrapping_add(wait));
        Some(Seen { key, queue, stamp: Stamp { queue_offset, position, store_time }, due, running })
    }
}
