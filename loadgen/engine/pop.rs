//! POP requests, and the acknowledgement of what they bring.

use std::fmt::Write;

use ringmq::client::Request;
use ringmq::wire::codes::request;
use ringmq::wire::header::Header;
use ringmq::wire::properties;
use ringmq::wire::record::Record;

use super::template::{Template, Value};
use crate::settings::{HeaderFormat, Settings};

pub const ACK_OPAQUE: i32 = -2;
pub const MAX_MESSAGES: usize = 32;
/// The Java client's default.
pub const INVISIBLE_MILLIS: u64 = 60_000;
const RETRY_PREFIX: &str = "%RETRY%";

/// The placeholders are the topic (0), the queue (1) and the time (3).
pub fn pop_pattern(settings: &Settings, group: &str, hold_millis: u64) -> Request {
    Request::new(request::POP)
        .field("consumerGroup", group)
        .field("topic", "<0>")
        .field("queueId", "<1>")
        .field("maxMsgNums", settings.pull_batch.min(MAX_MESSAGES))
        .field("invisibleTime", INVISIBLE_MILLIS)
        .field("pollTime", hold_millis)
        .field("bornTime", "<3>")
        .field("initMode", 0)
        .field("expType", "TAG")
        .field("exp", "*")
        .field("order", false)
}

pub struct Acks<'a> {
    group: &'a str,
    template: Template,
    handle: String,
}

impl<'a> Acks<'a> {
    pub fn new(group: &'a str) -> Self {
        let pattern = Request::new(request::ACK)
            .field("consumerGroup", group)
            .field("topic", "<0>")
            .field("queueId", "<1>")
            .field("offset", "<2>")
            .field("extraInfo", "<3>");
        let template = Template::new(HeaderFormat::Json, &pattern);
        Self { group, template, handle: String::new() }
    }

    /// Acknowledges one record of a response for `topic`. None if the response lacks its handle.
    pub fn write(
        &mut self,
        out: &mut Vec<u8>,
        response: &Header,
        (broker, topic): (&str, &str),
        record: &Record<'_>,
    ) -> Option<()> {
        let handle = match record.property(properties::POP_HANDLE) {
            Some(handle) => handle,
            None => {
                self.build_handle(response, broker, record)?;
                &self.handle
            }
        };
        let mut parts = handle.split(' ');
        let (marker, queue, offset) = (parts.nth(4)?, parts.nth(1)?, parts.next()?);
        let retry_topic = match marker {
            "0" => None,
            "1" => Some(format!("{RETRY_PREFIX}{}_{topic}", self.group)),
            _ => Some(format!("{RETRY_PREFIX}{}+{topic}", self.group)),
        };
        let values = [retry_topic.as_deref().unwrap_or(topic), queue, offset, handle];
        self.template.write(out, ACK_OPAQUE, &values.map(|it| Value::Text(it.as_bytes())), |_| {});
        Some(())
    }

    fn build_handle(&mut self, response: &Header, broker: &str, record: &Record<'_>) -> Option<()> {
        let marker = match record.topic.strip_prefix(RETRY_PREFIX) {
            None => "0",
            Some(name) if name.contains('+') => "2",
            Some(_) => "1",
        };
        let start = response.field("startOffsetInfo")?.split(';').find_map(|entry| {
            let (queue, start) = entry.strip_prefix(marker)?.trim_start().split_once(' ')?;
            (queue.parse() == Ok(record.queue.0)).then_some(start)
        })?;
        self.handle.clear();
        write!(
            self.handle,
            "{start} {} {} {} {marker} {broker} {} {}",
            response.field("popTime")?,
            response.field("invisibleTime")?,
            response.field("reviveQid")?,
            record.queue,
            record.stamp.queue_offset,
        )
        .ok()
    }
}
