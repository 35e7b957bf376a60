//! `/metrics`. A name that starts with `rocketmq_` is one that Apache RocketMQ's broker has.

mod cap;
mod exposition;
mod replica;
mod series;
mod usage;

pub(super) use series::CounterCaps;

use super::HttpState;
use super::machine::Usage;
use super::reply::{Answer, Content, Failure};
use super::request::Request;
use crate::broker::admin::lag::is_tools_group;
use crate::broker::catalog::Group;
use crate::broker::consume::pull::StoppedQueues;
use crate::broker::membership::Role;
use crate::broker::{Broker, BrokerResult};
use crate::metrics::{Distribution, Metrics, Stage, counters};
use crate::wire::usage::UsageReport;
use exposition::{Exposition, Value};
use series::{Key, Series};
use std::collections::BTreeMap;
use std::sync::{Arc, PoisonError};
use std::time::Duration;

pub(super) async fn scrape(Request { broker, cluster, state, .. }: Request) -> Answer {
    let settings = broker.settings();
    let mut out = Exposition::new(&[
        ("cluster", &settings.cluster),
        ("node_type", "broker"),
        ("node_id", &settings.broker_name),
    ]);
    let served = match Served::gather(&broker, &state).await {
        // Only the leader of a replica set has these.
        Err(_) if !broker.is_leading() => None,
        other => Some(other?),
    };
    let set = state.set_status();
    write_broker(&mut out, &broker);
    let own_disk = set.as_ref().and_then(|set| set.member(&set.address)?.disk);
    let is_full = served.as_ref().map(|it| it.is_disk_full).or(own_disk.map(|disk| disk.is_full));
    if let Some(is_full) = is_full {
        out.gauge("ringmq_disk_full", "1 while the disk has no room for sends").value(is_full);
    }
    if let Some(end) = state.tls.certificate_expiry() {
        out.gauge("ringmq_certificate_expiry_timestamp_seconds", "When that of --tls-cert expires")
            .value(end.max(0).cast_unsigned() / 1000);
    }
    if let Some(cluster) = cluster {
        let family =
            out.gauge("ringmq_name_server_registered", "1 while the name server has this broker");
        for (address, registration) in cluster.registration_statuses() {
            family.sample(&[("name_server", address)], registration.is_registered);
        }
    }
    let shared = state.clone();
    let finish = move || {
        served.into_iter().for_each(|served| served.write(&mut out, &shared));
        set.iter().for_each(|set| replica::write(&mut out, set, &shared.metrics));
        write_timings(&mut out, &shared.metrics, set.is_some());
        write_process(&mut out, &shared);
        Content { kind: exposition::CONTENT_TYPE, body: out.finish().into() }
    };
    state.blocking_pool.run(finish).await
}

/// The figures that come from the shards' services.
struct Served {
    topics: usize,
    groups: usize,
    producers: usize,
    is_disk_full: bool,
    filter_disagreements: u64,
    series: Series,
    stopped: Vec<StoppedQueues>,
    usage: UsageReport,
    oldest_transaction: Duration,
}

impl Served {
    async fn gather(broker: &Broker, state: &Arc<HttpState>) -> Result<Self, Failure> {
        let (all_groups, topics) = (broker.all_groups().await, broker.catalog().topics().len());
        let groups = all_groups.len();
        let producers = broker.member_counts(Role::Producer).await?.iter().map(|it| it.1).sum();
        let members = broker.member_counts(Role::Consumer).await?;
        let all_stats = broker.topic_stats(broker.all_topics().await).await?;
        let (losses, shared) = (broker.retention_losses().await?, state.clone());
        let choose = move || {
            let mut caps = shared.counter_caps.lock().unwrap_or_else(PoisonError::into_inner);
            Series::of(&all_stats, &members_by_group(&all_groups, members), &losses, &mut caps)
        };
        let mut series = state.blocking_pool.run(choose).await?;
        series.lag_times = lag_times(broker, &series.lags.named).await?;
        Ok(Self {
            topics,
            groups,
            producers,
            is_disk_full: broker.is_disk_full().await?,
            filter_disagreements: broker.filter_disagreements().await?,
            series,
            stopped: broker.all_stopped_queues().await?,
            usage: broker.usage().await?,
            oldest_transaction: broker.age_of_oldest_transaction().await?,
        })
    }

