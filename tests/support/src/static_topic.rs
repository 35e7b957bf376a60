//! Requests about the static topic `ledger`, as RocketMQ's tools and its Java client make them.

use super::bodies;
use ringmq::client::{Connection, Pull, Request};
use ringmq::wire::codes::{request, response};
use serde_json::{Value, json};

pub const TOPIC: &str = "ledger";
/// The first offset of a link that is not open yet.
pub const UNDECIDED: i64 = -1;

/// A broker, its physical queue and the first logic offset. Its generation is its index.
pub type Link<'a> = (&'a str, u32, i64);

/// Gives `broker` the chains of the logic queues from 0 up.
pub fn mapping(broker: &str, epoch: i64, chains: &[&[Link<'_>]]) -> Request {
    let item = |(generation, &(name, queue, first)): (usize, &Link<'_>)| {
        json!({
            "gen": generation, "bname": name, "queueId": queue, "logicOffset": first,
            "startOffset": 0, "endOffset": -1, "timeOfStart": -1, "timeOfEnd": -1,
        })
    };
    let hosted = chains.iter().enumerate().map(|(id, links)| {
        format!("{id}:{}", Value::from_iter(links.iter().enumerate().map(item)))
    });
    let own = chains.iter().copied().flatten().filter(|link| link.0 == broker);
    let queues = own.map(|link| link.1 + 1).max().unwrap_or(0);
    let body = format!(
        r#"{{"bname":"{broker}","currIdMap":{{}},"dirty":false,"epoch":{epoch},"hostedQueues":{{{}}},"scope":"__global__","topic":"{TOPIC}","totalQueues":{}}}"#,
        hosted.collect::<Vec<_>>().join(","),
        chains.len(),
    );
    Request { code: request::UPDATE_STATIC_TOPIC, ..Request::create_topic(TOPIC, queues) }
        .body(body)
}

pub fn mapping_on(broker: &mut Connection) -> Value {
    let config = Request::new(request::TOPIC_CONFIG).field("topic", TOPIC).field("lo", true);
    broker.call_ok(&config).unwrap().member("mappingDetail").unwrap()
}

/// The logic offsets and the bodies from an offset to the end. `shape` changes each pull.
pub fn read_with(
    leader: &mut Connection,
    queue: u32,
    mut offset: u64,
    shape: impl Fn(Request) -> Request,
) -> Vec<(u64, String)> {
    let mut all = Vec::new();
    loop {
        let pull = shape(Request::pull(&Pull::new("readers", TOPIC, queue, offset)));
        let answer = leader.call(&pull).unwrap();
        match answer.code() {
            response::PULL_NOTHING_NEW => return all,
            response::SUCCESS | response::PULL_AGAIN => {}
            code => panic!("code {code} at offset {offset}: {}", answer.remark()),
        }
        let delta: u64 = answer.parse("offsetDelta").unwrap();
        let records = answer.records().unwrap();
        all.extend(records.iter().map(|it| it.stamp.queue_offset.0 + delta).zip(bodies(&answer)));
        offset = answer.parse("nextBeginOffset").unwrap();
    }
}

pub fn read_from(leader: &mut Connection, queue: u32, offset: u64) -> Vec<(u64, String)> {
    read_with(leader, queue, offset, |pull| pull)
}

/// What `read_from` gives for these offsets, if each message's body is its offset.
pub fn numbered(offsets: impl IntoIterator<Item = u64>) -> Vec<(u64, String)> {
    offsets.into_iter().map(|offset| (offset, offset.to_string())).collect()
}
