//! A bad frame closes its connection alone; a bad request gets a code and a remark.

use ringmq::client::{ClientError, Message, Pull, Request};
use ringmq::wire::codes::request;
use ringmq::wire::codes::response::*;
use ringmq::wire::frame::Head;
use ringmq::wire::header::Encoding;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use support::{Client, ENCODINGS, PATIENCE, Server};

fn frame(encoding: u8, header: &[u8]) -> Vec<u8> {
    let lengths = [header.len() as u32 + 4, u32::from(encoding) << 24 | header.len() as u32];
    [lengths.map(u32::to_be_bytes).as_flattened(), header].concat()
}

fn send(topic: &str, body: impl Into<Vec<u8>>) -> Request {
    Request::send(topic, 0, &Message::new(body))
}

#[test]
fn a_malformed_or_oversized_frame_closes_its_connection_alone() {
    let server = Server::start(&["--cores=1"]);
    let mut bystander = server.connect();
    let frames = [
        (64u32 << 20).to_be_bytes().to_vec(),
        vec![0xFF; 4],
        vec![0; 4],
        vec![0, 0, 0, 8, 0, 0, 3, 0],
        b"GET / HTTP/1.1\r\n\r\n".to_vec(),
        frame(2, b"{}"),
        frame(0, b""),
        frame(0, b"{{{{"),
        frame(0, b"{\"code\":105,\"remark\":\"\xFF\"}"),
        frame(0, b"{\"code\":99999999999}"),
        frame(1, &[0; 12]),
        frame(1, &[0xFF; 21]),
    ];
    for (number, bytes) in (0..).zip(frames) {
        let mut client = server.connect();
        let before = client.start(&send("orders", "before")).unwrap();
        client.write_bytes(&bytes).unwrap();

        assert_eq!(client.response_to(before).unwrap().code(), SUCCESS);
        assert!(matches!(client.next_response(), Err(ClientError::Closed)), "{bytes:?}");
        assert_eq!(bystander.number(&send("orders", "after"), "queueOffset"), 2 * number + 1);
    }
}

#[test]
fn a_truncated_send_is_not_stored_and_holds_up_no_one() {
    let server = Server::start(&["--cores=1"]);
    let (mut bystander, mut bytes) = (server.connect(), Vec::new());
    bystander.create_topic("orders", 1).unwrap();
    send("orders", "cut").encode(&mut bytes, Head::request(Encoding::Json, request::SEND_SHORT, 1));
    for length in [1, 6, 40, bytes.len() - 1] {
        let mut stream = TcpStream::connect(server.broker).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.write_all(&bytes[..length]).unwrap();
        assert_eq!(bystander.max_offset("orders", 0).unwrap(), 0);

        stream.shutdown(Shutdown::Write).unwrap();

        assert_eq!(stream.read(&mut [0]).unwrap(), 0);
    }
    assert_eq!(bystander.number(&send("orders", "whole"), "queueOffset"), 0);
}

