//! Chooses the queue and the connection of each send. It uses no clock or socket.
//!
//! Sends go round-robin over the writable queues of the connected brokers. A queue or broker that
//! has just refused a send, or has stopped answering, is skipped while there are others.

use crate::cluster::Queue;
use crate::measure::{Nanos, SECOND};

/// How long a queue or a broker that has refused a send is left out.
const REST: Nanos = SECOND;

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
    rests_until: Nanos,
}

/// The links of the broker with index `b` are `b * lanes..(b + 1) * lanes`.
pub struct Rotation {
    lanes: usize,
    brokers: Vec<BrokerState>,
    /// The queues that are skipped, each with the end of its back-off.
    resting_queues: Vec<(usize, Nanos)>,
    /// Pairs of a queue and its broker's first link.
    turns: Vec<(u32, u32)>,
    turn: usize,
    round: usize,
    /// After this many sends, the same slots would be paired with the same queues again.
    period: usize,
    /// When `turns` is out of date.
    stale_at: Nanos,
    empty_since: Option<Nanos>,
}

impl Rotation {
    pub fn new(lanes: usize) -> Self {
        let (brokers, resting_queues, turns) = Default::default();
        let (turn, round, stale_at, empty_since) = Default::default();
        Self {
            lanes,
            brokers,
            resting_queues,
            turns,
            turn,
            round,
            period: 1,
            stale_at,
            empty_since,
        }
    }

    /// The queue and the link of the next send.
    pub fn next(&self) -> Option<(usize, usize)> {
        let &(queue, first_link) = self.turns.get(self.turn)?;
        // Producers take turns, so each has an even share of every moment. The shift after each
        // period makes every producer write to every queue.
        let sends = self.round * self.turns.len() + self.turn;
        let lane = (sends + sends / self.period) % self.lanes;
        Some((queue as usize, first_link as usize + lane))
    }

    /// How many times the sends have gone through all queues.
    pub fn round(&self) -> usize {
        self.round
    }

    pub fn advance(&mut self) {
        self.turn += 1;
        if self.turn >= self.turns.len() {
            (self.turn, self.round) = (0, self.round + 1);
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
        self.brokers.iter_mut().for_each(|broker| broker.rests_until = 0);
        self.resting_queues.clear();
        self.stale_at = 0;
    }

    pub fn rest_broker(&mut self, broker: usize, now: Nanos) {
        if self.brokers.len() > 1 && self.brokers[broker].rests_until <= now {
            (self.brokers[broker].rests_until, self.stale_at) = (now + REST, 0);
        }
    }

    pub fn rest_queue(&mut self, queue: usize, now: Nanos) {
        if self.resting_queues.iter().all(|rest| rest.0 != queue) {
            self.resting_queues.push((queue, now + REST));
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
        self.resting_queues.retain(|rest| rest.1 > now);
        self.resting_queues.sort_unstable();
        let mut usable = Vec::from_iter((0..queues.len()).filter(|&index| {
            queues[index].is_writable && self.health(queues[index].broker) != Health::Down
        }));
        let is_sound = |index: &usize| {
            let broker = self.brokers[queues[*index].broker];
            let rests = self.resting_queues.binary_search_by_key(index, |rest| rest.0).is_ok();
            broker.health == Health::Answering && broker.rests_until <= now && !rests
        };
        if usable.iter().any(is_sound) {
            usable.retain(is_sound);
        }

        // Brokers alternate, or with many queues each would get its sends in one long burst.
        let mut counts = vec![0; self.brokers.len()];
        usable.sort_by_cached_key(|&index| {
            counts[queues[index].broker] += 1;
            counts[queues[index].broker]
        });
        let turn = |&index: &usize| (index as u32, (queues[index].broker * self.lanes) as u32);
        self.turns = usable.iter().map(turn).collect();
        self.turn = self.turn.checked_rem(self.turns.len()).unwrap_or(self.turn);
        let mut multiples = (1..=self.lanes).map(|factor| factor * self.turns.len().max(1));
        self.period = multiples.find(|it| it % self.lanes == 0).unwrap_or(1);
        self.empty_since = self.empty_since.or(Some(now)).filter(|_| self.turns.is_empty());

        let broker_rests = self.brokers.iter().map(|broker| broker.rests_until);
        let rests = broker_rests.chain(self.resting_queues.iter().map(|rest| rest.1));
        self.stale_at = rests.filter(|&end| end > now).min().unwrap_or(Nanos::MAX);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two queues on each of two brokers.
    fn cluster(lanes: usize) -> (Rotation, Vec<Queue>) {
        let mut rotation = Rotation::new(lanes);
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
    fn brokers_alternate_and_each_of_their_links_serves_each_of_their_queues() {
        let (mut rotation, queues) = cluster(2);
        let expected = [(0, 0), (2, 3), (1, 0), (3, 3), (0, 1), (2, 2), (1, 1), (3, 2)];
        assert_eq!(sends(&mut rotation, &queues, 0, 8), expected);
    }

    #[test]
    fn many_producers_all_send_before_any_sends_twice() {
        let (mut rotation, queues) = cluster(64);
        let mut links =
            Vec::from_iter(sends(&mut rotation, &queues[..2], 0, 64).iter().map(|it| it.1));
        links.sort_unstable();
        assert_eq!(links, Vec::from_iter(0..64));
    }

    #[test]
    fn what_has_refused_is_tried_again_after_its_rest() {
        let (mut rotation, queues) = cluster(1);
        rotation.rest_broker(0, 0);
        rotation.rest_queue(3, 5);

        assert_eq!(queues_in_use(&mut rotation, &queues, REST - 1), [2]);
        assert_eq!(queues_in_use(&mut rotation, &queues, REST), [0, 1, 2]);
        assert_eq!(queues_in_use(&mut rotation, &queues, REST + 5), [0, 1, 2, 3]);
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
