//! Who is in each group right now. It lives in memory only, on the shard that the group's name
//! gives; what the members subscribe to is logged.

mod disagreement;
mod filters;
mod notices;
mod peers;
mod service;
mod sharing;
mod subgroups;
mod summary;
mod table;
#[cfg(test)]
mod tests;
mod view;

pub use peers::{PeerIds, Requester};
pub(in crate::broker) use service::Membership;
pub(in crate::broker) use sharing::GroupViews;
pub(super) use view::{GroupView, TopicView};

use crate::broker::catalog::Subscriptions;
use crate::broker::{Broker, BrokerError, BrokerResult, ConnectionId};
use crate::model::{Tenure, limits, names};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Producer,
    Consumer,
}

#[derive(Clone, Debug)]
pub struct Client {
    pub id: Arc<str>,
    pub connection: ConnectionId,
    pub address: SocketAddr,
    pub language: &'static str,
    pub version: i32,
    /// Who signed in, if access control is on.
    pub user: Option<Arc<str>>,
}

/// A client chooses its own id, so the id alone would let one user take another's place.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClientKey {
    pub id: Arc<str>,
    pub user: Option<Arc<str>>,
}

impl ClientKey {
    const PREFIX: &str = "User:";

    /// `User:NAME:ID`, or the id alone without a user. No user's name holds a colon.
    pub fn to_text(&self) -> String {
        let with_user = |user| format!("{}{user}:{}", Self::PREFIX, self.id);
        self.user.as_ref().map_or_else(|| self.id.to_string(), with_user)
    }

    pub fn from_text(text: &str) -> Self {
        match text.strip_prefix(Self::PREFIX).and_then(|rest| rest.split_once(':')) {
            Some((user, id)) => Self { id: id.into(), user: Some(user.into()) },
            None => Self { id: text.into(), user: None },
        }
    }

    pub fn check(&self) -> BrokerResult<()> {
        let limit = limits::CLIENT_ID_BYTES;
        let user_bytes = self.user.as_ref().map_or(0, |user| user.len());
        match (1..=limit).contains(&self.id.len()) && user_bytes <= limits::USER_NAME_BYTES {
            true => Ok(()),
            false => Err(BrokerError::BadParameter(format!("a client id has 1 to {limit} bytes"))),
        }
    }
}

impl Client {
    pub fn key(&self) -> ClientKey {
        ClientKey { id: self.id.clone(), user: self.user.clone() }
    }

    /// Whether by default it asks for its group's members on another connection than this one.
    fn asks_on_vip_port(&self) -> bool {
        /// RocketMQ's ordinal for that version.
        const JAVA_4_5_0: i32 = 313;
        self.language == "JAVA" && (1..=JAVA_4_5_0).contains(&self.version)
    }
}

/// How a consumer says that it consumes, in the protocol's words. Tools show it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Consuming {
    pub consume_type: &'static str,
    pub message_model: &'static str,
    pub from_where: &'static str,
    pub subscriptions: Arc<Subscriptions>,
}

impl Consuming {
    fn pulls_by_itself(&self) -> bool {
        self.consume_type == "CONSUME_ACTIVELY"
    }
}

#[derive(Clone, Debug)]
pub struct Member {
    pub client: Client,
    /// The connections of its earlier heartbeats, the newest first. A consumer sends them to every
    /// member of a replica set, and each relays them. On a lone broker there are none.
    pub other_connections: Vec<ConnectionId>,
    pub consuming: Consuming,
    pub last_heard: Duration,
    /// Of a gRPC producer, which has no group of its own: digests of the topics that it named at
    /// first and names now. They tell its application from the topic's other producers.
    pub topic_digests: Option<[u64; 2]>,
}

