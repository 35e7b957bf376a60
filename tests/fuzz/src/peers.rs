//! The peer port's handshake, over a real socket, and what members send each other after it.

use crate::{Check, member_messages};
use futures_lite::future::{block_on, poll_once};
use ringmq::peer::wire::{self, Hello, PROOF_BYTES};
use ringmq::peer::{Dialer, Purpose, RelayHeader, RelayProtocol};
use ringmq::replica::{SetHandle, SetStatus};
use ringmq::wire::grpc::relayed::{DRAIN_FRAME, FrameWatch};
use std::io::Write;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::LazyLock;

pub const CHECKS: &[Check] = &[
    member_messages::MESSAGES,
    member_messages::LISTS_OF_MEMBERS,
    Check { run: handshake_without_secret, seeds: || hellos(false) },
    Check { run: handshake_with_secret, seeds: || hellos(true) },
    Check {
        run: relayed_frames,
        seeds: || vec![[DRAIN_FRAME, [0, 0, 1, 1, 4, 0, 0, 0, 1]].concat()],
    },
];

const SET_ID: u64 = 7;

static LISTENER: LazyLock<TcpListener> =
    LazyLock::new(|| TcpListener::bind("127.0.0.1:0").unwrap());
static OPEN: LazyLock<Dialer> = LazyLock::new(|| dialer(None));
static GUARDED: LazyLock<Dialer> = LazyLock::new(|| dialer(Some(b"the secret of this set")));

fn dialer(secret: Option<&[u8]>) -> Dialer {
    let status = SetStatus { set_id: SET_ID, ..SetStatus::default() };
    Dialer::new(secret, SetHandle::new(status, |_, _| {})).unwrap()
}

fn hellos(has_secret: bool) -> Vec<Vec<u8>> {
    let [client, dialled] = ["[2001:db8::1]:4000", "192.0.2.1:8081"].map(|it| it.parse().unwrap());
    let header = RelayHeader { protocol: RelayProtocol::Grpc, client, dialled, is_tls: true };
    let hello = |purpose| {
        let body = wire::encode(&Hello { set_id: SET_ID, purpose });
        [&wire::preface(has_secret)[..], &[body.len() as u8], &body, &[0; PROOF_BYTES]].concat()
    };
    [Purpose::Messages, Purpose::Files, Purpose::Relay(header)].map(hello).into()
}

/// The purpose for which the member would admit a caller that sends these bytes and no more.
fn admitted(member: &Dialer, bytes: &[u8]) -> Option<Purpose> {
    let mut caller = TcpStream::connect(LISTENER.local_addr().unwrap()).unwrap();
    let (socket, from) = LISTENER.accept().unwrap();
    // The socket blocks, so the handshake ends in one poll.
    caller.write_all(bytes).and_then(|()| caller.shutdown(Shutdown::Write)).unwrap();
    // A reset leaves no port in TIME_WAIT, which would soon use them all up.
    let _keep_open = socket.try_clone().unwrap();
    let incoming = block_on(poll_once(member.accept(socket, from))).expect("it has all its input");
    rustix::net::connect_unspec(&caller).unwrap();
    incoming.ok().map(|incoming| incoming.purpose)
}

fn handshake_without_secret(bytes: &[u8]) {
    let plain_reading = || {
        let (&length, rest) = bytes.strip_prefix(&wire::preface(false))?.split_first()?;
        let (body, rest) = rest.split_at_checked(length.into())?;
        let hello = wire::decode::<Hello>(body).ok().filter(|_| rest.len() >= PROOF_BYTES)?;
        assert_eq!(wire::decode(&wire::encode(&hello)), Ok(hello));
        [0, SET_ID].contains(&hello.set_id).then_some(hello.purpose)
    };
    assert_eq!(admitted(&OPEN, bytes), plain_reading());
}

fn handshake_with_secret(bytes: &[u8]) {
    assert_eq!(admitted(&GUARDED, bytes), None);
}

fn relayed_frames(frames: &[u8]) {
    let (mut rest, mut is_gap, mut has_drain) = (frames, false, false);
    while let Some((header, later)) = rest.split_first_chunk::<9>() {
        let length = u32::from_be_bytes([0, header[0], header[1], header[2]]) as usize;
        has_drain |= *header == DRAIN_FRAME;
        is_gap = later.len() == length && (![1, 9].contains(&header[3]) || header[4] & 4 != 0);
        rest = later.get(length..).unwrap_or_default();
    }
    let mut watch = FrameWatch::default();
    watch.read(&[0; 24]);
    frames.chunks(frames.len() % 17 + 1).for_each(|part| watch.read(part));
    assert_eq!((watch.is_at_gap(), watch.has_seen_drain()), (is_gap, has_drain));
}
