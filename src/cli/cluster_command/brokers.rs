//! `ringmq cluster add-broker` and `remove-broker`. A broker may be a whole replica set.

use super::adopt::disagreements;
use super::drain::{Abandon, Drain};
use crate::cli::changes::Confirmation;
use crate::cli::cluster::{Cluster, Node};
use crate::cli::failure::{Failure, Outcome};
use crate::cli::remote::Remote;
use crate::cli::table::{self, Format};
use crate::cli::{import, output, static_topic};
use crate::client::Request;
use crate::config;
use crate::wire::codes::request;
use crate::wire::sharing::Disagreement;
use serde_json::json;
use std::time::{Duration, Instant};

const POLL_INTERVAL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct AddBroker {
    broker: String,
    /// How long to wait for it to register and catch up
    #[arg(long, default_value = "1m", value_name = "TIME", value_parser = config::duration)]
    wait: Duration,
    /// Show what it would get, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl AddBroker {
    pub fn run(&self, remote: &Remote, cluster: &mut Cluster) -> Outcome {
        let node = self.wait_until_it_serves(cluster)?;
        let differing = disagreements(cluster, std::slice::from_ref(&node))?;
        if let Some(Disagreement { name, .. }) = differing.into_iter().find(|it| it.is_user) {
            return Err(Failure::new(format!(
                "{} disagrees with the cluster about user {name:?}, and may refuse its clients; see \
                 `ringmq cluster status` and `ringmq cluster adopt`",
                node.name
            )));
        }
        if !self.dry_run {
            cluster.call(&node, &Request::new(request::SET_DRAINING).field("draining", false))?;
        }
        let items = import::to_new_broker(remote, &node.name, self.dry_run)?;
        let moves = static_topic::rebalance(cluster, self.dry_run)?;
        if remote.format.json {
            output::json(&json!({ "broker": node.name, "items": items, "moves": moves }))?;
        } else {
            table::table(&items, &import::COLUMNS)?;
            table::section(&moves, &static_topic::MOVE_COLUMNS)?;
        }
        match self.dry_run {
            true => output::note("ringmq: this was a dry run; nothing was changed"),
            false => {
                output::note(format_args!("ringmq: {} has its share of the topics", node.name))
            }
        }
        cluster.note_absent("its own topics were left out; run this again when it returns")
    }

    fn wait_until_it_serves(&self, cluster: &mut Cluster) -> Outcome<Node> {
        let deadline = Instant::now() + self.wait;
        loop {
            let failure = match cluster.broker(&self.broker) {
                Ok(node) if cluster.state_on(&node).is_some_and(|it| !it.is_stale) => {
                    return Ok(node);
                }
                Ok(node) => Failure::new(format!(
                    "{node} has not caught up with the cluster's users and groups; see its log"
                )),
                Err(failure) if failure.is_not_found() || failure.is_unreachable() => failure,
                Err(failure) => return Err(failure),
            };
            if Instant::now() >= deadline {
                return Err(failure);
            }
            std::thread::sleep(POLL_INTERVAL);
        }
    }
}

#[derive(clap::Args)]
pub struct RemoveBroker {
    broker: String,
    /// Stop waiting for the drain after this long [default: no limit]
    #[arg(long, value_name = "TIME", value_parser = config::duration)]
    wait: Option<Duration>,
    /// What may be lost with the broker, separated by commas
    #[arg(long, value_name = "WHAT", value_delimiter = ',')]
    abandon: Vec<Abandon>,
    /// It is down for good. Give up whatever it holds, with no drain
    #[arg(long, conflicts_with_all = ["wait", "abandon"])]
    down: bool,
    #[command(flatten)]
    confirmation: Confirmation,
}

impl RemoveBroker {
    pub fn run(&self, cluster: &mut Cluster, format: Format) -> Outcome {
        let name = &self.broker;
        let remembered = cluster.remembered()?.into_iter().find(|it| it.known.name == *name);
        let is_listed = cluster.listed()?.iter().any(|it| it.broker_name == *name);
        match (is_listed, self.down) {
            (true, false) => self.drain(cluster, format)?,
            (true, true) => {
                return Err(Failure::new(format!("{name} is running; leave out --down")));
            }
            (false, _) if remembered.is_none() => {
                return Err(Failure::not_found(format!("the cluster knows no broker {name:?}")));
            }
            (false, false) => {
                return Err(Failure::unreachable(format!(
                    "{name} is down; start it, or add --down to give up whatever it holds"
                )));
            }
            (false, true) => {
                self.confirmation.ask(&format!("Give up all messages that are on {name}?"))?;
                static_topic::forget_everywhere(cluster, name)?;
            }
        }
        // A drain can take days, so the broker that told of it then may be gone.
        cluster.remembered = None;
        if let Some(broker) = cluster.remembered()?.into_iter().find(|it| it.known.name == *name) {
            cluster.call(
                &broker.source,
                &Request::new(request::FORGET_BROKER).field("brokerName", name),
            )?;
        }
        format.done(
            &json!({ "broker": name, "removed": true }),
            format_args!("Removed {name} from the cluster"),
        )
    }

    fn drain(&self, cluster: &mut Cluster, format: Format) -> Outcome {
        let node = cluster.broker(&self.broker)?;
        if cluster.state_on(&node).is_some_and(|state| state.is_name_server) {
            return Err(Failure::new(format!(
                "{} is the cluster's name server, and must keep running; `ringmq cluster drain` empties it",
                node.name
            )));
        }
        Drain::to_the_end(&node.name, self.wait, &self.abandon).run(cluster, format)
    }
}
