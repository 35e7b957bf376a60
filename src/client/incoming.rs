//! A frame from the server: a response, or a request of its own.

use super::ClientError;
use crate::wire::Cursor;
use crate::wire::codes::response::SUCCESS;
use crate::wire::header::Header;
use crate::wire::record::Record;
use serde::de::DeserializeOwned;
use std::str::FromStr;

#[derive(Clone, Debug)]
pub struct Incoming {
    pub header: Header,
    pub body: Vec<u8>,
}

impl Incoming {
    pub fn code(&self) -> i32 {
        self.header.code
    }

    pub fn remark(&self) -> &str {
        self.header.remark()
    }

    pub fn field(&self, name: &str) -> Option<&str> {
        self.header.field(name)
    }

    /// A field that must be there, as a number or any other type that parses.
    pub fn parse<T: FromStr>(&self, name: &str) -> Result<T, ClientError> {
        let value = self.field(name).and_then(|text| text.parse().ok());
        value.ok_or_else(|| ClientError::BadAnswer(format!("field `{name}`")))
    }

    /// Turns every code but success into an error.
    pub fn success(self) -> Result<Self, ClientError> {
        match self.code() {
            SUCCESS => Ok(self),
            code => Err(ClientError::Refused { code, remark: self.remark().to_owned() }),
        }
    }

    /// The body as JSON. RocketMQ's bare integer keys, as in `{0:"host"}`, are accepted.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, ClientError> {
        serde_json::from_slice(&quote_integer_keys(&self.body))
            .map_err(|error| ClientError::BadAnswer(format!("JSON body ({error})")))
    }

    /// The body as message records.
    pub fn records(&self) -> Result<Vec<Record<'_>>, ClientError> {
        let (mut input, mut records) = (Cursor(&self.body), Vec::new());
        while !input.is_empty() {
            let record = Record::read(&mut input);
            records.push(record.ok_or_else(|| ClientError::BadAnswer("record".to_owned()))?);
        }
        Ok(records)
    }
}

fn quote_integer_keys(json: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(json.len());
    let (mut in_string, mut escaped) = (false, false);
    for &byte in json {
        if !in_string && byte == b':' && out.last().is_some_and(u8::is_ascii_digit) {
            let key = out.iter().rev().take_while(|&&c| c == b'-' || c.is_ascii_digit()).count();
            out.insert(out.len() - key, b'"');
            out.push(b'"');
        }
        in_string ^= byte == b'"' && !escaped;
        escaped = byte == b'\\' && !escaped;
        out.push(byte);
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bare_integer_keys_are_quoted_and_strings_are_left_alone() {
        let quoted = quote_integer_keys(br#"{"a\"1:":{0:"127.0.0.1:1",-12:3}}"#);
        assert_eq!(quoted, br#"{"a\"1:":{"0":"127.0.0.1:1","-12":3}}"#);
    }
}
