//! Remoting's frames.

use crate::{Check, bodies};
use ringmq::client::{Inbox, Message, Pull, Request};
use ringmq::wire::frame::{self, Frame, Head, Split};
use ringmq::wire::header::Encoding;
use std::io::Read;

pub const CHECKS: &[Check] =
    &[Check { run: split_stream, seeds: streams }, bodies::ANSWERS, bodies::MAPPINGS];

/// Typical requests, each as a frame.
pub fn requests(encoding: Encoding) -> Vec<Vec<u8>> {
    let message = Message::default().property("TAGS", "paid").property("note", "\"é\" 😀\n");
    let requests = [
        Request::route("orders"),
        Request::send("orders", 1, &message).body("a body"),
        Request::pull(&Pull::new("billing", "orders", 1, 7)),
        Request::consumer_heartbeat("client@1", "billing", &[("orders", "*")]),
    ];
    let encode = |request: &Request| {
        let head = Head { remark: "a remark", ..Head::request(encoding, request.code, 7) };
        let mut bytes = Vec::new();
        request.encode(&mut bytes, head);
        bytes
    };
    requests.iter().map(encode).collect()
}

fn streams() -> Vec<Vec<u8>> {
    let mut streams = [Encoding::Json, Encoding::RocketMq].map(requests).concat();
    streams.push(streams.concat());
    streams
}

fn bytes_of(frame: &Frame<'_>) -> Vec<u8> {
    let length = (4 + frame.header.len() + frame.body.len()) as u32;
    let second = u32::from(frame.encoding == Encoding::RocketMq) << 24 | frame.header.len() as u32;
    [&length.to_be_bytes(), &second.to_be_bytes(), frame.header, frame.body].concat()
}

/// Each frame is exactly the bytes that it took, and the cuts between reads change nothing.
fn split_stream(stream: &[u8]) {
    let (mut rest, mut whole) = (stream, Vec::new());
    let error = loop {
        match frame::split(rest) {
            Ok(Split::Whole(frame, taken)) => {
                whole.push(bytes_of(&frame));
                assert_eq!(whole.last().unwrap(), rest.split_off(..taken).unwrap());
            }
            Ok(Split::Needs(needed)) => {
                assert!(rest.len() < needed && needed <= frame::MAX_BYTES + 4);
                // The inbox would spend the run on making room for it.
                if needed > 1 << 16 {
                    return;
                }
                break None;
            }
            Err(error) => break Some(error),
        }
    };

    let piece = stream.last().map_or(1, |&last| u64::from(last) + 1);
    let (mut inbox, mut source, mut pieced) = (Inbox::with_capacity(16), stream, Vec::new());
    let mut read_all = || {
        while inbox.fill((&mut source).take(piece)).unwrap() > 0 {
            while let Some(frame) = inbox.next_frame()? {
                pieced.push(bytes_of(&frame));
            }
        }
        Ok(())
    };
    assert_eq!(read_all().err(), error);
    assert_eq!(pieced, whole);
}
