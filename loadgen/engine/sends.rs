//! Encodes Remoting sends, and interprets their responses.

use memchr::memmem::Finder;
use ringmq::client::{Message, Request};
use ringmq::model::LogPosition;
use ringmq::wire::batch::BatchItem;
use ringmq::wire::codes::{request, response};
use ringmq::wire::frame::Frame;
use ringmq::wire::header::Header;
use ringmq::wire::record::{Record, sys_flag};
use ringmq::wire::{WireError, offset_id, properties};

use super::context::WorkerContext;
use super::plan::TAG;
use super::refusal::describe_refusal;
use super::template::{Template, Value};
use crate::audit::{NO_OFFSET, SendStatus, SendTarget, Timing};
use crate::cluster::Queue;
use crate::measure::Nanos;
use crate::payload::{Inspection, Stamp};
use crate::settings::{Mode, Settings};

/// A send's opaque is the low bits of its request's number. Other requests have this one.
pub const OTHER_OPAQUE: i32 = -1;
const OPAQUE_MASK: u64 = i32::MAX as u64;
/// These codes mean that the message was stored, but not flushed or replicated in time.
const STORED_NOT_DURABLE: std::ops::RangeInclusive<i32> = 10..=12;
/// Another queue or a new route would not help with these.
const UNRELATED_TO_ROUTE: [i32; 2] = [response::BUSY, response::ILLEGAL_MESSAGE];

pub struct Sends<'a> {
    settings: &'a Settings,
    topics: &'a [String],
    pub queues: Vec<Queue>,
    /// Requests written so far.
    pub count: u64,
    /// The queues that have just refused a send, until the owner takes them.
    pub refusing_queues: Vec<usize>,
    send: Template,
    end_transaction: Template,
    header: Header,
    opaque_finder: Finder<'static>,
    offset_finder: Finder<'static>,
    item_body: Vec<u8>,
    item_properties: String,
}

/// The placeholders are the topic, the queue, the born time, the unique key, and the ordering key
/// or the delivery time.
fn send_pattern(settings: &Settings, group: &str) -> Request {
    let plain = Message::default().property(properties::UNIQUE_KEY, "<3>");
    let plain = plain.property(properties::WAIT, true);
    let tagged = plain.clone().property(properties::TAGS, TAG);
    let (message, flag) = match settings.mode {
        _ if settings.batch > 1 => (plain, 0),
        Mode::Normal | Mode::Pop => (tagged, 0),
        Mode::Fifo => (tagged.property(properties::SHARDING_KEY, "key-<4>"), 0),
        Mode::Timer => (tagged.property(properties::DELIVER_AT, "<4>"), 0),
        Mode::Transaction => {
            let half = tagged.property(properties::TRANSACTIONAL, true);
            (half.property(properties::PRODUCER_GROUP, group), sys_flag::PREPARED)
        }
    };
    let code = if settings.batch > 1 { request::SEND_BATCH } else { request::SEND_SHORT };
    Request { code, ..Request::send("<0>", 0, &message) }
        .field("a", group)
        .field("e", "<1>")
        .field("f", flag)
        .field("g", "<2>")
        .field("m", settings.batch > 1)
}

/// The placeholders are the topic, the half message's position and offset, the outcome, whether
/// this answers a check-back, and the unique key.
fn end_pattern(group: &str) -> Request {
    Request::new(request::END_TRANSACTION)
        .field("producerGroup", group)
        .field("topic", "<0>")
        .field("commitLogOffset", "<1>")
        .field("tranStateTableOffset", "<2>")
        .field("commitOrRollback", "<3>")
        .field("fromTransactionCheck", "<4>")
        .field("msgId", "<5>")
        .field("transactionId", "<5>")
}

struct HalfMessage<'a> {
    topic: &'a str,
    position: LogPosition,
    offset: u64,
    stamp: Stamp,
}

impl<'a> Sends<'a> {
    pub fn new(settings: &'a Settings, topics: &'a [String], group: &str) -> Self {
        Self {
            settings,
            topics,
            queues: Vec::new(),
            count: 0,
            refusing_queues: Vec::new(),
            send: Template::new(settings.header, &send_pattern(settings, group)),
            end_transaction: Template::one_way(settings.header, &end_pattern(group)),
            header: Header::default(),
            opaque_finder: Finder::new(b"\"opaque\":"),
            offset_finder: Finder::new(b"\"queueOffset\":\""),
            item_body: Vec::new(),
            item_properties: String::new(),
        }
    }

