//! One thread's producers: they write the sends that are due, and read the answers.

use anyhow::Result;
use memchr::memmem::Finder;
use ringmq::client::{Message, Request};
use ringmq::model::LogPosition;
use ringmq::wire::batch::BatchItem;
use ringmq::wire::codes::{request, response};
use ringmq::wire::frame::{Frame, Head};
use ringmq::wire::header::{Encoding, Header};
use ringmq::wire::record::{Record, sys_flag};
use ringmq::wire::{WireError, offset_id, properties};

use super::grpc::GrpcSends;
use super::link::Link;
use super::schedule::Schedule;
use super::template::{Template, Value};
use super::worker::{Books, describe_refusal};
use super::{Plan, Queue, TAG, share};
use crate::audit::{Fate, Timing};
use crate::measure::{Nanos, SECOND, nanos};
use crate::payload::{Inspection, Stamp};
use crate::settings::{Mode, Protocol, Settings};

/// A send's opaque is the low bits of its request's number. Other requests have this one.
const OTHER_OPAQUE: i32 = -1;
const OPAQUE_MASK: u64 = i32::MAX as u64;
const HEARTBEAT_INTERVAL: Nanos = 30 * SECOND;
/// Above 20,000 requests a second, waking for each would take a core from the broker.
const SHORTEST_SLEEP: Nanos = 50_000;
/// Stored, but not flushed or replicated in time.
const STORED_WITH_DOUBT: std::ops::RangeInclusive<i32> = 10..=12;

pub struct Producers<'a> {
    pub links: Vec<Link>,
    sends: Sends<'a>,
    /// Over gRPC, this writes and reads in place of `sends`, which still counts.
    grpc: Option<GrpcSends<'a>>,
    schedule: Schedule,
    /// The most messages in flight, and awaited by consumers, at the highest rate.
    most_in_flight: usize,
    most_awaited: u64,
    heartbeat: Vec<u8>,
    next_heartbeat: Nanos,
    last_send: Nanos,
    /// Whether the broker, and not this thread, was keeping the next send back.
    was_held_up: bool,
    /// Lateness counts from here at the earliest.
    released_at: Nanos,
}

/// Encodes requests and decodes their answers.
struct Sends<'a> {
    settings: &'a Settings,
    topics: &'a [String],
    queues: Vec<Queue>,
    /// Requests written so far.
    count: u64,
    keys: u64,
    send: Template,
    end_transaction: Template,
    header: Header,
    opaque_finder: Finder<'static>,
    offset_finder: Finder<'static>,
    item_body: Vec<u8>,
    item_properties: String,
}

impl<'a> Producers<'a> {
    pub fn connect(plan: &Plan<'a>, thread: usize, queues: Vec<Queue>) -> Result<Self> {
        let settings = plan.settings;
        let mine = |total: usize| share(total as u64, thread, settings.threads).max(1);
        let (links, grpc) = if settings.protocol == Protocol::Grpc {
            let (links, grpc) = GrpcSends::connect(plan, mine(settings.producers), &queues)?;
            (links, Some(grpc))
        } else {
            let connect =
                |_| Link::connect(plan.broker.address, plan.broker.tls.clone(), settings.timeout);
            ((0..mine(settings.producers)).map(connect).collect::<Result<_>>()?, None)
        };
        // A check-back may go to any member of a group, and only this thread knows its outcomes.
        let group = format!("{}-producers-{thread}", settings.topic_prefix);
        let mut heartbeat = Vec::new();
        let request =
            Request::producer_heartbeat(&format!("{group}@{}", std::process::id()), &group);
        crate::signing::credentials().into_iter().fold(request, Request::signed).encode(
            &mut heartbeat,
            Head::request(Encoding::Json, request::HEARTBEAT, OTHER_OPAQUE),
        );
        let is_lag_bounded = settings.max_lag > 0 && settings.mode != Mode::Timer;
        Ok(Self {
            links,
            grpc,
            schedule: Schedule::new(settings, plan.work, thread),
            most_in_flight: mine(settings.in_flight) as usize * settings.batch,
            most_awaited: if is_lag_bounded { mine(settings.max_lag) } else { u64::MAX },
            heartbeat,
            next_heartbeat: 0,
            last_send: 0,
            was_held_up: false,
            released_at: 0,
            sends: Sends {
                settings,
                topics: plan.topics,
                count: 0,
                keys: (queues.len() * settings.keys) as u64,
                queues,
                send: Template::new(settings.header, &send_pattern(settings, &group)),
                end_transaction: Template::one_way(settings.header, &end_pattern(&group)),
                header: Header::default(),
                opaque_finder: Finder::new(b"\"opaque\":"),
                offset_finder: Finder::new(b"\"queueOffset\":\""),
                item_body: Vec::new(),
                item_properties: String::new(),
            },
        })
    }

