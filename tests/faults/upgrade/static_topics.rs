//! The stores that hold static topics. In the first, a queue has moved here and one has moved away.
//! The second is that of a draining broker, and has its state in a checkpoint.

use super::{STORES, copy_folder, keep_store, verify_and_dump};
use crate::requests::position;
use crate::tools::SEGMENT_BYTES;
use ringmq::client::{Message, Request};
use ringmq::wire::codes::{request, response};
use std::fs;
use std::path::{Path, PathBuf};
use support::static_topic::{TOPIC, UNDECIDED, mapping, numbered, read_from};
use support::{Client, NameServer, Server, scratch_folder};

/// A store's name and its CRC.
type Store = (&'static str, u32);
const IN_THE_LOG: Store = ("static-topics", 148_413_581);
const DRAINING: Store = ("draining", 363_783_694);

fn source((name, _): Store) -> PathBuf {
    Path::new(STORES).join(name).join("data")
}

fn open(stored: Store) -> Server {
    let folder = scratch_folder();
    let data = folder.path().join("data");
    assert_eq!(copy_folder(&source(stored), &data), stored.1, "it has been changed");
    verify_and_dump(&data);
    Server::start_in(folder, &["--retention=99y", "--broker-name=b"])
}

fn set_draining(is_draining: bool) -> Request {
    Request::new(request::SET_DRAINING).field("draining", is_draining)
}

fn check_queues(server: &Server) {
    let mut client = server.connect();
    assert_eq!(client.number(&Request::read_offset("billing", TOPIC, 0), "offset"), 1);
    assert_eq!(read_from(&mut client, 0, 2), numbered([10_000]));
    let send = |queue| Request::send(TOPIC, queue, &Message::new("x"));
    assert_eq!(client.number(&send(0), "queueOffset"), 10_001);
    client.assert_refused(&send(1), response::NOT_LEADER, "it has moved to a");
}

#[test]
fn the_store_with_static_topics_opens_whole() {
    check_queues(&open(IN_THE_LOG));
}

#[test]
fn the_store_of_a_draining_broker_opens_whole() {
    let entries = verify_and_dump(&source(DRAINING));
    let in_checkpoint = || entries.iter().filter(|entry| entry["position"].is_null());
    assert!(in_checkpoint().any(|entry| entry["change"]["draining"] == true));
    assert!(in_checkpoint().any(|entry| entry["change"]["topic"]["mapping"].is_object()));
    assert!(in_checkpoint().any(|entry| entry["kind"] == "earlier_offset"));

    let server = open(DRAINING);

    let send = Request::send(TOPIC, 0, &Message::new("x"));
    server.connect().assert_refused(&send, response::NO_PERMISSION, "being drained");
    server.connect().call_ok(&set_draining(false)).unwrap();
    check_queues(&server);
}

#[test]
#[ignore = "shows how the store was made"]
fn write_the_store_with_static_topics() {
    write(IN_THE_LOG, |_| {});
}

#[test]
#[ignore = "shows how the store was made"]
fn write_the_store_of_a_draining_broker() {
    write(DRAINING, |server| {
        // A draining broker still takes retries. The full segment brings a checkpoint.
        let (mut client, retries) = (server.connect(), "%RETRY%filler");
        client.create_topic(retries, 1).unwrap();
        client.call_ok(&set_draining(true)).unwrap();
        let filler = Message::new([b' '; 127 << 10]);
        while position(&client.send(retries, 0, &filler).unwrap()) < SEGMENT_BYTES {}
    });
}

fn write(stored: Store, go_on: impl FnOnce(&Server)) {
    fs::create_dir(source(stored).parent().unwrap()).expect("a store is written only once");
    let cluster = NameServer::start();
    let (a, mut b) = (cluster.join("a", &[]), cluster.join("b", &[]));
    let (mut old, mut new) = (a.connect(), b.connect());
    old.call_ok(&mapping("a", 1, &[&[("a", 0, 0)]])).unwrap();
    old.send_all(TOPIC, 0, ["0", "1"].map(Message::new).into_iter());
    old.call_ok(&Request::commit_offset("billing", TOPIC, 0, 1)).unwrap();
    let chains: [&[_]; 2] = [&[("a", 0, 0), ("b", 1, 10_000)], &[("b", 0, 0), ("a", 1, UNDECIDED)]];
    old.call_ok(&mapping("a", 2, &chains)).unwrap();
    new.call_ok(&mapping("b", 2, &chains)).unwrap();
    new.send(TOPIC, 0, &Message::new("10000")).unwrap();
    assert_eq!(read_from(&mut new, 0, 0), numbered([0, 1, 10_000]));
    go_on(&b);
    keep_store(&mut b, &source(stored));
}
