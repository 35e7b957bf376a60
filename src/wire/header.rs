//! A decoded frame header. One value is reused for frame after frame, so decoding allocates nothing.

use super::{Cursor, WireError, json_header};
use std::ops::Range;

pub const FLAG_RESPONSE: i32 = 1;
pub const FLAG_ONE_WAY: i32 = 2;
/// The version that we claim: upstream's ordinal for 5.3.3.
pub const VERSION: i32 = 479;
const MAX_FIELDS: usize = 256;

/// In the order of their numbers in the ROCKETMQ encoding.
pub const LANGUAGES: [&str; 14] = [
    "JAVA", "CPP", "DOTNET", "PYTHON", "DELPHI", "ERLANG", "RUBY", "OTHER", "HTTP", "GO", "PHP",
    "OMS", "RUST", "NODE_JS",
];
pub(super) const OTHER_LANGUAGE: u8 = 7;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Encoding {
    #[default]
    Json,
    RocketMq,
}

#[derive(Clone, Debug, Default)]
pub struct Header {
    pub encoding: Encoding,
    pub code: i32,
    pub version: i32,
    pub opaque: i32,
    pub flag: i32,
    pub(super) language: u8,
    pub(super) remark: Range<usize>,
    /// Holds the remark and every name and value, unescaped.
    pub(super) text: String,
    fields: Vec<(Range<usize>, Range<usize>)>,
}

impl Header {
    /// Replaces this header with the one in `bytes`.
    pub fn decode(&mut self, encoding: Encoding, bytes: &[u8]) -> Result<(), WireError> {
        self.text.clear();
        self.fields.clear();
        (self.encoding, self.language, self.remark) = (encoding, OTHER_LANGUAGE, 0..0);
        (self.code, self.version, self.opaque, self.flag) = (0, 0, 0, 0);
        match encoding {
            Encoding::Json => json_header::decode(self, bytes).ok_or("JSON header"),
            Encoding::RocketMq => self.decode_binary(Cursor(bytes)).ok_or("ROCKETMQ header"),
        }
        .map_err(WireError::Malformed)
    }

    fn decode_binary(&mut self, mut input: Cursor<'_>) -> Option<()> {
        self.code = input.u16()?.cast_signed().into();
        self.language = input.u8()?;
        self.version = input.u16()?.into();
        self.opaque = input.i32()?;
        self.flag = input.i32()?;
        let length = input.u32()?;
        self.remark = self.keep(input.text(length as usize)?);
        let length = input.u32()?;
        let mut entries = Cursor(input.bytes(length as usize)?);
        while !entries.is_empty() {
            let length = entries.u16()?;
            let name = self.keep(entries.text(length.into())?);
            let length = entries.u32()?;
            let value = self.keep(entries.text(length as usize)?);
            self.add_field(name, value)?;
        }
        Some(())
    }

    fn keep(&mut self, text: &str) -> Range<usize> {
        self.text.push_str(text);
        self.text.len() - text.len()..self.text.len()
    }

    pub(super) fn add_field(&mut self, name: Range<usize>, value: Range<usize>) -> Option<()> {
        (self.fields.len() < MAX_FIELDS).then(|| self.fields.push((name, value)))
    }

    pub fn is_response(&self) -> bool {
        self.flag & FLAG_RESPONSE != 0
    }

    pub fn is_one_way(&self) -> bool {
        self.flag & FLAG_ONE_WAY != 0
    }

    pub fn language(&self) -> &'static str {
        LANGUAGES.get(usize::from(self.language)).unwrap_or(&"OTHER")
    }

    pub fn remark(&self) -> &str {
        &self.text[self.remark.clone()]
    }

    #[inline]
    pub fn fields(&self) -> impl DoubleEndedIterator<Item = (&str, &str)> {
        let text = |range: &Range<usize>| &self.text[range.clone()];
        self.fields.iter().map(move |(name, value)| (text(name), text(value)))
    }

    /// The last field of this name, as in a map.
    pub fn field(&self, name: &str) -> Option<&str> {
        let is_named = |at: &Range<usize>| {
            at.len() == name.len() && self.text.as_bytes()[at.clone()] == *name.as_bytes()
        };
        self.fields
            .iter()
            .rfind(|field| is_named(&field.0))
            .map(|field| &self.text[field.1.clone()])
    }
}
