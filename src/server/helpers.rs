//! The loops of the threads that may block.

use super::fail;
use super::post::{CommitMail, Event, KeeperMail, Post};
use crate::broker::{Mail, ReadJob};
use crate::model::ShardId;
use crate::runtime::Clock;
use crate::store::{Keeper, KeeperOutput, Reader};
use flume::Receiver;
use std::time::Duration;

const IDLE_BEFORE_UNMAPPING: Duration = Duration::from_millis(500);
const PAUSE: Duration = Duration::from_millis(1);
/// Whoever holds the records may be waiting for another read.
const MOST_PAUSES: usize = 200;

pub(super) fn run_keeper(
    mut keeper: Keeper,
    inbox: &Receiver<KeeperMail>,
    post: &Post,
    clock: Clock,
) {
    loop {
        let next = keeper.work(clock.now()).unwrap_or_else(|error| fail(error));
        for output in keeper.take_outputs() {
            match output {
                KeeperOutput::Commit(input) => post.to_commit(CommitMail::Input(input)),
                KeeperOutput::EveryShard(update) => {
                    for shard in (0..post.shards.len()).map(ShardId) {
                        post.to_shard(shard, Mail::View(update.clone()));
                    }
                }
            }
        }
        let first = inbox.recv_timeout(next.saturating_sub(clock.uptime()));
        for mail in first.into_iter().chain(inbox.try_iter()) {
            match mail {
                KeeperMail::Input(input) => keeper.handle(input),
                KeeperMail::Stop => {
                    // The log is synced, and the next start makes up for whatever fails here.
                    if let Err(error) = keeper.finish(clock.now()) {
                        tracing::warn!("{error}");
                    }
                    return post.to_main(Event::StoreStopped);
                }
            }
        }
    }
}

pub(super) fn run_reader(
    mut reader: Reader,
    jobs: &Receiver<ReadJob>,
    post: &Post,
    lendable: usize,
) {
    while let Ok(job) = jobs.recv_timeout(IDLE_BEFORE_UNMAPPING).or_else(|_| {
        reader.release();
        jobs.recv()
    }) {
        // Or it would fill memory faster than a busy executor empties it.
        for _ in (0..MOST_PAUSES).take_while(|_| reader.lent_bytes() > lendable) {
            std::thread::sleep(PAUSE);
        }
        let (shard, mail) = job.run(&mut reader);
        post.to_shard(shard, mail);
    }
}
