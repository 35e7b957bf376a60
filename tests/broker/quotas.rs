//! Quotas, and the limits that topics and users share.

use ringmq::client::{Connection, Incoming, Message, Pull, Request};
use ringmq::wire::codes::request::{
    DELETE_QUOTA, END_TRANSACTION, LIST_QUOTAS, POP, RECALL, SET_QUOTA, USAGE,
};
use ringmq::wire::codes::response::{BUSY, FLOW_CONTROL, INVALID_PARAMETER, SUCCESS};
use ringmq::wire::record::sys_flag;
use ringmq::wire::usage::{TenantUsage, UsageReport};
use serde_json::{Value, json};
use std::time::{Duration, Instant};
use support::guarded::{ADMIN, Guarded, rule};
use support::{Client, Server, Set, position_of, wait_until};

fn set(client: &mut Connection, subject: &str, limits: Value) {
    client.call_ok(&Request::new(SET_QUOTA).field("subject", subject).json(&limits)).unwrap();
}

fn usage(client: &mut Connection) -> UsageReport {
    client.call_ok(&Request::new(USAGE)).unwrap().json().unwrap()
}

fn named<'a>(all: &'a [TenantUsage], name: &str) -> &'a TenantUsage {
    all.iter().find(|it| it.name == name).unwrap()
}

/// The cause, topic, user and count of each.
fn refusals(client: &mut Connection) -> Value {
    let all = usage(client).refusals.into_iter();
    all.map(|it| json!([it.cause, it.topic, it.user, it.count])).collect()
}

fn plain(topic: &str) -> Request {
    Request::send(topic, 0, &Message::new("x"))
}

fn timed(topic: &str, seconds: u32) -> Request {
    Request::send(topic, 0, &Message::new("x").property("TIMER_DELAY_SEC", seconds))
}

fn half(topic: &str, group: &str) -> Request {
    let message = Message::new("x").property("TRAN_MSG", true).property("PGROUP", group);
    Request::send(topic, 0, &message).field("a", group).field("f", sys_flag::PREPARED)
}

/// Sends them all before it reads an answer. Returns how many were stored, and the last refusal.
fn flood(client: &mut Connection, request: &Request, count: usize) -> (usize, String) {
    (0..count).for_each(|_| assert!(client.start(request).is_ok()));
    let answers = (0..count).map(|_| client.next_response().unwrap());
    let (stored, refused): (Vec<Incoming>, _) = answers.partition(|it| it.code() == SUCCESS);
    assert!(refused.iter().all(|it| it.code() == BUSY));
    (stored.len(), refused.last().map_or("", Incoming::remark).into())
}

fn with_topics(flags: &[&str]) -> (Server, Connection) {
    let server = Server::start(flags);
    let mut client = server.connect();
    ["clicks", "orders"].into_iter().for_each(|topic| client.create_topic(topic, 1).unwrap());
    (server, client)
}

#[test]
fn a_sender_over_its_rate_is_slowed_and_one_that_runs_ahead_is_refused() {
    let (server, mut client) = with_topics(&[]);
    set(&mut client, "Topic:clicks", json!({ "send_rate": 50 }));

    let started = Instant::now();
    (0..76).for_each(|_| drop(client.call_ok(&plain("clicks")).unwrap()));
    assert!(started.elapsed() >= Duration::from_millis(450));
    let (stored, refusal) = flood(&mut client, &plain("clicks"), 1000);

    assert_eq!(refusal, "Topic:clicks is over its quota of 50 messages sent a second");
    assert!((76 + stored) as f64 <= 50.0 * (started.elapsed().as_secs_f64() + 2.1));
    assert_eq!(client.max_offset("clicks", 0).unwrap(), 76 + stored as u64);
    assert_eq!(flood(&mut client, &plain("orders"), 1000).0, 1000);
    assert_eq!(refusals(&mut client), json!([["send_rate", "clicks", "", 1000 - stored]]));
    wait_until("it is logged", || server.log().contains(&refusal));
    assert!(server.log().matches(&refusal).count() < 10);

    client.call_ok(&Request::new(DELETE_QUOTA).field("subject", "topic:clicks")).unwrap();
    assert_eq!(flood(&mut client, &plain("clicks"), 1000).0, 1000);
}

