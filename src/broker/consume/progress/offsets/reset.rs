//! Moving a group's offsets from outside.
//!
//! A consumer that is running would commit its own position over the new one, and the broker cannot
//! know whether there is one: it may not have sent a heartbeat since a restart. So every reset is
//! logged, and holds until a consumer has moved. Until then, pulls are sent to the new offset, and
//! commits of other offsets have no effect. When a logic queue moves, its new leader takes this on.

use super::service::Offsets;
use crate::broker::consume::progress::Progress;
use crate::broker::{Broker, BrokerError, BrokerResult, ConnectionId, Context, Event};
use crate::model::{QueueId, QueueOffset, TopicId, names};
use crate::store::QueueKey;
use std::collections::BTreeSet;
use std::sync::Arc;

/// A consumer that has pulled from the new offset. It may still commit its old one: Java's lite
/// pull consumer does so until it is given another message.
#[derive(Clone, Copy)]
pub(super) struct Moved {
    connection: ConnectionId,
    /// It has been given nothing from this offset on.
    until: QueueOffset,
}

impl Offsets {
    pub(in crate::broker) fn is_reset_pending(&self, group: &Arc<str>, key: QueueKey) -> bool {
        self.resets.get(group, key).is_some() && !self.moved.contains_key(&(key, group.clone()))
    }

    pub(in crate::broker) fn note_pulled(
        &mut self,
        group: &Arc<str>,
        key: QueueKey,
        next: QueueOffset,
    ) {
        if !self.moved.is_empty()
            && let Some(moved) = self.moved.get_mut(&(key, group.clone()))
        {
            moved.until = moved.until.max(next);
        }
    }
}

impl Progress {
    /// The groups whose consumers may not know of their reset.
    pub(in crate::broker) fn pending_resets_in(&self, key: QueueKey) -> BTreeSet<String> {
        let groups = self
            .offsets
            .resets
            .groups_in(key)
            .filter(|group| self.offsets.is_reset_pending(group, key))
            // Its pops have started again from there.
            .filter(|group| self.popped_queue(group, key).is_none());
        groups.map(|group| group.to_string()).collect()
    }

    /// Whether a pull from `from` must go to the group's offset, `stored`, instead.
    pub(in crate::broker) fn must_move(
        &mut self,
        cx: &Context<'_>,
        connection: ConnectionId,
        group: &Arc<str>,
        key: QueueKey,
        from: QueueOffset,
        stored: QueueOffset,
    ) -> bool {
        if self.offsets.resets.get(group, key).is_none() {
            return false;
        }
        let (pair, moved) = ((key, group.clone()), &self.offsets.moved);
        let moved = moved.get(&pair).copied();
        let until = moved.map_or(stored, |moved| moved.until);
        if (stored..=until).contains(&from) {
            self.offsets.moved.insert(pair, Moved { connection, until });
            return false;
        }
        // One that has moved and then seeks means it. A broadcast consumer has offsets of its own.
        let is_own_choice = moved.is_some_and(|moved| moved.connection == connection)
            || cx.views.consumer(connection, group).is_some_and(|it| it.is_broadcast());
        if is_own_choice {
            self.end_reset(cx, group, key);
        }
        !is_own_choice
    }

    /// Whether a consumer's commit takes effect, where the group's offset is `stored`.
    pub(super) fn takes_commit(
        &mut self,
        cx: &Context<'_>,
        group: &Arc<str>,
        key: QueueKey,
        stored: QueueOffset,
        offset: QueueOffset,
    ) -> bool {
        if self.offsets.resets.get(group, key).is_none() || cx.catalog.is_fenced(key) {
            return true;
        }
        let moved = self.offsets.moved.get(&(key, group.clone()));
        let is_progress = moved.is_some_and(|moved| stored < offset && offset <= moved.until);
        if is_progress {
            self.end_reset(cx, group, key);
        }
        is_progress
    }

    pub(super) fn end_reset(&mut self, cx: &Context<'_>, group: &Arc<str>, key: QueueKey) {
        self.offsets.moved.remove(&(key, group.clone()));
        self.offsets.resets.set(group, key, None);
        self.log_offsets_soon(cx);
    }

    pub(super) fn hold_reset(&mut self, cx: &mut Context<'_>, group: &Arc<str>, key: QueueKey) {
        // That group has no consumers. Its offsets are the marks of `ringmq dlq replay`.
        if **group != *names::REPLAY_GROUP {
            self.offsets.moved.remove(&(key, group.clone()));
            self.offsets.resets.set(group, key, Some(()));
            cx.raise(Event::OffsetReset(key));
        }
    }

    pub(super) fn reset_offset(
        &mut self,
        cx: &mut Context<'_>,
        group: &Arc<str>,
        key: QueueKey,
        offset: QueueOffset,
    ) -> BrokerResult<()> {
        if self.offsets.get(group, key) == Some(offset) {
            // The messages that follow it may be in flight, or acknowledged.
            self.reset_pops(cx, group, key, offset);
        }
        self.set_offset(cx, group, key, offset)?;
        self.forget_retry_offsets(cx, group, key);
        self.hold_reset(cx, group, key);
        Ok(())
    }
}

impl Broker {
    pub(super) fn group_to_reset(&self, group: &str) -> BrokerResult<Arc<str>> {
        let known = self.catalog().find_group(group).map(|group| group.group_name.clone());
        known.ok_or_else(|| BrokerError::NoGroup(group.into()))
    }

    /// Returns once the offsets are stored. The group's consumers may be running.
    pub async fn reset_offsets(
        &self,
        group: &str,
        topic: TopicId,
        offsets: Vec<(QueueId, QueueOffset)>,
    ) -> BrokerResult<()> {
        let group = self.group_to_reset(group)?;
        self.ask(self.owner_of(topic), move |services, cx, reply| {
            services.progress.store_offsets(cx, reply, |progress, cx| {
                offsets.into_iter().try_for_each(|(queue, offset)| {
                    progress.reset_offset(cx, &group, QueueKey { topic, queue }, offset)
                })
            })
        })
        .await
    }
}
