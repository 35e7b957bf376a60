//! The cases of the recovery table in `docs/internals/storage-format.md`, one by one.

use crate::harness::{Config, Message, World, for_seeds};
use ringmq::broker::BrokerError;
use ringmq::model::{LogPosition, QueueOffset};
use ringmq::store::commit_log::frame::HEADER_BYTES;
use ringmq::store::{AckMode, StoreError};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

const SEGMENT_BYTES: u64 = 64 << 10;

fn start(configure: impl FnOnce(&mut Config)) -> World {
    let mut world = World::start(1, configure);
    world.create_topic("orders", 1);
    world
}

fn send(world: &mut World, body: &str) -> LogPosition {
    world.send(&Message::new("orders", 0, body)).unwrap().stamp.position
}

/// Sends until the log has entered its segment of this number, and returns the bodies.
fn fill(world: &mut World, segment: u64) -> Vec<String> {
    let mut bodies = Vec::new();
    loop {
        bodies.push(format!("{:3000}", bodies.len()));
        if send(world, bodies.last().unwrap()).0 > segment * SEGMENT_BYTES {
            return bodies;
        }
    }
}

fn segment(world: &World, number: u64) -> PathBuf {
    world.layout.segment(LogPosition(number * SEGMENT_BYTES))
}

fn damage_message(world: &World, position: LogPosition) {
    let offset = (position.0 % SEGMENT_BYTES) as usize + 120;
    world.disk.edit(segment(world, position.0 / SEGMENT_BYTES), |bytes| bytes[offset] ^= 1);
}

fn torn_files(world: &World) -> Vec<Vec<u8>> {
    let files = world.disk.contents().into_iter();
    files.filter(|file| file.0.contains("/torn-")).map(|file| file.1).collect()
}

/// Also checks that nothing but derived and unfinished files has changed.
fn refusal(world: &mut World) -> StoreError {
    let truth = |world: &World| -> BTreeMap<_, _> {
        let files = world.disk.contents().into_iter();
        files.filter(|file| !file.0.ends_with(".tmp") && !file.0.contains("/index/")).collect()
    };
    let before = truth(world);
    let error = world.try_start().expect_err("the store opened");
    assert!(truth(world) == before, "a refused store was changed");
    error
}

fn assert_refused_as_damaged(world: &mut World, at: LogPosition) {
    let StoreError::DamagedLog { path, position, .. } = refusal(world) else { panic!() };
    assert_eq!(path, segment(world, at.0 / SEGMENT_BYTES));
    assert_eq!(position.plus(HEADER_BYTES), at);
}

#[test]
fn a_crash_at_any_point_of_the_first_start_leaves_a_store_that_works() {
    for_seeds(90, |seed| {
        let mut world = World::new(seed, |_| {});
        world.disk.fail_after(seed as u32 % 30);
        drop(world.try_start());
        world.crash_and_restart();
        world.create_topic("orders", 1);
        send(&mut world, "first");
        world.power_cut();
        world.restart();
        assert_eq!(world.bodies("orders", 0), ["first"]);
    });
}

#[test]
fn a_torn_tail_is_cut_and_kept_aside() {
    let mut world = start(|_| {});
    send(&mut world, "whole");
    let torn = send(&mut world, "a torn message");
    world.kill();
    damage_message(&world, torn);

    world.restart();
    assert_eq!(send(&mut world, "next"), torn);
    world.restart();

    assert_eq!(world.bodies("orders", 0), ["whole", "next"]);
    let [kept] = &torn_files(&world)[..] else { panic!("one cut makes one file") };
    assert!(String::from_utf8_lossy(kept).contains("torn message"));
}

#[test]
fn a_clean_end_is_not_taken_for_a_torn_one_in_a_reused_file() {
    let mut world = start(|config| config.store.retention.bytes = Some(12 * SEGMENT_BYTES));
    fill(&mut world, 20);
    world.restart();
    assert_eq!(torn_files(&world).len(), 0);
}

