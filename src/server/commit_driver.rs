//! Runs the commit role on an executor.

use super::fail;
use super::post::{CommitMail, KeeperMail, Post};
use crate::broker::Mail;
use crate::disk::DiskError;
use crate::metrics::{CoreMetrics, SendTimes};
use crate::model::LogPosition;
use crate::runtime::{self, Alarm, Clock, Inbox, LogFile};
use crate::store::{AckMode, CommitInput, CommitOutput, Committer, KeeperInput, Layout};
use flume::Receiver;
use std::collections::VecDeque;
use std::io;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

const PAUSE_BEFORE_REOPEN: Duration = Duration::from_millis(50);
const PAUSE_FOR_ROOM: Duration = Duration::from_millis(250);

pub(super) struct CommitDriver {
    pub committer: Committer,
    pub inbox: Receiver<CommitMail>,
    pub alarm: Alarm,
    pub post: Post,
    pub layout: Layout,
    pub ack: AckMode,
    pub clock: Clock,
    pub metrics: Arc<CoreMetrics>,
    /// For each batch that the committer holds, in order: when it was read.
    pub read_times: VecDeque<Duration>,
}

/// After a failed write or sync nobody knows what is on disk, and a second sync could succeed
/// without having saved it. So nothing more is acknowledged; a restart finds out.
fn stop_on_failure<T>(
    result: io::Result<T>,
    operation: &'static str,
    path: impl FnOnce() -> PathBuf,
) -> T {
    result.unwrap_or_else(|source| fail(DiskError::at(operation, &path())(source)))
}

/// Has the keeper refuse new changes and free a spare. Mail is set aside in `unread` meanwhile.
async fn wait_for_room(post: &Post, inbox: &Inbox<CommitMail>, unread: &mut Vec<CommitMail>) {
    post.to_keeper(KeeperMail::Input(KeeperInput::NoRoomToWrite(true)));
    runtime::sleep(PAUSE_FOR_ROOM).await;
    if unread.iter().any(|mail| matches!(mail, CommitMail::Stop)) {
        fail("the disk has no room for the last write, which was not acknowledged");
    }
    unread.extend(inbox.arrived());
}

impl CommitDriver {
    pub async fn run(mut self) {
        let inbox = Inbox::new(self.inbox.clone());
        let mut base = self.committer.open_segment();
        let mut file = self.open(base).await;
        let (mut unread, mut is_stopping) = (Vec::new(), false);
        loop {
            for mail in unread.drain(..).chain(inbox.arrived()) {
                match mail {
                    CommitMail::Input(input) => self.committer.handle(input),
                    CommitMail::Append(batch, read) => {
                        self.read_times.push_back(read);
                        self.committer.handle(CommitInput::Append(batch));
                    }
                    CommitMail::Alarm => {}
                    CommitMail::SyncDone => self.committer.sync_done(self.clock.now()),
                    CommitMail::Stop => is_stopping = true,
                }
            }
            let now = self.clock.now();
            if self.committer.poll_sync(now) {
                let (file, post, path) =
                    (file.clone(), self.post.clone(), self.layout.segment(base));
                let (metrics, clock) = (self.metrics.clone(), self.clock);
                runtime::spawn(async move {
                    stop_on_failure(file.sync().await, "sync", || path);
                    metrics.record_sync(clock.uptime() - now.uptime);
                    post.to_commit(CommitMail::SyncDone);
                });
            }
            let write = self.committer.poll_write(now);
            self.deliver(|_| None);
            if let Some(write) = write {
                let mut sync_started = None;
                let fill = |buffer: &mut [u8]| {
                    self.committer.fill(buffer);
                    sync_started = write.sync.then(|| self.clock.uptime());
                };
                let mut has_waited = false;
                let wait = async || {
                    has_waited = true;
                    if is_stopping {
                        unread.push(CommitMail::Stop);
                    }
                    wait_for_room(&self.post, &inbox, &mut unread).await;
                };
                let written = file.write(write.offset, write.length, write.sync, fill, wait).await;
                stop_on_failure(written, "write", || self.layout.segment(base));
                if has_waited {
                    self.post.to_keeper(KeeperMail::Input(KeeperInput::NoRoomToWrite(false)));
                }
                let done = self.clock.now();
                self.committer.write_done(done);
                let (frame_started, stored) = (now.uptime, done.uptime);
                self.deliver(|read| Some(SendTimes { read, frame_started, sync_started, stored }));
                if self.committer.open_segment() != base {
                    base = self.committer.open_segment();
                    file = self.open(base).await;
                }
            } else if is_stopping {
                stop_on_failure(file.sync().await, "sync", || self.layout.segment(base));
                self.committer.finish();
                self.deliver(|_| None);
                return self.post.to_keeper(KeeperMail::Stop);
            } else {
                self.alarm.ring_by(self.committer.next_deadline(), now.uptime);
                unread.extend(inbox.next().await);
            }
        }
    }

    async fn open(&self, base: LogPosition) -> Rc<LogFile> {
        let path = self.layout.segment(base);
        loop {
            match LogFile::open(&path, self.ack == AckMode::Durable).await {
                // Nothing was written, so this can wait. Meanwhile sends are refused.
                Err(error) if runtime::is_out_of_descriptors(&error) => {
                    runtime::warn_rarely!("cannot open {}: {error}", path.display());
                    runtime::sleep(PAUSE_BEFORE_REOPEN).await;
                }
                opened => return Rc::new(stop_on_failure(opened, "open", || path)),
            }
        }
    }

    fn deliver(&mut self, times_of: impl Fn(Duration) -> Option<SendTimes>) {
        self.metrics.publish_synced(self.committer.synced().0);
        for output in self.committer.take_outputs() {
            match output {
                CommitOutput::Dispatch(shard, dispatch) => {
                    self.post.to_shard(shard, Mail::Dispatch(dispatch))
                }
                CommitOutput::Outcomes(shard, appends) => {
                    let times = self.read_times.pop_front().and_then(&times_of);
                    self.post.to_shard_timed(shard, Mail::Outcomes(appends), times)
                }
                CommitOutput::Keeper(input) => self.post.to_keeper(KeeperMail::Input(input)),
            }
        }
    }
}
