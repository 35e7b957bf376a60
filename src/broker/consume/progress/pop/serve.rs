//! Serves a group's waiting pops, oldest first, whenever there may be something for them.

use super::change::Change;
use super::plan::PlannedRead;
use super::wait_queue::PendingPop;
use super::{MAX_HOLD, PopOptions, PopRequest, Popped, TopicGroup, queue_key};
use crate::broker::consume::progress::Progress;
use crate::broker::state::Scope;
use crate::broker::usage::Cause;
use crate::broker::{BrokerError, BrokerResult, ConnectionId, Context, Reply};
use crate::model::{QueueId, TopicId, fairness};
use crate::store::{Found, Plan, QueueKey};
use std::time::Duration;

/// The queues of a topic count once for each group that pops it.
const QUEUES_PER_SHARD: usize = 1_000_000;
const PLANS_PER_TURN: usize = 4;
const GROUPS_PER_TICK: usize = 16;
const RETRY_STALLED: Duration = Duration::from_millis(250);
/// How long past its hold a pop may go on through messages that its filter refuses.
const SCAN_GRACE: Duration = Duration::from_millis(500);

impl Progress {
    pub(super) fn pop(
        &mut self,
        cx: &mut Context<'_>,
        topic: TopicId,
        request: PopRequest,
        options: PopOptions,
        reply: Reply<Popped>,
    ) {
        let key = (topic, request.group.clone());
        let asked = (cx.now.uptime + request.hold.min(MAX_HOLD)).as_nanos();
        let deadline =
            Duration::from_nanos(asked.next_multiple_of(options.slack.as_nanos().max(1)) as u64);
        let admitted = self.admit_pop(cx, &key, &request);
        let filter_id =
            match admitted.and_then(|()| self.note_pop_filter(cx, &key, &request, deadline)) {
                Ok(id) => id,
                Err(error) => return reply.send(cx, Err(error)),
            };
        self.pops.pops_so_far += 1;
        let number = self.pops.pops_so_far;
        self.pops.waiting.insert((request.connection, number), key.clone());
        self.pops.open_group(&key).waiting.put(PendingPop {
            request,
            options,
            number,
            filter_id,
            deadline,
            reply,
        });
        self.serve_group(cx, &key);
    }

    fn admit_pop(
        &mut self,
        cx: &mut Context<'_>,
        key: &TopicGroup,
        request: &PopRequest,
    ) -> BrokerResult<()> {
        cx.check_topic_exists(key.0)?;
        cx.check_log_has_room()?;
        self.track_queues(cx, key, request.starts_at_newest)
    }

    /// Brings the group in line with the number of the topic's read queues.
    pub(super) fn track_queues(
        &mut self,
        cx: &mut Context<'_>,
        key: &TopicGroup,
        starts_at_newest: bool,
    ) -> BrokerResult<()> {
        let count = cx.catalog.topic_by_id(key.0).map_or(0, |topic| topic.config.read_queues);
        let known = self.pops.group_mut(key).map(|state| state.tracked_queues);
        if known == Some(count) {
            return Ok(());
        }
        let known = known.unwrap_or(0);
        let total = self.pops.tracked_queues - known as usize + count as usize;
        if count > known && !fairness::has_room(count as usize, total, QUEUES_PER_SHARD) {
            let what = "popped queues on one core";
            return Err(BrokerError::Limit { what, limit: QUEUES_PER_SHARD });
        }
        self.pops.tracked_queues = total;
        let state = self.pops.open_group(key);
        state.tracked_queues = count;
        state.ready.split_off(&QueueId(count));
        if cx.catalog.topic_by_id(key.0).is_some_and(|topic| topic.mapping.is_some()) {
            return self.track_links(cx, key, starts_at_newest);
        }
        for id in (known..count).map(QueueId) {
            let range = cx.store.range(queue_key(key, id));
            // An empty queue gets an offset too, or after a restart the group would seem new to it.
            // A start that a helper must look for is left to the first pop that comes to the queue.
            if self.offsets.get(&key.1, queue_key(key, id)).is_none()
                && let Plan::Ready(start) = self.first_popped_offset(cx, key, id, starts_at_newest)
            {
                self.decide_pop(cx, key, id, Change::Start(start));
            }
            if range.end.0 > 0 {
                self.pops.open_group(key).mark_ready(id);
            }
        }
        Ok(())
    }

