//! What the commit core receives and sends.

use super::{Append, Batch, TopicChange};
use crate::metrics::SendTimes;
use crate::model::{LogPosition, QueueOffset, RunningMillis, ShardId, Tenure};
use crate::store::commit_log::frame::FrameLink;
use crate::store::commit_log::segment::Segment;
use crate::store::{LogFile, ManagerInput, Retention, Room};
use bytes::{Bytes, BytesMut};

#[derive(Debug)]
pub enum CommitInput {
    Append(Batch),
    /// A shard has applied a dispatch that asked for a report.
    Applied(ShardId),
    /// The segment after the open one is ready.
    Segment(Segment),
    /// There is no room for that segment. It still comes if room is made.
    NoSegment,
    Room(Room),
    /// One `TRIM` entry. It overtakes the appends that wait for room, since it may be what makes
    /// room, and it has no outcome.
    Trim(Tenure, BytesMut),
    /// A shard has started its services. These are its topics, each with its queues' ends.
    Topics(Tenure, Vec<(TopicChange, Vec<QueueOffset>)>),
    /// A shard's core has answered all the requests that it took before a hand-over.
    Drained(Tenure),
    /// The wall clock has gone back, which an idle log would not notice.
    ClockStepped,
    /// Retention cannot go on until a checkpoint is written.
    CheckpointNow,
    /// It has been changed, and with it the age at which a segment is sealed.
    Retention(Retention),
    /// The size of the latest checkpoint. The larger it is, the later the next one comes.
    CheckpointBytes(u64),
}

/// Outputs must be delivered in the order in which they are made. That is what lets a client read
/// its own writes.
pub enum CommitOutput {
    Dispatch(ShardId, Dispatch),
    /// With their times, if they have waited for a write.
    Outcomes(ShardId, Vec<Append>, Option<SendTimes>),
    Manager(ManagerInput),
}

/// Stamped entries that lie end to end in the log.
#[derive(Clone, Debug)]
pub struct Chunk {
    pub position: LogPosition,
    pub entries: Bytes,
    /// The memory that all chunks up to this one have taken; the tail cache evicts by it.
    pub memory_mark: u64,
    /// Of their frame.
    pub running: RunningMillis,
}

/// The acknowledged chunks that concern one shard.
#[derive(Clone, Debug)]
pub struct Dispatch {
    pub chunks: Vec<Chunk>,
    pub end: LogPosition,
    pub memory_mark: u64,
    /// The shard answers with [`CommitInput::Applied`].
    pub wants_report: bool,
    /// The chunks are the last of their segment.
    pub sealed: Option<Sealed>,
}

#[derive(Clone, Copy, Debug)]
pub struct Sealed {
    pub segment: Segment,
    pub link: FrameLink,
    /// Where that frame ends.
    pub frames_end: LogPosition,
    pub wants_checkpoint: bool,
}

impl Sealed {
    pub(in crate::store) fn file(&self) -> LogFile {
        LogFile::of_segment(self.segment, self.link, self.frames_end)
    }
}

/// One direct write. Its offset and length are whole blocks.
#[derive(Clone, Copy, Debug)]
pub struct Write {
    pub segment: LogPosition,
    pub offset: u64,
    pub length: usize,
    /// The write is done only when it, and all before it in the segment, is synced.
    pub sync: bool,
}
