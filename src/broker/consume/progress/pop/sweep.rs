//! Settles the unacknowledged messages that retention has deleted. A group that no longer pops
//! would otherwise keep their memory for ever.

use super::change::Change;
use super::service::Pops;
use super::{TopicGroup, queue_key};
use crate::broker::Context;
use crate::broker::consume::progress::Progress;
use crate::model::{QueueId, TopicId};
use std::collections::BTreeMap;
use std::time::Duration;

/// Each step examines one queue or settles one message.
const STEPS_PER_TICK: usize = 1024;
/// A message that is still hidden is left to its holder, and looked at again after this.
const PAUSE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Sweep {
    due: Option<Duration>,
    /// The groups that are left, each with the queue to go on from.
    left: Vec<(TopicGroup, QueueId)>,
}

impl Sweep {
    pub fn next_deadline(&self) -> Option<Duration> {
        if self.left.is_empty() { self.due } else { Some(Duration::ZERO) }
    }
}

impl Pops {
    pub fn plan_sweep_of(&mut self, topic: TopicId, now: Duration) {
        let mut groups = self.groups.get(&topic).into_iter().flat_map(BTreeMap::values);
        if groups.any(|state| state.in_flight + state.held_back > 0) {
            self.plan_sweep(now);
        }
    }

    pub fn plan_sweep(&mut self, now: Duration) {
        self.sweep.due = (self.in_flight + self.held_back > 0).then_some(now);
    }
}

impl Progress {
    pub(super) fn sweep_pops(&mut self, cx: &mut Context<'_>) {
        let (sweep, now) = (&mut self.pops.sweep, cx.now.uptime);
        if sweep.left.is_empty() && sweep.due.take_if(|due| *due <= now).is_some() {
            for (&topic, groups) in &self.pops.groups {
                let busy = groups.iter().filter(|(_, state)| state.in_flight + state.held_back > 0);
                sweep.left.extend(busy.map(|(group, _)| ((topic, group.clone()), QueueId(0))));
            }
        }
        for _ in 0..STEPS_PER_TICK {
            let Some((key, from)) = self.pops.sweep.left.pop() else { break };
            if let Some(next) = self.sweep_step(cx, &key, from) {
                self.pops.sweep.left.push((key, next));
            }
        }
    }

    /// Settles at most one message. Returns the queue to go on from.
    fn sweep_step(
        &mut self,
        cx: &mut Context<'_>,
        key: &TopicGroup,
        from: QueueId,
    ) -> Option<QueueId> {
        let (&id, queue) = self.pops.group_mut(key)?.queues.range(from..).next()?;
        let (oldest, now) = (queue.progress(), cx.now.uptime);
        let is_hidden = queue.hidden.get(&oldest).is_some_and(|hidden| hidden.1 > now);
        if oldest < queue.next && oldest < cx.store.range(queue_key(key, id)).start {
            if !is_hidden {
                self.decide_pop(cx, key, id, Change::Settled(oldest));
                self.pops.open_group(key).mark_ready(id);
                self.wake_group(cx, key);
                return Some(id);
            }
            self.pops.sweep.due.get_or_insert(now + PAUSE);
        }
        Some(QueueId(id.0 + 1))
    }
}
