//! One bounded try at filling a pop: choose what to read, read it, and hand it out.

use super::desk::Queue;
use super::ledger::{Change, Flight};
use super::{
    DeskKey, IN_FLIGHT_PER_GROUP, IN_FLIGHT_PER_SHARD, PopRequest, Popped, PoppedMessage, Receipt,
    queue_key,
};
use crate::broker::Shard;
use crate::broker::filter::SCAN_MESSAGES;
use crate::broker::traffic::Delivery;
use crate::model::{QueueId, QueueOffset};
use crate::store::{Found, Plan, QueueRead};
use crate::wire::record::Stamp;
use bytes::Bytes;

/// The first message is delivered whatever its size.
const REPLY_BYTES: usize = 1 << 20;
const QUEUES_PER_ROUND: usize = 64;

/// Why a read was made. Acks and resets go on while a helper reads, so it is checked again after.
#[derive(Clone, Copy)]
pub(super) enum Pick {
    New(QueueId, QueueOffset),
    TimedOut(QueueId, QueueOffset, Flight),
    Repeated(QueueId, QueueOffset, Flight),
}

#[derive(Default)]
pub(super) struct Round {
    picks: Vec<Pick>,
    plans: Vec<Plan<Found>>,
    messages: usize,
    bytes: usize,
}

impl Round {
    fn has_room(&self, request: &PopRequest) -> bool {
        self.messages < request.max_messages && self.bytes < REPLY_BYTES
    }

    /// The picks, and one plan that reads for all of them.
    pub fn into_read(self) -> (Vec<Pick>, Plan<Vec<Found>>) {
        let Self { picks, plans, .. } = self;
        if plans.iter().all(|plan| matches!(plan, Plan::Ready(_))) {
            let ready = plans.into_iter().filter_map(|plan| match plan {
                Plan::Ready(found) => Some(found),
                Plan::OnDisk(_) => None,
            });
            return (picks, Plan::Ready(ready.collect()));
        }
        let read_all = move |reader: &mut _| {
            let read = |plan| match plan {
                Plan::Ready(found) => Ok(found),
                Plan::OnDisk(read) => read(&mut *reader),
            };
            plans.into_iter().map(read).collect()
        };
        (picks, Plan::OnDisk(Box::new(read_all)))
    }
}

/// An ordered batch keeps its queue to itself until all of it is settled or has timed out.
fn is_ordered(queue: &Queue, request: &PopRequest) -> bool {
    request.attempt.is_some() || queue.attempt.is_some()
}

impl Shard {
    fn pop_queue(&self, key: &DeskKey, id: QueueId) -> Option<&Queue> {
        self.pops.desks.get(&key.0)?.get(&key.1)?.queues.get(&id)
    }

    /// How many more messages the desk may have in flight.
    pub(super) fn room_in_flight(&mut self, key: &DeskKey) -> usize {
        let of_desk = IN_FLIGHT_PER_GROUP.saturating_sub(self.pops.open_desk(key).in_flight);
        of_desk.min(IN_FLIGHT_PER_SHARD.saturating_sub(self.pops.in_flight))
    }

    /// `None` if the desk has nothing for this pop to look at.
    pub(super) fn plan_round(&mut self, key: &DeskKey, request: &PopRequest) -> Option<Round> {
        let mut round = Round::default();
        for (id, offset, flight) in self.pops.open_desk(key).batch_of(request) {
            if offset < self.store.range(queue_key(key, id)).start {
                self.decide_pop(key, id, Change::Settled(offset));
                self.pops.open_desk(key).mark_ready(id);
            } else {
                self.plan_one(&mut round, key, id, offset, Pick::Repeated(id, offset, flight));
            }
        }
        if !round.picks.is_empty() {
            return Some(round);
        }
        let mut visited = Vec::new();
        while visited.len() < QUEUES_PER_ROUND && round.has_room(request) {
            let desk = self.pops.open_desk(key);
            let next = desk.next_ready(request.queue).filter(|id| !visited.contains(id));
            let Some(id) = next else { break };
            visited.push(id);
            desk.rotation = QueueId(id.0 + 1);
            if !self.plan_queue(&mut round, key, id, request) {
                self.pops.open_desk(key).ready.remove(&id);
            }
        }
        (!visited.is_empty()).then_some(round)
    }