impl Member {
    fn connections(&self) -> impl Iterator<Item = ConnectionId> + use<'_> {
        std::iter::once(self.client.connection).chain(self.other_connections.iter().copied())
    }

    fn has_connection(&self, connection: ConnectionId) -> bool {
        self.connections().any(|own| own == connection)
    }

    fn bytes(&self) -> usize {
        let subscriptions = self.consuming.subscriptions.iter();
        let bytes = subscriptions.map(|(topic, known)| 128 + topic.len() + known.expression.len());
        1024 + bytes.sum::<usize>()
    }
}

type GroupKey = (Role, Arc<str>);

impl Broker {
    async fn join(
        &self,
        role: Role,
        group: &str,
        client: Client,
        consuming: Consuming,
        topic_digests: Option<[u64; 2]>,
    ) -> BrokerResult<()> {
        names::check_group(group)?;
        client.key().check()?;
        let (key, is_in_set) = ((role, group.into()), self.tenure() != Tenure::default());
        self.ask(self.layout().shard_of_group(group), move |services, cx, reply| {
            let (other_connections, last_heard) = (Vec::new(), cx.now.uptime);
            let member = Member { client, other_connections, consuming, last_heard, topic_digests };
            services.membership.join(cx, key, member, is_in_set, reply);
        })
        .await
    }

    pub async fn join_as_producer(&self, group: &str, client: Client) -> BrokerResult<()> {
        self.join(Role::Producer, group, client, Consuming::default(), None).await
    }

    pub async fn join_as_grpc_producer(
        &self,
        topic: &str,
        client: Client,
        topic_digests: [u64; 2],
    ) -> BrokerResult<()> {
        self.join(Role::Producer, topic, client, Consuming::default(), Some(topic_digests)).await
    }

    /// When this returns, the group, its retry topic and its subscriptions are known on every core.
    pub async fn join_as_consumer(
        &self,
        group: &str,
        client: Client,
        consuming: Consuming,
    ) -> BrokerResult<()> {
        for (topic, subscription) in consuming.subscriptions.iter() {
            // Every push consumer lists its retry topic, even one whose name is too long to exist.
            names::check_topic(topic).or_else(|error| {
                if *topic == names::retry_topic(group) { Ok(()) } else { Err(error) }
            })?;
            self.filter(&subscription.kind, &subscription.expression)?;
        }
        let known = self.group(group).await?;
        if consuming.is_broadcast() && !known.consume_broadcast_enable {
            return Err(BrokerError::NoPermission(format!(
                "broadcasting is disabled for group {group:?}"
            )));
        }
        self.ensure_retry_topic(&known).await?;
        self.join(Role::Consumer, group, client, consuming, None).await
    }

    pub async fn leave(&self, role: Role, group: &str, client: ClientKey) -> BrokerResult<()> {
        let left = (role, group.into());
        self.query(self.layout().shard_of_group(group), move |services, cx| {
            services.membership.remove_members(cx, vec![(left, client)]);
            Ok(())
        })
        .await
    }

    /// Only of the groups that have members, in no particular order.
    pub async fn member_counts(&self, role: Role) -> BrokerResult<Vec<(Arc<str>, usize)>> {
        let counts = self.query_all(move |services, _| {
            let groups = services.membership.members.sizes().filter(|group| group.0.0 == role);
            groups.map(|(key, members)| (key.1.clone(), members)).collect::<Vec<_>>()
        });
        Ok(counts.await?.concat())
    }

    /// The group's consumer whose heartbeats come on this connection.
    pub async fn consumer_on(
        &self,
        connection: ConnectionId,
        group: &Arc<str>,
    ) -> BrokerResult<Option<Member>> {
        let key = (Role::Consumer, group.clone());
        self.query(self.layout().shard_of_group(group), move |services, _| {
            Ok(services.membership.members.on_connection(connection, &key).cloned())
        })
        .await
    }

    /// In the order of their client ids.
    pub async fn members(&self, role: Role, group: &str) -> BrokerResult<Vec<Member>> {
        let name = group.into();
        self.query(self.layout().shard_of_group(group), move |services, _| {
            Ok(services.membership.members(role, &name).cloned().collect())
        })
        .await
    }
}
