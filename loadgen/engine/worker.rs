//! One thread's event loop. It sleeps until a send is due or a socket is ready, and never spins.

use std::num::NonZeroU64;
use std::sync::Arc;
use std::sync::mpsc::Sender;

use anyhow::Result;
use rustix::time::{ClockId, clock_gettime};

use super::consumers::Consumers;
use super::consuming::Consuming;
use super::context::WorkerContext;
use super::grpc::GrpcConsumers;
use super::plan::{Plan, Work};
use super::poller::{Poller, Token};
use super::producers::Producers;
use super::remote_control::{RemoteControl, ThreadLedger};
use crate::audit::Ledger;
use crate::cluster::{Layout, Queue, RouteFeed};
use crate::interrupt;
use crate::measure::{Clock, MILLISECOND, Nanos, SECOND, Tick, nanos};
use crate::settings::{Protocol, Rate, Settings};

const HOUSEKEEPING_INTERVAL: Nanos = 50 * MILLISECOND;
/// Housekeeping also dials a new leader, so its interval adds to the pause after a kill.
const CONTROLLED_HOUSEKEEPING_INTERVAL: Nanos = 5 * MILLISECOND;
/// How long consumers stay after the last expected message, to see those that should not come.
const LINGER: Nanos = 100 * MILLISECOND;
/// Bounds how long one busy socket keeps due sends waiting.
const READS_PER_ITERATION: usize = 4;
/// At a fixed rate, this bounds how long many ready sockets keep due sends waiting.
const SOCKETS_PER_PACED_ITERATION: usize = 32;
/// At the highest rate, reading more responses at once lets more sends share each write.
const SOCKETS_PER_ITERATION: usize = 1024;

/// A gRPC poll reads all the queues of its topic, so there a thread has whole topics.
fn queues_of_thread(layout: &Layout, settings: &Settings, thread: usize) -> Vec<Queue> {
    let (queues, threads) = (layout.queues.iter(), settings.threads);
    match settings.protocol {
        Protocol::Remoting => queues.skip(thread).step_by(threads).cloned().collect(),
        Protocol::Grpc => queues.filter(|queue| queue.topic % threads == thread).cloned().collect(),
    }
}

pub struct Worker<'a> {
    index: usize,
    work: Work,
    settings: &'a Settings,
    feed: &'a RouteFeed,
    control: Option<&'a RemoteControl>,
    layout: Arc<Layout>,
    producers: Producers<'a>,
    consumers: Box<dyn Consuming + 'a>,
    poller: Poller,
    /// The connections to read in this iteration of the loop.
    readable: Vec<Token>,
    context: WorkerContext,
    /// The second being measured, counted from the end of the warm-up.
    second: i64,
    cpu_reported: Nanos,
    sends_ended_at: Option<Nanos>,
}

impl<'a> Worker<'a> {
    pub fn connect(plan: &Plan<'a>, index: usize) -> Result<Self> {
        let settings = plan.settings;
        let queues = queues_of_thread(&plan.layout, settings, index);
        let consumers: Box<dyn Consuming> = match settings.protocol {
            Protocol::Remoting => Box::new(Consumers::connect(plan, index, &queues)?),
            Protocol::Grpc => Box::new(GrpcConsumers::connect(plan, index, &queues)?),
        };
        let has_consumers = !consumers.connections().is_empty();
        let mut context = WorkerContext::new(settings, has_consumers);
        context.audit.ledger = plan.control.map(|_| Ledger::default());
        let mut worker = Self {
            index,
            work: plan.work,
            settings,
            feed: plan.feed,
            control: plan.control,
            layout: plan.layout.clone(),
            producers: Producers::connect(plan, index, &queues)?,
            consumers,
            poller: Poller::new(match settings.rate {
                Rate::PerSecond(_) => SOCKETS_PER_PACED_ITERATION,
                Rate::Max => SOCKETS_PER_ITERATION,
            })?,
            readable: Vec::new(),
            context,
            second: -(nanos(settings.warmup).div_ceil(SECOND) as i64),
            cpu_reported: 0,
            sends_ended_at: None,
        };
        worker.follow_layout();
        Ok(worker)
    }

    fn follow_layout(&mut self) {
        let queues = queues_of_thread(&self.layout, self.settings, self.index);
        self.producers.follow(&self.layout.brokers, &queues, &mut self.context);
        self.consumers.follow(&self.layout.brokers, &queues);
        self.consumers.note_failures(&mut self.context);
    }

    /// Returns each broker's name, with the messages that it acknowledged after the warm-up.
    pub fn run(mut self, clock: Clock, ticks: &Sender<Tick>) -> Vec<(String, u64)> {
        // The default timer slack would add 50 µs to every send. If this fails, the report shows
        // the delay as the generator's own lateness.
        _ = rustix::thread::set_current_timer_slack(NonZeroU64::new(1));
        self.context.clock = clock;
        let mut next_housekeeping = 0;
        loop {
            let now = clock.now();
            while now >= self.end_of_second() {
                self.report(ticks, false);
            }
            if now >= next_housekeeping {
                let earlier = std::mem::replace(&mut self.layout, self.feed.latest());
                if !Arc::ptr_eq(&earlier, &self.layout) {
                    self.follow_layout();
                }
                self.producers.housekeeping(&mut self.context, now);
                self.consumers.housekeeping(&mut self.context, now);
                if interrupt::is_requested() || self.finish_if_done(now) {
                    self.report(ticks, true);
                    self.hand_in_ledger();
                    let names = self.layout.brokers.iter().map(|broker| broker.name.clone());
                    return names.zip(self.producers.acked()).collect();
                }
                next_housekeeping = now
                    + self
                        .control
                        .map_or(HOUSEKEEPING_INTERVAL, |_| CONTROLLED_HOUSEKEEPING_INTERVAL);
            }
            self.write(now);
            let wakes = [self.producers.next_wake(&self.context, now), self.consumers.next_wake()];
            let wake = wakes.into_iter().flatten().fold(next_housekeeping, Nanos::min);
            self.wait_and_read(wake.min(self.end_of_second()));
        }
    }

