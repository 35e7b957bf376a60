//! A wall clock that is wrong, and is then set right.

use crate::harness::{Message, Stored, World, for_seeds};
use crate::pop::{self, TOPIC};
use ringmq::broker::Notice;
use ringmq::broker::consume::pop::{PopRequest, Popped};
use ringmq::broker::consume::retry::SendBack;
use ringmq::model::{QueueId, UnixMillis};
use ringmq::store::{KeyQuery, Retention, TimeBound};
use std::ops::{Range, RangeInclusive};
use std::time::Duration;

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);
const DAY: i64 = 24 * 3_600_000;
const YEAR: i64 = 365 * DAY;
const RETRIES: &str = "%RETRY%workers";

/// Messages are kept for an hour.
fn start_with_error(seed: u64, error: i64) -> World {
    let mut world = World::new(seed, |it| it.store.retention = Retention::by_age(60 * MINUTE));
    world.follow_the_log();
    world.step_wall_clock(error);
    world.restart();
    world.create_topic(TOPIC, 1);
    world
}

fn start(seed: u64) -> World {
    start_with_error(seed, 0)
}

fn step_while_stopped(world: &mut World, millis: i64) {
    if world.rng.bool() {
        world.stop();
    }
    world.kill();
    world.step_wall_clock(millis);
    world.crash_and_restart();
}

/// By chance, the broker runs meanwhile or is stopped.
fn step(world: &mut World, millis: i64) {
    match world.rng.bool() {
        true => world.step_wall_clock(millis),
        false => step_while_stopped(world, millis),
    }
}

fn message(body: &str) -> Message {
    Message::new(TOPIC, 0, body).with("KEYS", "order-7").with("TAGS", "paid")
}

fn delayed(body: &str, seconds: i64) -> Message {
    message(body).with("TIMER_DELAY_SEC", seconds)
}

/// Seals a few segments, so that a restart begins from a checkpoint.
fn fill_segments(world: &mut World) {
    world.create_topic("filler", 1);
    for _ in 0..30 {
        world.send(&Message::new("filler", 0, vec![0; 9000])).unwrap();
    }
}

fn offsets(world: &mut World) -> Range<u64> {
    let key = world.queue(TOPIC, 0);
    let range = world.run(async |broker| broker.queue_range(key).await).unwrap();
    range.start.0..range.end.0
}

fn waiting_timers(world: &mut World) -> usize {
    world.run(async |broker| broker.waiting_timers().await).unwrap()
}

/// What a query by key finds, oldest first. A query by tag must agree.
fn found(world: &mut World, stored: RangeInclusive<UnixMillis>) -> Vec<String> {
    let topic = world.queue(TOPIC, 0).topic;
    let by_key =
        KeyQuery { topic, key: "order-7".into(), stored, max_messages: 64, max_bytes: 1 << 20 };
    let by_tag = KeyQuery { key: "paid".into(), ..by_key.clone() };
    let keyed = world.run(async |broker| broker.find_by_key(by_key).await).unwrap();
    let tagged = world.run(async |broker| broker.find_by_tag(&by_tag, None, usize::MAX).await);
    assert!(tagged.unwrap().iter().rev().eq(&keyed), "the queries by tag and by key differ");
    keyed.into_iter().map(|record| Stored(record).text().into()).collect()
}

/// Where a reset to this time puts a group.
fn offset_at(world: &mut World, time: UnixMillis) -> u64 {
    let key = world.queue(TOPIC, 0);
    world.run(async |broker| broker.offset_at(key, TimeBound::AtOrAfter(time)).await).unwrap().0
}

fn take(world: &mut World, starts_at_newest: bool) -> Popped {
    let request = PopRequest { invisible: 3 * MINUTE, starts_at_newest, ..pop::request(world, 32) };
    world.run(async |broker| pop::pop(broker, request).await).unwrap()
}

#[test]
fn a_start_a_year_ahead_deletes_nothing_and_fires_no_timer_within_five_minutes() {
    for_seeds(6, |seed| {
        let mut world = start(seed);
        world.send(&message("old")).unwrap();
        world.send(&delayed("in a month", 30 * 24 * 3600)).unwrap();
        world.send(&delayed("in a minute", 60)).unwrap();
        fill_segments(&mut world);

        step_while_stopped(&mut world, YEAR);
        world.advance(50 * SECOND);
        assert_eq!(world.bodies(TOPIC, 0), ["old"]);
        world.advance(MINUTE);
        world.crash_and_restart();
        world.advance(3 * MINUTE);
        assert_eq!(world.bodies(TOPIC, 0), ["old", "in a minute"]);

        step(&mut world, -YEAR);
        world.advance(10 * MINUTE);
        assert_eq!((offsets(&mut world), waiting_timers(&mut world)), (0..2, 1));
    });
}

