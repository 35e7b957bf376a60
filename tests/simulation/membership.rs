//! What a group's heartbeats leave in the catalog.

use crate::harness::World;
use ringmq::broker::catalog::Subscription;
use ringmq::broker::membership::{Client, Consuming};
use ringmq::model::ShardId;
use std::sync::Arc;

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

    assert!(world.broker(ShardId(0)).registered_filter("g", "orders", 1).is_ok());
}
