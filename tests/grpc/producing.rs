//! Sends of the four types, transactions and recalls.

use crate::channel::Channel;
use crate::requests::*;
use ringmq::wire::grpc::*;
use rustix::process::Signal;
use support::Server;

#[test]
fn a_message_comes_back_as_it_was_sent() {
    let server = Server::start(&[]);
    let channel = Channel::open(&server, "client");
    let mut sent = message_with("orders", "abc", |system| {
        (system.tag, system.keys) = (Some("paid".into()), vec!["k1".into(), "ключ".into()]);
        (system.born_host, system.born_timestamp) = ("till-7".into(), seconds(1_700_000_000));
        (system.message_group, system.trace_context) = (Some("o-1".into()), Some("00-ab".into()));
    });
    sent.user_properties = vec![property("région", "Île"), property("empty", "")];

    assert_eq!(channel.send(sent.clone()).message_id, system(&sent).message_id);

    let got = channel.receive(&poll("orders")).remove(0);
    let (ours, theirs) = (system(&got), system(&sent));
    assert_eq!((&got.body, &got.user_properties), (&sent.body, &sent.user_properties));
    let expected = SystemProperties {
        body_digest: Some(Digest { kind: 2, checksum: "900150983CD24FB0D6963F7D28E17F72".into() }),
        body_encoding: Encoding::Identity.into(),
        message_type: MessageType::Fifo.into(),
        store_timestamp: ours.store_timestamp,
        store_host: server.broker.to_string(),
        receipt_handle: ours.receipt_handle.clone(),
        queue_id: ours.queue_id,
        queue_offset: Some(0),
        invisible_duration: seconds(600),
        delivery_attempt: Some(1),
        ..theirs.clone()
    };
    assert_eq!(*ours, expected);
}

#[test]
fn a_batch_gets_an_entry_for_each_message_and_keeps_each_group_in_one_queue() {
    let server = Server::start(&[]);
    let channel = Channel::open(&server, "client");
    let plain = channel.send_all(["a", "b", "c"].map(|body| message("plain", body)).into());
    assert_eq!(plain.iter().map(|entry| entry.offset).collect::<Vec<_>>(), [0, 1, 2]);

    let in_group = |n| message_with("orders", "x", |it| it.message_group = Some(format!("g{n}")));
    for _ in 0..2 {
        channel.send_all((0..16).map(in_group).collect());
    }

    // A message group's second message comes once its first is acknowledged.
    let mut got = channel.receive(&poll("orders"));
    got.iter().for_each(|first| channel.expect_ok(Method::AckMessage, &ack_of(first)));
    got.extend(channel.receive(&poll("orders")));
    let places = got.iter().map(|it| (system(it).message_group.clone(), system(it).queue_id));
    let places: std::collections::BTreeSet<_> = places.collect();
    assert_eq!((got.len(), places.len()), (32, 16));
    assert!(places.iter().any(|place| place.1 != system(&got[0]).queue_id));
}

#[test]
fn a_typed_topic_refuses_other_types_unless_the_check_is_off() {
    let mut server = Server::start(&[]);
    create_typed_topic(&server, "orders", "FIFO");
    let channel = Channel::open(&server, "client");
    let types =
        |channel: &Channel| channel.route("orders").message_queues[0].accept_message_types.clone();

    assert_eq!(types(&channel), [MessageType::Fifo as i32]);
    for (refused, kind) in [(message("orders", "x"), "NORMAL"), (half("x"), "TRANSACTION")] {
        assert_status(channel.try_send(vec![refused]), Code::TypeConflict, kind);
    }
    server.connect().send("orders", 0, &ringmq::client::Message::new("unchecked")).unwrap();

    server.stop();
    server.start_again(&["--type-check=off"]);
    let channel = Channel::open(&server, "client");
    assert_eq!(types(&channel), [1, 2, 3, 4]);
    channel.send(message("orders", "x"));
}

