//! A request's fields, read with errors that name the field.

use super::Remoting;
use super::response::Response;
use super::session::Session;
use crate::broker::Broker;
use crate::broker::catalog::Topic;
use crate::cluster::Cluster;
use crate::model::LogPosition;
use crate::replica::SetHandle;
use crate::store::QueueKey;
use crate::wire::codes::response as code;
use crate::wire::header::Header;
use crate::wire::offset_id;
use serde::de::DeserializeOwned;
use std::rc::Rc;
use std::str::FromStr;
use std::sync::Arc;

/// The pairs of a group and a topic that a request's body names, for access control.
pub(super) type GroupsAndTopics = Result<Vec<(String, String)>, Response>;

pub(super) fn missing(name: &str) -> Response {
    Response::new(code::INVALID_PARAMETER, format!("the request has no field {name}"))
}

/// An empty value counts as absent, as it does in Java.
pub(super) fn parse<T: FromStr>(name: &str, value: Option<&str>) -> Result<Option<T>, Response> {
    let wrong = |value: &str| {
        let shown: String = value.chars().take(40).collect();
        Response::new(code::INVALID_PARAMETER, format!("{shown:?} is not a valid {name}"))
    };
    value
        .filter(|value| !value.is_empty())
        .map(|value| value.parse().map_err(|_| wrong(value)))
        .transpose()
}

pub(super) struct Request {
    pub broker: Broker,
    /// `None` unless the broker is in a cluster.
    pub cluster: Option<Cluster>,
    /// `None` for a lone broker.
    pub set: Option<SetHandle>,
    pub session: Rc<Session>,
    pub header: Rc<Header>,
    pub body: Vec<u8>,
    /// An earlier leader of the replica set had taken it too, and may have held it for long.
    pub is_repeat: bool,
}

impl Request {
    pub fn new(remoting: &Remoting, session: &Rc<Session>, header: &Header, body: &[u8]) -> Self {
        Self {
            broker: remoting.broker.clone(),
            cluster: remoting.cluster.clone(),
            set: remoting.member.as_ref().map(|member| member.set().clone()),
            session: session.clone(),
            header: header.clone().into(),
            body: body.to_vec(),
            is_repeat: session.set.as_ref().is_some_and(|set| set.is_repeat.get()),
        }
    }

    pub fn text(&self, name: &str) -> Result<&str, Response> {
        self.header.field(name).ok_or_else(|| missing(name))
    }

    pub fn optional<T: FromStr>(&self, name: &str) -> Result<Option<T>, Response> {
        parse(name, self.header.field(name))
    }

    pub fn required<T: FromStr>(&self, name: &str) -> Result<T, Response> {
        self.optional(name)?.ok_or_else(|| missing(name))
    }

    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Response> {
        serde_json::from_slice(&self.body).map_err(|error| {
            Response::new(code::INVALID_PARAMETER, format!("the body is malformed: {error}"))
        })
    }

    pub fn topic(&self) -> Result<Arc<Topic>, Response> {
        Ok(self.broker.catalog().topic(self.text("topic")?)?)
    }

    /// The queue that `topic` and `queueId` name.
    pub fn queue(&self) -> Result<QueueKey, Response> {
        Ok(self.topic()?.queue(self.required("queueId")?)?)
    }

    /// The topics that `topicList` or else `topic` names, if either is given.
    pub fn named_topics(&self) -> Option<impl Iterator<Item = &str>> {
        let field = |name| self.header.field(name).filter(|value| !value.is_empty());
        field("topicList").or(field("topic")).map(|names| names.split_terminator(';'))
    }

    /// The log position of the message that `msgId` names.
    pub fn position_of_message(&self) -> Result<LogPosition, Response> {
        offset_id::position_of(self.text("msgId")?)
            .ok_or_else(|| Response::new(code::INVALID_PARAMETER, "msgId is not an offset id"))
    }

    /// Reads the two fields with which tools page through a list: the first index, and the most
    /// items.
    pub fn page(&self, first: &str, count: &str) -> Result<(usize, usize), Response> {
        Ok((self.optional(first)?.unwrap_or(0), self.optional(count)?.unwrap_or(usize::MAX)))
    }
}
