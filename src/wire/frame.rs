//! Splits and writes Remoting frames: `length | encoding, header length | header | body`.

use super::WireError;
use super::header::{Encoding, FLAG_ONE_WAY, FLAG_RESPONSE, VERSION};

/// The Java client's own limit.
pub const MAX_BYTES: usize = 16 << 20;
const MAX_HEADER_BYTES: usize = 1 << 20;
const PREFIX_BYTES: usize = 8;

#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    pub encoding: Encoding,
    pub header: &'a [u8],
    pub body: &'a [u8],
}

#[derive(Clone, Copy, Debug)]
pub enum Split<'a> {
    /// A whole frame, and the number of bytes that it took.
    Whole(Frame<'a>, usize),
    /// The input must grow to at least this many bytes.
    Needs(usize),
}

/// Finds the first frame of `input`. Lengths are judged as soon as they arrive.
pub fn split(input: &[u8]) -> Result<Split<'_>, WireError> {
    split_at_end_of::<true>(input)
}

/// Like `split`, as if the frame ended with its header.
pub fn split_header(input: &[u8]) -> Result<Split<'_>, WireError> {
    split_at_end_of::<false>(input)
}

fn split_at_end_of<const BODY: bool>(input: &[u8]) -> Result<Split<'_>, WireError> {
    let Some(length) = input.first_chunk().copied().map(u32::from_be_bytes) else {
        return Ok(Split::Needs(PREFIX_BYTES));
    };
    if !(4..=MAX_BYTES).contains(&(length as usize)) {
        return Err(WireError::FrameLength(length));
    }
    let total = length as usize + 4;
    let Some(&[encoding, high, middle, low]) = input[4..].first_chunk() else {
        return Ok(Split::Needs(PREFIX_BYTES));
    };
    let encoding = match encoding {
        0 => Encoding::Json,
        1 => Encoding::RocketMq,
        other => return Err(WireError::Encoding(other)),
    };
    let header_length = u32::from_be_bytes([0, high, middle, low]) as usize;
    if header_length > (total - PREFIX_BYTES).min(MAX_HEADER_BYTES) {
        return Err(WireError::HeaderLength(header_length));
    }
    let total = if BODY { total } else { PREFIX_BYTES + header_length };
    let Some(content) = input.get(PREFIX_BYTES..total) else {
        return Ok(Split::Needs(total));
    };
    let (header, body) = content.split_at(header_length);
    Ok(Split::Whole(Frame { encoding, header, body }, total))
}

/// The fixed part of an outgoing header.
#[derive(Clone, Copy, Debug)]
pub struct Head<'a> {
    pub encoding: Encoding,
    pub code: i32,
    pub opaque: i32,
    pub flag: i32,
    pub remark: &'a str,
}

impl Head<'_> {
    pub fn request(encoding: Encoding, code: i32, opaque: i32) -> Self {
        Self { encoding, code, opaque, flag: 0, remark: "" }
    }

    pub fn one_way(encoding: Encoding, code: i32, opaque: i32) -> Self {
        Self { flag: FLAG_ONE_WAY, ..Self::request(encoding, code, opaque) }
    }

    pub fn response(encoding: Encoding, code: i32, opaque: i32) -> Self {
        Self { flag: FLAG_RESPONSE, ..Self::request(encoding, code, opaque) }
    }
}

/// Appends one frame to a buffer: the head, then fields, then one call that takes the body.
#[must_use = "a frame is whole only after `finish`"]
pub struct FrameWriter<'a> {
    out: &'a mut Vec<u8>,
    encoding: Encoding,
    start: usize,
    fields_start: usize,
}

impl<'a> FrameWriter<'a> {
    pub fn new(out: &'a mut Vec<u8>, head: Head<'_>) -> Self {
        let start = out.len();
        out.extend_from_slice(&[0; PREFIX_BYTES]);
        // POP's codes do not fit the binary form.
        let short_code = i16::try_from(head.code).ok().filter(|_| head.encoding != Encoding::Json);
        match short_code {
            Some(code) => put_binary_head(out, code, &head),
            None => put_json_head(out, &head),
        }
        let encoding = short_code.map_or(Encoding::Json, |_| Encoding::RocketMq);
        Self { fields_start: out.len(), out, encoding, start }
    }

