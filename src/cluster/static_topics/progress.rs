//! Tells the earlier owners of a logic queue how far each group has come, which keeps their lag and
//! retention right. Of a group that pops, it is they who tell the leader.

use super::StaticTopics;
use super::owners::link_request;
use crate::broker::BrokerResult;
use crate::broker::consume::offsets::GroupInQueue;
use crate::broker::static_topics::LogicQueue;
use crate::model::mapping::Link;
use crate::model::{LogicOffset, QueueOffset, TopicId};
use crate::wire::codes::{link_report, request, response};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// What an earlier owner has been given.
#[derive(Clone, Copy)]
pub(super) struct Reported {
    reached: QueueOffset,
    /// How far the group has popped there, if it does.
    popped: Option<QueueOffset>,
    /// The pending reset that it has taken.
    reset: Option<LogicOffset>,
}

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
        for group in self.broker.groups_in_queue(queue).await? {
            self.report_group(queue, group, before, pass).await?;
        }
        Ok(())
    }

    async fn report_group(
        &self,
        queue: &LogicQueue,
        mut group: GroupInQueue,
        before: &ReportedOffsets,
        pass: &mut Pass,
    ) -> BrokerResult<()> {
        let (chain, stored, start) = (queue.chain(), group.offset, queue.link().start());
        let (reset, mut reports) = (group.is_reset.then_some(stored.min(start)), Vec::new());
        for (index, link) in chain.earlier().iter().enumerate() {
            let length = QueueOffset(link.length.unwrap_or(0));
            let is_here = chain.link_from(group.offset) == index;
            if is_here && group.is_popping {
                group.offset = group.offset.max(link.start());
            }
            let key = (queue.topic.id, queue.id, link.generation, group.group.clone());
            let (reached, old) =
                (link.physical(group.offset).min(length), before.get(&key).copied());
            let mut reported = old.map(|old| Reported { reset: reset.and(old.reset), ..old });
            let is_reset = reset != reported.and_then(|it| it.reset);
            let is_news = is_reset || old.is_none_or(|old| old.reached != reached);
            let may_move =
                is_here && (group.is_popping || old.is_some_and(|old| old.popped.is_some()));
            if (is_news || may_move) && !pass.unreachable.contains(&link.broker) {
                match self.report(queue, link, &group, reached, is_reset).await {
                    Some(popped) => reported = Some(Reported { reached, popped, reset }),
                    None => drop(pass.unreachable.insert(link.broker.clone())),
                }
            }
            if let Some(now) = reported.as_mut().filter(|it| is_here && it.reached == reached)
                && let Some(popped) = now.popped.filter(|_| now.reset == reset)
            {
                group.offset = group.offset.max(link.logic(popped));
                (now.reached, group.is_popping) = (popped.clamp(reached, length), true);
            }
            reports.push((key, reported));
        }
        if group.is_popping && chain.link_from(group.offset) == chain.earlier().len() {
            group.offset = group.offset.max(start);
        }
        // Following ends the reset, after which an owner that had missed it would never get it.
        let is_told = reports.iter().all(|(_, it)| it.and_then(|it| it.reset) == reset);
        let follows = group.is_popping
            && is_told
            && (group.offset != stored || (group.is_reset && stored < start));
        let kept = |it: Reported| Reported { reset: it.reset.filter(|_| !follows), ..it };
        pass.reported.extend(reports.into_iter().filter_map(|(key, it)| Some((key, kept(it?)))));
        match follows {
            true => {
                self.broker.follow_earlier_pops(group.group, queue, [stored, group.offset]).await
            }
            false => Ok(()),
        }
    }

    fn is_ringmq(&self, link: &Link) -> bool {
        link.broker == self.broker.settings().broker_name
            || self.broker.catalog().is_ringmq_broker(&link.broker)
    }

    /// Returns `None` if the owner has failed, and else how far the group has popped there.
    ///
    /// An offset makes an owner keep a link's messages for the group. But if Apache RocketMQ leads the
    /// queue next, it takes any that it finds for the group's place. So in a link that the group has never
    /// reached, only ringmq is given one, which it does not show.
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
            commit = commit.field(link_report::BEHIND, group.offset);
        }
        // Pops that keep no order take messages from a link that they have not reached.
        if group.offset < link.start() && !(is_reset && group.is_popping) {
            // The group may have been there before a reset.
            let query = request(request::READ_OFFSET).field("setZeroIfNotFound", false);
            match self.call(link, query).await.ok()?.code() {
                response::SUCCESS => {}
                response::NOT_FOUND if self.is_ringmq(link) => {
                    commit = commit.field(link_report::ONLY_IF_NEW, true);
                }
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
