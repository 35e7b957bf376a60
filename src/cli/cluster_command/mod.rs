//! `ringmq cluster` shows, adds, drains and removes the brokers of a cluster, and manages the members
//! of a replica set.

mod adopt;
mod apache;
mod brokers;
mod drain;
mod status;
mod work;

use super::failure::Outcome;
use super::remote::Remote;
use super::replica_set::{Change, Members};
use super::static_topic::Rebalance;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ringmq cluster status
  ringmq cluster members
  ringmq cluster drain broker-a")]
pub struct ClusterCommand {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show each broker, with what it holds and does
    #[command(after_help = "\
A broker that is down is listed without figures until it is removed, and the exit code says so.

Examples:
  ringmq cluster status --server 'ns1;ns2' --json")]
    Status,
    /// Give a new broker or replica set the cluster's topics, and its share of the static ones' queues
    #[command(after_help = "\
Start it first, with --namesrv and a --broker-name of its own. This command may be interrupted and
run again.

Examples:
  ringmq cluster add-broker broker-c --dry-run
  ringmq cluster add-broker broker-c")]
    AddBroker(brokers::AddBroker),
    /// Drain a broker or replica set, and make the cluster forget it
    #[command(after_help = "\
It may be interrupted and run again.

Examples:
  ringmq cluster remove-broker broker-b
  ringmq cluster remove-broker broker-b --down --yes")]
    RemoveBroker(brokers::RemoveBroker),
    /// Where brokers disagree about users or groups, give them all one broker's version
    #[command(after_help = "\
`ringmq cluster status` lists what they disagree about.

Examples:
  ringmq cluster adopt broker-a
  ringmq cluster adopt broker-b --of-user billing --of-group billing")]
    Adopt(adopt::Adopt),
    /// Stop a broker's writes, and wait until it is safe to switch off
    #[command(after_help = "\
It exits with 0 only when that is safe. It may be interrupted and run again; the writes stay stopped.

Examples:
  ringmq cluster drain broker-a --dry-run
  ringmq cluster drain broker-a
  ringmq cluster drain broker-a --wait 10m --abandon dead-letters,offline-groups
  ringmq cluster drain broker-a --undo")]
    Drain(drain::Drain),
    /// Even out the queues of static topics over the brokers that take writes
    #[command(after_help = "\
It may be interrupted and run again.

Examples:
  ringmq cluster rebalance --dry-run
  ringmq cluster rebalance --topic orders")]
    Rebalance(Rebalance),
    /// Show each member of a replica set, with its role, lag, version and disk
    #[command(after_help = "\
Examples:
  ringmq cluster members --server 10.0.0.1
  ringmq cluster members --broker broker-b --wait 10m --json")]
    Members(Members),
    /// Let a broker join a replica set, and wait until it votes
    #[command(after_help = "\
Start the newcomer on an empty folder, with itself and any members in --peers. This command may be
interrupted and run again; the newcomer goes on joining.

Examples:
  ringmq cluster add 10.0.0.4 --server 10.0.0.1")]
    Add(Change),
    /// Take a member out of a replica set
    #[command(after_help = "\
It refuses a step that would leave no majority. To replace a member, add the new one first.

Examples:
  ringmq cluster remove 10.0.0.3 --server 10.0.0.1")]
    Remove(Change),
    /// Make a member the leader of its replica set
    #[command(after_help = "\
Examples:
  ringmq cluster transfer 10.0.0.2 --server 10.0.0.1")]
    Transfer(Change),
}

impl ClusterCommand {
    pub fn run(self) -> Outcome {
        let (cluster, format) = (&mut self.remote.connect()?, self.remote.format);
        match self.action {
            Action::Status => status::show(cluster, format),
            Action::AddBroker(add) => add.run(&self.remote, cluster),
            Action::RemoveBroker(remove) => remove.run(cluster, format),
            Action::Adopt(adopt) => adopt.run(cluster, format),
            Action::Drain(drain) => drain.run(cluster, format),
            Action::Rebalance(rebalance) => rebalance.run(cluster, format),
            Action::Members(members) => members.run(cluster, format),
            Action::Add(change) => change.add(cluster, format),
            Action::Remove(change) => change.remove(cluster, format),
            Action::Transfer(change) => change.transfer(cluster, format),
        }
    }
}
