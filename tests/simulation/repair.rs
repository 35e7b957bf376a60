//! After `ringmq store repair` a broker starts, and lacks exactly what the report lists.

use crate::damage::{
    COMMITTED, SEGMENT_BYTES, Sample, TOPICS, files, flip_somewhere, sample, send,
};
use crate::harness::{Message, Stored, World, for_seeds};
use crate::pop;
use crate::transactions::end;
use ringmq::broker::produce::transactions::Outcome;
use ringmq::model::{LogPosition, QueueOffset};
use ringmq::store::offline::{LostMessages, Problem, Verification};
use std::time::Duration;

pub fn run_verification(world: &World) -> Verification<'_> {
    Verification::run(&world.disk, &world.layout, &mut |_, _, _| {}, &mut |_| {}).unwrap()
}

/// Repairs and starts the broker. Returns what was reported.
fn repair(world: &mut World) -> (Vec<Problem>, Vec<LostMessages>) {
    let before = world.disk.contents();
    let found = run_verification(world);
    assert!(world.disk.contents() == before, "a verification changes nothing");
    assert!(found.has_damage(), "{:?}", found.findings);
    let (findings, lost_messages) = (found.findings.clone(), found.lost_messages.clone());

    let kept_in = found.repair("the report", 7).unwrap();

    world.power_cut();
    let after = world.disk.contents();
    for (name, bytes) in before.iter().filter(|file| file.0.ends_with(".log")) {
        let kept = kept_in.join(name.rsplit('/').next().unwrap());
        // What could not be read is kept as zeros.
        let is_same = |copy: &Vec<u8>| {
            copy.len() == bytes.len()
                && copy
                    .chunks(4096)
                    .zip(bytes.chunks(4096))
                    .all(|(new, old)| new == old || new == [0; 4096])
        };
        assert!(after[name] == *bytes || is_same(&after[kept.to_str().unwrap()]), "{name}");
    }
    let again = run_verification(world);
    assert!(
        !again.has_damage() && again.lost_messages.is_empty(),
        "{:?} {:?}",
        again.findings,
        again.lost_messages
    );
    world.restart();
    (findings.into_iter().map(|finding| finding.problem).collect(), lost_messages)
}

/// Returns how many messages are gone.
fn assert_lacks_only(world: &mut World, sample: &Sample, lost_messages: &[LostMessages]) -> usize {
    let mut missing = 0;
    for (topic, stored) in TOPICS.iter().zip(&sample.queues) {
        let key = world.queue(topic, 0);
        let is_gone = |stored: &&Stored| {
            lost_messages.iter().any(|lost_messages| {
                lost_messages.key == key && lost_messages.offsets.contains(&stored.offset())
            })
        };
        let (lost, kept): (Vec<_>, Vec<_>) = stored.iter().partition(is_gone);
        assert_eq!(Vec::from_iter(&world.read_queue(topic, 0)), kept);
        missing += lost.len();
    }
    missing
}

/// Also after the indexes have been rebuilt.
fn assert_offsets_go_on(world: &mut World, sample: &Sample) {
    let before = TOPICS.map(|topic| world.read_queue(topic, 0));
    world.stop();
    world.delete_indexes();
    world.restart();
    assert_eq!(TOPICS.map(|topic| world.read_queue(topic, 0)), before);
    for (topic, stored) in TOPICS.iter().zip(&sample.queues) {
        assert_eq!(send(world, topic, 0), stored.last().unwrap().offset().plus(1));
    }
    world.crash_and_restart();
}

fn sealed_segments(world: &World) -> usize {
    files(world, ".queues").len() - files(world, ".compacted").len()
}

fn committed(world: &mut World) -> Option<QueueOffset> {
    let key = world.queue(TOPICS[0], 0);
    world.run(async |broker| broker.committed_offset("billing".into(), key).await).unwrap().0
}

fn flip_in(world: &World, position: LogPosition, at: usize) {
    let (base, offset) = (position.0 / SEGMENT_BYTES * SEGMENT_BYTES, position.0 % SEGMENT_BYTES);
    world
        .disk
        .edit(world.layout.segment(LogPosition(base)), |bytes| bytes[offset as usize + at] ^= 1);
}

