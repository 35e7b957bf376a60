//! `--kill-leader`: kills a set's leader under load, again and again, and times each pause.

mod read_back;

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};

use crate::cluster::{Admin, Layout, RouteFeed, Routes};
use crate::engine::{self, Plan, RemoteControl, Work};
use crate::interrupt;
use crate::outcome::{Failover, Outcome};
use crate::own_broker::OwnBroker;
use crate::report::{Progress, units};
use crate::settings::Settings;

/// Each kill waits a random time up to this, so that it meets the leader's heartbeats at any point.
const LONGEST_RANDOM_WAIT_MILLIS: u64 = 100;
const INTERRUPT_POLL: Duration = Duration::from_millis(100);

/// Stores the cause in the outcome if the set does not recover, since the audit still matters then.
pub fn run(
    set: &mut OwnBroker,
    routes: &Routes,
    settings: &Settings,
    consumer_group: &str,
    progress: &Progress,
) -> Result<Outcome> {
    let (feed, control) = (&RouteFeed::new(&routes.layout), &RemoteControl::default());
    let plan = Plan {
        work: Work::Live,
        settings,
        layout: feed.latest(),
        feed,
        grpc_address: set.leader().addresses.grpc,
        topics: &routes.admin.topics,
        consumer_group,
        control: Some(control),
    };
    let activity = format!("at {}", units::rate_setting(settings.rate));
    let mut rounds = Rounds { set, feed, control, progress, pauses: Vec::new() };
    let (outcome, stopped_by) = thread::scope(|scope| {
        // The rounds stay on the main thread, since a member dies with the thread that starts it.
        let load = scope.spawn(|| engine::run(&plan, |it| progress.show_second(&activity, it)));
        let stopped_by = rounds.run(settings, || load.is_finished()).err();
        control.end_sends();
        (load.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), stopped_by)
    });
    let (mut outcome, mut failover) = (outcome?, Failover::of(rounds.pauses));
    outcome.settings.duration = Duration::from_secs_f64(outcome.elapsed_seconds);
    let checked = match stopped_by {
        Some(error) => Err(error),
        None => {
            progress.show("reading everything back");
            check_log(set, &routes.admin, &plan, &mut outcome, &mut failover)
        }
    };
    outcome.interrupted |= interrupt::is_requested();
    failover.error = checked.err().filter(|_| !outcome.interrupted).map(|it| format!("{it:#}"));
    Ok(Outcome { failover: Some(failover), ..outcome })
}

fn check_log(
    set: &OwnBroker,
    admin: &Admin,
    plan: &Plan<'_>,
    outcome: &mut Outcome,
    failover: &mut Failover,
) -> Result<()> {
    let sent = outcome.traffic.sent + outcome.warmup.sent;
    let reader = read_back::Reader {
        admin,
        broker: &plan.feed.latest().brokers[0],
        group: plan.consumer_group,
        may_have_expired: set.may_have_deleted(sent, plan.settings.size as u64),
    };
    let checked =
        reader.check(plan.control.map(RemoteControl::take_ledgers).unwrap_or_default())?;
    (failover.read_back, failover.expired) = (checked.read, checked.expired);
    // The consumers may have come upon the same faults, which must not count twice.
    let (live, found) = (&mut outcome.audit, checked.findings);
    live.lost = live.lost.max(found.lost);
    live.reordered = live.reordered.max(found.reordered);
    live.corrupt = live.corrupt.max(found.corrupt);
    live.stored_twice = found.stored_twice;
    live.stored_though_refused = found.stored_though_refused;
    Ok(())
}

struct Rounds<'a> {
    set: &'a mut OwnBroker,
    feed: &'a RouteFeed,
    control: &'a RemoteControl,
    progress: &'a Progress,
    pauses: Vec<Duration>,
}

impl Rounds<'_> {
    fn run(&mut self, settings: &Settings, has_load_ended: impl Fn() -> bool) -> Result<()> {
        let (kills, patience) = (settings.kills.unwrap_or(0), settings.patience_with_set());
        let follow = |this: &Self, patience| this.follow_leader(patience, &has_load_ended);
        // Only acks after the warm-up are seen.
        follow(self, patience + settings.warmup)?;
        for kill in 1..=kills {
            thread::sleep(Duration::from_millis(fastrand::u64(..LONGEST_RANDOM_WAIT_MILLIS)));
            let killed_at = Instant::now();
            let killed = self.set.kill_leader();
            let elected = self.set.await_new_leader(killed, patience);
            let acked_at = elected.and_then(|()| follow(self, patience));
            // It returns only now, so that the others have had to do without it.
            self.set.restart(killed)?;
            let pause = acked_at? - killed_at;
            self.pauses.push(pause);
            let pause = units::micros(pause.as_micros() as f64);
            self.progress.note(&format!("Kill {kill} of {kills}: the next ack came after {pause}"));
            self.set.await_whole_set(patience)?;
            follow(self, patience)?;
        }
        Ok(())
    }

    /// Turns the load to the leader, and returns when that first acknowledged a send.
    fn follow_leader(
        &self,
        patience: Duration,
        has_load_ended: impl Fn() -> bool,
    ) -> Result<Instant> {
        let (address, began) = (self.set.leader().addresses.broker, Instant::now());
        self.control.expect_ack_from(address);
        if self.feed.latest().brokers[0].address != address {
            let mut layout = Layout::clone(&self.feed.latest());
            let broker = &mut layout.brokers[0];
            (broker.address, broker.listed_address) = (address, address.to_string());
            self.feed.publish(layout);
        }
        while began.elapsed() < patience {
            if let Some(acked_at) = self.control.await_ack(INTERRUPT_POLL) {
                return Ok(acked_at);
            }
            ensure!(!has_load_ended(), "the load has ended");
        }
        bail!("{} leads, but acknowledged nothing in {patience:?}", self.set.leader().launch.name)
    }
}
