//! `ringmq cluster` shows, rebalances and drains the brokers of a cluster.

mod apache;
mod drain;
mod status;
mod work;

use super::failure::Outcome;
use super::remote::Remote;
use super::static_topic::Rebalance;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ringmq cluster status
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
A broker that does not answer is listed without figures, and the exit code says so.

Examples:
  ringmq cluster status --server 'ns1;ns2' --json")]
    Status,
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
}

impl ClusterCommand {
    pub fn run(self) -> Outcome {
        let (cluster, format) = (&mut self.remote.connect()?, self.remote.format);
        match self.action {
            Action::Status => status::show(cluster, format),
            Action::Drain(drain) => drain.run(cluster, format),
            Action::Rebalance(rebalance) => rebalance.run(cluster, format),
        }
    }
}
