//! The part of pops that is particular to static topics. `offsets/popped_links.rs` has the rules.

use super::change::Change;
use super::order::TopicOrder;
use super::plan::PopParams;
use super::service::Pops;
use super::{TopicGroup, queue_key};
use crate::broker::consume::progress::Progress;
use crate::broker::{BrokerResult, Context};
use crate::model::{QueueId, TopicId};
use crate::store::{Plan, QueueKey};
use std::sync::Arc;

impl Pops {
    pub(in crate::broker) fn has_group(&self, topic: TopicId, group: &str) -> bool {
        self.groups.get(&topic).is_some_and(|groups| groups.contains_key(group))
    }
}

impl Progress {
    /// Whether this pop must leave the queue alone, because an earlier link comes first.
    pub(super) fn waits_for_earlier_link(
        &self,
        cx: &Context<'_>,
        params: &PopParams,
        id: QueueId,
    ) -> bool {
        let mapping = cx.catalog.topic_by_id(params.key.0).and_then(|topic| topic.mapping.as_ref());
        let keeps_order = params.request.attempt.is_some() || params.order == TopicOrder::Fifo;
        mapping.is_some_and(|it| {
            !self.may_pop_link(it, &params.key.1, queue_key(params.key, id), keeps_order)
        })
    }

    /// Gives the group an offset in each link where it may start, and has its pops look at all again.
    pub(super) fn track_links(
        &mut self,
        cx: &mut Context<'_>,
        key: &TopicGroup,
        starts_at_newest: bool,
    ) -> BrokerResult<()> {
        let topic = cx.catalog.topic_by_id(key.0);
        let Some((topic, mapping)) = topic.and_then(|it| Some((it, it.mapping.as_ref()?))) else {
            return Ok(());
        };
        for id in self.enter_chains(cx, mapping, &key.1, |id| queue_key(key, id))? {
            if self.offsets.get(&key.1, queue_key(key, id)).is_none()
                && let Plan::Ready(start) = self.first_popped_offset(cx, key, id, starts_at_newest)
            {
                self.decide_pop(cx, key, id, Change::Start(start));
            }
        }
        let state = self.pops.open_group(key);
        (0..topic.config.read_queues).for_each(|id| state.mark_ready(QueueId(id)));
        Ok(())
    }

    /// A link may have been added or taken over.
    pub(in crate::broker) fn follow_mapping(&mut self, cx: &mut Context<'_>, topic: TopicId) {
        if cx.catalog.topic_by_id(topic).is_none_or(|topic| topic.mapping.is_none()) {
            return;
        }
        let groups = self.pops.groups.get(&topic).into_iter().flatten();
        let awaited =
            groups.filter(|(_, state)| state.tracked_queues > 0 || !state.waiting.is_empty());
        for key in awaited.map(|(group, _)| (topic, group.clone())).collect::<Vec<_>>() {
            // If it is over a limit, the next pop is told.
            self.track_queues(cx, &key, true).and_then(|()| self.track_links(cx, &key, true)).ok();
            self.wake_group(cx, &key);
        }
    }

    pub(in crate::broker) fn wake_pops_of_link(
        &mut self,
        cx: &Context<'_>,
        group: &Arc<str>,
        link: QueueKey,
    ) {
        let key = (link.topic, group.clone());
        if let Some(state) = self.pops.group_mut(&key) {
            state.mark_ready(link.queue);
            self.wake_group(cx, &key);
        }
    }

    /// Calls `then` once all that has been decided for the group on this topic is stored.
    pub(in crate::broker) fn log_pops_of(
        &mut self,
        cx: &mut Context<'_>,
        group: &Arc<str>,
        link: QueueKey,
        then: impl FnOnce(&mut Context<'_>, BrokerResult<()>) + Send + 'static,
    ) {
        self.log_pops(cx, &(link.topic, group.clone()), |_, cx, stored| then(cx, stored));
    }
}
