//! What members add to a gRPC client's bytes when one relays them to the leader.
//!
//! The leader first sends [`ACCEPTED`]. Until then the relay takes nothing from the client, and so can
//! still try another member. A member that stops slips [`DRAIN_FRAME`] in between the client's HTTP/2
//! frames, and the leader then winds the connection up as it would at its own stop.

pub const ACCEPTED: u8 = 1;
/// An empty frame of a type for private use, which HTTP/2 itself ignores.
pub const DRAIN_FRAME: [u8; HEADER_BYTES] = [0, 0, 0, 0xf7, 0, 0, 0, 0, 0];

const PREFACE_BYTES: usize = 24;
const HEADER_BYTES: usize = 9;
const HEADERS: u8 = 1;
const CONTINUATION: u8 = 9;
const END_HEADERS: u8 = 4;

/// Follows the frames that a client sends. It checks nothing, since h2 reads the same bytes.
pub struct FrameWatch {
    to_skip: usize,
    header: [u8; HEADER_BYTES],
    filled: usize,
    /// No frame may come before the client's first, or within a block of headers.
    may_insert_after: bool,
    has_seen_drain: bool,
}

impl Default for FrameWatch {
    fn default() -> Self {
        let (header, filled, may_insert_after, has_seen_drain) = Default::default();
        Self { to_skip: PREFACE_BYTES, header, filled, may_insert_after, has_seen_drain }
    }
}

impl FrameWatch {
    /// Whether a frame may be inserted after the bytes that were read.
    pub fn is_at_gap(&self) -> bool {
        self.to_skip == 0 && self.filled == 0 && self.may_insert_after
    }

    /// How many more bytes can be read without passing a gap. It is never zero.
    pub fn next_step(&self) -> usize {
        if self.to_skip > 0 { self.to_skip } else { HEADER_BYTES - self.filled }
    }

    pub fn has_seen_drain(&self) -> bool {
        self.has_seen_drain
    }

    pub fn read(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            let step;
            (step, bytes) = bytes.split_at(self.next_step().min(bytes.len()));
            if self.to_skip > 0 {
                self.to_skip -= step.len();
                continue;
            }
            self.header[self.filled..][..step.len()].copy_from_slice(step);
            self.filled = (self.filled + step.len()) % HEADER_BYTES;
            if self.filled == 0 {
                let [high, middle, low, kind, flags, ..] = self.header;
                self.to_skip = u32::from_be_bytes([0, high, middle, low]) as usize;
                self.may_insert_after =
                    !matches!(kind, HEADERS | CONTINUATION) || flags & END_HEADERS != 0;
                self.has_seen_drain |= self.header == DRAIN_FRAME;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(kind: u8, flags: u8, payload: &[u8]) -> Vec<u8> {
        [&[0, 0, payload.len() as u8, kind, flags, 0, 0, 0, 1], payload].concat()
    }

    #[test]
    fn gaps_follow_whole_frames_but_not_the_preface_or_unfinished_headers() {
        let parts = [
            (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec(), false),
            (frame(4, 0, &[]), true),
            (frame(HEADERS, 0, b"abc"), false),
            (frame(CONTINUATION, END_HEADERS, b"d"), true),
            (frame(0, 0, &DRAIN_FRAME), true),
        ];
        let mut watch = FrameWatch::default();
        for (bytes, is_gap_after) in parts {
            for (index, byte) in bytes.iter().enumerate() {
                watch.read(&[*byte]);
                assert_eq!(watch.is_at_gap(), is_gap_after && index == bytes.len() - 1);
            }
        }
        assert!(!watch.has_seen_drain());
        watch.read(&DRAIN_FRAME);
        assert!(watch.has_seen_drain());
    }
}
