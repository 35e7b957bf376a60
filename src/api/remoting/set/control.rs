//! The frames that the two ends of a link send each other, between those of the client.
//!
//! A relay never passes on a client's request with one of these codes.

use crate::wire::codes::request as code;
use crate::wire::frame::{FrameWriter, Head};
use crate::wire::header::{Encoding, Header};

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Control<'a> {
    /// From the relay, first: the address of its member, and whether the client's routes have aids.
    Hello { member: &'a str, has_aids: bool },
    /// From the relay: an earlier leader may have served the next request already.
    Repeat,
    /// From the leader: the request with this `opaque` has ended, and has no reply.
    Done(i32),
    /// From the leader, last: it has taken this many of the link's frames, and none after them.
    End { taken: u64 },
}

pub(super) fn is_control(request_code: i32) -> bool {
    (code::LINK_HELLO..=code::LINK_END).contains(&request_code)
}

impl<'a> Control<'a> {
    pub fn read(header: &'a Header) -> Option<Self> {
        Some(match header.code {
            _ if header.is_response() => return None,
            code::LINK_HELLO => Self::Hello {
                member: header.field("member")?,
                has_aids: header.field("aids") == Some("1"),
            },
            code::LINK_REPEAT => Self::Repeat,
            code::LINK_DONE => Self::Done(header.opaque),
            code::LINK_END => Self::End { taken: header.field("taken")?.parse().ok()? },
            _ => return None,
        })
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        let start = |out, code, opaque| {
            FrameWriter::new(out, Head::one_way(Encoding::RocketMq, code, opaque))
        };
        let frame = match *self {
            Self::Hello { member, has_aids } => start(out, code::LINK_HELLO, 0)
                .field("member", member)
                .number("aids", u8::from(has_aids)),
            Self::Repeat => start(out, code::LINK_REPEAT, 0),
            Self::Done(opaque) => start(out, code::LINK_DONE, opaque),
            Self::End { taken } => start(out, code::LINK_END, 0).number("taken", taken),
        };
        frame.finish(&[]);
    }
}
