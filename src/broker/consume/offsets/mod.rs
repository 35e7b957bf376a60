//! How far each group has come in each queue.
//!
//! Memory changes at once and the log follows. So a checkpoint may be a little ahead of the log,
//! which is harmless: a consumer did report that offset.

mod deletion;
mod logic;
mod reset;
mod retries;
mod stale;
mod start;
mod table;

pub use start::Start;

use crate::broker::apply::kinds;
use crate::broker::shard::NewEntry;
use crate::broker::{Broker, BrokerError, BrokerResult, ConnectionId, Reply, Shard};
use crate::model::{LogicOffset, QueueId, QueueOffset, TopicId};
use crate::store::{Envelope, Origin, QueueKey, Snapshot};
use reset::Moved;
use retries::{RetryCursors, RetryOffsets};
use serde::{Deserialize, Serialize};
use stale::Places;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;
use table::{Cell, Table};

/// Pulls carry offsets too. Logging each at once would put a sync behind every pull.
const LOG_DELAY: Duration = Duration::from_millis(200);
const CELLS_PER_SHARD: usize = 4_000_000;
/// Small enough for the smallest segment.
const OFFSETS_PER_ENTRY: usize = 2048;

/// By queue id. Shared with a checkpoint that is being written.
type Progress = Arc<Vec<Option<QueueOffset>>>;

#[derive(Serialize, Deserialize)]
struct OffsetsEntry<'a> {
    group: &'a str,
    offsets: Vec<(QueueId, QueueOffset)>,
}

fn encode(group: &str, offsets: &[(QueueId, QueueOffset)]) -> Vec<u8> {
    postcard::to_stdvec(&OffsetsEntry { group, offsets: offsets.to_vec() })
        .expect("text and numbers always encode")
}

fn decode(payload: &[u8]) -> Option<OffsetsEntry<'_>> {
    let entry: OffsetsEntry<'_> = postcard::from_bytes(payload).ok()?;
    entry.offsets.iter().all(|(queue, _)| queue.is_possible()).then_some(entry)
}

pub(in crate::broker) struct Offsets {
    progress: BTreeMap<(TopicId, Arc<str>), Progress>,
    cells: usize,
    unlogged: BTreeMap<(TopicId, Arc<str>), BTreeSet<QueueId>>,
    log_due: Option<Duration>,
    /// Where a group is that has not reached this broker's link of a logic queue.
    pub(in crate::broker) earlier: Table<LogicOffset>,
    /// The resets that still hold.
    resets: Table<()>,
    moved: BTreeMap<Cell, Moved>,
    retries: Table<RetryOffsets>,
    retry_cursors: BTreeMap<Cell, RetryCursors>,
    pub(in crate::broker) places: Places,
}

impl Default for Offsets {
    fn default() -> Self {
        Self {
            progress: BTreeMap::new(),
            cells: 0,
            unlogged: BTreeMap::new(),
            log_due: None,
            earlier: Table::new(kinds::EARLIER_OFFSET),
            resets: Table::new(kinds::RESET),
            moved: BTreeMap::new(),
            retries: Table::new(kinds::RETRY_OFFSETS),
            retry_cursors: BTreeMap::new(),
            places: Places::default(),
        }
    }
}

impl Offsets {
    pub(in crate::broker) fn get(&self, group: &Arc<str>, key: QueueKey) -> Option<QueueOffset> {
        *self.progress.get(&(key.topic, group.clone()))?.get(key.queue.0 as usize)?
    }

    pub(in crate::broker) fn set(&mut self, group: Arc<str>, key: QueueKey, offset: QueueOffset) {
        let progress = Arc::make_mut(self.progress.entry((key.topic, group)).or_default());
        let index = key.queue.0 as usize;
        if index >= progress.len() {
            self.cells += index + 1 - progress.len();
            progress.resize(index + 1, None);
        }
        progress[index] = Some(offset);
    }

    /// The groups that have an offset in a topic.
    pub(in crate::broker) fn groups_of(&self, topic: TopicId) -> impl Iterator<Item = &Arc<str>> {
        let from = self.progress.range((topic, Arc::from(""))..).map(|found| found.0);
        from.take_while(move |key| key.0 == topic).map(|key| &key.1)
    }

    fn remove(&mut self, is_removed: impl Fn(&(TopicId, Arc<str>)) -> bool) {
        self.progress.retain(|key, _| !is_removed(key));
        self.unlogged.retain(|key, _| !is_removed(key));
        self.cells = self.progress.values().map(|progress| progress.len()).sum();
        self.remove_others(|(key, group)| is_removed(&(key.topic, group.clone())));
    }

