//! Turns the flags into one or more runs.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};

use crate::engine::{self, Plan, Queue, Work};
use crate::flags::Flags;
use crate::outcome::{Interval, Outcome};
use crate::own_broker::OwnBroker;
use crate::report::{Progress, units};
use crate::settings::{Mode, Rate, Settings};
use crate::sweep;
use crate::target::Target;

const PEAK_WARMUP: Duration = Duration::from_millis(500);
const PEAK_DURATION: Duration = Duration::from_secs(3);
/// As the Java client does.
const LOCK_RENEWAL: Duration = Duration::from_secs(20);

pub struct Scenario<'a> {
    pub flags: &'a Flags,
    pub settings: &'a Settings,
    pub target: &'a Target,
    pub own_broker: Option<&'a OwnBroker>,
    pub progress: &'a Progress,
}

impl Scenario<'_> {
    pub fn run(&self) -> Result<Outcome> {
        let (flags, settings) = (self.flags, self.settings);
        if flags.replay {
            return self.replay_earlier_runs();
        }
        self.progress.show("creating topics");
        self.target.create_topics()?;
        if let Some(bytes) = settings.backlog_bytes {
            return self.backlog(bytes);
        }
        if let (true, Rate::PerSecond(first_rate)) = (flags.sweep, settings.rate) {
            let at = |rate| Settings { rate: Rate::PerSecond(rate), ..settings.clone() };
            return sweep::run(first_rate, flags.p99, |rate| self.live(&at(rate)));
        }
        let mut outcome = self.live(settings)?;
        if flags.rate.is_none() && settings.mode == Mode::Normal && !outcome.interrupted {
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

    fn live(&self, settings: &Settings) -> Result<Outcome> {
        let queues = self.target.queues_from_end()?;
        match settings.effective_mode() {
            Mode::Fifo if settings.consumers > 0 => self.live_with_locks(settings, &queues),
            Mode::Pop if settings.consumers > 0 => self.live_with_pop(settings, &queues),
            _ => self.drive(Work::Live, settings, &queues, &self.group("consumers"), || {}),
        }
    }

    /// Holds every queue's lock as an orderly consumer does, and checks that a rival gets none.
    fn live_with_locks(&self, settings: &Settings, queues: &[Queue]) -> Result<Outcome> {
        // The holder's name is the same in every run, so a killed run does not lock out the next.
        let (group, holder, rival) = (self.group("fifo"), "loadgen@holder", "loadgen@rival");
        self.target.create_group(&group)?;
        let held = self.target.lock(&group, holder, queues)?;
        ensure!(held == queues.len(), "the broker granted {held} of {} queue locks", queues.len());
        let mut double_locked = self.target.lock(&group, rival, queues)?;

        let (mut renewed_at, mut failed_renewals) = (Instant::now(), 0);
        let mut outcome = self.drive(Work::Live, settings, queues, &group, || {
            if renewed_at.elapsed() >= LOCK_RENEWAL {
                renewed_at = Instant::now();
                match self.target.lock(&group, holder, queues) {
                    Ok(held) if held == queues.len() => {
                        double_locked += self.target.lock(&group, rival, queues).unwrap_or(0);
                    }
                    _ => failed_renewals += 1,
                }
            }
        })?;
        outcome.audit.double_locked = double_locked as u64;
        if failed_renewals > 0 {
            outcome.errors.insert("the queue locks could not be renewed".into(), failed_renewals);
        }
        // Locks expire by themselves, so failing here must not cost the result.
        _ = self.target.unlock(&group, holder, queues);
        Ok(outcome)
    }

    /// A group of its own, since a POP that an earlier run left waiting would take messages.
    fn live_with_pop(&self, settings: &Settings, queues: &[Queue]) -> Result<Outcome> {
        let group = self.group(&format!("pop-{:08x}", fastrand::u32(..)));
        self.target.create_group(&group)?;
        self.target.commit_starts(&group, queues)?;
        let mut outcome = self.drive(Work::Live, settings, queues, &group, || {})?;
        if let Err(error) = self.target.delete_group(&group) {
            outcome.errors.insert(format!("{error:#}"), 1);
        }
        Ok(outcome)
    }

    fn backlog(&self, bytes: u64) -> Result<Outcome> {
        let (settings, group) = (self.settings, self.group("replay"));
        let mut queues = self.target.queues_from_end()?;
        let work = Work::Fill(bytes.div_ceil(settings.size as u64));
        let fill = self.drive(work, settings, &queues, &group, || {})?;
        if self.flags.fill_only || fill.interrupted {
            return Ok(fill);
        }
        self.target.close_at_end(&mut queues)?;
        if let Some(broker) = self.own_broker {
            broker.evict_from_page_cache()?;
        }
        let mut outcome = self.drive(Work::Replay, settings, &queues, &group, || {})?;

        // The replay has checked every offset; there must also be one for each acknowledgement.
        let others = outcome.audit.foreign + outcome.audit.duplicated;
        outcome.audit.lost += (fill.traffic.acked + others).saturating_sub(length(&queues));
        outcome.audit.add(&fill.audit);
        outcome.fill = Some(Box::new(fill));
        Ok(outcome)
    }

    fn replay_earlier_runs(&self) -> Result<Outcome> {
        let remedy = "write one with --backlog --fill-only, and give the same --topic-prefix, \
                      --topics and --queues";
        if let Some(topic) = self.target.missing_topics()?.first() {
            let queues = self.settings.queues;
            bail!("no backlog to replay: there is no topic {topic} with {queues} queues; {remedy}");
        }
        let mut queues = self.target.queues_from_start()?;
        self.target.close_at_end(&mut queues)?;
        ensure!(length(&queues) > 0, "no backlog to replay: the topics are empty; {remedy}");
        self.drive(Work::Replay, self.settings, &queues, &self.group("replay"), || {})
    }

    fn group(&self, purpose: &str) -> String {
        format!("{}-{purpose}", self.settings.topic_prefix)
    }

    fn drive(
        &self,
        work: Work,
        settings: &Settings,
        queues: &[Queue],
        consumer_group: &str,
        mut each_second: impl FnMut(),
    ) -> Result<Outcome> {
        let Target { broker, topics, .. } = self.target;
        if settings.consumers > 0 && !matches!(settings.effective_mode(), Mode::Fifo | Mode::Pop) {
            self.target.create_group(consumer_group)?;
        }
        let activity = match work {
            Work::Live => format!("at {}", units::rate_setting(settings.rate)),
            Work::Fill(_) => "filling".to_owned(),
            Work::Replay => "replaying".to_owned(),
        };
        self.progress.show(&activity);
        let plan = Plan { work, settings, broker, topics, queues, consumer_group };
        engine::run(&plan, |second: &Interval| {
            self.progress.show_second(&activity, second);
            each_second();
        })
    }
}

fn length(queues: &[Queue]) -> u64 {
    queues.iter().map(|queue| queue.offsets.end.saturating_sub(queue.offsets.start)).sum()
}
