//! The timers that wait, as the log has them.

use super::set::{BlockCursor, Timer, TimerSet};
use crate::broker::Event;
use crate::broker::catalog::Catalog;
use crate::broker::state::{Applied, Committed, Events, KindInfo, Malformed, Replicated, Scope};
use crate::model::{LogPosition, TopicId, UnixMillis};
use crate::store::{Entry, EntryKind, Envelope, LivePositions, Snapshot};
use crate::wire::properties;
use serde_json::json;

pub(in crate::broker) const TIMER: EntryKind = EntryKind { number: 4, version: 1 };
pub(in crate::broker) const RECALL: EntryKind = EntryKind { number: 5, version: 1 };
const TIMER_BLOCK: EntryKind = EntryKind { number: 6, version: 1 };

#[derive(Default)]
pub(in crate::broker) struct TimerState {
    pub(super) waiting: TimerSet,
}

fn due_of(entry: &Entry<'_>) -> Option<UnixMillis> {
    entry.record()?.property(properties::DUE_AT)?.parse().ok()
}

impl TimerState {
    pub fn count(&self) -> usize {
        self.waiting.count()
    }

    pub fn count_in(&self, topic: TopicId) -> usize {
        self.waiting.count_in(topic)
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
                    && let Some(due) = due_of(entry)
                    && self.waiting.remove(topic, Timer { due, position })
                {
                    events.push(Event::TimerReleased);
                }
            }
            TIMER => {
                let timer =
                    Timer { due: due_of(entry).ok_or(Malformed)?, position: committed.position };
                self.waiting.insert(topic, timer);
                events.push(Event::TimerAdded(topic, timer));
            }
            RECALL => {
                let due = entry.payload().try_into().map(UnixMillis::from_be_bytes).ok();
                let (due, position) = due.zip(entry.settles()).ok_or(Malformed)?;
                self.waiting.remove(topic, Timer { due, position });
            }
            TIMER_BLOCK => {
                self.waiting.restore_block(topic, entry.payload()).ok_or(Malformed)?;
            }
            _ => {}
        }
        Ok(())
    }

    fn snapshot(&self, _: &Catalog, _: UnixMillis) -> Snapshot {
        let blocks = self.waiting.share_blocks();
        Box::new(move |out| {
            blocks
                .iter()
                .try_for_each(|(topic, block)| out.put(Envelope::new(TIMER_BLOCK, *topic), block))
        })
    }

    fn remove(&mut self, scope: Scope<'_>, _: &mut Events) {
        if let Scope::Topic(topic) = scope {
            self.waiting.remove_topic(topic);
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
