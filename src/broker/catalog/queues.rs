//! Keeps a change to a topic's queues from leaving messages where no consumer can read them.

use super::definitions::{Topic, TopicConfig};
use crate::broker::admin::lag::{queue_lags, stored_ranges};
use crate::broker::consume::progress::Progress;
use crate::broker::{Broker, BrokerError, BrokerResult, Context};
use crate::model::names;
use std::collections::BTreeSet;
use std::sync::Arc;

impl TopicConfig {
    pub(super) fn check_queues_are_readable(&self) -> BrokerResult<()> {
        let Self { read_queues: read, write_queues: write, .. } = self;
        match write > read {
            true => Err(BrokerError::BadParameter(format!(
                "with {write} write queues and {read} read queues, no consumer would get some \
                 messages; have at least as many read queues as write queues"
            ))),
            false => Ok(()),
        }
    }
}

/// Whether every message in the queues from `first` on has been consumed.
fn check_consumed(
    cx: &Context<'_>,
    progress: &Progress,
    topic: &Topic,
    first: u32,
) -> BrokerResult<()> {
    let name = &topic.name;
    let mut groups: BTreeSet<_> =
        progress.groups_of(topic.id).chain(cx.catalog.subscribers(name)).collect();
    groups.retain(|group| {
        cx.catalog.find_group(group).is_some() && !names::TOOL_GROUPS.contains(&&***group)
    });
    let ranges = stored_ranges(cx, topic);
    let mut worst = vec![None; ranges.len()];
    for group in groups {
        for (worst, queue) in
            worst.iter_mut().zip(queue_lags(cx, progress, (topic.id, group), &ranges))
        {
            *worst = Some((queue.lag.total(), group)).max(*worst);
        }
    }
    for (queue, (range, worst)) in ranges.iter().zip(worst).enumerate().skip(first as usize) {
        let (cause, group) = match worst {
            Some((lag @ 1.., group)) => {
                (format!("group {group:?} has not consumed {lag}"), &**group)
            }
            None if !range.is_empty() => ("no group has consumed the".into(), "GROUP"),
            _ => continue,
        };
        return Err(BrokerError::BadParameter(format!(
            "{cause} messages in queue {queue}, which could then not be read; first run \
                 `ringmq topic update {name} --write-queues {first}` and let them be consumed, or \
                 skip them with `ringmq group reset {group} --topic {name} --queue {queue} --to end`"
        )));
    }
    Ok(())
}

impl Broker {
    async fn check_consumed(&self, topic: &Arc<Topic>, first: u32) -> BrokerResult<()> {
        let topic = topic.clone();
        self.query(self.owner_of(topic.id), move |services, cx| {
            check_consumed(cx, &services.progress, &topic, first)
        })
        .await
    }

    async fn replace_config(&self, old: Arc<Topic>, config: TopicConfig) -> BrokerResult<()> {
        self.change_catalog(move |catalog| match catalog.topic_by_id(old.id) {
            Some(topic) if topic.config == old.config => {
                catalog.decide_topic(old.name.clone(), config, None)
            }
            _ => Err(BrokerError::Busy("the topic has just been changed by someone else")),
        })
        .await
    }

    /// Changes a topic to one with fewer read queues, unless a message would be left unread.
    pub(super) async fn remove_queues(&self, old: Arc<Topic>, new: Arc<Topic>) -> BrokerResult<()> {
        let kept = new.config.read_queues;
        self.check_consumed(&old, kept).await?;
        self.replace_config(old.clone(), new.config.clone()).await?;
        // A send may have come between the check and the change. None can come now.
        let checked = self.check_consumed(&old, kept).await;
        if checked.is_err() {
            self.replace_config(new, old.config.clone()).await?;
        }
        checked
    }
}
