//! What the cleaner receives and sends.

use crate::model::{LogPosition, QueueId, QueueOffset, RunningMillis, TopicId};
use crate::store::Retention;
use crate::store::{FirstOffsets, ManagerInput, TopicRetention, ViewUpdate, checkpoint};
use std::collections::BTreeMap;
use std::sync::Arc;

pub enum CleanerInput {
    View(ViewUpdate),
    Budget(Budget),
    /// The topic has been changed, trimmed or deleted.
    TopicChanged(TopicId),
    /// An operator has ended a hold, and expects the effect at once.
    HoldsChanged,
    /// An operator has changed the settings.
    Retention(Retention),
    ClockOrigin(RunningMillis),
    Answer(CleanerAnswer),
}

pub enum CleanerOutput {
    Manager(ManagerInput),
    EveryShard(CleanerRequest),
}

/// Each shard attends to the topics that it owns.
#[derive(Clone)]
pub enum CleanerRequest {
    Query(Arc<CleanerQuery>),
    Trims(Arc<[Trim]>),
    Overdue(OverdueTopics),
}

/// How much the sealed files may take, as the segment manager has measured it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Budget {
    pub(in crate::store) limit: Option<(i64, Cause)>,
    /// A limit for which only finished messages are deleted.
    pub(in crate::store) limit_on_finished: Option<i64>,
    /// How much more can be sent before the disk is full. `None` if a limit sees to that.
    pub(in crate::store) for_sends: Option<i64>,
    pub(in crate::store) checkpoints: [LogPosition; checkpoint::SLOTS],
    pub(in crate::store) checkpoint_bytes: u64,
}

/// What the cleaner has found, for the segment manager.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// Of the timers and half messages that wait in sealed files.
    pub(in crate::store) waiting_bytes: u64,
    /// The store is over its limit, and no deletion would bring it under.
    pub(in crate::store) is_stuck: bool,
}

pub struct CleanerQuery {
    pub topics: Vec<TopicId>,
    pub wants_waits: bool,
}

/// Calls its argument with the position of each entry that one feature will still read, in any
/// order. It runs on the cleaner's thread.
pub type LivePositions = Box<dyn Fn(&mut dyn FnMut(LogPosition)) + Send>;

/// One shard's answer to a query. A topic on which no shard reports has been deleted.
pub struct CleanerAnswer {
    pub topics: Vec<TopicReport>,
    pub waits: Vec<LivePositions>,
}

pub struct TopicReport {
    pub topic: TopicId,
    pub retention: TopicRetention,
    /// By queue id.
    pub firsts: Vec<QueueOffset>,
    /// `None` if this broker is not the one that decides what is deleted.
    pub holds: Option<Vec<Hold>>,
}

/// A group's claim on the messages of a topic that it has not finished.
pub struct Hold {
    pub group: Arc<str>,
    /// Gives the first offset that it holds in a queue.
    pub from: Box<dyn Fn(QueueId) -> QueueOffset + Send>,
}

/// The setting under which unfinished messages are deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    UnconsumedAge,
    TopicSize,
    Size,
    DiskShare,
}

impl Cause {
    pub fn setting(self) -> &'static str {
        match self {
            Self::UnconsumedAge => "--retention-unconsumed",
            Self::TopicSize => "the topic's retention size",
            Self::Size => "--retention-size",
            Self::DiskShare => "--retention-disk",
        }
    }
}

/// A proposal to raise first offsets. It takes effect once the topic's shard has logged it.
pub struct Trim {
    pub topic: TopicId,
    /// The shard lowers these to what is held by now.
    pub finished: FirstOffsets,
    /// These apply whatever is held.
    pub forced: Option<(Cause, FirstOffsets)>,
}

/// What a topic keeps beyond its retention, because groups hold it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Overdue {
    pub bytes: u64,
    /// The bytes that each group holds, most first. Two may hold the same message.
    pub groups: Vec<(Arc<str>, u64)>,
    /// The disk is so full that the topic takes no sends.
    pub is_refused: bool,
}

pub type OverdueTopics = Arc<BTreeMap<TopicId, Overdue>>;
