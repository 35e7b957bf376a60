//! Answers the cleaner, logs the trims that it proposes, and tells the operator what is held or lost.

use super::Loss;
use super::holds::holds_on;
use crate::broker::catalog::{Catalog, Topic};
use crate::broker::consume::progress::Progress;
use crate::broker::features::FeatureStates;
use crate::broker::{BrokerError, BrokerResult, Context, Event, Service, ShardLayout};
use crate::metrics::counters::DELETED_UNCONSUMED;
use crate::model::{QueueId, QueueOffset, TopicId, names};
use crate::runtime::warn_rarely;
use crate::store::{
    Cause, CleanerAnswer, CleanerInput, CleanerQuery, CleanerRequest, FirstOffsets, Hold, QueueKey,
    ShardStore, TopicReport, Trim,
};
use bytesize::ByteSize;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

/// The start after an upgrade lists this many holds on each core.
const HOLDS_LISTED: usize = 500;
/// Under a limit there are many trims a second, so their losses are summed for this long.
const LOSS_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(in crate::broker) struct Retention {
    /// By topic, how many `TRIM` entries are on their way to the log.
    trimming: BTreeMap<TopicId, usize>,
    /// How much each group held when the operator was last told.
    warned: BTreeMap<(TopicId, Arc<str>), u64>,
    losses: BTreeMap<(TopicId, Arc<str>), u64>,
    /// The losses that are not in the log output yet, by cause, topic and group.
    untold: BTreeMap<(Cause, Arc<str>, Arc<str>), u64>,
    tell_at: Duration,
}

impl Service for Retention {
    fn start(cx: &mut Context<'_>) -> Self {
        if cx.startup.is_upgraded {
            cx.defer(|services, cx| list_holds(cx, &services.progress));
        }
        Self::default()
    }

    fn on_event(&mut self, _: &mut Context<'_>, event: &Event) {
        match *event {
            Event::Trimmed(topic) => {
                if let Some(count @ 2..) = self.trimming.remove(&topic) {
                    self.trimming.insert(topic, count - 1);
                }
            }
            Event::TopicDeleted(topic) => {
                self.trimming.remove(&topic);
                self.losses.retain(|key, _| key.0 != topic);
            }
            Event::GroupDeleted { ref name, .. } => self.losses.retain(|key, _| key.1 != *name),
            Event::Stopping => self.tell_losses(),
            _ => {}
        }
    }

    fn next_deadline(&self, _: &Context<'_>) -> Option<Duration> {
        (!self.untold.is_empty()).then_some(self.tell_at)
    }

    fn tick(&mut self, cx: &mut Context<'_>) {
        if !self.untold.is_empty() && self.tell_at <= cx.now.uptime {
            self.tell_losses();
            self.tell_at = cx.now.uptime + LOSS_INTERVAL;
        }
    }
}

/// How many messages of the queue a group holds below an offset.
fn held_below(cx: &Context<'_>, hold: &Hold, key: QueueKey, end: QueueOffset) -> u64 {
    end.0.saturating_sub((hold.from)(key.queue).max(cx.store.range(key).start).0)
}

/// Earlier versions deleted by age alone, so the operator may not know of these.
fn list_holds(cx: &Context<'_>, progress: &Progress) {
    let own = cx.catalog.topics().filter(|topic| cx.layout.owns(topic.id));
    let holds = own
        .flat_map(|topic| holds_on(cx, progress, topic).into_iter().map(move |hold| (topic, hold)));
    let counted = holds.map(|(topic, hold)| {
        let keys = (0..topic.config.queues())
            .map(|queue| QueueKey { topic: topic.id, queue: QueueId(queue) });
        (
            topic,
            keys.map(|key| held_below(cx, &hold, key, cx.store.range(key).end)).sum::<u64>(),
            hold.group,
        )
    });
    for (topic, messages, group) in counted.filter(|hold| hold.1 > 0).take(HOLDS_LISTED) {
        tracing::warn!(
            "group {group:?} holds {messages} unfinished messages of topic {:?}, which age no longer deletes",
            topic.name
        );
    }
}

/// `holds` gives `None` on a replica, which decides nothing.
pub(in crate::broker) fn answer_query(
    query: &CleanerQuery,
    layout: ShardLayout,
    (catalog, state, store): (&Catalog, &FeatureStates, &ShardStore),
    holds: impl Fn(&Topic) -> Option<Vec<Hold>>,
) -> CleanerInput {
    let own = query.topics.iter().filter(|&&topic| layout.owns(topic));
    let report = |topic: &Arc<Topic>| TopicReport {
        topic: topic.id,
        retention: topic.config.retention(),
        firsts: store.first_offsets(topic.id),
        holds: holds(topic),
    };
    CleanerInput::Answer(CleanerAnswer {
        topics: own.filter_map(|&topic| catalog.topic_by_id(topic)).map(report).collect(),
        waits: if query.wants_waits { state.live_positions() } else { Vec::new() },
    })
}

/// Refuses the sends that must stop before the disk is full.
#[inline]
pub(in crate::broker) fn check_room_for_send(cx: &Context<'_>, topic: &Topic) -> BrokerResult<()> {
    let overdue = cx.store.overdue().get(&topic.id).filter(|overdue| overdue.is_refused);
    let Some((group, bytes)) = overdue.and_then(|it| it.groups.first()) else { return Ok(()) };
    let cause = format!(
        "the disk is nearly full, and group {group:?} holds {} of topic {:?} past its retention; let the \
         group catch up, or end its hold with `ringmq group release`",
        ByteSize(*bytes),
        topic.name
    );
    // A consumer that cannot hand back a failed message cannot catch up.
    if names::takes_failed_messages(&topic.name) {
        return Ok(());
    }
    warn_rarely!("refusing sends: {cause}");
    Err(BrokerError::NoRoom(cause))
}

