//! Routes, assignments, settings and membership.

use crate::channel::Channel;
use crate::requests::*;
use ringmq::client::Request;
use ringmq::wire::codes::request;
use ringmq::wire::grpc::*;
use serde_json::{Value, json};
use support::{Server, wait_until};

/// What an administrator's tool is told, or null if the group has no member.
fn connections(server: &Server, code: i32, field: &str, group: &str) -> Value {
    let reply = server.connect().call(&Request::new(code).field(field, group)).unwrap();
    reply.success().map_or(Value::Null, |reply| reply.json().unwrap())
}

fn consumers(server: &Server) -> Value {
    connections(server, request::CONSUMER_CONNECTIONS, "consumerGroup", "billing")
}

#[test]
fn a_route_lists_each_queue_at_the_address_that_the_client_used() {
    let server = Server::start(&["--auto-create=false"]);
    let topic =
        Request::create_topic("orders", 2).without("writeQueueNums").field("writeQueueNums", 1);
    server.connect().call_ok(&topic).unwrap();
    let channel = Channel::open(&server, "client");
    let addresses = vec![Address { host: "mq.example".into(), port: 443 }];
    let endpoints = Some(Endpoints { scheme: AddressScheme::DomainName.into(), addresses });

    let request = QueryRouteRequest { topic: named("orders"), endpoints: endpoints.clone() };
    let queues = channel.call::<QueryRouteResponse>(Method::QueryRoute, &request).message_queues;

    let listed: Vec<_> = queues.iter().map(|queue| (queue.id, queue.permission())).collect();
    assert_eq!(listed, [(0, Permission::ReadWrite), (1, Permission::Read)]);
    assert_eq!(queues[0].broker, Some(Broker { name: "broker-a".into(), id: 0, endpoints }));
    let dialled = channel.route("orders").message_queues.remove(0).broker.unwrap().endpoints;
    assert_eq!(dialled.unwrap().addresses[0].port, i32::from(server.grpc.port()));
    assert_status(channel.route("absent").status.unwrap(), Code::TopicNotFound, "absent");
    let refused = received(channel.start_with(Method::ReceiveMessage, &poll("orders")));
    assert_status(refused.0, Code::GroupNotFound, "billing");
}

#[test]
fn only_an_ordered_group_is_assigned_single_queues() {
    let server = Server::start(&[]);
    server.connect().create_topic("orders", 3).unwrap();
    let channel = Channel::open(&server, "client");
    let request =
        QueryAssignmentRequest { topic: named("orders"), group: named("billing"), endpoints: None };
    let ids = || {
        let reply: QueryAssignmentResponse = channel.call(Method::QueryAssignment, &request);
        reply.assignments.into_iter().map(|it| it.message_queue.unwrap().id).collect::<Vec<_>>()
    };

    assert_eq!(ids(), [-1]);
    configure_group(&server, json!({ "consumeMessageOrderly": true }));
    assert_eq!(ids(), [0, 1, 2]);
}

#[test]
fn a_consumer_is_told_its_groups_settings_and_is_a_member_until_it_leaves() {
    let server = Server::start(&[]);
    let policy = json!({ "type": "CUSTOMIZED", "customizedRetryPolicy": { "next": [1000, 7000] } });
    let group =
        json!({ "consumeMessageOrderly": true, "retryMaxTimes": 4, "groupRetryPolicy": policy });
    configure_group(&server, group);
    let channel = Channel::open(&server, "worker-1");

    let mut telemetry = channel.start_telemetry(consumer_settings("amount > 1"));
    let settings = telemetry.settings();

    let next = [1, 7].map(|count| seconds(count).unwrap()).into();
    let backoff = Some(Backoff::Customized(CustomizedBackoff { next }));
    assert_eq!(settings.backoff_policy, Some(RetryPolicy { max_attempts: 5, backoff }));
    assert!(matches!(settings.role, Some(Role::Subscription(it)) if it.fifo()));
    let seen = consumers(&server);
    assert_eq!(seen["connectionSet"][0]["clientId"], "worker-1");
    assert_eq!(seen["subscriptionTable"]["orders"]["subString"], "amount > 1");

    channel.expect_ok(
        Method::NotifyClientTermination,
        &TerminationRequest { group: named("billing") },
    );
    wait_until("the member has left", || consumers(&server).is_null());
    assert_eq!(telemetry.ending().0, 0);
}

#[test]
fn a_producer_is_a_member_for_as_long_as_its_stream_lasts() {
    let server = Server::start(&[]);
    let channel = Channel::open(&server, "till-7");
    let producers =
        || connections(&server, request::PRODUCER_CONNECTIONS, "producerGroup", "orders");

    let mut telemetry = channel.start_telemetry(producer_settings(&["orders"]));

    assert!(
        matches!(telemetry.settings().role, Some(Role::Publishing(it)) if it.max_body_size == 4 << 20)
    );
    assert_eq!(producers()["connectionSet"][0]["clientId"], "till-7");
    telemetry.cancel();
    wait_until("the member has left", || producers().is_null());
}

#[test]
fn a_heartbeat_needs_no_settings_and_keeps_the_stored_subscription() {
    let mut server = Server::start(&[]);
    Channel::open(&server, "worker-1").start_telemetry(consumer_settings("amount > 1")).settings();
    server.stop();
    server.start_again(&[]);
    let channel = Channel::open(&server, "worker-1");

    channel.expect_ok(Method::Heartbeat, &HeartbeatRequest::default());
    let client_type = ClientType::SimpleConsumer.into();
    channel
        .expect_ok(Method::Heartbeat, &HeartbeatRequest { group: named("billing"), client_type });

    assert_eq!(consumers(&server)["subscriptionTable"]["orders"]["subString"], "amount > 1");
    drop(channel);
    wait_until("the member has left", || consumers(&server).is_null());
}

#[test]
fn the_node_client_gets_its_settings_again_and_its_delays_as_a_formula() {
    let server = Server::start(&[]);
    let mut channel = Channel::open(&server, "client");
    channel.headers.insert(metadata::LANGUAGE, "HTTP".parse().unwrap());

    let mut telemetry = channel.start_telemetry(consumer_settings("amount > 1"));

    let first = telemetry.settings();
    assert_eq!(telemetry.settings(), first);
    assert!(matches!(first.backoff_policy.unwrap().backoff, Some(Backoff::Exponential(_))));
}

#[test]
fn bad_settings_end_the_stream_with_their_cause() {
    let server = Server::start(&[]);
    let channel = Channel::open(&server, "client");
    let lite = Some(ClientType::LitePushConsumer.into());
    for (settings, code, cause) in [
        (Settings::default(), 3, "neither publishing nor subscription"),
        (producer_settings(&["no spaces"]), 3, "topic name"),
        (consumer_settings("amount >"), 3, ""),
        (Settings { client_type: lite, ..consumer_settings("a > 1") }, 12, "lite topics are not"),
    ] {
        let (found, message) = channel.start_telemetry(settings).ending();
        assert!(found == code && message.contains(cause), "{found} {message}");
    }
}
