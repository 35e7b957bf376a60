//! How far each group has come: its offsets, and the messages that it has popped.
//!
//! The two share a state and a service, since each changes the other. Acks move a group's offset,
//! and setting the offset makes its pops start again from there.

pub mod offsets;
pub mod pop;

use crate::broker::catalog::Catalog;
use crate::broker::state::{
    Applied, Committed, Events, KindInfo, Malformed, Replicated, Scope, decode_payload,
};
use crate::broker::{Context, Event, Service, Services};
use crate::model::{QueueId, QueueOffset, RunningMillis, TopicId};
use crate::store::{Entry, EntryKind, Envelope, QueueKey, Snapshot};
use offsets::{CommittedOffsets, Offsets};
use pop::{CommittedPops, POPS, PoppedQueue, Pops};
use serde_json::json;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

#[derive(Default)]
pub(in crate::broker) struct ProgressState {
    offsets: CommittedOffsets,
    pops: CommittedPops,
}

/// Ends a deleted group's progress in one topic. See `Progress::log_deletion`.
const PROGRESS_DELETED: EntryKind = EntryKind { number: 15, version: 1 };

/// The group that an entry shows to be consuming, if it is of such a kind.
pub(in crate::broker) fn group_that_moved<'a>(entry: &Entry<'a>) -> Option<&'a str> {
    if entry.kind() == POPS {
        return pop::group_that_popped(entry.payload());
    }
    let is_progress =
        [CommittedOffsets::OFFSETS.kind, CommittedOffsets::RESET.kind].contains(&entry.kind());
    // Both payloads begin with the group.
    is_progress.then(|| decode_payload(entry.payload()).ok())?
}

impl ProgressState {
    fn remove_one(&mut self, topic: TopicId, group: Arc<str>) {
        self.offsets.remove_one(topic, &group);
        self.pops.remove_one(topic, group);
    }
}

impl Replicated for ProgressState {
    const KINDS: &'static [KindInfo] = &[
        CommittedOffsets::OFFSETS,
        CommittedOffsets::EARLIER_OFFSET,
        CommittedOffsets::RESET,
        CommittedOffsets::RETRY_OFFSETS,
        CommittedPops::POPS,
        KindInfo {
            kind: PROGRESS_DELETED,
            name: "progress_deleted",
            describe: |payload| Some(json!({ "group": str::from_utf8(payload).ok()? })),
        },
    ];

    #[inline]
    fn apply(&mut self, Committed { entry, .. }: &Committed<'_>, _: &mut Events) -> Applied {
        match entry.kind() {
            EntryKind::MESSAGE => Ok(()),
            POPS => {
                self.pops.apply(entry, |group, key, offset| self.offsets.set(group, key, offset))
            }
            PROGRESS_DELETED => {
                let deleted = str::from_utf8(entry.payload()).map_err(|_| Malformed)?;
                self.remove_one(entry.topic(), deleted.into());
                Ok(())
            }
            _ => self.offsets.apply(entry),
        }
    }

    /// The offsets come last, since restoring the pops sets offsets too.
    fn snapshot(&self, _: &Catalog, _: RunningMillis) -> Snapshot {
        let (pops, offsets) = (self.pops.snapshot(), self.offsets.snapshot());
        Box::new(move |out| pops(out).and_then(|()| offsets(out)))
    }

    fn remove(&mut self, scope: Scope<'_>, _: &mut Events) {
        match scope {
            Scope::Topic(topic) => {
                let groups = self.offsets.groups_of(topic).chain(self.pops.groups_of(topic));
                for group in groups.cloned().collect::<Vec<_>>() {
                    self.remove_one(topic, group);
                }
            }
            Scope::Progress(deleted) => {
                self.offsets.remove(|_, group| group == deleted);
                self.pops.remove_group(deleted);
            }
        }
    }
}

/// Its methods for offsets are in `offsets/`, and those for pops in `pop/`.
pub(in crate::broker) struct Progress {
    offsets: Offsets,
    pops: Pops,
}

impl Service for Progress {
    fn start(cx: &mut Context<'_>) -> Self {
        Self { offsets: Offsets::start(cx), pops: Pops::start(cx) }
    }

