//! Polls, filters, order, receipts, dead letters and leases.

use crate::channel::Channel;
use crate::requests::*;
use ringmq::wire::grpc::*;
use rustix::process::Signal;
use serde_json::json;
use support::{Server, wait_until};

fn attempts(messages: &[Message]) -> Vec<i32> {
    messages.iter().map(|message| system(message).delivery_attempt()).collect()
}

#[test]
fn a_waiting_poll_gets_a_message_from_any_queue_and_an_ack_outlives_a_crash() {
    let mut server = Server::start(&[]);
    let channel = Channel::open(&server, "client");
    for body in ["a", "b", "c"] {
        let waiting = channel.start_waiting(&poll("orders"));
        Channel::open(&server, "producer").send(message("orders", body));
        let got = received(waiting).1;
        assert_eq!(bodies(&got), [body]);
        match body {
            "b" => channel.expect_ok(
                Method::ChangeInvisibleDuration,
                &ChangeInvisibleDurationRequest {
                    invisible_duration: seconds(600),
                    ..nack_of(&got[0])
                },
            ),
            _ => channel.expect_ok(Method::AckMessage, &ack_of(&got[0])),
        }
    }
    channel.send(message("orders", "d"));
    channel
        .expect_ok(Method::ChangeInvisibleDuration, &nack_of(&channel.receive(&poll("orders"))[0]));

    server.end(Signal::KILL);
    server.start_again(&[]);

    let got = Channel::open(&server, "client").receive(&poll("orders"));
    assert_eq!((bodies(&got), attempts(&got)), (vec!["d"], vec![2]));
}

#[test]
fn a_poll_is_answered_ahead_of_its_deadline() {
    let server = Server::start(&[]);
    let mut channel = Channel::open(&server, "client");
    channel.headers.insert(metadata::TIMEOUT, "200m".parse().unwrap());
    let started = std::time::Instant::now();

    assert_eq!(channel.receive(&poll("orders")), []);

    assert!(started.elapsed() < support::PATIENCE);
}

#[test]
fn tags_and_sql_choose_messages() {
    let server = Server::start(&[]);
    let channel = Channel::open(&server, "client");
    let order = |(tag, amount): (&str, &str)| Message {
        user_properties: vec![property("amount", amount)],
        ..message_with("orders", tag, |system| system.tag = Some(tag.into()))
    };
    channel.send_all([("a", "5"), ("b", "50"), ("c", "500")].map(order).into());

    for (group, kind, expression, expected) in [
        ("by-tag", FilterType::Tag, "a || c", ["a", "c"]),
        ("by-sql", FilterType::Sql, "amount > 10", ["b", "c"]),
    ] {
        let filter_expression =
            Some(FilterExpression { kind: kind.into(), expression: expression.into() });
        let request =
            ReceiveMessageRequest { group: named(group), filter_expression, ..poll("orders") };
        assert_eq!(bodies(&channel.receive(&request)), expected);
    }
}

#[test]
fn an_ordered_group_waits_for_each_ack_and_a_repeated_attempt_gets_the_same_batch() {
    let server = Server::start(&[]);
    configure_group(&server, json!({ "consumeMessageOrderly": true }));
    let channel = Channel::open(&server, "client");
    let step = |body| message_with("orders", body, |it| it.message_group = Some("o-1".into()));
    channel.send_all(["made", "paid"].map(step).into());
    let attempt = |id: &str| {
        let attempt_id = Some(id.into());
        channel.receive(&ReceiveMessageRequest { batch_size: 1, attempt_id, ..glance("orders") })
    };

    let first = attempt("one");
    assert_eq!((attempt("two"), attempt("one")), (vec![], first.clone()));
    channel.expect_ok(Method::AckMessage, &ack_of(&first[0]));

    assert_eq!((bodies(&first), bodies(&attempt("two"))), (vec!["made"], vec!["paid"]));
}

#[test]
fn a_message_goes_to_the_dead_letter_topic_after_its_last_attempt() {
    let server = Server::start(&[]);
    configure_group(&server, json!({ "retryMaxTimes": 1 }));
    let channel = Channel::open(&server, "client");
    let sent = channel.send(message("orders", "poison"));
    for (attempt, suspend) in [(1, true), (1, false), (2, false)] {
        let got = channel.receive(&poll("orders"));
        assert_eq!(attempts(&got), [attempt]);
        let nack = ChangeInvisibleDurationRequest { suspend: Some(suspend), ..nack_of(&got[0]) };
        channel.expect_ok(Method::ChangeInvisibleDuration, &nack);
    }

    assert_eq!(channel.receive(&glance("orders")), []);

    let dead = channel.receive(&poll("%DLQ%billing"));
    let origin = DeadLetter { topic: "orders".into(), message_id: sent.message_id };
    assert_eq!(
        (bodies(&dead), system(&dead[0]).dead_letter_queue.clone()),
        (vec!["poison"], Some(origin))
    );
}

