//! The store with what groups keep beside their offsets: resets, the retries of members with
//! different topics, and pops of message groups. Each is in a checkpoint, and again behind it.

use super::write::fill_until_segment;
use super::{STORES, copy_folder, keep_store, verify_and_dump};
use crate::requests::{ack, keyed, pop};
use ringmq::client::{Connection, Pull, Request};
use ringmq::model::names::retry_topic;
use ringmq::wire::codes::{request, response};
use ringmq::wire::properties::SHARDING_KEY;
use std::fs;
use std::path::{Path, PathBuf};
use support::{Client, Server, bodies, position_of, scratch_folder, wait_until};

const CRC: u32 = 3_277_692_902;
const ERAS: [&str; 2] = ["sealed", "open"];
/// By era: when the ordered group popped, and when the other did.
const POPPED_AT: [[i64; 2]; 2] =
    [[1_798_697_377_543, 1_798_697_377_568], [1_798_697_378_799, 1_798_697_378_813]];

fn source() -> PathBuf {
    Path::new(STORES).join("progress/data")
}

fn groups(era: &str) -> [String; 4] {
    ["reset", "split", "ordered", "unordered"].map(|it| format!("{era}-{it}"))
}

/// A member that reads only this topic, and the retries that it is given.
fn join(server: &Server, group: &str, topic: &str) -> (Connection, Vec<String>) {
    let (mut member, retries) = (server.connect(), retry_topic(group));
    member.heartbeat(topic, group, &[(topic, "*"), (&retries, "*")]).unwrap();
    let pulled = member.pull(&Pull::new(group, &retries, 0, 0)).unwrap();
    (member, bodies(&pulled.response))
}

#[test]
fn the_store_with_resets_shared_retries_and_message_groups_opens_whole() {
    let entries = verify_and_dump(&source());
    for kind in ["reset", "retry_offsets", "seen_keys"] {
        assert!(entries.iter().any(|it| it["kind"] == kind && it["position"].is_null()), "{kind}");
    }
    let folder = scratch_folder();
    assert_eq!(copy_folder(&source(), &folder.path().join("data")), CRC, "it has been changed");

    let server = Server::start_in(folder, &["--retention=99y"]);

    let mut client = server.connect();
    for (era, popped_at) in ERAS.into_iter().zip(POPPED_AT) {
        let [reset, split, ordered, unordered] = &groups(era);
        let moved = client.pull(&Pull::new(reset, era, 0, 3)).unwrap();
        assert_eq!((moved.response.code(), moved.next_offset), (response::PULL_OFFSET_MOVED, 1));

        assert_eq!(join(&server, split, era).1, [""; 0]);
        assert_eq!(join(&server, split, "refunds").1, ["refund"]);

        client.call_ok(&ack(ordered, era, popped_at[0], 0)).unwrap();
        assert_eq!(client.number(&Request::read_offset(ordered, era, 0), "offset"), 2);
        client.call_ok(&ack(unordered, era, popped_at[1], 0)).unwrap();
        assert_eq!(bodies(&client.call_ok(&pop(unordered, era, 3)).unwrap()), ["1"]);
    }
}

fn live_through(server: &Server, era: &str) {
    let (mut client, [reset, split, ordered, unordered]) = (server.connect(), &groups(era));
    let attributes = "+message.type=FIFO,+dedup.window=3600s";
    client.call_ok(&Request::create_topic(era, 1).field("attributes", attributes)).unwrap();
    let sent = ["0", "1", "2"]
        .map(|body| client.send(era, 0, &keyed(body).property(SHARDING_KEY, "order-7")).unwrap());

    client.call_ok(&Request::commit_offset(reset, era, 0, 3)).unwrap();
    let to_second = Request::new(request::RESET_OFFSET).field("queueId", 0).field("offset", 1);
    client.call_ok(&to_second.field("group", reset).field("topic", era)).unwrap();

    let (refund, retries) =
        (client.send("refunds", 0, &keyed("refund")).unwrap(), retry_topic(split));
    let [(mut reader, _), _other] = [era, "refunds"].map(|topic| join(server, split, topic));
    for failed in [&refund, &sent[0]] {
        let back = Request::new(request::SEND_BACK).field("group", split).field("delayLevel", 1);
        client.call_ok(&back.field("offset", position_of(&failed.offset_id))).unwrap();
    }
    wait_until("the retries are due", || client.max_offset(&retries, 0).unwrap() == 2);
    reader.pull(&Pull::new(split, &retries, 0, 0)).unwrap();
    reader.call_ok(&Request::commit_offset(split, &retries, 0, 2)).unwrap();

    let in_order = pop(ordered, era, 2).field("order", true).field("attemptId", "first");
    let popped_at = [in_order, pop(unordered, era, 3)]
        .map(|request| client.call_ok(&request).unwrap().parse::<i64>("popTime").unwrap());
    client.call_ok(&ack(ordered, era, popped_at[0], 1)).unwrap();
    let other_filter = pop(unordered, era, 1).field("expType", "TAG").field("exp", "other");
    server.connect().call(&other_filter).unwrap();
    println!("{era} was popped at {popped_at:?}");
}

#[test]
#[ignore = "shows how the store was made"]
fn write_the_store_with_resets_shared_retries_and_message_groups() {
    fs::create_dir(source().parent().unwrap()).expect("a store is written only once");
    let mut server = Server::start(&[]);
    live_through(&server, ERAS[0]);
    fill_until_segment(&mut server.connect(), 1);
    live_through(&server, ERAS[1]);
    keep_store(&mut server, &source());
}
