//! Each topic's backlog and its groups' lag. They are gone through a few at a time, so that
//! the cores see to their other work in between.

use crate::broker::admin::lag::{Lag, has_lag, queue_lags, stored_ranges};
use crate::broker::admin::unfinished::{dead_letters, is_refused};
use crate::broker::catalog::{Catalog, Group, Topic};
use crate::broker::{Broker, BrokerResult, Context, Services};
use crate::metrics::Reading;
use crate::model::{QueueId, names};
use crate::store::QueueKey;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::vec;

const NAMES_PER_TURN: usize = 2048;
/// A turn's work is counted in queues. Each counts once, and once more for each group.
const WORK_PER_TURN: usize = 8192;
/// What a topic or one of its groups costs besides its queues.
const WORK_PER_ROW: usize = 16;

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
    /// Those that subscribe to it, have an offset in it, have read from it or hold overdue bytes of
    /// it, in the order of their names.
    pub groups: Vec<GroupStats>,
}

#[derive(Clone, Debug)]
pub struct GroupStats {
    pub group: Arc<str>,
    /// What it has been handed since the start.
    pub messages_out: u64,
    pub bytes_out: u64,
    pub out_per_second: f64,
    /// `None` if the broker cannot know it, as when the group broadcasts.
    pub lag: Option<Lag>,
    /// The bytes that it holds past the topic's retention.
    pub overdue: u64,
}

/// The topic's groups, or the one that is asked for, with only their overdue bytes filled in.
fn groups_of(
    services: &Services,
    cx: &Context<'_>,
    topic: &Topic,
    only: Option<&Arc<str>>,
) -> Vec<GroupStats> {
    let holds = cx.store.overdue().get(&topic.id).map_or(&[][..], |overdue| &overdue.groups);
    let mut all: Vec<_> = match only {
        Some(group) => {
            let reads = services.progress.has_offsets(topic.id, group)
                || cx.traffic.reader(topic.id, group).is_some()
                || cx.catalog.subscriptions(group).is_some_and(|it| it.contains_key(&*topic.name));
            let hold = holds.iter().find(|hold| hold.0 == *group).map(|hold| hold.1);
            hold.or(reads.then_some(0)).map(|bytes| (group, bytes)).into_iter().collect()
        }
        None => {
            let readers = (services.progress.groups_of(topic.id))
                .chain(cx.traffic.readers_of(topic.id).map(|reader| reader.0))
                .chain(cx.catalog.subscribers(&topic.name));
            let holders = holds.iter().map(|(group, bytes)| (group, *bytes));
            holders.chain(readers.map(|group| (group, 0))).collect()
        }
    };
    // This sort merges runs that are in order already, and keeps a hold ahead of its namesakes.
    all.sort_by_key(|row| row.0);
    all.dedup_by_key(|row| row.0);
    let row = |(group, overdue): (&Arc<str>, _)| GroupStats {
        group: group.clone(),
        messages_out: 0,
        bytes_out: 0,
        out_per_second: 0.0,
        lag: None,
        overdue,
    };
    all.into_iter().map(row).collect()
}

fn stats_of(
    services: &Services,
    cx: &Context<'_>,
    topic: Arc<Topic>,
    only: Option<&Arc<str>>,
) -> TopicStats {
    let (id, overdue) = (topic.id, cx.store.overdue().get(&topic.id));
    let ranges = (0..topic.config.queues())
        .map(|queue| cx.store.range(QueueKey { topic: id, queue: QueueId(queue) }));
    TopicStats {
        stored: ranges.map(|range| range.end.0 - range.start.0).sum(),
        timers: cx.state.timers.count_in(id) as u64,
        open_transactions: services.transactions.open_count_in(cx, id) as u64,
        incoming: cx.traffic.incoming(id, cx.now.uptime),
        first_topics: cx.traffic.first_topics(id),
        dead_letters: dead_letters(cx, &services.progress, &topic).left,
        overdue: overdue.map_or(0, |overdue| overdue.bytes),
        is_refused: overdue.is_some_and(|overdue| is_refused(&topic, overdue)),
        groups: groups_of(services, cx, &topic, only),
        topic,
    }
}

