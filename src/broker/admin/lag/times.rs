//! When the messages at groups' offsets were stored. Many are looked up in one trip to the disk.

use super::{queue_lags, stored_ranges};
use crate::broker::{Broker, BrokerResult, Context, Services};
use crate::model::{QueueOffset, TopicId, UnixMillis};
use crate::store::{Plan, QueueKey, ShardStore};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// A reader thread also serves pulls, so it is not given more than this at once.
const PLACES_PER_READ: usize = 256;
const QUEUES_PER_TURN: usize = 4096;
/// The search for a group's oldest message looks at this many queues, those furthest behind.
const QUEUES_TO_DATE: usize = 16;

type Place = (QueueKey, QueueOffset);
type Times = BTreeMap<Place, UnixMillis>;

fn plan_times(store: &ShardStore, places: Vec<Place>) -> Plan<Times> {
    let (mut times, mut reads) = (Times::new(), Vec::new());
    for place in places {
        match store.store_time(place.0, place.1) {
            Plan::Ready(time) => times.extend(time.map(|time| (place, time))),
            Plan::OnDisk(read) => reads.push((place, read)),
        }
    }
    if reads.is_empty() {
        return Plan::Ready(times);
    }
    Plan::OnDisk(Box::new(move |reader| {
        for (place, read) in reads {
            // One damaged index must not take the other figures with it. The read has logged it.
            times.extend(read(&mut *reader).ok().flatten().map(|time| (place, time)));
        }
        Ok(times)
    }))
}

/// For each group, or at least the first, its first unfinished messages in the queues that are
/// furthest behind.
fn heads_of_some(
    services: &Services,
    cx: &Context<'_>,
    topic: TopicId,
    groups: &[Arc<str>],
) -> Vec<Vec<Place>> {
    let ranges = cx.catalog.topic_by_id(topic).map(|it| stored_ranges(cx, it)).unwrap_or_default();
    let of_group = |group| {
        let queues = queue_lags(cx, &services.progress, (topic, group), &ranges);
        let mut behind: Vec<_> = queues.filter(|queue| queue.lag.total() > 0).collect();
        behind.sort_unstable_by_key(|queue| Reverse(queue.lag.total()));
        behind.iter().take(QUEUES_TO_DATE).map(|queue| (queue.key, queue.offset)).collect()
    };
    groups.iter().take(1 + QUEUES_PER_TURN / (1 + ranges.len())).map(of_group).collect()
}

impl Broker {
    /// The places are in one topic. One that has no message, or cannot be read, gets no time.
    pub async fn store_times(&self, places: BTreeSet<Place>) -> BrokerResult<Times> {
        let mut times = Times::new();
        for (index, some) in Vec::from_iter(places).chunks(PLACES_PER_READ).enumerate() {
            if index > 0 {
                self.next_turn().await;
            }
            let (topic, some) = (some[0].0.topic, some.to_vec());
            times.extend(self.read(topic, move |store| plan_times(store, some)).await?);
        }
        Ok(times)
    }

    /// For each group, the store time of the topic's oldest message that it has not finished.
    pub async fn oldest_unfinished(
        &self,
        topic: TopicId,
        groups: Arc<[Arc<str>]>,
    ) -> BrokerResult<Vec<Option<UnixMillis>>> {
        let mut heads = Vec::with_capacity(groups.len());
        while heads.len() < groups.len() {
            let (groups, done) = (groups.clone(), heads.len());
            let some = self.query(self.owner_of(topic), move |services, cx| {
                Ok(heads_of_some(services, cx, topic, &groups[done..]))
            });
            heads.extend(some.await?);
            self.next_turn().await;
        }
        let times = self.store_times(heads.iter().flatten().copied().collect()).await?;
        let oldest =
            |places: &Vec<Place>| places.iter().filter_map(|it| times.get(it)).min().copied();
        Ok(heads.iter().map(oldest).collect())
    }
}
