//! Queue locks have one holder at a time, whatever happens to the broker.

use crate::harness::{Message, World, for_seeds};
use ringmq::broker::consume::locks::LEASE;
use ringmq::store::QueueKey;
use std::collections::BTreeMap;
use std::time::Duration;

pub fn lock(world: &mut World, client: &str, queue: QueueKey) -> bool {
    world.run(async |broker| broker.lock_queues("g", client, vec![queue]).await).unwrap() == [queue]
}

#[test]
fn no_queue_is_granted_while_another_client_has_a_lease() {
    for_seeds(20, |seed| {
        let mut world = World::start(seed, |_| {});
        let mut queues = Vec::new();
        for topic in ["a", "b"] {
            world.create_topic(topic, 2);
            queues.extend([world.queue(topic, 0), world.queue(topic, 1)]);
        }
        let mut leases: BTreeMap<QueueKey, (&str, i64)> = BTreeMap::new();
        let mut grants = 0;
        for _ in 0..100 {
            let (asked_at, leaver) = (world.now().wall, world.rng.choice(["x", "y", "z"]).unwrap());
            let freed = queues[world.rng.usize(..4)];
            leases.retain(|queue, lease| (*queue, lease.0) != (freed, leaver));
            world.run(async |broker| broker.unlock_queues("g", leaver, vec![freed]).await).unwrap();
            let claims = ["x", "y", "z"].map(|client| {
                let wanted: Vec<_> = queues.iter().copied().filter(|_| world.rng.bool()).collect();
                (client, world.spawn(async move |it| it.lock_queues("g", client, wanted).await))
            });
            // Fills segments, so that restarts go through checkpoints.
            world.start_send(&Message::new("a", 0, vec![b'.'; 6000]));
            if world.rng.usize(..4) == 0 {
                let steps = world.rng.usize(..30);
                world.steps(steps);
                world.crash_and_restart();
            }
            world.settle();
            for (client, claim) in claims {
                for queue in claim.take().into_iter().flat_map(Result::unwrap) {
                    let old = leases.insert(queue, (client, asked_at + LEASE.as_millis() as i64));
                    assert!(old.is_none_or(|old| old.0 == client || old.1 <= world.now().wall));
                    grants += usize::from(old.is_none_or(|old| old.0 != client));
                }
            }
            let pause = Duration::from_secs(world.rng.u64(..25));
            world.advance(pause);
        }
        assert!(grants > 10, "{grants}");
    });
}

#[test]
fn a_lease_runs_from_its_last_renewal_and_an_ended_one_stays_ended() {
    let mut world = World::start(1, |_| {});
    world.create_topic("orders", 1);
    let (queue, most) = (world.queue("orders", 0), LEASE - Duration::from_secs(1));
    for _ in 0..2 {
        assert!(lock(&mut world, "alice", queue));
        world.advance(most);
        assert!(!lock(&mut world, "bob", queue));
    }
    world.advance(Duration::from_secs(2));
    world.crash_and_restart();
    assert!(lock(&mut world, "bob", queue));
}
