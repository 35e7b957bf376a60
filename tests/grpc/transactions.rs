//! Who is asked about an open transaction, and outcomes that come after the last check-back.

use crate::channel::{Call, Channel};
use crate::requests::*;
use ringmq::client::{self, Connection, Request};
use ringmq::model::names::UNSETTLED_TOPIC;
use ringmq::wire::codes::{request, response};
use ringmq::wire::grpc::*;
use ringmq::wire::record::sys_flag;
use rustix::process::Signal;
use serde_json::json;
use support::guarded::{Guarded, credentials, rule, user_request};
use support::{Client, Server, position_of, wait_until};

const QUICK: [&str; 2] = ["--check-back-after=1s", "--check-back-interval=1s"];

/// A gRPC producer that answers no check-back by itself.
struct Producer {
    channel: Channel,
    telemetry: Call,
}

impl Producer {
    fn start(channel: Channel, topics: &[&str]) -> Self {
        let mut telemetry = channel.start_telemetry(producer_settings(topics));
        telemetry.settings();
        Self { channel, telemetry }
    }

    fn next_check(&mut self) -> String {
        let message = self.telemetry.check_back().message.unwrap();
        assert_eq!(message.user_properties, []);
        bodies(&[message])[0].into()
    }

    /// A producer is asked about its own half message, so an earlier check would come first.
    #[track_caller]
    fn assert_was_not_asked(&mut self) {
        self.channel.send(half("its own"));
        assert_eq!(self.next_check(), "its own");
    }
}

fn guarded(more_flags: &[&str], users: &[&str]) -> Guarded {
    let mut broker = Guarded::start();
    for user in users {
        broker.add_user(user, &[rule("Topic:orders", "Pub", "Allow")]);
    }
    broker.admin.create_topic("orders", 1).unwrap();
    restart(&mut broker, more_flags);
    broker
}

fn restart(broker: &mut Guarded, more_flags: &[&str]) {
    broker.server.end(Signal::KILL);
    let flags = [&["--access-control", &broker.secret_flag], &QUICK[..], more_flags].concat();
    broker.server.start_again(&flags);
    broker.admin = broker.connect("admin");
}

fn signed(broker: &Guarded, user: &str, client_id: &str) -> Channel {
    Channel::open(&broker.server, client_id).signed(&credentials(user))
}

fn send_remoting_half(client: &mut Connection, key: &str) -> Request {
    let message = client::Message::new(key).property("UNIQ_KEY", key).property("TRAN_MSG", true);
    let sent = client.send("orders", 0, &message.property("PGROUP", "checkout")).unwrap();
    Request::new(request::END_TRANSACTION)
        .field("commitOrRollback", sys_flag::COMMIT)
        .field("commitLogOffset", position_of(&sent.offset_id))
        .field("producerGroup", "checkout")
        .field("msgId", key)
}

fn join_checkout(mut client: Connection, id: &str) -> Connection {
    client.call_ok(&Request::producer_heartbeat(id, "checkout")).unwrap();
    client
}

fn next_remoting_check(client: &mut Connection) -> String {
    let check = client.next_request().unwrap();
    assert!(!String::from_utf8_lossy(&check.body).contains("__SENDER"));
    check.field("msgId").unwrap().into()
}

