//! The broker's figures and settings, under the names that RocketMQ's tools read.

use super::request::Request;
use super::response::{Answer, Response};
use crate::broker::BrokerError;
use crate::broker::status::Mornings;
use crate::metrics::{Reading, Span};
use crate::wire::codes::response as code;
use bytesize::ByteSize;
use serde_json::json;
use std::collections::BTreeMap;
use std::fmt::Write;

/// Waits in RocketMQ's thread pools and for its locks, which ringmq does not have. A timer and
/// a message are indexed before their ack. `mqadmin clusterList` prints all of these.
const ALWAYS_ZERO: [&str; 9] = [
    "sendThreadPoolQueueSize",
    "sendThreadPoolQueueHeadWaitTimeMills",
    "pullThreadPoolQueueSize",
    "pullThreadPoolQueueHeadWaitTimeMills",
    "ackThreadPoolQueueSize",
    "ackThreadPoolQueueHeadWaitTimeMills",
    "pageCacheLockTimeMills",
    "dispatchBehindBytes",
    "timerOffsetBehind",
];

fn rates(reading: &Reading) -> String {
    let spans = [reading.recent, reading.minute, reading.hour];
    spans.map(|span| format!("{:.2}", span.per_second)).join(" ")
}

pub(super) async fn table(request: Request) -> Answer {
    let broker = &request.broker;
    let (store, timers) = (broker.survey_store().await?, broker.timer_figures().await?);
    let (mornings, (put, got)) = (broker.mornings().await?, broker.total_traffic().await?);
    let sum = |count: fn(&Mornings) -> u64| mornings.iter().map(count).sum::<u64>().to_string();
    let (now, disk_bytes) = (broker.now(), store.space.used + store.space.available);
    let [total, free] = [disk_bytes, store.space.available].map(ByteSize);
    let is_draining = broker.catalog().is_draining;
    // Tools read every value as text.
    let mut table = BTreeMap::from([
        ("brokerVersionDesc", concat!("ringmq ", env!("CARGO_PKG_VERSION")).into()),
        ("brokerActive", true.to_string()),
        ("draining", is_draining.to_string()),
        ("bootTimestamp", (now.wall - now.uptime.as_millis() as i64).to_string()),
        ("putTps", rates(&put)),
        ("getTransferredTps", rates(&got)),
        // RocketMQ 4's spelling.
        ("getTransferedTps", rates(&got)),
        ("getTotalTps", rates(&got)),
        ("putMessageSizeTotal", put.bytes.to_string()),
        ("msgPutTotalYesterdayMorning", sum(|shard| shard.yesterday.0)),
        ("msgPutTotalTodayMorning", sum(|shard| shard.today.0)),
        ("msgPutTotalTodayNow", put.messages.to_string()),
        ("msgGetTotalYesterdayMorning", sum(|shard| shard.yesterday.1)),
        ("msgGetTotalTodayMorning", sum(|shard| shard.today.1)),
        ("msgGetTotalTodayNow", got.messages.to_string()),
        ("commitLogMinOffset", store.log.start.0.to_string()),
        ("commitLogMaxOffset", store.log.end.0.to_string()),
        (
            "commitLogDiskRatio",
            format!("{:.4}", store.space.used as f64 / disk_bytes.max(1) as f64),
        ),
        ("commitLogDirCapacity", format!("Total : {total}, Free : {free}.")),
        ("timerCongestNum", broker.waiting_timers().await?.to_string()),
        ("timerReadBehind", timers.behind.as_secs().to_string()),
        ("timerEnqueueTps", format!("{:.2}", timers.added.recent.per_second)),
        ("timerDequeueTps", format!("{:.2}", timers.released.recent.per_second)),
        ("filterDisagreements", broker.filter_disagreements().await?.to_string()),
    ]);
    table.extend(store.oldest_store_time.map(|at| ("earliestMessageTimeStamp", at.to_string())));
    table.extend(ALWAYS_ZERO.map(|name| (name, "0".into())));
    Ok(Response::json(&json!({ "table": table })))
}

pub(super) async fn holdings(request: Request) -> Answer {
    let after = request.header.field("after").unwrap_or("");
    Ok(Response::json(&request.broker.holdings(after).await?))
}

pub(super) async fn set_draining(request: Request) -> Answer {
    request.broker.set_draining(request.required("draining")?).await?;
    if let Some(cluster) = &request.cluster {
        cluster.publish_all().await;
    }
    Ok(Response::success())
}

/// As a Java properties file.
pub(super) async fn config(request: Request) -> Answer {
    let host = request.session.store_host;
    let dialled = [("brokerIP1", host.ip().to_string()), ("listenPort", host.port().to_string())];
    let mut text = String::new();
    for (name, value) in request.broker.settings().properties.iter().chain(&dialled) {
        write!(text, "{name}=").expect("a string takes any text");
        for unit in value.encode_utf16() {
            match u8::try_from(unit) {
                Ok(byte) if byte.is_ascii_graphic() && byte != b'\\' => text.push(byte.into()),
                _ => write!(text, "\\u{unit:04X}").expect("a string takes any text"),
            }
        }
        text.push('\n');
    }
    let version = json!({ "counter": 0, "stateVersion": 0, "timestamp": 0 });
    Ok(Response::text_body(text).text("version", version.to_string()))
}

impl Request {
    /// What a group has been handed of a topic.
    pub async fn deliveries(&self, topic: &str, group: &str) -> Result<Reading, Response> {
        let topic = self.broker.catalog().topic(topic)?.id;
        Ok(self.broker.topic_traffic(topic).await?.outgoing.remove(group).unwrap_or_default())
    }
}

pub(super) async fn traffic(request: Request) -> Answer {
    let (broker, key) = (&request.broker, request.text("statsKey")?);
    let reading = match request.text("statsName")? {
        "TOPIC_PUT_NUMS" => {
            let topic = broker.catalog().topic(key)?.id;
            broker.topic_traffic(topic).await?.incoming
        }
        "GROUP_GET_NUMS" => {
            let wrong = || Response::new(code::INVALID_PARAMETER, "statsKey must be TOPIC@GROUP");
            let (topic, group) = key.split_once('@').ok_or_else(wrong)?;
            request.deliveries(topic, group).await?
        }
        "BROKER_PUT_NUMS" => broker.total_traffic().await?.0,
        "BROKER_GET_NUMS" => broker.total_traffic().await?.1,
        other => return Err(BrokerError::NotSupported(format!("the figure {other:.64}")).into()),
    };
    let item = |span: Span| json!({ "sum": span.messages, "tps": span.per_second });
    Ok(Response::json(&json!({
        "statsMinute": item(reading.minute),
        "statsHour": item(reading.hour),
        "statsDay": item(reading.day),
    })))
}