    fn write(self, out: &mut Exposition, state: &HttpState) {
        out.gauge("rocketmq_topic_number", "Topics").value(self.topics);
        out.gauge("rocketmq_consumer_group_number", "Consumer groups").value(self.groups);
        out.gauge("rocketmq_producer_connections", "Members of producer groups")
            .value(self.producers);
        out.counter("ringmq_filter_disagreements_total", "Members that joined with another filter")
            .value(self.filter_disagreements);
        self.series.write(out);
        series::write_stopped_queues(out, self.stopped);
        out.gauge("ringmq_oldest_open_transaction_seconds", "Its age, or 0 if there is none")
            .value(self.oldest_transaction.as_secs());
        let mut caps = state.counter_caps.lock().unwrap_or_else(PoisonError::into_inner);
        usage::write(out, self.usage, &mut caps.usage);
    }
}

/// A group that has no members is counted too, so that an alert can see the 0.
fn members_by_group(
    groups: &[Arc<Group>],
    counts: Vec<(Arc<str>, usize)>,
) -> Vec<(Arc<str>, usize)> {
    let names = groups.iter().map(|group| &group.group_name).filter(|name| !is_tools_group(name));
    let mut all: BTreeMap<_, _> = names.map(|name| (name.clone(), 0)).collect();
    all.extend(counts);
    all.into_iter().collect()
}

async fn lag_times(broker: &Broker, lags: &[(Key, [u64; 2])]) -> BrokerResult<Vec<(Key, u64)>> {
    let (mut times, mut behind) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for (key, [lag, _]) in lags {
        let Key { topic: Some((_, topic)), group: Some(group) } = key else { continue };
        match lag {
            0 => times.push((key.clone(), 0)),
            _ => behind.entry(*topic).or_default().push((key, group)),
        }
    }
    for (topic, rows) in behind {
        let groups = rows.iter().map(|row| row.1.clone()).collect();
        let oldest = broker.oldest_unfinished(topic, groups).await?;
        let age = |time| broker.now().wall.saturating_sub(time).max(0).cast_unsigned();
        times.extend(
            rows.iter().zip(oldest).filter_map(|(row, time)| Some((row.0.clone(), age(time?)))),
        );
    }
    Ok(times)
}

fn write_broker(out: &mut Exposition, broker: &Broker) {
    let started = broker.now().wall - broker.now().uptime.as_millis() as i64;
    out.gauge("ringmq_build_info", "The broker's version")
        .sample(&[("version", env!("CARGO_PKG_VERSION"))], 1u64);
    out.gauge("process_start_time_seconds", "When the broker started")
        .value(u64::try_from(started / 1000).unwrap_or(0));
    for counter in counters::ALL {
        out.counter(counter.name, counter.help).value(counter.get());
    }
}

fn write_timings(out: &mut Exposition, metrics: &Metrics, is_member: bool) {
    let totals = metrics.totals();
    out.histogram("ringmq_send_seconds", "From reading a send to queueing its reply")
        .value(&totals.sends);
    let stages =
        out.histogram("ringmq_send_stage_seconds", "The time that sends spent in each stage");
    for stage in Stage::ALL.into_iter().filter(|&it| is_member || it != Stage::Replicate) {
        stages.sample(&[("stage", stage.name())], &totals.stages[stage as usize]);
    }
    let stalls =
        out.histogram("ringmq_executor_stall_seconds", "How late an executor answered a probe");
    for (number, core) in metrics.cores.iter().enumerate() {
        stalls.sample(&[("core", &number.to_string())], &Distribution::of(&core.stalls));
    }
}

fn write_process(out: &mut Exposition, state: &HttpState) {
    let usage = Usage::measure(&state.layout);
    out.counter("process_cpu_seconds_total", "CPU time used")
        .value(Value::Seconds(usage.cpu_seconds));
    for (name, help, bytes) in [
        ("process_resident_memory_bytes", "Memory in use", usage.resident_bytes),
        ("ringmq_disk_free_bytes", "Free space under the store", usage.disk_free_bytes),
        ("ringmq_disk_size_bytes", "Size of the store's file system", usage.disk_size_bytes),
    ] {
        bytes.into_iter().for_each(|bytes| out.gauge(name, help).value(bytes));
    }
    if let Some(bytes) = usage.log_bytes {
        out.gauge("rocketmq_storage_size_bytes", "Bytes of the CommitLog's files")
            .sample(&series::STORAGE, bytes);
    }
}
