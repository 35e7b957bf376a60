//! A logic queue that has come here from another broker, and moves on.

use crate::crashes::at_every_point;
use crate::harness::{Message, Pending, World};
use ringmq::broker::catalog::TopicConfig;
use ringmq::broker::static_topics::LogicQueue;
use ringmq::broker::{BrokerError, BrokerResult};
use ringmq::model::mapping::{Chain, GLOBAL_SCOPE, Link, Mapping};
use ringmq::model::{LogicOffset, QueueId};
use ringmq::store::AckMode;
use std::cell::RefCell;
use std::collections::BTreeSet;

const TOPIC: &str = "ledger";
const GROUP: &str = "billing";
const HERE: &str = "broker-a";
const START: LogicOffset = LogicOffset(10_000);
/// The messages that the queue holds before the race.
const FILLERS: u64 = 12;
/// Brokers and first offsets.
const LINKS: [(&str, Option<LogicOffset>); 3] =
    [("before", Some(LogicOffset(0))), (HERE, Some(START)), ("after", None)];

fn start_put(
    world: &mut World,
    links: &[(&str, Option<LogicOffset>)],
    is_forced: bool,
) -> Pending<BrokerResult<()>> {
    let link = |(generation, &(broker, first)): (u32, &(&str, _))| Link {
        generation,
        broker: broker.into(),
        queue: QueueId(0),
        first,
        length: None,
        opened_at: None,
    };
    let mapping = Mapping {
        broker: HERE.into(),
        scope: GLOBAL_SCOPE.into(),
        epoch: links.len() as i64,
        queues: 1,
        chains: [(0, Chain((0..).zip(links).map(link).collect()))].into(),
        awaiting_offsets: Default::default(),
    };
    let configure = |_: Option<&TopicConfig>| Ok(TopicConfig::with_queues(1));
    world.spawn(async move |it| it.put_static_topic(TOPIC, configure, mapping, is_forced).await)
}

fn led(world: &mut World) -> BrokerResult<LogicQueue> {
    world.run(async |broker| LogicQueue::of(&broker.catalog().topic(TOPIC)?, 0))
}

fn start() -> (World, LogicQueue) {
    let mut world = World::start(1, |_| {});
    let put = start_put(&mut world, &LINKS[..2], false);
    world.wait(&put).unwrap();
    let queue = led(&mut world).unwrap();
    (world, queue)
}

fn message(number: usize) -> Message {
    Message::new(TOPIC, 0, format!("{number:4000}"))
}

/// What the broker had answered when it crashed.
#[derive(Default)]
struct Answers {
    /// By message: whether it was taken.
    sends: Vec<Option<bool>>,
    is_committed: Option<bool>,
    /// If the fence was acknowledged, the highest end that the physical queue can have.
    end_at_fence: Option<u64>,
}

/// Sends, with the fence and a commit among them. The log's segment fills up on the way.
fn race(world: &mut World, queue: &LogicQueue, offset: LogicOffset) -> Answers {
    let (mut sends, mut commit, mut fence) = (Vec::new(), None, None);
    let (commit_turn, fence_turn) = (world.rng.usize(..10), world.rng.usize(4..10));
    let (key, mut end) = (queue.key(), None);
    for turn in 0..12 {
        if !world.is_running() {
            break;
        }
        sends.push(world.start_send(&message(turn)));
        if turn == commit_turn {
            let queue = queue.clone();
            commit = Some(world.spawn(async move |broker| {
                broker.commit_logic_offset(GROUP.into(), queue, offset).await
            }));
        }
        if turn == fence_turn {
            fence = Some(start_put(world, &LINKS, false));
        }
        let steps = world.rng.usize(..25);
        world.steps(steps);
        if world.is_running() && end.is_none() && fence.as_ref().is_some_and(Pending::is_done) {
            end = Some(world.spawn(async move |broker| broker.queue_range(key).await));
        }
    }
    world.settle();
    let sends: Vec<_> = sends.iter().map(|send| Some(send.take()?.is_ok())).collect();
    let is_fenced = fence.and_then(|fence| fence.take()).map(Result::unwrap).is_some();
    let read_end = end.and_then(|end| end.take()).map(|range| range.unwrap().end.0);
    let at_most = FILLERS + sends.iter().filter(|&&sent| sent != Some(false)).count() as u64;
    Answers {
        sends,
        is_committed: commit.and_then(|commit| Some(commit.take()?.is_ok())),
        end_at_fence: read_end.or(is_fenced.then_some(at_most)),
    }
}

#[test]
fn a_crash_around_a_fence_lifts_no_fence_and_leaves_the_old_offset_or_the_new() {
    let (in_earlier_link, in_own_link) = (LogicOffset(7), LogicOffset(START.0 + 3));
    for (old, new) in [(in_earlier_link, in_own_link), (in_own_link, in_earlier_link)] {
        let (mut world, queue) = start();
        let key = queue.key();
        (0..FILLERS).for_each(|_| drop(world.send(&message(99)).unwrap()));
        world
            .run(async |it| it.commit_logic_offset(GROUP.into(), queue.clone(), old).await)
            .unwrap();
        world.stop();
        let (answers, outcomes) = (RefCell::default(), RefCell::new(BTreeSet::new()));

        let work = |world: &mut World| drop(answers.replace(race(world, &queue, new)));
        let points = at_every_point(&world, work, |world| {
            let Answers { sends, is_committed, end_at_fence } = answers.take();
            let end = world.run(async |broker| broker.queue_range(key).await).unwrap().end.0;
            let stored = world.bodies(TOPIC, 0);
            for (number, is_taken) in sends.into_iter().enumerate() {
                let copies = stored.iter().filter(|it| it.trim() == number.to_string()).count();
                assert!(is_taken.map_or(copies <= 1, |is_taken| copies == usize::from(is_taken)));
            }
            let is_fenced = matches!(world.send(&message(99)), Err(BrokerError::NotLeader(_)));
            assert!(end_at_fence.is_none_or(|at_fence| is_fenced && end <= at_fence));

            let offsets = world.run(async |broker| broker.logic_offsets(key, START).await).unwrap();
            let allowed = is_committed.map_or([old, new], |it| [if it { new } else { old }; 2]);
            assert!(allowed.contains(&offsets[0].1), "{offsets:?} after {is_committed:?}");
            outcomes.borrow_mut().insert((is_fenced, offsets[0].1 == new));
        });

        assert!(points > 20 && outcomes.borrow().len() >= 3, "{points}: {outcomes:?}");
    }
}

#[test]
fn links_are_dropped_only_from_the_chain_that_was_examined() {
    let (mut world, examined) = start();
    let forced = start_put(&mut world, &LINKS[1..2], true);
    world.wait(&forced).unwrap();

    world.run(async |broker| broker.drop_links(&examined, vec![0]).await).unwrap();

    assert_eq!(led(&mut world).unwrap().chain().0.len(), 1);
}

#[test]
fn with_written_acks_a_power_cut_lifts_no_fence_that_was_answered() {
    for seed in 0..8 {
        let mut world = World::start(seed, |config| config.store.ack = AckMode::Written);
        for links in [&LINKS[..2], &LINKS] {
            let put = start_put(&mut world, links, false);
            world.wait(&put).unwrap();
        }

        world.power_cut();
        world.restart();

        assert!(matches!(world.send(&message(0)), Err(BrokerError::NotLeader(_))));
    }
}
