//! Starts the threads of the broker's roles (shards, commit, segment manager, cleaner and readers), and
//! joins them with channels.

use super::adapters::AdapterSettings;
use super::channels::{Channels, CommitMessage, Event};
use super::commit_driver::{self, CommitParts};
use super::shard_driver::{self, Control, ShardParts};
use super::{ServeError, helpers, monitor};
use crate::api::remoting::ConnectionHandover;
use crate::broker::{Opened, ShardInput};
use crate::config::ServeConfig;
use crate::disk::RealDisk;
use crate::runtime::{self, Alarm, Clock, ExecutorSettings, Memory};
use crate::store::{AckMode, Layout, Reader};
use flume::Sender;
use std::sync::Arc;
use std::time::Duration;

const READERS: usize = 2;
/// From this many cores up, the commit role has one to itself.
const CORES_FOR_OWN_COMMIT: usize = 4;
const BUSY_POLL: Duration = Duration::from_millis(5);

pub(super) struct Placement {
    pub cores: usize,
    pub busy_poll: bool,
    pack_until: f64,
    max_batch_delay: Duration,
    pub memory: &'static Memory,
}

fn shards_on(cores: usize) -> usize {
    if cores >= CORES_FOR_OWN_COMMIT { cores - 1 } else { cores }
}

impl Placement {
    pub fn new(config: &ServeConfig, memory_limit: u64) -> Self {
        let cpus = std::thread::available_parallelism().map_or(1, usize::from);
        let cores = config.cores.map_or(cpus.min(runtime::most_cores(memory_limit)), usize::from);
        let memory = Memory::divide(memory_limit, shards_on(cores));
        let ServeConfig { busy_poll, pack_until, .. } = *config;
        // An executor that spins has no wake-ups to save.
        let max_batch_delay = if busy_poll { Duration::ZERO } else { config.max_batch_delay };
        Self { cores, busy_poll, pack_until, max_batch_delay, memory }
    }

    pub fn shards(&self) -> usize {
        shards_on(self.cores)
    }

    /// Whether the first core does all the work for as long as it can. On a machine this small,
    /// waking the other one for each message costs more than the message does.
    pub fn is_packed(&self) -> bool {
        self.cores == 2 && !self.busy_poll && self.pack_until > 0.0
    }

    fn executor(&self, core: usize) -> ExecutorSettings {
        let cpus = runtime::allowed_cpus();
        ExecutorSettings {
            name: format!("core{core}"),
            busy_poll: self.busy_poll.then(|| (cpus[core % cpus.len()], BUSY_POLL)),
        }
    }
}

/// Returns the channels, and a sender of commands for each core that serves connections.
pub(super) fn start(
    opened: Opened,
    placement: &Placement,
    layout: &Layout,
    ack: AckMode,
    serving: &AdapterSettings,
    main: Sender<Event>,
    clock: Clock,
) -> Result<(Channels, Vec<Sender<Control>>), ServeError> {
    let metrics = serving.http_state.metrics.clone();
    let (mut shards, mut controls, mut parts) = (Vec::new(), Vec::new(), Vec::new());
    let shard_cores = &metrics.cores[placement.cores - placement.shards()..];
    let handovers = placement.is_packed().then(|| ConnectionHandover::pair(placement.pack_until));
    let mut handovers = handovers.into_iter().flatten();
    for (shard, metrics) in opened.shards.into_iter().zip(shard_cores.iter().cloned()) {
        let ((to_shard, inbox), (to_core, control)) = (flume::unbounded(), flume::unbounded());
        let ring = to_shard.clone();
        let alarm = Alarm::new(clock, move || drop(ring.send((ShardInput::Alarm, None))));
        shards.push(to_shard);
        controls.push(to_core);
        let (memory, handover) = (placement.memory, handovers.next());
        parts.push(ShardParts { shard, inbox, control, alarm, memory, metrics, handover });
    }
    let (commit, inbox) = flume::unbounded();
    let (manager, manager_inbox) = flume::unbounded();
    let (cleaner, cleaner_inbox) = flume::unbounded();
    let (readers, read_jobs) = flume::unbounded();
    let channels = Channels { shards, commit: commit.clone(), manager, cleaner, readers, main };
    let alarm = Alarm::new(clock, move || drop(commit.send(CommitMessage::Alarm)));
    let committer = opened.committer;
    let mut commit = Some(CommitParts {
        committer,
        inbox,
        alarm,
        channels: channels.clone(),
        layout: layout.clone(),
        ack,
        clock,
        metrics: metrics.cores[0].clone(),
    });
    runtime::start_timer_thread().map_err(ServeError::Thread)?;
    if !placement.max_batch_delay.is_zero() {
        runtime::start_governor(placement.max_batch_delay).map_err(ServeError::Thread)?;
    }

    let mut parts = parts.into_iter();
    let mut probed = Vec::new();
    for core in 0..placement.cores {
        let commit = commit.take();
        let shard = if commit.is_some() && placement.shards() < placement.cores {
            None
        } else {
            parts.next()
        };
        let (channels, serving) = (channels.clone(), serving.clone());
        let ((to_core, probes), core_metrics) =
            (monitor::probe_channel(), metrics.cores[core].clone());
        probed.push(to_core);
        runtime::start_executor(placement.executor(core), move || {
            runtime::spawn(monitor::answer_probes(probes, core_metrics, clock));
            commit.into_iter().for_each(|commit| runtime::spawn(commit_driver::run(commit)));
            if let Some(shard) = shard {
                shard_driver::start(shard, channels, serving, clock);
            }
        })?;
    }

    let monitor_thread = std::thread::Builder::new().name("watch".into());
    monitor_thread
        .spawn(move || monitor::run(&metrics, &probed, clock))
        .map_err(ServeError::Thread)?;

    let lendable = placement.memory.cold_read_bytes / READERS;
    for _ in 0..READERS {
        let (reader, jobs, channels) =
            (Reader::new(Arc::new(RealDisk), layout.clone()), read_jobs.clone(), channels.clone());
        runtime::spawn_helper("reader", move || {
            helpers::run_reader(reader, &jobs, &channels, lendable)
        })
        .map_err(ServeError::Thread)?;
    }
    let cleaner_channels = channels.clone();
    let run_cleaner =
        move || helpers::run_cleaner(opened.cleaner, &cleaner_inbox, &cleaner_channels, clock);
    runtime::spawn_helper("cleaner", run_cleaner).map_err(ServeError::Thread)?;
    let manager_channels = channels.clone();
    let run_manager =
        move || helpers::run_manager(opened.manager, &manager_inbox, &manager_channels, clock);
    runtime::spawn_helper("segments", run_manager).map_err(ServeError::Thread)?;
    Ok((channels, controls))
}
