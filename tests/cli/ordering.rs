//! The commands keep a message in the queue that its producers use.

use crate::dead_letters::dead_letter;
use crate::run::{Run, Target, column};
use ringmq::client::{Message, Request};
use ringmq::wire::properties::{ORIGIN_MESSAGE_ID, RETRY_TOPIC, SHARDING_KEY, UNIQUE_KEY};
use serde_json::json;
use support::{NameServer, Server};

/// Where the order keys `p1` to `p8` go.
fn places(target: &impl Target, topic: &str) -> String {
    let place = |number| {
        let sent = target.json(&format!("send {topic} --order-key p{number} x"));
        format!("{}:{}", sent["broker"].as_str().unwrap(), sent["queue"])
    };
    (1..=8).map(place).collect::<Vec<_>>().join(" ")
}

/// The expected places were computed in Java, with Guava's `sipHash24` and `consistentHash`.
#[test]
fn an_order_key_follows_grpc_producers_on_a_fifo_topic_and_remoting_producers_elsewhere() {
    let names = NameServer::start();
    let _brokers = ["a", "b"].map(|name| names.join(name, &[]));
    let fifo = "--attribute message.type=FIFO";
    names.ok("topic create plain -q 8 --broker a");
    names.ok(&format!("topic create alone -q 8 --broker a {fifo}"));
    names.ok(&format!("topic create spread -q 4 {fifo}"));
    names.ok("topic update spread --write-queues 3 --broker b");

    assert_eq!(places(&names, "plain"), "a:1 a:2 a:3 a:4 a:5 a:6 a:7 a:0");
    assert_eq!(places(&names, "alone"), "a:2 a:4 a:3 a:7 a:0 a:4 a:4 a:7");
    assert_eq!(places(&names, "spread"), "b:2 a:1 a:3 b:2 b:0 a:0 b:2 a:2");
}

#[test]
fn a_replay_goes_to_the_broker_and_queue_that_the_message_first_lay_in() {
    let names = NameServer::start();
    let [a, b] = ["a", "b"].map(|name| names.join(name, &[]));
    names.ok("topic create orders -q 8");
    for (server, place) in [(&a, "a -q 6"), (&b, "b -q 2"), (&b, "b -q 5")] {
        dead_letter(server, &format!("--broker {place} --order-key p1 x"));
    }

    assert_eq!(names.json("dlq replay billing --to-topic")["replayed"], 3);

    for place in ["a -q 6", "b -q 2", "b -q 5"] {
        assert_eq!(names.ok(&format!("consume orders --raw --broker {place}")), "x\nx\n");
    }
}

#[test]
fn a_replay_to_a_static_topic_goes_to_the_logic_queue_although_that_has_moved() {
    let names = NameServer::start();
    let [a, _b] = ["a", "b"].map(|name| names.join(name, &[]));
    names.ok("topic create orders --static --queues 4");
    dead_letter(&a, "-q 2 x");
    names.ok("topic move orders --queue 2 --to b");

    names.ok("dlq replay billing --to-topic");

    assert_eq!(column(&names.json_lines("consume orders"), "queue"), json!([2, 2]));
}

/// As an orderly Java consumer gives up on a message: it sends a copy, which names no queue.
fn dead_letter_receipt(server: &Server, id: &str, body: &str) {
    let copy = Message::new(body).property(UNIQUE_KEY, id).property(ORIGIN_MESSAGE_ID, id);
    let copy = copy.property(RETRY_TOPIC, "orders").property(SHARDING_KEY, "p1");
    let request = Request::send("%RETRY%billing", 0, &copy).field("j", 2).field("l", 1);
    server.connect().call_ok(&request).unwrap();
}

#[test]
fn a_dead_letter_that_names_no_queue_follows_its_original_or_else_its_order_key() {
    let server = Server::start(&[]);
    server.ok("topic create orders -q 8 --attribute message.type=FIFO");
    server.ok("group create billing");
    let sent = server.json("send orders -q 6 kept");
    dead_letter_receipt(&server, sent["id"].as_str().unwrap(), "kept");
    dead_letter_receipt(&server, "00FF", "gone");

    let ran = server.command("dlq replay billing --to-topic").run();

    ran.fails(0, "for 1 of the messages the first queue is unknown");
    assert_eq!(server.ok("consume orders --raw -q 6"), "kept\nkept\n");
    assert_eq!(server.ok("consume orders --raw -q 2"), "gone\n");
}
