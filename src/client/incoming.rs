//! A frame from the server: a response, or a request of its own.

use super::ClientError;
use crate::wire::Cursor;
use crate::wire::bodies::MessageQueue;
use crate::wire::codes::response::SUCCESS;
use crate::wire::header::Header;
use crate::wire::record::Record;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use std::collections::BTreeMap;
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

    /// The body as JSON. RocketMQ's keys that are numbers or objects are read as their text.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, ClientError> {
        serde_json::from_slice(&quote_keys(&self.body)).map_err(bad_json)
    }

    /// One member of a JSON body.
    pub fn member<T: DeserializeOwned>(&self, name: &str) -> Result<T, ClientError> {
        let member = self.json::<Map<_, _>>()?.remove(name);
        serde_json::from_value(member.unwrap_or_default()).map_err(bad_json)
    }

    /// A JSON array, which brokers leave out when it is empty.
    pub fn list<T: DeserializeOwned>(&self) -> Result<Vec<T>, ClientError> {
        if self.body.is_empty() { Ok(Vec::new()) } else { self.json() }
    }

    /// The rows of `{"offsetTable":{QUEUE:value}}`, in the order of their queues.
    pub fn offset_table<T: DeserializeOwned>(&self) -> Result<Vec<(MessageQueue, T)>, ClientError> {
        let rows = self.member::<BTreeMap<String, T>>("offsetTable")?.into_iter();
        let rows = rows.map(|(queue, value)| Ok((serde_json::from_str(&queue)?, value)));
        Ok(rows.collect::<Result<BTreeMap<_, _>, _>>().map_err(bad_json)?.into_iter().collect())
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

fn bad_json(error: serde_json::Error) -> ClientError {
    ClientError::BadAnswer(format!("JSON body ({error})"))
}

fn quote_keys(json: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(json.len());
    let (mut in_string, mut escaped) = (false, false);
    // An object that is a key holds no other, so it starts at the last opening brace.
    let mut last_object = None;
    for &byte in json {
        let key_start = match (byte, out.last()) {
            _ if in_string => None,
            (b'{', _) => {
                last_object = Some(out.len());
                None
            }
            (b':', Some(b'}')) => last_object.take(),
            (b':', Some(b'0'..=b'9')) => {
                out.iter().rposition(|c| !matches!(c, b'-' | b'0'..=b'9')).map(|before| before + 1)
            }
            _ => None,
        };
        if let Some(start) = key_start {
            let key = Value::from(String::from_utf8_lossy(&out.split_off(start)));
            out.extend(key.to_string().bytes());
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
        let quoted = quote_keys(br#"{"a\"1:":{0:"127.0.0.1:1",-12:3}}"#);
        assert_eq!(quoted, br#"{"a\"1:":{"0":"127.0.0.1:1","-12":3}}"#);
    }

    #[test]
    fn a_key_that_is_an_object_becomes_its_text() {
        let quoted = quote_keys(br#"{"t":{{"a":"{}:"}:{"b":1},{"a":2}:3}}"#);
        assert_eq!(quoted, br#"{"t":{"{\"a\":\"{}:\"}":{"b":1},"{\"a\":2}":3}}"#);
    }
}
