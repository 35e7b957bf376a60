//! Short scenarios of everyday use.

use crate::harness::{Message, Stored, World, for_seeds};
use ringmq::broker::consume::pull::{PullRequest, PullStatus};
use ringmq::model::QueueOffset;
use ringmq::store::KeyQuery;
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

#[test]
fn a_search_by_tag_takes_many_steps_and_says_when_it_gives_up() {
    // All slots stay in memory in the large segment, and most go to files from the small ones.
    for segment_bytes in [16 << 20, 64 << 10] {
        let mut world = World::start(1, |config| config.store.segment_bytes = segment_bytes);
        let topic = world.create_topic("orders", 2);
        for (queue, body) in [(0, "oldest"), (1, "old")] {
            world.send(&Message::new("orders", queue, body).with("TAGS", "rare")).unwrap();
        }
        let plain = Message::batch(&[(); 100].map(|()| Message::new("orders", 0, "plain")));
        for _ in 0..100 {
            world.send(&plain).unwrap();
        }
        let mut search = |max_slots| {
            let (key, stored) = ("rare".into(), 0..=i64::MAX);
            let query = KeyQuery { topic, key, stored, max_messages: 9, max_bytes: 1 << 20 };
            world.run(async move |broker| broker.find_by_tag(&query, None, max_slots).await)
        };

        let found = search(30_000).unwrap().into_iter().map(|it| Stored(it).text().to_owned());
        assert_eq!(found.collect::<Vec<_>>(), ["old", "oldest"]);
        assert!(search(5_000).unwrap_err().to_string().contains("endTimestamp before"));
    }
}
