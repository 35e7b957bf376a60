//! Fills a pop's reply. Each message that was read is delivered, held back until its turn or for
//! another member, or passed over.

use super::change::{Change, GroupHash, InFlight};
use super::plan::{PlannedRead, PopParams};
use super::queue::PopQueue;
use super::wait_queue::PendingPop;
use super::{MAX_MESSAGES, Popped, PoppedMessage, Receipt, TopicGroup, queue_key};
use crate::broker::Context;
use crate::broker::admin::stats::Delivery;
use crate::broker::consume::filter::Filter;
use crate::broker::consume::progress::Progress;
use crate::model::{QueueId, QueueOffset};
use crate::store::{Found, STEP_BACK_MILLIS};
use crate::wire::record::Stamp;
use bytes::Bytes;

#[derive(Clone, Copy)]
struct Candidate {
    queue: QueueId,
    offset: QueueOffset,
    message_group: Option<GroupHash>,
    /// Whether the pop keeps the order of this whole queue.
    covers_queue: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum WantedBy {
    ThisPop,
    AnotherMember,
    Nobody,
}

/// A reply that is being filled.
struct PopReply<'a> {
    params: PopParams<'a>,
    other_filters: Vec<Filter>,
    popped: Popped,
    /// Of the messages in `popped` that keep an order.
    ordered: Vec<Candidate>,
    /// The later messages of the ordered batches that come again in this one.
    overtaken: Vec<(QueueId, QueueOffset)>,
}

impl PopReply<'_> {
    fn who_wants(&self, record: &[u8]) -> WantedBy {
        if self.params.request.filter.takes(record) {
            WantedBy::ThisPop
        } else if self.other_filters.iter().any(|filter| filter.takes(record)) {
            WantedBy::AnotherMember
        } else {
            WantedBy::Nobody
        }
    }

    /// Whether all that must come before the message is in this batch, and no one else holds a
    /// message that keeps an order with it.
    fn may_take(&self, queue: &PopQueue, candidate: Candidate) -> bool {
        let is_before = |offset: &QueueOffset| *offset < candidate.offset;
        let of_queue = self.ordered.iter().filter(|it| it.queue == candidate.queue);
        if candidate.covers_queue
            && (queue.hidden.len() > of_queue.clone().count()
                || queue.pending.keys().next().is_some_and(is_before))
        {
            return false;
        }
        let taken = of_queue.filter(|it| it.message_group == candidate.message_group).count();
        if self.params.takes_one_group && !candidate.covers_queue && taken < self.ordered.len() {
            return false;
        }
        queue.message_group(candidate.message_group).is_none_or(|group| {
            let is_next = !group.offsets.iter().nth(taken).is_some_and(is_before);
            is_next
                && group.hidden == taken
                && (taken == 0 || self.params.request.attempt.is_some())
        })
    }
}

impl Progress {
    /// Puts in flight what the plan has read and the pop can take. That may be nothing.
    pub(super) fn deliver(
        &mut self,
        cx: &mut Context<'_>,
        key: &TopicGroup,
        pop: &PendingPop,
        reads: &[PlannedRead],
        found: Vec<Found>,
    ) -> Popped {
        let (params, request) = (self.params(cx, key, pop), &pop.request);
        let earliest = reads.iter().map(|planned| match planned {
            PlannedRead::Start(_) | PlannedRead::New(..) => cx.now.wall,
            // A time from a clock that was ahead is not carried on. This one differs from it too.
            PlannedRead::Pending(.., flight)
                if flight.popped_at.saturating_sub(cx.now.wall) > STEP_BACK_MILLIS =>
            {
                cx.now.wall
            }
            PlannedRead::Pending(.., flight) => cx.now.wall.max(flight.popped_at + 1),
            PlannedRead::Repeated(.., flight) => flight.popped_at,
        });
        let popped = Popped {
            popped_at: earliest.max().unwrap_or(cx.now.wall),
            visible_at: cx.now.wall + request.invisible.as_millis() as i64,
            ..Popped::default()
        };
        let other_filters = self.other_filters(cx, key, &request.filter);
        let (ordered, overtaken) = Default::default();
        let mut batch = PopReply { params, other_filters, popped, ordered, overtaken };
        for (&planned, found) in reads.iter().zip(found) {
            match planned {
                PlannedRead::Start(id) => self.start_queue(cx, key, id, found.next),
                PlannedRead::New(id, from) => self.deliver_new(cx, &mut batch, id, from, found),
                PlannedRead::Pending(id, offset, flight)
                | PlannedRead::Repeated(id, offset, flight) => {
                    let is_repeat = matches!(planned, PlannedRead::Repeated(..));
                    self.deliver_unsettled(cx, &mut batch, (id, offset, flight), is_repeat, found);
                }
            }
        }
        self.void_overtaken(cx, &batch);
        let mut popped = batch.popped;
        for run in popped.messages.chunk_by(|a, b| a.receipt.queue == b.receipt.queue) {
            let id = run[0].receipt.queue;
            let end = cx.store.range(queue_key(key, id)).end;
            let waiting = |queue: &PopQueue| end.0 - queue.next.0 + queue.held_back as u64;
            popped.backlog += self.pops.find_queue(key, id).map_or(0, waiting);
        }
        let delivery = Delivery::of(popped.messages.iter().map(|message| &message.record));
        cx.traffic.count_outgoing(
            cx.catalog,
            cx.now.uptime,
            (key.0, &key.1),
            &request.filter,
            delivery,
        );
        popped
    }

