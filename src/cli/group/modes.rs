//! Reads and sets the request modes that make a group consume a topic with POP.

use crate::cli::cluster::{Cluster, Node};
use crate::cli::failure::Outcome;
use crate::client::Request;
use crate::wire::codes::{request, response};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

type ByName<T> = BTreeMap<String, T>;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PopMode {
    pub topic: String,
    pub consumer_group: String,
    mode: String,
    #[serde(default)]
    pop_share_queue_num: i32,
}

impl PopMode {
    pub fn request(&self) -> Request {
        Request::new(request::SET_REQUEST_MODE).json(self)
    }

    /// How many other members each member shares its queues with. Zero means all of them.
    pub fn shared_with(&self) -> i32 {
        self.pop_share_queue_num.max(0)
    }
}

/// Returns the POP modes of one topic or of all, each from the first broker that has it.
pub fn pop_modes(
    cluster: &mut Cluster,
    brokers: &[Node],
    topic: Option<&str>,
) -> Outcome<Vec<PopMode>> {
    let request = Request::new(request::ALL_REQUEST_MODES);
    let request = topic.into_iter().fold(request, |request, topic| request.field("topic", topic));
    let mut modes = BTreeMap::new();
    for node in brokers {
        // RocketMQ 4 has no POP.
        let Some(answer) = cluster.find(node, &request, response::NOT_SUPPORTED)? else { continue };
        let table: Option<ByName<ByName<PopMode>>> = answer.member("messageRequestModeMap")?;
        for mode in table.unwrap_or_default().into_values().flat_map(ByName::into_values) {
            // Apache RocketMQ answers for every topic.
            if mode.mode == "POP" && topic.is_none_or(|topic| topic == mode.topic) {
                modes.entry((mode.topic.clone(), mode.consumer_group.clone())).or_insert(mode);
            }
        }
    }
    Ok(modes.into_values().collect())
}
