//! The retry queue of a group whose members read different topics.
//!
//! Each subgroup gives the retry queue to one of its members, so the queue has several readers.
//! Each is given only the retries of its own subgroup's topics, and the group has an offset for
//! each topic that retries come from. The group's plain offset is the lowest of those.

use super::service::Offsets;
use crate::broker::consume::progress::Progress;
use crate::broker::membership::GroupView;
use crate::broker::{BrokerError, BrokerResult, ConnectionId, Context};
use crate::model::{QueueOffset, names};
use crate::store::{Found, QueueKey};
use crate::wire::properties::RETRY_TOPIC;
use crate::wire::record::Record;
use std::collections::BTreeMap;
use std::sync::Arc;

/// By the topic that the retries come from.
pub(super) type RetryOffsets = BTreeMap<String, QueueOffset>;
/// By that topic too: who was last given its retries, and up to where.
pub(super) type RetryCursors = BTreeMap<String, (ConnectionId, QueueOffset)>;

/// Stands for every topic that has no offset of its own. The first subgroup gets their retries.
const OTHER_TOPICS: &str = "";

/// A member that reads such a queue.
pub(in crate::broker) struct RetryReader {
    connection: ConnectionId,
    group: Arc<str>,
    key: QueueKey,
    view: Arc<GroupView>,
    subgroup: usize,
}

impl RetryReader {
    fn reads(&self, topic: &str) -> bool {
        match topic {
            OTHER_TOPICS => self.subgroup == 0,
            _ => self.view.subgroups[self.subgroup].contains(topic),
        }
    }
}

impl Offsets {
    /// The reader has been given every unfinished retry of the topic before this offset.
    fn given(&self, reader: &RetryReader, topic: &str, done: QueueOffset) -> QueueOffset {
        let cursors = self.retry_cursors.get(&(reader.key, reader.group.clone()));
        let own = cursors.and_then(|all| all.get(topic)).filter(|it| it.0 == reader.connection);
        own.map_or(done, |cursor| cursor.1.max(done))
    }
}

impl Progress {
    /// `None` for any other queue. An error if the caller has sent no heartbeat.
    pub(in crate::broker) fn retry_reader(
        &self,
        cx: &Context<'_>,
        connection: ConnectionId,
        group: &Arc<str>,
        key: QueueKey,
    ) -> BrokerResult<Option<RetryReader>> {
        let view = cx.views.group_view(group);
        let is_shared = self.offsets.retries.get(group, key).is_some()
            || view.is_some_and(|view| view.subgroups.len() > 1);
        let topic = cx.catalog.topic_by_id(key.topic).filter(|topic| {
            is_shared && topic.name.strip_prefix(names::RETRY_PREFIX) == Some(group)
        });
        let Some(topic) = topic else { return Ok(None) };
        let member = cx.views.consumer(connection, group);
        if member.is_some_and(|member| member.is_broadcast()) {
            return Ok(None);
        }
        let reader = || {
            let (view, group) = (view?.clone(), group.clone());
            let subgroup = view.subgroup_of(member?)?;
            Some(RetryReader { connection, group, key, view, subgroup })
        };
        let unknown = || BrokerError::NoSubscription {
            group: group.to_string(),
            topic: topic.name.to_string(),
        };
        reader().map(Some).ok_or_else(unknown)
    }

    /// With a row for each topic that a member reads, and none for one that is gone.
    fn retry_offsets(&self, cx: &Context<'_>, reader: &RetryReader) -> RetryOffsets {
        let RetryReader { group, key, view, .. } = reader;
        let mut all = self.offsets.retries.get(group, *key).cloned().unwrap_or_default();
        let plain = self.offsets.get(group, *key).unwrap_or_default();
        let others = *all.entry(OTHER_TOPICS.into()).or_insert(plain);
        all.retain(|topic, _| topic == OTHER_TOPICS || cx.catalog.find_topic(topic).is_some());
        for topic in view.subgroups.iter().flatten() {
            all.entry(topic.clone()).or_insert(others);
        }
        let range = cx.store.range(*key);
        all.values_mut().for_each(|offset| *offset = (*offset).clamp(range.start, range.end));
        all
    }

