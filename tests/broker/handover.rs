//! On two cores, a producer's connection moves to the second when the first is busy.

use ringmq::client::{Connection, Message, Request, Sent};
use ringmq::wire::codes::request;
use ringmq::wire::frame::{FrameWriter, Head};
use ringmq::wire::header::Encoding;
use support::{Client, Server, wait_until};

const BATCH: usize = 10;
const BATCHES_IN_A_BURST: usize = 20;
const BURST: usize = BATCH * BATCHES_IN_A_BURST;
/// So that the move finds sends unanswered, and others unread.
const BURSTS_IN_FLIGHT: usize = 4;

/// Sends until the connection has moved and somewhat beyond. Returns how many were acknowledged.
fn flood(server: &Server, producer: &mut Connection) -> usize {
    let mut burst = Vec::new();
    let messages: Vec<_> = (0..BURST).map(|number| Message::new(number.to_string())).collect();
    for (opaque, batch) in (0..).zip(messages.chunks(BATCH)) {
        let send = Request::send_batch("orders", 0, batch);
        send.encode(&mut burst, Head::request(Encoding::Json, send.code, opaque));
    }
    let mut acked = 0;
    let mut take_acks = |producer: &mut Connection| {
        for _ in 0..BATCHES_IN_A_BURST {
            let sent = Sent::from_response(producer.next_response().unwrap()).unwrap();
            assert_eq!(sent.offset, acked as u64);
            acked += BATCH;
        }
    };
    (1..BURSTS_IN_FLIGHT).for_each(|_| producer.write_bytes(&burst).unwrap());
    wait_until("the producer has moved", || {
        producer.write_bytes(&burst).unwrap();
        take_acks(producer);
        server.log().contains("moving producers")
    });
    producer.write_bytes(&burst).unwrap();
    (0..BURSTS_IN_FLIGHT).for_each(|_| take_acks(producer));
    acked
}

pub fn check_a_move(server: &Server, mut producer: Connection) {
    let heartbeat = |id| Request::consumer_heartbeat(id, "billing", &[("orders", "*")]);
    let mut other = server.connect();
    other.create_topic("orders", 1).unwrap();
    other.call_ok(&heartbeat("other")).unwrap();
    producer.call_ok(&heartbeat("producer")).unwrap();
    assert_eq!(producer.next_request().unwrap().code(), request::REBALANCE);

    let status = Request::new(request::CONSUMER_STATUS).field("consumerGroup", "billing");
    let asked = other.start(&status.field("clientId", "producer")).unwrap();
    let question = producer.next_request().unwrap();

    let acked = flood(server, &mut producer);

    let mut answer = Vec::new();
    let head = Head::response(Encoding::Json, 0, question.header.opaque);
    FrameWriter::new(&mut answer, head).finish(b"well");
    producer.write_bytes(&answer).unwrap();
    assert_eq!(other.response_to(asked).unwrap().body, b"well");

    let expected = (0..acked).map(|number| (number % BURST).to_string());
    assert!(other.read_queue("orders", 0).into_iter().eq(expected));
    // It is still a member, hears of a change, and leaves with its connection.
    drop(other);
    assert_eq!(producer.next_request().unwrap().code(), request::REBALANCE);
    let members = Request::new(request::GROUP_MEMBERS).field("consumerGroup", "billing");
    assert_eq!(producer.call_ok(&members).unwrap().body, br#"{"consumerIdList":["producer"]}"#);
    drop(producer);
    wait_until("the group is empty", || server.connect().call_ok(&members).is_err());
}

#[test]
fn a_moved_connection_keeps_its_order_and_its_membership() {
    let server = Server::start(&["--pack-until=1%", "--segment-size=16MiB"]);
    check_a_move(&server, server.connect());
}
