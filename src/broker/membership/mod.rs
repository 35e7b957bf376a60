//! Who is in each group right now. It lives in memory only, on the shard that the group's name
//! gives; what the members subscribe to is logged.

mod census;
mod disagreement;
mod peers;
mod roster;
mod sharing;
mod view;

pub use peers::Asker;
pub(super) use sharing::expect_members;
pub(super) use view::{GroupView, TopicView};

use super::catalog::{self, CatalogEntry, Subscriptions};
use super::shard::NewEntry;
use super::{Broker, BrokerError, BrokerResult, ConnectionId, Notice, Reply, Shard};
use crate::model::{ShardId, limits, names};
use crate::store::Origin;
use roster::{Roster, Seat};
use sharing::Views;
use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

const SILENCE_LIMIT: Duration = Duration::from_secs(120);
const EXPIRIES_PER_TICK: usize = 256;
const BYTES_PER_SHARD: usize = 64 << 20;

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
    pub consuming: Consuming,
    pub last_heard: Duration,
    /// Of a gRPC producer, which has no group of its own: digests of the topics that it named at
    /// first and names now. They tell its application from the topic's other producers.
    pub topic_digests: Option<[u64; 2]>,
}

impl Member {
    fn bytes(&self) -> usize {
        let subscriptions = self.consuming.subscriptions.iter();
        let bytes = subscriptions.map(|(topic, known)| 128 + topic.len() + known.expression.len());
        1024 + bytes.sum::<usize>()
    }
}

type GroupKey = (Role, Arc<str>);

#[derive(Default)]
pub(super) struct Membership {
    roster: Roster,
    views: Views,
    disagreements: u64,
    /// By group: how many entries of subscriptions are on their way to the log.
    logging: BTreeMap<Arc<str>, usize>,
}

pub(super) fn shard_of_group(group: &str, shards: usize) -> ShardId {
    ShardId(crc32fast::hash(group.as_bytes()) as usize % shards)
}

impl Membership {
    pub(super) fn next_deadline(&self) -> Option<Duration> {
        let silent = self.roster.by_silence().next().map(|(heard, _)| *heard + SILENCE_LIMIT);
        silent.into_iter().chain(self.views.next_deadline()).min()
    }

    pub(super) fn members(
        &self,
        role: Role,
        group: &Arc<str>,
    ) -> impl Iterator<Item = &Member> + use<'_> {
        self.roster.group(&(role, group.clone())).into_iter().flat_map(BTreeMap::values)
    }

    /// The producers with this id, of every user.
    pub(super) fn producers_named(&self, client_id: &Arc<str>) -> Vec<Member> {
        self.roster.producers_named(client_id).cloned().collect()
    }

    /// Every topic that a member subscribes to, each with the newest version of its filter.
    fn merged_subscriptions(&self, group: &Arc<str>) -> Subscriptions {
        let mut merged = Subscriptions::new();
        for (topic, theirs) in self
            .members(Role::Consumer, group)
            .flat_map(|member| member.consuming.subscriptions.iter())
        {
            if merged.get(topic).is_none_or(|known| known.version < theirs.version) {
                merged.insert(topic.clone(), theirs.clone());
            }
        }
        merged
    }
}

