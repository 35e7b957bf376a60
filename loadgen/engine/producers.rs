//! One thread's producers. They write the sends that are due, and track each broker's health.

use std::ops::Range;

use anyhow::Result;
use ringmq::client::Request;
use ringmq::wire::codes::request;
use ringmq::wire::frame::Head;
use ringmq::wire::header::Encoding;

use super::connection::{self, Connection};
use super::context::WorkerContext;
use super::grpc::GrpcSends;
use super::plan::{Plan, share};
use super::poller::{Poller, Token};
use super::remote_control::RemoteControl;
use super::rotation::{Health, Rotation};
use super::schedule::Schedule;
use super::senders::Senders;
use super::sends::{OTHER_OPAQUE, Sends};
use crate::audit::{Load, SendStatus, SendTarget, Timing};
use crate::cluster::{Broker, Queue, RouteFeed};
use crate::measure::{Nanos, SECOND, nanos};
use crate::settings::{Mode, Protocol, Settings};

const HEARTBEAT_INTERVAL: Nanos = 30 * SECOND;
/// Above 20,000 requests a second, waking for each would take a core from the broker.
const SHORTEST_SLEEP: Nanos = 50_000;
/// A broker that leaves sends unanswered for this long is avoided, as the Java client would do.
const LONGEST_SILENCE: Nanos = 3 * SECOND;

pub struct Producers<'a> {
    /// There are `pool_size` connections to each broker, in the order of the brokers.
    pub connections: Vec<Connection>,
    /// The connections that may have something to write. A flush skips all others.
    pending: Vec<usize>,
    is_pending: Vec<bool>,
    pool_size: usize,
    senders: Option<Senders>,
    activities: Vec<BrokerActivity>,
    settings: &'a Settings,
    feed: &'a RouteFeed,
    control: Option<&'a RemoteControl>,
    sends: Sends<'a>,
    /// Over gRPC, this writes and reads in place of `sends`, which still counts.
    grpc: Option<GrpcSends<'a>>,
    schedule: Schedule,
    rotation: Rotation,
    /// The number of ordering keys in each queue, or 0 if messages have none.
    keys: usize,
    /// The latest request of each key.
    last_of_key: Vec<Option<u64>>,
    /// How many messages may be in flight, and awaited by consumers, at the highest rate.
    window: Load,
    /// The messages outstanding on brokers that do not answer. They do not count against the
    /// window, so sends to the other brokers go on.
    stalled: Load,
    /// One for each slot of the connection pools, since each slot is a client of its own.
    heartbeats: Vec<Heartbeat>,
    last_send: Nanos,
    /// Whether the broker, and not this thread, was keeping the next send back.
    was_held_up: bool,
    /// When the broker last stopped holding sends back. The generator's own lateness starts no
    /// earlier.
    released_at: Nanos,
}

struct Heartbeat {
    frame: Vec<u8>,
    due: Nanos,
}

impl Heartbeat {
    fn new(group: &str, slot: usize) -> Self {
        let client = format!("{group}@{}-{slot}", std::process::id());
        let (mut frame, request) = (Vec::new(), Request::producer_heartbeat(&client, group));
        let request = crate::signing::credentials().into_iter().fold(request, Request::signed);
        request.encode(&mut frame, Head::request(Encoding::Json, request::HEARTBEAT, OTHER_OPAQUE));
        Self { frame, due: 0 }
    }
}

/// What is known of one broker.
#[derive(Clone, Copy, Default)]
struct BrokerActivity {
    /// When it last answered, or last had no send in flight.
    last_response_at: Nanos,
    is_silent: bool,
    /// The acknowledged messages that were due after the warm-up.
    acked: u64,
}

