//! Takes the offsets that consumers report, and logs them.

use super::reset::Moved;
use super::retries::{RetryCursors, RetryOffsets};
use super::rows::OffsetRows;
use super::stale::Freshness;
use super::state::{EARLIER_OFFSET, OFFSETS, OffsetsEntry, RESET, RETRY_OFFSETS};
use super::table::{QueueGroup, WorkingTable};
use crate::broker::consume::progress::Progress;
use crate::broker::state::{Scope, encode_payload};
use crate::broker::usage::{Cause, Held};
use crate::broker::{BrokerError, BrokerResult, ConnectionId, Context, Reply};
use crate::model::{LogicOffset, QueueId, QueueOffset, TopicId};
use crate::store::{Envelope, QueueKey};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

/// Pulls carry offsets too. Logging each at once would put a sync behind every pull.
const LOG_DELAY: Duration = Duration::from_millis(200);
/// Small enough for the smallest segment.
const OFFSETS_PER_ENTRY: usize = 2048;

/// The committed offsets, and the changes to them that are not committed yet.
pub(in crate::broker) struct Offsets {
    rows: OffsetRows,
    unlogged: BTreeMap<(TopicId, Arc<str>), BTreeSet<QueueId>>,
    log_due: Option<Duration>,
    pub(super) earlier: WorkingTable<LogicOffset>,
    pub(super) resets: WorkingTable<()>,
    pub(super) moved: BTreeMap<QueueGroup, Moved>,
    pub(super) retries: WorkingTable<RetryOffsets>,
    pub(super) retry_cursors: BTreeMap<QueueGroup, RetryCursors>,
    pub(super) freshness: Freshness,
}

impl Offsets {
    pub fn start(cx: &Context<'_>) -> Self {
        let committed = &cx.state.progress.offsets;
        Self {
            rows: committed.rows.clone(),
            unlogged: BTreeMap::new(),
            log_due: None,
            earlier: WorkingTable::new(EARLIER_OFFSET, &committed.earlier),
            resets: WorkingTable::new(RESET, &committed.resets),
            moved: BTreeMap::new(),
            retries: WorkingTable::new(RETRY_OFFSETS, &committed.retries),
            retry_cursors: BTreeMap::new(),
            freshness: Freshness::start(cx),
        }
    }

    pub fn get(&self, group: &Arc<str>, key: QueueKey) -> Option<QueueOffset> {
        self.rows.get(group, key)
    }

    /// For an offset that follows from the group's pops, and so needs no entry of its own.
    pub fn follow_pops(&mut self, group: &Arc<str>, key: QueueKey, offset: QueueOffset) {
        self.rows.set(group, key, offset);
    }

    pub fn groups_of(&self, topic: TopicId) -> impl Iterator<Item = &Arc<str>> {
        self.rows.groups_of(topic)
    }

    pub fn share_row(
        &self,
        topic: TopicId,
        group: &Arc<str>,
    ) -> impl Fn(QueueId) -> Option<QueueOffset> + Send + use<> {
        self.rows.share_row(topic, group)
    }

    pub fn has_row(&self, topic: TopicId, group: &Arc<str>) -> bool {
        self.rows.has_row(topic, group)
    }

    pub fn topics_of(&self, group: &str) -> impl Iterator<Item = TopicId> {
        self.rows.topics_of(group)
    }

    pub fn publish_usage(&self, cx: &Context<'_>) {
        cx.usage.set(Held::Offsets, self.rows.cells(), self.rows.cells() * Held::Offsets.bytes());
    }

    /// A group's row in a topic reaches to its highest queue.
    fn has_memory_for_row(&self, cx: &Context<'_>, key: QueueKey) -> bool {
        self.publish_usage(cx);
        cx.usage.shared().has_memory_for(key.queue.0 as usize * Held::Offsets.bytes())
    }

    pub fn remove(&mut self, scope: Scope<'_>) {
        if let Scope::Topic(topic) = scope {
            self.freshness.remove_topic(topic);
            if self.groups_of(topic).next().is_none() {
                return;
            }
        }
        let is_removed = |topic, group: &str| scope.covers(topic, group);
        self.rows.remove(is_removed);
        self.unlogged.retain(|(topic, group), _| !is_removed(*topic, group));
        self.earlier.remove(is_removed);
        self.resets.remove(is_removed);
        self.retries.remove(is_removed);
        self.moved.retain(|(key, group), _| !is_removed(key.topic, group));
        self.retry_cursors.retain(|(key, group), _| !is_removed(key.topic, group));
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        self.log_due
    }
}

impl Progress {
    /// Takes effect at once, and reaches the log within `LOG_DELAY`.
    pub(super) fn set_offset(
        &mut self,
        cx: &mut Context<'_>,
        group: &Arc<str>,
        key: QueueKey,
        offset: QueueOffset,
    ) -> BrokerResult<()> {
        self.set_offset_behind(cx, group, key, offset, None)
    }

