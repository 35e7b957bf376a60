//! A stream of gRPC messages: each is a flag byte, a length of four bytes, and protobuf.

use bytes::{Buf, BufMut, Bytes, BytesMut};

pub const PREFIX_BYTES: usize = 5;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FramingError {
    #[error("a gRPC message of {length} bytes is over the limit of {limit}")]
    TooLarge { length: usize, limit: usize },
    #[error("gRPC's own compression is not implemented; compress the message's body instead")]
    Compressed,
}

pub fn push(into: &mut Vec<u8>, message: &impl prost::Message) {
    let length = message.encoded_len();
    into.reserve(PREFIX_BYTES + length);
    into.put_u8(0);
    into.put_u32(length as u32);
    message.encode_raw(into);
}

pub fn encode(message: &impl prost::Message) -> Bytes {
    let mut bytes = Vec::new();
    push(&mut bytes, message);
    bytes.into()
}

/// Finds the messages in a stream's chunks, wherever those were cut. A message that lies within
/// one chunk is not copied.
pub struct Splitter {
    limit: usize,
    /// What came before `chunk`.
    gathered: BytesMut,
    chunk: Bytes,
}

impl Splitter {
    pub fn new(limit: usize) -> Self {
        Self { limit, gathered: BytesMut::new(), chunk: Bytes::new() }
    }

    pub fn push(&mut self, chunk: Bytes) {
        self.gathered.extend_from_slice(&std::mem::replace(&mut self.chunk, chunk));
    }

    /// The bytes that are pushed and not yet taken.
    pub fn held_bytes(&self) -> usize {
        self.gathered.len() + self.chunk.len()
    }

    /// The length of the next message, as soon as its prefix is here.
    pub fn next_length(&self) -> Result<Option<usize>, FramingError> {
        if self.held_bytes() < PREFIX_BYTES {
            return Ok(None);
        }
        let mut held = Buf::chain(&self.gathered[..], &self.chunk[..]);
        match (held.get_u8(), held.get_u32() as usize) {
            (0, length) if length <= self.limit => Ok(Some(length)),
            (0, length) => Err(FramingError::TooLarge { length, limit: self.limit }),
            _ => Err(FramingError::Compressed),
        }
    }

    /// The next whole message, without its prefix.
    pub fn take(&mut self) -> Result<Option<Bytes>, FramingError> {
        let end = self.next_length()?.map(|length| PREFIX_BYTES + length);
        let Some(end) = end.filter(|&end| end <= self.held_bytes()) else {
            // A chunk keeps all of the buffer that it was read into.
            self.push(Bytes::new());
            return Ok(None);
        };
        let mut framed = if self.gathered.is_empty() {
            self.chunk.split_to(end)
        } else {
            let missing = end.saturating_sub(self.gathered.len());
            self.gathered.extend_from_slice(&self.chunk.split_to(missing));
            self.gathered.split_to(end).freeze()
        };
        if self.held_bytes() == 0 {
            *self = Self::new(self.limit);
        }
        framed.advance(PREFIX_BYTES);
        Ok(Some(framed))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::grpc::Resource;
    use prost::Message;

    #[test]
    fn messages_come_out_whole_wherever_the_stream_is_cut() {
        let sent = ["orders", "", "a longer name"].map(Resource::named);
        let mut stream = Vec::new();
        sent.iter().for_each(|message| push(&mut stream, message));
        for size in 1..=stream.len() {
            let (mut splitter, mut received) = (Splitter::new(100), Vec::new());
            for chunk in stream.chunks(size) {
                splitter.push(Bytes::copy_from_slice(chunk));
                while let Some(bytes) = splitter.take().unwrap() {
                    received.push(Resource::decode(bytes).unwrap());
                }
            }
            assert_eq!((&received[..], splitter.held_bytes()), (&sent[..], 0));
        }
    }

    #[test]
    fn a_length_over_the_limit_is_refused_before_its_bytes_come() {
        let mut splitter = Splitter::new(100);
        splitter.push(Bytes::from_static(&[0, 0, 0, 0, 101]));
        assert_eq!(splitter.take(), Err(FramingError::TooLarge { length: 101, limit: 100 }));
    }
}
