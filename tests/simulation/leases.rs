//! Leased messages, and long lines of waiting pops.

use crate::harness::{Message, World};
use crate::pop::{GROUP, TOPIC, ack, pop, request};
use ringmq::broker::consume::pop::{PopOptions, PopRequest, Receipt};
use ringmq::broker::{Broker, BrokerError, ConnectionId};
use ringmq::model::QueueOffset;
use ringmq::store::Refusal;
use std::sync::Arc;
use std::time::Duration;

const MINUTE: Duration = Duration::from_secs(60);

/// A world whose one message is leased, for a pop that asked for 30 s.
fn with_lease() -> (World, ConnectionId, Receipt) {
    let mut world = World::start(1, |_| {});
    world.create_topic(TOPIC, 1);
    world.send(&Message::new(TOPIC, 0, "slow")).unwrap();
    let request = request(&mut world, 1);
    let holder = request.connection;
    let popped = world.run(async |broker| {
        let topic = broker.catalog().topic(TOPIC).unwrap();
        broker
            .pop_with(PopOptions { is_leased: true, ..PopOptions::default() }, &topic, request)
            .await
    });
    (world, holder, popped.unwrap().messages[0].receipt)
}

fn comes_again_after(world: &mut World, time: Duration) -> bool {
    world.advance(time);
    let request = request(world, 1);
    !world.run(async |broker| pop(broker, request).await).unwrap().messages.is_empty()
}

#[test]
fn a_lease_lasts_three_hours_at_most() {
    let (mut world, ..) = with_lease();
    assert!(!comes_again_after(&mut world, 179 * MINUTE));
    assert!(comes_again_after(&mut world, 2 * MINUTE));
}

#[test]
fn the_first_receipt_settles_a_leased_message_for_good() {
    let (mut world, holder, receipt) = with_lease();
    assert!(!comes_again_after(&mut world, 10 * MINUTE));
    world.run(async |broker| ack(broker, receipt).await).unwrap();
    world.run(async |broker| broker.end_leases(holder, Duration::ZERO));
    assert!(!comes_again_after(&mut world, 200 * MINUTE));
}

#[test]
fn a_lease_ends_with_its_holder_and_with_no_other() {
    let (mut world, holder, _) = with_lease();
    let other = world.connect();
    for (ended, comes_again) in [(other, false), (holder, true)] {
        world.run(async |broker| broker.end_leases(ended, MINUTE));
        world.settle();
        assert!(!comes_again_after(&mut world, MINUTE / 2));
        assert_eq!(comes_again_after(&mut world, MINUTE), comes_again);
    }
}

#[test]
fn a_change_of_invisibility_ends_a_lease() {
    let (mut world, holder, receipt) = with_lease();
    let change = async |broker: Broker| {
        let topic = broker.catalog().topic(TOPIC).unwrap().id;
        broker.change_invisibility(topic, GROUP.into(), receipt, MINUTE, true).await.unwrap();
        broker.end_leases(holder, Duration::ZERO);
    };
    world.run(change);
    assert!(!comes_again_after(&mut world, MINUTE / 2));
    assert!(comes_again_after(&mut world, MINUTE));
}

#[test]
fn a_message_is_given_back_although_the_log_is_full() {
    let (mut world, holder, receipt) = with_lease();
    let (key, group) = (world.queue(TOPIC, 0), Arc::<str>::from("g".repeat(250)));
    world.disk.set_capacity(0);
    let refusal = (0..10_000).map(QueueOffset).find_map(|offset| {
        world.run(async |broker| broker.commit_offset(group.clone(), key, offset).await).err()
    });
    assert_eq!(refusal, Some(BrokerError::Refused(Refusal::DiskFull)));

    let terms = PopOptions { is_leased: true, ..PopOptions::default() };
    world.run(async |it| it.give_back(key.topic, GROUP.into(), holder, terms, vec![receipt]));
    world.settle();

    world.disk.set_capacity(u64::MAX);
    assert!(comes_again_after(&mut world, Duration::from_secs(2)));
}

#[test]
fn a_restart_leaves_of_a_lease_what_the_pop_asked_for() {
    let (mut world, ..) = with_lease();
    world.stop();
    world.restart();
    assert!(!comes_again_after(&mut world, Duration::ZERO));
    assert!(comes_again_after(&mut world, MINUTE));
}

#[test]
fn in_a_long_line_the_oldest_pop_is_served_and_the_others_end_at_their_own_times() {
    let mut world = World::start(1, |_| {});
    world.create_topic(TOPIC, 1);
    let (request, shard) = (request(&mut world, 1), world.any_shard());
    world.run(async |broker| broker.group(GROUP).await).unwrap();
    let start = |number: u64| {
        let hold = Duration::from_secs(if number.is_multiple_of(2) { 50 } else { 10 });
        let request = PopRequest { hold, ..request.clone() };
        let pending = world.spawn_on(shard, async |broker| pop(broker, request).await);
        world.settle();
        pending
    };
    let line: Vec<_> = (0..2000).map(start).collect();

    world.send(&Message::new(TOPIC, 0, "job")).unwrap();
    assert_eq!(world.wait(&line[0]).unwrap().messages.len(), 1);

    let started = world.now().uptime;
    for pending in line.iter().skip(1).step_by(2) {
        assert!(world.wait(pending).unwrap().messages.is_empty());
    }
    assert!(world.now().uptime - started < Duration::from_secs(20));
    // Its 30 s are over before the long holds are.
    assert_eq!(world.wait(&line[2]).unwrap().messages[0].redeliveries, 1);
}
