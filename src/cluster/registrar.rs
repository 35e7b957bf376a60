//! Keeps this broker registered with one name server, on a thread of its own.
//!
//! A name server forgets a broker whose connection closes, so one connection is kept open.

use super::listing::{self, Listed};
use super::name_server::{AllTopics, PendingUpdates, RegistrationStatus};
use super::peers::Peer;
use super::registration::{self, Identity};
use super::standing::{self, Standing};
use super::{Cluster, ClusterSettings, lock};
use crate::broker::BrokerSettings;
use crate::client::{ClientError, Connection, Request};
use crate::config::join_host_port;
use crate::wire::bodies::{ClusterInfo, Route};
use crate::wire::codes::{request as code, response};
use crate::wire::registration::DataVersion;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

/// How soon a closed connection is noticed, and a failure tried again.
const RETRY_INTERVAL: Duration = Duration::from_millis(500);
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);
const HEARTBEAT_INTERVAL_FOR_RINGMQ: Duration = Duration::from_secs(1);
/// Every topic is sent again this often, for the entries that someone has deleted.
const REFRESH_INTERVAL: Duration = Duration::from_secs(30);
const DIAL_TIMEOUT: Duration = Duration::from_secs(3);
/// This is long, because giving up on the connection ends the registration.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
enum Problem {
    #[error(transparent)]
    Unreachable(#[from] ClientError),
    #[error("the broker at {0:?} has this name already; give each broker its own --broker-name")]
    NameTaken(String),
    #[error("this member of the replica set is joining or stopping, or waits for a leader")]
    NoStanding,
}

struct Session {
    connection: Connection,
    identity: Identity,
    is_registered: bool,
    /// It is ringmq's, and of this broker's cluster.
    has_definitions: bool,
    next_heartbeat: Instant,
    /// When the list of brokers is read again.
    next_listing: Instant,
    next_refresh: Instant,
}

struct Registrar<'a> {
    cluster: &'a Cluster,
    address: &'a str,
    /// A deleted topic stays, without queues, until the name server has been told.
    listed: BTreeMap<Arc<str>, Listed>,
    unsent: BTreeSet<Arc<str>>,
    offered_perms: u32,
    auto_create: bool,
    version: DataVersion,
    /// `None` while this member of a replica set is not to be registered.
    standing: Option<Standing>,
    session: Option<Session>,
    next_dial: Instant,
    last_registered: Instant,
    is_name_taken: bool,
}

pub(super) fn run(cluster: &Cluster, index: usize) {
    let server = &cluster.0.name_servers[index];
    let timestamp = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_millis() as i64);
    let mut registrar = Registrar {
        cluster,
        address: &server.address,
        listed: BTreeMap::new(),
        unsent: BTreeSet::new(),
        version: DataVersion { timestamp, counter: 0, state_version: 0 },
        offered_perms: u32::MAX,
        auto_create: cluster.0.settings.broker.auto_create,
        standing: cluster.0.settings.set.is_none().then(Standing::default),
        session: None,
        next_dial: Instant::now(),
        last_registered: Instant::now(),
        is_name_taken: false,
    };
    loop {
        let mut updates = server.take_updates(RETRY_INTERVAL);
        if updates.is_stopping {
            registrar.withdraw();
            server.set_status(&RegistrationStatus::default());
            return;
        }
        registrar.read(&mut updates);
        let Some(status) = registrar.poll() else { continue };
        match (server.set_status(&status), status.problem, &server.address) {
            (false, ..) => {}
            (true, None, name_server) => tracing::info!(name_server, "registered"),
            (true, Some(problem), name_server) => {
                tracing::warn!(name_server, "not registered: {}", problem.escape_debug())
            }
        }
    }
}

