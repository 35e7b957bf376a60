//! What one protocol sends, the other consumes.

use crate::channel::Channel;
use crate::requests::*;
use flate2::Compression;
use flate2::read::{GzEncoder, ZlibEncoder};
use ringmq::client::{self, Pull, Request};
use ringmq::wire::grpc::*;
use std::io::Read;
use support::Server;

fn all_of(mut reader: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes).unwrap();
    bytes
}

fn gzipped(plain: &[u8]) -> Message {
    let body = all_of(GzEncoder::new(plain, Compression::best()));
    message_with("orders", body, |system| system.set_body_encoding(Encoding::Gzip))
}

fn send_zlib(
    server: &Server,
    plain: &[u8],
    change: impl FnOnce(client::Message) -> client::Message,
) {
    let message =
        change(client::Message::new(all_of(ZlibEncoder::new(plain, Compression::best()))));
    let request = Request::send("orders", 0, &message).without("f").field("f", 0x301);
    server.connect().call_ok(&request).unwrap();
}

#[test]
fn an_auto_created_dead_letter_topic_has_one_queue_whatever_the_protocol() {
    let server = Server::start(&[]);
    let mut remoting = server.connect();

    remoting.send("%DLQ%billing", 0, &client::Message::new("failed")).unwrap();
    Channel::open(&server, "client").send(message("%DLQ%shipping", "failed"));

    for topic in ["%DLQ%billing", "%DLQ%shipping"] {
        let queues = &remoting.route(topic).unwrap().queue_datas[0];
        assert_eq!((queues.read_queue_nums, queues.write_queue_nums), (1, 1), "{topic}");
    }
}

#[test]
fn remoting_reads_what_grpc_sent() {
    let server = Server::start(&[]);
    server.connect().create_topic("orders", 1).unwrap();
    let mut sent = Message { user_properties: vec![property("amount", "5")], ..gzipped(b"paid") };
    let system = sent.system_properties.as_mut().unwrap();
    (system.tag, system.keys) = (Some("t".into()), vec!["k1".into(), "k2".into()]);
    system.message_group = Some("o-1".into());

    let id = Channel::open(&server, "client").send(sent).message_id;

    let pulled = server.connect().pull(&Pull::new("billing", "orders", 0, 0)).unwrap().response;
    let record = pulled.records().unwrap()[0];
    let names = ["UNIQ_KEY", "TAGS", "KEYS", "__SHARDINGKEY", "amount"];
    assert_eq!(names.map(|name| record.property(name).unwrap()), [&id, "t", "k1 k2", "o-1", "5"]);
    assert_eq!((record.body, record.sys_flag), (&b"paid"[..], 0));
}

#[test]
fn grpc_reads_what_remoting_sent() {
    let server = Server::start(&[]);
    let pairs = [("UNIQ_KEY", "ID1"), ("TAGS", "t"), ("KEYS", "k1 k2"), ("WAIT", "true")];
    let pairs = pairs.into_iter().chain([("__SHARDINGKEY", "o-1"), ("amount", "5")]);
    send_zlib(&server, b"paid", |message| {
        pairs.fold(message, |it, pair| it.property(pair.0, pair.1))
    });

    let got = Channel::open(&server, "client").receive(&poll("orders")).remove(0);

    let system = system(&got);
    assert_eq!((&got.body[..], system.body_encoding()), (&b"paid"[..], Encoding::Identity));
    assert_eq!((&*system.message_id, system.tag(), system.message_group()), ("ID1", "t", "o-1"));
    assert_eq!(
        (system.keys.join("+"), &got.user_properties[..]),
        ("k1+k2".into(), &[property("amount", "5")][..])
    );
}

#[test]
fn decompression_stops_at_the_limit_of_a_body() {
    let server = Server::start(&[]);
    let (channel, largest) = (Channel::open(&server, "client"), vec![0; 4 << 20]);
    let bomb = [&largest[..], b"!"].concat();
    assert_status(channel.try_send(vec![gzipped(&bomb)]), Code::BodyTooLarge, "decompressed");
    assert_status(
        channel.try_send(vec![gzipped(&largest); 3]),
        Code::PayloadTooLarge,
        "decompressed",
    );

    send_zlib(&server, b"before", |message| message);
    send_zlib(&server, &bomb, |message| message);
    send_zlib(&server, &largest, |message| message);
    send_zlib(&server, b"small", |message| message);

    // What cannot be inflated goes alone, and the largest fills a reply. None is counted twice.
    let replies = [(); 4].map(|()| channel.receive(&poll("orders")));
    let [[_], [kept], [full], [small]] = replies.each_ref().map(|reply| &reply[..]) else {
        panic!()
    };
    assert_eq!(system(kept).body_encoding(), Encoding::Gzip);
    assert!(all_of(flate2::read::ZlibDecoder::new(&kept.body[..])) == bomb && full.body == largest);
    assert_eq!((&small.body[..], system(small).delivery_attempt()), (&b"small"[..], 1));
}
