//! One thread's consumers: a long poll on each queue, and the audit of what comes back.

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::Result;
use ringmq::client::{Pull, Request, pull_flag};
use ringmq::wire::codes::response;
use ringmq::wire::frame::Frame;
use ringmq::wire::header::Header;
use ringmq::wire::record::Record;
use ringmq::wire::{Cursor, WireError, properties};

use super::link::Link;
use super::pop::{ACK_OPAQUE, Acks, pop_pattern};
use super::template::{Template, Value};
use super::worker::{Books, describe_refusal};
use super::{Plan, Queue, TAG, Work, share};
use crate::audit::{BacklogAudit, Delivery, Timing};
use crate::measure::{MILLISECOND, Nanos, SECOND};
use crate::payload::Stamp;
use crate::settings::{Mode, Settings};

/// As long as Java's push consumer lets the broker hold a pull.
const HOLD: Duration = Duration::from_secs(15);
pub const REST_AFTER_ERROR: Nanos = 100 * MILLISECOND;
/// Pulls in flight during a replay: enough to keep a disk busy, or under a limit, to be smooth.
const REPLAY_PULLS: usize = 64;
const LIMITED_REPLAY_PULLS: usize = 2;

/// One thread's consumers, of either protocol.
pub trait Consuming: Send {
    fn links(&self) -> &[Link];

    fn links_mut(&mut self) -> &mut [Link];

    /// Writes the requests that can be made now.
    fn ask(&mut self, books: &Books, now: Nanos);

    /// When to call `ask` again, unless a response comes first. Call it after flushing.
    fn next_wake(&self) -> Option<Nanos>;

    fn read(&mut self, link: usize, books: &mut Books, now: Nanos);

    /// Asks again for what was in flight on a connection that broke.
    fn note_failures(&mut self, books: &mut Books);

    fn do_chores(&mut self, books: &mut Books, now: Nanos);

    /// When the last message came that had not come before, or was allowed to.
    fn last_progress(&self) -> Nanos;

    /// Only a replay has ends, and a backlog.
    fn has_reached_every_end(&self) -> bool {
        false
    }

    fn backlog(&mut self) -> Option<&mut BacklogAudit> {
        None
    }
}

pub struct Consumers<'a> {
    /// The queue with index `i` is read on the link `i % links.len()`, with `i` as its opaque.
    links: Vec<Link>,
    reader: Reader<'a>,
    request: Template,
    most_pulls: usize,
    /// Under `--replay-rate`, how long each byte takes.
    nanos_per_byte: f64,
}

/// Decodes responses, and decides which queues to ask next.
struct Reader<'a> {
    settings: &'a Settings,
    topics: &'a [String],
    queues: Vec<Queue>,
    is_asked: Vec<bool>,
    pulls_in_flight: usize,
    /// The queues to ask next, for each link.
    ready: Vec<VecDeque<usize>>,
    resting: VecDeque<(Nanos, usize)>,
    unfinished_queues: usize,
    backlog: Option<BacklogAudit>,
    acks: Acks<'a>,
    header: Header,
    bytes_read: u64,
    last_progress: Nanos,
}

impl<'a> Consumers<'a> {
    pub fn connect(plan: &Plan<'a>, thread: usize, queues: Vec<Queue>) -> Result<Self> {
        let (settings, is_replay) = (plan.settings, plan.work == Work::Replay);
        let count = match plan.work {
            Work::Fill(_) => 0,
            _ => share(settings.consumers as u64, thread, settings.threads) as usize,
        };
        let links = (0..count)
            .map(|_| Link::connect(plan.broker.address, plan.broker.tls.clone(), settings.timeout))
            .collect::<Result<_>>()?;
        let mut ready = vec![VecDeque::new(); count];
        for index in (0..queues.len()).filter(|&it| count > 0 && !queues[it].offsets.is_empty()) {
            ready[index % count].push_back(index);
        }
        let pattern = match settings.mode {
            Mode::Pop => pop_pattern(settings, plan.consumer_group, HOLD.as_millis() as u64),
            _ => pull_pattern(settings, plan.consumer_group, is_replay),
        };
        let limit = settings.replay_bytes_per_second.filter(|_| is_replay);
        let offsets = || queues.iter().map(|queue| queue.offsets.clone()).collect();
        Ok(Self {
            links,
            request: Template::new(settings.header, &pattern),
            most_pulls: match (is_replay, limit) {
                (false, _) => usize::MAX,
                (true, None) => REPLAY_PULLS,
                (true, Some(_)) => LIMITED_REPLAY_PULLS,
            },
            nanos_per_byte: limit
                .map_or(0.0, |limit| (SECOND * settings.threads as u64) as f64 / limit as f64),
            reader: Reader {
                settings,
                topics: plan.topics,
                is_asked: vec![false; queues.len()],
                pulls_in_flight: 0,
                unfinished_queues: ready.iter().map(VecDeque::len).sum(),
                ready,
                resting: VecDeque::new(),
                backlog: is_replay.then(|| BacklogAudit::new(offsets())),
                queues,
                acks: Acks::new(plan.consumer_group, &plan.broker.name),
                header: Header::default(),
                bytes_read: 0,
                last_progress: 0,
            },
        })
    }