impl<'a> Producers<'a> {
    /// Call `follow` before the first send.
    pub fn connect(plan: &Plan<'a>, thread: usize, queues: &[Queue]) -> Result<Self> {
        let settings = plan.settings;
        let own_share = |total: usize| share(total as u64, thread, settings.threads).max(1);
        let pool_size = own_share(settings.producers) as usize;
        let (connections, grpc) = if settings.protocol == Protocol::Grpc {
            let (connections, grpc) = GrpcSends::connect(plan, pool_size, queues)?;
            (connections, Some(grpc))
        } else {
            (connection::connect_all(&plan.layout.brokers, pool_size, settings.timeout)?, None)
        };
        // A check-back may go to any member of a group, and only this thread knows its outcomes.
        let group = format!("{}-producers-{thread}", settings.topic_prefix);
        let is_lag_bounded = settings.max_lag > 0 && settings.mode != Mode::Timer;
        Ok(Self {
            connections,
            pending: Vec::new(),
            is_pending: Vec::new(),
            pool_size,
            senders: settings
                .senders
                .map(|count| Senders::new(own_share(count) as usize, pool_size)),
            activities: Vec::new(),
            settings,
            feed: plan.feed,
            control: plan.control,
            sends: Sends::new(settings, plan.topics, &group),
            grpc,
            schedule: Schedule::new(settings, plan.work, thread),
            rotation: Rotation::new(pool_size),
            keys: settings.keys_in_a_queue(),
            last_of_key: Vec::new(),
            window: Load {
                in_flight: own_share(settings.in_flight) * settings.batch as u64,
                awaited: if is_lag_bounded { own_share(settings.max_lag) } else { u64::MAX },
            },
            stalled: Load::default(),
            heartbeats: (0..pool_size).map(|slot| Heartbeat::new(&group, slot)).collect(),
            last_send: 0,
            was_held_up: false,
            released_at: 0,
        })
    }

    /// Adopts the current brokers and this thread's current queues.
    pub fn follow(&mut self, brokers: &[Broker], queues: &[Queue], context: &mut WorkerContext) {
        if self.grpc.is_none() {
            connection::follow(&mut self.connections, brokers, self.pool_size);
        }
        self.activities.resize(brokers.len(), BrokerActivity::default());
        self.last_of_key.resize(queues.len() * self.keys, None);
        self.sends.queues = queues.to_vec();
        self.rotation.follow_routes(brokers.len());
        context.audit.grow(queues.len(), self.connections.len());
        self.is_pending.resize(self.connections.len(), false);
        self.check_connections(context);
    }

    fn check_connections(&mut self, context: &mut WorkerContext) {
        for connection in 0..self.connections.len() {
            self.check_connection(connection, context);
            self.mark_pending(connection);
        }
    }

    fn check_connection(&mut self, connection: usize, context: &mut WorkerContext) {
        self.note_failure(connection, context);
        if let Some(senders) = &mut self.senders {
            let messages = context.audit.load_on(connection..connection + 1).in_flight;
            senders.release(connection, messages.div_ceil(self.settings.batch as u64));
        }
    }

    fn mark_pending(&mut self, connection: usize) {
        if !std::mem::replace(&mut self.is_pending[connection], true) {
            self.pending.push(connection);
        }
    }

    pub fn flush(&mut self, poller: &Poller, context: &mut WorkerContext) {
        let mut pending = std::mem::take(&mut self.pending);
        pending.retain(|&index| {
            let connection = &mut self.connections[index];
            connection.flush();
            connection.keep_watched(poller, Token::Producer(index));
            self.is_pending[index] = connection.has_unsent();
            self.note_failure(index, context);
            self.is_pending[index]
        });
        self.pending = pending;
    }

    pub fn send_due(&mut self, context: &mut WorkerContext, now: Nanos) {
        self.rotation.update(&self.sends.queues, now);
        if self.was_held_up {
            self.released_at = now;
        }
        while let Some(due) = self.schedule.next_due(now).filter(|&due| due <= now) {
            let Some(target) = self.next_target(context) else { break };
            let timing = Timing { since: due, is_measured: self.schedule.is_measured(due) };
            if timing.is_measured && self.schedule.is_paced() {
                context.stats.lateness.record(now - due.max(self.released_at), 1);
            }
            let (sends, out) =
                (&mut self.sends, &mut self.connections[target.connection as usize].out);
            match &mut self.grpc {
                None => sends.write(out, target, context, timing, now),
                Some(grpc) => {
                    grpc.write(
                        out,
                        (target, &sends.queues[target.queue as usize]),
                        context,
                        timing,
                        now,
                    );
                }
            }
            if let Some(last) = self.last_of_key.get_mut(target.key as usize) {
                *last = Some(sends.count);
            }
            sends.count += 1;
            if let Some(senders) = &mut self.senders {
                senders.note_send(target.connection as usize);
            }
            self.mark_pending(target.connection as usize);
            self.schedule.advance();
            self.rotation.advance();
            self.last_send = now;
        }
    }

