//! Progress that is on its way to the log when its group is deleted lands behind the deletion.
//! So the topic's shard logs the deletion once more, behind all that it has appended.

use crate::broker::apply::kinds;
use crate::broker::{Broker, BrokerResult, NewEntry, Shard};
use crate::model::{ShardId, TopicId};
use crate::store::{Envelope, Origin};
use std::sync::Arc;

impl Shard {
    /// A group that pops a topic has offsets in it, so these are all of its topics.
    pub(in crate::broker) fn log_progress_deleted(&mut self, group: &str) {
        if self.completions.is_empty() {
            return;
        }
        let keys = self.offsets.progress.keys().filter(|key| *key.1 == *group);
        for topic in keys.map(|key| key.0).collect::<Vec<_>>() {
            let envelope = Envelope::new(kinds::PROGRESS_DELETED, topic);
            let entry = NewEntry::Payload(envelope, group.as_bytes());
            self.append(Origin::Optimistic, None, &[entry], |_, _| {});
        }
    }

    pub(in crate::broker) fn apply_progress_deleted(
        &mut self,
        topic: TopicId,
        payload: &[u8],
    ) -> Option<()> {
        let key = (topic, Arc::from(str::from_utf8(payload).ok()?));
        // While the broker runs, memory is ahead of this entry.
        if self.is_replaying
            && let Some(progress) = self.offsets.progress.remove(&key)
        {
            self.offsets.cells -= progress.len();
            self.offsets.remove_others(|cell| cell.0.topic == topic && cell.1 == key.1);
        }
        self.apply_pops_deleted(&key);
        Some(())
    }
}

impl Broker {
    /// Returns once all that any shard has appended so far is stored.
    pub async fn wait_for_all_appends(&self) -> BrokerResult<()> {
        // The wait would last until there is room again.
        self.peek(Shard::check_log_has_room)?;
        let ask =
            |shard| self.ask(ShardId(shard), |shard, reply| shard.reply_once_stored(reply, Ok(())));
        for answer in (0..self.shard_count()).map(ask).collect::<Vec<_>>() {
            answer.await?;
        }
        Ok(())
    }
}