    #[inline(always)]
    pub fn field(mut self, name: &str, value: &str) -> Self {
        match self.encoding {
            Encoding::Json => {
                self.put_json_name(name);
                put_json_text(self.out, value);
                self
            }
            Encoding::RocketMq => self.plain_field(name, |out| out.extend(value.as_bytes())),
        }
    }

    #[inline]
    pub fn number(self, name: &str, value: impl itoa::Integer) -> Self {
        self.plain_field(name, |out| put_number(out, value))
    }

    /// A field whose value `write` appends. The value must need no escaping in JSON.
    #[inline]
    pub fn plain_field(mut self, name: &str, write: impl FnOnce(&mut Vec<u8>)) -> Self {
        match self.encoding {
            Encoding::Json => {
                self.put_json_name(name);
                self.out.push(b'"');
                write(self.out);
                self.out.push(b'"');
            }
            Encoding::RocketMq => {
                self.out.extend((name.len() as u16).to_be_bytes());
                self.out.extend(name.as_bytes());
                self.out.extend([0; 4]);
                let value_start = self.out.len();
                write(self.out);
                patch_length(self.out, value_start);
            }
        }
        self
    }

    #[inline(always)]
    fn put_json_name(&mut self, name: &str) {
        if self.out.len() > self.fields_start {
            self.out.push(b',');
        }
        put_json_text(self.out, name);
        self.out.push(b':');
    }

    pub fn finish(self, body: &[u8]) {
        self.finish_with(|out| out.extend_from_slice(body));
    }

    pub fn finish_with(self, write_body: impl FnOnce(&mut Vec<u8>)) {
        match self.encoding {
            Encoding::Json => self.out.extend(b"}}"),
            Encoding::RocketMq => patch_length(self.out, self.fields_start),
        }
        patch_length(self.out, self.start + PREFIX_BYTES);
        self.out[self.start + 4] = u8::from(self.encoding == Encoding::RocketMq);
        write_body(self.out);
        patch_length(self.out, self.start + 4);
    }
}

/// Writes the length of all that follows `start` into the four bytes before it.
fn patch_length(out: &mut [u8], start: usize) {
    let length = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&length.to_be_bytes());
}

// Both heads name the language JAVA, the only one that every client's enum holds.
fn put_binary_head(out: &mut Vec<u8>, code: i16, head: &Head<'_>) {
    out.extend(code.to_be_bytes());
    out.push(0);
    out.extend((VERSION as u16).to_be_bytes());
    out.extend(head.opaque.to_be_bytes());
    out.extend(head.flag.to_be_bytes());
    out.extend((head.remark.len() as u32).to_be_bytes());
    out.extend(head.remark.as_bytes());
    out.extend([0; 4]);
}

fn put_json_head(out: &mut Vec<u8>, head: &Head<'_>) {
    out.extend(b"{\"code\":");
    put_number(out, head.code);
    out.extend(b",\"language\":\"JAVA\",\"version\":");
    put_number(out, VERSION);
    out.extend(b",\"opaque\":");
    put_number(out, head.opaque);
    out.extend(b",\"flag\":");
    put_number(out, head.flag);
    if !head.remark.is_empty() {
        out.extend(b",\"remark\":");
        put_json_text(out, head.remark);
    }
    out.extend(b",\"extFields\":{");
}

fn put_number(out: &mut Vec<u8>, value: impl itoa::Integer) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

/// Inlined, so that the test of a constant name or value is done by the compiler.
#[inline(always)]
fn put_json_text(out: &mut Vec<u8>, text: &str) {
    // No early exit, so that the test is vectorised.
    let needs_escape = |any, byte: u8| any | (byte < b' ') | (byte == b'"') | (byte == b'\\');
    if text.bytes().fold(false, needs_escape) {
        serde_json::to_writer(out, text).expect("writing a string to a vector cannot fail");
    } else {
        out.push(b'"');
        out.extend_from_slice(text.as_bytes());
        out.push(b'"');
    }
}
