//! A group's offset in a logic queue. The queue's leader keeps it, whichever link it lies in.
//!
//! An offset in the leader's own link is kept as that of the physical queue. While it lies in an
//! earlier link it is kept here, and the physical queue's is 0, so the lag of both is right.

use crate::broker::apply::kinds;
use crate::broker::logic_queue::LogicQueue;
use crate::broker::{Broker, BrokerResult, NewEntry, Shard};
use crate::model::{LogicOffset, QueueId, TopicId};
use crate::store::{Envelope, Origin, QueueKey, Snapshot};
use crate::wire::mapping::Handover;
use imbl::OrdMap;
use std::collections::BTreeSet;
use std::sync::Arc;

/// The leader's physical queue, and a group. Each has a physical offset too, which bounds them.
type Cell = (QueueKey, Arc<str>);

#[derive(Default)]
pub(in crate::broker) struct EarlierOffsets {
    offsets: OrdMap<Cell, LogicOffset>,
    unlogged: BTreeSet<Cell>,
}

fn encode((key, group): &Cell, offset: Option<LogicOffset>) -> Vec<u8> {
    postcard::to_stdvec(&(&**group, key.queue, offset)).expect("text and numbers always encode")
}

impl EarlierOffsets {
    pub fn get(&self, group: &Arc<str>, key: QueueKey) -> Option<LogicOffset> {
        (!self.offsets.is_empty()).then(|| self.offsets.get(&(key, group.clone())).copied())?
    }

    fn put(&mut self, cell: Cell, offset: Option<LogicOffset>) {
        match offset {
            Some(offset) => self.offsets.insert(cell, offset),
            None => self.offsets.remove(&cell),
        };
    }

    pub(super) fn set(&mut self, group: &Arc<str>, key: QueueKey, to: Option<LogicOffset>) {
        if self.get(group, key) != to {
            self.put((key, group.clone()), to);
            self.unlogged.insert((key, group.clone()));
        }
    }

    pub(super) fn remove(&mut self, is_removed: impl Fn(&(TopicId, Arc<str>)) -> bool) {
        let is_removed = |cell: &Cell| is_removed(&(cell.0.topic, cell.1.clone()));
        let removed: Vec<_> =
            self.offsets.keys().filter(|cell| is_removed(cell)).cloned().collect();
        removed.into_iter().for_each(|cell| self.put(cell, None));
        self.unlogged.retain(|cell| !is_removed(cell));
    }

    pub fn snapshot(&self) -> Snapshot {
        let all = self.offsets.clone();
        Box::new(move |out| {
            all.iter().try_for_each(|(cell, &offset)| {
                out.put(
                    Envelope::new(kinds::EARLIER_OFFSET, cell.0.topic),
                    &encode(cell, Some(offset)),
                )
            })
        })
    }
}

impl Shard {
    pub(in crate::broker) fn apply_earlier_offset(
        &mut self,
        topic: TopicId,
        payload: &[u8],
    ) -> Option<()> {
        // While the broker runs, memory is ahead of these entries.
        if self.is_replaying {
            let (group, queue, offset): (&str, QueueId, _) = postcard::from_bytes(payload).ok()?;
            self.offsets.earlier.put((QueueKey { topic, queue }, group.into()), offset);
        }
        Some(())
    }

    /// Comes before the physical offsets are logged: a 0 there, alone, would skip the earlier links.
    pub(super) fn log_earlier_offsets(&mut self) {
        for cell in std::mem::take(&mut self.offsets.earlier.unlogged) {
            let payload = encode(&cell, self.offsets.earlier.get(&cell.1, cell.0));
            let envelope = Envelope::new(kinds::EARLIER_OFFSET, cell.0.topic);
            self.append(Origin::Decided, None, &[NewEntry::Payload(envelope, &payload)], |_, _| {});
        }
    }

    /// `start` is the logic offset at which the physical queue begins.
    fn logic_offset(
        &self,
        group: &Arc<str>,
        key: QueueKey,
        start: LogicOffset,
    ) -> Option<LogicOffset> {
        let own = || Some(LogicOffset(start.0.saturating_add(self.offsets.get(group, key)?.0)));
        self.offsets.earlier.get(group, key).or_else(own)
    }

