//! gRPC clients on a static topic whose queue moves.

use crate::channel::Channel;
use crate::requests::{
    ack_of, assert_status, bodies, configure_group, from_now, glance, message_with, poll,
};
use ringmq::wire::grpc::*;
use serde_json::{Value, json};
use std::process::Command;
use support::{Server, wait_until};

fn ringmq(server: &Server, words: &str) -> Value {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ringmq"));
    let ran =
        command.args(words.split(' ')).arg("--json").arg(format!("--server={}", server.namesrv));
    let ran = ran.output().unwrap();
    assert!(ran.status.success(), "{}", String::from_utf8_lossy(&ran.stderr));
    serde_json::from_slice(&ran.stdout).unwrap()
}

/// The topic has one queue, on the first.
fn start(is_ordered: bool) -> ([Server; 3], [Channel; 3]) {
    let a = Server::start(&["--accept-brokers=127.0.0.1", "--broker-name=a"]);
    let join = |name| {
        Server::start(&[&format!("--namesrv={}", a.namesrv), &format!("--broker-name={name}")])
    };
    let (b, c) = (join("b"), join("c"));
    ringmq(&a, "topic create ledger --static --queues 1 --broker a");
    configure_group(&a, json!({ "consumeMessageOrderly": is_ordered }));
    let channels = [&a, &b, &c].map(|server| Channel::open(server, "client"));
    ([a, b, c], channels)
}

fn send(channel: &Channel, body: &str) -> i64 {
    channel
        .send(message_with("ledger", body, |it| it.message_group = Some("account-7".into())))
        .offset
}

fn finish(channel: &Channel, expected: &str) {
    let got = channel.receive(&poll("ledger"));
    assert_eq!(bodies(&got), [expected]);
    channel.expect_ok(Method::AckMessage, &ack_of(&got[0]));
}

fn wait_for_lag(server: &Server, lag: u64) {
    wait_until("the lag is right", || ringmq(server, "group lag")[0]["lag"] == lag);
}

#[test]
fn an_ordered_group_finishes_each_link_before_it_gets_the_next() {
    let (servers, [a, b, c]) = start(true);
    send(&a, "first");
    let held = a.receive(&poll("ledger"));
    ringmq(&servers[0], "topic move ledger --queue 0 --to b");
    // The client's route is old.
    assert_eq!(send(&a, "second"), 10_000);
    ringmq(&servers[0], "topic move ledger --queue 0 --to c");
    send(&b, "third");

    let route = a.route("ledger").message_queues;
    let places =
        route.iter().map(|it| (it.broker.as_ref().unwrap().name.as_str(), it.permission()));
    let expected = [("c", Permission::ReadWrite), ("a", Permission::Read), ("b", Permission::Read)];
    assert_eq!(Vec::from_iter(places), expected);
    assert!([&b, &c].iter().all(|it| it.receive(&glance("ledger")).is_empty()));
    a.expect_ok(Method::AckMessage, &ack_of(&held[0]));
    wait_for_lag(&servers[0], 2);
    assert!(c.receive(&glance("ledger")).is_empty());
    finish(&b, "second");
    finish(&c, "third");
    wait_for_lag(&servers[0], 0);

    ringmq(&servers[0], "group reset billing --topic ledger --to start");
    let again = a.receive(&poll("ledger"));
    wait_for_lag(&servers[0], 3);
    assert!(c.receive(&glance("ledger")).is_empty());
    a.expect_ok(Method::AckMessage, &ack_of(&again[0]));
    finish(&b, "second");
    finish(&c, "third");
}

#[test]
fn a_group_that_is_new_after_the_moves_gets_every_link_once() {
    for is_ordered in [true, false] {
        let (servers, [a, b, c]) = start(is_ordered);
        for (body, next) in [("first", "b"), ("second", "c")] {
            send(&a, body);
            ringmq(&servers[0], &format!("topic move ledger --queue 0 --to {next}"));
        }
        send(&a, "third");

        match is_ordered {
            true => assert!([&c, &b].iter().all(|it| it.receive(&glance("ledger")).is_empty())),
            false => finish(&c, "third"),
        }
        finish(&a, "first");
        finish(&b, "second");
        if is_ordered {
            finish(&c, "third");
        }
        wait_for_lag(&servers[0], 0);
        assert!([&a, &b, &c].iter().all(|it| it.receive(&glance("ledger")).is_empty()));
    }
}

#[test]
fn a_reset_reaches_a_link_that_was_popped_out_of_turn() {
    let (servers, [a, b, _]) = start(false);
    for (body, next) in [("first", "b"), ("second", "c")] {
        send(&a, body);
        ringmq(&servers[0], &format!("topic move ledger --queue 0 --to {next}"));
    }
    let c = Channel::open(&servers[2], "client");
    assert!(c.receive(&glance("ledger")).is_empty());
    finish(&b, "second");

    ringmq(&servers[0], "group reset billing --topic ledger --to start");

    finish(&b, "second");
    finish(&a, "first");
}

#[test]
fn an_ordered_group_goes_on_when_the_link_that_it_was_in_is_given_up() {
    let ([a, b, c], [_, at_b, at_c]) = start(true);
    ringmq(&a, "topic move ledger --queue 0 --to b");
    send(&at_b, "given up");
    assert_eq!(bodies(&at_b.receive(&poll("ledger"))), ["given up"]);
    ringmq(&a, "topic move ledger --queue 0 --to c");
    send(&at_c, "kept");
    assert!(at_c.receive(&glance("ledger")).is_empty());
    drop((at_b, b));
    wait_until("b has left the routes", || at_c.route("ledger").message_queues.len() < 3);

    ringmq(&c, "cluster remove-broker b --down --yes");

    finish(&at_c, "kept");
}

#[test]
fn a_timed_message_is_refused() {
    let (_servers, [a, ..]) = start(false);
    let timed = message_with("ledger", "later", |it| it.delivery_timestamp = from_now(60_000));
    assert_status(a.try_send(vec![timed]), Code::NotImplemented, "static topic");
}