    /// What is kept beside the offsets.
    fn remove_others(&mut self, is_removed: impl Fn(&Cell) -> bool) {
        self.earlier.remove(&is_removed);
        self.resets.remove(&is_removed);
        self.retries.remove(&is_removed);
        self.moved.retain(|cell, _| !is_removed(cell));
        self.retry_cursors.retain(|cell, _| !is_removed(cell));
    }

    pub(in crate::broker) fn other_snapshots(&self) -> [Snapshot; 3] {
        [self.earlier.snapshot(), self.resets.snapshot(), self.retries.snapshot()]
    }

    pub(in crate::broker) fn remove_topic(&mut self, topic: TopicId) {
        self.places.remove_topic(topic);
        if self.groups_of(topic).next().is_some() {
            self.remove(|key| key.0 == topic);
        }
    }

    pub(in crate::broker) fn remove_group(&mut self, group: &str) {
        self.remove(|key| *key.1 == *group);
    }

    pub(in crate::broker) fn next_deadline(&self) -> Option<Duration> {
        self.log_due
    }

    pub(in crate::broker) fn snapshot(&self) -> Snapshot {
        let all = self.progress.clone();
        Box::new(move |out| {
            all.iter().try_for_each(|((topic, group), progress)| {
                let known = (0..)
                    .map(QueueId)
                    .zip(progress.iter())
                    .filter_map(|(queue, at)| Some((queue, (*at)?)));
                out.put(
                    Envelope::new(kinds::OFFSETS, *topic),
                    &encode(group, &known.collect::<Vec<_>>()),
                )
            })
        })
    }
}

impl Shard {
    pub(in crate::broker) fn apply_offsets(
        &mut self,
        topic: TopicId,
        payload: &[u8],
    ) -> Option<()> {
        // While the broker runs, memory is ahead of these entries.
        if self.is_replaying {
            let entry = decode(payload)?;
            let group = Arc::<str>::from(entry.group);
            for (queue, offset) in entry.offsets {
                self.offsets.set(group.clone(), QueueKey { topic, queue }, offset);
            }
        }
        Some(())
    }

    /// Takes effect at once, and reaches the log within `LOG_DELAY`.
    pub(in crate::broker) fn set_offset(
        &mut self,
        group: &Arc<str>,
        key: QueueKey,
        offset: QueueOffset,
    ) -> BrokerResult<()> {
        self.set_offset_behind(group, key, offset, None)
    }

    /// `earlier` is where the group is, if it has not reached this link of a logic queue.
    fn set_offset_behind(
        &mut self,
        group: &Arc<str>,
        key: QueueKey,
        offset: QueueOffset,
        earlier: Option<LogicOffset>,
    ) -> BrokerResult<()> {
        match self.offsets.get(group, key) {
            Some(old)
                if old == offset && self.offsets.earlier.get(group, key) == earlier.as_ref() =>
            {
                return Ok(());
            }
            None if self.offsets.cells >= CELLS_PER_SHARD => {
                return Err(BrokerError::Limit {
                    what: "consumer offsets on one core",
                    limit: CELLS_PER_SHARD,
                });
            }
            _ => self.check_topic_exists(key.topic)?,
        }
        self.reset_pops(group, key, offset);
        self.offsets.earlier.set(group, key, earlier);
        self.offsets.set(group.clone(), key, offset);
        self.offsets.unlogged.entry((key.topic, group.clone())).or_default().insert(key.queue);
        self.log_offsets_soon();
        Ok(())
    }

    fn log_offsets_soon(&mut self) {
        self.offsets.log_due.get_or_insert(self.now.uptime + LOG_DELAY);
    }

    /// Such an offset is from before a restore, or from a topic that has been made again. Stored, it
    /// would skip the next messages.
    fn check_within_queue(&self, key: QueueKey, offset: QueueOffset) -> BrokerResult<()> {
        match (self.store.range(key).end, key.queue) {
            (end, queue) if offset > end => Err(BrokerError::BadParameter(format!(
                "offset {offset} is past the end of queue {queue}, which is {end}"
            ))),
            _ => Ok(()),
        }
    }

    /// `set_offset`, for an offset that a client reports.
    pub(in crate::broker) fn report_offset(
        &mut self,
        from: ConnectionId,
        group: &Arc<str>,
        key: QueueKey,
        offset: QueueOffset,
    ) -> BrokerResult<()> {
        self.check_topic_exists(key.topic)?;
        self.check_within_queue(key, offset)?;
        let stored = self.offsets.get(group, key).unwrap_or_default();
        if !self.takes_commit(group, key, stored, offset) {
            return Ok(());
        }
        match self.retry_reader(from, group, key)? {
            Some(reader) => self.commit_retries(&reader, offset),
            None => self.set_offset(group, key, offset),
        }
    }

