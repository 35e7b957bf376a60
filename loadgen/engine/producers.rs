//! One thread's producers. They write the sends that are due, and track each broker's health.

use std::ops::Range;

use anyhow::Result;
use ringmq::client::Request;
use ringmq::wire::codes::request;
use ringmq::wire::frame::Head;
use ringmq::wire::header::Encoding;

use super::context::Books;
use super::grpc::GrpcSends;
use super::link::{self, Link};
use super::plan::{Plan, share};
use super::poller::{Poller, Token};
use super::rotation::{Health, Rotation};
use super::schedule::Schedule;
use super::senders::Senders;
use super::sends::{OTHER_OPAQUE, Sends};
use crate::audit::{Fate, Load, Path, Timing};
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
    pub links: Vec<Link>,
    /// The connections that may have something to write. A flush skips all others.
    pending: Vec<usize>,
    is_pending: Vec<bool>,
    lanes: usize,
    senders: Option<Senders>,
    contacts: Vec<Contact>,
    settings: &'a Settings,
    feed: &'a RouteFeed,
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
    stranded: Load,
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
    fn new(group: &str, lane: usize) -> Self {
        let client = format!("{group}@{}-{lane}", std::process::id());
        let (mut frame, request) = (Vec::new(), Request::producer_heartbeat(&client, group));
        let request = crate::signing::credentials().into_iter().fold(request, Request::signed);
        request.encode(&mut frame, Head::request(Encoding::Json, request::HEARTBEAT, OTHER_OPAQUE));
        Self { frame, due: 0 }
    }
}

/// What is known of one broker.
#[derive(Clone, Copy, Default)]
struct Contact {
    /// When it last answered, or last had no send in flight.
    heard_at: Nanos,
    is_silent: bool,
    /// The acknowledged messages that were due after the warm-up.
    acked: u64,
}

impl<'a> Producers<'a> {
    /// Call `follow` before the first send.
    pub fn connect(plan: &Plan<'a>, thread: usize, queues: &[Queue]) -> Result<Self> {
        let settings = plan.settings;
        let mine = |total: usize| share(total as u64, thread, settings.threads).max(1);
        let lanes = mine(settings.producers) as usize;
        let (links, grpc) = if settings.protocol == Protocol::Grpc {
            let (links, grpc) = GrpcSends::connect(plan, lanes, queues)?;
            (links, Some(grpc))
        } else {
            (link::connect_all(&plan.layout.brokers, lanes, settings.timeout)?, None)
        };
        // A check-back may go to any member of a group, and only this thread knows its outcomes.
        let group = format!("{}-producers-{thread}", settings.topic_prefix);
        let is_lag_bounded = settings.max_lag > 0 && settings.mode != Mode::Timer;
        Ok(Self {
            links,
            pending: Vec::new(),
            is_pending: Vec::new(),
            lanes,
            senders: settings.senders.map(|count| Senders::new(mine(count) as usize, lanes)),
            contacts: Vec::new(),
            settings,
            feed: plan.feed,
            sends: Sends::new(settings, plan.topics, &group),
            grpc,
            schedule: Schedule::new(settings, plan.work, thread),
            rotation: Rotation::new(lanes),
            keys: settings.keys_in_a_queue(),
            last_of_key: Vec::new(),
            window: Load {
                in_flight: mine(settings.in_flight) * settings.batch as u64,
                awaited: if is_lag_bounded { mine(settings.max_lag) } else { u64::MAX },
            },
            stranded: Load::default(),
            heartbeats: (0..lanes).map(|lane| Heartbeat::new(&group, lane)).collect(),
            last_send: 0,
            was_held_up: false,
            released_at: 0,
        })
    }

    /// Adopts the current brokers and this thread's current queues.
    pub fn follow(&mut self, brokers: &[Broker], queues: &[Queue], books: &mut Books) {
        if self.grpc.is_none() {
            link::follow(&mut self.links, brokers, self.lanes);
        }
        self.contacts.resize(brokers.len(), Contact::default());
        self.last_of_key.resize(queues.len() * self.keys, None);
        self.sends.queues = queues.to_vec();
        self.rotation.follow_routes(brokers.len());
        books.ledger.grow(queues.len(), self.links.len());
        self.is_pending.resize(self.links.len(), false);
        self.review_links(books);
    }

    fn review_links(&mut self, books: &mut Books) {
        for link in 0..self.links.len() {
            self.review_link(link, books);
            self.mark_pending(link);
        }
    }

    fn review_link(&mut self, link: usize, books: &mut Books) {
        self.note_failure(link, books);
        if let Some(senders) = &mut self.senders {
            let messages = books.ledger.load_on(link..link + 1).in_flight;
            senders.release(link, messages.div_ceil(self.settings.batch as u64));
        }
    }

