//! The store with two transactions that ran out of check-backs: one in a checkpoint, one behind it.

use super::{STORES, copy_folder, keep_store, verify_and_dump};
use crate::requests::{PRODUCERS, end_transaction, half, position};
use crate::tools::SEGMENT_BYTES;
use ringmq::client::{Message, Request, Sent};
use ringmq::model::names::UNSETTLED_TOPIC;
use std::fs;
use std::path::{Path, PathBuf};
use support::{Client, Server, scratch_folder, wait_until};

const CRC: u32 = 1_216_260_606;
const KEYS: [&str; 2] = ["sealed", "open"];
const POSITIONS: [u64; 2] = [4426, 396_657];

fn source() -> PathBuf {
    Path::new(STORES).join("set-aside/data")
}

#[test]
fn the_store_with_transactions_set_aside_opens_whole() {
    let entries = verify_and_dump(&source());
    assert!(entries.iter().any(|it| it["kind"] == "set_aside" && it["position"].is_null()));
    let folder = scratch_folder();
    assert_eq!(copy_folder(&source(), &folder.path().join("data")), CRC, "it has been changed");

    let server = Server::start_in(folder, &["--retention=99y"]);

    let mut client = server.connect();
    for (position, key) in POSITIONS.into_iter().zip(KEYS) {
        client.call_ok(&end_transaction(position, key, true)).unwrap();
    }
    assert_eq!(client.read_queue("orders", 0), KEYS);
}

#[test]
#[ignore = "shows how the store was made"]
fn write_the_store_with_transactions_set_aside() {
    fs::create_dir(source().parent().unwrap()).expect("a store is written only once");
    let checks = ["--check-back-after=1s", "--check-back-interval=1s", "--max-check-backs=1"];
    let mut server = Server::start(&checks);
    let mut client = server.connect();
    client.call_ok(&Request::producer_heartbeat("silent", PRODUCERS)).unwrap();
    for (count, key) in (1..).zip(KEYS) {
        let sent = Sent::from_response(client.call(&half("orders", key)).unwrap()).unwrap();
        println!("{key} is at {}", position(&sent));
        wait_until("it is set aside", || client.max_offset(UNSETTLED_TOPIC, 0).ok() == Some(count));
        let filler = Message::new([b' '; 127 << 10]);
        while count == 1 && position(&client.send("filler", 0, &filler).unwrap()) < SEGMENT_BYTES {}
    }
    keep_store(&mut server, &source());
}