#[test]
fn a_batch_counts_as_its_messages_and_a_message_may_be_larger_than_a_seconds_bytes() {
    let (_server, mut client) = with_topics(&[]);
    set(&mut client, "Topic:clicks", json!({ "send_rate": 1 }));
    set(&mut client, "Topic:orders", json!({ "send_bytes": 100 }));

    client.call_ok(&Request::send_batch("clicks", 0, &vec![Message::new("x"); 500])).unwrap();
    client.send("orders", 0, &Message::new(vec![0; 50_000])).unwrap();

    client.assert_refused(&plain("clicks"), BUSY, "1 messages sent a second");
    client.assert_refused(&plain("orders"), BUSY, "100 bytes sent a second");
}

#[test]
fn one_way_sends_over_a_rate_wait_and_none_is_lost() {
    let (_server, mut client) = with_topics(&[]);
    set(&mut client, "Topic:clicks", json!({ "send_rate": 200 }));

    let started = Instant::now();
    (0..500).for_each(|_| client.one_way(&plain("clicks")).unwrap());

    wait_until("all are stored", || client.max_offset("clicks", 0).unwrap() == 500);
    assert!(started.elapsed() >= Duration::from_millis(1400));
}

#[test]
fn a_reader_over_its_rate_is_slowed_and_then_told_so() {
    let (_server, mut client) = with_topics(&[]);
    client.send_all("clicks", 0, (0..60).map(|_| Message::new("x")));
    client.send("orders", 0, &Message::new(vec![0; 50_000])).unwrap();
    set(&mut client, "Topic:clicks", json!({ "read_rate": 40 }));
    set(&mut client, "Topic:orders", json!({ "read_bytes": 100 }));

    let started = Instant::now();
    assert_eq!(client.read_queue("clicks", 0).len(), 60);
    assert!(started.elapsed() >= Duration::from_millis(400));

    let pull = Request::pull(&Pull::new("billing", "orders", 0, 0));
    client.call_ok(&pull).unwrap();
    client.assert_refused(&pull, FLOW_CONTROL, "Topic:orders is over its quota of 100 bytes read");
    let pop = Request { code: POP, ..pull }.field("invisibleTime", 1000);
    client.assert_refused(&pop, FLOW_CONTROL, "100 bytes read");
    assert_eq!(refusals(&mut client), json!([["read_rate", "orders", "", 2]]));
}

#[test]
fn a_topic_that_fills_the_timers_is_refused_alone_however_fast_it_sends() {
    let (server, mut client) = with_topics(&["--max-timers=1000"]);

    let (stored, refusal) = flood(&mut client, &timed("clicks", 3600), 4000);

    assert!((800..1000).contains(&stored), "{stored}");
    assert!(
        refusal.contains("in topic \"clicks\"") && refusal.contains("--max-timers"),
        "{refusal}"
    );
    assert_eq!(flood(&mut client, &timed("orders", 3600), 50).0, 50);
    let report = usage(&mut client);
    let clicks = named(&report.topics, "clicks");
    assert_eq!((clicks.timers, clicks.refused), (stored as u64, 4000 - stored as u64));
    assert_eq!((report.limits[0].used, report.limits[0].size), (stored as u64 + 50, 1000));
    wait_until("it is logged", || server.log().contains("cause=\"timers\" topic=\"clicks\""));
}

#[test]
fn a_users_timers_and_transactions_count_in_all_topics_and_after_a_restart() {
    let mut guarded = Guarded::start();
    let mut shop = guarded.add_user("shop", &[rule("*", "All", "Allow")]);
    set(&mut guarded.admin, "User:shop", json!({ "timers": 10, "transactions": 2 }));
    let timer = shop.call_ok(&timed("orders", 3600)).unwrap();
    let open = shop.call_ok(&half("orders", "checkout")).unwrap();
    shop.call_ok(&timed("soon", 1)).unwrap();
    wait_until("one is released", || shop.max_offset("soon", 0).unwrap() == 1);
    let released = shop.pull(&Pull::new("billing", "soon", 0, 0)).unwrap().response;
    assert!(!released.records().unwrap()[0].properties.contains("TIMER_USER"));

    assert_eq!(flood(&mut shop, &timed("clicks", 3600), 20).0, 9);
    assert_eq!(flood(&mut shop, &half("clicks", "other"), 20).0, 1);
    guarded.admin.call_ok(&timed("clicks", 3600)).unwrap();
    // These fill a segment, so that the counts come from a checkpoint.
    guarded.admin.send_all("bulk", 0, (0..12).map(|_| Message::new(vec![0; 100_000])));
    guarded.server.stop();
    guarded.server.start_again(&["--access-control", &guarded.secret_flag.clone()]);

    let (mut shop, mut admin) = (guarded.connect("shop"), guarded.connect(ADMIN));
    shop.assert_refused(
        &timed("orders", 1),
        BUSY,
        "User:shop is at its quota of 10 waiting timers",
    );
    shop.assert_refused(&half("orders", "checkout"), BUSY, "2 open transactions");
    let users = usage(&mut admin).users;
    let TenantUsage { timers, transactions, refused, connections, .. } = *named(&users, "shop");
    assert_eq!([timers, transactions, refused, connections], [10, 2, 2, 1]);

    let recall = Request::new(RECALL).field("recallHandle", timer.field("recallHandle").unwrap());
    shop.call_ok(&recall.field("topic", "orders")).unwrap();
    let rollback = Request::new(END_TRANSACTION)
        .field("commitOrRollback", sys_flag::ROLLBACK)
        .field("commitLogOffset", position_of(open.field("msgId").unwrap()))
        .field("producerGroup", "checkout")
        .field("msgId", open.field("transactionId").unwrap());
    shop.call_ok(&rollback).unwrap();
    assert_eq!(flood(&mut shop, &timed("clicks", 3600), 3).0, 1);
    assert_eq!(flood(&mut shop, &half("clicks", "other"), 3).0, 1);
}

