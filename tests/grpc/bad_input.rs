//! Each fault gets its own code, and a message that names the field.

use crate::channel::Channel;
use crate::requests::*;
use ringmq::wire::grpc::*;
use support::Server;

#[test]
fn a_bad_message_is_refused_with_all_of_its_batch() {
    let server = Server::start(&[]);
    let channel = Channel::open(&server, "client");
    let with = |change: fn(&mut SystemProperties)| message_with("orders", "x", change);
    let having = |user_properties| Message { user_properties, ..message("orders", "x") };
    let cases = [
        (message("other", "x"), Code::MessageCorrupted, "same topic"),
        (message("orders", ""), Code::BodyEmpty, "body"),
        (message("orders", vec![0; (4 << 20) + 1]), Code::BodyTooLarge, "body"),
        (with(|it| it.message_id = " ".into()), Code::IllegalMessageId, "message_id"),
        (with(|it| it.message_id = "a\x02DELAY\x013".into()), Code::IllegalMessageId, "message_id"),
        (with(|it| it.born_host = "a\x02".into()), Code::BadRequest, "born_host"),
        (with(|it| it.tag = Some("a|b".into())), Code::IllegalTag, "tag"),
        (with(|it| it.tag = Some("  ".into())), Code::IllegalTag, "tag"),
        (with(|it| it.keys = vec!["a\n".into()]), Code::IllegalKey, "keys"),
        (
            with(|it| it.message_group = Some("g".repeat(64))),
            Code::IllegalMessageGroup,
            "message_group",
        ),
        (
            with(|it| it.delivery_timestamp = seconds(i64::MAX)),
            Code::IllegalDeliveryTime,
            "delivery_timestamp",
        ),
        (with(|it| it.set_body_encoding(Encoding::Gzip)), Code::MessageCorrupted, "gzip"),
        (with(|it| it.lite_topic = Some("a".into())), Code::NotImplemented, "lite"),
        (with(|it| it.priority = Some(1)), Code::NotImplemented, "priority"),
        (having(vec![property("TAGS", "a")]), Code::IllegalProperty, "\"TAGS\""),
        (having(vec![property("a", "\x01")]), Code::IllegalProperty, "user_properties"),
        (having(vec![property("a", "b"); 129]), Code::PropertiesTooLarge, "129 entries"),
        (
            having(vec![property("a", &"b".repeat(16 << 10))]),
            Code::PropertiesTooLarge,
            "16385 bytes",
        ),
        (
            having(vec![Property::default(); 300_000]),
            Code::PropertiesTooLarge,
            "besides their bodies",
        ),
    ];
    for (bad, code, cause) in cases {
        assert_status(channel.try_send(vec![message("orders", "good"), bad]), code, cause);
    }
    assert_status(channel.try_send(vec![]), Code::MessageCorrupted, "messages");
    assert_status(
        channel.try_send(vec![Message::default(); 1025]),
        Code::PayloadTooLarge,
        "messages",
    );
    for topic in ["", "a b", "rmq_sys_x", &"t".repeat(128)] {
        assert_status(
            channel.try_send(vec![message(topic, "x")]),
            Code::IllegalTopic,
            "topic name",
        );
    }
    assert_eq!(channel.receive(&glance("orders")), []);
}

#[test]
fn a_bad_poll_is_refused() {
    let server = Server::start(&[]);
    let channel = Channel::open(&server, "client");
    let with = |change: fn(&mut ReceiveMessageRequest)| {
        let mut request = poll("orders");
        change(&mut request);
        received(channel.start_with(Method::ReceiveMessage, &request)).0
    };
    fn filter(kind: i32, expression: &str) -> Option<FilterExpression> {
        Some(FilterExpression { kind, expression: expression.into() })
    }
    for (status, code, cause) in [
        (with(|it| it.message_queue = None), Code::IllegalTopic, "topic name"),
        (with(|it| it.group = named("CID_RMQ_SYS_X")), Code::IllegalGroup, "reserved"),
        (with(|it| it.group = named(&"g".repeat(121))), Code::IllegalGroup, "120"),
        (with(|it| it.batch_size = -1), Code::BadRequest, "batch_size"),
        (
            with(|it| it.invisible_duration = seconds(9)),
            Code::IllegalInvisibleTime,
            "invisible_duration",
        ),
        (with(|it| it.invisible_duration = seconds(i64::MAX)), Code::IllegalInvisibleTime, "12h"),
        (
            with(|it| it.long_polling_timeout = seconds(-1)),
            Code::IllegalPollingTime,
            "long_polling",
        ),
        (with(|it| it.filter_expression = filter(2, "a >")), Code::IllegalFilter, ""),
        (with(|it| it.filter_expression = filter(9, "*")), Code::IllegalFilter, "type 9"),
    ] {
        assert_status(status, code, cause);
    }
}

#[test]
fn a_request_that_is_not_one_whole_message_is_refused() {
    let server = Server::start(&[]);
    let channel = Channel::open(&server, "client");
    let cases: [(&[u8], _, _); 6] = [
        (&[], Code::BadRequest, "exactly one"),
        (&[0; 10], Code::BadRequest, "exactly one"),
        (&[0, 0, 0, 0, 9, 1], Code::BadRequest, "ends within a message"),
        (&[0, 0, 0, 0, 2, 10, 9], Code::BadRequest, "failed to decode"),
        (&[1, 0, 0, 0, 0], Code::NotImplemented, "compression"),
        (&[0, 255, 255, 255, 255], Code::PayloadTooLarge, "4294967295 bytes"),
    ];
    for (bytes, code, cause) in cases {
        let mut call = channel.start(Method::SendMessage.path());
        call.write(bytes.to_vec(), true);
        assert_status(call.next::<StatusResponse>().unwrap().status.unwrap(), code, cause);
    }
}

#[test]
fn no_call_is_served_without_a_client_id() {
    let server = Server::start(&[]);
    let channel = Channel::open(&server, "");
    for &method in Method::ALL {
        let mut call = channel.start_with(method, &());
        match method {
            Method::Telemetry => assert!(call.ending().1.contains(metadata::CLIENT_ID)),
            _ => {
                let status = call.next::<StatusResponse>().unwrap().status.unwrap();
                assert_status(status, Code::ClientIdRequired, metadata::CLIENT_ID);
            }
        }
    }
}

#[test]
fn what_is_not_served_says_so() {
    let server = Server::start(&[]);
    let mut channel = Channel::open(&server, "client");

    let (code, cause) = channel.start("/apache.rocketmq.v2.MessagingService/PullMessage").ending();
    assert!(code == 12 && cause.ends_with("PullMessage is not implemented"), "{code} {cause}");
    assert_status(channel.status(Method::SyncLiteSubscription, &()), Code::NotImplemented, "lite");
    channel.headers.remove("content-type");
    assert_eq!(channel.start("/").head().status(), 415);
}
