//! One thread's Remoting consumers, which keep one long poll open on each queue.

use std::time::Duration;

use anyhow::Result;
use ringmq::client::{Pull, Request, pull_flag};
use ringmq::wire::codes::response;
use ringmq::wire::frame::Frame;
use ringmq::wire::header::Header;
use ringmq::wire::record::Record;
use ringmq::wire::{Cursor, WireError};

use super::connection::{self, Connection};
use super::consuming::{Consuming, ERROR_BACKOFF};
use super::context::WorkerContext;
use super::deliveries::Deliveries;
use super::plan::{Plan, Work, share};
use super::pop::{ACK_OPAQUE, Acks, pop_pattern};
use super::pulls::Pulls;
use super::refusal::describe_refusal;
use super::template::{Template, Value};
use crate::audit::BacklogAudit;
use crate::cluster::{Broker, Queue, RouteFeed};
use crate::measure::{Nanos, SECOND};
use crate::settings::{Mode, Settings};

/// As long as Java's push consumer lets the broker hold a pull.
const HOLD: Duration = Duration::from_secs(15);
/// The pulls in flight during a replay: enough to keep a disk busy. Under `--replay-rate` there are
/// fewer, so that the reads are evenly spread.
const REPLAY_PULLS: usize = 64;
const LIMITED_REPLAY_PULLS: usize = 2;

pub struct Consumers<'a> {
    /// There are `pool_size` connections to each broker, in the order of the brokers.
    connections: Vec<Connection>,
    pool_size: usize,
    reader: Reader<'a>,
    request: Template,
    max_pulls: usize,
    /// Under `--replay-rate`, how long each byte takes.
    nanos_per_byte: f64,
}

/// Decodes responses.
struct Reader<'a> {
    settings: &'a Settings,
    topics: &'a [String],
    feed: &'a RouteFeed,
    broker_names: Vec<String>,
    pulls: Pulls,
    deliveries: Deliveries,
    acks: Acks<'a>,
    header: Header,
    bytes_read: u64,
    last_progress: Nanos,
}

