//! Makes this broker part of a cluster. It registers with name servers and reads routes from them, or is
//! a name server itself. It calls the other brokers, and shares users, rules and groups with them. None
//! of it runs without `--namesrv` or `--accept-brokers`.

mod cache;
pub mod listing;
mod name_server;
mod own_name_server;
mod peers;
mod ports;
mod registrar;
mod registration;
pub mod registry;
mod standing;
pub mod static_topics;
mod sync;
mod view;
mod watch;

pub use name_server::RegistrationStatus;
pub use peers::{Dialer, MOST_PEER_CONNECTIONS};
pub use ports::Ports;
pub use standing::SetSettings;
pub use view::{host_of, own_broker_data, with_own_part};

use crate::broker::{Broker, BrokerSettings};
use crate::client::{ClientError, Credentials, Failover, Incoming, Request};
use crate::runtime::{self, within};
use crate::wire::bodies::ClusterInfo;
use futures_channel::oneshot;
use futures_lite::future::block_on;
use ipnet::IpNet;
use name_server::{NameServer, Waiter};
use peers::{Peer, PeerPool, Signer};
use registry::Registry;
use std::io;
use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// How long a start or a stop waits for the name servers.
const START_AND_STOP_TIME: Duration = Duration::from_secs(2);
/// Clients wait for the rest of it, but a signal is seen again.
const LONGEST_CATCH_UP: Duration = Duration::from_secs(30);
const CATCH_UP_CHECK_INTERVAL: Duration = Duration::from_millis(2);
/// How long a change to a topic waits for them.
const PUBLISH_TIME: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub enum PeerError {
    #[error("no name server answers")]
    NoNameServer,
    #[error("broker {0:?} is not registered with the name servers")]
    NoBroker(String),
    #[error("too many requests are waiting for {0:?}")]
    Busy(String),
    #[error("{address:?}: {cause}")]
    Failed { address: String, cause: ClientError },
}

pub struct ClusterSettings {
    pub name_servers: Vec<String>,
    /// With some, this broker is a name server for the brokers in them.
    pub accepted_networks: Option<Vec<IpNet>>,
    pub broker: BrokerSettings,
    /// The host that is registered together with `port`. Without it, the listening address is used.
    pub advertised_host: Option<String>,
    pub listen: IpAddr,
    pub port: u16,
    pub dialer: Dialer,
    pub most_peer_connections: usize,
    /// `None` for a lone broker.
    pub set: Option<SetSettings>,
}

#[derive(Clone)]
pub struct Cluster(Arc<Shared>);

struct Shared {
    settings: ClusterSettings,
    name_servers: Vec<NameServer>,
    registry: Option<Registry>,
    sync: sync::SyncState,
    /// The first address under which this broker has registered.
    registered_address: Mutex<Option<String>>,
    failover: Failover,
    peers: PeerPool,
    /// The latest list from any name server.
    brokers: Mutex<Arc<ClusterInfo>>,
    responses: Mutex<cache::ResponseCache>,
    ports: Mutex<ports::KnownPorts>,
    to_publish: (flume::Sender<watch::PublishRequest>, flume::Receiver<watch::PublishRequest>),
}

/// Each lock is held for a look-up or an insertion, never across I/O.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Waits until every copy of the waiter that `hand_out` is given has been dropped.
async fn wait_for_all(timeout: Duration, hand_out: impl FnOnce(Waiter)) {
    let (waiter, all_dropped) = oneshot::channel();
    hand_out(Arc::new(waiter));
    within(timeout, all_dropped).await;
}

impl Cluster {
    /// Nothing is registered before `watch` and `join`.
    pub fn new(settings: ClusterSettings) -> io::Result<Self> {
        Ok(Self(Arc::new(Shared {
            name_servers: settings.name_servers.iter().cloned().map(NameServer::new).collect(),
            registry: settings.accepted_networks.clone().map(Registry::start).transpose()?,
            sync: sync::SyncState::new(&settings.broker),
            registered_address: Mutex::default(),
            failover: Failover::new(settings.name_servers.len()),
            peers: PeerPool::start(settings.dialer.clone(), settings.most_peer_connections)?,
            brokers: Mutex::default(),
            responses: Mutex::default(),
            ports: Mutex::default(),
            to_publish: flume::unbounded(),
            settings,
        })))
    }

    /// Starts to watch the catalog for changes to topics, and to exchange definitions. Call it on one
    /// executor only.
    pub fn watch(&self, broker: Broker) {
        if !self.0.name_servers.is_empty() {
            runtime::spawn(watch::run(self.clone(), broker.clone()));
        }
        runtime::spawn(sync::run(self.clone(), broker));
    }

