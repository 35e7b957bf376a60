//! Finds a push consumer whose offset is from before a restore, or from a topic that has been made
//! again, after the queue has grown past that offset.
//!
//! Such a consumer gets its position in a queue by asking for its group's offset. So unless the group
//! has asked since the broker started, its position cannot lie past where the queue ended then.

use crate::broker::consume::progress::Progress;
use crate::broker::{BrokerResult, Context, Services};
use crate::model::{QueueOffset, TopicId};
use crate::store::QueueKey;
use std::collections::BTreeMap;
use std::sync::Arc;

/// Beyond it, every consumer's offset is believed.
const BYTES_PER_SHARD: usize = 32 << 20;
const BYTES_PER_GROUP: usize = 128;

#[derive(Default)]
struct OfTopic {
    /// By queue id. Empty for a topic that was made since the start.
    ends_at_start: Vec<QueueOffset>,
    /// By group and queue id: whether its consumers' offsets are known to be of this queue.
    is_current: BTreeMap<Arc<str>, Vec<bool>>,
    bytes: usize,
}

#[derive(Default)]
pub(super) struct Freshness {
    topics: BTreeMap<TopicId, OfTopic>,
    bytes: usize,
    has_overflowed: bool,
}

impl Freshness {
    pub(super) fn start(cx: &Context<'_>) -> Self {
        let own = cx.catalog.topics().filter(|topic| cx.layout.owns(topic.id));
        let ends = own.map(|topic| (topic.id, cx.store.queue_ends(topic.id)));
        let used = ends.filter(|(_, ends)| ends.iter().any(|end| end.0 > 0));
        let topics =
            used.map(|(id, ends_at_start)| (id, OfTopic { ends_at_start, ..OfTopic::default() }));
        Self { topics: topics.collect(), ..Self::default() }
    }

    fn note_current(&mut self, group: &Arc<str>, key: QueueKey) {
        self.has_overflowed |= self.bytes > BYTES_PER_SHARD;
        if self.has_overflowed {
            return;
        }
        let (topic, index) = (self.topics.entry(key.topic).or_default(), key.queue.0 as usize);
        let queues = topic.is_current.entry(group.clone()).or_default();
        if index >= queues.len() {
            let of_group = if queues.is_empty() { BYTES_PER_GROUP + group.len() } else { 0 };
            let added = of_group + index + 1 - queues.len();
            (topic.bytes, self.bytes) = (topic.bytes + added, self.bytes + added);
            queues.resize(index + 1, false);
        }
        queues[index] = true;
    }

    /// The furthest that the group can have come, unless its offsets are known to be current.
    fn furthest(&self, group: &str, key: QueueKey) -> Option<QueueOffset> {
        let (topic, index) = (self.topics.get(&key.topic), key.queue.0 as usize);
        let is_current = topic.and_then(|it| it.is_current.get(group)?.get(index)) == Some(&true);
        let end = || topic.and_then(|it| it.ends_at_start.get(index).copied()).unwrap_or_default();
        (!is_current && !self.has_overflowed).then(end)
    }

    pub(super) fn remove_topic(&mut self, topic: TopicId) {
        self.bytes -= self.topics.remove(&topic).map_or(0, |it| it.bytes);
    }
}

impl Progress {
    /// For a push consumer's pull. If its offset is out of date, returns the furthest that it can
    /// have come in this queue.
    pub(in crate::broker) fn check_freshness(
        &mut self,
        cx: &Context<'_>,
        group: &Arc<str>,
        key: QueueKey,
        from: QueueOffset,
        commits: bool,
    ) -> Option<QueueOffset> {
        let furthest = self.offsets.freshness.furthest(group, key)?;
        // A broadcast consumer commits nothing, and does not ask for its offset either. An
        // operator's reset says where the group goes on.
        if commits && from > furthest && self.offsets.resets.get(group, key).is_none() {
            return Some(furthest);
        }
        self.note_current_offset(cx, group, key);
        None
    }

    pub(super) fn note_current_offset(
        &mut self,
        cx: &Context<'_>,
        group: &Arc<str>,
        key: QueueKey,
    ) {
        if cx.check_topic_exists(key.topic).is_ok() {
            self.offsets.freshness.note_current(group, key);
        }
    }

    /// Resets the group to what such a consumer has not seen, since it may have committed its
    /// offset already. `then` is given the new one.
    pub(in crate::broker) fn rewind_stale(
        &mut self,
        cx: &mut Context<'_>,
        group: Arc<str>,
        key: QueueKey,
        furthest: QueueOffset,
        then: impl FnOnce(&mut Services, &mut Context<'_>, BrokerResult<QueueOffset>) + Send + 'static,
    ) {
        self.first_unseen(cx, &group.clone(), key, move |services, cx, first| {
            let outcome = first.and_then(|first| {
                let first = first.min(furthest).max(cx.store.range(key).start);
                services.progress.reset_offset(cx, &group, key, first)?;
                services.progress.log_offsets_soon(cx);
                services.progress.offsets.freshness.note_current(&group, key);
                Ok(first)
            });
            then(services, cx, outcome)
        });
    }
}
