//! Makes one run: starts the threads, and gathers what they count.
//!
//! Each thread has its own connections and its own share of the queues, and audits what it sent
//! itself. So threads share nothing, and only a tally a second passes between them. They
//! learn of new routes from a feed, which another thread fills.

mod consumers;
mod deliveries;
mod grpc;
mod link;
mod poller;
mod pop;
mod producers;
mod pulls;
mod rotation;
mod schedule;
mod senders;
mod sends;
mod template;
mod worker;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Arc, mpsc};
use std::thread;

use anyhow::Result;

use crate::cluster::{Layout, RouteFeed};
use crate::interrupt;
use crate::measure::{Clock, Timeline, nanos};
use crate::outcome::{Interval, Outcome};
use crate::settings::Settings;
use worker::Worker;

/// Every message carries this tag.
const TAG: &str = "loadgen";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Work {
    /// Send for the warm-up and the duration, with consumers reading along.
    Live,
    /// Send this many messages, with no consumer.
    Fill(u64),
    /// Only read, to the end of each queue's offsets.
    Replay,
}

pub struct Plan<'a> {
    pub work: Work,
    pub settings: &'a Settings,
    /// As it is at the start.
    pub layout: Arc<Layout>,
    pub feed: &'a RouteFeed,
    pub grpc_address: SocketAddr,
    pub topics: &'a [String],
    pub consumer_group: &'a str,
}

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
    let outcome = timeline.finish(settings, plan.work == Work::Live, interrupt::is_requested());
    let measured_from_unix_seconds = clock.unix_millis(nanos(settings.warmup)) as f64 / 1e3;
    Ok(Outcome { acked_by_broker: brokers, measured_from_unix_seconds, ..outcome })
}

/// How many of `total` things, dealt out in turn, fall to one of `threads`.
fn share(total: u64, thread: usize, threads: usize) -> u64 {
    total.saturating_sub(thread as u64).div_ceil(threads as u64)
}