impl<'a> Consumers<'a> {
    /// Call `follow` before the first pull.
    pub fn connect(plan: &Plan<'a>, thread: usize, queues: &[Queue]) -> Result<Self> {
        let (settings, is_replay) = (plan.settings, plan.work == Work::Replay);
        let pool_size = match plan.work {
            Work::Fill(_) => 0,
            _ => share(settings.consumers as u64, thread, settings.threads) as usize,
        };
        let connections =
            connection::connect_all(&plan.layout.brokers, pool_size, settings.timeout)?;
        let pattern = match settings.mode {
            Mode::Pop => pop_pattern(settings, plan.consumer_group, HOLD.as_millis() as u64),
            _ => pull_pattern(settings, plan.consumer_group, is_replay),
        };
        let limit = settings.replay_bytes_per_second.filter(|_| is_replay);
        let offsets = || queues.iter().map(|queue| queue.offsets.clone()).collect();
        Ok(Self {
            connections,
            pool_size,
            request: Template::new(settings.header, &pattern),
            max_pulls: match (is_replay, limit) {
                (false, _) => usize::MAX,
                (true, None) => REPLAY_PULLS,
                (true, Some(_)) => LIMITED_REPLAY_PULLS,
            },
            nanos_per_byte: limit
                .map_or(0.0, |limit| (SECOND * settings.threads as u64) as f64 / limit as f64),
            reader: Reader {
                settings,
                topics: plan.topics,
                feed: plan.feed,
                broker_names: Vec::new(),
                pulls: Pulls::new(pool_size),
                deliveries: Deliveries {
                    are_timers: settings.mode == Mode::Timer,
                    backlog: is_replay.then(|| BacklogAudit::new(offsets())),
                },
                acks: Acks::new(plan.consumer_group),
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
    fn connections(&self) -> &[Connection] {
        &self.connections
    }

    fn connections_mut(&mut self) -> &mut [Connection] {
        &mut self.connections
    }

    fn follow(&mut self, brokers: &[Broker], queues: &[Queue]) {
        connection::follow(&mut self.connections, brokers, self.pool_size);
        self.reader.broker_names = brokers.iter().map(|broker| broker.name.clone()).collect();
        self.reader.pulls.follow(brokers.len(), queues);
    }

    fn write_requests(&mut self, context: &WorkerContext, now: Nanos) {
        if now < self.allowed_at() {
            return;
        }
        let Reader { pulls, topics, .. } = &mut self.reader;
        for (index, connection) in self.connections.iter_mut().enumerate() {
            while connection.has_room() && pulls.in_flight() < self.max_pulls {
                let Some((queue, opaque)) = pulls.start(index, now) else { break };
                let values = [
                    Value::Text(topics[queue.topic].as_bytes()),
                    Value::Number(queue.id.into()),
                    Value::Number(queue.offsets.start),
                    Value::Number(context.clock.unix_millis(now)),
                ];
                self.request.write(&mut connection.out, opaque, &values, |_| {});
            }
        }
    }

    fn next_wake(&self) -> Option<Nanos> {
        let (pulls, mut connections) = (&self.reader.pulls, self.connections.iter().enumerate());
        let can_write_request = connections
            .any(|(index, connection)| connection.has_room() && pulls.is_any_ready(index));
        (can_write_request && pulls.in_flight() < self.max_pulls).then(|| self.allowed_at())
    }

    fn read(&mut self, connection: usize, context: &mut WorkerContext, now: Nanos) {
        self.connections[connection]
            .each_frame(|frame, out| self.reader.handle(frame, out, context, now));
    }

    fn note_failures(&mut self, context: &mut WorkerContext) {
        for (index, connection) in self.connections.iter_mut().enumerate() {
            let Some(cause) = connection.take_failure() else { continue };
            context.stats.error(&format!("a consumer's connection broke: {cause}"), 1);
            self.reader.pulls.retry_pulls_on(index);
            self.reader.feed.request_refresh(0);
        }
    }

    fn housekeeping(&mut self, _: &mut WorkerContext, now: Nanos) {
        self.connections.iter_mut().for_each(|connection| _ = connection.redial(now));
        self.reader.pulls.end_backoffs(now);
    }

    fn last_progress(&self) -> Nanos {
        self.reader.last_progress.max(self.allowed_at())
    }

    fn has_reached_every_end(&self) -> bool {
        self.reader.pulls.has_reached_every_end()
    }

    fn backlog(&mut self) -> Option<&mut BacklogAudit> {
        self.reader.deliveries.backlog.as_mut()
    }
}

/// The placeholders are the topic, the queue and the offset.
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
        context: &mut WorkerContext,
        now: Nanos,
    ) -> Result<(), WireError> {
        self.header.decode(frame.encoding, frame.header)?;
        let code = self.header.code;
        if self.header.opaque == ACK_OPAQUE && code != response::SUCCESS {
            context.stats.error(&describe_refusal("POP acknowledgement", &self.header), 1);
        }
        let awaiting = self.pulls.awaiting(self.header.opaque);
        let Some((index, sent_at)) = awaiting.filter(|_| self.header.is_response()) else {
            return Ok(());
        };
        let is_pop = self.settings.mode == Mode::Pop;
        let mut backs_off = false;
        match code {
            response::SUCCESS => self.audit_records(index, frame.body, out, context, now)?,
            response::PULL_AGAIN | response::POP_NOTHING_NEW => {}
            // If the broker did not hold the pull, repeating it at once would spin. It holds
            // neither a replay's pull nor one that a logic queue's leader forwards to a former
            // leader.
            response::PULL_NOTHING_NEW => {
                let was_passed_on = self.pulls.queues[index].is_static && now < sent_at + SECOND;
                backs_off = was_passed_on || self.deliveries.backlog.is_some();
            }
            response::PULL_OFFSET_MOVED => {
                context.stats.error("a pull's offset was gone: deleted by retention, or lost", 1);
            }
            _ => {
                context
                    .stats
                    .error(&describe_refusal(if is_pop { "POP" } else { "pull" }, &self.header), 1);
                if code != response::BUSY {
                    self.feed.request_refresh(self.pulls.queues[index].topic);
                }
                self.pulls.finish(index, Some(now + ERROR_BACKOFF));
                return Ok(());
            }
        }
        if !is_pop {
            let next = self.header.field("nextBeginOffset").and_then(|text| text.parse().ok());
            self.pulls.queues[index].offsets.start =
                next.ok_or(WireError::Malformed("pull response"))?;
        }
        self.pulls.finish(index, backs_off.then_some(now + ERROR_BACKOFF));
        Ok(())
    }

    fn audit_records(
        &mut self,
        index: usize,
        body: &[u8],
        out: &mut Vec<u8>,
        context: &mut WorkerContext,
        now: Nanos,
    ) -> Result<(), WireError> {
        let queue = &self.pulls.queues[index];
        // A record has the offset of the physical queue in which it lies.
        let delta = queue.is_static.then(|| self.header.field("offsetDelta")).flatten();
        let delta =
            delta.map_or(Ok(0), str::parse).or(Err(WireError::Malformed("offset delta")))?;
        let mut input = Cursor(body);
        while !input.is_empty() {
            let Some(record) = Record::read(&mut input) else {
                context.stats.findings.corrupt += 1;
                break;
            };
            self.bytes_read += record.body.len() as u64;
            let offset = record.stamp.queue_offset.0.wrapping_add_signed(delta);
            if self.deliveries.audit((index, offset), &record, context, now) {
                self.last_progress = now;
            }
            if self.settings.mode == Mode::Pop {
                let source = (&*self.broker_names[queue.broker], &*self.topics[queue.topic]);
                if self.acks.write(out, &self.header, source, &record).is_none() {
                    context.stats.error("a popped message came with no handle", 1);
                }
            }
        }
        Ok(())
    }
}