#[test]
fn a_users_rate_covers_its_topics_together_and_no_other_user() {
    let mut guarded = Guarded::start();
    let mut shop = guarded.add_user("shop", &[rule("*", "All", "Allow")]);
    set(&mut guarded.admin, "User:shop", json!({ "send_bytes": 100 }));

    shop.send("clicks", 0, &Message::new(vec![0; 50_000])).unwrap();

    guarded.admin.call_ok(&plain("orders")).unwrap();
    shop.assert_refused(&plain("orders"), BUSY, "User:shop is over its quota");
    assert_eq!(refusals(&mut guarded.admin), json!([["send_rate", "orders", "shop", 1]]));
    assert_eq!(named(&usage(&mut guarded.admin).users, "shop").sent.messages, 1);
}

#[test]
fn a_connection_past_a_quota_is_refused_until_another_has_closed() {
    let mut guarded = Guarded::start();
    let mut first = guarded.add_user("shop", &[rule("*", "All", "Allow")]);
    set(&mut guarded.admin, "User:shop", json!({ "connections": 1 }));
    set(&mut guarded.admin, "Topic:clicks", json!({ "connections": 1 }));
    first.call_ok(&plain("clicks")).unwrap();

    let mut second = guarded.connect("shop");
    second.route("clicks").unwrap();
    second.assert_refused(&plain("orders"), BUSY, "User:shop is at its quota of 1 connections");
    wait_until("it is closed", || second.route("clicks").is_err());
    guarded.admin.assert_refused(&plain("clicks"), BUSY, "Topic:clicks is at its quota of 1");
    guarded.admin.call_ok(&plain("orders")).unwrap();

    drop(first);
    wait_until("there is room", || guarded.connect("shop").call_ok(&plain("clicks")).is_ok());
}

#[test]
fn a_quota_that_is_malformed_is_refused_whole() {
    let (_server, mut client) = with_topics(&[]);
    let cases = [
        ("Group:billing", json!({ "timers": 1 }), "write Topic:NAME or User:NAME"),
        ("Topic:a b", json!({ "timers": 1 }), "topic"),
        ("Topic:clicks", json!({ "timers": 1, "send_rat": 1 }), "no limit \"send_rat\""),
        ("Topic:clicks", json!({ "send_rate": 0 }), "nonzero"),
        ("Topic:clicks", json!({ "timers": -1 }), "-1"),
    ];
    for (subject, limits, cause) in cases {
        let request = Request::new(SET_QUOTA).field("subject", subject).json(&limits);
        client.assert_refused(&request, INVALID_PARAMETER, cause);
    }
    let listed = client.call_ok(&Request::new(LIST_QUOTAS)).unwrap();
    assert_eq!(listed.json::<Value>().unwrap(), json!([]));
}

#[test]
fn a_new_leader_holds_clients_to_the_quota_and_counts_what_they_have() {
    let mut members = Set::start(3, &[]);
    let mut client = members[members.leader()].connect();
    set(&mut client, "Topic:clicks", json!({ "timers": 3 }));
    (0..2).for_each(|_| drop(client.call_ok(&timed("clicks", 3600)).unwrap()));

    members.kill_leader();
    members.wait_until_ready();

    let mut client = members[members.leader()].connect();
    client.call_ok(&timed("clicks", 3600)).unwrap();
    client.assert_refused(&timed("clicks", 3600), BUSY, "quota of 3 waiting timers");
}
