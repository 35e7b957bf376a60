use crate::run::{Target, column};
use ringmq::client::Request;
use ringmq::wire::codes::request;
use serde_json::{Value, json};
use support::{Server, position_of};

/// Sends a message that the group `billing` gives up on, and returns what `send` printed.
pub fn dead_letter(server: &Server, words: &str) -> Value {
    let sent = server.json(&format!("send orders {words}"));
    let dead_letter_receipt = Request::new(request::SEND_BACK)
        .field("group", "billing")
        .field("offset", position_of(sent["offset_id"].as_str().unwrap()))
        .field("delayLevel", -1);
    server.connect().call_ok(&dead_letter_receipt).unwrap();
    sent
}

fn with_push_consumer(flags: &[&str]) -> Server {
    let server = Server::start(flags);
    server.ok("topic create orders --attribute dedup.window=1h");
    server.ok("group create billing --retries 0");
    let topics = [("orders", "*"), ("%RETRY%billing", "*")];
    server.connect().heartbeat("host@1", "billing", &topics).unwrap();
    server
}

#[test]
fn each_dead_letter_is_replayed_once_and_to_its_group_alone() {
    let server = with_push_consumer(&["--auto-create=false"]);
    assert_eq!(server.ok("dlq replay billing"), "Replayed 0 dead letters of group billing\n");
    let first = dead_letter(&server, "-t paid -k order-1 one");
    assert!(server.ok("dlq list billing").ends_with("from=orders  tag=paid  keys=order-1  one\n"));

    assert_eq!(server.json("dlq replay billing")["replayed"], 1);
    dead_letter(&server, "two");
    let counts = &server.json("dlq list")[0];
    assert_eq!((&counts["dead_letters"], &counts["not_replayed"]), (&json!(2), &json!(1)));
    assert_eq!(column(&server.json_lines("dlq list billing"), "body"), json!(["two"]));
    assert_eq!(server.json("dlq replay billing")["replayed"], 1);
    assert_eq!(server.json("dlq replay billing")["replayed"], 0);

    let retries = server.json_lines("consume %RETRY%billing");
    assert_eq!(column(&retries, "body"), json!(["one", "two"]));
    assert_eq!((&retries[0]["id"], &retries[0]["retries"]), (&first["id"], &json!(0)));
    assert_eq!(retries[0]["properties"]["RETRY_TOPIC"], "orders");
    assert_eq!(server.ok("consume orders --raw"), "one\ntwo\n");
    assert_eq!(server.ok("dlq list billing --all").lines().count(), 2);
}

#[test]
fn one_dead_letter_is_replayed_by_its_id_even_to_a_topic_that_drops_doubles() {
    let server = with_push_consumer(&[]);
    dead_letter(&server, "one");
    let id = dead_letter(&server, "two")["id"].as_str().unwrap().to_owned();

    server.ok(&format!("dlq replay billing --id {id} --to-topic"));

    assert_eq!(server.ok("consume orders --raw"), "one\ntwo\ntwo\n");
    assert_eq!(server.json("dlq list")[0]["not_replayed"], 2);
    server.fails("dlq replay billing --id 00FF", 3, "00FF");
    server.fails("dlq list biling", 3, "does not exist");
}

#[test]
fn nothing_is_replayed_to_a_retry_topic_that_the_group_does_not_read() {
    let server = Server::start(&[]);
    dead_letter(&server, "one");
    server.fails("dlq replay billing", 1, "--to-topic");
    assert_eq!(server.json("dlq replay billing --to-topic")["replayed"], 1);
}
