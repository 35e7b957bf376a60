//! Checks a request's signature, and the rights that its row in `dispatch` demands.

use super::groups::GroupList;
use super::request::{GroupsAndTopics, Request};
use super::response::Response;
use super::session::Session;
use super::topics::TopicList;
use crate::broker::access::Action::{self, Create, Delete, Get, List, Pub, Sub, Update};
use crate::broker::access::{Denied, Principal, Resource, SignIns};
use crate::broker::catalog::Group;
use crate::broker::produce::request_reply;
use crate::broker::{Broker, BrokerError};
use crate::metrics::counters;
use crate::model::{LogPosition, TopicId, names};
use crate::runtime::warn_rarely;
use crate::store::Refusal;
use crate::wire::bodies::Heartbeat;
use crate::wire::codes::request::{
    BACKUP, CREATE_ACL, CREATE_USER, DELETE_ACL, DELETE_USER, IMPOSE_DEFINITIONS,
};
use crate::wire::header::Header;
use crate::wire::signature;
use std::net::IpAddr;
use std::time::Duration;

/// The caller needs any one of these actions.
pub(super) type Actions = &'static [Action];
pub(super) const READ: Actions = &[Sub, Get];
pub(super) const COMMIT: Actions = &[Sub, Update];
pub(super) const CONSUME: Actions = &[Sub];
pub(super) const WRITE_CONFIG: Actions = &[Create, Update];

/// What a caller must be allowed to do. A string is the name of the request's field that holds the
/// group.
#[derive(Clone, Copy)]
pub(super) enum Needs {
    /// Any user: the answer says only where the broker is, or comes from the request alone.
    SigningIn,
    /// Any user, or a broker that has registered on this connection. RocketMQ's brokers do not sign.
    Routes,
    /// The handler checks the caller's network and signature.
    Registering,
    SuperUser,
    /// A super user. This holds even while access control is off, if the broker has an
    /// administrator or other machines can reach it.
    ChangingUsers,
    Cluster(Actions),
    Topic(Actions),
    Group(&'static str, Actions),
    GroupAndTopic(&'static str, Actions),
    /// Reading the topic, and the group if one is named.
    TopicAndAnyGroup,
    /// The group, and those topics that the request names.
    Progress,
    /// The topic of the message at `offset`, whatever topic the request names.
    StoredMessage,
    /// The topic of the message at `offset`, and the group that retries it.
    FailedMessage,
    /// The topic of the message that `msgId` names, and the group that is to consume it.
    ResentMessage,
    /// The topic that is the `key`.
    Key(Actions),
    /// The topic of the half message at `commitLogOffset`.
    OpenTransaction,
    /// Every consumer group in the body, with its topics.
    Heartbeat,
    /// The consumer group, if one is named.
    Leaving,
    /// The pairs of a group and a topic that the function finds in the body.
    InBody(fn(&Request) -> GroupsAndTopics, Actions),
    /// The group that the body configures.
    GroupInBody,
    /// Each of the topics or groups that the body configures.
    TopicsInBody,
    GroupsInBody,
}

impl Needs {
    pub fn is_checked(self, broker: &Broker) -> bool {
        match self {
            Self::Registering => false,
            Self::ChangingUsers if broker.settings().access.guards_users => true,
            _ => broker.has_access_control(),
        }
    }
}

impl From<Denied> for Response {
    fn from(denied: Denied) -> Self {
        BrokerError::from(denied).into()
    }
}

fn sign_in(
    broker: &Broker,
    session: &Session,
    header: &Header,
    body: &[u8],
) -> Result<Principal, Denied> {
    let is_proved = |secret: &str| signature::is_signed(secret, header, body);
    match broker.sign_in(header.field(signature::ACCESS_KEY), session.peer.ip(), is_proved) {
        Err(Denied::NoCredentials) if !broker.has_access_control() => Err(Denied::UnsignedChange),
        outcome => outcome,
    }
}

/// How long a request must wait before its signature is checked. Ask again after that.
#[inline]
pub(super) fn sign_in_delay(
    broker: &Broker,
    (sign_ins, from): (&SignIns, IpAddr),
    header: &Header,
    body: &[u8],
) -> Option<Duration> {
    let changes_users = matches!(
        header.code,
        CREATE_USER..=DELETE_USER | CREATE_ACL..=DELETE_ACL | IMPOSE_DEFINITIONS | BACKUP
    );
    let needs = if changes_users { Needs::ChangingUsers } else { Needs::SigningIn };
    let is_proved = |secret: &str| signature::is_signed(secret, header, body);
    let delay = || sign_ins.delay(broker, header.field(signature::ACCESS_KEY), from, is_proved);
    needs.is_checked(broker).then(delay)?
}

/// The user that a request names, if access control is on. Only its signature proves that.
#[inline]
pub(super) fn claimed_user<'a>(broker: &Broker, header: &'a Header) -> Option<&'a str> {
    broker.has_access_control().then(|| header.field(signature::ACCESS_KEY))?
}

