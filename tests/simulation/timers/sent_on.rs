//! A delivered timed message that is sent on with its properties.

use super::SECOND;
use crate::harness::{Message, World};

/// Has a message wait as `first` asks. Returns it as a consumer would send it on.
fn consumed(world: &mut World, (name, value): (&str, i64)) -> Message {
    world.create_topic("orders", 1);
    world.create_topic("archive", 1);
    world.send(&Message::new("orders", 0, "timed").with(name, value)).unwrap();
    world.advance(10 * SECOND);
    let delivered = world.read_queue("orders", 0).pop().unwrap();
    assert_eq!(delivered.property(name).unwrap().parse(), Ok(value));
    Message { properties: delivered.record().properties.into(), ..Message::new("archive", 0, "on") }
}

/// The milliseconds that a send waits, or `None` for a plain one.
fn wait_of(world: &mut World, message: &Message) -> Option<i64> {
    let now = world.now().wall;
    world.send(message).unwrap().due.map(|due| due - now)
}

fn delays(world: &World) -> [(&'static str, i64); 4] {
    let time = world.now().wall + 5_000;
    [("DELAY", 2), ("TIMER_DELAY_SEC", 5), ("TIMER_DELAY_MS", 5_000), ("TIMER_DELIVER_MS", time)]
}

#[test]
fn it_is_a_plain_message_alone_and_in_a_batch() {
    let mut world = World::start(1, |_| {});
    for kind in 0..4 {
        let delay = delays(&world)[kind];
        let message = consumed(&mut world, delay);

        assert_eq!(wait_of(&mut world, &message), None, "{delay:?}");
        world.send(&Message::batch(&[message.clone(), message])).unwrap();

        let stored = world.read_queue("archive", 0);
        assert_eq!(stored.len(), 3 * (kind + 1));
        let is_plain = |text: &str| !text.contains("DELAY") && !text.contains("TIMER");
        assert!(stored.iter().all(|it| is_plain(it.record().properties)));
    }
}

#[test]
fn a_delay_that_its_sender_sets_anew_applies() {
    let mut world = World::start(2, |_| {});
    for (old, new) in (0..4).flat_map(|old| (0..4).map(move |new| (old, new))) {
        let delay = delays(&world)[old];
        let message = consumed(&mut world, delay);
        let (name, value) = delays(&world)[new];
        // The same number of seconds or milliseconds again leaves the message as it came.
        let (value, wait) = match old == new && name.starts_with("TIMER_DELAY") {
            true => (2 * value, 10_000),
            false => (value, 5_000),
        };

        assert_eq!(wait_of(&mut world, &message.with(name, value)), Some(wait), "{delay:?} {name}");
    }
}

#[test]
fn a_message_that_waited_in_rocketmq_or_in_format_1_is_plain_too() {
    let mut world = World::start(3, |_| {});
    world.create_topic("archive", 1);
    let message = Message::new("archive", 0, "on").with("TIMER_DELAY_SEC", 60);

    assert_eq!(wait_of(&mut world, &message.with("TIMER_OUT_MS", 1)), None);
}
