//! What operators are shown of unfinished work: overdue holds, and dead letters that are left.

use crate::broker::catalog::Topic;
use crate::broker::consume::progress::Progress;
use crate::broker::{Broker, Context};
use crate::model::{QueueId, names};
use crate::store::{Overdue, QueueKey};
use crate::wire::retention::OverdueHold;
use std::cmp::Reverse;

/// So many keep an answer within a frame.
const HOLDS_LISTED: usize = 10_000;
const HOLDS_PER_TURN: usize = 2048;

/// A topic for failed messages takes them however much it holds.
pub(super) fn is_refused(topic: &Topic, overdue: &Overdue) -> bool {
    overdue.is_refused && !names::takes_failed_messages(&topic.name)
}

#[derive(Clone, Copy, Default)]
pub(super) struct DeadLetters {
    /// Neither replayed nor discarded.
    pub left: u64,
    /// Those past the replay's offset that were marked one by one.
    pub marked: u64,
}

pub(super) fn dead_letters(cx: &Context<'_>, progress: &Progress, topic: &Topic) -> DeadLetters {
    if !topic.name.starts_with(names::DEAD_LETTER_PREFIX) {
        return DeadLetters::default();
    }
    let replay = names::REPLAY_GROUP.into();
    let rest = |queue| progress.unconsumed(cx, &replay, QueueKey { topic: topic.id, queue });
    let rests: Vec<_> = (0..topic.config.queues()).map(QueueId).map(rest).collect();
    let marks = cx.state.retention.marks_in(topic.id).filter(|(queue, offset)| {
        rests.get(queue.0 as usize).is_some_and(|rest| rest.contains(offset))
    });
    let marked = marks.count() as u64;
    let all: u64 = rests.iter().map(|rest| rest.end.0 - rest.start.0).sum();
    DeadLetters { left: all - marked, marked }
}

fn keep_largest(holds: &mut Vec<OverdueHold>) {
    if holds.len() > HOLDS_LISTED {
        holds.select_nth_unstable_by_key(HOLDS_LISTED, |hold| Reverse(hold.bytes));
        holds.truncate(HOLDS_LISTED);
    }
}

impl Broker {
    /// The largest holds of the groups that are wanted, in no particular order.
    pub async fn overdue_holds(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<OverdueHold> {
        let (topics, mut holds, mut work) = (self.overdue_topics(), Vec::new(), 0);
        for (&id, overdue) in topics.iter() {
            let Some(topic) = self.catalog().topic_by_id(id).cloned() else { continue };
            let wanted = overdue.groups.iter().filter(|(group, _)| is_wanted(group));
            holds.extend(wanted.map(|(group, bytes)| OverdueHold {
                group: group.to_string(),
                topic: topic.name.to_string(),
                bytes: *bytes,
                is_refused: is_refused(&topic, overdue),
            }));
            work += overdue.groups.len();
            if work >= HOLDS_PER_TURN {
                keep_largest(&mut holds);
                work = 0;
                self.next_turn().await;
            }
        }
        keep_largest(&mut holds);
        holds
    }
}
