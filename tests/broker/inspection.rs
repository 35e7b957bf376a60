//! "Where is my message?", in every state that a message can be in.

use ringmq::client::{Connection, Message, Pull, Request};
use ringmq::wire::codes::{request, response};
use ringmq::wire::inspection::DeliveryState::{self, *};
use ringmq::wire::inspection::{DeliveryStatus, MessageReport, MessageReports, MessageState};
use ringmq::wire::properties::{
    DELAY_MILLIS, KEYS, PRODUCER_GROUP, TAGS, TRANSACTIONAL, UNIQUE_KEY,
};
use ringmq::wire::record::sys_flag;
use serde_json::json;
use std::io::Write;
use support::{Client, Server, position_of, wait_until};

fn ask(id: &str) -> Request {
    Request::new(request::INSPECT_MESSAGE).field("id", id)
}

fn reports(client: &mut Connection, request: &Request) -> MessageReports {
    client.call_ok(request).unwrap().json().unwrap()
}

#[track_caller]
fn report(client: &mut Connection, id: &str) -> MessageReport {
    let [only] = reports(client, &ask(id)).messages.try_into().unwrap();
    only
}

fn delivery_status(client: &mut Connection, id: &str, group: &str) -> DeliveryStatus {
    report(client, id).groups.into_iter().find(|status| status.group == group).unwrap()
}

fn states(report: &MessageReport) -> Vec<(&str, DeliveryState)> {
    report.groups.iter().map(|status| (&*status.group, status.state)).collect()
}

fn order(id: &str) -> Message {
    let message = Message::new(format!("body of {id}")).property(UNIQUE_KEY, id);
    message.property(KEYS, format!("key-{id}")).property(TAGS, "paid")
}

fn send_back(client: &mut Connection, group: &str, position: u64, delay_level: i32) {
    let request = Request::new(request::SEND_BACK).field("group", group).field("offset", position);
    client.call_ok(&request.field("delayLevel", delay_level)).unwrap();
}

#[test]
fn each_group_has_its_own_status_by_any_name_of_the_message_and_after_a_restart() {
    let mut server = Server::start(&[]);
    let mut client = server.connect();
    client.send_all("orders", 0, ["a", "b"].map(order).into_iter());
    let sent = client.send("orders", 0, &order("c")).unwrap();
    let position = position_of(&sent.offset_id);
    for group in ["behind", "busy", "dead", "done", "failing"] {
        client.heartbeat("member", group, &[("orders", "*")]).unwrap();
        let offset = if matches!(group, "behind" | "busy") { 0 } else { 3 };
        client.call_ok(&Request::commit_offset(group, "orders", 0, offset)).unwrap();
    }
    client.heartbeat("member", "picky", &[("orders", "shipped")]).unwrap();
    client.heartbeat("member", "unrelated", &[("refunds", "*")]).unwrap();
    client.pull(&Pull::new("busy", "orders", 0, 0)).unwrap();
    send_back(&mut client, "dead", position, -1);
    send_back(&mut client, "failing", position, 18);

    let first_report = report(&mut client, "c");

    let mut expected = [
        ("behind", Waiting),
        ("busy", InFlight),
        ("dead", DeadLettered),
        ("done", Consumed),
        ("failing", Retrying),
        ("picky", FilteredOut),
    ];
    assert_eq!(states(&first_report), expected);
    let message = &first_report.message;
    assert_eq!((&*message.topic, message.queue, message.offset), ("orders", 0, Some(2)));
    assert_eq!((&message.offset_id, message.body.as_deref()), (&sent.offset_id, Some("body of c")));
    assert!(first_report.groups[0].detail.starts_with("2 messages are ahead"), "{first_report:?}");
    assert!(first_report.groups[4].at.unwrap() >= message.stored_at + 7_200_000 - 1_000);
    assert!(first_report.groups[5].detail.contains("shipped"));
    for id in ["key-c", &sent.offset_id, &format!(" {} ", sent.offset_id.to_lowercase())] {
        assert_eq!(report(&mut client, id), first_report);
    }

    client.send_all("filler", 0, (0..8).map(|_| Message::new([0; 100_000])));
    server.stop();
    server.start_again(&["--cores=3"]);
    expected[1].1 = Waiting;
    assert_eq!(states(&report(&mut server.connect(), "key-c")), expected);
}

