//! The requests about static topics, whose logic is in `cluster::static_topics`.
//!
//! A client's request names a logic queue. A request with `lo=false` comes from the queue's leader
//! instead, and names a physical queue.

mod clients;
pub(super) mod offsets;

use super::request::Request;
use super::response::{Answer, Response};
use super::topics;
use crate::broker::BrokerError;
use crate::broker::catalog::Topic;
use crate::broker::static_topics::LogicQueue;
use crate::cluster::static_topics::StaticTopics;
use crate::model::LogPosition;
use crate::wire::codes::response as code;
use crate::wire::java_json::quote_keys;
use crate::wire::mapping::MappingDetail;
use crate::wire::record::Record;
use crate::wire::{offset_id, properties};
use std::sync::Arc;

/// This is enough for a mapping with as many links as a topic may have.
const MAPPING_BYTES: usize = 2 << 20;

impl Request {
    pub(super) fn is_from_leader(&self) -> bool {
        self.header.field("lo") == Some("false")
    }

    pub(super) fn names_logic_queues(&self, topic: &Topic) -> bool {
        topic.mapping.is_some() && !self.is_from_leader()
    }

    /// The logic queue that `queueId` names, or `None` if the request is for a physical queue.
    pub(super) fn logic_queue(&self, topic: &Arc<Topic>) -> Result<Option<LogicQueue>, Response> {
        let find = || {
            self.check_knows_logic_queues(&topic.name)?;
            Ok(LogicQueue::of(topic, self.required("queueId")?)?)
        };
        self.names_logic_queues(topic).then(find).transpose()
    }

    pub(super) fn static_topics(&self) -> StaticTopics {
        StaticTopics::new(self.broker.clone(), self.cluster.clone())
    }
}

pub(super) async fn update(request: Request) -> Answer {
    let invalid = |fault: String| Response::new(code::INVALID_PARAMETER, fault);
    if request.body.len() > MAPPING_BYTES {
        return Err(invalid(format!("a mapping takes at most {MAPPING_BYTES} bytes")));
    }
    let detail: MappingDetail = serde_json::from_slice(&quote_keys(&request.body))
        .map_err(|error| invalid(format!("the mapping is malformed: {error}")))?;
    let name = request.text("topic")?;
    if detail.topic != name {
        return Err(invalid(format!("the mapping is of topic {:.127}", detail.topic)));
    }
    let (mapping, configure) =
        (detail.into_mapping().map_err(invalid)?, topics::configure(&request)?);
    let is_forced = request.optional("force")?.unwrap_or(false);
    request.broker.put_static_topic(name, configure, mapping, is_forced).await?;
    request.publish(name).await;
    request.static_topics().take_over_new_queues(request.topic()?).await;
    Ok(Response::success())
}

pub(super) async fn hand_over(request: Request) -> Answer {
    let (topic, key) = (request.topic()?, request.queue()?);
    Ok(Response::json(&request.broker.hand_over(&topic, key.queue).await?))
}

/// Refuses a failed message that another broker has stored. A client sends it back to the queue's
/// present leader, where its log position means something else. Once refused, the client sends the
/// whole message to its retry topic.
pub(super) async fn check_sent_back_is_ours(request: &Request) -> Result<(), Response> {
    let field = |name| request.header.field(name).unwrap_or("");
    let (topic, id) = (field("originTopic"), field("originMsgId"));
    if request.broker.catalog().find_topic(topic).is_none_or(|topic| topic.mapping.is_none()) {
        return Ok(());
    }
    let position = LogPosition(request.required("offset")?);
    let stored = request.broker.record_at(position).await?;
    let is_named = |record: Record<'_>| {
        record.property(properties::UNIQUE_KEY) == Some(id)
            || offset_id::text(record.store_host, position) == id
    };
    match Record::decode(&stored.record).is_some_and(is_named) {
        true => Ok(()),
        false => Err(BrokerError::NotFound("another broker has stored this message".into()).into()),
    }
}
