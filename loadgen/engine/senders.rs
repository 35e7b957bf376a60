//! Synchronous senders: each keeps to one connection, and sends again once it has its answer.

use std::collections::VecDeque;

/// A slot is a connection's index within the pool of connections to one broker.
pub struct Senders {
    lanes: usize,
    /// The lane of each sender that may send, the one that has waited longest first.
    idle: VecDeque<usize>,
    /// How many senders wait for an answer on each link.
    waiting: Vec<u64>,
}

impl Senders {
    pub fn new(count: usize, lanes: usize) -> Self {
        Self { lanes, idle: (0..count).map(|sender| sender % lanes).collect(), waiting: Vec::new() }
    }

    /// The next sender's own link to the broker that `link` leads to, unless all senders wait.
    pub fn next_link(&self, link: usize) -> Option<usize> {
        Some(link - link % self.lanes + self.idle.front()?)
    }

    pub fn note_send(&mut self, link: usize) {
        self.idle.pop_front();
        self.waiting.resize(self.waiting.len().max(link + 1), 0);
        self.waiting[link] += 1;
    }

    /// Frees the senders whose requests have been answered, timed out or cut off.
    pub fn release(&mut self, link: usize, still_in_flight: u64) {
        let Some(waiting) = self.waiting.get_mut(link) else { return };
        let freed = std::mem::replace(waiting, still_in_flight).saturating_sub(still_in_flight);
        self.idle.extend(std::iter::repeat_n(link % self.lanes, freed as usize));
    }
}