    /// Returns whether the queue has anything to deliver.
    fn plan_queue(
        &mut self,
        round: &mut Round,
        key: &DeskKey,
        id: QueueId,
        request: &PopRequest,
    ) -> bool {
        let range = self.store.range(queue_key(key, id));
        match self.pop_queue(key, id).map(|queue| queue.next) {
            None => {
                let committed = self.offsets.get(&key.1, queue_key(key, id));
                let start = committed.unwrap_or_default().clamp(range.start, range.end);
                self.decide_pop(key, id, Change::Start(start));
            }
            Some(next) if next < range.start => {
                self.decide_pop(key, id, Change::Passed(range.start))
            }
            Some(_) => {}
        }
        let room = self.room_in_flight(key);
        let desk = self.pops.open_desk(key);
        if room == 0 {
            desk.stalled.insert(id);
        }
        let Some(queue) = desk.queues.get_mut(&id) else { return false };
        let is_ordered = is_ordered(queue, request);
        if is_ordered && !queue.hidden.is_empty() {
            return false;
        }
        let has_new = queue.next < range.end && room > 0;
        if queue.timed_out.is_empty() || (has_new && queue.is_turn_of_new && !is_ordered) {
            queue.is_turn_of_new = false;
            let from = queue.next;
            if has_new {
                self.plan_new(round, key, id, from, request);
            }
            return has_new;
        }
        queue.is_turn_of_new = true;
        let timed_out = queue.timed_out.iter().map(|(&offset, &flight)| (offset, flight));
        for (offset, flight) in timed_out.take(request.max_messages).collect::<Vec<_>>() {
            if offset < range.start {
                // Retention has deleted it.
                self.decide_pop(key, id, Change::Settled(offset));
            } else if round.has_room(request) {
                round.messages += 1;
                round.bytes += flight.bytes as usize;
                self.plan_one(round, key, id, offset, Pick::TimedOut(id, offset, flight));
            }
        }
        true
    }

    fn plan_one(
        &self,
        round: &mut Round,
        desk: &DeskKey,
        id: QueueId,
        from: QueueOffset,
        pick: Pick,
    ) {
        let key = queue_key(desk, id);
        let read = QueueRead { key, from, max_messages: 1, max_bytes: 0, filter: None };
        round.picks.push(pick);
        round.plans.push(self.store.read(read));
    }

    fn plan_new(
        &self,
        round: &mut Round,
        key: &DeskKey,
        id: QueueId,
        from: QueueOffset,
        request: &PopRequest,
    ) {
        let wanted = request.max_messages - round.messages;
        let is_sparse = self.pop_queue(key, id).is_some_and(|queue| queue.is_sparse);
        let plan = self.store.read(QueueRead {
            key: queue_key(key, id),
            from,
            max_messages: if is_sparse { SCAN_MESSAGES } else { wanted },
            max_bytes: REPLY_BYTES - round.bytes,
            filter: request.filter.tag_hashes(),
        });
        match &plan {
            Plan::Ready(found) => {
                round.messages += found.records.len();
                round.bytes += found.records.iter().map(Bytes::len).sum::<usize>();
            }
            // Its size is unknown, so nothing is planned behind it.
            Plan::OnDisk(_) => round.bytes = REPLY_BYTES,
        }
        round.picks.push(Pick::New(id, from));
        round.plans.push(plan);
    }