#[test]
fn a_pulled_message_waits_again_when_its_consumer_is_gone() {
    let server = Server::start(&[]);
    let (mut client, mut consumer) = (server.connect(), server.connect());
    client.send("orders", 0, &order("a")).unwrap();
    consumer.pull(&Pull { tags: "paid", ..Pull::new("billing", "orders", 0, 0) }).unwrap();
    client.pull(&Pull { tags: "other", ..Pull::new("picky", "orders", 0, 0) }).unwrap();
    let pulled = [("billing", InFlight), ("picky", FilteredOut)];
    wait_until("both pulls are counted", || states(&report(&mut client, "a")) == pulled);

    drop(consumer);

    wait_until("it waits again", || delivery_status(&mut client, "a", "billing").state == Waiting);
}

#[test]
fn a_retry_is_followed_through_the_retry_topic() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    let sent = client.send("orders", 0, &order("a")).unwrap();
    send_back(&mut client, "billing", position_of(&sent.offset_id), 1);
    let retries = "%RETRY%billing";
    wait_until("the retry is due", || client.max_offset(retries, 0).unwrap() == 1);
    let mut seen = Vec::new();

    seen.push(delivery_status(&mut client, "a", "billing"));
    client.pull(&Pull::new("billing", retries, 0, 0)).unwrap();
    seen.push(delivery_status(&mut client, "a", "billing"));
    client.call_ok(&Request::commit_offset("billing", retries, 0, 1)).unwrap();
    seen.push(delivery_status(&mut client, "a", "billing"));

    let seen: Vec<_> = seen.iter().map(|status| (status.state, status.retries)).collect();
    assert_eq!(seen, [(Retrying, 1), (InFlight, 1), (Consumed, 1)]);
}

#[test]
fn a_popped_message_is_in_flight_until_its_ack_or_its_time() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    client.send_all("orders", 0, ["a", "b", "c", "d"].map(order).into_iter());
    let of_queue = |code| {
        let request = Request::new(code).field("consumerGroup", "billing");
        request.field("topic", "orders").field("queueId", 0)
    };
    let mut pop = |count, invisible| {
        let pop = of_queue(request::POP).field("maxMsgNums", count);
        client.number(&pop.field("invisibleTime", invisible), "popTime")
    };
    let popped_at = pop(2, 600_000);
    pop(1, 1);
    let handle = format!("0 {popped_at} 600000 0 0 broker-a 0 1");
    client.call_ok(&of_queue(request::ACK).field("offset", 1).field("extraInfo", handle)).unwrap();

    wait_until("the third has timed out", || {
        delivery_status(&mut client, "c", "billing").state == Retrying
    });

    let [first, second, last] =
        ["a", "b", "d"].map(|id| delivery_status(&mut client, id, "billing"));
    assert_eq!((first.state, first.at), (InFlight, Some(popped_at + 600_000)));
    assert_eq!((second.state, last.state), (Consumed, Waiting));
}

#[test]
fn a_message_behind_a_popped_one_of_its_message_group_is_waiting() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    let steps = ["a", "b"].map(|id| order(id).property("__SHARDINGKEY", "order-1"));
    client.send_all("orders", 0, steps.into_iter());
    let pop = Request::new(request::POP).field("consumerGroup", "billing").field("topic", "orders");
    let pop = pop.field("queueId", 0).field("maxMsgNums", 2).field("invisibleTime", 600_000);

    client.call_ok(&pop).unwrap();

    assert_eq!(
        ["a", "b"].map(|id| delivery_status(&mut client, id, "billing").state),
        [InFlight, Waiting]
    );
}

#[test]
fn a_timer_waits_is_delivered_or_is_recalled() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    let mut send = |id, delay| {
        client
            .call_ok(&Request::send("orders", 0, &order(id).property(DELAY_MILLIS, delay)))
            .unwrap()
    };
    let [_, soon, recalled] =
        [send("waits", 3_600_000), send("soon", 50), send("recalled", 3_600_000)];
    let handle: String = recalled.parse("recallHandle").unwrap();
    let recall = Request::new(request::RECALL).field("topic", "orders");
    client.call_ok(&recall.field("recallHandle", handle)).unwrap();
    let timer_id: String = soon.parse("msgId").unwrap();

    wait_until("it is delivered", || {
        let state = report(&mut client, &timer_id).state;
        assert_ne!(state, MessageState::Recalled);
        state == MessageState::Stored
    });

    let waits = report(&mut client, "key-waits");
    assert_eq!((waits.state, waits.message.offset), (MessageState::TimerWaiting, None));
    assert!(waits.due_at.unwrap() > waits.message.stored_at + 3_500_000);
    assert_eq!(report(&mut client, "soon").message.offset, Some(0));
    assert_eq!(report(&mut client, "recalled").state, MessageState::Recalled);
}

