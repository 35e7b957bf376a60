//! The messages that members send each other once a link is made.

use crate::Check;
use bytes::{Bytes, BytesMut};
use ringmq::model::{LogPosition, TopicId};
use ringmq::replica::wire::{
    self, Body, FounderReport, Head, LENGTH_BYTES, LeaderReport, Message, RaftKind, RaftMessage,
    Report,
};
use ringmq::replica::{DiskUse, Membership, Phase, Profile};
use ringmq::store::commit_log::frame::{FrameHeader, HEADER_BYTES};
use ringmq::store::commit_log::segment::Segment;
use ringmq::store::commit_log::{entry, mix};
use ringmq::store::{EntryKind, Envelope, Frame, LoggedMembers};
use ringmq::wire::record::Stamp;

pub const MESSAGES: Check = Check { run: round_trip, seeds };
/// The fuzzer cannot keep a frame's checksums true, so this check puts its input into a true frame.
pub const LISTS_OF_MEMBERS: Check = Check {
    run: |list| round_trip(&body_of(&append(list))),
    seeds: || vec![Membership::default().encode().into()],
};

fn body_of(message: &Message) -> Vec<u8> {
    let bytes = message.encode().concat();
    let (length, body) = bytes.split_first_chunk::<LENGTH_BYTES>().unwrap();
    assert_eq!(wire::length_of(*length), Ok(body.len()));
    body.into()
}

fn message(body: Body, frames: Vec<Frame>) -> Message {
    Message { head: Head { set_id: 7, from: 1, address: "a:1".into(), to: 2, body }, frames }
}

fn raft(kind: RaftKind) -> Body {
    let (reject, reject_hint, context) = Default::default();
    Body::Raft(RaftMessage {
        kind,
        term: 3,
        index: 8,
        log_term: 2,
        commit: 8,
        commit_term: 2,
        reject,
        reject_hint,
        context,
    })
}

fn append(list: &[u8]) -> Message {
    let segment = Segment { base: LogPosition(0), size: 1 << 20, salt: 5 };
    let (position, mut entries) = (segment.first_frame(), BytesMut::new());
    let payload = LoggedMembers { epoch: 3, members: Bytes::copy_from_slice(list) }.encode();
    Envelope::new(EntryKind::MEMBERS, TopicId(0)).write_payload(&mut entries, &payload);
    let stamp = Stamp { position: position.plus(HEADER_BYTES), ..Stamp::default() };
    let checksum = entry::stamp(&mut entries, &stamp, segment.salt);
    let header = FrameHeader {
        seals: false,
        is_rewritten: false,
        salt: segment.salt,
        epoch: 3,
        entry_bytes: entries.len() as u32,
        sequence: 9,
        position,
        synced: position,
        time: 1,
        running: 1,
        previous_checksum: 0,
        entries_checksum: mix(0, checksum) as u32,
    };
    let entries = [entries.freeze()].into_iter().collect();
    let frame = Frame { header, link: header.encode().1, segment, next: None, entries };
    message(raft(RaftKind::Append), vec![frame])
}

fn seeds() -> Vec<Vec<u8>> {
    let (membership, followers) = (Membership::default(), Vec::new());
    let report = Report {
        profile: Profile { version: "1".into(), host: "a".into(), ..Profile::default() },
        kinds: vec![EntryKind::MESSAGE],
        room: Default::default(),
        wall: 1,
        phase: Phase::Running,
        disk: DiskUse::default(),
        is_stopping: false,
        avoids_leading: false,
        wants_admission: false,
        wanted_seal: None,
        founder: Some(FounderReport { peers: vec!["a:1".into()], has_data: true }),
        leader: Some(LeaderReport { term: 3, is_serving: true, running: 1, membership, followers }),
    };
    let messages = [
        message(Body::Report(Box::new(report)), Vec::new()),
        message(raft(RaftKind::Heartbeat), Vec::new()),
        append(&Membership::default().encode()),
    ];
    let seeds = messages.each_ref().map(body_of);
    seeds.iter().for_each(|seed| drop(wire::decode(seed.clone().into()).expect("a true message")));
    seeds.into()
}

fn round_trip(bytes: &[u8]) {
    let Ok(message) = wire::decode(Bytes::copy_from_slice(bytes)) else { return };
    assert!(message.head.address.bytes().all(|byte| byte.is_ascii_graphic()));
    assert!(message.frames.is_empty() || message.is_append());
    assert!(message.frames.windows(2).all(|pair| pair[0].sequence() + 1 == pair[1].sequence()));
    let encoded = body_of(&message);
    assert_eq!(body_of(&wire::decode(encoded.clone().into()).unwrap()), encoded);
}
