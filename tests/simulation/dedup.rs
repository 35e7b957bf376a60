//! Retried sends to a topic with `dedup.window`.

use crate::harness::{Message, World, for_seeds};
use ringmq::broker::produce::send::Sent;
use ringmq::broker::produce::transactions::{EndTransaction, Outcome};
use ringmq::disk::Disk;
use ringmq::model::{LogPosition, QueueId, QueueOffset};
use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::time::Duration;

const SECOND: Duration = Duration::from_secs(1);

fn start(seed: u64) -> World {
    let mut world = World::start(seed, |_| {});
    world.put_topic_with("orders", 2, ("dedup.window", "60s"));
    world
}

fn keyed(key: &str, queue: i64) -> Message {
    Message::new("orders", queue, format!("{key:1500}")).with("UNIQ_KEY", key)
}

fn answer(sent: Sent) -> (QueueId, QueueOffset, Vec<LogPosition>) {
    (sent.queue, sent.stamp.queue_offset, sent.positions().collect())
}

fn count(world: &mut World) -> usize {
    world.read_queue("orders", 0).len() + world.read_queue("orders", 1).len()
}

#[test]
fn a_key_is_stored_once_and_every_answer_names_that_copy() {
    for_seeds(30, |seed| {
        let mut world = start(seed);
        let mut sends = Vec::new();
        for number in 0..500 {
            // Mostly a recent key, whose first send may still be in flight.
            let oldest = if world.rng.u8(..4) == 0 { 0 } else { number / 2 };
            let key = format!("k{}", world.rng.u32(oldest..number / 2 + 3));
            let message = keyed(&key, world.rng.i64(-1..2));
            sends.push((key, world.start_send(&message)));
            let steps = world.rng.usize(..8);
            world.steps(steps);
            if world.rng.u8(..50) == 0 {
                world.crash_and_restart();
            }
        }
        world.settle();

        let mut model = BTreeMap::new();
        for stored in [world.read_queue("orders", 0), world.read_queue("orders", 1)].concat() {
            let place = (stored.record().queue, stored.offset(), vec![stored.position()]);
            assert_eq!(model.insert(stored.text().trim().to_owned(), place), None);
        }
        let answered = sends.into_iter().filter_map(|(key, sent)| Some((key, sent.take()?)));
        let checked = answered.map(|(key, sent)| assert_eq!(answer(sent.unwrap()), model[&key]));
        assert!(checked.count() > model.len());
    });
}

#[test]
fn the_window_counts_from_the_first_send_and_belongs_to_one_topic() {
    let mut world = start(1);
    world.put_topic_with("refunds", 1, ("dedup.window", "60s"));
    world.send(&Message { topic: "refunds".into(), ..keyed("a", 0) }).unwrap();
    let mut offset_after = |seconds| {
        world.advance(seconds * SECOND);
        world.send(&keyed("a", 0)).unwrap().stamp.queue_offset.0
    };

    assert_eq!([0, 59, 2, 59].map(&mut offset_after), [0, 0, 1, 1]);
    assert_eq!(count(&mut world), 2);
}

#[test]
fn a_repeat_is_stored_if_the_first_send_was_refused() {
    for_seeds(10, |seed| {
        let mut world = start(seed);
        let connection = world.connect();
        let too_large = Message { body: vec![b'x'; 100_000], ..keyed("a", 0) };

        let first = world.start_send_on(connection, &too_large);
        let repeats = [0, 1].map(|queue| world.start_send_on(connection, &keyed("a", queue)));

        assert!(world.wait(&first).is_err());
        let [second, third] = repeats.map(|repeat| answer(world.wait(&repeat).unwrap()));
        assert_eq!((second, count(&mut world)), (third, 1));
    });
}

#[test]
fn a_consumed_message_may_be_sent_again() {
    let mut world = start(1);
    let first = answer(world.send(&keyed("a", 0)).unwrap());
    let properties = world.read_queue("orders", 0)[0].record().properties.into();

    world.send(&Message { properties, ..keyed("a", 0) }).unwrap();
    world.send(&Message { reconsume_count: 1, ..keyed("a", 0) }).unwrap();

    assert_eq!(answer(world.send(&keyed("a", 0)).unwrap()), first);
    assert_eq!(count(&mut world), 3);
}

#[test]
fn a_batch_repeats_only_as_a_whole() {
    let mut world = start(1);
    let batch = |keys: [&str; 3], queue| Message::batch(&keys.map(|key| keyed(key, queue)));
    let first = answer(world.send(&batch(["a", "b", "c"], 0)).unwrap());

    assert_eq!(answer(world.send(&batch(["a", "b", "c"], 1)).unwrap()), first);
    world.send(&batch(["b", "c", "d"], 1)).unwrap();

    assert_eq!(count(&mut world), 6);
}

