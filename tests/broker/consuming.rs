//! Pulls, filters, group membership and offsets.

use ringmq::client::{Connection, Message, Pull, Pulled, Request, pull_flag};
use ringmq::wire::codes::{request, response};
use ringmq::wire::properties::TAGS;
use serde_json::{Value, json};
use std::time::{Duration, Instant};
use support::{Client, ENCODINGS, Server, bodies};

#[test]
fn a_held_pull_ends_with_a_matching_message_or_at_its_deadline() {
    let server = Server::start(&["--cores=3"]);
    let (mut consumer, mut producer) = (server.connect(), server.connect());
    producer.create_topic("orders", 1).unwrap();
    let pull = Pull { tags: "paid", ..Pull::new("billing", "orders", 0, 0) };

    let (hold, start) = (Duration::from_millis(100), Instant::now());
    let empty = consumer.pull(&Pull { hold, ..pull }).unwrap();
    assert!(start.elapsed() >= hold);
    assert_eq!((empty.response.code(), empty.next_offset), (response::PULL_NOTHING_NEW, 0));

    let held = consumer.start(&Request::pull(&Pull { hold: Duration::from_secs(60), ..pull }));
    // The connection is served meanwhile.
    assert_eq!(consumer.max_offset("orders", 0).unwrap(), 0);
    for tag in ["new", "paid"] {
        producer.send("orders", 0, &Message::new(tag).property(TAGS, tag)).unwrap();
    }
    let pulled = Pulled::from_response(consumer.response_to(held.unwrap()).unwrap()).unwrap();
    assert_eq!((bodies(&pulled.response), pulled.next_offset), (vec!["paid".into()], 2));
}

#[test]
fn the_broker_filters_by_tag_and_tells_colliding_tags_apart() {
    let server = Server::start(&[]);
    let tagged = ["Aa", "BB", "other", "Aa"].map(|tag| Message::new(tag).property(TAGS, tag));
    server.connect().send_all("orders", 0, tagged.into_iter().chain([Message::new("none")]));
    for encoding in ENCODINGS {
        let mut client = server.connect().with_encoding(encoding);
        // A group of its own, since a pull would wait at what the last round's member wants.
        let group = &format!("billing-{encoding:?}");
        let pull = |tags| Request::pull(&Pull { tags, ..Pull::new(group, "orders", 0, 0) });
        assert_eq!(bodies(&client.call(&pull("Aa")).unwrap()), ["Aa", "Aa"]);
        assert_eq!(bodies(&client.call(&pull("BB || other")).unwrap()), ["BB", "other"]);
        let unmatched = Pulled::from_response(client.call(&pull("absent")).unwrap()).unwrap();
        assert_eq!((unmatched.response.code(), unmatched.next_offset), (response::PULL_AGAIN, 5));

        client.heartbeat("member", group, &[("orders", "BB")]).unwrap();
        assert_eq!(bodies(&client.call(&pull("*").field("sysFlag", 0)).unwrap()), ["BB"]);
    }
}

#[test]
fn members_are_told_to_rebalance_when_one_joins_leaves_or_disconnects() {
    let server = Server::start(&["--cores=3"]);
    let join = |id| {
        let mut client = server.connect();
        client.heartbeat(id, "billing", &[("orders", "*")]).unwrap();
        client
    };
    let expect_members = |client: &mut Connection, ids: &[&str]| {
        let notice = client.next_request().unwrap();
        assert_eq!(notice.code(), request::REBALANCE);
        assert_eq!(notice.field("consumerGroup"), Some("billing"));
        let members = Request::new(request::GROUP_MEMBERS).field("consumerGroup", "billing");
        let members: Value = client.call_ok(&members).unwrap().json().unwrap();
        assert_eq!(members["consumerIdList"], json!(ids));
    };
    let mut first = join("a");
    expect_members(&mut first, &["a"]);
    let mut second = join("b");
    expect_members(&mut first, &["a", "b"]);
    let third = join("c");
    expect_members(&mut first, &["a", "b", "c"]);

    let leave = Request::new(request::UNREGISTER).field("clientID", "b");
    second.call_ok(&leave.field("consumerGroup", "billing")).unwrap();
    expect_members(&mut first, &["a", "c"]);
    drop(third);
    expect_members(&mut first, &["a"]);
}

#[test]
fn each_group_has_its_own_offset_in_each_queue() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    let places =
        [("a", "orders", 0), ("a", "orders", 1), ("a", "ns%orders", 0), ("ns%a", "orders", 0)];
    for (offset, (group, topic, queue)) in (5..).zip(places) {
        client.create_topic(topic, 2).unwrap();
        client.send_all(topic, queue, (0..offset).map(|_| Message::new("paid")));
        let read = Request::read_offset(group, topic, queue).field("setZeroIfNotFound", false);
        client.assert_refused(&read, response::NOT_FOUND, "no offset");
        client.call_ok(&Request::commit_offset(group, topic, queue, offset)).unwrap();
    }
    let flags = pull_flag::COMMIT_OFFSET | pull_flag::HAS_SUBSCRIPTION;
    let pull = Request::pull(&Pull::new("a", "orders", 0, 0)).field("sysFlag", flags);
    client.call(&pull.field("commitOffset", 2)).unwrap();

    let mut other = server.connect();
    let offsets = places.map(|(group, topic, queue)| {
        other.number(&Request::read_offset(group, topic, queue), "offset")
    });
    assert_eq!(offsets, [2, 6, 7, 8]);
}
