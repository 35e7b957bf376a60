//! A group's lag: the stored messages that it has not finished. The console, the metrics and the
//! commands all get it from here.

mod head;
mod reported;
mod times;

pub use crate::broker::consume::progress::Lag;
pub use head::{Head, Holders};
pub use reported::ReportedQueue;

use crate::broker::catalog::{MessageModel, Topic};
use crate::broker::consume::progress::Progress;
use crate::broker::{Broker, BrokerResult, ConnectionId, Context};
use crate::metrics::Reading;
use crate::model::{QueueId, QueueOffset, TopicId, names};
use crate::store::QueueKey;
use std::ops::Range;
use std::sync::Arc;

/// Whether it is a group that ringmq's or RocketMQ's tools use, and not an application's.
pub fn is_tools_group(name: &str) -> bool {
    names::TOOL_GROUPS.contains(&name) || name == names::REPLAY_GROUP
}

/// One group in one queue.
#[derive(Clone, Debug)]
pub struct QueueLag {
    pub key: QueueKey,
    /// The offsets that the queue holds.
    pub stored: Range<QueueOffset>,
    /// The group's first unfinished message. What retention has deleted is no lag.
    pub offset: QueueOffset,
    /// Where the pulls of the member that holds the queue have come to, or else `offset`.
    pub pulled: QueueOffset,
    /// That member's connection.
    pub puller: Option<ConnectionId>,
    pub lag: Lag,
}

/// One group in one topic.
#[derive(Clone, Debug)]
pub struct TopicLag {
    /// Those that can be read, in order.
    pub queues: Vec<QueueLag>,
    /// Its members keep their own offsets, so the lag of its queues means nothing.
    pub is_broadcast: bool,
    pub outgoing: Reading,
}

/// What each of a topic's read queues holds.
pub(in crate::broker) fn stored_ranges(cx: &Context<'_>, topic: &Topic) -> Vec<Range<QueueOffset>> {
    let keys =
        (0..topic.config.read_queues).map(|id| QueueKey { topic: topic.id, queue: QueueId(id) });
    keys.map(|key| cx.store.range(key)).collect()
}

/// `ranges` are the topic's `stored_ranges`. The group is looked up once, and not for each queue.
pub(in crate::broker) fn queue_lags(
    cx: &Context<'_>,
    progress: &Progress,
    (topic, group): (TopicId, &Arc<str>),
    ranges: &[Range<QueueOffset>],
) -> impl Iterator<Item = QueueLag> {
    let (offsets, reader) = (progress.offsets_in(topic, group), cx.traffic.reader(topic, group));
    (0..).map(QueueId).zip(ranges).map(move |(queue, stored)| {
        let key = QueueKey { topic, queue };
        let offset = offsets(queue).unwrap_or_default().max(stored.start);
        let cursor = reader.and_then(|reader| cx.traffic.cursor(reader, queue));
        let pulled = cursor.map_or(offset, |cursor| cursor.0.max(offset));
        let left = |from: QueueOffset| stored.end.0.saturating_sub(from.max(offset).0);
        let lag = match (left(offset) > 0).then(|| progress.popped_queue(group, key)).flatten() {
            // A message that is acknowledged ahead of the group's offset is finished.
            Some(popped) => {
                Lag { ready: left(popped.next()) + popped.timed_out(), in_flight: popped.hidden() }
            }
            None => Lag { ready: left(pulled), in_flight: left(offset) - left(pulled) },
        };
        let puller = cursor.map(|cursor| cursor.1);
        QueueLag { key, stored: stored.clone(), offset, pulled, puller, lag }
    })
}

/// Members that broadcast commit nothing. If the group has offsets all the same, those count, as
/// they do for retention.
fn is_broadcast(cx: &Context<'_>, progress: &Progress, topic: TopicId, group: &Arc<str>) -> bool {
    cx.catalog.message_model(group) == Some(MessageModel::Broadcasting)
        && !progress.has_offsets(topic, group)
}

/// Whether the group is expected to finish the topic's messages, even if it has never read one.
pub(super) fn has_lag(
    cx: &Context<'_>,
    progress: &Progress,
    topic: &Topic,
    group: &Arc<str>,
) -> bool {
    let subscribes = || {
        cx.catalog.subscriptions(group).is_some_and(|all| all.contains_key(&*topic.name))
            && !is_broadcast(cx, progress, topic.id, group)
    };
    !is_tools_group(group) && (progress.has_offsets(topic.id, group) || subscribes())
}

impl Broker {
    /// The topics that the group subscribes to or has offsets in, in the order of their ids.
    pub async fn topics_of_group(&self, group: &Arc<str>) -> BrokerResult<Vec<Arc<Topic>>> {
        let name = group.clone();
        let with_offsets =
            self.query_all(move |services, _| Vec::from_iter(services.progress.topics_of(&name)));
        let with_offsets = with_offsets.await?.concat();
        let catalog = self.catalog();
        let subscribed = catalog.subscriptions(group).into_iter().flat_map(|all| all.keys());
        let mut topics: Vec<_> = (with_offsets.iter().filter_map(|&id| catalog.topic_by_id(id)))
            .chain(subscribed.filter_map(|name| catalog.find_topic(name)))
            .cloned()
            .collect();
        topics.sort_unstable_by_key(|topic| topic.id);
        topics.dedup_by_key(|topic| topic.id);
        Ok(topics)
    }

    pub async fn lag(&self, topic: &Arc<Topic>, group: &Arc<str>) -> BrokerResult<TopicLag> {
        loop {
            let (topic, group) = (topic.clone(), group.clone());
            let answer = self.query(self.owner_of(topic.id), move |services, cx| {
                let (progress, now) = (&mut services.progress, cx.now.uptime);
                if !progress.time_out_idle_pops(topic.id, &group, now) {
                    return Ok(None);
                }
                let (ranges, reader) =
                    (stored_ranges(cx, &topic), cx.traffic.reader(topic.id, &group));
                Ok(Some(TopicLag {
                    queues: queue_lags(cx, progress, (topic.id, &group), &ranges).collect(),
                    is_broadcast: is_broadcast(cx, progress, topic.id, &group),
                    outgoing: reader.map(|reader| reader.outgoing(now)).unwrap_or_default(),
                }))
            });
            match answer.await? {
                Some(lag) => return Ok(lag),
                None => self.next_turn().await,
            }
        }
    }
}