    fn hand_in_ledger(&mut self) {
        if let Some((control, ledger)) = self.control.zip(self.context.audit.ledger.take()) {
            let queues = queues_of_thread(&self.layout, self.settings, self.index);
            control.hand_in(ThreadLedger { sender: self.context.sender, queues, ledger });
        }
    }

    fn write(&mut self, now: Nanos) {
        self.send_due(now);
        self.consumers.write_requests(&self.context, now);
        for (index, connection) in self.consumers.connections_mut().iter_mut().enumerate() {
            connection.flush();
            connection.keep_watched(&self.poller, Token::Consumer(index));
        }
        self.consumers.note_failures(&mut self.context);
    }

    fn send_due(&mut self, now: Nanos) {
        self.producers.send_due(&mut self.context, now);
        self.producers.flush(&self.poller, &mut self.context);
    }

    fn wait_and_read(&mut self, wake: Nanos) {
        // Connections left from the last iteration hold decrypted bytes that the poller cannot see.
        let mut readable = std::mem::take(&mut self.readable);
        let has_leftovers = !readable.is_empty();
        let sleep = if has_leftovers { 0 } else { wake.saturating_sub(self.context.clock.now()) };
        self.poller.wait(sleep, &mut readable);
        if has_leftovers {
            readable.sort_unstable();
            readable.dedup();
        }
        readable.retain(|&token| self.read(token));
        self.readable = readable;
        self.consumers.note_failures(&mut self.context);
        self.context.audit.forget_settled();
    }

    /// Returns whether TLS has decrypted more than was read.
    fn read(&mut self, token: Token) -> bool {
        let clock = self.context.clock;
        for _ in 0..READS_PER_ITERATION {
            let has_more = match token {
                Token::Producer(connection) => self.producers.connections[connection].fill(),
                Token::Consumer(connection) => self.consumers.connections_mut()[connection].fill(),
            };
            match token {
                Token::Producer(connection) => {
                    self.producers.read(connection, &mut self.context, clock.now())
                }
                Token::Consumer(connection) => {
                    self.consumers.read(connection, &mut self.context, clock.now())
                }
            }
            if !has_more {
                break;
            }
        }
        match token {
            Token::Producer(connection) => {
                // A synchronous sender does not wait for the answers of other connections.
                if self.settings.senders.is_some() {
                    self.send_due(clock.now());
                }
                self.producers.connections[connection].has_unread()
            }
            Token::Consumer(connection) => self.consumers.connections()[connection].has_unread(),
        }
    }

    /// Returns whether the run is over, and if so counts what never came as lost.
    fn finish_if_done(&mut self, now: Nanos) -> bool {
        let (timeout, last_progress) =
            (nanos(self.settings.timeout), self.consumers.last_progress());
        if self.work == Work::Replay {
            let is_over = self.consumers.has_reached_every_end() || now > last_progress + timeout;
            if let Some(backlog) = self.consumers.backlog().filter(|_| is_over) {
                self.context.stats.findings.lost += backlog.unread();
            }
            return is_over || now >= nanos(self.settings.duration);
        }
        if !self.producers.is_done(&self.context, now) {
            return false;
        }
        let sends_ended_at = *self.sends_ended_at.get_or_insert(now);
        let awaited = self.context.audit.load().awaited;
        let max_wait = match awaited {
            0 if self.consumers.connections().is_empty() => return true,
            0 => LINGER,
            _ => timeout,
        };
        let is_over =
            now >= last_progress.max(sends_ended_at + self.context.timer_delay) + max_wait;
        if is_over {
            self.context.stats.findings.lost += awaited;
            for (broker, undelivered) in self.producers.unresponsive_brokers(&self.context) {
                let name = &self.layout.brokers[broker].name;
                if undelivered > 0 {
                    let cause = format!("counted as lost, since {name} did not answer at the end");
                    self.context.stats.error(&cause, undelivered);
                }
            }
        }
        is_over
    }

    fn end_of_second(&self) -> Nanos {
        nanos(self.settings.warmup).saturating_add_signed((self.second + 1) * SECOND as i64)
    }

    fn report(&mut self, ticks: &Sender<Tick>, is_last: bool) {
        let mut stats = std::mem::take(&mut self.context.stats);
        stats.findings.add(&self.context.audit.take_findings());
        if let Some(backlog) = self.consumers.backlog() {
            stats.findings.add(&backlog.take_findings());
        }
        let cpu = clock_gettime(ClockId::ThreadCPUTime);
        let cpu = cpu.tv_sec as Nanos * SECOND + cpu.tv_nsec as Nanos;
        stats.cpu = cpu - std::mem::replace(&mut self.cpu_reported, cpu);
        // The receiver outlives every worker.
        _ = ticks.send(Tick { thread: self.index, second: self.second, is_last, stats });
        self.second += 1;
    }
}
