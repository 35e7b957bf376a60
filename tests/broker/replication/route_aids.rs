//! What `--route-aids` sends. `tests/clients/replication` shows what real clients make of it.

use super::{GROUP, TOPIC, join, start_set};
use ringmq::client::{Connection, Request};
use ringmq::wire::bodies::{PERM_WRITE, Route};
use ringmq::wire::codes::{NO_ROUTE_AIDS, request};
use serde_json::{Value, json};
use support::PATIENCE;

#[test]
fn clients_get_a_standby_and_a_wake_up_and_tools_get_neither() {
    let mut set = start_set(&["--route-aids=true"]);
    let follower = &set[set.follower()];
    let as_java = |topic: &str| Request::route(topic).without(NO_ROUTE_AIDS);
    let mut name_server = Connection::connect(follower.namesrv, PATIENCE).unwrap();
    let mut consumer = follower.connect();

    let route: Route = name_server.call_ok(&as_java(TOPIC)).unwrap().json().unwrap();
    let ([own, standby], queues) = (&route.broker_datas[..], &route.queue_datas[1]) else {
        panic!("{route:?}")
    };
    assert!(own.broker_name < standby.broker_name && standby.broker_name == queues.broker_name);
    assert_eq!(standby.master(), Some(&*follower.broker.to_string()));
    assert_eq!((queues.write_queue_nums, queues.perm), (2, PERM_WRITE));
    assert_eq!(name_server.route(TOPIC).unwrap().broker_datas.len(), 1);
    let on_broker_port: Route = consumer.call_ok(&as_java(TOPIC)).unwrap().json().unwrap();
    assert_eq!(on_broker_port.broker_datas.len(), 1);

    join(&mut consumer, "reader");
    assert_eq!(consumer.next_request().unwrap().code(), request::REBALANCE);
    let route = name_server.call_ok(&as_java(&format!("%RETRY%{GROUP}"))).unwrap();
    assert_eq!(
        route.json::<Value>().unwrap()["brokerDatas"][1]["brokerAddrs"],
        json!({ "0": null })
    );

    set.kill_leader();
    // Joining the new leader's group explains only one of them.
    for _ in 0..5 {
        assert_eq!(consumer.next_request().unwrap().code(), request::REBALANCE);
    }
}
