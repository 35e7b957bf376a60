//! One broker: what it takes as a mapping, and what it serves on a static topic.

use super::GROUP;
use ringmq::client::{Connection, Message, Pull, Request, Sent};
use ringmq::wire::codes::{request, response::*};
use rustix::process::Signal;
use serde_json::json;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use support::static_topic::{Link, TOPIC, UNDECIDED, mapping, mapping_on, read_from};
use support::{Client, Server};

const NAME: &str = "--broker-name=a";
/// Logic queue 0 is physical queue 1, queue 1 is elsewhere, and queue 2 starts late.
const CHAINS: [&[Link<'static>]; 3] = [&[("a", 1, 0)], &[("b", 0, 0)], &[("a", 0, 700)]];
const FENCED: [&[Link<'static>]; 3] = [&[("a", 1, 0), ("b", 1, UNDECIDED)], CHAINS[1], CHAINS[2]];

fn start() -> (Server, Connection) {
    let server = Server::start(&[NAME]);
    let mut client = server.connect();
    client.call_ok(&mapping("a", 5, &CHAINS)).unwrap();
    (server, client)
}

fn send(queue: u32) -> Request {
    Request::send(TOPIC, queue, &Message::new("x"))
}

#[test]
fn sends_batches_and_pulls_are_in_logic_queues() {
    let (_server, mut client) = start();
    let batch = Request::send_batch(TOPIC, 2, &[Message::new("y"), Message::new("z")]);
    let places = [send(0), send(2), batch].map(|request| {
        let Sent { queue, offset, .. } =
            Sent::from_response(client.call(&request).unwrap()).unwrap();
        (queue, offset)
    });
    assert_eq!(places, [(0, 0), (2, 700), (2, 701)]);
    assert_eq!(read_from(&mut client, 2, 701), [(701, "y".into()), (702, "z".into())]);
    assert_eq!(
        (client.min_offset(TOPIC, 2).unwrap(), client.max_offset(TOPIC, 2).unwrap()),
        (700, 703)
    );
    assert_eq!(client.number(&Request::max_offset(TOPIC, 0).field("lo", false), "offset"), 3);
    let early = client.pull(&Pull::new(GROUP, TOPIC, 2, 0)).unwrap();
    assert_eq!((early.response.code(), early.next_offset), (PULL_OFFSET_MOVED, 700));

    let mut picked = [0; 2].map(|_| client.number(&send(0).field("e", -1), "queueId"));
    picked.sort_unstable();
    assert_eq!(picked, [0, 2]);
    let route = client.route(TOPIC).unwrap().topic_queue_mapping_by_broker.remove("a").unwrap();
    assert_eq!(
        (route.total_queues, route.epoch, route.curr_id_map),
        (3, 5, [(0, 1), (2, 0)].into())
    );
}

#[test]
fn a_queue_of_another_broker_and_every_other_use_is_refused() {
    let (_server, mut client) = start();
    let about = |code, queue| Request { code, ..Request::commit_offset(GROUP, TOPIC, queue, 0) };
    for code in [14, 15, 29, 30, 31, 32, request::PULL] {
        client.assert_refused(&about(code, 1), NOT_LEADER, "it has moved to b");
        client.assert_refused(&about(code, 3), INVALID_PARAMETER, "has 3 queues");
    }
    client.assert_refused(&send(1), NOT_LEADER, "logic queue 1");

    let with = |name, value| Request::send(TOPIC, 0, &Message::new("x").property(name, value));
    let mode = json!({ "topic": TOPIC, "consumerGroup": GROUP, "mode": "POP", "clientId": "one" });
    let refused = [
        (with("DELAY", "2"), "a timed message"),
        (with("TIMER_DELAY_MS", "9000"), "a timed message"),
        (with("TRAN_MSG", "true"), "a transaction"),
        (about(request::POP, 0), "POP"),
        (Request::new(request::SET_REQUEST_MODE).json(&mode), "POP"),
        (Request::new(request::ASSIGNMENT).json(&mode), "assigning queues"),
        (Request::create_topic(TOPIC, 3), "changing the count"),
        (Request::create_topic(TOPIC, 2).field("attributes", "+dedup.window=1m"), "de-duplication"),
    ];
    for (request, what) in refused {
        client.assert_refused(&request, NOT_SUPPORTED, what);
    }
    assert_eq!(client.max_offset(TOPIC, 0).unwrap(), 0);

    client.call_ok(&Request::create_topic(TOPIC, 2).field("perm", 4)).unwrap();
    client.assert_refused(&send(0), NO_PERMISSION, "does not permit writing");
    assert_eq!(mapping_on(&mut client)["epoch"], 5);
}

#[test]
fn a_mapping_that_is_old_or_unsound_changes_nothing() {
    let (_server, mut client) = start();
    client.call_ok(&mapping("a", 6, &FENCED)).unwrap();
    client.create_topic("plain", 2).unwrap();
    let before = mapping_on(&mut client);
    let with_last = |epoch, chain| mapping("a", epoch, &[FENCED[0], FENCED[1], chain]);
    let edited = |old: &str, new: &str| {
        let good = mapping("a", 7, &FENCED);
        let body = String::from_utf8(good.body.clone()).unwrap().replace(old, new);
        good.body(body)
    };
    let long: Vec<_> = (0..65).map(|n| ("b", n, i64::from(n))).collect();
    let faults = [
        (mapping("a", 5, &FENCED), "epoch 5 is below 6"),
        (mapping("a", 7, &CHAINS), "it has moved on since"),
        (with_last(6, &[("a", 0, 700), ("b", 2, UNDECIDED)]), "a move needs a new epoch"),
        (with_last(7, &[("a", 0, 800)]), "cannot change"),
        (with_last(7, &[("a", 2, 700)]), "cannot change"),
        (with_last(7, &[("a", 0, 700), ("b", 2, 700)]), "must rise"),
        (with_last(7, &[("a", 0, 700), ("b", 2, UNDECIDED), ("c", 0, 900)]), "may lack"),
        (with_last(7, &[("a", 0, 700), ("a", 1, 900)]), "share the physical queue 1"),
        (with_last(7, &[("a", 0, 700), ("b", 2, i64::MAX)]), "an offset is above"),
        (mapping("a", 7, &[FENCED[0], &long, FENCED[2]]), "at most 64 links"),
        (with_last(7, &[]), "needs links"),
        (mapping("a", 7, &FENCED[..2]), "cannot fall"),
        (mapping("a", 7, &FENCED).field("readQueueNums", 3), "as many read queues"),
        (mapping("b", 7, &FENCED), "is for broker b"),
        (
            edited(r#""bname":"b","endOffset":-1,"gen":1"#, r#""bname":"c","gen":1"#),
            "cannot change",
        ),
        (edited("__global__", "other"), "the scope"),
        (edited(r#""totalQueues":3"#, r#""totalQueues":1025"#), "1 to 1024"),
        (edited(r#""startOffset":0"#, r#""startOffset":4"#), "startOffset"),
        (edited(r#""queueId":1"#, r#""queueId":-1"#), "malformed"),
        (edited(TOPIC, "other"), "is of topic other"),
        (edited(TOPIC, "plain").field("topic", "plain"), "a plain topic"),
    ];
    for (request, cause) in faults {
        client.assert_refused(&request, INVALID_PARAMETER, cause);
    }
    let retries = edited(TOPIC, "%RETRY%billing").field("topic", "%RETRY%billing");
    client.assert_refused(&retries, NO_PERMISSION, "cannot be static");
    assert_eq!(mapping_on(&mut client), before);

    client.call_ok(&mapping("a", 1, &CHAINS).field("force", true)).unwrap();
    client.call_ok(&send(0)).unwrap();
}

#[test]
fn no_send_is_stored_behind_the_fence() {
    let (server, mut admin) = start();
    let (end, acked) = (Request::max_offset(TOPIC, 1).field("lo", false), AtomicU64::new(0));
    let end_at_fence = std::thread::scope(|scope| {
        for mut producer in [0; 4].map(|_| server.connect()) {
            let acked = &acked;
            scope.spawn(move || {
                let mut is_open = true;
                while is_open {
                    let count = |answer: ringmq::client::Incoming| {
                        assert!([SUCCESS, NOT_LEADER].contains(&answer.code()), "{answer:?}");
                        is_open &= answer.code() == SUCCESS;
                        acked.fetch_add((answer.code() == SUCCESS).into(), Relaxed);
                        Ok(())
                    };
                    producer.call_each((0..500).map(|_| send(0)), count).unwrap();
                }
            });
        }
        support::wait_until("sends are flowing", || acked.load(Relaxed) > 1000);
        admin.call_ok(&mapping("a", 6, &FENCED)).unwrap();
        admin.number(&end, "offset")
    });
    assert_eq!([admin.number(&end, "offset"), acked.into_inner() as i64], [end_at_fence; 2]);
}

#[test]
fn the_fence_ends_held_pulls_and_outlives_restarts() {
    let (mut server, mut client) = start();
    let pull = Pull { hold: Duration::from_secs(60), ..Pull::new(GROUP, TOPIC, 0, 0) };
    client.create_group(GROUP).unwrap();
    let held = client.start(&Request::pull(&pull)).unwrap();
    client.call_ok(&mapping("a", 6, &FENCED)).unwrap();
    assert_eq!(client.response_to(held).unwrap().code(), NOT_LEADER);

    let before = mapping_on(&mut client);
    // The second time, several segments later, the mapping comes from a checkpoint.
    for (life, cores) in [(0, "--cores=3"), (1, "--cores=1")] {
        server.end(Signal::KILL);
        server.start_again(&[NAME, cores]);
        client = server.connect();
        assert_eq!(mapping_on(&mut client), before);
        client.assert_refused(&send(0), NOT_LEADER, "it has moved to b");
        client.send_all(TOPIC, 2, (0..300).map(|_| Message::new([0; 4000])));
        assert_eq!(client.max_offset(TOPIC, 2).unwrap(), 1000 + 300 * life);
    }
}

#[test]
fn a_move_that_was_finished_elsewhere_supersedes_one_that_was_only_begun() {
    let (_server, mut client) = start();
    let with = |epoch, last| mapping("a", epoch, &[FENCED[0], &[("b", 0, 0), last], CHAINS[2]]);
    client.call_ok(&with(6, ("a", 2, UNDECIDED))).unwrap();
    let overtaken = with(7, ("c", 0, 10_000)).field("readQueueNums", 3).field("writeQueueNums", 3);

    client.call_ok(&overtaken).unwrap();

    client.assert_refused(&send(1), NOT_LEADER, "it has moved to c");
    // The broker that a queue was fenced for may have opened it.
    let back = [("a", 1, 0), ("a", 3, 10_000)];
    let lifted = mapping("a", 8, &[&back, &[("b", 0, 0), ("c", 0, 10_000)], CHAINS[2]]);
    client.assert_refused(&lifted, INVALID_PARAMETER, "cannot change");
}