    fn serve_group(&mut self, cx: &mut Context<'_>, key: &TopicGroup) {
        let now = cx.now.uptime;
        self.schedule_group(key, None);
        if self.pops.group_mut(key).is_none_or(|state| state.is_reading) {
            return;
        }
        self.expire_pop_filters(cx, key);
        self.log_whether_filters_differ(cx, key);
        let has_room = self.pops.has_memory(cx, key);
        let state = self.pops.open_group(key);
        state.time_out(now);
        if has_room {
            std::mem::take(&mut state.stalled).into_iter().for_each(|id| state.mark_ready(id));
        }
        self.pops.recount_bytes(key);
        let mut plans_made = 0;
        while let Some(waiting) = self.pops.open_group(key).take_candidate() {
            if plans_made == PLANS_PER_TURN || self.pops.has_scanned {
                self.pops.open_group(key).waiting.put(waiting);
                return self.schedule_group(key, Some(now));
            }
            let Some(plan) = self.plan_reads(cx, key, &waiting) else {
                if waiting.deadline <= now {
                    self.answer_empty_pop(cx, key, waiting);
                } else {
                    self.pops.open_group(key).waiting.put_idle(waiting);
                }
                continue;
            };
            plans_made += 1;
            self.pops.open_group(key).waiting.wake_lane(waiting.lane());
            match plan.into_read() {
                (reads, Plan::Ready(found)) => self.finish_reads(cx, key, waiting, &reads, found),
                (reads, plan) => return self.read_on_helper(cx, key.clone(), waiting, reads, plan),
            }
        }
        let due = if cx.is_stopping { Duration::MAX } else { now };
        while let Some(waiting) = self.pops.open_group(key).waiting.take_due(due) {
            self.answer_empty_pop(cx, key, waiting);
        }
        let state = self.pops.open_group(key);
        let times =
            [state.waiting.next_deadline(), state.next_timeout(), state.filters.next_expiry()];
        // Another group may free memory, which nothing would tell this one.
        let is_held_up = !state.stalled.is_empty() && times[0].is_some();
        let next =
            times.into_iter().flatten().chain(is_held_up.then_some(now + RETRY_STALLED)).min();
        self.schedule_group(key, next);
    }

    fn read_on_helper(
        &mut self,
        cx: &mut Context<'_>,
        key: TopicGroup,
        waiting: PendingPop,
        reads: Vec<PlannedRead>,
        plan: Plan<Vec<Found>>,
    ) {
        self.pops.open_group(&key).is_reading = true;
        cx.read(plan, move |services, cx, found| {
            // The topic or the group may have been deleted meanwhile.
            let Some(state) = services.progress.pops.group_mut(&key) else {
                return services.progress.answer_pop(cx, waiting, Ok(Popped::default()));
            };
            state.is_reading = false;
            match found {
                Ok(found) => services.progress.finish_reads(cx, &key, waiting, &reads, found),
                Err(error) => services.progress.answer_pop(cx, waiting, Err(error)),
            }
            services.progress.serve_group(cx, &key);
        });
    }

    /// Answers the pop, or puts it back in its wait queue.
    fn finish_reads(
        &mut self,
        cx: &mut Context<'_>,
        key: &TopicGroup,
        waiting: PendingPop,
        reads: &[PlannedRead],
        found: Vec<Found>,
    ) {
        let popped = self.deliver(cx, key, &waiting, reads, found);
        if waiting.options.is_leased {
            self.lease(cx, key, &popped, (waiting.request.connection, waiting.options.number));
        }
        // Its member has changed its filter, or has gone while a helper read.
        let is_gone = self.pops.open_group(key).filters.set_of(&waiting.request.filter) == 0;
        let is_late = cx.now.uptime >= waiting.deadline + SCAN_GRACE;
        let may_go_on = !is_late && !is_gone && !cx.is_stopping;
        if popped.messages.is_empty() && may_go_on {
            self.pops.open_group(key).waiting.put(waiting);
        } else if !popped.messages.iter().any(|message| message.is_ordered) {
            self.answer_pop(cx, waiting, Ok(popped));
        } else {
            let queues = &mut self.pops.open_group(key).queues;
            for message in &popped.messages {
                if let Some(queue) = queues.get_mut(&message.receipt.queue) {
                    let holder = (waiting.request.connection, waiting.options.number);
                    queue.note_holder(message.receipt.offset, holder);
                }
            }
            // A restart that forgot this batch would give its messages a second holder.
            self.log_pops(cx, key, |services, cx, stored| {
                services.progress.answer_pop(cx, waiting, stored.and(Ok(popped)))
            });
        }
    }

    fn explain_empty_pop(&self, cx: &Context<'_>, key: &TopicGroup) -> BrokerResult<Popped> {
        if self.pops.has_memory(cx, key) {
            return Ok(Popped::default());
        }
        let (group, count) = (&key.1, self.pops.group(key).map_or(0, |state| state.in_flight));
        let holds =
            format_args!("group {group:?} has {count} unacknowledged messages in this topic");
        Err(cx.usage.shared().refusal(Cause::Unacknowledged, holds))
    }

    fn answer_empty_pop(&mut self, cx: &mut Context<'_>, key: &TopicGroup, waiting: PendingPop) {
        let answer = self.explain_empty_pop(cx, key);
        self.answer_pop(cx, waiting, answer);
    }

    fn answer_pop(
        &mut self,
        cx: &mut Context<'_>,
        waiting: PendingPop,
        answer: BrokerResult<Popped>,
    ) {
        self.pops.waiting.remove(&(waiting.request.connection, waiting.number));
        waiting.reply.send(cx, answer);
    }

