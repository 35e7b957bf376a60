//! The broker's figures, as request 28 gives them. rocketmq-exporter drops them all if one that it
//! knows is missing or has another form.

use crate::api::remoting::request::Request;
use crate::api::remoting::response::{Answer, Response};
use crate::broker::admin::stats::DailyCounters;
use crate::broker::{Broker, BrokerResult};
use crate::metrics::{Distribution, Metrics, Reading, counters};
use crate::store::StoreStats;
use crate::wire::header::VERSION;
use bytesize::ByteSize;
use serde_json::json;
use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::Duration;

/// Tools read every value as text.
type Entries = Vec<(&'static str, String)>;

/// These describe RocketMQ's thread pools, its lock and its lag in indexing. ringmq has no such
/// pool or lock, and it indexes a timer or a message before the ack. Nor does it have a time
/// before which it refuses sends.
const ALWAYS_ZERO: [&str; 17] = [
    "sendThreadPoolQueueSize",
    "sendThreadPoolQueueCapacity",
    "sendThreadPoolQueueHeadWaitTimeMills",
    "pullThreadPoolQueueSize",
    "pullThreadPoolQueueCapacity",
    "pullThreadPoolQueueHeadWaitTimeMills",
    "queryThreadPoolQueueSize",
    "queryThreadPoolQueueCapacity",
    "queryThreadPoolQueueHeadWaitTimeMills",
    "ackThreadPoolQueueSize",
    "ackThreadPoolQueueCapacity",
    "ackThreadPoolQueueHeadWaitTimeMills",
    "pageCacheLockTimeMills",
    "dispatchBehindBytes",
    "dispatchMaxBuffer",
    "timerOffsetBehind",
    "startAcceptSendRequestTimeStamp",
];

/// RocketMQ's ranges of a send's time, each with its end in milliseconds. One more takes the rest.
const SEND_TIME_RANGES: [(&str, u64); 12] = [
    ("<=0ms", 1),
    ("0~10ms", 10),
    ("10~50ms", 50),
    ("50~100ms", 100),
    ("100~200ms", 200),
    ("200~500ms", 500),
    ("500ms~1s", 1_000),
    ("1~2s", 2_000),
    ("2~3s", 3_000),
    ("3~4s", 4_000),
    ("4~5s", 5_000),
    ("5~10s", 10_000),
];

pub(in crate::api::remoting) async fn table(request: Request) -> Answer {
    let broker = &request.broker;
    let store = broker.store_stats().await?;
    let mut table = BTreeMap::from(ALWAYS_ZERO.map(|name| (name, "0".to_owned())));
    table.extend(of_broker(broker).await?);
    table.extend(of_traffic(broker).await?);
    table.extend(of_timers(broker).await?);
    table.extend(of_store(&store));
    table.extend(broker.metrics().iter().flat_map(|metrics| of_writes(metrics, &store)));
    Ok(Response::json(&json!({ "table": table })))
}

async fn of_broker(broker: &Broker) -> BrokerResult<Entries> {
    let (now, is_draining) = (broker.now(), broker.catalog().is_draining());
    let up = now.uptime.as_secs();
    let (days, hours, minutes, seconds) = (up / 86_400, up / 3_600 % 24, up / 60 % 60, up % 60);
    let stopped: usize = broker.all_stopped_queues().await?.iter().map(|it| it.count).sum();
    Ok(vec![
        // This must be one word, since scripts split the lines of `mqadmin clusterList` at spaces.
        ("brokerVersionDesc", concat!("ringmq-", env!("CARGO_PKG_VERSION")).into()),
        ("brokerVersion", VERSION.to_string()),
        ("brokerActive", true.to_string()),
        ("draining", is_draining.to_string()),
        ("bootTimestamp", (now.wall - now.uptime.as_millis() as i64).to_string()),
        (
            "runtime",
            format!("[ {days} days, {hours} hours, {minutes} minutes, {seconds} seconds ]"),
        ),
        ("filterDisagreements", broker.filter_disagreements().await?.to_string()),
        ("stoppedQueues", stopped.to_string()),
    ])
}

fn rates(reading: &Reading) -> String {
    let spans = [reading.recent, reading.minute, reading.ten_minutes];
    spans.map(|span| format!("{:.2}", span.per_second)).join(" ")
}

async fn of_traffic(broker: &Broker) -> BrokerResult<Entries> {
    let (daily_counters, total) = (broker.daily_counters().await?, broker.total_traffic().await?);
    let sum = |count: fn(&DailyCounters) -> u64| {
        daily_counters.iter().map(count).sum::<u64>().to_string()
    };
    let (put, got, mut all_reads) = (total.incoming, total.outgoing, total.reads);
    all_reads += total.empty_reads;
    Ok(vec![
        ("putTps", rates(&put)),
        ("getTransferredTps", rates(&got)),
        // RocketMQ 4's spelling.
        ("getTransferedTps", rates(&got)),
        ("getFoundTps", rates(&total.reads)),
        ("getMissTps", rates(&total.empty_reads)),
        ("getTotalTps", rates(&all_reads)),
        ("putMessageTimesTotal", put.messages.to_string()),
        ("putMessageSizeTotal", put.bytes.to_string()),
        ("putMessageAverageSize", format!("{:.2}", put.bytes as f64 / put.messages.max(1) as f64)),
        ("msgPutTotalYesterdayMorning", sum(|shard| shard.yesterday.0)),
        ("msgPutTotalTodayMorning", sum(|shard| shard.today.0)),
        ("msgPutTotalTodayNow", put.messages.to_string()),
        ("msgGetTotalYesterdayMorning", sum(|shard| shard.yesterday.1)),
        ("msgGetTotalTodayMorning", sum(|shard| shard.today.1)),
        ("msgGetTotalTodayNow", got.messages.to_string()),
    ])
}

async fn of_timers(broker: &Broker) -> BrokerResult<Entries> {
    let timers = broker.timer_figures().await?;
    Ok(vec![
        ("timerCongestNum", broker.waiting_timers().await?.to_string()),
        ("timerReadBehind", timers.behind.as_secs().to_string()),
        ("timerEnqueueTps", format!("{:.2}", timers.added.recent.per_second)),
        ("timerDequeueTps", format!("{:.2}", timers.released.recent.per_second)),
    ])
}

fn of_store(store: &StoreStats) -> Entries {
    let disk_bytes = store.space.used + store.space.available;
    let [total, free] = [disk_bytes, store.space.available].map(ByteSize);
    let used_share = format!("{:.4}", store.space.used as f64 / disk_bytes.max(1) as f64);
    vec![
        ("commitLogMinOffset", store.log.start.0.to_string()),
        ("commitLogMaxOffset", store.log.end.0.to_string()),
        // ringmq's own. The log has gaps, so the two above do not give its size.
        ("logBytes", (store.sealed_bytes + store.unsealed_bytes).to_string()),
        ("commitLogDiskRatio", used_share.clone()),
        ("consumeQueueDiskRatio", used_share),
        ("commitLogDirCapacity", format!("Total : {total}, Free : {free}.")),
        ("getMessageEntireTimeMax", counters::LONGEST_DISK_READ.get().as_millis().to_string()),
        // RocketMQ's values for a log with no message, and for a broker with no pool of buffers.
        ("earliestMessageTimeStamp", store.oldest_store_time.unwrap_or(-1).to_string()),
        ("remainTransientStoreBufferNumbs", i32::MAX.to_string()),
    ]
}

fn of_writes(metrics: &Metrics, store: &StoreStats) -> Entries {
    let sends = metrics.sends_of_last_minute();
    let millis = |share| {
        let time = sends.quantile(share).unwrap_or_default().min(metrics.longest_send());
        format!("{:.2}", time.as_secs_f64() * 1e3)
    };
    let unsynced = store.log.end.0.saturating_sub(metrics.synced_until());
    vec![
        ("putMessageEntireTimeMax", metrics.longest_send().as_millis().to_string()),
        ("putMessageDistributeTime", send_time_ranges(&sends)),
        ("putLatency99", millis(0.99)),
        ("putLatency999", millis(0.999)),
        // The exporter takes the number for bytes, whatever unit follows it.
        ("remainHowManyDataToFlush", format!("{unsynced} B")),
    ]
}

fn send_time_ranges(sends: &Distribution) -> String {
    let (mut text, mut faster) = (String::new(), 0);
    for (name, end) in SEND_TIME_RANGES {
        let count = sends.count_up_to(Duration::from_millis(end)) - faster;
        write!(text, "[{name}]:{count} ").expect("a string takes any text");
        faster += count;
    }
    text + &format!("[10s~]:{}", sends.count() - faster)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metrics::Histogram;

    #[test]
    fn each_send_is_counted_in_the_range_of_its_time() {
        let times = Histogram::default();
        for (micros, sends) in [(300, 5), (70_000, 2), (2_600_000, 3), (90_000_000, 1)] {
            times.record(Duration::from_micros(micros), sends);
        }
        let text = send_time_ranges(&Distribution::of(&times));
        let filled: Vec<_> = text.split(' ').filter(|range| !range.ends_with(":0")).collect();
        assert_eq!(filled, ["[<=0ms]:5", "[50~100ms]:2", "[2~3s]:3", "[10s~]:1"]);
    }
}