/// If an authorised send is the request of a request and reply, returns its properties with the
/// sender's user added.
pub(super) fn with_requester(broker: &Broker, header: &Header, properties: &str) -> Option<String> {
    request_reply::with_requester(properties, claimed_user(broker, header)?)
}

/// One-way requests get no answer, so the log is the only place that shows their refusal.
fn log_refusal(session: &Session, header: &Header, refusal: &Response) {
    if let Some(cause) = refusal.denial() {
        counters::ACCESS_DENIED.add(1);
        warn_rarely!(peer = %session.peer, code = header.code, "refused a request: {cause}");
    }
}

/// A failed sign-in has its record already.
fn audit_denial(session: &Session, caller: &Principal, refusal: &Response) {
    if let Some(cause) = refusal.denial() {
        session.broker.audit_denial(caller.name().map(|name| &**name), session.peer.ip(), cause);
    }
}

/// Checks the right to send. A retry topic needs the right to consume instead, since a consumer
/// sends there when it cannot send a message back.
pub(super) fn check_send(
    broker: &Broker,
    session: &Session,
    header: &Header,
    body: &[u8],
    topic: &str,
) -> Result<(), Response> {
    let action = if topic.starts_with(names::RETRY_PREFIX) { Sub } else { Pub };
    sign_in(broker, session, header, body)
        .map_err(Response::from)
        .and_then(|caller| {
            let allowed = caller.check(&[action], Resource::Topic(topic)).map_err(Response::from);
            allowed.inspect_err(|refusal| audit_denial(session, &caller, refusal))
        })
        .inspect_err(|refusal| log_refusal(session, header, refusal))
}

impl Request {
    pub async fn check_access(&self, needs: Needs) -> Result<(), Response> {
        let Self { broker, session, header, body, .. } = self;
        if matches!(needs, Needs::Routes) && session.has_registered.get() {
            return Ok(());
        }
        let check = async {
            let caller = sign_in(broker, session, header, body)?;
            self.check(&caller, needs)
                .await
                .inspect_err(|refusal| audit_denial(session, &caller, refusal))
        };
        check.await.inspect_err(|refusal| log_refusal(session, header, refusal))
    }

    pub fn is_signed_by_super_user(&self) -> bool {
        let caller = sign_in(&self.broker, &self.session, &self.header, &self.body);
        caller.is_ok_and(|caller| caller.check_super().is_ok())
    }

    /// The user whose signature `check_access` has accepted.
    pub fn user(&self) -> Option<&str> {
        claimed_user(&self.broker, &self.header)
    }