    pub fn send_due(&mut self, books: &mut Books, now: Nanos) {
        if self.was_held_up {
            self.released_at = now;
        }
        while let Some(due) = self.schedule.next_due(now).filter(|&due| due <= now) {
            let Some(link) = self.free_link(books) else { break };
            let timing = Timing { since: due, is_measured: self.schedule.is_measured(due) };
            if timing.is_measured && self.schedule.is_paced() {
                books.tally.lateness.record(now - due.max(self.released_at), 1);
            }
            let (sends, out) = (&mut self.sends, &mut self.links[link].out);
            match &mut self.grpc {
                None => sends.write(out, books, timing, now),
                Some(grpc) => {
                    let queue = sends.queue_of(sends.count);
                    grpc.write((link, out), (queue, &sends.queues[queue]), books, timing, now);
                }
            }
            sends.count += 1;
            self.schedule.advance();
            self.last_send = now;
        }
    }

    /// When to call `send_due` again, unless an answer comes first. Call it after flushing.
    pub fn next_wake(&mut self, books: &Books, now: Nanos) -> Option<Nanos> {
        let due = self.schedule.next_due(now)?;
        self.was_held_up = due <= now && self.free_link(books).is_none();
        match (self.was_held_up, due <= now) {
            (true, _) => None,
            (_, true) => Some(now),
            _ => Some(due.max(self.last_send + SHORTEST_SLEEP)),
        }
    }

    pub fn is_done(&self, books: &Books, now: Nanos) -> bool {
        self.schedule.next_due(now).is_none() && books.ledger.in_flight() == 0
    }

    /// The connection for the next request, if nothing keeps that request back.
    fn free_link(&self, books: &Books) -> Option<usize> {
        let (ledger, sends) = (&books.ledger, &self.sends);
        let is_window_full = !self.schedule.is_paced()
            && (ledger.in_flight() >= self.most_in_flight || ledger.awaited() >= self.most_awaited);
        let is_key_busy = sends.settings.mode == Mode::Fifo
            && sends.count.checked_sub(sends.keys).is_some_and(|last| ledger.is_in_flight(last));
        let link = self.link_of(sends.count);
        let has_room =
            self.links[link].has_room() && self.grpc.as_ref().is_none_or(|it| it.has_room(link));
        (!is_window_full && !is_key_busy && has_room).then_some(link)
    }

    /// Shifts after each round of the queues, so that every producer writes to every queue.
    fn link_of(&self, request: u64) -> usize {
        let (queues, links) = (self.sends.queues.len() as u64, self.links.len() as u64);
        if links == 1 { 0 } else { ((request / queues + request % queues) % links) as usize }
    }

    pub fn read(&mut self, link: usize, books: &mut Books, now: Nanos) {
        let (index, link, sends) = (link, &mut self.links[link], &mut self.sends);
        match &mut self.grpc {
            None => link.each_frame(|frame, out| sends.handle(frame, out, books, now)),
            Some(grpc) => grpc.read(index, link, |request, answer| match answer {
                Ok(()) => sends.ack(request, 0, books, now),
                Err((fate, cause)) => sends.fail(request, fate, &cause, books, None),
            }),
        }
    }

    /// Fails what was in flight on a connection that broke.
    pub fn note_failures(&mut self, books: &mut Books) {
        let batch = self.sends.settings.batch as u64;
        for link in 0..self.links.len() {
            let Some(cause) = self.links[link].take_failure() else { continue };
            books.tally.error(&format!("a producer's connection broke: {cause}"), 1);
            let oldest = books.ledger.oldest_in_flight().map_or(u64::MAX, |oldest| oldest.0);
            for request in (oldest / batch..self.sends.count).filter(|&it| self.link_of(it) == link)
            {
                self.sends.fail(request, Fate::Unknown, "send cut off", books, None);
            }
        }
    }