    /// Puts in flight what the round has read and the pop can take. That may be nothing.
    pub(super) fn hand_out(
        &mut self,
        key: &DeskKey,
        request: &PopRequest,
        picks: &[Pick],
        found: Vec<Found>,
    ) -> Popped {
        let earliest = picks.iter().map(|pick| match pick {
            Pick::New(..) => self.now.wall,
            Pick::TimedOut(.., flight) => self.now.wall.max(flight.popped_at + 1),
            Pick::Repeated(.., flight) => flight.popped_at,
        });
        let mut popped = Popped {
            popped_at: earliest.max().unwrap_or(self.now.wall),
            visible_at: self.now.wall + request.invisible.as_millis() as i64,
            ..Popped::default()
        };
        for (&pick, found) in picks.iter().zip(found) {
            let (id, offset, flight, redeliveries) = match pick {
                Pick::New(id, from) => {
                    self.hand_out_new(&mut popped, key, request, (id, from), found);
                    continue;
                }
                Pick::TimedOut(id, offset, flight) => {
                    (id, offset, flight, flight.next_redeliveries())
                }
                Pick::Repeated(id, offset, flight) => (id, offset, flight, flight.redeliveries()),
            };
            let Some(queue) = self.pop_queue(key, id) else { continue };
            // The old holder of an ordered batch may have asked for more time meanwhile.
            let is_kept = matches!(pick, Pick::TimedOut(..))
                && is_ordered(queue, request)
                && queue.hidden.values().any(|hidden| hidden.0.popped_at != popped.popped_at);
            if is_kept || queue.flight(offset) != Some(flight) {
                continue;
            }
            match found.records.into_iter().find(|it| Stamp::of(it).queue_offset == offset) {
                Some(record) => {
                    self.put_in_flight(&mut popped, key, request, id, record, redeliveries)
                }
                // The read has passed over it, so a repair has given it up.
                None if found.next > offset => self.decide_pop(key, id, Change::Settled(offset)),
                None => {}
            }
        }
        for run in popped.messages.chunk_by(|a, b| a.receipt.queue == b.receipt.queue) {
            let id = run[0].receipt.queue;
            let end = self.store.range(queue_key(key, id)).end;
            popped.backlog += self.pop_queue(key, id).map_or(0, |queue| end.0 - queue.next.0);
        }
        let delivery = Delivery::of(popped.messages.iter().map(|message| &message.record));
        self.count_outgoing(key.0, &key.1, &request.filter, delivery);
        popped
    }

    fn hand_out_new(
        &mut self,
        popped: &mut Popped,
        key: &DeskKey,
        request: &PopRequest,
        (id, from): (QueueId, QueueOffset),
        Found { records, mut next }: Found,
    ) {
        if self.pop_queue(key, id).is_none_or(|queue| queue.next != from) {
            return;
        }
        let most = request.max_messages.min(popped.messages.len() + self.room_in_flight(key));
        let mut is_sparse = false;
        for record in records {
            if popped.messages.len() >= most {
                next = Stamp::of(&record).queue_offset;
                break;
            }
            if request.filter.takes(&record) {
                self.put_in_flight(popped, key, request, id, record, 0);
            } else {
                is_sparse = true;
            }
        }
        self.pops.has_scanned |= is_sparse;
        let Some(queue) = self.pops.open_desk(key).queues.get_mut(&id) else { return };
        queue.is_sparse = is_sparse;
        if queue.next < next {
            self.decide_pop(key, id, Change::Passed(next));
        }
    }

    fn put_in_flight(
        &mut self,
        popped: &mut Popped,
        key: &DeskKey,
        request: &PopRequest,
        queue: QueueId,
        record: Bytes,
        redeliveries: u32,
    ) {
        if self.pop_queue(key, queue).is_some_and(|queue| queue.attempt != request.attempt) {
            self.decide_pop(key, queue, Change::Attempt(request.attempt.clone()));
        }
        let (offset, popped_at) = (Stamp::of(&record).queue_offset, popped.popped_at);
        let (visible_at, bytes) = (popped.visible_at, record.len() as u32);
        let flight = Flight { popped_at, visible_at, count: redeliveries, bytes };
        self.decide_pop(key, queue, Change::InFlight(offset, flight));
        let receipt = Receipt { queue, offset, popped_at };
        popped.messages.push(PoppedMessage { receipt, redeliveries, record });
    }
}
