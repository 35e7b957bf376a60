//! The timers that wait, as the log has them.

use super::block::{BlockCursor, Timer};
use super::set::TimerSet;
use crate::broker::Event;
use crate::broker::catalog::Catalog;
use crate::broker::state::{Applied, Committed, Events, KindInfo, Malformed, Replicated, Scope};
use crate::broker::usage::Holdings;
use crate::model::{LogPosition, Now, RunningMillis, TopicId, UnixMillis, UserId};
use crate::store::{EntryKind, Envelope, LivePositions, STEP_BACK_MILLIS, Snapshot, StoreClock};
use crate::wire::properties;
use crate::wire::record::Record;
use serde_json::json;

pub(in crate::broker) const TIMER: EntryKind = EntryKind { number: 4, version: 1 };
pub(in crate::broker) const RECALL: EntryKind = EntryKind { number: 5, version: 1 };
const TIMER_BLOCK: EntryKind = EntryKind { number: 6, version: 1 };

#[derive(Default)]
pub(in crate::broker) struct TimerState {
    pub(super) waiting: TimerSet,
}

pub(super) fn due_of(record: &Record<'_>) -> Option<UnixMillis> {
    record.property(properties::DUE_AT)?.parse().ok()
}

/// Notes in a timer's record when its relative delay is over, in running time. A timer has no half
/// message, so that field holds it.
pub(in crate::broker) fn with_running_due<'a>(
    record: Record<'a>,
    due: UnixMillis,
    clock: &StoreClock,
    now: Now,
) -> Record<'a> {
    let running = clock.running(now).saturating_add(due.saturating_sub(now.wall));
    Record { half_position: LogPosition(running.max(1).cast_unsigned()), ..record }
}

/// `None` for a timer with an absolute time, or of format 1.
pub(super) fn running_due_of(record: &Record<'_>) -> Option<RunningMillis> {
    record.half_position.0.try_into().ok().filter(|&running| running > 0)
}

impl TimerState {
    pub fn holdings(&self) -> &Holdings {
        self.waiting.holdings()
    }

    pub fn count(&self) -> usize {
        self.holdings().total()
    }

    pub fn count_in(&self, topic: TopicId) -> usize {
        self.holdings().of_topic(topic)
    }

    pub fn is_waiting(&self, topic: TopicId, due: UnixMillis, position: LogPosition) -> bool {
        self.waiting.contains(topic, Timer { due, position })
    }

    pub fn last_due(&self, topic: TopicId) -> Option<UnixMillis> {
        self.waiting.last(topic).map(|timer| timer.due)
    }
}

impl Replicated for TimerState {
    const KINDS: &'static [KindInfo] = &[
        KindInfo::plain(TIMER, "timer"),
        KindInfo::plain(RECALL, "recall"),
        KindInfo {
            kind: TIMER_BLOCK,
            name: "timer_block",
            describe: |block| {
                let timers = BlockCursor::new(block).map(|timer| (timer.due, timer.position));
                Some(json!({ "timers": Vec::from_iter(timers) }))
            },
        },
    ];

    #[inline]
    fn apply(&mut self, committed: &Committed<'_>, events: &mut Events) -> Applied {
        let (entry, topic) = (&committed.entry, committed.topic.id);
        match entry.kind() {
            // What a message settles, if anything, need not be a timer.
            EntryKind::MESSAGE => {
                if let Some(position) = entry.settles()
                    && let Some(due) = entry.record().as_ref().and_then(due_of)
                    && let Some(user) = self.waiting.remove(topic, Timer { due, position })
                {
                    events.extend(Event::user_holds_less(user));
                    events.push(Event::TimerReleased);
                }
            }
            TIMER => {
                let (record, position) = (entry.record().ok_or(Malformed)?, committed.position);
                let timer = Timer { due: due_of(&record).ok_or(Malformed)?, position };
                let user = record.property(properties::TIMER_USER).and_then(|id| id.parse().ok());
                self.waiting.insert(topic, timer, UserId(user.unwrap_or(0)));
                events.push(Event::TimerAdded(topic, timer));
                if let Some(running_due) = running_due_of(&record) {
                    let left = running_due.saturating_sub(committed.running);
                    let true_due = record.stamp.store_time.saturating_add(left);
                    if timer.due.saturating_sub(true_due) > STEP_BACK_MILLIS {
                        events.push(Event::TimerSetAhead(running_due, position));
                    }
                }
            }
            RECALL => {
                let due = entry.payload().try_into().map(UnixMillis::from_be_bytes).ok();
                let (due, position) = due.zip(entry.settles()).ok_or(Malformed)?;
                let user = self.waiting.remove(topic, Timer { due, position });
                events.extend(user.and_then(Event::user_holds_less));
            }
            TIMER_BLOCK => {
                self.waiting.restore_block(topic, entry.payload()).ok_or(Malformed)?;
            }
            _ => {}
        }
        Ok(())
    }

    fn snapshot(&self, _: &Catalog, _: RunningMillis) -> Snapshot {
        let blocks = self.waiting.share_blocks();
        Box::new(move |out| {
            blocks
                .iter()
                .try_for_each(|(key, block)| out.put(Envelope::new(TIMER_BLOCK, key.0), block))
        })
    }

    fn remove(&mut self, scope: Scope<'_>, events: &mut Events) {
        if let Scope::Topic(topic) = scope {
            events.extend(
                self.waiting.remove_topic(topic).into_iter().filter_map(Event::user_holds_less),
            );
        }
    }

    fn live_positions(&self) -> LivePositions {
        let blocks = self.waiting.share_blocks();
        Box::new(move |visit| {
            let timers = blocks.iter().flat_map(|(_, block)| BlockCursor::new(block));
            timers.for_each(|timer| visit(timer.position))
        })
    }
}
