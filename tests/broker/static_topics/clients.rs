//! Clients that do not know logic queues.

use super::{A, Cluster, GROUP};
use ringmq::client::{Pull, Request};
use ringmq::wire::codes::{request, response};
use ringmq::wire::frame::Head;
use ringmq::wire::header::Encoding;
use support::static_topic::TOPIC;

/// Java 4.9.8, and what the Go client calls itself.
const OLD_VERSIONS: [u16; 2] = [409, 317];
/// In a frame of the ROCKETMQ encoding: behind two lengths, the code and the language.
const VERSION_AT: usize = 11;

#[test]
fn a_client_before_version_5_can_neither_join_nor_pull_nor_commit() {
    let cluster = Cluster::start(1);
    cluster.send(A, 0..2);
    let mut client = cluster.on(A);
    client.create_topic("plain", 1).unwrap();
    let mut call_as = |version: u16, request: &Request| {
        let mut frame = Vec::new();
        request.encode(&mut frame, Head::request(Encoding::RocketMq, request.code, 1));
        frame[VERSION_AT..][..2].copy_from_slice(&version.to_be_bytes());
        client.write_bytes(&frame).unwrap();
        client.next_response().unwrap()
    };

    for version in OLD_VERSIONS {
        for request in [
            Request::consumer_heartbeat("old", GROUP, &[("plain", "*"), (TOPIC, "*")]),
            Request::pull(&Pull::new(GROUP, TOPIC, 0, 0)),
            Request::commit_offset(GROUP, TOPIC, 0, 2),
        ] {
            let answer = call_as(version, &request);
            assert_eq!(answer.code(), response::NO_PERMISSION, "request {}", request.code);
            assert!(answer.remark().contains("use the Java client 5.0"), "{}", answer.remark());
        }
        let of_plain = Request::consumer_heartbeat("old", "other", &[("plain", "*")]);
        call_as(version, &of_plain).success().unwrap();
    }

    assert_eq!(cluster.committed(A, GROUP), None);
    let members = Request::new(request::GROUP_MEMBERS).field("consumerGroup", GROUP);
    assert!(cluster.on(A).call_ok(&members).is_err());
}
