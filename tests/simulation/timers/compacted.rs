//! Timers that outlive their segments.

use super::{HOUR_MILLIS, SECOND, handle_of, recall, send_in, timed, waiting};
use crate::harness::{Message, World, for_seeds};
use ringmq::store::{AckMode, StoreError};

fn world_of_short_retention(seed: u64, ack: AckMode) -> World {
    let mut world = World::start(seed, |config| {
        (config.store.retention.age, config.store.ack) = (8 * SECOND, ack);
    });
    world.create_topic("orders", 1);
    // Once this has expired, the timers' segment is mostly dead.
    world.create_topic("filler", 1);
    world.send(&Message::new("filler", 0, [b'x'; 30_000])).unwrap();
    world
}

fn compacted_files(world: &World) -> Vec<String> {
    world.disk.contents().into_keys().filter(|path| path.contains("compacted/")).collect()
}

#[test]
fn a_timer_outlives_retention_and_its_file_goes_when_nothing_in_it_waits() {
    let mut world = world_of_short_retention(1, AckMode::Durable);
    let recalled = send_in(&mut world, 300 * 24 * HOUR_MILLIS, "recalled");
    send_in(&mut world, 364 * 24 * HOUR_MILLIS, "next year");
    world.advance(30 * SECOND);
    let compacted = compacted_files(&world);
    assert_eq!(compacted.len(), 1);

    let handle = handle_of(&mut world, &recalled);
    recall(&mut world, &handle).unwrap();
    world.advance(30 * SECOND);
    world.power_cut();
    world.delete_indexes();
    world.restart();
    assert_eq!(compacted_files(&world), compacted);

    world.step_wall_clock(364 * 24 * HOUR_MILLIS);
    world.advance(302 * SECOND);
    assert_eq!(world.bodies("orders", 0), ["next year"]);
    world.advance(10 * SECOND);
    assert_eq!(compacted_files(&world), [""; 0]);
}

#[test]
fn a_missing_compacted_file_stops_the_start_and_is_named() {
    let mut world = world_of_short_retention(2, AckMode::Durable);
    send_in(&mut world, HOUR_MILLIS, "precious");
    world.advance(30 * SECOND);
    world.stop();
    let name = compacted_files(&world).remove(0);

    world.disk.delete(world.layout.root().join(&name));

    assert!(matches!(world.try_start(), Err(StoreError::Missing(path)) if path.ends_with(name)));
}

#[test]
fn a_damaged_compacted_timer_holds_back_no_other() {
    let mut world = world_of_short_retention(3, AckMode::Durable);
    send_in(&mut world, 40_000, "damaged");
    send_in(&mut world, 40_000, "whole");
    world.advance(30 * SECOND);

    let path = world.layout.root().join(compacted_files(&world).remove(0));
    world.disk.edit(path, |bytes| bytes[100] ^= 1);
    world.restart();
    world.advance(12 * SECOND);

    assert_eq!(world.bodies("orders", 0), ["whole"]);
    assert_eq!(waiting(&mut world), 1);
}

/// A release that is acknowledged and not yet synced may be taken back, and its timer needed again.
#[test]
fn a_power_cut_just_after_a_compacted_file_is_deleted_loses_no_timer() {
    for_seeds(30, |seed| {
        let mut world = world_of_short_retention(seed, AckMode::Written);
        let due = world.now().wall + HOUR_MILLIS;
        world.send(&timed("precious", due)).unwrap();
        world.advance(30 * SECOND);
        // On a full disk the cleaner asks what still waits all the time, and deletes at once.
        world.disk.set_capacity(world.disk.used() + (40 << 10));
        world.step_wall_clock(due - world.now().wall - 1_000 - 3 * (seed % 30) as i64);
        assert_eq!(compacted_files(&world).len(), 1);
        while !compacted_files(&world).is_empty() {
            world.advance(SECOND / 100);
        }

        world.power_cut();
        world.disk.set_capacity(1 << 30);
        world.restart();
        world.advance(SECOND);
        assert_eq!(waiting(&mut world), 0);
    });
}

#[test]
fn a_crash_at_any_step_of_compaction_loses_no_timer() {
    for changes in 0.. {
        let mut world = world_of_short_retention(changes.into(), AckMode::Durable);
        send_in(&mut world, HOUR_MILLIS, "precious");
        world.advance(8 * SECOND);
        world.disk.fail_after(changes);
        world.advance(4 * SECOND);
        if world.is_running() {
            return assert_eq!(compacted_files(&world).len(), 1);
        }

        world.crash_and_restart();
        world.advance(12 * SECOND);
        world.crash_and_restart();
        world.step_wall_clock(HOUR_MILLIS);
        world.advance(2 * SECOND);

        assert_eq!(world.bodies("orders", 0), ["precious"], "after {changes} changes");
    }
}

#[test]
fn many_unreadable_timers_do_not_hold_back_a_later_one() {
    let mut world = world_of_short_retention(1, AckMode::Durable);
    (0..60).for_each(|_| _ = send_in(&mut world, 60_000, "unreadable"));
    world.advance(30 * SECOND);
    world.restart();
    assert_eq!(compacted_files(&world).len(), 1);
    compacted_files(&world).iter().for_each(|path| world.disk.edit(path, Vec::clear));

    send_in(&mut world, 31_000, "readable");
    world.advance(35 * SECOND);

    assert_eq!(world.bodies("orders", 0), ["readable"]);
}
