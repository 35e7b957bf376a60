//! Namespaces keep new names apart, and what is older keeps its bare name.

use crate::channel::Channel;
use crate::requests::*;
use ringmq::client::{self, Request};
use ringmq::wire::codes::request::UPDATE_GROUP;
use ringmq::wire::grpc::*;
use serde_json::json;
use support::guarded::{Guarded, credentials, rule};
use support::start_on_store;
use support::{Client, NameServer, Server, wait_until};

/// Names its namespace only in the header, as the Node.js client does in most calls.
fn in_namespace(mut channel: Channel, namespace: &str) -> Channel {
    channel.headers.insert(metadata::NAMESPACE, namespace.parse().unwrap());
    channel
}

fn open(server: &Server, namespace: &str) -> Channel {
    in_namespace(Channel::open(server, namespace), namespace)
}

#[test]
fn new_names_are_apart_and_are_those_of_remoting_clients() {
    let server = Server::start(&[]);
    let mut remoting = server.connect();
    remoting.send("orders", 0, &client::Message::new("of none")).unwrap();
    remoting.send("b%orders", 0, &client::Message::new("of b")).unwrap();
    remoting.create_topic("a%orders", 1).unwrap();
    // The Rust client names its namespace only beside each name.
    let topic = Some(Resource { namespace: "a".into(), name: "orders".into() });
    let plain = Channel::open(&server, "plain");
    plain.send(Message { topic: topic.clone(), ..message("orders", "of a") });

    let route = QueryRouteRequest { topic: topic.clone(), endpoints: None };
    let route: QueryRouteResponse = plain.call(Method::QueryRoute, &route);
    assert_eq!(Vec::from_iter(route.message_queues.iter().map(|it| &it.topic)), [&topic]);
    for (namespace, body) in [("a", "of a"), ("b", "of b")] {
        let channel = open(&server, namespace);
        let got = channel.receive(&glance("orders"));
        assert_eq!((bodies(&got), &got[0].topic), (vec![body], &named("orders")));
        channel.expect_ok(Method::AckMessage, &ack_of(&got[0]));
    }
    assert_eq!(bodies(&plain.receive(&glance("orders"))), ["of none"]);
    assert_eq!(remoting.read_queue("a%orders", 0), ["of a"]);
    assert_eq!(remoting.number(&Request::read_offset("a%billing", "a%orders", 0), "offset"), 1);
}

#[test]
fn dead_letters_and_check_backs_stay_in_their_namespace() {
    let server = Server::start(&[]);
    let (a, b) = (open(&server, "a"), open(&server, "b"));
    let mut telemetry = a.start_telemetry(producer_settings(&["orders"]));
    let Some(Role::Publishing(echo)) = telemetry.settings().role else { panic!() };
    assert_eq!(echo.topics, [Resource::named("orders")]);
    let sent = a.send(half("x"));
    assert_eq!(telemetry.check_back().message.unwrap().topic, named("orders"));
    let commit = ending(&sent, Resolution::Commit);
    assert_status(b.status(Method::EndTransaction, &commit), Code::InvalidTransactionId, "");
    a.expect_ok(Method::EndTransaction, &commit);

    let ChangeInvisibleDurationRequest { group, topic, receipt_handle, .. } =
        nack_of(&a.receive(&poll("orders"))[0]);
    let letter = DeadLetterRequest { group, topic, receipt_handle, ..Default::default() };
    a.expect_ok(Method::ForwardMessageToDeadLetterQueue, &letter);

    assert_eq!(server.connect().read_queue("%DLQ%a%billing", 0), ["x"]);
    assert_eq!(b.receive(&glance("%DLQ%billing")), []);
    let letter = a.receive(&poll("%DLQ%billing")).remove(0);
    assert_eq!(letter.topic, named("%DLQ%billing"));
    assert_eq!(system(&letter).dead_letter_queue.as_ref().unwrap().topic, "orders");
}

#[test]
fn rules_are_about_the_full_name() {
    let mut broker = Guarded::start();
    broker.add_user("shop", &[rule("Topic:a%*", "Pub", "Allow")]);
    let send = |namespace| {
        let channel = open(&broker.server, namespace).signed(&credentials("shop"));
        channel.try_send(vec![message("orders", "x")])
    };

    assert_eq!(send("a"), Status::ok());
    assert_status(send("b"), Code::Unauthorized, "Topic:b%orders");
}

#[test]
fn what_format_1_made_keeps_its_name_and_backlog_until_the_operator_parts_it() {
    let server = start_on_store("attributes", &[]);
    let (channel, mut admin) = (open(&server, "a"), server.connect());
    admin.send("a%events", 0, &client::Message::new("over Remoting")).unwrap();
    let reading = |topic| ReceiveMessageRequest { batch_size: 1, ..glance(topic) };

    channel.send(message("events", "third"));
    assert_eq!(admin.read_queue("events", 0), ["first", "second", "third"]);
    let got = channel.receive(&reading("events"));
    assert_eq!(bodies(&got), ["second"]);
    let ChangeInvisibleDurationRequest { group, topic, receipt_handle, .. } = nack_of(&got[0]);
    let letter = DeadLetterRequest { group, topic, receipt_handle, ..Default::default() };
    channel.expect_ok(Method::ForwardMessageToDeadLetterQueue, &letter);
    // This topic is new, but its group is not.
    assert_eq!(bodies(&channel.receive(&poll("%DLQ%billing"))), ["second"]);

    let apart = "+namespace.mode=SEPARATE";
    admin.call_ok(&Request::create_topic("events", 1).field("attributes", apart)).unwrap();
    let group = json!({ "groupName": "billing", "attributes": { "+namespace.mode": "SEPARATE" } });
    admin.call_ok(&Request::new(UPDATE_GROUP).json(&group)).unwrap();

    let got = channel.receive(&reading("events"));
    assert_eq!(bodies(&got), ["over Remoting"]);
    channel.expect_ok(Method::AckMessage, &ack_of(&got[0]));
    assert_eq!(admin.number(&Request::read_offset("a%billing", "a%events", 0), "offset"), 1);
}

#[test]
fn a_rule_of_format_1_still_covers_its_topic() {
    let folder = support::scratch_folder();
    let secret = support::guarded::secret_file(folder.path(), "a-long-secret", 0o600);
    let server = start_on_store("1", &["--access-control", &secret]);
    let user = client::Credentials { user: "open".into(), secret: "not-a-real-secret".into() };

    assert_eq!(open(&server, "a").signed(&user).send(message("open", "x")).offset, 6);
}

#[test]
fn a_broker_that_lacks_a_shared_topic_leads_to_the_one_that_has_it() {
    let name_server = NameServer::start();
    let [namesrv, name] = name_server.flags("old");
    let _old = start_on_store("attributes", &[&namesrv, &name]);
    let new = name_server.join("new", &[]);
    let other = name_server.join("other", &[]);
    other.connect().create_topic("recent", 1).unwrap();
    wait_until("both are routed", || {
        ["events", "recent"].iter().all(|it| name_server.route(it).is_some())
    });

    let channel = open(&new, "a");
    let broker_of = |topic| channel.route(topic).message_queues.remove(0).broker.unwrap().name;

    assert_eq!([broker_of("events"), broker_of("recent")], ["old", "new"]);
    assert!(name_server.route("a%events").is_none() && name_server.route("a%recent").is_some());
}