    fn allowed_at(&self) -> Nanos {
        (self.reader.bytes_read as f64 * self.nanos_per_byte) as Nanos
    }
}

impl Consuming for Consumers<'_> {
    fn links(&self) -> &[Link] {
        &self.links
    }

    fn links_mut(&mut self) -> &mut [Link] {
        &mut self.links
    }

    fn ask(&mut self, books: &Books, now: Nanos) {
        if now < self.allowed_at() {
            return;
        }
        let reader = &mut self.reader;
        for (link, ready) in self.links.iter_mut().zip(&mut reader.ready) {
            while link.has_room() && reader.pulls_in_flight < self.most_pulls {
                let Some(index) = ready.pop_front() else { break };
                let queue = &reader.queues[index];
                let values = [
                    Value::Text(reader.topics[queue.topic].as_bytes()),
                    Value::Number(queue.id.into()),
                    Value::Number(queue.offsets.start),
                    Value::Number(books.clock.unix_millis(now)),
                ];
                self.request.write(&mut link.out, index as i32, &values, |_| {});
                reader.is_asked[index] = true;
                reader.pulls_in_flight += 1;
            }
        }
    }

    fn next_wake(&self) -> Option<Nanos> {
        let mut links = self.links.iter().zip(&self.reader.ready);
        let can_ask = links.any(|(link, ready)| link.has_room() && !ready.is_empty());
        (can_ask && self.reader.pulls_in_flight < self.most_pulls).then(|| self.allowed_at())
    }

    fn read(&mut self, link: usize, books: &mut Books, now: Nanos) {
        self.links[link].each_frame(|frame, out| self.reader.handle(frame, out, books, now));
    }

    fn note_failures(&mut self, books: &mut Books) {
        let count = self.links.len();
        for (first, link) in self.links.iter_mut().enumerate() {
            let Some(cause) = link.take_failure() else { continue };
            books.tally.error(&format!("a consumer's connection broke: {cause}"), 1);
            for index in (first..self.reader.queues.len()).step_by(count) {
                if self.reader.is_asked[index] {
                    self.reader.finish_pull(index, None);
                }
            }
        }
    }

    fn do_chores(&mut self, _: &mut Books, now: Nanos) {
        self.links.iter_mut().for_each(|link| _ = link.redial(now));
        let reader = &mut self.reader;
        while let Some(&(_, index)) = reader.resting.front().filter(|rest| rest.0 <= now) {
            reader.resting.pop_front();
            reader.ready[index % self.links.len()].push_back(index);
        }
    }

    fn last_progress(&self) -> Nanos {
        self.reader.last_progress.max(self.allowed_at())
    }

    fn has_reached_every_end(&self) -> bool {
        self.reader.unfinished_queues == 0
    }

    fn backlog(&mut self) -> Option<&mut BacklogAudit> {
        self.reader.backlog.as_mut()
    }
}

/// Holes: topic, queue and offset.
fn pull_pattern(settings: &Settings, group: &str, is_replay: bool) -> Request {
    let commit = if settings.commit_offsets { pull_flag::COMMIT_OFFSET } else { 0 };
    let may_hold = if is_replay { 0 } else { pull_flag::MAY_HOLD };
    let pull =
        Pull { max_messages: settings.pull_batch, hold: HOLD, ..Pull::new(group, "<0>", 0, 0) };
    Request::pull(&pull)
        .field("queueId", "<1>")
        .field("queueOffset", "<2>")
        .field("commitOffset", "<2>")
        .field("sysFlag", pull_flag::HAS_SUBSCRIPTION | may_hold | commit)
}

