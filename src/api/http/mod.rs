//! The HTTP port, which serves metrics, health checks and the console.

mod actions;
mod blocking_pool;
mod cluster;
mod group_queues;
mod groups;
mod guard;
mod health;
mod listing;
mod machine;
mod messages;
mod overview;
mod progress;
mod prometheus;
mod queue;
mod reply;
mod request;
pub mod routes;
mod running;
mod sessions;
mod set;
mod sign_in;
mod startup;
mod topics;
mod transport;
mod usage;

pub use startup::StartupResponder;

use super::adapter::Shutdown;
use super::addresses::Addresses;
use super::awaited_sends::AwaitedSends;
use crate::broker::Broker;
use crate::cluster::Cluster;
use crate::config::ServeConfig;
use crate::metrics::Metrics;
use crate::replica::SetHandle;
use crate::runtime::Tls;
use crate::store::Layout;
use blocking_pool::BlockingPool;
use sessions::Sessions;
use std::cell::Cell;
use std::io;
use std::rc::Rc;
use std::sync::{Arc, Mutex};

/// The state of the HTTP port that all cores share.
pub struct HttpState {
    /// The names, besides `localhost`, that a request's `Host` may give.
    hosts: Vec<String>,
    endpoints: overview::Endpoints,
    sessions: Sessions,
    pub metrics: Arc<Metrics>,
    /// `None` for a lone broker.
    pub set: Option<SetHandle>,
    layout: Layout,
    tls: Tls,
    blocking_pool: BlockingPool,
    /// This is locked only on the blocking pool, so no executor waits for it.
    counter_caps: Mutex<prometheus::CounterCaps>,
}

impl HttpState {
    pub fn open(
        config: &ServeConfig,
        metrics: Metrics,
        tls: &Tls,
        set: Option<SetHandle>,
    ) -> io::Result<Arc<Self>> {
        let given = config.http_hosts.iter().flat_map(|names| names.split(','));
        let mut hosts: Vec<_> = given.map(|name| name.trim().to_owned()).collect();
        // A member without `--advertise` goes by its entry of `--peers`.
        let peers = config.peers.iter().flat_map(|peers| &peers.0);
        let addresses = config.advertise.iter().chain(&config.shared_address).chain(peers);
        hosts.extend(addresses.map(|address| address.host.clone()));
        let (metrics, layout) = (Arc::new(metrics), Layout::new(&config.data_dir));
        hosts.push(rustix::system::uname().nodename().to_string_lossy().into());
        let (tls, blocking_pool) = (tls.for_protocol("http/1.1"), BlockingPool::start()?);
        Ok(Arc::new(Self {
            hosts,
            endpoints: overview::Endpoints::of(config),
            sessions: Sessions::default(),
            metrics,
            set,
            layout,
            tls,
            blocking_pool,
            counter_caps: Mutex::default(),
        }))
    }
}

/// The HTTP connections of one core.
pub struct Http {
    broker: Broker,
    cluster: Option<Cluster>,
    state: Arc<HttpState>,
    addresses: Addresses,
    sends: Rc<AwaitedSends>,
    /// Counts the open connections: each holds a clone.
    connections: Rc<()>,
    /// Counts the requests that read the broker's state: each holds a clone.
    requests: Rc<()>,
    /// How many of those change something.
    actions: Cell<usize>,
    is_handing_over: Cell<bool>,
    shutdown: Rc<Shutdown>,
}

impl Http {
    pub fn new(
        broker: Broker,
        cluster: Option<Cluster>,
        state: Arc<HttpState>,
        addresses: Addresses,
        sends: Rc<AwaitedSends>,
        shutdown: Rc<Shutdown>,
    ) -> Rc<Self> {
        let (connections, requests, actions, is_handing_over) = Default::default();
        Rc::new(Self {
            broker,
            cluster,
            state,
            addresses,
            sends,
            connections,
            requests,
            actions,
            is_handing_over,
            shutdown,
        })
    }
}
