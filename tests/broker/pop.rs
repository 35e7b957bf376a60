//! POP over Remoting.

use ringmq::client::{Connection, Incoming, Message, Request};
use ringmq::wire::codes::{request, response};
use serde_json::json;
use support::{Client, Server, bodies, wait_until};

/// What it gets is visible again at once.
fn pop(topic: &str, tags: &str) -> Request {
    Request::new(request::POP)
        .field("consumerGroup", "billing")
        .field("topic", topic)
        .field("queueId", -1)
        .field("maxMsgNums", 32)
        .field("invisibleTime", 0)
        .field("exp", tags)
}

fn counts(reply: &Incoming) -> Vec<i32> {
    reply.records().unwrap().iter().map(|record| record.reconsume_count).collect()
}

fn start() -> (Server, Connection) {
    let server = Server::start(&[]);
    let mut client = server.connect();
    client.create_topic("orders", 1).unwrap();
    (server, client)
}

/// The reconsume counts of all deliveries, when none is acknowledged.
fn fail_to_the_end(client: &mut Connection) -> Vec<i32> {
    let replies = (0..30).map(|_| client.call(&pop("orders", "*")).unwrap());
    replies.flat_map(|reply| counts(&reply)).collect()
}

#[test]
fn a_message_that_has_failed_sixteen_times_in_four_hours_becomes_a_dead_letter() {
    let (_server, mut client) = start();
    let old = Request::send("orders", 0, &Message::new("poison")).without("g").field("g", 1_000);
    client.call_ok(&old).unwrap();

    assert_eq!(fail_to_the_end(&mut client), Vec::from_iter(0..16));

    assert_eq!(client.read_queue("%DLQ%billing", 0), ["poison"]);
    assert_eq!(client.number(&Request::read_offset("billing", "orders", 0), "offset"), 1);
    assert_eq!(bodies(&client.call_ok(&pop("%DLQ%billing", "*")).unwrap()), ["poison"]);
}

#[test]
fn the_groups_retry_limit_holds() {
    let (_server, mut client) = start();
    let group = json!({ "groupName": "billing", "retryMaxTimes": 2 });
    client.call_ok(&Request::new(request::UPDATE_GROUP).json(&group)).unwrap();
    client.send("orders", 0, &Message::new("poison")).unwrap();

    assert_eq!(fail_to_the_end(&mut client), [0, 1, 2]);

    assert_eq!(client.read_queue("%DLQ%billing", 0), ["poison"]);
}

#[test]
fn a_message_waits_for_a_member_that_has_only_sent_a_heartbeat_until_its_filter_changes() {
    let (server, mut paid) = start();
    let mut other = server.connect();
    let subscribe = |tags| Request::consumer_heartbeat("other", "billing", &[("orders", tags)]);
    other.call_ok(&subscribe("shipped")).unwrap();
    paid.send("orders", 0, &Message::new("sent").property("TAGS", "shipped")).unwrap();
    let offset = Request::read_offset("billing", "orders", 0);

    assert_eq!(paid.call(&pop("orders", "paid")).unwrap().code(), response::POP_NOTHING_NEW);
    assert_eq!(paid.number(&offset, "offset"), 0);

    paid.start(&pop("orders", "paid").field("pollTime", 60_000)).unwrap();
    other.call_ok(&subscribe("paid")).unwrap();
    wait_until("the waiting pop has passed it over", || other.number(&offset, "offset") == 1);
}

#[test]
fn a_member_that_changes_its_filter_passes_over_what_only_its_old_one_took() {
    let (_server, mut member) = start();
    for tags in ["old", "new"] {
        let heartbeat = Request::consumer_heartbeat("member", "billing", &[("orders", tags)]);
        member.call_ok(&heartbeat).unwrap();
        member.call(&pop("orders", tags)).unwrap();
    }
    member.send("orders", 0, &Message::new("sent").property("TAGS", "old")).unwrap();

    member.call(&pop("orders", "new")).unwrap();

    assert_eq!(member.number(&Request::read_offset("billing", "orders", 0), "offset"), 1);
}

#[test]
fn where_the_newest_filter_wins_nothing_is_held_back_for_an_older_one() {
    let (server, mut new) = start();
    let group = json!({ "groupName": "billing", "attributes": { "+filter.conflict": "NEWEST" } });
    new.call_ok(&Request::new(request::UPDATE_GROUP).json(&group)).unwrap();
    let mut old = server.connect();
    for (member, tags) in [(&mut old, "old"), (&mut new, "new")] {
        member.call_ok(&Request::consumer_heartbeat(tags, "billing", &[("orders", tags)])).unwrap();
        member.call(&pop("orders", tags)).unwrap();
    }
    new.send("orders", 0, &Message::new("sent").property("TAGS", "old")).unwrap();

    new.call(&pop("orders", "new")).unwrap();

    assert_eq!(new.number(&Request::read_offset("billing", "orders", 0), "offset"), 1);
}
