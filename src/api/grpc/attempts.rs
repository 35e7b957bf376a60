//! Finds the replies that a push consumer has dropped. Nothing else will say so, and their messages
//! would stay hidden for as long as the client lives.
//!
//! Most clients repeat the attempt id of a poll that has failed. The Go client never does, but it
//! polls again at once after a reply, unless its cache is full, and then not before it has settled
//! a message. A late poll that follows no ack therefore means that the last one ran out of time.

use crate::model::TopicId;
use std::collections::BTreeMap;
use std::time::Duration;
use xxhash_rust::xxh3::xxh3_64;

/// How long a push consumer keeps its messages once its connection, or the broker, is lost. It
/// may still be at work on them.
pub(super) const GRACE_AFTER_LOSS: Duration = Duration::from_secs(20);
const QUEUES_PER_CLIENT: usize = 256;
/// A reply leaves about three seconds ahead of a push consumer's deadline.
const LATE: Duration = Duration::from_secs(2);

/// A topic, and the queue that the poll names. A client has one poll open on each.
type Polled = (TopicId, i32);

#[derive(Clone, Copy)]
pub(super) struct Attempt {
    polled: Polled,
    id_hash: u64,
}

impl Attempt {
    /// Returns `None` if the poll has no attempt id.
    pub fn new(topic: TopicId, queue: i32, id: &str) -> Option<Self> {
        (!id.is_empty()).then(|| Self { polled: (topic, queue), id_hash: xxh3_64(id.as_bytes()) })
    }
}

/// How the next poll shows that a reply was dropped.
#[derive(Clone, Copy)]
pub(super) enum DropSignal {
    RepeatedId,
    /// The next poll comes long after the reply, which was sent at this uptime.
    LatePoll(Duration),
}

struct Answered {
    id_hash: u64,
    number: u64,
    signal: DropSignal,
    settlements: u64,
}

#[derive(Default)]
pub(super) struct Attempts {
    /// For each queue, the last poll if it had messages.
    answered: BTreeMap<Polled, Answered>,
    /// How many acks and other requests about a message the client has made.
    settlements: u64,
}

impl Attempts {
    pub fn note_messages(&mut self, attempt: Attempt, number: u64, signal: DropSignal) {
        if self.answered.len() < QUEUES_PER_CLIENT {
            let (id_hash, settlements) = (attempt.id_hash, self.settlements);
            self.answered.insert(attempt.polled, Answered { id_hash, number, signal, settlements });
        }
    }

    pub fn note_settlement(&mut self) {
        self.settlements += 1;
    }

    /// Returns the number of a poll whose reply was dropped, and how long its messages stay hidden.
    pub fn begin(&mut self, attempt: Attempt, now: Duration) -> Option<(u64, Duration)> {
        let last = self.answered.remove(&attempt.polled)?;
        match last.signal {
            _ if last.id_hash == attempt.id_hash => Some((last.number, Duration::ZERO)),
            // The client may also have been paused, and be processing the messages now.
            DropSignal::LatePoll(since)
                if now >= since + LATE && last.settlements == self.settlements =>
            {
                Some((last.number, GRACE_AFTER_LOSS))
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn next_poll(signal: DropSignal, seconds: u64, has_acked: bool) -> Option<(u64, Duration)> {
        let (mut attempts, attempt) = (Attempts::default(), |id| Attempt::new(TopicId(1), 0, id));
        attempts.note_messages(attempt("one").unwrap(), 7, signal);
        if has_acked {
            attempts.note_settlement();
        }
        attempts.begin(attempt("two").unwrap(), Duration::from_secs(seconds))
    }

    #[test]
    fn only_a_late_poll_that_follows_no_ack_shows_a_dropped_reply() {
        let late = DropSignal::LatePoll(Duration::from_secs(100));
        assert_eq!(next_poll(late, 103, false), Some((7, GRACE_AFTER_LOSS)));
        assert_eq!([next_poll(late, 101, false), next_poll(late, 103, true)], [None, None]);
        assert_eq!(next_poll(DropSignal::RepeatedId, 103, false), None);
    }
}
