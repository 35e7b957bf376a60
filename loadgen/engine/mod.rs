//! Makes one run: starts the worker threads, and merges their statistics.
//!
//! Each thread has its own connections and its own share of the queues, and audits the messages
//! that it sent. So threads share no state, and each reports its statistics once a second. They
//! read new routes from a `RouteFeed`, which another thread updates.

mod connection;
mod consumers;
mod consuming;
mod context;
mod deliveries;
mod grpc;
mod plan;
mod poller;
mod pop;
mod producers;
mod pulls;
mod refusal;
mod remote_control;
mod rotation;
mod schedule;
mod senders;
mod sends;
mod template;
mod worker;

use std::collections::BTreeMap;
use std::sync::mpsc;
use std::thread;

use anyhow::Result;

use crate::interrupt;
use crate::measure::{Clock, Timeline, nanos};
use crate::outcome::{Interval, Outcome};
pub use plan::{Plan, Work};
pub use remote_control::{RemoteControl, ThreadLedger};
use worker::Worker;

/// Calls `each_second` on this thread, about once a second.
pub fn run<'a>(plan: &Plan<'a>, mut each_second: impl FnMut(&Interval)) -> Result<Outcome> {
    let settings = plan.settings;
    let workers = (0..settings.threads).map(|index| Worker::connect(plan, index));
    let workers = workers.collect::<Result<Vec<_>>>()?;
    let mut timeline = Timeline::new(settings.threads, nanos(settings.warmup));
    let (ticks, ticks_received) = mpsc::channel();
    let mut brokers = BTreeMap::new();

    let clock = Clock::start();
    thread::scope(|scope| {
        let start = |worker: Worker<'a>| {
            let ticks = ticks.clone();
            scope.spawn(move || worker.run(clock, &ticks))
        };
        let threads = Vec::from_iter(workers.into_iter().map(start));
        drop(ticks);
        for tick in ticks_received {
            timeline.add(tick).inspect(&mut each_second);
        }
        for thread in threads {
            let acked = thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            acked.into_iter().for_each(|(name, count)| *brokers.entry(name).or_default() += count);
        }
    });
    let fills_duration = plan.work == Work::Live && plan.control.is_none();
    let outcome = timeline.finish(settings, fills_duration, interrupt::is_requested());
    let measured_from_unix_seconds = clock.unix_millis(nanos(settings.warmup)) as f64 / 1e3;
    Ok(Outcome { acked_by_broker: brokers, measured_from_unix_seconds, ..outcome })
}
