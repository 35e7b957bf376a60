//! `ringmq cluster drain`, on broker a of two.

use crate::cluster::list_broker;
use crate::dead_letters::dead_letter;
use crate::run::{Run, Target, column};
use ringmq::client::{Inbox, Message, Pull, Request};
use ringmq::wire::bodies::{PERM_READ, PERM_WRITE};
use ringmq::wire::codes::{request, response};
use ringmq::wire::frame::{FrameWriter, Head};
use ringmq::wire::header::Header;
use rustix::process::Signal;
use serde_json::{Value, json};
use std::io::Write;
use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use support::{Client, NameServer, Server, position_of, wait_until};

const FAR_AHEAD: &str = "2099-01-31T09:30:00.000Z";

fn start() -> (NameServer, Server, Server) {
    let names = NameServer::start();
    let (a, b) = (names.join("a", &["--max-delay=99years"]), names.join("b", &[]));
    names.ok("topic create orders -q 1");
    (names, a, b)
}

/// The last report, which agrees with the exit code.
#[track_caller]
fn drain(names: &NameServer, flags: &str) -> Value {
    let ran = names.command(&format!("cluster drain a --json {flags}")).run();
    let last = str::from_utf8(&ran.stdout).unwrap().lines().last();
    let report: Value = serde_json::from_str(last.expect(&ran.stderr)).unwrap();
    assert_eq!(ran.code, Some(i32::from(report["safe"] != true)), "{report}: {}", ran.stderr);
    report
}

/// The counts that are not zero, or "safe".
#[track_caller]
fn left(names: &NameServer, flags: &str) -> Value {
    let mut report = drain(names, &format!("--no-wait {flags}"));
    if report["safe"] == true {
        return "safe".into();
    }
    report.as_object_mut().unwrap().retain(|_, count| count.as_u64().is_some_and(|n| n > 0));
    report
}

fn wait_for_perm(names: &NameServer, topic: &str, perm: u32) {
    wait_until("the route has changed", || {
        let queues = names.route(topic).unwrap_or_default().queue_datas;
        queues.iter().any(|it| it.broker_name == "a" && it.perm & (PERM_READ | PERM_WRITE) == perm)
    });
}

fn half() -> Message {
    let message = Message::new("paid").property("UNIQ_KEY", "K");
    message.property("TRAN_MSG", true).property("PGROUP", "shop")
}

fn of_queue(code: i32) -> Request {
    let request = Request::new(code).field("consumerGroup", "billing");
    request.field("topic", "orders").field("queueId", 0)
}

#[test]
fn writes_stop_for_every_kind_of_send_and_across_restarts_until_that_is_undone() {
    let (names, mut a, _b) = start();
    names.ok("topic create payments -q 1 --attribute dedup.window=1h");
    assert_eq!(names.ok("cluster drain a").lines().last(), Some("a is safe to switch off"));

    let plain = Message::new("x").property("UNIQ_KEY", "K");
    let sends = [
        Request::send("orders", 0, &plain),
        Request::send("payments", 0, &plain),
        Request::send("brand-new", 0, &plain),
        Request::send("%RETRY%billing", 0, &plain),
        Request::send("%RETRY%billing", 0, &plain).field("j", 99),
        Request::send("%DLQ%billing", 0, &plain),
        Request::send("orders", 0, &plain.clone().property("DELAY", 3)),
        Request::send("orders", 0, &half()),
        Request::send_batch("orders", 0, &[Message::new("x")]),
    ];
    let flags = names.flags("a");
    // First from the log, then from a checkpoint, since groups fill segments too.
    for groups in [0, 400, 0] {
        let mut client = a.connect();
        for send in &sends {
            client.assert_refused(send, response::NO_PERMISSION, "being drained");
        }
        let body = |n| json!({ "groupName": "filler", "groupRetryPolicy": { "text": format!("{n:1900}") } });
        // Few at a time, or a slow machine would refuse those that wait for room.
        for first in (0..groups).step_by(50) {
            let change = |n| Request::new(request::UPDATE_GROUP).json(&body(n));
            let changes = (first..first + 50).map(change);
            client.call_each(changes, |answer| answer.success().map(drop)).unwrap();
        }
        let is_checkpoint = |path: &PathBuf| {
            let says = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).contains("draining");
            path.to_string_lossy().contains("checkpoint-") && std::fs::read(path).is_ok_and(says)
        };
        wait_until("there is a checkpoint", || groups == 0 || a.paths().iter().any(is_checkpoint));
        a.end(Signal::KILL);
        a.start_again(&[&flags[0], &flags[1]]);
        wait_until("a is back", || names.brokers().get("a") == Some(&a.broker.to_string()));
        wait_for_perm(&names, "orders", PERM_READ);
        wait_for_perm(&names, "TBW102", PERM_READ);
    }
    assert!(names.route("brand-new").is_none());
    assert_eq!(column(&names.json_lines("send orders 1 2 3"), "broker"), json!(["b", "b", "b"]));
    assert_eq!(column(&names.json("cluster status"), "state"), json!(["draining", "serving"]));

    assert_eq!(names.ok("cluster drain a --undo"), "a takes messages again\n");
    wait_for_perm(&names, "orders", PERM_READ | PERM_WRITE);
    sends.iter().for_each(|send| drop(a.connect().call_ok(send).unwrap()));
}

