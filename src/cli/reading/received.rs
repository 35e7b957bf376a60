//! A message that was read, and how it is shown.

use crate::cli::failure::Outcome;
use crate::cli::output;
use crate::cli::table::{self, Format};
use crate::wire::properties::{self, Indexed};
use crate::wire::record::{Record, Stamp, sys_flag};
use crate::wire::{compression, offset_id};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt::Write;
use std::io::IsTerminal;

pub struct Received {
    pub topic: String,
    pub queue: u32,
    pub stamp: Stamp,
    pub offset_id: String,
    pub sent_at: i64,
    pub retries: i32,
    pub user_flag: i32,
    pub sys_flag: i32,
    pub properties: String,
    /// As stored, so perhaps compressed.
    pub body: Vec<u8>,
}

impl Received {
    pub fn new(record: &Record<'_>) -> Self {
        Self {
            topic: record.topic.into(),
            queue: record.queue.0,
            stamp: record.stamp,
            offset_id: offset_id::text(record.store_host, record.stamp.position),
            sent_at: record.born_time,
            retries: record.reconsume_count,
            user_flag: record.user_flag,
            sys_flag: record.sys_flag,
            properties: record.properties.into(),
            body: record.body.into(),
        }
    }

    /// Lower for a message that was stored earlier.
    pub fn age_rank(&self) -> (i64, u64) {
        (self.stamp.store_time, self.stamp.position.0)
    }

    pub fn property(&self, name: &str) -> Option<&str> {
        properties::get(&self.properties, name)
    }

    pub fn id(&self) -> &str {
        self.property(properties::UNIQUE_KEY).unwrap_or(&self.offset_id)
    }

    /// Returns the decompressed body. A body that cannot be decompressed is returned as stored, so
    /// that it does not block later messages.
    fn plain_body(&self) -> Cow<'_, [u8]> {
        if self.sys_flag & sys_flag::COMPRESSED == 0 {
            return Cow::Borrowed(&self.body);
        }
        match compression::inflate(&self.body) {
            Ok(plain) => Cow::Owned(plain),
            Err(error) => {
                output::note(format_args!("ringmq: {} is shown as stored: {error}", self.id()));
                Cow::Borrowed(&self.body)
            }
        }
    }

    pub fn print_body(&self) -> Outcome {
        let body = self.plain_body();
        match std::io::stdout().is_terminal() {
            true => output::line(String::from_utf8_lossy(&body)),
            false => output::raw(&[&body, &b"\n"[..]].concat()),
        }
    }

    /// One line, so that it can be printed before the next message is known.
    pub fn print(&self, broker: &str, format: Format) -> Outcome {
        let (indexed, body) = (Indexed::of(&self.properties), self.plain_body());
        let (text, keys) = (str::from_utf8(&body).ok(), indexed.keys().collect::<Vec<_>>());
        let (stored_at, offset) = (table::time(self.stamp.store_time), self.stamp.queue_offset.0);
        if format.json {
            return output::json(&json!({
                "id": self.id(),
                "offset_id": self.offset_id,
                "topic": self.topic,
                "broker": broker,
                "queue": self.queue,
                "offset": offset,
                "sent_at": table::time(self.sent_at),
                "stored_at": stored_at,
                "tag": indexed.tag,
                "keys": keys,
                "retries": self.retries,
                "properties": properties::iter(&self.properties).collect::<BTreeMap<_, _>>(),
                "body": text,
                "body_base64": text.is_none().then(|| BASE64_STANDARD.encode(&body)),
            }));
        }
        let (time, queue) = (stored_at.unwrap_or_default(), self.queue);
        let mut line = format!("{time}  {broker}:{queue}@{offset}  {}", self.id());
        let keys = Some(keys.join(",")).filter(|keys| !keys.is_empty());
        let first_topic = self.property(properties::RETRY_TOPIC);
        for (name, value) in
            [("from", first_topic), ("tag", indexed.tag), ("keys", keys.as_deref())]
        {
            value.map(|value| write!(line, "  {name}={value}")).transpose()?;
        }
        match text {
            Some(text) => output::line(format_args!("{line}  {text}")),
            None => output::line(format_args!("{line}  ({} bytes that are not text)", body.len())),
        }
    }
}
