//! Carries an action to the other brokers of the cluster.
//!
//! Each request is signed as the console's user, and not as this broker. So each broker checks that
//! user's rights itself, and has the user in its own audit trail.

use crate::api::http::cluster::{members, missing, read};
use crate::api::http::reply::Failure;
use crate::api::http::request::Request;
use crate::broker::audit::Change;
use crate::broker::catalog::TopicConfig;
use crate::client::{self, ClientError, Credentials, Incoming, TopicSettings};
use crate::cluster::PeerError;
use crate::wire::codes::{request as code, response};
use http::StatusCode;
use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// A broker that takes longer to say what it has counts as down.
const TIME_TO_LOOK: Duration = Duration::from_secs(2);
const TIME_TO_CHANGE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(super) struct Other {
    pub name: String,
    address: String,
}

impl Other {
    pub fn failure(&self, error: ClientError) -> Failure {
        let status = match error.code() {
            Some(response::NO_PERMISSION) => StatusCode::FORBIDDEN,
            _ => StatusCode::BAD_GATEWAY,
        };
        Failure::new(status, format!("broker {}: {error}", self.name))
    }

    fn unreached(&self, error: PeerError) -> Failure {
        Failure::new(StatusCode::BAD_GATEWAY, format!("broker {}: {error}", self.name))
    }
}

/// Without a cluster there are none, and every method does nothing.
pub(super) struct Others<'a> {
    request: &'a Request,
    pub up: Vec<Other>,
    down: Vec<String>,
    /// The brokers that have taken a part of the change.
    changed: RefCell<BTreeSet<String>>,
    /// The name servers that may have kept a route, each with the cause.
    kept_routes: RefCell<BTreeMap<String, String>>,
}

impl<'a> Others<'a> {
    pub async fn of(request: &'a Request) -> Self {
        let Request { broker, cluster, .. } = request;
        let (up, down, changed, kept_routes) = Default::default();
        let none = Self { request, up, down, changed, kept_routes };
        let Some(cluster) = cluster else { return none };
        let listed = members(cluster, broker).await;
        let is_other = |it: &(String, String)| it.0 != broker.settings().broker_name;
        let down = missing(broker, &listed).into_iter().filter(is_other).map(|it| it.0).collect();
        let up = listed.into_iter().filter(is_other).map(|(name, address)| Other { name, address });
        Self { up: up.collect(), down, ..none }
    }

    /// The request leaves at once.
    fn start(
        &self,
        address: &str,
        call: client::Request,
        timeout: Duration,
    ) -> impl Future<Output = Result<Incoming, PeerError>> + use<> {
        let Request { cluster, caller, .. } = self.request;
        let user = caller.name().zip(caller.secret());
        let user = user.map(|(name, it)| Credentials { user: name.to_string(), secret: it.into() });
        let started = cluster.as_ref().map(|it| it.call_as(user, address, call, timeout));
        async { started.ok_or(PeerError::NoNameServer)?.await }
    }

    /// The brokers that have the topic, with its settings there. From now on, those that do not answer
    /// count as down.
    pub async fn holders(&mut self, topic: &str) -> Result<Vec<(Other, TopicSettings)>, Failure> {
        let ask = |it: &Other| self.start(&it.address, TopicSettings::query(topic), TIME_TO_LOOK);
        let (asked, mut found) = (Vec::from_iter(self.up.iter().map(ask)), Vec::new());
        for (other, answer) in std::mem::take(&mut self.up).into_iter().zip(asked) {
            let Ok(answer) = answer.await else {
                self.down.push(other.name);
                continue;
            };
            if answer.code() != response::NO_TOPIC {
                let settings = answer.success().and_then(|answer| answer.json());
                found.push((other.clone(), settings.map_err(|error| other.failure(error))?));
            }
            self.up.push(other);
        }
        Ok(found)
    }

