//! The topics and groups that brokers make for themselves.

use super::cluster::Node;
use crate::model::names;

const GROUPS: [&str; 10] = [
    "DEFAULT_CONSUMER",
    "DEFAULT_PRODUCER",
    "SCHEDULE_CONSUMER",
    "FILTERSRV_CONSUMER",
    "__MONITOR_CONSUMER",
    "SELF_TEST_P_GROUP",
    "CID_ONS-HTTP-PROXY",
    "CID_ONSAPI_PERMISSION",
    "CID_ONSAPI_OWNER",
    "CID_ONSAPI_PULL",
];
/// The last is that of the groups in which RocketMQ's proxies hear each other.
const GROUP_PREFIXES: [&str; 2] = ["CID_RMQ_SYS_", "CID_DefaultHeartBeatSyncerTopic"];
const TOPICS: [&str; 3] = ["BenchmarkTest", "CHECKPOINT_TOPIC", "DefaultHeartBeatSyncerTopic"];

pub fn is_system_group(name: &str) -> bool {
    GROUPS.contains(&name)
        || names::TOOL_GROUPS.contains(&name)
        || GROUP_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

pub fn is_system_topic(name: &str, broker: &Node) -> bool {
    names::is_reserved_topic(name)
        || TOPICS.contains(&name)
        || name.starts_with("RMQ_SYS_")
        || [&broker.name, &broker.cluster].iter().any(|own| *own == name)
        || name.strip_suffix(names::REPLY_TOPIC_SUFFIX) == Some(&broker.cluster)
}

/// One that applications name and send to.
pub fn is_users_topic(name: &str, broker: &Node) -> bool {
    !is_system_topic(name, broker) && !names::takes_failed_messages(name)
}
