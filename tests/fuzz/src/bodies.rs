//! JSON bodies as RocketMQ writes them: a peer's answers, and the mappings of static topics.

use crate::{Check, texts};
use ringmq::broker::Broker;
use ringmq::broker::catalog::TopicConfig;
use ringmq::client::Incoming;
use ringmq::cluster::{own_broker_data, with_own_part};
use ringmq::model::mapping::Mapping;
use ringmq::wire::bodies::{ClusterInfo, Route};
use ringmq::wire::header::Header;
use ringmq::wire::java_json::quote_keys;
use ringmq::wire::mapping::MappingDetail;
use serde_json::Value;
use support::simulation::World;

pub const ANSWERS: Check = Check { run: read_answer, seeds: || texts(&ANSWER_SEEDS) };
pub const MAPPINGS: Check = Check { run: put_mappings, seeds: mapping_seeds };

const ANSWER_SEEDS: [&str; 3] = [
    r#"{"brokerDatas":[{"cluster":"c","brokerName":"b","brokerAddrs":{0:"127.0.0.1:1"},
        "enableActingMaster":false}],"filterServerTable":{},"queueDatas":[{"brokerName":"b",
        "perm":6,"readQueueNums":2,"writeQueueNums":2,"topicSysFlag":0}]}"#,
    r#"{"brokerAddrTable":{"b":{"cluster":"c","brokerName":"b","brokerAddrs":{0:"[::1]:1"}}},
        "clusterAddrTable":{"c":["b"]}}"#,
    r#"{"offsetTable":{{"brokerName":"b","queueId":0,"topic":"t"}:{"maxOffset":7}}}"#,
];
const TOPIC: &str = "ledger";

fn read_answer(bytes: &[u8]) {
    if serde_json::from_slice::<Value>(bytes).is_ok() {
        assert_eq!(quote_keys(bytes), bytes);
    }
    let answer = Incoming { header: Header::default(), body: bytes.into() };
    drop((answer.json::<ClusterInfo>(), answer.offset_table::<Value>(), answer.records()));
    let Ok(route) = answer.json::<Route>() else { return };
    crate::live::with_broker(|world| {
        let own = world.run(async |broker| own_broker_data(&broker, "127.0.0.1:1"));
        let route = with_own_part(route, None, own.clone());
        assert!(route.broker_datas.iter().all(|data| data.broker_name != own.broker_name));
    });
}

/// The queue is here in epoch 1, has moved away in 2, and is back in 3.
pub fn moved_mapping(epoch: usize) -> String {
    let link = |(number, broker): (usize, &str)| {
        let first = number * 10_000;
        format!(r#"{{"gen":{number},"bname":"{broker}","queueId":{number},"logicOffset":{first}}}"#)
    };
    let owners = ["broker-a", "b", "broker-a"].into_iter().take(epoch);
    let chain = owners.enumerate().map(link).collect::<Vec<_>>().join(",");
    let head = format!(r#""topic":"t","totalQueues":2,"bname":"broker-a","epoch":{epoch}"#);
    format!(r#"{{{head},"hostedQueues":{{0:[{chain}]}}}}"#)
}

pub fn read_mapping(json: &[u8]) -> Option<Mapping> {
    serde_json::from_slice::<MappingDetail>(&quote_keys(json)).ok()?.into_mapping().ok()
}

fn mapping_seeds() -> Vec<Vec<u8>> {
    let [first, second, third] = [1, 2, 3].map(moved_mapping);
    texts(&[&format!("{first}\n{second}\n{third}"), &format!("{third}\n {first}")])
}

/// A line is a mapping, forced if it starts with a space. What is taken is there after a restart.
fn put_mappings(bytes: &[u8]) {
    let read = |line: &[u8]| Some((read_mapping(line)?, line.starts_with(b" ")));
    let mappings: Vec<_> = bytes.split(|&byte| byte == b'\n').filter_map(read).collect();
    if mappings.is_empty() {
        return;
    }
    let mut world = World::start(1, |config| config.store.shards = 1);
    for (mapping, is_forced) in mappings {
        let before = held(&mut world);
        let configure = |_: Option<&TopicConfig>| Ok(TopicConfig::with_queues(4));
        let put =
            async |it: Broker| it.put_static_topic(TOPIC, configure, mapping, is_forced).await;
        if world.run(put).is_err() {
            assert_eq!(held(&mut world), before);
        }
    }
    let before = held(&mut world);
    world.power_cut();
    world.restart();
    assert_eq!(held(&mut world), before);
}

fn held(world: &mut World) -> Option<Mapping> {
    world.run(async |broker| broker.catalog().find_topic(TOPIC)?.mapping.as_deref().cloned())
}
