//! Every form of send, in both header encodings.

use ringmq::client::{Message, Pull, Request, Sent};
use ringmq::wire::codes::{request, response};
use ringmq::wire::frame::Head;
use ringmq::wire::header::Encoding;
use ringmq::wire::properties::{KEYS, TAGS, UNIQUE_KEY};
use ringmq::wire::record::sys_flag;
use support::{Client, ENCODINGS, Server, position_of};

#[test]
fn a_message_comes_back_as_it_was_sent() {
    let server = Server::start(&[]);
    for (offset, encoding) in (0..).zip(ENCODINGS) {
        let mut client = server.connect().with_encoding(encoding);
        let properties = [(TAGS, "paid"), (KEYS, "a b"), (UNIQUE_KEY, "ID"), ("ü", "\"\\\n😀")];
        let bare = Message::new(Vec::from_iter(0..=255));
        let message = properties.iter().fold(bare, |all, (name, value)| all.property(name, value));
        let send = Request::send("orders", 3, &message).field("h", -7).field("g", 1234);

        let response = client.call(&send.field("f", sys_flag::COMPRESSED)).unwrap();

        assert_eq!(response.header.encoding, encoding);
        let sent = Sent::from_response(response).unwrap();
        assert_eq!((sent.queue, sent.offset), (3, offset));
        let pulled = client.pull(&Pull::new("readers", "orders", 3, offset)).unwrap();
        let [record] = pulled.response.records().unwrap()[..] else { panic!("{pulled:?}") };
        assert_eq!((record.topic, record.body), ("orders", &message.body[..]));
        assert_eq!((record.user_flag, record.born_time), (-7, 1234));
        assert_eq!((record.sys_flag, record.store_host), (sys_flag::COMPRESSED, server.broker));
        assert_eq!(record.stamp.position.0, position_of(&sent.offset_id));
        assert!(properties.iter().all(|(name, value)| record.property(name) == Some(value)));
    }
}

#[test]
fn one_way_pipelined_and_batch_sends_keep_their_order() {
    let server = Server::start(&[]);
    for (topic, encoding) in ["json", "binary"].into_iter().zip(ENCODINGS) {
        let mut client = server.connect().with_encoding(encoding);
        let send = |body| Request::send(topic, 0, &Message::new(body));
        let long_names = Request::new(request::SEND).field("topic", topic).field("queueId", 0);

        // The topic is created while these wait.
        client.one_way(&send("one-way")).unwrap();
        let second = client.start(&long_names.body("long names")).unwrap();
        let batch = client.start(&Request::send_batch(topic, 0, &["a", "b"].map(Message::new)));
        client.call_ok(&send("last")).unwrap();

        let batch = Sent::from_response(client.response_to(batch.unwrap()).unwrap()).unwrap();
        assert_eq!(client.next_response().unwrap().header.opaque, second);
        assert_eq!(client.read_queue(topic, 0), ["one-way", "long names", "a", "b", "last"]);
        let pulled = client.pull(&Pull::new("readers", topic, 0, batch.offset)).unwrap().response;
        let positions = pulled.records().unwrap().into_iter().map(|record| record.stamp.position.0);
        assert!(batch.offset_id.split(',').map(position_of).eq(positions.take(2)));
    }
}

#[test]
fn a_frame_may_arrive_a_byte_at_a_time() {
    let server = Server::start(&["--cores=1"]);
    let (mut client, mut other, mut bytes) = (server.connect(), server.connect(), Vec::new());
    let send = Request::send("orders", 0, &Message::new("slow"));
    send.encode(&mut bytes, Head::request(Encoding::RocketMq, send.code, 9));
    for byte in bytes {
        client.write_bytes(&[byte]).unwrap();
        // The core's one input buffer serves another connection in between.
        other.brokers().unwrap();
    }
    client.response_to(9).unwrap().success().unwrap();
    assert_eq!(other.read_queue("orders", 0), ["slow"]);
}

#[test]
fn the_largest_messages_are_served_from_memory_and_from_disk() {
    let mut server = Server::start(&["--segment-size=10MiB"]);
    let bodies = ["a", "b", "c", "d"].map(|letter| letter.repeat(4 << 20));
    server.connect().send_all("orders", 0, bodies.iter().map(|body| Message::new(body.as_str())));
    assert!(server.connect().read_queue("orders", 0) == bodies);

    server.stop();
    server.start_again(&[]);

    assert!(server.connect().read_queue("orders", 0) == bodies);
}

#[test]
fn every_core_sees_a_message_as_soon_as_it_is_acknowledged() {
    let server = Server::start(&["--cores=8"]);
    let mut clients: Vec<_> = (0..7).map(|_| server.connect()).collect();
    for number in 0..100 {
        let topic = format!("topic-{}", number % 20);
        let sent = clients[number % 7].send(&topic, 0, &Message::new("seen")).unwrap();
        assert_eq!(clients[(number + 3) % 7].max_offset(&topic, 0).unwrap(), sent.offset + 1);
    }
}

#[test]
fn a_send_to_a_queue_that_is_only_read_is_taken() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    let send = |queue, body| Request::send("orders", queue, &Message::new(body));
    client.call_ok(&Request::create_topic("orders", 8).field("writeQueueNums", 4)).unwrap();

    client.one_way(&send(7, "one-way")).unwrap();
    client.call_ok(&send(7, "answered")).unwrap();

    assert_eq!(client.read_queue("orders", 7), ["one-way", "answered"]);
    assert!((0..8).all(|_| client.number(&send(0, "any").field("e", -1), "queueId") < 4));
    client.assert_refused(&send(8, "lost"), response::INVALID_PARAMETER, "has 8 queues");
}

#[test]
fn a_one_way_send_to_a_queue_that_has_been_removed_goes_to_another() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    client.create_topic("orders", 8).unwrap();
    client.create_topic("orders", 4).unwrap();

    client.one_way(&Request::send("orders", 7, &Message::new("one-way"))).unwrap();
    client.send("orders", 3, &Message::new("answered")).unwrap();

    assert_eq!(client.read_queue("orders", 3), ["one-way", "answered"]);
}

#[test]
fn a_property_that_asks_for_an_unserved_feature_is_refused() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    for (name, remedy) in [
        ("_SYS_MSG_PRIORITY_", "a topic for each priority"),
        ("__LITE_TOPIC", "an ordinary topic"),
        ("INNER_MULTI_DISPATCH", "LMQ"),
        ("TIMER_DEL_UNIQKEY", "recallMessage"),
    ] {
        let message = Message::new("lost").property(name, 1);
        let batch = Request::send_batch("orders", 0, &[Message::new("plain"), message.clone()]);
        for send in [Request::send("orders", 0, &message), batch] {
            client.assert_refused(&send, response::ILLEGAL_MESSAGE, remedy);
        }
        // A message that is stored with it already can still be retried.
        client.send("%RETRY%billing", 0, &message).unwrap();
    }
    assert_eq!(client.max_offset("orders", 0).unwrap(), 0);
}