#[test]
fn a_sound_store_has_no_findings_and_a_crash_leaves_no_damage() {
    let sample = sample();
    assert_eq!(run_verification(&sample.world).findings, []);
    for_seeds(40, |seed| {
        let mut world = sample.world.fork(seed);
        world.config.store.retention.bytes = Some(14 * SEGMENT_BYTES);
        world.restart();
        world.disk.fail_after(seed as u32 * 3);
        while world.is_running() {
            world.start_send(&Message::new(TOPICS[0], 0, [b'x'; 5000]));
            world.steps(20);
        }
        world.power_cut();
        let found = run_verification(&world);
        assert!(!found.has_damage() && found.lost_messages.is_empty(), "{:?}", found.findings);
    });
}

#[test]
fn a_flipped_bit_costs_at_most_the_entry_that_it_is_in() {
    let sample = sample();
    for_seeds(80, |seed| {
        let mut world = sample.world.fork(seed);
        let name = flip_somewhere(&mut world);

        let (problems, lost_messages) = repair(&mut world);

        assert!(
            assert_lacks_only(&mut world, &sample, &lost_messages)
                <= usize::from(name.ends_with(".log"))
        );
        assert_offsets_go_on(&mut world, &sample);
        assert_eq!(committed(&mut world), Some(COMMITTED));
        let is_lost = name.ends_with(".compacted") && matches!(problems[..], [Problem::Lost(..)]);
        assert_eq!(end(&mut world, sample.open, "open", Outcome::Commit).is_err(), is_lost);
    });
}

#[test]
fn the_report_names_the_bytes_and_the_offset_of_a_damaged_message() {
    let sample = sample();
    // The last is in the open segment, which has no index, and no later message shows its loss.
    for stored in [&sample.queues[1][3], sample.queues[1].last().unwrap()] {
        let mut world = sample.world.fork(1);
        flip_in(&world, stored.position(), 500);

        let (problems, lost_messages) = repair(&mut world);

        let start = stored.position().0 % SEGMENT_BYTES;
        let base = LogPosition(stored.position().0 - start);
        assert_eq!(
            problems,
            [Problem::Lost(start..start + 32 + stored.0.len() as u64, Some(base))]
        );
        let (key, offsets) = (world.queue(TOPICS[1], 0), stored.offset()..stored.offset().plus(1));
        assert_eq!(lost_messages, [LostMessages { key, offsets }]);
        assert_offsets_go_on(&mut world, &sample);
    }
}

#[test]
fn any_run_of_a_sealed_segment_may_be_overwritten_unreadable_cut_off_or_missing() {
    let sample = sample();
    for_seeds(60, |seed| {
        let mut world = sample.world.fork(seed);
        let segments = sealed_segments(&world);
        let name = files(&world, ".log").swap_remove(world.rng.usize(..segments));
        let start = world.rng.choice([0, 4096, 9000, 20_000]).unwrap();
        let end = world.rng.usize(start + 4200..=SEGMENT_BYTES as usize);
        match seed % 5 {
            0 => world.disk.edit(name, |bytes| bytes[start..end].fill(0)),
            1 => world.disk.edit(name, |bytes| world.rng.fill(&mut bytes[start..end])),
            2 => world.disk.spoil(name, start..end),
            3 => world.disk.edit(name, |bytes| bytes.truncate(start)),
            _ => world.disk.delete(name),
        }

        let lost_messages = repair(&mut world).1;

        assert!(
            assert_lacks_only(&mut world, &sample, &lost_messages) <= 22,
            "more than a segment is gone"
        );
        assert_offsets_go_on(&mut world, &sample);
        assert_eq!(committed(&mut world), Some(COMMITTED));
    });
}

#[test]
fn a_missing_open_segment_is_replaced() {
    let Sample { mut world, queues, .. } = sample();
    let open = files(&world, ".log").swap_remove(sealed_segments(&world));
    world.disk.delete(open);

    let (problems, _) = repair(&mut world);

    let [Problem::MissingSegment(held)] = &problems[..] else { panic!("{problems:?}") };
    let kept = queues[0].iter().filter(|stored| stored.position() < held.start);
    assert!(world.read_queue(TOPICS[0], 0).iter().eq(kept));
}

