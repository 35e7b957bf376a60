//! The common requests, with their responses decoded. A refusal is an error.

use super::{ClientError, Connection, Incoming, Message, Pull, Request};
use crate::wire::bodies::{BrokerData, Route};
use crate::wire::codes::{request, response};
use serde::Deserialize;
use std::collections::BTreeMap;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sent {
    pub queue: u32,
    /// For a batch, this is the offset of its first message.
    pub offset: u64,
    /// For a batch, this has one id for each message, joined with commas.
    pub offset_id: String,
}

/// Any of a pull's four regular outcomes; the response's code tells which.
#[derive(Clone, Debug)]
pub struct Pulled {
    pub next_offset: u64,
    pub min_offset: u64,
    pub max_offset: u64,
    pub response: Incoming,
}

impl Sent {
    pub fn from_response(response: Incoming) -> Result<Self, ClientError> {
        let response = response.success()?;
        Ok(Self {
            queue: response.parse("queueId")?,
            offset: response.parse("queueOffset")?,
            offset_id: response.parse("msgId")?,
        })
    }
}

impl Pulled {
    pub fn from_response(response: Incoming) -> Result<Self, ClientError> {
        let response = match response.code() {
            response::PULL_NOTHING_NEW..=response::PULL_OFFSET_MOVED => response,
            _ => response.success()?,
        };
        Ok(Self {
            next_offset: response.parse("nextBeginOffset")?,
            min_offset: response.parse("minOffset")?,
            max_offset: response.parse("maxOffset")?,
            response,
        })
    }

    pub fn bodies(&self) -> Result<Vec<&[u8]>, ClientError> {
        Ok(self.response.records()?.iter().map(|record| record.body).collect())
    }
}

impl Connection {
    /// Like `call`, but every code except success is an error.
    pub fn call_ok(&mut self, request: &Request) -> Result<Incoming, ClientError> {
        self.call(request)?.success()
    }

    /// The brokers that a name server knows, in order of name.
    pub fn brokers(&mut self) -> Result<Vec<BrokerData>, ClientError> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Cluster {
            broker_addr_table: BTreeMap<String, BrokerData>,
        }
        let cluster: Cluster = self.call_ok(&Request::new(request::CLUSTER))?.json()?;
        Ok(cluster.broker_addr_table.into_values().collect())
    }

    pub fn route(&mut self, topic: &str) -> Result<Route, ClientError> {
        self.call_ok(&Request::route(topic))?.json()
    }

    pub fn create_topic(&mut self, topic: &str, queues: u32) -> Result<(), ClientError> {
        self.call_ok(&Request::create_topic(topic, queues)).map(drop)
    }

    pub fn create_group(&mut self, group: &str) -> Result<(), ClientError> {
        self.call_ok(&Request::create_group(group)).map(drop)
    }

    pub fn min_offset(&mut self, topic: &str, queue: u32) -> Result<u64, ClientError> {
        self.call_ok(&Request::min_offset(topic, queue))?.parse("offset")
    }

    pub fn max_offset(&mut self, topic: &str, queue: u32) -> Result<u64, ClientError> {
        self.call_ok(&Request::max_offset(topic, queue))?.parse("offset")
    }

    /// Joins a consumer group; see [`Request::consumer_heartbeat`].
    pub fn heartbeat(
        &mut self,
        client_id: &str,
        group: &str,
        topics: &[(&str, &str)],
    ) -> Result<(), ClientError> {
        self.call_ok(&Request::consumer_heartbeat(client_id, group, topics)).map(drop)
    }

    pub fn send(
        &mut self,
        topic: &str,
        queue: u32,
        message: &Message,
    ) -> Result<Sent, ClientError> {
        Sent::from_response(self.call(&Request::send(topic, queue, message))?)
    }

    pub fn pull(&mut self, pull: &Pull<'_>) -> Result<Pulled, ClientError> {
        Pulled::from_response(self.call(&Request::pull(pull))?)
    }
}
