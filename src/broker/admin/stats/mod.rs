//! What has gone into each topic and out to each group since the start, and what each group has
//! left to consume. The counts are in memory only.

mod daily;
mod topics;
mod traffic;

pub use daily::DailyCounters;
pub use topics::{GroupStats, TopicStats};
pub(in crate::broker) use traffic::{
    Delivery, Puller, Traffic, TrafficCleanup, count_pull, note_commit,
};

use crate::broker::{Broker, BrokerResult, Context};
use crate::metrics::{Metrics, Reading};
use crate::model::TopicId;
use crate::store::StoreStats;
use crate::wire::properties::RETRY_TOPIC;
use crate::wire::record::Record;
use std::sync::Arc;

#[derive(Clone, Debug, Default)]
pub struct TopicTraffic {
    pub incoming: Reading,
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

impl Broker {
    pub async fn topic_traffic(&self, topic: TopicId) -> BrokerResult<TopicTraffic> {
        self.query(self.owner_of(topic), move |_, Context { traffic, now, .. }| {
            Ok(TopicTraffic { incoming: traffic.incoming(topic, now.uptime) })
        })
        .await
    }

    /// The topic's messages that have been handed to the group.
    pub async fn delivered(&self, topic: TopicId, group: Arc<str>) -> BrokerResult<Reading> {
        self.query(self.owner_of(topic), move |_, Context { traffic, now, .. }| {
            Ok(traffic.reader(topic, &group).map(|it| it.outgoing(now.uptime)).unwrap_or_default())
        })
        .await
    }

    pub async fn total_traffic(&self) -> BrokerResult<TotalTraffic> {
        let mut total = TotalTraffic::default();
        for part in self.query_all(|_, cx| cx.traffic.total(cx.now.uptime)).await? {
            total.incoming += part.incoming;
            total.outgoing += part.outgoing;
            total.reads += part.reads;
            total.empty_reads += part.empty_reads;
        }
        Ok(total)
    }

    /// A retry that fails again counts for the topic that it first came from.
    pub fn count_send_back(&self, group: &Arc<str>, record: &Record<'_>) {
        let name = record.property(RETRY_TOPIC).unwrap_or(record.topic);
        let Some(topic) = self.catalog().find_topic(name).map(|topic| topic.id) else { return };
        let group = group.clone();
        self.tell(self.owner_of(topic), move |_, cx| {
            if let Some(reader) = cx.traffic.reader_to_count(cx.catalog, topic, &group) {
                reader.sent_back.get_or_insert_default().add(1, 0, cx.now.uptime);
            }
        });
    }

    /// The topic's messages that the group has sent back.
    pub async fn sent_back(&self, topic: TopicId, group: Arc<str>) -> BrokerResult<Reading> {
        self.query(self.owner_of(topic), move |_, Context { traffic, now, .. }| {
            let meter = traffic.reader(topic, &group).and_then(|reader| reader.sent_back.as_ref());
            Ok(meter.map(|meter| meter.read(now.uptime)).unwrap_or_default())
        })
        .await
    }

    /// Lets this core's connections show what all the cores have timed.
    pub fn show_metrics(&self, metrics: Arc<Metrics>) {
        self.with_context(|cx| cx.traffic.metrics = Some(metrics));
    }

    pub fn metrics(&self) -> Option<Arc<Metrics>> {
        self.shard().traffic().metrics.clone()
    }

    /// Of each shard.
    pub async fn daily_counters(&self) -> BrokerResult<Vec<DailyCounters>> {
        self.query_all(|_, cx| cx.traffic.daily).await
    }

    pub async fn store_stats(&self) -> BrokerResult<StoreStats> {
        // A shard hears only of the entries of its own topics.
        let ends = self.query_all(|_, cx| cx.store.applied()).await?;
        let end = ends.into_iter().max().unwrap_or_default();
        self.read(TopicId::EVERY_SHARD, move |store| store.stats(end)).await
    }
}
