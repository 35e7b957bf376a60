//! The links between members: first a peer port in this process, and then that of a real set.

use flume::Receiver;
use ringmq::client::Message;
use ringmq::peer::wire::{self, PREFACE_BYTES};
use ringmq::peer::{
    BlockingLink, Dialer, LinkError, Mismatch, Purpose, RelayHeader, RelayProtocol,
};
use ringmq::replica::{SetHandle, SetStatus};
use ringmq::runtime::{self, ExecutorSettings};
use ringmq::server::peer_port::{self, Handlers};
use std::future::poll_fn;
use std::io::{ErrorKind, IoSlice, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use support::guarded::secret_file;
use support::{Client, PATIENCE, Set, scratch_folder, wait_until};

const SECRET: Option<&str> = Some("the secret of this set");
const OTHER_SECRET: Option<&str> = Some("the secret of another set");

fn dialer(secret: Option<&str>, set_id: u64) -> Dialer {
    let set = SetHandle::new(SetStatus { set_id, ..SetStatus::default() }, |_, _| {});
    Dialer::new(secret.map(str::as_bytes), set).unwrap()
}

fn relay() -> Purpose {
    let [client, dialled] = ["[2001:db8::1]:4000", "192.0.2.1:8081"].map(|it| it.parse().unwrap());
    Purpose::Relay(RelayHeader { protocol: RelayProtocol::Grpc, client, dialled, is_tls: true })
}

/// Returns its address, and the links that it admits.
fn start_port(dialer: Dialer) -> (SocketAddr, Receiver<(Purpose, BlockingLink)>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, (sender, links)) = (listener.local_addr().unwrap(), flume::bounded(1024));
    let [messages, files, relays] = [sender.clone(), sender.clone(), sender];
    let blocking = |stream| BlockingLink::new(stream).unwrap();
    let handlers = Handlers {
        messages: Box::new(move |it| drop(messages.send((Purpose::Messages, blocking(it))))),
        files: Box::new(move |link| drop(files.send((Purpose::Files, link)))),
        relay: Box::new(move |header| {
            let relays = relays.clone();
            Some(Box::new(move |it| drop(relays.send((Purpose::Relay(header), blocking(it))))))
        }),
    };
    peer_port::start(listener, dialer, handlers).unwrap();
    (address, links)
}

fn dial(dialer: &Dialer, port: SocketAddr) -> Result<BlockingLink, LinkError> {
    dialer.dial_blocking(&port.to_string(), Purpose::Files)
}

fn mismatch(dialer: &Dialer, port: SocketAddr) -> Option<Mismatch> {
    match dial(dialer, port) {
        Ok(_) => None,
        Err(LinkError::Mismatch(cause)) => Some(cause),
        Err(other) => panic!("{other}"),
    }
}

fn on_executor<F: Future<Output = ()> + 'static>(task: impl FnOnce() -> F + Send + 'static) {
    runtime::start_timer_thread().unwrap();
    let settings = ExecutorSettings { name: "test".into(), busy_poll: None };
    runtime::start_executor(settings, || runtime::spawn(task())).unwrap();
}

#[track_caller]
fn assert_closed(mut stream: TcpStream) {
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let end = stream.read_to_end(&mut Vec::new()).map_err(|error| error.kind());
    assert!(matches!(end, Ok(_) | Err(ErrorKind::ConnectionReset)), "{end:?}");
}

#[test]
fn a_link_of_each_purpose_carries_every_byte_both_ways() {
    let bytes: Vec<u8> = (0..300_000u32).map(|number| (number % 251) as u8).collect();
    for secret in [None, SECRET] {
        let (port, links) = start_port(dialer(secret, 7));
        for purpose in [Purpose::Messages, Purpose::Files, relay()] {
            let mut near = dialer(secret, 7).dial_blocking(&port.to_string(), purpose).unwrap();
            std::thread::scope(|scope| {
                scope.spawn(|| {
                    let (found, mut far) = links.recv_timeout(PATIENCE).unwrap();
                    let mut received = vec![0; bytes.len()];
                    far.read_exact(&mut received).and_then(|()| far.write_all(&received)).unwrap();
                    assert_eq!(found, purpose);
                });
                let mut echoed = Vec::new();
                near.write_all(&bytes).and_then(|()| near.read_to_end(&mut echoed)).unwrap();
                assert!(echoed == bytes);
            });
        }
    }
}

#[test]
fn an_executor_dials_many_relays_at_once_by_name_and_writes_in_parts() {
    // More than the port lets shake hands at a time.
    const RELAYS: usize = 300;
    for secret in [None, SECRET] {
        let (port, links) = start_port(dialer(secret, 7));
        on_executor(move || async move {
            let dialer = dialer(secret, 7);
            for dialer in std::iter::repeat_n(dialer, RELAYS) {
                runtime::spawn(async move {
                    let address = format!("localhost:{}", port.port());
                    let link = dialer.dial(&address, relay()).await.unwrap();
                    let parts = [&b"one "[..], b"", b"two"].map(IoSlice::new);
                    assert_eq!(
                        poll_fn(|it| link.poll_write_vectored(it, &parts)).await.unwrap(),
                        7
                    );
                    poll_fn(|context| link.poll_flush(context)).await.unwrap();
                });
            }
        });
        for _ in 0..RELAYS {
            let mut text = String::new();
            links.recv_timeout(PATIENCE).unwrap().1.read_to_string(&mut text).unwrap();
            assert_eq!(text, "one two");
        }
    }
}

