//! Runs the commit role on an executor.

use super::fail;
use super::post::{CommitMail, KeeperMail, Post};
use crate::broker::Mail;
use crate::disk::DiskError;
use crate::metrics::{CoreMetrics, SendTimes};
use crate::model::LogPosition;
use crate::runtime::{self, Alarm, Clock, Inbox, LogFile};
use crate::store::{AckMode, CommitInput, CommitOutput, Committer, Layout};
use flume::Receiver;
use std::collections::VecDeque;
use std::io;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

const PAUSE_BEFORE_REOPEN: Duration = Duration::from_millis(50);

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

impl CommitDriver {
    pub async fn run(mut self) {
        let inbox = Inbox::new(self.inbox.clone());
        let mut base = self.committer.open_segment();
        let mut file = self.open(base).await;
        let (mut first, mut is_stopping) = (None, false);
        loop {
            for mail in first.take().into_iter().chain(inbox.arrived()) {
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
                let written = file.write(write.offset, write.length, write.sync, fill).await;
                stop_on_failure(written, "write", || self.layout.segment(base));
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
                first = inbox.next().await;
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
