//! Finds the timers or the transactions that a command is about, on every broker.

use crate::cli::cluster::{Cluster, Node};
use crate::cli::failure::Outcome;
use crate::cli::output;
use crate::cli::position::millis;
use crate::cli::table::{self, Format};
use crate::client::Request;
use crate::config;
use crate::wire::codes::{request, response};
use crate::wire::waiting::{WaitingMessage, WaitingPage, WaitingQuery};
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

pub(super) struct Kind {
    pub noun: &'static str,
    list_code: i32,
    /// What only this kind has, for a row.
    details: fn(&WaitingMessage) -> Vec<(&'static str, Value)>,
    columns: &'static [&'static str],
}

pub(super) const TIMERS: Kind = Kind {
    noun: "timer",
    list_code: request::LIST_TIMERS,
    details: |timer| vec![("due_at", json!(timer.due_at.and_then(table::time)))],
    columns: &["topic", "broker", "id", "stored_at", "due_at", "tag", "keys"],
};

pub(super) const TRANSACTIONS: Kind = Kind {
    noun: "transaction",
    list_code: request::LIST_TRANSACTIONS,
    details: |half| {
        let state = if half.is_set_aside { "set aside" } else { "open" };
        vec![("state", json!(state)), ("producer_group", json!(half.producer_group))]
    },
    columns: &["topic", "broker", "id", "stored_at", "state", "producer_group", "tag", "keys"],
};

pub(super) struct Found {
    pub node: Arc<Node>,
    topic: Arc<str>,
    pub message: WaitingMessage,
}

impl Kind {
    pub fn so_many(&self, count: usize) -> String {
        format!("{count} {}{}", self.noun, if count == 1 { "" } else { "s" })
    }

    pub fn print(&self, found: &[Found], format: Format) -> Outcome {
        let row = |Found { node, topic, message }: &Found| {
            let mut row = json!({
                "topic": topic,
                "broker": node.name,
                "id": message.id,
                "offset_id": message.offset_id,
                "stored_at": table::time(message.stored_at),
                "tag": message.tag,
                "keys": message.keys,
            });
            (self.details)(message).into_iter().for_each(|(name, value)| row[name] = value);
            row
        };
        format.list(&Vec::from_iter(found.iter().map(row)), self.columns)
    }

    /// Each topic with each broker on which some of its messages may wait.
    fn places(&self, cluster: &mut Cluster, topic: Option<&str>) -> Outcome<Vec<(String, Node)>> {
        if let Some(topic) = topic {
            return Ok(cluster.route(topic)?.into_iter().map(|on| (topic.into(), on.0)).collect());
        }
        let request = Request::new(request::TOPICS_THAT_WAIT).field("kind", self.noun);
        let mut places = Vec::new();
        for (node, answer) in cluster.call_all(&request)? {
            places.extend(answer.json::<Vec<String>>()?.into_iter().map(|it| (it, node.clone())));
        }
        places.sort();
        Ok(places)
    }

    /// Without a topic, it leaves out those that the user may not see, and names them.
    fn find(
        &self,
        cluster: &mut Cluster,
        only: Option<&str>,
        mut query: WaitingQuery,
        most: usize,
    ) -> Outcome<Vec<Found>> {
        let (mut found, mut denied) = (Vec::new(), BTreeSet::new());
        for (topic, node) in self.places(cluster, only)? {
            let (topic, node) = (Arc::<str>::from(topic), Arc::new(node));
            query.after = None;
            while found.len() < most {
                let request = Request::new(self.list_code).field("topic", &topic).json(&query);
                let answer = match only {
                    Some(_) => Some(cluster.call(&node, &request)?),
                    None => cluster.find(&node, &request, response::NO_PERMISSION)?,
                };
                let Some(answer) = answer else {
                    denied.insert(topic);
                    break;
                };
                let WaitingPage { messages, next } = answer.json()?;
                let placed = |message| Found { node: node.clone(), topic: topic.clone(), message };
                found.extend(messages.into_iter().map(placed));
                query.after = next;
                if next.is_none() {
                    break;
                }
            }
        }
        for topic in denied {
            output::note(format_args!("ringmq: this leaves out {topic}, which you may not read"));
        }
        Ok(found)
    }
}

#[derive(clap::Args)]
pub(super) struct Selection {
    /// Only those with this key
    #[arg(short, long)]
    key: Option<String>,
    /// Only the one with this message id or offset id
    #[arg(long)]
    id: Option<String>,
    /// Only those that were sent at least this long ago
    #[arg(long, value_name = "TIME", value_parser = config::duration)]
    older_than: Option<Duration>,
}

impl Selection {
    pub fn names_a_message(&self) -> bool {
        self.key.is_some() || self.has_id()
    }

    pub fn has_id(&self) -> bool {
        self.id.is_some()
    }

    pub fn is_empty(&self) -> bool {
        !self.names_a_message() && self.older_than.is_none()
    }

    /// By topic and broker. It stops once it has `most`.
    pub fn find(
        &self,
        cluster: &mut Cluster,
        kind: &Kind,
        topic: Option<&str>,
        most: usize,
    ) -> Outcome<Vec<Found>> {
        let (key, id) = (self.key.clone(), self.id.clone());
        let least_age_millis = self.older_than.map_or(0, millis);
        let query = WaitingQuery { key, id, least_age_millis, after: None };
        let found = kind.find(cluster, topic, query.clone(), most)?;
        // Clients write ids in upper case, and logs and people often change that.
        match self.id.as_deref().map(str::to_ascii_uppercase) {
            id if found.is_empty() && id != self.id => {
                kind.find(cluster, topic, WaitingQuery { id, ..query }, most)
            }
            _ => Ok(found),
        }
    }
}
