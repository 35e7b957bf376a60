//! What the console changes. Each action takes the rights of the command that does the same, and
//! calls the same operation of the broker.
//!
//! One that destroys or repeats messages also takes the parameter `preview`. It then changes nothing,
//! and says what it would change.

pub(super) mod dead_letters;
pub(super) mod groups;
pub(super) mod offsets;
mod others;
pub(super) mod send;
pub(super) mod subscriptions;
mod topic_edit;
pub(super) mod topics;
pub(super) mod waiting;

use super::reply::{Answer, Content, Failure};
use super::request::Request;
use crate::broker::access::Action::{Sub, Update};
use crate::broker::access::Resource;
use crate::broker::audit::{Actor, Change};
use crate::broker::catalog::Topic;
use crate::broker::{BrokerError, BrokerResult};
use crate::cluster::Cluster;
use serde_json::json;
use std::sync::Arc;

fn say(lines: impl IntoIterator<Item = String>) -> Answer {
    Ok(Content::json(&json!({ "lines": Vec::from_iter(lines) })))
}

/// Such as "1 message" or "2 messages".
fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

impl Request {
    fn actor(&self) -> Actor {
        Actor::at(self.caller.name().map(|name| &**name), self.peer)
    }

    fn is_preview(&self) -> bool {
        self.query.get("preview").is_some()
    }

    /// Someone who asks for a preview must not get the change instead.
    fn refuse_preview(&self) -> Result<(), Failure> {
        match self.is_preview() {
            true => Err(Failure::bad_request("this action has no preview")),
            false => Ok(()),
        }
    }

    async fn audited<T>(
        &self,
        change: Change,
        work: impl Future<Output = Result<T, Failure>>,
    ) -> Result<T, Failure> {
        self.broker.audited(&self.actor(), change, work).await
    }

    /// Makes a change to what a cluster shares, and returns when the brokers that are up have it too.
    async fn share(&self, change: impl Future<Output = BrokerResult<()>>) -> BrokerResult<()> {
        Cluster::share(self.cluster.as_ref(), &self.broker, change).await
    }

    /// The parameters `group` and `topic`, for a caller who may move that group's offsets there.
    fn group_and_topic(&self) -> Result<(Arc<str>, Arc<Topic>), Failure> {
        self.check(&[Sub, Update], Resource::Group(self.query.required("group")?))?;
        self.check(&[Sub, Update], Resource::Topic(self.query.required("topic")?))?;
        Ok((self.known_group()?, self.topic()?))
    }

    fn known_group(&self) -> Result<Arc<str>, Failure> {
        let name = self.query.required("group")?;
        let group = self.broker.catalog().find_group(name).map(|it| it.group_name.clone());
        Ok(group.ok_or_else(|| BrokerError::NoGroup(format!("{name:.255}")))?)
    }

    async fn publish(&self, topic: &str) {
        if let Some(cluster) = &self.cluster {
            cluster.publish(topic).await;
        }
    }
}
