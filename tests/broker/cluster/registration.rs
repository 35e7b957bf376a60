//! What the name servers are told.

use super::{create, delete, join_all, shown, wipe};
use ringmq::client::{Message, Request};
use ringmq::wire::codes::request::{DELETE_TOPIC_ROUTE, REGISTER_BROKER, UNREGISTER_BROKER};
use rustix::process::Signal;
use support::{NameServer, Server, wait_until};

#[track_caller]
fn wait_for_route(name_server: &NameServer, topic: &str, wanted: &str) {
    wait_until(&format!("{topic} has {wanted:?}"), || shown(name_server.route(topic)) == wanted);
}

#[test]
fn a_broker_registers_the_names_that_clients_expect_and_withdraws_when_it_stops() {
    let name_server = NameServer::start();
    let mut a = name_server.join("a", &["--cluster=shop"]);
    let _b = name_server.join("b", &["--cluster=shop", "--auto-create=false"]);
    assert_eq!(name_server.brokers()["a"], a.broker.to_string());
    let expected = [
        ("TBW102", "a:8:7"),
        ("shop", "a:8:7 b:8:7"),
        ("b", "b:8:7"),
        ("shop_REPLY_TOPIC", "a:1:6 b:1:6"),
        ("RMQ_SYS_TRACE_TOPIC", "a:1:6 b:1:6"),
    ];
    for (topic, route) in expected {
        assert_eq!(shown(name_server.route(topic)), route, "{topic}");
    }
    a.stop();
    assert_eq!(name_server.count(UNREGISTER_BROKER), 1);
    assert_eq!(shown(name_server.route("shop")), "b:8:7");
}

#[test]
fn a_topic_is_in_the_routes_when_its_change_is_answered() {
    let name_server = NameServer::start();
    let server = name_server.join("a", &[]);
    let mut client = server.connect();
    for queues in 1..=20 {
        client.create_topic("orders", queues).unwrap();
        assert_eq!(shown(name_server.route("orders")), format!("a:{queues}:6"));
    }
    client.call_ok(&delete("orders")).unwrap();
    assert!(name_server.route("orders").is_none());

    client.send("on-first-use", 0, &Message::new("hello")).unwrap();
    wait_for_route(&name_server, "on-first-use", "a:4:6");
}

#[test]
fn a_topic_deleted_on_one_broker_stays_routed_to_the_others() {
    let name_server = NameServer::start();
    let [a, b] = ["a", "b"].map(|name| name_server.join(name, &[]));
    create(&name_server, &a, "orders", 4);
    create(&name_server, &b, "orders", 2);
    a.connect().call_ok(&delete("orders")).unwrap();
    wait_for_route(&name_server, "orders", "a:0:0 b:2:6");
    assert_eq!(super::route_from(&b, "orders"), "b:2:6");
    assert_eq!(b.connect().route("orders").unwrap().broker_datas.len(), 1);
    b.connect().call_ok(&delete("orders")).unwrap();
    wait_for_route(&name_server, "orders", "");
}

#[test]
fn a_wiped_permission_outlasts_other_changes_and_the_refresh_that_restores_a_deleted_route() {
    let name_server = NameServer::start();
    let server = name_server.join("a", &[]);
    create(&name_server, &server, "orders", 4);
    create(&name_server, &server, "refunds", 2);
    name_server.connect().call_ok(&wipe("a")).unwrap();
    create(&name_server, &server, "later", 1);
    let deletion = Request::new(DELETE_TOPIC_ROUTE).field("topic", "refunds");
    name_server.connect().call_ok(&deletion).unwrap();
    // The refresh may be as far off as one wait is long.
    let heartbeats = || name_server.count(ringmq::wire::codes::request::CLUSTER);
    wait_until("some heartbeats have come", || heartbeats() >= 4);
    wait_for_route(&name_server, "refunds", "a:2:6");
    assert_eq!(shown(name_server.route("orders")), "a:4:4");
    assert_eq!(shown(name_server.route("TBW102")), "a:8:5");
}

#[test]
fn each_name_server_is_kept_up_to_date_whatever_the_others_do() {
    let [frozen, late, steady] = [(); 3].map(|()| NameServer::start());
    frozen.freeze();
    late.stop();
    let mut server = join_all(&[&frozen, &late, &steady], "a");
    create(&steady, &server, "orders", 4);
    late.start_again();
    wait_for_route(&late, "orders", "a:4:6");

    steady.stop();
    create(&late, &server, "refunds", 2);
    server.connect().call_ok(&delete("orders")).unwrap();
    steady.start_again();
    wait_for_route(&steady, "refunds", "a:2:6");
    wait_for_route(&steady, "orders", "");
    server.stop();
    assert_eq!([&late, &steady].map(|it| it.count(UNREGISTER_BROKER)), [1, 1]);
}

#[test]
fn a_second_broker_under_one_name_stays_out_until_the_name_is_free() {
    let name_server = NameServer::start();
    let mut first = name_server.join("a", &[]);
    let second = join_all(&[&name_server], "a");
    wait_until("it says why", || second.log().contains("has this name already"));
    second.connect().create_topic("orders", 4).unwrap();
    assert_eq!(name_server.brokers()["a"], first.broker.to_string());
    assert!(name_server.route("orders").is_none());
    first.end(Signal::KILL);
    wait_for_route(&name_server, "orders", "a:4:6");
    assert_eq!(name_server.brokers()["a"], second.broker.to_string());
}

#[test]
fn the_registered_address_is_one_that_can_be_dialled() {
    let name_server = NameServer::start();
    let everywhere = name_server.join("a", &["--listen=0.0.0.0", "--allow-anonymous"]);
    let _advertised = name_server.join("b", &["--advertise=localhost:7000"]);
    let brokers = name_server.brokers();
    assert_eq!(brokers["a"], format!("127.0.0.1:{}", everywhere.broker.port()));
    assert_eq!(brokers["b"], "localhost:7000");
}

#[test]
fn many_topics_are_registered_in_several_requests() {
    let (name_server, name) = (NameServer::start(), |number: u32| format!("{number:0>127}"));
    let mut server = Server::start(&["--ack=written", "--segment-size=4MiB"]);
    let requests = (0..6500).map(|number| Request::create_topic(&name(number), 1));
    server.connect().call_each(requests, |answer| answer.success().map(drop)).unwrap();
    server.stop();
    server.start_again(&name_server.flags("a").each_ref().map(String::as_str));
    wait_for_route(&name_server, "a", "a:8:7");
    assert_eq!(name_server.count(REGISTER_BROKER), 2);
    assert!((0..6500).all(|number| name_server.route(&name(number)).is_some()));
}
