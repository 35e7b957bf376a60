//! The workload of one run: the flags, checked, with their defaults filled in.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use clap::ValueEnum;
use ringmq::client::Tls;
use serde::{Deserialize, Serialize};

use crate::flags::Flags;
use crate::payload::STAMP_SIZE;

const DEFAULT_RATE: u64 = 10_000;
const DEFAULT_PRODUCERS: usize = 16;
const HIGHEST_RATE: u64 = 1_000_000_000;
const LARGEST_REQUEST_BODY: usize = 4 << 20;
/// What a batch adds to each body: lengths, the unique key and the tag.
const BATCH_ITEM_OVERHEAD: usize = 96;
pub const MAX_QUEUES: usize = 10_000_000;
const MAX_CONNECTIONS: usize = 10_000;
const YEAR_SECONDS: u64 = 365 * 24 * 3600;
const LEAST_PATIENCE_WITH_SET: Duration = Duration::from_secs(60);

/// Messages a second. In JSON, a number or `"max"`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Rate {
    Max,
    #[serde(untagged)]
    PerSecond(u64),
}

impl FromStr for Rate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.replace(['_', ','], "").parse() {
            Ok(rate @ 1..=HIGHEST_RATE) => Ok(Self::PerSecond(rate)),
            _ if text == "max" => Ok(Self::Max),
            _ => Err(format!("expected `max` or a number from 1 to {HIGHEST_RATE}")),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// Plain messages, pulled
    Normal,
    /// Messages with ordering keys, pulled under queue locks
    Fifo,
    /// Messages that are due after --delay
    Timer,
    /// Half messages, each then committed or rolled back
    Transaction,
    /// Plain messages, popped and acknowledged one by one
    Pop,
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum HeaderFormat {
    /// What every client sends by default
    Json,
    /// RocketMQ's own compact encoding
    Binary,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    /// RocketMQ's classic protocol
    #[default]
    Remoting,
    /// RocketMQ 5's API, in cleartext: plain messages, received and acknowledged one by one
    Grpc,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    /// The name servers, or none for a broker of our own.
    pub server: Option<String>,
    #[serde(default)]
    pub protocol: Protocol,
    #[serde(skip)]
    pub tls: Option<Tls>,
    pub mode: Mode,
    pub rate: Rate,
    pub size: usize,
    pub topics: usize,
    pub queues: usize,
    pub producers: usize,
    /// Synchronous senders, if the load is of those.
    #[serde(default)]
    pub senders: Option<usize>,
    pub consumers: usize,
    pub batch: usize,
    #[serde(rename = "warmup_seconds", with = "seconds")]
    pub warmup: Duration,
    #[serde(rename = "duration_seconds", with = "seconds")]
    pub duration: Duration,
    #[serde(rename = "timeout_seconds", with = "seconds")]
    pub timeout: Duration,
    #[serde(rename = "delay_seconds", with = "seconds")]
    pub delay: Duration,
    #[serde(default)]
    pub due_together: bool,
    pub rollback_percent: u8,
    pub keys: usize,
    pub topic_prefix: String,
    pub in_flight: usize,
    pub max_lag: usize,
    pub pull_batch: usize,
    #[serde(default)]
    pub polls: usize,
    pub commit_offsets: bool,
    pub header: HeaderFormat,
    pub threads: usize,
    pub backlog_bytes: Option<u64>,
    pub replay_bytes_per_second: Option<u64>,
    /// The members of a replica set of our own.
    #[serde(default)]
    pub replicas: Option<usize>,
    /// How often its leader is killed.
    #[serde(default)]
    pub kills: Option<usize>,
}

impl Settings {
    pub fn from_flags(flags: &Flags, cpus: usize) -> Result<Self> {
        check_ranges(flags)?;
        check_combinations(flags)?;
        check_protocol(flags)?;
        let size = flags.size.as_u64() as usize;

        // A thread audits alone, so it needs a producer, a consumer and a queue of its own.
        let (shares, of_what) = match flags.protocol {
            Protocol::Remoting => (flags.topics * flags.queues, "queues"),
            Protocol::Grpc => (flags.topics, "topics"),
        };
        let max_threads =
            [flags.producers, flags.senders, flags.consumers.filter(|&count| count > 0)]
                .into_iter()
                .flatten()
                .fold(shares, usize::min);
        let threads = flags.threads.unwrap_or((cpus / 4).clamp(1, max_threads));
        ensure!(
            threads <= max_threads,
            "--threads {threads} needs at least as many producers, consumers and {of_what}"
        );

        let reads_backlog = flags.backlog.is_some() || flags.replay;
        let (rate, seconds) = match (flags.sweep, reads_backlog) {
            (true, _) => (Rate::PerSecond(2_000), 3),
            (_, true) => (Rate::Max, 3_600),
            _ if flags.senders.is_some() => (Rate::Max, 6),
            _ => (Rate::PerSecond(DEFAULT_RATE), 6),
        };
        // The last kill ends such a run.
        let seconds = if flags.kill_leader.is_some() { YEAR_SECONDS } else { seconds };
        let fitting = (8 << 20) / (size * flags.batch);
        let in_flight = flags.in_flight.unwrap_or(fitting.min(2048) * threads);
        let producers = DEFAULT_PRODUCERS.max(threads).min(flags.senders.unwrap_or(usize::MAX));
        Ok(Self {
            server: flags.server.clone(),
            protocol: flags.protocol,
            tls: flags.tls.load()?,
            mode: flags.mode,
            rate: flags.rate.unwrap_or(rate),
            size,
            topics: flags.topics,
            queues: flags.queues,
            producers: flags.producers.unwrap_or(producers),
            senders: flags.senders,
            consumers: flags.consumers.unwrap_or(threads),
            batch: flags.batch,
            warmup: if reads_backlog { Duration::ZERO } else { flags.warmup },
            duration: flags.duration.unwrap_or(Duration::from_secs(seconds)),
            timeout: flags.timeout,
            delay: flags.delay,
            due_together: flags.due_together,
            rollback_percent: flags.rollback_percent,
            keys: flags.keys,
            topic_prefix: flags.topic_prefix.clone(),
            in_flight: flags.senders.unwrap_or(in_flight),
            max_lag: flags.max_lag.unwrap_or(16 * in_flight * flags.batch),
            pull_batch: flags.pull_batch,
            polls: flags.polls.unwrap_or(flags.queues),
            commit_offsets: flags.commit_offsets,
            header: flags.header,
            threads,
            backlog_bytes: flags.backlog.map(|size| size.as_u64()),
            replay_bytes_per_second: flags.replay_rate.map(|size| size.as_u64()),
            replicas: flags.replicas,
            kills: flags.kill_leader,
        })
    }

