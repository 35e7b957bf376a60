//! Emptying a broker: it refuses new messages, and says what it still holds.
//!
//! Work that it has taken goes on: timers fire, transactions end, and messages that are sent back
//! reach their retry and dead-letter topics.

use super::lag::queue_lags;
use super::unfinished::dead_letters;
use crate::broker::catalog::{Catalog, CatalogEntry, Topic};
use crate::broker::consume::progress::{Lag, Progress};
use crate::broker::{Broker, BrokerError, BrokerResult, BrokerSettings, Context};
use crate::model::{QueueId, names};
use crate::store::QueueKey;
use crate::wire::bodies::PERM_WRITE;
use crate::wire::drain_status::{DrainStatus, GroupBacklog, TopicBacklog};
use std::collections::BTreeSet;
use std::sync::Arc;

/// A page ends after this many topics and groups, which keeps it within a frame.
const ROWS_PER_PAGE: usize = 4096;

impl Catalog {
    /// A topic's permission as routes show it.
    pub fn offered_perm(&self, perm: u32) -> u32 {
        if self.is_draining() { perm & !PERM_WRITE } else { perm }
    }

    /// A topic for failed messages is needed until the last of them is done.
    #[inline]
    pub(in crate::broker) fn check_takes_messages(&self, topic: &str) -> BrokerResult<()> {
        match self.is_draining() && !names::takes_failed_messages(topic) {
            true => Err(refusal()),
            false => Ok(()),
        }
    }

    /// A consumer that gives up sends to any broker in its retry topic's route, even to one that is
    /// empty already. So only a broker with no other to turn to takes such a send.
    #[inline]
    pub(in crate::broker) fn check_takes_send(
        &self,
        topic: &str,
        settings: &BrokerSettings,
    ) -> BrokerResult<()> {
        match self.is_draining() && settings.is_in_cluster {
            true => Err(refusal()),
            false => self.check_takes_messages(topic),
        }
    }
}

/// Producers take it as a reason to try another broker.
fn refusal() -> BrokerError {
    BrokerError::NoPermission("the broker is being drained, and takes no new messages".into())
}

fn backlog_of(cx: &Context<'_>, progress: &mut Progress, topic: &Topic) -> TopicBacklog {
    let id = topic.id;
    let queues = (0..topic.config.queues()).map(|n| QueueKey { topic: id, queue: QueueId(n) });
    let ranges: Vec<_> = queues.map(|key| cx.store.range(key)).collect();
    for group in Vec::from_iter(progress.groups_of(id).cloned()) {
        progress.time_out_idle_pops(id, &group, cx.now.uptime);
    }
    let progress = &*progress;
    let readers = cx.traffic.readers_of(id).map(|reader| reader.0);
    let groups: BTreeSet<_> = progress.groups_of(id).chain(readers).collect();
    let of_group = |group: &Arc<str>| {
        let lag: Lag = queue_lags(cx, progress, (id, group), &ranges).map(|it| it.lag).sum();
        GroupBacklog { group: group.to_string(), ready: lag.ready, in_flight: lag.in_flight }
    };
    let is_retry_topic = topic.name.starts_with(names::RETRY_PREFIX);
    TopicBacklog {
        topic: topic.name.to_string(),
        appended: ranges.iter().map(|range| range.end.0).sum(),
        stored: ranges.iter().map(|range| range.end.0 - range.start.0).sum(),
        marked: dead_letters(cx, progress, topic).marked,
        waiting_retries: if is_retry_topic { cx.state.timers.count_in(id) as u64 } else { 0 },
        last_timer_due: cx.state.timers.last_due(id),
        groups: groups.into_iter().map(of_group).collect(),
    }
}

impl Broker {
    /// Once this has returned for `true`, every send that the broker took is stored.
    pub async fn set_draining(&self, is_draining: bool) -> BrokerResult<()> {
        self.change_catalog(move |catalog| {
            Ok((catalog.is_draining() != is_draining)
                .then_some(CatalogEntry::Draining(is_draining)))
        })
        .await?;
        self.wait_for_all_appends().await
    }

    /// From the topic that follows `after`.
    pub async fn drain_status(&self, after: &str) -> BrokerResult<DrainStatus> {
        let is_draining = self.catalog().is_draining();
        // A drain that was interrupted may not have waited for the last sends.
        if is_draining {
            self.wait_for_all_appends().await?;
        }
        let mut page = DrainStatus {
            is_draining,
            timers: self.waiting_timers().await? as u64,
            transactions: self.open_transactions().await? as u64,
            ..DrainStatus::default()
        };
        let topics: Vec<_> =
            self.catalog().topics_after(after).take(ROWS_PER_PAGE).cloned().collect();
        let mut rows = 0;
        for topic in topics {
            let owner = self.owner_of(topic.id);
            let held = self
                .query(owner, move |services, cx| {
                    Ok(backlog_of(cx, &mut services.progress, &topic))
                })
                .await?;
            rows += 1 + held.groups.len();
            page.more_after = (rows >= ROWS_PER_PAGE).then(|| held.topic.clone());
            if held.appended > 0 || held.last_timer_due.is_some() {
                page.topics.push(held);
            }
            if page.more_after.is_some() {
                break;
            }
            self.next_turn().await;
        }
        Ok(page)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::broker::shard::testing::TestShard;

    #[test]
    fn a_drain_outlasts_a_restart_and_refuses_sends_until_it_ends() {
        let shard = TestShard::new(&[]);
        shard.finish(shard.broker.set_draining(true)).unwrap();
        shard.restart();
        assert!(matches!(shard.send(&[]), Err(BrokerError::NoPermission(_))));

        shard.finish(shard.broker.set_draining(false)).unwrap();
        shard.send(&[]).unwrap();
        assert_eq!(shard.queue_length(), 1);
    }
}
