//! Chooses what to read for a waiting pop. `deliver.rs` then deals with what was read.

use super::change::{Change, InFlight};
use super::filters::FilterSet;
use super::order::TopicOrder;
use super::queue::PopQueue;
use super::wait_queue::PendingPop;
use super::{PopRequest, TopicGroup, queue_key};
use crate::broker::Context;
use crate::broker::consume::filter::SCAN_MESSAGES;
use crate::broker::consume::progress::Progress;
use crate::broker::consume::progress::offsets::first_offset;
use crate::model::{QueueId, QueueOffset};
use crate::store::{Found, Plan, QueueRead};
use bytes::Bytes;

/// The first message is delivered whatever its size.
const REPLY_BYTES: usize = 1 << 20;
const QUEUES_PER_PLAN: usize = 64;

/// Why a read was made. Acks and resets go on while a helper reads, so it is checked again after.
#[derive(Clone, Copy)]
pub(super) enum PlannedRead {
    /// The read finds no record, and its `next` is where the group starts.
    Start(QueueId),
    New(QueueId, QueueOffset),
    Pending(QueueId, QueueOffset, InFlight),
    Repeated(QueueId, QueueOffset, InFlight),
}

/// What a queue has for one pop.
#[derive(Clone, Copy, PartialEq, Eq)]
enum QueueStatus {
    Readable,
    /// It has messages only for members with other filters.
    ForOthers,
    Empty,
}

#[derive(Default)]
pub(super) struct ReadPlan {
    reads: Vec<PlannedRead>,
    plans: Vec<Plan<Found>>,
    messages: usize,
    bytes: usize,
}

impl ReadPlan {
    fn has_room(&self, request: &PopRequest) -> bool {
        self.messages < request.max_messages && self.bytes < REPLY_BYTES
    }

    /// The reads, and one plan that reads for all of them.
    pub fn into_read(self) -> (Vec<PlannedRead>, Plan<Vec<Found>>) {
        let Self { reads, plans, .. } = self;
        if plans.iter().all(|plan| matches!(plan, Plan::Ready(_))) {
            let ready = plans.into_iter().filter_map(|plan| match plan {
                Plan::Ready(found) => Some(found),
                Plan::OnDisk(_) => None,
            });
            return (reads, Plan::Ready(ready.collect()));
        }
        let read_all = move |reader: &mut _| {
            let read = |plan| match plan {
                Plan::Ready(found) => Ok(found),
                Plan::OnDisk(read) => read(&mut *reader),
            };
            plans.into_iter().map(read).collect()
        };
        (reads, Plan::OnDisk(Box::new(read_all)))
    }
}

/// The pop that a plan is for.
pub(super) struct PopParams<'a> {
    pub key: &'a TopicGroup,
    pub request: &'a PopRequest,
    pub order: TopicOrder,
    /// Its reply holds one message group.
    pub takes_one_group: bool,
    /// The set that holds only this pop's filter.
    pub filter: FilterSet,
}

impl PopParams<'_> {
    /// The pending messages that the pop may take, in order.
    fn choose_pending(&self, queue: &PopQueue, covers_queue: bool) -> Vec<QueueOffset> {
        let most = self.request.max_messages;
        if covers_queue {
            let is_refused = queue.available.is_refused(queue.progress(), self.filter);
            return queue.pending.keys().take(if is_refused { 0 } else { most }).copied().collect();
        }
        let firsts =
            queue.available.oldest(self.filter, if self.takes_one_group { 1 } else { most });
        if self.request.attempt.is_none() {
            return firsts;
        }
        let with_successors = |first| [first].into_iter().chain(queue.successors(first));
        let mut offsets: Vec<_> = firsts.into_iter().flat_map(with_successors).take(most).collect();
        offsets.sort_unstable();
        offsets
    }
}

