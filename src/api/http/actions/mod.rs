//! What the console changes. Each action takes the rights of the command that does the same, and
//! calls the same operation of the broker.
//!
//! One that destroys or repeats messages also takes the parameter `preview`. It then changes nothing,
//! and says what it would change.

pub(super) mod dead_letters;
pub(super) mod groups;
pub(super) mod offsets;
pub(super) mod topics;
pub(super) mod waiting;

use super::reply::{Answer, Content, Failure};
use super::request::Request;
use crate::broker::audit::{Actor, Change};
use crate::broker::catalog::Topic;
use crate::broker::{BrokerError, BrokerResult};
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

    async fn audited(
        &self,
        change: Change,
        work: impl Future<Output = BrokerResult<()>>,
    ) -> BrokerResult<()> {
        self.broker.audited(&self.actor(), change, work).await
    }

    /// The queues of a static topic lie on several brokers, which must change together.
    fn plain_topic(&self) -> Result<Arc<Topic>, Failure> {
        let topic = self.topic()?;
        match topic.mapping {
            Some(_) => Err(Failure::bad_request("this is a static topic; use the ringmq command")),
            None => Ok(topic),
        }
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

    /// In a cluster, the line that says how far an action reaches.
    fn scope(&self) -> Option<String> {
        let name = self.cluster.as_ref().map(|_| self.broker.settings().broker_name.clone())?;
        Some(format!("This concerns broker {name} alone. The ringmq command acts on all brokers."))
    }
}
