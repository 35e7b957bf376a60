//! Reads the JSON header that most clients put on every request.
//!
//! It is not left to `serde_json`, which allocates for each document that holds an escape; the
//! properties of every send hold several.

use super::header::{Header, LANGUAGES, OTHER_LANGUAGE};
use super::search::find_either;
use serde::de::IgnoredAny;
use std::ops::Range;

pub(super) fn decode(header: &mut Header, bytes: &[u8]) -> Option<()> {
    let mut parser = Parser { input: simdutf8::basic::from_utf8(bytes).ok()?, at: 0 };
    // One copy of the whole, so that a string without escapes is only a range of it.
    header.text.push_str(parser.input);
    let mut has_code = false;
    parser.object(header, |parser, header, name| {
        match &header.text[name] {
            "code" => (header.code, has_code) = (parser.integer()?, true),
            "version" => header.version = parser.integer()?,
            "opaque" => header.opaque = parser.integer()?,
            "flag" => header.flag = parser.integer()?,
            "remark" => header.remark = parser.scalar(&mut header.text)?,
            "language" => {
                let name = parser.scalar(&mut header.text)?;
                let known = LANGUAGES.iter().position(|known| **known == header.text[name.clone()]);
                header.language = known.map_or(OTHER_LANGUAGE, |number| number as u8);
            }
            "extFields" => parser.object(header, |parser, header, name| {
                let value = parser.scalar(&mut header.text)?;
                header.add_field(name, value)
            })?,
            _ => parser.skip_value(&mut header.text)?,
        }
        Some(())
    })?;
    (has_code && parser.peek().is_none()).then_some(())
}

struct Parser<'a> {
    input: &'a str,
    at: usize,
}

impl<'a> Parser<'a> {
    fn rest(&self) -> &'a [u8] {
        &self.input.as_bytes()[self.at..]
    }

    /// The next byte that is not white space.
    #[inline(always)]
    fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.input.as_bytes().get(self.at)? {
                byte if byte > b' ' => return Some(byte),
                b' ' | b'\n' | b'\r' | b'\t' => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    #[inline(always)]
    fn take(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    /// Calls `member` at the value of each member. A null member counts as absent.
    fn object(
        &mut self,
        header: &mut Header,
        mut member: impl FnMut(&mut Self, &mut Header, Range<usize>) -> Option<()>,
    ) -> Option<()> {
        self.take(b'{').then_some(())?;
        if self.take(b'}') {
            return Some(());
        }
        loop {
            let name = self.name(&mut header.text)?;
            if self.peek()? == b'n' && self.rest().starts_with(b"null") {
                self.at += 4;
            } else {
                member(self, header, name)?;
            }
            if !self.take(b',') {
                return self.take(b'}').then_some(());
            }
        }
    }

    /// Moves past a member's name and its colon.
    #[inline(always)]
    fn name(&mut self, out: &mut String) -> Option<Range<usize>> {
        // Most of a send's names are one letter, and need no search.
        if let [b'"', b'a'..=b'z', b'"', b':', ..] = self.rest() {
            self.at += 4;
            return Some(self.at - 3..self.at - 2);
        }
        self.string(out).filter(|_| self.take(b':'))
    }

    /// A number or a boolean, as it is written.
    fn word(&mut self) -> Option<&'a str> {
        let is_part = |byte: &&u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
        let start = self.at;
        self.at += self.rest().iter().take_while(is_part).count();
        (self.at > start).then(|| &self.input[start..self.at])
    }

    fn integer(&mut self) -> Option<i32> {
        self.word()?.parse().ok()
    }

    /// The C++ client sends some values as numbers; they count as their text.
    #[inline(always)]
    fn scalar(&mut self, out: &mut String) -> Option<Range<usize>> {
        if self.peek()? == b'"' {
            return self.string(out);
        }
        self.word().map(|word| self.at - word.len()..self.at)
    }

    fn skip_value(&mut self, scratch: &mut String) -> Option<()> {
        if !matches!(self.peek()?, b'{' | b'[') {
            return self.scalar(scratch).map(drop);
        }
        let mut values =
            serde_json::Deserializer::from_slice(self.rest()).into_iter::<IgnoredAny>();
        values.next()?.ok()?;
        self.at += values.byte_offset();
        Some(())
    }

    /// Moves past the next quote or backslash. Returns what lay before it, and whether the string
    /// ends there.
    #[inline(always)]
    fn plain_run(&mut self) -> Option<(Range<usize>, bool)> {
        let rest = self.rest();
        let length = find_either(rest, b'"', b'\\')?;
        let run = self.at..self.at + length;
        self.at = run.end + 1;
        Some((run, rest[length] == b'"'))
    }

    #[inline(always)]
    fn string(&mut self, out: &mut String) -> Option<Range<usize>> {
        self.take(b'"').then_some(())?;
        match self.plain_run()? {
            (whole, true) => Some(whole),
            (first, false) => self.escaped_string(first, out),
        }
    }

    fn escaped_string(&mut self, first: Range<usize>, out: &mut String) -> Option<Range<usize>> {
        let start = out.len();
        out.push_str(self.input.get(first)?);
        loop {
            out.push(self.escape()?);
            let (run, is_last) = self.plain_run()?;
            out.push_str(self.input.get(run)?);
            if is_last {
                return Some(start..out.len());
            }
        }
    }

    fn escape(&mut self) -> Option<char> {
        // The separators of properties.
        if let [b'u', b'0', b'0', b'0', digit @ (b'1' | b'2'), ..] = *self.rest() {
            self.at += 5;
            return Some((digit - b'0').into());
        }
        let letter = *self.rest().first()?;
        self.at += 1;
        Some(match letter {
            b'"' | b'\\' | b'/' => letter.into(),
            b'b' => '\u{8}',
            b'f' => '\u{c}',
            b'n' => '\n',
            b'r' => '\r',
            b't' => '\t',
            b'u' => self.code_point()?,
            _ => return None,
        })
    }

    fn code_point(&mut self) -> Option<char> {
        let unit = hex_unit(self.rest())?;
        self.at += 4;
        if let Some(whole) = char::from_u32(unit.into()) {
            return Some(whole);
        }
        let low = self.rest().strip_prefix(b"\\u").and_then(hex_unit);
        match low.and_then(|low| char::decode_utf16([unit, low]).next()?.ok()) {
            Some(pair) => {
                self.at += 6;
                Some(pair)
            }
            // Java strings may hold half a pair, which is no reason to drop a connection.
            None => Some(char::REPLACEMENT_CHARACTER),
        }
    }
}

fn hex_unit(bytes: &[u8]) -> Option<u16> {
    let mut digits = bytes.get(..4)?.iter().map(|&digit| char::from(digit).to_digit(16));
    digits.try_fold(0, |unit, digit| Some(unit << 4 | digit? as u16))
}
