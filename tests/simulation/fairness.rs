//! Whoever fills the memory for messages that wait is the one who is refused.

use crate::harness::{Message, World};
use crate::pop;
use ringmq::broker::consume::pop::PopRequest;
use ringmq::broker::usage::{Cause, SharedUsage};
use ringmq::broker::{BrokerError, BrokerResult};
use std::time::Duration;

const SECOND: Duration = Duration::from_secs(1);

fn start(memory_bytes: usize) -> World {
    let mut world = World::start(1, |config| {
        config.broker.usage = SharedUsage::new(memory_bytes);
        (config.store.segment_bytes, config.store.tail_bytes) = (4 << 20, 4 << 20);
    });
    for topic in ["quiet", "busy", pop::TOPIC] {
        world.create_topic(topic, 1);
    }
    world
}

/// Returns how many attempts succeeded, and the reason of the refusal that ended them.
fn until_refused<T>(
    expected: Cause,
    mut attempt: impl FnMut(usize) -> BrokerResult<T>,
) -> (usize, String) {
    match (0..10_000).find_map(|count| Some((count, attempt(count).err()?))) {
        Some((count, BrokerError::OverLimit { cause, reason })) if cause == expected => {
            (count, reason)
        }
        other => panic!("{other:?}"),
    }
}

#[test]
fn eight_groups_that_never_acknowledge_leave_room_for_a_ninth_also_after_a_restart() {
    let mut world = start(1 << 20);
    world.send(&Message::batch(&vec![Message::new(pop::TOPIC, 0, "x"); 5_000])).unwrap();
    let take = |world: &mut World, group: &str| {
        let request = PopRequest { group: group.into(), ..pop::request(world, 2) };
        world.run(async |broker| pop::pop(broker, request).await).map(|it| it.messages.len())
    };
    let held = [1, 2, 3, 4, 5, 6, 7, 8].map(|number| {
        let group = &format!("stuck-{number}");
        let (pops, reason) = until_refused(Cause::Unacknowledged, |_| take(&mut world, group));
        assert!(reason.contains(group), "{reason}");
        2 * pops
    });
    assert!(held[0] > 4_000 && held.iter().sum::<usize>() * 224 < 1 << 20, "{held:?}");

    world.advance(SECOND);
    world.crash_and_restart();
    world.settle();

    assert_eq!(take(&mut world, "working"), Ok(2));
    assert!(take(&mut world, "stuck-1").is_err());
}

#[test]
fn a_producer_group_that_is_gone_leaves_room_for_the_others_of_its_topic() {
    let mut world = start(256 << 10);
    let half = |group| Message::new("busy", 0, "x").with("TRAN_MSG", true).with("PGROUP", group);

    let (open, _) = until_refused(Cause::Transactions, |_| world.send(&half("gone")));

    assert!(open > 400, "{open}");
    (0..20).for_each(|_| drop(world.send(&half("alive")).unwrap()));
    world.send(&Message::new("quiet", 0, "x").with("TIMER_DELAY_SEC", 60)).unwrap();
}

#[test]
fn a_topic_whose_window_cannot_be_kept_is_warned_then_refused_and_forgets_no_key() {
    let mut world = start(64 << 10);
    for topic in ["keyed", "other"] {
        world.put_topic_with(topic, 1, ("dedup.window", "1h"));
    }
    let keyed = |topic, key: usize| Message::new(topic, 0, "x").with("UNIQ_KEY", key);
    let (first, mut warned_at) = (world.send(&keyed("keyed", 0)).unwrap(), None);

    let (stored, reason) = until_refused(Cause::DedupKeys, |key| {
        if key % 100 == 0 {
            world.advance(10 * SECOND);
            let usage = world.run(async |broker| broker.usage().await).unwrap();
            warned_at = warned_at.or(usage.topics[0].window_that_fits.map(|fits| (key, fits)));
        }
        world.send(&keyed("keyed", key))
    });

    let (keys, fits) = warned_at.unwrap();
    assert!(
        keys.abs_diff(stored / 2) <= 100 && fits.abs_diff(stored as u64 / 10) <= 30,
        "{keys} {fits}"
    );
    assert!(reason.contains("\"keyed\"") && reason.ends_with("would fit"), "{reason}");
    assert_eq!(world.send(&keyed("keyed", 0)).unwrap().stamp, first.stamp);
    world.send(&keyed("other", 0)).unwrap();

    // No record comes meanwhile by which the keys could expire.
    (0..3).for_each(|_| world.advance(1300 * SECOND));
    world.send(&keyed("keyed", stored)).unwrap();
}

#[test]
fn a_backlog_of_timers_does_not_come_before_another_topics_timer() {
    let mut world = start(1 << 30);
    let due = world.now().wall + 60_000;
    let timed = |topic, due| Message::new(topic, 0, "x").with("TIMER_DELIVER_MS", due);
    (0..6_000).for_each(|_| drop(world.send(&timed("busy", due)).unwrap()));
    let owner = |world: &mut World, name| {
        world.run(async |it| it.catalog().topic(name)).unwrap().id.owner(3)
    };
    let name = ["a", "b", "c"].into_iter().find(|&name| {
        world.create_topic(name, 1);
        owner(&mut world, name) == owner(&mut world, "busy")
    });
    world.send(&timed(name.unwrap(), due + 1)).unwrap();

    world.step_wall_clock(61_000);
    world.advance(2 * SECOND);

    let (backlog, own) = (world.read_queue("busy", 0), world.read_queue(name.unwrap(), 0));
    assert_eq!(backlog.len(), 6_000);
    assert!(own[0].position() < backlog[600].position());
}
