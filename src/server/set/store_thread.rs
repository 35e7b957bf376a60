//! The helper thread that saves a member's state, and that closes and opens its store.

use super::file_link::FileClient;
use crate::broker::{self, Output, Replica, ShardInput};
use crate::disk::{Disk, RealDisk};
use crate::model::ShardId;
use crate::peer::{Dialer, Purpose};
use crate::replica::{Address, DurableState, MemberInput, Opened, ReopenJob, StoreAccess};
use crate::runtime::Clock;
use crate::server::channels::{Channels, CommitMessage};
use crate::server::helpers::{StoreHelpers, StoreInboxes};
use crate::server::reconfigure::SharedRetention;
use crate::server::{FIRST_SEGMENT_FILL_TIME, fail, random};
use crate::store::replication::FilePeer;
use crate::store::{Layout, MemberStart, Recovered, StoreResult, StoreSettings};
use flume::{Receiver, RecvTimeoutError};
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

const SPACE_INTERVAL: Duration = Duration::from_secs(1);

pub(super) enum StoreJob {
    Save(Box<DurableState>),
    Reopen(Box<ReopenJob>),
}

pub(super) struct StoreThread {
    pub layout: Layout,
    pub settings: StoreSettings,
    pub retention: SharedRetention,
    pub dialer: Dialer,
    pub channels: Channels,
    pub inboxes: StoreInboxes,
    pub copied_bytes: Arc<AtomicU64>,
    pub clock: Clock,
}

impl StoreAccess for StoreThread {
    type Shards = Vec<Replica>;

    fn connect(&mut self, address: &Address) -> io::Result<Box<dyn FilePeer>> {
        let link = self.dialer.dial_blocking(address, Purpose::Files).map_err(io::Error::other)?;
        Ok(Box::new(FileClient::new(link, self.copied_bytes.clone())))
    }

    fn recover(&mut self, member: Option<MemberStart>) -> StoreResult<(Vec<Replica>, Recovered)> {
        let (disk, clock): (Arc<dyn Disk>, _) = (Arc::new(RealDisk), self.clock);
        let (seed, started) = (random().unwrap_or_else(|error| fail(error)), clock.uptime());
        let may_go_on_filling = || clock.uptime() < started + FIRST_SEGMENT_FILL_TIME;
        broker::recover(
            &disk,
            &self.layout,
            StoreSettings { retention: self.retention.get(), ..self.settings },
            member,
            seed,
            &may_go_on_filling,
            clock.now(),
        )
    }
}

impl StoreThread {
    fn tell(&self, input: MemberInput) {
        self.channels.to_commit(CommitMessage::Member(Box::new(input)));
    }

    pub fn run(mut self, jobs: &Receiver<StoreJob>) {
        let mut helpers = None;
        loop {
            RealDisk
                .space(self.layout.root())
                .into_iter()
                .for_each(|it| self.tell(MemberInput::Space(it)));
            match jobs.recv_timeout(SPACE_INTERVAL) {
                Ok(StoreJob::Save(state)) => {
                    state.write(&RealDisk, &self.layout).unwrap_or_else(|error| fail(error));
                    self.tell(MemberInput::Saved);
                }
                Ok(StoreJob::Reopen(job)) => {
                    helpers.take().into_iter().for_each(|it| self.close(it));
                    helpers = self.reopen(*job);
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    /// Afterwards no role has anything of the old store, and their queues hold nothing from it but
    /// what the member drops.
    fn close(&self, helpers: StoreHelpers) {
        helpers.close(&self.channels);
        let shards = self.settings.shards;
        (0..shards)
            .for_each(|id| self.channels.send(Output::Shard(ShardId(id), ShardInput::Close), None));
        self.inboxes.discard_until_closed(shards);
    }

    fn reopen(&mut self, job: ReopenJob) -> Option<StoreHelpers> {
        let (disk, layout): (Arc<dyn Disk>, _) = (Arc::new(RealDisk), self.layout.clone());
        let (reopened, opened) = job.run(&disk, &layout, self).unwrap_or_else(|error| fail(error));
        let Some(Opened { shards, manager, cleaner }) = opened else {
            self.tell(MemberInput::Reopened(Box::new(reopened)));
            return None;
        };
        // In this order, each role has its state before another can send it anything.
        for (id, replica) in shards.into_iter().enumerate() {
            self.channels
                .send(Output::Shard(ShardId(id), ShardInput::Open(Box::new(replica))), None);
        }
        self.tell(MemberInput::Reopened(Box::new(reopened)));
        let helpers =
            StoreHelpers::start(manager, cleaner, &self.inboxes, &self.channels, self.clock);
        Some(helpers.unwrap_or_else(|error| fail(error)))
    }
}
