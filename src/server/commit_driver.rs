//! Runs the commit role on an executor. Its loop waits for no write: each has a task of its own.

use super::channels::{Channels, CommitMessage, ManagerMessage};
use super::fail;
use crate::broker::routing;
use crate::disk::DiskError;
use crate::metrics::{CoreMetrics, SendTimes};
use crate::model::LogPosition;
use crate::runtime::{self, Alarm, Clock, Inbox, LogFile, WriteBuffer};
use crate::store::{
    AckMode, CommitInput, CommitOutput, Committer, Layout, ManagerInput, WRITES_IN_FLIGHT, Write,
};
use flume::Receiver;
use std::cell::Cell;
use std::collections::VecDeque;
use std::io;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

const PAUSE_BEFORE_REOPEN: Duration = Duration::from_millis(50);
const PAUSE_FOR_ROOM: Duration = Duration::from_millis(250);
/// Holds any frame but one of a single larger append, which gets a buffer of its own.
const BUFFER_BYTES: usize = 4 << 20;

pub(super) struct CommitParts {
    pub committer: Committer,
    pub inbox: Receiver<CommitMessage>,
    pub alarm: Alarm,
    pub channels: Channels,
    pub layout: Layout,
    pub ack: AckMode,
    pub clock: Clock,
    pub metrics: Arc<CoreMetrics>,
}

/// What the driver shares with the tasks that write and sync.
struct OpenSegment {
    base: LogPosition,
    path: Box<Path>,
    file: LogFile,
    channels: Channels,
    is_stopping: Rc<Cell<bool>>,
    /// The offset of the write that reports a full disk. Other waiting writes leave the report to
    /// it.
    reporting_write: Cell<Option<u64>>,
}

struct InFlight {
    frame_started: Duration,
    sync_started: Option<Duration>,
    /// The write's task puts its buffer here when it has ended.
    buffer: Rc<Cell<Option<WriteBuffer>>>,
}

struct CommitDriver {
    parts: CommitParts,
    segment: Rc<OpenSegment>,
    buffers: Vec<WriteBuffer>,
    in_flight: VecDeque<InFlight>,
    /// For each batch that the committer holds, in order: when it was read.
    read_times: VecDeque<Duration>,
}

/// After a failed write or sync nobody knows what is on disk, and a second sync could succeed
/// without having saved it. So nothing more is acknowledged; a restart finds out.
fn stop_on_failure<T>(result: io::Result<T>, operation: &'static str, path: &Path) -> T {
    result.unwrap_or_else(|source| fail(DiskError::at(operation, path)(source)))
}

fn new_buffer(bytes: usize) -> WriteBuffer {
    WriteBuffer::new(bytes).unwrap_or_else(|error| fail(format!("no memory for a write: {error}")))
}

impl OpenSegment {
    async fn open(parts: &CommitParts, is_stopping: Rc<Cell<bool>>) -> Rc<Self> {
        let base = parts.committer.open_segment();
        let path = parts.layout.segment(base).into_boxed_path();
        let file = loop {
            match LogFile::open(&path, parts.ack == AckMode::Durable).await {
                // Nothing was written, so this can wait. Meanwhile sends are refused.
                Err(error) if runtime::is_out_of_descriptors(&error) => {
                    runtime::warn_rarely!("cannot open {}: {error}", path.display());
                    runtime::sleep(PAUSE_BEFORE_REOPEN).await;
                }
                opened => break stop_on_failure(opened, "open", &path),
            }
        };
        Rc::new(Self {
            base,
            path,
            file,
            channels: parts.channels.clone(),
            is_stopping,
            reporting_write: Cell::default(),
        })
    }

    async fn write(&self, write: Write, buffer: WriteBuffer) -> WriteBuffer {
        let report = |waits| {
            self.channels.to_manager(ManagerMessage::Input(ManagerInput::NoRoomToWrite(waits)))
        };
        let mut has_waited = false;
        // The segment manager refuses new changes meanwhile, and frees a spare.
        let wait_for_room = async || {
            let is_last_try = std::mem::replace(&mut has_waited, true) && self.is_stopping.get();
            if is_last_try {
                fail("the disk has no room for the last write, which was not acknowledged");
            }
            self.reporting_write.update(|first| first.or(Some(write.offset)));
            if self.reporting_write.get() == Some(write.offset) {
                report(true);
            }
            runtime::sleep(PAUSE_FOR_ROOM).await;
        };
        let Write { offset, length, sync, .. } = write;
        let written = self.file.write(offset, buffer, length, sync, wait_for_room).await;
        let buffer = stop_on_failure(written, "write", &self.path);
        if self.reporting_write.get() == Some(offset) {
            self.reporting_write.take();
            report(false);
        }
        buffer
    }

