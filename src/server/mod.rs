//! `ringmq serve`: checks the settings, opens the store, starts the threads, and stops them in
//! order when a signal comes.

mod access;
mod adapters;
mod certificate;
mod certificate_watch;
mod channels;
mod cluster;
mod commit_driver;
mod data_folder;
mod exposure;
mod helpers;
mod housekeeping;
mod listen;
mod logging;
mod monitor;
pub mod peer_port;
mod reconfigure;
mod roles;
mod set;
mod shard_driver;
mod stall;
mod systemd;
mod tls;

pub use certificate::own_certificate_path;
pub use certificate_watch::EXPIRY_WARNING;
pub use data_folder::{check_new_store, check_persistence, nearest_folder};
pub use exposure::check_exposure;
pub use set::{PeerPlan, PeersError, check_peers};
pub use tls::operators_certificate;

use crate::api::addresses::Addresses;
use crate::api::http::{HttpState, StartupResponder};
use crate::broker::access::AccessSettings;
use crate::broker::produce::timers::{CheckBacks, TimerSettings};
use crate::broker::usage::SharedUsage;
use crate::broker::{self, BrokerSettings, Opened, SettingsRequest, Shard};
use crate::cluster::{Cluster, Ports};
use crate::config::{Ack, Loaded, LogFormat, ServeConfig};
use crate::disk::{Disk, DiskError, RealDisk};
use crate::metrics::Metrics;
use crate::model::limits::LEAST_MEMORY;
use crate::peer::CredentialsError;
use crate::runtime::{self, Clock, RuntimeError};
use crate::store::{AckMode, Layout, Retention, StoreError, StoreSettings};
use adapters::{AdapterSettings, Protocol};
use bytesize::ByteSize;
use certificate_watch::{CertificateWatch, FileVersions};
use channels::{Channels, CommitMessage, Event};
use flume::{Receiver, Sender};
use housekeeping::Housekeeping;
use listen::Acceptor;
use reconfigure::{Reconfigurer, SharedRetention};
use roles::{Placement, Start, StoreStart};
use rustix::rand::GetRandomFlags;
use set::NewMember;
use shard_driver::Control;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use std::fs::{File, TryLockError};
use std::io::{self, Write};
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

const FIRST_SEGMENT_FILL_TIME: Duration = Duration::from_millis(30);
/// A write of at least this size counts as large. At this size, padding adds at most 3% to the log.
const LARGE_FRAME_BYTES: usize = 128 << 10;

/// How long a stop waits for connections, so that a client that reads no replies cannot hold it up.
const DRAIN_TIME: Duration = Duration::from_secs(3);

