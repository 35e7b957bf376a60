//! Each topic's backlog and its groups' lag. The topics are gone through a few at a time, so that
//! the cores see to their other work in between.

use crate::broker::admin::unfinished::{dead_letters, is_refused};
use crate::broker::catalog::{Catalog, Group, Topic};
use crate::broker::consume::progress::Lag;
use crate::broker::{Broker, BrokerError, BrokerResult, Context, Services};
use crate::metrics::Reading;
use crate::model::{QueueId, TopicId, UnixMillis};
use crate::store::{Plan, QueueKey};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

const NAMES_PER_TURN: usize = 2048;
const TOPICS_PER_TURN: usize = 128;
/// Each queue counts once, and once more for each group.
const QUEUES_PER_TURN: usize = 2048;
/// The search for a group's oldest message looks at this many queues, those furthest behind.
const QUEUES_TO_DATE: usize = 16;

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
    /// Of a dead-letter topic: how many were neither replayed nor discarded.
    pub dead_letters: u64,
    /// The bytes that it keeps past its retention, because groups hold them.
    pub overdue: u64,
    /// Whether those bytes and a nearly full disk make it refuse sends.
    pub is_refused: bool,
    /// Those that have an offset in it, have read from it or hold overdue bytes of it, in the order
    /// of their names.
    pub groups: Vec<GroupStats>,
}

#[derive(Clone, Debug)]
pub struct GroupStats {
    pub group: Arc<str>,
    pub outgoing: Reading,
    /// `None` if the group keeps no offsets here, as when it broadcasts.
    pub lag: Option<Lag>,
    /// The bytes that it holds past the topic's retention.
    pub overdue: u64,
}

fn read_queues(cx: &Context<'_>, topic: TopicId) -> impl Iterator<Item = QueueKey> + use<> {
    let count = cx.catalog.topic_by_id(topic).map_or(0, |topic| topic.config.read_queues);
    (0..count).map(move |queue| QueueKey { topic, queue: QueueId(queue) })
}

fn stats_of(services: &Services, cx: &Context<'_>, topic: Arc<Topic>) -> TopicStats {
    let (id, now) = (topic.id, cx.now.uptime);
    let with_offsets: BTreeSet<_> = services.progress.groups_of(id).collect();
    let mut groups = with_offsets.clone();
    groups.extend(cx.traffic.readers_of(id).map(|reader| reader.0));
    let overdue = cx.store.overdue().get(&id);
    let holds = overdue.iter().flat_map(|it| &it.groups).map(|(group, bytes)| (group, *bytes));
    let holds: BTreeMap<_, _> = holds.collect();
    groups.extend(holds.keys().copied());
    let of_group = |group: &Arc<str>| GroupStats {
        group: group.clone(),
        outgoing: cx
            .traffic
            .reader(id, group)
            .map(|reader| reader.meter.read(now))
            .unwrap_or_default(),
        lag: with_offsets
            .contains(group)
            .then(|| read_queues(cx, id).map(|key| services.progress.lag(cx, group, key)).sum()),
        overdue: holds.get(group).copied().unwrap_or(0),
    };
    let ranges = (0..topic.config.queues())
        .map(|queue| cx.store.range(QueueKey { topic: id, queue: QueueId(queue) }));
    TopicStats {
        stored: ranges.map(|range| range.end.0 - range.start.0).sum(),
        timers: cx.state.timers.count_in(id) as u64,
        open_transactions: services.transactions.open_count_in(cx, id) as u64,
        incoming: cx.traffic.incoming(id, now),
        first_topics: cx.traffic.first_topics(id),
        dead_letters: dead_letters(cx, &services.progress, &topic).left,
        overdue: overdue.map_or(0, |overdue| overdue.bytes),
        is_refused: overdue.is_some_and(|overdue| is_refused(&topic, overdue)),
        groups: groups.into_iter().map(of_group).collect(),
        topic,
    }
}

/// At least the first of the topics.
fn stats_of_some(
    services: &Services,
    cx: &Context<'_>,
    topics: Vec<Arc<Topic>>,
) -> Vec<TopicStats> {
    let (mut all, mut work) = (Vec::new(), 0);
    for topic in topics {
        let stats = stats_of(services, cx, topic);
        work += stats.topic.config.queues() as usize * (1 + stats.groups.len());
        all.push(stats);
        if work >= QUEUES_PER_TURN {
            break;
        }
    }
    all
}

fn oldest_unconsumed(
    services: &Services,
    cx: &Context<'_>,
    topic: TopicId,
    group: &Arc<str>,
) -> Plan<Option<UnixMillis>> {
    let queues =
        read_queues(cx, topic).map(|key| (key, services.progress.unconsumed(cx, group, key)));
    let mut behind: Vec<_> = queues.filter(|queue| !queue.1.is_empty()).collect();
    behind.sort_unstable_by_key(|(_, range)| std::cmp::Reverse(range.end.0 - range.start.0));
    let (mut oldest, mut reads) = (None, Vec::new());
    for (key, range) in behind.into_iter().take(QUEUES_TO_DATE) {
        match cx.store.store_time(key, range.start) {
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
        let mut all = Vec::with_capacity(topics.len());
        let mut by_shard = vec![Vec::new(); self.layout().shards];
        topics.into_iter().for_each(|topic| by_shard[self.owner_of(topic.id).0].push(topic));
        for mut rest in by_shard.iter().map(Vec::as_slice) {
            while let Some(first) = rest.first() {
                let page = rest[..rest.len().min(TOPICS_PER_TURN)].to_vec();
                let query = |services: &mut Services, cx: &mut Context<'_>| {
                    Ok(stats_of_some(services, cx, page))
                };
                let done = self.query(self.owner_of(first.id), query).await?;
                rest = &rest[done.len()..];
                all.extend(done);
                self.next_turn().await;
            }
        }
        Ok(all)
    }

    /// The store time of the oldest message that the group has not consumed.
    pub async fn oldest_unconsumed(
        &self,
        topic: TopicId,
        group: Arc<str>,
    ) -> BrokerResult<Option<UnixMillis>> {
        let oldest = self.read_on(self.owner_of(topic), move |services, cx| {
            oldest_unconsumed(services, cx, topic, &group)
        });
        let oldest = oldest.await;
        self.next_turn().await;
        // One damaged index must not take the other figures with it. The read has logged it.
        if matches!(oldest, Err(BrokerError::ReadFailed(_))) { Ok(None) } else { oldest }
    }
}
