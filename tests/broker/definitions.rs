//! Changes to topics and groups that would lose messages or do nothing.

use ringmq::client::{Message, Request};
use ringmq::wire::codes::response::INVALID_PARAMETER;
use support::{Client, Server};

#[test]
fn queues_are_removed_only_once_every_group_has_consumed_them() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    client.create_topic("orders", 8).unwrap();
    client.send_all("orders", 7, ["a", "b"].into_iter().map(Message::new));
    let shrink = Request::create_topic("orders", 2);
    let commit = |group, offset| Request::commit_offset(group, "orders", 7, offset);

    client.assert_refused(
        &shrink,
        INVALID_PARAMETER,
        "no group has consumed the messages in queue 7",
    );
    client.call_ok(&commit("audit", 2)).unwrap();
    client.heartbeat("a", "billing", &[("orders", "*")]).unwrap();
    client.assert_refused(&shrink, INVALID_PARAMETER, "group \"billing\" has not consumed 2");
    client.assert_refused(&shrink, INVALID_PARAMETER, "--write-queues 2");
    assert_eq!(client.read_queue("orders", 7), ["a", "b"]);

    client.call_ok(&commit("billing", 2)).unwrap();
    client.call_ok(&shrink).unwrap();
    assert_eq!(client.route("orders").unwrap().queue_datas[0].read_queue_nums, 2);
}

#[test]
fn a_topic_cannot_have_queues_that_are_written_and_never_read() {
    let server = Server::start(&[]);
    let unread = Request::create_topic("orders", 8).field("readQueueNums", 4);
    server.connect().assert_refused(&unread, INVALID_PARAMETER, "no consumer would get");
}

#[test]
fn a_new_group_whose_name_leaves_no_room_for_a_retry_topic_is_refused() {
    let server = Server::start(&[]);
    let (mut client, [longest, longer]) = (server.connect(), [120, 121].map(|it| "g".repeat(it)));
    let heartbeat = Request::consumer_heartbeat("a", &longer, &[("orders", "*")]);
    for request in [Request::create_group(&longer), heartbeat] {
        client.assert_refused(&request, INVALID_PARAMETER, "could not come again");
    }
    client.create_group(&longest).unwrap();
    client.route(&format!("%RETRY%{longest}")).unwrap();
}