    fn on_event(&mut self, cx: &mut Context<'_>, event: &Event) {
        match event {
            Event::QueueGrew(queue) => self.wake_pops(cx, *queue),
            Event::FiltersChanged(topic, group) => self.wake_pops_of_group(cx, *topic, group),
            Event::ConnectionClosed(connection) => self.release_pops_of(cx, *connection),
            Event::TopicChanged(topic) => self.follow_mapping(cx, *topic),
            Event::Trimmed(topic) => self.pops.plan_sweep_of(*topic, cx.now.uptime),
            Event::TopicDeleted(topic) => self.forget(cx, Scope::Topic(*topic)),
            Event::GroupDeleted { name, with_progress: true } => {
                self.log_deletion(cx, name);
                self.forget(cx, Scope::Progress(name));
            }
            // Deferred, since the pulls that are being answered may still move an offset.
            Event::Stopping => cx.defer(|Services { progress, .. }, cx| {
                progress.stop_pops(cx);
                progress.log_offsets(cx);
            }),
            _ => {}
        }
    }

    fn publish_usage(&self, cx: &Context<'_>) {
        self.pops.publish_usage(cx);
        self.offsets.publish_usage(cx);
    }

    fn next_deadline(&self, _: &Context<'_>) -> Option<Duration> {
        self.offsets.next_deadline().into_iter().chain(self.pops.next_deadline()).min()
    }

    fn tick(&mut self, cx: &mut Context<'_>) {
        self.log_due_offsets(cx);
        self.serve_due_pops(cx);
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Lag {
    /// Not handed out yet, or due to be handed out again.
    pub ready: u64,
    /// Handed out, and not yet acknowledged or committed.
    pub in_flight: u64,
}

impl Lag {
    pub fn total(self) -> u64 {
        self.ready + self.in_flight
    }
}

impl std::iter::Sum for Lag {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |sum, part| Self {
            ready: sum.ready + part.ready,
            in_flight: sum.in_flight + part.in_flight,
        })
    }
}

impl Progress {
    fn forget(&mut self, cx: &mut Context<'_>, scope: Scope<'_>) {
        self.offsets.remove(scope);
        self.forget_pops(cx, scope);
    }

    /// Progress that is on its way to the log when its group is deleted lands behind the deletion.
    /// So the deletion is logged once more, behind all that this shard has appended. A group that
    /// pops a topic has offsets in it, so these are all of its topics.
    fn log_deletion(&self, cx: &mut Context<'_>, group: &str) {
        if cx.has_appends_in_flight() {
            for topic in self.offsets.topics_of(group) {
                cx.log_decision(Envelope::new(PROGRESS_DELETED, topic), group.as_bytes());
            }
        }
    }

    pub fn offset(&self, group: &Arc<str>, key: QueueKey) -> Option<QueueOffset> {
        self.offsets.get(group, key)
    }

    pub fn note_pulled(&mut self, group: &Arc<str>, key: QueueKey, next: QueueOffset) {
        self.offsets.note_pulled(group, key, next);
    }

    /// Whether the group has been reset in this queue, and its consumer has not heard of it.
    pub fn is_reset_pending(&self, group: &Arc<str>, key: QueueKey) -> bool {
        self.offsets.is_reset_pending(group, key)
    }

    /// The group's offsets in a topic as they are now, for another thread to read.
    pub fn offsets_in(
        &self,
        topic: TopicId,
        group: &Arc<str>,
    ) -> impl Fn(QueueId) -> Option<QueueOffset> + Send + use<> {
        self.offsets.share_row(topic, group)
    }

    /// The groups that have an offset in a topic.
    pub fn groups_of(&self, topic: TopicId) -> impl Iterator<Item = &Arc<str>> {
        self.offsets.groups_of(topic)
    }

    /// The messages that the topic's groups have popped or held back, and not acknowledged.
    pub fn unsettled_in(&self, topic: TopicId) -> usize {
        self.pops.unsettled_in(topic)
    }

    /// `None` unless the group pops the queue.
    pub fn popped_queue(&self, group: &str, key: QueueKey) -> Option<PoppedQueue<'_>> {
        self.pops.queue(group, key)
    }

    /// From the group's offset to the end of the queue.
    pub fn unconsumed(
        &self,
        cx: &Context<'_>,
        group: &Arc<str>,
        key: QueueKey,
    ) -> Range<QueueOffset> {
        let range = cx.store.range(key);
        self.offset(group, key).unwrap_or_default().clamp(range.start, range.end)..range.end
    }
}
