//! gRPC's framing, requests, headers and handles, and the conversion of messages both ways.

use crate::live::{TOPIC, with_broker};
use crate::{Check, batches, texts};
use bytes::Bytes;
use prost::Message as _;
use ringmq::api::grpc::{Inbound, Scope, outbound_message};
use ringmq::broker::consume::pop::Receipt;
use ringmq::model::{QueueId, QueueOffset, TopicId};
use ringmq::wire::grpc::framing::{self, FramingError, PREFIX_BYTES, Splitter};
use ringmq::wire::grpc::input::InputWatch;
use ringmq::wire::grpc::request::Request;
use ringmq::wire::grpc::{
    Encoding, Message, MessageType, Method, Property, Resource, SendMessageRequest,
    SystemProperties, Time, metadata,
};
use ringmq::wire::record::Record;
use ringmq::wire::signature::GrpcAuthorization;
use ringmq::wire::{compression, properties};
use std::time::Duration;
use support::simulation::Message as Sent;

pub const CHECKS: &[Check] = &[
    Check {
        run: split_stream,
        seeds: || vec![messages().iter().flat_map(framing::encode).collect()],
    },
    Check {
        run: decode_request,
        seeds: || vec![SendMessageRequest { messages: messages() }.encode_to_vec()],
    },
    Check {
        run: send_and_receive,
        seeds: || messages().iter().map(Message::encode_to_vec).collect(),
    },
    Check { run: convert_record, seeds: batches::records },
    Check { run: read_text, seeds: text_seeds },
    Check { run: find_cancels, seeds: || vec![b"\0\0\x04\x03\0\0\0\0\x01\0\0\0\x08".to_vec()] },
];
const LIMIT: usize = 1000;
const SECRET: &str = "secret";
const DATE: &str = "20270115T080000Z";

fn find_cancels(frames: &[u8]) {
    let (mut rest, mut expected) = (frames, Vec::new());
    while let [a, b, c, kind, _, d, e, f, g, after @ ..] = rest
        && let Some((payload, later)) =
            after.split_at_checked(u32::from_be_bytes([0, *a, *b, *c]) as usize)
    {
        if *kind == 3 && payload == [0, 0, 0, 8] {
            expected.push(u32::from_be_bytes([d & 0x7f, *e, *f, *g]));
        }
        rest = later;
    }
    let (mut watch, mut found) = (InputWatch::default(), Vec::new());
    watch.read(&mut [0; 24], &mut found);
    frames.to_vec().chunks_mut(frames.len() % 17 + 1).for_each(|part| watch.read(part, &mut found));
    assert_eq!(found, expected);
}

fn messages() -> Vec<Message> {
    let plain = SystemProperties {
        message_id: "01AB".into(),
        tag: Some("paid".into()),
        keys: vec!["a".into(), "b".into()],
        born_host: "host".into(),
        born_timestamp: Some(Time::from_millis(1_800_000_000_000)),
        trace_context: Some("00-ab".into()),
        ..SystemProperties::default()
    };
    let message = |system, body: &[u8]| Message {
        topic: Some(Resource::named(TOPIC)),
        user_properties: vec![Property { name: "region".into(), value: "east".into() }],
        system_properties: Some(system),
        body: Bytes::copy_from_slice(body),
    };
    let half = SystemProperties {
        message_type: MessageType::Transaction.into(),
        orphaned_transaction_recovery_duration: Some(Duration::from_secs(5).into()),
        ..plain.clone()
    };
    let due = Some(Time::from_millis(1_800_000_900_000));
    let mut messages = vec![
        message(SystemProperties { message_group: Some("order-1".into()), ..plain.clone() }, b"a"),
        message(SystemProperties { delivery_timestamp: due, ..plain.clone() }, b"a"),
        message(half, b"a"),
    ];
    let compressed = SystemProperties { body_encoding: Encoding::Gzip.into(), ..plain };
    // One stored block each: of zlib, gzip and zstd.
    let bodies: [&[u8]; 3] = [
        b"\x78\x01\x01\x01\x00\xfe\xffa\x00\x62\x00\x62",
        b"\x1f\x8b\x08\0\0\0\0\0\0\xff\x01\x01\x00\xfe\xffa\x43\xbe\xb7\xe8\x01\0\0\0",
        b"\x28\xb5\x2f\xfd\x20\x01\x09\0\0a",
    ];
    bodies.iter().for_each(|body| assert_eq!(compression::inflate(body), Ok(b"a".into())));
    messages.extend(bodies.map(|body| message(compressed.clone(), body)));
    messages
}