#[test]
fn a_bad_request_gets_its_code_and_a_remark_that_names_the_cause() {
    let server = Server::start(&[]);
    server.connect().create_topic("orders", 2).unwrap();
    let pull = Request::pull(&Pull::new("billing", "orders", 0, 0));
    let batch = Request::send_batch("orders", 0, &[Message::new("good"), Message::new("cut")]);
    let long_properties = Message::new("x").property("name", "v".repeat(40_000));
    let cases = [
        (Request::new(31_999), NOT_SUPPORTED, "31999"),
        (Request::new(-1), NOT_SUPPORTED, "-1"),
        (send("no spaces", "x"), INVALID_PARAMETER, "' '"),
        (send("../up", "x"), INVALID_PARAMETER, "'.'"),
        (send(&"t".repeat(128), "x"), INVALID_PARAMETER, "127"),
        (send("", "x"), INVALID_PARAMETER, "topic"),
        (send("SCHEDULE_TOPIC_XXXX", "x"), NO_PERMISSION, "reserved"),
        (send("orders", "x").field("e", 777), INVALID_PARAMETER, "777"),
        (send("orders", "x").field("e", "one"), INVALID_PARAMETER, "queueId"),
        (send("orders", "x").without("b"), INVALID_PARAMETER, "topic"),
        (send("orders", ""), ILLEGAL_MESSAGE, "empty"),
        (send("orders", vec![0; (4 << 20) + 1]), ILLEGAL_MESSAGE, "4194304"),
        (send("orders", vec![0; 300_000]), ILLEGAL_MESSAGE, "--segment-size"),
        (Request::send("orders", 0, &long_properties), ILLEGAL_MESSAGE, "properties"),
        (batch.clone().body(&batch.body[..batch.body.len() - 1]), ILLEGAL_MESSAGE, "batch"),
        (pull.clone().field("queueId", 777), INVALID_PARAMETER, "777"),
        (pull.clone().field("queueId", -1), INVALID_PARAMETER, "-1"),
        (pull.clone().field("topic", "absent"), NO_TOPIC, "absent"),
        (pull.clone().field("consumerGroup", "a b"), INVALID_PARAMETER, "group"),
        (pull.clone().without("queueOffset"), INVALID_PARAMETER, "queueOffset"),
        (pull.clone().field("subscription", "t".repeat(20_000)), BAD_FILTER, "20000"),
        (pull.field("sysFlag", 0), NO_SUBSCRIPTION, "billing"),
        (Request::create_topic("none", 0), INVALID_PARAMETER, "queues"),
        (Request::create_topic("many", u32::MAX), INVALID_PARAMETER, "queues"),
        (Request::create_topic("orders", 2).field("perm", 99), INVALID_PARAMETER, "99"),
        (Request::create_group(&"g".repeat(256)), INVALID_PARAMETER, "255"),
        (Request::commit_offset("billing", "orders", 9, 0), INVALID_PARAMETER, "9"),
        (Request::new(request::HEARTBEAT).body("{"), INVALID_PARAMETER, "malformed"),
        (Request::new(request::VIEW_BY_POSITION).field("offset", 5), ERROR, "position 5"),
    ];
    for encoding in ENCODINGS {
        let mut client = server.connect().with_encoding(encoding);
        for (request, code, cause) in &cases {
            client.assert_refused(request, *code, cause);
        }
        assert_eq!(client.max_offset("orders", 0).unwrap(), 0);
    }
}

/// A debug build checks its arithmetic, so an overflow would end the broker.
#[test]
fn extreme_numbers_in_any_field_of_any_request_get_an_answer() {
    let mut server = Server::start(&[]);
    let mut client = server.connect();
    client.send("orders", 0, &Message::new("first")).unwrap();
    let names = "queueId queueOffset maxMsgNums maxMsgBytes sysFlag commitOffset subVersion offset \
        timestamp beginTimestamp endTimestamp maxNum topicSeq maxTopicNum groupSeq maxGroupNum flag \
        bornTimestamp reconsumeTimes maxReconsumeTimes defaultTopicQueueNums suspendTimeoutMillis \
        delayLevel commitLogOffset tranStateTableOffset commitOrRollback invisibleTime initMode";
    let extremes: [i128; 6] =
        [-1, i32::MIN.into(), i32::MAX.into(), i64::MIN.into(), i64::MAX.into(), u64::MAX.into()];
    let sound = ["consumerGroup", "producerGroup", "group", "key"]
        .into_iter()
        .fold(Request::new(0), |request, name| request.field(name, "billing"))
        .field("topic", "orders")
        .field("subscription", "*")
        .body("body");
    let sound = names.split(' ').fold(sound, |request, name| request.field(name, 0));
    let sound = sound.field("sysFlag", 5).field("maxMsgNums", 1).field("invisibleTime", 1000);
    let codes = [10, 11, 12, 14, 15, 21, 29, 30, 31, 32, 33, 36, 37, 201, 202, 208, 200_050];
    for code in codes {
        let changes = names.split(' ').flat_map(|name| extremes.map(|value| (name, value)));
        let requests =
            changes.map(|(name, value)| Request { code, ..sound.clone() }.field(name, value));
        client.call_each(requests, |_| Ok(())).unwrap_or_else(|error| panic!("{code}: {error}"));
    }
    server.stop();
}