    /// When to call `send_due` again, unless an answer comes first. Call it after flushing.
    pub fn next_wake(&mut self, context: &WorkerContext, now: Nanos) -> Option<Nanos> {
        let due = self.schedule.next_due(now)?;
        self.was_held_up = due <= now && self.next_target(context).is_none();
        match (self.was_held_up, due <= now) {
            (true, _) => None,
            (_, true) => Some(now),
            _ => Some(due.max(self.last_send + SHORTEST_SLEEP)),
        }
    }

    pub fn is_done(&self, context: &WorkerContext, now: Nanos) -> bool {
        self.schedule.next_due(now).is_none() && context.audit.load().in_flight == 0
    }

    /// Where the next request goes, or `None` if it has to wait.
    fn next_target(&self, context: &WorkerContext) -> Option<SendTarget> {
        let ((queue, connection), audit) = (self.rotation.next()?, &context.audit);
        let connection = self
            .senders
            .as_ref()
            .map_or(Some(connection), |senders| senders.next_connection(connection))?;
        let (load, stalled) = (audit.load(), self.stalled);
        let is_window_full = !self.schedule.is_paced()
            && (load.in_flight.saturating_sub(stalled.in_flight) >= self.window.in_flight
                || load.awaited.saturating_sub(stalled.awaited) >= self.window.awaited);
        // A key belongs to one queue, so its order holds whichever queues are left out.
        let key = queue * self.keys + self.rotation.round().checked_rem(self.keys).unwrap_or(0);
        let last_of_key = self.last_of_key.get(key).copied().flatten();
        let is_key_busy = last_of_key.is_some_and(|last| audit.is_in_flight(last));
        let has_room = self.connections[connection].has_room()
            && self.grpc.as_ref().is_none_or(|it| it.has_room(connection));
        let target =
            SendTarget { queue: queue as u32, key: key as u32, connection: connection as u32 };
        (!is_window_full && !is_key_busy && has_room).then_some(target)
    }

    pub fn read(&mut self, connection: usize, context: &mut WorkerContext, now: Nanos) {
        let (index, connection, sends) =
            (connection, &mut self.connections[connection], &mut self.sends);
        let acked_before = context.stats.measured.acked;
        match &mut self.grpc {
            None => connection.each_frame(|frame, out| sends.handle(frame, out, context, now)),
            Some(grpc) => grpc.read(index, connection, |request, answer| match answer {
                Ok(()) => sends.ack(request, 0, context, now),
                Err((send_status, cause)) => {
                    sends.fail(request, send_status, &cause, context, None)
                }
            }),
        }
        if let Some(control) = self.control.filter(|_| context.stats.measured.acked > acked_before)
        {
            control.note_ack(connection.address());
        }
        let broker = index / self.pool_size;
        let acked = self.activities[broker].acked + context.stats.measured.acked - acked_before;
        self.activities[broker] = BrokerActivity { last_response_at: now, is_silent: false, acked };

        self.check_connection(index, context);
        if self.connections[index].has_unsent() {
            self.mark_pending(index);
        }

        while let Some(index) = self.sends.refusing_queues.pop() {
            let queue = &self.sends.queues[index];
            // The refusals of a queue's former leader may still be coming.
            if queue.broker != broker {
                continue;
            }
            self.feed.request_refresh(queue.topic);
            match queue.is_static {
                true => self.rotation.back_off_queue(index, now),
                false => self.rotation.back_off_broker(broker, now),
            }
        }
    }

    /// Fails what was in flight on a connection that broke.
    fn note_failure(&mut self, connection: usize, context: &mut WorkerContext) {
        let Some(cause) = self.connections[connection].take_failure() else { return };
        context.stats.error(&format!("a producer's connection broke: {cause}"), 1);
        for sequence in context.audit.in_flight_on(connection) {
            let request = sequence / self.settings.batch as u64;
            self.sends.fail(request, SendStatus::Unknown, "send cut off", context, None);
        }
        // A broker takes connections before it has recovered, so it must answer first.
        self.activities[connection / self.pool_size].is_silent = true;
        self.rotation.set_health(connection / self.pool_size, Health::Down);
        self.feed.request_refresh(0);
    }

    /// Times out sends, reconnects, and sends heartbeats.
    pub fn housekeeping(&mut self, context: &mut WorkerContext, now: Nanos) {
        if self.control.is_some_and(RemoteControl::is_over) {
            self.schedule.end_at(now);
        }
        self.time_out(context, now);
        match &mut self.grpc {
            Some(grpc) => grpc.housekeeping(&mut self.connections, context, now),
            None => self.redial_and_send_heartbeats(now),
        }
        self.check_connections(context);
        self.update_broker_health(context, now);
    }