    /// Over gRPC, every consumer pops.
    pub fn effective_mode(&self) -> Mode {
        if self.protocol == Protocol::Grpc { Mode::Pop } else { self.mode }
    }

    /// How long messages are meant to stay invisible.
    pub fn timer_delay(&self) -> Duration {
        if self.mode == Mode::Timer { self.delay } else { Duration::ZERO }
    }

    /// 0 if messages have no ordering keys.
    pub fn keys_in_a_queue(&self) -> usize {
        if self.mode == Mode::Fifo { self.keys } else { 0 }
    }

    /// How long a set may take to form, to elect a leader, or to bring a member back in step.
    pub fn patience_with_set(&self) -> Duration {
        self.timeout.max(LEAST_PATIENCE_WITH_SET)
    }

    pub fn topic_name(&self, index: usize) -> String {
        format!("{}-{index}", self.topic_prefix)
    }
}

fn check_ranges(flags: &Flags) -> Result<()> {
    for (flag, value, range) in [
        ("--topics", Some(flags.topics), 1..=MAX_QUEUES),
        ("--queues", Some(flags.queues), 1..=MAX_QUEUES),
        ("--producers", flags.producers, 1..=MAX_CONNECTIONS),
        ("--senders", flags.senders, 1..=1_000_000),
        ("--consumers", flags.consumers, 0..=MAX_CONNECTIONS),
        ("--batch", Some(flags.batch), 1..=10_000),
        ("--keys", Some(flags.keys), 1..=100_000),
        ("--in-flight", flags.in_flight, 1..=1_000_000),
        ("--pull-batch", Some(flags.pull_batch), 1..=100_000),
        ("--polls", flags.polls, 1..=100_000),
        ("--kill-leader", flags.kill_leader, 1..=10_000),
        ("--threads", flags.threads, 1..=256),
        ("--size", Some(flags.size.as_u64() as usize), STAMP_SIZE..=LARGEST_REQUEST_BODY),
    ] {
        let (least, most) = (range.start(), range.end());
        ensure!(
            value.is_none_or(|value| range.contains(&value)),
            "{flag} must be from {least} to {most}"
        );
    }
    for (flag, is_zero) in [
        ("--duration", flags.duration == Some(Duration::ZERO)),
        ("--timeout", flags.timeout.is_zero()),
        ("--p99", flags.p99.is_zero()),
        ("--backlog", flags.backlog == Some(ByteSize(0))),
        ("--replay-rate", flags.replay_rate == Some(ByteSize(0))),
    ] {
        ensure!(!is_zero, "{flag} must be more than zero");
    }
    ensure!(matches!(flags.replicas, None | Some(3 | 5)), "--replicas must be 3 or 5");
    let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    ensure!(
        (1..=48).contains(&flags.topic_prefix.len()) && flags.topic_prefix.bytes().all(is_legal),
        "--topic-prefix must be 1 to 48 letters, digits, `_` and `-`"
    );
    Ok(())
}

fn check_combinations(flags: &Flags) -> Result<()> {
    let can_use_tls = flags.server.is_some() && flags.protocol == Protocol::Remoting;
    ensure!(can_use_tls || flags.tls.tls_ca.is_none(), "--tls-ca needs --server, and Remoting");
    let (mode, queues) = (flags.mode, flags.topics * flags.queues);
    let reads_backlog = flags.backlog.is_some() || flags.replay;
    let batch_size = (flags.size.as_u64() as usize + BATCH_ITEM_OVERHEAD) * flags.batch;
    ensure!(
        flags.senders.zip(flags.producers).is_none_or(|(senders, producers)| producers <= senders),
        "each connection needs a sender; raise --senders, or lower --producers"
    );
    ensure!(queues <= MAX_QUEUES, "--topics times --queues must be at most {MAX_QUEUES}");
    ensure!(
        flags.batch == 1 || batch_size <= LARGEST_REQUEST_BODY,
        "a batch of {} would pass the protocol's 4 MiB; lower --batch or --size",
        ByteSize(batch_size as u64)
    );
    ensure!(
        flags.batch == 1 || matches!(mode, Mode::Normal | Mode::Pop),
        "--mode {mode} sends one message at a time; leave out --batch"
    );
    ensure!(
        mode != Mode::Fifo || queues * flags.keys <= MAX_QUEUES,
        "--keys times all queues must be at most {MAX_QUEUES}"
    );
    ensure!(
        mode != Mode::Pop || flags.header == HeaderFormat::Json,
        "POP's request codes do not fit a binary header; leave out --header"
    );
    ensure!(!reads_backlog || mode == Mode::Normal, "--backlog and --replay need --mode normal");
    ensure!(
        !reads_backlog || flags.fill_only || flags.consumers != Some(0),
        "reading a backlog needs at least one consumer"
    );
    ensure!(
        reads_backlog || flags.replay_rate.is_none(),
        "--replay-rate needs --backlog or --replay"
    );
    ensure!(
        flags.kill_leader.is_none() || (mode, flags.protocol) == (Mode::Normal, Protocol::Remoting),
        "--kill-leader needs --mode normal and --protocol remoting"
    );
    ensure!(
        !flags.sweep || flags.rate != Some(Rate::Max),
        "--sweep starts from --rate, which must be a number"
    );
    Ok(())
}

fn check_protocol(flags: &Flags) -> Result<()> {
    if flags.protocol == Protocol::Remoting {
        ensure!(flags.grpc_endpoint.is_none(), "--grpc-endpoint needs --protocol grpc");
        ensure!(flags.polls.is_none(), "--polls needs --protocol grpc");
        return Ok(());
    }
    for (flag, is_given) in [
        (&*format!("--mode {}", flags.mode), !matches!(flags.mode, Mode::Normal | Mode::Pop)),
        ("--backlog", flags.backlog.is_some()),
        ("--replay", flags.replay),
        ("--header binary", flags.header != HeaderFormat::Json),
        ("--commit-offsets false", !flags.commit_offsets),
    ] {
        ensure!(!is_given, "{flag} is not supported over gRPC; use --protocol remoting");
    }
    ensure!(
        flags.topics * flags.polls.unwrap_or(0) <= MAX_QUEUES,
        "--topics times --polls must be at most {MAX_QUEUES}"
    );
    Ok(())
}

mod seconds {
    use std::time::Duration;

    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(time: &Duration, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_f64(time.as_secs_f64())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
        Duration::try_from_secs_f64(f64::deserialize(from)?).map_err(Error::custom)
    }
}
