//! Runs one shard and its connections on an executor.

use super::adapters::{AdapterSettings, Adapters, Protocol};
use super::channels::{Channels, CommitMessage, Event, TimedInput};
use super::fail;
use super::stall::StallWatch;
use crate::api::budget::ConnectionPermit;
use crate::api::grpc::Grpc;
use crate::api::remoting::ConnectionHandover;
use crate::broker::audit::{Actor, Change, Outcome};
use crate::broker::{Broker, BrokerSettings, ClientOutput, Driver, Output, Shard, ShardInput};
use crate::cluster::static_topics::StaticTopics;
use crate::metrics::{CoreMetrics, SendTimes};
use crate::model::{Now, ShardId};
use crate::peer::RelayHeader;
use crate::replica::RoleChange;
use crate::runtime::{
    self, Alarm, BatchSize, Batcher, Clock, DetachedStream, Inbox, Memory, Signal,
};
use crate::store::CommitInput;
use flume::{Receiver, Sender};
use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::net::TcpStream;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

pub(super) enum Control {
    Serve(Protocol, TcpStream, ConnectionPermit),
    /// A client of another member of the replica set.
    ServeRelayed(RelayHeader, DetachedStream, ConnectionPermit),
    Tick,
    /// The replica set has another leader, or other members.
    SetChanged,
    CloseSilentConnections,
    /// Asks whether a member that is stopping should go on relaying.
    HasClients(Sender<bool>),
    /// The sender is dropped once the core has them.
    Settings(Arc<BrokerSettings>, Sender<()>),
    /// A change that no request has made.
    Audit(Box<(Actor, Change, Outcome)>),
    Stop,
}

pub(super) struct ShardParts {
    pub shard: Shard,
    pub inbox: Receiver<TimedInput>,
    pub control: Receiver<Control>,
    pub alarm: Alarm,
    pub memory: &'static Memory,
    pub metrics: Arc<CoreMetrics>,
    pub handover: Option<ConnectionHandover>,
}

/// What the shard shares with the connections of its core.
struct ShardRuntime {
    inbox: Inbox<TimedInput>,
    clock: Clock,
    has_work: Signal,
    stall: StallWatch,
    batcher: RefCell<Batcher>,
    metrics: Arc<CoreMetrics>,
    /// When the first request since the shard's last turn was read.
    first_read: Cell<Option<Duration>>,
    /// The batches whose replies `run_shard` has yet to queue, each with its number of sends.
    answered: RefCell<Vec<(u64, SendTimes)>>,
}

impl ShardRuntime {
    fn handle(&self, (input, times): TimedInput, shard: &mut Shard) {
        if matches!(input, ShardInput::Outcomes(_)) {
            let now = self.clock.uptime();
            self.stall.batch_answered(now);
            self.batcher.borrow_mut().batch_answered(now);
        }
        if matches!(input, ShardInput::Role(RoleChange::Follow)) {
            // The batches in flight get no outcomes.
            self.stall.forget_batches();
            self.batcher.replace(Batcher::new(self.clock));
        }
        let before = shard.sends_answered();
        shard.handle(input).unwrap_or_else(|error| fail(error));
        if let (sends @ 1.., Some(times)) = (shard.sends_answered() - before, times) {
            self.answered.borrow_mut().push((sends, times));
        }
    }

    fn record_replies(&self) {
        let mut answered = self.answered.borrow_mut();
        if !answered.is_empty() {
            let now = self.clock.uptime();
            for (sends, times) in answered.drain(..) {
                self.metrics.record_sends(sends, &times, now);
            }
        }
    }
}

impl Driver for ShardRuntime {
    fn now(&self) -> Now {
        let now = self.clock.now();
        self.first_read.update(|first| first.or(Some(now.uptime)));
        now
    }

    fn catch_up(&self, shard: &mut Shard) {
        self.inbox.arrived().for_each(|input| self.handle(input, shard));
    }

    fn has_log_stalled(&self, uptime: Duration) -> bool {
        self.stall.is_stalled(uptime)
    }

    fn wake(&self) {
        self.has_work.raise();
    }

    fn next_turn(&self) -> Pin<Box<dyn Future<Output = ()>>> {
        Box::pin(runtime::yield_now())
    }
}

