//! Topics that are declared for one type of message.

use crate::harness::{Message, World};
use ringmq::broker::BrokerError;
use ringmq::config::TypeCheck;

#[test]
fn a_type_is_enforced_only_when_checks_are_on() {
    let mut world = World::start(1, |_| {});
    world.put_topic_with("orders", 1, ("message.type", "FIFO"));
    let plain = Message::new("orders", 0, "paid");
    let ordered = plain.clone().with("__SHARDINGKEY", "order-1");
    world.send(&plain).unwrap();

    world.config.broker.type_check = TypeCheck::All;
    world.restart();

    let cause = "topic \"orders\" takes FIFO messages, and this one is NORMAL";
    for refused in [Message::batch(&[ordered.clone(), plain.clone()]), plain] {
        assert_eq!(world.send(&refused).unwrap_err(), BrokerError::BadMessage(cause.into()));
    }
    assert_eq!(world.send(&ordered).unwrap().stamp.queue_offset.0, 1);
}

#[test]
fn a_mixed_topic_and_a_dead_letter_topic_take_every_type() {
    let mut world = World::start(1, |config| config.broker.type_check = TypeCheck::All);
    for (topic, declared) in [("orders", "MIXED"), ("%DLQ%billing", "NORMAL")] {
        world.put_topic_with(topic, 1, ("message.type", declared));
        world.send(&Message::new(topic, 0, "paid").with("__SHARDINGKEY", "order-1")).unwrap();
    }
}
