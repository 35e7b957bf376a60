//! `ringmq clients` lists the producers and consumers that the brokers have heard from.

use super::cluster::{Cluster, Node};
use super::failure::Outcome;
use super::remote::Remote;
use super::{group, table};
use crate::client::Request;
use crate::wire::codes::{request, response};
use serde_json::{Value, json};
use std::collections::BTreeMap;

const COLUMNS: [&str; 6] = ["role", "group", "client", "address", "language", "brokers"];

#[derive(clap::Args)]
#[command(after_help = "\
A gRPC producer has no group, and is listed under each of its topics.

Examples:
  ringmq clients
  ringmq clients --group billing --json")]
pub struct Clients {
    /// Only the consumers of this group
    #[arg(short, long)]
    group: Option<String>,
    #[command(flatten)]
    remote: Remote,
}

/// By role, group and client id, so that a client of several brokers has one row.
#[derive(Default)]
struct Rows(BTreeMap<(&'static str, String, String), Value>);

impl Rows {
    fn add(&mut self, role: &'static str, group: &str, client: &Value, node: &Node) {
        let id = table::cell(&client["clientId"]);
        let row = self.0.entry((role, group.into(), id.clone())).or_insert(json!({
            "role": role,
            "group": group,
            "client": id,
            "address": client.get("clientAddr").or(client.get("remoteIP")),
            "language": client["language"],
            "brokers": [],
        }));
        row["brokers"].as_array_mut().expect("made above").push(json!(node.name));
    }

    fn add_producers(&mut self, cluster: &mut Cluster, node: &Node) -> Outcome {
        let answer = cluster.call(node, &Request::new(request::ALL_PRODUCERS))?;
        for (group, clients) in answer.member::<BTreeMap<String, Vec<Value>>>("data")? {
            clients.iter().for_each(|client| self.add("producer", &group, client, node));
        }
        Ok(())
    }

    fn add_consumers(&mut self, cluster: &mut Cluster, node: &Node, groups: &[String]) -> Outcome {
        let ask = |group| Request::new(request::CONSUMER_CONNECTIONS).field("consumerGroup", group);
        let mut answered = groups.iter();
        cluster.with(node, |broker| {
            broker.call_each(groups.iter().map(ask), |answer| {
                let group = answered.next().expect("each group has one answer");
                if answer.code() != response::GROUP_OFFLINE {
                    let clients = answer.success()?.member::<Vec<Value>>("connectionSet")?;
                    clients.iter().for_each(|client| self.add("consumer", group, client, node));
                }
                Ok(())
            })
        })
    }
}

impl Clients {
    pub fn run(self) -> Outcome {
        self.remote.connect()?.read_only(|cluster| {
            let mut rows = Rows::default();
            for node in cluster.brokers()? {
                let groups = match &self.group {
                    Some(name) => vec![name.clone()],
                    None => {
                        rows.add_producers(cluster, &node)?;
                        cluster.groups_on(&node)?.into_keys().collect()
                    }
                };
                rows.add_consumers(cluster, &node, &groups)?;
            }
            if let Some(name) = self.group.as_ref().filter(|_| rows.0.is_empty()) {
                group::settings_of(cluster, name)?;
            }
            self.remote.format.list(&Vec::from_iter(rows.0.into_values()), &COLUMNS)
        })
    }
}
