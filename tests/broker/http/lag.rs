//! The console, the metrics and the commands give one figure for a group's lag.

use super::metrics::Scrape;
use super::{column, json};
use ringmq::client::{Connection, Message, Pull, Request};
use ringmq::wire::codes::request;
use ringmq::wire::properties::UNIQUE_KEY;
use serde_json::{Value, json};
use std::process::Command;
use support::guarded::{Guarded, rule};
use support::{Client, Server, wait_until};

fn command(server: &Server, words: &str) -> Value {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ringmq"));
    command.env_clear().env("RINGMQ_SERVER", server.namesrv.to_string());
    let output = command.args(words.split(' ')).args(["--json", "--timeout=30s"]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    serde_json::from_slice(&output.stdout).unwrap()
}

/// In the topic `orders`, which every place must agree on.
#[track_caller]
fn lag(server: &Server, group: &str) -> Option<u64> {
    let in_row = |rows: &Value| {
        let mut rows = rows.as_array().unwrap().iter();
        rows.find(|row| row["group"] == group && row["topic"] == "orders").unwrap()["lag"].as_u64()
    };
    let labels = format!(r#"consumer_group="{group}",topic="orders""#);
    let metric = Scrape::of(server).values("rocketmq_consumer_lag_messages", &labels);
    let queues = command(server, &format!("group lag {group} -t orders"));
    let all = [
        in_row(&json(server, &format!("/api/group?group={group}"))["topics"]),
        in_row(&json(server, "/api/topic?topic=orders")["groups"]),
        metric.first().map(|&lag| lag as u64),
        in_row(&command(server, "group lag")),
        in_row(&command(server, &format!("group describe {group}"))["topics"]),
        column(&queues, "lag").into_iter().map(Value::as_u64).sum(),
    ];
    assert_eq!(all, [all[0]; 6]);
    let listed = json(server, &format!("/api/groups?q={group}"));
    assert_eq!(listed["rows"][0]["lag"], all[0].unwrap_or(0));
    all[0]
}

fn send(client: &mut Connection, queue: u32, count: u32) {
    let message = |offset| Message::new("m").property(UNIQUE_KEY, format!("ID-{queue}-{offset}"));
    client.send_all("orders", queue, (0..count).map(message));
}

fn of_queue(code: i32) -> Request {
    let request = Request::new(code).field("consumerGroup", "billing");
    request.field("topic", "orders").field("queueId", 0)
}

/// Returns the time of the pop.
fn pop(client: &mut Connection, count: u32, invisible_millis: u32) -> i64 {
    let pop = of_queue(request::POP).field("maxMsgNums", count);
    client.number(&pop.field("invisibleTime", invisible_millis), "popTime")
}

fn head_of_queue_0(server: &Server) -> Value {
    json(server, "/api/group?group=billing")["queues"][0]["head"].take()
}

#[test]
fn a_member_that_never_reads_lags_and_its_group_counts_zero_members_when_it_goes() {
    let server = Server::start(&[]);
    let mut member = server.connect();
    send(&mut member, 0, 13);
    member.heartbeat("idle", "billing", &[("orders", "*")]).unwrap();

    assert_eq!(lag(&server, "billing"), Some(13));
    assert_eq!(head_of_queue_0(&server)["why"], "no member has asked for it");

    drop(member);
    let members = || Scrape::of(&server).values("rocketmq_consumer_connections", "billing");
    wait_until("the metric reads 0", || members() == [0.0]);
    assert_eq!(head_of_queue_0(&server)["why"], "the group has no members");
}

#[test]
fn a_broadcast_group_has_no_lag() {
    let server = Server::start(&[]);
    let mut member = server.connect();
    send(&mut member, 0, 13);
    let mut joining = Request::consumer_heartbeat("cache", "caches", &[("orders", "*")]);
    joining.body =
        String::from_utf8(joining.body).unwrap().replace("CLUSTERING", "BROADCASTING").into();
    member.call_ok(&joining).unwrap();
    member.pull(&Pull::new("caches", "orders", 0, 0)).unwrap();

    assert_eq!(lag(&server, "caches"), None);
    assert_eq!(command(&server, "group describe caches")["lagging_queues"], json!([]));
}

#[test]
fn a_message_that_is_acknowledged_out_of_order_is_no_lag() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    send(&mut client, 0, 5);
    let handle = format!("0 {} 600000 0 0 broker-a 0 1", pop(&mut client, 3, 600_000));
    client.call_ok(&of_queue(request::ACK).field("offset", 1).field("extraInfo", handle)).unwrap();

    assert_eq!(lag(&server, "billing"), Some(4));
    let head = head_of_queue_0(&server);
    assert!(head["why"].to_string().contains("popped and not acknowledged"), "{head}");
    let preview = |to| {
        let target = format!("group/reset?group=billing&topic=orders&preview=1&to={to}");
        super::actions::post(server.http, "", &target, "").1
    };
    assert!(preview("start").contains("gets 1 message again, and skips 0"), "{}", preview("start"));
    assert!(preview("end").contains("gets 0 messages again, and skips 4"), "{}", preview("end"));
    assert_eq!((&head["id"], &head["tries"]), (&json!("ID-0-0"), &json!(1)));
}

#[test]
fn what_a_dead_consumer_has_popped_is_not_in_flight_once_it_is_visible_again() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    // More than time out in one step.
    send(&mut client, 0, 1_120);
    (0..35).for_each(|_| _ = pop(&mut client, 32, 3_000));
    drop(client);

    let figure = |name: &str| Scrape::of(&server).sum(name, "billing");
    wait_until("none is in flight", || figure("rocketmq_consumer_inflight_messages") == 0.0);

    assert_eq!(figure("rocketmq_consumer_ready_messages"), 1_120.0);
    assert_eq!(json(&server, "/api/group?group=billing")["summary"]["in_flight"], 0);
    assert_eq!(lag(&server, "billing"), Some(1_120));
    assert!(head_of_queue_0(&server)["why"].to_string().contains("not acknowledged in time"));
}

