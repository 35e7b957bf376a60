//! Tracks which queues have a pull in flight, and which to pull next. It uses no clock or socket.

use std::collections::VecDeque;

use crate::cluster::Queue;
use crate::measure::Nanos;
use crate::settings::MAX_QUEUES;

/// The low bits of a pull's opaque are its queue's index. The high bits count the queue's abandoned
/// pulls, so that a late response to one is ignored.
const INDEX_BITS: u32 = 24;
const _: () = assert!(MAX_QUEUES < 1 << INDEX_BITS);

/// Each queue is read on one of the `pool_size` connections to its broker.
pub struct Pulls {
    pool_size: usize,
    /// Each queue's range of offsets starts at the next one to read.
    pub queues: Vec<Queue>,
    states: Vec<State>,
    /// The queues to ask next, for each connection.
    ready: Vec<VecDeque<usize>>,
    backoffs: VecDeque<(Nanos, usize)>,
    in_flight: usize,
    unfinished_queues: usize,
}

struct State {
    connection: usize,
    opaque: i32,
    sent_at: Option<Nanos>,
}

impl Pulls {
    pub fn new(pool_size: usize) -> Self {
        let (queues, states, ready, backoffs) = Default::default();
        Self { pool_size, queues, states, ready, backoffs, in_flight: 0, unfinished_queues: 0 }
    }

    /// Adds the queues that are new, and asks one that has moved at its new broker.
    pub fn follow(&mut self, brokers: usize, queues: &[Queue]) {
        if self.pool_size == 0 {
            return;
        }
        let mut ready = Vec::from_iter(self.ready.drain(..).flatten());
        self.ready.resize(brokers * self.pool_size, VecDeque::new());
        for (index, queue) in queues.iter().enumerate() {
            let connection = queue.broker * self.pool_size + index % self.pool_size;
            let Some(state) = self.states.get_mut(index) else {
                self.states.push(State { connection, opaque: index as i32, sent_at: None });
                self.queues.push(queue.clone());
                if !queue.offsets.is_empty() {
                    self.unfinished_queues += 1;
                    ready.push(index);
                }
                continue;
            };
            // The former leader may hold the pull for a long time, and then still answer it.
            if state.connection != connection && state.sent_at.take().is_some() {
                state.opaque = state.opaque.wrapping_add(1 << INDEX_BITS) & i32::MAX;
                self.in_flight -= 1;
                ready.push(index);
            }
            (state.connection, self.queues[index].broker) = (connection, queue.broker);
        }
        ready.into_iter().for_each(|index| self.make_ready(index));
    }

    pub fn is_any_ready(&self, connection: usize) -> bool {
        !self.ready[connection].is_empty()
    }

    /// The next queue to ask on a connection, and the opaque for it.
    pub fn start(&mut self, connection: usize, now: Nanos) -> Option<(&Queue, i32)> {
        let index = self.ready[connection].pop_front()?;
        self.states[index].sent_at = Some(now);
        self.in_flight += 1;
        Some((&self.queues[index], self.states[index].opaque))
    }

    /// The queue that waits for this response, and when it asked.
    pub fn awaiting(&self, opaque: i32) -> Option<(usize, Nanos)> {
        let index = (opaque & ((1 << INDEX_BITS) - 1)) as usize;
        Some((index, self.states.get(index).filter(|state| state.opaque == opaque)?.sent_at?))
    }

    pub fn finish(&mut self, index: usize, backoff_until: Option<Nanos>) {
        self.states[index].sent_at = None;
        self.in_flight -= 1;
        match backoff_until {
            _ if self.queues[index].offsets.is_empty() => self.unfinished_queues -= 1,
            Some(time) => self.backoffs.push_back((time, index)),
            None => self.make_ready(index),
        }
    }

    /// Schedules the pulls of a broken connection to be sent again.
    pub fn retry_pulls_on(&mut self, connection: usize) {
        for index in (connection % self.pool_size..self.states.len()).step_by(self.pool_size) {
            if self.states[index].connection == connection && self.states[index].sent_at.is_some() {
                self.finish(index, None);
            }
        }
    }

    pub fn end_backoffs(&mut self, now: Nanos) {
        while let Some(&(_, index)) = self.backoffs.front().filter(|backoff| backoff.0 <= now) {
            self.backoffs.pop_front();
            self.make_ready(index);
        }
    }

    fn make_ready(&mut self, index: usize) {
        self.ready[self.states[index].connection].push_back(index);
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight
    }

    pub fn has_reached_every_end(&self) -> bool {
        self.unfinished_queues == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn on(broker: usize) -> [Queue; 1] {
        let offsets = 7..u64::MAX;
        [Queue { topic: 0, id: 0, broker, is_static: true, is_writable: true, offsets }]
    }

    #[test]
    fn a_moved_queue_is_read_on_from_its_new_broker_and_the_old_answer_is_ignored() {
        let mut pulls = Pulls::new(1);
        pulls.follow(2, &on(0));
        pulls.queues[0].offsets.start = 9;
        let old = pulls.start(0, 1).unwrap().1;

        pulls.follow(2, &on(1));
        assert!(!pulls.is_any_ready(0));
        let (queue, new) = pulls.start(1, 2).unwrap();
        assert_eq!(queue.offsets.start, 9);

        pulls.retry_pulls_on(0);
        assert_eq!((pulls.awaiting(old), pulls.awaiting(new)), (None, Some((0, 2))));
        assert_eq!(pulls.in_flight(), 1);
    }
}
