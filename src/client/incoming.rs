//! A frame received from the server: either a response, or a request that the server makes.

use super::ClientError;
use crate::wire::Cursor;
use crate::wire::bodies::MessageQueue;
use crate::wire::codes::response::SUCCESS;
use crate::wire::header::Header;
use crate::wire::java_json::quote_keys;
use crate::wire::record::Record;
use serde::de::DeserializeOwned;
use serde_json::Map;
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
