//! Short scenarios of everyday use.

use crate::harness::{Message, World, for_seeds};
use ringmq::broker::pull::{PullRequest, PullStatus};
use ringmq::model::QueueOffset;
use std::time::Duration;

#[test]
fn acknowledged_messages_survive_each_kind_of_stop() {
    for_seeds(10, |seed| {
        let mut world = World::start(seed, |_| {});
        world.create_topic("orders", 1);
        let mut sent = Vec::new();
        for stop in [World::power_cut, World::kill, World::stop, World::crash_and_restart] {
            for _ in 0..20 {
                sent.push(format!("{:2000}", sent.len()));
                world.send(&Message::new("orders", 0, sent.last().unwrap().as_str())).unwrap();
            }
            stop(&mut world);
            world.restart();
            assert!(world.bodies("orders", 0) == sent);
        }
    });
}

#[test]
fn a_held_pull_ends_with_a_message_or_at_its_deadline() {
    let mut world = World::start(1, |_| {});
    world.create_topic("orders", 1);
    let (key, hold) = (world.queue("orders", 0), Duration::from_secs(15));
    let pull_from = |world: &mut World, from| {
        let request = PullRequest { hold, ..world.pull_request(key, QueueOffset(from)) };
        let pull =
            world.spawn_on(request.connection.shard, async |broker| broker.pull(request).await);
        world.advance(hold - Duration::from_millis(10));
        assert!(!pull.is_done());
        pull
    };

    let pull = pull_from(&mut world, 0);
    world.send(&Message::new("orders", 0, "paid")).unwrap();
    world.settle();
    assert_eq!(pull.take().unwrap().unwrap().records.len(), 1);

    let pull = pull_from(&mut world, 1);
    world.advance(Duration::from_millis(20));
    assert_eq!(pull.take().unwrap().unwrap().status, PullStatus::NothingNew);
}
