//! gRPC draws on the same shares of memory as Remoting.

use crate::channel::Channel;
use crate::requests::*;
use ringmq::client::{Message as RemotingMessage, Request};
use ringmq::wire::codes::response::BUSY;
use ringmq::wire::grpc::*;
use std::io::{Read, Write};
use std::net::TcpStream;
use support::{PATIENCE, Server, wait_until};

const SMALL: [&str; 3] = ["--memory-limit=256MiB", "--cores=1", "--segment-size=16MiB"];

#[test]
fn slow_requests_take_from_remotings_share_and_then_make_way() {
    let server = Server::start(&SMALL);
    let messages = vec![message("orders", vec![0; 4 << 20])];
    let request = framing::encode(&SendMessageRequest { messages });
    let channels: Vec<_> = (0..4).map(|_| Channel::open(&server, "slow")).collect();
    let start = |channel: &Channel| {
        let mut call = channel.start(Method::SendMessage.path());
        call.write(request.slice(..request.len() - 1), false);
        call
    };

    // Together they take more than half of the share, and leave no room for a fifth.
    let calls: Vec<_> = channels.iter().map(start).collect();

    wait_until("one makes way", || server.log().contains("large or slow requests"));
    let mut remoting = server.connect();
    let large = Request::send("other", 0, &RemotingMessage::new(vec![0; 4 << 20]));
    wait_until("Remoting has room", || remoting.call(&large).unwrap().code() != BUSY);
    assert_eq!(remoting.max_offset("other", 0).unwrap(), 1);
    drop(calls);
}

#[test]
fn consumers_that_never_read_are_reset_and_one_that_reads_goes_on() {
    let server = Server::start(&SMALL);
    let reader = Channel::open(&server, "reader");
    reader.send(message("orders", vec![b'm'; 4 << 20]));
    let of_group = |name: &str| ReceiveMessageRequest { group: named(name), ..poll("orders") };

    // Nobody takes from these calls, so their windows stay shut.
    let deaf: Vec<_> = (0..4)
        .map(|number| {
            let channel = Channel::open(&server, "deaf");
            let call = channel.start_with(Method::ReceiveMessage, &of_group(&format!("g{number}")));
            (channel, call)
        })
        .collect();

    wait_until("one is reset", || server.log().contains("does not read its replies"));
    wait_until("a reader gets the message", || {
        received(reader.start_with(Method::ReceiveMessage, &of_group("reads"))).1.len() == 1
    });
    drop(deaf);
}

#[test]
fn connections_past_the_share_are_closed() {
    // 48 MiB hold fewer than this many of 64 KiB.
    const TOO_MANY: usize = 770;
    let server = Server::start(&SMALL);
    let try_one = |_| {
        let mut stream = TcpStream::connect(server.grpc).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0").ok()?;
        stream.read_exact(&mut [0; 9]).ok().map(|()| stream)
    };

    let open: Vec<_> = (0..TOO_MANY).map_while(try_one).collect();

    assert!((700..TOO_MANY).contains(&open.len()), "{}", open.len());
    drop(open);
    wait_until("there is room again", || try_one(0).is_some());
}
