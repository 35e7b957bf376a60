//! The requests by which a broker registers.
//!
//! A name server overwrites a topic's entry only if the request's data version is new to it. Under
//! the version that it knows, it adds what it lacks and keeps the rest, such as a wiped permission.

use super::listing::Listed;
use crate::client::Request;
use crate::wire::bodies::QueueMapping;
use crate::wire::codes::request as code;
use serde::Serialize;
use std::collections::BTreeMap;
use std::time::Duration;

/// A name server drops a broker that has been silent for this long.
pub(super) const EXPIRY_TIME: Duration = Duration::from_secs(20);
/// Well below the largest frame, and quick for a name server to take.
const BATCH_BYTES: usize = 2 << 20;
/// The size of a topic's entry, without its name.
const TOPIC_BYTES: usize = 100;
const MAPPED_QUEUE_BYTES: usize = 16;

pub(super) struct Identity {
    pub cluster: String,
    pub name: String,
    pub address: String,
    pub broker_id: u64,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct DataVersion {
    pub timestamp: i64,
    pub counter: u64,
    pub state_version: u64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct TopicRow<'a> {
    topic_name: &'a str,
    read_queue_nums: u32,
    write_queue_nums: u32,
    perm: u32,
    topic_sys_flag: i32,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Tables<'a> {
    data_version: DataVersion,
    topic_config_table: BTreeMap<&'a str, TopicRow<'a>>,
    topic_queue_mapping_info_map: BTreeMap<&'a str, &'a QueueMapping>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Body<'a> {
    topic_config_serialize_wrapper: Tables<'a>,
    filter_server_list: [(); 0],
}

/// Takes as many topics as fit in one request. It takes at least two, since a name server refuses a
/// new broker that registers only one.
pub(super) fn next_batch<'a>(
    topics: &mut impl Iterator<Item = (&'a str, &'a Listed)>,
) -> Vec<(&'a str, &'a Listed)> {
    let (mut batch, mut bytes) = (Vec::new(), 0);
    while (bytes < BATCH_BYTES || batch.len() < 2)
        && let Some((name, listed)) = topics.next()
    {
        let mapping_bytes = listed.mapping.as_ref().map_or(0, |mapping| {
            2 * (TOPIC_BYTES + name.len()) + mapping.curr_id_map.len() * MAPPED_QUEUE_BYTES
        });
        bytes += TOPIC_BYTES + 2 * name.len() + mapping_bytes;
        batch.push((name, listed));
    }
    batch
}

impl Identity {
    fn request(&self, code: i32) -> Request {
        Request::new(code)
            .field("clusterName", &self.cluster)
            .field("brokerName", &self.name)
            .field("brokerAddr", &self.address)
            .field("brokerId", self.broker_id)
    }

    pub fn register(&self, topics: &[(&str, &Listed)], data_version: DataVersion) -> Request {
        let mut tables = Tables {
            data_version,
            topic_config_table: BTreeMap::new(),
            topic_queue_mapping_info_map: BTreeMap::new(),
        };
        for &(topic_name, listed) in topics {
            let row = TopicRow {
                topic_name,
                read_queue_nums: listed.read_queues,
                write_queue_nums: listed.write_queues,
                perm: listed.perm,
                topic_sys_flag: listed.sys_flag,
            };
            tables.topic_config_table.insert(topic_name, row);
            let mapping = listed.mapping.as_deref().map(|mapping| (topic_name, mapping));
            tables.topic_queue_mapping_info_map.extend(mapping);
        }
        self.request(code::REGISTER_BROKER)
            // Where a slave would copy from. The field is demanded, but members use other means.
            .field("haServerAddr", "")
            .field("heartbeatTimeoutMillis", EXPIRY_TIME.as_millis())
            .field("enableActingMaster", false)
            .field("compressed", false)
            .json(&Body { topic_config_serialize_wrapper: tables, filter_server_list: [] })
    }

    /// This request also serves as a heartbeat. The response's `changed` is true if the name server
    /// has another data version, or none.
    pub fn compare(&self, data_version: DataVersion) -> Request {
        self.request(code::DATA_VERSION).json(&data_version)
    }

    pub fn unregister(&self) -> Request {
        self.request(code::UNREGISTER_BROKER)
    }

    /// This deletes the topic's route for every broker of the cluster.
    pub fn delete_route(&self, topic: &str) -> Request {
        let request = Request::new(code::DELETE_TOPIC_ROUTE);
        request.field("topic", topic).field("clusterName", &self.cluster)
    }
}
