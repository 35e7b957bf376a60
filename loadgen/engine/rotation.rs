//! Chooses the queue and the connection of each send. It uses no clock or socket.
//!
//! Sends go round-robin over the writable queues of the connected brokers. A queue or broker that
//! has just refused a send, or has stopped answering, is skipped while there are others.

use crate::cluster::Queue;
use crate::measure::{Nanos, SECOND};

/// How long a queue or a broker that has refused a send is left out.
const BACKOFF: Nanos = SECOND;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    #[default]
    Down,
    Silent,
    Answering,
}

#[derive(Clone, Copy, Default)]
struct BrokerState {
    health: Health,
    backoff_until: Nanos,
}

/// The connections of the broker with index `b` are `b * pool_size..(b + 1) * pool_size`.
pub struct Rotation {
    pool_size: usize,
    brokers: Vec<BrokerState>,
    /// The queues that are skipped, each with the end of its back-off.
    queue_backoffs: Vec<(usize, Nanos)>,
    /// Pairs of a queue and its broker's first connection.
    order: Vec<(u32, u32)>,
    position: usize,
    round: usize,
    /// After this many sends, the same slots would be paired with the same queues again.
    period: usize,
    /// When `order` is out of date.
    stale_at: Nanos,
    empty_since: Option<Nanos>,
}

impl Rotation {
    pub fn new(pool_size: usize) -> Self {
        let (brokers, queue_backoffs, order) = Default::default();
        let (position, round, stale_at, empty_since) = Default::default();
        Self {
            pool_size,
            brokers,
            queue_backoffs,
            order,
            position,
            round,
            period: 1,
            stale_at,
            empty_since,
        }
    }

    /// The queue and the connection of the next send.
    pub fn next(&self) -> Option<(usize, usize)> {
        let &(queue, first_connection) = self.order.get(self.position)?;
        // Producers take turns, so each has an even share of every moment. The shift after each
        // period makes every producer write to every queue.
        let sends = self.round * self.order.len() + self.position;
        let slot = (sends + sends / self.period) % self.pool_size;
        Some((queue as usize, first_connection as usize + slot))
    }

    /// How many times the sends have gone through all queues.
    pub fn round(&self) -> usize {
        self.round
    }

    pub fn advance(&mut self) {
        self.position += 1;
        if self.position >= self.order.len() {
            (self.position, self.round) = (0, self.round + 1);
        }
    }

    /// For how long there has been no queue to send to.
    pub fn empty_for(&self, now: Nanos) -> Nanos {
        self.empty_since.map_or(0, |since| now.saturating_sub(since))
    }

    pub fn health(&self, broker: usize) -> Health {
        self.brokers[broker].health
    }

    pub fn set_health(&mut self, broker: usize, health: Health) {
        if std::mem::replace(&mut self.brokers[broker].health, health) != health {
            self.stale_at = 0;
        }
    }

    /// New routes probably explain the refusals, so every back-off ends.
    pub fn follow_routes(&mut self, brokers: usize) {
        self.brokers.resize(brokers, BrokerState::default());
        self.brokers.iter_mut().for_each(|broker| broker.backoff_until = 0);
        self.queue_backoffs.clear();
        self.stale_at = 0;
    }

    pub fn back_off_broker(&mut self, broker: usize, now: Nanos) {
        if self.brokers.len() > 1 && self.brokers[broker].backoff_until <= now {
            (self.brokers[broker].backoff_until, self.stale_at) = (now + BACKOFF, 0);
        }
    }

    pub fn back_off_queue(&mut self, queue: usize, now: Nanos) {
        if self.queue_backoffs.iter().all(|backoff| backoff.0 != queue) {
            self.queue_backoffs.push((queue, now + BACKOFF));
            self.stale_at = 0;
        }
    }

    /// Call it before `next`. It costs one comparison unless something has changed.
    pub fn update(&mut self, queues: &[Queue], now: Nanos) {
        if now >= self.stale_at {
            self.rebuild(queues, now);
        }
    }

