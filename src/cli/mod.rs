//! The `ringmq` command. Each subcommand has a file, with its arguments and their `run`.

mod acl;
mod audit;
mod backup;
mod broker_stats;
mod changes;
mod clients;
mod cluster;
mod cluster_command;
pub mod columns;
mod completions;
mod config;
mod consume;
mod definitions;
mod dlq;
mod doctor;
pub mod failure;
mod group;
mod import;
mod message;
mod order_key;
pub mod output;
mod position;
mod quota;
mod reach;
mod reading;
mod remote;
mod replica_set;
mod send;
mod serve;
mod static_topic;
mod status;
mod store;
mod system;
pub mod table;
mod topic;
mod usage;
mod user;
mod waiting;

use clap::Parser;
use failure::Failure;
use std::ffi::OsString;
use std::process::ExitCode;

#[derive(Parser)]
#[command(
    name = "ringmq",
    version,
    about,
    after_help = "\
Examples:
  ringmq serve
  ringmq send orders hello
  ringmq consume orders
  ringmq group lag --server mq.example:9876 --json

Exit codes: 0 done, 1 failed, 2 wrong usage, 3 not found, 4 unreachable, 5 not permitted."
)]
enum Ringmq {
    /// Run the broker and its name server
    Serve(serve::Serve),
    /// Show the brokers, with their traffic and disk use, and who uses what
    Status(status::Status),
    /// See, even out and empty the brokers of a cluster, and manage a replica set
    Cluster(cluster_command::ClusterCommand),
    /// Copy topics and groups from other brokers, and users from a plain_acl.yml
    Import(import::Import),
    /// Print the topics, groups, users, rules and quotas as TOML
    Export(definitions::Export),
    /// Make the topics, groups, users, rules and quotas match a file
    Apply(definitions::Apply),
    /// Create, list, describe, update and delete topics, and move queues
    Topic(topic::Topic),
    /// Manage consumer groups, see their lag and move their offsets
    Group(group::Group),
    /// Send messages from arguments, a file or standard input
    Send(send::Send),
    /// Print a topic's messages
    Consume(consume::Consume),
    /// Tell where a message is stored, and what each group has done with it
    Message(message::Message),
    /// List, replay and discard dead letters
    Dlq(dlq::Dlq),
    /// List and cancel the timed messages that wait
    Timer(waiting::Timer),
    /// List, commit and roll back the transactions that have no outcome
    Transaction(waiting::Transaction),
    /// List the producers and consumers that are connected
    Clients(clients::Clients),
    /// Show who has changed what, and who was refused
    Audit(audit::Audit),
    /// Manage the users of access control
    User(user::User),
    /// Say what each user may do
    Acl(acl::Acl),
    /// Limit what a topic or a user may send, read and hold
    Quota(quota::Quota),
    /// Check this machine for what the broker needs, and name the remedies
    Doctor(doctor::Doctor),
    /// Print the settings that `serve` would use, and where each comes from
    Config(config::Config),
    /// Print a script that completes these commands in a shell
    Completions(completions::Completions),
    /// Check, print or repair the files of a stopped broker
    Store(store::Store),
    /// Copy a running broker to a folder that `serve` can open
    Backup(backup::Backup),
}

/// `args` starts with the program's name.
pub fn run(args: impl IntoIterator<Item = OsString>) -> ExitCode {
    let outcome = match Ringmq::parse_from(args) {
        Ringmq::Serve(command) => command.run(),
        Ringmq::Status(command) => command.run(),
        Ringmq::Cluster(command) => command.run(),
        Ringmq::Import(command) => command.run(),
        Ringmq::Export(command) => command.run(),
        Ringmq::Apply(command) => command.run(),
        Ringmq::Topic(command) => command.run(),
        Ringmq::Group(command) => command.run(),
        Ringmq::Send(command) => command.run(),
        Ringmq::Consume(command) => command.run(),
        Ringmq::Message(command) => command.run(),
        Ringmq::Dlq(command) => command.run(),
        Ringmq::Timer(command) => command.run(),
        Ringmq::Transaction(command) => command.run(),
        Ringmq::Clients(command) => command.run(),
        Ringmq::Audit(command) => command.run(),
        Ringmq::User(command) => command.run(),
        Ringmq::Acl(command) => command.run(),
        Ringmq::Quota(command) => command.run(),
        Ringmq::Doctor(command) => command.run(),
        Ringmq::Config(command) => command.run(),
        Ringmq::Completions(command) => command.run(),
        Ringmq::Store(command) => command.run(),
        Ringmq::Backup(command) => command.run(),
    };
    outcome.map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}
