//! Who is in a group, and what its heartbeats leave in the catalog.

use crate::harness::World;
use ringmq::broker::catalog::Subscription;
use ringmq::broker::membership::{Client, Consuming, Role};
use ringmq::model::ShardId;
use std::sync::Arc;
use std::time::Duration;

#[test]
fn the_last_heartbeat_wins_even_if_it_returns_to_what_is_logged() {
    let mut world = World::start(1, |config| config.store.shards = 1);
    let (connection, address) = (world.connect(), ([127, 0, 0, 1], 40_000).into());
    let client =
        Client { id: "a".into(), connection, address, language: "JAVA", version: 0, user: None };
    let subscribe = |world: &mut World, topic: &str| {
        let all = Subscription { kind: "TAG".into(), expression: "*".into(), version: 1 };
        let subscriptions = Arc::new([(topic.into(), all)].into());
        let (client, consuming) =
            (client.clone(), Consuming { subscriptions, ..Consuming::default() });
        world.spawn(async |broker| broker.join_as_consumer("g", client, consuming).await)
    };
    let first = subscribe(&mut world, "orders");
    world.wait(&first).unwrap();

    subscribe(&mut world, "refunds");
    subscribe(&mut world, "orders");
    world.settle();

    let stranger = world.connect();
    assert!(world.broker(ShardId(0)).registered_filter(stranger, &"g".into(), "orders", 1).is_ok());
}

#[test]
fn a_member_leaves_with_its_latest_connection_or_after_its_latest_heartbeat() {
    let mut world = World::start(1, |config| config.store.shards = 1);
    let [old, new, other] = [(); 3].map(|()| world.connect());
    let join = |world: &mut World, id: &str, connection, group: &'static str| {
        let address = ([127, 0, 0, 1], 40_000).into();
        let client =
            Client { id: id.into(), connection, address, language: "JAVA", version: 0, user: None };
        world.run(async |broker| broker.join_as_producer(group, client).await).unwrap();
    };
    let members = |world: &mut World| {
        ["g", "h"].map(|group| {
            let found = world.run(async |broker| broker.members(Role::Producer, group).await);
            found.unwrap().iter().map(|member| &*member.client.id).collect::<String>()
        })
    };
    for (id, connection, group) in [("a", old, "g"), ("a", old, "h"), ("b", other, "g")] {
        join(&mut world, id, connection, group);
    }
    world.advance(Duration::from_secs(100));
    join(&mut world, "a", new, "g");

    world.broker(ShardId(0)).disconnect(old);
    assert_eq!(members(&mut world), ["ab", ""]);
    world.advance(Duration::from_secs(30));
    world.settle();
    assert_eq!(members(&mut world), ["a", ""]);
    world.broker(ShardId(0)).disconnect(new);
    assert_eq!(members(&mut world), ["", ""]);
}