    async fn sync(&self) {
        stop_on_failure(self.file.sync().await, "sync", &self.path);
    }
}

pub(super) async fn run(parts: CommitParts) {
    let inbox = Inbox::new(parts.inbox.clone());
    let mut buffers: Vec<_> = (0..WRITES_IN_FLIGHT).map(|_| new_buffer(BUFFER_BYTES)).collect();
    // The pages are touched now, so that no send waits for the kernel to find and clear them.
    buffers.iter_mut().for_each(|buffer| buffer.bytes().fill(0));
    let segment = OpenSegment::open(&parts, Rc::default()).await;
    let (in_flight, read_times) = Default::default();
    let mut driver = CommitDriver { parts, segment, buffers, in_flight, read_times };
    let mut first = None;
    loop {
        first.take().into_iter().chain(inbox.arrived()).for_each(|message| driver.handle(message));
        driver.finish_writes();
        if driver.parts.committer.open_segment() != driver.segment.base {
            let is_stopping = driver.segment.is_stopping.clone();
            driver.segment = OpenSegment::open(&driver.parts, is_stopping).await;
            continue;
        }
        driver.start_writes();
        if driver.segment.is_stopping.get() && driver.in_flight.is_empty() {
            return driver.stop().await;
        }
        first = inbox.next().await;
    }
}

impl CommitDriver {
    fn handle(&mut self, message: CommitMessage) {
        let CommitParts { committer, clock, .. } = &mut self.parts;
        match message {
            CommitMessage::Input(input) => committer.handle(input),
            CommitMessage::Append(batch, read) => {
                self.read_times.push_back(read);
                committer.handle(CommitInput::Append(batch));
            }
            CommitMessage::Alarm | CommitMessage::WriteDone => {}
            CommitMessage::SyncDone => committer.sync_done(clock.now()),
            CommitMessage::Stop => self.segment.is_stopping.set(true),
        }
    }

    /// A write that has ended before an earlier one waits for it.
    fn finish_writes(&mut self) {
        while let Some(mut buffer) = self.in_flight.front().and_then(|oldest| oldest.buffer.take())
        {
            let InFlight { frame_started, sync_started, .. } =
                self.in_flight.pop_front().expect("it has just been seen");
            if buffer.bytes().len() == BUFFER_BYTES {
                self.buffers.push(buffer);
            }
            let now = self.parts.clock.now();
            self.parts.committer.write_done(now);
            let stored = now.uptime;
            self.deliver(|read| {
                Some(SendTimes { read, frame_started, sync_started, written: None, stored })
            });
        }
    }

    fn start_writes(&mut self) {
        let now = self.parts.clock.now();
        if self.parts.committer.poll_sync(now) {
            let (segment, metrics) = (self.segment.clone(), self.parts.metrics.clone());
            let clock = self.parts.clock;
            runtime::spawn(async move {
                segment.sync().await;
                metrics.record_sync(clock.uptime() - now.uptime);
                segment.channels.to_commit(CommitMessage::SyncDone);
            });
        }
        while let Some(write) = self.parts.committer.poll_write(now) {
            self.start_write(write, now.uptime);
        }
        self.deliver(|_| None);
        self.parts.alarm.ring_by(self.parts.committer.next_deadline(), now.uptime);
    }

    fn start_write(&mut self, write: Write, frame_started: Duration) {
        let kept = (write.length <= BUFFER_BYTES).then(|| self.buffers.pop()).flatten();
        let mut buffer = kept.unwrap_or_else(|| new_buffer(write.length));
        self.parts.committer.fill(&mut buffer.bytes()[..write.length]);
        let (segment, returned) = (self.segment.clone(), Rc::<Cell<_>>::default());
        self.in_flight.push_back(InFlight {
            frame_started,
            sync_started: write.sync.then(|| self.parts.clock.uptime()),
            buffer: returned.clone(),
        });
        runtime::spawn(async move {
            returned.set(Some(segment.write(write, buffer).await));
            segment.channels.to_commit(CommitMessage::WriteDone);
        });
    }

    async fn stop(mut self) {
        self.segment.sync().await;
        self.parts.committer.finish();
        self.deliver(|_| None);
        self.parts.channels.to_manager(ManagerMessage::Stop);
    }

    fn deliver(&mut self, times_of: impl Fn(Duration) -> Option<SendTimes>) {
        let CommitParts { committer, channels, metrics, .. } = &mut self.parts;
        metrics.publish_synced(committer.synced().0);
        for output in committer.take_outputs() {
            let is_outcomes = matches!(output, CommitOutput::Outcomes(..));
            let read = is_outcomes.then(|| self.read_times.pop_front()).flatten();
            channels.send(routing::from_committer(output), read.and_then(&times_of));
        }
    }
}
