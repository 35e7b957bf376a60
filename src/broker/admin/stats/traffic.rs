//! Counts what has gone into each topic and out to each group, on the topic's shard.

use super::TotalTraffic;
use super::daily::DailyCounters;
use crate::broker::catalog::Catalog;
use crate::broker::consume::filter::Filter;
use crate::broker::{ConnectionId, Context, Event, Service};
use crate::metrics::{Meter, Metrics, Reading};
use crate::model::{QueueId, QueueOffset, TopicId, UnixMillis, names};
use crate::store::{Entry, QueueKey};
use crate::wire::properties::RETRY_TOPIC;
use bytes::Bytes;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

/// Beyond these, a new pair of topic and group counts only towards the totals.
const READERS_PER_SHARD: usize = 100_000;
const CURSORS_PER_SHARD: usize = 1_000_000;

/// Beyond these, a group's dead letters count without the topic that they came from.
const FIRST_TOPICS_PER_GROUP: usize = 64;

/// One topic.
#[derive(Default)]
#[repr(C)]
struct Incoming {
    /// Only a dead-letter topic has this: how many of its messages came from each topic.
    first_topics: Option<BTreeMap<Arc<str>, u64>>,
    meter: Meter,
}

/// One group on one topic.
#[derive(Default)]
pub(in crate::broker) struct GroupTraffic {
    pub(super) meter: Meter,
    /// The messages that it has sent back, once there is one.
    pub(super) sent_back: Option<Box<Meter>>,
    /// Of its latest request. A client that sends no heartbeat has registered none.
    pub(super) filter: Filter,
    /// Where the latest pull of each queue ended, and who made it.
    pub(super) cursors: FxHashMap<QueueId, (QueueOffset, ConnectionId)>,
}

#[derive(Default)]
pub(in crate::broker) struct Traffic {
    incoming: FxHashMap<TopicId, Box<Incoming>>,
    readers: FxHashMap<TopicId, BTreeMap<Arc<str>, Box<GroupTraffic>>>,
    /// The keys of `readers` the other way round.
    readers_by_group: BTreeSet<(Arc<str>, TopicId)>,
    cursor_count: usize,
    /// The open connections that have pulled from this shard.
    pullers: FxHashSet<ConnectionId>,
    all_incoming: Meter,
    all_outgoing: Meter,
    reads: Meter,
    empty_reads: Meter,
    pub(super) daily: DailyCounters,
    /// What the cores have timed. Only tools read it, and a simulation has none.
    pub(super) metrics: Option<Arc<Metrics>>,
}

/// What one pull or pop has handed to a group.
#[derive(Clone, Copy)]
pub(in crate::broker) struct Delivery {
    messages: u64,
    bytes: u64,
}

impl Delivery {
    pub fn of<'a>(records: impl ExactSizeIterator<Item = &'a Bytes>) -> Self {
        let messages = records.len() as u64;
        Self { messages, bytes: records.map(|record| record.len() as u64).sum() }
    }
}

/// Who pulls, and with which filter.
#[derive(Clone)]
pub(in crate::broker) struct Puller {
    pub connection: ConnectionId,
    pub group: Arc<str>,
    pub filter: Filter,
}

impl GroupTraffic {
    pub fn outgoing(&self, now: Duration) -> Reading {
        self.meter.read(now)
    }
}

impl Traffic {
    pub fn incoming(&self, topic: TopicId, now: Duration) -> Reading {
        self.incoming.get(&topic).map(|it| it.meter.read(now)).unwrap_or_default()
    }

    pub fn first_topics(&self, topic: TopicId) -> BTreeMap<Arc<str>, u64> {
        self.incoming.get(&topic).and_then(|it| it.first_topics.clone()).unwrap_or_default()
    }

    pub fn reader(&self, topic: TopicId, group: &str) -> Option<&GroupTraffic> {
        self.readers.get(&topic)?.get(group).map(Box::as_ref)
    }

    pub fn readers_of(&self, topic: TopicId) -> impl Iterator<Item = (&Arc<str>, &GroupTraffic)> {
        self.readers.get(&topic).into_iter().flatten().map(|(group, reader)| (group, &**reader))
    }

    pub fn topics_read_by(&self, group: &str) -> impl Iterator<Item = TopicId> {
        let from = self.readers_by_group.range((Arc::from(group), TopicId(0))..);
        from.take_while(move |key| *key.0 == *group).map(|key| key.1)
    }

    /// How far a queue has been pulled and by whom, if that member is still connected.
    pub fn cursor(
        &self,
        reader: &GroupTraffic,
        queue: QueueId,
    ) -> Option<(QueueOffset, ConnectionId)> {
        reader.cursors.get(&queue).copied().filter(|cursor| self.pullers.contains(&cursor.1))
    }

    pub fn pulled(&self, group: &str, key: QueueKey) -> Option<QueueOffset> {
        Some(self.cursor(self.reader(key.topic, group)?, key.queue)?.0)
    }

    /// The filter of the group's latest read.
    pub fn last_filter(&self, topic: TopicId, group: &str) -> Filter {
        self.reader(topic, group).map(|reader| reader.filter.clone()).unwrap_or_default()
    }

    /// How many messages this shard's topics have taken in, and how many they have handed out.
    pub fn messages_passed(&self) -> (u64, u64) {
        (self.all_incoming.messages(), self.all_outgoing.messages())
    }

    pub(super) fn total(&self, now: Duration) -> TotalTraffic {
        TotalTraffic {
            incoming: self.all_incoming.read(now),
            outgoing: self.all_outgoing.read(now),
            reads: self.reads.read(now),
            empty_reads: self.empty_reads.read(now),
        }
    }

    #[inline]
    pub fn advance_day(&mut self, now: UnixMillis) {
        self.daily.advance(now, self.messages_passed());
    }

