//! Takes each decision into effect at once, and logs it soon after.

use super::change::{CHANGES_PER_ENTRY, Change, Changes};
use super::state::POPS;
use super::{TopicGroup, queue_key};
use crate::broker::consume::progress::Progress;
use crate::broker::state::encode_payload;
use crate::broker::{BrokerResult, Context, NewEntry, Services};
use crate::model::{QueueId, TopicId};
use crate::store::{Envelope, Origin};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

/// A delivery usually reaches the log with its ack, and costs no write of its own.
const LOG_DELAY: Duration = Duration::from_millis(200);
const GROUPS_PER_TICK: usize = 256;

#[derive(Default)]
pub(super) struct PendingChanges {
    unlogged: BTreeMap<TopicGroup, Changes>,
    pub due: Option<Duration>,
}

impl PendingChanges {
    pub fn remove(&mut self, key: &TopicGroup) {
        self.unlogged.remove(key);
    }
}

impl Progress {
    /// Takes effect at once, and reaches the log within `LOG_DELAY`.
    pub(super) fn decide_pop(
        &mut self,
        cx: &mut Context<'_>,
        key: &TopicGroup,
        queue: QueueId,
        change: Change,
    ) {
        if let Some(offset) = self.pops.change(key, queue, &change, cx.now) {
            self.offsets.follow_pops(&key.1, queue_key(key, queue), offset);
        }
        let changes = &mut self.pops.changes;
        changes.due.get_or_insert(cx.now.uptime + LOG_DELAY);
        let unlogged = changes.unlogged.entry(key.clone()).or_default();
        unlogged.push((queue, change));
        if unlogged.len() == CHANGES_PER_ENTRY {
            self.log_pops(cx, key, |_, _, _| {});
        }
    }

    /// Calls `then` once all that has been decided for this group is stored.
    pub(super) fn log_pops(
        &mut self,
        cx: &mut Context<'_>,
        key: &TopicGroup,
        then: impl FnOnce(&mut Services, &mut Context<'_>, BrokerResult<()>) + Send + 'static,
    ) {
        let payload =
            self.pops.changes.unlogged.remove(key).map(|all| encode_payload(&(&key.1, all)));
        let envelope = Envelope::new(POPS, key.0);
        let entry = payload.as_deref().map(|payload| NewEntry::Payload(envelope, payload));
        cx.append(Origin::Optimistic, entry.as_slice(), |services, cx, outcome| {
            then(services, cx, outcome.map(drop).map_err(Into::into))
        });
    }

    pub(super) fn log_due_pops(&mut self, cx: &mut Context<'_>) {
        if self.pops.changes.due.is_some_and(|due| due <= cx.now.uptime) {
            self.log_pops_of_groups(cx, GROUPS_PER_TICK);
        }
    }

    /// Logs at once what is decided of one group's progress in a topic.
    pub(in crate::broker) fn log_progress_of(
        &mut self,
        cx: &mut Context<'_>,
        topic: TopicId,
        group: &Arc<str>,
    ) {
        let key = (topic, group.clone());
        if self.pops.changes.unlogged.contains_key(&key) {
            self.log_pops(cx, &key, |_, _, _| {});
        }
        self.log_offsets(cx);
    }

    pub(super) fn log_pops_of_groups(&mut self, cx: &mut Context<'_>, limit: usize) {
        for key in self.pops.changes.unlogged.keys().take(limit).cloned().collect::<Vec<_>>() {
            self.log_pops(cx, &key, |_, _, _| {});
        }
        if self.pops.changes.unlogged.is_empty() {
            self.pops.changes.due = None;
        }
    }
}
