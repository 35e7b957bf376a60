//! A group's offset in a logic queue. The queue's leader keeps it, whichever link it lies in.
//!
//! An offset in the leader's own link is kept as that of the physical queue. While it lies in an
//! earlier link it is kept here, and the physical queue's is 0, so the lag of both is right.

use crate::broker::consume::progress::Progress;
use crate::broker::static_topics::LogicQueue;
use crate::broker::{Broker, BrokerResult, ConnectionId, Context};
use crate::model::{LogicOffset, QueueOffset, TopicId};
use crate::store::QueueKey;
use crate::wire::mapping::Handover;
use std::sync::Arc;

impl Progress {
    /// `start` is the logic offset at which the physical queue begins.
    pub(super) fn logic_offset(
        &self,
        group: &Arc<str>,
        key: QueueKey,
        start: LogicOffset,
    ) -> Option<LogicOffset> {
        let own = || Some(LogicOffset(start.0.saturating_add(self.offsets.get(group, key)?.0)));
        self.offsets.earlier.get(group, key).copied().or_else(own)
    }

    /// Fails once the queue is fenced, so that what is handed over is final.
    fn set_logic_offset(
        &mut self,
        cx: &mut Context<'_>,
        group: &Arc<str>,
        queue: &LogicQueue,
        offset: LogicOffset,
    ) -> BrokerResult<()> {
        LogicQueue::of(&cx.catalog.topic(&queue.topic.name)?, queue.id.into())?;
        let (link, key) = (queue.link(), queue.key());
        self.set_offset_behind(
            cx,
            group,
            key,
            link.physical(offset),
            Some(offset).filter(|&at| at < link.start()),
        )
    }

    fn adopt_offsets(
        &mut self,
        cx: &mut Context<'_>,
        queue: &LogicQueue,
        handover: &Handover,
    ) -> BrokerResult<()> {
        for (name, &offset) in &handover.offsets {
            let group = Arc::from(name.as_str());
            if self.offsets.get(&group, queue.key()).is_none() {
                self.set_logic_offset(cx, &group, queue, offset)?;
                if handover.unheard_resets.contains(name) {
                    self.hold_reset(cx, &group, queue.key());
                }
            }
        }
        Ok(())
    }

    fn report_logic_offset(
        &mut self,
        cx: &mut Context<'_>,
        group: &Arc<str>,
        queue: &LogicQueue,
        offset: LogicOffset,
    ) -> BrokerResult<()> {
        let (key, start) = (queue.key(), queue.link().start());
        self.check_within_queue(cx, key, queue.link().physical(offset))?;
        let stored = self.logic_offset(group, key, start).unwrap_or_default();
        match self.takes_commit(cx, group, key, QueueOffset(stored.0), QueueOffset(offset.0)) {
            true => self.set_logic_offset(cx, group, queue, offset),
            false => Ok(()),
        }
    }
}

impl Broker {
    pub async fn logic_offset(
        &self,
        group: Arc<str>,
        queue: &LogicQueue,
    ) -> BrokerResult<Option<LogicOffset>> {
        let (key, start) = (queue.key(), queue.link().start());
        self.query(self.owner_of(key.topic), move |services, _| {
            Ok(services.progress.logic_offset(&group, key, start))
        })
        .await
    }

    /// Of every group, in the logic queue of a physical one that begins at `start`.
    pub async fn logic_offsets(
        &self,
        key: QueueKey,
        start: LogicOffset,
    ) -> BrokerResult<Vec<(Arc<str>, LogicOffset)>> {
        self.query(self.owner_of(key.topic), move |services, _| {
            let of = |group: &Arc<str>| {
                Some((group.clone(), services.progress.logic_offset(group, key, start)?))
            };
            Ok(services.progress.offsets.groups_of(key.topic).filter_map(of).collect())
        })
        .await
    }

    /// Returns once the offset is stored.
    pub async fn commit_logic_offset(
        &self,
        group: Arc<str>,
        queue: LogicQueue,
        offset: LogicOffset,
    ) -> BrokerResult<()> {
        self.ask(self.owner_of(queue.topic.id), move |services, cx, reply| {
            services.progress.store_offsets(cx, reply, |progress, cx| {
                progress.report_logic_offset(cx, &group, &queue, offset)
            })
        })
        .await
    }

    /// Takes the offset that a pull carries. Returns where the pull must go on instead, if the
    /// group has been reset and this consumer has not moved yet.
    pub async fn begin_logic_pull(
        &self,
        (connection, group): (ConnectionId, Arc<str>),
        queue: LogicQueue,
        from: LogicOffset,
        commit: Option<LogicOffset>,
    ) -> BrokerResult<Option<LogicOffset>> {
        self.query(self.owner_of(queue.topic.id), move |services, cx| {
            let (key, link) = (queue.key(), queue.link());
            let is_inside = |offset| link.physical(offset) <= cx.store.range(key).end;
            if let Some(offset) = commit.filter(|&offset| is_inside(offset) && is_inside(from)) {
                services.progress.report_logic_offset(cx, &group, &queue, offset)?;
            }
            let Some(stored) = services.progress.logic_offset(&group, key, link.start()) else {
                return Ok(None);
            };
            let [from, to] = [from, stored].map(|offset| QueueOffset(offset.0));
            let must_move = services.progress.must_move(cx, connection, &group, key, from, to);
            // Other brokers answer some of these pulls, so it is not known how far one reaches.
            services.progress.offsets.note_pulled(&group, key, QueueOffset(u64::MAX));
            Ok(must_move.then_some(stored))
        })
        .await
    }

    /// Like `reset_offsets`.
    pub async fn reset_logic_offsets(
        &self,
        group: &str,
        topic: TopicId,
        offsets: Vec<(LogicQueue, LogicOffset)>,
    ) -> BrokerResult<()> {
        let group = self.group_to_reset(group)?;
        self.ask(self.owner_of(topic), move |services, cx, reply| {
            services.progress.store_offsets(cx, reply, |progress, cx| {
                offsets.into_iter().try_for_each(|(queue, offset)| {
                    progress.set_logic_offset(cx, &group, &queue, offset)?;
                    progress.hold_reset(cx, &group, queue.key());
                    Ok(())
                })
            })
        })
        .await
    }

    /// Stores an earlier owner's offsets, for the groups that have committed none here yet.
    pub(in crate::broker) async fn adopt_offsets(
        &self,
        topic: TopicId,
        queues: Vec<(LogicQueue, Handover)>,
    ) -> BrokerResult<()> {
        self.ask(self.owner_of(topic), move |services, cx, reply| {
            services.progress.store_offsets(cx, reply, |progress, cx| {
                queues
                    .iter()
                    .try_for_each(|(queue, handover)| progress.adopt_offsets(cx, queue, handover))
            })
        })
        .await
    }
}