#[test]
fn old_bytes_behind_a_padded_frame_are_a_clean_end() {
    let mut world = start(|config| config.store.large_frame_bytes = 1);
    let last = send(&mut world, "padded");
    world.kill();
    let end = (last.0 as usize).next_multiple_of(4096);
    world.disk.edit(segment(&world, 0), |bytes| bytes[end..].fill(0xA5));

    world.restart();

    assert_eq!(send(&mut world, "next").0 as usize, end + HEADER_BYTES);
    world.restart();
    assert_eq!(world.bodies("orders", 0), ["padded", "next"]);
    assert_eq!(torn_files(&world).len(), 0);
}

#[test]
fn a_whole_write_behind_a_torn_one_is_cut_with_it() {
    let is_cut = |seed| {
        let mut world = World::start(seed, |config| config.store.large_frame_bytes = 1);
        world.create_topic("orders", 1);
        let sends = ["first", "second"].map(|body| {
            let send = world.start_send(&Message::new("orders", 0, body));
            world.steps(2);
            send
        });
        world.run_until(|_| sends.iter().all(|send| send.is_done()));
        let [first, second] = sends.map(|send| send.take().unwrap().unwrap().stamp.position);
        world.kill();
        damage_message(&world, first);

        // It is refused where the second write began after the first had ended.
        let is_cut = world.try_start().is_ok() && second.0 >= first.0.next_multiple_of(4096);
        if is_cut {
            assert_eq!(world.bodies("orders", 0), [""; 0]);
            assert!(String::from_utf8_lossy(&torn_files(&world)[0]).contains("second"));
        }
        is_cut
    };
    assert!((0..60).filter(|&seed| is_cut(seed)).count() > 0);
}

#[test]
fn an_old_frame_behind_a_cut_does_not_come_back() {
    let mut world = start(|config| config.store.ack = AckMode::Written);
    let [_, cut, behind] = ["one", "two", "old"].map(|body| send(&mut world, body));
    world.kill();
    let path = segment(&world, 0);
    let old_bytes = world.disk.contents().remove(path.to_str().unwrap()).unwrap();
    damage_message(&world, cut);
    world.restart();
    // Of the same size, so the old frame lies exactly where the next one belongs.
    assert_eq!(send(&mut world, "new"), cut);
    world.kill();
    let from = behind.0 as usize - HEADER_BYTES;
    world.disk.edit(path, |bytes| bytes[from..].copy_from_slice(&old_bytes[from..]));

    world.restart();

    assert_eq!(world.bodies("orders", 0), ["one", "new"]);
}

#[test]
fn a_message_that_a_power_cut_took_back_is_not_found_by_its_position() {
    let mut world = start(|config| {
        config.store.ack = AckMode::Written;
        config.store.retention.age = Duration::from_secs(80);
    });
    send(&mut world, &"x".repeat(30_000));
    let batch = ["x".repeat(10_000), "lost".into()].map(|body| Message::new("orders", 0, body));
    let positions: Vec<_> = world.send(&Message::batch(&batch)).unwrap().positions().collect();
    world.kill();
    // The frame's first sector never reached the disk, so the log seems to end cleanly.
    let frame = positions[0].0 as usize - HEADER_BYTES;
    world.disk.edit(segment(&world, 0), |bytes| bytes[frame..][..512].fill(0));
    world.restart();
    // The segment will be sealed for its age, so nothing overwrites the rest of that frame.
    // Past half its size, it has its successor.
    world.advance(Duration::from_secs(5));
    // With no room for index files, the segment stays as it is just after its seal.
    world.disk.set_capacity(0);
    world.advance(Duration::from_secs(10));
    world.create_topic("later", 1);

    for is_indexed in [false, true] {
        assert_eq!(world.disk.contents().keys().any(|name| name.ends_with(".keys")), is_indexed);
        let found = world.run(async |broker| broker.record_at(positions[1]).await);
        assert!(matches!(found, Err(BrokerError::NotFound(_))), "{found:?}");
        world.disk.set_capacity(1 << 30);
        world.advance(Duration::from_secs(1));
    }
    assert!(send(&mut world, "later").0 > SEGMENT_BYTES);
}

#[test]
fn damage_that_a_later_frame_vouches_for_is_refused() {
    let mut world = start(|_| {});
    let [damaged, _] = ["one", "two"].map(|body| send(&mut world, body));
    world.kill();
    damage_message(&world, damaged);
    assert_refused_as_damaged(&mut world, damaged);
}

