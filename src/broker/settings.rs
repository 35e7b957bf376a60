//! What an operator can choose about the broker's features.

use super::access::AccessSettings;
use super::produce::timers::TimerSettings;
use super::usage::SharedUsage;
use crate::config::TypeCheck;
use crate::model::names;
use std::sync::Arc;

#[derive(Clone, Debug)]
pub struct BrokerSettings {
    pub cluster: String,
    pub broker_name: String,
    pub auto_create: bool,
    pub auto_create_groups: bool,
    /// Where a send must be of its topic's message type.
    pub type_check: TypeCheck,
    pub timers: TimerSettings,
    pub access: AccessSettings,
    /// The counters that all cores share, with the memory for messages that wait.
    pub usage: Arc<SharedUsage>,
    pub is_in_cluster: bool,
    /// Only for tools to show: the configuration in RocketMQ's words.
    pub properties: Vec<(&'static str, String)>,
}

impl BrokerSettings {
    /// Clients expect these topics on every broker, so their first use creates them.
    pub fn provides_topic(&self, name: &str) -> bool {
        name == names::TRACE_TOPIC
            || name.strip_suffix(names::REPLY_TOPIC_SUFFIX) == Some(&self.cluster)
    }
}