#[test]
fn the_small_files_are_made_again() {
    let sample = sample();
    for name in ["format", "manifest"] {
        let mut world = sample.world.fork(1);
        world.disk.delete(format!("/data/{name}"));

        repair(&mut world);

        assert_eq!(TOPICS.map(|topic| world.read_queue(topic, 0)), sample.queues);
        end(&mut world, sample.open, "open", Outcome::Commit).unwrap();
    }
}

#[test]
fn with_both_checkpoints_damaged_or_gone_the_messages_stay() {
    let sample = sample();
    for is_gone in [false, true] {
        let mut world = sample.world.fork(1);
        for name in ["/data/checkpoint-0", "/data/checkpoint-1"] {
            match is_gone {
                true => world.disk.delete(name),
                false => world.disk.edit(name, |bytes| *bytes.last_mut().unwrap() ^= 1),
            }
        }

        assert_eq!(repair(&mut world), (vec![Problem::NoCheckpoint], vec![]));

        assert_eq!(TOPICS.map(|topic| world.read_queue(topic, 0)), sample.queues);
        assert_eq!(committed(&mut world), (!is_gone).then_some(COMMITTED));
    }
}

#[test]
fn messages_outlive_the_loss_of_their_topics_definition() {
    let mut world = World::start(1, |config| config.store.segment_bytes = SEGMENT_BYTES as u32);
    let id = world.create_topic("orders", 4);
    world.send(&Message::new("orders", 2, "paid")).unwrap();
    world.stop();
    flip_in(&world, LogPosition(4096), 120);

    repair(&mut world);

    assert_eq!(world.bodies("orders", 2), ["paid"]);
    assert_ne!(world.create_topic("payments", 1), id);
    let topic = world.run(async |broker| broker.catalog().topic("orders").unwrap().clone());
    assert!(!topic.is_shared_by_namespaces());
}

#[test]
fn a_pop_passes_over_a_lost_message_that_was_in_flight() {
    let mut world = World::start(1, |config| config.store.segment_bytes = SEGMENT_BYTES as u32);
    world.create_topic(pop::TOPIC, 1);
    let sent = ["a", "b", "c"].map(|body| world.send(&Message::new(pop::TOPIC, 0, body)).unwrap());
    let take = |world: &mut World| {
        let request = pop::request(world, 9);
        world.run(async |broker| pop::pop(broker, request).await).unwrap().messages
    };
    assert_eq!(take(&mut world).len(), 3);
    world.stop();
    flip_in(&world, sent[1].stamp.position, 100);
    repair(&mut world);
    world.advance(Duration::from_secs(60));

    let again = take(&mut world);

    assert_eq!(Vec::from_iter(again.iter().map(|message| message.receipt.offset.0)), [0, 2]);
    again
        .iter()
        .for_each(|it| world.run(async |broker| pop::ack(broker, it.receipt).await).unwrap());
    assert_eq!(pop::progress(&mut world, 0), 3);
}

#[test]
fn a_repair_that_a_power_cut_interrupts_can_be_run_again() {
    let sample = sample();
    let is_interrupted = |&changes: &u32| {
        let mut world = sample.world.fork(changes.into());
        flip_in(&world, sample.queues[0][2].position(), 500);
        world.disk.edit("/data/manifest", |bytes| bytes[0] ^= 1);
        world.disk.fail_after(changes);
        let is_interrupted = run_verification(&world).repair("", 7).is_err();
        world.power_cut();

        match run_verification(&world).has_damage() {
            true => drop(repair(&mut world)),
            false => world.restart(),
        }

        let mut kept = sample.queues.clone();
        kept[0].remove(2);
        assert_eq!(TOPICS.map(|topic| world.read_queue(topic, 0)), kept);
        is_interrupted
    };
    assert!((0..).take_while(is_interrupted).count() > 30);
}