#[test]
fn a_doubted_clock_runs_into_no_earlier_timer_and_holds_back_no_new_one() {
    for_seeds(4, |seed| {
        let mut world = start(seed);
        world.send(&delayed("in a week and a minute", 7 * 24 * 3600 + 60)).unwrap();
        world.advance(SECOND);
        step(&mut world, 7 * DAY);
        world.send(&delayed("new", 90)).unwrap();

        world.advance(2 * MINUTE);

        assert_eq!(world.bodies(TOPIC, 0), ["new"]);
    });
}

#[test]
fn a_crash_just_after_a_step_forward_does_not_end_the_wait() {
    for_seeds(40, |seed| {
        let mut world = start(seed);
        world.send(&delayed("in a month", 30 * 24 * 3600)).unwrap();
        world.advance(2 * MINUTE);

        world.step_wall_clock(YEAR);
        world.send(&message("wrong")).unwrap();
        world.crash_and_restart();

        world.advance(10 * SECOND);
        assert_eq!(waiting_timers(&mut world), 1);
    });
}

#[test]
fn a_step_forward_that_stays_is_believed_after_five_minutes() {
    for_seeds(4, |seed| {
        let mut world = start(seed);
        world.send(&delayed("in a month", 30 * 24 * 3600)).unwrap();
        step(&mut world, YEAR);
        let waiting = [295, 10].map(|seconds| {
            world.advance(seconds * SECOND);
            waiting_timers(&mut world)
        });
        assert_eq!(waiting, [1, 0]);
    });
}

#[test]
fn once_the_clock_is_mended_store_times_are_true_and_searches_find_every_message() {
    for_seeds(10, |seed| {
        let mut world = start(seed);
        let began = world.now().wall;
        world.send(&message("old")).unwrap();
        world.advance(MINUTE);
        let stepped = world.now().wall;
        step(&mut world, YEAR);
        world.send(&message("wrong")).unwrap();
        if world.rng.bool() {
            fill_segments(&mut world);
        }
        world.advance(MINUTE);
        step(&mut world, -YEAR);
        world.advance(MINUTE);

        let mended = world.now().wall;
        let new = world.send(&message("new")).unwrap().stamp.store_time;
        assert!((mended..=world.now().wall).contains(&new));
        for _ in 0..2 {
            assert_eq!(found(&mut world, began..=new), ["old", "wrong", "new"]);
            assert_eq!(found(&mut world, began..=stepped - 1), ["old"]);
            assert_eq!(found(&mut world, mended..=new), ["new"]);
            let times = [began, stepped - 1, mended, new + 1];
            assert_eq!(times.map(|time| offset_at(&mut world, time)), [0, 1, 2, 3]);
            world.crash_and_restart();
        }
    });
}

#[test]
fn downtime_adds_no_age_and_an_idle_brokers_age_survives_restarts() {
    for_seeds(3, |seed| {
        let mut world = start(seed);
        world.send(&message("old")).unwrap();
        let kept = [(); 4].map(|()| {
            world.advance(25 * MINUTE);
            let kept = offsets(&mut world).count();
            step_while_stopped(&mut world, 10 * DAY);
            kept
        });
        assert_eq!([kept[0], kept[1], kept[3]], [1, 1, 0]);
    });
}

#[test]
fn a_first_start_with_a_wrong_clock_leaves_no_harm() {
    let in_1970 = -World::new(0, |_| {}).now().wall;
    for_seeds(6, |seed| {
        let error = [YEAR, in_1970][seed as usize % 2];
        let mut world = start_with_error(seed, error);
        world.send(&message("wrong")).unwrap();
        step(&mut world, -error);
        world.advance(MINUTE);

        let mended = world.now().wall;
        let new = world.send(&message("new")).unwrap().stamp.store_time;
        assert!((mended..=world.now().wall).contains(&new));
        assert_eq!(found(&mut world, 0..=new), ["wrong", "new"]);
        assert_eq!(offset_at(&mut world, mended), 1);
        world.advance(50 * MINUTE);
        assert_eq!(offsets(&mut world), 0..2);
        world.advance(40 * MINUTE);
        assert_eq!(offsets(&mut world), 2..2);
    });
}