#[test]
fn each_queue_that_lags_names_its_head_and_the_member_that_holds_it() {
    let server = Server::start(&[]);
    let [mut first, mut second] = [server.connect(), server.connect()];
    (0..4).for_each(|queue| send(&mut first, queue, 30));
    first.heartbeat("first", "billing", &[("orders", "*")]).unwrap();
    second.heartbeat("second", "billing", &[("orders", "*")]).unwrap();
    second.pull(&Pull::new("billing", "orders", 2, 2)).unwrap();
    for (queue, offset) in (0..).zip([30, 30, 2, 29]) {
        first.call_ok(&Request::commit_offset("billing", "orders", queue, offset)).unwrap();
    }

    let shown = json(&server, "/api/group?group=billing")["queues"].take();
    let told = command(&server, "group describe billing")["lagging_queues"].take();

    assert_eq!(column(&shown, "lag"), [0, 0, 28, 1]);
    assert_eq!(column(&shown, "member"), ["first", "first", "second", "first"]);
    assert_eq!(column(&told, "head"), ["ID-2-2", "ID-3-29"]);
    assert_eq!(column(&told, "member"), ["second", "first"]);
    assert_eq!(column(&told, "tries"), [1, 0]);
    let causes = ["it is pulled and not committed", "the queue's member has not pulled it"];
    assert_eq!(column(&told, "why"), causes);
    assert_eq!([&shown[2]["head"]["why"], &shown[3]["head"]["why"]], causes);
    let age =
        || command(&server, "group describe billing")["lagging_queues"][0]["age_millis"].as_u64();
    wait_until("the head has aged", || age() > told[0]["age_millis"].as_u64());
}

#[test]
fn a_head_is_told_only_to_a_user_who_may_read_its_topic() {
    let mut guarded = Guarded::start();
    send(&mut guarded.admin, 0, 1);
    guarded.admin.call_ok(&Request::commit_offset("billing", "orders", 0, 0)).unwrap();
    let mut owner = guarded.add_user("owner", &[rule("Group:billing", "Get", "Allow")]);
    let progress = Request::new(request::CONSUME_STATS).field("consumerGroup", "billing");
    let progress = progress.field("withHeads", true);

    let ids = [&mut guarded.admin, &mut owner].map(|client| {
        client.call_ok(&progress).unwrap().offset_table::<Value>().unwrap()[0].1["head"]["id"]
            .take()
    });

    assert_eq!(ids, [json!("ID-0-0"), Value::Null]);
}

#[test]
fn more_groups_than_one_turn_takes_are_all_counted() {
    let server = Server::start(&["--ack=written"]);
    let mut client = server.connect();
    client.create_topic("orders", 1_000).unwrap();
    send(&mut client, 999, 30);
    let commit = |group| Request::commit_offset(&format!("g{group:02}"), "orders", 999, group);
    client.call_each((0..30).map(commit), |response| response.success().map(drop)).unwrap();

    let scrape = Scrape::of(&server);

    let expected = Vec::from_iter((1..=30).rev().map(f64::from));
    assert_eq!(scrape.values("rocketmq_consumer_lag_messages", "orders"), expected);
    assert_eq!(scrape.values("rocketmq_consumer_lag_latency_milliseconds", "orders").len(), 30);
}

#[test]
fn the_groups_of_the_tools_are_not_listed_as_the_user_s() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    send(&mut client, 0, 2);
    for group in ["TOOLS_CONSUMER", "ringmq-dlq-replay", "billing"] {
        client.call_ok(&Request::commit_offset(group, "orders", 0, 1)).unwrap();
    }

    assert_eq!(column(&json(&server, "/api/groups")["rows"], "name"), ["billing"]);
    assert_eq!(column(&json(&server, "/api/topic?topic=orders")["groups"], "group"), ["billing"]);
    assert_eq!(json(&server, "/api/overview")["groups"], 1);
    assert_eq!(Scrape::of(&server).values("rocketmq_consumer_lag_messages", ""), [1.0]);
    for words in ["group list", "group lag"] {
        assert_eq!(column(&command(&server, words), "group"), ["billing"]);
    }
}
