//! Reads and sets the request modes that make a group consume a topic with POP.

use crate::cli::cluster::{Cluster, Node};
use crate::cli::failure::{Failure, Outcome};
use crate::client::Request;
use crate::wire::codes::{request, response};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt;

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

#[derive(clap::Args)]
pub struct ModeChange {
    /// Let its Java push consumers pop this topic, so that any member gets any message; may be repeated
    #[arg(long, value_name = "TOPIC")]
    pop: Vec<String>,
    /// With --pop, how many other members each shares its queues with [default: all]
    #[arg(long, value_name = "N", requires = "pop")]
    pop_share: Option<u16>,
    /// Let them pull this topic again, each from queues of its own; may be repeated
    #[arg(long, value_name = "TOPIC")]
    pull: Vec<String>,
}

impl ModeChange {
    fn all(&self) -> impl Iterator<Item = (&String, &'static str)> {
        self.pop.iter().map(|topic| (topic, "POP")).chain(self.pull.iter().map(|it| (it, "PULL")))
    }

    /// One for each topic and each of its brokers. It fails if a topic does not exist.
    pub fn requests(&self, cluster: &mut Cluster, group: &str) -> Outcome<Vec<(Node, Request)>> {
        if let Some(topic) = self.pop.iter().find(|topic| self.pull.contains(topic)) {
            return Err(Failure::usage(format!("topic {topic:?} has both --pop and --pull")));
        }
        let mut requests = Vec::new();
        for (topic, mode) in self.all() {
            let mode = PopMode {
                topic: topic.clone(),
                consumer_group: group.into(),
                mode: mode.into(),
                pop_share_queue_num: self.pop_share.map_or(0, i32::from),
            };
            requests.extend(cluster.route(topic)?.into_iter().map(|on| (on.0, mode.request())));
        }
        Ok(requests)
    }
}

/// The end of a sentence about the group.
impl fmt::Display for ModeChange {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.all().try_for_each(|(topic, mode)| write!(out, "; {topic} is in {mode} mode"))
    }
}
