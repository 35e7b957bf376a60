//! Pops, acks and changes of invisibility that overlap each other and crashes, against a model.

use crate::harness::{Message, Pending, Stored, World, for_seeds};
use crate::pop::{GROUP, TOPIC, ack, pop, progress, request};
use ringmq::broker::BrokerResult;
use ringmq::broker::consume::filter::{Filter, SQL_KIND};
use ringmq::broker::consume::pop::{PopRequest, Popped, Receipt};
use ringmq::model::{QueueId, QueueOffset, UnixMillis};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

const QUEUES: i64 = 3;

type Place = (QueueId, QueueOffset);

struct Delivery {
    receipt: Receipt,
    redeliveries: u32,
    /// `None` where a crash or an open request leaves it in doubt.
    hidden_until: Option<UnixMillis>,
    is_since_crash: bool,
}

enum Call {
    Pop(Pending<BrokerResult<Popped>>),
    Ack(Place, Pending<BrokerResult<()>>),
    Change(Place, Pending<BrokerResult<UnixMillis>>),
}

#[derive(Default)]
pub struct Model {
    is_ordered: bool,
    deliveries: BTreeMap<Place, Delivery>,
    ack_asked: BTreeSet<Place>,
    acked: BTreeSet<Place>,
    /// Acknowledged before any of the open calls began.
    settled: BTreeSet<Place>,
    calls: Vec<Call>,
    attempts: u32,
}

impl Model {
    pub fn start_pop(&mut self, world: &mut World) {
        self.attempts += 1;
        let count = world.rng.usize(1..6);
        let request = PopRequest {
            queue: world.rng.bool().then(|| QueueId(world.rng.u32(..QUEUES as u32))),
            invisible: Duration::from_secs(world.rng.u64(1..8)),
            filter: Filter::parse(SQL_KIND, "wanted = TRUE").unwrap(),
            attempt: self.is_ordered.then(|| self.attempts.to_string().into()),
            ..request(world, count)
        };
        self.calls.push(Call::Pop(world.spawn(async |broker| pop(broker, request).await)));
    }

    pub fn start_ack(&mut self, world: &mut World, place: Place) {
        let receipt = self.deliveries[&place].receipt;
        self.ack_asked.insert(place);
        self.calls.push(Call::Ack(place, world.spawn(async move |it| ack(it, receipt).await)));
    }

    fn start_change(&mut self, world: &mut World, place: Place) {
        let delivery = self.deliveries.get_mut(&place).unwrap();
        let (receipt, invisible) = (delivery.receipt, Duration::from_secs(world.rng.u64(1..8)));
        delivery.hidden_until = None;
        let change = world.spawn(async move |broker| {
            let topic = broker.catalog().topic(TOPIC)?.id;
            broker.change_invisibility(topic, GROUP.into(), receipt, invisible, true).await
        });
        self.calls.push(Call::Change(place, change));
    }

    pub fn open_places(&self) -> Vec<Place> {
        self.deliveries.keys().filter(|place| !self.acked.contains(place)).copied().collect()
    }

    fn check_order(&self, popped: &Popped) {
        for message in &popped.messages {
            let Receipt { queue, offset, .. } = message.receipt;
            let of_queue = self.deliveries.iter().filter(|(place, _)| place.0 == queue);
            for (place, old) in of_queue.filter(|(place, _)| !self.ack_asked.contains(place)) {
                assert!(old.hidden_until.is_none_or(|end| end <= popped.popped_at), "two holders");
                let mut batch =
                    popped.messages.iter().map(|it| (it.receipt.queue, it.receipt.offset));
                assert!(place.1 >= offset || batch.any(|it| it == *place), "{place:?} overtaken");
            }
        }
    }

    /// Whether an earlier message of an ordered queue has been delivered since this one.
    fn is_overtaken(&self, place: Place) -> bool {
        let popped_at = |delivery: &Delivery| delivery.receipt.popped_at;
        let mut earlier = self.deliveries.range((place.0, QueueOffset(0))..place);
        let own = self.deliveries.get(&place).filter(|_| self.is_ordered).map(popped_at);
        own.is_some_and(|own| earlier.any(|(_, other)| popped_at(other) > own))
    }