    pub fn write(
        &mut self,
        out: &mut Vec<u8>,
        target: SendTarget,
        context: &mut WorkerContext,
        timing: Timing,
        now: Nanos,
    ) {
        let (&Settings { size, batch, mode, .. }, request) = (self.settings, self.count);
        let queue = &self.queues[target.queue as usize];
        let first = Stamp { sender: context.sender, sequence: context.audit.next_sequence() };
        let of_mode = match mode {
            Mode::Fifo => target.key.into(),
            Mode::Timer => context.clock.unix_millis(context.timer_due(timing.since)),
            _ => 0,
        };
        let values = [
            Value::Text(self.topics[queue.topic].as_bytes()),
            Value::Number(queue.id.into()),
            Value::Number(context.clock.unix_millis(now)),
            Value::Text(&first.unique_key()),
            Value::Number(of_mode),
        ];
        self.send.write(out, (request & OPAQUE_MASK) as i32, &values, |out| {
            for _ in 0..batch {
                let stamp = Stamp { sequence: context.audit.send(target, timing, now), ..first };
                if batch == 1 {
                    return context.payloads.write(out, stamp, size);
                }
                let (body, text) = (&mut self.item_body, &mut self.item_properties);
                body.clear();
                context.payloads.write(body, stamp, size);
                text.clear();
                let key = stamp.unique_key();
                properties::push(text, properties::UNIQUE_KEY, str::from_utf8(&key).unwrap_or(""));
                properties::push(text, properties::TAGS, TAG);
                BatchItem { user_flag: 0, body, properties: text }.encode(out);
            }
        });
        context.stats.traffic(timing.is_measured).sent += batch as u64;
    }

    pub fn handle(
        &mut self,
        frame: Frame<'_>,
        out: &mut Vec<u8>,
        context: &mut WorkerContext,
        now: Nanos,
    ) -> Result<(), WireError> {
        if self.settings.mode != Mode::Transaction
            && let Some((request, offset)) = self.parse_ack_fast(frame.header)
        {
            self.ack(request, offset, context, now);
            return Ok(());
        }
        self.header.decode(frame.encoding, frame.header)?;
        let header = &self.header;
        if !header.is_response() {
            if header.code == request::CHECK_TRANSACTION {
                self.answer_check(frame.body, out, context);
            }
            return Ok(());
        }
        let Some(request) = self.request_of(header.opaque.into()) else { return Ok(()) };
        let queue = context.audit.queue_of(request * self.settings.batch as u64);
        if header.code != response::SUCCESS {
            let is_in_doubt = STORED_NOT_DURABLE.contains(&header.code);
            let send_status = if is_in_doubt { SendStatus::Unknown } else { SendStatus::Discarded };
            self.fail(request, send_status, &describe_refusal("send", header), context, None);
            if !is_in_doubt && !UNRELATED_TO_ROUTE.contains(&header.code) {
                self.refusing_queues.extend(queue);
            }
            return Ok(());
        }
        let offset = match header.field("queueOffset") {
            // Apache RocketMQ's answer from a logic queue's new leader, in the middle of a move.
            Some("-1") => Some(NO_OFFSET),
            text => text.and_then(|text| text.parse().ok()),
        };
        let offset = offset.ok_or(WireError::Malformed("queue offset of a send"))?;
        if self.settings.mode != Mode::Transaction {
            self.ack(request, offset, context, now);
            return Ok(());
        }
        // One that timed out long ago is left to the broker's check-back.
        let Some(queue) = queue else { return Ok(()) };
        let position = header.field("msgId").and_then(offset_id::position_of);
        let half = HalfMessage {
            topic: &self.topics[self.queues[queue].topic],
            position: position.ok_or(WireError::Malformed("offset id of a send"))?,
            offset,
            stamp: Stamp { sender: context.sender, sequence: request },
        };
        self.ack_half_message(&half, out, context, now);
        Ok(())
    }

