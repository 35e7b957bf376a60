//! Requests that are encoded once, with placeholders for the values that change.
//!
//! `<0>` to `<8>` in a field's value mark the placeholders. Writing a JSON header then takes a few
//! copies and integers, with nothing to escape.

use ringmq::client::{Credentials, Request};
use ringmq::wire::frame::{FrameWriter, Head};
use ringmq::wire::header::Encoding;

use crate::settings::HeaderFormat;
use crate::signing;

const PREFIX_BYTES: usize = 8;
const OPAQUE_PLACEHOLDER: usize = 9;

#[derive(Clone, Copy)]
pub enum Value<'a> {
    Number(u64),
    /// Must need no escaping in JSON.
    Text(&'a [u8]),
}

pub enum Template {
    Json(Pattern),
    Binary(Head<'static>, Vec<(String, Pattern)>),
    /// The signature covers the values and the body, so each request is built in full.
    Signed(Head<'static>, Vec<(String, Pattern)>, &'static Credentials),
}

/// Fixed bytes, each run but the last followed by a placeholder.
pub struct Pattern(Vec<(Box<[u8]>, Option<usize>)>);

impl Template {
    pub fn new(format: HeaderFormat, request: &Request) -> Self {
        Self::with_head(format, request, Head::request)
    }

    pub fn one_way(format: HeaderFormat, request: &Request) -> Self {
        Self::with_head(format, request, Head::one_way)
    }

    fn with_head(
        format: HeaderFormat,
        request: &Request,
        head: fn(Encoding, i32, i32) -> Head<'static>,
    ) -> Self {
        let fields = request.fields.iter();
        let fields = fields.map(|(name, value)| (name.clone(), Pattern::parse(value)));
        let is_binary = format == HeaderFormat::Binary;
        if let Some(credentials) = signing::credentials() {
            let encoding = if is_binary { Encoding::RocketMq } else { Encoding::Json };
            return Self::Signed(head(encoding, request.code, 0), fields.collect(), credentials);
        }
        if is_binary {
            return Self::Binary(head(Encoding::RocketMq, request.code, 0), fields.collect());
        }
        let mut frame = Vec::new();
        request.encode(&mut frame, head(Encoding::Json, request.code, 0));
        let header = String::from_utf8_lossy(&frame[PREFIX_BYTES..]);
        let opaque = format!("\"opaque\":<{OPAQUE_PLACEHOLDER}>");
        Self::Json(Pattern::parse(&header.replacen("\"opaque\":0", &opaque, 1)))
    }

    pub fn write(
        &self,
        out: &mut Vec<u8>,
        opaque: i32,
        values: &[Value<'_>],
        write_body: impl FnOnce(&mut Vec<u8>),
    ) {
        match self {
            Self::Json(header) => {
                let start = out.len();
                out.extend_from_slice(&[0; PREFIX_BYTES]);
                header.write(out, opaque, values);
                let header_length = (out.len() - start - PREFIX_BYTES) as u64;
                write_body(out);
                let frame_length = (out.len() - start - 4) as u64;
                let prefix = (frame_length << 32 | header_length).to_be_bytes();
                out[start..][..PREFIX_BYTES].copy_from_slice(&prefix);
            }
            Self::Binary(head, fields) => {
                let mut frame = FrameWriter::new(out, Head { opaque, ..*head });
                for (name, value) in fields {
                    frame = frame.plain_field(name, |out| value.write(out, opaque, values));
                }
                frame.finish_with(write_body);
            }
            Self::Signed(head, fields, credentials) => {
                let mut request = Request::new(head.code);
                for (name, pattern) in fields {
                    let mut value = Vec::new();
                    pattern.write(&mut value, opaque, values);
                    request.fields.push((name.clone(), String::from_utf8_lossy(&value).into()));
                }
                write_body(&mut request.body);
                request.signed(credentials).encode(out, Head { opaque, ..*head });
            }
        }
    }
}

impl Pattern {
    fn parse(text: &str) -> Self {
        let (mut rest, mut pieces) = (text.as_bytes(), Vec::new());
        let is_placeholder = |bytes: &[u8]| matches!(bytes, [b'<', b'0'..=b'9', b'>']);
        while let Some(at) = rest.windows(3).position(is_placeholder) {
            pieces.push((rest[..at].into(), Some(usize::from(rest[at + 1] - b'0'))));
            rest = &rest[at + 3..];
        }
        pieces.push((rest.into(), None));
        Self(pieces)
    }

    fn write(&self, out: &mut Vec<u8>, opaque: i32, values: &[Value<'_>]) {
        let mut digits = itoa::Buffer::new();
        for (fixed, placeholder) in &self.0 {
            out.extend_from_slice(fixed);
            out.extend_from_slice(match *placeholder {
                None => break,
                Some(OPAQUE_PLACEHOLDER) => digits.format(opaque).as_bytes(),
                Some(placeholder) => match values[placeholder] {
                    Value::Number(number) => digits.format(number).as_bytes(),
                    Value::Text(text) => text,
                },
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filled_template_is_the_request_encoded_in_full() {
        let request = |topic: &str, queue: &str| {
            Request::new(310).field("i", format!("A\u{1}{topic}\u{2}")).field("e", queue)
        };
        let formats =
            [(HeaderFormat::Json, Encoding::Json), (HeaderFormat::Binary, Encoding::RocketMq)];
        for (format, encoding) in formats {
            let (mut filled, mut full) = (vec![7], vec![7]);
            let values = [Value::Number(1234), Value::Text(b"orders")];
            let template = Template::new(format, &request("<1>", "<0>"));
            template.write(&mut filled, -56, &values, |out| out.extend(b"body"));
            let head = Head::request(encoding, 310, -56);
            request("orders", "1234").body("body").encode(&mut full, head);

            assert_eq!(filled, full);
        }
    }
}
