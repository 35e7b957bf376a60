//! Starts the threads of the broker's roles (shards, commit, segment manager, cleaner and readers), and
//! joins them with channels.

use super::adapters::AdapterSettings;
use super::channels::{Channels, CommitMessage, Event};
use super::commit_driver::{self, CommitParts, LogOwner};
use super::helpers::{StoreHelpers, StoreInboxes};
use super::set::NewMember;
use super::shard_driver::{self, Control, ShardParts};
use super::{ServeError, helpers, monitor};
use crate::api::remoting::ConnectionHandover;
use crate::broker::{Opened, Shard, ShardInput};
use crate::config::ServeConfig;
use crate::disk::RealDisk;
use crate::runtime::{self, Alarm, Clock, ExecutorSettings, Memory};
use crate::store::{AckMode, Layout, Reader};
use flume::{Receiver, Sender};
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

/// How the store's roles come to be.
pub(super) enum StoreStart {
    Lone(Box<Opened>),
    /// A member opens its store itself, and its shards are empty until then.
    Member(Box<NewMember>, Vec<Shard>),
}

/// What the roles are started with.
pub(super) struct Start {
    pub store: StoreStart,
    pub commit: (Sender<CommitMessage>, Receiver<CommitMessage>),
    pub main: Sender<Event>,
}

/// Returns the channels, and a sender of commands for each core that serves connections.
pub(super) fn start(
    Start { mut store, commit: (commit, inbox), main }: Start,
    placement: &Placement,
    layout: &Layout,
    ack: AckMode,
    serving: &AdapterSettings,
    clock: Clock,
) -> Result<(Channels, Vec<Sender<Control>>), ServeError> {
    let metrics = serving.http_state.metrics.clone();
    let (mut shards, mut controls, mut parts) = (Vec::new(), Vec::new(), Vec::new());
    let shard_cores = &metrics.cores[placement.cores - placement.shards()..];
    let handovers = placement.is_packed().then(|| ConnectionHandover::pair(placement.pack_until));
    let mut handovers = handovers.into_iter().flatten();
    let all_shards = std::mem::take(match &mut store {
        StoreStart::Lone(opened) => &mut opened.shards,
        StoreStart::Member(_, shards) => shards,
    });
    for (shard, metrics) in all_shards.into_iter().zip(shard_cores.iter().cloned()) {
        let ((to_shard, inbox), (to_core, control)) = (flume::unbounded(), flume::unbounded());
        let ring = to_shard.clone();
        let alarm = Alarm::new(clock, move || drop(ring.send((ShardInput::Alarm, None))));
        shards.push(to_shard);
        controls.push(to_core);
        let (memory, handover) = (placement.memory, handovers.next());
        parts.push(ShardParts { shard, inbox, control, alarm, memory, metrics, handover });
    }
    let (manager, manager_inbox) = flume::unbounded();
    let (cleaner, cleaner_inbox) = flume::unbounded();
    let (readers, read_jobs) = flume::unbounded();
    let channels = Channels { shards, commit: commit.clone(), manager, cleaner, readers, main };
    let alarm = Alarm::new(clock, move || drop(commit.send(CommitMessage::Alarm)));
    let inboxes = StoreInboxes { manager: manager_inbox, cleaner: cleaner_inbox };
    let log = match store {
        StoreStart::Lone(opened) => {
            StoreHelpers::start(opened.manager, opened.cleaner, &inboxes, &channels, clock)
                .map_err(ServeError::Thread)?;
            LogOwner::Lone(Box::new(opened.committer))
        }
        StoreStart::Member(member, _) => {
            LogOwner::Member(Box::new(member.start(&channels, inboxes, controls.clone(), clock)?))
        }
    };
    let commit_parts = CommitParts {
        inbox,
        alarm,
        channels: channels.clone(),
        layout: layout.clone(),
        ack,
        clock,
        metrics: metrics.cores[0].clone(),
    };
    let mut commit = Some((log, commit_parts));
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
            commit
                .into_iter()
                .for_each(|(log, parts)| runtime::spawn(commit_driver::run(log, parts)));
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
    Ok((channels, controls))
}