    fn mark_pending(&mut self, link: usize) {
        if !std::mem::replace(&mut self.is_pending[link], true) {
            self.pending.push(link);
        }
    }

    pub fn flush(&mut self, poller: &Poller, books: &mut Books) {
        let mut pending = std::mem::take(&mut self.pending);
        pending.retain(|&index| {
            let link = &mut self.links[index];
            link.flush();
            link.keep_watched(poller, Token::Producer(index));
            self.is_pending[index] = link.has_unsent();
            self.note_failure(index, books);
            self.is_pending[index]
        });
        self.pending = pending;
    }

    pub fn send_due(&mut self, books: &mut Books, now: Nanos) {
        self.rotation.update(&self.sends.queues, now);
        if self.was_held_up {
            self.released_at = now;
        }
        while let Some(due) = self.schedule.next_due(now).filter(|&due| due <= now) {
            let Some(path) = self.free_path(books) else { break };
            let timing = Timing { since: due, is_measured: self.schedule.is_measured(due) };
            if timing.is_measured && self.schedule.is_paced() {
                books.tally.lateness.record(now - due.max(self.released_at), 1);
            }
            let (sends, out) = (&mut self.sends, &mut self.links[path.link as usize].out);
            match &mut self.grpc {
                None => sends.write(out, path, books, timing, now),
                Some(grpc) => {
                    grpc.write(out, (path, &sends.queues[path.queue as usize]), books, timing, now);
                }
            }
            if let Some(last) = self.last_of_key.get_mut(path.key as usize) {
                *last = Some(sends.count);
            }
            sends.count += 1;
            if let Some(senders) = &mut self.senders {
                senders.note_send(path.link as usize);
            }
            self.mark_pending(path.link as usize);
            self.schedule.advance();
            self.rotation.advance();
            self.last_send = now;
        }
    }

    /// When to call `send_due` again, unless an answer comes first. Call it after flushing.
    pub fn next_wake(&mut self, books: &Books, now: Nanos) -> Option<Nanos> {
        let due = self.schedule.next_due(now)?;
        self.was_held_up = due <= now && self.free_path(books).is_none();
        match (self.was_held_up, due <= now) {
            (true, _) => None,
            (_, true) => Some(now),
            _ => Some(due.max(self.last_send + SHORTEST_SLEEP)),
        }
    }

    pub fn is_done(&self, books: &Books, now: Nanos) -> bool {
        self.schedule.next_due(now).is_none() && books.ledger.load().in_flight == 0
    }

    /// Where the next request goes, or `None` if it has to wait.
    fn free_path(&self, books: &Books) -> Option<Path> {
        let ((queue, link), ledger) = (self.rotation.next()?, &books.ledger);
        let link = self.senders.as_ref().map_or(Some(link), |senders| senders.next_link(link))?;
        let (load, stranded) = (ledger.load(), self.stranded);
        let is_window_full = !self.schedule.is_paced()
            && (load.in_flight.saturating_sub(stranded.in_flight) >= self.window.in_flight
                || load.awaited.saturating_sub(stranded.awaited) >= self.window.awaited);
        // A key belongs to one queue, so its order holds whichever queues are left out.
        let key = queue * self.keys + self.rotation.round().checked_rem(self.keys).unwrap_or(0);
        let last_of_key = self.last_of_key.get(key).copied().flatten();
        let is_key_busy = last_of_key.is_some_and(|last| ledger.is_in_flight(last));
        let has_room =
            self.links[link].has_room() && self.grpc.as_ref().is_none_or(|it| it.has_room(link));
        let path = Path { queue: queue as u32, key: key as u32, link: link as u32 };
        (!is_window_full && !is_key_busy && has_room).then_some(path)
    }

    pub fn read(&mut self, link: usize, books: &mut Books, now: Nanos) {
        let (index, link, sends) = (link, &mut self.links[link], &mut self.sends);
        let acked_before = books.tally.measured.acked;
        match &mut self.grpc {
            None => link.each_frame(|frame, out| sends.handle(frame, out, books, now)),
            Some(grpc) => grpc.read(index, link, |request, answer| match answer {
                Ok(()) => sends.ack(request, 0, books, now),
                Err((fate, cause)) => sends.fail(request, fate, &cause, books, None),
            }),
        }
        let broker = index / self.lanes;
        let acked = self.contacts[broker].acked + books.tally.measured.acked - acked_before;
        self.contacts[broker] = Contact { heard_at: now, is_silent: false, acked };

        self.review_link(index, books);
        if self.links[index].has_unsent() {
            self.mark_pending(index);
        }

        while let Some(index) = self.sends.refusing_queues.pop() {
            let queue = &self.sends.queues[index];
            // The refusals of a queue's former leader may still be coming.
            if queue.broker != broker {
                continue;
            }
            self.feed.doubt(queue.topic);
            match queue.is_static {
                true => self.rotation.rest_queue(index, now),
                false => self.rotation.rest_broker(broker, now),
            }
        }
    }