    /// Picks two numbers out of a successful send's JSON header, at a tenth of the cost of
    /// decoding it. Quotes inside JSON strings are escaped, so only names can match.
    fn parse_ack_fast(&self, header: &[u8]) -> Option<(u64, u64)> {
        let number_after = |name: &Finder<'_>| {
            let rest = &header[name.find(header)? + name.needle().len()..];
            let digits = &rest[..rest.iter().take(19).position(|byte| !byte.is_ascii_digit())?];
            let number = digits.iter().fold(0, |sum, digit| sum * 10 + u64::from(digit - b'0'));
            (!digits.is_empty()).then_some(number)
        };
        header.starts_with(b"{\"code\":0,").then_some(())?;
        let request = self.request_of(number_after(&self.opaque_finder)? as i64)?;
        Some((request, number_after(&self.offset_finder)?))
    }

    fn request_of(&self, opaque: i64) -> Option<u64> {
        let age = self.count.wrapping_sub(u64::try_from(opaque).ok()?) & OPAQUE_MASK;
        self.count.checked_sub(age)
    }

    pub fn ack(&self, request: u64, first_offset: u64, context: &mut WorkerContext, now: Nanos) {
        let batch = self.settings.batch as u64;
        for item in 0..batch {
            let (sequence, offset) = (request * batch + item, first_offset.saturating_add(item));
            if let Some(timing) = context.audit.answer(sequence, SendStatus::Stored, offset) {
                context.stats.ack(timing, now);
            }
        }
    }

    /// A timeout enters the latencies, since leaving it out would flatter a stalled broker.
    pub fn fail(
        &self,
        request: u64,
        send_status: SendStatus,
        cause: &str,
        context: &mut WorkerContext,
        timed_out_at: Option<Nanos>,
    ) {
        let batch = self.settings.batch as u64;
        for sequence in request * batch..(request + 1) * batch {
            let Some(timing) = context.audit.answer(sequence, send_status, 0) else { continue };
            context.stats.traffic(timing.is_measured).failed += 1;
            context.stats.error(cause, 1);
            if let Some(now) = timed_out_at.filter(|_| timing.is_measured) {
                context.stats.send.record(now - timing.since, 1);
            }
        }
    }

    fn ack_half_message(
        &self,
        half: &HalfMessage<'_>,
        out: &mut Vec<u8>,
        context: &mut WorkerContext,
        now: Nanos,
    ) {
        let (sequence, commits) = (half.stamp.sequence, !context.is_rolled_back(half.stamp));
        let send_status = if commits { SendStatus::Stored } else { SendStatus::Discarded };
        if let Some(timing) = context.audit.answer(sequence, send_status, half.offset) {
            context.stats.ack(timing, now);
            context.stats.traffic(timing.is_measured).rolled_back += u64::from(!commits);
            context.audit.restart_clock(sequence, now);
        }
        self.write_outcome(half, commits, false, out);
    }

    /// What earlier runs left undecided is rolled back.
    fn answer_check(
        &self,
        body: &[u8],
        out: &mut Vec<u8>,
        context: &mut WorkerContext,
    ) -> Option<()> {
        let record = Record::decode(body)?;
        let Inspection::Intact(stamp) = context.payloads.inspect(record.body) else { return None };
        let number = |name| self.header.field(name)?.parse().ok();
        let half = HalfMessage {
            topic: self.topics.iter().find(|topic| *topic == record.topic)?,
            position: LogPosition(number("commitLogOffset")?),
            offset: number("tranStateTableOffset")?,
            stamp,
        };
        let commits = stamp.sender == context.sender && !context.is_rolled_back(stamp);
        self.write_outcome(&half, commits, true, out);
        Some(())
    }

    fn write_outcome(&self, half: &HalfMessage<'_>, commits: bool, asked: bool, out: &mut Vec<u8>) {
        let outcome = if commits { sys_flag::COMMIT } else { sys_flag::ROLLBACK };
        let values = [
            Value::Text(half.topic.as_bytes()),
            Value::Number(half.position.0),
            Value::Number(half.offset),
            Value::Number(outcome as u64),
            Value::Text(if asked { b"true" } else { b"false" }),
            Value::Text(&half.stamp.unique_key()),
        ];
        self.end_transaction.write(out, OTHER_OPAQUE, &values, |_| {});
    }
}