#[test]
fn a_transaction_is_open_committed_or_rolled_back() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    for (id, outcome, state) in [
        ("open", None, MessageState::TransactionOpen),
        ("committed", Some(sys_flag::COMMIT), MessageState::Stored),
        ("undone", Some(sys_flag::ROLLBACK), MessageState::RolledBack),
    ] {
        let half = order(id).property(TRANSACTIONAL, true).property(PRODUCER_GROUP, "shop");
        let sent = client.send("orders", 0, &half).unwrap();
        if let Some(outcome) = outcome {
            let end = Request::new(request::END_TRANSACTION).field("commitOrRollback", outcome);
            let end = end.field("commitLogOffset", position_of(&sent.offset_id));
            client.call_ok(&end.field("producerGroup", "shop").field("msgId", id)).unwrap();
        }
        assert_eq!([id, &sent.offset_id].map(|id| report(&mut client, id).state), [state; 2]);
    }
}

#[test]
fn a_broadcasting_group_is_not_said_to_wait() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    client.send("orders", 0, &order("a")).unwrap();
    let joining = Request::consumer_heartbeat("member", "caches", &[("orders", "*")]);
    let mut body: serde_json::Value = serde_json::from_slice(&joining.body).unwrap();
    body["consumerDataSet"][0]["messageModel"] = json!("BROADCASTING");
    client.call_ok(&joining.json(&body)).unwrap();

    assert_eq!(delivery_status(&mut client, "a", "caches").state, Broadcast);
}

#[test]
fn a_shared_key_gives_the_newest_messages_and_a_topic_narrows_them() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    let shared = |number: u32| Message::new(number.to_string()).property(KEYS, "shared");
    client.send("refunds", 0, &shared(1_000)).unwrap();
    client.send_all("orders", 0, (0..600).map(shared));
    client.send("RMQ_SYS_TRACE_TOPIC", 0, &shared(2_000)).unwrap();
    let mut bodies = |request| {
        let MessageReports { messages, has_more } = reports(&mut client, &request);
        let bodies =
            messages.into_iter().map(|report| report.message.body.unwrap().parse().unwrap());
        (bodies.collect::<Vec<u32>>(), has_more)
    };

    assert_eq!(bodies(ask("shared")), ((580..600).collect(), true));
    assert_eq!(bodies(ask("shared").field("topic", "refunds")), (vec![1_000], false));
}

#[test]
fn a_body_is_cut_between_characters_and_only_text_is_shown() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    let mut shown = |body: &[u8]| {
        let sent = client.send("orders", 0, &Message::new(body)).unwrap();
        let message = report(&mut client, &sent.offset_id).message;
        (message.body, message.is_body_cut)
    };

    assert_eq!(shown("订".repeat(2_000).as_bytes()), (Some("订".repeat(1_365)), true));
    assert_eq!(shown(&[0xFF, 0xFE]), (None, false));

    let mut zlib = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    zlib.write_all(b"squeezed").unwrap();
    let squeezed = Message::new(zlib.finish().unwrap()).property(UNIQUE_KEY, "zlib");
    client
        .call_ok(&Request::send("orders", 0, &squeezed).field("f", sys_flag::COMPRESSED))
        .unwrap();
    assert_eq!(report(&mut client, "zlib").message.body.unwrap(), "squeezed");
}

#[test]
fn what_names_no_message_is_refused_with_the_cause() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    let sent = client.send("orders", 0, &order("a")).unwrap();
    let foreign = format!("0A{}", &sent.offset_id[2..]);
    for id in ["absent", &foreign, &"F".repeat(32), &"é".repeat(9), &"0".repeat(32)] {
        client.assert_refused(&ask(id), response::NOT_FOUND, "no message has the id or key");
    }
    client.assert_refused(&ask(" "), response::INVALID_PARAMETER, "give a message id or a key");
    client.assert_refused(&ask("a").field("topic", "none"), response::NO_TOPIC, "none");

    client.call_ok(&Request::new(request::DELETE_TOPIC).field("topic", "orders")).unwrap();
    client.create_topic("orders", 1).unwrap();
    client.assert_refused(&ask("a"), response::NOT_FOUND, "no message has the id or key");
}