    /// Fails what was in flight on a connection that broke.
    fn note_failure(&mut self, link: usize, books: &mut Books) {
        let Some(cause) = self.links[link].take_failure() else { return };
        books.tally.error(&format!("a producer's connection broke: {cause}"), 1);
        for sequence in books.ledger.in_flight_on(link) {
            let request = sequence / self.settings.batch as u64;
            self.sends.fail(request, Fate::Unknown, "send cut off", books, None);
        }
        // A broker takes connections before it has recovered, so it must answer first.
        self.contacts[link / self.lanes].is_silent = true;
        self.rotation.set_health(link / self.lanes, Health::Down);
        self.feed.doubt(0);
    }

    /// Times out sends, reconnects, and sends heartbeats.
    pub fn do_chores(&mut self, books: &mut Books, now: Nanos) {
        self.time_out(books, now);
        match &mut self.grpc {
            Some(grpc) => grpc.do_chores(&mut self.links, books, now),
            None => self.redial_and_beat(now),
        }
        self.review_links(books);
        self.judge_brokers(books, now);
    }

    fn time_out(&mut self, books: &mut Books, now: Nanos) {
        let (batch, timeout) = (self.settings.batch as u64, nanos(self.settings.timeout));
        let overdue_before = now.saturating_sub(timeout);
        while let Some((oldest, _)) =
            books.ledger.oldest_in_flight().filter(|it| it.1 < overdue_before)
        {
            self.sends.fail(oldest / batch, Fate::Unknown, "send timed out", books, Some(now));
        }

        let is_every_broker_gone = self.rotation.empty_for(now) > timeout;
        let give_up_before = if is_every_broker_gone { Nanos::MAX } else { overdue_before };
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
    }

    fn redial_and_beat(&mut self, now: Nanos) {
        for (index, link) in self.links.iter_mut().enumerate() {
            let heartbeat = &self.heartbeats[index % self.lanes];
            if link.redial(now) || (now >= heartbeat.due && link.has_room()) {
                link.out.extend_from_slice(&heartbeat.frame);
            }
        }
        // Heartbeats are staggered over the interval, or all would delay the sends at once.
        for (lane, heartbeat) in self.heartbeats.iter_mut().enumerate() {
            if now >= heartbeat.due {
                let place = HEARTBEAT_INTERVAL * (lane as u64 + 1) / self.lanes as u64;
                heartbeat.due = now + if heartbeat.due == 0 { place } else { HEARTBEAT_INTERVAL };
            }
        }
    }

    fn judge_brokers(&mut self, books: &Books, now: Nanos) {
        // Silence must be detected before the sends time out, since then nothing is in flight.
        let patience = LONGEST_SILENCE.min(nanos(self.settings.timeout) / 2);
        let (mut stranded, mut does_any_answer) = (Load::default(), false);
        for broker in 0..self.contacts.len() {
            let (load, is_up) = (books.ledger.load_on(self.links_of(broker)), self.is_up(broker));
            let contact = &mut self.contacts[broker];
            if load.in_flight == 0 {
                contact.heard_at = now;
            }
            contact.is_silent |= now.saturating_sub(contact.heard_at) > patience;
            let health = match (is_up, contact.is_silent) {
                (false, _) => Health::Down,
                (true, true) => Health::Silent,
                (true, false) => Health::Answering,
            };
            self.rotation.set_health(broker, health);
            let is_used =
                || self.sends.queues.iter().any(|it| it.broker == broker && it.is_writable);
            match health {
                Health::Answering => does_any_answer = does_any_answer || is_used(),
                _ => stranded = stranded + load,
            }
        }
        self.stranded = if does_any_answer { stranded } else { Load::default() };
    }

    fn links_of(&self, broker: usize) -> Range<usize> {
        broker * self.lanes..(broker + 1) * self.lanes
    }

    fn is_up(&self, broker: usize) -> bool {
        self.links[self.links_of(broker)].iter().all(Link::is_up)
    }

    /// The brokers that do not answer, each with its count of acknowledged but undelivered
    /// messages.
    pub fn unanswering(&self, books: &Books) -> Vec<(usize, u64)> {
        let brokers =
            (0..self.contacts.len()).filter(|&it| self.rotation.health(it) != Health::Answering);
        brokers
            .map(|broker| (broker, books.ledger.load_on(self.links_of(broker)).awaited))
            .collect()
    }

    /// For each broker, the messages that it has acknowledged after the warm-up.
    pub fn acked(&self) -> impl Iterator<Item = u64> {
        self.contacts.iter().map(|contact| contact.acked)
    }
}