#[test]
fn a_message_is_waited_for_as_a_transaction_a_backlog_a_retry_and_a_dead_letter() {
    let (names, a, _b) = start();
    let mut client = a.connect();
    client.heartbeat("host@1", "billing", &[("orders", "*"), ("%RETRY%billing", "*")]).unwrap();
    let position = position_of(&client.send("orders", 0, &half()).unwrap().offset_id);
    assert_eq!(left(&names, ""), json!({ "transactions": 1 }));

    let commit = Request::new(request::END_TRANSACTION).field("producerGroup", "shop");
    let commit = commit.field("commitLogOffset", position).field("msgId", "K");
    client.call_ok(&commit.field("commitOrRollback", 8)).unwrap();
    assert_eq!(left(&names, ""), json!({ "backlog": 1 }));

    let mut fail = |topic, level: i32| {
        let pulled = client.pull(&Pull::new("billing", topic, 0, 0)).unwrap().response;
        let position = pulled.records().unwrap()[0].stamp.position;
        let pulling = left(&names, "--abandon offline-groups");
        let failed = Request::new(request::SEND_BACK).field("group", "billing");
        client.call_ok(&failed.field("offset", position).field("delayLevel", level)).unwrap();
        client.call_ok(&Request::commit_offset("billing", topic, 0, 1)).unwrap();
        pulling
    };
    assert_eq!(fail("orders", 1), json!({ "backlog": 1, "in_flight": 1 }));
    wait_until("the retry is due", || a.connect().max_offset("%RETRY%billing", 0).unwrap() == 1);
    assert_eq!(fail("%RETRY%billing", -1), json!({ "retries": 1 }));
    assert_eq!(left(&names, ""), json!({ "dead_letters": 1 }));
    assert_eq!(left(&names, "--abandon dead-letters"), "safe");

    names.ok("dlq replay billing --to-topic");
    assert_eq!(left(&names, ""), "safe");
    assert_eq!(names.ok("consume orders --broker b --raw"), "paid\n");
}

#[test]
fn timers_and_waiting_retries_are_counted_apart_with_the_last_due_time() {
    let (names, a, _b) = start();
    names.ok("send orders --broker a --delay 1h tea");
    names.ok(&format!("send orders --broker a --at {FAR_AHEAD} cake"));
    let id = a.connect().send("orders", 0, &Message::new("x")).unwrap().offset_id;
    let failed = Request::new(request::SEND_BACK).field("group", "billing").field("delayLevel", 18);
    a.connect().call_ok(&failed.field("offset", position_of(&id))).unwrap();
    names.ok("consume orders --group billing");

    assert_eq!(left(&names, ""), json!({ "timers": 2, "retries": 1 }));
    assert_eq!(drain(&names, "--wait 1ms")["last_timer_due_at"], FAR_AHEAD);
}

#[test]
fn a_running_drain_ends_when_a_popped_message_is_acknowledged() {
    let (names, a, _b) = start();
    names.ok("send orders --broker a one");
    let pop = of_queue(request::POP).field("maxMsgNums", 1).field("invisibleTime", 600_000);
    let popped_at = a.connect().number(&pop, "popTime");
    let mut running = names.command("cluster drain a").start();
    assert!(running.next_line().starts_with("a: backlog 1, in flight 1, timers 0"));

    let handle = format!("0 {popped_at} 600000 0 0 a 0 0");
    let ack = of_queue(request::ACK).field("offset", 0).field("extraInfo", handle);
    a.connect().call_ok(&ack).unwrap();

    assert!(running.next_line().starts_with("a: backlog 0, in flight 0"));
    assert_eq!(running.next_line(), "a is safe to switch off");
    assert!(running.child.wait().unwrap().success());
}