    fn note_pop(&mut self, popped: Popped) {
        if self.is_ordered {
            self.check_order(&popped);
        }
        for message in popped.messages {
            let (receipt, redeliveries) = (message.receipt, message.redeliveries);
            let (place, stored) = ((receipt.queue, receipt.offset), Stored(message.record));
            assert_eq!((stored.record().queue, stored.offset()), place);
            assert_eq!(stored.property("wanted"), Some("true"));
            assert_eq!(stored.record().reconsume_count, redeliveries as i32);
            // An ordered message comes again behind an earlier one, even if it was acknowledged.
            let is_overtaken = self.is_overtaken(place) && self.ack_asked.remove(&place);
            if is_overtaken {
                self.acked.remove(&place);
            }
            assert!(is_overtaken || !self.settled.contains(&place), "{place:?}'s ack was undone");
            let hidden_until = Some(popped.visible_at);
            let new = Delivery { receipt, redeliveries, hidden_until, is_since_crash: true };
            if let Some(old) = self.deliveries.insert(place, new).filter(|_| !is_overtaken) {
                assert!(old.hidden_until.is_none_or(|end| end <= popped.popped_at), "too early");
                assert!(!old.is_since_crash || redeliveries == old.redeliveries + 1);
                assert!(!self.is_ordered || redeliveries > old.redeliveries);
            }
        }
    }

    /// Takes the answers that have come; a crash has lost the rest.
    pub fn end_calls(&mut self) {
        let mut pops = Vec::new();
        for call in std::mem::take(&mut self.calls) {
            match call {
                Call::Pop(pending) => pops.extend(pending.take().map(Result::unwrap)),
                Call::Ack(place, pending) => {
                    self.acked.extend(pending.take().and_then(Result::ok).map(|()| place))
                }
                Call::Change(place, pending) => {
                    let end = pending.take().and_then(Result::ok);
                    self.deliveries.get_mut(&place).unwrap().hidden_until = end;
                }
            }
        }
        pops.sort_by_key(|popped| popped.popped_at);
        pops.into_iter().for_each(|popped| self.note_pop(popped));
        self.settled.clone_from(&self.acked);
    }

    pub fn note_crash(&mut self) {
        for delivery in self.deliveries.values_mut() {
            delivery.is_since_crash = false;
            delivery.hidden_until = delivery.hidden_until.filter(|_| self.is_ordered);
        }
    }
}

fn run(seed: u64, is_ordered: bool) {
    let mut world = World::new(seed, |_| {});
    world.follow_the_log();
    world.restart();
    let mut model = Model { is_ordered, ..Model::default() };
    world.create_topic(TOPIC, QUEUES as u32);
    for _ in 0..120 {
        let mut open = model.open_places();
        world.rng.shuffle(&mut open);
        for _ in 0..world.rng.usize(1..10) {
            match (world.rng.usize(..10), open.pop()) {
                (0..3, Some(place)) => model.start_ack(&mut world, place),
                (3, Some(place)) => model.start_change(&mut world, place),
                (4..7, _) => model.start_pop(&mut world),
                _ => {
                    let (queue, is_wanted) = (world.rng.i64(0..QUEUES), world.rng.u8(..3) > 0);
                    let message = Message::new(TOPIC, queue, vec![b'.'; 1500]);
                    world.start_send(&message.with("wanted", is_wanted));
                }
            }
            let steps = world.rng.usize(..8);
            world.steps(steps);
        }
        if world.rng.usize(..8) == 0 {
            match world.rng.bool() {
                true => world.crash_and_restart(),
                false => world.restart_services(),
            }
            model.end_calls();
            model.note_crash();
        } else {
            world.settle();
            model.end_calls();
        }
        let pause = Duration::from_millis(world.rng.u64(..1500));
        world.advance(pause);
    }

    let stored: Vec<_> = (0..QUEUES).map(|queue| world.read_queue(TOPIC, queue)).collect();
    let ends: Vec<_> = stored.iter().map(|queue| queue.len() as u64).collect();
    for round in 0.. {
        if (0..QUEUES).all(|queue| progress(&mut world, queue) == ends[queue as usize]) {
            break;
        }
        assert!(round < 500, "the group never reaches the end");
        model.open_places().into_iter().for_each(|place| model.start_ack(&mut world, place));
        model.start_pop(&mut world);
        world.advance(Duration::from_millis(500));
        model.end_calls();
    }
    for message in stored.iter().flatten().filter(|it| it.property("wanted") == Some("true")) {
        let place = (message.record().queue, message.offset());
        assert!(model.ack_asked.contains(&place), "{place:?} was lost");
    }
    assert!(world.states_compared() > 0);
}

#[test]
fn unordered_pops_lose_no_message_and_undo_no_ack() {
    for_seeds(15, |seed| run(seed, false));
}

#[test]
fn ordered_pops_also_keep_order_and_one_holder() {
    for_seeds(15, |seed| run(seed, true));
}