/// Agrees with a plain reading of the whole stream, wherever it is cut.
fn split_stream(stream: &[u8]) {
    let (mut rest, mut expected, mut error) = (stream, Vec::new(), None);
    while let Some((&[flag, length @ ..], after)) = rest.split_first_chunk::<PREFIX_BYTES>() {
        let length = u32::from_be_bytes(length) as usize;
        error = (flag != 0).then_some(FramingError::Compressed);
        error =
            error.or((length > LIMIT).then_some(FramingError::TooLarge { length, limit: LIMIT }));
        let Some(message) = after.get(..length).filter(|_| error.is_none()) else { break };
        expected.push(message);
        rest = &after[length..];
    }
    let (mut splitter, mut found) = (Splitter::new(LIMIT), Vec::new());
    let piece = stream.last().map_or(1, |&last| usize::from(last) + 1);
    let outcome = stream.chunks(piece).try_for_each(|chunk| {
        splitter.push(Bytes::copy_from_slice(chunk));
        while let Some(message) = splitter.take()? {
            found.push(message);
        }
        Ok(())
    });
    assert_eq!(found, expected);
    assert!(outcome.is_err() || splitter.held_bytes() == rest.len());
    assert_eq!(outcome.err(), error);
}

/// The check of a send's shape refuses nothing that is within its limits.
fn decode_request(bytes: &[u8]) {
    let bytes = Bytes::copy_from_slice(bytes);
    for &method in Method::ALL {
        let decoded = Request::decode(method, bytes.clone());
        if method == Method::SendMessage && bytes.len() < 2048 {
            let ours = if let Ok(Request::Send(request)) = decoded { Some(request) } else { None };
            assert_eq!(ours, SendMessageRequest::decode(bytes.clone()).ok());
        }
    }
}

/// What a producer sends and the broker accepts is what a consumer gets.
fn send_and_receive(bytes: &[u8]) {
    let Ok(sent) = Message::decode(bytes) else { return };
    with_broker(|world| {
        let (now, max_delay) = (world.now().wall, world.config.broker.timers.max_delay);
        let Ok(inbound) = Inbound::of(sent.clone(), TOPIC, now, max_delay) else { return };
        let stored = Sent { properties: inbound.properties, ..Sent::new(TOPIC, 0, inbound.body) };
        let Ok(position) = world.send(&stored).map(|sent| sent.stamp.position) else { return };
        let stored = world.run(async |broker| broker.record_at(position).await).unwrap().record;
        assert_same(sent, outbound_message(&stored, &Record::decode(&stored).unwrap()));
    });
}

fn assert_same(mut sent: Message, received: Message) {
    let (ours, theirs) = (sent.system_properties.unwrap(), received.system_properties.unwrap());
    if ours.body_encoding() == Encoding::Gzip {
        sent.body = compression::inflate(&sent.body).unwrap().into();
    }
    assert_eq!(received.body, sent.body);
    assert_eq!((&theirs.message_id, theirs.tag()), (&ours.message_id, ours.tag()));
    assert!(theirs.keys.iter().eq(ours.keys.join(" ").split(' ').filter(|key| !key.is_empty())));
    // As in RocketMQ, a user may set these through their stored names.
    let stored_names =
        [properties::SHARDING_KEY, properties::TRACE_CONTEXT, properties::IMMUNITY_SECONDS];
    if sent.user_properties.iter().all(|property| !stored_names.contains(&&*property.name)) {
        assert_eq!(received.user_properties, sent.user_properties);
        assert_eq!(theirs.message_group(), ours.message_group());
        assert_eq!(theirs.trace_context(), ours.trace_context());
    }
}

/// Whatever a Remoting client has stored can be given to a gRPC client.
fn convert_record(bytes: &[u8]) {
    let stored = Bytes::copy_from_slice(bytes);
    let Some(record) = Record::decode(&stored) else { return };
    let message = outbound_message(&stored, &record);
    assert!(message.user_properties.iter().all(|it| !properties::is_reserved(&it.name)));
    assert!(!message.system_properties.as_ref().unwrap().message_id.is_empty());
    assert_eq!(Message::decode(&message.encode_to_vec()[..]), Ok(message));
}

fn scope(group: &str) -> Scope {
    Scope::new(TopicId(1), group.into())
}

fn text_seeds() -> Vec<Vec<u8>> {
    let receipt = Receipt { queue: QueueId(3), offset: QueueOffset(70), popped_at: 1_800_000 };
    let authorization = GrpcAuthorization::write("user", SECRET, DATE);
    texts(&["2999870u", &scope("billing").handle(receipt), &authorization])
}

/// A timeout, a receipt handle or an `authorization` header.
fn read_text(bytes: &[u8]) {
    let text = &*String::from_utf8_lossy(bytes);
    if let Some(timeout) = metadata::parse_timeout(text) {
        let (number, unit) = text.split_at(text.len() - 1);
        let one = metadata::parse_timeout(&format!("1{unit}")).unwrap();
        assert_eq!(timeout.as_nanos(), number.parse::<u128>().unwrap() * one.as_nanos());
    }
    let (ours, other) = (scope("billing"), scope("shipping"));
    if let Ok(receipt) = ours.receipt(text) {
        assert_eq!(ours.receipt(&ours.handle(receipt)), Ok(receipt));
        assert!(other.receipt(text).is_err());
    }
    if GrpcAuthorization::parse(text).is_some_and(|it| it.is_signed(SECRET, DATE.as_bytes())) {
        let genuine = GrpcAuthorization::write("user", SECRET, DATE);
        assert!(text.to_ascii_uppercase().contains(genuine.rsplit_once('=').unwrap().1));
    }
}
