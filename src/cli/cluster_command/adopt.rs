//! `ringmq cluster adopt` settles which broker's version of a user or group is the cluster's.

use crate::cli::changes::Confirmation;
use crate::cli::cluster::{Cluster, Node};
use crate::cli::failure::{Failure, Outcome};
use crate::cli::reach::Subject;
use crate::cli::table::Format;
use crate::client::Request;
use crate::wire::codes::{request, response};
use crate::wire::sharing::Disagreement;
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};

pub const COLUMNS: [&str; 3] = ["kind", "name", "differs_between"];

#[derive(clap::Args)]
pub struct Adopt {
    /// The broker whose version holds. A user that it lacks is deleted
    broker: String,
    /// Only this user; may be repeated [default: all users and groups that differ]
    #[arg(long = "of-user", value_name = "NAME")]
    users: Vec<String>,
    /// Only this group; may be repeated
    #[arg(long = "of-group", value_name = "NAME")]
    groups: Vec<String>,
    #[command(flatten)]
    confirmation: Confirmation,
}

/// What these brokers have noticed, each user and group once.
pub fn disagreements(cluster: &mut Cluster, nodes: &[Node]) -> Outcome<Vec<Disagreement>> {
    let mut all = BTreeMap::<_, BTreeSet<String>>::new();
    for node in nodes {
        let answer =
            cluster.find(node, &Request::new(request::DISAGREEMENTS), response::NOT_SUPPORTED)?;
        for found in answer.map(|it| it.list::<Disagreement>()).transpose()?.unwrap_or_default() {
            let brokers = found.brokers.into_iter().chain([node.name.clone()]);
            all.entry((found.is_user, found.name)).or_default().extend(brokers);
        }
    }
    let merged = |((is_user, name), brokers)| Disagreement {
        is_user,
        name,
        brokers: Vec::from_iter(brokers),
    };
    Ok(all.into_iter().map(merged).collect())
}

pub fn row(found: &Disagreement) -> Value {
    let kind = if found.is_user { "user" } else { "group" };
    json!({ "kind": kind, "name": found.name, "differs_between": found.brokers })
}

impl Adopt {
    pub fn run(&self, cluster: &mut Cluster, format: Format) -> Outcome {
        cluster.change(&[Subject::Groups], &[], |cluster| {
            let (node, all) = (cluster.broker(&self.broker)?, cluster.brokers()?);
            let mut chosen = disagreements(cluster, &all)?;
            let users = self.users.iter().map(|name| (true, name));
            let named: Vec<_> = users.chain(self.groups.iter().map(|name| (false, name))).collect();
            chosen.retain(|it| named.is_empty() || named.contains(&(it.is_user, &it.name)));
            let is_chosen = |named: &&(bool, &String)| {
                chosen.iter().any(|it| (it.is_user, &it.name) == **named)
            };
            if let Some((_, name)) = named.iter().find(|it| !is_chosen(it)) {
                return Err(Failure::not_found(format!(
                    "the brokers do not disagree about {name:?}"
                )));
            }
            if !chosen.is_empty() {
                let (count, name) = (chosen.len(), &node.name);
                self.confirmation.ask(&format!(
                    "Give all brokers {name}'s version of {count} users and groups?"
                ))?;
                cluster.call(&node, &Request::new(request::IMPOSE_DEFINITIONS).json(&chosen))?;
            }
            format.list(&Vec::from_iter(chosen.iter().map(row)), &COLUMNS)
        })
    }
}