    fn set_retry_offsets(
        &mut self,
        cx: &mut Context<'_>,
        reader: &RetryReader,
        all: RetryOffsets,
    ) -> BrokerResult<()> {
        let lowest = all.values().copied().min().unwrap_or_default();
        self.set_offset(cx, &reader.group, reader.key, lowest)?;
        let is_whole_again = reader.view.subgroups.len() == 1
            && all.iter().all(|(topic, &offset)| reader.reads(topic) && offset == lowest);
        if is_whole_again {
            self.forget_retry_offsets(cx, &reader.group, reader.key);
        } else if self.offsets.retries.set(&reader.group, reader.key, Some(all)) {
            self.log_offsets_soon(cx);
        }
        Ok(())
    }

    /// Once its topics have rows, their retries go to no other subgroup while the reader is away.
    pub(in crate::broker) fn claim_retries(
        &mut self,
        cx: &mut Context<'_>,
        reader: &RetryReader,
    ) -> BrokerResult<()> {
        self.set_retry_offsets(cx, reader, self.retry_offsets(cx, reader))
    }

    pub(super) fn forget_retry_offsets(
        &mut self,
        cx: &Context<'_>,
        group: &Arc<str>,
        key: QueueKey,
    ) {
        self.offsets.retry_cursors.remove(&(key, group.clone()));
        if self.offsets.retries.set(group, key, None) {
            self.log_offsets_soon(cx);
        }
    }

    /// Where the reader's pulls must start at the latest. It is behind the reader if that has just
    /// taken on a topic whose retries it has passed.
    pub(in crate::broker) fn first_unfinished_retry(
        &self,
        cx: &Context<'_>,
        reader: &RetryReader,
    ) -> Option<QueueOffset> {
        let own =
            self.retry_offsets(cx, reader).into_iter().filter(|(topic, _)| reader.reads(topic));
        own.map(|(topic, done)| self.offsets.given(reader, &topic, done)).min()
    }

    /// Keeps those of the records, read from `from` on, that are the reader's and not done.
    pub(in crate::broker) fn keep_own_retries(
        &mut self,
        cx: &mut Context<'_>,
        reader: &RetryReader,
        from: QueueOffset,
        found: &mut Found,
    ) -> BrokerResult<()> {
        let (mut all, mut first_unfinished) = (self.retry_offsets(cx, reader), BTreeMap::new());
        found.records.retain(|stored| {
            let Some(record) = Record::decode(stored) else { return false };
            let topic = record.property(RETRY_TOPIC).filter(|topic| all.contains_key(*topic));
            let (topic, offset) = (topic.unwrap_or(OTHER_TOPICS), record.stamp.queue_offset);
            let is_unfinished = offset >= all[topic];
            if is_unfinished {
                first_unfinished.entry(topic.to_owned()).or_insert(offset);
            }
            is_unfinished && reader.reads(topic)
        });
        for (topic, done) in &mut all {
            if reader.reads(topic) && from <= self.offsets.given(reader, topic, *done) {
                let cursors = self.offsets.retry_cursors.entry((reader.key, reader.group.clone()));
                cursors.or_default().insert(topic.clone(), (reader.connection, found.next));
            }
            // A topic with no retry here needs no reader to move on.
            if (from..found.next).contains(done) {
                *done = first_unfinished.get(topic).copied().unwrap_or(found.next);
            }
        }
        self.set_retry_offsets(cx, reader, all)
    }

    pub(super) fn commit_retries(
        &mut self,
        cx: &mut Context<'_>,
        reader: &RetryReader,
        offset: QueueOffset,
    ) -> BrokerResult<()> {
        let mut all = self.retry_offsets(cx, reader);
        for (topic, done) in all.iter_mut().filter(|(topic, _)| reader.reads(topic)) {
            *done = offset.clamp(*done, self.offsets.given(reader, topic, *done));
        }
        self.set_retry_offsets(cx, reader, all)
    }

    /// A topic whose retries wait in this queue, and that no member reads.
    pub(in crate::broker) fn unread_retries(
        &self,
        cx: &Context<'_>,
        group: &Arc<str>,
        key: QueueKey,
    ) -> Option<&str> {
        let (all, view) = (self.offsets.retries.get(group, key)?, cx.views.group_view(group)?);
        let furthest = all.values().max()?;
        let is_read = |topic: &str| topic == OTHER_TOPICS || view.topics.contains_key(topic);
        all.iter().find(|(topic, done)| *done < furthest && !is_read(topic)).map(|it| &**it.0)
    }
}
