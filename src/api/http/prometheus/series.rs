//! The metrics that have a topic or a group as a label.

use super::cap::{self, Capped, CounterCap};
use super::exposition::{Exposition, Family};
use crate::broker::admin::lag::Lag;
use crate::broker::admin::stats::TopicStats;
use crate::broker::consume::pull::StoppedQueues;
use crate::broker::retention::Loss;
use crate::metrics::Reading;
use crate::model::{TopicId, names};
use std::collections::HashMap;
use std::sync::Arc;

/// No topic or group can have this name.
pub(super) const REST: &str = "(other)";
/// RocketMQ's labels for a store that is not tiered.
pub(super) const STORAGE: [(&str, &str); 2] =
    [("storage_type", "local"), ("storage_medium", "disk")];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Key {
    pub topic: Option<(Arc<str>, TopicId)>,
    pub group: Option<Arc<str>>,
}

/// Remembers, from one scrape to the next, which keys have a series of their own.
#[derive(Default)]
pub(in crate::api::http) struct CounterCaps {
    incoming: CounterCap<Key>,
    outgoing: CounterCap<Key>,
    dead_letters: CounterCap<Key>,
    losses: CounterCap<Key>,
    pub(super) usage: super::usage::UsageCaps,
}

pub(super) struct Series {
    incoming: Capped<Key>,
    outgoing: Capped<Key>,
    dead_letters: Capped<Key>,
    dead_letters_waiting: Capped<Key>,
    stored: Capped<Key>,
    timers: Capped<Key>,
    transactions: Capped<Key>,
    members: Capped<Key>,
    overdue: Capped<Key>,
    refused: Capped<Key>,
    losses: Capped<Key>,
    /// The whole lag, and the part of it that is in flight.
    pub lags: Capped<Key>,
    /// The age of the oldest unconsumed message in milliseconds, for the keys of `lags` that have
    /// one.
    pub lag_times: Vec<(Key, u64)>,
}

impl Series {
    pub fn of(
        all_stats: &[TopicStats],
        members: &[(Arc<str>, usize)],
        losses: &[Loss],
        counter_caps: &mut CounterCaps,
    ) -> Self {
        let [
            mut incoming,
            mut outgoing,
            mut dead_letters,
            mut waiting,
            mut stored,
            mut timers,
            mut transactions,
            mut lags,
            mut overdue,
            mut refused,
        ] = [const { Vec::new() }; 10];
        let traffic = |reading: &Reading| [reading.messages, reading.bytes];
        let group_key = |group: Arc<str>| Key { topic: None, group: Some(group) };
        for stats in all_stats {
            let name = &stats.topic.name;
            let key = |group| Key { topic: Some((name.clone(), stats.topic.id)), group };
            let dead_of = name.strip_prefix(names::DEAD_LETTER_PREFIX);
            // As in RocketMQ, retries and dead letters are not traffic.
            let is_traffic = dead_of.is_none() && !name.starts_with(names::RETRY_PREFIX);
            incoming.extend(is_traffic.then(|| (key(None), traffic(&stats.incoming))));
            dead_letters
                .extend(dead_of.into_iter().flat_map(|group| dead_letters_of(group, stats)));
            waiting.extend(dead_of.map(|group| (group_key(group.into()), [stats.dead_letters, 0])));
            timers.push((key(None), [stats.timers, 0]));
            transactions.push((key(None), [stats.open_transactions, 0]));
            stored.push((key(None), [stats.stored, 0]));
            refused.extend((stats.overdue > 0).then(|| (key(None), [stats.is_refused.into(), 0])));
            for reader in &stats.groups {
                let key = || key(Some(reader.group.clone()));
                outgoing
                    .extend(is_traffic.then(|| (key(), [reader.messages_out, reader.bytes_out])));
                lags.extend(reader.lag.map(|lag: Lag| (key(), [lag.total(), lag.in_flight])));
                overdue.extend((reader.overdue > 0).then(|| (key(), [reader.overdue, 0])));
            }
        }
        let members = members.iter().map(|it| (group_key(it.0.clone()), [it.1 as u64, 0]));
        Self {
            incoming: counter_caps.incoming.cap(incoming),
            outgoing: counter_caps.outgoing.cap(outgoing),
            dead_letters: counter_caps.dead_letters.cap(dead_letters),
            dead_letters_waiting: cap::largest(waiting),
            stored: cap::largest(stored),
            timers: cap::largest(timers),
            transactions: cap::largest(transactions),
            members: cap::smallest(members.collect()),
            overdue: cap::largest(overdue),
            refused: cap::largest(refused),
            losses: counter_caps.losses.cap(named_losses(losses, all_stats)),
            lags: cap::largest(lags),
            lag_times: Vec::new(),
        }
    }

