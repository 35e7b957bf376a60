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
const HEARTBEAT_TOPIC: &str = "DefaultHeartBeatSyncerTopic";
/// Apache RocketMQ has these, as it has one named after the broker and one after the cluster.
const UNRESERVED_TOPICS: [&str; 2] = ["BenchmarkTest", "CHECKPOINT_TOPIC"];

pub fn is_system_group(name: &str) -> bool {
    GROUPS.contains(&name)
        || names::TOOL_GROUPS.contains(&name)
        || GROUP_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

/// Whether the name is reserved, so that no application can use it.
pub fn is_system_topic(name: &str, broker: &Node) -> bool {
    names::is_reserved_topic(name)
        || name == HEARTBEAT_TOPIC
        || name.starts_with("RMQ_SYS_")
        || name.strip_suffix(names::REPLY_TOPIC_SUFFIX) == Some(&broker.cluster)
}

/// Whether an application may create a topic of this name and send to it.
pub fn may_be_users_topic(name: &str, broker: &Node) -> bool {
    !is_system_topic(name, broker) && !names::takes_failed_messages(name)
}

/// Whether the topic is an application's, judged by its name alone.
pub fn is_users_topic(name: &str, broker: &Node) -> bool {
    let may_be_brokers =
        UNRESERVED_TOPICS.contains(&name) || name == broker.name || name == broker.cluster;
    may_be_users_topic(name, broker) && !may_be_brokers
}