    /// `earlier` is where the group is, if it has not reached this link of a logic queue.
    pub(super) fn set_offset_behind(
        &mut self,
        cx: &mut Context<'_>,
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
            None if !self.offsets.has_memory_for_row(cx, key) => {
                let holds =
                    format_args!("group {group:?} would have {} offsets here", key.queue.0 + 1);
                return Err(cx.usage.shared().refusal(Cause::Limit, holds));
            }
            _ => cx.check_topic_exists(key.topic)?,
        }
        self.reset_pops(cx, group, key, offset);
        self.offsets.earlier.set(group, key, earlier);
        self.offsets.rows.set(group, key, offset);
        self.offsets.unlogged.entry((key.topic, group.clone())).or_default().insert(key.queue);
        self.log_offsets_soon(cx);
        Ok(())
    }

    pub(super) fn log_offsets_soon(&mut self, cx: &Context<'_>) {
        self.offsets.log_due.get_or_insert(cx.now.uptime + LOG_DELAY);
    }

    /// Such an offset is from before a restore, or from a topic that has been made again. Stored, it
    /// would skip the next messages.
    pub(super) fn check_within_queue(
        &self,
        cx: &Context<'_>,
        key: QueueKey,
        offset: QueueOffset,
    ) -> BrokerResult<()> {
        match (cx.store.range(key).end, key.queue) {
            (end, queue) if offset > end => Err(BrokerError::BadParameter(format!(
                "offset {offset} is past the end of queue {queue}, which is {end}"
            ))),
            _ => Ok(()),
        }
    }

    /// `set_offset`, for an offset that a client reports.
    pub(in crate::broker) fn report_offset(
        &mut self,
        cx: &mut Context<'_>,
        from: ConnectionId,
        group: &Arc<str>,
        key: QueueKey,
        offset: QueueOffset,
    ) -> BrokerResult<()> {
        cx.check_topic_exists(key.topic)?;
        self.check_within_queue(cx, key, offset)?;
        let stored = self.offsets.get(group, key).unwrap_or_default();
        if !self.takes_commit(cx, group, key, stored, offset) {
            return Ok(());
        }
        match self.retry_reader(cx, from, group, key)? {
            Some(reader) => self.commit_retries(cx, &reader, offset),
            None => self.set_offset(cx, group, key, offset),
        }
    }

    /// Replies once the offsets that `set` has changed are stored.
    pub(super) fn store_offsets(
        &mut self,
        cx: &mut Context<'_>,
        reply: Reply<()>,
        set: impl FnOnce(&mut Progress, &mut Context<'_>) -> BrokerResult<()>,
    ) {
        if let Err(error) = cx.check_log_has_room() {
            return reply.send(cx, Err(error));
        }
        let outcome = set(self, cx);
        self.log_offsets(cx);
        cx.reply_once_stored(reply, outcome);
    }

    pub(in crate::broker) fn log_due_offsets(&mut self, cx: &mut Context<'_>) {
        if self.offsets.log_due.is_some_and(|due| due <= cx.now.uptime) {
            match cx.check_log_has_room() {
                Ok(()) => self.log_offsets(cx),
                // Pulls go on, and their offsets wait here.
                Err(_) => self.offsets.log_due = Some(cx.now.uptime + LOG_DELAY),
            }
        }
    }

    pub(in crate::broker) fn log_offsets(&mut self, cx: &mut Context<'_>) {
        self.offsets.log_due = None;
        // These go first. A physical offset of 0, alone, would skip a logic queue's earlier links,
        // and a new offset without its reset could be undone.
        self.offsets.earlier.log_changes(cx);
        self.offsets.resets.log_changes(cx);
        self.offsets.retries.log_changes(cx);
        for ((topic, group), queues) in std::mem::take(&mut self.offsets.unlogged) {
            let current =
                |queue| Some((queue, self.offsets.get(&group, QueueKey { topic, queue })?));
            let offsets: Vec<_> = queues.into_iter().filter_map(current).collect();
            for part in offsets.chunks(OFFSETS_PER_ENTRY) {
                let entry = OffsetsEntry { group: &group, offsets: part.into() };
                cx.log_decision(Envelope::new(OFFSETS, topic), &encode_payload(&entry));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::broker::shard::testing::{CONNECTION, TestShard};
    use std::pin::pin;

    fn offset(shard: &TestShard) -> Option<QueueOffset> {
        shard.finish(shard.broker.committed_offset("billing".into(), shard.queue())).unwrap().0
    }

    #[test]
    fn a_reported_offset_counts_at_once_but_is_checkpointed_only_once_it_is_committed() {
        let (shard, group) = (TestShard::new(&[]), Arc::from("billing"));
        shard.send(&[]).unwrap();
        let key = shard.queue();
        let report = |services: &mut crate::broker::Services, cx: &mut Context<'_>| {
            services.progress.report_offset(cx, CONNECTION, &group, key, QueueOffset(1))
        };
        shard.broker.with_home(report).unwrap().unwrap();
        shard.commit();
        assert_eq!((offset(&shard), shard.checkpointed(OFFSETS)), (Some(QueueOffset(1)), 0));

        shard.advance(LOG_DELAY);
        shard.restart();
        assert_eq!(offset(&shard), Some(QueueOffset(1)));
    }

    #[test]
    fn an_offset_that_lands_behind_its_groups_deletion_does_not_come_back() {
        let shard = TestShard::new(&[]);
        let mut deletion = pin!(shard.broker.delete_group("billing", true));
        let commit =
            pin!(shard.broker.commit_offset("billing".into(), shard.queue(), QueueOffset(0)));
        assert!(shard.poll(deletion.as_mut()).is_pending() && shard.poll(commit).is_pending());

        shard.finish(deletion).unwrap();
        shard.restart();
        assert_eq!(offset(&shard), None);
    }
}