    /// Timeouts, broken connections and heartbeats.
    pub fn do_chores(&mut self, books: &mut Books, now: Nanos) {
        let settings = self.sends.settings;
        let (batch, timeout) = (settings.batch as u64, nanos(settings.timeout));
        let overdue_before = now.saturating_sub(timeout);
        while let Some((oldest, _)) =
            books.ledger.oldest_in_flight().filter(|it| it.1 < overdue_before)
        {
            self.sends.fail(oldest / batch, Fate::Unknown, "send timed out", books, Some(now));
        }

        let is_broker_gone = self.links.iter().any(|link| link.down_for(now) > timeout);
        let give_up_before = if is_broker_gone { Nanos::MAX } else { overdue_before };
        let (of_warmup, measured) = self.schedule.skip_until(give_up_before);
        for (is_measured, requests) in [(false, of_warmup), (true, measured)] {
            let traffic = books.tally.traffic(is_measured);
            traffic.sent += requests * batch;
            traffic.failed += requests * batch;
            if requests > 0 {
                books.tally.error("send timed out before it could be written", requests * batch);
            }
        }
        if measured > 0 {
            books.tally.send.record(timeout, measured * batch);
        }

        if let Some(grpc) = &mut self.grpc {
            return grpc.do_chores(&mut self.links, books, now);
        }
        let is_heartbeat_due = now >= self.next_heartbeat;
        for link in &mut self.links {
            if link.redial(now) || (is_heartbeat_due && link.has_room()) {
                link.out.extend_from_slice(&self.heartbeat);
            }
        }
        if is_heartbeat_due {
            self.next_heartbeat = now + HEARTBEAT_INTERVAL;
        }
    }
}

/// Holes: topic, queue, born time, unique key, and the mode's own number.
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

/// Holes: topic, the half message's position and offset, outcome, whether asked, unique key.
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

