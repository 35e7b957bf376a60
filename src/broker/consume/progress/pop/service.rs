//! What has been decided for every group that pops, and the limits on it.

use super::change::{Change, InFlight};
use super::filters::FilterUse;
use super::group::GroupState;
use super::pending::PendingChanges;
use super::queue::PopQueue;
use super::sweep::Sweep;
use super::{HELD_BACK_PER_QUEUE, MAX_INVISIBLE, TopicGroup};
use crate::broker::usage::Held;
use crate::broker::{ConnectionId, Context};
use crate::model::{Now, QueueId, QueueOffset, TopicId, UnixMillis};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

const HELD_BACK_PER_GROUP: usize = 65_536;

#[derive(Default)]
pub(in crate::broker) struct Pops {
    pub(super) groups: BTreeMap<TopicId, BTreeMap<Arc<str>, GroupState>>,
    /// When each group is to be served next.
    pub(super) deadlines: BTreeSet<(Duration, TopicGroup)>,
    pub(super) changes: PendingChanges,
    pub(super) sweep: Sweep,
    /// A filter has refused messages since the last tick. Such a read is long, so it ends the turn.
    pub(super) has_scanned: bool,
    /// These four are sums over all groups.
    pub(super) bytes: usize,
    pub(super) in_flight: usize,
    pub(super) held_back: usize,
    pub(super) tracked_queues: usize,
    /// The group of each pop that is not answered yet.
    pub(super) waiting: BTreeMap<(ConnectionId, u64), TopicGroup>,
    pub(super) pops_so_far: u64,
    pub(super) filter_uses: BTreeSet<FilterUse>,
    /// The groups in which each connection may have leases.
    pub(super) leasing: BTreeMap<ConnectionId, BTreeSet<TopicGroup>>,
}

/// At a start: the time now, by the clock that hid the message. That clock may have been another.
/// `ahead_by` is the error of the last clock that is known to have been ahead.
fn wall_for(flight: InFlight, ahead_by: i64, cx: &Context<'_>) -> UnixMillis {
    let (InFlight { popped_at, visible_at, .. }, clock) = (flight, cx.store.clock());
    let is_too_early = |wall| visible_at.saturating_sub(wall) > MAX_INVISIBLE.as_millis() as i64;
    let wall = cx.now.wall;
    if !(is_too_early(wall) || (wall < popped_at && popped_at <= visible_at)) {
        return clock.wall_for(visible_at, cx.now);
    }
    // The clock has gone back from at least here.
    let reached = popped_at.max(clock.stopped_at()).max(wall);
    if is_too_early(reached) { reached.max(wall.saturating_add(ahead_by)) } else { reached }
}

impl Pops {
    pub fn start(cx: &Context<'_>) -> Self {
        let mut pops = Self::default();
        let ahead_by = cx.store.stamped_ahead().first().map_or(0, |file| file.ahead_by);
        for (key, committed) in &cx.state.progress.pops.groups {
            for (queue, change) in committed.changes() {
                let wall = match change {
                    Change::InFlight(_, flight) => wall_for(flight, ahead_by, cx),
                    _ => cx.now.wall,
                };
                pops.change(key, queue, &change, Now { wall, ..cx.now });
            }
        }
        pops.plan_sweep(cx.now.uptime);
        pops
    }

    /// Returns the group's offset in the queue, if the change bears on it.
    pub(super) fn change(
        &mut self,
        key: &TopicGroup,
        queue: QueueId,
        change: &Change,
        now: Now,
    ) -> Option<QueueOffset> {
        let state = self.groups.entry(key.0).or_default().entry(key.1.clone()).or_default();
        let before = (state.in_flight, state.held_back);
        state.apply(queue, change, now);
        let offset = change.offset_after(|| state.queues.get(&queue).map(PopQueue::progress));
        let after = (state.in_flight, state.held_back);
        state.recount(&mut self.bytes);
        self.in_flight = self.in_flight - before.0 + after.0;
        self.held_back = self.held_back - before.1 + after.1;
        offset
    }

