//! Carries the cluster's definitions (`broker::sharing`) between its ringmq brokers.
//!
//! The broker that makes a change sends it to all that are up, before it answers. Those that it has
//! missed get it from the exchanges that `task` makes in the background.

mod exchange;
mod partners;
mod seal;
mod task;

pub(super) use task::run;

use super::{Cluster, lock};
use crate::broker::catalog::Catalog;
use crate::broker::sharing::{Key, Kind};
use crate::broker::{Broker, BrokerError, BrokerResult, BrokerSettings};
use crate::runtime::{self, warn_rarely};
use crate::wire::sharing::{ClusterState, Disagreement, KnownBroker};
use futures_channel::oneshot;
use seal::SealKey;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

/// Further ones show once these are settled and the broker has been restarted.
const DISAGREEMENTS: usize = 65_536;
const BROKERS_PER_DISAGREEMENT: usize = 8;

pub(super) struct SyncState {
    /// `None` without `--admin-secret-file`.
    key: Option<SealKey>,
    /// Tells this process from an earlier one.
    run: u64,
    is_catching_up: AtomicBool,
    is_stale: AtomicBool,
    /// With the brokers that have another version.
    disagreements: Mutex<BTreeMap<Key, BTreeSet<String>>>,
}

impl SyncState {
    pub fn new(settings: &BrokerSettings) -> Self {
        let administrator = settings.access.administrator.as_ref();
        Self {
            key: administrator.map(|user| SealKey::new(user.secret.reveal())),
            run: fastrand::u64(..),
            is_catching_up: true.into(),
            is_stale: false.into(),
            disagreements: Mutex::default(),
        }
    }

    fn note_disagreements(&self, broker: &str, compared: Vec<(Key, bool)>) {
        let mut all = lock(&self.disagreements);
        for (key, differs) in compared {
            if !differs {
                if all.get_mut(&key).is_some_and(|it| it.remove(broker) && it.is_empty()) {
                    all.remove(&key);
                }
            } else if all.len() < DISAGREEMENTS {
                let brokers = all.entry(key.clone()).or_default();
                if brokers.len() < BROKERS_PER_DISAGREEMENT && brokers.insert(broker.into()) {
                    warn_rarely!(
                        other = broker,
                        "this broker and another disagree about {key}, and each keeps its own; see \
                         `ringmq cluster status`"
                    );
                }
            }
        }
    }

    fn note_agreement(&self, broker: &str) {
        let with_users = self.key.is_some();
        lock(&self.disagreements).retain(|key, brokers| {
            (key.kind == Kind::User && !with_users)
                || !brokers.remove(broker)
                || !brokers.is_empty()
        });
    }
}

/// A disagreement that was noted ends once the cluster has defined or deleted the user or group.
fn may_still_differ(catalog: &Catalog, key: &Key) -> bool {
    catalog.histories().get(key).is_none_or(|own| !own.is_settled())
}

/// Runs the futures side by side, and returns their results in order.
async fn all_at_once<T: 'static>(
    all: impl Iterator<Item = impl Future<Output = T> + 'static>,
) -> Vec<T> {
    let start = |future| {
        let (sender, result) = oneshot::channel();
        runtime::spawn(async move { drop(sender.send(future.await)) });
        result
    };
    let mut results = Vec::new();
    for result in all.map(start).collect::<Vec<_>>() {
        results.extend(result.await);
    }
    results
}

impl Cluster {
    /// Until this is false, clients must wait: the broker may still have a user that is deleted.
    #[inline]
    pub fn is_catching_up(&self) -> bool {
        self.0.sync.is_catching_up.load(Relaxed)
    }

    /// Returns when the brokers that are up have what has changed here since `version`.
    async fn spread_changes(&self, broker: &Broker, version: u64) {
        if broker.catalog().histories().version() == version {
            return;
        }
        let listed = self.fresh_brokers().await;
        let mut partners = partners::partners(broker, &listed.clone().unwrap_or_default());
        // One that is down would make each change wait.
        partners.retain(|partner| partner.is_listed || listed.is_none());
        let send = |partner: partners::Partner| {
            let (cluster, broker) = (self.clone(), broker.clone());
            async move {
                if let Err(error) = cluster.send_changes(&broker, &partner.addresses, version).await
                {
                    let (broker, error) = (partner.name, error.to_string());
                    warn_rarely!(broker, error, "a change has not reached a broker yet");
                }
            }
        };
        all_at_once(partners.into_iter().map(send)).await;
    }

    /// Makes a change, and returns when the other brokers that are up, if any, have it too.
    pub async fn share<T>(
        cluster: Option<&Self>,
        broker: &Broker,
        change: impl Future<Output = T>,
    ) -> T {
        let version = broker.catalog().histories().version();
        // Of a list of changes, some may have been made before one failed.
        let outcome = change.await;
        if let Some(cluster) = cluster {
            cluster.spread_changes(broker, version).await;
        }
        outcome
    }

    pub fn disagreements(&self, broker: &Broker) -> Vec<Disagreement> {
        let (catalog, mut all) = (broker.catalog(), lock(&self.0.sync.disagreements));
        all.retain(|key, _| may_still_differ(&catalog, key));
        let describe = |(key, brokers): (&Key, &BTreeSet<String>)| Disagreement {
            is_user: key.kind == Kind::User,
            name: key.name.to_string(),
            brokers: brokers.iter().cloned().collect(),
        };
        all.iter().map(describe).collect()
    }

    /// A creation would replace the user that only the other broker has, and take its rules away.
    pub fn check_may_create_user(&self, broker: &Broker, name: &str) -> BrokerResult<()> {
        let key = Key::new(Kind::User, name);
        let is_open = may_still_differ(&broker.catalog(), &key);
        match lock(&self.0.sync.disagreements).get(&key).and_then(BTreeSet::first) {
            Some(other) if is_open => Err(BrokerError::BadParameter(format!(
                "user {name:?} exists already on {other}; `ringmq cluster adopt {other}` shares it"
            ))),
            _ => Ok(()),
        }
    }

    pub fn state(&self, broker: &Broker) -> ClusterState {
        let catalog = broker.catalog();
        let with_changes = |known: KnownBroker| KnownBroker {
            waiting_changes: catalog.count_topic_changes_for(&known.name),
            ..known
        };
        ClusterState {
            cluster: broker.settings().cluster.clone(),
            brokers: catalog.known_brokers().map(with_changes).collect(),
            is_name_server: self.registry().is_some(),
            is_stale: self.0.sync.is_stale.load(Relaxed),
            disagreements: self.disagreements(broker).len(),
        }
    }
}