impl Progress {
    pub(super) fn params<'a>(
        &mut self,
        cx: &Context<'_>,
        key: &'a TopicGroup,
        pop: &'a PendingPop,
    ) -> PopParams<'a> {
        let (request, order) = (&pop.request, TopicOrder::of(cx.catalog, key.0));
        let takes_one_group =
            pop.options.is_serial && request.attempt.is_some() && order == TopicOrder::Fifo;
        let filter = self.pops.open_group(key).filters.set_of(&request.filter);
        PopParams { key, request, order, takes_one_group, filter }
    }

    /// `None` if the group has nothing for this pop to look at.
    pub(super) fn plan_reads(
        &mut self,
        cx: &mut Context<'_>,
        key: &TopicGroup,
        pop: &PendingPop,
    ) -> Option<ReadPlan> {
        let (mut plan, request) = (ReadPlan::default(), &pop.request);
        for (id, offset, flight) in self.pops.open_group(key).batch_of(request) {
            if offset < cx.store.range(queue_key(key, id)).start {
                self.decide_pop(cx, key, id, Change::Settled(offset));
                self.pops.open_group(key).mark_ready(id);
            } else {
                self.plan_one(
                    cx,
                    &mut plan,
                    key,
                    id,
                    offset,
                    PlannedRead::Repeated(id, offset, flight),
                );
            }
        }
        if !plan.reads.is_empty() {
            return Some(plan);
        }
        let params = self.params(cx, key, pop);
        let state = self.pops.open_group(key);
        if state.idle_filters & params.filter != 0 {
            return None;
        }
        let mut visited = 0;
        for _ in 0..if request.queue.is_some() { 1 } else { state.ready.len() } {
            let state = self.pops.open_group(key);
            let Some(id) = state.next_ready(request.queue) else { break };
            state.rotation = QueueId(id.0 + 1);
            match self.plan_queue(cx, &mut plan, &params, id) {
                QueueStatus::ForOthers => continue,
                QueueStatus::Empty => drop(self.pops.open_group(key).ready.remove(&id)),
                QueueStatus::Readable => {}
            }
            visited += 1;
            let has_its_group = params.takes_one_group && !plan.reads.is_empty();
            if visited == QUEUES_PER_PLAN || has_its_group || !plan.has_room(request) {
                break;
            }
        }
        if visited == 0 && request.queue.is_none() {
            self.pops.open_group(key).idle_filters |= params.filter;
        }
        (visited > 0).then_some(plan)
    }

    /// Where the group goes on in a queue that it has not popped yet.
    pub(super) fn first_popped_offset(
        &self,
        cx: &Context<'_>,
        key: &TopicGroup,
        id: QueueId,
        starts_at_newest: bool,
    ) -> Plan<QueueOffset> {
        let (queue, group) = (queue_key(key, id), cx.catalog.find_group(&key.1));
        let range = cx.store.range(queue);
        match (self.offsets.get(&key.1, queue), group) {
            (Some(committed), _) => Plan::Ready(committed.clamp(range.start, range.end)),
            (None, Some(group)) if starts_at_newest => first_offset(cx, group, queue),
            (None, _) => Plan::Ready(range.start),
        }
    }

    fn plan_queue(
        &mut self,
        cx: &mut Context<'_>,
        plan: &mut ReadPlan,
        params: &PopParams,
        id: QueueId,
    ) -> QueueStatus {
        let PopParams { key, request, .. } = *params;
        if self.waits_for_earlier_link(cx, params, id) {
            return QueueStatus::Empty;
        }
        let range = cx.store.range(queue_key(key, id));
        match self.pops.find_queue(key, id).map(|queue| queue.next) {
            None => match self.first_popped_offset(cx, key, id, request.starts_at_newest) {
                Plan::Ready(start) => self.decide_pop(cx, key, id, Change::Start(start)),
                Plan::OnDisk(find) => {
                    let found = |next| Found { records: Vec::new(), next };
                    plan.reads.push(PlannedRead::Start(id));
                    plan.plans.push(Plan::OnDisk(Box::new(move |it| find(it).map(found))));
                    return QueueStatus::Readable;
                }
            },
            Some(next) if next < range.start => {
                self.decide_pop(cx, key, id, Change::Passed(range.start))
            }
            Some(_) => {}
        }
        let has_memory = self.pops.has_memory(cx, key);
        // Each read may have to hold back all that it finds.
        let may_look_ahead = self.pops.room_to_hold_back(key, id) >= SCAN_MESSAGES;
        let state = self.pops.open_group(key);
        if !has_memory {
            state.stalled.insert(id);
        }
        let Some(queue) = state.queues.get_mut(&id) else { return QueueStatus::Empty };
        let covers_queue = params.order.covers_queue(queue, request);
        if covers_queue && !queue.hidden.is_empty() {
            return QueueStatus::Empty;
        }
        let may_read_on = match covers_queue {
            true => queue.pending.is_empty(),
            false => may_look_ahead || queue.held_back == 0,
        };
        let has_new = queue.next < range.end && has_memory && may_read_on;
        let pending = match has_new && queue.is_turn_of_new {
            true => Vec::new(),
            false => params.choose_pending(queue, covers_queue),
        };
        queue.is_turn_of_new = !pending.is_empty();
        if !pending.is_empty() {
            let unsettled = pending.into_iter().filter_map(|at| Some((at, queue.unsettled(at)?)));
            for (offset, flight) in unsettled.collect::<Vec<_>>() {
                if offset < range.start {
                    // Retention has deleted it.
                    self.decide_pop(cx, key, id, Change::Settled(offset));
                } else if plan.has_room(request) {
                    plan.messages += 1;
                    plan.bytes += flight.bytes as usize;
                    self.plan_one(
                        cx,
                        plan,
                        key,
                        id,
                        offset,
                        PlannedRead::Pending(id, offset, flight),
                    );
                }
            }
        } else if has_new {
            let (from, is_sparse) = (queue.next, queue.is_sparse);
            let wanted =
                if is_sparse { SCAN_MESSAGES } else { request.max_messages - plan.messages };
            self.plan_new(cx, plan, params, id, from, wanted);
        } else {
            return if queue.available.is_empty() {
                QueueStatus::Empty
            } else {
                QueueStatus::ForOthers
            };
        }
        QueueStatus::Readable
    }

    fn plan_one(
        &self,
        cx: &Context<'_>,
        plan: &mut ReadPlan,
        group: &TopicGroup,
        id: QueueId,
        from: QueueOffset,
        planned: PlannedRead,
    ) {
        let key = queue_key(group, id);
        let read = QueueRead { key, from, max_messages: 1, max_bytes: 0, filter: None };
        plan.reads.push(planned);
        plan.plans.push(cx.store.read(read));
    }

    fn plan_new(
        &self,
        cx: &Context<'_>,
        plan: &mut ReadPlan,
        params: &PopParams,
        id: QueueId,
        from: QueueOffset,
        max_messages: usize,
    ) {
        let own = &params.request.filter;
        // The store would skip what other members want.
        let filter =
            own.tag_hashes().filter(|_| self.other_filters(cx, params.key, own).is_empty());
        let (key, max_bytes) = (queue_key(params.key, id), REPLY_BYTES - plan.bytes);
        let read = cx.store.read(QueueRead { key, from, max_messages, max_bytes, filter });
        match &read {
            Plan::Ready(found) => {
                plan.messages += found.records.len();
                plan.bytes += found.records.iter().map(Bytes::len).sum::<usize>();
            }
            // Its size is unknown, so nothing is planned behind it.
            Plan::OnDisk(_) => plan.bytes = REPLY_BYTES,
        }
        plan.reads.push(PlannedRead::New(id, from));
        plan.plans.push(read);
    }
}
