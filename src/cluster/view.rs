//! The cluster as the name servers show it, with this broker's own part taken from its catalog.

use super::listing::Listed;
use super::name_server::NameServer;
use super::registration::list_brokers;
use super::{Cluster, PeerError, lock};
use crate::broker::Broker;
use crate::client::{Attempt, ClientError, Incoming, Request};
use crate::model::limits;
use crate::wire::bodies::{BrokerData, ClusterInfo, MASTER_ID, PERM_WRITE, Route};
use crate::wire::codes::response;
use std::sync::Arc;
use std::time::Duration;

/// Clients wait 3 s for a route, and a second name server should get its turn.
pub(super) const RESPONSE_TIMEOUT: Duration = Duration::from_secs(1);
/// Returns the host of `host:port`, without the brackets of an IPv6 address.
pub fn host_of(address: &str) -> &str {
    address.rsplit_once(':').map_or(address, |parts| parts.0).trim_matches(['[', ']'])
}

impl Cluster {
    /// Asks the name servers in turn, until one has an answer that `is_final`. Failing that, the
    /// last answer counts.
    async fn ask_until(
        &self,
        request: &Request,
        is_final: impl Fn(&Incoming) -> bool,
    ) -> Result<Incoming, PeerError> {
        let is_final = &is_final;
        let attempt = |index: usize| async move {
            let server = &self.0.name_servers[index];
            if !server.status().is_reachable {
                return Attempt::Skipped;
            }
            match self.0.peers.call(server.peer(), request.clone(), RESPONSE_TIMEOUT).await {
                Ok(answer) if is_final(&answer) => Attempt::Answered(answer),
                Ok(answer) => Attempt::Inconclusive(answer),
                Err(error) => Attempt::Failed(error),
            }
        };
        let answer = self.0.failover.ask(attempt).await;
        answer.map_err(|mut failures| failures.pop().unwrap_or(PeerError::NoNameServer))
    }

    /// Tries the next name server after any refusal, since one that has just started may lack a
    /// topic.
    pub async fn ask_name_server(&self, request: &Request) -> Result<Incoming, PeerError> {
        self.ask_until(request, |answer| answer.code() == response::SUCCESS).await
    }

    /// Like `ask_name_server`, but falls back on the cached response for `subject` if none answers.
    pub async fn ask_name_server_cached(
        &self,
        request: &Request,
        subject: &str,
    ) -> Result<Arc<Incoming>, PeerError> {
        let (answer, key) =
            (self.ask_name_server(request).await.map(Arc::new), (request.code, subject.into()));
        let mut responses = lock(&self.0.responses);
        match &answer {
            Ok(found) if found.code() == response::SUCCESS => responses.insert(key, found.clone()),
            Ok(none) if none.code() == response::NO_TOPIC => responses.remove(&key),
            _ => return responses.get(&key).map_or(answer, Ok),
        }
        answer
    }

    /// Name servers do not talk to each other, so a change must reach each. All are tried, and the
    /// first failure counts.
    pub async fn tell_name_servers(&self, request: &Request) -> Result<Incoming, PeerError> {
        let call = |server: &NameServer| {
            let call = self.0.peers.call(server.peer(), request.clone(), 2 * RESPONSE_TIMEOUT);
            (server.address.clone(), call)
        };
        let mut outcome = None;
        for (address, call) in self.0.name_servers.iter().map(call).collect::<Vec<_>>() {
            let refused = |cause| PeerError::Failed { address, cause };
            let answer = call.await.and_then(|answer| answer.success().map_err(refused));
            outcome = outcome.filter(Result::is_err).or(Some(answer));
        }
        outcome.unwrap_or(Err(PeerError::NoNameServer))
    }

    /// The brokers of every cluster that the name servers know, or knew last.
    pub async fn brokers(&self) -> Arc<ClusterInfo> {
        self.fresh_brokers().await.unwrap_or_else(|| lock(&self.0.brokers).clone())
    }

    /// `None` if no name server answers.
    pub(super) async fn fresh_brokers(&self) -> Option<Arc<ClusterInfo>> {
        if let Some(registry) = self.registry() {
            return Some(self.registered_brokers(registry).into());
        }
        let answer = self.ask_name_server(&list_brokers()).await.ok()?;
        let fresh: Arc<ClusterInfo> = answer.success().ok()?.json().ok()?;
        *lock(&self.0.brokers) = fresh.clone();
        Some(fresh)
    }