#[test]
fn forwarding_twice_makes_one_dead_letter_and_settles_the_message() {
    let server = Server::start(&[]);
    let channel = Channel::open(&server, "client");
    channel.send(message("orders", "poison"));
    let nack = nack_of(&channel.receive(&poll("orders"))[0]);
    let ChangeInvisibleDurationRequest { group, topic, receipt_handle, .. } = nack.clone();
    let forward = DeadLetterRequest { group, topic, receipt_handle, ..Default::default() };

    for _ in 0..2 {
        channel.expect_ok(Method::ForwardMessageToDeadLetterQueue, &forward);
    }

    assert_eq!(bodies(&channel.receive(&poll("%DLQ%billing"))), ["poison"]);
    let status = channel.status(Method::ChangeInvisibleDuration, &nack);
    assert_status(status, Code::InvalidReceiptHandle, "not in flight");
}

#[test]
fn a_handle_works_only_for_its_own_group_and_each_ack_has_its_own_outcome() {
    let server = Server::start(&[]);
    let channel = Channel::open(&server, "client");
    channel.send(message("orders", "a"));
    let mut ack = ack_of(&channel.receive(&poll("orders"))[0]);
    channel.receive(&ReceiveMessageRequest { group: named("audit"), ..poll("orders") });

    let foreign = AckMessageRequest { group: named("audit"), ..ack.clone() };
    assert_status(
        channel.status(Method::AckMessage, &foreign),
        Code::InvalidReceiptHandle,
        "receipt_handle",
    );

    ack.entries.insert(0, AckMessageEntry { receipt_handle: "0 0".into(), ..Default::default() });
    let reply: AckMessageResponse = channel.call(Method::AckMessage, &ack);
    let codes: Vec<_> =
        reply.entries.into_iter().map(|entry| entry.status.unwrap().code()).collect();
    assert_eq!(reply.status.unwrap().code(), Code::MultipleResults);
    assert_eq!(codes, [Code::InvalidReceiptHandle, Code::Ok]);
}

#[test]
fn a_cancelled_poll_takes_no_message() {
    let server = Server::start(&[]);
    let channel = Channel::open(&server, "client");
    channel.start_waiting(&poll("orders")).cancel();
    assert_eq!(channel.receive(&glance("orders")), []);

    channel.send(message("orders", "a"));

    assert_eq!(attempts(&channel.receive(&poll("orders"))), [1]);
}

#[test]
fn an_ordered_batch_stays_with_the_repeat_of_a_cancelled_attempt() {
    let server = Server::start(&["--segment-size=16MiB"]);
    configure_group(&server, json!({ "consumeMessageOrderly": true }));
    let (channel, stuck) = (Channel::open(&server, "client"), Channel::open(&server, "stuck"));
    channel.send(message("orders", vec![b'x'; 3 << 20]));
    let attempt = |id: &str| ReceiveMessageRequest {
        attempt_id: Some(id.into()),
        long_polling_timeout: seconds(1),
        ..poll("orders")
    };
    let mut call = stuck.start_with(Method::ReceiveMessage, &attempt("one"));
    call.head();
    assert_eq!(channel.receive(&attempt("one")).len(), 1);

    call.cancel();

    assert!(channel.receive(&attempt("two")).is_empty());
}

#[test]
fn a_reply_that_is_never_read_gives_its_message_back_uncounted() {
    let server = Server::start(&["--segment-size=16MiB"]);
    let channel = Channel::open(&server, "client");
    // Larger than the client's window, so most of it stays with the broker.
    channel.send(message("orders", vec![b'x'; 3 << 20]));
    for closes in [false, true] {
        let stuck = Channel::open(&server, "stuck");
        let mut call = stuck.start_with(Method::ReceiveMessage, &poll("orders"));
        call.head();
        if closes {
            drop(stuck)
        } else {
            call.cancel()
        }

        let got = channel.receive(&poll("orders"));
        assert_eq!(attempts(&got), [1]);
        let nack = ChangeInvisibleDurationRequest { suspend: Some(true), ..nack_of(&got[0]) };
        channel.expect_ok(Method::ChangeInvisibleDuration, &nack);
    }
}