#[test]
fn a_start_in_1970_keeps_delays_and_leaves_no_trace_on_earlier_messages() {
    for_seeds(6, |seed| {
        let mut world = start(seed);
        let began = world.now().wall;
        world.send(&message("old")).unwrap();
        world.send(&delayed("in a month", 30 * 24 * 3600)).unwrap();
        world.send(&delayed("in two minutes", 120)).unwrap();
        // The timers' file is then sealed by a clock that is not theirs.
        world.step_wall_clock(YEAR);
        world.send(&message("ahead")).unwrap();

        step_while_stopped(&mut world, -began - YEAR);
        world.advance(115 * SECOND);
        assert_eq!(waiting_timers(&mut world), 2);
        world.advance(10 * SECOND);
        assert_eq!(waiting_timers(&mut world), 1);

        step(&mut world, began);
        world.advance(10 * MINUTE);
        let new = world.send(&message("new")).unwrap().stamp.store_time;
        assert_eq!(world.bodies(TOPIC, 0), ["old", "ahead", "in two minutes", "new"]);
        assert_eq!(found(&mut world, began..=new), ["old", "ahead", "new"]);
        assert_eq!([began, new].map(|time| offset_at(&mut world, time)), [0, 3]);
    });
}

#[test]
fn retries_and_delays_set_while_the_clock_was_ahead_come_after_their_true_delay() {
    for_seeds(12, |seed| {
        let mut world = start(seed);
        let position = world.send(&message("failed")).unwrap().stamp.position;
        let error = [YEAR, DAY / 24][seed as usize % 2];
        step(&mut world, error);
        let set_at = world.now().wall - error;
        // Level 6 is two minutes.
        let failure = SendBack {
            group: pop::GROUP,
            position,
            delay_level: 6,
            max_retries: None,
            user: Default::default(),
        };
        world.run(async |broker| broker.send_back(failure).await).unwrap();
        let time = world.now().wall + 120_000;
        let delays = [
            ("DELAY", 6),
            ("TIMER_DELAY_SEC", 120),
            ("TIMER_DELAY_MS", 120_000),
            ("TIMER_DELIVER_MS", time),
        ];
        for (name, value) in delays {
            world.send(&message(name).with(name, value)).unwrap();
        }
        let recalled = world.send(&delayed("recalled", 120)).unwrap();
        fill_segments(&mut world);

        step(&mut world, -error);
        world.advance(SECOND);
        let handle = world.run(async |broker| broker.recall_handle(&recalled)).unwrap();
        world.run(async |broker| broker.recall(TOPIC, &handle).await).unwrap();
        if world.rng.bool() {
            world.crash_and_restart();
        }
        world.advance(3 * MINUTE);
        world.crash_and_restart();
        world.advance(MINUTE);

        let released = [world.read_queue(RETRIES, 0), world.read_queue(TOPIC, 0).split_off(1)];
        let released = released.concat();
        let bodies = Vec::from_iter(released.iter().map(Stored::text));
        assert_eq!(bodies, ["failed", "DELAY", "TIMER_DELAY_SEC", "TIMER_DELAY_MS"]);
        for record in released.iter().map(Stored::record) {
            let waited = record.stamp.store_time - set_at;
            assert!((119_999..123_000).contains(&waited), "{waited}");
            assert_eq!(record.half_position.0, 0);
        }
        assert_eq!(waiting_timers(&mut world), 1);
    });
}

#[test]
fn many_delays_set_ahead_come_once_and_in_order_through_crashes() {
    for_seeds(3, |seed| {
        let mut world = start_with_error(seed, YEAR);
        let bodies = Vec::from_iter((0..1200).map(|number| number.to_string()));
        let connection = world.connect();
        for body in &bodies {
            world.start_send_on(connection, &delayed(body, 30));
        }
        world.settle();
        step(&mut world, -YEAR);

        for released in [100, 500, 900] {
            while offsets(&mut world).end < released {
                assert!(world.now().uptime < MINUTE);
                world.run_within(SECOND / 10, |world| world.rng.u8(..20) == 0);
            }
            world.crash_and_restart();
        }
        world.advance(MINUTE);
        assert_eq!(world.bodies(TOPIC, 0), bodies);
    });
}

#[test]
fn a_delay_whose_send_straddles_the_mending_comes_in_time() {
    for_seeds(20, |seed| {
        let mut world = start_with_error(seed, YEAR);
        world.start_send(&delayed("late", 10));
        world.steps(seed as usize / 2);
        world.step_wall_clock(-YEAR);
        let waiting = [9, 3].map(|seconds| {
            world.advance(seconds * SECOND);
            waiting_timers(&mut world)
        });
        assert_eq!(waiting, [1, 0]);
    });
}

