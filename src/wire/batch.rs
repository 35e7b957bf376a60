//! The body of a batch send: items end to end.

use super::{Cursor, WireError};
use bytes::BufMut;

/// Size, two unused words, flag, body length and properties length.
const FIXED_BYTES: usize = 22;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchItem<'a> {
    pub user_flag: i32,
    pub body: &'a [u8],
    pub properties: &'a str,
}

impl<'a> BatchItem<'a> {
    fn read(input: &mut Cursor<'a>) -> Option<Self> {
        input.bytes(12)?;
        let user_flag = input.i32()?;
        let length = input.u32()?;
        let body = input.bytes(length as usize)?;
        let length = input.u16()?;
        Some(Self { user_flag, body, properties: input.text(length.into())? })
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
