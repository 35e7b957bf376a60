//! Goes through the bytes that a client sends before h2 does, to find the calls that it cancels and to
//! repair its `:authority`.
//!
//! h2 hides the reset of a stream that it has ended. But such a reset crossed the reply on the
//! wire, and is the only sign that the client threw the reply away.

use super::authority::AuthorityRepair;

const PREFACE_BYTES: usize = 24;
const HEADER_BYTES: usize = 9;
/// The size of a RST_STREAM frame, including its error code.
const RESET_BYTES: usize = HEADER_BYTES + 4;
const HEADERS: u8 = 1;
/// A frame's length and type.
const RESET: [u8; 4] = [0, 0, 4, 3];
const CANCEL: [u8; 4] = [0, 0, 0, 8];

/// It checks nothing: h2 reads the same bytes, and closes a connection that breaks the protocol.
pub struct InputWatch {
    to_skip: usize,
    frame: [u8; RESET_BYTES],
    filled: usize,
    authority: AuthorityRepair,
}

impl Default for InputWatch {
    fn default() -> Self {
        Self {
            to_skip: PREFACE_BYTES,
            frame: [0; RESET_BYTES],
            filled: 0,
            authority: AuthorityRepair::Done,
        }
    }
}

impl InputWatch {
    /// Takes the connection's next bytes, and adds the ids of the cancelled streams.
    pub fn read(&mut self, mut bytes: &mut [u8], cancelled: &mut Vec<u32>) {
        while !bytes.is_empty() {
            let skipped = self.to_skip.min(bytes.len());
            self.authority.read(&mut bytes[..skipped]);
            (self.to_skip, bytes) = (self.to_skip - skipped, &mut bytes[skipped..]);
            let wanted = if self.filled < HEADER_BYTES { HEADER_BYTES } else { RESET_BYTES };
            let taken = (wanted - self.filled).min(bytes.len());
            self.frame[self.filled..][..taken].copy_from_slice(&bytes[..taken]);
            (self.filled, bytes) = (self.filled + taken, &mut bytes[taken..]);

            let word = |at: usize| u32::from_be_bytes([0, 1, 2, 3].map(|i| self.frame[at + i]));
            if self.filled == HEADER_BYTES && !self.frame.starts_with(&RESET) {
                (self.to_skip, self.filled) = (word(0) as usize >> 8, 0);
                let has_headers = self.frame[3] == HEADERS;
                self.authority =
                    if has_headers { AuthorityRepair::START } else { AuthorityRepair::Done };
            } else if self.filled == RESET_BYTES {
                // A stream id's first bit is reserved.
                cancelled.extend(self.frame.ends_with(&CANCEL).then(|| word(5) & u32::MAX >> 1));
                self.filled = 0;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(kind: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
        let length = (payload.len() as u32).to_be_bytes();
        [&length[1..], &[kind, 0], &stream.to_be_bytes(), payload].concat()
    }

    #[test]
    fn only_an_authority_is_changed_wherever_reads_cut_the_bytes() {
        let connection = |short: &str, long: &str| {
            let headers = |length: &[u8], value: &str| {
                [b"@\x01@\x01@@\x0a:authority", length, value.as_bytes(), b"@\x01a\x02,:"].concat()
            };
            let (listed, long) = (headers(&[7], "a:1,b:2"), long.repeat(40));
            let frames = [
                frame(1, 1, &headers(&[7], short)),
                frame(0, 1, &listed),
                frame(1, 3, &headers(&[0x7f, 0xc1, 0x01], &long)),
                frame(1, 5, &headers(&[0x87], "a:1,b:2")),
            ];
            [b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec(), frames.concat()].concat()
        };
        let (sent, repaired) =
            (connection("a:1,b:2", "[::1]:1,"), connection("a-1-b-2", "---1--1-"));
        for size in 1..=sent.len() {
            let (mut watch, mut bytes) = (InputWatch::default(), sent.clone());
            bytes.chunks_mut(size).for_each(|part| watch.read(part, &mut Vec::new()));
            assert_eq!(bytes, repaired, "in reads of {size}");
        }
    }

    #[test]
    fn only_cancels_are_found_wherever_reads_cut_the_bytes() {
        let bytes = [
            b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n".to_vec(),
            frame(4, 0, &[]),
            frame(0, 1, &frame(3, 1, &CANCEL)),
            frame(3, 3, &CANCEL),
            frame(3, 5, &[0; 4]),
            frame(8, 7, &CANCEL),
            frame(3, 1 << 31 | 9, &CANCEL),
        ]
        .concat();
        for size in 1..=bytes.len() {
            let (mut watch, mut cancelled) = (InputWatch::default(), Vec::new());
            bytes.clone().chunks_mut(size).for_each(|part| watch.read(part, &mut cancelled));
            assert_eq!(cancelled, [3, 9], "in reads of {size}");
        }
    }
}
