//! Moving a group's offsets from outside.
//!
//! A running consumer would commit its own position over the new one. So its commits are ignored
//! until it pulls again, and that pull is told where to go on. When a logic queue moves, that
//! duty passes to its new leader.

use super::Offsets;
use crate::broker::membership::Role;
use crate::broker::{Broker, BrokerError, BrokerResult, Shard};
use crate::model::{QueueId, QueueOffset, TopicId};
use crate::store::QueueKey;
use std::collections::BTreeSet;
use std::sync::Arc;

impl Offsets {
    /// Where a pull must go on, if the group has been reset since its last one.
    pub(in crate::broker) fn take_reset(
        &mut self,
        group: &Arc<str>,
        key: QueueKey,
    ) -> Option<QueueOffset> {
        let is_unheard = self.is_reset_unheard(group, key);
        is_unheard.then(|| self.unheard_resets.remove(&(key, group.clone())))?;
        self.get(group, key)
    }

    /// The groups that have not pulled from the queue since their reset.
    pub(in crate::broker) fn unheard_resets_in(&self, key: QueueKey) -> BTreeSet<String> {
        let from = self.unheard_resets.range((key, Arc::from(""))..);
        from.take_while(|reset| reset.0 == key).map(|reset| reset.1.to_string()).collect()
    }

    pub(super) fn is_reset_unheard(&self, group: &Arc<str>, key: QueueKey) -> bool {
        !self.unheard_resets.is_empty() && self.unheard_resets.contains(&(key, group.clone()))
    }
}

impl Shard {
    /// `set_offset`, for an offset that a consumer reports.
    pub(in crate::broker) fn report_offset(
        &mut self,
        group: &Arc<str>,
        key: QueueKey,
        offset: QueueOffset,
    ) -> BrokerResult<()> {
        match self.offsets.is_reset_unheard(group, key) && !self.catalog.is_fenced(key) {
            true => Ok(()),
            false => self.set_offset(group, key, offset),
        }
    }

    fn reset_offset(
        &mut self,
        group: &Arc<str>,
        key: QueueKey,
        offset: QueueOffset,
        is_running: bool,
    ) -> BrokerResult<()> {
        if self.offsets.get(group, key) == Some(offset) {
            // The messages that follow it may be in flight, or acknowledged.
            self.reset_pops(group, key, offset);
        }
        self.set_offset(group, key, offset)?;
        self.announce_reset(group, key, is_running);
        Ok(())
    }

    pub(super) fn announce_reset(&mut self, group: &Arc<str>, key: QueueKey, is_running: bool) {
        if is_running {
            self.offsets.unheard_resets.insert((key, group.clone()));
            self.wake_pulls(key);
        } else {
            self.offsets.unheard_resets.remove(&(key, group.clone()));
        }
    }
}

impl Broker {
    /// The group's name, and whether consumers are running that will commit offsets.
    pub(super) async fn group_to_reset(&self, group: &str) -> BrokerResult<(Arc<str>, bool)> {
        let known = self.catalog().find_group(group).map(|group| group.group_name.clone());
        let group = known.ok_or_else(|| BrokerError::NoGroup(group.into()))?;
        let members = self.members(Role::Consumer, &group).await?;
        // Broadcast consumers keep offsets of their own.
        let is_running = members.iter().any(|it| it.consuming.message_model != "BROADCASTING");
        Ok((group, is_running))
    }

    /// Returns once the offsets are stored. The group's consumers may be running.
    pub async fn reset_offsets(
        &self,
        group: &str,
        topic: TopicId,
        offsets: Vec<(QueueId, QueueOffset)>,
    ) -> BrokerResult<()> {
        let (group, is_running) = self.group_to_reset(group).await?;
        self.ask(self.owner_of(topic), move |shard, reply| {
            shard.store_offsets(reply, |shard| {
                offsets.into_iter().try_for_each(|(queue, offset)| {
                    shard.reset_offset(&group, QueueKey { topic, queue }, offset, is_running)
                })
            })
        })
        .await
    }
}