    /// Starts to register, and blocks until each name server has been tried and a lone broker has
    /// caught up. A replica set does that once it has a leader.
    pub fn join(&self) -> io::Result<()> {
        let mut started = Ok(());
        block_on(wait_for_all(START_AND_STOP_TIME, |waiter| {
            started = self.0.name_servers.iter().enumerate().try_for_each(|(index, server)| {
                server.notify(|updates| updates.waiters.push(waiter.clone()));
                let cluster = self.clone();
                runtime::spawn_helper("registrar", move || registrar::run(&cluster, index))
            });
        }));
        let deadline = Instant::now() + LONGEST_CATCH_UP;
        while self.is_catching_up() && self.0.settings.set.is_none() && Instant::now() < deadline {
            std::thread::sleep(CATCH_UP_CHECK_INTERVAL);
        }
        started
    }

    /// Blocks until the name servers have been told.
    pub fn withdraw(&self) {
        block_on(wait_for_all(START_AND_STOP_TIME, |waiter| {
            for server in &self.0.name_servers {
                let waiter = server.status().is_registered.then(|| waiter.clone());
                server.notify(|updates| {
                    updates.is_stopping = true;
                    updates.waiters.extend(waiter);
                });
            }
        }));
    }

    /// Returns when every name server that answers knows the topic as it is now.
    pub async fn publish(&self, topic: &str) {
        self.publish_now(Some(topic.into())).await;
    }

    /// Like `publish`, for every topic.
    pub async fn publish_all(&self) {
        self.publish_now(None).await;
    }

    async fn publish_now(&self, topic: Option<Arc<str>>) {
        if !self.0.name_servers.is_empty() {
            wait_for_all(PUBLISH_TIME, |waiter| drop(self.0.to_publish.0.send((topic, waiter))))
                .await;
        }
    }

    /// Returns once the broker may serve clients.
    pub async fn wait_until_caught_up(&self, broker: &Broker) {
        while self.is_catching_up() && broker.is_leading() {
            runtime::sleep(5 * CATCH_UP_CHECK_INTERVAL).await;
            broker.catch_up();
        }
    }

    pub fn registration_statuses(&self) -> impl Iterator<Item = (&str, RegistrationStatus)> {
        self.0.name_servers.iter().map(|server| (&*server.address, server.status()))
    }

    /// Whether another broker with the same name keeps this one out of the cluster. The rightful
    /// owner may lose its name on a name server that restarts, but is still registered with the
    /// others.
    pub fn is_name_taken(&self) -> bool {
        self.registration_statuses().any(|(_, it)| it.is_name_taken)
            && !self.registration_statuses().any(|(_, it)| it.is_registered)
    }

    /// Returns the broker's answer, whatever its code. A call holds one of a few connections, so
    /// it must not be a long poll.
    pub async fn call_broker(
        &self,
        name: &str,
        request: Request,
        timeout: Duration,
    ) -> Result<Incoming, PeerError> {
        let known = lock(&self.0.brokers).master_of(name).map(String::from);
        let Some(known) = known.filter(|_| self.registry().is_none()) else {
            return self.call_address(&self.find_broker(name).await?, request, timeout).await;
        };
        let answer = self.call_address(&known, request.clone(), timeout).await;
        // It may have started again at another address.
        if matches!(answer, Err(PeerError::Failed { cause: ClientError::Connect { .. }, .. }))
            && let Ok(address) = self.find_broker(name).await
            && address != known
        {
            return self.call_address(&address, request, timeout).await;
        }
        answer
    }

    /// Calls a broker. The request leaves at once, so several calls can wait side by side.
    pub fn call_address(
        &self,
        address: &str,
        request: Request,
        timeout: Duration,
    ) -> impl Future<Output = Result<Incoming, PeerError>> + use<> {
        self.0.peers.call(Peer::Broker(address.into()), request, timeout)
    }

    /// `call_address`, with a user's signature or with none, instead of this broker's.
    pub fn call_as(
        &self,
        user: Option<Credentials>,
        address: &str,
        request: Request,
        timeout: Duration,
    ) -> impl Future<Output = Result<Incoming, PeerError>> + use<> {
        self.0.peers.call_as(Signer::User(user), Peer::Broker(address.into()), request, timeout)
    }

    /// Its own address, if this broker is the name server.
    pub fn name_server_addresses(&self) -> Vec<String> {
        match self.registry() {
            Some(_) => vec![self.local_address()],
            None => self.0.name_servers.iter().map(|server| server.address.clone()).collect(),
        }
    }
}