#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    #[error(transparent)]
    Runtime(#[from] RuntimeError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Access(#[from] access::AccessError),
    #[error(transparent)]
    Exposure(#[from] exposure::ExposureError),
    #[error(transparent)]
    Location(#[from] data_folder::LocationError),
    #[error(transparent)]
    Certificate(#[from] certificate::CertificateError),
    #[error(transparent)]
    Tls(#[from] tls::TlsError),
    #[error(transparent)]
    Peers(#[from] PeersError),
    #[error(transparent)]
    PeerSecret(#[from] CredentialsError),
    #[error(
        "the data folder {} belongs to a replica set; start it with --peers, or make it a lone \
         broker's with `ringmq store detach`", .0.display()
    )]
    MemberWithoutPeers(PathBuf),
    #[error("{0}; check its permissions, or choose another --data-dir")]
    DataFolder(#[from] DiskError),
    #[error("the data folder {} is in use by another ringmq; stop that one, or choose another --data-dir", .0.display())]
    InUse(PathBuf),
    #[error(
        "cannot listen on {address}: {source}; stop what uses the port, or choose another --listen or {flag}"
    )]
    Listen { address: SocketAddr, flag: &'static str, source: io::Error },
    #[error("cannot start a thread: {0}; raise the limit on processes, or lower --cores")]
    Thread(io::Error),
    #[error("the kernel gave no random numbers: {0}")]
    Random(io::Error),
}

/// Ends the process at once. What was acknowledged is in the log, and recovery does the rest.
fn fail(cause: impl std::fmt::Display) -> ! {
    logging::write_last_error(format_args!("{cause}; stopping"));
    std::process::exit(1)
}

pub fn serve(loaded: &Loaded) -> Result<(), ServeError> {
    let (config, clock) = (&loaded.config, Clock::start());
    let (log_level, _flush_at_exit) = logging::start(config);
    if config.log_format == LogFormat::Json {
        loaded.notes.iter().for_each(|note| tracing::warn!("{note}"));
    }
    // glommio would go on without the executor that panicked.
    std::panic::set_hook(Box::new(|panic| fail(format_args!("internal error: {panic}"))));
    let (to_main, events) = flume::unbounded();
    let (reconfigurer, settings_requests) = flume::unbounded();
    forward_signals(to_main.clone(), reconfigurer.clone())?;

    check_exposure(config)?;
    check_persistence(config)?;
    let plan = check_peers(config)?;
    let config = &ServeConfig { namesrv: cluster::other_name_servers(config), ..config.clone() };
    let memory_limit = memory_limit(config);
    let placement = Placement::new(config, memory_limit);
    let access = access::settings(config)?;
    let certificate_files = FileVersions::of(config);
    let operators_certificate = tls::operators_certificate(config)?;
    let dialer = cluster::dialer(config, &access)?;
    let mut descriptors = runtime::prepare_process(placement.cores)?;
    let _lock = lock_data_folder(&config.data_dir)?;
    runtime::check_direct_io(&config.data_dir)?;
    let (namesrv, namesrv_address) =
        listen::bind((config.listen, config.namesrv_port).into(), "--namesrv-port")?;
    let (broker, broker_address) =
        listen::bind((config.listen, config.broker_port).into(), "--broker-port")?;
    let (grpc, grpc_address) =
        listen::bind((config.listen, config.grpc_port).into(), "--grpc-port")?;
    let (http, http_address) =
        listen::bind((config.listen, config.http_port).into(), "--http-port")?;
    let peer_port =
        plan.as_ref().map(|plan| listen::bind((config.listen, plan.port).into(), "--peer-port"));
    let peer_port = peer_port.transpose()?;
    // This port is bound last, so that it takes none of the ports above.
    let vip = listen::bind_vip(config);
    let startup_responder = StartupResponder::answer_on(&http).map_err(ServeError::Thread)?;

    let (layout, settings) = (Layout::new(&config.data_dir), store_settings(config, &placement));
    let ports = Ports { grpc: grpc_address.port(), http: http_address.port() };
    let usage = SharedUsage::new(placement.memory.waiting_bytes);
    let broker_settings = broker_settings(config, access, ports, usage);
    let retention = SharedRetention::new(settings.retention);
    let commit = flume::unbounded();
    let (store, set) = match plan {
        None => {
            set::check_is_lone(&layout)?;
            let opened = open_store(&layout, settings, broker_settings.clone(), clock)?;
            access::check_super_user(config, &opened.shards[0])?;
            (StoreStart::Lone(Box::new(opened)), None)
        }
        Some(plan) => {
            descriptors -= set::DESCRIPTORS.min(descriptors / 4);
            let ports =
                [namesrv_address, broker_address, grpc_address, http_address].map(|it| it.port());
            let store = (settings, retention.clone());
            let member = NewMember::new(config, plan, ports, store, commit.0.clone(), clock)?;
            let (set, shared) = (member.dialer.clone(), Arc::new(broker_settings.clone()));
            let follow = |replica| Shard::follow(replica, shared.clone(), clock.now());
            let shards = broker::empty_replicas(&settings).into_iter().map(follow).collect();
            (StoreStart::Member(Box::new(member), shards), Some(set))
        }
    };
    let addresses = addresses(config, broker_address.port());
    let tls = tls::offer(config, operators_certificate, placement.memory)?;
    let http_state = HttpState::open(
        config,
        Metrics::new(placement.cores),
        &tls,
        set.as_ref().map(|it| it.set().clone()),
    )
    .map_err(ServeError::Thread)?;
    let certificates = CertificateWatch::new(tls.clone(), dialer.tls.clone(), certificate_files);
    // This forgets the changes that the configuration has ended.
    if let Err(error) = loaded.save_changes(&config.data_dir) {
        tracing::warn!("{error}");
    }
    let (port, set_handle) = (addresses.port, http_state.set.as_ref());
    let cluster = cluster::prepare(
        config,
        broker_settings.clone(),
        port,
        dialer,
        set_handle,
        &mut descriptors,
    )?;
    let serving = AdapterSettings { addresses, tls, http_state, cluster, set, reconfigurer };
    let (channels, cores) = roles::start(
        Start { store, commit, main: to_main },
        &placement,
        &layout,
        settings.ack,
        &serving,
        clock,
    )?;

    let reconfigurer = Reconfigurer {
        first: loaded.clone(),
        latest: loaded.clone(),
        config: config.clone(),
        broker: broker_settings,
        ports,
        retention,
        certificates,
        log_level,
        channels: channels.clone(),
        cores: cores.clone(),
        clock,
    };
    runtime::spawn_helper("settings", move || reconfigurer.run(&settings_requests))
        .map_err(ServeError::Thread)?;
    let acceptor = Acceptor::new(cores.clone(), &placement, descriptors);
    let connections = acceptor.max_connections();
    tracing::info!(connections, "sized to {} of memory", ByteSize(memory_limit));
    let listeners = [
        (namesrv, Protocol::Remoting),
        (broker, Protocol::Remoting),
        (grpc, Protocol::Grpc),
        (http, Protocol::Http),
    ];
    drop(startup_responder);
    for (listener, protocol) in listeners.into_iter().chain(vip.map(|it| (it, Protocol::Remoting)))
    {
        let acceptor = acceptor.clone();
        runtime::spawn_helper("accept", move || acceptor.run(&listener, protocol))
            .map_err(ServeError::Thread)?;
    }
    if let Some(((listener, _), dialer)) = peer_port.zip(serving.set.clone()) {
        set::open_peer_port(listener, dialer, layout, channels.clone(), acceptor.clone())?;
    }
    serving.cluster.iter().try_for_each(Cluster::join).map_err(ServeError::Thread)?;
    // Standard output may be closed, which is no reason to stop.
    let _ = writeln!(
        io::stdout(),
        "ringmq ready namesrv={namesrv_address} broker={broker_address} grpc={grpc_address} \
         http={http_address}"
    );
    systemd::notify_ready();

    let mut housekeeping =
        Housekeeping { events: &events, cores: &cores, memory: placement.memory };
    housekeeping.run_until(|| false);
    if let Some(dialer) = &serving.set {
        set::leave(config, dialer.set(), &channels, &mut housekeeping);
    }
    serving.cluster.iter().for_each(Cluster::withdraw);
    stop(&channels, &cores, &events);
    tracing::info!("stopped cleanly; all that was acknowledged is on disk");
    Ok(())
}

fn memory_limit(config: &ServeConfig) -> u64 {
    let found = runtime::memory_limit();
    let limit = config.memory_limit.unwrap_or(found);
    if found < limit.max(LEAST_MEMORY) {
        tracing::warn!(
            "the process may use {} of memory, and sizes itself to {}; under load it may be killed",
            ByteSize(found),
            ByteSize(limit.max(LEAST_MEMORY))
        );
    }
    limit
}

fn forward_signals(
    to_main: Sender<Event>,
    reconfigurer: Sender<SettingsRequest>,
) -> Result<(), ServeError> {
    let mut signals = signal_hook::iterator::Signals::new([SIGTERM, SIGINT, SIGHUP])
        .map_err(ServeError::Thread)?;
    let forward = move || {
        signals.forever().for_each(|signal| match signal {
            SIGHUP => drop(reconfigurer.send(SettingsRequest::Reload)),
            _ => drop(to_main.send(Event::Signal)),
        })
    };
    runtime::spawn_helper("signals", forward).map_err(ServeError::Thread)
}

/// The folder itself is locked, so that a refused store is left without even a lock file.
fn lock_data_folder(path: &Path) -> Result<File, ServeError> {
    if !path.is_dir() {
        RealDisk.create_dir(path)?;
        RealDisk.sync_dir(&path.join(".."))?;
    }
    let folder = File::open(path).map_err(DiskError::at("open", path))?;
    match folder.try_lock() {
        Ok(()) => Ok(folder),
        Err(TryLockError::WouldBlock) => Err(ServeError::InUse(path.into())),
        Err(TryLockError::Error(error)) => Err(DiskError::at("lock", path)(error).into()),
    }
}

fn retention_of(config: &ServeConfig) -> Retention {
    Retention {
        age: config.retention,
        unconsumed_age: config.retention_unconsumed,
        finished_disk_share: config.retention_disk_finished,
        bytes: config.retention_size,
        disk_share: config.retention_disk,
    }
}

fn store_settings(config: &ServeConfig, placement: &Placement) -> StoreSettings {
    StoreSettings {
        ack: match config.ack {
            Ack::Durable => AckMode::Durable,
            Ack::Written => AckMode::Written,
        },
        segment_bytes: config.segment_size,
        retention: retention_of(config),
        tail_bytes: placement.memory.tail_bytes as u64,
        large_frame_bytes: LARGE_FRAME_BYTES,
        shards: placement.shards(),
        is_packed: placement.is_packed(),
    }
}

fn broker_settings(
    config: &ServeConfig,
    access: AccessSettings,
    ports: Ports,
    usage: Arc<SharedUsage>,
) -> BrokerSettings {
    let mut properties = config.rocketmq_properties();
    properties.extend(ports.as_properties());
    BrokerSettings {
        cluster: config.cluster.clone(),
        broker_name: config.broker_name.clone(),
        auto_create: config.auto_create,
        auto_create_groups: config.creates_groups(),
        type_check: config.type_check,
        timers: TimerSettings {
            levels: config.delay_levels.clone(),
            max_delay: config.max_delay,
            max_waiting: config.max_timers,
            check_backs: CheckBacks {
                first_after: config.check_back_after,
                interval: config.check_back_interval,
                most: config.max_check_backs,
            },
        },
        access,
        usage,
        is_in_cluster: config.is_in_cluster(),
        properties,
    }
}

fn open_store(
    layout: &Layout,
    store: StoreSettings,
    settings: BrokerSettings,
    clock: Clock,
) -> Result<Opened, ServeError> {
    let disk: Arc<dyn Disk> = Arc::new(RealDisk);
    let may_go_on_filling = || clock.uptime() < FIRST_SEGMENT_FILL_TIME;
    Ok(broker::open(
        &disk,
        layout,
        store,
        settings,
        [random()?, random()?],
        &may_go_on_filling,
        clock.now(),
    )?)
}

fn random() -> Result<u64, ServeError> {
    let mut bytes = [0; 8];
    let filled = rustix::rand::getrandom(&mut bytes, GetRandomFlags::empty());
    filled.map(|_| u64::from_ne_bytes(bytes)).map_err(|error| ServeError::Random(error.into()))
}

fn addresses(config: &ServeConfig, broker_port: u16) -> Addresses {
    let advertise = config.shared_address.as_ref().or(config.advertise.as_ref());
    let host = advertise.map(|advertise| advertise.host.clone());
    // Offset ids hold an IP address, so a name is looked up here, once. Not all clients read IPv6.
    let resolve = |host: &str| (host, 0).to_socket_addrs().ok()?.map(|found| found.ip()).min();
    let ip = host.as_deref().and_then(resolve);
    if let (Some(host), None) = (&host, ip) {
        tracing::warn!("{host} does not resolve here; offset ids will hold the dialled address");
    }
    Addresses {
        host,
        ip,
        port: advertise.and_then(|advertise| advertise.port).unwrap_or(broker_port),
        is_shared: config.shared_address.is_some(),
        has_route_aids: config.route_aids,
    }
}

fn stop(channels: &Channels, cores: &[Sender<Control>], events: &Receiver<Event>) {
    cores.iter().for_each(|core| drop(core.send(Control::Stop)));
    let deadline = Instant::now() + DRAIN_TIME;
    let in_time = std::iter::from_fn(|| events.recv_deadline(deadline).ok());
    in_time.filter(|event| matches!(event, Event::CoreStopped)).take(cores.len()).for_each(drop);
    channels.to_commit(CommitMessage::Stop);
    events.iter().find(|event| matches!(event, Event::StoreStopped));
}
