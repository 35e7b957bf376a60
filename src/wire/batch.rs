//! The body of a batch send, in which the messages lie end to end.

use super::{Cursor, WireError};
use bytes::BufMut;
use simdutf8::basic::from_utf8;

/// Size, two unused words, flag, body length and properties length.
const FIXED_BYTES: usize = 22;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchItem<'a> {
    pub user_flag: i32,
    pub body: &'a [u8],
    pub properties: &'a str,
}

/// An item's user flag, body and properties.
fn read_parts<'a>(input: &mut Cursor<'a>) -> Option<(i32, &'a [u8], &'a [u8])> {
    input.bytes(12)?;
    let user_flag = input.i32()?;
    let length = input.u32()?;
    let body = input.bytes(length as usize)?;
    let length = input.u16()?;
    Some((user_flag, body, input.bytes(length.into())?))
}

impl<'a> BatchItem<'a> {
    fn read(input: &mut Cursor<'a>) -> Option<Self> {
        let (user_flag, body, properties) = read_parts(input)?;
        Some(Self { user_flag, body, properties: from_utf8(properties).ok()? })
    }

    pub fn encode(&self, out: &mut impl BufMut) {
        out.put_u32((FIXED_BYTES + self.body.len() + self.properties.len()) as u32);
        out.put_u64(0);
        out.put_i32(self.user_flag);
        out.put_u32(self.body.len() as u32);
        out.put_slice(self.body);
        out.put_u16(self.properties.len() as u16);
        out.put_slice(self.properties.as_bytes());
    }
}

/// The items of a batch. An error is the last thing that it yields.
pub fn items(body: &[u8]) -> impl Iterator<Item = Result<BatchItem<'_>, WireError>> {
    let mut input = Cursor(body);
    std::iter::from_fn(move || {
        (!input.is_empty()).then(|| {
            BatchItem::read(&mut input).ok_or_else(|| {
                input = Cursor(&[]);
                WireError::Malformed("batch item")
            })
        })
    })
}

/// The batch with U+FFFD for each byte of its properties that is not UTF-8, which is what the Go
/// client itself does to a single message. `None` if there is no such byte, or it is malformed.
pub fn with_valid_text(batch: &[u8]) -> Option<Vec<u8>> {
    let mut input = Cursor(batch);
    while from_utf8(read_parts(&mut input)?.2).is_ok() {}
    let (mut input, mut out) = (Cursor(batch), Vec::with_capacity(batch.len()));
    while !input.is_empty() {
        let (user_flag, body, bytes) = read_parts(&mut input)?;
        let mut text = String::with_capacity(bytes.len());
        for chunk in bytes.utf8_chunks() {
            text.push_str(chunk.valid());
            text.extend(chunk.invalid().iter().map(|_| char::REPLACEMENT_CHARACTER));
        }
        u16::try_from(text.len()).ok()?;
        BatchItem { user_flag, body, properties: &text }.encode(&mut out);
    }
    Some(out)
}
