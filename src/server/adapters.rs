//! Drives the protocol adapters of one core: it hands them connections, runs their housekeeping,
//! and stops them. The rules that hold for every protocol are here.

use crate::api::adapter::{Adapter, SILENCE_LIMIT, Shutdown};
use crate::api::addresses::Addresses;
use crate::api::budget::{Budget, ConnectionPermit};
use crate::api::grpc::Grpc;
use crate::api::http::{Http, HttpState};
use crate::api::remoting::Remoting;
use crate::broker::{Broker, SettingsRequest};
use crate::cluster::Cluster;
use crate::model::Tenure;
use crate::peer::{Dialer, RelayHeader, RelayProtocol};
use crate::replica::RoleChange;
use crate::runtime::{self, DetachedStream, Memory, Tls};
use std::net::TcpStream;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

const DRAIN_CHECK_INTERVAL: Duration = Duration::from_millis(1);

#[derive(Clone, Copy)]
pub(super) enum Protocol {
    Remoting,
    Grpc,
    Http,
}

/// The settings from which each core builds its adapters.
#[derive(Clone)]
pub(super) struct AdapterSettings {
    pub addresses: Addresses,
    pub tls: Tls,
    pub http_state: Arc<HttpState>,
    pub cluster: Option<Cluster>,
    /// `None` for a lone broker.
    pub set: Option<Dialer>,
    pub reconfigurer: flume::Sender<SettingsRequest>,
}

pub(super) struct Adapters {
    pub remoting: Rc<Remoting>,
    pub grpc: Rc<Grpc>,
    http: Rc<Http>,
    pub broker: Broker,
    budget: Rc<Budget>,
    shutdown: Rc<Shutdown>,
}

impl Adapters {
    pub fn new(broker: Broker, serving: AdapterSettings, memory: &'static Memory) -> Self {
        let AdapterSettings { addresses, tls, http_state, cluster, set, reconfigurer } = serving;
        broker.connect_reconfigurer(reconfigurer);
        let (budget, shutdown) = (Rc::new(Budget::new(memory)), Rc::<Shutdown>::default());
        let grpc = Grpc::new(
            broker.clone(),
            cluster.clone(),
            set.clone(),
            addresses.clone(),
            &tls,
            budget.clone(),
            shutdown.clone(),
        );
        let http = Http::new(
            broker.clone(),
            cluster.clone(),
            http_state,
            addresses.clone(),
            grpc.sends.clone(),
            shutdown.clone(),
        );
        let remoting = Remoting::new(
            broker.clone(),
            cluster,
            set,
            addresses,
            tls,
            budget.clone(),
            shutdown.clone(),
        );
        Self { remoting, grpc, http, broker, budget, shutdown }
    }

    fn all(&self) -> [&dyn Adapter; 3] {
        [&*self.remoting, &*self.grpc, &*self.http]
    }

    pub fn serve(&self, protocol: Protocol, stream: TcpStream, permit: ConnectionPermit) {
        match protocol {
            Protocol::Remoting => self.remoting.clone().serve(stream, permit),
            Protocol::Grpc => self.grpc.clone().serve(stream, permit),
            Protocol::Http => self.http.clone().serve(stream, permit),
        }
    }

    pub fn serve_relayed(
        &self,
        header: RelayHeader,
        stream: DetachedStream,
        permit: ConnectionPermit,
    ) {
        match header.protocol {
            RelayProtocol::Remoting => self.remoting.clone().serve_relayed(header, stream, permit),
            RelayProtocol::Grpc => self.grpc.clone().serve_relayed(header, stream, permit),
        }
    }

    pub fn on_tick(&self) {
        self.budget.wake_waiting();
        self.all().into_iter().for_each(Adapter::on_tick);
    }

    pub fn close_silent_connections(&self) {
        self.broker.catch_up();
        if let Some(since) = self.broker.now().uptime.checked_sub(SILENCE_LIMIT) {
            self.all().into_iter().for_each(|adapter| adapter.close_silent_connections(since));
        }
    }

    pub fn has_clients(&self) -> bool {
        self.all().into_iter().any(Adapter::has_clients)
    }

    pub fn on_set_change(&self) {
        self.remoting.clone().on_set_change();
        self.grpc.clone().on_set_change();
    }

    pub fn on_role_change(self: &Rc<Self>, change: RoleChange) {
        self.remoting.clone().on_role_change(change);
        self.grpc.clone().on_role_change(change);
        self.http.clone().on_role_change(change);
        match change {
            RoleChange::Lead { .. } => self.broker.store_unstored_records(),
            RoleChange::HandOver => runtime::spawn(self.clone().hand_over(self.broker.tenure())),
            RoleChange::Follow => self.grpc.sends.fail_all(),
        }
    }

    /// The member does not wait for this for ever: it may step down at any point.
    async fn hand_over(self: Rc<Self>, tenure: Tenure) {
        let is_leading = || self.broker.is_leading() && self.broker.tenure() == tenure;
        if is_leading() {
            // This answers the long polls, and logs the offsets.
            let _ = self.broker.stop().await;
        }
        while is_leading() && self.all().into_iter().any(Adapter::has_requests_to_answer) {
            runtime::sleep(DRAIN_CHECK_INTERVAL).await;
        }
        self.broker.finish_hand_over(tenure).await;
    }

    /// Returns when the requests that had been read are answered, and all changes are in the log.
    pub async fn stop(&self) {
        self.shutdown.begin();
        self.all().into_iter().for_each(Adapter::begin_stop);
        // This answers the long polls, which would keep their connections open. It fails only if
        // the shard is gone, and then there is nothing to wait for.
        let _ = self.broker.stop().await;
        while self.all().into_iter().any(Adapter::has_connections_to_drain) {
            self.shutdown.wait_for_a_connection_to_close().await;
        }
        // The last requests and the closing of connections may have appended more to the log.
        let _ = self.broker.stop().await;
    }
}