    fn time_out(&mut self, context: &mut WorkerContext, now: Nanos) {
        let (batch, timeout) = (self.settings.batch as u64, nanos(self.settings.timeout));
        let overdue_before = now.saturating_sub(timeout);
        while let Some((oldest, _)) =
            context.audit.oldest_in_flight().filter(|it| it.1 < overdue_before)
        {
            self.sends.fail(
                oldest / batch,
                SendStatus::Unknown,
                "send timed out",
                context,
                Some(now),
            );
        }

        // Under a remote control the schedule has no end, and the control decides when to give up.
        let is_every_broker_gone = self.rotation.empty_for(now) > timeout && self.control.is_none();
        let give_up_before = if is_every_broker_gone { Nanos::MAX } else { overdue_before };
        let (of_warmup, measured) = self.schedule.skip_until(give_up_before);
        for (is_measured, requests) in [(false, of_warmup), (true, measured)] {
            let traffic = context.stats.traffic(is_measured);
            traffic.sent += requests * batch;
            traffic.failed += requests * batch;
            if requests > 0 {
                context.stats.error("send timed out before it could be written", requests * batch);
            }
        }
        if measured > 0 {
            context.stats.send.record(timeout, measured * batch);
        }
    }

    fn redial_and_send_heartbeats(&mut self, now: Nanos) {
        for (index, connection) in self.connections.iter_mut().enumerate() {
            let heartbeat = &self.heartbeats[index % self.pool_size];
            if connection.redial(now) || (now >= heartbeat.due && connection.has_room()) {
                connection.out.extend_from_slice(&heartbeat.frame);
            }
        }
        // Heartbeats are staggered over the interval, or all would delay the sends at once.
        for (slot, heartbeat) in self.heartbeats.iter_mut().enumerate() {
            if now >= heartbeat.due {
                let phase = HEARTBEAT_INTERVAL * (slot as u64 + 1) / self.pool_size as u64;
                heartbeat.due = now + if heartbeat.due == 0 { phase } else { HEARTBEAT_INTERVAL };
            }
        }
    }

    fn update_broker_health(&mut self, context: &WorkerContext, now: Nanos) {
        // Silence must be detected before the sends time out, since then nothing is in flight.
        let max_wait = LONGEST_SILENCE.min(nanos(self.settings.timeout) / 2);
        let (mut stalled, mut does_any_answer) = (Load::default(), false);
        for broker in 0..self.activities.len() {
            let (load, is_up) =
                (context.audit.load_on(self.connections_of(broker)), self.is_up(broker));
            let activity = &mut self.activities[broker];
            if load.in_flight == 0 {
                activity.last_response_at = now;
            }
            activity.is_silent |= now.saturating_sub(activity.last_response_at) > max_wait;
            let health = match (is_up, activity.is_silent) {
                (false, _) => Health::Down,
                (true, true) => Health::Silent,
                (true, false) => Health::Answering,
            };
            self.rotation.set_health(broker, health);
            let is_used =
                || self.sends.queues.iter().any(|it| it.broker == broker && it.is_writable);
            match health {
                Health::Answering => does_any_answer = does_any_answer || is_used(),
                _ => stalled = stalled + load,
            }
        }
        self.stalled = if does_any_answer { stalled } else { Load::default() };
    }

    fn connections_of(&self, broker: usize) -> Range<usize> {
        broker * self.pool_size..(broker + 1) * self.pool_size
    }

    fn is_up(&self, broker: usize) -> bool {
        self.connections[self.connections_of(broker)].iter().all(Connection::is_up)
    }

    /// The brokers that do not answer, each with its count of acknowledged but undelivered
    /// messages.
    pub fn unresponsive_brokers(&self, context: &WorkerContext) -> Vec<(usize, u64)> {
        let brokers =
            (0..self.activities.len()).filter(|&it| self.rotation.health(it) != Health::Answering);
        brokers
            .map(|broker| (broker, context.audit.load_on(self.connections_of(broker)).awaited))
            .collect()
    }

    /// For each broker, the messages that it has acknowledged after the warm-up.
    pub fn acked(&self) -> impl Iterator<Item = u64> {
        self.activities.iter().map(|activity| activity.acked)
    }
}
