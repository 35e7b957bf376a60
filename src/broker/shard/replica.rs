//! A shard without its services: the state and the indexes, which only follow the log.

use super::messages::{Output, ShardInput};
use crate::broker::catalog::Catalog;
use crate::broker::retention::answer_query;
use crate::broker::state::Events;
use crate::broker::{Event, ShardLayout, State};
use crate::model::{LogPosition, QueueOffset, RunningMillis, UnixMillis};
use crate::store::{
    CleanerInput, CleanerRequest, CommitInput, Dispatch, Entry, ManagerInput, QueueKey, ShardStore,
    StoreResult, TopicChange,
};

pub struct Replica {
    pub(super) layout: ShardLayout,
    pub(super) state: State,
    pub(super) store: ShardStore,
    /// When the data folder was made, or restored from a backup.
    pub(super) folder_made_at: Option<UnixMillis>,
    pub(super) is_upgraded: bool,
}

impl Replica {
    /// An empty one, as a member has while its store is closed.
    pub fn new(layout: ShardLayout, tail_bytes: u64) -> Self {
        let (state, store) = (State::new(layout), ShardStore::new(tail_bytes));
        Self { layout, state, store, folder_made_at: None, is_upgraded: false }
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    /// Follows the log, and drops the inputs that are for services. An error is fatal.
    pub fn handle(&mut self, input: ShardInput, outputs: &mut Vec<Output>) -> StoreResult<()> {
        match input {
            ShardInput::Dispatch(dispatch) => {
                self.apply_dispatch(dispatch, &mut Vec::new(), outputs, |_, _, _| {})?
            }
            ShardInput::View(update) => self.store.update_view(&update),
            ShardInput::Cleaner(CleanerRequest::Query(query)) => {
                let parts = (&self.state.catalog, &self.state.features, &self.store);
                outputs.push(Output::Cleaner(answer_query(&query, self.layout, parts, |_| None)));
            }
            ShardInput::Cleaner(request) => self.note_overdue(&request),
            ShardInput::ClockOrigin(origin) => self.store.clock_mut().set_origin(origin),
            ShardInput::Close => {
                *self = Self::new(self.layout, 0);
                outputs.push(Output::Manager(ManagerInput::ShardClosed));
            }
            ShardInput::Open(replica) => *self = *replica,
            ShardInput::Outcomes(_)
            | ShardInput::Run(..)
            | ShardInput::Role(_)
            | ShardInput::Alarm => {}
        }
        Ok(())
    }

    /// What the commit core must know of this shard's topics before it can take appends.
    pub(super) fn own_topics(&self) -> Vec<(TopicChange, Vec<QueueOffset>)> {
        let own = self.state.catalog.topics().filter(|topic| self.layout.owns(topic.id));
        own.map(|topic| (topic.as_change(), self.store.queue_ends(topic.id))).collect()
    }

    pub(super) fn note_overdue(&mut self, request: &CleanerRequest) {
        if let CleanerRequest::Overdue(overdue) = request {
            self.store.set_overdue(overdue.clone());
        }
    }

    /// Returns the queue that has gained a message, if one has.
    #[inline]
    pub(super) fn apply(
        &mut self,
        position: LogPosition,
        running: RunningMillis,
        entry: &Entry<'_>,
        events: &mut Events,
    ) -> StoreResult<Option<QueueKey>> {
        let earlier = events.len();
        if self.state.apply(position, running, entry, events)? {
            return Ok(self.store.apply(position, entry));
        }
        if let [.., Event::TopicDeleted(topic)] = events[earlier..] {
            self.store.remove_topic(topic);
        }
        Ok(None)
    }

    /// `on_message` is called for each message that enters a queue.
    pub(super) fn apply_dispatch(
        &mut self,
        dispatch: Dispatch,
        events: &mut Events,
        outputs: &mut Vec<Output>,
        mut on_message: impl FnMut(QueueKey, &Entry<'_>, &Catalog),
    ) -> StoreResult<()> {
        for chunk in dispatch.chunks {
            for (position, entry) in Entry::all(&chunk.entries, chunk.position) {
                if let Some(queue) = self.apply(position, chunk.running, &entry, events)? {
                    on_message(queue, &entry, &self.state.catalog);
                }
            }
            self.store.cache(chunk);
        }
        for event in events.iter() {
            if let &(Event::TopicChanged(topic)
            | Event::Trimmed(topic)
            | Event::TopicDeleted(topic)) = event
                && self.layout.owns(topic)
            {
                outputs.push(Output::Cleaner(CleanerInput::TopicChanged(topic)));
            }
        }
        self.store.advance(dispatch.end, dispatch.memory_mark);
        if let Some(sealed) = dispatch.sealed {
            let snapshots =
                sealed.wants_checkpoint.then(|| self.state.snapshots(sealed.link.running));
            let part = self.store.seal(sealed, snapshots.unwrap_or_default());
            outputs.push(Output::Manager(ManagerInput::Sealed(part)));
        }
        if dispatch.wants_report {
            outputs.push(Output::Commit(CommitInput::Applied(self.layout.id)));
        }
        Ok(())
    }
}
