//! Members of one group whose filters differ.

use super::{INVISIBLE, TOPIC, pop, progress, request, seen, settle, start};
use crate::harness::{Message, World};
use ringmq::broker::consume::filter::Filter;
use ringmq::broker::consume::pop::{PopRequest, Popped};
use ringmq::broker::{BrokerError, BrokerResult};
use ringmq::wire::properties::TAGS;
use std::time::Duration;

const NOTHING: [&str; 0] = [];

/// A member that is known by its pops alone.
fn member(world: &mut World, tags: &str) -> PopRequest {
    let member = PopRequest { filter: Filter::parse("", tags).unwrap(), ..request(world, 32) };
    assert_eq!(seen(&take(world, &member)), NOTHING);
    member
}

fn try_take(world: &mut World, member: &PopRequest) -> BrokerResult<Popped> {
    world.run(async |broker| pop(broker, member.clone()).await)
}

fn take(world: &mut World, member: &PopRequest) -> Popped {
    try_take(world, member).unwrap()
}

/// Each body is its tag too.
fn send(world: &mut World, tags: &[&str]) {
    for tag in tags {
        world.send(&Message::new(TOPIC, 0, *tag).with(TAGS, tag)).unwrap();
    }
}

#[test]
fn each_message_goes_to_a_member_that_wants_it_also_when_it_comes_again() {
    let mut world = start(&[]);
    let [paid, shipped] = ["paid", "shipped"].map(|tags| member(&mut world, tags));
    send(&mut world, &["other", "shipped", "paid"]);

    let popped = take(&mut world, &paid);
    assert_eq!(seen(&popped), ["paid0"]);
    settle(&mut world, &popped, 0).unwrap();
    assert_eq!(progress(&mut world, 0), 1);
    assert_eq!(seen(&take(&mut world, &shipped)), ["shipped0"]);

    world.advance(INVISIBLE);
    assert_eq!(seen(&take(&mut world, &paid)), NOTHING);
    assert_eq!(seen(&take(&mut world, &shipped)), ["shipped1"]);
}

#[test]
fn an_ordered_queue_waits_for_the_member_that_wants_its_next_message() {
    let mut world = start(&[]);
    let [paid, shipped] = ["paid", "shipped"]
        .map(|tags| PopRequest { attempt: Some("".into()), ..member(&mut world, tags) });
    send(&mut world, &["shipped", "paid"]);
    assert_eq!(seen(&take(&mut world, &paid)), NOTHING);

    let popped = take(&mut world, &shipped);
    assert_eq!(seen(&popped), ["shipped0"]);
    settle(&mut world, &popped, 0).unwrap();

    assert_eq!(seen(&take(&mut world, &paid)), ["paid0"]);
}

#[test]
fn a_message_is_passed_over_once_its_member_has_left_or_stopped_popping() {
    for has_left in [true, false] {
        let mut world = start(&[]);
        let [new, old] = ["new", "old"].map(|tags| member(&mut world, tags));
        send(&mut world, &["old"]);
        world.advance(Duration::from_secs(30));
        let held = PopRequest { hold: Duration::from_secs(60), ..new };
        let held = world.spawn(async |broker| pop(broker, held).await);
        world.settle();
        assert_eq!(progress(&mut world, 0), 0);

        match has_left {
            true => world.broker(old.connection.shard).disconnect(old.connection),
            false => world.advance(Duration::from_secs(31)),
        }
        world.settle();

        assert_eq!((progress(&mut world, 0), held.is_done()), (1, false));
    }
}

#[test]
fn after_a_restart_the_first_member_back_leaves_the_others_their_messages() {
    let mut world = start(&[]);
    let [paid, shipped] = ["paid", "shipped"].map(|tags| member(&mut world, tags));
    world.advance(Duration::from_secs(1));
    send(&mut world, &["shipped", "other"]);
    world.crash_and_restart();

    assert_eq!(seen(&take(&mut world, &paid)), NOTHING);
    let popped = take(&mut world, &shipped);
    assert_eq!(seen(&popped), ["shipped0"]);

    settle(&mut world, &popped, 0).unwrap();
    world.advance(Duration::from_secs(61));
    assert_eq!(seen(&take(&mut world, &paid)), NOTHING);
    assert_eq!(progress(&mut world, 0), 2);
}

#[test]
fn a_group_has_only_so_many_filters_at_a_time() {
    let mut world = start(&[]);
    let members: Vec<_> = (0..64).map(|number| member(&mut world, &number.to_string())).collect();
    let one_more = request(&mut world, 1);
    assert!(matches!(try_take(&mut world, &one_more), Err(BrokerError::Limit { limit: 64, .. })));

    send(&mut world, &["63"]);
    members[..63].iter().for_each(|it| assert_eq!(seen(&take(&mut world, it)), NOTHING));
    assert_eq!(seen(&take(&mut world, &members[63])), ["630"]);
    world.advance(Duration::from_secs(61));
    assert!(try_take(&mut world, &one_more).is_ok());
}
