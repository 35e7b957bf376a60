//! A shard without its services: the state and the indexes, which only follow the log.

use super::messages::{Output, ShardInput};
use crate::broker::catalog::Catalog;
use crate::broker::state::Events;
use crate::broker::{Event, ShardLayout, State};
use crate::model::{LogPosition, UnixMillis};
use crate::store::{
    CommitInput, Dispatch, Entry, ManagerInput, QueueKey, ShardStore, StoreResult, ViewUpdate,
};

pub struct Replica {
    pub(super) layout: ShardLayout,
    pub(super) state: State,
    pub(super) store: ShardStore,
    /// When the data folder was made, or restored from a backup.
    pub(super) folder_made_at: Option<UnixMillis>,
}

impl Replica {
    pub(super) fn new(layout: ShardLayout, tail_bytes: u64) -> Self {
        let (state, store) = (State::new(layout), ShardStore::new(tail_bytes));
        Self { layout, state, store, folder_made_at: None }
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
            ShardInput::View(update) => self.update_view(&update, outputs),
            ShardInput::Outcomes(_) | ShardInput::Run(_) | ShardInput::Alarm => {}
        }
        Ok(())
    }

    /// Returns the queue that has gained a message, if one has.
    #[inline]
    pub(super) fn apply(
        &mut self,
        position: LogPosition,
        entry: &Entry<'_>,
        events: &mut Events,
    ) -> StoreResult<Option<QueueKey>> {
        let earlier = events.len();
        if self.state.apply(position, entry, events)? {
            return Ok(self.store.index(position, entry));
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
                if let Some(queue) = self.apply(position, &entry, events)? {
                    on_message(queue, &entry, &self.state.catalog);
                }
            }
            self.store.cache(chunk);
        }
        self.store.advance(dispatch.end, dispatch.memory_mark);
        if let Some(sealed) = dispatch.sealed {
            let snapshots = sealed.wants_checkpoint.then(|| self.state.snapshots(sealed.link.time));
            let part = self.store.seal(sealed, snapshots.unwrap_or_default());
            outputs.push(Output::Manager(ManagerInput::Sealed(part)));
        }
        if dispatch.wants_report {
            outputs.push(Output::Commit(CommitInput::Applied(self.layout.id)));
        }
        Ok(())
    }

    pub(super) fn update_view(&mut self, update: &ViewUpdate, outputs: &mut Vec<Output>) {
        self.store.update_view(update);
        if let Some(before) = update.wants_live_below {
            let live = self.state.features.live_positions(before);
            outputs.push(Output::Manager(ManagerInput::LivePositions(live)));
        }
    }
}
