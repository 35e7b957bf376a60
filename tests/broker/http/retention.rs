//! Holds, losses and marked dead letters, in the console's figures and in the metrics.

use super::metrics::Scrape;
use super::{column, json};
use ringmq::client::{Connection, Message, Request};
use ringmq::wire::codes::{request, response};
use serde_json::{Value, json};
use support::guarded::{Guarded, rule};
use support::{Client, Server, wait_until};

const DEAD: &str = "%DLQ%billing";

fn set(client: &mut Connection, topic: &str, attribute: &str) {
    client.call_ok(&Request::create_topic(topic, 1).field("attributes", attribute)).unwrap();
}

fn mark(topic: &str, letters: Value) -> Request {
    Request::new(request::MARK_DEAD_LETTERS)
        .field("topic", topic)
        .json(&json!({ "letters": letters }))
}

#[test]
fn a_subscription_and_dead_letters_show_as_overdue() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    client.heartbeat("member", "billing", &[("orders", "*")]).unwrap();
    for topic in ["orders", DEAD] {
        set(&mut client, topic, "+retention.time=1s");
        client.send(topic, 0, &Message::new([0; 1000])).unwrap();
    }
    let held = || Scrape::of(&server).values("ringmq_overdue_bytes", r#"consumer_group="billing""#);
    wait_until("both holds show", || held().len() == 2);

    let scrape = Scrape::of(&server);
    let bytes = scrape.sum("ringmq_overdue_bytes", r#"topic="orders""#) as u64;
    assert!((1000..2000).contains(&bytes), "{bytes}");
    assert_eq!(scrape.values("ringmq_topic_refused", r#"topic="orders""#), [0.0]);
    let topic = json(&server, "/api/topic?topic=orders");
    assert_eq!(
        (&topic["summary"]["overdue"], &topic["summary"]["is_refused"]),
        (&json!(bytes), &json!(false))
    );
    assert_eq!(column(&topic["groups"], "overdue"), [bytes]);
    let group = json(&server, "/api/group?group=billing");
    assert_eq!(group["summary"]["overdue"], held().iter().sum::<f64>() as u64);
    assert_eq!(column(&group["topics"], "topic"), ["orders", DEAD]);
    assert_eq!(json(&server, "/api/groups?sort=overdue")["rows"][0]["name"], "billing");

    client.call_ok(&Request::commit_offset("billing", "orders", 0, 1)).unwrap();
    client.call_ok(&mark(DEAD, json!([[0, 0]]))).unwrap();
    wait_until("the series are gone", || held().is_empty());
}

#[test]
fn losses_are_counted_by_topic_and_group() {
    let server = Server::start(&["--retention-unconsumed=1s"]);
    let mut client = server.connect();
    client.create_topic("orders", 1).unwrap();
    client.send_all("orders", 0, (0..5).map(|_| Message::new("m")));
    client.call_ok(&Request::commit_offset("audit", "orders", 0, 0)).unwrap();
    client.call_ok(&Request::commit_offset("billing", "orders", 0, 2)).unwrap();

    set(&mut client, "orders", "+retention.time=1s");
    wait_until("all is deleted", || client.min_offset("orders", 0).unwrap() == 5);

    let scrape = Scrape::of(&server);
    for (group, lost) in [("audit", 5.0), ("billing", 3.0)] {
        let labels = format!(r#"consumer_group="{group}",topic="orders""#);
        assert_eq!(scrape.values("ringmq_retention_lost_messages_total", &labels), [lost]);
    }
}

#[test]
fn a_marked_dead_letter_is_not_counted_and_a_wrong_mark_is_refused() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    client.create_group("billing").unwrap();
    client.create_topic("orders", 1).unwrap();
    client.create_topic(DEAD, 1).unwrap();
    client.send_all(DEAD, 0, (0..5).map(|_| Message::new("m")));

    client.call_ok(&mark(DEAD, json!([[0, 0], [0, 3]]))).unwrap();
    client.call_ok(&Request::commit_offset("ringmq-dlq-replay", DEAD, 0, 2)).unwrap();
    for letters in [json!([[0, 5]]), json!([[u32::MAX, u64::MAX]])] {
        client.assert_refused(&mark(DEAD, letters), response::NOT_FOUND, "no dead letter");
    }
    client.assert_refused(&mark(DEAD, json!([[-1]])), response::INVALID_PARAMETER, "malformed");
    client.assert_refused(
        &mark("orders", json!([])),
        response::INVALID_PARAMETER,
        "no dead-letter",
    );

    assert_eq!(json(&server, "/api/group?group=billing")["summary"]["dead_letters"], 2);
}

#[test]
fn a_user_is_told_only_the_holds_of_groups_that_it_may_read() {
    let mut guarded = Guarded::start();
    let mut owner = guarded.add_user("owner", &[rule("Group:billing", "Get", "Allow")]);
    let admin = &mut guarded.admin;
    set(admin, "orders", "+retention.time=1s");
    for group in ["billing", "payroll"] {
        admin.call_ok(&Request::commit_offset(group, "orders", 0, 0)).unwrap();
    }
    admin.send("orders", 0, &Message::new("m")).unwrap();
    let holds = |client: &mut Connection| -> Value {
        client.call_ok(&Request::new(request::OVERDUE_HOLDS)).unwrap().json().unwrap()
    };
    wait_until("both holds show", || column(&holds(admin), "group").len() == 2);
    // Each core hears of the holds by itself.
    wait_until("the owner's core has heard", || holds(&mut owner) != json!([]));

    assert_eq!(column(&holds(&mut owner), "group"), ["billing"]);
}