    /// The entry is a message that has entered one of its topic's queues.
    pub fn count_incoming(&mut self, entry: &Entry<'_>, catalog: &Catalog, now: Duration) {
        let incoming = self.incoming.entry(entry.topic()).or_insert_with(|| {
            let topic = catalog.topic_by_id(entry.topic());
            let dead = topic.filter(|topic| topic.name.starts_with(names::DEAD_LETTER_PREFIX));
            Box::new(Incoming {
                first_topics: dead.map(|_| BTreeMap::new()),
                ..Incoming::default()
            })
        });
        let bytes = entry.payload().len() as u64;
        incoming.meter.add(1, bytes, now);
        self.all_incoming.add(1, bytes, now);
        if let Some(counts) = &mut incoming.first_topics
            && let Some(first) =
                entry.record().and_then(|it| catalog.find_topic(it.property(RETRY_TOPIC)?))
            && (counts.len() < FIRST_TOPICS_PER_GROUP || counts.contains_key(&first.name))
        {
            *counts.entry(first.name.clone()).or_default() += 1;
        }
    }

    pub(super) fn reader_to_count(
        &mut self,
        catalog: &Catalog,
        topic: TopicId,
        group: &Arc<str>,
    ) -> Option<&mut GroupTraffic> {
        if self.reader(topic, group).is_none() {
            // The topic may have been deleted while its messages were read.
            let has_room = self.readers_by_group.len() < READERS_PER_SHARD;
            catalog.topic_by_id(topic).filter(|_| has_room)?;
            self.readers.entry(topic).or_default().insert(group.clone(), Box::default());
            self.readers_by_group.insert((group.clone(), topic));
        }
        self.readers.get_mut(&topic)?.get_mut(group).map(Box::as_mut)
    }

    pub fn count_outgoing(
        &mut self,
        catalog: &Catalog,
        now: Duration,
        (topic, group): (TopicId, &Arc<str>),
        filter: &Filter,
        Delivery { messages, bytes }: Delivery,
    ) -> Option<&mut GroupTraffic> {
        self.all_outgoing.add(messages, bytes, now);
        match messages {
            0 => self.count_empty_read(now),
            _ => self.reads.add(1, 0, now),
        }
        let reader = self.reader_to_count(catalog, topic, group)?;
        reader.meter.add(messages, bytes, now);
        reader.filter = filter.clone();
        Some(reader)
    }

    pub fn count_empty_read(&mut self, now: Duration) {
        self.empty_reads.add(1, 0, now);
    }

    pub fn add_puller(&mut self, connection: ConnectionId) {
        self.pullers.insert(connection);
    }

    fn remove_puller(&mut self, connection: ConnectionId) {
        self.pullers.remove(&connection);
    }

    fn remove_topic(&mut self, topic: TopicId) {
        self.incoming.remove(&topic);
        for (group, reader) in self.readers.remove(&topic).unwrap_or_default() {
            self.readers_by_group.remove(&(group, topic));
            self.cursor_count -= reader.cursors.len();
        }
    }

    fn remove_group(&mut self, group: &Arc<str>) {
        for topic in Vec::from_iter(self.topics_read_by(group)) {
            let reader = self.readers.get_mut(&topic).and_then(|readers| readers.remove(group));
            self.readers_by_group.remove(&(group.clone(), topic));
            self.cursor_count -= reader.map_or(0, |reader| reader.cursors.len());
        }
    }
}

/// `next` is where the pull has ended.
pub(in crate::broker) fn count_pull(
    cx: &mut Context<'_>,
    puller: &Puller,
    key: QueueKey,
    next: QueueOffset,
    delivery: Delivery,
) {
    let Context { traffic, catalog, now, .. } = cx;
    let (has_room, group) = (traffic.cursor_count < CURSORS_PER_SHARD, (key.topic, &puller.group));
    if let Some(reader) =
        traffic.count_outgoing(catalog, now.uptime, group, &puller.filter, delivery)
        && (has_room || reader.cursors.contains_key(&key.queue))
        && reader.cursors.insert(key.queue, (next, puller.connection)).is_none()
    {
        traffic.cursor_count += 1;
    }
}

/// A member commits the queues that it holds, even while it is too busy to pull them. So it gets
/// the cursor of a queue that has none, as if it had pulled nothing yet.
pub(in crate::broker) fn note_commit(
    cx: &mut Context<'_>,
    connection: ConnectionId,
    group: &Arc<str>,
    key: QueueKey,
) {
    let Context { traffic, catalog, views, .. } = cx;
    if traffic.pulled(group, key).is_some() || views.consumer(connection, group).is_none() {
        return;
    }
    traffic.add_puller(connection);
    let has_room = traffic.cursor_count < CURSORS_PER_SHARD;
    if let Some(reader) = traffic.reader_to_count(catalog, key.topic, group)
        && (has_room || reader.cursors.contains_key(&key.queue))
        && reader.cursors.insert(key.queue, (QueueOffset(0), connection)).is_none()
    {
        traffic.cursor_count += 1;
    }
}

/// Every service counts into `Traffic`, so the `Context` carries it. This service drops the counts
/// of what has gone.
pub(in crate::broker) struct TrafficCleanup;

impl Service for TrafficCleanup {
    fn start(_: &mut Context<'_>) -> Self {
        Self
    }

    fn on_event(&mut self, cx: &mut Context<'_>, event: &Event) {
        match event {
            Event::TopicDeleted(topic) => cx.traffic.remove_topic(*topic),
            Event::GroupDeleted { name, .. } => cx.traffic.remove_group(name),
            Event::ConnectionClosed(connection) => cx.traffic.remove_puller(*connection),
            _ => {}
        }
    }
}
