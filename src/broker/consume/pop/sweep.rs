//! Ends the flights of messages that retention has deleted. A group that no longer pops would
//! otherwise keep its share of the core's limit for ever.

use super::ledger::Change;
use super::{DeskKey, queue_key};
use crate::broker::Shard;
use crate::model::QueueId;
use std::time::Duration;

/// Queues looked at and flights ended.
const STEPS_PER_TICK: usize = 1024;
/// A message that is still hidden is left to its holder, and looked at again after this.
const PAUSE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Sweep {
    due: Option<Duration>,
    /// The desks that are left, each with the queue to go on from.
    left: Vec<(DeskKey, QueueId)>,
}

impl Sweep {
    pub fn next_deadline(&self) -> Option<Duration> {
        if self.left.is_empty() { self.due } else { Some(Duration::ZERO) }
    }
}

impl Shard {
    pub(in crate::broker) fn plan_pop_sweep(&mut self) {
        self.pops.sweep.due =
            (self.pops.in_flight + self.pops.held_back > 0).then_some(self.now.uptime);
    }

    pub(super) fn sweep_pops(&mut self) {
        let (sweep, now) = (&mut self.pops.sweep, self.now.uptime);
        if sweep.left.is_empty() && sweep.due.take_if(|due| *due <= now).is_some() {
            for (&topic, desks) in &self.pops.desks {
                let busy = desks.iter().filter(|(_, desk)| desk.in_flight + desk.held_back > 0);
                sweep.left.extend(busy.map(|(group, _)| ((topic, group.clone()), QueueId(0))));
            }
        }
        for _ in 0..STEPS_PER_TICK {
            let Some((key, from)) = self.pops.sweep.left.pop() else { break };
            if let Some(next) = self.sweep_step(&key, from) {
                self.pops.sweep.left.push((key, next));
            }
        }
    }

    /// Ends at most one flight. Returns the queue to go on from.
    fn sweep_step(&mut self, key: &DeskKey, from: QueueId) -> Option<QueueId> {
        let (&id, queue) = self.pops.desk(key)?.queues.range(from..).next()?;
        let (oldest, now) = (queue.progress(), self.now.uptime);
        let is_hidden = queue.hidden.get(&oldest).is_some_and(|hidden| hidden.1 > now);
        if oldest < queue.next && oldest < self.store.range(queue_key(key, id)).start {
            if !is_hidden {
                self.decide_pop(key, id, Change::Settled(oldest));
                self.pops.open_desk(key).mark_ready(id);
                self.wake_desk(key);
                return Some(id);
            }
            self.pops.sweep.due.get_or_insert(now + PAUSE);
        }
        Some(QueueId(id.0 + 1))
    }
}
