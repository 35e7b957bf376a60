//! gRPC is held to the same quotas as Remoting.

use crate::channel::Channel;
use crate::requests::*;
use ringmq::client::Request;
use ringmq::wire::codes::request::{SET_QUOTA, USAGE};
use ringmq::wire::grpc::*;
use ringmq::wire::usage::UsageReport;
use serde_json::{Value, json};
use std::time::{Duration, Instant};
use support::Server;

fn set(server: &Server, limits: Value) {
    let request = Request::new(SET_QUOTA).field("subject", "Topic:orders").json(&limits);
    server.connect().call_ok(&request).unwrap();
}

#[test]
fn a_request_of_more_messages_than_a_seconds_rate_is_stored_whole() {
    let server = Server::start(&[]);
    let channel = Channel::open(&server, "shop");
    set(&server, json!({ "send_rate": 2 }));

    let answer = channel.try_send((0..20).map(|_| message("orders", "x")).collect());
    assert_status(answer, Code::Ok, "");
    let refusal = channel.try_send(vec![message("orders", "x")]);
    assert_status(refusal, Code::TooManyRequests, "2 messages sent a second");
}

#[test]
fn calls_over_a_quota_are_slowed_then_refused_and_counted_once() {
    let server = Server::start(&[]);
    let channel = Channel::open(&server, "shop");
    set(&server, json!({ "send_rate": 20, "read_bytes": 100, "connections": 1 }));

    let started = Instant::now();
    (0..31).for_each(|_| drop(channel.send(message("orders", vec![0; 50_000]))));
    assert!(started.elapsed() >= Duration::from_millis(450));
    set(&server, json!({ "send_bytes": 100 }));
    channel.send(message("orders", vec![0; 50_000]));
    let refusal = channel.try_send(vec![message("orders", "x")]);
    assert_status(refusal, Code::TooManyRequests, "100 bytes sent a second");

    assert!(!channel.receive(&glance("orders")).is_empty());
    let (refusal, _) = received(channel.start_with(Method::ReceiveMessage, &glance("orders")));
    assert_status(refusal, Code::TooManyRequests, "100 bytes read a second");
    let refusal = Channel::open(&server, "other").try_send(vec![message("orders", "x")]);
    assert_status(refusal, Code::TooManyRequests, "quota of 1 connections");

    let report: UsageReport =
        server.connect().call_ok(&Request::new(USAGE)).unwrap().json().unwrap();
    let counted: Vec<_> =
        report.refusals.iter().map(|it| (&*it.cause, &*it.topic, it.count)).collect();
    assert_eq!(
        counted,
        ["send_rate", "read_rate", "connections"].map(|cause| (cause, "orders", 1))
    );
}
