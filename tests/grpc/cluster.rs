//! Routes across the brokers of a cluster.

use crate::channel::Channel;
use crate::requests::{assert_status, from_now, glance, message, message_with, named, received};
use ringmq::client::{Connection, Request};
use ringmq::wire::codes::request::{CLUSTER, REGISTER_BROKER, WIPE_WRITE_PERM};
use ringmq::wire::grpc::*;
use serde_json::json;
use support::{NameServer, Server, wait_until};

/// Its broker, id and port.
fn place(queue: &MessageQueue) -> (String, i32, u16) {
    let broker = queue.broker.as_ref().unwrap();
    let address = &broker.endpoints.as_ref().unwrap().addresses[0];
    assert_eq!(address.host, "127.0.0.1");
    (broker.name.clone(), queue.id, address.port as u16)
}

fn create(name_server: &NameServer, server: &Server, queues: u32) {
    let brokers = || name_server.route("orders").unwrap_or_default().queue_datas.len();
    let before = brokers();
    server.connect().create_topic("orders", queues).unwrap();
    wait_until("the topic is registered", || brokers() > before);
}

/// A broker that is no ringmq. Its address is the name server's, which has no ports to tell.
fn join_foreign(name_server: &NameServer, mapping: bool) -> Connection {
    let topic = json!({ "readQueueNums": 2, "writeQueueNums": 2, "perm": 6 });
    let mappings = if mapping { json!({ "theirs": { "bname": "old" } }) } else { json!({}) };
    let tables = json!({
        "topicConfigTable": { "orders": topic, "theirs": topic },
        "topicQueueMappingInfoMap": mappings,
    });
    let request = Request::new(REGISTER_BROKER)
        .field("clusterName", "DefaultCluster")
        .field("brokerName", "old")
        .field("brokerAddr", name_server.address)
        .json(&json!({ "topicConfigSerializeWrapper": tables }));
    let mut connection = name_server.connect();
    connection.call_ok(&request).unwrap();
    connection
}

#[test]
fn each_queue_names_the_grpc_port_of_its_own_broker() {
    let name_server = NameServer::start();
    let [a, b, c] = ["a", "b", "c"].map(|name| name_server.join(name, &[]));
    create(&name_server, &b, 1);
    create(&name_server, &a, 2);
    name_server.connect().call_ok(&Request::new(WIPE_WRITE_PERM).field("brokerName", "b")).unwrap();
    let at = |name: &str, id, server: &Server| (name.to_owned(), id, server.grpc.port());
    for server in [&a, &b, &c] {
        let channel = Channel::open(server, "client");
        let addresses = vec![Address { host: "balancer.example".into(), port: 8081 }];
        let endpoints = Some(Endpoints { scheme: AddressScheme::DomainName.into(), addresses });
        let request = QueryRouteRequest { topic: named("orders"), endpoints };
        let queues =
            channel.call::<QueryRouteResponse>(Method::QueryRoute, &request).message_queues;
        let places: Vec<_> = queues.iter().map(place).collect();
        assert_eq!(places, [at("a", 0, &a), at("a", 1, &a), at("b", 0, &b)]);
        assert_eq!(
            (queues[1].permission(), queues[2].permission()),
            (Permission::ReadWrite, Permission::Read)
        );

        let (topic, group) = (named("orders"), named("billing"));
        let request = QueryAssignmentRequest { topic, group, endpoints: None };
        let assigned: QueryAssignmentResponse = channel.call(Method::QueryAssignment, &request);
        let queues = assigned.assignments.iter().flat_map(|it| &it.message_queue);
        assert_eq!(queues.map(place).collect::<Vec<_>>(), [at("a", -1, &a), at("b", -1, &b)]);
    }
    assert!(c.connect().max_offset("orders", 0).is_err(), "a route creates no second copy");
}

#[test]
fn a_consumer_is_refused_while_a_broker_without_grpc_has_queues_of_its_topic() {
    let name_server = NameServer::start();
    let a = name_server.join("a", &[]);
    create(&name_server, &a, 1);
    let old = join_foreign(&name_server, false);
    let channel = Channel::open(&a, "client");
    let receive = || received(channel.start_with(Method::ReceiveMessage, &glance("orders"))).0;
    let (topic, group) = (named("orders"), named("billing"));
    let assignment = QueryAssignmentRequest { topic, group, endpoints: None };

    for refusal in [receive(), channel.status(Method::QueryAssignment, &assignment)] {
        assert_status(refusal, Code::NotImplemented, "also has queues on broker \"old\"");
    }
    // A producer loses nothing by sending to some of the brokers.
    assert_eq!(channel.route("orders").message_queues.len(), 1);
    channel.send(message("orders", "x"));

    drop(old);
    wait_until("the consumer is served", || receive() == Status::ok());
}

#[test]
fn a_topic_is_created_only_if_no_broker_has_it() {
    let name_server = NameServer::start();
    let [a, b] = ["a", "b"].map(|name| name_server.join(name, &[]));
    let (first, second) = (Channel::open(&a, "client"), Channel::open(&b, "client"));
    let created = first.route("new").message_queues;
    wait_until("it is registered", || name_server.route("new").is_some());
    assert_eq!(created.len(), 8);
    assert_eq!(second.route("new").message_queues, created);

    let old = join_foreign(&name_server, false);
    assert_status(first.route("theirs").status.unwrap(), Code::TopicNotFound, "serve gRPC");
    drop(old);
    wait_until("it has left", || name_server.route("theirs").is_none());
    let _old = join_foreign(&name_server, true);
    assert_status(first.route("theirs").status.unwrap(), Code::TopicNotFound, "serve gRPC");
}

#[test]
fn a_message_is_recalled_through_any_broker() {
    let name_server = NameServer::start();
    let [a, b] = ["a", "b"].map(|name| name_server.join(name, &[]));
    let timed = message_with("orders", "far", |it| it.delivery_timestamp = from_now(3_600_000));
    let sent = Channel::open(&b, "client").send(timed);
    let recall = RecallMessageRequest { topic: named("orders"), recall_handle: sent.recall_handle };
    let elsewhere = Channel::open(&a, "client");
    let recalled: RecallMessageResponse = elsewhere.call(Method::RecallMessage, &recall);
    assert_eq!((recalled.status, recalled.message_id), (Some(Status::ok()), sent.message_id));
    assert!(
        elsewhere.status(Method::RecallMessage, &recall).message.contains("cannot be recalled")
    );
}

#[test]
fn a_broker_whose_name_is_taken_leads_no_client_to_itself() {
    let name_server = NameServer::start();
    let [first, second] = ["a", "a"].map(|name| name_server.join(name, &[]));
    wait_until("it knows", || second.log().contains("has this name already"));

    let request = QueryRouteRequest { topic: named("orders"), endpoints: None };
    let reply: QueryRouteResponse = Channel::open(&second, "me").call(Method::QueryRoute, &request);
    assert_status(reply.status.unwrap(), Code::InternalServerError, "has this one's name");

    let brokers = second.connect().call_ok(&Request::new(CLUSTER)).unwrap();
    let brokers: serde_json::Value = brokers.json().unwrap();
    assert_eq!(brokers["brokerAddrTable"]["a"]["brokerAddrs"]["0"], first.broker.to_string());
}
