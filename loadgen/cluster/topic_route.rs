//! One topic's route, and the queues that it offers.

use std::collections::BTreeMap;

use ringmq::wire::bodies::{PERM_READ, PERM_WRITE};
use serde::Deserialize;

use crate::settings::MAX_QUEUES;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct TopicRoute {
    queue_datas: Vec<BrokerQueues>,
    topic_queue_mapping_by_broker: Option<BTreeMap<String, Mapping>>,
}

/// One broker's queues of the topic.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct BrokerQueues {
    pub broker_name: String,
    pub read_queue_nums: u32,
    write_queue_nums: u32,
    perm: u32,
}

/// The logic queues that a broker says it leads.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Mapping {
    epoch: i64,
    curr_id_map: BTreeMap<u32, i64>,
}

#[derive(Debug, PartialEq)]
pub struct RouteQueue<'a> {
    pub broker: &'a str,
    pub id: u32,
    pub is_writable: bool,
    /// The epoch of a logic queue's mapping. A mapping with a higher epoch replaces it.
    pub epoch: i64,
}

impl BrokerQueues {
    fn is_readable(&self) -> bool {
        self.perm & PERM_READ != 0
    }

    /// What could not be read back cannot be audited, so it is not sent.
    fn takes_sends(&self) -> bool {
        self.is_readable() && self.perm & PERM_WRITE != 0
    }
}

impl TopicRoute {
    pub fn is_empty(&self) -> bool {
        self.queue_datas.is_empty()
    }

    pub fn is_static(&self) -> bool {
        self.topic_queue_mapping_by_broker.as_ref().is_some_and(|it| !it.is_empty())
    }

    pub fn entries(&self) -> &[BrokerQueues] {
        &self.queue_datas
    }

    fn entry_of(&self, broker: &str) -> Option<&BrokerQueues> {
        self.queue_datas.iter().find(|entry| entry.broker_name == broker)
    }

    pub fn has_queues(&self, broker: &str, count: u32) -> bool {
        self.entry_of(broker).is_some_and(|it| it.read_queue_nums.min(it.write_queue_nums) >= count)
    }

    /// Creating a topic again would undo a wipe of its write permission, or spoil a static one.
    pub fn needs_creating(&self, broker: &str, count: u32) -> bool {
        !self.is_static()
            && !self.has_queues(broker, count)
            && self.entry_of(broker).is_none_or(BrokerQueues::takes_sends)
    }

    /// The queues that can be read.
    pub fn route_queues(&self) -> Vec<RouteQueue<'_>> {
        if self.is_static() { self.logic_queues() } else { self.plain_queues() }
    }

    fn plain_queues(&self) -> Vec<RouteQueue<'_>> {
        let readable = self.queue_datas.iter().filter(|entry| entry.is_readable());
        let route_queues = readable.flat_map(|entry| {
            (0..entry.read_queue_nums).map(move |id| RouteQueue {
                broker: &entry.broker_name,
                id,
                is_writable: entry.takes_sends() && id < entry.write_queue_nums,
                epoch: 0,
            })
        });
        route_queues.take(MAX_QUEUES).collect()
    }

    /// In a move two brokers may claim a queue. A name server also keeps a dead broker's claims.
    fn logic_queues(&self) -> Vec<RouteQueue<'_>> {
        let mut mappings: Vec<_> = self.topic_queue_mapping_by_broker.iter().flatten().collect();
        mappings.sort_by_key(|(_, mapping)| mapping.epoch);
        let mut leaders = BTreeMap::new();
        for (broker, Mapping { epoch, curr_id_map }) in mappings {
            let is_writable = self.entry_of(broker).is_some_and(BrokerQueues::takes_sends);
            let route_queue = |&id| (id, RouteQueue { broker, id, is_writable, epoch: *epoch });
            leaders.extend(curr_id_map.keys().map(route_queue));
        }
        leaders.into_values().collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn entry(broker: &str, read: u32, write: u32, perm: u32) -> Value {
        json!({ "brokerName": broker, "readQueueNums": read, "writeQueueNums": write, "perm": perm })
    }

    fn parse(route: Value) -> TopicRoute {
        serde_json::from_str(&route.to_string()).unwrap()
    }

    fn route_queues(route: &TopicRoute) -> Vec<(&str, u32, bool)> {
        route.route_queues().iter().map(|it| (it.broker, it.id, it.is_writable)).collect()
    }

    #[test]
    fn only_queues_that_can_be_read_back_are_written() {
        let entries = [entry("a", 2, 1, 6), entry("wiped", 1, 1, 4), entry("blind", 1, 1, 2)];
        let route = parse(json!({ "queueDatas": entries, "topicQueueMappingByBroker": null }));

        assert_eq!(route_queues(&route), [("a", 0, true), ("a", 1, false), ("wiped", 0, false)]);
        let needs = ["a", "wiped", "new"].map(|broker| route.needs_creating(broker, 2));
        assert_eq!(needs, [true, false, true]);
    }

    #[test]
    fn the_newest_claim_to_a_logic_queue_wins() {
        let route = parse(json!({
            "queueDatas": [entry("a", 2, 2, 6), entry("b", 2, 2, 6)],
            "topicQueueMappingByBroker": {
                "a": { "epoch": 2000, "currIdMap": { "1": 1 } },
                "b": { "epoch": 1000, "currIdMap": { "0": 0, "1": 1 } },
                "dead": { "epoch": 1000, "currIdMap": { "2": 0 } },
            },
        }));

        assert_eq!(route_queues(&route), [("b", 0, true), ("a", 1, true), ("dead", 2, false)]);
        assert!(!route.needs_creating("new", 1));
    }
}
