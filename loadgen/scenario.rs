//! Turns the flags into one or more runs.

use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use crate::cluster::{self, Admin, ConsumerGroup, Layout, RouteFeed, Routes};
use crate::engine::{self, Plan, Work};
use crate::failover;
use crate::flags::Flags;
use crate::locks::Locks;
use crate::outcome::{Interval, Outcome};
use crate::own_broker::OwnBroker;
use crate::report::{Progress, units};
use crate::settings::{Mode, Protocol, Rate, Settings};
use crate::sweep;

const PEAK_WARMUP: Duration = Duration::from_millis(500);
const PEAK_DURATION: Duration = Duration::from_secs(3);
const DEFAULT_GRPC_PORT: u16 = 8081;

pub struct Scenario<'a> {
    pub flags: &'a Flags,
    pub settings: &'a Settings,
    pub admin: &'a Admin,
    pub grpc_endpoint: Option<&'a str>,
    pub own_broker: Option<&'a OwnBroker>,
    pub progress: &'a Progress,
}

impl Scenario<'_> {
    pub fn run(&self) -> Result<Outcome> {
        let (flags, settings) = (self.flags, self.settings);
        if flags.replay {
            return self.replay_earlier_runs();
        }
        if let Some(bytes) = settings.backlog_bytes {
            return self.backlog(bytes);
        }
        if let (true, Rate::PerSecond(first_rate)) = (flags.sweep, settings.rate) {
            let at = |rate| Settings { rate: Rate::PerSecond(rate), ..settings.clone() };
            return sweep::run(first_rate, flags.p99, |rate| self.live(&at(rate)));
        }
        let mut outcome = self.live(settings)?;
        let is_load_given = flags.rate.is_some() || flags.senders.is_some();
        if !is_load_given && settings.mode == Mode::Normal && !outcome.interrupted {
            let peak = self.live(&Settings {
                rate: Rate::Max,
                warmup: settings.warmup.min(PEAK_WARMUP),
                duration: settings.duration.min(PEAK_DURATION),
                ..settings.clone()
            })?;
            outcome.audit.add(&peak.audit);
            outcome.interrupted = peak.interrupted;
            outcome.peak = Some(Box::new(peak));
        }
        Ok(outcome)
    }

    pub fn run_with_kills(&self, set: &mut OwnBroker) -> Result<Outcome> {
        let (mut routes, group) = (self.routes_for_sends()?, self.group("consumers"));
        routes.register_group(ConsumerGroup { group: group.clone(), pops: false })?;
        failover::run(set, &routes, self.settings, &group, self.progress)
    }

    fn live(&self, settings: &Settings) -> Result<Outcome> {
        let routes = &mut self.routes_for_sends()?;
        match settings.effective_mode() {
            Mode::Fifo if settings.consumers > 0 => self.live_with_locks(settings, routes),
            Mode::Pop if settings.consumers > 0 => self.live_with_pop(settings, routes),
            _ => self.drive(Work::Live, settings, routes, &self.group("consumers"), |_| {}),
        }
    }

    fn live_with_locks(&self, settings: &Settings, routes: &mut Routes) -> Result<Outcome> {
        let group = self.group("fifo");
        routes.register_group(ConsumerGroup { group: group.clone(), pops: false })?;
        let mut locks = Locks::take(self.admin, &group, Arc::new(routes.layout.clone()))?;
        let mut outcome = self.drive(Work::Live, settings, routes, &group, |it| locks.keep(it))?;
        locks.release(&mut outcome);
        Ok(outcome)
    }

    /// A group of its own, since a POP that an earlier run left waiting would take messages.
    fn live_with_pop(&self, settings: &Settings, routes: &mut Routes) -> Result<Outcome> {
        let group = self.group(&format!("pop-{:08x}", fastrand::u32(..)));
        routes.register_group(ConsumerGroup { group: group.clone(), pops: true })?;
        let mut outcome = self.drive(Work::Live, settings, routes, &group, |_| {})?;
        for broker in &routes.layout.brokers {
            if let Err(error) = self.admin.delete_group(broker, &group) {
                outcome.errors.insert(format!("{error:#}"), 1);
            }
        }
        Ok(outcome)
    }

    fn backlog(&self, bytes: u64) -> Result<Outcome> {
        let (settings, group) = (self.settings, self.group("replay"));
        let routes = &mut self.routes_for_sends()?;
        let work = Work::Fill(bytes.div_ceil(settings.size as u64));
        let fill = self.drive(work, settings, routes, &group, |_| {})?;
        if self.flags.fill_only || fill.interrupted {
            return Ok(fill);
        }
        routes.close_at_end()?;
        if let Some(broker) = self.own_broker {
            broker.evict_from_page_cache()?;
        }
        let mut outcome = self.drive(Work::Replay, settings, routes, &group, |_| {})?;

        // The replay has checked every offset; there must also be one for each acknowledgement.
        let others = outcome.audit.foreign + outcome.audit.duplicated;
        outcome.audit.lost += (fill.traffic.acked + others).saturating_sub(routes.layout.length());
        outcome.audit.add(&fill.audit);
        outcome.fill = Some(Box::new(fill));
        Ok(outcome)
    }

    fn replay_earlier_runs(&self) -> Result<Outcome> {
        let remedy = "write one with --backlog --fill-only, and give the same --topic-prefix, \
                      --topics and --queues";
        let routes = &mut Routes::find(self.admin)?;
        if let Some(topic) = routes.open_for_replay()? {
            let queues = self.settings.queues;
            bail!("no backlog to replay: there is no topic {topic} with {queues} queues; {remedy}");
        }
        self.check_static_topics(routes)?;
        routes.close_at_end()?;
        ensure!(routes.layout.length() > 0, "no backlog to replay: the topics are empty; {remedy}");
        self.drive(Work::Replay, self.settings, routes, &self.group("replay"), |_| {})
    }

    fn routes_for_sends(&self) -> Result<Routes> {
        let is_grpc = self.settings.protocol == Protocol::Grpc;
        let mut routes = match Routes::find(self.admin) {
            Err(error) if is_grpc => bail!("{error:#} (a gRPC port goes in --grpc-endpoint)"),
            found => found?,
        };
        let brokers = routes.layout.brokers.len() + routes.problems.len();
        ensure!(
            !is_grpc || brokers == 1,
            "--protocol grpc drives one broker, and the name server lists {brokers}; \
             use --protocol remoting"
        );
        routes.problems.drain(..).for_each(|it| self.progress.note_routes(&format!("{it:#}")));
        self.progress.show("creating topics");
        routes.open_for_sends()?;
        self.check_static_topics(&routes)?;
        let (queues, threads) = (&routes.layout.queues, self.settings.threads);
        let writable = queues.iter().filter(|queue| queue.is_writable).count();
        ensure!(
            writable >= threads,
            "{threads} threads cannot share {writable} writable queues; lower --threads"
        );
        Ok(routes)
    }

    /// Brokers serve little on a static topic, and a move leaves a gap in its offsets.
    fn check_static_topics(&self, routes: &Routes) -> Result<()> {
        let Some(topic) = routes.static_topic() else { return Ok(()) };
        let Settings { mode, protocol, backlog_bytes, .. } = *self.settings;
        for (flag, is_given) in [
            (&*format!("--mode {mode}"), !matches!(mode, Mode::Normal | Mode::Fifo)),
            ("--protocol grpc", protocol == Protocol::Grpc),
            ("--backlog", backlog_bytes.is_some()),
            ("--replay", self.flags.replay),
        ] {
            ensure!(
                !is_given,
                "{flag} is not supported on the static topic {topic}; give another --topic-prefix"
            );
        }
        Ok(())
    }

    fn group(&self, purpose: &str) -> String {
        format!("{}-{purpose}", self.settings.topic_prefix)
    }

    fn drive(
        &self,
        work: Work,
        settings: &Settings,
        routes: &mut Routes,
        consumer_group: &str,
        mut each_second: impl FnMut(Arc<Layout>),
    ) -> Result<Outcome> {
        if settings.consumers > 0 && !matches!(settings.effective_mode(), Mode::Fifo | Mode::Pop) {
            routes
                .register_group(ConsumerGroup { group: consumer_group.to_owned(), pops: false })?;
        }
        let activity = match work {
            Work::Live => match settings.senders {
                Some(senders) => format!("with {}", units::plural(senders, "sender")),
                None => format!("at {}", units::rate_setting(settings.rate)),
            },
            Work::Fill(_) => "filling".to_owned(),
            Work::Replay => "replaying".to_owned(),
        };
        self.progress.show(&activity);
        let (feed, topics) = (&RouteFeed::new(&routes.layout), &self.admin.topics);
        let (layout, grpc_address) = (feed.latest(), self.grpc_address(&routes.layout)?);
        let plan = Plan {
            work,
            settings,
            layout,
            feed,
            grpc_address,
            topics,
            consumer_group,
            control: None,
        };
        let broker_cpu = || self.own_broker?.leader().cpu_seconds();
        let mut cpu_after_warmup = broker_cpu();
        let mut outcome = thread::scope(|scope| {
            let _closing = feed.close_on_drop();
            if self.own_broker.is_none() && settings.protocol == Protocol::Remoting {
                let (routes, progress) = (&mut *routes, self.progress);
                scope.spawn(move || cluster::watch(routes, feed, |it| progress.note_routes(it)));
            }
            engine::run(&plan, |second: &Interval| {
                self.progress.show_second(&activity, second);
                each_second(feed.latest());
                if second.start_seconds < 0.0 {
                    cpu_after_warmup = broker_cpu();
                }
            })
        })?;
        if self.own_broker.is_some_and(OwnBroker::has_leader_changed) {
            outcome.errors.insert("the leader changed, so requests were relayed".to_owned(), 1);
        } else if let Some((before, after)) = cpu_after_warmup.zip(broker_cpu()) {
            let messages = outcome.traffic.acked.max(outcome.traffic.received).max(1);
            outcome.broker_cpu_us_per_message = Some((after - before) * 1e6 / messages as f64);
        }
        if routes.layout.queues.iter().all(|queue| queue.is_static) {
            outcome.settings.queues = routes.layout.queues.len().div_ceil(topics.len());
        }
        Ok(outcome)
    }

    /// Prefers IPv4, since `localhost` may give an IPv6 address first, where no broker listens.
    fn grpc_address(&self, layout: &Layout) -> Result<SocketAddr> {
        let Some(endpoint) = self.grpc_endpoint else {
            return Ok(SocketAddr::new(layout.brokers[0].address.ip(), DEFAULT_GRPC_PORT));
        };
        let resolve = || {
            endpoint.to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6).context("it has no address")
        };
        resolve().with_context(|| format!("cannot find the --grpc-endpoint {endpoint}"))
    }
}