/// Must be called on the shard's executor.
pub(super) fn start(parts: ShardParts, channels: Channels, serving: AdapterSettings, clock: Clock) {
    let shard = Rc::new(RefCell::new(parts.shard));
    let core = Rc::new(ShardRuntime {
        inbox: Inbox::new(parts.inbox),
        clock,
        has_work: Signal::default(),
        stall: StallWatch::default(),
        batcher: RefCell::new(Batcher::new(clock)),
        metrics: parts.metrics,
        first_read: Cell::default(),
        answered: RefCell::default(),
    });
    let broker = Broker::new(shard.clone(), core.clone());
    broker.show_metrics(serving.http_state.metrics.clone());
    if let Some(cluster) = serving.cluster.as_ref().filter(|_| broker.home() == ShardId(0)) {
        cluster.watch(broker.clone());
        StaticTopics::new(broker.clone(), Some(cluster.clone())).start_maintenance();
    }
    let adapters = Rc::new(Adapters::new(broker, serving, parts.memory));
    parts.handover.into_iter().for_each(|handover| adapters.remoting.enable_handover(handover));
    runtime::spawn(run_control(
        Inbox::new(parts.control),
        core.clone(),
        adapters.clone(),
        channels.clone(),
    ));
    runtime::spawn(run_shard(shard, core, adapters, channels, parts.alarm));
}

async fn run_control(
    control: Inbox<Control>,
    core: Rc<ShardRuntime>,
    adapters: Rc<Adapters>,
    channels: Channels,
) {
    while let Some(command) = control.next().await {
        match command {
            Control::Serve(protocol, stream, permit) => adapters.serve(protocol, stream, permit),
            Control::ServeRelayed(header, stream, permit) => {
                adapters.serve_relayed(header, stream, permit);
            }
            Control::Tick => {
                core.stall.on_tick();
                adapters.on_tick();
            }
            Control::SetChanged => adapters.on_set_change(),
            Control::CloseSilentConnections => adapters.close_silent_connections(),
            Control::HasClients(answer) => drop(answer.try_send(adapters.has_clients())),
            Control::Settings(settings, _waiter) => adapters.broker.replace_settings(settings),
            Control::Audit(record) => {
                let (actor, change, outcome) = *record;
                adapters.broker.catch_up();
                adapters.broker.start_audit(&actor, change, outcome);
            }
            Control::Stop => {
                adapters.stop().await;
                channels.to_main(Event::CoreStopped);
            }
        }
    }
}

/// Runs after the connections that were ready, so that all their appends leave as one batch.
async fn run_shard(
    shard: Rc<RefCell<Shard>>,
    core: Rc<ShardRuntime>,
    adapters: Rc<Adapters>,
    channels: Channels,
    mut alarm: Alarm,
) {
    let (remoting, grpc) = (&adapters.remoting, &adapters.grpc);
    let mut outputs = Vec::new();
    let mut first = None;
    loop {
        let now = core.clock.now();
        let first_read = core.first_read.take().unwrap_or(now.uptime);
        let deadline = {
            let mut shard = shard.borrow_mut();
            shard.set_now(now);
            if let Some(input) = first.take() {
                core.handle(input, &mut shard);
            }
            core.catch_up(&mut shard);
            let deadline = shard.end_turn(&mut outputs);
            let (incoming, outgoing) = shard.messages_passed();
            core.metrics.publish_traffic(incoming, outgoing);
            deadline
        };
        for output in outputs.drain(..) {
            match output {
                Output::Commit(CommitInput::Append(mut batch)) => {
                    core.stall.batch_sent(now.uptime);
                    let size = BatchSize { sends: batch.sends(), bytes: batch.bytes() };
                    core.batcher.borrow_mut().batch_sent(size, first_read, now.uptime);
                    batch.read_at = first_read;
                    channels.to_commit(CommitMessage::Input(CommitInput::Append(batch)))
                }
                Output::Client(ClientOutput::Notice(to, notice)) => match Grpc::owns(to) {
                    true => grpc.deliver(to, notice),
                    false => remoting.deliver(to, notice),
                },
                Output::Client(ClientOutput::Sent(ticket, outcome)) => {
                    match Grpc::owns(ticket.connection) {
                        true => grpc.sends.answer(ticket, outcome),
                        false => remoting.answer_send(ticket, outcome),
                    }
                }
                Output::Client(ClientOutput::Role(change)) => adapters.on_role_change(change),
                output => channels.send(output, None),
            }
        }
        core.record_replies();
        if deadline.is_some_and(|due| due <= now.uptime) || !core.inbox.is_empty() {
            // A stream of work must not starve the connections.
            runtime::yield_now().await;
            continue;
        }
        alarm.ring_by(deadline, now.uptime);
        first = poll_fn(|context| {
            let has_work = core.has_work.poll(context);
            match core.inbox.poll_next(context) {
                Poll::Pending => has_work.map(|()| None),
                arrived => arrived,
            }
        })
        .await;
    }
}