#[test]
fn a_push_consumer_that_cancels_a_written_reply_gives_back_those_messages_alone() {
    let server = Server::start(&[]);
    let (pusher, wire) = Channel::open_with_wire(&server, "pusher");
    let other = Channel::open(&server, "other");
    let renewed =
        ReceiveMessageRequest { auto_renew: true, invisible_duration: None, ..poll("orders") };
    other.send(message("orders", "at work"));
    assert_eq!(attempts(&pusher.receive(&renewed)), [1]);
    let call = pusher.start_waiting(&renewed);
    wire.cut(true);
    other.send(message("orders", "on the wire"));
    wait_until("the reply is written", || wire.holds("on the wire"));

    call.cancel();

    let got = other.receive(&poll("orders"));
    assert_eq!((attempts(&got), &got[0].body[..]), (vec![1], &b"on the wire"[..]));
    wire.cut(false);
    assert_eq!(pusher.receive(&glance("orders")), []);
}

#[test]
fn a_push_consumer_that_repeats_an_attempt_gets_what_it_dropped_and_no_more() {
    let server = Server::start(&[]);
    let channel = Channel::open(&server, "pusher");
    let attempt = |id: &str| {
        let attempt_id = Some(id.into());
        channel.receive(&ReceiveMessageRequest { auto_renew: true, attempt_id, ..glance("orders") })
    };
    for id in ["", "one", "two"] {
        channel.send(message("orders", format!("for {id}")));
        assert_eq!(attempts(&attempt(id)), [1]);
    }

    let again = attempt("two");

    assert_eq!((attempts(&again), &again[0].body[..]), (vec![2], &b"for two"[..]));
    assert_eq!((attempt("three"), attempt("")), (vec![], vec![]));
}

#[test]
fn a_push_consumer_keeps_its_messages_until_it_leaves() {
    let server = Server::start(&[]);
    let (pusher, other) = (Channel::open(&server, "pusher"), Channel::open(&server, "other"));
    other.send(message("orders", "slow"));
    let renewed =
        ReceiveMessageRequest { auto_renew: true, invisible_duration: None, ..poll("orders") };
    assert_eq!(attempts(&pusher.receive(&renewed)), [1]);
    let (own, waiting) = (pusher.start_waiting(&renewed), other.start_waiting(&poll("orders")));

    pusher.expect_ok(
        Method::NotifyClientTermination,
        &TerminationRequest { group: named("billing") },
    );

    assert_eq!((attempts(&received(own).1), attempts(&received(waiting).1)), (vec![], vec![2]));
}

#[test]
fn a_replayed_dead_letter_comes_to_its_own_group_alone_and_can_fail_again() {
    let server = Server::start(&[]);
    let channel = Channel::open(&server, "client");
    let sent = channel.send(message("orders", "poison"));
    let of_others = ReceiveMessageRequest { group: named("shipping"), ..glance("orders") };
    assert_eq!(bodies(&channel.receive(&of_others)), ["poison"]);
    let give_up_and_replay = |message: &Message, offset: u64| {
        let ChangeInvisibleDurationRequest { group, topic, receipt_handle, .. } = nack_of(message);
        let forward = DeadLetterRequest { group, topic, receipt_handle, ..Default::default() };
        channel.expect_ok(Method::ForwardMessageToDeadLetterQueue, &forward);
        let replay =
            ringmq::client::Request::new(ringmq::wire::codes::request::REPLAY_DEAD_LETTERS);
        let replay =
            replay.field("consumerGroup", "billing").json(&json!({ "letters": [[0, offset]] }));
        server.connect().call_ok(&replay).unwrap();
    };
    give_up_and_replay(&channel.receive(&poll("orders"))[0], 0);

    let first = channel.receive(&poll("orders"));
    assert_eq!(
        (&first[0].topic, &system(&first[0]).message_id),
        (&named("orders"), &sent.message_id)
    );
    // A poll that waits already gets it when it is visible again.
    let waiting = channel.start_waiting(&poll("orders"));
    channel.expect_ok(Method::ChangeInvisibleDuration, &nack_of(&first[0]));
    let second = received(waiting).1;
    give_up_and_replay(&second[0], 1);
    let third = channel.receive(&poll("orders"));
    assert_eq!([attempts(&first), attempts(&second), attempts(&third)], [[1], [2], [1]]);

    channel.send(message("orders", "next"));
    let mut both = ack_of(&channel.receive(&poll("orders"))[0]);
    both.entries.extend(ack_of(&third[0]).entries);
    channel.expect_ok(Method::AckMessage, &both);
    let late = channel.status(Method::ChangeInvisibleDuration, &nack_of(&third[0]));
    assert_status(late, Code::InvalidReceiptHandle, "not in flight");
    assert_eq!(bodies(&channel.receive(&of_others)), ["next"]);
}
