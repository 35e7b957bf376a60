//! Runs one shard and its connections on an executor.

use super::fail;
use super::post::{CommitMail, Event, KeeperMail, Letter, Post};
use super::stall::StallWatch;
use crate::api::budget::{Budget, Place};
use crate::api::grpc::Grpc;
use crate::api::http::{Http, Site};
use crate::api::remoting::{Addresses, Handover, Remoting, tend_static_topics};
use crate::broker::{Broker, Driver, Mail, Output, Shard};
use crate::cluster::Cluster;
use crate::metrics::{CoreMetrics, SendTimes};
use crate::model::{Now, ShardId};
use crate::runtime::{self, Alarm, BatchSize, Batcher, Clock, Inbox, Memory, Signal, Tls};
use crate::store::CommitInput;
use flume::Receiver;
use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::net::TcpStream;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

#[derive(Clone, Copy)]
pub(super) enum Protocol {
    Remoting,
    Grpc,
    Http,
}

/// What the protocols need to know of the ports.
#[derive(Clone)]
pub(super) struct Serving {
    pub addresses: Addresses,
    pub tls: Tls,
    pub site: Arc<Site>,
    pub cluster: Option<Cluster>,
}

pub(super) enum Control {
    Serve(Protocol, TcpStream, Place),
    LookAtClock,
    CloseSilentConnections,
    Stop,
}

pub(super) struct ShardParts {
    pub shard: Shard,
    pub inbox: Receiver<Letter>,
    pub control: Receiver<Control>,
    pub alarm: Alarm,
    pub memory: &'static Memory,
    pub metrics: Arc<CoreMetrics>,
    pub handover: Option<Handover>,
}

/// What the shard shares with the connections of its core.
struct Desk {
    mail: Inbox<Letter>,
    clock: Clock,
    has_work: Signal,
    stall: StallWatch,
    batcher: RefCell<Batcher>,
    metrics: Arc<CoreMetrics>,
    /// When the first request since the pump's last round was read.
    first_read: Cell<Option<Duration>>,
    /// The batches whose replies the pump has yet to queue, each with its number of sends.
    answered: RefCell<Vec<(u64, SendTimes)>>,
}

