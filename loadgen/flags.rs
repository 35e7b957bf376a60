//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use bytesize::ByteSize;
use clap::{ArgAction, Args, Parser, Subcommand};
use ringmq::client::TlsFlags;

use crate::settings::{HeaderFormat, Mode, Protocol, Rate};

/// Measures a RocketMQ-compatible broker, and audits every message.
///
/// With no arguments it starts a ringmq broker of its own, measures latency at 10,000 messages
/// a second from 16 producers, and then the highest rate. Exits with 1 if the audit fails, and with 2 if the run
/// could not be made.
#[derive(Debug, Parser)]
#[command(name = "ringmq-loadgen", version, args_conflicts_with_subcommands = true)]
pub struct CommandLine {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub flags: Flags,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Sets two runs side by side, from the files that --json wrote
    Compare {
        #[arg(value_name = "A.json")]
        first: PathBuf,
        #[arg(value_name = "B.json")]
        second: PathBuf,
        /// Where to write the report that draws both
        #[arg(long, value_name = "FILE", default_value = "compare.html")]
        html: PathBuf,
    },
}

#[derive(Debug, Args)]
pub struct Flags {
    /// A name server, or several as 'A;B'; all their brokers are driven. Without it, a broker is started in a scratch folder and removed afterwards
    #[arg(long, value_name = "HOST:PORT")]
    pub server: Option<String>,
    /// What carries the messages. Topics and groups are always made over Remoting
    #[arg(long, value_enum, default_value_t = Protocol::Remoting)]
    pub protocol: Protocol,
    /// With --protocol grpc: the broker's gRPC port, or its proxy [default: the broker's host, 8081]
    #[arg(long, value_name = "HOST:PORT", requires = "server")]
    pub grpc_endpoint: Option<String>,
    /// Messages a second, or `max` [default: 10000, followed by a short run at max]
    #[arg(long, value_name = "N|max")]
    pub rate: Option<Rate>,
    /// Size of a message's body, from 16 bytes to 4MiB
    #[arg(long, default_value = "1KiB")]
    pub size: ByteSize,
    /// Number of topics
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub topics: usize,
    /// Queues of each topic on each broker; a static topic keeps its own
    #[arg(long, value_name = "N", default_value_t = 16)]
    pub queues: usize,
    /// Producer connections to each broker, which take turns [default: 16]
    #[arg(long, value_name = "N")]
    pub producers: Option<usize>,
    /// In place of a rate: synchronous senders, which each wait for their ack. They share the --producers connections
    #[arg(long, value_name = "N", conflicts_with_all = ["rate", "in_flight", "sweep", "backlog", "replay"])]
    pub senders: Option<usize>,
    /// Consumer connections to each broker, which share its queues; 0 only sends [default: one for each thread]
    #[arg(long, value_name = "N")]
    pub consumers: Option<usize>,
    /// Messages in one send request
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub batch: usize,
    /// Load before the measurement; audited, but left out of the figures
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = parse_time)]
    pub warmup: Duration,
    /// Length of the measurement [default: 6s; 3s for each step of a sweep; all of a replay]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub duration: Option<Duration>,

    /// Write the result as JSON
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    pub json: Option<PathBuf>,
    /// Write a self-contained report with charts
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    pub html: Option<PathBuf>,
    /// The run's name in reports [default: the server]
    #[arg(long, value_name = "TEXT", help_heading = "Output")]
    pub label: Option<String>,
    /// With --server: a folder on the broker's disk, where the machine's own floor is measured for the report
    #[arg(long, value_name = "DIR", requires = "server", help_heading = "Output")]
    pub floor_dir: Option<PathBuf>,
    /// Print no progress
    #[arg(long, help_heading = "Output")]
    pub quiet: bool,

    /// The kind of message, or of consumer
    #[arg(long, value_enum, default_value_t = Mode::Normal, help_heading = "Message types")]
    pub mode: Mode,
    /// With --mode timer: how long after its send a message is due
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = parse_time, help_heading = "Message types")]
    pub delay: Duration,
    /// With --mode timer: all messages are due at once, --delay after the start of the run
    #[arg(long, help_heading = "Message types")]
    pub due_together: bool,
    /// With --mode transaction: the share that is rolled back
    #[arg(long, value_name = "PERCENT", default_value_t = 10, value_parser = clap::value_parser!(u8).range(0..100), help_heading = "Message types")]
    pub rollback_percent: u8,
    /// With --mode fifo: ordering keys in each queue; a key has one send in flight
    #[arg(long, value_name = "N", default_value_t = 64, help_heading = "Message types")]
    pub keys: usize,

    /// Find the highest rate that keeps --p99, starting from --rate or 2000
    #[arg(long, conflicts_with_all = ["backlog", "replay"], help_heading = "Other measurements")]
    pub sweep: bool,
    /// The sweep's bound on the send and end-to-end p99
    #[arg(long, value_name = "TIME", default_value = "10ms", value_parser = parse_time, requires = "sweep", help_heading = "Other measurements")]
    pub p99: Duration,
    /// Write this much with no consumer, then measure catching up on it
    #[arg(long, value_name = "SIZE", num_args = 0..=1, default_missing_value = "1GiB", help_heading = "Other measurements")]
    pub backlog: Option<ByteSize>,
    /// Stop once the backlog is written, and leave it for a later --replay
    #[arg(long, requires_all = ["backlog", "server"], help_heading = "Other measurements")]
    pub fill_only: bool,
    /// Send nothing; read all that earlier runs left in the topics
    #[arg(
        long,
        requires = "server",
        conflicts_with = "backlog",
        help_heading = "Other measurements"
    )]
    pub replay: bool,
    /// Read the backlog no faster than this many bytes a second, such as 100MB
    #[arg(long, value_name = "SIZE", help_heading = "Other measurements")]
    pub replay_rate: Option<ByteSize>,

    /// Topics are named PREFIX-0, PREFIX-1, ...; runs at the same time need different prefixes
    #[arg(long, value_name = "PREFIX", default_value = "loadgen", help_heading = "Tuning")]
    pub topic_prefix: String,
    /// Send requests in flight at --rate max [default: 2048, or as many as make 8MiB]
    #[arg(long, value_name = "N", help_heading = "Tuning")]
    pub in_flight: Option<usize>,
    /// At --rate max, sends wait while consumers are this many messages behind; 0 never waits
    /// [default: 16 times the messages in flight]
    #[arg(long, value_name = "N", help_heading = "Tuning")]
    pub max_lag: Option<usize>,
    /// Messages asked for in one pull; a POP or a gRPC poll asks for at most 32
    #[arg(long, value_name = "N", default_value_t = 256, help_heading = "Tuning")]
    pub pull_batch: usize,
    /// With --protocol grpc: long polls in flight on each topic [default: one for each queue]
    #[arg(long, value_name = "N", help_heading = "Tuning")]
    pub polls: Option<usize>,
    /// Commit the consumer's offset with each pull, as Java's push consumer does
    #[arg(long, value_name = "BOOL", default_value_t = true, action = ArgAction::Set, help_heading = "Tuning")]
    pub commit_offsets: bool,
    /// Encoding of request headers
    #[arg(long, value_enum, default_value_t = HeaderFormat::Json, help_heading = "Tuning")]
    pub header: HeaderFormat,
    /// Event-loop threads, each with its own connections and queues [default: a quarter of the CPUs]
    #[arg(long, value_name = "N", help_heading = "Tuning")]
    pub threads: Option<usize>,
    /// How long a send waits to be written, and then answered; and consumers for a missing message
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = parse_time, help_heading = "Tuning")]
    pub timeout: Duration,

    /// Start a replica set of 3 or 5 members on loopback, and send to its leader
    #[arg(long, value_name = "N", conflicts_with = "server", help_heading = "Its own broker")]
    pub replicas: Option<usize>,
    /// Kill the leader with SIGKILL under load this many times, report each pause, and read everything back
    #[arg(long, value_name = "TIMES", num_args = 0..=1, default_missing_value = "1", requires = "replicas", conflicts_with_all = ["server", "duration", "sweep", "backlog"], help_heading = "Its own broker")]
    pub kill_leader: Option<usize>,
    /// Where to make the scratch folder [default: the first real disk of $TMPDIR, /var/tmp and .]
    #[arg(long, value_name = "DIR", conflicts_with = "server", help_heading = "Its own broker")]
    pub scratch_dir: Option<PathBuf>,
    /// The most that each broker's data folder takes [default: 2GiB, plus the backlog]
    #[arg(long, value_name = "SIZE", conflicts_with = "server", help_heading = "Its own broker")]
    pub retention_size: Option<ByteSize>,
    /// One more argument for `ringmq serve`, such as --broker-arg=--ack=written; may be repeated
    #[arg(
        long,
        value_name = "ARG",
        allow_hyphen_values = true,
        conflicts_with = "server",
        help_heading = "Its own broker"
    )]
    pub broker_arg: Vec<String>,

    #[command(flatten)]
    pub signing: crate::signing::SigningFlags,

    #[command(flatten)]
    pub tls: TlsFlags,
}

/// Reads `500ms` or `2m`; a bare number is seconds.
fn parse_time(text: &str) -> Result<Duration, String> {
    const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);
    let time = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    time.filter(|time| *time <= LONGEST)
        .ok_or_else(|| "expected a time of at most a year, such as 500ms, 10s or 2m".to_owned())
}