#[test]
fn a_member_with_another_secret_or_set_is_told_why_it_is_refused() {
    let (guarded, links) = start_port(dialer(SECRET, 7));
    let (open, open_links) = start_port(dialer(None, 7));

    assert_eq!(mismatch(&dialer(OTHER_SECRET, 7), guarded), Some(Mismatch::WrongSecret));
    assert_eq!(mismatch(&dialer(None, 7), guarded), Some(Mismatch::NoSecretHere));
    assert_eq!(mismatch(&dialer(SECRET, 7), open), Some(Mismatch::NoSecretThere));
    assert_eq!(mismatch(&dialer(SECRET, 8), guarded), Some(Mismatch::OtherSet));
    assert_eq!(mismatch(&dialer(None, 8), open), Some(Mismatch::OtherSet));
    assert!(links.is_empty() && open_links.is_empty());

    // Either end may have yet to join.
    assert_eq!(mismatch(&dialer(SECRET, 0), guarded), None);
    assert_eq!(mismatch(&dialer(SECRET, 8), start_port(dialer(SECRET, 0)).0), None);
}

#[test]
fn a_ninth_copy_of_files_is_refused_until_one_has_ended() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (port, member) = (listener.local_addr().unwrap(), dialer(SECRET, 7));
    let handlers = Handlers {
        messages: Box::new(drop),
        files: Box::new(|mut link| {
            link.set_time_out(PATIENCE).unwrap();
            let _ = link.read(&mut [0]);
        }),
        relay: Box::new(|_| None),
    };
    peer_port::start(listener, member.clone(), handlers).unwrap();
    let mut copies = Vec::from_iter((0..8).map(|_| dial(&member, port).unwrap()));

    assert!(matches!(dial(&member, port), Err(LinkError::Busy)));
    assert!(matches!(member.dial_blocking(&port.to_string(), relay()), Err(LinkError::Busy)));
    member.dial_blocking(&port.to_string(), Purpose::Messages).unwrap();
    copies.pop();
    wait_until("there is room for a copy", || dial(&member, port).is_ok());
}

#[test]
fn idle_connections_keep_no_member_out_and_are_closed() {
    let (port, _links) = start_port(dialer(SECRET, 7));
    let idle = Vec::from_iter((0..300).map(|number| {
        let mut stream = TcpStream::connect(port).unwrap();
        stream.write_all(&wire::preface(true)[..number % (PREFACE_BYTES + 1)]).unwrap();
        stream
    }));

    assert_eq!(mismatch(&dialer(SECRET, 7), port), None);
    idle.into_iter().for_each(assert_closed);
}

#[test]
fn a_set_logs_why_it_refuses_each_stranger_and_goes_on_serving() {
    let folder = scratch_folder();
    let flag = secret_file(folder.path(), SECRET.unwrap(), 0o600).replace("admin", "peer");
    let set = Set::start(3, &[&flag]);
    let (leader, before) = (&set[set.leader()], set[set.leader()].status().unwrap());
    let has_logged = |text: &str| wait_until(text, || leader.log().contains(text));

    let mut later_version = wire::preface(true);
    later_version[PREFACE_BYTES - 2] += 1;
    let bad_handshake = [&wire::preface(true)[..], &[0xff; 64]].concat();
    for (bytes, cause) in [
        (&b"GET / HTTP/1.1\r\n\r\n"[..], "it speaks HTTP"),
        (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", "it speaks gRPC"),
        (b"\0\0\0\x40\0\0\0\x3c{\"code\":", "it speaks Remoting"),
        (b"\x1b[31m\nforged line", "it does not speak the peer protocol"),
        (&later_version, "it speaks version 2 of the peer protocol"),
        (&bad_handshake, "at the peer port failed"),
    ] {
        for _ in 0..3 {
            let mut stream = TcpStream::connect(leader.peer).unwrap();
            stream.write_all(bytes).unwrap();
            assert_closed(stream);
        }
        has_logged(cause);
    }
    for (stranger, cause) in [
        (dialer(OTHER_SECRET, before.set_id), "its peer secret differs"),
        (dialer(None, before.set_id), "it has no peer secret"),
        (dialer(SECRET, !before.set_id), "it belongs to another replica set"),
    ] {
        assert!(mismatch(&stranger, leader.peer).is_some());
        has_logged(cause);
    }
    assert!(leader.log().matches("it speaks HTTP").count() < 3);
    assert!(!leader.log().contains("forged"));
    for port in [leader.broker, leader.grpc, leader.http] {
        assert_eq!(mismatch(&dialer(SECRET, 0), port), Some(Mismatch::NotPeerPort), "{port}");
    }

    set.wait_until_all_vote();
    let mut client = set[set.follower()].connect();
    client.send_all("orders", 0, std::iter::once(Message::new("still here")));
    assert_eq!(client.read_queue("orders", 0), ["still here"]);
}
