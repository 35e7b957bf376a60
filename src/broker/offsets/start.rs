//! Where a group starts in a queue for which it has no offset.

use crate::broker::catalog::Group;
use crate::broker::{Broker, BrokerResult, Shard};
use crate::model::{QueueOffset, names};
use crate::store::{Plan, QueueKey, TimeBound};
use std::sync::Arc;

impl Shard {
    /// For a consumer that asks to start at the newest message. It still gets all of a queue that
    /// is whole or holds failed messages, and else all that was sent since its group was made.
    pub(in crate::broker) fn first_offset(
        &self,
        group: &Group,
        key: QueueKey,
    ) -> Plan<QueueOffset> {
        let oldest = self.store.range(key).start;
        let topic = self.catalog.topic_by_id(key.topic);
        let has_failures = topic.is_some_and(|topic| names::takes_failed_messages(&topic.name));
        match group.created_at.filter(|_| oldest.0 > 0 && !has_failures) {
            Some(time) => self.store.offset_at(key, TimeBound::AtOrAfter(time)),
            None => Plan::Ready(oldest),
        }
    }
}

impl Broker {
    pub async fn first_offset(
        &self,
        group: Arc<Group>,
        key: QueueKey,
    ) -> BrokerResult<QueueOffset> {
        self.read(key.topic, move |shard| shard.first_offset(&group, key)).await
    }
}
