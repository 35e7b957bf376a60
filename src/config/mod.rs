//! The settings of `ringmq serve`. A flag wins over a variable, and a variable over the file.

mod broker_conf;
mod changes;
mod file;
mod live;
pub mod pem;
mod properties;
pub mod retry_policy;
mod rocketmq_keys;
mod secret_file;
mod sources;
mod text;
mod toml_file;
mod values;

pub use broker_conf::StorePaths;
pub use live::Difference;
pub use secret_file::read_secret;
pub use sources::{Loaded, Setting, SettingFlags};
pub use text::{decode_text, read_text};
pub use values::{
    Advertise, NameServers, Networks, Peers, duration, join_host_port, name, size, switch,
};

use crate::model::DelayLevels;
use clap::builder::ArgPredicate;
use clap::{ArgAction, Args, ValueEnum};
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

const DEFAULT_DATA_DIR: &str = "./ringmq-data";
pub const DEFAULT_PEER_PORT: u16 = 10912;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Ack {
    /// After the message is synced to disk
    Durable,
    /// After the direct write; a sync follows within 100 ms
    Written,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum TypeCheck {
    /// On gRPC alone, as in RocketMQ
    Grpc,
    /// On every protocol
    All,
    /// Nowhere
    Off,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum TlsMode {
    /// Cleartext only
    #[value(alias = "disabled")]
    Off,
    /// TLS and cleartext on every port
    Permissive,
    /// TLS only
    #[value(alias = "enforcing")]
    Enforced,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum LogLevel {
    Error,
    Warn,
    Info,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum LogFormat {
    /// For people
    Text,
    /// One object on each line
    Json,
}

#[derive(Clone, Debug, Args)]
pub struct ServeConfig {
    /// Folder of the store
    #[arg(long, default_value = DEFAULT_DATA_DIR, value_name = "DIR")]
    pub data_dir: PathBuf,

    /// Address of every port; beyond loopback it needs --access-control or --allow-anonymous
    #[arg(long, default_value = "127.0.0.1", value_name = "IP")]
    pub listen: IpAddr,

    /// Address given out in routes [default: the address that the client dialled]
    #[arg(long, value_name = "HOST[:PORT]")]
    pub advertise: Option<Advertise>,

    /// Port for routes; 0 picks a free one
    #[arg(long, default_value = "9876", value_name = "PORT")]
    pub namesrv_port: u16,

    /// Port for messages and administration; 0 picks a free one
    #[arg(long, default_value = "10911", value_name = "PORT")]
    pub broker_port: u16,

    /// Also listen on the broker's port less 2, which Java 4.4 and RocketMQ Dashboard dial
    #[arg(long, default_value = "true", default_missing_value = "true", num_args = 0..=1,
          action = ArgAction::Set, value_name = "BOOL", value_parser = values::switch)]
    pub vip_channel: bool,

    /// Port for RocketMQ 5's gRPC API, in TLS or cleartext; 0 picks a free one
    #[arg(long, default_value = "8081", value_name = "PORT")]
    pub grpc_port: u16,

    /// Port for the console, metrics and health checks; 0 picks a free one
    #[arg(long, default_value = "9880", value_name = "PORT")]
    pub http_port: u16,

    /// More host names by which the HTTP port is reached, separated by commas
    #[arg(long, value_name = "NAMES")]
    pub http_hosts: Option<String>,

    /// Whether clients may or must use TLS, on every port; --tls-client-ca makes enforced the default
    #[arg(
        long,
        default_value = "permissive",
        ignore_case = true,
        value_name = "MODE",
        default_value_if("tls_client_ca", ArgPredicate::IsPresent, "enforced")
    )]
    pub tls: TlsMode,

    /// The broker's certificate and its chain, in PEM [default: a self-signed one]
    #[arg(long, value_name = "FILE")]
    pub tls_cert: Option<PathBuf>,

    /// The key of --tls-cert, in PEM
    #[arg(long, value_name = "FILE")]
    pub tls_key: Option<PathBuf>,

    /// Demand of clients a certificate that an authority in this PEM file has signed
    #[arg(long, value_name = "FILE")]
    pub tls_client_ca: Option<PathBuf>,

    /// Number of executors [default: all the CPUs that the process may use]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub cores: Option<u16>,

    /// Memory that caches, buffers and connections are sized to [default: the cgroup's limit, or
    /// the machine's memory]
    #[arg(long, value_name = "SIZE", value_parser = values::memory)]
    pub memory_limit: Option<u64>,

    /// Pin each executor to a CPU, and spin instead of sleeping between messages
    #[arg(long, default_value = "false", default_missing_value = "true", num_args = 0..=1,
          action = ArgAction::Set, value_name = "BOOL", value_parser = values::switch)]
    pub busy_poll: bool,

    /// With two cores, the first does all the work until it is this busy; 0% spreads it at once
    #[arg(long, default_value = "85%", value_name = "SHARE", value_parser = values::share_or_zero)]
    pub pack_until: f64,

    /// The longest that a request may wait so that sends share a write; 0s turns that off
    #[arg(long, default_value = "2ms", value_name = "TIME", value_parser = values::batch_delay)]
    pub max_batch_delay: Duration,

    /// When a send is acknowledged
    #[arg(long, default_value = "durable", ignore_case = true)]
    pub ack: Ack,

    /// Size of a log file, from 256KiB to 2GiB; a message must fit in one
    #[arg(long, default_value = "64MiB", value_name = "SIZE", value_parser = values::segment_size)]
    pub segment_size: u32,

    /// Delete finished messages that are older than this; a topic may have a time of its own
    #[arg(long, default_value = "72h", value_name = "TIME", value_parser = values::duration)]
    pub retention: Duration,

    /// Delete even unconsumed messages and dead letters at this age [default: never]
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    pub retention_unconsumed: Option<Duration>,

    /// Keep the store within this size, by deleting finished messages first and then unfinished ones
    #[arg(long, value_name = "SIZE", value_parser = values::store_size)]
    pub retention_size: Option<u64>,

    /// Keep the disk from getting fuller than this, such as 85%, in the same way
    #[arg(long, value_name = "SHARE", value_parser = values::share)]
    pub retention_disk: Option<f64>,

    /// When the disk is fuller than this, delete finished messages early, and no others
    #[arg(long, value_name = "SHARE", value_parser = values::share)]
    pub retention_disk_finished: Option<f64>,

    /// Create topics and groups on first use
    #[arg(long, default_value = "true", default_missing_value = "true", num_args = 0..=1,
          action = ArgAction::Set, value_name = "BOOL", value_parser = values::switch)]
    pub auto_create: bool,

    /// Create groups on first use [default: as --auto-create]
    #[arg(long, default_missing_value = "true", num_args = 0..=1, value_name = "BOOL",
          value_parser = values::switch)]
    pub auto_create_groups: Option<bool>,

    /// The delays of level 1 and up, for delayed messages and, from level 3, for retries
    #[arg(long, default_value = "1s 5s 10s 30s 1m 2m 3m 4m 5m 6m 7m 8m 9m 10m 20m 30m 1h 2h",
          value_name = "TIMES", value_parser = values::delay_levels)]
    pub delay_levels: DelayLevels,

    /// How far ahead a timed message may be due, whatever the retention
    #[arg(long, default_value = "365d", value_name = "TIME", value_parser = values::duration)]
    pub max_delay: Duration,

    /// How many timed messages and retries may wait at once [default: as many as the memory holds]
    #[arg(long, value_name = "N")]
    pub max_timers: Option<usize>,

    /// How long a transaction is open before its producer is first asked for the outcome
    #[arg(long, default_value = "6s", value_name = "TIME", value_parser = values::duration)]
    pub check_back_after: Duration,

    /// The time between two such check-backs
    #[arg(long, default_value = "30s", value_name = "TIME", value_parser = values::duration)]
    pub check_back_interval: Duration,

    /// How many check-backs a transaction gets before it is set aside
    #[arg(long, default_value = "15", value_name = "N",
          value_parser = clap::value_parser!(u32).range(1..))]
    pub max_check_backs: u32,

    /// Where a message is refused if it is not of its topic's message.type
    #[arg(long, default_value = "grpc", ignore_case = true, value_name = "WHERE")]
    pub type_check: TypeCheck,

    /// Refuse every request unless a rule lets its user make it
    #[arg(long, default_value = "false", default_missing_value = "true", num_args = 0..=1,
          action = ArgAction::Set, value_name = "BOOL", value_parser = values::switch)]
    pub access_control: bool,

    /// Listen beyond loopback without --access-control, so that anyone may read, send and delete
    #[arg(long, default_value = "false", default_missing_value = "true", num_args = 0..=1,
          action = ArgAction::Set, value_name = "BOOL", value_parser = values::switch)]
    pub allow_anonymous: bool,

    /// File that holds the secret of the super user `admin`; others must not be able to read it
    #[arg(long, value_name = "FILE")]
    pub admin_secret_file: Option<PathBuf>,

    /// Name servers, ringmq's or RocketMQ's, separated by semicolons; joins their cluster [default:
    /// serve alone]
    #[arg(long, value_name = "HOST:PORT;...")]
    pub namesrv: Option<NameServers>,

    /// Be the name server of a cluster, for brokers at these addresses or in these networks
    #[arg(long, value_name = "IP[/BITS],...")]
    pub accept_brokers: Option<Networks>,

    /// Reach name servers and other brokers in TLS, and trust the certificates in this PEM file
    #[arg(long, value_name = "FILE")]
    pub peer_ca: Option<PathBuf>,

    /// The founders of a replica set, this broker included, separated by commas; a newcomer lists
    /// itself and any members [default: serve alone]
    #[arg(long, value_name = "HOST[:PORT],...")]
    pub peers: Option<Peers>,

    /// Which entry of --peers this broker is, from 1 [default: the one that matches --advertise or
    /// --listen]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..))]
    pub node_id: Option<u8>,

    /// Port for the other members of a replica set; it is opened only with --peers
    #[arg(long, default_value_t = DEFAULT_PEER_PORT, value_name = "PORT",
          value_parser = clap::value_parser!(u16).range(1..))]
    pub peer_port: u16,

    /// File that holds the secret that all members share; only a set on loopback may do without
    #[arg(long, value_name = "FILE")]
    pub peer_secret_file: Option<PathBuf>,

    /// How long the leader may be silent before another member stands for election
    #[arg(long, default_value = "1s", value_name = "TIME", value_parser = values::duration)]
    pub election_timeout: Duration,

    /// How long a member that is told to stop goes on relaying for clients that have not left
    #[arg(long, default_value = "40s", value_name = "TIME", value_parser = values::duration)]
    pub stop_grace: Duration,

    /// A load balancer or floating address in front of the members; routes then name only that
    #[arg(long, value_name = "HOST[:PORT]")]
    pub shared_address: Option<Advertise>,

    /// Add entries to routes with which Java and Go clients leave a lost leader within seconds
    #[arg(long, default_value = "false", default_missing_value = "true", num_args = 0..=1,
          action = ArgAction::Set, value_name = "BOOL", value_parser = values::switch)]
    pub route_aids: bool,

    /// Name of the cluster
    #[arg(long, default_value = "DefaultCluster", value_name = "NAME", value_parser = values::name)]
    pub cluster: String,

    /// Name of this broker
    #[arg(long, default_value = "broker-a", value_name = "NAME", value_parser = values::name)]
    pub broker_name: String,

    /// The least severe lines that are logged; the audit trail is logged at every level
    #[arg(long, default_value = "info", ignore_case = true, value_name = "LEVEL")]
    pub log_level: LogLevel,

    /// The form of the lines on standard error
    #[arg(long, default_value = "text", ignore_case = true, value_name = "FORMAT")]
    pub log_format: LogFormat,

    /// TOML file whose keys are these flags, such as `retention = "24h"`; or RocketMQ's broker.conf
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
}

impl ServeConfig {
    pub fn is_in_cluster(&self) -> bool {
        self.namesrv.is_some() || self.accept_brokers.is_some()
    }

    pub fn creates_groups(&self) -> bool {
        self.auto_create_groups.unwrap_or(self.auto_create)
    }
}