impl Shard {
    fn join(&mut self, (role, group): GroupKey, member: Member, reply: Reply<()>) {
        let membership = &mut self.membership;
        let old = membership.roster.group(&(role, group.clone()));
        let old = old.and_then(|all| all.get(&member.client.key()));
        let bytes = membership.roster.bytes() - old.map_or(0, Member::bytes) + member.bytes();
        if bytes > BYTES_PER_SHARD {
            let what = "bytes of group members and subscriptions on one core";
            return reply.send(self, Err(BrokerError::Limit { what, limit: BYTES_PER_SHARD }));
        }
        let is_same = old.is_some_and(|old| {
            old.consuming.subscriptions.keys().eq(member.consuming.subscriptions.keys())
        });
        let connection = member.client.connection;
        let old_connection = old.map(|old| old.client.connection);
        let is_news = old.is_none_or(|old| old.consuming != member.consuming)
            || old_connection != Some(connection);
        if !member.consuming.is_broadcast() {
            membership.note_disagreements(&group, &member);
        }
        if role == Role::Consumer {
            membership.views.note_return(&group, &member.consuming);
        }
        membership.roster.insert((role, group.clone()), member);
        if role == Role::Producer {
            if !is_same {
                self.resume_checks(&group);
            }
            return reply.send(self, Ok(()));
        }
        let mut has_other_peers = !is_same;
        if is_news {
            self.share_consumer(connection, &group);
            if let Some(old) = old_connection.filter(|&old| old != connection) {
                self.share_consumer(old, &group);
            }
            self.share_view(&group);
            has_other_peers |= self.takes_newest_filter(&group);
        }
        let membership = &self.membership;
        let topics = Arc::new(membership.merged_subscriptions(&group));
        let members: Vec<_> = membership.members(Role::Consumer, &group).collect();
        let rivals = Arc::new(view::rival_filters(&members, membership.views.expected(&group)));
        // An entry that is still on its way will replace what the catalog has.
        let is_logged = !membership.logging.contains_key(&group)
            && self.catalog.subscriptions(&group) == Some(&topics)
            && self.catalog.rival_filters(&group).cloned().unwrap_or_default() == rivals;
        let entry = CatalogEntry::Subscriptions { group: group.clone(), topics, rivals };
        let name = group.clone();
        // Members pull as soon as they are told, so every core must know the filters first.
        let finish = move |shard: &mut Self, outcome: BrokerResult<()>| {
            reply.send(shard, outcome);
            if has_other_peers {
                shard.tell_to_rebalance(&group);
            }
        };
        if is_logged {
            return finish(self, Ok(()));
        }
        let entry = NewEntry::Payload(catalog::ENVELOPE, &entry.encode());
        *self.membership.logging.entry(name.clone()).or_default() += 1;
        self.append(Origin::Broker, None, &[entry], |shard, outcome| {
            let logging = &mut shard.membership.logging;
            if let Some(count @ 2..) = logging.remove(&name) {
                logging.insert(name, count - 1);
            }
            finish(shard, outcome.map(drop).map_err(Into::into))
        });
    }

    pub(super) fn tell_to_rebalance(&mut self, group: &Arc<str>) {
        if self
            .catalog
            .find_group(group)
            .is_none_or(|group| group.notify_consumer_ids_changed_enable)
        {
            let members = self.membership.members(Role::Consumer, group);
            for connection in members.map(|member| member.client.connection).collect::<Vec<_>>() {
                self.notify(connection, Notice::Rebalance { group: group.clone() });
            }
        }
    }

    fn remove_members(&mut self, seats: Vec<Seat>) {
        let mut shrunk = BTreeSet::new();
        for seat in seats {
            if let (Some(member), (Role::Consumer, group)) =
                (self.membership.roster.remove(&seat), seat.0)
            {
                self.share_consumer(member.client.connection, &group);
                shrunk.insert(group);
            }
        }
        for group in shrunk {
            self.share_view(&group);
            self.tell_to_rebalance(&group);
        }
    }

    pub(super) fn remove_members_of(&mut self, connection: ConnectionId) {
        self.remove_members(self.membership.roster.seats_of(connection).cloned().collect());
    }

    pub(super) fn expire_members(&mut self) {
        self.stop_expecting_members();
        let oldest = self.membership.roster.by_silence().take(EXPIRIES_PER_TICK);
        let silent = oldest.take_while(|(heard, _)| *heard + SILENCE_LIMIT <= self.now.uptime);
        self.remove_members(silent.map(|(_, seat)| seat.clone()).collect());
    }
}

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
        let key = (role, group.into());
        self.ask(self.shard_of_group(group), move |shard, reply| {
            shard.join(
                key,
                Member { client, consuming, last_heard: shard.now.uptime, topic_digests },
                reply,
            );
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
        self.query(self.shard_of_group(group), move |shard| {
            shard.remove_members(vec![(left, client)]);
            Ok(())
        })
        .await
    }

    /// In the order of their client ids.
    pub async fn members(&self, role: Role, group: &str) -> BrokerResult<Vec<Member>> {
        let name = group.into();
        self.query(self.shard_of_group(group), move |shard| {
            Ok(shard.membership.members(role, &name).cloned().collect())
        })
        .await
    }
}