    /// Fails once the queue is fenced, so that what is handed over is final.
    fn set_logic_offset(
        &mut self,
        group: &Arc<str>,
        queue: &LogicQueue,
        offset: LogicOffset,
    ) -> BrokerResult<()> {
        LogicQueue::of(&self.catalog.topic(&queue.topic.name)?, queue.id.into())?;
        let (link, key) = (queue.link(), queue.key());
        self.set_offset_behind(
            group,
            key,
            link.physical(offset),
            Some(offset).filter(|&at| at < link.start()),
        )
    }

    fn adopt_offsets(&mut self, queue: &LogicQueue, handover: &Handover) -> BrokerResult<()> {
        for (name, &offset) in &handover.offsets {
            let group = Arc::from(name.as_str());
            if self.offsets.get(&group, queue.key()).is_none() {
                self.set_logic_offset(&group, queue, offset)?;
                self.announce_reset(&group, queue.key(), handover.unheard_resets.contains(name));
            }
        }
        Ok(())
    }

    fn report_logic_offset(
        &mut self,
        group: &Arc<str>,
        queue: &LogicQueue,
        offset: LogicOffset,
    ) -> BrokerResult<()> {
        match self.offsets.is_reset_unheard(group, queue.key()) {
            true => Ok(()),
            false => self.set_logic_offset(group, queue, offset),
        }
    }
}

impl Broker {
    pub async fn logic_offset(
        &self,
        group: Arc<str>,
        queue: &LogicQueue,
    ) -> BrokerResult<Option<LogicOffset>> {
        let (key, start) = (queue.key(), queue.link().start());
        self.query(
            self.owner_of(key.topic),
            move |shard| Ok(shard.logic_offset(&group, key, start)),
        )
        .await
    }

    /// Of every group, in the logic queue of a physical one that begins at `start`.
    pub async fn logic_offsets(
        &self,
        key: QueueKey,
        start: LogicOffset,
    ) -> BrokerResult<Vec<(Arc<str>, LogicOffset)>> {
        self.query(self.owner_of(key.topic), move |shard| {
            let of =
                |group: &Arc<str>| Some((group.clone(), shard.logic_offset(group, key, start)?));
            Ok(shard.offsets.groups_of(key.topic).filter_map(of).collect())
        })
        .await
    }

    /// Returns once the offset is stored.
    pub async fn commit_logic_offset(
        &self,
        group: Arc<str>,
        queue: LogicQueue,
        offset: LogicOffset,
    ) -> BrokerResult<()> {
        self.ask(self.owner_of(queue.topic.id), move |shard, reply| {
            shard.store_offsets(reply, |shard| shard.report_logic_offset(&group, &queue, offset))
        })
        .await
    }

    /// Takes the offset that a pull carries. Returns where the pull must go on instead, if the
    /// group has been reset since its last one.
    pub async fn begin_logic_pull(
        &self,
        group: Arc<str>,
        queue: LogicQueue,
        commit: Option<LogicOffset>,
    ) -> BrokerResult<Option<LogicOffset>> {
        self.query(self.owner_of(queue.topic.id), move |shard| {
            commit.map(|offset| shard.report_logic_offset(&group, &queue, offset)).transpose()?;
            let reset = shard.offsets.take_reset(&group, queue.key());
            Ok(reset.and(shard.logic_offset(&group, queue.key(), queue.link().start())))
        })
        .await
    }

    /// Like `reset_offsets`.
    pub async fn reset_logic_offsets(
        &self,
        group: &str,
        topic: TopicId,
        offsets: Vec<(LogicQueue, LogicOffset)>,
    ) -> BrokerResult<()> {
        let (group, is_running) = self.group_to_reset(group).await?;
        self.ask(self.owner_of(topic), move |shard, reply| {
            shard.store_offsets(reply, |shard| {
                offsets.into_iter().try_for_each(|(queue, offset)| {
                    shard.set_logic_offset(&group, &queue, offset)?;
                    shard.announce_reset(&group, queue.key(), is_running);
                    Ok(())
                })
            })
        })
        .await
    }

    /// Stores an earlier owner's offsets, for the groups that have committed none here yet.
    pub(in crate::broker) async fn adopt_offsets(
        &self,
        topic: TopicId,
        queues: Vec<(LogicQueue, Handover)>,
    ) -> BrokerResult<()> {
        self.ask(self.owner_of(topic), move |shard, reply| {
            shard.store_offsets(reply, |shard| {
                queues.iter().try_for_each(|(queue, handover)| shard.adopt_offsets(queue, handover))
            })
        })
        .await
    }
}