    async fn check(&self, caller: &Principal, needs: Needs) -> Result<(), Response> {
        let on_topic = |actions, name: &str| caller.check(actions, Resource::Topic(name));
        let on_group = |actions, name: &str| caller.check(actions, Resource::Group(name));
        let offset = || self.required("offset").map(LogPosition);
        match needs {
            Needs::SigningIn | Needs::Routes | Needs::Registering => {}
            Needs::SuperUser | Needs::ChangingUsers => caller.check_super()?,
            Needs::Cluster(actions) => {
                caller.check(actions, Resource::Cluster(&self.broker.settings().cluster))?
            }
            Needs::Topic(actions) => on_topic(actions, self.text("topic")?)?,
            Needs::Group(field, actions) => on_group(actions, self.text(field)?)?,
            Needs::GroupAndTopic(field, actions) => {
                on_group(actions, self.text(field)?)?;
                on_topic(actions, self.text("topic")?)?;
            }
            Needs::TopicAndAnyGroup => {
                on_topic(READ, self.text("topic")?)?;
                let group = self.header.field("consumerGroup").filter(|name| !name.is_empty());
                group.map_or(Ok(()), |group| on_group(READ, group))?;
            }
            // A command reads the settings before it changes the group, and a list of groups has them too.
            Needs::Progress if self.wants_only_settings()? => {
                if !caller.may(&[List, Get], Resource::Cluster(&self.broker.settings().cluster)) {
                    on_group(&[Sub, Get, Create, Update, Delete], self.text("consumerGroup")?)?;
                }
            }
            Needs::Progress => {
                on_group(READ, self.text("consumerGroup")?)?;
                let mut topics = self.named_topics().into_iter().flatten();
                topics.try_for_each(|topic| on_topic(READ, topic))?;
            }
            Needs::StoredMessage => on_topic(READ, &self.topic_at(offset()?).await?)?,
            Needs::FailedMessage => {
                on_group(CONSUME, self.text("group")?)?;
                on_topic(CONSUME, &self.topic_at(offset()?).await?)?;
            }
            Needs::ResentMessage => {
                on_group(COMMIT, self.text("consumerGroup")?)?;
                on_topic(READ, &self.topic_at(self.position_of_message()?).await?)?;
            }
            Needs::Key(actions) => on_topic(actions, self.text("key")?)?,
            Needs::OpenTransaction => {
                let position = LogPosition(self.required("commitLogOffset")?);
                let topic = self.broker.topic_of_transaction(position).await?;
                on_topic(&[Pub], &self.name_of(topic)?)?;
            }
            Needs::Heartbeat => {
                for consumer in self.json::<Heartbeat>()?.consumer_data_set {
                    on_group(CONSUME, &consumer.group_name)?;
                    let mut topics = consumer.subscription_data_set.iter();
                    topics.try_for_each(|subscription| on_topic(CONSUME, &subscription.topic))?;
                }
            }
            Needs::Leaving => {
                let group = self.header.field("consumerGroup").filter(|name| !name.is_empty());
                group.map_or(Ok(()), |group| on_group(CONSUME, group))?;
            }
            Needs::InBody(pairs, actions) => {
                for (group, topic) in pairs(self)? {
                    on_group(actions, &group)?;
                    on_topic(actions, &topic)?;
                }
            }
            Needs::GroupInBody => on_group(WRITE_CONFIG, &self.json::<Group>()?.group_name)?,
            Needs::TopicsInBody => {
                let mut topics = self.json::<TopicList>()?.topic_config_list.into_iter();
                topics.try_for_each(|topic| on_topic(WRITE_CONFIG, &topic.topic_name))?;
            }
            Needs::GroupsInBody => {
                let mut groups = self.json::<GroupList>()?.group_config_list.into_iter();
                groups.try_for_each(|group| on_group(WRITE_CONFIG, &group.group_name))?;
            }
        }
        Ok(())
    }

    async fn topic_at(&self, position: LogPosition) -> Result<String, Response> {
        self.name_of(self.broker.record_at(position).await?.topic)
    }

    fn name_of(&self, topic: TopicId) -> Result<String, Response> {
        let name = self.broker.catalog().topic_by_id(topic).map(|topic| topic.name.to_string());
        name.ok_or_else(|| BrokerError::from(Refusal::NoTopic).into())
    }
}
