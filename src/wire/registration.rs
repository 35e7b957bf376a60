//! The body with which a broker registers its topics with a name server.

use super::bodies::{QueueMapping, null_as_default};
use serde::{Deserialize, Serialize};
use std::borrow::Cow;
use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct DataVersion {
    pub timestamp: i64,
    pub counter: u64,
    /// Of two brokers that claim one name and id, the one with the higher number is believed.
    pub state_version: u64,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct TopicRow<'a> {
    /// The row's key says the same.
    #[serde(skip_deserializing)]
    pub topic_name: &'a str,
    pub read_queue_nums: u32,
    pub write_queue_nums: u32,
    pub perm: u32,
    pub topic_sys_flag: i32,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct TopicTables<'a> {
    pub data_version: DataVersion,
    #[serde(deserialize_with = "null_as_default")]
    pub topic_config_table: BTreeMap<Cow<'a, str>, TopicRow<'a>>,
    #[serde(deserialize_with = "null_as_default")]
    pub topic_queue_mapping_info_map: BTreeMap<Cow<'a, str>, Cow<'a, QueueMapping>>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RegistrationBody<'a> {
    pub topic_config_serialize_wrapper: TopicTables<'a>,
    #[serde(skip_deserializing)]
    pub filter_server_list: [(); 0],
}
