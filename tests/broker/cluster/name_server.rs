//! A broker with `--accept-brokers`, and the brokers that register with it.

use super::{delete, route_from, wipe};
use ringmq::client::{Connection, Request};
use ringmq::wire::codes::request::*;
use ringmq::wire::codes::response::{INVALID_PARAMETER, NO_PERMISSION, NOT_FOUND, NOT_SUPPORTED};
use rustix::process::Signal;
use serde_json::{Value, json};
use support::guarded::{ADMIN, credentials, secret_file};
use support::{Client, Server, scratch_folder, wait_until};

const FLAGS: [&str; 2] = ["--accept-brokers=127.0.0.1", "--broker-name=a"];

fn join(name_server: &Server, name: &str, more: &[&str]) -> Server {
    let own = [format!("--namesrv={}", name_server.namesrv), format!("--broker-name={name}")];
    Server::start(&[&[&*own[0], &own[1]], more].concat())
}

fn from_broker(code: i32, name: &str) -> Request {
    let request =
        Request::new(code).field("clusterName", "DefaultCluster").field("brokerName", name);
    request.field("brokerAddr", format!("127.0.0.1:{}", name.len())).field("brokerId", 0)
}

/// As RocketMQ's broker sends it, with bare numbers as keys.
fn registration(name: &str) -> Request {
    let topic = r#"{"readQueueNums":2,"writeQueueNums":2,"perm":6,"order":false}"#;
    let mapping = r#"{"topic":"ledger","scope":"__global__","bname":"old","totalQueues":1,"currIdMap":{0:0}}"#;
    from_broker(REGISTER_BROKER, name).body(format!(
        r#"{{"filterServerList":[],"topicConfigSerializeWrapper":{{"dataVersion":{{"counter":7}},
        "topicConfigTable":{{"orders":{topic},"ledger":{topic}}},"topicQueueMappingInfoMap":{{"ledger":{mapping}}}}}}}"#
    ))
}

#[test]
fn routes_follow_the_topics_and_the_lives_of_the_brokers() {
    let a = Server::start(&FLAGS);
    let (mut b, c) = (join(&a, "b", &[]), join(&a, "c", &[]));
    for (it, queues) in [(&a, 1), (&b, 2), (&c, 3)] {
        it.connect().create_topic("orders", queues).unwrap();
    }
    assert_eq!([&a, &b].map(|it| route_from(it, "orders")), ["a:1:6 b:2:6 c:3:6"; 2]);

    for name in ["a", "c"] {
        b.connect().call_ok(&wipe(name)).unwrap();
    }
    b.connect().call_ok(&delete("orders")).unwrap();
    assert_eq!(route_from(&a, "orders"), "a:1:4 c:3:4");
    b.connect().create_topic("other", 1).unwrap();
    let names: Vec<String> =
        c.connect().call_ok(&Request::new(ALL_TOPICS)).unwrap().member("topicList").unwrap();
    assert!(["orders", "other"].iter().all(|name| names.iter().any(|it| it == name)), "{names:?}");

    b.end(Signal::KILL);
    wait_until("the killed broker has left", || route_from(&a, "other").is_empty());
    c.signal(Signal::STOP);
    wait_until("the silent broker has left", || route_from(&a, "orders") == "a:1:4");
    c.signal(Signal::CONT);
    wait_until("it is back", || route_from(&a, "orders") == "a:1:4 c:3:6");
}

