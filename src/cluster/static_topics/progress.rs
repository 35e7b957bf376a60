//! Tells the earlier owners of a logic queue how far each group has come, which keeps their lag and
//! retention right. Of a group that pops, it is they who tell the leader.

use super::StaticTopics;
use super::owners::link_request;
use crate::broker::BrokerResult;
use crate::broker::consume::offsets::GroupInQueue;
use crate::broker::static_topics::LogicQueue;
use crate::model::mapping::Link;
use crate::model::{QueueOffset, TopicId};
use crate::wire::codes::{link_report, request, response};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// What an earlier owner has been given, and how far the group has popped there, if it does.
type Reported = (QueueOffset, Option<QueueOffset>);
/// By topic, logic queue, generation and group.
pub(super) type ReportedOffsets = BTreeMap<(TopicId, u32, u32, Arc<str>), Reported>;

/// One pass over the queues that have moved here.
#[derive(Default)]
pub(super) struct Pass {
    /// This is rebuilt in each pass, so it holds nothing that has been deleted.
    pub reported: ReportedOffsets,
    /// The brokers that have failed to answer. They are not asked again in this pass.
    pub unreachable: BTreeSet<String>,
}

impl StaticTopics {
    pub(super) async fn report_progress(
        &self,
        queue: &LogicQueue,
        before: &ReportedOffsets,
        pass: &mut Pass,
    ) -> BrokerResult<()> {
        let chain = queue.chain();
        for mut group in self.broker.groups_in_queue(queue).await? {
            let stored = group.offset;
            for (index, link) in chain.earlier().iter().enumerate() {
                let length = QueueOffset(link.length.unwrap_or(0));
                let is_here = chain.link_from(group.offset) == index;
                if is_here && group.is_popping {
                    group.offset = group.offset.max(link.start());
                }
                let key = (queue.topic.id, queue.id, link.generation, group.group.clone());
                let (reached, old) =
                    (link.physical(group.offset).min(length), before.get(&key).copied());
                let is_news = old.is_none_or(|old| old.0 != reached);
                let may_move =
                    is_here && (group.is_popping || old.is_some_and(|old| old.1.is_some()));
                let mut reported = old;
                if (is_news || may_move) && !pass.unreachable.contains(&link.broker) {
                    match self.report(queue, link, &group, reached, group.is_reset && is_news).await
                    {
                        Some(popped) => reported = Some((reached, popped)),
                        None => drop(pass.unreachable.insert(link.broker.clone())),
                    }
                }
                if is_here && let Some((_, Some(popped))) = reported.filter(|it| it.0 == reached) {
                    group.offset = group.offset.max(link.logic(popped));
                    // So the move is not taken for a reset in the next pass.
                    reported = Some((popped.clamp(reached, length), Some(popped)));
                    group.is_popping = true;
                }
                pass.reported.extend(reported.map(|reported| (key, reported)));
            }
            if group.is_popping && chain.link_from(group.offset) == chain.earlier().len() {
                group.offset = group.offset.max(queue.link().start());
            }
            if group.offset != stored {
                self.broker.follow_earlier_pops(group.group, queue, [stored, group.offset]).await?;
            }
        }
        Ok(())
    }

    /// Returns `None` if the owner has failed, and else how far the group has popped there.
    ///
    /// If Apache RocketMQ leads the queue next, it looks for the offsets on the earlier owners, so none
    /// is put in a link that the group has never reached.
    async fn report(
        &self,
        queue: &LogicQueue,
        link: &Link,
        group: &GroupInQueue,
        reached: QueueOffset,
        is_reset: bool,
    ) -> Option<Option<QueueOffset>> {
        let request =
            |code| link_request(code, &queue.topic, link).field("consumerGroup", &group.group);
        let mut commit = request(request::COMMIT_OFFSET).field("commitOffset", reached);
        if group.offset < link.start() {
            // The group may have been there before a reset.
            let query = request(request::READ_OFFSET).field("setZeroIfNotFound", false);
            match self.call(link, query).await.ok()?.code() {
                response::SUCCESS => commit = commit.field(link_report::BEHIND, group.offset),
                response::NO_GROUP | response::NOT_FOUND => return Some(None),
                _ => return None,
            }
        }
        let answer = self.call(link, commit.field(link_report::IS_RESET, is_reset)).await.ok()?;
        let is_done =
            matches!(answer.code(), response::SUCCESS | response::NO_GROUP | response::NOT_FOUND);
        is_done.then(|| answer.parse(link_report::POPPED_TO).ok().map(QueueOffset))
    }
}
