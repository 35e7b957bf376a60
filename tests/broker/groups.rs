//! Members of one group that differ in their filters or topics.

use crate::error_replies::frame_from;
use ringmq::client::{Connection, Message, Pull, Pulled, Request};
use ringmq::wire::codes::{request, response};
use ringmq::wire::properties::TAGS;
use serde_json::{Value, json};
use std::time::Duration;
use support::{Client, Server, bodies, position_of, wait_until};

const GROUP: &str = "billing";
const RETRIES: &str = "%RETRY%billing";

fn join(server: &Server, id: &str, topics: &[(&str, &str)]) -> Connection {
    let mut member = server.connect();
    member.heartbeat(id, GROUP, &[topics, &[(RETRIES, "*")]].concat()).unwrap();
    member
}

/// As a push consumer's: the filter is that of its heartbeat.
fn pull_request(topic: &str, offset: u64) -> Request {
    Request::pull(&Pull::new(GROUP, topic, 0, offset)).field("sysFlag", 0)
}

/// The bodies, and where the next pull starts.
fn pull(member: &mut Connection, topic: &str, offset: u64) -> (String, u64) {
    let pulled = Pulled::from_response(member.call(&pull_request(topic, offset)).unwrap()).unwrap();
    (bodies(&pulled.response).join(" "), pulled.next_offset)
}

fn send_tagged(server: &Server, tags: &[&str]) {
    let messages = tags.iter().map(|tag| Message::new(*tag).property(TAGS, tag));
    server.connect().send_all("orders", 0, messages);
}

fn peers(member: &mut Connection) -> Value {
    let members = Request::new(request::GROUP_MEMBERS).field("consumerGroup", GROUP);
    member.call_ok(&members).unwrap().member("consumerIdList").unwrap()
}

/// Each queue that is not being read, with the cause.
fn stopped(server: &Server) -> Vec<(String, i32, String)> {
    let stats = Request::new(request::CONSUME_STATS).field("consumerGroup", GROUP);
    let rows = server.connect().call_ok(&stats).unwrap().offset_table::<Value>().unwrap();
    let stopped = rows.into_iter().filter_map(|(queue, row)| {
        Some((queue.topic, queue.queue_id, row["stoppedBecause"].as_str()?.into()))
    });
    stopped.collect()
}

#[test]
fn a_queue_waits_at_a_message_that_another_member_wants_until_the_filters_agree() {
    let server = Server::start(&["--cores=3"]);
    send_tagged(&server, &["paid", "unwanted", "shipped", "paid"]);
    let mut first = join(&server, "a", &[("orders", "paid")]);
    let _second = join(&server, "b", &[("orders", "shipped")]);

    assert_eq!(pull(&mut first, "orders", 0), ("paid".into(), 2));
    assert_eq!(pull(&mut first, "orders", 2), (String::new(), 2));
    let [(_, 0, cause)] = &stopped(&server)[..] else { panic!("queue 0 waits") };
    assert!(cause.contains("filters differ") && cause.contains("offset 2"), "{cause}");
    wait_until("the wait is logged", || server.log().contains("queue 0 waits"));

    let held = pull_request("orders", 2).field("sysFlag", 2).field("suspendTimeoutMillis", 60_000);
    let held = first.start(&held).unwrap();
    first.heartbeat("a", GROUP, &[("orders", "shipped")]).unwrap();
    assert_eq!(first.response_to(held).unwrap().parse::<u64>("nextBeginOffset").unwrap(), 2);
    assert_eq!(pull(&mut first, "orders", 2), ("shipped".into(), 4));
    assert_eq!(stopped(&server), []);
}

#[test]
fn a_pull_that_was_held_before_a_member_joined_passes_nothing_of_that_members() {
    let server = Server::start(&["--cores=3"]);
    server.connect().create_topic("orders", 1).unwrap();
    let mut first = join(&server, "a", &[("orders", "paid")]);
    let held = pull_request("orders", 0).field("sysFlag", 2).field("suspendTimeoutMillis", 60_000);
    let held = first.start(&held).unwrap();
    first.max_offset("orders", 0).unwrap();

    let second = join(&server, "b", &[("orders", "shipped")]);
    send_tagged(&server, &["shipped", "paid"]);

    assert_eq!(first.response_to(held).unwrap().parse::<u64>("nextBeginOffset").unwrap(), 0);
    drop(second);
    wait_until("the member has left", || pull(&mut first, "orders", 0) == ("paid".into(), 2));
}