#[test]
fn a_commit_after_the_last_check_back_delivers_once_over_either_protocol() {
    let mut broker = guarded(&["--max-check-backs=1"], &["shop"]);
    let producer = Producer::start(signed(&broker, "shop", "sender"), &["orders"]);
    let [kept, dropped] = ["grpc", "dropped"].map(|body| producer.channel.send(half(body)));
    let mut shop = join_checkout(broker.connect("shop"), "sender");
    let commit = send_remoting_half(&mut shop, "remoting");
    wait_until("all are set aside", || broker.admin.max_offset(UNSETTLED_TOPIC, 0).ok() == Some(3));

    broker.add_user("stranger", &[]);
    restart(&mut broker, &[]);

    broker.connect("stranger").assert_refused(&commit, response::NO_PERMISSION, "Topic:orders");
    let (channel, mut shop) = (signed(&broker, "shop", "heir"), broker.connect("shop"));
    channel.expect_ok(Method::EndTransaction, &ending(&dropped, Resolution::Rollback));
    for _ in 0..2 {
        channel.expect_ok(Method::EndTransaction, &ending(&kept, Resolution::Commit));
    }
    shop.call_ok(&commit).unwrap();
    assert!(shop.call_ok(&commit).is_err());
    let too_late = channel.status(Method::EndTransaction, &ending(&dropped, Resolution::Commit));
    assert_status(too_late, Code::PreconditionFailed, "rolled back");
    assert_eq!(broker.admin.read_queue("orders", 0), ["grpc", "remoting"]);
    let delivered = signed(&broker, "admin", "reader").receive(&glance("orders"));
    assert_eq!(delivered.iter().map(|it| it.user_properties.len()).collect::<Vec<_>>(), [0, 0]);
}

#[test]
fn the_sender_is_asked_while_it_is_there_and_then_only_its_like() {
    let server = Server::start(&QUICK);
    let open = |id| Channel::open(&server, id);
    let mut in_go = open("in another language");
    in_go.headers.insert(metadata::LANGUAGE, "GO".parse().unwrap());
    let mut others = [
        Producer::start(open("refunds"), &["orders", "refunds"]),
        Producer::start(in_go, &["orders"]),
    ];
    let [mut sender, mut twin] =
        ["sender", "twin"].map(|id| Producer::start(open(id), &["orders"]));

    let sent = sender.channel.send(half("undecided"));
    for _ in 0..2 {
        assert_eq!(sender.next_check(), "undecided");
    }
    drop(sender);
    for _ in 0..3 {
        assert_eq!(twin.next_check(), "undecided");
    }

    twin.channel.expect_ok(Method::EndTransaction, &ending(&sent, Resolution::Commit));
    others.iter_mut().for_each(Producer::assert_was_not_asked);
}

#[test]
fn after_a_restart_the_sender_is_asked_and_not_another_user_with_its_id() {
    let mut broker = guarded(&[], &["shop", "bank"]);
    let sender = Producer::start(signed(&broker, "shop", "same id"), &["orders"]);
    sender.channel.send(half("undecided"));
    restart(&mut broker, &[]);

    Producer::start(signed(&broker, "bank", "same id"), &["orders"]).assert_was_not_asked();

    let mut sender = Producer::start(signed(&broker, "shop", "same id"), &["orders"]);
    assert_eq!(sender.next_check(), "undecided");
}

#[test]
fn in_a_remoting_group_only_the_senders_user_is_asked_until_that_user_is_deleted() {
    let mut broker = guarded(&[], &["shop", "bank"]);
    let mut bank = join_checkout(broker.connect("bank"), "bank");
    send_remoting_half(&mut broker.connect("shop"), "of the shop");
    let commit = send_remoting_half(&mut bank, "of the bank");

    for _ in 0..2 {
        assert_eq!(next_remoting_check(&mut bank), "of the bank");
    }
    bank.call_ok(&commit).unwrap();
    broker.admin.call_ok(&user_request(request::DELETE_USER, "shop", json!({}))).unwrap();

    wait_until("the bank is asked", || next_remoting_check(&mut bank) == "of the shop");
}

#[test]
fn a_user_cannot_end_anothers_client_on_a_shared_connection() {
    let broker = guarded(&[], &["shop", "bank"]);
    let Producer { channel, mut telemetry } =
        Producer::start(signed(&broker, "shop", "same id"), &["orders"]);

    let channel = channel.signed(&credentials("bank"));
    channel.expect_ok(Method::NotifyClientTermination, &TerminationRequest::default());

    let channel = channel.signed(&credentials("shop"));
    channel.send(half("undecided"));
    assert_eq!(telemetry.check_back().message.unwrap().body, "undecided");
}
