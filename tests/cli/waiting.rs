//! Listing and settling timers and transactions.

use crate::run::{Run, Target, column};
use ringmq::client::{Message, Request};
use ringmq::wire::record::sys_flag;
use rustix::process::Signal;
use serde_json::json;
use support::{Client, Server, wait_until};

#[test]
fn timers_are_listed_by_due_time_and_cancelled_by_key_or_id() {
    let mut server = Server::start(&[]);
    let sent = ["3h -k c", "1h -k a", "2h -k b", "4h -k b", "5h -k kept"]
        .map(|words| server.json(&format!("send reminders tea --delay {words}")));
    server.ok("send reminders now -k b");
    server.ok("send others tea --delay 1h -k b");
    let keys =
        |server: &Server, words: &str| column(&server.json(&format!("timer list {words}")), "keys");
    assert_eq!(keys(&server, "reminders -n 3"), json!([["a"], ["b"], ["c"]]));
    assert_eq!(keys(&server, "--key b"), json!([["b"], ["b"], ["b"]]));
    assert_eq!(keys(&server, "--older-than 1h"), json!([]));

    server.fails("timer cancel reminders", 2, "--all");
    server.ok("timer cancel reminders --all --dry-run");
    assert_eq!(server.ok("timer cancel reminders -k b"), "Cancelled 2 timers of topic reminders\n");
    for id in [&sent[0]["id"], &sent[1]["offset_id"]] {
        let cancel = format!("timer cancel reminders --id {}", id.as_str().unwrap().to_lowercase());
        assert_eq!(server.json(&cancel)["settled"], 1);
        server.fails(&cancel, 3, "no such timer");
    }
    server.end(Signal::KILL);
    server.start_again(&[]);

    assert_eq!(keys(&server, ""), json!([["b"], ["kept"]]));
    assert_eq!(server.ok("consume reminders --raw"), "now\n");
}

pub fn half(topic: &str, key: &str) -> Request {
    let message = Message::new(key).property("KEYS", format!("{key} any"));
    let message = message.property("TRAN_MSG", true).property("PGROUP", "shop");
    Request::send(topic, 0, &message).field("a", "shop").field("f", sys_flag::PREPARED)
}

#[test]
fn lists_go_on_past_a_page() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    let timer = Message::new("tea").property("KEYS", "any").property("TIMER_DELAY_SEC", 3600);
    client.send_all("orders", 0, std::iter::repeat_n(timer, 300));
    let halves = (0..600).map(|at| half(["orders", "others"][at % 2], &at.to_string()));
    client.call_each(halves, |answer| answer.success().map(drop)).unwrap();

    for words in [
        "timer list orders",
        "timer list -k any",
        "transaction list orders",
        "transaction list others -k any",
    ] {
        assert_eq!(server.json(words).as_array().unwrap().len(), 300, "{words}");
    }
    assert_eq!(server.json("transaction rollback orders --all")["settled"], 300);
    server.command("transaction list -n 299").run().fails(0, "more than 299");
}

#[test]
fn transactions_are_committed_or_rolled_back_also_when_they_are_set_aside() {
    let server = Server::start(&[
        "--check-back-after=100ms",
        "--check-back-interval=100ms",
        "--max-check-backs=1",
    ]);
    let mut client = server.connect();
    client.call_ok(&Request::producer_heartbeat("silent", "shop")).unwrap();
    client.call_ok(&half("orders", "aside")).unwrap();
    wait_until("it is set aside", || server.json("transaction list")[0]["state"] == "set aside");
    client
        .call_ok(
            &Request::new(ringmq::wire::codes::request::UPDATE_BROKER_CONFIG)
                .body("check-back-after=1h"),
        )
        .unwrap();
    for key in ["paid", "unpaid"] {
        client.call_ok(&half("orders", key)).unwrap();
    }
    let states = column(&server.json("transaction list orders"), "state");
    assert_eq!(states, json!(["set aside", "open", "open"]));

    server.fails("timer cancel orders -k paid", 3, "no such timer");
    server.ok("transaction commit orders -k paid");
    server.ok("transaction rollback orders -k unpaid");
    server.fails("transaction commit orders -k unpaid", 3, "no such transaction");
    server.ok("transaction commit orders --older-than 50ms");

    assert_eq!(client.read_queue("orders", 0), ["paid", "aside"]);
    assert_eq!(server.json("transaction list"), json!([]));
    assert_eq!(server.json("audit --action transaction.commit").as_array().unwrap().len(), 2);
}
