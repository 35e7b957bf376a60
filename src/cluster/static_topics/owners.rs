//! Sends requests to the brokers that own a logic queue's earlier links.

use super::StaticTopics;
use crate::broker::catalog::Topic;
use crate::broker::{BrokerError, BrokerResult};
use crate::client::{self, ClientError, Incoming};
use crate::model::QueueOffset;
use crate::model::mapping::Link;
use crate::wire::codes::request;
use std::fmt::Display;
use std::time::Duration;

/// This is less than the 3 s that clients wait for an offset.
const ANSWER_TIME: Duration = Duration::from_secs(2);

/// The error for an owner that failed. The owner's response code is never passed on, since "no such
/// topic" or "no offset" would mislead the client.
pub(super) fn failure(link: &Link, cause: impl Display) -> BrokerError {
    BrokerError::ReadFailed(format!(
        "the queue's offsets from {} on are on {}: {cause}",
        link.start(),
        link.broker
    ))
}

/// A request about the link's physical queue.
pub(super) fn link_request(code: i32, topic: &Topic, link: &Link) -> client::Request {
    let request = client::Request::new(code).field("topic", &topic.name);
    request.field("queueId", link.queue).field("lo", false)
}

impl StaticTopics {
    /// Calls the link's owner, even if that is this broker. So a queue that has moved back here
    /// needs no special case.
    pub(super) async fn call_within(
        &self,
        link: &Link,
        request: client::Request,
        timeout: Duration,
    ) -> BrokerResult<Incoming> {
        let cluster =
            self.cluster.as_ref().ok_or_else(|| failure(link, "this broker has no --namesrv"))?;
        cluster
            .call_broker(&link.broker, request, timeout)
            .await
            .map_err(|cause| failure(link, cause))
    }

    pub(super) async fn call(
        &self,
        link: &Link,
        request: client::Request,
    ) -> BrokerResult<Incoming> {
        self.call_within(link, request, ANSWER_TIME).await
    }

    pub(super) async fn ask<T>(
        &self,
        link: &Link,
        request: client::Request,
        read: impl FnOnce(Incoming) -> Result<T, ClientError>,
    ) -> BrokerResult<T> {
        read(self.call(link, request).await?).map_err(|cause| failure(link, cause))
    }

    pub(super) async fn offset(
        &self,
        link: &Link,
        request: client::Request,
    ) -> BrokerResult<QueueOffset> {
        self.ask(link, request, |answer| answer.success()?.parse("offset").map(QueueOffset)).await
    }

    /// The oldest message of an earlier link, if it has any left.
    pub(super) async fn oldest_in(
        &self,
        topic: &Topic,
        link: &Link,
    ) -> BrokerResult<Option<QueueOffset>> {
        if link.length == Some(0) {
            return Ok(None);
        }
        let oldest = self.offset(link, link_request(request::MIN_OFFSET, topic, link)).await?;
        Ok(Some(oldest).filter(|oldest| link.length.is_none_or(|length| oldest.0 < length)))
    }
}
