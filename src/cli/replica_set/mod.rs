//! Finds a replica set, and asks its members. `members` shows a set, and `change` changes one.

mod change;
mod members;
mod survey;

pub use change::Change;
pub use members::{COLUMNS, Members};
pub use survey::{IN_STEP, Survey, state_of};

use super::cluster::{Cluster, Node};
use super::failure::{Failure, Outcome};
use crate::client::{ClientError, Connection, Request};
use crate::config::join_host_port;
use crate::replica::{MemberStatus, SetStatus};
use crate::wire::bodies::BrokerData;
use crate::wire::codes::{request, response};
use std::time::Duration;

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Returns the broker's name and its view of its set, or `None` if it is in none. Apache RocketMQ
/// refuses the request with the same code as a lone broker.
pub fn ask(connection: &mut Connection) -> Result<Option<(String, SetStatus)>, ClientError> {
    let answer = connection.call(&Request::new(request::SET_STATUS))?;
    if answer.code() == response::NOT_SUPPORTED {
        return Ok(None);
    }
    let answer = answer.success()?;
    Ok(Some((answer.parse("brokerName")?, answer.json()?)))
}

/// Where a member takes requests, if it has been heard from.
fn broker_address(member: &MemberStatus) -> Option<String> {
    member.profile.as_ref().map(|profile| join_host_port(&profile.host, profile.broker_port))
}

pub struct ReplicaSet {
    pub name: String,
    /// The view of the member that answered last.
    pub status: SetStatus,
    /// The addresses through which the set may be reached. The first is the one in use.
    addresses: Vec<String>,
}

impl ReplicaSet {
    /// Without a name, it is the set of the server that was dialled, or else the only broker that
    /// the server lists.
    pub fn find(cluster: &mut Cluster, name: Option<&str>) -> Outcome<Self> {
        // A member answers even while it has no route to give.
        let server = cluster.namesrv.clone();
        let own = cluster.with(&server, ask)?;
        if let Some((name, status)) = own.filter(|own| name.is_none_or(|name| name == own.0)) {
            return Ok(Self::new(name, status, vec![server.address]));
        }
        let listed = cluster.listed()?;
        let known = Vec::from_iter(listed.iter().map(|broker| &*broker.broker_name)).join(", ");
        let broker = match (name, &listed[..]) {
            (None, [only]) => only,
            (None, _) => {
                return Err(Failure::usage(format!("name one of {known} with --broker")));
            }
            (Some(name), all) => all.iter().find(|it| it.broker_name == name).ok_or_else(|| {
                Failure::not_found(format!("{server} lists {known}, but no {name:?}"))
            })?,
        };
        Self::of(cluster, broker)?.ok_or_else(|| {
            let name = &broker.broker_name;
            Failure::new(format!("{name} is no replica set: it does not run ringmq with --peers"))
        })
    }

    /// Asks the listed addresses in turn, the master's first. `None` if the broker is no set.
    pub fn of(cluster: &mut Cluster, broker: &BrokerData) -> Outcome<Option<Self>> {
        let name = &broker.broker_name;
        let mut addresses = Vec::from_iter(broker.broker_addrs.values().cloned());
        let mut failure = Failure::unreachable(format!("{name} has no address"));
        for _ in 0..addresses.len() {
            match cluster.with(&node(name, &addresses[0]), ask) {
                Ok(own) => return Ok(own.map(|own| Self::new(own.0, own.1, addresses))),
                Err(cause) => failure = cause,
            }
            addresses.rotate_left(1);
        }
        Err(failure)
    }

    fn new(name: String, status: SetStatus, addresses: Vec<String>) -> Self {
        let mut set = Self { name, status, addresses };
        set.learn_addresses();
        set
    }

    fn learn_addresses(&mut self) {
        let reachable = self.status.members.iter().filter(|member| member.is_reachable);
        for address in reachable.filter_map(broker_address) {
            if !self.addresses.contains(&address) {
                self.addresses.push(address);
            }
        }
    }

    fn node(&self) -> Node {
        node(&self.name, &self.addresses[0])
    }

    fn use_next_member(&mut self) {
        self.addresses.rotate_left(1);
    }

    /// Asks for the status again. A member that fails, or knows of no leader, is left for the next.
    fn refresh(&mut self, cluster: &mut Cluster) -> Outcome {
        let node = self.node();
        let status = cluster.with(&node, ask).and_then(|answer| match answer {
            Some((name, status)) if name == self.name => Ok(status),
            _ => Err(Failure::unreachable(format!("{node} is no member any more"))),
        });
        if !status.as_ref().is_ok_and(|status| status.leader.is_some()) {
            self.use_next_member();
        }
        self.status = status?;
        self.learn_addresses();
        Ok(())
    }
}

fn node(name: &str, address: &str) -> Node {
    Node { name: name.into(), cluster: String::new(), address: address.into() }
}
