//! A push consumer repeats the attempt id of a poll that has failed. If that poll had messages,
//! the client has dropped them, and nothing else will say so.

use crate::model::TopicId;
use std::collections::BTreeMap;
use xxhash_rust::xxh3::xxh3_64;

const QUEUES_PER_CLIENT: usize = 256;

/// A topic, and the queue that the poll names. A client has one poll open on each.
type Polled = (TopicId, i32);

#[derive(Clone, Copy)]
pub(super) struct Attempt {
    polled: Polled,
    id_hash: u64,
}

impl Attempt {
    /// `None` without an id.
    pub fn new(topic: TopicId, queue: i32, id: &str) -> Option<Self> {
        (!id.is_empty()).then(|| Self { polled: (topic, queue), id_hash: xxh3_64(id.as_bytes()) })
    }
}

/// For each queue, the last poll if it had messages: its id's hash, and its number.
#[derive(Default)]
pub(super) struct Attempts(BTreeMap<Polled, (u64, u64)>);

impl Attempts {
    pub fn note_messages(&mut self, attempt: Attempt, number: u64) {
        if self.0.len() < QUEUES_PER_CLIENT {
            self.0.insert(attempt.polled, (attempt.id_hash, number));
        }
    }

    /// Returns the number of the poll that this one repeats.
    pub fn begin(&mut self, attempt: Attempt) -> Option<u64> {
        let (id_hash, number) = self.0.remove(&attempt.polled)?;
        (id_hash == attempt.id_hash).then_some(number)
    }
}