impl Reader<'_> {
    fn handle(
        &mut self,
        frame: Frame<'_>,
        out: &mut Vec<u8>,
        books: &mut Books,
        now: Nanos,
    ) -> Result<(), WireError> {
        self.header.decode(frame.encoding, frame.header)?;
        let (code, index) = (self.header.code, self.header.opaque as usize);
        if self.header.opaque == ACK_OPAQUE && code != response::SUCCESS {
            books.tally.error(&describe_refusal("POP acknowledgement", &self.header), 1);
        }
        if !self.header.is_response() || self.is_asked.get(index) != Some(&true) {
            return Ok(());
        }
        let is_pop = self.settings.mode == Mode::Pop;
        let mut rests = false;
        match code {
            response::SUCCESS => self.audit_records(index, frame.body, out, books, now),
            response::PULL_AGAIN | response::POP_NOTHING_NEW => {}
            // A replay's pulls are not held, so asking again at once would spin.
            response::PULL_NOTHING_NEW => rests = self.backlog.is_some(),
            response::PULL_OFFSET_MOVED => {
                books.tally.error("a pull's offset was gone: deleted by retention, or lost", 1);
            }
            _ => {
                books
                    .tally
                    .error(&describe_refusal(if is_pop { "POP" } else { "pull" }, &self.header), 1);
                self.finish_pull(index, Some(now + REST_AFTER_ERROR));
                return Ok(());
            }
        }
        if !is_pop {
            let next = self.header.field("nextBeginOffset").and_then(|text| text.parse().ok());
            self.queues[index].offsets.start = next.ok_or(WireError::Malformed("pull response"))?;
        }
        self.finish_pull(index, rests.then_some(now + REST_AFTER_ERROR));
        Ok(())
    }

    fn finish_pull(&mut self, index: usize, rest_until: Option<Nanos>) {
        self.is_asked[index] = false;
        self.pulls_in_flight -= 1;
        let link = index % self.ready.len();
        match rest_until {
            _ if self.queues[index].offsets.is_empty() => self.unfinished_queues -= 1,
            Some(time) => self.resting.push_back((time, index)),
            None => self.ready[link].push_back(index),
        }
    }

    fn audit_records(
        &mut self,
        index: usize,
        body: &[u8],
        out: &mut Vec<u8>,
        books: &mut Books,
        now: Nanos,
    ) {
        let mut input = Cursor(body);
        while !input.is_empty() {
            let Some(record) = Record::read(&mut input) else {
                books.tally.findings.corrupt += 1;
                return;
            };
            self.bytes_read += record.body.len() as u64;
            if self.audit(index, &record, books, now) {
                self.last_progress = now;
            }
            let topic = &self.topics[self.queues[index].topic];
            if self.settings.mode == Mode::Pop
                && self.acks.write(out, &self.header, topic, &record).is_none()
            {
                books.tally.error("a popped message came with no handle", 1);
            }
        }
    }

    /// Returns whether the record brought the end of the run nearer.
    fn audit(&mut self, queue: usize, record: &Record<'_>, books: &mut Books, now: Nanos) -> bool {
        let offset = record.stamp.queue_offset.0;
        if self.backlog.as_mut().is_some_and(|backlog| !backlog.reach(queue, offset)) {
            return false;
        }
        let found = books.identify(record.body, || stamp_from_properties(record));
        let is_ours = |stamp: Stamp| self.backlog.is_some() || stamp.sender == books.sender;
        let Some((stamp, is_intact)) = found.filter(|found| is_ours(found.0)) else {
            books.tally.findings.foreign += 1;
            return self.backlog.is_some();
        };
        let delivery = Delivery { stamp, queue, offset, is_intact };
        if let Some(backlog) = &mut self.backlog {
            if backlog.deliver(delivery) {
                books.tally.untimed_delivery(record.body.len(), now);
            }
            return true;
        }
        if books.is_rolled_back(stamp) {
            books.tally.findings.resurrected += 1;
            return false;
        }
        let Some(mut timing) = books.ledger.deliver(delivery) else { return false };
        if self.settings.mode == Mode::Timer {
            timing = Timing { since: books.timer_due(timing.since), ..timing };
            books.tally.findings.early += u64::from(now < timing.since);
        }
        books.tally.delivery(timing, record.body.len(), now);
        true
    }
}

/// Tells one of our messages with a ruined body from another program's.
fn stamp_from_properties(record: &Record<'_>) -> Option<Stamp> {
    (record.property(properties::TAGS)? == TAG).then_some(())?;
    Stamp::from_unique_key(record.property(properties::UNIQUE_KEY)?)
}
