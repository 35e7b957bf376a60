//! Buffers the bytes read from a socket, and splits them into frames without copying.

use crate::wire::WireError;
use crate::wire::frame::{self, Frame, Split};
use std::io::{self, Read};

pub struct Inbox {
    bytes: Vec<u8>,
    start: usize,
    end: usize,
    /// The size of the frame at `start`, as far as it is known.
    needed: usize,
}

impl Inbox {
    /// It grows beyond `capacity` only for a frame that needs it.
    pub fn with_capacity(capacity: usize) -> Self {
        Self { bytes: vec![0; capacity], start: 0, end: 0, needed: 0 }
    }

    /// Reads once, and returns how much; 0 is the end of the stream.
    pub fn fill(&mut self, mut source: impl Read) -> io::Result<usize> {
        let held = self.end - self.start;
        let needed = self.needed.max(held + 1);
        // Moving a large part of a frame costs more than the shorter read that it would save.
        if self.start > 0 && (held <= 4096 || self.start + needed > self.bytes.len()) {
            self.bytes.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, held);
        }
        if needed > self.bytes.len() {
            self.bytes.resize(needed.next_power_of_two(), 0);
        }
        let count = source.read(&mut self.bytes[self.end..])?;
        self.end += count;
        Ok(count)
    }

    /// Whether the last read used all the room, so that the socket probably holds more.
    pub fn was_filled(&self) -> bool {
        self.end == self.bytes.len()
    }

    pub fn next_frame(&mut self) -> Result<Option<Frame<'_>>, WireError> {
        match frame::split(&self.bytes[self.start..self.end])? {
            Split::Whole(frame, length) => {
                (self.start, self.needed) = (self.start + length, 0);
                Ok(Some(frame))
            }
            Split::Needs(length) => {
                self.needed = length;
                Ok(None)
            }
        }
    }

    /// For another protocol's frames: `take` returns how many of the held bytes it has used.
    pub fn take<E>(&mut self, take: impl FnOnce(&[u8]) -> Result<usize, E>) -> Result<(), E> {
        self.start += take(&self.bytes[self.start..self.end])?;
        Ok(())
    }

    pub fn clear(&mut self) {
        (self.start, self.end, self.needed) = (0, 0, 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::frame::{FrameWriter, Head};
    use crate::wire::header::Encoding;

    #[test]
    fn frames_come_out_whole_however_the_bytes_arrive() {
        let bodies = [vec![1; 10], vec![2; 20_000], vec![], vec![3; 9_000], vec![4; 30_000]];
        let mut stream = Vec::new();
        for body in &bodies {
            FrameWriter::new(&mut stream, Head::request(Encoding::Json, 1, 1)).finish(body);
        }
        for piece in [1, 7, 5_000, 100_000] {
            let (mut inbox, mut rest, mut found) = (Inbox::with_capacity(64), &stream[..], vec![]);
            while inbox.fill((&mut rest).take(piece)).unwrap() > 0 {
                while let Some(frame) = inbox.next_frame().unwrap() {
                    found.push(frame.body.to_vec());
                }
            }
            assert_eq!(found, bodies);
        }
    }
}
