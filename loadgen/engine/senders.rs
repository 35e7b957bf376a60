//! Synchronous senders: each keeps to one connection, and sends again once it has its answer.

use std::collections::VecDeque;

/// A slot is a connection's index within the pool of connections to one broker.
pub struct Senders {
    pool_size: usize,
    /// The slot of each sender that may send, the one that has waited longest first.
    idle: VecDeque<usize>,
    /// How many senders wait for an answer on each connection.
    waiting: Vec<u64>,
}

impl Senders {
    pub fn new(count: usize, pool_size: usize) -> Self {
        Self {
            pool_size,
            idle: (0..count).map(|sender| sender % pool_size).collect(),
            waiting: Vec::new(),
        }
    }

    /// The next sender's own connection to the broker that `connection` leads to, unless all senders wait.
    pub fn next_connection(&self, connection: usize) -> Option<usize> {
        Some(connection - connection % self.pool_size + self.idle.front()?)
    }

    pub fn note_send(&mut self, connection: usize) {
        self.idle.pop_front();
        self.waiting.resize(self.waiting.len().max(connection + 1), 0);
        self.waiting[connection] += 1;
    }

    /// Frees the senders whose requests have been answered, timed out or cut off.
    pub fn release(&mut self, connection: usize, still_in_flight: u64) {
        let Some(waiting) = self.waiting.get_mut(connection) else { return };
        let freed = std::mem::replace(waiting, still_in_flight).saturating_sub(still_in_flight);
        self.idle.extend(std::iter::repeat_n(connection % self.pool_size, freed as usize));
    }
}
