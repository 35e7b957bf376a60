//! The first half of one bounded try at filling a pop: choosing what to read.

use super::filters::FilterSet;
use super::ledger::{Change, Flight};
use super::line::Waiting;
use super::order::TopicOrder;
use super::queue::Queue;
use super::{DeskKey, PopRequest, queue_key};
use crate::broker::Shard;
use crate::broker::consume::filter::SCAN_MESSAGES;
use crate::model::{QueueId, QueueOffset};
use crate::store::{Found, Plan, QueueRead};
use bytes::Bytes;

/// The first message is delivered whatever its size.
const REPLY_BYTES: usize = 1 << 20;
const QUEUES_PER_ROUND: usize = 64;

/// Why a read was made. Acks and resets go on while a helper reads, so it is checked again after.
#[derive(Clone, Copy)]
pub(super) enum Pick {
    /// The read finds no record, and its `next` is where the group starts.
    Start(QueueId),
    New(QueueId, QueueOffset),
    Pending(QueueId, QueueOffset, Flight),
    Repeated(QueueId, QueueOffset, Flight),
}

/// What a queue has for one pop.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Offer {
    Something,
    /// It has messages only for members with other filters.
    ForOthers,
    Nothing,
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

/// The pop that a round is for.
pub(super) struct Asker<'a> {
    pub key: &'a DeskKey,
    pub request: &'a PopRequest,
    pub order: TopicOrder,
    /// Its reply holds one message group.
    pub takes_one_group: bool,
    /// Holds its filter alone.
    pub filter: FilterSet,
}

impl Asker<'_> {
    /// The pending messages that the pop may take, in order.
    fn choose_pending(&self, queue: &Queue, covers_queue: bool) -> Vec<QueueOffset> {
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

impl Shard {
    pub(super) fn asker<'a>(&mut self, key: &'a DeskKey, pop: &'a Waiting) -> Asker<'a> {
        let (request, order) = (&pop.request, self.topic_order(key.0));
        let takes_one_group =
            pop.terms.is_serial && request.attempt.is_some() && order == TopicOrder::Fifo;
        let filter = self.pops.open_desk(key).filters.set_of(&request.filter);
        Asker { key, request, order, takes_one_group, filter }
    }

    /// `None` if the desk has nothing for this pop to look at.
    pub(super) fn plan_round(&mut self, key: &DeskKey, pop: &Waiting) -> Option<Round> {
        let (mut round, request) = (Round::default(), &pop.request);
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
        let asker = self.asker(key, pop);
        let desk = self.pops.open_desk(key);
        if desk.idle_filters & asker.filter != 0 {
            return None;
        }
        let mut visited = 0;
        for _ in 0..if request.queue.is_some() { 1 } else { desk.ready.len() } {
            let desk = self.pops.open_desk(key);
            let Some(id) = desk.next_ready(request.queue) else { break };
            desk.rotation = QueueId(id.0 + 1);
            match self.plan_queue(&mut round, &asker, id) {
                Offer::ForOthers => continue,
                Offer::Nothing => drop(self.pops.open_desk(key).ready.remove(&id)),
                Offer::Something => {}
            }
            visited += 1;
            let has_its_group = asker.takes_one_group && !round.picks.is_empty();
            if visited == QUEUES_PER_ROUND || has_its_group || !round.has_room(request) {
                break;
            }
        }
        if visited == 0 && request.queue.is_none() {
            self.pops.open_desk(key).idle_filters |= asker.filter;
        }
        (visited > 0).then_some(round)
    }

    /// Where the group goes on in a queue that it has not popped yet.
    pub(super) fn first_popped_offset(
        &self,
        key: &DeskKey,
        id: QueueId,
        starts_at_newest: bool,
    ) -> Plan<QueueOffset> {
        let (queue, group) = (queue_key(key, id), self.catalog.find_group(&key.1));
        let range = self.store.range(queue);
        match (self.offsets.get(&key.1, queue), group) {
            (Some(committed), _) => Plan::Ready(committed.clamp(range.start, range.end)),
            (None, Some(group)) if starts_at_newest => self.first_offset(group, queue),
            (None, _) => Plan::Ready(range.start),
        }
    }

    fn plan_queue(&mut self, round: &mut Round, asker: &Asker, id: QueueId) -> Offer {
        let Asker { key, request, .. } = *asker;
        let range = self.store.range(queue_key(key, id));
        match self.pops.find_queue(key, id).map(|queue| queue.next) {
            None => match self.first_popped_offset(key, id, request.starts_at_newest) {
                Plan::Ready(start) => self.decide_pop(key, id, Change::Start(start)),
                Plan::OnDisk(find) => {
                    let found = |next| Found { records: Vec::new(), next };
                    round.picks.push(Pick::Start(id));
                    round.plans.push(Plan::OnDisk(Box::new(move |it| find(it).map(found))));
                    return Offer::Something;
                }
            },
            Some(next) if next < range.start => {
                self.decide_pop(key, id, Change::Passed(range.start))
            }
            Some(_) => {}
        }
        let room = self.pops.room_in_flight(key);
        // Each read may have to hold back all that it finds.
        let may_look_ahead = self.pops.room_to_hold_back(key, id) >= SCAN_MESSAGES;
        let desk = self.pops.open_desk(key);
        if room == 0 {
            desk.stalled.insert(id);
        }
        let Some(queue) = desk.queues.get_mut(&id) else { return Offer::Nothing };
        let covers_queue = asker.order.covers_queue(queue, request);
        if covers_queue && !queue.hidden.is_empty() {
            return Offer::Nothing;
        }
        let may_read_on = match covers_queue {
            true => queue.pending.is_empty(),
            false => may_look_ahead || queue.held_back == 0,
        };
        let has_new = queue.next < range.end && room > 0 && may_read_on;
        let pending = match has_new && queue.is_turn_of_new {
            true => Vec::new(),
            false => asker.choose_pending(queue, covers_queue),
        };
        queue.is_turn_of_new = !pending.is_empty();
        if !pending.is_empty() {
            let flights = pending.into_iter().filter_map(|at| Some((at, queue.unsettled(at)?)));
            for (offset, flight) in flights.collect::<Vec<_>>() {
                if offset < range.start {
                    // Retention has deleted it.
                    self.decide_pop(key, id, Change::Settled(offset));
                } else if round.has_room(request) {
                    round.messages += 1;
                    round.bytes += flight.bytes as usize;
                    self.plan_one(round, key, id, offset, Pick::Pending(id, offset, flight));
                }
            }
        } else if has_new {
            let (from, is_sparse) = (queue.next, queue.is_sparse);
            let wanted =
                if is_sparse { SCAN_MESSAGES } else { request.max_messages - round.messages };
            self.plan_new(round, asker, id, from, wanted);
        } else {
            return if queue.available.is_empty() { Offer::Nothing } else { Offer::ForOthers };
        }
        Offer::Something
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
        asker: &Asker,
        id: QueueId,
        from: QueueOffset,
        max_messages: usize,
    ) {
        let own = &asker.request.filter;
        // The store would skip what other members want.
        let filter = own.tag_hashes().filter(|_| self.other_filters(asker.key, own).is_empty());
        let (key, max_bytes) = (queue_key(asker.key, id), REPLY_BYTES - round.bytes);
        let plan = self.store.read(QueueRead { key, from, max_messages, max_bytes, filter });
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
}
