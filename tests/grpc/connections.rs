//! TLS, the limits of a connection, and a stop.

use crate::channel::{Call, Channel};
use crate::requests::*;
use ringmq::wire::grpc::*;
use std::io::{Read, Write};
use std::net::TcpStream;
use support::{PATIENCE, Server, wait_until};

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u32).to_be_bytes();
    [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

/// Returns when the broker has closed the connection.
fn assert_closed_after(server: &Server, bytes: &[u8]) {
    let mut stream = TcpStream::connect(server.grpc).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    // The broker may close it before all is written.
    let _ = stream.write_all(bytes);
    if let Err(error) = stream.read_to_end(&mut Vec::new()) {
        assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
    }
}

#[test]
fn one_port_takes_tls_and_cleartext_and_the_certificate_is_kept() {
    let flags = ["--segment-size=16MiB"];
    let mut server = Server::start(&flags);
    let certificate =
        |server: &Server| std::fs::read(server.data_dir().join("tls-cert.pem")).unwrap();
    let (first, body) =
        (certificate(&server), Vec::from_iter((0..4 << 20).map(|n| (n % 251) as u8)));

    Channel::open_tls(&server, "client").send(message("orders", body.clone()));
    server.stop();
    server.start_again(&flags);

    assert_eq!(certificate(&server), first);
    for (group, open) in [("plain", Channel::open as fn(_, _) -> _), ("secure", Channel::open_tls)]
    {
        let request = ReceiveMessageRequest { group: named(group), ..poll("orders") };
        assert!(open(&server, "client").receive(&request)[0].body == body);
    }
}

#[test]
fn garbage_and_floods_close_their_own_connection_only() {
    let server = Server::start(&[]);
    let channel = Channel::open(&server, "client");
    // `:method POST`, `:scheme http` and `:path /`, from HPACK's static table.
    let headers = [0x83, 0x86, 0x84];
    let reset =
        |n: u32| [frame(1, 4, 2 * n + 1, &headers), frame(3, 0, 2 * n + 1, &[0, 0, 0, 8])].concat();
    let resets: Vec<_> = (0..50_000).flat_map(reset).collect();
    let endless_headers =
        [frame(1, 0, 1, &headers), frame(9, 0, 1, &[0x90; 16_000]).repeat(200)].concat();

    assert_closed_after(&server, b"GET / HTTP/1.1\r\nHost: broker\r\n\r\n");
    assert_closed_after(&server, &[0x16; 600]);
    assert_closed_after(&server, &[PREFACE, &resets].concat());
    assert_closed_after(&server, &[PREFACE, &endless_headers].concat());

    channel.send(message("orders", "unharmed"));
}

#[test]
fn large_headers_are_refused() {
    let server = Server::start(&[]);
    let mut channel = Channel::open(&server, "client");
    channel.headers.insert("x-padding", "x".repeat(17 << 10).parse().unwrap());

    assert_eq!(channel.start_with(Method::Heartbeat, &()).head().status(), 431);
}

#[test]
fn unfinished_requests_are_refused_beyond_a_connections_share_which_comes_back() {
    let server = Server::start(&["--segment-size=16MiB"]);
    let channel = Channel::open(&server, "client");
    let messages = vec![message("orders", vec![0; 4 << 20])];
    let request = framing::encode(&SendMessageRequest { messages: messages.clone() });
    let start = |_| {
        let mut call = channel.start(Method::SendMessage.path());
        call.write(request.slice(..request.len() - 1), false);
        call
    };

    let mut calls: Vec<_> = (0..17).map(start).collect();

    wait_until("one is answered", || calls.iter_mut().any(Call::has_reply));
    let reply = calls.iter_mut().find_map(|call| call.has_reply().then(|| call.next())).unwrap();
    let reply: StatusResponse = reply.unwrap();
    assert_status(reply.status.unwrap(), Code::TooManyRequests, "");
    Channel::open(&server, "other").send(message("orders", "unharmed"));
    calls.into_iter().for_each(|call| call.cancel());
    wait_until("there is room again", || channel.try_send(messages.clone()) == Status::ok());
}

#[test]
fn a_stop_answers_the_calls_in_hand() {
    let mut server = Server::start(&[]);
    let channel = Channel::open(&server, "client");
    let mut telemetry = channel.start_telemetry(producer_settings(&["orders"]));
    telemetry.settings();
    let request =
        framing::encode(&SendMessageRequest { messages: vec![message("orders", "last")] });
    let mut send = channel.start(Method::SendMessage.path());
    send.write(request.slice(..9), false);
    channel.route("orders");
    let waiting = channel.start_waiting(&poll("quiet"));

    std::thread::scope(|scope| {
        scope.spawn(|| server.stop());
        assert_eq!(telemetry.ending(), (14, "the broker is stopping".into()));
        send.write(request.slice(9..), true);
        assert_eq!(send.next::<StatusResponse>().unwrap().status, Some(Status::ok()));
        assert_status(received(waiting).0, Code::MessageNotFound, "");
    });

    server.start_again(&[]);
    assert_eq!(bodies(&Channel::open(&server, "client").receive(&poll("orders"))), ["last"]);
}
