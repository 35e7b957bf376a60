//! The store that holds static topics: a queue that has moved here, and one that has moved away.

use super::{STORES, copy_folder};
use crate::support::static_topic::{TOPIC, UNDECIDED, mapping, numbered, read_from};
use crate::support::{Client, NameServer, Server, scratch_folder};
use ringmq::client::{Message, Request};
use ringmq::wire::codes::response;
use std::fs;
use std::path::{Path, PathBuf};

const CRC: u32 = 148_413_581;

fn source() -> PathBuf {
    Path::new(STORES).join("static-topics/data")
}

#[test]
fn the_store_with_static_topics_opens_whole() {
    let folder = scratch_folder();
    assert_eq!(copy_folder(&source(), &folder.path().join("data")), CRC, "it has been changed");

    let server = Server::start_in(folder, &["--retention=99y", "--broker-name=b"]);

    let mut client = server.connect();
    assert_eq!(client.number(&Request::read_offset("billing", TOPIC, 0), "offset"), 1);
    assert_eq!(read_from(&mut client, 0, 2), numbered([10_000]));
    let send = |queue| Request::send(TOPIC, queue, &Message::new("x"));
    assert_eq!(client.number(&send(0), "queueOffset"), 10_001);
    client.assert_refused(&send(1), response::NOT_LEADER, "it has moved to a");
}

#[test]
#[ignore = "shows how the store was made"]
fn write_the_store_with_static_topics() {
    fs::create_dir(source().parent().unwrap()).expect("a store is written only once");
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
    b.stop();

    let is_spare = |path: &PathBuf| path.extension().is_some_and(|it| it == "tmp" || it == "pem");
    b.paths().into_iter().filter(is_spare).for_each(|spare| fs::remove_file(spare).unwrap());
    for folder in ["index", "parked"] {
        fs::remove_dir_all(b.data_dir().join(folder)).unwrap();
    }
    println!("its CRC is {}", copy_folder(&b.data_dir(), &source()));
}
