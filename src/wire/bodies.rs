//! The JSON bodies of Remoting requests and replies, which both the broker and our client use.

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};

pub const PERM_INHERIT: u32 = 1;
pub const PERM_WRITE: u32 = 2;
pub const PERM_READ: u32 = 4;
/// The key of a master in `broker_addrs`.
pub const MASTER_ID: &str = "0";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Route {
    pub broker_datas: Vec<BrokerData>,
    pub queue_datas: Vec<QueueData>,
    #[serde(deserialize_with = "null_as_default")]
    pub filter_server_table: BTreeMap<String, Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub order_topic_conf: Option<String>,
    /// Only a static topic has any.
    #[serde(skip_serializing_if = "BTreeMap::is_empty", deserialize_with = "null_as_default")]
    pub topic_queue_mapping_by_broker: BTreeMap<String, QueueMapping>,
}

/// Which logical queues of a static topic one broker leads.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct QueueMapping {
    pub topic: String,
    pub scope: String,
    pub total_queues: u32,
    pub bname: String,
    pub epoch: i64,
    pub dirty: bool,
    /// From a logical queue to the physical one.
    pub curr_id_map: BTreeMap<i32, i32>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ClusterInfo {
    pub broker_addr_table: BTreeMap<String, BrokerData>,
    /// The names of each cluster's brokers.
    pub cluster_addr_table: BTreeMap<String, BTreeSet<String>>,
}

impl ClusterInfo {
    pub fn master_of(&self, broker_name: &str) -> Option<&str> {
        self.broker_addr_table.get(broker_name)?.master()
    }

    pub fn add(&mut self, broker: BrokerData) {
        let names = self.cluster_addr_table.entry(broker.cluster.clone()).or_default();
        names.insert(broker.broker_name.clone());
        self.broker_addr_table.insert(broker.broker_name.clone(), broker);
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct BrokerData {
    pub cluster: String,
    pub broker_name: String,
    pub broker_addrs: BTreeMap<String, String>,
    pub enable_acting_master: bool,
}

impl BrokerData {
    pub fn master(&self) -> Option<&str> {
        self.broker_addrs.get(MASTER_ID).map(String::as_str)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct QueueData {
    pub broker_name: String,
    pub read_queue_nums: u32,
    pub write_queue_nums: u32,
    pub perm: u32,
    pub topic_sys_flag: i32,
}

impl QueueData {
    /// A broker that has deleted a topic leaves an entry without any, while others still have it.
    pub fn has_queues(&self) -> bool {
        self.read_queue_nums > 0 || self.write_queue_nums > 0
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct MessageQueue {
    pub broker_name: String,
    pub queue_id: i32,
    pub topic: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Heartbeat {
    #[serde(rename = "clientID")]
    pub client_id: String,
    #[serde(deserialize_with = "null_as_default")]
    pub producer_data_set: Vec<ProducerData>,
    #[serde(deserialize_with = "null_as_default")]
    pub consumer_data_set: Vec<ConsumerData>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ProducerData {
    pub group_name: String,
}

/// The three enums come as names, but from C++ as ordinals.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ConsumerData {
    pub group_name: String,
    pub consume_type: Value,
    pub message_model: Value,
    pub consume_from_where: Value,
    #[serde(deserialize_with = "null_as_default")]
    pub subscription_data_set: Vec<SubscriptionData>,
}

/// Its `tagsSet` and `codeSet` are left out: clients fill them in different ways.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct SubscriptionData {
    pub topic: String,
    #[serde(deserialize_with = "null_as_default")]
    pub sub_string: String,
    #[serde(deserialize_with = "null_as_default")]
    pub expression_type: String,
    #[serde(deserialize_with = "number_or_text")]
    pub sub_version: i64,
}

pub(super) fn null_as_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    input: D,
) -> Result<T, D::Error> {
    Option::deserialize(input).map(Option::unwrap_or_default)
}

fn number_or_text<'de, D: Deserializer<'de>>(input: D) -> Result<i64, D::Error> {
    let value = Value::deserialize(input)?;
    let number = value.as_i64().or_else(|| value.as_str()?.parse().ok());
    number.ok_or_else(|| serde::de::Error::custom("subVersion is not a whole number"))
}

/// One queue's row in a broker's report on a topic.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct QueueStats {
    pub min_offset: u64,
    pub max_offset: u64,
    pub last_update_timestamp: i64,
}