#[test]
fn timed_and_half_messages_get_their_first_answer() {
    let mut world = start(1);
    let timed = keyed("timed", 0).with("TIMER_DELAY_SEC", 10);
    let half = keyed("half", 0).with("TRAN_MSG", true).with("PGROUP", "checkout");
    for message in [timed, half] {
        let first = world.send(&message).unwrap();
        world.advance(20 * SECOND);
        world.crash_and_restart();

        let again = world.send(&message).unwrap();
        assert_eq!((again.stamp, again.due), (first.stamp, first.due));
    }
    world.advance(20 * SECOND);
    assert_eq!(count(&mut world), 1);
}

#[test]
fn a_rollback_or_a_recall_frees_the_key() {
    let end = |world: &mut World, position: LogPosition, outcome: Outcome| {
        let (group, unique_key) = ("checkout", "half");
        let end = EndTransaction { position, group, unique_key, topic: None, outcome };
        world.run(async |broker| broker.end_transaction(end).await).unwrap();
    };
    // With a filler, the restart learns the keys from a checkpoint.
    for fillers in [0, 50] {
        let mut world = start(1);
        world.create_topic("filler", 1);
        let timed = keyed("timed", 0).with("TIMER_DELAY_SEC", 10);
        let half = keyed("half", 0).with("TRAN_MSG", true).with("PGROUP", "checkout");
        let sent = world.send(&timed).unwrap();
        let handle = world.run(async |broker| broker.recall_handle(&sent)).unwrap();
        world.run(async |broker| broker.recall("orders", &handle).await).unwrap();
        let position = world.send(&half).unwrap().stamp.position;
        end(&mut world, position, Outcome::Rollback);
        for _ in 0..fillers {
            world.send(&Message::new("filler", 0, vec![0; 9000])).unwrap();
        }
        world.crash_and_restart();

        world.send(&timed).unwrap();
        let position = world.send(&half).unwrap().stamp.position;
        end(&mut world, position, Outcome::Commit);
        assert_eq!(world.send(&half).unwrap().stamp.position, position);

        world.advance(20 * SECOND);
        assert_eq!(count(&mut world), 2);
    }
}

#[test]
fn the_same_key_with_other_content_is_another_message() {
    let mut world = start(1);
    let first = || keyed("a", 0).with("city", "Oslo").with("TAGS", "new");
    let messages = [
        first(),
        Message { body: "another".into(), ..first() },
        first().with("KEYS", "order-7"),
        keyed("a", 0).with("city", "Oslo").with("TAGS", "paid"),
        keyed("a", 0).with("city", "Rome").with("TAGS", "new"),
        first().with("DELAY", 1),
        first().with("DELAY", 2),
    ];
    let answers = messages.each_ref().map(|message| answer(world.send(message).unwrap()));
    world.advance(10 * SECOND);
    world.crash_and_restart();

    assert_eq!(messages.each_ref().map(|message| answer(world.send(message).unwrap())), answers);
    let reordered = keyed("a", 0).with("TAGS", "new").with("city", "Oslo");
    assert_eq!(answer(world.send(&reordered).unwrap()), answers[0]);
    assert_eq!(count(&mut world), messages.len());
}

fn copy_to_disk(disk: &dyn Disk, from: &Path, to: &Path) {
    if from.is_file() {
        return disk.create(to).unwrap().write_at(0, &fs::read(from).unwrap()).unwrap();
    }
    disk.create_dir(to).unwrap();
    for name in fs::read_dir(from).unwrap().map(|entry| entry.unwrap().file_name()) {
        copy_to_disk(disk, &from.join(&name), &to.join(&name));
    }
}

#[test]
fn a_key_from_a_checkpoint_of_format_1_stops_a_repeat_and_no_other_body() {
    let mut world = World::new(1, |config| config.store.segment_bytes = 256 << 10);
    let store = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/faults/upgrade/stores/1/data");
    copy_to_disk(&world.disk, Path::new(store), world.layout.root());
    // Before the store was written, so that no window has passed.
    world.step_wall_clock(1_000_000_000_000 - world.now().wall);
    world.restart();
    let message = |key, body| Message::new("sealed", 0, body).with("UNIQ_KEY", key);
    let mut offset_of = |message| world.send(&message).unwrap().stamp.queue_offset.0;

    assert_eq!(offset_of(message("first", "first")), 1);
    assert_eq!(offset_of(Message::batch(&["first", "second"].map(|it| message(it, it)))), 1);
    assert_eq!([(); 2].map(|()| offset_of(message("first", "another"))), [6, 6]);
}