impl Retention {
    pub(super) fn losses(&self) -> Vec<Loss> {
        let loss = |((topic, group), &messages): (&(TopicId, Arc<str>), &u64)| Loss {
            topic: *topic,
            group: group.clone(),
            messages,
        };
        self.losses.iter().map(loss).collect()
    }

    pub fn serve(&mut self, cx: &mut Context<'_>, progress: &Progress, request: &CleanerRequest) {
        match request {
            CleanerRequest::Query(query) => {
                let holds = |topic: &Topic| Some(holds_on(cx, progress, topic));
                let answer =
                    answer_query(query, cx.layout, (cx.catalog, cx.state, cx.store), holds);
                cx.tell_cleaner(answer);
            }
            CleanerRequest::Trims(trims) => {
                trims.iter().for_each(|trim| self.trim(cx, progress, trim))
            }
            CleanerRequest::Overdue(_) => self.warn_of_holds(cx),
        }
    }

    fn trim(&mut self, cx: &mut Context<'_>, progress: &Progress, trim: &Trim) {
        let id = trim.topic;
        // The cleaner proposes the rest again once it has seen the earlier trim.
        let is_ours = cx.layout.owns(id) && !self.trimming.contains_key(&id);
        let Some(topic) = cx.catalog.topic_by_id(id).filter(|_| is_ours) else { return };
        // A group may have been reset, or have subscribed, since the cleaner asked.
        let holds = holds_on(cx, progress, topic);
        let unheld = |&(queue, first): &(QueueId, QueueOffset)| {
            (queue, holds.iter().map(|hold| (hold.from)(queue)).fold(first, Ord::min))
        };
        let mut firsts: BTreeMap<_, _> = trim.finished.iter().map(unheld).collect();
        if let Some((cause, forced)) = &trim.forced {
            self.count_losses(cx, topic, &holds, *cause, forced);
            for &(queue, first) in forced {
                firsts.entry(queue).and_modify(|known| *known = first.max(*known)).or_insert(first);
            }
        }
        firsts.retain(|&queue, first| *first > cx.store.range(QueueKey { topic: id, queue }).start);
        if !firsts.is_empty() {
            self.trimming.insert(id, cx.log_trim(id, &firsts.into_iter().collect()));
        }
    }

    fn count_losses(
        &mut self,
        cx: &Context<'_>,
        topic: &Topic,
        holds: &[Hold],
        cause: Cause,
        firsts: &FirstOffsets,
    ) {
        let lost_by = |hold: &Hold| {
            let lost =
                |&(queue, first)| held_below(cx, hold, QueueKey { topic: topic.id, queue }, first);
            (hold.group.clone(), firsts.iter().map(lost).sum::<u64>())
        };
        let mut losses: Vec<_> = holds.iter().map(lost_by).filter(|loss| loss.1 > 0).collect();
        let own = topic.config.retention();
        let is_for_store = matches!(cause, Cause::Size | Cause::DiskShare);
        let was_wanted = (is_for_store && own.age.is_some())
            || (own.is_compacted && cause != Cause::UnconsumedAge);
        if losses.is_empty() && was_wanted {
            losses.push(lost_by(&Hold { group: "".into(), from: Box::new(|_| QueueOffset(0)) }));
        }
        DELETED_UNCONSUMED.add(losses.iter().map(|loss| loss.1).max().unwrap_or(0));
        for (group, messages) in losses.into_iter().filter(|loss| loss.1 > 0) {
            *self.untold.entry((cause, topic.name.clone(), group.clone())).or_default() += messages;
            *self.losses.entry((topic.id, group)).or_default() += messages;
        }
    }

    fn tell_losses(&mut self) {
        for ((cause, topic, group), messages) in std::mem::take(&mut self.untold) {
            let whose = match &*group {
                "" => "before the topic's own retention was over".into(),
                group => format!("that group {group:?} had not finished"),
            };
            tracing::warn!(
                "{} deleted {messages} messages of topic {topic:?} {whose}",
                cause.setting()
            );
        }
    }

    /// Warns when a group first holds messages past their retention, and each time that doubles.
    fn warn_of_holds(&mut self, cx: &Context<'_>) {
        let earlier = std::mem::take(&mut self.warned);
        for (&id, overdue) in cx.store.overdue().iter().filter(|found| cx.layout.owns(*found.0)) {
            let Some(topic) = cx.catalog.topic_by_id(id) else { continue };
            for (group, bytes) in &overdue.groups {
                let told = earlier.get(&(id, group.clone())).filter(|&&told| *bytes < 2 * told);
                if told.is_none() {
                    let remedy =
                        match topic.name.strip_prefix(names::DEAD_LETTER_PREFIX) == Some(group) {
                            true => "replay or discard them with `ringmq dlq`",
                            false => {
                                "if it is no longer needed, delete it or use `ringmq group release`"
                            }
                        };
                    tracing::warn!(
                        "group {group:?} holds {} of topic {:?} past its retention; {remedy}",
                        ByteSize(*bytes),
                        topic.name
                    );
                }
                self.warned.insert((id, group.clone()), *told.unwrap_or(bytes));
            }
        }
    }
}