impl Sends<'_> {
    fn queue_of(&self, request: u64) -> usize {
        (request % self.queues.len() as u64) as usize
    }

    fn write(&mut self, out: &mut Vec<u8>, books: &mut Books, timing: Timing, now: Nanos) {
        let (&Settings { size, batch, mode, .. }, request) = (self.settings, self.count);
        let index = self.queue_of(request);
        let queue = &self.queues[index];
        let first = Stamp { sender: books.sender, sequence: books.ledger.next_sequence() };
        let of_mode = match mode {
            Mode::Fifo => request % self.keys,
            Mode::Timer => books.clock.unix_millis(books.timer_due(timing.since)),
            _ => 0,
        };
        let values = [
            Value::Text(self.topics[queue.topic].as_bytes()),
            Value::Number(queue.id.into()),
            Value::Number(books.clock.unix_millis(now)),
            Value::Text(&first.unique_key()),
            Value::Number(of_mode),
        ];
        self.send.write(out, (request & OPAQUE_MASK) as i32, &values, |out| {
            for _ in 0..batch {
                let stamp = Stamp { sequence: books.ledger.send(index, timing, now), ..first };
                if batch == 1 {
                    return books.payloads.write(out, stamp, size);
                }
                let (body, text) = (&mut self.item_body, &mut self.item_properties);
                body.clear();
                books.payloads.write(body, stamp, size);
                text.clear();
                let key = stamp.unique_key();
                properties::push(text, properties::UNIQUE_KEY, str::from_utf8(&key).unwrap_or(""));
                properties::push(text, properties::TAGS, TAG);
                BatchItem { user_flag: 0, body, properties: text }.encode(out);
            }
        });
        books.tally.traffic(timing.is_measured).sent += batch as u64;
    }

    fn handle(
        &mut self,
        frame: Frame<'_>,
        out: &mut Vec<u8>,
        books: &mut Books,
        now: Nanos,
    ) -> Result<(), WireError> {
        if self.settings.mode != Mode::Transaction
            && let Some((request, offset)) = self.skim_ack(frame.header)
        {
            self.ack(request, offset, books, now);
            return Ok(());
        }
        self.header.decode(frame.encoding, frame.header)?;
        let header = &self.header;
        if !header.is_response() {
            if header.code == request::CHECK_TRANSACTION {
                self.answer_check(frame.body, out, books);
            }
            return Ok(());
        }
        let Some(request) = self.request_of(header.opaque.into()) else { return Ok(()) };
        if header.code != response::SUCCESS {
            let is_in_doubt = STORED_WITH_DOUBT.contains(&header.code);
            let fate = if is_in_doubt { Fate::Unknown } else { Fate::Discarded };
            self.fail(request, fate, &describe_refusal("send", header), books, None);
            return Ok(());
        }
        let offset = header.field("queueOffset").and_then(|text| text.parse().ok());
        let offset = offset.ok_or(WireError::Malformed("queue offset of a send"))?;
        if self.settings.mode != Mode::Transaction {
            self.ack(request, offset, books, now);
            return Ok(());
        }
        let position = header.field("msgId").and_then(offset_id::position_of);
        let half = HalfMessage {
            topic: &self.topics[self.queues[self.queue_of(request)].topic],
            position: position.ok_or(WireError::Malformed("offset id of a send"))?,
            offset,
            stamp: Stamp { sender: books.sender, sequence: request },
        };
        self.ack_half_message(&half, out, books, now);
        Ok(())
    }

    /// Picks two numbers out of a successful send's JSON header, at a tenth of the cost of
    /// decoding it. Quotes inside JSON strings are escaped, so only names can match.
    fn skim_ack(&self, header: &[u8]) -> Option<(u64, u64)> {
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

    fn ack(&self, request: u64, first_offset: u64, books: &mut Books, now: Nanos) {
        let batch = self.settings.batch as u64;
        for item in 0..batch {
            let (sequence, offset) = (request * batch + item, first_offset.saturating_add(item));
            if let Some(timing) = books.ledger.answer(sequence, Fate::Stored, offset) {
                books.tally.ack(timing, now);
            }
        }
    }

    /// A timeout enters the latencies, since leaving it out would flatter a stalled broker.
    fn fail(
        &self,
        request: u64,
        fate: Fate,
        cause: &str,
        books: &mut Books,
        timed_out_at: Option<Nanos>,
    ) {
        let batch = self.settings.batch as u64;
        for sequence in request * batch..(request + 1) * batch {
            let Some(timing) = books.ledger.answer(sequence, fate, 0) else { continue };
            books.tally.traffic(timing.is_measured).failed += 1;
            books.tally.error(cause, 1);
            if let Some(now) = timed_out_at.filter(|_| timing.is_measured) {
                books.tally.send.record(now - timing.since, 1);
            }
        }
    }

    fn ack_half_message(
        &self,
        half: &HalfMessage<'_>,
        out: &mut Vec<u8>,
        books: &mut Books,
        now: Nanos,
    ) {
        let (sequence, commits) = (half.stamp.sequence, !books.is_rolled_back(half.stamp));
        let fate = if commits { Fate::Stored } else { Fate::Discarded };
        if let Some(timing) = books.ledger.answer(sequence, fate, half.offset) {
            books.tally.ack(timing, now);
            books.tally.traffic(timing.is_measured).rolled_back += u64::from(!commits);
            books.ledger.restart_clock(sequence, now);
        }
        self.write_outcome(half, commits, false, out);
    }

    /// What earlier runs left undecided is rolled back.
    fn answer_check(&self, body: &[u8], out: &mut Vec<u8>, books: &mut Books) -> Option<()> {
        let record = Record::decode(body)?;
        let Inspection::Intact(stamp) = books.payloads.inspect(record.body) else { return None };
        let number = |name| self.header.field(name)?.parse().ok();
        let half = HalfMessage {
            topic: self.topics.iter().find(|topic| *topic == record.topic)?,
            position: LogPosition(number("commitLogOffset")?),
            offset: number("tranStateTableOffset")?,
            stamp,
        };
        let commits = stamp.sender == books.sender && !books.is_rolled_back(stamp);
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
