use crate::holds::overdue;
use crate::run::{Run, Target, column};
use ringmq::client::{Incoming, Message, Request};
use ringmq::wire::codes::request;
use rustix::process::Signal;
use serde_json::{Value, json};
use support::{Client, Server, position_of, wait_until};

/// Sends a message that the group `billing` gives up on, and returns what `send` printed.
pub fn dead_letter(server: &Server, words: &str) -> Value {
    let sent = server.json(&format!("send orders {words}"));
    fail(server, &sent);
    sent
}

fn fail(server: &Server, sent: &Value) {
    let dead_letter_receipt = Request::new(request::SEND_BACK)
        .field("group", "billing")
        .field("offset", position_of(sent["offset_id"].as_str().unwrap()))
        .field("delayLevel", -1);
    server.connect().call_ok(&dead_letter_receipt).unwrap();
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
    assert_eq!(server.json("dlq list")[0]["not_replayed"], 1);
    assert_eq!(column(&server.json_lines("dlq list billing"), "body"), json!(["one"]));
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

fn id_of(sent: &Value) -> &str {
    sent["id"].as_str().unwrap()
}

#[test]
fn marked_dead_letters_stay_out_of_lists_counts_and_replays_after_a_crash() {
    let mut server = with_push_consumer(&[]);
    let sent = ["one", "two", "three", "four"].map(|body| dead_letter(&server, body));
    server.ok(&format!("dlq replay billing --id {}", id_of(&sent[1])));
    let discard = format!("dlq discard billing --id {}", id_of(&sent[2]));
    server.fails(&format!("{discard} --id 00FF"), 3, "00FF");
    assert_eq!(server.ok(&discard), "Discarded 1 dead letter of group billing\n");
    assert_eq!(server.json(&discard)["discarded"], 0);

    server.end(Signal::KILL);
    server.start_again(&[]);

    assert_eq!(column(&server.json_lines("dlq list billing"), "body"), json!(["one", "four"]));
    assert_eq!(server.json("dlq list")[0]["not_replayed"], 2);
    let drain = server.command("cluster drain broker-a --dry-run --json").run();
    assert_eq!(serde_json::from_slice::<Value>(&drain.stdout).unwrap()["dead_letters"], 2);
    assert_eq!(server.json("dlq replay billing")["replayed"], 2);
    assert_eq!(server.ok("consume %RETRY%billing --raw"), "two\none\nfour\n");
    assert_eq!(server.json("dlq list")[0]["not_replayed"], 0);
    let again = format!("dlq replay billing --id {}", id_of(&sent[2]));
    assert_eq!(server.json(&again)["replayed"], 1);
    assert_eq!(server.json("dlq replay billing --all")["replayed"], 4);
}

#[test]
fn an_id_names_the_newest_failure_of_a_message_that_failed_again() {
    let server = with_push_consumer(&[]);
    let replay = format!("dlq replay billing --id {}", id_of(&dead_letter(&server, "one")));
    server.ok(&replay);
    fail(&server, &server.json_lines("consume %RETRY%billing")[0]);
    assert_eq!(server.json("dlq list")[0]["not_replayed"], 1);

    assert_eq!(server.json(&replay)["replayed"], 1);

    assert_eq!(server.json("dlq list")[0]["not_replayed"], 0);
    assert_eq!(server.json(&replay)["replayed"], 1);
}

#[test]
fn replays_that_run_side_by_side_give_each_dead_letter_once() {
    let server = with_push_consumer(&[]);
    let letters = (0..100).map(|at| Message::new(at.to_string()).property("RETRY_TOPIC", "orders"));
    server.ok("topic create %DLQ%billing --queues 1");
    server.connect().send_all("%DLQ%billing", 0, letters);

    let mut runs = [(); 3].map(|()| server.command("dlq replay billing").start());
    runs.iter_mut().for_each(|run| drop(run.child.wait()));
    server.ok("dlq replay billing");

    let expected = Vec::from_iter((0..100).map(|at| at.to_string()));
    assert_eq!(server.connect().read_queue("%RETRY%billing", 0), expected);
    let late = Request::new(request::REPLAY_DEAD_LETTERS).field("consumerGroup", "billing");
    let late = late.field("marksEarlier", true).json(&json!({ "letters": [[0, 99]] }));
    let refusal = server.connect().call_ok(&late).err().unwrap().to_string();
    assert!(refusal.contains("another replay or a discard"), "{refusal}");
}

#[test]
fn a_replay_of_all_keeps_the_order_of_marked_and_waiting_dead_letters() {
    let server = with_push_consumer(&[]);
    let sent = ["one", "two", "three"].map(|body| dead_letter(&server, body));
    server.ok(&format!("dlq discard billing --id {}", id_of(&sent[1]).to_lowercase()));

    assert_eq!(server.json("dlq replay billing --all")["replayed"], 3);

    assert_eq!(server.ok("consume %RETRY%billing --raw"), "one\ntwo\nthree\n");
    assert_eq!(server.json("dlq list")[0]["not_replayed"], 0);
}

#[test]
fn dead_letters_outlive_retention_until_they_are_discarded() {
    let server = with_push_consumer(&["--retention=1s"]);
    assert_eq!(server.json("dlq discard billing")["discarded"], 0);
    let sent = ["one", "two", "three"].map(|body| dead_letter(&server, body));
    let is_overdue = || overdue(&server, "billing", "%DLQ%billing") > 0;
    let first = || server.connect().min_offset("%DLQ%billing", 0).unwrap();
    wait_until("the hold shows", is_overdue);
    assert_eq!(server.ok("dlq list billing").lines().count(), 3);
    server.fails("group release billing --topic %DLQ%billing", 3, "ringmq dlq discard");

    server.ok(&format!("dlq discard billing --id {}", id_of(&sent[0])));
    wait_until("the first is deleted", || first() == 1);
    assert_eq!(server.ok("dlq discard billing"), "Discarded 2 dead letters of group billing\n");

    wait_until("all are deleted", || first() == 3 && !is_overdue());
    server.fails("dlq discard biling", 3, "does not exist");
}

pub fn pop(group: &str) -> Request {
    let request = Request::new(request::POP).field("consumerGroup", group).field("topic", "orders");
    request.field("queueId", -1).field("maxMsgNums", 32).field("invisibleTime", 600_000)
}

/// For the message at the start of queue 0.
pub fn ack_of_first(group: &str, popped: &Incoming) -> Request {
    let [time, revive]: [i64; 2] = ["popTime", "reviveQid"].map(|it| popped.parse(it).unwrap());
    let ack = Request { code: request::ACK, ..pop(group) }.field("queueId", 0).field("offset", 0);
    ack.field("extraInfo", format!("0 {time} 600000 {revive}"))
}

#[test]
fn a_group_that_pops_gets_its_dead_letters_under_their_own_topic() {
    let mut server = Server::start(&[]);
    server.ok("topic create orders --queues 1");
    let sent = server.json("send orders one");
    for group in ["billing", "shipping"] {
        server.connect().call_ok(&pop(group)).unwrap();
    }
    fail(&server, &sent);
    server.ok("group reset billing --topic orders --to end");
    server.connect().call(&pop("billing")).unwrap();

    assert_eq!(server.json("dlq replay billing")["replayed"], 1);
    server.stop();
    server.start_again(&[]);

    let mut client = server.connect();
    assert_eq!(client.call(&pop("shipping")).unwrap().records().unwrap().len(), 0);
    let popped = client.call_ok(&pop("billing")).unwrap();
    let record = popped.records().unwrap()[0];
    assert_eq!((record.topic, record.body, record.reconsume_count), ("orders", &b"one"[..], 0));
    client.call_ok(&ack_of_first("billing", &popped)).unwrap();
    let replays = "%RETRY%billing%REPLAY%orders";
    let offset = client.call_ok(&Request::read_offset("billing", replays, 0)).unwrap();
    assert_eq!(offset.parse::<u64>("offset").unwrap(), 1);
    assert_eq!(server.ok("consume orders --raw"), "one\n");
    assert_eq!(server.json("audit --action dlq")[0]["detail"], sent["id"]);

    server.ok("group delete billing");
    assert!(client.route(replays).is_err());
}
