//! Every kind of stop leads to the same messages at the same offsets.

use ringmq::client::{ClientError, Connection, Message, Pull, Request, Sent};
use ringmq::wire::codes::{request, response};
use ringmq::wire::properties::KEYS;
use rustix::process::Signal;
use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::PermissionsExt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;
use std::{fs, thread};
use support::{Client, Server, bodies, by_key, wait_until};

const TOPICS: [&str; 3] = ["orders", "payments", "stock"];

fn padded(label: impl std::fmt::Display) -> String {
    format!("{:1500}", label.to_string())
}

#[test]
fn state_survives_stops_kills_other_core_counts_and_deleted_indexes() {
    let mut server = Server::start(&["--cores=1"]);
    let mut client = server.connect();
    TOPICS.iter().for_each(|topic| client.create_topic(topic, 2).unwrap());
    client.create_topic("deleted", 1).unwrap();
    client.call_ok(&Request::new(request::DELETE_TOPIC).field("topic", "deleted")).unwrap();
    client.create_group("billing").unwrap();
    let lives = [
        (Signal::TERM, "--cores=8", false),
        (Signal::KILL, "--cores=2", true),
        (Signal::INT, "--cores=3", true),
        (Signal::KILL, "--cores=1", false),
    ];
    let mut sent = Vec::new();
    for (life, (signal, cores, deletes_indexes)) in (1..).zip(lives) {
        let new: Vec<_> = (sent.len()..sent.len() + 80).map(padded).collect();
        for topic in TOPICS {
            let keyed = |body: &String| Message::new(body.as_str()).property(KEYS, body.trim());
            client.send_all(topic, 1, new.iter().map(keyed));
            client.call_ok(&Request::commit_offset("billing", topic, 1, life)).unwrap();
        }
        sent.extend(new);

        assert_eq!(server.end(signal).success(), signal != Signal::KILL);
        if deletes_indexes {
            fs::remove_dir_all(server.data_dir().join("index")).unwrap();
        }
        server.start_again(&[cores, "--auto-create=false"]);

        client = server.connect();
        client.create_group("readers").unwrap();
        for topic in TOPICS {
            assert!(client.read_queue(topic, 1) == sent, "{topic} with {cores}");
            assert_eq!(client.max_offset(topic, 0).unwrap(), 0);
            assert_eq!(
                client.number(&Request::read_offset("billing", topic, 1), "offset"),
                life as i64
            );
            assert_eq!(bodies(&client.call_ok(&by_key(topic, "7")).unwrap()), [padded(7)]);
        }
        client.call_ok(&Request::new(request::GROUP_CONFIG).field("group", "billing")).unwrap();
        client.assert_refused(&Request::route("deleted"), response::NO_TOPIC, "deleted");
    }
    assert!(server.segments().len() > 4);
}

/// Keeps sends in flight until the broker goes. Returns the acknowledged bodies by offset.
fn produce(
    mut client: Connection,
    topic: &str,
    name: &str,
    acks: &AtomicUsize,
) -> BTreeMap<u64, String> {
    let (mut acked, mut in_flight) = (BTreeMap::new(), BTreeMap::new());
    let ended = (0..).try_for_each(|number| -> Result<(), ClientError> {
        let body = padded(format_args!("{name}-{number}"));
        let opaque = client.start(&Request::send(topic, 0, &Message::new(body.as_str())))?;
        in_flight.insert(opaque, body);
        if in_flight.len() == 16 {
            let response = client.next_response()?;
            let body = in_flight.remove(&response.header.opaque).unwrap();
            acked.insert(Sent::from_response(response)?.offset, body);
            acks.fetch_add(1, Relaxed);
        }
        Ok(())
    });
    assert!(matches!(ended, Err(ClientError::Closed)), "{ended:?}");
    acked
}

fn end_under_load(signal: Signal, ack: &str) {
    let mut server = Server::start(&[ack]);
    TOPICS.iter().for_each(|topic| server.connect().create_topic(topic, 1).unwrap());
    let mut acked = TOPICS.map(|_| BTreeMap::new());
    for cores in ["--cores=8", "--cores=1", "--cores=3"] {
        let acks = &AtomicUsize::new(0);
        thread::scope(|scope| {
            let producers = TOPICS.map(|topic| {
                let client = server.connect();
                scope.spawn(move || produce(client, topic, cores, acks))
            });
            wait_until("the load runs", || acks.load(Relaxed) > 500);
            assert_eq!(server.end(signal).success(), signal != Signal::KILL);
            for (all, producer) in acked.iter_mut().zip(producers) {
                for (offset, body) in producer.join().unwrap() {
                    assert!(all.insert(offset, body).is_none(), "offset {offset} was given twice");
                }
            }
        });

        server.start_again(&[ack, cores]);

        for (topic, acked) in TOPICS.iter().zip(&acked) {
            let stored = server.connect().read_queue(topic, 0);
            assert!(acked.iter().all(|(&offset, body)| stored.get(offset as usize) == Some(body)));
            assert_eq!(BTreeSet::from_iter(&stored).len(), stored.len());
        }
    }
}

#[test]
fn a_kill_under_load_loses_no_durable_ack() {
    end_under_load(Signal::KILL, "--ack=durable");
}

#[test]
fn a_kill_under_load_loses_no_written_ack() {
    end_under_load(Signal::KILL, "--ack=written");
}

#[test]
fn a_stop_under_load_exits_0_and_loses_nothing() {
    end_under_load(Signal::TERM, "--ack=written");
}

#[test]
fn a_stop_answers_held_pulls_and_keeps_the_offsets_that_they_carried() {
    let mut server = Server::start(&[]);
    let mut client = server.connect();
    client.send("orders", 0, &Message::new("paid")).unwrap();
    client.create_group("billing").unwrap();
    let pull = Pull { hold: Duration::from_secs(60), ..Pull::new("billing", "orders", 0, 1) };
    let held =
        client.start(&Request::pull(&pull).field("sysFlag", 7).field("commitOffset", 1)).unwrap();
    let read_offset = Request::read_offset("billing", "orders", 0);
    assert_eq!(client.number(&read_offset, "offset"), 1);

    server.stop();

    assert_eq!(client.response_to(held).unwrap().code(), response::PULL_NOTHING_NEW);
    server.start_again(&[]);
    assert_eq!(server.connect().number(&read_offset, "offset"), 1);
}

#[test]
fn only_the_owner_can_read_the_store() {
    let mut server = Server::start(&["--retention=300ms"]);
    let mut client = server.connect();
    client.send("orders", 0, &Message::new("kept").property("TIMER_DELAY_SEC", 3600)).unwrap();
    client.send_all("orders", 0, (0..1000).map(|number| Message::new(padded(number))));
    let first = server.data_dir().join(format!("log/{:020}.log", 0));
    wait_until("the first segment is compacted", || !first.exists());
    server.stop();

    let paths = server.paths();
    let small_files = ["format", "checkpoint-", "manifest", "clock", "synced"];
    for kind in small_files.into_iter().chain([".log", ".compacted", ".queues", ".keys"]) {
        assert!(paths.iter().any(|path| path.to_string_lossy().contains(kind)), "{kind}");
    }
    for path in paths {
        let mode = path.metadata().unwrap().permissions().mode() & 0o777;
        assert_eq!(mode, if path.is_dir() { 0o700 } else { 0o600 }, "{path:?}");
    }
}