    pub(super) fn cancel_pop(
        &mut self,
        cx: &mut Context<'_>,
        key: &TopicGroup,
        from: ConnectionId,
        options: PopOptions,
    ) {
        if let Some(waiting) =
            self.pops.group_mut(key).and_then(|it| it.waiting.take_named(from, options))
        {
            self.answer_pop(cx, waiting, Ok(Popped::default()));
        }
    }

    fn schedule_group(&mut self, key: &TopicGroup, at: Option<Duration>) {
        let Some(state) = self.pops.group_mut(key) else { return };
        let at = at.filter(|_| !state.waiting.is_empty());
        let old = std::mem::replace(&mut state.served_next, at);
        if old != at {
            old.map(|old| self.pops.deadlines.remove(&(old, key.clone())));
            self.pops.deadlines.extend(at.map(|at| (at, key.clone())));
        }
    }

    /// Has the next tick serve the group, unless an earlier one is to.
    pub(super) fn wake_group(&mut self, cx: &Context<'_>, key: &TopicGroup) {
        let planned = self.pops.group_mut(key).and_then(|state| state.served_next);
        self.schedule_group(key, Some(planned.unwrap_or(Duration::MAX).min(cx.now.uptime)));
    }

    pub(in crate::broker) fn wake_pops(&mut self, cx: &mut Context<'_>, grown: QueueKey) {
        let Some(groups) = self.pops.groups.get_mut(&grown.topic) else { return };
        let mut awaited = Vec::new();
        for (group, state) in groups {
            state.mark_ready(grown.queue);
            if !state.waiting.is_empty() {
                awaited.push((grown.topic, group.clone()));
            }
        }
        for key in awaited {
            // The queue may be new. If it is over the limit, the next pop is told.
            self.track_queues(cx, &key, false).ok();
            self.wake_group(cx, &key);
        }
    }

    pub(in crate::broker) fn serve_due_pops(&mut self, cx: &mut Context<'_>) {
        let due = self.pops.deadlines.iter().take_while(|first| first.0 <= cx.now.uptime);
        for (_, key) in due.take(GROUPS_PER_TICK).cloned().collect::<Vec<_>>() {
            if self.pops.has_scanned {
                break;
            }
            self.serve_group(cx, &key);
        }
        self.pops.has_scanned = false;
        self.sweep_pops(cx);
        self.log_due_pops(cx);
    }

    /// Answers a connection's pops with nothing: no one may be there to take a message.
    pub(in crate::broker) fn release_pops_of(
        &mut self,
        cx: &mut Context<'_>,
        connection: ConnectionId,
    ) {
        let theirs = self.pops.waiting.range((connection, 0)..=(connection, u64::MAX));
        self.release_pops(cx, theirs.map(|(id, key)| (id.1, key.clone())).collect());
        self.forget_pop_filters_of(cx, connection);
    }

    fn release_pops(&mut self, cx: &mut Context<'_>, pops: Vec<(u64, TopicGroup)>) {
        for (number, key) in pops {
            if let Some(waiting) =
                self.pops.group_mut(&key).and_then(|state| state.waiting.take(number))
            {
                self.answer_pop(cx, waiting, Ok(Popped::default()));
            }
        }
    }

    pub(in crate::broker) fn stop_pops(&mut self, cx: &mut Context<'_>) {
        self.release_pops(
            cx,
            self.pops.waiting.iter().map(|(id, key)| (id.1, key.clone())).collect(),
        );
        self.log_pops_of_groups(cx, usize::MAX);
    }

    /// Drops the state of a deleted topic or group.
    pub(in crate::broker) fn forget_pops(&mut self, cx: &mut Context<'_>, scope: Scope<'_>) {
        let keys: Vec<TopicGroup> = match scope {
            Scope::Topic(topic) => {
                let groups = self.pops.groups.get(&topic).into_iter().flat_map(|it| it.keys());
                groups.map(|group| (topic, group.clone())).collect()
            }
            Scope::Progress(group) => {
                let topics = self.pops.groups.iter().filter(|it| it.1.contains_key(group));
                topics.map(|(&topic, _)| (topic, group.into())).collect()
            }
        };
        keys.iter().for_each(|key| self.forget_group(cx, key));
    }

    fn forget_group(&mut self, cx: &mut Context<'_>, key: &TopicGroup) {
        self.schedule_group(key, None);
        let pops = &mut self.pops;
        let Some(groups) = pops.groups.get_mut(&key.0) else { return };
        let Some(mut state) = groups.remove(&key.1) else { return };
        if groups.is_empty() {
            pops.groups.remove(&key.0);
        }
        pops.changes.remove(key);
        for (slot, connection) in state.filters.uses() {
            pops.filter_uses.remove(&(connection, key.clone(), slot));
        }
        pops.in_flight -= state.in_flight;
        pops.held_back -= state.held_back;
        pops.bytes -= state.counted_bytes;
        pops.tracked_queues -= state.tracked_queues as usize;
        state
            .waiting
            .take_all()
            .for_each(|waiting| self.answer_pop(cx, waiting, Ok(Popped::default())));
    }
}