    pub(super) async fn find_broker(&self, name: &str) -> Result<String, PeerError> {
        if let Some(registry) = self.registry() {
            let is_own = name == self.0.settings.broker.broker_name;
            let other = || Some(registry.tables().broker(name)?.master()?.to_owned());
            let address = is_own.then(|| self.local_address()).or_else(other);
            return address.ok_or_else(|| PeerError::NoBroker(name.into()));
        }
        let has_it = |answer: &Incoming| {
            answer.json::<ClusterInfo>().is_ok_and(|all| all.master_of(name).is_some())
        };
        let answer = self.ask_until(&list_brokers(), has_it).await?;
        let brokers: ClusterInfo = answer.json().unwrap_or_default();
        let address =
            brokers.master_of(name).ok_or_else(|| PeerError::NoBroker(name.into()))?.into();
        *lock(&self.0.brokers) = Arc::new(brokers);
        Ok(address)
    }

    /// The topic's route, in the order of the brokers' names. It has no queues if the topic does
    /// not exist. `own_address` is given out for this broker.
    pub async fn route(
        &self,
        broker: &Broker,
        topic: &str,
        own_address: &str,
    ) -> Result<Route, PeerError> {
        if topic.len() > limits::TOPIC_NAME_BYTES {
            return Ok(Route::default());
        }
        if let Some(registry) = self.registry() {
            return Ok(Self::registered_route(registry, broker, topic, own_address).await);
        }
        let answer = self.ask_name_server_cached(&Request::route(topic), topic).await;
        let theirs = answer.and_then(|answer| {
            let route = match answer.code() {
                response::SUCCESS => answer.json(),
                response::NO_TOPIC => Ok(Route::default()),
                code => Err(ClientError::Refused { code, remark: answer.remark().into() }),
            };
            route.map_err(|cause| PeerError::Failed { address: "the name server".into(), cause })
        });
        if self.is_name_taken() {
            return theirs.map(normalized);
        }
        let own = Listed::find(topic, &broker.catalog(), &broker.settings());
        let theirs = if own.is_some() { theirs.unwrap_or_default() } else { theirs? };
        Ok(with_own_part(theirs, own, own_broker_data(broker, own_address)))
    }
}

pub fn own_broker_data(broker: &Broker, address: &str) -> BrokerData {
    BrokerData {
        cluster: broker.settings().cluster.clone(),
        broker_name: broker.settings().broker_name.clone(),
        broker_addrs: [(MASTER_ID.into(), address.into())].into(),
        enable_acting_master: false,
    }
}

pub fn with_own_part(mut route: Route, own: Option<Listed>, own_broker: BrokerData) -> Route {
    let name = own_broker.broker_name.clone();
    let registered = route
        .queue_datas
        .extract_if(.., |data| data.broker_name == name)
        .last()
        .filter(|data| data.has_queues());
    route.broker_datas.retain(|data| data.broker_name != name);
    route.topic_queue_mapping_by_broker.remove(&name);
    if let Some(own) = own {
        let mut queues = own.queue_data(&name);
        // Only the name server knows that writes were wiped.
        queues.perm &= registered.map_or(u32::MAX, |registered| registered.perm | !PERM_WRITE);
        route.queue_datas.push(queues);
        route.broker_datas.push(own_broker);
        route.topic_queue_mapping_by_broker.extend(own.mapping.map(|mapping| (name, *mapping)));
    }
    normalized(route)
}

/// Sorts the route by broker name, and drops the entries that have no queues.
fn normalized(mut route: Route) -> Route {
    route.queue_datas.retain(|data| data.has_queues());
    route.queue_datas.sort_by(|a, b| a.broker_name.cmp(&b.broker_name));
    let queues = &route.queue_datas;
    route.broker_datas.retain(|data| {
        queues.binary_search_by(|queues| queues.broker_name.cmp(&data.broker_name)).is_ok()
    });
    route.broker_datas.sort_by(|a, b| a.broker_name.cmp(&b.broker_name));
    route
}
