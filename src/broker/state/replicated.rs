//! What a feature implements to keep state in the log.

use super::event::Event;
use super::kinds::{KindInfo, Malformed};
use crate::broker::catalog::{Catalog, Topic};
use crate::model::{LogPosition, RunningMillis, TopicId};
use crate::store::{Entry, LivePositions, Snapshot};

pub(in crate::broker) type Events = Vec<Event>;
pub(in crate::broker) type Applied = Result<(), Malformed>;

/// An entry of one of this shard's topics, from the log or from a checkpoint.
pub(in crate::broker) struct Committed<'a> {
    /// It means nothing for an entry of a checkpoint.
    pub position: LogPosition,
    /// Of its frame, or of the frame before a checkpoint.
    pub running: RunningMillis,
    pub entry: Entry<'a>,
    pub topic: &'a Topic,
    pub catalog: &'a Catalog,
}

/// What has been deleted.
#[derive(Clone, Copy)]
pub(in crate::broker) enum Scope<'a> {
    Topic(TopicId),
    /// How far this group has come, in every topic.
    Progress(&'a str),
}

impl Scope<'_> {
    pub fn covers(self, topic: TopicId, group: &str) -> bool {
        match self {
            Self::Topic(deleted) => topic == deleted,
            Self::Progress(deleted) => group == deleted,
        }
    }
}

/// A feature's state. It must be a function of the committed log alone.
pub(in crate::broker) trait Replicated: Default {
    /// The kinds of entry that the feature writes, to the log or to a checkpoint.
    const KINDS: &'static [KindInfo];

    /// Is given every entry, and passes over those that do not concern it. It adds an event for
    /// each change that a service must act on.
    fn apply(&mut self, committed: &Committed<'_>, events: &mut Events) -> Applied;

    /// Entries from which `apply` builds this state again. Capturing them must be cheap, since it
    /// runs on the executor; a helper thread encodes them. `time` is the log's running time.
    fn snapshot(&self, catalog: &Catalog, time: RunningMillis) -> Snapshot;

    fn remove(&mut self, scope: Scope<'_>, events: &mut Events);

    /// The entries that the feature will still read, and that compaction must therefore keep.
    /// Capturing them must be cheap too.
    fn live_positions(&self) -> LivePositions {
        Box::new(|_| {})
    }
}

/// For a feature that stores nothing.
impl Replicated for () {
    const KINDS: &'static [KindInfo] = &[];

    fn apply(&mut self, _: &Committed<'_>, _: &mut Events) -> Applied {
        Ok(())
    }

    fn snapshot(&self, _: &Catalog, _: RunningMillis) -> Snapshot {
        Box::new(|_| Ok(()))
    }

    fn remove(&mut self, _: Scope<'_>, _: &mut Events) {}
}