    /// Returns the answer whatever its code.
    pub async fn ask(&self, other: &Other, call: client::Request) -> Result<Incoming, Failure> {
        let answer = self.start(&other.address, call, TIME_TO_CHANGE).await;
        answer.map_err(|error| other.unreached(error))
    }

    /// Every code but success is a failure.
    pub async fn call(&self, other: &Other, call: client::Request) -> Result<Incoming, Failure> {
        self.ask(other, call).await?.success().map_err(|error| other.failure(error))
    }

    /// `call`, for a request that changes something.
    pub async fn change(&self, other: &Other, call: client::Request) -> Result<(), Failure> {
        self.call(other, call).await?;
        self.changed.borrow_mut().insert(other.name.clone());
        Ok(())
    }

    /// Makes a change, and records it. A failure names the brokers that it has reached. `work` is to
    /// change this broker last, so that its pages still offer what is left to do.
    pub async fn audited(
        &self,
        change: Change,
        work: impl Future<Output = Result<(), Failure>>,
    ) -> Result<(), Failure> {
        let explain = |failure: Failure| match Vec::from_iter(self.changed.take()).join(", ") {
            names if names.is_empty() => failure,
            names => {
                Failure { cause: format!("{failure}; the change has reached {names}"), ..failure }
            }
        };
        self.request.audited(change, async { work.await.map_err(explain) }).await
    }

    pub fn is_ringmq(&self, name: &str) -> bool {
        self.request.broker.catalog().is_ringmq_broker(name)
    }

    /// Has the brokers that are down create the topic when they return, or with `None` delete it.
    pub async fn defer(&self, topic: &str, config: Option<&TopicConfig>) -> Result<(), Failure> {
        let broker = &self.request.broker;
        let defer_all = async {
            for name in self.down.iter().filter(|name| self.is_ringmq(name)) {
                broker.defer_topic_change(name, topic, config.cloned()).await?;
            }
            Ok(())
        };
        Ok(self.request.share(defer_all).await?)
    }

    pub async fn delete_topic(&self, topic: &str, holders: &[Other]) -> Result<(), Failure> {
        let about_topic = |code| client::Request::new(code).field("topic", topic);
        self.defer(topic, None).await?;
        for other in holders {
            self.change(other, about_topic(code::DELETE_TOPIC)).await?;
        }
        self.request.broker.delete_topic(topic).await?;
        self.request.publish(topic).await;
        for address in self.request.cluster.iter().flat_map(|it| it.name_server_addresses()) {
            let answer = self.start(&address, about_topic(code::DELETE_TOPIC_ROUTE), TIME_TO_LOOK);
            if let Err(cause) = read(answer.await, Ok) {
                self.kept_routes.borrow_mut().insert(address, cause);
            }
        }
        Ok(())
    }

    /// A line for each server that was left out. `is_shared` says that a ringmq broker catches up by
    /// itself.
    pub fn notes(&self, is_shared: bool) -> Vec<String> {
        let note = |name: &String| match is_shared && self.is_ringmq(name) {
            true => format!("Broker {name} is down, and gets this change when it returns."),
            false => {
                format!(
                    "Broker {name} is down, and is left out. Do the same in its console when it returns."
                )
            }
        };
        let route =
            |(address, cause)| format!("A route may remain on name server {address}: {cause}.");
        self.down.iter().map(note).chain(self.kept_routes.take().into_iter().map(route)).collect()
    }

    /// Such as " on brokers a, b" for this broker and those named. It is empty without a cluster.
    pub fn places<'b>(&self, others: impl IntoIterator<Item = &'b Other>) -> String {
        let settings = self.request.broker.settings();
        let mut names = Vec::from_iter(others.into_iter().map(|it| &*it.name));
        names.push(&settings.broker_name);
        names.sort_unstable();
        match (&self.request.cluster, &*names) {
            (None, _) => String::new(),
            (_, [one]) => format!(" on broker {one}"),
            _ => format!(" on brokers {}", names.join(", ")),
        }
    }
}
