//! The loops of the threads that may block.

use super::channels::{Channels, Event, ManagerMessage};
use super::fail;
use crate::broker::{ReadJob, routing};
use crate::runtime::Clock;
use crate::store::{Cleaner, CleanerInput, Reader, SegmentManager};
use flume::Receiver;
use std::time::Duration;

const IDLE_BEFORE_UNMAPPING: Duration = Duration::from_millis(500);
const PAUSE: Duration = Duration::from_millis(1);
/// Whoever holds the records may be waiting for another read.
const MOST_PAUSES: usize = 200;

pub(super) fn run_manager(
    mut manager: SegmentManager,
    inbox: &Receiver<ManagerMessage>,
    channels: &Channels,
    clock: Clock,
) {
    loop {
        let next = manager.work(clock.now()).unwrap_or_else(|error| fail(error));
        for output in manager.take_outputs() {
            let routed = routing::from_manager(output, channels.shards.len());
            routed.into_iter().for_each(|output| channels.send(output, None));
        }
        let first = inbox.recv_timeout(next.saturating_sub(clock.uptime()));
        for message in first.into_iter().chain(inbox.try_iter()) {
            match message {
                ManagerMessage::Input(input) => manager.handle(input),
                ManagerMessage::Stop => {
                    // The log is synced, and the next start makes up for whatever fails here.
                    if let Err(error) = manager.finish(clock.now()) {
                        tracing::warn!("{error}");
                    }
                    return channels.to_main(Event::StoreStopped);
                }
            }
        }
    }
}

/// A stop does not wait for it, since the next start deletes a file that it has not finished.
pub(super) fn run_cleaner(
    mut cleaner: Cleaner,
    inbox: &Receiver<CleanerInput>,
    channels: &Channels,
    clock: Clock,
) {
    loop {
        let next = cleaner.work(clock.now(), &std::thread::sleep);
        for output in cleaner.take_outputs() {
            let routed = routing::from_cleaner(output, channels.shards.len());
            routed.into_iter().for_each(|output| channels.send(output, None));
        }
        let first = inbox.recv_timeout(next.saturating_sub(clock.uptime()));
        first.into_iter().chain(inbox.try_iter()).for_each(|input| cleaner.handle(input));
    }
}

pub(super) fn run_reader(
    mut reader: Reader,
    jobs: &Receiver<ReadJob>,
    channels: &Channels,
    lendable: usize,
) {
    while let Ok(job) = jobs.recv_timeout(IDLE_BEFORE_UNMAPPING).or_else(|_| {
        reader.release();
        jobs.recv()
    }) {
        // Or it would fill memory faster than a busy executor empties it.
        for _ in (0..MOST_PAUSES).take_while(|_| reader.bytes_in_use() > lendable) {
            std::thread::sleep(PAUSE);
        }
        channels.send(job.run(&mut reader), None);
    }
}
