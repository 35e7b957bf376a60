//! Decides whether the first use of a topic creates it, and with how many queues. Every protocol
//! asks here, so a topic comes out the same whichever client names it first.

use crate::broker::{Broker, BrokerResult};
use crate::model::limits::AUTO_CREATE_QUEUES;
use crate::model::names;

impl Broker {
    /// Whether a client creates this topic by using it.
    pub fn may_auto_create(&self, topic: &str) -> bool {
        self.settings().auto_create || self.settings().provides_topic(topic)
    }

    /// Creates the topic if it is missing and `may_auto_create` allows it; otherwise does nothing.
    ///
    /// A client may ask for fewer queues than usual. Retry and dead-letter topics get one queue, as
    /// they do when the broker creates them for a group, and so do the topics that it provides.
    pub async fn auto_create_topic(
        &self,
        name: &str,
        asked_queues: Option<u32>,
    ) -> BrokerResult<()> {
        if !self.may_auto_create(name) {
            return Ok(());
        }
        let queues = match asked_queues {
            _ if self.settings().provides_topic(name) || names::takes_failed_messages(name) => 1,
            Some(asked @ 1..) => asked.min(AUTO_CREATE_QUEUES),
            _ => AUTO_CREATE_QUEUES,
        };
        self.ensure_topic(name, queues).await.map(drop)
    }

    /// Creates the topic only if it is one that clients expect on every broker. This is for
    /// look-ups that must not create a user's topic.
    pub async fn auto_create_provided_topic(&self, name: &str) -> BrokerResult<()> {
        match self.settings().provides_topic(name) {
            true => self.auto_create_topic(name, None).await,
            false => Ok(()),
        }
    }
}