#[test]
fn after_a_restart_a_member_that_is_not_back_yet_still_counts() {
    let mut server = Server::start(&[]);
    send_tagged(&server, &["shipped", "paid"]);
    let _members =
        [("a", "paid"), ("b", "shipped")].map(|it| join(&server, it.0, &[("orders", it.1)]));
    server.end(rustix::process::Signal::KILL);
    server.start_again(&[]);

    let unknown = response::NO_SUBSCRIPTION;
    server.connect().assert_refused(&pull_request("orders", 0), unknown, "no subscription");
    let mut first = join(&server, "a", &[("orders", "paid")]);
    assert_eq!(pull(&mut first, "orders", 0), (String::new(), 0));
}

#[test]
fn with_the_newest_filter_chosen_only_its_members_get_queues() {
    let server = Server::start(&[]);
    send_tagged(&server, &["paid", "shipped"]);
    let mut first = join(&server, "a", &[("orders", "paid")]);
    // A subscription's version is a time in milliseconds.
    std::thread::sleep(Duration::from_millis(2));
    let mut second = join(&server, "b", &[("orders", "shipped")]);
    assert_eq!((peers(&mut first), pull(&mut second, "orders", 0).1), (json!(["a", "b"]), 0));

    let group = json!({ "groupName": GROUP, "attributes": { "+filter.conflict": "NEWEST" } });
    server.connect().call_ok(&Request::new(request::UPDATE_GROUP).json(&group)).unwrap();

    assert_eq!([peers(&mut first), peers(&mut second)], [json!(["b"]), json!(["b"])]);
    wait_until("the wait has ended", || pull(&mut second, "orders", 0) == ("shipped".into(), 2));
}

#[test]
fn each_broadcast_member_has_its_own_filter() {
    let server = Server::start(&[]);
    send_tagged(&server, &["paid", "shipped"]);
    let members = ["paid", "shipped"].map(|tag| {
        let heartbeat = Request::consumer_heartbeat(tag, GROUP, &[("orders", tag)]);
        let body = String::from_utf8_lossy(&heartbeat.body).replace("CLUSTERING", "BROADCASTING");
        let mut member = server.connect();
        member.call_ok(&heartbeat.body(body)).unwrap();
        member
    });
    let pulled = members.map(|mut member| pull(&mut member, "orders", 0));
    assert_eq!(pulled, [("paid".into(), 2), ("shipped".into(), 2)]);
}

#[test]
fn members_with_no_topic_in_common_share_no_queues() {
    let server = Server::start(&[]);
    let topics = [("a", "orders"), ("b", "refunds"), ("c", "orders")];
    let mut members = topics.map(|(id, topic)| join(&server, id, &[(topic, "*")]));
    assert_eq!(members.each_mut().map(peers), [json!(["a", "c"]), json!(["b"]), json!(["a", "c"])]);

    let _both = join(&server, "d", &[("orders", "*"), ("refunds", "*")]);
    assert_eq!(members.each_mut().map(peers), [(); 3].map(|()| json!(["a", "b", "c", "d"])));
}

#[test]
fn members_that_cannot_be_told_apart_all_get_one_list_and_their_unread_queues_are_named() {
    let server = Server::start(&[]);
    server.connect().create_topic("refunds", 1).unwrap();
    let mut known = join(&server, "a", &[("orders", "*")]);
    let _java_4_4 = [("b", "orders"), ("c", "refunds")].map(|(id, topic)| {
        let heartbeat = Request::consumer_heartbeat(id, GROUP, &[(topic, "*")]);
        let mut member = server.connect();
        member.write_bytes(&frame_from(("JAVA", 293), &heartbeat)).unwrap();
        member.next_response().unwrap().success().unwrap();
        member
    });

    let on_vip_port = peers(&mut server.connect());
    assert_eq!([on_vip_port, peers(&mut known)], [(); 2].map(|()| json!(["a", "b", "c"])));
    assert!(stopped(&server).iter().any(|it| it.0 == "refunds" && it.2.contains("topics differ")));
}

#[test]
fn where_topics_overlap_the_unread_queues_are_named() {
    let server = Server::start(&[]);
    server.connect().create_topic("orders", 2).unwrap();
    server.connect().create_topic("refunds", 2).unwrap();
    let mut new = join(&server, "a", &[("orders", "*"), ("refunds", "*")]);
    let _old = join(&server, "b", &[("orders", "*")]);
    let held = pull_request("refunds", 0).field("sysFlag", 2).field("suspendTimeoutMillis", 60_000);
    new.start(&held).unwrap();

    wait_until("only one queue is unread", || stopped(&server).len() == 1);
    let (topic, queue, cause) = stopped(&server).remove(0);
    assert_eq!((&*topic, queue), ("refunds", 1));
    assert!(cause.contains("topics differ"), "{cause}");
}

