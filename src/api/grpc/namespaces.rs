//! Namespaces. The topic `orders` of a client in the namespace `a` is `a%orders` to the broker,
//! which is the name that Remoting clients with that namespace use.
//!
//! A request's names are replaced before anything else reads them, and a reply gets the client's
//! own names back.

use super::call::Call;
use super::client_names::{ClientNames, split_prefix};
use super::status::Answer;
use crate::broker::catalog::{Attributes, Catalog, Topic};
use crate::client;
use crate::cluster::{Cluster, PeerError};
use crate::model::{UnixMillis, names};
use crate::wire::codes::{request, response};
use crate::wire::grpc::request::{Named, Request};
use crate::wire::grpc::{Message, Method, Resource, metadata};
use http::HeaderName;
use serde::Deserialize;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

const NAMESPACE: HeaderName = HeaderName::from_static(metadata::NAMESPACE);
const SEPARATOR: char = '%';
const ANSWER_TIME: Duration = Duration::from_secs(1);

/// `None` for a name that takes no namespace, or has it already.
fn full_name(namespace: &str, name: &str) -> Option<String> {
    let (prefix, rest) = split_prefix(name);
    let has_it = || rest.strip_prefix(namespace).is_some_and(|rest| rest.starts_with(SEPARATOR));
    let is_system = || names::is_reserved_topic(name) || name == names::TRACE_TOPIC;
    let stays = namespace.is_empty() || name.is_empty() || has_it() || is_system();
    (!stays).then(|| format!("{prefix}{namespace}{SEPARATOR}{rest}"))
}

/// Whether every namespace uses the bare name. `None` if this broker has nothing of that name.
fn is_shared(catalog: &Catalog, kind: Named, name: &str) -> Option<bool> {
    let group = |name| catalog.find_group(name).map(|group| group.is_shared_by_namespaces());
    let topic = || catalog.find_topic(name).map(|topic| topic.is_shared_by_namespaces());
    match (kind, split_prefix(name)) {
        (Named::Group, _) => group(name),
        (Named::Topic, ("", _)) => topic(),
        (Named::Topic, (_, owner)) => group(owner).or_else(topic),
    }
}

/// The part of another broker's answer about a topic that says whether it is shared.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct RemoteTopic {
    attributes: Attributes,
    created_at: Option<UnixMillis>,
}

impl Call {
    /// The Node.js client names its namespace only in the header, and the Rust client never there.
    fn full_name_of(&self, resource: &Resource) -> Option<String> {
        if !resource.namespace.is_empty() {
            return full_name(&resource.namespace, &resource.name);
        }
        let header = self.metadata.get(NAMESPACE)?;
        full_name(&String::from_utf8_lossy(header.as_bytes()), &resource.name)
    }

    pub(super) async fn apply_namespace(&self, request: &mut Request) -> Answer<()> {
        // Clients make these calls at any broker, and the others where the topic is.
        let goes_anywhere = matches!(
            self.method,
            Method::QueryRoute
                | Method::QueryAssignment
                | Method::RecallMessage
                | Method::Telemetry
        );
        let elsewhere = match self.grpc.cluster.as_ref().filter(|_| goes_anywhere) {
            Some(cluster) => Box::pin(self.shared_on_other_brokers(cluster, request)).await?,
            None => BTreeSet::new(),
        };
        let mut theirs = ClientNames::default();
        request.visit_names(|kind, resource| {
            let Some(full) = self.full_name_of(resource) else { return };
            let is_shared = is_shared(&self.broker().catalog(), kind, &resource.name);
            if !is_shared.unwrap_or(kind == Named::Topic && elsewhere.contains(&resource.name)) {
                let asked = std::mem::replace(resource, Resource::named(full.clone()));
                theirs.insert(full, asked);
            }
        });
        self.client_names.replace(theirs);
        Ok(())
    }

    /// Those of the request's topics that this broker lacks, and that another shares.
    async fn shared_on_other_brokers(
        &self,
        cluster: &Cluster,
        request: &mut Request,
    ) -> Answer<BTreeSet<String>> {
        let (mut unknown, mut shared) = (BTreeMap::new(), BTreeSet::new());
        request.visit_names(|kind, resource| {
            if kind == Named::Topic
                && let Some(full) = self.full_name_of(resource)
                && is_shared(&self.broker().catalog(), kind, &resource.name).is_none()
            {
                unknown.insert(resource.name.clone(), full);
            }
        });
        // A caller who cannot sign in must not set other brokers to work.
        if !unknown.is_empty() {
            self.check_signature().await?;
        }
        for (bare, full) in unknown {
            match self.ask_if_shared(cluster, &bare).await {
                Ok(is_shared) => shared.extend(is_shared.then_some(bare)),
                // A topic of this broker stays in service while the others are out of reach.
                Err(_) if self.broker().catalog().find_topic(&full).is_some() => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(shared)
    }

    /// The first broker that answers decides.
    async fn ask_if_shared(&self, cluster: &Cluster, topic: &str) -> Result<bool, PeerError> {
        let route = cluster.route(self.broker(), topic, "").await?;
        let get_config = client::Request::new(request::TOPIC_CONFIG).field("topic", topic);
        let mut outcome = Ok(false);
        for address in route.broker_datas.iter().filter_map(|broker| broker.master()) {
            let answer = match cluster.call_address(address, get_config.clone(), ANSWER_TIME).await
            {
                Ok(answer) if answer.code() == response::NO_TOPIC => continue,
                answer => answer,
            };
            outcome = answer.and_then(|answer| {
                let failed = |cause| PeerError::Failed { address: address.into(), cause };
                let found: RemoteTopic =
                    answer.success().and_then(|answer| answer.json()).map_err(failed)?;
                Ok(Topic::is_shared_with(&found.attributes, found.created_at))
            });
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    /// Gives a message the names under which the client has asked for it.
    pub(super) fn restore_names(&self, message: &mut Message) {
        self.client_names.borrow().restore_in(message);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_takes_its_namespace_as_in_the_java_client() {
        for (name, full) in [
            ("orders", Some("a%orders")),
            ("about", Some("a%about")),
            ("b%orders", Some("a%b%orders")),
            ("%DLQ%billing", Some("%DLQ%a%billing")),
            ("%RETRY%billing", Some("%RETRY%a%billing")),
            ("a%orders", None),
            ("%DLQ%a%billing", None),
            (names::UNSETTLED_TOPIC, None),
            ("", None),
        ] {
            assert_eq!(full_name("a", name).as_deref(), full);
        }
        assert_eq!(full_name("", "orders"), None);
    }
}
