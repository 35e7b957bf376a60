//! A group that pops a static topic. It pops each link on that link's own broker, so its progress flows
//! the other way than a pulling group's: the leader learns it from the earlier owners.
//!
//! A link counts as reached once the group has an offset in it, and none in an earlier link. Pops that
//! must keep order take nothing from a link before that.

use crate::broker::consume::progress::Progress;
use crate::broker::static_topics::LogicQueue;
use crate::broker::{Broker, BrokerResult, ConnectionId, Context};
use crate::model::mapping::Mapping;
use crate::model::{LogicOffset, QueueId, QueueOffset};
use crate::store::QueueKey;
use std::sync::Arc;

/// A group in a logic queue, as the leader has it.
pub struct GroupInQueue {
    pub group: Arc<str>,
    pub offset: LogicOffset,
    pub is_popping: bool,
    pub is_reset: bool,
}

/// What a leader tells an earlier owner of a group.
#[derive(Clone, Copy)]
pub struct LinkReport {
    pub offset: QueueOffset,
    /// Where the group is, if it has not reached this link.
    pub behind: Option<LogicOffset>,
    /// Only then does it move a group's pops backwards.
    pub is_reset: bool,
    /// It changes nothing if the group has an offset in this link.
    pub only_if_new: bool,
}

/// Where in its chain one of this broker's physical queues lies.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    First,
    Middle,
    /// With the start of the chain.
    Last(LogicOffset),
    /// The groups' offsets have not come from the link before.
    Opening,
}

fn own_links(mapping: &Mapping) -> impl Iterator<Item = (QueueId, Place)> {
    mapping.chains.values().flat_map(move |chain| {
        let own = chain.0.iter().enumerate().filter(|(_, link)| link.broker == mapping.broker);
        own.map(move |(index, link)| {
            let is_last = index == chain.earlier().len();
            let is_awaiting = is_last && mapping.awaiting_offsets.contains(&link.queue);
            let place = match index {
                _ if link.first.is_none() || is_awaiting => Place::Opening,
                0 => Place::First,
                _ if is_last => Place::Last(chain.0[0].start()),
                _ => Place::Middle,
            };
            (link.queue, place)
        })
    })
}

impl Progress {
    pub(in crate::broker) fn may_pop_link(
        &self,
        mapping: &Mapping,
        group: &Arc<str>,
        key: QueueKey,
        keeps_order: bool,
    ) -> bool {
        let is_in_order = !keeps_order || self.offsets.earlier.get(group, key).is_none();
        if is_in_order && self.offsets.get(group, key).is_some() {
            return true;
        }
        match own_links(mapping).find(|link| link.0 == key.queue) {
            Some((_, Place::First)) => true,
            Some((_, Place::Middle)) => !keeps_order,
            _ => false,
        }
    }

    /// Puts a group that is new to a moved queue at the start of its chain. Returns the physical queues
    /// that begin a chain, in which a group starts as it does on a plain topic.
    pub(in crate::broker) fn enter_chains(
        &mut self,
        cx: &mut Context<'_>,
        mapping: &Mapping,
        group: &Arc<str>,
        key_of: impl Fn(QueueId) -> QueueKey,
    ) -> BrokerResult<Vec<QueueId>> {
        let mut firsts = Vec::new();
        for (id, place) in own_links(mapping) {
            match place {
                Place::First => {
                    // The links in which the group was may have been dropped.
                    self.move_in_earlier_links(cx, group, key_of(id), None);
                    firsts.push(id)
                }
                Place::Last(start) if self.offsets.get(group, key_of(id)).is_none() => {
                    self.set_offset_behind(cx, group, key_of(id), QueueOffset(0), Some(start))?
                }
                _ => {}
            }
        }
        Ok(firsts)
    }

    /// Leaves the group's pops of this link as they are.
    fn move_in_earlier_links(
        &mut self,
        cx: &mut Context<'_>,
        group: &Arc<str>,
        key: QueueKey,
        to: Option<LogicOffset>,
    ) {
        if self.offsets.earlier.set(group, key, to) {
            self.log_offsets_soon(cx);
            self.wake_pops_of_link(cx, group, key);
        }
    }
}

impl Broker {
    pub async fn groups_in_queue(&self, queue: &LogicQueue) -> BrokerResult<Vec<GroupInQueue>> {
        let (key, start) = (queue.key(), queue.link().start());
        self.query(self.owner_of(key.topic), move |services, _| {
            let progress = &services.progress;
            let of = |group: &Arc<str>| {
                Some(GroupInQueue {
                    offset: progress.logic_offset(group, key, start)?,
                    is_popping: progress.pops.has_group(key.topic, group),
                    is_reset: progress.offsets.is_reset_pending(group, key),
                    group: group.clone(),
                })
            };
            Ok(progress.offsets.groups_of(key.topic).filter_map(of).collect())
        })
        .await
    }

    /// Moves a group on to where its pops of the earlier links have come, unless it is no longer `from`.
    pub async fn follow_earlier_pops(
        &self,
        group: Arc<str>,
        queue: &LogicQueue,
        [from, to]: [LogicOffset; 2],
    ) -> BrokerResult<()> {
        let (key, start) = (queue.key(), queue.link().start());
        self.query(self.owner_of(key.topic), move |services, cx| {
            if services.progress.offsets.earlier.get(&group, key) == Some(&from) {
                services.progress.end_reset(cx, &group, key);
                services.progress.move_in_earlier_links(
                    cx,
                    &group,
                    key,
                    Some(to).filter(|&to| to < start),
                );
            }
            Ok(())
        })
        .await
    }

    /// Takes a leader's report on one of this broker's links. If the group's pops there are as far or
    /// further, they stand, and it returns how far they have come.
    pub async fn take_link_report(
        &self,
        from: ConnectionId,
        group: Arc<str>,
        key: QueueKey,
        report: LinkReport,
    ) -> BrokerResult<Option<QueueOffset>> {
        self.ask(self.owner_of(key.topic), move |services, cx, reply| {
            let progress = &mut services.progress;
            if report.only_if_new && progress.offsets.get(&group, key).is_some() {
                return reply.send(cx, Ok(None));
            }
            let popped = progress.popped_queue(&group, key).and(progress.offsets.get(&group, key));
            let stands = popped.filter(|&popped| !report.is_reset && popped >= report.offset);
            let outcome = cx.check_log_has_room().and_then(|()| {
                match (popped, stands) {
                    (None, _) if report.behind.is_none() => {
                        progress.report_offset(cx, from, &group, key, report.offset)?
                    }
                    (_, Some(_)) if report.behind.is_some() => {}
                    (_, Some(_)) => progress.move_in_earlier_links(cx, &group, key, None),
                    (_, None) => {
                        progress.check_within_queue(cx, key, report.offset)?;
                        progress.reset_pops(cx, &group, key, report.offset);
                        progress.set_offset_behind(cx, &group, key, report.offset, report.behind)?
                    }
                }
                progress.log_offsets(cx);
                Ok(stands)
            });
            match stands {
                // The leader will act on it, so the acks that it follows from must be stored.
                Some(_) => progress.log_pops_of(cx, &group, key, move |cx, stored| {
                    reply.send(cx, stored.and(outcome))
                }),
                None => cx.reply_once_stored(reply, outcome),
            }
        })
        .await
    }
}
