//! The order of a message group, whatever the consumer group's settings.

use crate::channel::Channel;
use crate::requests::*;
use flate2::read::ZlibEncoder;
use ringmq::client::{self, Request};
use ringmq::wire::grpc::*;
use serde_json::json;
use std::io::Read;
use support::Server;

/// A FIFO topic with one queue. Each body's first letter names its message group.
fn start(is_ordered: bool, bodies: &[&str]) -> (Server, Channel) {
    let server = Server::start(&[]);
    let topic = Request::create_topic("orders", 1).field("attributes", "+message.type=FIFO");
    server.connect().call_ok(&topic).unwrap();
    configure_group(&server, json!({ "consumeMessageOrderly": is_ordered, "retryMaxTimes": 2 }));
    let channel = Channel::open(&server, "client");
    bodies.iter().for_each(|body| send(&channel, body));
    (server, channel)
}

fn send(channel: &Channel, body: &str) {
    channel.send(message_with("orders", body, |it| it.message_group = Some(body[..1].into())));
}

fn push(channel: &Channel, attempt: &str) -> Vec<Message> {
    let attempt_id = Some(attempt.into());
    channel.receive(&ReceiveMessageRequest { auto_renew: true, attempt_id, ..glance("orders") })
}

fn zlib(plain: &[u8]) -> Vec<u8> {
    let mut body = Vec::new();
    ZlibEncoder::new(plain, flate2::Compression::fast()).read_to_end(&mut body).unwrap();
    body
}

/// Only Remoting stores a compressed body unread.
fn send_compressed(server: &Server, body: &[u8]) {
    let message = client::Message::new(body).property("__SHARDINGKEY", "a");
    let request = Request::send("orders", 0, &message).without("f").field("f", 0x301);
    server.connect().call_ok(&request).unwrap();
}

#[test]
fn an_unordered_push_consumer_gets_the_next_of_a_message_group_after_its_ack() {
    let (_server, channel) = start(false, &["a1", "a2", "b1"]);
    let first = push(&channel, "one");
    assert_eq!((bodies(&first), push(&channel, "two")), (vec!["a1", "b1"], vec![]));
    let waiting = channel.start_waiting(&poll("orders"));

    channel.expect_ok(Method::AckMessage, &ack_of(&first[0]));

    assert_eq!(bodies(&received(waiting).1), ["a2"]);
}

#[test]
fn an_ordered_push_consumer_gets_one_message_group_in_each_reply() {
    let (_server, channel) = start(true, &["a1", "b1", "a2", "b2"]);
    let replies = ["one", "two", "three"].map(|attempt| push(&channel, attempt));
    let expected = [vec!["a1", "a2"], vec!["b1", "b2"], vec![]];
    assert_eq!(replies.each_ref().map(|reply| bodies(reply)), expected);
}

#[test]
fn an_ordered_go_push_consumer_gets_one_message_in_each_reply() {
    let (_server, mut channel) = start(true, &["a1", "a2"]);
    channel.headers.insert(metadata::LANGUAGE, "GO".parse().unwrap());
    assert_eq!(bodies(&push(&channel, "one")), ["a1"]);
}

#[test]
fn messages_that_were_acknowledged_behind_a_failed_one_come_again_with_it() {
    let (_server, channel) = start(true, &["a0", "a1", "a2"]);
    let first = channel.receive(&poll("orders"));
    first[1..].iter().for_each(|it| channel.expect_ok(Method::AckMessage, &ack_of(it)));

    channel.expect_ok(Method::ChangeInvisibleDuration, &nack_of(&first[0]));

    assert_eq!(bodies(&channel.receive(&poll("orders"))), ["a0", "a1", "a2"]);
}

#[test]
fn an_ordered_message_whose_compressed_body_is_cut_short_becomes_a_dead_letter() {
    for is_ordered in [true, false] {
        let (server, channel) = start(is_ordered, &[]);
        let whole = zlib("order paid ".repeat(500).as_bytes());
        let cut = &whole[..whole.len() / 2];
        send_compressed(&server, cut);
        send(&channel, "after");

        assert_eq!(bodies(&push(&channel, "one")), ["after"]);

        assert_eq!(channel.receive(&poll("%DLQ%billing"))[0].body, cut);
    }
}

#[test]
fn an_ordered_body_that_the_client_keeps_dropping_uses_up_its_retries() {
    let (server, channel) = start(true, &[]);
    send_compressed(&server, &zlib(&vec![0; (4 << 20) + 1]));
    send(&channel, "after");

    for attempt in 1..=3 {
        let [dropped] = &push(&channel, "same")[..] else { panic!("it travels alone") };
        assert_eq!(system(dropped).delivery_attempt(), attempt);
    }

    assert_eq!(bodies(&push(&channel, "same")), ["after"]);
}