/// A pass over some of one shard's topics. It goes to the shard for each step, and comes back.
struct Scan {
    /// The group to look at, if not all.
    only: Option<Arc<str>>,
    topics: vec::IntoIter<Arc<Topic>>,
    stats: Vec<TopicStats>,
    /// So many groups at the end of the last topic lack their figures.
    groups_left: usize,
}

impl Scan {
    fn is_done(&self) -> bool {
        self.groups_left == 0 && self.topics.len() == 0
    }

    fn step(&mut self, services: &mut Services, cx: &Context<'_>) {
        let mut work = 0;
        while work < WORK_PER_TURN {
            if self.groups_left > 0 {
                work += self.fill_in_groups(services, cx, WORK_PER_TURN - work);
                continue;
            }
            let Some(topic) = self.topics.next() else { return };
            let stats = stats_of(services, cx, topic, self.only.as_ref());
            self.groups_left = stats.groups.len();
            work += WORK_PER_ROW + stats.topic.config.queues() as usize + self.groups_left;
            self.stats.push(stats);
        }
    }

    /// Returns how much work it was.
    fn fill_in_groups(&mut self, services: &mut Services, cx: &Context<'_>, most: usize) -> usize {
        let TopicStats { topic, groups, .. } = self.stats.last_mut().expect("groups have a topic");
        let (progress, now) = (&mut services.progress, cx.now.uptime);
        let (ranges, first) = (stored_ranges(cx, topic), groups.len() - self.groups_left);
        let (work_per_group, mut work) = (WORK_PER_ROW + ranges.len(), 0);
        for row in groups[first..].iter_mut().take(most.div_ceil(work_per_group)) {
            if !progress.time_out_idle_pops(topic.id, &row.group, now) {
                return most;
            }
            if let Some(reader) = cx.traffic.reader(topic.id, &row.group) {
                let Reading { messages, bytes, recent, .. } = reader.outgoing(now);
                (row.messages_out, row.bytes_out) = (messages, bytes);
                row.out_per_second = recent.per_second;
            }
            row.lag = has_lag(cx, progress, topic, &row.group).then(|| {
                queue_lags(cx, progress, (topic.id, &row.group), &ranges).map(|it| it.lag).sum()
            });
            self.groups_left -= 1;
            work += work_per_group;
        }
        work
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
        self.scan(topics, None).await
    }

    /// Of the topics that the group reads or holds, and of its dead letters, with no other group.
    pub async fn topic_stats_of(&self, group: &Arc<str>) -> BrokerResult<Vec<TopicStats>> {
        let (mut topics, name) = (self.topics_of_group(group).await?, group.clone());
        let read = self.query_all(move |_, cx| Vec::from_iter(cx.traffic.topics_read_by(&name)));
        let read = read.await?.concat();
        topics.extend(read.into_iter().filter_map(|id| self.catalog().topic_by_id(id).cloned()));
        let own = [names::retry_topic(group), names::dead_letter_topic(group)];
        topics.extend(own.iter().filter_map(|name| self.catalog().find_topic(name).cloned()));
        topics.sort_unstable_by_key(|topic| topic.id);
        topics.dedup_by_key(|topic| topic.id);
        self.scan(topics, Some(group)).await
    }

    async fn scan(
        &self,
        topics: Vec<Arc<Topic>>,
        only: Option<&Arc<str>>,
    ) -> BrokerResult<Vec<TopicStats>> {
        let mut stats = Vec::with_capacity(topics.len());
        let mut by_shard = vec![Vec::new(); self.layout().shards];
        topics.into_iter().for_each(|topic| by_shard[self.owner_of(topic.id).0].push(topic));
        for (shard, topics) in self.layout().all().zip(by_shard) {
            let mut scan =
                Scan { only: only.cloned(), topics: topics.into_iter(), stats, groups_left: 0 };
            while !scan.is_done() {
                let step = self.query(shard, |services, cx| {
                    scan.step(services, cx);
                    Ok(scan)
                });
                scan = step.await?;
                self.next_turn().await;
            }
            stats = scan.stats;
        }
        Ok(stats)
    }
}
