//! The loops of the threads that may block.

use super::channels::{Channels, CommitMessage, Event, ManagerMessage};
use super::fail;
use crate::broker::{Output, ReadJob, routing};
use crate::replica::MemberInput;
use crate::runtime::{self, Clock};
use crate::store::{Cleaner, CleanerInput, ManagerInput, Reader, SegmentManager};
use flume::Receiver;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

const IDLE_BEFORE_UNMAPPING: Duration = Duration::from_millis(500);
const PAUSE: Duration = Duration::from_millis(1);
/// Whoever holds the records may be waiting for another read.
const MOST_PAUSES: usize = 200;

/// They outlive the threads that read them, since a member opens its store more than once.
pub(super) struct StoreInboxes {
    pub manager: Receiver<ManagerMessage>,
    pub cleaner: Receiver<CleanerInput>,
}

/// The threads of the segment manager and the cleaner.
pub(super) struct StoreHelpers {
    is_closing: Arc<AtomicBool>,
    /// Disconnected once both threads have dropped their roles.
    running: Receiver<()>,
}

impl StoreInboxes {
    /// Empties both, once this many shards have sent their last.
    pub fn discard_until_closed(&self, shards: usize) {
        let is_last =
            |it: &ManagerMessage| matches!(it, ManagerMessage::Input(ManagerInput::ShardClosed));
        self.manager.iter().filter(is_last).take(shards).for_each(drop);
        self.cleaner.drain();
    }
}

impl StoreHelpers {
    pub fn start(
        manager: SegmentManager,
        cleaner: Cleaner,
        inboxes: &StoreInboxes,
        channels: &Channels,
        clock: Clock,
    ) -> io::Result<Self> {
        let ((alive, running), is_closing) = (flume::unbounded(), Arc::<AtomicBool>::default());
        let (inbox, to, token, closing) =
            (inboxes.cleaner.clone(), channels.clone(), alive.clone(), is_closing.clone());
        runtime::spawn_helper("cleaner", move || {
            run_cleaner(cleaner, &inbox, &to, &closing, clock);
            drop(token);
        })?;
        let (inbox, to) = (inboxes.manager.clone(), channels.clone());
        runtime::spawn_helper("segments", move || {
            run_manager(manager, &inbox, &to, clock);
            drop(alive);
        })?;
        Ok(Self { is_closing, running })
    }

    /// Returns once neither touches a file any more.
    pub fn close(self, channels: &Channels) {
        self.is_closing.store(true, Relaxed);
        channels.send(Output::Cleaner(CleanerInput::HoldsChanged), None);
        channels.to_manager(ManagerMessage::Close);
        self.running.iter().for_each(drop);
    }
}

fn run_manager(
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
                ManagerMessage::Close => return,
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
fn run_cleaner(
    mut cleaner: Cleaner,
    inbox: &Receiver<CleanerInput>,
    channels: &Channels,
    is_closing: &AtomicBool,
    clock: Clock,
) {
    let pause = |time| {
        if !is_closing.load(Relaxed) {
            std::thread::sleep(time);
        }
    };
    while !is_closing.load(Relaxed) {
        let next = cleaner.work(clock.now(), &pause);
        for output in cleaner.take_outputs() {
            let routed = routing::from_cleaner(output, channels.shards.len());
            routed.into_iter().for_each(|output| channels.send(output, None));
        }
        report_damage(channels, cleaner.take_damaged());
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
        report_damage(channels, reader.take_damaged());
    }
}

fn report_damage(channels: &Channels, file: Option<PathBuf>) {
    if let Some(path) = file {
        channels.to_commit(CommitMessage::Member(Box::new(MemberInput::Damaged(path))));
    }
}
