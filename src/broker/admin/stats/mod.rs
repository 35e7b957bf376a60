//! What has gone into each topic and out to each group since the start. It is kept on the topic's
//! shard, in memory only.

mod survey;

pub use survey::{GroupStats, Lag, TopicStats};

use crate::broker::consume::filter::Filter;
use crate::broker::{Broker, BrokerResult, ConnectionId, Shard};
use crate::metrics::{Meter, Metrics, Reading};
use crate::model::{QueueId, QueueOffset, TopicId, names};
use crate::store::{Entry, QueueKey};
use crate::wire::properties::RETRY_TOPIC;
use crate::wire::record::Record;
use bytes::Bytes;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;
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
pub(in crate::broker) struct Reader {
    pub meter: Meter,
    /// The messages that it has sent back, once there is one.
    sent_back: Option<Box<Meter>>,
    /// Of its latest request. A client that sends no heartbeat has registered none.
    pub filter: Filter,
    /// Where the latest pull of each queue ended, and who made it.
    cursors: FxHashMap<QueueId, (QueueOffset, ConnectionId)>,
}

#[derive(Default)]
pub(in crate::broker) struct Traffic {
    incoming: FxHashMap<TopicId, Box<Incoming>>,
    readers: FxHashMap<TopicId, BTreeMap<Arc<str>, Box<Reader>>>,
    reader_count: usize,
    cursor_count: usize,
    /// The open connections that have pulled from this shard.
    pullers: FxHashSet<ConnectionId>,
    all_incoming: Meter,
    all_outgoing: Meter,
    reads: Meter,
    empty_reads: Meter,
    pub sends_answered: u64,
    /// What the cores have timed. Only tools read it, and a simulation has none.
    pub metrics: Option<Arc<Metrics>>,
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

#[derive(Clone, Debug, Default)]
pub struct TopicTraffic {
    pub incoming: Reading,
    /// By group.
    pub outgoing: BTreeMap<Arc<str>, Reading>,
}

/// Over all topics, deleted ones too.
#[derive(Clone, Copy, Debug, Default)]
pub struct TotalTraffic {
    pub incoming: Reading,
    pub outgoing: Reading,
    /// The pulls and pops that have handed out messages.
    pub reads: Reading,
    /// Those that had none to hand out.
    pub empty_reads: Reading,
}

impl Traffic {
    pub fn incoming(&self, topic: TopicId, now: Duration) -> Reading {
        self.incoming.get(&topic).map(|it| it.meter.read(now)).unwrap_or_default()
    }

    pub fn first_topics(&self, topic: TopicId) -> BTreeMap<Arc<str>, u64> {
        self.incoming.get(&topic).and_then(|it| it.first_topics.clone()).unwrap_or_default()
    }

    pub fn reader(&self, topic: TopicId, group: &str) -> Option<&Reader> {
        self.readers.get(&topic)?.get(group).map(Box::as_ref)
    }

    pub fn readers_of(&self, topic: TopicId) -> impl Iterator<Item = (&Arc<str>, &Reader)> {
        self.readers.get(&topic).into_iter().flatten().map(|(group, reader)| (group, &**reader))
    }

    /// How far the queue has been pulled by a member that is still connected.
    pub fn pulled(&self, reader: &Reader, queue: QueueId) -> Option<QueueOffset> {
        let (next, connection) = reader.cursors.get(&queue)?;
        self.pullers.contains(connection).then_some(*next)
    }

    pub fn count_empty_read(&mut self, now: Duration) {
        self.empty_reads.add(1, 0, now);
    }

    pub fn add_puller(&mut self, connection: ConnectionId) {
        self.pullers.insert(connection);
    }

    pub fn remove_puller(&mut self, connection: ConnectionId) {
        self.pullers.remove(&connection);
    }

    pub fn remove_topic(&mut self, topic: TopicId) {
        self.incoming.remove(&topic);
        for reader in self.readers.remove(&topic).unwrap_or_default().values() {
            self.reader_count -= 1;
            self.cursor_count -= reader.cursors.len();
        }
    }

    pub fn remove_group(&mut self, group: &str) {
        for reader in self.readers.values_mut().filter_map(|readers| readers.remove(group)) {
            self.reader_count -= 1;
            self.cursor_count -= reader.cursors.len();
        }
    }
}

impl Shard {
    /// The entry is a message that has entered one of its topic's queues.
    pub fn count_incoming(&mut self, entry: &Entry<'_>) {
        let Self { traffic, catalog, now, .. } = self;
        let incoming = traffic.incoming.entry(entry.topic()).or_insert_with(|| {
            let topic = catalog.topic_by_id(entry.topic());
            let dead = topic.filter(|topic| topic.name.starts_with(names::DEAD_LETTER_PREFIX));
            Box::new(Incoming {
                first_topics: dead.map(|_| BTreeMap::new()),
                ..Incoming::default()
            })
        });
        let bytes = entry.payload().len() as u64;
        incoming.meter.add(1, bytes, now.uptime);
        traffic.all_incoming.add(1, bytes, now.uptime);
        if let Some(counts) = &mut incoming.first_topics
            && let Some(first) =
                entry.record().and_then(|it| catalog.find_topic(it.property(RETRY_TOPIC)?))
            && (counts.len() < FIRST_TOPICS_PER_GROUP || counts.contains_key(&first.name))
        {
            *counts.entry(first.name.clone()).or_default() += 1;
        }
    }

