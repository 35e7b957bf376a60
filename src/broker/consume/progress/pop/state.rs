//! What the log says of each group's pops.

use super::change::{CHANGES_PER_ENTRY, Change, Changes, GroupHash, InFlight};
use super::{TopicGroup, queue_key};
use crate::broker::state::{Applied, KindInfo, Malformed, decode_payload, encode_payload};
use crate::model::{QueueId, QueueOffset, TopicId};
use crate::store::{Entry, EntryKind, Envelope, QueueKey, Snapshot};
use imbl::OrdMap;
use serde_json::json;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub(in crate::broker) const POPS: EntryKind = EntryKind { number: 13, version: 1 };

#[derive(Clone, Default)]
struct CommittedQueue {
    next: QueueOffset,
    /// These maps can be large, so a change while a checkpoint shares them copies only a little.
    unsettled: OrdMap<QueueOffset, InFlight>,
    attempt: Option<Arc<str>>,
    message_groups: OrdMap<QueueOffset, GroupHash>,
    acked_early: BTreeSet<QueueOffset>,
    attempts: OrdMap<QueueOffset, Arc<str>>,
}

impl CommittedQueue {
    fn put(&mut self, offset: QueueOffset, flight: InFlight) {
        self.next = self.next.max(offset.plus(1));
        self.unsettled.insert(offset, flight);
        self.acked_early.remove(&offset);
    }

    fn remove(&mut self, offset: QueueOffset) {
        self.unsettled.remove(&offset);
        self.message_groups.remove(&offset);
        self.acked_early.remove(&offset);
        self.attempts.remove(&offset);
    }

    fn changes_of(&self, offset: QueueOffset, flight: InFlight) -> impl Iterator<Item = Change> {
        let (message_group, bytes) = (self.message_groups.get(&offset).copied(), flight.bytes);
        let was_held_back = flight.is_held_back() || message_group.is_some();
        let changes = [
            was_held_back.then_some(Change::HeldBack { offset, message_group, bytes }),
            (!flight.is_held_back()).then_some(Change::InFlight(offset, flight)),
            self.acked_early.contains(&offset).then_some(Change::AckedEarly(offset)),
            self.attempts.get(&offset).map(|id| Change::AttemptOf(offset, Some(id.clone()))),
        ];
        changes.into_iter().flatten()
    }
}

#[derive(Clone, Default)]
pub(super) struct CommittedGroup {
    /// Each is shared with a checkpoint that is being written.
    queues: BTreeMap<QueueId, Arc<CommittedQueue>>,
    filters_differ: bool,
}

impl CommittedGroup {
    fn apply(&mut self, id: QueueId, change: Change) {
        match (change, self.queues.get_mut(&id).map(Arc::make_mut)) {
            (Change::Start(next), _) => {
                self.queues
                    .insert(id, Arc::new(CommittedQueue { next, ..CommittedQueue::default() }));
            }
            (Change::Reset(_), _) => drop(self.queues.remove(&id)),
            (Change::FiltersDiffer(differ), _) => self.filters_differ = differ,
            (_, None) => {}
            (Change::Passed(next), Some(queue)) => queue.next = next,
            (Change::InFlight(offset, flight), Some(queue)) => queue.put(offset, flight),
            (Change::Settled(offset), Some(queue)) => queue.remove(offset),
            (Change::Attempt(attempt), Some(queue)) => queue.attempt = attempt,
            (Change::HeldBack { offset, message_group, bytes }, Some(queue)) => {
                queue.remove(offset);
                queue.put(offset, InFlight::held_back(bytes));
                queue.message_groups.extend(message_group.map(|hash| (offset, hash)));
            }
            (Change::AckedEarly(offset), Some(queue)) => {
                if let Some(flight) = queue.unsettled.get_mut(&offset) {
                    *flight = flight.acked_early();
                    queue.acked_early.insert(offset);
                }
            }
            (Change::AttemptOf(offset, attempt), Some(queue)) => {
                queue.attempts.remove(&offset);
                queue.attempts.extend(attempt.map(|id| (offset, id)));
            }
        }
    }

    fn progress(&self, id: QueueId) -> Option<QueueOffset> {
        let queue = self.queues.get(&id)?;
        Some(queue.unsettled.get_min().map_or(queue.next, |first| first.0))
    }

    /// The changes that build this from nothing.
    pub fn changes(&self) -> impl Iterator<Item = (QueueId, Change)> {
        let of_queues = self.queues.iter().flat_map(|(&id, queue)| {
            let unsettled = queue.unsettled.iter().flat_map(|(&at, &it)| queue.changes_of(at, it));
            [Change::Start(queue.next), Change::Attempt(queue.attempt.clone())]
                .into_iter()
                .chain(unsettled)
                .map(move |change| (id, change))
        });
        of_queues.chain(self.filters_differ.then_some((QueueId(0), Change::FiltersDiffer(true))))
    }
}

#[derive(Default)]
pub(in crate::broker) struct CommittedPops {
    pub(super) groups: BTreeMap<TopicGroup, CommittedGroup>,
}

impl CommittedPops {
    pub const POPS: KindInfo = KindInfo {
        kind: POPS,
        name: "pops",
        describe: |payload| {
            let (group, changes): (&str, Changes) = decode_payload(payload).ok()?;
            Some(json!({ "group": group, "changes": changes }))
        },
    };

    /// `set_offset` is told the offsets that follow from the entry.
    pub fn apply(
        &mut self,
        entry: &Entry<'_>,
        mut set_offset: impl FnMut(&Arc<str>, QueueKey, QueueOffset),
    ) -> Applied {
        let (group, changes): (&str, Changes) = decode_payload(entry.payload())?;
        let key = (entry.topic(), Arc::from(group));
        let committed = self.groups.entry(key.clone()).or_default();
        for run in changes.chunk_by(|one, next| one.0 == next.0) {
            let (id, mut offset) = (run[0].0, None);
            id.is_possible().then_some(()).ok_or(Malformed)?;
            for (_, change) in run {
                committed.apply(id, change.clone());
                offset = change.offset_after(|| committed.progress(id)).or(offset);
            }
            offset.into_iter().for_each(|offset| set_offset(&key.1, queue_key(&key, id), offset));
        }
        Ok(())
    }

    pub fn groups_of(&self, topic: TopicId) -> impl Iterator<Item = &Arc<str>> {
        let from = self.groups.range((topic, Arc::from(""))..).map(|found| found.0);
        from.take_while(move |key| key.0 == topic).map(|key| &key.1)
    }

    pub fn remove_one(&mut self, topic: TopicId, group: Arc<str>) {
        self.groups.remove(&(topic, group));
    }

    pub fn remove_group(&mut self, deleted: &str) {
        self.groups.retain(|(_, group), _| **group != *deleted);
    }

    pub fn snapshot(&self) -> Snapshot {
        let all = self.groups.clone();
        Box::new(move |out| {
            for ((topic, group), committed) in &all {
                let mut changes = committed.changes().peekable();
                while changes.peek().is_some() {
                    let part: Changes = changes.by_ref().take(CHANGES_PER_ENTRY).collect();
                    out.put(Envelope::new(POPS, *topic), &encode_payload(&(group, part)))?;
                }
            }
            Ok(())
        })
    }
}