    #[cold]
    fn rebuild(&mut self, queues: &[Queue], now: Nanos) {
        self.queue_backoffs.retain(|backoff| backoff.1 > now);
        self.queue_backoffs.sort_unstable();
        let mut usable = Vec::from_iter((0..queues.len()).filter(|&index| {
            queues[index].is_writable && self.health(queues[index].broker) != Health::Down
        }));
        let is_healthy = |index: &usize| {
            let broker = self.brokers[queues[*index].broker];
            let backs_off =
                self.queue_backoffs.binary_search_by_key(index, |backoff| backoff.0).is_ok();
            broker.health == Health::Answering && broker.backoff_until <= now && !backs_off
        };
        if usable.iter().any(is_healthy) {
            usable.retain(is_healthy);
        }

        // Brokers alternate, or with many queues each would get its sends in one long burst.
        let mut counts = vec![0; self.brokers.len()];
        usable.sort_by_cached_key(|&index| {
            counts[queues[index].broker] += 1;
            counts[queues[index].broker]
        });
        let position =
            |&index: &usize| (index as u32, (queues[index].broker * self.pool_size) as u32);
        self.order = usable.iter().map(position).collect();
        self.position = self.position.checked_rem(self.order.len()).unwrap_or(self.position);
        let mut multiples = (1..=self.pool_size).map(|factor| factor * self.order.len().max(1));
        self.period = multiples.find(|it| it % self.pool_size == 0).unwrap_or(1);
        self.empty_since = self.empty_since.or(Some(now)).filter(|_| self.order.is_empty());

        let broker_backoffs = self.brokers.iter().map(|broker| broker.backoff_until);
        let ends = broker_backoffs.chain(self.queue_backoffs.iter().map(|backoff| backoff.1));
        self.stale_at = ends.filter(|&end| end > now).min().unwrap_or(Nanos::MAX);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two queues on each of two brokers.
    fn cluster(pool_size: usize) -> (Rotation, Vec<Queue>) {
        let mut rotation = Rotation::new(pool_size);
        rotation.follow_routes(2);
        (0..2).for_each(|broker| rotation.set_health(broker, Health::Answering));
        let queue = |index: usize| Queue {
            topic: 0,
            id: index as u32 % 2,
            broker: index / 2,
            is_static: false,
            is_writable: true,
            offsets: 0..0,
        };
        (rotation, (0..4).map(queue).collect())
    }

    fn sends(
        rotation: &mut Rotation,
        queues: &[Queue],
        now: Nanos,
        count: usize,
    ) -> Vec<(usize, usize)> {
        rotation.update(queues, now);
        (0..count).map_while(|_| rotation.next().inspect(|_| rotation.advance())).collect()
    }

    fn queues_in_use(rotation: &mut Rotation, queues: &[Queue], now: Nanos) -> Vec<usize> {
        let used = sends(rotation, queues, now, 12).into_iter().map(|send| send.0);
        std::collections::BTreeSet::from_iter(used).into_iter().collect()
    }

    #[test]
    fn brokers_alternate_and_each_of_their_connections_serves_each_of_their_queues() {
        let (mut rotation, queues) = cluster(2);
        let expected = [(0, 0), (2, 3), (1, 0), (3, 3), (0, 1), (2, 2), (1, 1), (3, 2)];
        assert_eq!(sends(&mut rotation, &queues, 0, 8), expected);
    }

    #[test]
    fn many_producers_all_send_before_any_sends_twice() {
        let (mut rotation, queues) = cluster(64);
        let mut connections =
            Vec::from_iter(sends(&mut rotation, &queues[..2], 0, 64).iter().map(|it| it.1));
        connections.sort_unstable();
        assert_eq!(connections, Vec::from_iter(0..64));
    }

    #[test]
    fn what_has_refused_is_tried_again_after_its_backoff() {
        let (mut rotation, queues) = cluster(1);
        rotation.back_off_broker(0, 0);
        rotation.back_off_queue(3, 5);

        assert_eq!(queues_in_use(&mut rotation, &queues, BACKOFF - 1), [2]);
        assert_eq!(queues_in_use(&mut rotation, &queues, BACKOFF), [0, 1, 2]);
        assert_eq!(queues_in_use(&mut rotation, &queues, BACKOFF + 5), [0, 1, 2, 3]);
    }

    #[test]
    fn a_silent_broker_is_the_last_resort_and_a_wiped_or_dead_one_is_none() {
        let (mut rotation, mut queues) = cluster(1);
        rotation.set_health(0, Health::Silent);
        assert_eq!(queues_in_use(&mut rotation, &queues, 0), [2, 3]);

        queues[2..].iter_mut().for_each(|queue| queue.is_writable = false);
        rotation.follow_routes(2);
        assert_eq!(queues_in_use(&mut rotation, &queues, 0), [0, 1]);

        rotation.set_health(0, Health::Down);
        assert!(queues_in_use(&mut rotation, &queues, 10).is_empty());
        assert_eq!(rotation.empty_for(15), 5);
    }
}