#[test]
fn messages_that_nobody_is_reading_are_lost_only_when_the_user_says_so() {
    let (names, _a, _b) = start();
    names.ok("send orders --broker a one two");
    names.ok("send orders --broker b three");
    assert_eq!(left(&names, "--abandon offline-groups"), json!({ "unread": 2 }));
    names.fails("cluster drain a --no-wait", 1, "no group reads orders");
    assert_eq!(left(&names, "--abandon unread"), "safe");

    // This group has never been to a.
    names.ok("consume orders --group billing --broker b");
    assert_eq!(left(&names, "--abandon unread"), json!({ "backlog": 2 }));
    names.fails(
        "cluster drain a --no-wait",
        1,
        "group billing is behind on orders and has no member",
    );
    assert!(names.ok("cluster drain a --abandon offline-groups").ends_with("is lost with it\n"));

    names.ok("consume orders --group billing");
    assert_eq!(left(&names, ""), "safe");
}

#[test]
fn a_broadcast_group_is_done_with_what_it_has_pulled() {
    let (names, a, _b) = start();
    let (mut client, mut joining) =
        (a.connect(), Request::consumer_heartbeat("host@1", "caches", &[("orders", "*")]));
    joining.body =
        String::from_utf8(joining.body).unwrap().replace("CLUSTERING", "BROADCASTING").into();
    client.call_ok(&joining).unwrap();
    names.ok("send orders --broker a one");
    assert_eq!(left(&names, ""), json!({ "backlog": 1 }));
    client.pull(&Pull::new("caches", "orders", 0, 0)).unwrap();
    assert_eq!(left(&names, ""), "safe");
}

#[test]
fn writes_do_not_stop_while_producers_would_have_nowhere_to_go() {
    let (names, a, _b) = start();
    names.ok("topic create audit --broker a");
    names.ok("topic update orders --broker b --perm read");
    dead_letter(&a, "--broker a one");

    names.fails("cluster drain a", 1, "no other broker serves audit, orders");
    let report = drain(&names, "--dry-run");
    assert_eq!(report["sole_topics"], json!(["audit", "orders"]));
    assert_eq!((&report["draining"], &report["dead_letters"]), (&json!(false), &json!(1)));
    names.ok("send audit still-open");

    names.ok("cluster drain a --abandon topics,unread,dead-letters,offline-groups");
    let again = drain(&names, "--no-wait --abandon unread,dead-letters,offline-groups");
    assert_eq!((&again["safe"], &again["sole_topics"]), (&json!(false), &report["sole_topics"]));
    names.fails("cluster drain c", 3, "lists a, b, but no \"c\"");
}

#[test]
fn static_queues_move_off_and_are_read_without_the_broker_afterwards() {
    let (names, mut a, _b) = start();
    names.ok("topic create ledger --static --queues 2");
    names.ok("send ledger --queue 0 one two");
    names.ok("consume ledger --group billing --count 1");
    assert_eq!(column(&names.json("cluster status"), "backlog"), json!([1, 0]));

    assert_eq!(left(&names, ""), json!({ "backlog": 1, "static_queues": 1 }));
    assert_eq!(names.json("send ledger --queue 0 three")["broker"], "b");
    assert_eq!(names.ok("consume ledger --group billing --raw"), "two\nthree\n");
    names.fails("cluster drain a --dry-run", 1, "static topics still name it");
    assert_eq!(left(&names, ""), "safe");
    assert_eq!(drain(&names, "--dry-run")["safe"], true);

    a.stop();
    wait_until("a has left", || names.brokers().len() == 1);
    assert_eq!(names.ok("consume ledger --group newcomer --raw"), "three\n");
}

#[test]
fn a_backlog_behind_many_pages_of_topics_is_found() {
    let server = Server::start(&[]);
    let topics = (0..4200).map(|n| Request::create_topic(&format!("t{n:04}"), 1));
    server.connect().call_each(topics, |answer| answer.success().map(drop)).unwrap();
    for topic in ["t0000", "t4094", "t4095", "t4096", "t4199"] {
        server.connect().send(topic, 0, &Message::new("x")).unwrap();
        server.connect().call_ok(&Request::commit_offset("billing", topic, 0, 0)).unwrap();
    }
    let row = &server.json("cluster status")[0];
    assert_eq!((&row["topics"], &row["backlog"]), (&json!(4200), &json!(5)));
}