    /// Replies once the offsets that `set` has changed are stored.
    fn store_offsets(&mut self, reply: Reply<()>, set: impl FnOnce(&mut Self) -> BrokerResult<()>) {
        if let Err(error) = self.check_log_has_room() {
            return reply.send(self, Err(error));
        }
        let outcome = set(self);
        self.log_offsets();
        self.reply_once_stored(reply, outcome);
    }

    pub(in crate::broker) fn log_due_offsets(&mut self) {
        if self.offsets.log_due.is_some_and(|due| due <= self.now.uptime) {
            match self.check_log_has_room() {
                Ok(()) => self.log_offsets(),
                // Pulls go on, and their offsets wait here.
                Err(_) => self.offsets.log_due = Some(self.now.uptime + LOG_DELAY),
            }
        }
    }

    pub(in crate::broker) fn log_offsets(&mut self) {
        self.offsets.log_due = None;
        // These go first. A physical offset of 0, alone, would skip a logic queue's earlier links,
        // and a new offset without its reset could be undone.
        let Offsets { earlier, resets, retries, .. } = &mut self.offsets;
        let others = [earlier.take_unlogged(), resets.take_unlogged(), retries.take_unlogged()];
        for (envelope, payload) in others.into_iter().flatten() {
            self.append(
                Origin::Optimistic,
                None,
                &[NewEntry::Payload(envelope, &payload)],
                |_, _| {},
            );
        }
        for ((topic, group), queues) in std::mem::take(&mut self.offsets.unlogged) {
            let current =
                |queue| Some((queue, self.offsets.get(&group, QueueKey { topic, queue })?));
            let offsets: Vec<_> = queues.into_iter().filter_map(current).collect();
            for part in offsets.chunks(OFFSETS_PER_ENTRY) {
                let entry =
                    NewEntry::Payload(Envelope::new(kinds::OFFSETS, topic), &encode(&group, part));
                self.append(Origin::Optimistic, None, &[entry], |_, _| {});
            }
        }
    }
}

impl Broker {
    /// Stores any offset, and returns once it is in the log.
    pub async fn commit_offset(
        &self,
        group: Arc<str>,
        key: QueueKey,
        offset: QueueOffset,
    ) -> BrokerResult<()> {
        self.ask(self.owner_of(key.topic), move |shard, reply| {
            shard.store_offsets(reply, |shard| shard.set_offset(&group, key, offset))
        })
        .await
    }

    /// `commit_offset` for a client, whose offset may be out of date. It may move backwards.
    pub async fn report_offset(
        &self,
        from: ConnectionId,
        group: Arc<str>,
        key: QueueKey,
        offset: QueueOffset,
    ) -> BrokerResult<()> {
        self.ask(self.owner_of(key.topic), move |shard, reply| {
            shard.store_offsets(reply, |shard| shard.report_offset(from, &group, key, offset))
        })
        .await
    }

    /// The committed offset, and the queue's oldest one. A group that is still in an earlier link
    /// of a logic queue has none here.
    pub async fn committed_offset(
        &self,
        group: Arc<str>,
        key: QueueKey,
    ) -> BrokerResult<(Option<QueueOffset>, QueueOffset)> {
        let question = move |shard: &mut Shard| {
            shard.note_current_place(&group, key);
            let has_arrived = shard.offsets.earlier.get(&group, key).is_none();
            Ok((
                shard.offsets.get(&group, key).filter(|_| has_arrived),
                shard.store.range(key).start,
            ))
        };
        self.query(self.owner_of(key.topic), question).await
    }

    pub async fn groups_with_offsets(&self, topic: TopicId) -> BrokerResult<Vec<Arc<str>>> {
        self.query(self.owner_of(topic), move |shard| {
            Ok(shard.offsets.groups_of(topic).cloned().collect())
        })
        .await
    }

    pub async fn topics_with_offsets(&self, group: Arc<str>) -> BrokerResult<Vec<TopicId>> {
        let of_shard = move |shard: &mut Shard| -> Vec<_> {
            shard.offsets.progress.keys().filter(|key| key.1 == group).map(|key| key.0).collect()
        };
        Ok(self.query_all(of_shard).await?.concat())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_for_a_queue_that_no_topic_can_have_does_not_decode() {
        let decodes = |queue| decode(&encode("g", &[(QueueId(queue), QueueOffset(1))])).is_some();
        assert_eq!([131_071, 131_072, u32::MAX].map(decodes), [true, false, false]);
    }
}