#[test]
fn damage_to_the_last_frame_is_refused_after_a_clean_stop_or_an_idle_second() {
    for end in [World::stop, |world: &mut World| world.advance(Duration::from_millis(1100))] {
        let mut world = start(|_| {});
        let last = send(&mut world, "last");
        end(&mut world);
        world.power_cut();
        damage_message(&world, last);
        assert_refused_as_damaged(&mut world, last);
    }
}

#[test]
fn damage_in_a_sealed_segment_fails_its_read_and_its_rebuild() {
    let mut world = start(|_| {});
    let damaged = send(&mut world, "old");
    fill(&mut world, 3);
    world.stop();
    damage_message(&world, damaged);

    world.restart();
    let key = world.queue("orders", 0);
    let [first, rest] = [0, 1].map(|from| {
        let request = world.pull_request(key, QueueOffset(from));
        world.run_on(request.connection.shard, async |broker| broker.pull(request).await)
    });
    assert!(matches!(first, Err(BrokerError::ReadFailed(cause)) if cause.contains("checksum")));
    assert!(!rest.unwrap().records.is_empty());

    world.stop();
    world.delete_indexes();
    assert_refused_as_damaged(&mut world, damaged);
}

#[test]
fn a_missing_segment_is_refused_by_name() {
    for missing in 0..=3 {
        let mut world = start(|_| {});
        fill(&mut world, 3);
        world.kill();
        let path = segment(&world, missing);
        world.disk.delete(&path);
        assert!(matches!(refusal(&mut world), StoreError::Missing(named) if named == path));
    }
}

#[test]
fn a_store_of_an_unknown_version_is_refused_untouched() {
    let mut world = start(|_| {});
    fill(&mut world, 1);
    world.stop();
    world.disk.edit("/data/format", |bytes| *bytes = b"ringmq store 3\n".into());
    let before = world.disk.contents();

    let error = world.try_start().unwrap_err();

    assert!(matches!(error, StoreError::UnknownFormat { found, .. } if found == "ringmq store 3"));
    assert!(world.disk.contents() == before);
}

#[test]
fn a_log_without_its_format_file_is_not_taken_for_a_new_store() {
    let mut world = start(|_| {});
    world.stop();
    world.disk.delete("/data/format");
    assert!(matches!(refusal(&mut world), StoreError::Missing(path) if path.ends_with("format")));
}

#[test]
fn either_checkpoint_stands_in_for_a_damaged_one() {
    for [first, second] in [[0, 1], [1, 0]] {
        let mut world = start(|config| config.store.retention.bytes = Some(12 * SEGMENT_BYTES));
        let key = world.queue("orders", 0);
        let offset = QueueOffset(7);
        world
            .run(async |broker| broker.commit_offset("billing".into(), key, offset).await)
            .unwrap();
        fill(&mut world, 12);
        world.advance(Duration::from_secs(1));
        let kept = world.read_queue("orders", 0);
        assert!(kept[0].offset() > offset);
        world.stop();

        world.disk.edit(format!("/data/checkpoint-{first}"), |bytes| bytes[40] ^= 1);
        world.restart();
        assert_eq!(world.read_queue("orders", 0), kept);
        let found = world.run(async |broker| broker.committed_offset("billing".into(), key).await);
        assert_eq!(found.unwrap().0, Some(offset));

        world.stop();
        world.disk.delete(format!("/data/checkpoint-{first}"));
        world.disk.edit(format!("/data/checkpoint-{second}"), |bytes| bytes.truncate(40));
        assert!(matches!(refusal(&mut world), StoreError::Missing(_)));
    }
}

#[test]
fn an_index_that_is_cut_short_or_of_another_segment_is_rebuilt() {
    let mut world = start(|_| {});
    let bodies = fill(&mut world, 4);
    world.stop();
    let mut indexes = world.disk.contents();
    indexes.retain(|name, _| name.ends_with(".queues"));
    let names: Vec<_> = indexes.keys().collect();
    world.disk.edit(names[0], |bytes| bytes.truncate(4096));
    world.disk.edit(names[1], |bytes| bytes.clone_from(&indexes[names[2]]));
    world.disk.edit(names[3], |bytes| bytes[4100] ^= 1);

    world.restart();

    assert!(world.bodies("orders", 0) == bodies);
}