#[test]
fn a_lone_broker_takes_its_replayed_dead_letters_while_it_drains() {
    let server = Server::start(&[]);
    server.ok("topic create orders -q 1");
    server.connect().heartbeat("host@1", "billing", &[("%RETRY%billing", "*")]).unwrap();
    dead_letter(&server, "one");
    server.fails("cluster drain broker-a --no-wait --abandon topics", 1, "has dead letters");
    assert_eq!(server.json("dlq replay billing")["replayed"], 1);
}

#[test]
fn a_topic_that_is_named_like_the_cluster_or_the_broker_is_waited_for() {
    let names = NameServer::start();
    let _brokers = ["a", "b"].map(|name| names.join(name, &["--cluster=orders"]));
    let topics = ["BenchmarkTest", "a", "orders"];
    for topic in topics {
        names.ok(&format!("topic create {topic} -q 1 --broker a"));
        names.ok(&format!("send {topic} --broker a one"));
    }
    assert_eq!(drain(&names, "--dry-run")["sole_topics"], json!(topics));
    assert_eq!(left(&names, "--abandon topics"), json!({ "unread": 3 }));
}

#[test]
fn a_group_that_restarts_during_the_drain_is_not_abandoned() {
    let (names, a, _b) = start();
    let mut member = a.connect();
    member.heartbeat("host@1", "billing", &[("orders", "*")]).unwrap();
    names.ok("send orders --broker a one");
    let running = names.command("cluster drain a --json --abandon offline-groups").start();
    let next = || serde_json::from_str::<Value>(&running.next_line()).unwrap();
    assert_eq!(next()["waiting_for"][0]["online"], true);

    drop(member);

    let report = next();
    assert_eq!(
        (&report["safe"], &report["waiting_for"][0]["online"]),
        (&json!(false), &json!(false))
    );
}

#[test]
fn a_broadcast_group_on_a_static_topic_is_waited_for_until_it_is_reset() {
    let (names, a, b) = start();
    names.ok("topic create ledger --static --queues 2");
    let mut joining = Request::consumer_heartbeat("host@1", "caches", &[("ledger", "*")]);
    joining.body =
        String::from_utf8(joining.body).unwrap().replace("CLUSTERING", "BROADCASTING").into();
    let mut members = [a.connect(), b.connect()];
    members.iter_mut().for_each(|member| drop(member.call_ok(&joining).unwrap()));
    names.ok("send ledger --queue 0 one");
    assert_eq!(left(&names, "")["backlog"], 1);
    names.ok("group reset caches --topic ledger --to end");
    assert_eq!(left(&names, ""), "safe");
}

/// Answers as an Apache broker does that has nothing, and so no open route.
fn empty_apache_broker() -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            let (mut inbox, mut header) = (Inbox::with_capacity(4096), Header::default());
            while inbox.fill(&mut socket).is_ok_and(|bytes| bytes > 0) {
                let mut out = Vec::new();
                while let Some(frame) = inbox.next_frame().unwrap() {
                    header.decode(frame.encoding, frame.header).unwrap();
                    let head = Head::response(frame.encoding, response::SUCCESS, header.opaque);
                    FrameWriter::new(&mut out, head)
                        .finish(br#"{"table":{},"topicConfigTable":{}}"#);
                }
                socket.write_all(&out).unwrap();
            }
        }
    });
    address
}

#[test]
fn an_apache_broker_whose_routes_are_closed_already_may_still_get_sends() {
    let names = NameServer::start();
    let _listed = list_broker(&names, "a", empty_apache_broker(), ["a", "TBW102"]);
    for flag in ["--no-wait", "--dry-run"] {
        let report = drain(&names, flag);
        assert_eq!((&report["safe"], &report["stale_routes"]), (&json!(false), &json!(true)));
    }
}

#[test]
fn a_dead_name_server_does_not_keep_the_others_routes_open() {
    let [first, dead, last] = [(); 3].map(|()| NameServer::start());
    dead.stop();
    let _listed = list_broker(&first, "a", empty_apache_broker(), ["a", "TBW102"]);
    let all = format!("{};{};{}", first.address, dead.address, last.address);
    first.fails(&format!("cluster drain a --no-wait --server {all}"), 4, &dead.address.to_string());
    assert_eq!([first, last].map(|it| it.count(request::WIPE_WRITE_PERM)), [1, 1]);
}
