//! Runs the commit role on an executor. Its loop waits for no write: each has a task of its own.

use super::channels::{Channels, CommitMessage, Event, ManagerMessage};
use super::fail;
use super::set::{MemberDriver, MemberParts};
use crate::broker::routing;
use crate::disk::DiskError;
use crate::metrics::CoreMetrics;
use crate::model::{LogPosition, Now};
use crate::replica::MemberInput;
use crate::runtime::{self, Alarm, Clock, Inbox, LogFile, WriteBuffer};
use crate::store::{
    AckMode, CommitOutput, Committer, Layout, ManagerInput, WRITES_IN_FLIGHT, Write,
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

/// What decides the log's writes.
pub(super) enum LogOwner {
    Lone(Box<Committer>),
    Member(Box<MemberParts>),
}

/// The same, once it is on its executor.
enum Role {
    Lone(Box<Committer>),
    Member(Box<MemberDriver>),
}

pub(super) struct CommitParts {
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

struct CommitDriver {
    parts: CommitParts,
    role: Role,
    segment: Option<Rc<OpenSegment>>,
    is_stopping: Rc<Cell<bool>>,
    buffers: Vec<WriteBuffer>,
    /// Each write's task puts its buffer here when it has ended.
    in_flight: VecDeque<Rc<Cell<Option<WriteBuffer>>>>,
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
    async fn open(parts: &CommitParts, base: LogPosition, is_stopping: Rc<Cell<bool>>) -> Rc<Self> {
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

impl Role {
    /// `None` while a member's store is closed.
    fn committer(&mut self) -> Option<&mut Committer> {
        match self {
            Self::Lone(committer) => Some(committer),
            Self::Member(driver) => driver.member().committer(),
        }
    }

    fn writing_committer(&mut self) -> &mut Committer {
        self.committer().expect("a store is not closed with a write or a sync in flight")
    }

    fn poll_write(&mut self, now: Now) -> Option<Write> {
        match self {
            Self::Lone(committer) => committer.poll_write(now),
            Self::Member(driver) => driver.member().poll_write(now),
        }
    }

    fn next_deadline(&mut self) -> Option<Duration> {
        match self {
            Self::Lone(committer) => committer.next_deadline(),
            Self::Member(driver) => Some(driver.member().next_deadline()),
        }
    }
}

pub(super) async fn run(log: LogOwner, parts: CommitParts) {
    let inbox = Inbox::new(parts.inbox.clone());
    let mut buffers: Vec<_> = (0..WRITES_IN_FLIGHT).map(|_| new_buffer(BUFFER_BYTES)).collect();
    // The pages are touched now, so that no send waits for the kernel to find and clear them.
    buffers.iter_mut().for_each(|buffer| buffer.bytes().fill(0));
    let role = match log {
        LogOwner::Lone(committer) => Role::Lone(committer),
        LogOwner::Member(member) => {
            Role::Member(Box::new(MemberDriver::new(*member, parts.channels.clone())))
        }
    };
    let (segment, in_flight, is_stopping) = Default::default();
    let mut driver = CommitDriver { parts, role, segment, is_stopping, buffers, in_flight };
    let mut first = None;
    loop {
        first.take().into_iter().chain(inbox.arrived()).for_each(|message| driver.handle(message));
        driver.finish_writes();
        if let Some(base) = driver.role.committer().map(|committer| committer.open_segment())
            && driver.segment.as_ref().is_none_or(|open| open.base != base)
        {
            driver.segment =
                Some(OpenSegment::open(&driver.parts, base, driver.is_stopping.clone()).await);
            continue;
        }
        // A follower's frames never stop coming.
        if !(driver.is_stopping.get() && matches!(driver.role, Role::Member(_))) {
            driver.start_writes();
        }
        if driver.is_stopping.get() && driver.in_flight.is_empty() {
            return driver.stop().await;
        }
        first = inbox.next().await;
    }
}

impl CommitDriver {
    fn handle(&mut self, message: CommitMessage) {
        let clock = self.parts.clock;
        match (message, &mut self.role) {
            (CommitMessage::Input(input), Role::Lone(committer)) => committer.handle(input),
            (CommitMessage::Input(input), Role::Member(driver)) => {
                driver.member().handle(MemberInput::Commit(input), clock.now())
            }
            (CommitMessage::Member(input), Role::Member(driver)) => {
                driver.member().handle(*input, clock.now())
            }
            (CommitMessage::Link(link), Role::Member(driver)) => driver.accept(*link),
            (CommitMessage::Member(_) | CommitMessage::Link(_), Role::Lone(_)) => {}
            (CommitMessage::Alarm | CommitMessage::WriteDone, _) => {}
            (CommitMessage::SyncDone, role) => role.writing_committer().sync_done(clock.now()),
            (CommitMessage::Stop, _) => self.is_stopping.set(true),
        }
    }

    fn open_segment(&self) -> Rc<OpenSegment> {
        self.segment.clone().expect("an open store has an open segment")
    }

    /// A write that has ended before an earlier one waits for it.
    fn finish_writes(&mut self) {
        while let Some(mut buffer) = self.in_flight.front().and_then(|oldest| oldest.take()) {
            self.in_flight.pop_front();
            if buffer.bytes().len() == BUFFER_BYTES {
                self.buffers.push(buffer);
            }
            self.role.writing_committer().write_done(self.parts.clock.now());
            self.deliver();
        }
    }

    fn start_writes(&mut self) {
        let now = self.parts.clock.now();
        if self.role.committer().is_some_and(|committer| committer.poll_sync(now)) {
            let (segment, metrics) = (self.open_segment(), self.parts.metrics.clone());
            let clock = self.parts.clock;
            runtime::spawn(async move {
                segment.sync().await;
                metrics.record_sync(clock.uptime() - now.uptime);
                segment.channels.to_commit(CommitMessage::SyncDone);
            });
        }
        while let Some(write) = self.role.poll_write(now) {
            self.start_write(write);
        }
        // Recovery waits for the file's lock.
        self.segment.take_if(|_| self.role.committer().is_none());
        self.deliver();
        self.parts.alarm.ring_by(self.role.next_deadline(), now.uptime);
    }

    fn start_write(&mut self, write: Write) {
        let kept = (write.length <= BUFFER_BYTES).then(|| self.buffers.pop()).flatten();
        let mut buffer = kept.unwrap_or_else(|| new_buffer(write.length));
        let committer = self.role.writing_committer();
        committer.fill(&mut buffer.bytes()[..write.length]);
        committer.write_started(self.parts.clock.uptime());
        let (segment, returned) = (self.open_segment(), Rc::<Cell<_>>::default());
        self.in_flight.push_back(returned.clone());
        runtime::spawn(async move {
            returned.set(Some(segment.write(write, buffer).await));
            segment.channels.to_commit(CommitMessage::WriteDone);
        });
    }

    async fn stop(mut self) {
        let Some(segment) = self.segment.clone() else {
            // The next start finishes whatever a member was doing with its closed store.
            return self.parts.channels.to_main(Event::StoreStopped);
        };
        segment.sync().await;
        let committer = self.role.writing_committer();
        committer.finish();
        committer
            .take_outputs()
            .for_each(|output| self.parts.channels.send(routing::from_committer(output), None));
        self.parts.channels.to_manager(ManagerMessage::Stop);
    }

    fn deliver(&mut self) {
        let CommitParts { channels, metrics, .. } = &self.parts;
        self.role.committer().into_iter().for_each(|it| metrics.publish_synced(it.synced().0));
        let times_of = |output: &CommitOutput| match output {
            CommitOutput::Outcomes(_, _, times) => *times,
            _ => None,
        };
        let send = |times, output| channels.send(routing::from_committer(output), times);
        match &mut self.role {
            Role::Lone(committer) => {
                committer.take_outputs().for_each(|it| send(times_of(&it), it))
            }
            Role::Member(driver) => driver.deliver(|output| {
                let times = times_of(&output);
                times
                    .into_iter()
                    .for_each(|it| metrics.record_commit(it.stored - it.frame_started));
                send(times, output);
            }),
        }
    }
}