/// The address to register. A broker that listens on all addresses uses the one from which it
/// reaches the name server.
fn own_address(settings: &ClusterSettings, towards_name_server: IpAddr) -> String {
    if let Some(set) = settings.set.as_ref().filter(|set| !set.has_shared_address) {
        let status = set.handle.status();
        if let Some(own) = status.member(&status.address).and_then(|own| own.profile.as_ref()) {
            return join_host_port(&own.host, own.broker_port);
        }
    }
    let ip = Some(settings.listen).filter(|ip| !ip.is_unspecified());
    let ip = ip.unwrap_or(towards_name_server).to_canonical();
    let host = settings.advertised_host.clone().unwrap_or_else(|| ip.to_string());
    let may_be_remote = settings.listen.is_unspecified() || !towards_name_server.is_loopback();
    if settings.advertised_host.is_none() && ip.is_loopback() && may_be_remote {
        tracing::warn!(
            "registering as {ip}, which no other host reaches; see --listen, --advertise"
        );
    }
    join_host_port(&host, settings.port)
}

impl Registrar<'_> {
    fn read(&mut self, updates: &mut PendingUpdates) {
        if let Some(all) = &updates.all_topics {
            self.auto_create = all.auto_create;
        }
        let settings = &BrokerSettings {
            auto_create: self.auto_create,
            ..self.cluster.0.settings.broker.clone()
        };
        if let Some(AllTopics { topics, offered_perms, standing, .. }) = updates.all_topics.take() {
            self.offered_perms = offered_perms;
            self.change_standing(standing);
            if standing.is_none() {
                // The catalog may be closed, which must not look like the deletion of every topic.
                (self.listed, self.unsent) = Default::default();
                return;
            }
            let find = |name: &str| topics.binary_search_by(|topic| (*topic.name).cmp(name)).ok();
            let names = self
                .listed
                .keys()
                .cloned()
                .chain(listing::built_in_routes(settings).map(Arc::from));
            let not_stored: Vec<_> = names.filter(|name| find(name).is_none()).collect();
            for name in not_stored {
                self.list(Listed::of(&name, None, settings), name);
            }
            for topic in topics.iter() {
                self.list(Listed::of(&topic.name, Some(topic), settings), topic.name.clone());
            }
        }
        for (name, topic) in std::mem::take(&mut updates.topics) {
            self.list(Listed::of(&name, topic.as_deref(), settings), name);
        }
    }

    fn change_standing(&mut self, standing: Option<Standing>) {
        if std::mem::replace(&mut self.standing, standing) == standing {
            return;
        }
        if standing.is_none() && !self.has_shared_address() {
            self.withdraw();
        }
        self.version.state_version = standing.map_or(0, |standing| standing.term);
        self.version.counter += 1;
        if let Some(session) = &mut self.session {
            session.is_registered = false;
        }
    }

    fn has_shared_address(&self) -> bool {
        self.cluster.0.settings.set.as_ref().is_some_and(|set| set.has_shared_address)
    }

    fn list(&mut self, listed: Option<Listed>, name: Arc<str>) {
        let listed = listed.map(|it| Listed { perm: it.perm & self.offered_perms, ..it });
        let old = self.listed.get(&name);
        let emptied = || {
            // A name server never forgets a mapping, but it does take one that leads no queue.
            let mut mapping = old?.mapping.clone();
            mapping.iter_mut().for_each(|mapping| mapping.curr_id_map.clear());
            Some(Listed { mapping, ..Listed::default() })
        };
        if let Some(listed) = listed.or_else(emptied).filter(|listed| old != Some(listed)) {
            self.listed.insert(name.clone(), listed);
            self.unsent.insert(name);
        }
    }

    /// Does the registration work that is due. Returns `None` if it is too early to dial again.
    fn poll(&mut self) -> Option<RegistrationStatus> {
        let now = Instant::now();
        let session = self.session.take().filter(|session| session.connection.is_idle());
        if session.is_none() && now < self.next_dial {
            return None;
        }
        let outcome = session.map_or_else(|| self.dial(), Ok).and_then(|mut session| {
            let outcome = self.keep_registered(&mut session, now);
            if !matches!(outcome, Err(Problem::Unreachable(_))) {
                self.session = Some(session);
            }
            outcome
        });
        if self.session.is_none() {
            self.next_dial = now + RETRY_INTERVAL;
        }
        if outcome.is_ok() {
            self.last_registered = now;
        } else if now > self.last_registered + 2 * registration::EXPIRY_TIME {
            // The name server has forgotten this broker, and its deleted topics with it.
            self.listed.retain(|_, listed| listed.has_queues());
            self.unsent.clear();
        }
        self.is_name_taken = match outcome {
            Err(Problem::Unreachable(_)) => self.is_name_taken,
            _ => matches!(outcome, Err(Problem::NameTaken(_))),
        };
        Some(RegistrationStatus {
            is_name_taken: self.is_name_taken,
            is_reachable: self.session.is_some(),
            is_ringmq: self.session.as_ref().is_some_and(|it| it.identity.is_for_ringmq),
            has_definitions: self.session.as_ref().is_some_and(|it| it.has_definitions),
            is_registered: outcome.is_ok(),
            problem: outcome.err().map(|problem| problem.to_string().chars().take(300).collect()),
        })
    }

    fn dial(&self) -> Result<Session, Problem> {
        let settings = &self.cluster.0.settings;
        let peer = Peer::NameServer(self.address.into());
        let mut connection = settings.dialer.dial(&peer, DIAL_TIMEOUT)?;
        connection.set_timeout(RESPONSE_TIMEOUT);
        // Only ringmq's name server checks a signature, so no other is shown one.
        let hello = connection.call(&Request::new(code::NAME_SERVER_HELLO))?;
        let is_for_ringmq = hello.code() != response::NOT_SUPPORTED;
        let has_definitions = hello.field("cluster") == Some(&settings.broker.cluster);
        if is_for_ringmq {
            hello.success()?;
            connection = connection.with_credentials(settings.dialer.credentials.clone());
        }
        let identity = Identity {
            cluster: settings.broker.cluster.clone(),
            name: settings.broker.broker_name.clone(),
            address: own_address(settings, connection.local()?.ip().to_canonical()),
            broker_id: 0,
            is_for_ringmq,
        };
        lock(&self.cluster.0.registered_address).get_or_insert_with(|| identity.address.clone());
        let [next_heartbeat, next_listing, next_refresh] = [Instant::now(); 3];
        Ok(Session {
            connection,
            identity,
            is_registered: false,
            has_definitions,
            next_heartbeat,
            next_listing,
            next_refresh,
        })
    }

    fn keep_registered(&mut self, session: &mut Session, now: Instant) -> Result<(), Problem> {
        let Some(Standing { broker_id, .. }) = self.standing else {
            return self.stay_unregistered(session, now);
        };
        session.identity.broker_id = broker_id;
        let is_slave = broker_id != 0;
        if is_slave {
            self.unsent.clear();
        }
        let is_heartbeat_due = !session.is_registered || now >= session.next_heartbeat;
        if !is_heartbeat_due && self.unsent.is_empty() {
            return Ok(());
        }
        if session.is_registered {
            let compared = session.connection.call_ok(&session.identity.compare(self.version))?;
            session.is_registered = !compared.parse::<bool>("changed")?;
        }
        if now >= session.next_listing || !session.is_registered {
            self.read_brokers(session)?;
            session.next_listing = now + HEARTBEAT_INTERVAL;
        }
        session.next_heartbeat = match session.identity.is_for_ringmq {
            true => now + HEARTBEAT_INTERVAL_FOR_RINGMQ,
            false => session.next_listing,
        };
        if !session.is_registered {
            if is_slave {
                // A name server may take a slave's topics, which can be older than the leader's.
                session.connection.call_ok(&session.identity.register(&[], self.version))?;
            } else {
                self.send(session, Topics::All)?;
            }
            session.is_registered = true;
            // Check again soon: the name server may yet drop the broker when it sees the old
            // connection close.
            [session.next_heartbeat, session.next_listing] = [now + RETRY_INTERVAL; 2];
            session.next_refresh = now + REFRESH_INTERVAL;
        } else if !self.unsent.is_empty() {
            self.send(session, Topics::Changed)?;
        }
        self.delete_routes(session)?;
        if now + HEARTBEAT_INTERVAL > session.next_refresh {
            if is_slave {
                // The leader has had time to delete their routes.
                self.listed.retain(|_, listed| listed.has_queues());
            } else {
                self.send(session, Topics::Missing)?;
            }
            session.next_refresh = now + REFRESH_INTERVAL;
        }
        Ok(())
    }

    /// The connection stays open: if this member has led, closing it would end the registration of a
    /// shared address before the next leader has made its own.
    fn stay_unregistered(&mut self, session: &mut Session, now: Instant) -> Result<(), Problem> {
        if now >= session.next_listing {
            self.read_brokers(session)?;
            session.next_listing = now + HEARTBEAT_INTERVAL;
        }
        let Identity { name, address, .. } = &session.identity;
        let is_listed = lock(&self.cluster.0.brokers).master_of(name) == Some(address);
        if is_listed && self.has_shared_address() { Ok(()) } else { Err(Problem::NoStanding) }
    }

    /// A name server would let two brokers overwrite each other under one name, so the later one
    /// does not register.
    fn read_brokers(&self, session: &mut Session) -> Result<(), Problem> {
        let brokers: ClusterInfo =
            session.connection.call_ok(&registration::list_brokers())?.json()?;
        let Identity { name, address, broker_id, .. } = &session.identity;
        let holders = brokers.broker_addr_table.get(name).map(|held| held.broker_addrs.clone());
        let holders = holders.unwrap_or_default();
        *lock(&self.cluster.0.brokers) = Arc::new(brokers);
        session.is_registered &= holders.get(&broker_id.to_string()) == Some(address);
        let set = self.cluster.0.settings.set.as_ref().map(|set| set.handle.status());
        let is_ours = holders.values().any(|holder| {
            holder == address || set.as_ref().is_some_and(|set| standing::is_member(set, holder))
        });
        match holders.into_values().next().filter(|_| !is_ours) {
            Some(other) => Err(Problem::NameTaken(other)),
            None => Ok(()),
        }
    }

    fn send(&mut self, session: &mut Session, which: Topics) -> Result<(), ClientError> {
        let topics: Box<dyn Iterator<Item = _>> = match which {
            Topics::All | Topics::Missing => Box::new(self.listed.iter()),
            Topics::Changed => {
                Box::new(self.unsent.iter().filter_map(|name| self.listed.get_key_value(name)))
            }
        };
        let mut topics = topics.map(|(name, listed)| (&**name, listed)).peekable();
        while topics.peek().is_some() {
            self.version.counter += u64::from(which != Topics::Missing);
            let batch = registration::next_batch(&mut topics);
            session.connection.call_ok(&session.identity.register(&batch, self.version))?;
        }
        Ok(())
    }

    /// A route can only be deleted for all brokers. So each empties its own entry first, and
    /// whichever then finds them all empty deletes it.
    fn delete_routes(&mut self, session: &mut Session) -> Result<(), ClientError> {
        while let Some(name) = self.unsent.pop_first() {
            if self.listed.get(&name).is_none_or(Listed::has_queues) {
                continue;
            }
            self.listed.remove(&name);
            let answer = session.connection.call(&Request::route(&name))?;
            if answer.code() == response::SUCCESS
                && !answer.json::<Route>()?.queue_datas.iter().any(|data| data.has_queues())
            {
                session.connection.call_ok(&session.identity.delete_route(&name))?;
            }
        }
        Ok(())
    }

    fn withdraw(&mut self) {
        let Some(mut session) = self.session.take().filter(|it| it.is_registered) else { return };
        if let Some(set) = &self.cluster.0.settings.set {
            // The address and id 0 may be the next leader's by now. Closing the connection ends
            // only what was registered on it.
            match standing::slave_id(&set.handle.status()).filter(|_| !set.has_shared_address) {
                Some(id) => session.identity.broker_id = id,
                None => return,
            }
        }
        match session.connection.call_ok(&session.identity.unregister()) {
            Ok(_) => tracing::info!(name_server = self.address, "withdrawn"),
            Err(error) => {
                let error = error.to_string();
                tracing::warn!(name_server = self.address, error, "could not withdraw")
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Topics {
    All,
    Changed,
    /// All, under the old version, so that the name server takes only those that it lacks.
    Missing,
}