#[test]
fn a_timed_message_comes_when_it_is_due_unless_it_is_recalled() {
    let server = Server::start(&[]);
    let channel = Channel::open(&server, "client");
    let timed = |body, due| message_with("orders", body, |it| it.delivery_timestamp = due);
    let (due, far) = (from_now(300), channel.send(timed("far", from_now(3_600_000))));
    channel.send(timed("soon", due));

    let recall = RecallMessageRequest { topic: named("orders"), recall_handle: far.recall_handle };
    let recalled: RecallMessageResponse = channel.call(Method::RecallMessage, &recall);
    let got = channel.receive(&poll("orders"));

    assert_eq!((recalled.status, recalled.message_id), (Some(Status::ok()), far.message_id));
    assert!(channel.status(Method::RecallMessage, &recall).message.contains("cannot be recalled"));
    assert!(from_now(0).unwrap().millis() >= due.unwrap().millis());
    assert_eq!((bodies(&got), system(&got[0]).delivery_timestamp), (vec!["soon"], due));
    assert_eq!(system(&got[0]).message_type(), MessageType::Delay);
}

#[test]
fn the_first_outcome_of_a_transaction_stands_and_repeating_it_is_harmless() {
    let server = Server::start(&[]);
    let channel = Channel::open(&server, "client");
    let (kept, dropped) = (channel.send(half("kept")), channel.send(half("dropped")));
    channel.expect_ok(Method::EndTransaction, &ending(&kept, Resolution::Unspecified));
    assert_eq!(channel.receive(&glance("orders")), []);

    for _ in 0..2 {
        channel.expect_ok(Method::EndTransaction, &ending(&kept, Resolution::Commit));
        channel.expect_ok(Method::EndTransaction, &ending(&dropped, Resolution::Rollback));
    }

    let end = |request| channel.status(Method::EndTransaction, &request);
    assert_status(end(ending(&kept, Resolution::Rollback)), Code::PreconditionFailed, "committed");
    assert_status(
        end(ending(&dropped, Resolution::Commit)),
        Code::PreconditionFailed,
        "rolled back",
    );
    for transaction_id in ["", "0000000000000001", &dropped.transaction_id].map(String::from) {
        let forged = EndTransactionRequest { transaction_id, ..ending(&kept, Resolution::Commit) };
        assert_status(end(forged), Code::InvalidTransactionId, "transaction_id");
    }
    let got = channel.receive(&glance("orders"));
    assert_eq!(
        (bodies(&got), system(&got[0]).message_type()),
        (vec!["kept"], MessageType::Transaction)
    );
}

fn answer_check_back(channel: &Channel, telemetry: &mut crate::channel::Call, body: &str) {
    let RecoverTransaction { message, transaction_id } = telemetry.check_back();
    let message_id = system(message.as_ref().unwrap()).message_id.clone();
    assert_eq!(message.unwrap().body, body);
    let sent = SendResultEntry { message_id, transaction_id, ..Default::default() };
    channel.expect_ok(Method::EndTransaction, &ending(&sent, Resolution::Commit));
    assert_eq!(bodies(&channel.receive(&poll("orders"))), [body]);
}

#[test]
fn an_orphan_is_recovered_by_another_producer_after_a_crash() {
    let mut server = Server::start(&[]);
    Channel::open(&server, "first").send(half("orphan"));
    server.end(Signal::KILL);
    server.start_again(&["--check-back-interval=1s"]);

    let channel = Channel::open(&server, "second");
    let mut telemetry = channel.start_telemetry(producer_settings(&["orders"]));
    telemetry.settings();

    answer_check_back(&channel, &mut telemetry, "orphan");
}

#[test]
fn a_producer_that_named_no_topic_is_asked_too() {
    let server = Server::start(&[]);
    let channel = Channel::open(&server, "client");
    let mut telemetry = channel.start_telemetry(producer_settings(&[]));
    telemetry.settings();

    channel.send(half("undecided"));

    answer_check_back(&channel, &mut telemetry, "undecided");
}

#[test]
fn an_empty_property_outlasts_a_timer() {
    let server = Server::start(&[]);
    let channel = Channel::open(&server, "client");
    let mut sent = message_with("orders", "a", |system| system.delivery_timestamp = from_now(200));
    sent.user_properties = vec![property("empty", "")];

    channel.send(sent.clone());

    assert_eq!(channel.receive(&poll("orders"))[0].user_properties, sent.user_properties);
}