#[test]
fn the_requests_of_rocketmqs_brokers_are_served() {
    let a = Server::start(&FLAGS);
    let mut old = a.connect();
    let changed = |old: &mut Connection, counter| {
        let compare = from_broker(DATA_VERSION, "old").json(&json!({ "counter": counter }));
        old.call_ok(&compare).unwrap().parse::<bool>("changed").unwrap()
    };
    assert!(changed(&mut old, 7));
    old.call_ok(&registration("old")).unwrap();
    assert_eq!([7, 8].map(|counter| changed(&mut old, counter)), [false, true]);
    assert_eq!(
        old.route("ledger").unwrap().topic_queue_mapping_by_broker["old"].curr_id_map[&0],
        0
    );

    let mut slave = a.connect();
    let as_slave = registration("old").field("brokerId", 1).field("brokerAddr", "127.0.0.1:9");
    assert_eq!(slave.call_ok(&as_slave).unwrap().field("masterAddr"), Some("127.0.0.1:3"));
    let members: Value = old
        .call_ok(&from_broker(BROKER_MEMBERS, "old"))
        .unwrap()
        .member("brokerMemberGroup")
        .unwrap();
    assert_eq!(members["brokerAddrs"], json!({ "0": "127.0.0.1:3", "1": "127.0.0.1:9" }));
    let queues = json!({ "queueDatas": [{ "brokerName": "old", "writeQueueNums": 5, "perm": 6 }] });
    old.call_ok(&Request::new(REGISTER_TOPIC).field("topic", "single").json(&queues)).unwrap();
    old.call_ok(&from_broker(BROKER_HEARTBEAT, "old")).unwrap();
    old.call_ok(&Request::new(DELETE_TOPIC_ROUTE).field("topic", "orders")).unwrap();
    assert_eq!(["single", "orders"].map(|it| route_from(&a, it)), ["old:5:6", ""]);

    old.call_ok(&from_broker(UNREGISTER_BROKER, "old")).unwrap();
    assert_eq!(route_from(&a, "single"), "old:5:6");
    drop(slave);
    wait_until("the last member has left", || route_from(&a, "single").is_empty());
}

#[test]
fn a_registration_that_is_wrong_or_from_elsewhere_is_refused() {
    let request = registration("old");
    Server::start(&[]).connect().assert_refused(&request, NOT_SUPPORTED, "--accept-brokers");
    let closed = Server::start(&["--accept-brokers=192.0.2.0/24"]);
    closed.connect().assert_refused(&request, NO_PERMISSION, "not in --accept-brokers");
    let outsider = join(&closed, "b", &[]);
    wait_until("it logs why", || outsider.log().contains("not in --accept-brokers"));

    let a = Server::start(&FLAGS);
    for (wrong, code, cause) in [
        (registration("a"), NO_PERMISSION, "--broker-name"),
        (registration("o\nld"), INVALID_PARAMETER, "brokerName"),
        (request.clone().body("{"), INVALID_PARAMETER, "malformed"),
        (request.clone().field("compressed", true), NOT_SUPPORTED, "compressedRegister"),
    ] {
        a.connect().assert_refused(&wrong, code, cause);
    }
    assert_eq!(route_from(&a, "orders"), "");
}

#[test]
fn under_access_control_a_ringmq_broker_must_sign_and_rocketmqs_cannot_take_its_place() {
    let folder = scratch_folder();
    let secret = secret_file(folder.path(), &credentials(ADMIN).secret, 0o600);
    let a = Server::start(&[FLAGS[0], FLAGS[1], "--access-control", &secret]);
    let (b, unsigned) = (join(&a, "b", &["--access-control", &secret]), join(&a, "c", &[]));
    wait_until("it logs why", || unsigned.log().contains("not registered"));

    let mut old = a.connect();
    old.assert_refused(&Request::route("orders"), NO_PERMISSION, "credentials");
    old.call_ok(&registration("old")).unwrap();
    assert_eq!(
        Vec::from_iter(old.brokers().unwrap().into_iter().map(|it| it.broker_name)),
        ["a", "b", "old"]
    );
    for request in [
        registration("b"),
        registration("other").field("brokerAddr", b.broker),
        registration("other").field("isRingmq", true),
        from_broker(UNREGISTER_BROKER, "b").field("brokerAddr", b.broker),
    ] {
        old.assert_refused(&request, NO_PERMISSION, "sign");
    }
}

#[test]
fn the_key_of_an_ordered_topic_outlasts_a_restart() {
    let key =
        |code| Request::new(code).field("namespace", "ORDER_TOPIC_CONFIG").field("key", "orders");
    let mut a = Server::start(&FLAGS);
    join(&a, "b", &[]).connect().call_ok(&key(PUT_KEY).field("value", "a:4;b:4")).unwrap();
    a.end(Signal::KILL);
    a.start_again(&FLAGS);

    let mut client = a.connect();
    assert_eq!(client.call_ok(&key(GET_KEY)).unwrap().field("value"), Some("a:4;b:4"));
    let table: Value = client.call_ok(&registration("old")).unwrap().member("table").unwrap();
    assert_eq!(table, json!({ "orders": "a:4;b:4" }));
    client.call_ok(&key(DELETE_KEY)).unwrap();
    client.assert_refused(&key(GET_KEY), NOT_FOUND, "no such key");
}