    pub fn write(&self, out: &mut Exposition) {
        let (first, second): (Figure, Figure) = (|figures| figures[0], |figures| figures[1]);
        out.counter("rocketmq_messages_in_total", "Messages that entered a topic's queues")
            .add_series(&self.incoming, LabelSet::Topic, first);
        out.counter("rocketmq_throughput_in_total", "Bytes of those messages").add_series(
            &self.incoming,
            LabelSet::Topic,
            second,
        );
        out.counter("rocketmq_messages_out_total", "Messages handed to a group").add_series(
            &self.outgoing,
            LabelSet::Both,
            first,
        );
        out.counter("rocketmq_throughput_out_total", "Bytes of those messages").add_series(
            &self.outgoing,
            LabelSet::Both,
            second,
        );
        out.counter("rocketmq_send_to_dlq_messages_total", "Messages that a group dead-lettered")
            .add_series(&self.dead_letters, LabelSet::Both, first);
        out.gauge(
            "ringmq_dead_letters_waiting",
            "Dead letters that were neither replayed nor discarded",
        )
        .add_series(&self.dead_letters_waiting, LabelSet::Group, first);
        out.gauge("ringmq_stored_messages", "Messages that a topic's queues hold").add_series(
            &self.stored,
            LabelSet::Topic,
            first,
        );
        out.gauge("rocketmq_timing_messages", "Timed messages and retries that wait").add_series(
            &self.timers,
            LabelSet::Storage,
            first,
        );
        out.gauge("rocketmq_half_messages", "Open transactions").add_series(
            &self.transactions,
            LabelSet::Topic,
            first,
        );
        out.gauge("rocketmq_consumer_connections", "Members of a consumer group").add_series(
            &self.members,
            LabelSet::Group,
            first,
        );
        out.gauge("rocketmq_consumer_lag_messages", "Messages that a group has not consumed")
            .add_series(&self.lags, LabelSet::Lag, first);
        out.gauge("rocketmq_consumer_inflight_messages", "The part of the lag that members hold")
            .add_series(&self.lags, LabelSet::Lag, second);
        out.gauge("rocketmq_consumer_ready_messages", "The part of the lag that no member holds")
            .add_series(&self.lags, LabelSet::Lag, |[lag, in_flight]| lag - in_flight);
        out.gauge("ringmq_overdue_bytes", "Bytes that a group holds past their retention")
            .add_series(&self.overdue, LabelSet::Both, first);
        out.gauge("ringmq_topic_refused", "1 while a topic refuses sends for its overdue bytes")
            .add_series(&self.refused, LabelSet::Topic, first);
        out.counter(
            "ringmq_retention_lost_messages_total",
            "Unfinished messages that a limit deleted",
        )
        .add_series(&self.losses, LabelSet::Both, first);
        let ages = out
            .gauge("rocketmq_consumer_lag_latency_milliseconds", "Age of the lag's oldest message");
        for (key, millis) in &self.lag_times {
            ages.sample(&labels(Some(key), LabelSet::Lag), *millis);
        }
    }
}

fn named_losses(losses: &[Loss], all_stats: &[TopicStats]) -> Vec<(Key, [u64; 2])> {
    let names: HashMap<_, _> = all_stats.iter().map(|it| (it.topic.id, &it.topic.name)).collect();
    let row = |loss: &Loss| {
        let topic = Some((Arc::clone(names.get(&loss.topic)?), loss.topic));
        Some((Key { topic, group: Some(loss.group.clone()) }, [loss.messages, 0]))
    };
    losses.iter().filter_map(row).collect()
}

/// Counts a group's dead letters by their original topic, with one more row for those where that is
/// not known.
fn dead_letters_of(group: &str, stats: &TopicStats) -> Vec<(Key, [u64; 2])> {
    let row = |first: Option<&Arc<str>>, count| {
        let topic = first.map(|name| (name.clone(), stats.topic.id));
        (Key { topic, group: Some(group.into()) }, [count, 0])
    };
    let unknown = stats.incoming.messages - stats.first_topics.values().sum::<u64>();
    let known = stats.first_topics.iter().map(|(first, &count)| row(Some(first), count));
    known.chain((unknown > 0).then(|| row(None, unknown))).collect()
}

pub(super) fn write_stopped_queues(out: &mut Exposition, all: Vec<StoppedQueues>) {
    let row = |it: StoppedQueues| ((it.group, it.topic, it.cause), [it.count as u64, 0]);
    let Capped { named, rest } = cap::largest(all.into_iter().map(row).collect());
    let named =
        named.iter().map(|((group, topic, cause), sums)| (&**group, &**topic, *cause, *sums));
    let family = out.gauge(
        "ringmq_stopped_queues",
        "Queues that a group does not read, since its members differ",
    );
    for (group, topic, cause, sums) in named.chain(rest.map(|sums| (REST, REST, REST, sums))) {
        family.sample(&[("consumer_group", group), ("topic", topic), ("cause", cause)], sums[0]);
    }
}

type Figure = fn([u64; 2]) -> u64;

/// The labels of a metric.
#[derive(Clone, Copy, PartialEq)]
enum LabelSet {
    Topic,
    Group,
    Both,
    /// Both, and `is_retry`.
    Lag,
    /// The topic, and those of `STORAGE`.
    Storage,
}

fn labels(key: Option<&Key>, label_set: LabelSet) -> Vec<(&'static str, &str)> {
    let topic = key.and_then(|key| key.topic.as_ref()).map_or(REST, |topic| &topic.0);
    let group = key.and_then(|key| key.group.as_deref()).unwrap_or(REST);
    let is_system = names::is_reserved_topic(topic)
        || topic == names::TRACE_TOPIC
        || group.starts_with("CID_RMQ_SYS_");
    let text = |is_so: bool| if is_so { "true" } else { "false" };
    let all = [
        (!matches!(label_set, LabelSet::Topic | LabelSet::Storage))
            .then_some(("consumer_group", group)),
        (label_set != LabelSet::Group).then_some(("topic", topic)),
        (label_set == LabelSet::Lag)
            .then(|| ("is_retry", text(topic.starts_with(names::RETRY_PREFIX)))),
        Some(("is_system", text(is_system))),
    ];
    all.into_iter()
        .flatten()
        .chain(STORAGE.into_iter().filter(|_| label_set == LabelSet::Storage))
        .collect()
}

impl Family {
    fn add_series(&mut self, series: &Capped<Key>, label_set: LabelSet, figure: Figure) {
        let named = series.named.iter().map(|(key, figures)| (Some(key), *figures));
        for (key, figures) in named.chain(series.rest.map(|sums| (None, sums))) {
            self.sample(&labels(key, label_set), figure(figures));
        }
    }
}