    /// For after leases have begun or timed out, which no `Change` says.
    pub(super) fn recount_bytes(&mut self, key: &TopicGroup) {
        if let Some(state) = self.groups.get_mut(&key.0).and_then(|groups| groups.get_mut(&key.1)) {
            state.recount(&mut self.bytes);
        }
    }

    pub(in crate::broker) fn publish_usage(&self, cx: &Context<'_>) {
        cx.usage.set(Held::Unacknowledged, self.in_flight + self.held_back, self.bytes);
    }

    pub(in crate::broker) fn unsettled_in(&self, topic: TopicId) -> usize {
        let groups = self.groups.get(&topic).into_iter().flat_map(BTreeMap::values);
        groups.map(|state| state.in_flight + state.held_back).sum()
    }

    pub(super) fn group_mut(&mut self, key: &TopicGroup) -> Option<&mut GroupState> {
        self.groups.get_mut(&key.0)?.get_mut(&key.1)
    }

    pub(super) fn group(&self, key: &TopicGroup) -> Option<&GroupState> {
        self.groups.get(&key.0)?.get(&key.1)
    }

    pub(super) fn find_queue(&self, key: &TopicGroup, id: QueueId) -> Option<&PopQueue> {
        self.group(key)?.queues.get(&id)
    }

    /// Whether the group may take on new messages. One reply may go past the limit.
    pub(super) fn has_memory(&self, cx: &Context<'_>, key: &TopicGroup) -> bool {
        self.publish_usage(cx);
        cx.usage.shared().has_memory_for(self.group(key).map_or(0, GroupState::bytes))
    }

    pub(super) fn room_to_hold_back(&self, key: &TopicGroup, id: QueueId) -> usize {
        let of_queue = self.find_queue(key, id).map_or(0, |queue| queue.held_back);
        let of_group = self.group(key).map_or(0, |state| state.held_back);
        HELD_BACK_PER_QUEUE
            .saturating_sub(of_queue)
            .min(HELD_BACK_PER_GROUP.saturating_sub(of_group))
    }

    pub(super) fn open_group(&mut self, key: &TopicGroup) -> &mut GroupState {
        self.groups.entry(key.0).or_default().entry(key.1.clone()).or_default()
    }

    pub(in crate::broker) fn next_deadline(&self) -> Option<Duration> {
        let serve = self.deadlines.first().map(|first| first.0);
        [serve, self.changes.due, self.sweep.next_deadline()].into_iter().flatten().min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::broker::consume::progress::pop::{PopRequest, Receipt};
    use crate::broker::shard::testing::{CONNECTION, TestShard};

    const INVISIBLE: Duration = Duration::from_secs(30);

    fn pop(shard: &TestShard) -> Vec<Receipt> {
        let request = PopRequest {
            connection: CONNECTION,
            group: "billing".into(),
            queue: None,
            max_messages: 8,
            invisible: INVISIBLE,
            hold: Duration::ZERO,
            filter: Default::default(),
            starts_at_newest: false,
            attempt: None,
        };
        let popped = shard.finish(shard.broker.pop(&shard.topic(), request)).unwrap();
        popped.messages.iter().map(|message| message.receipt).collect()
    }

    #[test]
    fn after_a_restart_only_what_was_not_acknowledged_comes_again_and_only_in_its_time() {
        let shard = TestShard::new(&[]);
        (0..3).for_each(|_| drop(shard.send(&[]).unwrap()));
        let receipts = pop(&shard);
        let ack =
            shard.broker.ack(shard.topic().id, "billing".into(), vec![receipts[0], receipts[2]]);
        shard.finish(ack).unwrap();

        shard.restart();
        let offset = shard.finish(shard.broker.committed_offset("billing".into(), shard.queue()));
        assert_eq!((offset.unwrap().0, pop(&shard)), (Some(QueueOffset(1)), vec![]));
        shard.advance(INVISIBLE);
        assert_eq!(Vec::from_iter(pop(&shard).iter().map(|it| it.offset.0)), [1]);
    }
}
