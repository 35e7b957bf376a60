//! What the commit core receives and sends.

use super::{Append, Batch};
use crate::model::{LogPosition, ShardId};
use crate::store::ManagerInput;
use crate::store::commit_log::frame::FrameLink;
use crate::store::commit_log::segment::Segment;
use bytes::Bytes;

#[derive(Debug)]
pub enum CommitInput {
    Append(Batch),
    /// A shard has applied a dispatch that asked for a report.
    Applied(ShardId),
    /// The segment after the open one is ready.
    Segment(Segment),
    /// There is no room for that segment. It still comes if room is made.
    NoSegment,
    DiskFull(bool),
    /// Retention cannot go on until a checkpoint is written.
    CheckpointNow,
    /// The size of the latest checkpoint. The larger it is, the later the next one comes.
    CheckpointBytes(u64),
}

/// Outputs must be delivered in the order in which they are made. That is what lets a client read
/// its own writes.
pub enum CommitOutput {
    Dispatch(ShardId, Dispatch),
    Outcomes(ShardId, Vec<Append>),
    Manager(ManagerInput),
}

/// Stamped entries that lie end to end in the log.
#[derive(Clone, Debug)]
pub struct Chunk {
    pub position: LogPosition,
    pub entries: Bytes,
    /// The memory that all chunks up to this one have taken; the tail cache evicts by it.
    pub memory_mark: u64,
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
    pub wants_checkpoint: bool,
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
