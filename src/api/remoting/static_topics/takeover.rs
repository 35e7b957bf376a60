//! A new leader fetches the lengths of the earlier links, and the groups' offsets.

use super::owners::{Owners, about, failure};
use crate::broker::BrokerResult;
use crate::broker::catalog::Topic;
use crate::broker::logic_queue::LogicQueue;
use crate::client::Incoming;
use crate::model::mapping::Link;
use crate::model::{QueueOffset, UnixMillis, names};
use crate::runtime::warn_rarely;
use crate::wire::codes::{request, response};
use crate::wire::mapping::Handover;
use std::collections::BTreeSet;
use std::sync::Arc;

/// Apache RocketMQ still stores the sends that it had in hand at its fence, and indexes them later.
const SETTLING_MILLIS: UnixMillis = 3000;

impl Owners {
    /// The queue once it has been taken over.
    pub async fn taken_over(&self, queue: LogicQueue) -> BrokerResult<LogicQueue> {
        if queue.has_taken_over() {
            return Ok(queue);
        }
        let handover = self.gather(&queue).await?;
        self.broker.take_over(vec![(queue.clone(), handover)]).await?;
        self.broker.refresh(&queue)
    }

    /// Takes over what can be now.
    pub async fn take_over_topic(&self, topic: &Arc<Topic>) {
        let (mut gathered, mut failing) = (Vec::new(), BTreeSet::new());
        for queue in LogicQueue::all_of(topic).filter(|queue| !queue.has_taken_over()) {
            let owner = queue.chain().earlier().last().map(|link| link.broker.clone());
            if failing.contains(&owner) {
                continue;
            }
            match self.gather(&queue).await {
                Ok(handover) => gathered.push((queue, handover)),
                Err(error) => {
                    if self.has_settled(&queue) {
                        warn_rarely!(topic = &*topic.name, "cannot take a queue over yet: {error}");
                    }
                    failing.insert(owner);
                }
            }
        }
        if let Err(error) = self.broker.take_over(gathered).await {
            warn_rarely!(topic = &*topic.name, "cannot take queues over yet: {error}");
        }
    }

    fn has_settled(&self, queue: &LogicQueue) -> bool {
        let age = |opened_at| self.broker.now().wall.saturating_sub(opened_at);
        queue.link().opened_at.is_none_or(|at| !(0..SETTLING_MILLIS).contains(&age(at)))
    }

    /// The latest owner that has a group's offset has the right one.
    async fn gather(&self, queue: &LogicQueue) -> BrokerResult<Handover> {
        let mut all = Handover::default();
        for link in queue.chain().earlier().iter().rev() {
            let is_measured = link.length.is_some() || all.lengths.contains_key(&link.generation);
            if all.is_complete && is_measured {
                continue;
            }
            let answer = self.call(link, about(request::HAND_OVER, &queue.topic, link)).await?;
            let handover = match answer.code() {
                response::NOT_SUPPORTED if self.has_settled(queue) => {
                    self.gather_piecemeal(&queue.topic, link).await?
                }
                response::NOT_SUPPORTED => {
                    return Err(failure(link, "it has only just been fenced"));
                }
                _ => answer
                    .success()
                    .and_then(|it| it.json())
                    .map_err(|cause| failure(link, cause))?,
            };
            all.lengths.extend(handover.lengths);
            for (group, offset) in handover.offsets.into_iter().filter(|_| !all.is_complete) {
                if names::check_group(&group).is_ok() {
                    all.offsets.entry(group).or_insert(offset);
                }
            }
            all.is_complete |= handover.is_complete;
        }
        Ok(all)
    }

    /// From Apache RocketMQ.
    async fn gather_piecemeal(&self, topic: &Topic, link: &Link) -> BrokerResult<Handover> {
        let length = self.offset(link, about(request::MAX_OFFSET, topic, link)).await?.0;
        let mut handover =
            Handover { lengths: [(link.generation, length)].into(), ..Handover::default() };
        let read_groups = |answer: Incoming| answer.success()?.member::<Vec<String>>("groupList");
        for group in
            self.ask(link, about(request::GROUPS_OF_TOPIC, topic, link), read_groups).await?
        {
            let question = about(request::READ_OFFSET, topic, link).field("consumerGroup", &group);
            let read = |answer: Incoming| match answer.code() {
                response::NOT_FOUND => Ok(None),
                _ => answer.success()?.parse("offset").map(Some),
            };
            let offset = self.ask(link, question.field("setZeroIfNotFound", false), read).await?;
            handover.offsets.extend(offset.map(|offset| (group, link.logic(QueueOffset(offset)))));
        }
        Ok(handover)
    }
}
