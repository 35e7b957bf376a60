//! Backlog and lag. A survey goes through the topics a few at a time, and lets the cores see to
//! their other work in between.

use crate::broker::catalog::{Catalog, Group, Topic};
use crate::broker::{Broker, BrokerError, BrokerResult, Shard};
use crate::metrics::Reading;
use crate::model::{QueueId, QueueOffset, TopicId, UnixMillis};
use crate::store::{Plan, QueueKey};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

const NAMES_PER_TURN: usize = 2048;
const TOPICS_PER_TURN: usize = 128;
/// Each queue counts once, and once more for each group.
const QUEUES_PER_TURN: usize = 2048;
/// The search for a group's oldest message looks at this many queues, those furthest behind.
const QUEUES_TO_DATE: usize = 16;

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

#[derive(Clone, Debug)]
pub struct TopicStats {
    pub topic: Arc<Topic>,
    /// The messages that its queues hold.
    pub stored: u64,
    /// The timed messages and retries that wait to enter it.
    pub timers: u64,
    pub open_transactions: u64,
    pub incoming: Reading,
    /// Of a dead-letter topic: how many of the incoming came from each topic, where that is known.
    pub first_topics: BTreeMap<Arc<str>, u64>,
    /// Those that have an offset in it or have read from it, in the order of their names.
    pub groups: Vec<GroupStats>,
}

#[derive(Clone, Debug)]
pub struct GroupStats {
    pub group: Arc<str>,
    pub outgoing: Reading,
    /// `None` if the group keeps no offsets here, as when it broadcasts.
    pub lag: Option<Lag>,
}

impl Shard {
    fn read_queues(&self, topic: TopicId) -> impl Iterator<Item = QueueKey> + use<> {
        let count = self.catalog.topic_by_id(topic).map_or(0, |topic| topic.config.read_queues);
        (0..count).map(move |queue| QueueKey { topic, queue: QueueId(queue) })
    }

    /// From the group's offset to the end of the queue.
    fn unconsumed(&self, group: &Arc<str>, key: QueueKey) -> Range<QueueOffset> {
        let range = self.store.range(key);
        self.offsets.get(group, key).unwrap_or_default().clamp(range.start, range.end)..range.end
    }

    pub(in crate::broker) fn lag(&self, group: &Arc<str>, key: QueueKey) -> Lag {
        let Range { start, end } = self.unconsumed(group, key);
        if let Some(popped) = self.pops.queue(group, key) {
            let new = end.0 - popped.next().clamp(start, end).0;
            return Lag { ready: new + popped.timed_out(), in_flight: popped.hidden() };
        }
        let pulled = self.pulled(group, key).unwrap_or(start).clamp(start, end);
        Lag { ready: end.0 - pulled.0, in_flight: pulled.0 - start.0 }
    }

    fn survey_topic(&self, topic: Arc<Topic>) -> TopicStats {
        let (id, now) = (topic.id, self.now.uptime);
        let with_offsets: BTreeSet<_> = self.offsets.groups_of(id).collect();
        let mut groups = with_offsets.clone();
        groups.extend(self.traffic.readers_of(id).map(|reader| reader.0));
        let survey_group = |group: &Arc<str>| GroupStats {
            group: group.clone(),
            outgoing: self
                .traffic
                .reader(id, group)
                .map(|reader| reader.meter.read(now))
                .unwrap_or_default(),
            lag: with_offsets
                .contains(group)
                .then(|| self.read_queues(id).map(|key| self.lag(group, key)).sum()),
        };
        let ranges = (0..topic.config.queues())
            .map(|queue| self.store.range(QueueKey { topic: id, queue: QueueId(queue) }));
        TopicStats {
            stored: ranges.map(|range| range.end.0 - range.start.0).sum(),
            timers: self.timers.count_in(id) as u64,
            open_transactions: self.open_transactions_in(id) as u64,
            incoming: self.traffic.incoming(id, now),
            first_topics: self.traffic.first_topics(id),
            groups: groups.into_iter().map(survey_group).collect(),
            topic,
        }
    }