#[test]
fn a_window_of_de_duplication_outlasts_a_step_forward_and_ends_after_a_step_back() {
    for_seeds(8, |seed| {
        let mut world = start(seed);
        world.put_topic_with(TOPIC, 1, ("dedup.window", "60s"));
        let send = |world: &mut World| {
            let stamp = world.send(&message("paid").with("UNIQ_KEY", "a")).unwrap().stamp;
            fill_segments(world);
            stamp
        };
        let mut first = send(&mut world);
        for millis in [YEAR, -YEAR] {
            step(&mut world, millis);
            world.advance(55 * SECOND);
            assert_eq!(send(&mut world), first);
            world.advance(10 * SECOND);
            let again = send(&mut world);
            assert_eq!(again.queue_offset, first.queue_offset.plus(1));
            first = again;
        }
        assert!(world.states_compared() > 0);
    });
}

#[test]
fn a_popped_message_stays_hidden_for_its_time_whichever_way_the_clock_steps() {
    for_seeds(12, |seed| {
        let mut world = start(seed);
        world.send(&message("job")).unwrap();
        let mut popped = take(&mut world, false);
        for millis in [YEAR, -YEAR] {
            if seed % 2 == 0 {
                let (topic, receipt) = (world.queue(TOPIC, 0).topic, popped.messages[0].receipt);
                let (group, time) = (pop::GROUP.into(), 3 * MINUTE);
                world
                    .run(async |it| it.change_invisibility(topic, group, receipt, time, true).await)
                    .unwrap();
            }
            // A pop is answered before it is logged.
            world.advance(SECOND);
            step(&mut world, millis);
            world.advance(175 * SECOND);
            assert!(take(&mut world, false).messages.is_empty());
            world.advance(10 * SECOND);
            popped = take(&mut world, false);
            assert_eq!(popped.messages.len(), 1);
            assert!(popped.popped_at.abs_diff(world.now().wall) < 1_000);
        }
    });
}

#[test]
fn an_invisibility_that_was_prolonged_by_a_wrong_clock_ends_in_time_after_a_restart() {
    let mut world = start(1);
    world.send(&message("job")).unwrap();
    let (topic, receipt) =
        (world.queue(TOPIC, 0).topic, take(&mut world, false).messages[0].receipt);
    world.step_wall_clock(YEAR);
    let group = pop::GROUP.into();
    world
        .run(async |it| it.change_invisibility(topic, group, receipt, MINUTE, true).await)
        .unwrap();
    world.step_wall_clock(-YEAR);
    world.advance(10 * SECOND);
    world.restart();

    let popped = [45, 20].map(|seconds| {
        world.advance(seconds * SECOND);
        take(&mut world, false).messages.len()
    });
    assert_eq!(popped, [0, 1]);
}

#[test]
fn the_first_check_back_keeps_its_time_whichever_way_the_clock_steps() {
    for_seeds(8, |seed| {
        let (error, millis) = [(0, YEAR), (YEAR, -YEAR)][seed as usize % 2];
        let mut world = start_with_error(seed, error);
        let half = message("half").with("TRAN_MSG", true).with("PGROUP", "checkout");
        world.send(&half.with("CHECK_IMMUNITY_TIME_IN_SECONDS", 20)).unwrap();
        step(&mut world, millis);
        world.join_as_producer("checkout", "producer");

        let checks = [18, 4].map(|seconds| {
            world.advance(seconds * SECOND);
            let notices = world.take_notices();
            notices.iter().filter(|it| matches!(it.1, Notice::CheckTransaction { .. })).count()
        });
        assert_eq!(checks, [0, 1]);
    });
}

#[test]
fn a_group_made_by_a_wrong_clock_gets_just_what_was_sent_since() {
    for_seeds(12, |seed| {
        let mut world = start(seed);
        world.send(&message("deleted")).unwrap();
        world.advance(90 * MINUTE);
        world.send(&message("earlier")).unwrap();
        assert_eq!(offsets(&mut world), 1..2);

        // The true time passes the smallest of these errors before the group first pops.
        let error = [YEAR, 120_000, -YEAR][seed as usize % 3];
        step(&mut world, error);
        world.run(async |broker| broker.group(pop::GROUP).await).unwrap();
        step(&mut world, -error);
        world.send(&message("later")).unwrap();
        if world.rng.bool() {
            fill_segments(&mut world);
        }
        world.advance(3 * MINUTE);
        world.crash_and_restart();

        let popped = take(&mut world, true).messages;
        let places =
            Vec::from_iter(popped.iter().map(|it| (it.receipt.queue, it.receipt.offset.0)));
        assert_eq!(places, [(QueueId(0), 2)]);
    });
}
