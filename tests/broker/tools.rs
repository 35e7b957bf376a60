//! What the administration tools rely on, where the real ones cannot show it.

use crate::support::{Client, Server};
use ringmq::client::{Connection, Message, Pull, Request};
use ringmq::wire::codes::request::*;
use ringmq::wire::codes::response::*;
use rustix::process::Signal;
use serde_json::Value;
use std::time::Duration;

fn start_with_ten_messages() -> (Server, Connection) {
    let server = Server::start(&[]);
    let mut admin = server.connect();
    admin.create_topic("orders", 1).unwrap();
    admin.create_group("billing").unwrap();
    admin.send_all("orders", 0, (0..10).map(|number| Message::new(number.to_string())));
    (server, admin)
}

fn reset() -> Request {
    Request::new(RESET_OFFSET).field("topic", "orders").field("group", "billing")
}

fn committed(client: &mut Connection) -> i64 {
    client.number(&Request::read_offset("billing", "orders", 0), "offset")
}

fn commit(client: &mut Connection, offset: u64) {
    client.call_ok(&Request::commit_offset("billing", "orders", 0, offset)).unwrap();
}

#[test]
fn a_reset_wins_over_the_commits_of_a_running_consumer() {
    let (server, mut admin) = start_with_ten_messages();
    let mut consumer = server.connect();
    consumer.heartbeat("one", "billing", &[("orders", "*")]).unwrap();
    let pull = |offset| Pull::new("billing", "orders", 0, offset);

    admin.call_ok(&reset().field("queueId", 0).field("offset", 3)).unwrap();
    commit(&mut consumer, 10);
    let committing = Request::pull(&pull(10)).field("sysFlag", 5).field("commitOffset", 10);
    let moved = consumer.call(&committing).unwrap();

    assert_eq!((moved.code(), moved.field("nextBeginOffset")), (PULL_OFFSET_MOVED, Some("3")));
    assert_eq!(committed(&mut admin), 3);
    assert_eq!(consumer.pull(&pull(3)).unwrap().next_offset, 10);
    commit(&mut consumer, 10);
    assert_eq!(committed(&mut admin), 10);

    let held = Request::pull(&Pull { hold: Duration::from_secs(60), ..pull(10) });
    let held = consumer.start(&held).unwrap();
    committed(&mut consumer);
    admin.call_ok(&reset().field("timestamp", 0)).unwrap();
    assert_eq!(consumer.response_to(held).unwrap().field("nextBeginOffset"), Some("0"));
}

#[test]
fn a_reset_of_an_idle_group_is_an_ordinary_stored_offset() {
    let (mut server, mut admin) = start_with_ten_messages();
    admin.call_ok(&reset().field("timestamp", -1)).unwrap();
    assert_eq!(committed(&mut admin), 10);
    commit(&mut admin, 6);
    admin.call_ok(&reset().field("timestamp", -1).field("isForce", false)).unwrap();
    assert_eq!(committed(&mut admin), 6, "without force it only goes back");
    admin.assert_refused(&reset().field("offset", 11), INVALID_PARAMETER, "0 to 10");
    admin.assert_refused(&reset().field("group", "typo").field("offset", 1), NO_GROUP, "typo");

    admin.call_ok(&reset().field("offset", 4)).unwrap();
    server.end(Signal::KILL);
    server.start_again(&[]);
    assert_eq!(committed(&mut server.connect()), 4);
}

#[test]
fn a_question_goes_to_one_consumer_and_only_its_answer_comes_back() {
    let (server, mut admin) = start_with_ten_messages();
    let [mut consumer, mut other] = [server.connect(), server.connect()];
    consumer.heartbeat("one", "billing", &[]).unwrap();
    let ask =
        Request::new(CONSUMER_STATUS).field("consumerGroup", "billing").field("clientId", "one");
    let mut next_question = |consumer: &mut Connection| {
        let opaque = admin.start(&ask.clone().field("Signature", "private")).unwrap();
        let mut requests = std::iter::repeat_with(|| consumer.next_request().unwrap());
        (opaque, requests.find(|request| request.code() == CONSUMER_STATUS).unwrap())
    };
    let (answered, question) = next_question(&mut consumer);
    let (unanswered, _) = next_question(&mut consumer);

    assert_eq!((question.field("clientId"), question.field("Signature")), (Some("one"), None));
    other.respond(&question, &Request::new(SUCCESS).body("not asked")).unwrap();
    committed(&mut other);
    consumer.respond(&question, &Request::new(SUCCESS).body("running")).unwrap();
    assert_eq!(admin.response_to(answered).unwrap().body, b"running");
    drop(consumer);
    assert!(admin.response_to(unanswered).unwrap().remark().contains("has gone"));
    admin.assert_refused(&ask.field("clientId", "two"), ERROR, "not online");
}

#[test]
fn the_status_counts_what_has_passed_since_the_start() {
    let (mut server, mut admin) = start_with_ten_messages();
    let first = admin.pull(&Pull { max_messages: 4, ..Pull::new("billing", "orders", 0, 0) });
    let oldest = first.unwrap().response.records().unwrap()[0].stamp.store_time.to_string();
    admin.send("orders", 0, &Message::new("later").property("TIMER_DELAY_SEC", 3600)).unwrap();
    let status = |client: &mut Connection| {
        let body: Value = client.call_ok(&Request::new(BROKER_STATUS)).unwrap().json().unwrap();
        let keys =
            ["msgPutTotalTodayNow", "msgGetTotalTodayNow", "timerCongestNum", "timerReadBehind"];
        assert_eq!(body["table"]["earliestMessageTimeStamp"], *oldest);
        keys.map(|key| body["table"][key].as_str().unwrap().to_owned())
    };

    assert_eq!(status(&mut admin), ["10", "4", "1", "0"]);
    server.stop();
    server.start_again(&[]);
    assert_eq!(status(&mut server.connect()), ["0", "0", "1", "0"]);
}

#[test]
fn no_key_is_taken_that_would_not_be_kept() {
    let (_server, mut admin) = start_with_ten_messages();
    let key =
        |code| Request::new(code).field("namespace", "ORDER_TOPIC_CONFIG").field("key", "orders");
    admin.assert_refused(&key(GET_KEY), NOT_FOUND, "no such key");
    admin.call_ok(&Request::create_topic("orders", 2).field("order", true)).unwrap();
    assert_eq!(admin.call_ok(&key(GET_KEY)).unwrap().field("value"), Some("broker-a:2"));
    admin.assert_refused(&key(PUT_KEY).field("value", "broker-b:2"), NOT_SUPPORTED, "differs");
    admin.assert_refused(&key(DELETE_KEY), NOT_SUPPORTED, "differs");
}