    /// At least the first of the topics.
    fn survey_some(&self, topics: Vec<Arc<Topic>>) -> Vec<TopicStats> {
        let (mut surveys, mut work) = (Vec::new(), 0);
        for topic in topics {
            let survey = self.survey_topic(topic);
            work += survey.topic.config.queues() as usize * (1 + survey.groups.len());
            surveys.push(survey);
            if work >= QUEUES_PER_TURN {
                break;
            }
        }
        surveys
    }

    fn oldest_unconsumed(&self, topic: TopicId, group: &Arc<str>) -> Plan<Option<UnixMillis>> {
        let queues = self.read_queues(topic).map(|key| (key, self.unconsumed(group, key)));
        let mut behind: Vec<_> = queues.filter(|queue| !queue.1.is_empty()).collect();
        behind.sort_unstable_by_key(|(_, range)| std::cmp::Reverse(range.end.0 - range.start.0));
        let (mut oldest, mut reads) = (None, Vec::new());
        for (key, range) in behind.into_iter().take(QUEUES_TO_DATE) {
            match self.store.store_time(key, range.start) {
                Plan::Ready(time) => oldest = oldest.into_iter().chain(time).min(),
                Plan::OnDisk(read) => reads.push(read),
            }
        }
        if reads.is_empty() {
            return Plan::Ready(oldest);
        }
        Plan::OnDisk(Box::new(move |reader| {
            reads.into_iter().try_fold(oldest, |oldest, read| {
                Ok(oldest.into_iter().chain(read(&mut *reader)?).min())
            })
        }))
    }
}

impl Broker {
    async fn list<T>(
        &self,
        page_after: impl Fn(&Catalog, Option<&Arc<T>>) -> Vec<Arc<T>>,
    ) -> Vec<Arc<T>> {
        let mut all = Vec::new();
        loop {
            let page = page_after(&self.catalog(), all.last());
            let is_last = page.len() < NAMES_PER_TURN;
            all.extend(page);
            if is_last {
                return all;
            }
            self.next_turn().await;
        }
    }

    /// In the order of their names.
    pub async fn all_topics(&self) -> Vec<Arc<Topic>> {
        self.list(|catalog, last: Option<&Arc<Topic>>| {
            let rest = catalog.topics_after(last.map_or("", |last| &last.name));
            rest.take(NAMES_PER_TURN).cloned().collect()
        })
        .await
    }

    /// In the order of their names.
    pub async fn all_groups(&self) -> Vec<Arc<Group>> {
        self.list(|catalog, last: Option<&Arc<Group>>| {
            let rest = catalog.groups_after(last.map_or("", |last| &last.group_name));
            rest.take(NAMES_PER_TURN).cloned().collect()
        })
        .await
    }

    /// In no particular order.
    pub async fn topic_stats(&self, topics: Vec<Arc<Topic>>) -> BrokerResult<Vec<TopicStats>> {
        let mut surveys = Vec::with_capacity(topics.len());
        let mut by_shard = vec![Vec::new(); self.shard_count()];
        topics.into_iter().for_each(|topic| by_shard[self.owner_of(topic.id).0].push(topic));
        for mut rest in by_shard.iter().map(Vec::as_slice) {
            while let Some(first) = rest.first() {
                let page = rest[..rest.len().min(TOPICS_PER_TURN)].to_vec();
                let question = |shard: &mut Shard| Ok(shard.survey_some(page));
                let done = self.query(self.owner_of(first.id), question).await?;
                rest = &rest[done.len()..];
                surveys.extend(done);
                self.next_turn().await;
            }
        }
        Ok(surveys)
    }

    /// The store time of the oldest message that the group has not consumed.
    pub async fn oldest_unconsumed(
        &self,
        topic: TopicId,
        group: Arc<str>,
    ) -> BrokerResult<Option<UnixMillis>> {
        let oldest = self.read(topic, move |shard| shard.oldest_unconsumed(topic, &group)).await;
        self.next_turn().await;
        // One damaged index must not take the other figures with it. The read has logged it.
        if matches!(oldest, Err(BrokerError::ReadFailed(_))) { Ok(None) } else { oldest }
    }
}
