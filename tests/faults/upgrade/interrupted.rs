//! The upgrade of the store of format 1, against crashes, a full disk and damage.

use super::in_memory::{data_of, world_on};
use super::write::YEAR_2100;
use super::{ERAS, handles_of_store_1};
use crate::requests::PRODUCERS;
use ringmq::broker::produce::transactions::{EndTransaction, Outcome};
use ringmq::model::{LogPosition, QueueOffset};
use ringmq::store::StoreError;
use std::collections::BTreeMap;
use std::time::Duration;
use support::simulation::{World, for_seeds};

const FORMAT_1: &[u8] = b"ringmq store 1\n";
const PARKED: &str = "/data/parked/00000000000000000000.parked";

fn format(world: &World) -> Vec<u8> {
    world.disk.contents().remove("/data/format").unwrap()
}

/// All that the earlier version cannot make again.
fn sources(world: &World) -> BTreeMap<String, Vec<u8>> {
    let mut files = world.disk.contents();
    files.retain(|path, _| !path.contains("/index/") && !path.ends_with(".tmp"));
    files
}

/// Commits the open transactions and lets the timers fire, which reads what was parked.
fn assert_whole(world: &mut World) {
    for (era, handles) in ERAS.into_iter().zip(handles_of_store_1()) {
        let key = world.queue(era, 0);
        let group = format!("{era}-pulling").into();
        let (offset, first) = world.run(async |it| it.committed_offset(group, key).await).unwrap();
        assert_eq!((offset, first.0), (Some(QueueOffset(2)), if era == "parked" { 6 } else { 0 }));
        let commit = EndTransaction {
            position: LogPosition(handles.open_transaction),
            group: PRODUCERS,
            unique_key: "open",
            topic: Some(era),
            outcome: Outcome::Commit,
        };
        world.run(async |broker| broker.end_transaction(commit).await).unwrap();
    }
    world.step_wall_clock(YEAR_2100 - world.now().wall);
    world.advance(Duration::from_secs(360));

    let expected: [&[&str]; 3] = [
        &[],
        &["tagged", "first", "second", "committed", "delivered"],
        &["tagged", "first", "second", "damaged", "committed", "delivered"],
    ];
    for (era, before) in ERAS.into_iter().zip(expected) {
        assert_eq!(world.bodies(era, 0), [before, &["open", "waiting"]].concat());
        assert_eq!(world.read_queue(era, 0).last().unwrap().offset(), QueueOffset(7));
    }
    let is_old = |path: &&String| path.contains("/parked/") || path.contains("log-start");
    assert_eq!(world.disk.contents().keys().find(is_old), None);
}

/// Returns false if the start has made fewer changes than that.
fn crash_in_start(world: &mut World, changes: u32) -> bool {
    world.disk.fail_after(changes);
    let outcome = world.try_start();
    let has_crashed = world.disk.has_failed();
    assert!(has_crashed || outcome.is_ok(), "{outcome:?}");
    if world.rng.u8(..4) == 0 {
        world.kill()
    } else {
        world.power_cut()
    }
    has_crashed
}

/// A second crash, at a change picked by chance, follows half of the first ones.
fn crash_at_every_change(old: &World, seed: u64, capacity: u64) {
    let mut formats_met = BTreeMap::new();
    for changes in 0.. {
        let mut world = old.fork(seed << 32 | u64::from(changes));
        world.disk.set_capacity(capacity);
        let has_crashed = crash_in_start(&mut world, changes);
        *formats_met.entry(format(&world)).or_insert(0) += 1;
        if format(&world) == FORMAT_1 {
            assert!(sources(&world) == sources(old), "changed after {changes} changes");
        }
        if world.rng.bool() {
            let later = world.rng.u32(..60);
            crash_in_start(&mut world, later);
        }

        world.restart();

        world.disk.set_capacity(1 << 40);
        assert_whole(&mut world);
        if !has_crashed {
            break;
        }
    }
    assert_eq!(formats_met.len(), 3, "before, during and after: {formats_met:?}");
}

#[test]
fn a_crash_at_any_change_loses_nothing() {
    let old = world_on(&data_of("1"));
    for_seeds(2, |seed| crash_at_every_change(&old, seed, 1 << 40));
}

#[test]
fn a_full_disk_refuses_the_upgrade_before_it_begins_and_little_room_is_enough() {
    let old = world_on(&data_of("1"));
    // The upgrade gives back the unused end of a segment, so it can start on a disk with no room.
    let mut capacities = (0..48).rev().map(|blocks| old.disk.used() - blocks * 4096);
    let mut refusals = 0;

    let least = capacities.find(|&capacity| {
        let mut world = old.fork(0);
        world.disk.set_capacity(capacity);
        let Err(error) = world.try_start() else { return true };
        refusals += usize::from(matches!(error, StoreError::NoRoomToUpgrade(_)));
        assert!(sources(&world) == sources(&old), "{error}");
        false
    });

    assert!(refusals > 0);
    let least = least.unwrap();
    for_seeds(1, |seed| crash_at_every_change(&old, seed, least));
}

#[test]
fn starts_that_fail_again_and_again_do_not_make_the_store_grow() {
    let old = world_on(&data_of("1"));
    let checkpoint = |world: &World| world.disk.contents().remove("/data/checkpoint-0");
    let mut undisturbed = old.fork(0);
    undisturbed.restart();

    let mut world = old.fork(1);
    assert!((0..1000).any(|changes| !crash_in_start(&mut world, changes)));

    assert!(checkpoint(&world) == checkpoint(&undisturbed));
}

#[test]
fn a_damaged_store_is_left_for_the_earlier_version_to_repair() {
    type Damage = fn(&mut Vec<u8>);
    let damages: [(&str, Damage); 4] = [
        (PARKED, |bytes| bytes[100] ^= 1),
        (PARKED, |bytes| bytes.truncate(100)),
        ("/data/log-start", |bytes| bytes[3] ^= 1),
        ("/data/log/00000000000000262144.log", |bytes| bytes[20_000] ^= 1),
    ];
    for (path, damage) in damages {
        let mut world = world_on(&data_of("1"));
        world.disk.edit(path, damage);
        let before = sources(&world);

        let error = world.try_start().unwrap_err();

        assert!(matches!(error, StoreError::CannotUpgrade(_)), "{error}");
        assert!(error.to_string().contains(path) && sources(&world) == before, "{error}");
    }
}
