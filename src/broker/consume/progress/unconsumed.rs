//! Tells the operator when retention deletes messages that are not consumed yet.

use super::Progress;
use crate::broker::Context;
use crate::metrics::counters::DELETED_UNCONSUMED;
use crate::store::ViewUpdate;

impl Progress {
    /// Comes before the store learns the new minimums. A message is consumed once every group that
    /// has an offset in its topic has passed it, and there is such a group.
    pub(in crate::broker) fn report_unconsumed(&self, cx: &Context<'_>, update: &ViewUpdate) {
        let Some(setting) = update.deleted_by else { return };
        let (mut messages, mut worst) = (0, None);
        for &(key, new_min) in update.min_offsets() {
            // Empty for the queues of other shards.
            let kept = cx.store.range(key);
            let end = new_min.min(kept.end);
            if end <= kept.start {
                continue;
            }
            let progress = |group| (self.offsets.get(group, key).unwrap_or_default(), Some(group));
            let groups = self.offsets.groups_of(key.topic);
            let (consumed, group) = groups.map(progress).min().unwrap_or_default();
            let unconsumed = end.0.saturating_sub(consumed.max(kept.start).0);
            messages += unconsumed;
            worst = worst.max(Some((unconsumed, key, group)));
        }
        if let Some((_, key, group)) = worst.filter(|_| messages > 0) {
            DELETED_UNCONSUMED.add(messages);
            let topic = cx.catalog.topic_by_id(key.topic).map_or("", |topic| &topic.name);
            let reader = group.map_or("no group".into(), |group| format!("group {group:?}"));
            tracing::warn!(
                "{setting} deleted {messages} unconsumed messages; the most were in queue {} of \
                 topic {topic:?}, which {reader} reads",
                key.queue
            );
        }
    }
}