    /// The group may have been given an offset while a helper looked for its start.
    fn start_queue(
        &mut self,
        cx: &mut Context<'_>,
        key: &TopicGroup,
        id: QueueId,
        start: QueueOffset,
    ) {
        if self.offsets.get(&key.1, queue_key(key, id)).is_none() {
            self.decide_pop(cx, key, id, Change::Start(start));
        }
    }

    fn deliver_unsettled(
        &mut self,
        cx: &mut Context<'_>,
        batch: &mut PopReply,
        (id, offset, flight): (QueueId, QueueOffset, InFlight),
        is_repeat: bool,
        found: Found,
    ) {
        let PopParams { key, request, order, filter, .. } = batch.params;
        let queue = self.pops.find_queue(key, id);
        let Some(queue) = queue.filter(|it| it.unsettled(offset) == Some(flight)) else { return };
        let Some(record) =
            found.records.into_iter().find(|it| Stamp::of(it).queue_offset == offset)
        else {
            // If the read has passed over it, it is superseded, or a repair has given it up.
            if found.next > offset {
                self.decide_pop(cx, key, id, Change::Settled(offset));
            }
            return;
        };
        let covers_queue = order.covers_queue(queue, request);
        let candidate =
            Candidate { queue: id, offset, message_group: queue.hash_at(offset), covers_queue };
        if is_repeat {
            return self.put_in_flight(cx, batch, candidate, record, flight.redeliveries());
        }
        match batch.who_wants(&record) {
            // The old holder of an ordered batch may have asked for more time meanwhile.
            WantedBy::ThisPop if !batch.may_take(queue, candidate) => {}
            WantedBy::ThisPop => {
                if !flight.is_held_back() && !queue.has_predecessor(offset) {
                    let later = queue.successors(offset).take(MAX_MESSAGES);
                    batch.overtaken.extend(later.map(|offset| (id, offset)));
                }
                self.put_in_flight(cx, batch, candidate, record, flight.next_redeliveries());
            }
            WantedBy::AnotherMember => self.pops.open_group(key).note_refusal(id, offset, filter),
            WantedBy::Nobody => self.decide_pop(cx, key, id, Change::Settled(offset)),
        }
    }

    /// Once a message has come again, those behind it must too, even if this batch has no room
    /// for them. So their early acks are dropped, and their receipts stop working.
    fn void_overtaken(&mut self, cx: &mut Context<'_>, batch: &PopReply) {
        let (key, popped_at) = (batch.params.key, batch.popped.popped_at);
        for &(id, offset) in &batch.overtaken {
            let pending = self.pops.find_queue(key, id).and_then(|it| it.pending.get(&offset));
            if let Some(&flight) = pending.filter(|flight| !flight.is_held_back()) {
                let voided = InFlight { popped_at, visible_at: 0, ..flight };
                self.decide_pop(cx, key, id, Change::InFlight(offset, voided));
            }
        }
    }

