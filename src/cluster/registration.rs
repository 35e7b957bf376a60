//! The requests by which a broker registers.
//!
//! A name server overwrites a topic's entry only if the request's data version is new to it. Under
//! the version that it knows, it adds what it lacks and keeps the rest, such as a wiped permission.

use super::listing::Listed;
use crate::client::Request;
use crate::wire::codes::{IS_RINGMQ, request as code};
use crate::wire::registration::{DataVersion, RegistrationBody, TopicRow, TopicTables};
use std::borrow::Cow;
use std::time::Duration;

/// A name server drops a broker that has been silent for this long.
pub(super) const EXPIRY_TIME: Duration = Duration::from_secs(20);
/// ringmq's name server gets a heartbeat every second, and so needs less.
const SHORT_EXPIRY_TIME: Duration = Duration::from_secs(4);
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
    /// The name server is ringmq's.
    pub is_for_ringmq: bool,
}

/// ringmq's name server answers this at once, also while brokers are still registering after its start.
pub(super) fn list_brokers() -> Request {
    Request::new(code::CLUSTER).field(IS_RINGMQ, true)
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
            .field(IS_RINGMQ, true)
    }

    pub fn register(&self, topics: &[(&str, &Listed)], data_version: DataVersion) -> Request {
        let mut tables = TopicTables { data_version, ..TopicTables::default() };
        for &(topic_name, listed) in topics {
            let row = TopicRow {
                topic_name,
                read_queue_nums: listed.read_queues,
                write_queue_nums: listed.write_queues,
                perm: listed.perm,
                topic_sys_flag: listed.sys_flag,
            };
            tables.topic_config_table.insert(topic_name.into(), row);
            let mapping = listed
                .mapping
                .as_deref()
                .map(|mapping| (topic_name.into(), Cow::Borrowed(mapping)));
            tables.topic_queue_mapping_info_map.extend(mapping);
        }
        let expiry = if self.is_for_ringmq { SHORT_EXPIRY_TIME } else { EXPIRY_TIME };
        self.request(code::REGISTER_BROKER)
            // Where a slave would copy from. The field is demanded, but members use other means.
            .field("haServerAddr", "")
            .field("heartbeatTimeoutMillis", expiry.as_millis())
            .field("enableActingMaster", false)
            .field("compressed", false)
            .json(&RegistrationBody {
                topic_config_serialize_wrapper: tables,
                filter_server_list: [],
            })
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
