//! Makes one run: starts the threads, and gathers what they count.
//!
//! Each thread has its own connections and its own share of the queues, and audits what it sent
//! itself. So threads share nothing, and only a tally a second passes between them.

mod consumers;
mod grpc;
mod link;
mod pop;
mod producers;
mod schedule;
mod template;
mod worker;

use std::ops::Range;
use std::sync::mpsc;
use std::thread;

use anyhow::Result;

use crate::interrupt;
use crate::measure::{Clock, Timeline, nanos};
use crate::outcome::{Interval, Outcome};
use crate::settings::Settings;
use crate::target::Broker;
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

#[derive(Clone, Debug)]
pub struct Queue {
    /// An index into the plan's topics.
    pub topic: usize,
    pub id: u32,
    /// What consumers are to read. Only a replay has an end.
    pub offsets: Range<u64>,
}

pub struct Plan<'a> {
    pub work: Work,
    pub settings: &'a Settings,
    pub broker: &'a Broker,
    pub topics: &'a [String],
    pub queues: &'a [Queue],
    pub consumer_group: &'a str,
}

/// Calls `each_second` on this thread, about once a second.
pub fn run(plan: &Plan<'_>, mut each_second: impl FnMut(&Interval)) -> Result<Outcome> {
    let settings = plan.settings;
    let workers = (0..settings.threads).map(|index| Worker::connect(plan, index));
    let workers = workers.collect::<Result<Vec<_>>>()?;
    let mut timeline = Timeline::new(settings.threads, nanos(settings.warmup));
    let (ticks, ticks_received) = mpsc::channel();

    thread::scope(|scope| {
        let clock = Clock::start();
        for worker in workers {
            let ticks = ticks.clone();
            scope.spawn(move || worker.run(clock, &ticks));
        }
        drop(ticks);
        for tick in ticks_received {
            timeline.add(tick).inspect(&mut each_second);
        }
    });
    Ok(timeline.finish(settings, plan.work == Work::Live, interrupt::is_requested()))
}

/// How many of `total` things, dealt out in turn, fall to one of `threads`.
fn share(total: u64, thread: usize, threads: usize) -> u64 {
    total.saturating_sub(thread as u64).div_ceil(threads as u64)
}