impl Desk {
    fn open(&self, (mail, times): Letter, shard: &mut Shard) {
        if matches!(mail, Mail::Outcomes(_)) {
            let now = self.clock.uptime();
            self.stall.batch_answered(now);
            self.batcher.borrow_mut().batch_answered(now);
        }
        let before = shard.sends_answered();
        shard.handle(mail).unwrap_or_else(|error| fail(error));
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

impl Driver for Desk {
    fn now(&self) -> Now {
        let now = self.clock.now();
        self.first_read.update(|first| first.or(Some(now.uptime)));
        now
    }

    fn catch_up(&self, shard: &mut Shard) {
        self.mail.arrived().for_each(|letter| self.open(letter, shard));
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
pub(super) fn start(parts: ShardParts, post: Post, serving: Serving, clock: Clock) {
    let shard = Rc::new(RefCell::new(parts.shard));
    let desk = Rc::new(Desk {
        mail: Inbox::new(parts.inbox),
        clock,
        has_work: Signal::default(),
        stall: StallWatch::default(),
        batcher: RefCell::new(Batcher::new(clock)),
        metrics: parts.metrics,
        first_read: Cell::default(),
        answered: RefCell::default(),
    });
    let budget = Rc::new(Budget::new(parts.memory));
    let broker = Broker::new(shard.clone(), desk.clone());
    let Serving { addresses, tls, site, cluster } = serving;
    broker.show_metrics(site.metrics.clone());
    if let Some(cluster) = cluster.as_ref().filter(|_| broker.home() == ShardId(0)) {
        cluster.watch(broker.clone());
        tend_static_topics(broker.clone(), cluster.clone());
    }
    let grpc = Grpc::new(broker.clone(), cluster.clone(), addresses.clone(), &tls, budget.clone());
    let http = Http::new(broker.clone(), cluster.clone(), site);
    let remoting = Remoting::new(broker, cluster, addresses, tls, budget);
    parts.handover.into_iter().for_each(|handover| remoting.take_part_in(handover));
    runtime::spawn(obey(
        Inbox::new(parts.control),
        desk.clone(),
        remoting.clone(),
        grpc.clone(),
        http,
        post.clone(),
    ));
    runtime::spawn(pump(shard, desk, remoting, grpc, post, parts.alarm));
}

async fn obey(
    control: Inbox<Control>,
    desk: Rc<Desk>,
    remoting: Rc<Remoting>,
    grpc: Rc<Grpc>,
    http: Rc<Http>,
    post: Post,
) {
    while let Some(order) = control.next().await {
        match order {
            Control::Serve(Protocol::Remoting, stream, place) => remoting.serve(stream, place),
            Control::Serve(Protocol::Grpc, stream, place) => grpc.serve(stream, place),
            Control::Serve(Protocol::Http, stream, place) => http.serve(stream, place),
            Control::LookAtClock => {
                desk.stall.look();
                remoting.look_at_clock();
                grpc.look_at_clock();
            }
            Control::CloseSilentConnections => {
                remoting.close_silent_connections();
                grpc.close_silent_connections();
            }
            Control::Stop => {
                http.begin_stop();
                grpc.begin_stop();
                remoting.stop().await;
                grpc.finish_stop().await;
                post.to_main(Event::CoreStopped);
            }
        }
    }
}

/// Runs after the connections that were ready, so that all their appends leave as one batch.
async fn pump(
    shard: Rc<RefCell<Shard>>,
    desk: Rc<Desk>,
    remoting: Rc<Remoting>,
    grpc: Rc<Grpc>,
    post: Post,
    mut alarm: Alarm,
) {
    let mut outputs = Vec::new();
    let mut first = None;
    loop {
        let now = desk.clock.now();
        let first_read = desk.first_read.take().unwrap_or(now.uptime);
        let (deadline, is_due_again) = {
            let mut shard = shard.borrow_mut();
            shard.set_now(now);
            if let Some(letter) = first.take() {
                desk.open(letter, &mut shard);
            }
            desk.catch_up(&mut shard);
            let is_due = |deadline: Option<_>| deadline.is_some_and(|due| due <= now.uptime);
            let mut deadline = shard.next_deadline();
            if is_due(deadline) {
                shard.tick();
                deadline = shard.next_deadline();
            }
            shard.take_outputs(&mut outputs);
            let (incoming, outgoing) = shard.messages_passed();
            desk.metrics.publish_traffic(incoming, outgoing);
            (deadline, is_due(deadline))
        };
        for output in outputs.drain(..) {
            match output {
                Output::Shard(to, mail) => post.to_shard(to, mail),
                Output::Commit(CommitInput::Append(batch)) => {
                    desk.stall.batch_sent(now.uptime);
                    let size = BatchSize { sends: batch.sends(), bytes: batch.bytes() };
                    desk.batcher.borrow_mut().batch_sent(size, first_read, now.uptime);
                    post.to_commit(CommitMail::Append(batch, first_read))
                }
                Output::Commit(input) => post.to_commit(CommitMail::Input(input)),
                Output::Keeper(input) => post.to_keeper(KeeperMail::Input(input)),
                Output::Read(job) => post.to_readers(job),
                Output::Notice(to, notice) if Grpc::owns(to) => grpc.deliver(to, notice),
                Output::Sent(ticket, outcome) if Grpc::owns(ticket.connection) => {
                    grpc.answer_send(ticket, outcome)
                }
                Output::Notice(connection, notice) => remoting.deliver(connection, notice),
                Output::Sent(ticket, outcome) => remoting.answer_send(ticket, outcome),
            }
        }
        desk.record_replies();
        if is_due_again || !desk.mail.is_empty() {
            // A stream of work must not starve the connections.
            runtime::yield_now().await;
            continue;
        }
        alarm.ring_by(deadline, now.uptime);
        first = poll_fn(|context| {
            let has_work = desk.has_work.poll(context);
            match desk.mail.poll_next(context) {
                Poll::Pending => has_work.map(|()| None),
                arrived => arrived,
            }
        })
        .await;
    }
}