#[test]
fn every_member_of_a_large_group_is_told_after_the_last_join() {
    let server = Server::start(&["--cores=3"]);
    let join = |number: usize| join(&server, &format!("{number:02}"), &[("orders", "*")]);
    let mut members: Vec<_> = (0..50).map(join).collect();
    // As a client does, each keeps the list that it has fetched after its last notice.
    let mut known = vec![0; members.len()];
    let mut follow_notices_until = |size| {
        for (member, known) in members.iter_mut().zip(&mut known) {
            while *known < size {
                assert_eq!(member.next_request().unwrap().code(), request::REBALANCE);
                *known = peers(member).as_array().unwrap().len();
            }
        }
    };
    follow_notices_until(50);
    let _late = [50, 51].map(join);
    follow_notices_until(52);
}

/// Sends a message whose body is its topic's name, and waits until it is in the retry queue.
fn fail_one(server: &Server, topic: &str) {
    let mut client = server.connect();
    let end = client.max_offset(RETRIES, 0).unwrap();
    let sent = client.send(topic, 0, &Message::new(topic)).unwrap();
    let back = Request::new(request::SEND_BACK).field("group", GROUP).field("delayLevel", 1);
    client.call_ok(&back.field("offset", position_of(&sent.offset_id))).unwrap();
    wait_until("the retry is due", || client.max_offset(RETRIES, 0).unwrap() > end);
}

#[test]
fn a_retry_comes_once_to_a_member_that_reads_its_topic_even_if_that_one_is_away() {
    let mut server = Server::start(&[]);
    let start = |server: &Server, topic| join(server, topic, &[(topic, "*")]);
    let commit = |offset| Request::commit_offset(GROUP, RETRIES, 0, offset);
    let (mut orders, refunds) = (start(&server, "orders"), start(&server, "refunds"));
    ["refunds", "orders"].into_iter().for_each(|topic| fail_one(&server, topic));
    assert_eq!(pull(&mut orders, RETRIES, 0), ("orders".into(), 2));
    orders.call_ok(&commit(2)).unwrap();

    drop(refunds);
    server.end(rustix::process::Signal::KILL);
    server.start_again(&[]);
    let mut orders = start(&server, "orders");
    assert_eq!(orders.number(&Request::read_offset(GROUP, RETRIES, 0), "offset"), 0);
    assert_eq!(pull(&mut orders, RETRIES, 0), (String::new(), 2));
    orders.call_ok(&commit(2)).unwrap();
    assert!(stopped(&server)[0].2.contains("retries of topic refunds"));

    let mut refunds = start(&server, "refunds");
    assert_eq!(pull(&mut refunds, RETRIES, 0), ("refunds".into(), 2));
    refunds.call_ok(&commit(2)).unwrap();
    assert_eq!(orders.number(&Request::read_offset(GROUP, RETRIES, 0), "offset"), 2);
}

#[test]
fn a_members_first_retry_waits_for_it_although_it_has_committed_nothing() {
    let server = Server::start(&[]);
    let mut orders = join(&server, "a", &[("orders", "*")]);
    let mut refunds = join(&server, "b", &[("refunds", "*")]);
    assert_eq!(pull(&mut refunds, RETRIES, 0), (String::new(), 0));
    drop(refunds);
    fail_one(&server, "refunds");

    assert_eq!(pull(&mut orders, RETRIES, 0), (String::new(), 1));
    let mut refunds = join(&server, "b", &[("refunds", "*")]);
    assert_eq!(pull(&mut refunds, RETRIES, 0), ("refunds".into(), 1));
}

#[test]
fn a_member_that_takes_on_a_topic_is_sent_back_for_the_retries_that_it_has_passed() {
    let server = Server::start(&[]);
    let mut orders = join(&server, "a", &[("orders", "*")]);
    let refunds = join(&server, "b", &[("refunds", "*")]);
    ["refunds", "orders"].into_iter().for_each(|topic| fail_one(&server, topic));
    assert_eq!(pull(&mut orders, RETRIES, 0), ("orders".into(), 2));
    drop(refunds);

    orders.heartbeat("a", GROUP, &[("orders", "*"), ("refunds", "*"), (RETRIES, "*")]).unwrap();
    orders.call_ok(&Request::commit_offset(GROUP, RETRIES, 0, 2)).unwrap();

    assert_eq!(pull(&mut orders, RETRIES, 2), (String::new(), 0));
    assert_eq!(pull(&mut orders, RETRIES, 0), ("refunds".into(), 2));
}
