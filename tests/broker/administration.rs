//! Routes, topics, groups and permissions.

use ringmq::client::{Connection, Message, Pull, Request};
use ringmq::wire::bodies::{MASTER_ID, PERM_READ, PERM_WRITE};
use ringmq::wire::codes::request;
use ringmq::wire::codes::response::{NO_GROUP, NO_PERMISSION, NO_TOPIC};
use serde_json::{Value, json};
use std::time::Duration;
use support::{Client, ENCODINGS, PATIENCE, Server, by_key};

fn ask(client: &mut Connection, request: &Request) -> Value {
    client.call_ok(request).unwrap().json().unwrap()
}

fn send() -> Request {
    Request::send("orders", 0, &Message::new("paid"))
}

fn pull() -> Request {
    Request::pull(&Pull::new("billing", "orders", 0, 0))
}

#[test]
fn the_name_server_routes_to_the_broker_and_a_send_creates_its_topic() {
    for encoding in ENCODINGS {
        let server = Server::start(&[]);
        let namesrv = Connection::connect(server.namesrv, PATIENCE).unwrap();
        let mut namesrv = namesrv.with_encoding(encoding);
        let [broker] = &namesrv.brokers().unwrap()[..] else { panic!("one broker") };
        assert_eq!((&*broker.cluster, &*broker.broker_name), ("DefaultCluster", "broker-a"));
        assert_eq!(broker.broker_addrs[MASTER_ID], server.broker.to_string());
        namesrv.assert_refused(&Request::route("orders"), NO_TOPIC, "orders");
        assert_eq!(namesrv.route("TBW102").unwrap().queue_datas[0].perm, 7);

        server.connect().call_ok(&send()).unwrap();

        let route = namesrv.route("orders").unwrap();
        let queues = &route.queue_datas[0];
        assert_eq!((queues.read_queue_nums, queues.write_queue_nums, queues.perm), (4, 4, 6));
        assert_eq!(route.broker_datas[0].broker_addrs, broker.broker_addrs);
    }
}

#[test]
fn without_auto_creation_topics_and_groups_must_be_made_first() {
    let server = Server::start(&["--auto-create=false"]);
    let mut client = server.connect();
    client.assert_refused(&Request::route("TBW102"), NO_TOPIC, "TBW102");
    client.assert_refused(&send(), NO_TOPIC, "orders");
    client.create_topic("orders", 1).unwrap();
    client.call_ok(&send()).unwrap();
    client.assert_refused(&pull(), NO_GROUP, "billing");
    client.create_group("billing").unwrap();
    client.call_ok(&pull()).unwrap();
}

#[test]
fn a_topic_is_updated_listed_and_deleted_and_its_name_starts_afresh() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    client.create_topic("orders", 1).unwrap();
    client.call_ok(&send()).unwrap();
    client.create_topic("orders", 3).unwrap();
    let config = ask(&mut client, &Request::new(request::TOPIC_CONFIG).field("topic", "orders"));
    assert_eq!((&config["topicName"], &config["writeQueueNums"]), (&json!("orders"), &json!(3)));
    let is_listed = |client: &mut Connection| {
        let names = ask(client, &Request::new(request::ALL_TOPICS));
        names["topicList"].as_array().unwrap().contains(&json!("orders"))
    };
    assert!(is_listed(&mut client));
    assert_eq!(client.read_queue("orders", 0), ["paid"]);
    client.call_ok(&Request::commit_offset("billing", "orders", 0, 1)).unwrap();
    let waiting = Pull { hold: Duration::from_secs(60), ..Pull::new("billing", "orders", 0, 1) };
    let held = client.start(&Request::pull(&waiting)).unwrap();

    client.call_ok(&Request::new(request::DELETE_TOPIC).field("topic", "orders")).unwrap();

    assert_eq!(client.response_to(held).unwrap().code(), NO_TOPIC);
    assert!(!is_listed(&mut client));
    assert_eq!(client.number(&send(), "queueOffset"), 0);
    assert_eq!(client.number(&Request::read_offset("billing", "orders", 0), "offset"), 0);
}

#[test]
fn a_topics_permissions_apply_to_sends_and_to_reads() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    client.call_ok(&Request::create_topic("orders", 1).field("perm", PERM_WRITE)).unwrap();
    client.call_ok(&send()).unwrap();
    client.assert_refused(&pull(), NO_PERMISSION, "reading");
    client.assert_refused(&by_key("orders", "key"), NO_PERMISSION, "reading");

    client.call_ok(&Request::create_topic("orders", 1).field("perm", PERM_READ)).unwrap();
    client.assert_refused(&send(), NO_PERMISSION, "writing");
    assert_eq!(client.read_queue("orders", 0), ["paid"]);
}

#[test]
fn a_group_is_updated_listed_and_deleted_with_its_offsets() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    client.call_ok(&send()).unwrap();
    client.call_ok(&Request::commit_offset("billing", "orders", 0, 1)).unwrap();
    let disabled = json!({ "groupName": "billing", "consumeEnable": false, "retryMaxTimes": 3 });
    client.call_ok(&Request::new(request::UPDATE_GROUP).json(&disabled)).unwrap();
    let listed = |client: &mut Connection| {
        let all = ask(client, &Request::new(request::ALL_GROUP_CONFIGS));
        all["subscriptionGroupTable"]["billing"].clone()
    };
    assert_eq!(listed(&mut client)["retryMaxTimes"], 3);
    client.assert_refused(&pull(), NO_PERMISSION, "disabled");

    client.call_ok(&Request::delete_group("billing")).unwrap();

    assert_eq!(listed(&mut client), Value::Null);
    assert_eq!(client.number(&Request::read_offset("billing", "orders", 0), "offset"), 0);
}
