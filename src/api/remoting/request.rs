//! A request's fields, read with errors that name the field.

use super::misreading::Misreading;
use super::response::Response;
use super::session::Session;
use crate::broker::Broker;
use crate::broker::catalog::Topic;
use crate::cluster::Cluster;
use crate::store::QueueKey;
use crate::wire::codes::response as code;
use crate::wire::header::{Encoding, Header};
use serde::de::DeserializeOwned;
use std::rc::Rc;
use std::str::FromStr;
use std::sync::Arc;

/// What a reply needs to know of its request.
#[derive(Clone, Copy, Debug)]
pub(super) struct Caller {
    pub opaque: i32,
    pub encoding: Encoding,
    pub wants_reply: bool,
    pub misreading: Option<Misreading>,
}

impl Caller {
    pub fn of(header: &Header) -> Self {
        Self {
            opaque: header.opaque,
            encoding: header.encoding,
            wants_reply: !header.is_one_way(),
            misreading: Misreading::of(header),
        }
    }

    /// For the ticket of a send, whose errors no client misreads.
    pub fn pack(self) -> u64 {
        let is_binary = self.encoding == Encoding::RocketMq;
        u64::from(self.opaque.cast_unsigned()) << 2
            | u64::from(is_binary) << 1
            | u64::from(self.wants_reply)
    }

    pub fn unpack(packed: u64) -> Self {
        let encoding = if packed & 2 == 0 { Encoding::Json } else { Encoding::RocketMq };
        Self {
            opaque: ((packed >> 2) as u32).cast_signed(),
            encoding,
            wants_reply: packed & 1 == 1,
            misreading: None,
        }
    }
}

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
    /// `None` without `--namesrv`.
    pub cluster: Option<Cluster>,
    pub session: Rc<Session>,
    pub header: Header,
    pub body: Vec<u8>,
}

impl Request {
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

    /// Which part of a long list the tools ask for: from `first`, at most `count`.
    pub fn page(&self, first: &str, count: &str) -> Result<(usize, usize), Response> {
        Ok((self.optional(first)?.unwrap_or(0), self.optional(count)?.unwrap_or(usize::MAX)))
    }
}