    fn reader_to_count(&mut self, topic: TopicId, group: &Arc<str>) -> Option<&mut Reader> {
        let traffic = &mut self.traffic;
        if traffic.reader(topic, group).is_none() {
            // The topic may have been deleted while its messages were read.
            self.catalog.topic_by_id(topic).filter(|_| traffic.reader_count < READERS_PER_SHARD)?;
            traffic.readers.entry(topic).or_default().insert(group.clone(), Box::default());
            traffic.reader_count += 1;
        }
        traffic.readers.get_mut(&topic)?.get_mut(group).map(Box::as_mut)
    }

    pub(in crate::broker) fn count_outgoing(
        &mut self,
        topic: TopicId,
        group: &Arc<str>,
        filter: &Filter,
        Delivery { messages, bytes }: Delivery,
    ) -> Option<&mut Reader> {
        let (traffic, now) = (&mut self.traffic, self.now.uptime);
        traffic.all_outgoing.add(messages, bytes, now);
        match messages {
            0 => traffic.count_empty_read(now),
            _ => traffic.reads.add(1, 0, now),
        }
        let reader = self.reader_to_count(topic, group)?;
        reader.meter.add(messages, bytes, now);
        reader.filter = filter.clone();
        Some(reader)
    }

    /// `next` is where the pull has ended.
    pub(in crate::broker) fn count_pull(
        &mut self,
        puller: &Puller,
        key: QueueKey,
        next: QueueOffset,
        delivery: Delivery,
    ) {
        let has_room = self.traffic.cursor_count < CURSORS_PER_SHARD;
        if let Some(reader) =
            self.count_outgoing(key.topic, &puller.group, &puller.filter, delivery)
            && (has_room || reader.cursors.contains_key(&key.queue))
            && reader.cursors.insert(key.queue, (next, puller.connection)).is_none()
        {
            self.traffic.cursor_count += 1;
        }
    }

    pub(in crate::broker) fn pulled(&self, group: &str, key: QueueKey) -> Option<QueueOffset> {
        self.traffic.pulled(self.traffic.reader(key.topic, group)?, key.queue)
    }

    /// How many sends this shard has given their outcome.
    pub fn sends_answered(&self) -> u64 {
        self.traffic.sends_answered
    }

    /// How many messages its topics have taken in, and how many they have handed out.
    pub fn messages_passed(&self) -> (u64, u64) {
        (self.traffic.all_incoming.messages(), self.traffic.all_outgoing.messages())
    }
}

impl Broker {
    pub async fn topic_traffic(&self, topic: TopicId) -> BrokerResult<TopicTraffic> {
        self.query(self.owner_of(topic), move |shard| {
            let (readers, now) = (shard.traffic.readers_of(topic), shard.now.uptime);
            Ok(TopicTraffic {
                incoming: shard.traffic.incoming(topic, now),
                outgoing: readers.map(|(group, it)| (group.clone(), it.meter.read(now))).collect(),
            })
        })
        .await
    }

    pub async fn total_traffic(&self) -> BrokerResult<TotalTraffic> {
        let of_shard = |Shard { traffic, now, .. }: &mut Shard| {
            let Traffic { all_incoming, all_outgoing, reads, empty_reads, .. } = traffic;
            [all_incoming, all_outgoing, reads, empty_reads].map(|meter| meter.read(now.uptime))
        };
        let mut total = TotalTraffic::default();
        for [incoming, outgoing, reads, empty_reads] in self.query_all(of_shard).await? {
            total.incoming += incoming;
            total.outgoing += outgoing;
            total.reads += reads;
            total.empty_reads += empty_reads;
        }
        Ok(total)
    }

    /// A retry that fails again counts for the topic that it first came from.
    pub fn count_send_back(&self, group: &Arc<str>, record: &Record<'_>) {
        let name = record.property(RETRY_TOPIC).unwrap_or(record.topic);
        let Some(topic) = self.catalog().find_topic(name).map(|topic| topic.id) else { return };
        let group = group.clone();
        let count = move |owner: &mut Shard| {
            let now = owner.now.uptime;
            if let Some(reader) = owner.reader_to_count(topic, &group) {
                reader.sent_back.get_or_insert_default().add(1, 0, now);
            }
        };
        self.with_home(|home| home.tell(self.owner_of(topic), count));
    }

    /// The topic's messages that the group has sent back.
    pub async fn sent_back(&self, topic: TopicId, group: Arc<str>) -> BrokerResult<Reading> {
        self.query(self.owner_of(topic), move |Shard { traffic, now, .. }| {
            let meter = traffic.reader(topic, &group).and_then(|reader| reader.sent_back.as_ref());
            Ok(meter.map(|meter| meter.read(now.uptime)).unwrap_or_default())
        })
        .await
    }

    /// How far the group's connected members have pulled each queue.
    pub async fn pulled_offsets(
        &self,
        topic: TopicId,
        group: Arc<str>,
    ) -> BrokerResult<BTreeMap<QueueId, QueueOffset>> {
        self.query(self.owner_of(topic), move |Shard { traffic, .. }| {
            let Some(reader) = traffic.reader(topic, &group) else { return Ok(BTreeMap::new()) };
            let pulled = |&queue| Some((queue, traffic.pulled(reader, queue)?));
            Ok(reader.cursors.keys().filter_map(pulled).collect())
        })
        .await
    }
}
