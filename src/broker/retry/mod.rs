//! What happens to a message that a consumer has failed: it waits as a timer on the group's retry
//! topic, or, past the limit, goes to the group's dead-letter topic.

mod back_off;
mod failed;

pub use back_off::{back_off, level_delay};
pub use failed::Failed;

use super::catalog::Topic;
use super::{Broker, BrokerResult, NewEntry};
use crate::model::names;
use crate::store::{EntryKind, Envelope, Origin};
use crate::wire::record::Record;
use std::sync::Arc;

impl Broker {
    /// Created at its first use, readable, whatever `--auto-create` says.
    pub async fn dead_letter_topic(&self, group: &str) -> BrokerResult<Arc<Topic>> {
        self.ensure_topic(&names::dead_letter_topic(group), 1).await
    }

    /// Returns once a copy of the record is stored in the group's dead-letter topic.
    pub async fn dead_letter(&self, group: &str, record: Record<'_>) -> BrokerResult<()> {
        let topic = self.dead_letter_topic(group).await?;
        let envelope = Envelope::new(EntryKind::MESSAGE, topic.id);
        self.store_copy(envelope, Failed::new(record)?.record_for(&topic)).await
    }

    async fn store_copy(&self, envelope: Envelope, record: Record<'_>) -> BrokerResult<()> {
        let (sender, outcome) = futures_channel::oneshot::channel();
        self.with_home(|shard| {
            let entry = NewEntry::Record(envelope, record);
            shard.append(Origin::Producer, None, &[entry], |_, stored| {
                let _ = sender.send(stored);
            });
        });
        outcome.await.map_err(|_| super::BrokerError::Stopping)??;
        Ok(())
    }
}