    fn deliver_new(
        &mut self,
        cx: &mut Context<'_>,
        batch: &mut PopReply,
        id: QueueId,
        from: QueueOffset,
        found: Found,
    ) {
        let Found { records, mut next } = found;
        let PopParams { key, request, order, filter, .. } = batch.params;
        let queue = self.pops.find_queue(key, id).filter(|queue| queue.next == from);
        let Some(covers_queue) = queue.map(|it| order.covers_queue(it, request)) else { return };
        let (mut has_refused, mut has_held_back) = (false, false);
        for record in records {
            let offset = Stamp::of(&record).queue_offset;
            if batch.popped.messages.len() >= request.max_messages
                || (covers_queue && has_held_back)
            {
                next = offset;
                break;
            }
            let wanted_by = batch.who_wants(&record);
            has_refused |= wanted_by != WantedBy::ThisPop;
            if wanted_by == WantedBy::Nobody {
                continue;
            }
            let message_group = order.message_group_of(&record);
            let candidate = Candidate { queue: id, offset, message_group, covers_queue };
            let Some(queue) = self.pops.find_queue(key, id) else { return };
            let is_taken = wanted_by == WantedBy::ThisPop && batch.may_take(queue, candidate);
            // A queue can always hold back one message, so that no pop waits for others' room.
            if !is_taken && queue.held_back > 0 && self.pops.room_to_hold_back(key, id) == 0 {
                next = offset;
                break;
            }
            if !is_taken || message_group.is_some() {
                self.note_attempt_of_queue(cx, &batch.params, candidate);
                let bytes = record.len() as u32;
                self.decide_pop(cx, key, id, Change::HeldBack { offset, message_group, bytes });
            }
            if is_taken {
                self.put_in_flight(cx, batch, candidate, record, 0);
            } else if wanted_by == WantedBy::AnotherMember {
                self.pops.open_group(key).note_refusal(id, offset, filter);
            }
            has_held_back |= !is_taken;
        }
        self.pops.has_scanned |= has_refused;
        let Some(queue) = self.pops.open_group(key).queues.get_mut(&id) else { return };
        queue.is_sparse = has_refused || has_held_back;
        if queue.next < next {
            self.decide_pop(cx, key, id, Change::Passed(next));
        }
    }

    fn note_attempt_of_queue(
        &mut self,
        cx: &mut Context<'_>,
        params: &PopParams,
        candidate: Candidate,
    ) {
        let attempt = params.request.attempt.as_ref().filter(|_| candidate.covers_queue);
        let queue = self.pops.find_queue(params.key, candidate.queue);
        if queue.is_some_and(|queue| queue.attempt.as_ref() != attempt) {
            self.decide_pop(cx, params.key, candidate.queue, Change::Attempt(attempt.cloned()));
        }
    }

    fn put_in_flight(
        &mut self,
        cx: &mut Context<'_>,
        batch: &mut PopReply,
        candidate: Candidate,
        record: Bytes,
        redeliveries: u32,
    ) {
        let PopParams { key, request, .. } = batch.params;
        let Candidate { queue, offset, .. } = candidate;
        self.note_attempt_of_queue(cx, &batch.params, candidate);
        let Popped { popped_at, visible_at, .. } = batch.popped;
        let flight =
            InFlight { popped_at, visible_at, count: redeliveries, bytes: record.len() as u32 };
        self.decide_pop(cx, key, queue, Change::InFlight(offset, flight));
        let attempt =
            request.attempt.as_ref().filter(|id| !candidate.covers_queue && !id.is_empty());
        let known = self.pops.find_queue(key, queue).and_then(|it| it.attempts.get(&offset));
        if known.map(|known| &known.0) != attempt {
            self.decide_pop(cx, key, queue, Change::AttemptOf(offset, attempt.cloned()));
        }
        let is_ordered = request.attempt.is_some() || candidate.message_group.is_some();
        if is_ordered {
            batch.ordered.push(candidate);
        }
        let receipt = Receipt { queue, offset, popped_at };
        batch.popped.messages.push(PoppedMessage { receipt, redeliveries, is_ordered, record });
    }
}
